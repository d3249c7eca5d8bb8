"""Everything that users' programs and files may rely on, as lines of text.

    python tests/promises/surface.py

pins the lines of today. Before a release, that promises what was added since the last. It refuses to drop a line.
"""

import contextlib
import dataclasses
import importlib
import inspect
import io
import json
import os
import re
import shutil
import sys
import tempfile
from pathlib import Path
from unittest import mock

import msgspec
import typer

import fallow.simulation
from fallow.api.campaigns import per_cluster, steering
from fallow.api.deadlines.options import DeadlineOptions
from fallow.api.flows.simulating import describe_workflow, workflow_of
from fallow.api.reproducing import park
from fallow.api.simulating.shelf import Shelf
from fallow.api.validating.experiments import Usage
from fallow.cli.commands import app
from fallow.cli.main import main
from fallow.formats import site
from fallow.formats.scenarios import sections, values
from fallow.model.campaign import CampaignSpec
from fallow.model.flow_options import FLOW_OPTIONS
from fallow.model.notification import Target
from fallow.model.plugins import find_plugin
from fallow.model.settings import CLUSTER_KEYS
from fallow.model.validation import Experiment, Play
from fallow.policies.deadline import controllers
from fallow.policies.harvest import BUILT_IN_CONTROLLERS
from fallow.policies.parameters import parameter_names
from fallow.policies.power import BUILT_IN_POLICIES
from fallow.policies.scheduling import BUILT_IN_SCHEDULERS
from fallow.policies.workflow.choice import SCHEDULERS
from fallow.store.flows import StoredFlow
from fallow.store.journal import Entry
from fallow.store.requests import Request
from fallow.web import metrics
from fallow.web.app import make_app

PINS = Path(__file__).resolve().parent / "pinned"
MODULES = ("fallow", *(f"fallow.{it}" for it in ("simulation", "scheduling", "harvest", "power", "pacing", "workflow")))

# Of these classes only some members are public. The others serve fallow itself.
_ONLY = {
    "ArrivedFlow": "tasks files arrival_s deadline_s due_s tasks_left work_left_core_s",
    "CampaignOptions": "from_file",
    "ClusterRules": "max_time_s memory_per_core_bytes whole_nodes has_queue has_time_limits task_cores packs_tasks",
    "Flow": "steps name folder env setup shell from_file",
    "FlowNode": "number cores free_cores running assigned files",
    "FlowState": "platform flows nodes nodes_with_room flow_of parents children reads writes cores times_s tails_s "
    "producers readers sizes_bytes holders is_ready is_startable is_running latest_start_s expected_end_s pin "
    "local_bytes transfer_s",
    "InputError": "cause remedy path line",
    "NodeMasks": "touched count share lowest covering numbers of",
    "Outcome": "result",
    "Platform": "cores cores_of node_of",
    "PowerPolicy": "rations begin step",
    "Simulation": "now_s platform idle_cores jobs_left running expected_starts at every run",
}
# The classes that users make. Of the others, the order of the fields may change.
_MADE_BY_USERS = re.compile(r"\w*Decision|BundleRequest|CampaignOptions|Flow|InputError|Opening|Pace|Placed|Room|Step")
_OPTIONS = {
    "deadline": [field.name for field in dataclasses.fields(DeadlineOptions)],
    **dict.fromkeys(("resume", "retry"), steering._REVISABLE),
    **dict.fromkeys(("run_flow", "submit_flow", "preview_flow"), (*FLOW_OPTIONS, "scheduler", "deadline")),
}


def public_objects():
    for module in map(importlib.import_module, MODULES):
        for name in module.__all__:
            yield f"{module.__name__}.{name}", getattr(module, name)


def public_members(cls):
    """By name: the function, property or annotation of each."""
    members = {}
    for base in reversed([it for it in cls.__mro__ if it.__module__.startswith("fallow")]):
        methods = {
            name: it
            for name, it in vars(base).items()
            if isinstance(it, property | classmethod) or inspect.isfunction(it)
        }
        members |= inspect.get_annotations(base) | {name: getattr(cls, name) for name in methods}
    if cls.__name__ not in _ONLY:
        return {name: it for name, it in members.items() if not name.startswith("_")}
    set_in_constructor = re.findall(r"self\.(\w+)", inspect.getsource(cls))
    names = _ONLY[cls.__name__].split()
    return {name: members.get(name) for name in names if name in members or name in set_in_constructor}


def public_parameters(function):
    for parameter in inspect.signature(function).parameters.values():
        if parameter.name != "self" and (function.__name__, parameter.name) != ("Flow", "file"):
            yield parameter


def is_made_by_users(cls):
    return bool(_MADE_BY_USERS.fullmatch(cls.__name__))


def _signature(name, function):
    required = []
    for position, it in enumerate(public_parameters(function)):
        if it.kind is it.VAR_KEYWORD:
            yield from (f"{name}(*, {option})" for option in _OPTIONS.get(function.__name__, ()))
            continue
        default = f"={it.default!r}" if isinstance(it.default, str | int | float | tuple | None) else ""
        yield f"{name}({'*' if it.kind is it.KEYWORD_ONLY else position + 1}, {it.name}{default})"
        required += [it.name] * (it.default is it.empty)
    yield f"{name}() needs {' '.join(required) or 'nothing'}"


def python():
    for name, thing in public_objects():
        yield name
        if not inspect.isclass(thing) or is_made_by_users(thing):
            yield from _signature(name, thing)
        for member, it in public_members(thing).items() if inspect.isclass(thing) else ():
            yield f"{name}.{member}"
            yield from _signature(f"{name}.{member}", it) if inspect.isroutine(it) else ()


def leaf_commands(command=None, words="fallow"):
    command = command or typer.main.get_command(app)
    if not hasattr(command, "list_commands"):
        yield words, command
        return
    for name in command.list_commands(None):
        if not (inner := command.get_command(None, name)).hidden:
            yield from leaf_commands(inner, f"{words} {name}")


def options_of(command):
    return [it for it in command.params if it.param_type_name == "option" and not it.hidden]


def commands():
    for words, command in leaf_commands():
        arguments = [it for it in command.params if it.param_type_name == "argument"]
        needed = [it.opts[0] for it in options_of(command) if it.required]
        yield " ".join([words, "needs", f"{sum(it.required for it in arguments)} arguments", *needed])
        yield from (f"{words} argument {n}{' ...' * (it.nargs < 0)}" for n, it in enumerate(arguments, start=1))
        for option in options_of(command):
            for flag in option.opts + option.secondary_opts:
                yield f"{words} {flag}" + ("" if option.is_flag else " VALUE")
                yield from [f"{words} {flag} repeats"] * option.multiple
                yield from [f"{words} {flag} default {option.default}"] * bool(option.default)


def _fields(schema, schemas, path=""):
    """The paths of all keys that a JSON schema has, at any depth."""
    if "$ref" in schema:
        schema = schemas[schema["$ref"].rpartition("/")[2]]
    for inner in filter(None, [*schema.get("anyOf", ()), schema.get("items")]):
        yield from _fields(inner, schemas, path)
    for key, inner in schema.get("properties", {}).items():
        yield f"{path}{key}", key in schema.get("required", ())
        yield from _fields(inner, schemas, f"{path}{key}.")


def routes():
    application = make_app(Shelf(PINS.parent))
    while not hasattr(application, "openapi"):
        application = next(it for it in vars(application).values() if callable(it))
    document = application.openapi()

    def fields(part):
        schema = part.get("content", {}).get("application/json", {}).get("schema", {})
        return list(_fields(schema, document["components"]["schemas"]))

    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            route = f"{method.upper()} {path}"
            given = [
                (f"?{it['name']}", it.get("required")) for it in operation.get("parameters", ()) if it["in"] == "query"
            ]
            given += fields(operation.get("requestBody", {}))
            yield f"{route} needs {' '.join(key for key, is_required in given if is_required) or 'nothing'}"
            yield from (f"{route} takes {key}" for key, _ in given)
            for status, answer in operation["responses"].items():
                if status.startswith("2"):
                    yield f"{route} gives {status}"
                    yield from (f"{route} gives {key}" for key, _ in fields(answer))


def settings():
    """The keys of campaign and workflow files are the parameters of CampaignOptions, Flow and Step."""
    for name, section in (sections.TABLES | sections.LISTS).items():
        yield from (f"scenario {name}.{key.name}" for key in values.keys_of(section).values())
    yield from (f"cluster {key}" for key in CLUSTER_KEYS)
    yield from (f"on {key}" for key in per_cluster._KEYS)
    yield from (f"site limits.{key}" for key in site._LIMIT_KEYS)
    yield from (f"notify target.{key}" for key in Target.__struct_fields__)
    yield from (f"policy workflow {name}" for name in SCHEDULERS)
    families = {"scheduling": BUILT_IN_SCHEDULERS, "harvest": BUILT_IN_CONTROLLERS, "power": BUILT_IN_POLICIES}
    for family, built_in in (families | {"pacing": controllers._BUILT_IN}).items():
        for name in built_in:
            yield f"policy {family} {name}"
            factory = find_plugin(name, what="", built_in=built_in, group="")
            yield from (f"policy {family} {name} {key}" for key in parameter_names(factory))


def _keys(document, path):
    yield path
    for it in document if isinstance(document, list) else ():
        yield from _keys(it, path)
    for key, it in document.items() if isinstance(document, dict) else ():
        yield from _keys(it, f"{path}.{key}")


def command(words):
    """The exit status, standard output and standard error of a command, run in this process."""
    out, err = io.TextIOWrapper(io.BytesIO(), encoding="utf-8"), io.StringIO()
    with (
        mock.patch.multiple(sys, argv=["fallow", *words.split()], stdout=out, stderr=err),
        mock.patch("logging.Logger.addHandler"),
    ):
        try:
            status = main()
        except SystemExit as ending:
            status = ending.code
    out.flush()
    return status or 0, out.buffer.getvalue().decode(), err.getvalue()


# By their titles in the pins. Each may need what an earlier one made.
_PRINTING = {
    "generate": "generate made.swf --jobs 5",
    "convert": "convert made.swf made.json",
    "run --dry-run": "run true --range 1-2 --dry-run",
    "flow run --dry-run": "flow run flow.toml --dry-run",
    "cluster add": "cluster add other --kind local",
    "cluster remove": "cluster remove other",
    "token": "token",
    "tick": "tick",
    "doctor": "doctor",
    "reproduce": "reproduce",
    "reproduce NAME": "reproduce park",
    "validate LOG": "validate waits.swf --out waits",
    "validate DIR": "validate validation",
}


def _printed():
    Path("flow.toml").write_text('[[task]]\nname = "a"\nrun = "true"\n')
    Path("waits.swf").write_text("".join(f"{n} {n} {n} 9 1 -1 -1 1 9 -1 1 1 1 1 1 1 -1 -1\n" for n in range(1, 10)))
    shutil.copytree(PINS.parent / "stored" / "format-1" / "validation", "validation")
    with (
        # Pages and long experiments take seconds, and add no key.
        mock.patch("fallow.api.validating.judging.write_page"),
        mock.patch("fallow.api.validating.logs.write_log_page"),
        mock.patch.object(park, "reproduce", lambda given: park.gains()),
        # Here the children would be those of the tests.
        mock.patch("fallow.cli.doctor._end_hung_clients"),
    ):
        for title, words in _PRINTING.items():
            _, printed, said = command(f"{words} --json")
            assert printed, said
            # The names in a fit, and the columns of an experiment's tables, are data.
            yield from (
                it for it in _keys(json.loads(printed), title) if not re.search(r"\.fit\.|\.rows\.(?!name|by)", it)
            )
    yield from (f"validate --dry-run.{field.name}" for field in dataclasses.fields(Usage))


def documents():
    """The keys of what leaves no file in `stored`, and the names of the metrics."""
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.chdir(folder),
        # With this PATH, no scheduler is asked anything.
        mock.patch.dict(os.environ, FALLOW_HOME=f"{folder}/home", FALLOW_SITE=f"{folder}/site.toml", PATH=folder),
    ):
        log, recording = Path(folder, "jobs.swf"), Path(folder, "recording.csv")
        log.write_text("; MaxProcs: 4\n1 0 0 900 2 -1 -1 2 900 -1 1 1 1 1 1 1 -1 -1\n")
        recording.write_text("u,y\n" + "".join(f"{int(k >= 5)},{1 - 0.8 ** max(0, k - 5)}\n" for k in range(40)))
        yield from _keys(fallow.simulation.estimate(log), "estimate")
        yield from _keys(fallow.simulation.identify(recording), "identify")
        yield from _keys(describe_workflow(workflow_of(fallow.Flow([fallow.Step("a", "true")]))), "flow show")
        yield from _printed()
        families = [*metrics._campaign_metrics([]), *metrics._cluster_metrics([])]
    yield from (f"metric {family.name} {family.type} {' '.join(family._labelnames)}" for family in families)


def _stored_fields(kind, path):
    if isinstance(kind, msgspec.inspect.StructType):
        path += f" {kind.tag}" if kind.tag else ""
        names = {f"{n}:" * kind.array_like + it.encode_name: it for n, it in enumerate(kind.fields, start=1)}
        yield f"{path} needs {' '.join(sorted(name for name, it in names.items() if it.required)) or 'nothing'}"
        for name, field in names.items():
            yield f"{path}.{name}"
            yield from _stored_fields(field.type, f"{path}.{name}")
    words = [it.value for it in kind.cls] if isinstance(kind, msgspec.inspect.EnumType) else getattr(kind, "values", ())
    yield from (f"{path} may be {word}" for word in words)
    inner = [getattr(kind, it, None) for it in ("type", "item_type", "value_type")]
    for it in filter(None, [*inner, *getattr(kind, "types", ()), *getattr(kind, "item_types", ())]):
        yield from _stored_fields(it, path)


def records():
    """The fields of what is stored. One that is renamed would take its default, and nothing else would notice."""
    kinds = {"spec": CampaignSpec, "flow": StoredFlow, "request": Request, "journal": Entry}
    for name, kind in (kinds | {"experiment": Experiment, "real run": Play}).items():
        yield from _stored_fields(msgspec.inspect.type_info(kind), name)


SURFACES = {it.__name__: it for it in (python, commands, routes, settings, documents, records)}


def broken_promises(kind):
    path = PINS / f"{kind}.txt"
    return sorted(set(path.read_text().splitlines() if path.exists() else ()) - set(SURFACES[kind]()))


if __name__ == "__main__":
    if broken := [line for kind in SURFACES for line in broken_promises(kind)]:
        sys.exit("\n".join(["These were promised:", *broken]))
    PINS.mkdir(exist_ok=True)
    for kind, lines in SURFACES.items():
        (PINS / f"{kind}.txt").write_text("".join(f"{line}\n" for line in dict.fromkeys(lines())))
