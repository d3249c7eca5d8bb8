"""The `fallow notify` commands, and `fallow events`."""

import sys
from typing import Annotated

import msgspec
import typer

from fallow.cli.arguments import JsonFlag, OptionalName
from fallow.cli.completing import campaign_names
from fallow.cli.output import EXIT_FAILED, say, show, show_json, show_table
from fallow.model.errors import InputError
from fallow.model.units import format_duration

app = typer.Typer()
_PANEL = "Watch campaigns"
notify = typer.Typer(no_args_is_help=True, help="Be told when a campaign ends, pauses itself or stalls.")
app.add_typer(notify, name="notify", rich_help_panel=_PANEL)


@app.command(rich_help_panel=_PANEL)
def events(
    name: OptionalName = None,
    close: Annotated[bool, typer.Option("--close", help="Take note of the campaign's failures and notices.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """List what needs a person: failures, campaigns that paused or stalled, clusters that do not answer."""
    from fallow.api.campaigns import events

    if close:
        if name is None:
            raise InputError("no campaign is named", "write `fallow events NAME --close`", path="--close")
        events.close_events(name)
    found = events.events(name)
    if as_json:
        show_json(msgspec.to_builtins(found))
        return
    for event in found:
        show(f"{event.campaign}: {event.message}" + (event.remedy and f"\n  {event.remedy}"))
    if not found:
        say("Nothing needs you.")


@notify.command()
def add(
    address: Annotated[
        str | None,
        typer.Argument(
            metavar="[ADDRESS]",
            help="An Apprise address, such as ntfy://TOPIC. With -, it is read from standard input.",
        ),
    ] = None,
    command: Annotated[
        str | None, typer.Option("--command", metavar="COMMAND", help="A shell command; it reads the message.")
    ] = None,
    on: Annotated[
        list[str] | None, typer.Option(metavar="ended|paused|stalled", help="May be repeated. Default: all.")
    ] = None,
    campaign: Annotated[
        str | None, typer.Option(metavar="NAME", help="Only for this one.", autocompletion=campaign_names)
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Add an address or a command. Campaigns that are running use it too."""
    from fallow.api import notifications

    if address == "-":
        import getpass

        address = getpass.getpass("Address: ") if sys.stdin.isatty() else sys.stdin.readline().strip()
    occasions = [word for words in on or () for word in words.split(",")]
    notifications.add_target(address, command=command, on=occasions, campaign=campaign)
    list_(as_json)
    if campaign is not None and campaign not in campaign_names():
        say(f"There is no campaign {campaign!r} yet. This target hears only of one with exactly that name.")
    say("Try it with `fallow notify test`.")


@notify.command("list")
def list_(as_json: JsonFlag = False) -> None:
    """List the targets, without the secret parts of addresses."""
    from fallow.api import notifications

    settings = notifications.settings()
    targets = [
        {"number": number, "target": notifications.describe_target(it), "on": it.on, "campaign": it.campaign}
        for number, it in enumerate(settings.targets, start=1)
    ]
    if as_json:
        show_json({"targets": targets, "stall_after_s": settings.stall_after_s})
        return
    rows = [
        [str(number), ",".join(it.on), it.campaign or "(all)", notifications.describe_target(it)]
        for number, it in enumerate(settings.targets, start=1)
    ]
    if rows:
        show_table(["NUMBER", "ON", "CAMPAIGN", "TARGET"], rows)
    else:
        say("Nobody is notified. Try: fallow notify add --command 'mail -s \"$FALLOW_TITLE\" $USER'")
    say(f"A campaign has stalled when no task has ended for {format_duration(settings.stall_after_s)}.")


@notify.command()
def remove(
    number: Annotated[int, typer.Argument(metavar="NUMBER", help="As in `fallow notify list`.")],
    as_json: JsonFlag = False,
) -> None:
    """Remove a target."""
    from fallow.api import notifications

    notifications.remove_target(number)
    list_(as_json)


@notify.command("stall-after")
def stall_after(
    duration: Annotated[str, typer.Argument(metavar="DURATION", help="Default: 1h.")], as_json: JsonFlag = False
) -> None:
    """Set how long a campaign may go without ending a task before it counts as stalled."""
    from fallow.api import notifications

    notifications.set_stall_after(duration)
    list_(as_json)


@notify.command()
def test(as_json: JsonFlag = False) -> None:
    """Send a trial to every target."""
    from fallow.api import notifications

    outcomes = notifications.try_targets()
    if as_json:
        show_json([{"target": target, "ok": not trouble, "error": trouble} for target, trouble in outcomes])
    else:
        show("\n".join(f"{target}: {trouble or 'sent'}" for target, trouble in outcomes))
    if any(trouble for _, trouble in outcomes):
        raise typer.Exit(EXIT_FAILED)


@notify.command(hidden=True)
def deliver() -> None:
    """Started by the driver."""
    from fallow.api import notifications

    notifications.deliver_for_driver()
