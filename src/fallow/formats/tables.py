"""Tables of parameters, as spreadsheets and people save them: any usual separator, title lines, blank rows."""

import csv
import itertools
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass

from fallow.formats.parameters import UNDECODABLE_REMEDY, WHOLE, Parameters
from fallow.formats.stray_rows import NUMBER, StrayRows, is_rule
from fallow.formats.text import Source, display_name, numbered_lines
from fallow.formats.typing_slips import INVISIBLE
from fallow.model.errors import InputError, nearest
from fallow.model.limits import MAX_COLUMNS, MAX_LINE_CHARS, MAX_LINES
from fallow.model.units import counted

_SEPARATORS = ",\t;| "
_SAMPLE_LINES, _MOST_TITLE_ROWS, _MOST_TELLING_NAMES = 200, 20, 20
_DECIMAL_COMMA = re.compile(r"[-+]?(?:\d+|\d{1,3}(?:[. \xa0\u202f]\d{3})+),\d+(?:[eE][-+]?\d+)?")
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
_FAILED_FORMULA = re.compile(r"#(?:DIV/0!|REF!|VALUE!|NUM!|NULL!|NAME\?)")
_QUOTED = re.compile(r'"((?:[^"]|"")*+)"')
# A row's first line, its text and its cells.
_Record = tuple[int, str, list[str]]


@dataclass(frozen=True)
class _Layout:
    separator: str
    header_line: int  # where the header starts
    header: list[str]
    is_padded: bool  # spaces around the header's cells are layout, and so are those around the values


def from_table(
    path: Source,
    wanted: Collection[str],
    encoding: str | None = None,
    decimal_comma: str | None = None,
    most_lines: int = MAX_LINES,
) -> Parameters:
    """A task for each row under the header. `wanted` are the names that the command asks for: they find the header.

    A number such as `0,5` in a wanted column is refused unless `decimal_comma` is `convert` or `keep`.
    """
    name = display_name(path)
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_CHARS))
    lines = numbered_lines(path, encoding, undecodable_remedy=UNDECODABLE_REMEDY, most_lines=most_lines)
    filled = itertools.dropwhile(lambda entry: not entry[1].strip(), lines)
    sample = list(itertools.islice(filled, _SAMPLE_LINES))
    layout = _find_layout(sample, wanted, name)
    columns = _column_names(layout, name)
    body = itertools.chain((entry for entry in sample if entry[0] >= layout.header_line), lines)
    used = [index for index, column in enumerate(columns) if column in wanted]

    def rows() -> Iterator[tuple[int, list[str]]]:
        for line, text, row in _without_strays(_rows(body, layout, len(columns), name), name):
            for index in used:
                if "," in row[index] and _DECIMAL_COMMA.fullmatch(row[index]):
                    row[index] = _with_decimal_mark(row[index], decimal_comma, name, line)
                elif "#" in text and _FAILED_FORMULA.fullmatch(row[index]) and f'"{row[index]}"' not in text:
                    cause = f"{columns[index]} is {row[index]}, which a spreadsheet shows for a formula that failed"
                    raise InputError(cause, "mend the cell, or put it in quotes if it is data", path=name, line=line)
            yield line, [*row, text] if WHOLE in wanted else row

    return Parameters((*columns, WHOLE) if WHOLE in wanted else tuple(columns), rows(), name)


def _rows(lines: Iterable[tuple[int, str]], layout: _Layout, width: int, name: str) -> Iterator[_Record]:
    """The records under the header, each with its width."""
    records = itertools.islice(_records(lines, layout.separator, layout.is_padded, name), 1, None)
    titles = [title.casefold() for title in layout.header]
    for line, text, cells in itertools.dropwhile(lambda record: is_rule(record[2]), records):
        row = _fit(cells, width, layout, name, line)
        if layout.is_padded and '"' in text:
            quoted = set(_QUOTED.findall(text))
            row = [cell if cell.replace('"', '""') in quoted else cell.strip() for cell in row]
        elif layout.is_padded:
            row = [cell.strip() for cell in row]
        if cells[0].strip().casefold() == titles[0] and _repeats_header(cells, layout.header):
            raise InputError("the header stands here again", "remove the repeated line", path=name, line=line)
        yield line, text, row


def _repeats_header(cells: list[str], header: list[str]) -> bool:
    """In a lone column, `A` under `a` may well be data."""
    fold = str.casefold if len(header) > 1 else str
    return [fold(cell.strip()) for cell in cells] == [*map(fold, header)]


def _without_strays(records: Iterator[_Record], name: str) -> Iterator[_Record]:
    sample = list(itertools.islice(records, _SAMPLE_LINES))
    if not sample:
        return
    strays, (line, _, row) = StrayRows([row for _, _, row in sample]), sample[0]
    try:
        strays.check_first(row)
        next_line = line
        for line, text, row in itertools.chain(sample, records):
            strays.check_any(text)
            if line > next_line:
                strays.check_after_gap(row)
            next_line = line + text.count("\n") + 1
            yield line, text, row
        strays.check_last(row)
    except InputError as error:
        raise error.at(name, line) from None


def _records(lines: Iterable[tuple[int, str]], separator: str, is_padded: bool, name: str) -> Iterator[_Record]:
    """Each row that is not blank."""
    taken: list[tuple[int, str]] = []
    padding = re.compile(rf'(?<=[^"]") +(?={re.escape(separator)}|$)')

    def feed() -> Iterator[str]:
        for entry in lines:
            taken.append(entry)
            text = entry[1].strip() if separator == " " else padding.sub("", entry[1]) if is_padded else entry[1]
            yield text + "\n"

    try:
        for cells in csv.reader(feed(), delimiter=separator, skipinitialspace=is_padded, strict=True):
            if any(map(str.strip, cells)):
                yield taken[0][0], "\n".join(text for _, text in taken), cells
            taken.clear()
    except csv.Error:
        cause = "a quote in this row is not closed where its cell ends"
        raise InputError(
            cause, 'put the cell in quotes and double those inside: "a ""b"""', path=name, line=taken[0][0]
        ) from None


def _find_layout(sample: list[tuple[int, str]], wanted: Collection[str], name: str) -> _Layout:
    """The separator and the row that best look like a header: by the wanted names, then by the widths below it."""
    separators = _SEPARATORS
    if sample and (declared := re.fullmatch(r'"?sep=([^"])"?[,;\t]*', sample[0][1], re.IGNORECASE)):
        separators, sample = declared[1], sample[1:]
    names = [column for column in dict.fromkeys(wanted) if column][:_MOST_TELLING_NAMES]
    best: tuple[tuple[float, ...], _Layout] | None = None
    for separator in separators:
        rows = [(line, _cells(text, separator)) for line, text in sample]
        rows = [(line, cells) for line, cells in rows if any(map(str.strip, cells))]
        for position, (line, cells) in enumerate(rows[:_MOST_TITLE_ROWS]):
            header = _titles(cells, names)
            filled = [cell for cell in header if cell]
            below = Counter(len(cells) for _, cells in rows[position + 1 :])
            named = sum(1.0 if it in filled else 0.5 if nearest(it, filled[:500], 0.74) else 0.0 for it in names)
            is_wide = len(filled) > 1 and (not below or below.most_common(1)[0][0] == len(cells))
            # Spaces stand within cells too, so they separate only where nothing else does and the names show it.
            is_by_spaces = separator == " " and len(separators) > 1
            if is_by_spaces and not (is_wide and {*names} & {*filled} and {*",\t;|"}.isdisjoint("".join(cells))):
                continue
            is_comment = cells[0].startswith("#") and not header[0].startswith("#")
            score = (named, is_wide, not is_comment, -position, below[len(cells)], len(filled))
            if best is None or score > best[0]:
                is_padded = separator == " " or any(cell != cell.strip() for cell in cells[1:])
                best = score, _Layout(separator, line, header, is_padded)
    if best is None:
        raise InputError("the table is empty", "give a header and a row for each task", path=name)
    return best[1]


def _cells(text: str, separator: str) -> list[str]:
    if separator == " ":
        text = re.sub(r"^#\s+", "#", text.strip())
    return next(csv.reader([text], delimiter=separator, skipinitialspace=separator == " "), [])


def _titles(cells: list[str], wanted: list[str]) -> list[str]:
    titles = [INVISIBLE.sub("", cell.strip().strip('"') if cell != cell.strip() else cell) for cell in cells]
    # NumPy and many others write the header as a comment.
    bare = [titles[0].removeprefix("#").strip(), *titles[1:]]
    return bare if bare[0] and titles[0] not in wanted and not set(wanted).isdisjoint(bare) else titles


def _column_names(layout: _Layout, name: str) -> list[str]:
    header = list(layout.header)
    while header and not header[-1]:
        header.pop()
    if len(header) > MAX_COLUMNS:
        cause = f"the table has more than {MAX_COLUMNS:,} columns"
        raise InputError(cause, "give each task a row, not a column", path=name, line=layout.header_line)
    if all(NUMBER.fullmatch(cell) for cell in header):
        cause = "the first row holds numbers, not the names of columns"
        raise InputError(cause, "add a header, or use --params for plain lines", path=name, line=layout.header_line)
    columns = [cell or f"column{position}" for position, cell in enumerate(header, start=1)]
    for column, count in Counter(columns).items():
        if count > 1:
            raise InputError(f"{count} columns are called {column!r}", "rename one", path=name, line=layout.header_line)
    return columns


def _fit(cells: list[str], width: int, layout: _Layout, name: str, line: int) -> list[str]:
    if len(cells) < width or any(map(str.strip, cells[width:])):
        raise InputError(
            f"the row has {counted(len(cells), 'cell')}, but the header on line {layout.header_line} has {width}",
            f"put quotes around a cell that holds {layout.separator!r}, and remove notes under the table",
            path=name,
            line=line,
        )
    return cells[:width]


def _with_decimal_mark(cell: str, decimal_comma: str | None, name: str, line: int) -> str:
    converted = re.sub(r"[.\s]", "", cell).replace(",", ".")
    if decimal_comma is None:
        cause = f"{cell!r} looks like a number with a decimal comma"
        remedy = f"give --decimal-comma convert to pass {converted}, or --decimal-comma keep"
        if _THOUSANDS.fullmatch(cell):
            cause, remedy = f"{cause} or a thousands separator", f"save it without grouping, or {remedy}"
        raise InputError(cause, remedy, path=name, line=line)
    return converted if decimal_comma == "convert" else cell
