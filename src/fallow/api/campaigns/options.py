"""Everything that a user can say about a campaign, on the command line, in a file or from Python."""

import dataclasses
import logging
import os
import signal
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fallow.api.campaigns.per_cluster import as_overrides
from fallow.formats.task_sources import SOURCE_CHECKS, SOURCES, as_path, from_folder
from fallow.model.errors import InputError, placed_at
from fallow.model.plugins import anchored
from fallow.model.settings import (
    DRIVER_MODES,
    Parser,
    as_environment,
    as_period_s,
    as_positive,
    as_size_bytes,
    as_switch,
    as_text,
    as_texts,
    one_of,
    whole_number,
)

PathLike = str | os.PathLike[str]


@dataclass(frozen=True, kw_only=True)
class CampaignOptions:
    """A campaign. The names are those of the flags of `fallow run`; None leaves an option as it is, or at its default.

    Give the tasks in one way: `params`, `table`, `range`, `product` or `values`. Durations and sizes are text with a
    unit, such as "10m" and "2GB".
    """

    command: str | None = None
    name: str | None = None
    params: PathLike | None = None
    table: PathLike | None = None
    range: str | None = None
    product: Mapping[str, str | Iterable[object]] | None = None
    values: Iterable[object] | None = None  # plain values, or mappings from column to value
    jdl: PathLike | None = None  # a CiGri description, which also gives the command and the clusters
    encoding: str | None = None
    decimal_comma: str | None = None
    folder: PathLike | None = None
    shell: str | None = None
    env: Mapping[str, str] | None = None
    setup: str | None = None
    refresh_env: bool | None = None
    input: str | Sequence[str] | None = None
    stdout: str | None = None
    output: str | Sequence[str] | None = None
    skip_existing: bool | None = None
    size: str | None = None
    size_of: str | None = None
    cluster: str | Sequence[str] | None = None
    on: Mapping[str, Mapping[str, object]] | None = None  # what differs, by cluster: {"big": {"folder": "~/run"}}
    fallback: str | None = None
    deadline: str | None = None  # "2h" from now, "06:00", "2027-03-01 06:00", or "none"
    cores: int | None = None
    gpus: int | None = None
    memory: str | None = None
    max_memory: str | None = None
    time: str | None = None
    expect: str | None = None
    retries: int | None = None
    slots: int | None = None
    priority: int | None = None
    weight: float | None = None
    max_core_hours: float | None = None
    max_output: str | None = None
    driver: str | None = None
    checkpoint: str | None = None  # a signal, such as "USR1"
    checkpoint_time: str | None = None
    protect: PathLike | None = None
    controller: str | None = None
    controller_parameters: Mapping[str, object] | None = None

    @classmethod
    def from_file(cls, path: PathLike, **overrides: Any) -> "CampaignOptions":
        """Read a TOML file whose keys are these names. Its paths, and its tasks, start from its own folder."""
        from fallow.formats.toml import read_toml

        file = read_toml(path)
        folder = os.path.dirname(os.path.abspath(path)) if os.path.isfile(path) else os.getcwd()
        spellings = {name.replace("_", "-"): name for name in _NAMES} | {name: name for name in _NAMES}
        file.refuse_unknown_keys(file.data, spellings)
        given: dict[str, Any] = {}
        for key, value in file.as_typed(file.data).items():
            try:
                _CHECKS[spellings[key]](value)
            except InputError as error:
                raise file.placed(InputError(f"{key}: {error.cause}", error.remedy), key) from None
            given[spellings[key]] = value
        for table in ("product", "env"):
            for key in spellings.keys() & given.get(table, {}).keys():
                if not isinstance(given[table][key], list) and key not in given.get("command", ""):
                    cause = f"{key} stands under [{table}], so it is not the option"
                    warning = InputError(cause, "to set the option, move it above the first [table]")
                    logging.getLogger("fallow").warning("%s", file.placed(warning, table, key))
        given = from_folder(folder, given)
        if given.get("protect") and not given["protect"].startswith("~"):
            given["protect"] = os.path.join(folder, given["protect"])
        if "jdl" in given:
            given["jdl"] = os.path.join(folder, given["jdl"])
        if "controller" in given:
            given["controller"] = anchored(given["controller"], Path(folder))
        overrides = {name: value for name, value in overrides.items() if value is not None}
        if "on" in overrides and "on" in given:
            tables = given["on"], overrides["on"]
            overrides["on"] = {
                name: {**tables[0].get(name, {}), **tables[1].get(name, {})} for name in {**tables[0], **tables[1]}
            }
        if overrides.keys() & set(SOURCES):
            given = {name: value for name, value in given.items() if name not in SOURCES}
        return cls(**{"folder": folder, **given, **overrides})

    def checked(self) -> dict[str, Any]:
        """The options that were given, with durations in seconds and sizes in bytes."""
        checked = {}
        for name in _NAMES:
            if (value := getattr(self, name)) is not None:
                with placed_at(f"--{name.replace('_', '-')}"):
                    checked[name] = _CHECKS[name](value)
        return checked


def _as_parameters(value: object) -> dict[str, object]:
    if not isinstance(value, Mapping) or not all(isinstance(it, str | int | float | list) for it in value.values()):
        raise InputError("this is not a table of parameters", "write it like { waste = 0.3 }")
    return dict(value)


def _as_signal(value: object) -> int:
    """Only signals that a program can catch, and whose numbers mean the same on every Linux that clusters run."""
    choices = ("USR1", "USR2", "TERM", "INT", "HUP", "QUIT", "ALRM", "XCPU")
    return int(signal.Signals["SIG" + one_of("signal", *choices)(str(value).upper().removeprefix("SIG"))])


_NAMES = [field.name for field in dataclasses.fields(CampaignOptions)]
_CHECKS: dict[str, Parser] = {
    **dict.fromkeys(_NAMES, as_text),
    **SOURCE_CHECKS,
    "folder": as_path,
    "protect": as_path,
    **dict.fromkeys(("input", "output", "cluster"), as_texts),
    **dict.fromkeys(("refresh_env", "skip_existing"), as_switch),
    **dict.fromkeys(("memory", "max_memory", "max_output"), as_size_bytes),
    **dict.fromkeys(("time", "expect", "checkpoint_time"), as_period_s),
    **dict.fromkeys(("weight", "max_core_hours"), as_positive),
    **dict.fromkeys(("cores", "slots"), whole_number(1)),
    **dict.fromkeys(("gpus", "retries"), whole_number(0)),
    "priority": whole_number(-100, 100),
    "checkpoint": _as_signal,
    "controller_parameters": _as_parameters,
    "env": as_environment,
    "on": as_overrides,
    "jdl": as_path,
    "driver": one_of("driver", *DRIVER_MODES),
}
