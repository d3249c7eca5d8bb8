"""Arguments that many commands take, so that each has one name and one meaning."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Any

import typer

from fallow.cli.completing import campaign_names
from fallow.model.errors import InputError, placed_at
from fallow.model.units import parse_duration_s

JsonFlag = Annotated[bool, typer.Option("--json", help="Print one JSON document on standard output.")]
Name = Annotated[str, typer.Argument(metavar="NAME", help="The campaign's name.", autocompletion=campaign_names)]
OptionalName = Annotated[
    str | None,
    typer.Argument(metavar="[NAME]", help="A campaign. Without one, all are listed.", autocompletion=campaign_names),
]
Yes = Annotated[bool, typer.Option("--yes", help="Go ahead without asking.")]
Seed = Annotated[int | None, typer.Option(metavar="N", help="The seed of everything random.")]
PlotFormat = Annotated[str, typer.Option("--format", metavar="png|svg", help="The format of the plots' own files.")]
Settings = Annotated[
    list[str] | None, typer.Option("--set", metavar="SECTION.KEY=VALUE", help="Change a setting. May be repeated.")
]
PlatformFile = Annotated[
    str | None, typer.Option("--platform", metavar="FILE", help="The nodes: SimGrid XML, or the output of sinfo.")
]
Columns = Annotated[
    str | None, typer.Option(metavar="JobID,Submit,...", help="The columns of a sacct dump that has no header.")
]
EventsFile = Annotated[str | None, typer.Option(metavar="FILE", help="Outages, from sacctmgr show event.")]


def duration_s(text: str, flag: str) -> float:
    with placed_at(flag):
        return parse_duration_s(text)


def optional_duration_s(text: str | None, flag: str) -> float | None:
    return None if text is None else duration_s(text, flag)


def confirm(done: str, question: str, *, yes: bool) -> None:
    """Ask on a terminal, and elsewhere refuse with "nothing was `done`", unless `--yes` was given."""
    if not yes:
        if not sys.stdin.isatty():
            raise InputError(f"nothing was {done}", "add --yes to go ahead")
        typer.confirm(question, abort=True, err=True)


@contextmanager
def given_settings(assignments: list[str] | None, shortcuts: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Those of `--set` and of the flags that stand for one. An error names the flag that the user typed."""
    from fallow.formats.scenarios.scenario import parse_settings

    given = {name: value for name, value in shortcuts.items() if value is not None}
    try:
        yield parse_settings(assignments or []) | given
    except InputError as error:
        if (name := (error.path or "").removeprefix("--set ")) in given:
            word = name.removesuffix(".file").rpartition(".")[2]
            error.path = "--scheduler" if name == "scheduler.policy" else "--" + word.replace("_", "-")
        raise
