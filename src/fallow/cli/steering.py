"""Commands that pause, resume, cancel, retry and remove campaigns."""

from typing import Annotated, Any

import typer

from fallow.cli.arguments import JsonFlag, Name
from fallow.cli.campaign_text import counts_line, show_status
from fallow.cli.flags import REVISABLE_FLAGS, with_flags
from fallow.cli.output import say, show, show_json
from fallow.model.status import CampaignStatus

app = typer.Typer()
_PANEL = "Steer campaigns"


def _show_effect(status: CampaignStatus, as_json: bool) -> None:
    if as_json:
        show_status(status, as_json)
    else:
        show(f"{status.name}: {status.state}; {counts_line(status)}")


@app.command(rich_help_panel=_PANEL)
def pause(
    name: Name,
    now: Annotated[bool, typer.Option("--now", help="Also stop the running tasks; they will run again.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Start no more tasks until the campaign is resumed."""
    from fallow.api.campaigns import steering

    _show_effect(steering.pause(name, now=now), as_json)


@app.command(rich_help_panel=_PANEL)
@with_flags(REVISABLE_FLAGS)
def resume(name: Name, as_json: JsonFlag = False, *, flags: dict[str, Any]) -> None:
    """Go on with a campaign, with new resources or clusters if given."""
    from fallow.api.campaigns import steering

    _show_effect(steering.resume(name, **flags), as_json)


@app.command(rich_help_panel=_PANEL)
@with_flags(REVISABLE_FLAGS)
def retry(name: Name, as_json: JsonFlag = False, *, flags: dict[str, Any]) -> None:
    """Run the failed tasks again, with new resources or clusters if given."""
    from fallow.api.campaigns import steering

    _show_effect(steering.retry(name, **flags), as_json)


@app.command(rich_help_panel=_PANEL, context_settings={"ignore_unknown_options": True})
def priority(
    name: Name, value: Annotated[int, typer.Argument(metavar="N", help="Default: 0.")], as_json: JsonFlag = False
) -> None:
    """Change a campaign's priority among your own: higher goes first."""
    from fallow.api.campaigns import steering

    _show_effect(steering.set_priority(name, value), as_json)


@app.command(rich_help_panel=_PANEL)
def cancel(name: Name, as_json: JsonFlag = False) -> None:
    """Stop the running tasks and drop the waiting ones. Results are kept."""
    from fallow.api.campaigns import steering

    _show_effect(steering.cancel(name), as_json)


@app.command(rich_help_panel=_PANEL)
def remove(name: Name, as_json: JsonFlag = False) -> None:
    """Delete an ended campaign, with its records and captured output."""
    from fallow.api.campaigns import steering

    steering.remove(name)
    if as_json:
        show_json({"removed": name})
    say(f"Removed {name}. The files that its tasks wrote are untouched.")
