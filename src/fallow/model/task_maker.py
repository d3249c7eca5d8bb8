"""From a recipe and a row of parameters to what one task needs."""

import math
import os
from collections.abc import Sequence

from fallow.model.campaign import Recipe
from fallow.model.errors import InputError
from fallow.model.template import CommandTemplate, PathTemplate, Row
from fallow.model.words import WordsCommand, words_of


def inside(folder: str, path: str) -> str | None:
    """`path` counted from `folder`, or None if it lies outside."""
    relative = os.path.relpath(os.path.join(folder, path), folder)
    return None if relative.partition("/")[0] == ".." else relative


class TaskMaker:
    def __init__(self, recipe: Recipe) -> None:
        self.recipe = recipe
        columns = recipe.columns
        self.takes_words = recipe.cigri_number is not None
        self.command: CommandTemplate | WordsCommand | None = None
        if recipe.command is not None and self.takes_words:
            self.command = WordsCommand(recipe.command)
        elif recipe.command is not None:
            self.command = CommandTemplate(recipe.command, columns, len(recipe.outputs))
        # The cells that must be whole numbers.
        self.numbers = [] if self.command is None else list(self.command.numbers)
        names = recipe.outputs if recipe.stdout is None else (recipe.stdout, *recipe.outputs)
        self.file_templates = [PathTemplate(name, columns) for name in names]
        inputs = [PathTemplate(name, columns) for name in recipe.inputs]
        self.common_inputs = [template.of(()) for template in inputs if not template.values]
        self._inputs = [template for template in inputs if template.values]
        self._size_of = None if recipe.size_of is None else PathTemplate(recipe.size_of, columns)

    def values(self, row: Row) -> Sequence[str]:
        if self.takes_words:
            return words_of(row[0])
        return row if self.command is None else [value.of(row) for value in self.command.values]

    def files(self, row: Row) -> list[str]:
        return [template.of(row) for template in self.file_templates]

    def inputs(self, row: Row) -> list[str]:
        """Without the common ones."""
        return [template.of(row) for template in self._inputs]

    def spelled_out(self, row: Row) -> str:
        if self.command is None:
            return row[0]
        return self.command.spelled_out(row, self.files(row)[self.recipe.stdout is not None :])

    @property
    def has_hints(self) -> bool:
        return self.recipe.size is not None or self._size_of is not None

    def hint(self, row: Row) -> float:
        """A positive number that grows with the task's length."""
        if self._size_of is not None:
            path = self._size_of.of(row)
            try:
                return float(max(os.stat(os.path.join(self.recipe.folder, path)).st_size, 1))
            except OSError as error:
                raise InputError(f"{path!r} has no size ({error.strerror})", "check --size-of") from None
        text = row[self.recipe.columns.index(self.recipe.size or "")]
        try:
            size = float(text)
        except ValueError:
            size = math.nan
        if not 0 <= size < 1e30:
            raise InputError(f"the size {text!r} is not a number from 0 up", "give every task a size, however rough")
        return max(size, 1e-6)
