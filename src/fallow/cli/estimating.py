"""The `estimate` command."""

from pathlib import Path
from typing import Annotated, Any

import typer

from fallow.cli.arguments import Columns, EventsFile, JsonFlag, PlatformFile, Settings, duration_s, given_settings
from fallow.cli.output import say, show, show_json, show_table, show_wrapped

app = typer.Typer()


@app.command(rich_help_panel="Operate a cluster")
def estimate(
    log: Annotated[
        str, typer.Argument(metavar="LOG", help="A sacct dump or an SWF log, or a scenario that names one.")
    ],
    platform: PlatformFile = None,
    events: EventsFile = None,
    preemptible: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="A partition or QOS whose jobs are harvest already taken, or none."),
    ] = None,
    task: Annotated[
        list[str] | None, typer.Option(metavar="DURATION", help="A task length. May be repeated. Default: 1m, 10m, 1h.")
    ] = None,
    core_memory: Annotated[str | None, typer.Option(metavar="SIZE", help="What a task needs, such as 2GB.")] = None,
    cycle: Annotated[str, typer.Option(metavar="DURATION", help="How often holes are looked for.")] = "30s",
    from_time: Annotated[
        str | None, typer.Option("--from", metavar="DURATION", help="Skip this much of the log.")
    ] = None,
    length: Annotated[str | None, typer.Option(metavar="DURATION", help="Count only this much of it.")] = None,
    shutdown_jobs: Annotated[
        int | None,
        typer.Option(metavar="N", min=0, help="Try shutdown on at most so many jobs.", show_default="30,000"),
    ] = None,
    columns: Columns = None,
    settings: Settings = None,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="Also write the answer as an HTML page.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """How many core-hours could be harvested on this cluster, how many wasted, and what shutdown would save."""
    from fallow.api.simulating import estimates
    from fallow.cli.simulation_progress import SimulationProgress
    from fallow.report.estimate import headline, tables

    shortcuts: dict[str, Any] = {"platform.file": platform, "platform.events": events, "workload.columns": columns}
    shortcuts |= {"platform.core_memory": core_memory, "workload.from": from_time, "workload.length": length}
    lengths_s = [duration_s(text, "--task") for texts in task or () for text in texts.split(",")]
    with given_settings(settings, shortcuts) as given, SimulationProgress() as progress:
        result = estimates.estimate(
            log,
            given,
            lengths_s=lengths_s or estimates.DEFAULT_LENGTHS_S,
            cycle_s=duration_s(cycle, "--cycle"),
            preemptible=[name for names in preemptible or () for name in names.split(",")],
            shutdown_jobs=shutdown_jobs,
            out=out,
            on_progress=progress.update,
        )
    if as_json:
        show_json(result)
        return
    show(headline(result))
    for title, header, rows in tables(result):
        show(f"\n{title}")
        show_table(header, rows)
    show("\nAssumptions")
    for assumption in result["assumptions"]:
        show_wrapped(assumption, "- ")
    if out:
        say(f"Wrote {out}")
