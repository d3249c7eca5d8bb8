"""What every command shares: exit statuses, and text that cannot drive the terminal."""

import contextlib
import json
import logging
import re
import sys
from typing import Any

EXIT_FAILED = 1
EXIT_BAD_INPUT = 2
EXIT_INTERRUPTED = 130

_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """`text` with control characters and undecodable bytes spelled out."""
    return _UNPRINTABLE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def say(message: str) -> None:
    """A message for the person, on standard error."""
    print(printable(message), file=sys.stderr, flush=True)


class Warnings(logging.Handler):
    """Shows what the API has to say on the way."""

    def emit(self, record: logging.LogRecord) -> None:
        if record.name == "fallow" or record.levelno >= logging.WARNING:
            with contextlib.suppress(OSError):
                say(("fallow: " if record.levelno >= logging.WARNING else "") + record.getMessage())


def show(text: str) -> None:
    """A result for the person, on standard output."""
    print(printable(text))


def show_wrapped(text: str, head: str = "") -> None:
    """A paragraph that fits the terminal, indented under its `head`."""
    import shutil
    import textwrap

    width = max(len(head) + 20, min(120, shutil.get_terminal_size((120, 0)).columns))
    lines = textwrap.wrap(text, width - len(head), break_long_words=False, break_on_hyphens=False)
    show(head + f"\n{' ' * len(head)}".join(lines))


def show_json(document: Any) -> None:
    print(json.dumps(document))


def show_figures(figures: dict[str, str]) -> None:
    """A line for each, after its label."""
    width = max(map(len, figures))
    for label, value in figures.items():
        show(f"{label:<{width}}  {value}")


def show_table(header: list[str], rows: list[list[str]]) -> None:
    """Plain aligned columns; those that hold only numbers are aligned right."""
    cells = [[printable(cell) for cell in row] for row in [header, *rows]]
    columns = list(zip(*cells, strict=True))
    widths = [max(map(len, column)) for column in columns]
    numeric = [all(re.fullmatch(r"[-+\d,.]*%?", cell) for cell in column[1:]) for column in columns]
    for row in cells:
        aligned = zip(row, widths, numeric, strict=True)
        print("  ".join(cell.rjust(width) if right else cell.ljust(width) for cell, width, right in aligned).rstrip())
