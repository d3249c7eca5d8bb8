"""Which results of a workflow's earlier run still stand, and why each other task has to run."""

import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from fallow.formats.flows.fan_out import Expanded
from fallow.model.task_recipe import TaskRecipe
from fallow.runner.freshness import look_afresh_under
from fallow.runner.records import Record
from fallow.runner.stamps import Stamp, is_same, stamp_of
from fallow.store.flows import StoredFlow

# A larger input goes by its size and modification time, since reading it would hold up the start.
_MOST_DIGESTED_BYTES = 64_000_000


@dataclass
class Review:
    reasons: dict[int, str] = field(default_factory=dict)  # for each task that will run, counted from 0
    stamps: dict[str, Stamp | None] = field(default_factory=dict)
    carried: list[Record] = field(default_factory=list)
    has_changed: bool = False  # the earlier run cannot simply go on


def review(now: Expanded, before: StoredFlow | None, results: Mapping[int, Record]) -> Review:
    """`results` are the successes of the earlier run, by its own task numbers."""
    old = [] if before is None else before.recipes
    pairs = _paired(now.recipes, old)
    old_names = {name: old[position].name for name, position in pairs.items()}
    known = dict(before.stamps) if before else {}
    for success in results.values():
        known.update(success.get("stamps", {}))
    graph, outputs = now.graph, {file.name for file in now.graph.files}
    look_afresh_under(now.folder, outputs)
    read = [*graph.initial_inputs, *(file.name for file in graph.files if file.readers and file.name in known)]
    stamps = {path: _stamp(now.folder, path, known.get(path), outputs) for path in read}
    found = Review(stamps={path: stamps[path] for path in graph.initial_inputs})
    changed = {path for path in read if path not in known or not is_same(known[path], stamps[path])}
    found.has_changed = bool(changed) or [it.name for it in now.recipes] != [it.name for it in old]
    for task in graph.order:
        recipe = now.recipes[task]
        position = pairs.get(recipe.name)
        result = None if position is None else results.get(position + 1)
        cause = "it is new" if position is None else _edit_to(recipe, old[position], old_names)
        if cause := cause or (_change_on_disk(recipe, result, changed, now.folder) if result else ""):
            found.reasons[task], found.has_changed = cause, True
        elif result is None:
            found.reasons[task] = "it has not succeeded yet"
        elif (parent := next((it for it in graph.parents[task] if it in found.reasons), None)) is not None:
            found.reasons[task] = f"it depends on {now.recipes[parent].name}"
        else:
            found.carried.append(_carried(task, recipe, result, stamps, now.folder))
    _add_those_to_make_again(found, now)
    return found


def _paired(new: Sequence[TaskRecipe], old: Sequence[TaskRecipe]) -> dict[str, int]:
    """For each task that was there before, its old position. One that was only renamed is known by its work."""
    positions = {it.name: position for position, it in enumerate(old)}
    pairs = {it.name: positions.pop(it.name) for it in new if it.name in positions}

    def likeness(recipe: TaskRecipe) -> tuple[object, ...]:
        return recipe.work, "" if recipe.outputs else recipe.step

    unpaired = {likeness(old[position]): position for position in positions.values()}
    renamed = (it for it in new if unpaired and it.name not in pairs)
    return pairs | {it.name: unpaired.pop(likeness(it)) for it in renamed if likeness(it) in unpaired}


def _edit_to(recipe: TaskRecipe, earlier: TaskRecipe, old_names: Mapping[str, str]) -> str:
    if set(recipe.inputs) != set(earlier.inputs) or set(map(old_names.get, recipe.after)) != set(earlier.after):
        return "it depends on other files or tasks than before"
    return "" if recipe.work == earlier.work else "its command or its outputs have changed"


def _change_on_disk(recipe: TaskRecipe, result: Record, changed: Collection[str], folder: str) -> str:
    for position, path in enumerate(recipe.outputs):
        # One that went with its node is not missed, unless an edit such as `keep` now wants it in the folder.
        may_be_gone = position in result.get("kept", ()) and path in recipe.movable
        if not may_be_gone and not os.path.lexists(os.path.join(folder, path)):
            return f"its output {path} is missing"
    return next((f"its input {path} has changed" for path in recipe.inputs if path in changed), "")


def _carried(task: int, recipe: TaskRecipe, result: Record, stamps: Mapping[str, Stamp | None], folder: str) -> Record:
    paths = [os.path.join(folder, path) for path in recipe.outputs]
    lost = [position for position in result.get("kept", ()) if not os.path.lexists(paths[position])]
    own = {
        name: stamps[name] if name in stamps else stamp_of(os.fsencode(paths[position]))
        for position, name in enumerate(recipe.outputs)
        if position not in lost
    }
    return {**result, "task": task + 1, "kept": lost, "stamps": own}


def _add_those_to_make_again(found: Review, now: Expanded) -> None:
    """A result stands though its files stayed on a node, but the task runs again if another needs one of them."""
    graph = now.graph
    lost = {graph.writes[it["task"] - 1][position] for it in found.carried for position in it["kept"]}
    wanting = list(found.reasons) if lost else []
    for task in wanting:
        for file in (graph.files[it] for it in graph.reads[task] if it in lost):
            if file.producer not in found.reasons:
                found.reasons[file.producer] = f"its output {file.name} stayed on a node, and is needed again"
                wanting.append(file.producer)


def _stamp(folder: str, name: str, before: Stamp | None, outputs: Collection[str]) -> Stamp | None:
    path = os.path.join(folder, name)
    stamp = stamp_of(os.fsencode(path))
    if stamp is None:
        return _folder_stamp(folder, name, outputs) if name not in outputs and os.path.isdir(path) else None
    if stamp[2] or stamp[0] > _MOST_DIGESTED_BYTES:
        return stamp
    return before if before and before[:2] == stamp[:2] else stamp_of(os.fsencode(path), _MOST_DIGESTED_BYTES)


def _folder_stamp(folder: str, name: str, outputs: Collection[str]) -> Stamp:
    """From the names, sizes and times of the files below it."""
    import hashlib

    digest = hashlib.sha256()
    for below, folders, names in os.walk(os.path.join(folder, name)):
        folders.sort()
        for path in (os.path.join(below, it) for it in sorted(names)):
            if os.path.relpath(path, folder) not in outputs:
                digest.update(ascii((path, (stamp_of(os.fsencode(path), -1) or [])[:2])).encode())
    return [0, 0, digest.hexdigest()[:32]]
