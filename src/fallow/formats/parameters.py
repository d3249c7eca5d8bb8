"""Where tasks come from: lines, ranges, and the product of lists. Tables are in `tables`."""

import itertools
import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from fallow.formats.text import Source, display_name, numbered_lines
from fallow.model.errors import InputError
from fallow.model.limits import MAX_PRODUCT_LISTS, MAX_TASKS

# The name of the column that `{}` stands for.
WHOLE = ""
UNDECODABLE_REMEDY = "save the file as UTF-8, or give --encoding (cp1252 for Windows; bytes passes anything unchanged)"


@dataclass(frozen=True)
class Parameters:
    columns: tuple[str, ...]
    rows: Iterable[tuple[int | None, Sequence[str]]]  # each with its line, if it has one; to be read once
    path: str | None = None
    count: int | None = None  # of the rows, where that is known without making them


def too_many(count: int | None = None) -> InputError:
    cause = f"{count:,} tasks are" if count else "the tasks are"
    return InputError(f"{cause} more than a campaign's limit of {MAX_TASKS:,}", "let each task do more, or split them")


def from_lines(path: Source, encoding: str | None = None) -> Parameters:
    """A task for each line that is not blank. The line is kept as it is, spaces included."""
    lines = numbered_lines(path, encoding, undecodable_remedy=UNDECODABLE_REMEDY)
    return Parameters((WHOLE,), ((number, (line,)) for number, line in lines if line.strip()), display_name(path))


def from_values(values: Iterable[object]) -> Parameters:
    """Plain values, or mappings from column to value."""
    items = iter(values)
    first = list(itertools.islice(items, 1))
    if not first or not isinstance(first[0], Mapping):
        return Parameters((WHOLE,), ((None, (_as_cell(value),)) for value in itertools.chain(first, items)))
    names = list(first[0])

    def rows() -> Iterator[tuple[None, list[str]]]:
        for number, item in enumerate(itertools.chain(first, items), start=1):
            if not isinstance(item, Mapping) or item.keys() != set(names):
                raise InputError(
                    f"task {number} has other keys than the first", f"give each {', '.join(map(str, names))}"
                )
            yield None, [_as_cell(item[name]) for name in names]

    return Parameters(tuple(map(str, names)), rows())


def _as_cell(value: object) -> str:
    if isinstance(value, Mapping | list | tuple | None):
        raise InputError(f"{value!r} is not a single value", "give text or a number")
    return str(value).lower() if isinstance(value, bool) else str(value)


class Numbers:
    """`1-1000`, `0-100:5`, `001-250` (zero-padded) or `1-3,7`."""

    _PART = re.compile(r"(-?\d{1,30})(?:(?:-|\.\.)(-?\d{1,30})(?::(\d{1,30}))?)?")

    def __init__(self, text: str) -> None:
        self._spans: list[tuple[range, int]] = []
        self.count = 0
        for part in re.sub(r"(?:(?<! ) ++)?([-,:]|\.\.) *", r"\1", text.strip()).split(","):
            match = self._PART.fullmatch(part)
            if not match or (match[3] is not None and not int(match[3])):
                raise InputError(f"{text!r} is not a range", "write it like 1-1000, 0-100:5 or 1-3,7")
            first, last, step = int(match[1]), int(match[2] or match[1]), int(match[3] or 1)
            if last < first:
                raise InputError(f"the range {part!r} runs backwards", "put the smaller number first")
            if match[1].startswith("0") and len(match[1]) > 1 and match[2] is None and self._spans:
                raise InputError(f"{text!r} seems to have a thousands separator", "write numbers without commas")
            self.count += (last - first) // step + 1
            self._spans.append((range(first, last + 1, step), len(match[1]) if match[1].startswith("0") else 0))
        if self.count > MAX_TASKS:
            raise too_many(self.count)

    def __iter__(self) -> Iterator[str]:
        return (str(number).zfill(width) for span, width in self._spans for number in span)

    def __len__(self) -> int:
        return self.count


def from_range(text: str) -> Parameters:
    numbers = Numbers(text)
    return Parameters((WHOLE,), ((None, (number,)) for number in numbers), count=len(numbers))


def from_product(lists: Mapping[str, str | Iterable[object]], encoding: str | None = None) -> Parameters:
    """Every combination, the last list changing fastest. As text, a list is `a,b,c`, `1..10` or `@file`."""
    if len(lists) > MAX_PRODUCT_LISTS:
        raise InputError(f"a product has at most {MAX_PRODUCT_LISTS} lists, not {len(lists):,}", "write a table")
    axes = [_axis(name, values, encoding) for name, values in lists.items()]
    if (count := math.prod(map(len, axes))) > MAX_TASKS:
        raise too_many(count)

    def combinations(axes: Sequence[Iterable[str]]) -> Iterator[tuple[str, ...]]:
        # itertools.product would first turn a long range into a list.
        for value in axes[0]:
            yield from ((value, *rest) for rest in combinations(axes[1:])) if axes[1:] else [(value,)]

    return Parameters(tuple(lists), ((None, row) for row in combinations(axes)), count=count)


def _axis(name: str, values: str | Iterable[object], encoding: str | None) -> Numbers | list[str]:
    if not name or re.search(r"[{}]", name):
        raise InputError(f"{name!r} cannot name a list", "write it like alpha=0.1,0.5")
    if not isinstance(values, str):
        axis = [_as_cell(value) for value in (values if isinstance(values, Iterable) else [values])]
    elif values.startswith("@"):
        axis = [row[0] for _, row in from_lines(values[1:], encoding).rows]
    elif re.fullmatch(r"-?\d+\.\.-?\d+(?::\d+)?", values):
        return Numbers(values)
    elif re.search(r"(?:^|,)-?[\d.]{0,40}\d\.\.-?\d[\d.:]*+(?:,|$)", values):
        raise InputError(f"{name}={values} is not a plain range", "give one range of whole numbers, or list the values")
    elif span := re.fullmatch(r"(\d+)-(\d+)", values):
        raise InputError(f"{name}={values} could be one value or a range", f"write {span[1]}..{span[2]} or {values},")
    else:
        axis = [value for value in re.split(r",(?: ++(?=[^,]))?", values) if value]
    if not axis:
        raise InputError(f"the list {name} is empty", f"write it like {name}=a,b,c")
    return axis


def with_whole_column(parameters: Parameters) -> Parameters:
    """For `{}` with named columns: all the cells, with spaces between."""
    if WHOLE in parameters.columns:
        return parameters
    rows = ((line, (*row, " ".join(row))) for line, row in parameters.rows)
    return Parameters((*parameters.columns, WHOLE), rows, parameters.path, parameters.count)
