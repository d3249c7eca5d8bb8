"""A command that gets the words of a line as its arguments, as CiGri's do."""

import shlex
from collections.abc import Sequence

from fallow.model.template import Row, Value


def words_of(line: str) -> list[str]:
    """Quotes and backslashes group as in a shell, and nothing is expanded. A lone quote is just a character."""
    if not any(mark in line for mark in "'\"\\"):
        return line.split()
    try:
        return shlex.split(line)
    except ValueError:
        return line.split()


class WordsCommand:
    """Stands where a CommandTemplate would. Braces mean nothing in it."""

    def __init__(self, command: str) -> None:
        self._command = command
        self.values = [Value(0)]
        self.numbers: list[Value] = []
        self.unknown_names: list[str] = []
        self.outputs_used: set[int] = set()

    def script(self) -> str:
        return f'{self._command} "$@"'

    def spelled_out(self, row: Row, outputs: Sequence[str]) -> str:
        return f"{self._command} {shlex.join(words_of(row[0]))}"
