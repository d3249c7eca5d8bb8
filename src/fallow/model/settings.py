"""A cluster's settings and the site's rules, and the checks on each value that a user may write."""

import math
import re
import shlex
from collections.abc import Callable, Mapping
from typing import Any

from msgspec import Struct

from fallow.model.errors import InputError, unknown_name
from fallow.model.sensor import split_sensor
from fallow.model.units import parse_duration_s, parse_size_bytes

DRIVER_MODES = ("process", "job", "tick")
Parser = Callable[[Any], Any]


def as_text(value: object) -> str:
    if not isinstance(value, str) or "\0" in value:
        raise InputError(f"{value!r} is not text", "put it in quotes")
    return value


def as_texts(value: object) -> tuple[str, ...]:
    return tuple(map(as_text, value)) if isinstance(value, list | tuple) else (as_text(value),)


def as_words(value: object) -> tuple[str, ...]:
    try:
        return tuple(shlex.split(value)) if isinstance(value, str) else as_texts(value)
    except ValueError:
        raise InputError(f"{value!r} has a quote that is not closed", "close it") from None


def as_switch(value: object) -> bool:
    word = str(value).strip().lower()
    if word not in ("true", "yes", "on", "1", "false", "no", "off", "0"):
        raise InputError(f"{value!r} is neither true nor false", "write true or false")
    return word in ("true", "yes", "on", "1")


def as_host(value: object) -> str:
    """Nothing that ssh could take for an option, or pass to a shell through its config."""
    if not re.fullmatch(r"(?:ssh://)?(?:\w[\w.@+-]*@)?[\w\[:][\w.:%+\]-]*", as_text(value), re.ASCII):
        raise InputError(
            f"{value!r} is not a host for ssh", "write HOST or USER@HOST, and put options in ~/.ssh/config"
        )
    return str(value)


def as_sensor(value: object) -> str:
    kind, target = split_sensor(as_text(value))
    if kind in ("loadavg", "pressure") and target:
        as_host(target)
    return str(value)


def as_environment(value: object) -> dict[str, str]:
    if not isinstance(value, Mapping):
        raise InputError("this is not a table of variables", 'write it like { NAME = "value" }')
    for name in value:
        if not re.fullmatch(r"[A-Za-z_]\w*", str(name), re.ASCII):
            raise InputError(f"{name!r} cannot name a variable", "use letters, digits and underscores")
    return {name: as_text(str(it) if isinstance(it, int | float) else it) for name, it in value.items()}


def whole_number(least: int, most: int = 1_000_000_000) -> Parser:
    def parse(value: object) -> int:
        try:
            number = float(str(value))
        except ValueError:
            number = math.nan
        # To much of the world, 1.000 is a thousand.
        is_whole = number.is_integer() and not re.fullmatch(r"[1-9]\d{0,2}\.\d{3}", str(value).strip())
        if not (is_whole and least <= number <= most):
            fault = "out of range" if is_whole else "not a whole number"
            raise InputError(f"{value!r} is {fault}", f"give a whole number from {least:,} to {most:,}")
        return int(number)

    return parse


def as_positive(value: object) -> float:
    try:
        number = float(str(value))
    except ValueError:
        number = math.nan
    if not 1e-9 <= number <= 1e15:
        raise InputError(f"{value!r} is not a positive number", "give one like 2 or 0.5")
    return number


def as_duration_s(value: object) -> float:
    return parse_duration_s(str(value))


def as_period_s(value: object) -> float:
    duration_s = as_duration_s(value)
    if not 0 < duration_s <= 1e9:
        raise InputError(f"{value!r} is out of range", "give a duration above zero and under 30 years")
    return duration_s


def as_size_bytes(value: object) -> int:
    size_bytes = parse_size_bytes(str(value))
    if size_bytes > 1e18:
        raise InputError(f"{value!r} is out of range", "give a size under 1000PB")
    return size_bytes


def one_of(what: str, *choices: str) -> Parser:
    def parse(value: object) -> str:
        if value not in choices:
            raise unknown_name(what, str(value), choices)
        return str(value)

    return parse


class ClusterSettings(Struct, frozen=True, kw_only=True):
    """None leaves the choice to the kind of cluster. docs/reference/files.md says what each means."""

    name: str
    kind: str
    ssh: str = ""
    partition: str = ""
    qos: str = ""
    account: str = ""
    options: tuple[str, ...] = ()
    gpu_type: str = ""
    folder: str = ""
    scratch: str = ""
    python: str = ""
    cycle_s: float | None = None
    settle_s: float | None = None
    bundle_time_s: float = 3600.0
    max_time_s: float | None = None
    max_jobs: int = 500
    max_waiting_jobs: int = 32
    wake_nodes: bool = False
    controller: str = ""
    sensor: str = ""
    sensor_reference: float | None = None
    sensor_lag_s: float | None = None
    driver: str = "process"
    driver_partition: str = ""
    driver_options: tuple[str, ...] = ()
    driver_time_s: float = 4 * 3600.0
    allow_non_preemptible: bool = False
    srun: bool = True
    slurm_conf: str = ""
    commands: str = ""
    cores: int | None = None
    gpus: int | None = None
    polite: bool = True


# The key that users write, with its field and its check.
CLUSTER_KEYS: dict[str, tuple[str, Parser]] = {
    **{
        key: (key, as_text)
        for key in (
            *("kind", "partition", "qos", "account", "gpu_type", "folder", "scratch", "python", "controller"),
            *("driver_partition", "slurm_conf", "commands"),
        )
    },
    **{key: (key, as_switch) for key in ("wake_nodes", "allow_non_preemptible", "srun", "polite")},
    **{key: (key, whole_number(1, 100_000)) for key in ("max_jobs", "max_waiting_jobs", "cores")},
    **{key: (f"{key}_s", as_period_s) for key in ("cycle", "bundle_time", "max_time", "driver_time")},
    "sensor": ("sensor", as_sensor),
    "sensor_reference": ("sensor_reference", as_positive),
    "sensor_lag": ("sensor_lag_s", as_duration_s),
    "ssh": ("ssh", as_host),
    "settle": ("settle_s", as_duration_s),
    "gpus": ("gpus", whole_number(0, 1000)),
    **{key: (key, as_words) for key in ("options", "driver_options")},
    "driver": ("driver", one_of("driver", *DRIVER_MODES)),
}


def parse_setting(key: str, value: object, keys: Mapping[str, tuple[str, Parser]]) -> tuple[str, Any]:
    """The field that `key` sets, and its checked value."""
    if key not in keys:
        raise unknown_name("setting", key, keys)
    field, parse = keys[key]
    try:
        return field, parse(value)
    except InputError as error:
        raise InputError(f"{key}: {error.cause}", error.remedy) from None


class Site(Struct, frozen=True, kw_only=True):
    """The operator's defaults, and ceilings that no setting of a user's can raise."""

    path: str = ""
    stop: str | None = None  # the operator's message, while the stop switch is on
    max_running_tasks: int | None = None
    max_waiting_jobs: int | None = None
    max_jobs: int | None = None
    min_poll_period_s: float = 0.0
    defaults: dict[str, Any] = {}  # by field of ClusterSettings; for clusters other than the local one
