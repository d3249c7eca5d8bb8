"""The flags that describe a campaign, declared once for every command that takes them."""

import functools
import inspect
import os
from collections.abc import Callable
from typing import Annotated, Any

import typer

from fallow.cli.completing import campaign_names, cluster_names
from fallow.model.errors import InputError

_TASKS, _OUTPUTS, _NEEDS, _WHERE, _SURROUNDINGS = (
    "Tasks",
    "Outputs",
    "Each task",
    "Where and how eagerly",
    "Environment",
)

# By option: its type, the word for its value, its panel in the help, and the help.
_FLAGS: dict[str, tuple[Any, str | None, str, str]] = {
    "name": (str, "NAME", _TASKS, "The campaign's name. Using it again resumes the campaign."),
    "params": (str, "FILE", _TASKS, "A task for each line; - is standard input."),
    "table": (str, "FILE", _TASKS, "A task for each row of a CSV or TSV table with a header."),
    "range": (str, "1-1000", _TASKS, "A task for each number. Also 0-100:5, 001-250 and 1-3,7."),
    "product": (list[str], "NAME=LIST", _TASKS, "Repeat for every combination. A list is a,b,c or 1..10 or @FILE."),
    "jdl": (str, "FILE", _TASKS, "A CiGri description, which gives the tasks, their command and their clusters."),
    "encoding": (str, "NAME", _TASKS, "For files that are not UTF-8 or UTF-16, such as cp1252."),
    "decimal_comma": (str, "convert|keep", _TASKS, "What to do with numbers like 0,5 in a table."),
    "size": (str, "COLUMN", _TASKS, "A number that grows with a task's length. Long tasks go first."),
    "size_of": (str, "FILE", _TASKS, "The same from a file's size, such as '{}'."),
    "stdout": (str, "FILE", _OUTPUTS, "Put standard output here, whole or not at all: 'out/{/.}.tsv'."),
    "output": (list[str], "FILE", _OUTPUTS, "A file that the command writes as {output}, moved here on success."),
    "skip_existing": (bool, None, _OUTPUTS, "Skip tasks whose outputs all exist."),
    "max_output": (str, "SIZE", _OUTPUTS, "How much of each stream of a task is kept. Default: 100MB."),
    "cores": (int, "N", _NEEDS, "Cores. Default: 1."),
    "memory": (str, "SIZE", _NEEDS, "Memory limit, such as 2GB."),
    "max_memory": (str, "SIZE", _NEEDS, "Try a task that runs out of memory again with double, up to this."),
    "gpus": (int, "N", _NEEDS, "GPUs."),
    "time": (str, "DURATION", _NEEDS, "Time limit, such as 10m. Be generous: it is not the expected time."),
    "expect": (str, "DURATION", _NEEDS, "A guess of the usual length, used until tasks have ended."),
    "retries": (int, "N", _NEEDS, "Further attempts after a failure. Preemptions use none. Default: 0."),
    "checkpoint": (str, "SIGNAL", _NEEDS, "Sent on notice of preemption: save in $FALLOW_CHECKPOINT and exit."),
    "checkpoint_time": (str, "DURATION", _NEEDS, "How long saving may take. Normal jobs wait for it. Default: 10s."),
    "cluster": (list[str], "NAME", _WHERE, "May be repeated. Default: local, except on a login node."),
    "on": (list[str], "CLUSTER:KEY=VALUE", _WHERE, "What differs there: command, folder, setup, time, slots, ..."),
    "fallback": (str, "CLUSTER", _WHERE, "Where tasks go that were cut short three times, or would be late."),
    "deadline": (str, "WHEN", _WHERE, "Take just enough cores to end by then: 12h, 06:00, or none."),
    "slots": (int, "N", _WHERE, "At most this many tasks at once."),
    "priority": (int, "N", _WHERE, "Among your campaigns, higher goes first. Default: 0."),
    "weight": (float, "X", _WHERE, "Its share among those of equal priority. Default: 1."),
    "max_core_hours": (float, "X", _WHERE, "Pause the campaign when it has used this much."),
    "protect": (str, "PATH", _WHERE, "Go no faster than the file system of this folder can bear. '': stop doing so."),
    "controller": (str, "NAME", _WHERE, "The harvest policy: auto (default), fill, tap, ..., or file.py:Class."),
    "controller_parameters": (list[str], "KEY=VALUE", _WHERE, "A parameter of the controller, such as waste=0.3."),
    "driver": (str, "process|job|tick", _WHERE, "Run the driver here, as a job that renews itself, or from cron."),
    "env": (list[str], "NAME=VALUE", _SURROUNDINGS, "Set a variable, on top of the environment at submission."),
    "input": (list[str], "FILE", _SURROUNDINGS, "A file or folder to send to ssh clusters: model.bin, or '{}'."),
    "setup": (str, "SCRIPT", _SURROUNDINGS, "Commands or a file, run in bash once per bundle: 'module load blast'."),
    "shell": (str, "PROGRAM", _SURROUNDINGS, "The shell that runs each command. Default: /bin/sh."),
    "refresh_env": (bool, None, _SURROUNDINGS, "When resuming, capture the environment anew."),
}
_COMPLETERS = {"name": campaign_names, "cluster": cluster_names, "fallback": cluster_names}
ALL_FLAGS = tuple(_FLAGS)
REVISABLE_FLAGS = tuple(
    name for name, (_, _, panel, _) in _FLAGS.items() if panel not in (_TASKS, _OUTPUTS) or name == "max_output"
)


def with_flags(names: tuple[str, ...]) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Give a command these flags. It gets those that were used as `flags`, ready for CampaignOptions."""

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        @functools.wraps(command)
        def wrapper(**arguments: Any) -> None:
            used = {
                name: value for name in names if (value := arguments.pop(name)) not in (None, []) and value is not False
            }
            for name in used.keys() & {"product", "env", "controller_parameters"}:
                used[name] = pairs(used[name], _flag(name))
            if "on" in used:
                used["on"] = _by_cluster(used["on"])
            command(flags=used, **arguments)

        own = [it for it in inspect.signature(command).parameters.values() if it.name != "flags"]
        parameters = [*own, *map(_parameter, names)]
        wrapper.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        wrapper.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return wrapper

    return decorate


def _flag(name: str) -> str:
    return "--set" if name == "controller_parameters" else f"--{name.replace('_', '-')}"


def _parameter(name: str) -> inspect.Parameter:
    kind, metavar, panel, text = _FLAGS[name]
    option = typer.Option(
        _flag(name), metavar=metavar, rich_help_panel=panel, help=text, autocompletion=_COMPLETERS.get(name)
    )
    annotation = Annotated[bool, option] if kind is bool else Annotated[kind | None, option]
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=False if kind is bool else None, annotation=annotation
    )


def _by_cluster(texts: list[str]) -> dict[str, dict[str, Any]]:
    found: dict[str, dict[str, Any]] = {}
    for text in texts:
        target, equals, value = text.partition("=")
        cluster, colon, key = target.partition(":")
        if not colon or not equals:
            raise InputError(f"{text!r} is not CLUSTER:KEY=VALUE", "write it like big:folder=/scratch/me", path="--on")
        table = found.setdefault(cluster, {})
        table[key] = {**(table.get(key) or {}), **pairs([value], "--env")} if key == "env" and value else value
    return found


def pairs(texts: list[str], flag: str) -> dict[str, str]:
    found: dict[str, str] = {}
    for text in texts:
        key, equals, value = text.partition("=")
        if flag == "--env" and not equals and key in os.environ:
            value = os.environ[key]
        elif not equals:
            raise InputError(f"{text!r} has no equals sign", "write it like NAME=VALUE", path=flag)
        if flag == "--product" and key in found:
            raise InputError(f"the list {key!r} is given twice", "put all its values in one", path=flag)
        found[key] = value
    return found
