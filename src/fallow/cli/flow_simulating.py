"""`fallow flow simulate`."""

import gc
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from fallow.cli.arguments import JsonFlag, PlotFormat
from fallow.cli.output import say, show_figures, show_json

_PLATFORM, _POLICY, _ELASTIC, _STREAM = "Platform", "Scheduler", "Elastic platform", "Many workflows"


def _option(panel: str, metavar: str, help_text: str) -> Any:
    return typer.Option(metavar=metavar, help=help_text, rich_help_panel=panel)


def simulate_flow(
    files: Annotated[list[str], typer.Argument(metavar="FILE...", help="WfFormat, DAX or TOML.")],
    nodes: Annotated[int, _option(_PLATFORM, "N", "Nodes; with --elastic, the most.")] = 4,
    cores: Annotated[int, _option(_PLATFORM, "N", "Cores of each node.")] = 8,
    bandwidth: Annotated[str | None, _option(_PLATFORM, "RATE", "Of each node, like 125MB/s. Default: free.")] = None,
    startup: Annotated[str, _option(_PLATFORM, "DURATION", "From asking for a node to having it.")] = "0s",
    noise: Annotated[float, _option(_PLATFORM, "X", "How far run times stray from the estimates, like 0.3.")] = 0.0,
    mtbf: Annotated[str | None, _option(_PLATFORM, "DURATION", "Each node's mean time between failures.")] = None,
    fail: Annotated[
        list[str] | None, _option(_PLATFORM, "NODE@DURATION", "A failure, like 0@5m. May be repeated.")
    ] = None,
    scheduler: Annotated[str, _option(_POLICY, "NAME", "list, batch, heft, locality or file.py:Class.")] = "locality",
    order: Annotated[
        str | None,
        _option(_POLICY, "NAME", "Of list: arrival (default), critical-path, longest, shortest or deadline."),
    ] = None,
    offline: Annotated[
        str | None, _option(_POLICY, "NAME", "What batch runs: list (default), heft or locality.")
    ] = None,
    period: Annotated[str | None, _option(_POLICY, "DURATION", "The longest time between batch's snapshots.")] = None,
    elastic: Annotated[
        bool, typer.Option("--elastic", help="Acquire and release nodes.", rich_help_panel=_ELASTIC)
    ] = False,
    loops: Annotated[str | None, _option(_ELASTIC, "NAME", "merged (default) or separate.")] = None,
    cycle: Annotated[
        str | None, _option(_ELASTIC, "DURATION", "Of the separate allocation loop. Default: 30s.")
    ] = None,
    linger: Annotated[
        str | None, _option(_ELASTIC, "DURATION", "How long an unused node stays. Default: --startup.")
    ] = None,
    count: Annotated[int | None, _option(_STREAM, "N", "Workflows that arrive, from the files in turn.")] = None,
    every: Annotated[str, _option(_STREAM, "DURATION", "The mean time between bursts.")] = "0s",
    burst: Annotated[int, _option(_STREAM, "N", "Workflows that arrive together.")] = 1,
    arrive: Annotated[str | None, _option(_STREAM, "DURATION,...", "Exact times of arrival, like 0s,5m,6m.")] = None,
    deadline: Annotated[
        str | None, _option(_STREAM, "DURATION", "After each arrival: 30m, or 2x its critical path.")
    ] = None,
    seed: Annotated[int, typer.Option(metavar="N", help="The seed of everything random.")] = 1,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write report.html, tasks.csv and result.json.")
    ] = None,
    plot_format: PlotFormat = "png",
    as_json: JsonFlag = False,
) -> None:
    """Simulate workflows on a fixed or elastic platform."""
    from fallow.api.flows import simulation_flags
    from fallow.cli.simulation_progress import SimulationProgress
    from fallow.report.flows.metrics import flow_figures

    # A run makes millions of objects and hardly any garbage, so collecting would take a third of its time.
    gc.set_threshold(1_000_000)
    with SimulationProgress("task", before="Reading and planning") as progress:
        result = simulation_flags.simulate_flow(
            files,
            nodes=nodes,
            cores=cores,
            bandwidth=bandwidth,
            startup=startup,
            noise=noise,
            mtbf=mtbf,
            scheduler=scheduler,
            order=order,
            offline=offline,
            period=period,
            elastic=elastic,
            loops=loops,
            cycle=cycle,
            linger=linger,
            count=count,
            every=every,
            burst=burst,
            deadline=deadline,
            seed=seed,
            out=out,
            fail=fail or (),
            arrive=arrive or (),
            plot_format=plot_format.lower(),
            on_progress=progress.update,
        )
    if as_json:
        show_json(result)
    else:
        show_figures(flow_figures(result))
    sys.stdout.flush()
    for note in result["notes"]:
        say(f"Note: {note}")
    if out:
        say(f"Wrote {out / 'report.html'}")
