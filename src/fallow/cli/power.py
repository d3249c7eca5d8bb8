"""The `power` commands."""

import signal
import sys
import time
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from fallow.cli.arguments import JsonFlag, PlotFormat, Settings, duration_s, given_settings
from fallow.cli.flags import with_flags
from fallow.cli.output import EXIT_FAILED, say, show, show_json
from fallow.model.errors import InputError, placed_at

if TYPE_CHECKING:
    from fallow.live.power.keeper import Event

app = typer.Typer()
power = typer.Typer(no_args_is_help=True, help="Switch idle nodes off, on Slurm or OAR.")
app.add_typer(power, name="power", rich_help_panel="Operate a cluster")

Kind = Annotated[str | None, typer.Option(metavar="slurm|oar", help="By default, whichever answers here.")]


@power.command()
def run(
    file: Annotated[str | None, typer.Argument(metavar="[FILE]", help="A scenario, for its power sections.")] = None,
    policy: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", help="auto (default), opportunistic, proportional, inertial, budget or file.py:Class."
        ),
    ] = None,
    settings: Settings = None,
    apply: Annotated[bool, typer.Option("--apply", help="Really switch nodes. Needs an operator's rights.")] = False,
    kind: Kind = None,
    partition: Annotated[str, typer.Option(metavar="NAMES", help="Only the nodes of these Slurm partitions.")] = "",
    exclude: Annotated[
        list[str] | None, typer.Option(metavar="NODES", help="Never touch these, such as n[1-4].")
    ] = None,
    max_switching: Annotated[int, typer.Option(metavar="N", min=1, help="The most nodes that switch at once.")] = 16,
    boot_timeout: Annotated[
        str, typer.Option(metavar="DURATION", help="Report a node that takes longer to boot.")
    ] = "10m",
    cycle: Annotated[str, typer.Option(metavar="DURATION", help="How often to look.")] = "30s",
    length: Annotated[str | None, typer.Option(metavar="DURATION", help="Stop after this long.")] = None,
    once: Annotated[bool, typer.Option("--once", help="Look once, and stop.")] = False,
    sleep_command: Annotated[str, typer.Option(metavar="COMMAND", help="For OAR; by default oar.conf's.")] = "",
    wake_command: Annotated[str, typer.Option(metavar="COMMAND", help="For OAR; by default oar.conf's.")] = "",
    as_json: JsonFlag = False,
) -> None:
    """Follow this cluster with a power policy. It only advises until it is given --apply."""
    from fallow.api.power import Target, run_power
    from fallow.live.power.keeper import Limits
    from fallow.model.hostlist import expand_hostlist

    with placed_at("--exclude"):
        excluded = {name for names in exclude or () for name in expand_hostlist(names)}
    if (cycle_s := duration_s(cycle, "--cycle")) < 0.1:
        raise InputError("this would flood the scheduler", "give at least 1s", path="--cycle")
    limits = Limits(apply, excluded, max_switching, duration_s(boot_timeout, "--boot-timeout"))
    length_s = 0.0 if once or (as_json and not length) else duration_s(length, "--length") if length else None
    for ending in (signal.SIGTERM, signal.SIGHUP):
        # As `nohup` has it.
        if signal.getsignal(ending) != signal.SIG_IGN:
            signal.signal(ending, lambda *_: sys.exit(0))
    if not apply:
        say("Advice only: nothing is switched without --apply.")
    with given_settings(settings, {"power.policy": policy}) as given:
        result = run_power(
            file,
            given,
            Target(kind, partition, sleep_command, wake_command),
            limits,
            cycle_s=cycle_s,
            length_s=length_s,
            tell=lambda event: (say if as_json else _show_now)(_in_words(event, applies=apply)),
        )
    if as_json:
        show_json(result)
    elif not result["events"]:
        nodes = result["nodes"]
        show(f"Nothing to switch yet. Nodes: {nodes['total']:,}; idle: {nodes['idle']:,}; asleep: {nodes['asleep']:,}.")
        for why, count in Counter(result["left_alone"].values()).most_common():
            show(f"Left alone: {count:,} ({why})")
    if result["lost"]:
        raise typer.Exit(EXIT_FAILED)


@power.command()
def release(kind: Kind = None, as_json: JsonFlag = False) -> None:
    """Give back the nodes that a run kept from jobs. Needed only if its host went down."""
    from fallow.api.power import Target, release_power

    release_power(Target(kind))
    if as_json:
        show_json({"released": True})
    say("No node is held.")


@power.command()
@with_flags(("name", "cluster", "slots", "memory", "max_memory", "time", "retries", "driver"))
def grid(
    logs: Annotated[list[str], typer.Argument(metavar="LOG...", help="The thesis had KTH-SP2 and SDSC-SP2.")],
    first: Annotated[int | None, typer.Option(metavar="N", min=1, help="Only so many settings: a fair sample.")] = None,
    settings: Settings = None,
    out: Annotated[Path, typer.Option(metavar="DIR", help="For the tables, plots and page.")] = Path("power-grid"),
    plot_format: PlotFormat = "png",
    as_json: JsonFlag = False,
    *,
    flags: dict[str, Any],
) -> None:
    """Simulate the 632 settings of Poquet's thesis, and auto, as a sweep, and draw their trade-offs."""
    from fallow.api.campaigns.options import CampaignOptions
    from fallow.api.simulating.power_grids import thesis_grid
    from fallow.cli import campaign_text
    from fallow.cli.progress import Progress
    from fallow.report.sweep import PAGE_FILE

    with given_settings(settings, {}) as given, Progress() as progress:
        status, findings = thesis_grid(
            logs,
            first=first,
            settings=given,
            out=out,
            plot_format=plot_format.lower(),
            campaign=CampaignOptions(**flags),
            on_progress=progress,
        )
    if as_json:
        show_json({"name": status.name, "state": status.state, "folder": str(out), "findings": findings})
    elif findings:
        _show_now("\n".join(findings))
        say(f"Wrote {out / PAGE_FILE}")
    if status.state != "done":
        say(campaign_text.report(status))
        raise typer.Exit(EXIT_FAILED)


def _show_now(text: str) -> None:
    show(text)
    sys.stdout.flush()


def _in_words(event: "Event", *, applies: bool) -> str:
    what = {"lost": "DID NOT COME BACK:", "back": "back again:"}.get(event.action)
    what = what or (event.action if applies else f"would {event.action}")
    return f"{time.strftime('%Y-%m-%d %H:%M:%S', time.localtime(event.time))}  {what} {','.join(event.nodes)}"
