"""A campaign's results as CSV that is safe to open in a spreadsheet, or as JSON Lines."""

import json
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, TextIO

from fallow.formats.safe_csv import write_rows

# The most that a spreadsheet's cell holds is 32,767 characters.
CSV_OUTPUT_BYTES = 32_000


def write_csv(rows: Iterable[Mapping[str, Any]], file: TextIO) -> None:
    """Each row's `parameters` become columns after its id."""
    write_rows(file, _flattened(rows))


def _flattened(rows: Iterable[Mapping[str, Any]]) -> Iterator[list[object]]:
    for number, row in enumerate(rows):
        rest = {key: value for key, value in row.items() if key not in ("id", "parameters")}
        if not number:
            names = [f"parameter_{name}" if name in row else name for name in row["parameters"]]
            yield ["id", *names, *rest]
        yield [row["id"], *row["parameters"].values(), *rest.values()]


def write_json_lines(rows: Iterable[Mapping[str, Any]], file: TextIO) -> None:
    file.writelines(json.dumps(row) + "\n" for row in rows)
