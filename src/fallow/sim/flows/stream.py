"""Workflows that arrive over time."""

import math
import random
import re
from collections.abc import Sequence
from dataclasses import dataclass

from fallow.model.errors import InputError
from fallow.model.flow_run import FlowArrival
from fallow.model.limits import MAX_FLOW_TASKS
from fallow.model.units import parse_duration_s
from fallow.model.workflow import Workflow


@dataclass(frozen=True)
class FlowStream:
    """The workflows arrive in turn, starting over after the last. By default each does once, at time 0."""

    count: int | None = None
    arrivals_s: Sequence[float] = ()  # A time for each, in place of the next two.
    mean_gap_s: float = 0.0  # Between bursts, which come as a Poisson process.
    burst: int = 1
    deadline: str | None = None  # After its arrival: a duration, or like "2x" a multiple of its critical path.


def arrivals_of(workflows: Sequence[Workflow], stream: FlowStream, seed: int) -> list[FlowArrival]:
    count = stream.count if stream.count is not None else max(len(workflows), len(stream.arrivals_s))
    if count < len(workflows):
        raise InputError(f"{count} is fewer than the workflows given", f"give {len(workflows)} or more", path="--count")
    if stream.burst < 1:
        raise InputError(f"a burst cannot have {stream.burst} workflows", "give 1 or more", path="--burst")
    sizes = [len(workflow.tasks) for workflow in workflows]
    if count // len(sizes) * sum(sizes) + sum(sizes[: count % len(sizes)]) > MAX_FLOW_TASKS:
        raise InputError(f"the workflows have more than {MAX_FLOW_TASKS:,} tasks in all", "give fewer", path="--count")
    allowed_s = [_allowed_s(stream.deadline, workflow) for workflow in workflows]
    arrivals = []
    for position, time_s in enumerate(_times_s(stream, count, seed)):
        its_s = allowed_s[position % len(workflows)]
        arrivals.append(
            FlowArrival(workflows[position % len(workflows)], time_s, None if its_s is None else time_s + its_s)
        )
    return arrivals


def _times_s(stream: FlowStream, count: int, seed: int) -> Sequence[float]:
    if stream.arrivals_s:
        if stream.mean_gap_s or stream.burst > 1:
            raise InputError("the times of arrival are given twice", "leave out --every and --burst", path="--arrive")
        if len(stream.arrivals_s) != count or not all(0 <= time_s < math.inf for time_s in stream.arrivals_s):
            raise InputError(f"{count} workflows arrive", "give a time from 0 on for each", path="--arrive")
        return stream.arrivals_s
    draws, times_s = random.Random(f"{seed} arrivals"), [0.0]
    for position in range(1, count):
        times_s.append(times_s[-1] + (0.0 if position % stream.burst else stream.mean_gap_s * draws.expovariate(1)))
    return times_s


def _allowed_s(deadline: str | None, workflow: Workflow) -> float | None:
    if deadline is None:
        return None
    if multiple := re.fullmatch(r"\s*(\d{1,9}(?:\.\d*)?)\s*x\s*", deadline):
        return float(multiple[1]) * max(workflow.tails_s())
    try:
        return parse_duration_s(deadline)
    except InputError as error:
        raise InputError(
            error.cause, 'write it like "30m", or "2x" for twice the critical path', path="--deadline"
        ) from None
