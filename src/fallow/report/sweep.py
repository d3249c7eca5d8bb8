"""A sweep's results: means over the seeds, with confidence intervals."""

import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from fallow.model.units import format_duration
from fallow.report.metrics import metrics_of

CONFIDENCE = 0.95
TABLE_FILE, RUNS_FILE, PAGE_FILE = "sweep.csv", "runs.csv", "sweep.html"

# What a sweep shows, with its default axes first.
_OF_JOBS = ("mean_wait_s", "max_wait_s", "mean_bounded_slowdown", "utilisation", "makespan_s")
_OF_HARVEST = ("harvest.wasted_share", "harvest.useful_share", "harvest.net_share", "harvest.tasks_done")
_OF_FILE_SERVER = ("file_server.share_above_reference", "harvest.usage", "file_server.mean_load", "harvest.tasks_done")
_OF_POWER = ("mean_wait_s", "energy.kwh", "energy.jobs_waiting_for_boot", "energy.switches")
_BY_SECTION = {
    "harvest": (_OF_FILE_SERVER, _OF_HARVEST),
    "campaign": (_OF_FILE_SERVER, _OF_HARVEST),
    "file_server": (_OF_FILE_SERVER,),
    "power": (_OF_POWER,),
    "node_power": (_OF_POWER,),
}


@dataclass(frozen=True)
class Estimate:
    """A figure's mean over the seeds."""

    mean: float
    # Half the confidence interval. One run gives none.
    margin: float | None

    @property
    def bounds(self) -> tuple[float, float | None, float | None]:
        """The mean, and the interval's low and high ends."""
        if self.margin is None:
            return self.mean, None, None
        return self.mean, self.mean - self.margin, self.mean + self.margin


@dataclass(frozen=True)
class SweepRun:
    # The varied settings, as they were typed.
    point: dict[str, str]
    seed: int
    result: Mapping[str, Any]


@dataclass(frozen=True)
class SweepRow:
    """One point of a sweep's grid, with an estimate of each figure."""

    point: dict[str, str]
    runs: int
    estimates: dict[str, Estimate]

    def document(self) -> dict[str, Any]:
        intervals = {
            name: dict(zip(("mean", "low", "high"), e.bounds, strict=True)) for name, e in self.estimates.items()
        }
        return {"settings": self.point, "runs": self.runs, "metrics": intervals}


def estimate(values: Sequence[float]) -> Estimate:
    """Student's interval for the mean."""
    if len(values) < 2:
        return Estimate(values[0], None)
    from scipy.special import stdtrit

    quantile = float(stdtrit(len(values) - 1, (1 + CONFIDENCE) / 2))
    return Estimate(float(statistics.mean(values)), quantile * statistics.stdev(values) / math.sqrt(len(values)))


def rows_of(runs: Sequence[SweepRun]) -> list[SweepRow]:
    """A number that only some runs have, such as a count of failures, is zero in the others."""
    by_point: dict[tuple[tuple[str, str], ...], list[dict[str, float]]] = {}
    for run in runs:
        by_point.setdefault(tuple(run.point.items()), []).append(dict(metrics_of(run.result)))
    names = dict.fromkeys(name for results in by_point.values() for result in results for name in result)
    return [
        SweepRow(dict(point), len(results), {name: estimate([r.get(name, 0) for r in results]) for name in names})
        for point, results in by_point.items()
    ]


def headline_metrics(rows: Sequence[SweepRow]) -> tuple[str, ...]:
    """Those that the first varied setting bears on. Harvesting, for one, changes no normal job's wait."""
    section = next(iter(rows[0].point), "").partition(".")[0]
    return next((it for it in _BY_SECTION.get(section, ()) if rows[0].estimates.keys() >= set(it)), _OF_JOBS)


def axes_of(rows: Sequence[SweepRow], chosen: tuple[str | None, str | None]) -> tuple[str, str]:
    x, y = chosen
    first, second, *_ = headline_metrics(rows)
    return x or (second if y == first else first), y or (first if x == second else second)


def readable_table(rows: Sequence[SweepRow], axes: tuple[str, str]) -> tuple[list[str], list[list[str]]]:
    names = list(dict.fromkeys((*axes, *headline_metrics(rows))))
    body = [[*row.point.values(), str(row.runs), *(_readable(n, row.estimates[n]) for n in names)] for row in rows]
    return [*rows[0].point, "runs", *names], body


def is_share(name: str) -> bool:
    return name.endswith(("utilisation", "usage", "_share")) or ".share_" in name


def _readable(name: str, value: Estimate) -> str:
    decimals = 0 if value.mean >= 1000 or (value.mean == round(value.mean) and not value.margin) else 2

    def text(number: float) -> str:
        if name.endswith("_s") and not name.endswith("core_s"):
            return format_duration(number)
        return f"{number:.1%}" if is_share(name) else f"{number:,.{decimals}f}"

    return text(value.mean) if value.margin is None else f"{text(value.mean)} ± {text(value.margin)}"
