"""Tables as sacct, sacctmgr and sinfo print them: with any separator, in fixed columns, or through a spreadsheet."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice

from fallow.model.errors import InputError
from fallow.model.limits import MAX_COLUMNS, MAX_LINE_CHARS
from fallow.model.units import counted

Line = tuple[int, str]
Row = dict[str, str]

# A prompt, a date or a title may stand above the header.
_LINES_BEFORE_HEADER = 20
# Slurm prints these unquoted, whatever separators or line breaks they hold.
_FREE_TEXT = ("jobname", "comment", "submitline", "workdir", "constraints", "reason", "admincomment", "systemcomment")
_RULE = re.compile(r"(?=.*--)[-+=| ]*")
_MAX_CONTINUATION_LINES = 200
_MOST_SEPARATORS = 40  # that are tried


def column_key(title: str) -> str:
    """`JobID%20`, `Node Name` and `NCPUs` become `jobid`, `nodename` and `ncpus`."""
    return re.sub(r"%.*|[\s_\"]", "", title).lower()


@dataclass
class SlurmTable:
    name: str
    columns: list[str]
    header_line: int | None
    _split: Callable[[str], list[str]]
    _separator: str
    _has_final_separator: bool
    _lines: Iterator[Line]

    def rows(self, is_sound: Callable[[Row], bool] = lambda row: True) -> Iterator[tuple[int, Row]]:
        """Each row's line and cells. `is_sound` tells which free-text cell a stray separator belongs to."""
        columns, width = self.columns, len(self.columns)
        free_text = [position for position, column in enumerate(columns) if column in _FREE_TEXT]
        for number, line in self._lines:
            cells = self._split(line)
            if not any(cells) or (line[0] in "-+=| " and _RULE.fullmatch(line)):
                continue
            # A job's name may start like a comment.
            if line[0] == "#" and (columns[0] not in _FREE_TEXT or len(cells) < width):
                continue
            if column_key(cells[0]) == columns[0] and [*map(column_key, cells[:width])] == columns:
                continue
            if len(cells) < width:
                cells = self._completed(line, cells, free_text)
            # `--parsable` ends each line with the separator.
            if self._has_final_separator and len(cells) > width and not cells[-1]:
                cells.pop()
            if len(cells) == width:
                yield number, dict(zip(columns, cells, strict=True))
                continue
            row = self._repaired(cells, free_text, is_sound) if len(cells) > width else None
            if row is None:
                cause = f"the line has {counted(len(cells), 'field')}, but there are {width} columns"
                remedy = "mend or remove the line, or dump again with a --delimiter that no field holds"
                raise InputError(cause, remedy, path=self.name, line=number)
            yield number, row

    def _completed(self, line: str, cells: list[str], free_text: list[int]) -> list[str]:
        """A line that stops within free text goes on below. Editors and plain columns drop empty cells at the end."""
        width = len(self.columns)
        if self._separator in (" ", "\t"):
            return cells + [""] * (width - len(cells))
        if len(cells) - 1 in free_text:
            for _, more in islice(self._lines, _MAX_CONTINUATION_LINES):
                line = f"{line} {more}"
                if len(line) > MAX_LINE_CHARS:
                    break
                if len(longer := self._split(line)) >= width:
                    return longer if len(self._split(more)) < width else cells
        return cells

    def _repaired(self, cells: list[str], free_text: list[int], is_sound: Callable[[Row], bool]) -> Row | None:
        """Surplus cells are empty ones at the end, or come from separators within free text."""
        trimmed = None if any(cells[len(self.columns) :]) else dict(zip(self.columns, cells, strict=False))
        if trimmed and is_sound(trimmed):
            return trimmed
        return next(filter(is_sound, (self._joined(cells, position) for position in free_text)), trimmed)

    def _joined(self, cells: list[str], position: int) -> Row:
        stop = position + len(cells) - len(self.columns) + 1
        merged = [*cells[:position], self._separator.join(cells[position:stop]), *cells[stop:]]
        return dict(zip(self.columns, merged, strict=True))


def read_slurm_table(
    lines: Iterable[Line], name: str, known: Collection[str], columns: Sequence[str] = ()
) -> SlurmTable | None:
    """The table under the first line that names two `known` columns, or else with the given `columns`, or None."""
    rest = ((number, line) for number, line in lines if line.strip(" \t\x1a"))
    head: list[Line] = []
    plain: list[str] = []
    for item in rest:
        head.append(item)
        plain += [item[1]] * (not item[1].startswith("#"))
        if len(plain) == _LINES_BEFORE_HEADER:
            break
    for position, (number, line) in enumerate(head):
        if line.lstrip().startswith(("$", "[", "#")) or re.search(r"\s--?[a-zA-Z]", line):
            continue
        below = head[position + 1 :]
        if below and re.fullmatch(r" *-+(?: +-+)+ *", below[0][1]):
            separator, split = " ", _fixed_splitter(below[0][1])
        else:
            separator = _header_separator(line)
            split = _splitter(separator)
        titles = [column_key(title) for title in split(line)]
        has_final_separator = not any(titles[-1:])
        while titles and not titles[-1]:
            titles.pop()
        if sum(title in known for title in titles) >= 2:
            if len(titles) > MAX_COLUMNS:
                cause = f"the table has more than {MAX_COLUMNS:,} columns"
                raise InputError(cause, "check that its lines have ends", path=name, line=number)
            return SlurmTable(name, titles, number, split, separator, has_final_separator, chain(below, rest))
    if not columns or not plain:
        return None
    separator = _row_separator(plain, len(columns))
    split = _splitter(separator)
    has_final_separator = all(len(split(line)) != len(columns) for line in plain)
    return SlurmTable(name, [*map(column_key, columns)], None, split, separator, has_final_separator, chain(head, rest))


def _header_separator(line: str) -> str:
    # Titles hold letters, digits and the marks of `S:C:T` and `CPUS(A/I/O/T)`.
    runs = re.findall(r"[^A-Za-z0-9 _\"%():/]+", line) or re.findall(":", line if " " not in line.strip() else "")
    counts = Counter(runs)
    return min(counts, key=lambda run: (-counts[run], len(run)), default=" ")


def _row_separator(lines: list[str], width: int) -> str:
    marks = dict.fromkeys(re.findall(r"[^A-Za-z0-9 ]", lines[0]))
    candidates = [*(mark for mark in "|\t;," if mark in marks), *marks, *re.findall(r"[^\w\s:.-]{2,4}", lines[0])]

    def fit(separator: str) -> tuple[int, bool]:
        exact = sum(len(_splitter(separator)(line)) in (width, width + 1) for line in lines)
        return exact, separator in "|\t;" or not separator.isascii()

    return max([*dict.fromkeys(candidates[:_MOST_SEPARATORS]), " "], key=fit)


def _splitter(separator: str) -> Callable[[str], list[str]]:
    if separator == " ":
        return lambda line: line.replace("None assigned", "None").replace("CANCELLED by ", "CANCELLED_by_").split()

    def split(line: str) -> list[str]:
        # Slurm never quotes, so a quote within a `|` table is the job's own, unless every cell has them.
        is_quoted = '"' in line and len(separator) == 1 and (separator in ",;\t" or line[0] == line[-1] == '"')
        if is_quoted:
            try:
                return [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True))]
            except csv.Error:
                pass
        cells = line.split(separator)
        if separator == "," and ("[" in line or "=" in line):
            cells = _rejoin_lists(cells)
        return [cell.strip() for cell in cells]

    return split


def _rejoin_lists(pieces: list[str]) -> list[str]:
    """With `--delimiter=,` the commas of `n[1,3]` and `cpu=4,mem=8G` look like separators."""
    cells: list[list[str]] = []
    keys: set[str] = set()
    open_brackets = 0
    for piece in pieces:
        key, is_pair, _ = piece.partition("=")
        if open_brackets > 0 or (is_pair and keys and key not in keys):
            cells[-1].append(piece)
        else:
            cells.append([piece])
            keys, open_brackets = set(), 0
        if is_pair and (keys or (len(cells[-1]) == 1 and re.fullmatch(r"[\w/:]+", key))):
            keys.add(key)
        open_brackets += piece.count("[") - piece.count("]")
    return [",".join(cell) for cell in cells]


def _fixed_splitter(rule: str) -> Callable[[str], list[str]]:
    edges = [found.end() for found in re.finditer("-+", rule)][:-1]
    spans = list(zip([0, *edges], [*edges, None], strict=True))
    return lambda line: [line[first:stop].strip() for first, stop in spans]
