"""A simulation of workflows, from options that are named and written as the flags of `fallow flow simulate` are."""

import os
import re
from collections.abc import Callable, Sequence
from typing import Any

from fallow.api.flows.simulating import simulate_world
from fallow.formats.flows.steps import Flow
from fallow.model.errors import InputError, placed_at
from fallow.model.flow_run import FlowWorld
from fallow.model.settings import as_duration_s, as_texts
from fallow.model.units import parse_rate_bytes_per_s
from fallow.policies.workflow.choice import DEFAULT_SCHEDULER, FlowPolicyOptions
from fallow.sim.flows.stream import FlowStream


def simulate_flow(
    flows: str | os.PathLike[str] | Flow | Sequence[str | os.PathLike[str] | Flow],
    *,
    nodes: int = 4,
    cores: int = 8,
    bandwidth: str | None = None,
    startup: str = "0s",
    noise: float = 0.0,
    mtbf: str | None = None,
    fail: str | Sequence[str] = (),
    scheduler: str = DEFAULT_SCHEDULER,
    order: str | None = None,
    offline: str | None = None,
    period: str | None = None,
    elastic: bool = False,
    loops: str | None = None,
    cycle: str | None = None,
    linger: str | None = None,
    count: int | None = None,
    every: str = "0s",
    burst: int = 1,
    arrive: str | Sequence[str] = (),
    deadline: str | None = None,
    seed: int = 1,
    out: str | os.PathLike[str] | None = None,
    plot_format: str = "png",
    on_progress: Callable[[int, int], None] | None = None,
) -> dict[str, Any]:
    """Simulate one or several workflows, and return what `fallow flow simulate --json` prints.

    The options are its flags, and durations and rates are text with a unit. With `out`, that folder gets
    `result.json`, tables of tasks, nodes and transfers, `report.html` and its plots. `on_progress` is called with the
    tasks ended and their total.
    """
    is_batch = scheduler == "batch"
    for flag, value, has_effect, needed in (
        ("--order", order, scheduler == "list" or (is_batch and offline in (None, "list")), "--scheduler list"),
        ("--offline", offline, is_batch, "--scheduler batch"),
        ("--period", period, is_batch, "--scheduler batch"),
        ("--loops", loops, elastic, "--elastic"),
        ("--linger", linger, elastic, "--elastic"),
        ("--cycle", cycle, loops == "separate", "--loops separate"),
    ):
        if value is not None and not has_effect:
            raise InputError("this option has no effect here", f"add {needed}, or leave it out", path=flag)
    with placed_at("--bandwidth"):
        bytes_per_s = None if bandwidth is None else parse_rate_bytes_per_s(str(bandwidth))
    startup_s, failures = _duration_s(startup, "--startup"), tuple(map(_failure, as_texts(fail)))
    mtbf_s = None if mtbf is None else _duration_s(mtbf, "--mtbf")
    world = FlowWorld(nodes, cores, bytes_per_s, startup_s, noise, mtbf_s, failures, seed)
    chosen: dict[str, Any] = {"order": order, "offline": offline, "loops": loops}
    for key, text in (("period", period), ("cycle", cycle), ("linger", linger)):
        chosen[f"{key}_s"] = None if text is None else _duration_s(text, f"--{key}")
    options = FlowPolicyOptions(scheduler, is_elastic=elastic, **{k: v for k, v in chosen.items() if v is not None})
    arrivals_s = [_duration_s(text, "--arrive") for texts in as_texts(arrive) for text in texts.split(",")]
    stream = FlowStream(count, arrivals_s, _duration_s(every, "--every"), burst, deadline)
    return simulate_world(flows, world, options, stream, out=out, plot_format=plot_format, on_progress=on_progress)


def _duration_s(text: str, flag: str) -> float:
    with placed_at(flag):
        return as_duration_s(text)


def _failure(text: str) -> tuple[float, int]:
    if not (parts := re.fullmatch(r"\s*(\d{1,9})@(.+)", text)):
        raise InputError(f"{text!r} is not a node and a time", 'write it like "0@5m"', path="--fail")
    return _duration_s(parts[2], "--fail"), int(parts[1])
