"""From a workflow's steps to its tasks, with everything checked that does not depend on which files exist."""

import contextlib
import glob
import itertools
import os
import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from fallow.formats.flows.command import FlowCommand
from fallow.formats.flows.files import WILDCARD, FlowFiles
from fallow.formats.flows.steps import Flow
from fallow.formats.task_sources import SOURCES, check_values, from_folder, open_parameters
from fallow.model.errors import InputError, nearest
from fallow.model.limits import MAX_DEPENDENCIES, MAX_FLOW_TASKS
from fallow.model.task_recipe import Needs, TaskRecipe, graph_of
from fallow.model.template import PathTemplate, Row, names_in
from fallow.model.workflow import Workflow

_MOST_MISSING_SHOWN = 5


@dataclass(frozen=True)
class Expanded:
    flow: Flow
    folder: str
    recipes: list[TaskRecipe]
    graph: Workflow

    def fault(self, task: int, key: str, cause: str, remedy: str) -> InputError:
        """An error at a key of the step that the task, counted from 0, comes from."""
        step = next(n for n, step in enumerate(self.flow.steps) if step.name == self.recipes[task].step)
        return self.flow.placed(InputError(cause, remedy), step, key)

    def refuse_missing_inputs(self) -> None:
        inputs = self.graph.initial_inputs
        missing = [path for path in inputs if not os.path.exists(os.path.join(self.folder, path))]
        if not missing:
            return
        path, others = missing[0], missing[1:]
        cause = f"the input {path!r} of task {self.recipes[inputs[path]].name!r} is missing, and no task writes it"
        if others:
            more = f", and {len(others) - _MOST_MISSING_SHOWN:,} more" if others[_MOST_MISSING_SHOWN:] else ""
            cause += f" (also missing: {', '.join(map(shlex.quote, others[:_MOST_MISSING_SHOWN]))}{more})"
        match = nearest(path, [file.name for file in self.graph.files[:5000]], cutoff=0.85)
        remedy = f"did you mean {match!r}?" if match else "make the file, or list it among the outputs of a task"
        raise self.fault(inputs[path], "inputs", cause, remedy)


def expand(flow: Flow) -> Expanded:
    folder = os.path.abspath(flow.folder or os.getcwd())
    files, lines = FlowFiles(folder), flow.lines()
    steps: dict[str, _FannedStep] = {}
    room = MAX_FLOW_TASKS
    for position, line in enumerate(lines):
        step = _FannedStep(flow, position, line, folder, files, room)
        if (first := steps.setdefault(step.name, step)) is not step:
            cause = f"duplicate task name {step.name!r}" + (f" (the first is on line {first.line})" * bool(first.line))
            raise flow.placed(InputError(cause, "give each task its own name"), position, "name")
        room -= len(step.rows)
    meanings = {name: [name] for step in steps.values() for name in step.task_names}
    meanings |= {name: step.task_names for name, step in steps.items()}
    recipes, dependencies = [], 0
    for step in steps.values():
        least = dependencies + step.shared_dependencies(meanings) * len(step.rows)
        for recipe in step.recipes(meanings):
            recipes.append(recipe)
            dependencies += len(recipe.after) + len(recipe.inputs)
            if max(least, dependencies) > MAX_DEPENDENCIES:
                cause = f"the workflow has more than {MAX_DEPENDENCIES:,} dependencies"
                raise flow.placed(InputError(cause, "put one task between two large steps"), step.position, "name")
    path = flow.file.path if flow.file else None
    name = flow.name if isinstance(flow.name, str) else os.path.basename(path or "").partition(".")[0]
    graph = graph_of(name or "flow", recipes, path, dict(zip(steps, lines, strict=True)))
    _hold_outputs_in_folder(recipes, graph)
    return Expanded(flow, folder, recipes, graph)


def _hold_outputs_in_folder(recipes: list[TaskRecipe], graph: Workflow) -> None:
    """A task that comes `after` a step and lists none of its outputs may well read them, from the folder."""
    followed: set[int] = set()
    for task, recipe in enumerate(recipes):
        if recipe.after:
            steps_read = {recipes[graph.files[file].producer].step for file in graph.reads[task]}
            followed.update(parent for parent in graph.parents[task] if recipes[parent].step not in steps_read)
    for recipe in (recipes[task] for task in followed):
        recipe.movable = tuple(path for path in recipe.movable if path not in recipe.outputs)


class _Plain(NamedTuple):
    """A path without placeholders, for which a template would be a waste."""

    text: str

    def of(self, row: Row) -> str:
        return self.text


class _FannedStep:
    """A step with its rows. Making it declares its outputs; its recipes need those of all steps."""

    def __init__(self, flow: Flow, position: int, line: int | None, folder: str, files: FlowFiles, room: int) -> None:
        self.position, self.line = position, line
        self._flow, self._files = flow, files
        self._given = given = flow.checked(position)
        self.name: str = given["name"]
        self._columns: tuple[str, ...] = ()
        self.rows: list[Row] = [()]
        self.task_names = [self.name]
        if source := next((key for key in SOURCES if key in given), None):
            with self._at(source):
                self._read_rows(folder, room)
            with self._at("name"):
                self.task_names = self._names()
        self._outputs: list[list[str]] = [[] for _ in self.rows]
        for key in ("stdout", "outputs"):
            if key in given:
                with self._at(key):
                    self._add_outputs([given[key]] if key == "stdout" else given[key])

    @contextlib.contextmanager
    def _at(self, key: str) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            raise (error if error.line else self._flow.placed(_unplaced(error), self.position, key)) from None

    def _read_rows(self, folder: str, room: int) -> None:
        given = self._given
        if len(chosen := [key for key in SOURCES if key in given]) > 1:
            raise InputError(f"{chosen[0]} and {chosen[1]} both give the rows", "give one; product combines lists")
        texts = [given["name"], given["run"], given.get("stdout", "")]
        texts += [text for key in ("after", "inputs", "outputs") for text in given.get(key, ())]
        wanted = [name for text in texts for name in names_in(text) if not FlowCommand.is_file_placeholder(name)]
        parameters = open_parameters(from_folder(folder, given), wanted)
        assert parameters is not None
        self._columns = parameters.columns
        if (parameters.count or 0) <= room:
            self.rows = [row for _, row in itertools.islice(parameters.rows, room + 1)]
        if (parameters.count or len(self.rows)) > room:
            raise InputError(f"the workflow has more than {MAX_FLOW_TASKS:,} tasks", "let each task do more")
        if not self.rows:
            raise InputError(f"the step {self.name!r} has no rows", "give it some, or remove it")

    def _names(self) -> list[str]:
        if "{" in self.name:
            return list(map(self._template(self.name).of, self.rows))
        shown = [index for index, column in enumerate(self._columns) if column or len(self._columns) == 1]
        return [f"{self.name}[{','.join(row[index] for index in shown)}]" for row in self.rows]

    def _template(self, text: str) -> PathTemplate | _Plain:
        if "{" not in text:
            return _Plain(os.path.expanduser(text))
        if not self._columns and (names := names_in(text)):
            cause = f"{{{names[0]}}} in {text!r} has no value, since the task does not fan out"
            raise InputError(cause, "give it product, values, range, params or table")
        return PathTemplate(text, self._columns)

    def _add_outputs(self, texts: list[str]) -> None:
        for template in map(self._template, texts):
            for name, row, outputs in zip(self.task_names, self.rows, self._outputs, strict=True):
                text = template.of(row)
                path = self._files.normal(text)
                if not os.path.basename(text.rstrip("/")).strip(".") or path == ".":
                    raise InputError(f"the output {text!r} of task {name!r} has no name", "name a file or a folder")
                if path in outputs:
                    raise InputError(f"task {name!r} lists the output {text!r} twice", "list it once")
                outputs.append(path)
        self._files.declare(itertools.chain.from_iterable(self._outputs))

    def shared_dependencies(self, meanings: dict[str, list[str]]) -> int:
        """Those that each of its tasks has. With them, two large steps in a row are refused before they are linked."""
        if len(self.rows) == 1:
            return 0
        after, inputs = ([it for it in self._given.get(key, ()) if "{" not in it] for key in ("after", "inputs"))
        paths = {path for text in inputs for path in self._paths(self._template(text), (), self._outputs[0])}
        files = {file for path in paths for file in self._files.behind(path, self._outputs[0]) or [path]}
        return len({parent for name in after for parent in meanings.get(name, ())}) + len(files)

    def recipes(self, meanings: dict[str, list[str]]) -> Iterator[TaskRecipe]:
        """`meanings` gives the tasks that each name of a step or a task stands for."""
        given, get = self._given, self._given.get
        needs = Needs(get("cores", 1), get("gpus", 0), get("memory", 0), get("time", 0.0), get("retries", 0))
        with self._at("after"):
            after = [self._template(text) if self._columns else text for text in given.get("after", ())]
        with self._at("inputs"):
            inputs = list(map(self._template, given.get("inputs", ())))
        with self._at("run"):
            command = FlowCommand(given, self._columns)
        for name, row, outputs in zip(self.task_names, self.rows, self._outputs, strict=True):
            entries = [self._paths(template, row, outputs) for template in inputs]
            paths = [path for entry in entries for path in entry]
            recipe = TaskRecipe(
                name=name,
                step=self.name,
                command=given["run"],
                script=given["run"],
                after=self._parents(name, [it if isinstance(it, str) else it.of(row) for it in after], meanings),
                inputs=tuple({it: None for path in paths for it in self._files.behind(path, outputs) or [path]}),
                outputs=tuple(outputs),
                redirects_stdout="stdout" in given,
                needs=needs,
                expect_s=given.get("expect"),
                output_bytes=given.get("output_size"),
            )
            try:
                check_values(repr(name), row, ())
                command.fill_in(recipe, row, entries)
            except InputError as error:
                raise self._flow.placed(error, self.position, "run") from None
            yield recipe

    def _paths(self, template: PathTemplate | _Plain, row: Row, outputs: list[str]) -> list[str]:
        path = self._files.normal(template.of(row))
        if not WILDCARD.search(template.text) or self._files.is_known(path):
            return [path]
        pattern = self._files.normal(template.of([glob.escape(cell) for cell in row]))
        # A pattern that matches nothing stays as it is, and is reported as a missing input.
        return self._files.matching(pattern, outputs) or [path]

    def _parents(self, task: str, names: list[str], meanings: dict[str, list[str]]) -> tuple[str, ...]:
        for name in names:
            if name not in meanings:
                match = nearest(name, (it for it in itertools.islice(meanings, 5000) if it != task))
                remedy = f"did you mean {match!r}?" if match else "add that task, or remove the dependency"
                error = InputError(f"task {task!r} depends on the unknown task {name!r}", remedy)
                raise self._flow.placed(error, self.position, "after")
        return tuple({parent: None for name in names for parent in meanings[name]})


def _unplaced(error: InputError) -> InputError:
    """For an error about a whole file of rows: that file's name goes into the cause, to leave room for ours."""
    return InputError(f"{error.path}: {error.cause}", error.remedy) if error.path else error
