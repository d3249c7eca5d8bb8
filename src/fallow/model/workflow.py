"""A workflow as plain data: tasks, the files that pass between them, and the graph that follows from both."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from fallow.model.errors import InputError, nearest
from fallow.model.limits import MAX_FLOW_TASKS

# Stands in for a missing estimate, so that a path of more tasks still counts as longer.
NOMINAL_TIME_S = 1.0
_LONGEST_CYCLE_SHOWN = 40


@dataclass(frozen=True, slots=True)
class FlowTask:
    name: str
    command: str = ""
    cores: int = 1
    time_s: float | None = None  # The estimated run time, if there is one.
    after: tuple[str, ...] = ()
    inputs: tuple[str, ...] = ()
    outputs: tuple[str, ...] = ()
    output_sizes_bytes: tuple[int | None, ...] = ()  # One for each output, or empty if none is known.
    step: str = ""  # What the tasks of one fan-out or one program have in common.
    line: int | None = None


@dataclass(frozen=True, slots=True)
class FlowFile:
    """A file that a task writes. Files that no task writes are initial inputs, and lie on every node."""

    name: str
    size_bytes: int | None
    producer: int
    readers: list[int]


@dataclass(frozen=True, eq=False)
class Workflow:
    """A checked graph, made by `build_workflow`. Tasks and files go by their positions, from 0."""

    name: str
    path: str | None
    tasks: Sequence[FlowTask]
    files: Sequence[FlowFile]
    parents: Sequence[Sequence[int]]
    children: Sequence[Sequence[int]]
    reads: Sequence[Sequence[int]]
    writes: Sequence[Sequence[int]]
    order: Sequence[int]  # Every task comes after its parents.
    initial_inputs: dict[str, int]  # Each with the first task that reads it.

    def times_s(self) -> list[float]:
        return [NOMINAL_TIME_S if task.time_s is None else task.time_s for task in self.tasks]

    def tails_s(self) -> list[float]:
        """For each task, the longest chain of run times from its start to the end, without transfers."""
        tails_s = self.times_s()
        for task in reversed(self.order):
            if children := self.children[task]:
                tails_s[task] += max([tails_s[child] for child in children])
        return tails_s

    def depths(self) -> list[int]:
        """For each task, the most tasks on a chain before it."""
        depths = [0] * len(self.tasks)
        for task in self.order:
            if parents := self.parents[task]:
                depths[task] = 1 + max([depths[parent] for parent in parents])
        return depths

    def critical_path(self) -> list[int]:
        tails_s = self.tails_s()
        path: list[int] = []
        choices: Sequence[int] = [task for task, parents in enumerate(self.parents) if not parents]
        while choices:
            path.append(max(choices, key=tails_s.__getitem__))
            choices = self.children[path[-1]]
        return path

    def fault(self, task: int, cause: str, remedy: str) -> InputError:
        """An error placed where the task is written."""
        return InputError(cause, remedy, path=self.path, line=self.tasks[task].line)


def build_workflow(
    name: str, tasks: Sequence[FlowTask], path: str | None = None, *, reuses_file_names: bool = False
) -> Workflow:
    """Link `tasks` by their `after` and their files, or raise an `InputError` that says what is wrong.

    Recorded workflows (`reuses_file_names`) ran each task in a folder of its own, so several may write one name.
    A reader then gets the files of those writers that it depends on.
    """
    if not tasks:
        raise InputError("the workflow has no task", "add one", path=path)
    if len(tasks) > MAX_FLOW_TASKS:
        raise InputError(f"the workflow has more than {MAX_FLOW_TASKS:,} tasks", "split it", path=path)
    parents = _declared_parents(tasks, path)
    files, writes, versions = _written_files(tasks, path, reuses_file_names)
    reads: list[list[int]] = []
    initial_inputs: dict[str, int] = {}
    shared = {name: {files[file].producer: file for file in found} for name, found in versions.items() if found[1:]}
    for number, task in enumerate(tasks):
        read: list[int] = []
        for file_name in dict.fromkeys(task.inputs):
            found = versions.get(file_name, [])
            if found and reuses_file_names:
                written = shared.get(file_name) or {files[found[0]].producer: found[0]}
                found = _versions_read(number, written, parents)
            if not found:
                initial_inputs.setdefault(file_name, number)
            for file in found:
                files[file].readers.append(number)
                parents[number][files[file].producer] = None
            read += found
        reads.append(read)
    children: list[list[int]] = [[] for _ in tasks]
    for number, its_parents in enumerate(parents):
        for parent in its_parents:
            children[parent].append(number)
    listed = [list(its_parents) for its_parents in parents]
    order = _parents_first(listed, children)
    if len(order) < len(tasks):
        raise _cycle_error(tasks, listed, set(order), path)
    return Workflow(name, path, tasks, files, listed, children, reads, writes, order, initial_inputs)


def _declared_parents(tasks: Sequence[FlowTask], path: str | None) -> list[dict[int, None]]:
    numbers: dict[str, int] = {}
    for number, task in enumerate(tasks):
        if (first := numbers.setdefault(task.name, number)) != number:
            place = f" (the first is on line {tasks[first].line})" if tasks[first].line else ""
            cause = f"duplicate task name {task.name!r}{place}"
            raise InputError(cause, "give each task its own name", path=path, line=task.line)
    parents = []
    for task in tasks:
        try:
            parents.append({numbers[name]: None for name in task.after})
        except KeyError as error:
            match = nearest(error.args[0], (name for name in numbers if name != task.name))
            remedy = f"did you mean {match!r}?" if match else "add that task, or remove the dependency"
            cause = f"task {task.name!r} depends on the unknown task {error.args[0]!r}"
            raise InputError(cause, remedy, path=path, line=task.line) from None
    return parents


def _written_files(
    tasks: Sequence[FlowTask], path: str | None, reuses_file_names: bool
) -> tuple[list[FlowFile], list[list[int]], dict[str, list[int]]]:
    """All files, those of each task, and those of each name."""
    files: list[FlowFile] = []
    writes: list[list[int]] = []
    versions: dict[str, list[int]] = {}
    for number, task in enumerate(tasks):
        first = len(files)
        sizes_bytes = task.output_sizes_bytes or (None,) * len(task.outputs)
        for name, size_bytes in dict(zip(task.outputs, sizes_bytes, strict=True)).items():
            same_name = versions.setdefault(name, [])
            if same_name and not reuses_file_names:
                cause = f"tasks {tasks[files[same_name[0]].producer].name!r} and {task.name!r} both write {name!r}"
                raise InputError(cause, "give each its own output", path=path, line=task.line)
            same_name.append(len(files))
            files.append(FlowFile(name, size_bytes, number, []))
        writes.append(list(range(first, len(files))))
    return files, writes, versions


def _versions_read(reader: int, by_producer: dict[int, int], parents: list[dict[int, None]]) -> list[int]:
    """Those written by the reader's nearest ancestors, or else the only one, unless that is written after it."""
    (writer, first), is_only = next(iter(by_producer.items())), len(by_producer) == 1
    if is_only and (writer < reader or writer in parents[reader]):
        return [first]
    for generation in _generations(reader, parents):
        if found := [by_producer[task] for task in generation if task in by_producer]:
            return found
    if not is_only or writer == reader or any(reader in generation for generation in _generations(writer, parents)):
        return []
    return [first]


def _generations(task: int, parents: list[dict[int, None]]) -> Iterable[dict[int, None]]:
    """The task's parents, then theirs, and so on; each ancestor once."""
    generation, seen = parents[task], {task}
    while generation:
        yield generation
        seen.update(generation)
        generation = {parent: None for member in generation for parent in parents[member] if parent not in seen}


def _parents_first(parents: list[list[int]], children: list[list[int]]) -> list[int]:
    """Leaves out the tasks that are on a cycle, or behind one."""
    missing = [len(its_parents) for its_parents in parents]
    order = [task for task, count in enumerate(missing) if not count]
    for task in order:
        for child in children[task]:
            missing[child] -= 1
            if not missing[child]:
                order.append(child)
    return order


def _cycle_error(tasks: Sequence[FlowTask], parents: list[list[int]], sound: set[int], path: str | None) -> InputError:
    task = next(task for task in range(len(tasks)) if task not in sound)
    walked: dict[int, int] = {}
    while task not in walked:
        walked[task] = len(walked)
        task = next(parent for parent in parents[task] if parent not in sound)
    cycle = list(walked)[walked[task] :][::-1]
    first = cycle.index(min(cycle))
    names = [tasks[task].name for task in cycle[first:] + cycle[: first + 1]]
    if len(names) > _LONGEST_CYCLE_SHOWN:
        names[_LONGEST_CYCLE_SHOWN - 2 : -2] = ["..."]
    cause = "the tasks form a cycle: " + " -> ".join(names)
    remedy, head = "remove one of these dependencies", tasks[min(cycle)]
    if len(cycle) == 1 and (own := [name for name in head.inputs if name in head.outputs]):
        remedy = f"{own[0]!r} is both its input and its output, so give the output another name"
    return InputError(cause, remedy, path=path, line=head.line)
