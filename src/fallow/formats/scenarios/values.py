"""How a scenario's keys are declared and their values checked."""

import dataclasses
from collections.abc import Callable, Collection
from itertools import pairwise
from typing import Any

from fallow.model.distributions import Distribution, parse_distribution
from fallow.model.errors import InputError, unknown_name
from fallow.model.limits import MAX_TIME_S
from fallow.model.units import parse_duration_s, parse_rate_bytes_per_s, parse_size_bytes

Reader = Callable[[Any], Any]


@dataclasses.dataclass(frozen=True)
class Key:
    name: str
    read: Reader
    # As the file would write it.
    default: Any
    is_required: bool


def key(name: str, read: Reader, default: Any = None, *, required: bool = False) -> Any:
    """Declare a section's field: its name in the file, how to read it, and its default as the file would write it."""
    return dataclasses.field(
        default=None if default is None else read(default), metadata={"key": Key(name, read, default, required)}
    )


def keys_of(section: type) -> dict[str, Key]:
    """By the name of the field."""
    return {field.name: field.metadata["key"] for field in dataclasses.fields(section) if "key" in field.metadata}


def whole(lowest: int, highest: int) -> Reader:
    def read(value: Any) -> int:
        if type(value) not in (int, float) or not lowest <= value <= highest or value % 1:
            raise InputError(f"{value!r} is not a whole number from {lowest:,} to {highest:,}", "write one, unquoted")
        return int(value)

    return read


def whole_or(word: str, lowest: int, highest: int) -> Reader:
    def read(value: Any) -> int | str:
        try:
            return word if value == word else int(whole(lowest, highest)(value))
        except InputError as error:
            raise InputError(error.cause, f'write one, unquoted, or "{word}"') from None

    return read


def number(lowest: float, highest: float) -> Reader:
    def read(value: Any) -> float:
        if type(value) not in (int, float) or not lowest <= value <= highest:
            raise InputError(f"{value!r} is not a number from {lowest:g} to {highest:g}", "write one, unquoted")
        return float(value)

    return read


def each(read_one: Reader) -> Reader:
    def read(value: Any) -> tuple[Any, ...]:
        if not isinstance(value, list) or not value:
            raise InputError(f"{value!r} is not a list of values", "write it like [1, 0.5]")
        return tuple(map(read_one, value))

    return read


def steps(value: Any, read_level: Reader | None = None) -> tuple[tuple[float, float], ...]:
    """One number for all time, or pairs of a time and the number from then on."""
    pairs = value if isinstance(value, list) else [["0s", value]]
    if not pairs or not all(isinstance(pair, list) and len(pair) == 2 for pair in pairs):
        raise InputError(f"{value!r} is not a list of steps", 'write it like [["0s", 10], ["1h", 30]]')
    read = tuple((duration(time), (read_level or number(0, 1e12))(level)) for time, level in pairs)
    if any(later[0] <= earlier[0] for earlier, later in pairwise(read)):
        raise InputError("the steps are out of order", "give their times from the earliest on")
    return read


def steps_or_none(value: Any) -> tuple[tuple[float, float], ...]:
    return () if value == [] else steps(value)


def one_of(what: str, names: Collection[str]) -> Reader:
    def read(value: Any) -> str:
        if text(value) not in names:
            raise unknown_name(what, value, names)
        return str(value)

    return read


def text(value: Any) -> str:
    if not isinstance(value, str) or not value or "\0" in value:
        raise InputError(f"{value!r} is not text", "write it within quotes")
    return value


def path(value: Any) -> str:
    """Marks a key whose value is relative to the scenario."""
    return text(value)


def flag(value: Any) -> bool:
    if not isinstance(value, bool):
        raise InputError(f"{value!r} is neither true nor false", "write true or false, unquoted")
    return value


def duration(value: Any) -> float:
    duration_s = parse_duration_s(str(value))
    if duration_s > MAX_TIME_S:
        raise InputError(f"{value!r} is longer than {MAX_TIME_S:.0e} s", "check its unit")
    return duration_s


def positive_duration(value: Any) -> float:
    if (duration_s := duration(value)) <= 0:
        raise InputError("the duration must be above zero", 'write it like "10m" or "30d"')
    return duration_s


def size(value: Any) -> int:
    return parse_size_bytes(str(value))


def positive_size(value: Any) -> int:
    return max(1, size(value))


def rate(value: Any) -> float:
    if (bytes_per_s := parse_rate_bytes_per_s(str(value))) <= 0:
        raise InputError("the rate must be above zero", 'write it like "125MB/s"')
    return bytes_per_s


def names(value: Any) -> tuple[str, ...]:
    """A list, or one string with commas."""
    items = value if isinstance(value, list) else text(value).replace("|", ",").split(",")
    return tuple(text(item).strip() for item in items)


def numbers_by_name(value: Any) -> dict[str, float]:
    if not isinstance(value, dict) or not all(type(n) in (int, float) and abs(n) < 1e9 for n in value.values()):
        raise InputError(f"{value!r} is not a table of numbers", "write it like {debug = 10, long = -1}")
    return dict(value)


def node_choice(value: Any) -> int | str:
    """A number of nodes, or a node list."""
    return text(value) if isinstance(value, str) else int(whole(1, 1_000_000)(value))


def durations(value: Any) -> Distribution:
    return parse_distribution(str(value), of_durations=True)


def numbers(value: Any) -> Distribution:
    return parse_distribution(str(value), of_durations=False)
