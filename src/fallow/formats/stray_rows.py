"""Rows that have a table's width and yet are no data: units, totals, a rule, a note, or one commented out."""

import re
from collections.abc import Sequence

from fallow.model.errors import InputError

NUMBER = re.compile(r"[-+]?(?:\d++(?:[.,]\d++)*+|[.,]\d++)(?:[eE][-+]?\d++)?")
_SIMPLE_UNIT = (
    r"(?:[numµμcdhkKMGT]?(?:s|m|g|[lL]|K|J|W|Wh|V|A|N|Pa|Hz|eV|i?B|bp|mol|M|bar)"
    r"|(?i:sec(?:ond)?s?|min(?:ute)?s?|h|hrs?|hours?|d|days?|bytes?|cores?|count|units?|deg|rad|ppm|eur|usd)|°?[CF])"
    r"(?:\^?-?\d|[²³])?"
)
_UNIT = re.compile(rf"\([^()]*\)|\[[^\[\]]*\]|[-–—%°#€$]|(?:{_SIMPLE_UNIT}|[1€$])(?:/{_SIMPLE_UNIT})+|{_SIMPLE_UNIT}")
_TOTAL = re.compile(r"(?:grand |sub)?totals?:?|sum:?", re.IGNORECASE)
_RULE = re.compile(r":?[-=]{3,}:?")

Cells = Sequence[str]


def is_rule(cells: Cells) -> bool:
    """As Markdown and databases draw one under the header."""
    return all(_RULE.fullmatch(cell.strip()) for cell in cells if cell.strip())


class StrayRows:
    """Judges rows by a sample of the table's first ones. A row that is in doubt is refused, and never dropped."""

    def __init__(self, sample: Sequence[Cells]) -> None:
        # The first and the last row are those in question.
        inner = sample[1:-1] or sample[1:]
        columns = [[cell.strip() for cell in column] for column in zip(*inner, strict=True)]
        self._is_numeric = [any(column) and all(map(NUMBER.fullmatch, filter(None, column))) for column in columns]
        numbers = (sum(bool(NUMBER.fullmatch(cell.strip())) for cell in column) for column in zip(*sample, strict=True))
        self._mostly_numeric = [position for position, count in enumerate(numbers) if 2 * count > len(sample)]
        self._first_is_full = [bool(cell.strip()) for cell in sample[0]]
        self._words = {cell.strip() for row in sample[:-1] for cell in row}
        self._are_marks_data = 2 * sum(row[0].startswith("#") for row in sample) > len(sample)

    def check_first(self, row: Cells) -> None:
        cells = [cell.strip() for cell in row]
        over_numbers = [cell for cell, is_numeric in zip(cells, self._is_numeric, strict=False) if is_numeric and cell]
        is_bare = all(_UNIT.fullmatch(cell) for cell in cells if cell)
        if (
            over_numbers
            and not any(map(NUMBER.fullmatch, cells))
            and (is_bare or all(map(_UNIT.fullmatch, over_numbers)))
        ):
            cause = f"the row under the header seems to give units, such as {over_numbers[0]!r}"
            raise InputError(cause, "remove it, or move it down if it is data")

    def check_any(self, text: str) -> None:
        if text.startswith("#") and not self._are_marks_data:
            raise InputError("the row begins with #, like a comment", "remove it, or put its first cell in quotes")

    def check_after_gap(self, row: Cells) -> None:
        """A word such as `auto` may stand among numbers, but hardly a sentence, or a word in every column of them."""
        words = [cell for at in self._mostly_numeric if (cell := row[at].strip())[:1].isalpha()]
        if len(words) == len(self._mostly_numeric) > 1 or any(" " in cell for cell in words):
            cause = f"the row after a blank one has {words[0][:40]!r} under numbers, like a note or another table"
            raise InputError(cause, "remove it, or remove the blank row if it is data")

    def check_last(self, row: Cells) -> None:
        cells = [cell.strip() for cell in row]
        position = next(position for position, cell in enumerate(cells) if cell)
        label = cells[position]
        if self._words and label not in self._words and _TOTAL.fullmatch(label) and any(map(NUMBER.fullmatch, cells)):
            has_gaps = any(is_full and not cell for cell, is_full in zip(cells, self._first_is_full, strict=True))
            if has_gaps or self._is_numeric[position] or "Total" in label.title():
                cause = f"the last row seems to give totals, since it begins with {label!r}"
                raise InputError(cause, "remove it, or move it up if it is data")
