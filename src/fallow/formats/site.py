"""The operator's site file."""

import os
from typing import Any

from fallow.formats.toml import TomlFile, read_toml
from fallow.model.errors import InputError
from fallow.model.sensor import reference_of
from fallow.model.settings import CLUSTER_KEYS, Parser, Site, as_duration_s, as_text, parse_setting, whole_number
from fallow.runner.stop_switch import DEFAULT_SITE_FILE, is_stopped


def _as_stop(value: object) -> bool | str:
    if isinstance(value, str) and value.strip().lower() in ("false", "no", "off"):
        raise InputError(f"{value!r} in quotes would be a message, and stop everything", "write stop = false")
    return value if isinstance(value, bool) else as_text(value)


_LIMIT_KEYS: dict[str, tuple[str, Parser]] = {
    "stop": ("stop", _as_stop),
    "message": ("message", as_text),
    "max_running_tasks": ("max_running_tasks", whole_number(0)),
    "max_waiting_jobs": ("max_waiting_jobs", whole_number(1)),
    "max_jobs": ("max_jobs", whole_number(1)),
    "min_poll_period": ("min_poll_period_s", as_duration_s),
}


def site_file() -> str:
    return os.path.abspath(os.environ.get("FALLOW_SITE") or DEFAULT_SITE_FILE)


def read_site(path: str) -> Site:
    """A site with no file has no rules."""
    if not os.path.exists(path):
        return Site(path=path)
    file = read_toml(path)
    file.refuse_unknown_keys(file.data, ("limits", "defaults"))
    limits = read_settings(file, _LIMIT_KEYS, "limits")
    stop, message = limits.pop("stop", False), limits.pop("message", "")
    text = " ".join(part for part in (stop, message) if isinstance(part, str) and part) or f"see {path}"
    defaults = read_settings(file, CLUSTER_KEYS, "defaults")
    if defaults.get("sensor", "none") != "none":
        try:
            reference_of(defaults["sensor"], defaults.get("sensor_reference"))
        except InputError as error:
            raise file.placed(error, "defaults", "sensor") from None
    return Site(path=path, stop=text if stop else None, defaults=defaults, **limits)


def read_site_or_stop(path: str, last_sound: Site | None = None) -> Site:
    """The operator may be in the middle of an edit, so the last sound reading holds, unless the switch shows anyway."""
    try:
        return read_site(path)
    except (InputError, OSError) as error:
        if last_sound is not None and not is_stopped(path):
            return last_sound
        return Site(path=path, stop=f"its site file cannot be read: {error}")


def read_settings(file: TomlFile, keys: dict[str, tuple[str, Parser]], *table: str) -> dict[str, Any]:
    """The checked values of one table, or of the top level, by field."""
    values = file.data.get(table[0], {}) if table else file.data
    if not isinstance(values, dict):
        raise file.placed(InputError(f"{table[0]} is not a table", f"write [{table[0]}] on a line of its own"), *table)
    fields = {}
    for key, value in values.items():
        try:
            field, fields[field] = parse_setting(key, value, keys)
        except InputError as error:
            raise file.placed(error, *table, key) from None
    return fields
