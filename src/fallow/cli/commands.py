"""The tree of commands, loaded as far as it is needed."""

import importlib
import os
from collections.abc import Iterator
from functools import cache
from typing import Any

import typer
from typer.core import TyperGroup

from fallow.cli.version import VersionFlag

# Each has a Typer called `app`. They are imported in turn until the command is found, so that each starts quickly.
_COMMAND_MODULES = (
    "starting",
    "watching",
    "steering",
    "clusters",
    "doctor",
    "driving",
    "cigri",
    "notifying",
    "serving",
    "completing",
    "simulation",
    "reporting",
    "estimating",
    "identifying",
    "reproducing",
    "validating",
    "flows",
    "deadline",
    "power",
)
# Commands that are late in the help, and yet must start quickly.
_MODULE_BY_COMMAND = {"flow": "flows"}


@cache
def _commands_of(module: str) -> dict[str, Any]:
    return dict(typer.main.get_group(importlib.import_module(f"fallow.cli.{module}").app).commands)


def _commands() -> Iterator[tuple[str, Any]]:
    for module in _COMMAND_MODULES:
        yield from _commands_of(module).items()


class _LazyGroup(TyperGroup):
    def list_commands(self, ctx: Any) -> list[str]:
        return [name for name, _ in _commands()]

    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        if cmd_name in _MODULE_BY_COMMAND:
            return _commands_of(_MODULE_BY_COMMAND[cmd_name])[cmd_name]
        command = next((command for name, command in _commands() if name == cmd_name), None)
        if command is None:
            # Typer suggests the nearest name from here.
            self.commands = dict(_commands())
        return command


app = typer.Typer(cls=_LazyGroup, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
if "_FALLOW_COMPLETE" in os.environ:
    # Typer does this only along with its own --install-completion, which `fallow completion` replaces.
    from typer._completion_classes import completion_init

    completion_init()


@app.callback(context_settings={"help_option_names": ["-h", "--help"]})
def _fallow(version: VersionFlag = False) -> None:
    """Put a cluster's idle time to work, or to sleep. To begin: fallow examples"""
