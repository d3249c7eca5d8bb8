"""`fallow flow simulate`."""

import gc
import re
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from fallow.cli.arguments import JsonFlag
from fallow.cli.output import say, show, show_json
from fallow.cli.reporting import duration_s, optional_duration_s
from fallow.cli.simulation import PlotFormat
from fallow.model.errors import InputError
from fallow.model.units import parse_rate_bytes_per_s

_PLATFORM, _POLICY, _ELASTIC, _STREAM = "Platform", "Scheduler", "Elastic platform", "Many workflows"


def _option(panel: str, metavar: str, help_text: str) -> Any:
    return typer.Option(metavar=metavar, help=help_text, rich_help_panel=panel)


def simulate_flow(
    files: Annotated[list[str], typer.Argument(metavar="FILE...", help="WfFormat, DAX or TOML.")],
    nodes: Annotated[int, _option(_PLATFORM, "N", "Nodes; with --elastic, the most.")] = 4,
    cores: Annotated[int, _option(_PLATFORM, "N", "Cores of each node.")] = 8,
    bandwidth: Annotated[str | None, _option(_PLATFORM, "RATE", "Of each node, like 125MB/s. Default: free.")] = None,
    startup: Annotated[str, _option(_PLATFORM, "TIME", "From asking for a node to having it.")] = "0s",
    noise: Annotated[float, _option(_PLATFORM, "CV", "How far run times stray from the estimates, like 0.3.")] = 0.0,
    mtbf: Annotated[str | None, _option(_PLATFORM, "TIME", "Each node's mean time between failures.")] = None,
    fail: Annotated[list[str] | None, _option(_PLATFORM, "NODE@TIME", "A failure, like 0@5m. May be repeated.")] = None,
    scheduler: Annotated[str, _option(_POLICY, "NAME", "list, batch, heft, locality or file.py:Class.")] = "locality",
    priority: Annotated[
        str | None, _option(_POLICY, "NAME", "Of list: order (default), critical-path, longest, shortest or deadline.")
    ] = None,
    offline: Annotated[
        str | None, _option(_POLICY, "NAME", "What batch runs: list (default), heft or locality.")
    ] = None,
    snapshot: Annotated[str | None, _option(_POLICY, "TIME", "The longest time between batch's snapshots.")] = None,
    elastic: Annotated[
        bool, typer.Option("--elastic", help="Acquire and release nodes.", rich_help_panel=_ELASTIC)
    ] = False,
    loops: Annotated[str | None, _option(_ELASTIC, "NAME", "merged (default) or separate.")] = None,
    period: Annotated[str | None, _option(_ELASTIC, "TIME", "Of the separate allocation loop. Default: 30s.")] = None,
    linger: Annotated[
        str | None, _option(_ELASTIC, "TIME", "How long an unused node stays. Default: --startup.")
    ] = None,
    count: Annotated[int | None, _option(_STREAM, "N", "Workflows that arrive, from the files in turn.")] = None,
    every: Annotated[str, _option(_STREAM, "TIME", "The mean time between bursts.")] = "0s",
    burst: Annotated[int, _option(_STREAM, "N", "Workflows that arrive together.")] = 1,
    arrive: Annotated[str | None, _option(_STREAM, "TIME,...", "Exact times of arrival, like 0s,5m,6m.")] = None,
    deadline: Annotated[
        str | None, _option(_STREAM, "TIME", "After each arrival: 30m, or 2x its critical path.")
    ] = None,
    seed: Annotated[int, typer.Option(help="The seed of everything random.")] = 1,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write report.html, tasks.csv and result.json.")
    ] = None,
    plot_format: PlotFormat = "png",
    as_json: JsonFlag = False,
) -> None:
    """Simulate workflows on a fixed or elastic platform."""
    from fallow.api.flows import simulating
    from fallow.cli.simulation_progress import SimulationProgress
    from fallow.model.flow_run import FlowWorld
    from fallow.policies.workflow.choice import FlowPolicyOptions
    from fallow.report.flows.metrics import flow_figures
    from fallow.sim.flows.stream import FlowStream

    is_batch = scheduler == "batch"
    for flag, value, has_effect, needed in (
        ("--priority", priority, scheduler == "list" or (is_batch and offline in (None, "list")), "--scheduler list"),
        ("--offline", offline, is_batch, "--scheduler batch"),
        ("--snapshot", snapshot, is_batch, "--scheduler batch"),
        ("--loops", loops, elastic, "--elastic"),
        ("--linger", linger, elastic, "--elastic"),
        ("--period", period, loops == "separate", "--loops separate"),
    ):
        if value is not None and not has_effect:
            raise InputError("this option has no effect here", f"add {needed}, or leave it out", path=flag)
    world = FlowWorld(
        nodes,
        cores,
        _rate_bytes_per_s(bandwidth),
        duration_s(startup, "--startup"),
        noise,
        optional_duration_s(mtbf, "--mtbf"),
        tuple(map(_failure, fail or ())),
        seed,
    )
    chosen: dict[str, Any] = {
        "priority": priority,
        "offline": offline,
        "snapshot_period_s": optional_duration_s(snapshot, "--snapshot"),
        "loops": loops,
        "allocation_period_s": optional_duration_s(period, "--period"),
        "linger_s": optional_duration_s(linger, "--linger"),
    }
    options = FlowPolicyOptions(scheduler, is_elastic=elastic, **{k: v for k, v in chosen.items() if v is not None})
    arrivals_s = [] if arrive is None else [duration_s(text, "--arrive") for text in arrive.split(",")]
    stream = FlowStream(count, arrivals_s, duration_s(every, "--every"), burst, deadline)
    # A run makes millions of objects and hardly any garbage, so collecting would take a third of its time.
    gc.set_threshold(1_000_000)
    with SimulationProgress("task", before="Reading and planning") as progress:
        result = simulating.simulate_flow(
            files, world, options, stream, out=out, plot_format=plot_format.lower(), progress=progress.update
        )
    if as_json:
        show_json(result)
    else:
        figures = flow_figures(result)
        for label, value in figures.items():
            show(f"{label:<{max(map(len, figures))}}  {value}")
    sys.stdout.flush()
    for note in result["notes"]:
        say(f"Note: {note}")
    if out:
        say(f"Wrote {out / 'report.html'}")


def _rate_bytes_per_s(text: str | None) -> float | None:
    try:
        return None if text is None else parse_rate_bytes_per_s(text)
    except InputError as error:
        raise error.at("--bandwidth") from None


def _failure(text: str) -> tuple[float, int]:
    if not (parts := re.fullmatch(r"\s*(\d{1,9})@(.+)", text)):
        raise InputError(f"{text!r} is not a node and a time", 'write it like "0@5m"', path="--fail")
    return duration_s(parts[2], "--fail"), int(parts[1])
