"""Times, durations, counts and sizes as Slurm prints them."""

import re
from collections.abc import Callable, Sequence
from datetime import UTC, datetime, tzinfo
from functools import lru_cache
from math import ceil, inf

from fallow.formats.dates import MOMENTS, only_format
from fallow.model.errors import InputError

_ABSENT = frozenset({"", "unknown", "none", "n/a", "na", "nan", "(null)", "null", "none assigned", "invalid", "-"})
_NO_LIMIT = frozenset({"unlimited", "infinite"})
_EPOCH = re.compile(r"\d{1,11}(\.\d*)?")
_SPREADSHEET_DAY = re.compile(r"[3-6]\d{4}\.\d*[1-9]\d*")
_DURATION = re.compile(r"(?:(\d{1,9})-)?(?:(\d{1,9}):)?(\d{1,9}):(\d\d?(?:\.\d*)?)")
# From ten days on, sacct's fixed columns have no room for the seconds.
_CUT_SECONDS = re.compile(r"(-\d\d:\d\d):?\+$")
_MULTIPLE = re.compile(r"(\d{1,15}(?:\.\d*)?(?:E\+\d\d?)?)\s*([KMGTP]?)", re.IGNORECASE | re.ASCII)
_GROUPED = re.compile(r"[1-9]\d{0,2}(?:[.,\s']\d{3}){1,5}")

TimeReader = Callable[[str], float | None]


def is_absent(text: str) -> bool:
    return text.lower() in _ABSENT


def zone_named(name: str | None) -> tzinfo:
    if not name:
        return UTC
    from zoneinfo import ZoneInfo

    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise InputError(f"unknown time zone {name!r}", 'write it like "Europe/Paris"') from None


def is_standard_time(text: str) -> bool:
    """Whether it is an ISO or Unix time, which can be read without looking at the others."""
    if _EPOCH.fullmatch(text):
        return True
    try:
        _standard_time(text)
    except ValueError:
        return False
    return True


def time_reader(zone: tzinfo, time_format: str | None = None, samples: Sequence[str] = ()) -> TimeReader:
    """From text to Unix time, or None where Slurm has none. An unusual format is worked out from all `samples`."""
    unusual = (text for text in dict.fromkeys(samples) if not is_absent(text) and not is_standard_time(text))
    time_format = time_format or only_format(unusual, MOMENTS, "set workload.time_format to {}")

    def read(text: str) -> float | None:
        try:
            moment = (
                datetime.strptime(text, time_format) if time_format and time_format != "%s" else _standard_time(text)
            )
        except (ValueError, re.error):
            if is_absent(text):
                return None
            if time_format and is_standard_time(text):
                moment = _standard_time(text)
            else:
                remedy = "dump again with SLURM_TIME_FORMAT=%s, or set workload.time_format to its strftime pattern"
                raise InputError(f"{text[:60]!r} is not a date and time with a year", remedy) from None
        # Slurm stores a missing time as zero.
        return (moment if moment.tzinfo else moment.replace(tzinfo=zone)).timestamp() or None

    return read


@lru_cache(maxsize=4096)
def duration_s(text: str, bare_unit_s: float) -> float | None:
    """`1-02:03:04`, `02:03:04`, `03:04`, or a bare number of `bare_unit_s`. None if absent or set by the partition."""
    if found := _DURATION.fullmatch(_CUT_SECONDS.sub(r"\1", text)):
        days, hours, minutes, seconds = (float(part or 0) for part in found.groups())
        if found[1] and not found[2]:
            hours, minutes, seconds = minutes, seconds, 0
        return ((days * 24 + hours) * 60 + minutes) * 60 + seconds
    # A spreadsheet may leave a fraction of a day, and Slurm prints none.
    if _EPOCH.fullmatch(text) and float(text).is_integer():
        return float(text) * bare_unit_s
    if text.lower() in _NO_LIMIT:
        return inf
    if is_absent(text) or text.lower().startswith("partition"):
        return None
    raise InputError(f"{text[:60]!r} is not a duration", "Slurm writes it like 1-12:00:00")


def clock_text(duration_s: float) -> str:
    if duration_s == inf:
        return "UNLIMITED"
    minutes, seconds = divmod(ceil(duration_s), 60)
    days, minutes = divmod(minutes, 24 * 60)
    return f"{days}-" * bool(days) + f"{minutes // 60:02}:{minutes % 60:02}:{seconds:02}"


@lru_cache(maxsize=4096)
def count(text: str, bare_unit: str = " ") -> int:
    """`48`, or `2K` as sacct abbreviates 2048. Zero if absent."""
    if _GROUPED.fullmatch(text):
        raise InputError(f"{text!r} seems to have a thousands separator", "save the numbers without grouping")
    if found := _MULTIPLE.fullmatch(text):
        return round(float(found[1]) * (1 << 10 * " KMGTP".index(found[2].upper() or bare_unit)))
    if is_absent(text):
        return 0
    raise InputError(f"{text[:60]!r} is not a count", "write a whole number")


def memory_bytes(text: str) -> int:
    """Slurm's bare numbers are mebibytes."""
    return count(text, "M")


@lru_cache(maxsize=4096)
def resources(text: str) -> dict[str, str]:
    """`cpu=4,mem=8G,gres/gpu=1` by name. The result is shared, and must not be changed."""
    return dict(pair.split("=", 1) for pair in text.lower().split(",") if "=" in pair)


def gpus_in_tres(text: str) -> int:
    tres = resources(text)
    # With the plain total, the typed counts are its parts.
    return count(tres.get("gres/gpu", "")) or sum(count(n) for key, n in tres.items() if key.startswith("gres/gpu:"))


def gpus_in_gres(text: str) -> int:
    """`gpu:4`, or `gpu:a100:2(S:0-1),gpu:v100:1`."""
    entries = (entry.split(":") for entry in re.sub(r"\([^()]*\)", "", text).lower().split(","))
    return sum(count(parts[-1]) if parts[-1].isdecimal() else 1 for parts in entries if parts[0] == "gpu")


def _standard_time(text: str) -> datetime:
    if _EPOCH.fullmatch(text):
        if _SPREADSHEET_DAY.fullmatch(text):
            raise InputError(
                f"{text!r} is a spreadsheet's day number", "save the dates as text, or use the dump itself"
            )
        return datetime.fromtimestamp(float(text), UTC)
    return datetime.fromisoformat(text)
