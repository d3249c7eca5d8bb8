"""`fallow flow run` and `fallow flow submit`."""

import dataclasses
from collections.abc import Callable
from typing import Annotated, Any

import typer

from fallow.cli.arguments import JsonFlag
from fallow.cli.campaign_text import show_accepted
from fallow.cli.flags import with_flags
from fallow.cli.output import say, show, show_json
from fallow.model.flow_options import FLOW_OPTIONS
from fallow.model.units import counted

File = Annotated[str, typer.Argument(metavar="FILE", help="A workflow in TOML.")]
Scheduler = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="What places the tasks: locality (default), list, heft, batch or file.py:Class."),
]
Deadline = Annotated[
    str | None, typer.Option(metavar="WHEN", help="Hold just enough nodes to end by then: 12h, 06:00, or none.")
]
DryRun = Annotated[bool, typer.Option("--dry-run", help="List the tasks that would run, and why; run nothing.")]


def _starts_a_flow(start: Callable[[str, dict[str, Any], bool], None]) -> Callable[..., None]:
    """Make a command of `start`, with all the arguments of a workflow's run."""

    def command(
        file: File,
        scheduler: Scheduler = None,
        deadline: Deadline = None,
        dry_run: DryRun = False,
        as_json: JsonFlag = False,
        *,
        flags: dict[str, Any],
    ) -> None:
        (_show_preview if dry_run else start)(file, {**flags, "scheduler": scheduler, "deadline": deadline}, as_json)

    command.__doc__ = start.__doc__
    return with_flags(FLOW_OPTIONS)(command)


@_starts_a_flow
def run_flow(file: str, options: dict[str, Any], as_json: bool) -> None:
    """Run a workflow on idle cores, and wait for the end. Run again, it redoes only what is outdated."""
    from fallow.api.campaigns import steering
    from fallow.api.flows import running
    from fallow.cli.progress import follow

    home, spec, count = running.accept_flow(file, options)
    if count < spec.total:
        say(f"{count:,} of {counted(spec.total, 'task')} to run." if count else "Nothing is outdated.")
    follow(lambda progress: steering.follow(home, spec, "retry", progress), as_json, "the same command")


@_starts_a_flow
def submit_flow(file: str, options: dict[str, Any], as_json: bool) -> None:
    """Like run, but return at once. The work goes on after you log out."""
    from fallow.api.flows import running

    show_accepted(running.submit_flow(file, **options), as_json)


def _show_preview(file: str, options: dict[str, Any], as_json: bool) -> None:
    from fallow.api.flows import running

    planned = running.preview_flow(file, **options)
    if as_json:
        show_json([dataclasses.asdict(task) for task in planned])
        return
    for task in planned:
        show(f"# {task.name}: {task.reason}\n{task.command.rstrip()}")
    say(f"Dry run: {counted(len(planned), 'task')} would run." if planned else "Nothing is outdated.")
