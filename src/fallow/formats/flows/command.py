"""A step's command: a campaign's placeholders, and those for its files."""

import re
import shlex
from collections.abc import Mapping, Sequence
from typing import Any

from fallow.formats.flows.files import WILDCARD
from fallow.formats.task_sources import check_values
from fallow.model.errors import InputError
from fallow.model.limits import MAX_VALUE_BYTES
from fallow.model.task_recipe import TaskRecipe
from fallow.model.template import CommandTemplate, Row, Value, names_in
from fallow.runner.environment import to_bytes

# Linux gives a program's arguments and environment 2 MiB together, as a rule.
_MAX_ARGUMENTS_BYTES = 1_500_000
_ALL_INPUTS = "inputs"
# No value holds a NUL byte, so this marks where a list goes in the command that is shown.
_LIST_MARK = "\0"


class FlowCommand:
    """`{input}`, `{input2}`... and `{inputs}` are columns after the row's own. One of them may be a list of files."""

    def __init__(self, step: Mapping[str, Any], columns: Sequence[str]) -> None:
        text, entries = step["run"], step.get("inputs", ())
        self._keeps = step.get("keep", False)
        self._first_output = int("stdout" in step)
        self._first_input = len(columns)
        self._template: CommandTemplate | None = None
        if len(to_bytes(text)) > MAX_VALUE_BYTES:
            raise InputError(f"the command is longer than {MAX_VALUE_BYTES:,} bytes", "put it in a script")
        if "{" not in text:
            return
        # By column: the entries of `inputs` that it stands for.
        named = {f"input{n + 1}": range(n, n + 1) for n in range(len(entries))}
        if entries:
            named |= {"input": range(1), _ALL_INPUTS: range(len(entries))}
        output_count = len(step.get("outputs", ()))
        for name in filter(self.is_file_placeholder, names_in(text)):
            key, count = ("inputs", len(entries)) if name.startswith("input") else ("outputs", output_count)
            if name in columns and count:
                raise InputError(f"{{{name}}} could be a column or one of the {key}", "rename the column")
            if name not in columns and int(name.lstrip("inputos") or 1) > count:
                raise InputError(f"{{{name}}} names no file", f"list it in the task's {key}")
        self._entries = list(named.values())
        self._template = CommandTemplate(text, (*columns, *named), output_count)
        self._script = self._template.script()
        self._list = self._find_list(list(named), entries)
        if self._list is not None:
            self._script = self._script.replace(
                f"${{FALLOW_VALUE_{self._template.values.index(self._list) + 1}}}", "$@"
            )

    @staticmethod
    def is_file_placeholder(name: str) -> bool:
        return bool(re.fullmatch(r"inputs|(?:in|out)put(?:[1-9]\d{0,5})?", name))

    def _find_list(self, names: list[str], entries: Sequence[str]) -> Value | None:
        assert self._template is not None
        lists = [
            value
            for value in self._template.values
            if (column := value.column - self._first_input) >= 0
            and (names[column] == _ALL_INPUTS or WILDCARD.search(entries[self._entries[column][0]]))
        ]
        if len(lists) > 1 or any(value.edit or value in self._template.numbers for value in lists):
            raise InputError("a command can take only one list of inputs, and only as it is", "write {inputs} for all")
        return lists[0] if lists else None

    def fill_in(self, recipe: TaskRecipe, row: Row, entries: Sequence[Sequence[str]]) -> None:
        """`entries` are the paths for each entry of the step's inputs."""
        template, outputs = self._template, recipe.outputs[self._first_output :]
        if template is None:
            recipe.in_place = outputs
            return
        cells = [*row, *(entries[span[0]][0] for span in self._entries)]
        if self._list is not None:
            span = self._entries[self._list.column - self._first_input]
            recipe.arguments = tuple(path for entry in span for path in entries[entry])
            if sum(len(to_bytes(path)) + 9 for path in recipe.arguments) > _MAX_ARGUMENTS_BYTES:
                cause = f"the {len(recipe.arguments):,} inputs of task {recipe.name!r} do not fit on a command line"
                raise InputError(cause, "let the program read their folder, or merge them in several steps")
            cells[self._list.column] = ""
        check_values(repr(recipe.name), cells, template.numbers)
        recipe.script = self._script
        recipe.values = tuple(value.of(cells) for value in template.values)
        recipe.in_place = tuple(path for n, path in enumerate(outputs, start=1) if n not in template.outputs_used)
        inputs = [
            (n, it) for n, it in enumerate(template.values) if it.column >= self._first_input and it != self._list
        ]
        recipe.input_values = tuple(n for n, value in inputs if not value.edit)
        # A command that derives another name from an input, or spells it out too, counts on where it lies.
        edited = {cells[value.column] for _, value in inputs if value.edit}
        named = [*recipe.arguments, *(recipe.values[n] for n in recipe.input_values)]
        # Making a file again must not disturb those who read its siblings, so these must be replaced whole.
        named += () if self._keeps or recipe.in_place else outputs
        recipe.movable = tuple(path for path in dict.fromkeys(named) if path not in edited and path not in self._script)
        if self._list is not None:
            cells[self._list.column] = _LIST_MARK
        shown = template.spelled_out(cells, outputs)
        recipe.command = re.sub(f"'{_LIST_MARK}'|{_LIST_MARK}", lambda _: shlex.join(recipe.arguments), shown)
