"""Estimate a run's total progress from earlier runs, by regression on the problem's size."""

import math
import statistics
from collections.abc import Callable, Sequence
from typing import NamedTuple

_RUNS_WITHOUT_SIZE = 5


class EarlierRun(NamedTuple):
    size: float | None
    total: float
    tail_s: float = 0.0  # from the sensor's last move to the program's end, if it ran flat out meanwhile


def estimate_total(runs: Sequence[EarlierRun], size: float | None) -> float | None:
    """A straight line or a power law through `runs`, whichever misses them by less. None if they do not tell.

    Runs of a single size give a proportion. With no `size`, it is the median of the latest runs.
    """
    if size is None:
        totals = [run.total for run in runs[-_RUNS_WITHOUT_SIZE:]]
        return statistics.median(totals) if totals else None
    points = [(run.size, run.total) for run in runs if run.size and run.total > 0]
    if not points:
        return None
    sizes, totals = (list(column) for column in zip(*points, strict=True))
    if math.isclose(min(sizes), max(sizes)):
        return float(statistics.median(totals) * size / sizes[0])
    slope, intercept = statistics.linear_regression(sizes, totals)
    exponent, log_factor = statistics.linear_regression([*map(math.log, sizes)], [*map(math.log, totals)])
    fits: list[Callable[[float], float]] = [lambda at: slope * at + intercept]
    # Any curve passes through two sizes, so it takes a third to tell them apart.
    if len(set(sizes)) > 2 or fits[0](size) <= 0:
        fits.append(lambda at: math.exp(min(log_factor + exponent * math.log(at), 700.0)))
    usable = [fit for fit in fits if fit(size) > 0]
    return (
        min(usable, key=lambda fit: sum((fit(at) / total - 1) ** 2 for at, total in points))(size) if usable else None
    )
