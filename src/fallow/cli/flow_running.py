"""`fallow flow run` and `fallow flow submit`."""

import dataclasses
import shlex
from typing import Annotated, Any

import typer

from fallow.cli.arguments import JsonFlag
from fallow.cli.campaign_text import counts_line, show_status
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
    str | None, typer.Option(metavar="DURATION", help="Hold only as many nodes as it takes to end within this time.")
]
DryRun = Annotated[bool, typer.Option("--dry-run", help="List the tasks that would run, and why; run nothing.")]


@with_flags(FLOW_OPTIONS)
def run_flow(
    file: File,
    scheduler: Scheduler = None,
    deadline: Deadline = None,
    dry_run: DryRun = False,
    as_json: JsonFlag = False,
    *,
    flags: dict[str, Any],
) -> None:
    """Run a workflow on idle cores, and wait for the end. Run again, it redoes only what is outdated."""
    from fallow.api.campaigns import steering
    from fallow.api.flows import running
    from fallow.cli.progress import follow

    options = {**flags, "scheduler": scheduler, "deadline": deadline}
    if dry_run:
        _show_preview(file, options, as_json)
        return
    home, spec, count = running.accept_flow(file, options)
    if count < spec.total:
        say(f"{count:,} of {counted(spec.total, 'task')} to run." if count else "Nothing is outdated.")
    follow(lambda progress: steering.follow(home, spec, "retry", progress), as_json, "the same command")


@with_flags(FLOW_OPTIONS)
def submit_flow(
    file: File,
    scheduler: Scheduler = None,
    deadline: Deadline = None,
    as_json: JsonFlag = False,
    *,
    flags: dict[str, Any],
) -> None:
    """Like run, but return at once. The work goes on after you log out."""
    from fallow.api.flows import running

    status = running.submit_flow(file, scheduler=scheduler, deadline=deadline, **flags)
    if as_json:
        show_status(status, as_json)
    else:
        show(status.name)
    name = shlex.quote(status.name)
    say(f"Accepted: {counts_line(status)}. Follow with `fallow status {name}` or `fallow wait {name}`.")


def _show_preview(file: str, options: dict[str, Any], as_json: bool) -> None:
    from fallow.api.flows import running

    planned = running.preview_flow(file, **options)
    if as_json:
        show_json([dataclasses.asdict(task) for task in planned])
        return
    for task in planned:
        show(f"# {task.name}: {task.reason}\n{task.command.rstrip()}")
    say(f"Dry run: {counted(len(planned), 'task')} would run." if planned else "Nothing is outdated.")
