"""Commands that start campaigns."""

import os
import shlex
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any

import typer

from fallow.cli.arguments import JsonFlag
from fallow.cli.campaign_text import show_accepted
from fallow.cli.flags import ALL_FLAGS, with_flags
from fallow.cli.output import say, show, show_json
from fallow.model.errors import InputError
from fallow.model.units import counted

if TYPE_CHECKING:
    from fallow.api.campaigns.options import CampaignOptions

app = typer.Typer()
_PANEL = "Run work"

Command = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="[COMMAND]",
        help="A shell command, in quotes. {} is the line or number, {column} a cell, and {/} {.} {/.} the value "
        "without its folder, its extension or both. Without a command, each line is one.",
    ),
]
File = Annotated[
    str | None, typer.Option("--file", "-f", metavar="FILE", help="A campaign file in TOML; flags override it.")
]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Show the commands and the job script; submit nothing.")]


def _starts_a_campaign(start: Callable[["CampaignOptions", bool], None]) -> None:
    """Make a command of `start`, with all the arguments that describe a campaign."""

    @app.command(start.__name__, help=start.__doc__, rich_help_panel=_PANEL)
    @with_flags(ALL_FLAGS)
    def _command(
        command: Command = None,
        file: File = None,
        dry_run: DryRun = False,
        as_json: JsonFlag = False,
        *,
        flags: dict[str, Any],
    ) -> None:
        (_show_preview if dry_run else start)(_options(command, file, flags), as_json)


@_starts_a_campaign
def run(options: "CampaignOptions", as_json: bool) -> None:
    """Run a command for each line, row or number on idle cores, and wait for the end."""
    from fallow.api.campaigns import steering
    from fallow.cli.progress import follow

    again = "the same command, or " if options.name else ""
    follow(lambda progress: steering.run(options, on_progress=progress), as_json, again + "`fallow resume {name}`")


@_starts_a_campaign
def submit(options: "CampaignOptions", as_json: bool) -> None:
    """Like run, but return at once. The work goes on after you log out."""
    from fallow.api.campaigns import steering

    show_accepted(steering.submit(options), as_json)


def _options(words: list[str] | None, file: str | None, flags: dict[str, Any]) -> "CampaignOptions":
    from fallow.api.campaigns import watching
    from fallow.api.campaigns.options import CampaignOptions
    from fallow.formats.task_sources import SOURCES

    if words and len(words) > 1:
        raise InputError("the command came as several words", f"put it in quotes: {shlex.quote(' '.join(words))}")
    command = words[0] if words else None
    has_source = bool(flags.keys() & {*SOURCES, "jdl"})
    if (
        file is None
        and command is not None
        and command.endswith(".toml")
        and not has_source
        and os.path.isfile(command)
    ):
        file, command = command, None
    if file is not None:
        return CampaignOptions.from_file(file, command=command, **flags)
    # The name of a campaign, alone, resumes it as it stands.
    is_resuming = command is None and any(status.name == flags.get("name") for status in watching.statuses())
    if not has_source and not is_resuming and sys.stdin is not None and not sys.stdin.isatty():
        flags["params"] = "-"
    return CampaignOptions(command=command, **flags)


def _show_preview(options: "CampaignOptions", as_json: bool) -> None:
    import dataclasses

    from fallow.api.campaigns import steering

    # A person wants a sample; a pipe gets them all.
    preview = steering.preview(options, max_commands=20 if sys.stdout.isatty() and not as_json else 1_000_000)
    if as_json:
        show_json(dataclasses.asdict(preview))
        return
    for command in preview.commands:
        show(command)
    if preview.total > len(preview.commands):
        show(f"# and {preview.total - len(preview.commands):,} more")
    for cluster, script in preview.job_scripts.items():
        show(f"\n# A bundle on {cluster} would run this:\n{script.rstrip()}")
    say(f"\nDry run: {counted(preview.total, 'task')}, none submitted.")
