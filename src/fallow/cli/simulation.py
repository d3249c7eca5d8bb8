"""The commands of the simulator: simulate, sweep, convert, generate and examples."""

import shlex
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated, Any

import typer

from fallow.cli.arguments import Columns, EventsFile, JsonFlag, PlatformFile, PlotFormat, Seed, Settings, given_settings
from fallow.cli.flags import with_flags
from fallow.cli.output import EXIT_FAILED, say, show, show_figures, show_json, show_table
from fallow.model.units import counted

app = typer.Typer()

_PANEL = "Simulation"

Scenario = Annotated[
    str, typer.Argument(metavar="FILE", help="A scenario, or a workload: SWF, a sacct dump or Batsim JSON.")
]
WorkloadOut = Annotated[
    Path, typer.Argument(metavar="OUT", help="The file to write: .swf, .json or .sacct, or with .gz.")
]
WorkloadFormat = Annotated[
    str | None, typer.Option("--format", metavar="swf|batsim|sacct", help="If the name does not tell.")
]
Force = Annotated[bool, typer.Option("--force", help="Replace OUT if it exists.")]


@app.command(rich_help_panel=_PANEL)
def simulate(
    file: Scenario,
    settings: Settings = None,
    scheduler: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="The scheduler: easy (default), fcfs, conservative, slurm, oar, batch, recorded, batsched-easy,"
            " batsched-easy-fast, batsched-conservative, or file.py:Class.",
        ),
    ] = None,
    platform: PlatformFile = None,
    events: EventsFile = None,
    columns: Columns = None,
    seed: Seed = None,
    socket: Annotated[
        str | None,
        typer.Option(metavar="ADDRESS", help="Use a scheduler that speaks Batsim's protocol: tcp://localhost:28000."),
    ] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write jobs.csv, and all that a report needs.")
    ] = None,
    out_format: Annotated[
        str, typer.Option("--format", metavar="fallow|batsim", help="batsim adds Batsim's out_*.csv files to DIR.")
    ] = "fallow",
    as_json: JsonFlag = False,
) -> None:
    """Simulate a cluster on a log of its jobs."""
    from fallow.api.simulating import simulations
    from fallow.cli.simulation_progress import SimulationProgress
    from fallow.report.figures import PARTITION_HEADER, headline_figures, partition_rows

    shortcuts: dict[str, Any] = {"scheduler.policy": scheduler, "platform.file": platform, "platform.events": events}
    shortcuts |= {"workload.columns": columns, "seed": seed, "protocol.socket": socket}
    # What a user's scheduler prints must not end up in the JSON.
    with given_settings(settings, shortcuts) as given, SimulationProgress() as progress, redirect_stdout(sys.stderr):
        result = simulations.simulate(file, given, out=out, out_format=out_format, on_progress=progress.update).result
    if as_json:
        show_json(result)
    else:
        show_figures(headline_figures(result))
        if rows := partition_rows(result):
            show("")
            show_table(PARTITION_HEADER, rows)
    sys.stdout.flush()
    for note in result["notes"]:
        say(f"Note: {note}")
    if out and not as_json:
        say(f"Draw it with: fallow report {shlex.quote(str(out))}")


@app.command(rich_help_panel=_PANEL)
@with_flags(("name", "cluster", "slots", "memory", "max_memory", "time", "retries", "driver"))
def sweep(
    file: Scenario,
    vary: Annotated[
        list[str] | None, typer.Option(metavar="SECTION.KEY=A,B", help="Values to compare. Repeat it for a grid.")
    ] = None,
    seeds: Annotated[int, typer.Option(metavar="N", help="Runs of each point, from the scenario's seed on.")] = 1,
    settings: Settings = None,
    out: Annotated[Path, typer.Option(metavar="DIR", help="For the tables, the plot and the page.")] = Path("sweep"),
    x: Annotated[
        str | None, typer.Option(metavar="METRIC", help="The plot's horizontal axis. Default: by what is varied.")
    ] = None,
    y: Annotated[str | None, typer.Option(metavar="METRIC", help="Its vertical axis.")] = None,
    plot_format: PlotFormat = "png",
    as_json: JsonFlag = False,
    *,
    flags: dict[str, Any],
) -> None:
    """Simulate a grid of settings and seeds as a campaign, into one table and a trade-off plot."""
    from fallow.api.campaigns.options import CampaignOptions
    from fallow.api.simulating import sweeps
    from fallow.cli import campaign_text
    from fallow.cli.progress import Progress
    from fallow.report.sweep import PAGE_FILE, TABLE_FILE, axes_of, readable_table

    grid = sweeps.parse_grid(vary or [])
    try:
        with given_settings(settings, {}) as given, Progress() as progress:
            done = sweeps.sweep(
                file,
                grid,
                seeds=seeds,
                settings=given,
                out=out,
                axes=(x, y),
                plot_format=plot_format.lower(),
                campaign=CampaignOptions(**flags),
                on_progress=progress,
            )
    except KeyboardInterrupt:
        say("\nInterrupted. The same command resumes the sweep.")
        raise
    if as_json:
        rows = [row.document() for row in done.rows]
        show_json({"name": done.status.name, "state": done.status.state, "folder": str(out), "rows": rows})
    elif done.rows:
        show_table(*readable_table(done.rows, axes_of(done.rows, (x, y))))
    if done.rows:
        say(f"Wrote {out / TABLE_FILE} and {out / PAGE_FILE}")
    if done.status.state != "done":
        say(campaign_text.report(done.status))
        raise typer.Exit(EXIT_FAILED)


@app.command(rich_help_panel=_PANEL)
def convert(
    file: Scenario,
    out: WorkloadOut,
    format_name: WorkloadFormat = None,
    settings: Settings = None,
    platform: PlatformFile = None,
    columns: Columns = None,
    force: Force = False,
    as_json: JsonFlag = False,
) -> None:
    """Write a workload, or a window of it, in another format."""
    with given_settings(settings, {"platform.file": platform, "workload.columns": columns}) as given:
        _write_workload(file, out, format_name, given, force=force, as_json=as_json)


@app.command(rich_help_panel=_PANEL)
def generate(
    out: WorkloadOut,
    jobs: Annotated[int | None, typer.Option(metavar="N", help="How many.", show_default="800")] = None,
    nodes: Annotated[
        int | None, typer.Option(metavar="N", help="The platform's nodes, of one core.", show_default="32")
    ] = None,
    interarrival: Annotated[
        str | None, typer.Option(metavar="LAW", help="Time between submissions.", show_default="weibull(2, 15s)")
    ] = None,
    cores: Annotated[
        str | None, typer.Option(metavar="LAW", help="A job's size.", show_default="2^lognormal(0.25, 0.5)")
    ] = None,
    run_time: Annotated[
        str | None, typer.Option(metavar="LAW", help="A job's run time.", show_default="lognormal(70s, 1)")
    ] = None,
    request_factor: Annotated[
        str | None, typer.Option(metavar="LAW", help="Requested time over run time.", show_default="uniform(1.1, 3)")
    ] = None,
    seed: Seed = None,
    format_name: WorkloadFormat = None,
    force: Force = False,
    as_json: JsonFlag = False,
) -> None:
    """Draw a workload from distributions.

    A LAW is a value, or constant, uniform, loguniform, exponential, weibull, gamma, lognormal or choice(...).
    """
    laws = {"interarrival": interarrival, "cores": cores, "run_time": run_time, "request_factor": request_factor}
    shortcuts = {f"generator.{key}": value for key, value in {**laws, "jobs": jobs}.items()}
    with given_settings(None, shortcuts | {"platform.nodes": nodes, "seed": seed}) as given:
        _write_workload({"generator": {}}, out, format_name, given, force=force, as_json=as_json)


@app.command(rich_help_panel="Run work")
def examples(
    folder: Annotated[Path, typer.Argument(metavar="[DIR]", help="Where to put them.")] = Path("fallow-examples"),
    as_json: JsonFlag = False,
) -> None:
    """Write examples into a folder: campaigns, a workflow, scenarios and a Slurm cluster's dumps."""
    from fallow.api.simulating.workloads import write_examples

    if kept := write_examples(folder):
        say(f"Left as they were: {', '.join(kept)}")
    if as_json:
        show_json({"folder": str(folder), "kept": kept})
        return
    show(
        f"The examples are in {folder}. Try:\n"
        f"  cd {shlex.quote(str(folder))}\n"
        "  fallow run --file logistic/campaign.toml         # a campaign of 100 tasks\n"
        "  fallow flow run phylogeny/flow.toml              # a workflow\n"
        "  fallow estimate site.toml                        # what a Slurm cluster could yield\n"
        "  fallow simulate harvest.toml --out run           # tasks in a cluster's idle time\n"
        "  fallow report run                                # that run, drawn\n"
        "Each other .toml file there is a scenario too. Like deadline/heat.py, it says at its top what it shows."
    )


def _write_workload(
    source: Any, out: Path, format_name: str | None, settings: dict[str, Any], *, force: bool, as_json: bool
) -> None:
    from fallow.api.simulating import workloads

    done = workloads.convert(source, out, format_name, settings, force=force)
    for note in done.notes:
        say(f"Note: {note}")
    if as_json:
        show_json({"file": str(out), "jobs": done.jobs, "skipped_jobs": done.skipped.total(), "skipped": done.skipped})
    else:
        skipped = "".join(f"; skipped {count:,} ({reason})" for reason, count in done.skipped.most_common())
        say(f"Wrote {counted(done.jobs, 'job')} to {out}{skipped}")
