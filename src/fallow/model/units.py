"""Durations, sizes and rates: read once at the edge, and written back for people."""

import re

from fallow.model.errors import InputError

_NUMBER = r"(?:\d{1,18}(?:\.\d*)?|\.\d+)"
SECONDS_BY_UNIT = {
    "ms": 0.001,
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1.0),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), 60.0),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), 3600.0),
    **dict.fromkeys(("d", "day", "days"), 86400.0),
    **dict.fromkeys(("w", "week", "weeks"), 604800.0),
}
_SIZE_PREFIXES = "kmgtp"
_FACTOR_BY_PREFIX = {"": 1.0, "k": 1e3, "K": 1e3, "M": 1e6, "G": 1e9}


def parse_duration_s(text: str) -> float:
    """Read `90s`, `10m`, `1h30m`, `2d`, `01:30:00` or `1-12:00:00`. Only zero may go without a unit."""
    plain = text.strip().lower()
    if clock := re.fullmatch(rf"(?:(\d{{1,9}})-)?(\d{{1,9}}):(\d\d?):({_NUMBER})", plain):
        days, hours, minutes, seconds = (float(part or 0) for part in clock.groups())
        return ((days * 24 + hours) * 60 + minutes) * 60 + seconds
    if re.fullmatch(_NUMBER, plain):
        if float(plain) == 0:
            return 0.0
        raise InputError(f"duration {text!r} has no unit", f'write "{plain}s", "{plain}m" or "{plain}h"')
    if re.fullmatch(r"\d+:\d+", plain):
        raise InputError(f"duration {text!r} could be hours or minutes", f'write "{plain}:00" or "00:{plain}"')
    if re.fullmatch(rf"(?:{_NUMBER} *[a-z]+ *)+", plain):
        parts = re.findall(rf"({_NUMBER}) *([a-z]+)", plain)
        if all(unit in SECONDS_BY_UNIT for _, unit in parts):
            return sum(float(number) * SECONDS_BY_UNIT[unit] for number, unit in parts)
    raise InputError(f"{text!r} is not a duration", 'write it like "90s", "10m", "1h30m", "2d" or "01:30:00"')


def parse_size_bytes(text: str) -> int:
    """Read `100MB` (powers of 1000), `2GiB` or `2G` (powers of 1024, as Slurm has them)."""
    match = re.fullmatch(rf"({_NUMBER}) *(?:([{_SIZE_PREFIXES}])(ib|i|b)?|(b))?", text.strip().lower())
    if not match:
        raise InputError(f"{text!r} is not a size", 'write it like "100MB", "2GiB" or "2G"')
    number, prefix, suffix, in_bytes = match.groups()
    if prefix:
        base: int = 1000 if suffix == "b" else 1024
        return round(float(number) * float(base ** (_SIZE_PREFIXES.index(prefix) + 1)))
    if not in_bytes and float(number) != 0:
        raise InputError(f"size {text!r} has no unit", f'write "{number}MB" or "{number}GB"')
    return round(float(number))


def parse_rate_bytes_per_s(text: str) -> float:
    """Read `125MB/s`."""
    size, slash, per = text.strip().rpartition("/")
    if not slash or per.strip().lower() != "s":
        raise InputError(f"{text!r} is not a rate", 'write it like "125MB/s"')
    return float(parse_size_bytes(size))


def format_duration(duration_s: float) -> str:
    """The two largest units, in a form that `parse_duration_s` reads."""
    if duration_s < 10:
        return f"{round(duration_s, 2 if duration_s < 1 else 1):g}s"
    whole_s = round(duration_s)
    for large_s, large, small_s, small in ((86400, "d", 3600, "h"), (3600, "h", 60, "m"), (60, "m", 1, "s")):
        if whole_s >= large_s:
            rest = whole_s % large_s // small_s
            return f"{whole_s // large_s}{large}" + (f"{rest}{small}" if rest else "")
    return f"{whole_s}s"


def format_size(size_bytes: float) -> str:
    """Three digits and a decimal unit, in a form that `parse_size_bytes` reads."""
    for unit in ("B", "kB", "MB", "GB", "TB"):
        if size_bytes < 999.5:
            return f"{size_bytes:.3g}{unit}"
        size_bytes /= 1000
    return f"{size_bytes:.0f}PB"


def counted(count: int, noun: str) -> str:
    """`1 task`, `2,000 tasks`."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def parse_power_w(value: object) -> float:
    """Read `95W` or `1.2kW`. A bare number is watts."""
    match = re.fullmatch(rf"({_NUMBER}) *(?:([kKMG]?)[wW])?", str(value).strip())
    if not match:
        raise InputError(f"{value!r} is not a power", 'write it like "95W" or "1.2kW"')
    return float(match[1]) * _FACTOR_BY_PREFIX[match[2] or ""]


def parse_energy_j(value: object) -> float:
    """Read `500kWh`, `1.5MWh` or `20MJ`."""
    match = re.fullmatch(rf"({_NUMBER}) *([kKMG]?)(J|[wW]h)", str(value).strip())
    if not match:
        raise InputError(f"{value!r} is not an energy", 'write it like "500kWh", "1.5MWh" or "20MJ"')
    return float(match[1]) * _FACTOR_BY_PREFIX[match[2]] * (1 if match[3] == "J" else 3600)


def format_power(power_w: float) -> str:
    return f"{power_w:.0f} W" if power_w < 999.5 else f"{power_w / 1000:,.1f} kW"


def format_energy(energy_j: float) -> str:
    kwh = energy_j / 3.6e6
    return f"{kwh:,.0f} kWh" if kwh >= 1000 else f"{kwh:.4g} kWh"
