"""From options to a campaign's terms, recipe and rows, with everything checked that can be before a task runs."""

import os
import re
import shutil
import time
from collections.abc import Callable, Iterator
from typing import Any

from msgspec.structs import replace

from fallow.api.campaigns import per_cluster
from fallow.api.campaigns.protection import protected_terms
from fallow.api.clusters import remote
from fallow.clusters.kinds import open_scheduler
from fallow.clusters.presence import scheduler_of_login_node
from fallow.formats import parameters as sources
from fallow.formats.parameters import WHOLE, Parameters
from fallow.formats.task_sources import check_values
from fallow.formats.text import numbered_lines
from fallow.model.campaign import LOCAL, Recipe, Terms, cluster_name, host_of, local_on, settings_of
from fallow.model.cluster import ClusterUnavailable, ClusterView, LoginNeeded
from fallow.model.errors import InputError, unknown_name
from fallow.model.limits import MAX_TASKS, MAX_VALUE_BYTES
from fallow.model.moments import chosen_deadline
from fallow.model.plugins import anchored
from fallow.model.settings import Site
from fallow.model.task_maker import TaskMaker
from fallow.model.template import Row, names_in
from fallow.model.units import counted, format_duration, format_size
from fallow.policies.harvest import DEFAULT_CONTROLLER, make_harvest_policy
from fallow.runner.environment import describes_a_job, to_bytes
from fallow.store import clusters
from fallow.store.home import Home, host_name

Given = dict[str, Any]
Warn = Callable[[str], None]

_SCRIPT_KEYS = ("setup", "prologue", "epilogue")
_LEAST_MEMORY_BYTES = 1_000_000
_TERM_BY_OPTION = {
    **{name: name for name in ("cores", "gpus", "retries", "slots", "priority", "weight", "requeue_codes")},
    **{name: f"{name}_bytes" for name in ("memory", "max_memory", "max_output")},
    **{name: f"{name}_s" for name in ("time", "expect", "checkpoint_time")},
    "checkpoint": "checkpoint_signal",
}
_NOT_CAPTURED = re.compile(r"FALLOW_(?:VALUE_\d+|OUTPUT_\d+|TASK|ATTEMPT|BUNDLE|TMPDIR|MEMORY_MB|CHECKPOINT)|_|OLDPWD")


def draft_terms(home: Home, given: Given, before: Terms | None, site: Site) -> Terms:
    changes = {term: given[option] for option, term in _TERM_BY_OPTION.items() if option in given}
    if "max_core_hours" in given:
        changes["max_core_s"] = 3600 * given["max_core_hours"]
    names = given.get("cluster") or (before and tuple(map(cluster_name, before.clusters)))
    # A local campaign that is resumed from another host would move there.
    moves = before and any(host_of(it) not in ("", host_name()) for it in before.clusters)
    if (not names or (moves and not given.get("cluster"))) and (scheduler := scheduler_of_login_node()):
        others = clusters.names(home)[1:]
        raise InputError(
            f"{scheduler} answers here, so this looks like a login node, and no cluster was given",
            (
                f"give --cluster {others[0]}"
                if others
                else f"run `fallow cluster add NAME --kind {scheduler.lower()}` and give --cluster NAME"
            )
            + ", or --cluster local to use this very machine",
        )

    def place(name: str) -> str:
        settings = clusters.read(home, name, site)
        remote.allow_another_try(settings)
        return local_on(host_name(), name) if settings.kind == LOCAL and not settings.ssh else name

    changes["clusters"] = tuple(dict.fromkeys(map(place, names or (LOCAL,))))
    if "deadline" in given:
        changes["deadline"] = chosen_deadline(given["deadline"], time.time())
    if "fallback" in given:
        changes["fallback"] = place(given["fallback"])
    if given.keys() & {"controller", "controller_parameters"}:
        changes |= _controller_terms(given, before or Terms())
    terms = per_cluster.amend_terms(replace(before or Terms(), **changes), given.get("on", {}), before)
    terms = protected_terms(home, terms, given.get("protect"), site)
    if 0 < terms.memory_bytes < _LEAST_MEMORY_BYTES:
        raise InputError(f"no program runs in {format_size(terms.memory_bytes)}", "check the unit", path="--memory")
    if 0 < terms.max_memory_bytes < terms.memory_bytes:
        if "max_memory" in given:
            raise InputError("it is below --memory", "make it the larger of the two", path="--max-memory")
        terms = replace(terms, max_memory_bytes=terms.memory_bytes)
    return terms


def _controller_terms(given: Given, before: Terms) -> Given:
    name = anchored(given.get("controller") or before.controller or DEFAULT_CONTROLLER)
    kept = before.controller_parameters if name == before.controller else {}
    parameters = kept | given.get("controller_parameters", {})
    make_harvest_policy(name, parameters)
    return {"controller": name, "controller_parameters": parameters}


def check_fit(home: Home, terms: Terms, site: Site, warn: Warn, recipe: Recipe | None = None) -> dict[str, ClusterView]:
    """Refuse a task that is larger than any node. Returns what the clusters that answered said.

    Given the `recipe`, it also says where its tasks will run on a remote cluster.
    """
    views = {}
    for place in terms.clusters:
        try:
            scheduler = open_scheduler(clusters.read(home, place, site))
            if settings_of(place):
                # Refuses settings that would send jobs where they are never preempted.
                scheduler.discover()
            views[place] = scheduler.poll([])
            if recipe is not None and (note := remote.note_on_folder(scheduler, recipe)):
                warn(note)
        except ClusterUnavailable as error:
            warn(
                f"{cluster_name(place)}: {error}"
                + ("" if isinstance(error, LoginNeeded) else "; fallow will keep trying")
            )
    for place, view in views.items():
        if terms.on(place).memory_bytes and not all(node.memory_bytes for node in view.nodes):
            warn(
                f"{cluster_name(place)} does not tell the memory of all its nodes, so --memory limits each task "
                "there but reserves nothing; --cores keeps tasks apart"
            )
    if len(views) < len(terms.clusters):
        return views
    where = ", ".join(map(cluster_name, terms.clusters))
    nodes = [node for view in views.values() for node in view.nodes]
    needs = [(terms.on(place), node) for place, view in views.items() for node in view.nodes]
    if not any(node.could_hold(own.cores, own.memory_bytes, own.gpus) for own, node in needs):
        terms = terms.on(terms.clusters[0])
        largest = max(nodes, key=lambda node: (min(node.gpus, terms.gpus), node.cores), default=None)
        raise InputError(
            f"a task of {size_in_words(terms.cores, terms.memory_bytes, terms.gpus)} is larger than any node of {where}"
            + (
                f" (the largest has {size_in_words(largest.cores, largest.memory_bytes, largest.gpus)})"
                if largest
                else ""
            ),
            "lower --cores, --memory or --gpus, or choose another --cluster",
        )
    longest_s = max(view.rules.max_time_s or float("inf") for view in views.values())
    if (terms.expect_s or 0) > longest_s:
        cause = f"tasks are expected to be longer than the longest job on {where} ({format_duration(longest_s)})"
        raise InputError(cause, "split the tasks, or choose another --cluster")
    if (terms.time_s or 0) > longest_s:
        warn(
            f"jobs on {where} last at most {format_duration(longest_s)}: a task that needs more of its --time will fail"
        )
    return views


def size_in_words(cores: int, memory_bytes: int | None, gpus: int) -> str:
    parts = [counted(cores, "core"), memory_bytes and format_size(memory_bytes), gpus and counted(gpus, "GPU")]
    return " and ".join(str(part) for part in parts if part)


def columns_in_use(given: Given) -> list[str]:
    texts = [given.get("command", "{}"), given.get("stdout", ""), given.get("size_of", ""), *given.get("output", ())]
    texts += given.get("input", ())
    texts += [fields.get("command") or "" for fields in given.get("on", {}).values()]
    return [*(name for text in texts for name in names_in(text)), *filter(None, [given.get("size")])]


def capture_environment() -> dict[str, str]:
    return {
        name: value
        for name, value in os.environ.items()
        if not describes_a_job(name) and not _NOT_CAPTURED.fullmatch(name)
    }


def draft_recipe(given: Given, columns: tuple[str, ...]) -> Recipe:
    if "command" not in given and columns != (WHOLE,):
        raise InputError("there is no command for these parameters", "give one, like './fit --alpha {alpha}'")
    if not given.get("command", "-").strip():
        raise InputError("the command is empty", "give one, or leave it out to run each line as a command")
    if "command" not in given and "range" in given:
        raise InputError("there is no command for these numbers", "give one, like 'echo {}'")
    if "size" in given and given["size"] not in columns:
        raise unknown_name("column", given["size"], filter(None, columns), "for a file's size use --size-of").at(
            "--size"
        )
    folder = os.path.abspath(given.get("folder") or os.getcwd())
    if not os.path.isdir(folder):
        raise InputError("the tasks' folder does not exist", "make it first", path=folder)
    umask = os.umask(0o077)
    os.umask(umask)
    recipe = Recipe(
        command=given.get("command"),
        columns=columns,
        folder=folder,
        captured=capture_environment(),
        stdout=given.get("stdout"),
        outputs=given.get("output", ()),
        size=given.get("size"),
        size_of=given.get("size_of"),
        umask=umask,
        cigri_number=given.get("cigri_number"),
    )
    return amend_recipe(recipe, given)


def amend_recipe(recipe: Recipe, given: Given) -> Recipe:
    """Apply what may change in a running campaign: the surroundings of its tasks, not what they do."""
    changes: Given = {name: given[name] for name in ("shell", "skip_existing") if name in given}
    if "shell" in given and "/" not in given["shell"] and not shutil.which(given["shell"]):
        raise InputError(f"there is no shell called {given['shell']!r}", "try bash, or give its path", path="--shell")
    if "env" in given:
        changes["env"] = recipe.env | given["env"]
    if "setup" in given:
        changes["setup"] = _script(given["setup"], recipe.folder)
    if "input" in given:
        changes["inputs"] = tuple(dict.fromkeys((*recipe.inputs, *given["input"])))
    if given.get("refresh_env"):
        changes["captured"] = capture_environment()
    overrides = {
        name: fields | {key: _script(fields[key], recipe.folder) for key in _SCRIPT_KEYS if fields.get(key)}
        for name, fields in given.get("on", {}).items()
    }
    recipe = per_cluster.amend_recipe(replace(recipe, **changes), overrides)
    if recipe.skip_existing and recipe.stdout is None and not recipe.outputs:
        raise InputError(
            "no output is declared", "name the tasks' files with --stdout or --output", path="--skip-existing"
        )
    scripts = [("command", recipe.command), ("set-up", recipe.setup)]
    for own in recipe.by_cluster.values():
        scripts += [
            ("command", own.command),
            ("set-up", own.setup),
            ("prologue", own.prologue),
            ("epilogue", own.epilogue),
        ]
    for what, text in scripts:
        if len(to_bytes(text or "")) > MAX_VALUE_BYTES:
            raise InputError(
                f"the {what} is longer than {MAX_VALUE_BYTES:,} bytes", "put it in a script, and call that"
            )
    return recipe


def _script(text: str, folder: str) -> str:
    """A file is read now, so that every bundle gets the same script."""
    path = os.path.join(folder, text)
    return "\n".join(line for _, line in numbered_lines(path)) if os.path.isfile(path) else text


def maker_for(recipe: Recipe, warn: Warn) -> TaskMaker:
    maker = TaskMaker(recipe)
    remote.check_inputs(recipe.folder, maker.common_inputs)
    for name, own in recipe.by_cluster.items():
        if own.command is not None:
            there = maker_for(replace(recipe.on(name), by_cluster={}), lambda _: None)
            maker.numbers += there.numbers
    used = set() if maker.command is None else maker.command.outputs_used
    for number, output in enumerate(recipe.outputs, start=1):
        if number not in used:
            placeholder = f"{{output{number if number > 1 else ''}}}"
            remedy = f"write {placeholder} where the program takes that file's name"
            raise InputError(f"the command does not say where to write {output!r}", remedy, path="--output")
    if maker.command is not None and not maker.command.values and "FALLOW_TASK" not in (recipe.command or ""):
        names = ", ".join(f"{{{column}}}" for column in recipe.columns)
        warn(f"the command has no placeholder ({names}), so every task runs the same")
    elif maker.command is not None and recipe.columns != (WHOLE,):
        for name in maker.command.unknown_names:
            warn(f"{{{name}}} names no column ({', '.join(filter(None, recipe.columns))}), and is left as it is")
    return maker


def checked_rows(parameters: Parameters, maker: TaskMaker) -> Iterator[tuple[int | None, Row]]:
    # Hashes, since the names of a million files would take far more memory. They are 64 bits wide.
    files_seen: set[int] = set()
    for task, (line, row) in enumerate(parameters.rows, start=1):
        try:
            if task > MAX_TASKS:
                raise sources.too_many()
            check_values(task, row, maker.numbers)
            if maker.recipe.inputs:
                remote.check_inputs(maker.recipe.folder, maker.inputs(row))
            for file in maker.files(row) if maker.file_templates else ():
                if not os.path.basename(file.rstrip("/")).strip("."):
                    raise InputError(f"the output {file!r} of task {task} has no name", "check its placeholders")
                if (key := hash(os.path.normpath(file))) in files_seen:
                    cause = f"task {task} would write {file!r}, as another does"
                    raise InputError(cause, "use a placeholder that tells them apart, such as {} or {.}")
                files_seen.add(key)
        except InputError as error:
            raise error.at(parameters.path, line) from None
        yield line, row


def with_hints(
    rows: Iterator[tuple[int | None, Row]], maker: TaskMaker, path: str | None
) -> Iterator[tuple[Row, float | None]]:
    has_hints = maker.has_hints
    for line, row in rows:
        try:
            yield row, maker.hint(row) if has_hints else None
        except InputError as error:
            raise error.at(path, line) from None
