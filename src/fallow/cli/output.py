"""What every command shares: exit statuses, and text that cannot drive the terminal."""

import contextlib
import json
import logging
import re
import sys
from typing import Any

from fallow.model.printable import one_line, printable

EXIT_FAILED = 1
EXIT_BAD_INPUT = 2
EXIT_INTERRUPTED = 130


def say(message: str) -> None:
    """A message for the person, on standard error."""
    # Where both streams go to one log, it must not overtake the results. Their own errors show at the next write.
    with contextlib.suppress(OSError, ValueError):
        sys.stdout.flush()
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
    cells = [[one_line(cell) for cell in row] for row in [header, *rows]]
    columns = list(zip(*cells, strict=True))
    widths = [max(map(len, column)) for column in columns]
    numeric = [all(re.fullmatch(r"[-+\d,.]*%?", cell) for cell in column[1:]) for column in columns]
    for row in cells:
        aligned = zip(row, widths, numeric, strict=True)
        print("  ".join(cell.rjust(width) if right else cell.ljust(width) for cell, width, right in aligned).rstrip())
