"""The user's file of notification targets. An address may hold a password, so only its owner reads it."""

from pathlib import Path
from typing import Any

import msgspec

from fallow.formats.toml import read_toml
from fallow.model.errors import InputError, unknown_name
from fallow.model.notification import OCCASIONS, NotifySettings, Target
from fallow.model.settings import as_period_s
from fallow.model.units import format_duration
from fallow.store import files
from fallow.store.home import Home


def path_of(home: Home) -> Path:
    return home.config / "notify.toml"


def read(home: Home) -> NotifySettings:
    if not path_of(home).exists():
        return NotifySettings()
    file = read_toml(path_of(home))
    file.refuse_unknown_keys(file.data, ("stall_after", "target"))
    tables, targets = file.data.get("target", []), []
    if not isinstance(tables, list) or not all(isinstance(table, dict) for table in tables):
        raise file.placed(InputError("a target is a table in a list", "begin each with [[target]]"), "target")
    for number, table in enumerate(tables):
        file.refuse_unknown_keys(table, Target.__struct_fields__, "target", number)
        try:
            targets.append(checked_target(table))
        except InputError as error:
            raise file.placed(error, "target", number) from None
    try:
        stall_after_s = as_period_s(file.data["stall_after"]) if "stall_after" in file.data else None
    except InputError as error:
        raise file.placed(error, "stall_after") from None
    return NotifySettings(tuple(targets), stall_after_s or NotifySettings().stall_after_s)


def checked_target(fields: dict[str, Any]) -> Target:
    try:
        target = msgspec.convert(fields, Target)
    except msgspec.ValidationError as error:
        raise InputError(str(error), 'write text in quotes, and on = ["ended"] as a list') from None
    if bool(target.command) == bool(target.address):
        raise InputError("a target is either a command or an address", "give one of the two")
    for occasion in set(target.on) - set(OCCASIONS):
        raise unknown_name("occasion", occasion, OCCASIONS)
    return target


def write(home: Home, settings: NotifySettings) -> None:
    import tomli_w

    text = tomli_w.dumps({"stall_after": format_duration(settings.stall_after_s)})
    text += "".join(f"\n[[target]]\n{tomli_w.dumps(msgspec.to_builtins(target))}" for target in settings.targets)
    home.prepare()
    files.replace_whole(path_of(home), text.encode())
