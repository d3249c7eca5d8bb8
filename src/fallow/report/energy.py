"""The result's `energy` section, and the same in words."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from math import ceil, fsum
from operator import attrgetter
from typing import Any

from fallow.model.jobs import Run
from fallow.model.power import JOULES_PER_KWH, STATES, Tariff
from fallow.model.power_record import PowerRecord
from fallow.model.units import counted, format_energy, format_power

MONTH_S = 30 * 86400.0
_MOST_MONTHS = 240
_TIME = attrgetter("time_s")


def energy_figures(record: PowerRecord, runs: Sequence[Run], slowdown_threshold_s: float) -> dict[str, Any]:
    readings, end_s = record.readings, record.end_s
    first_s = readings[0].time_s if readings else end_s
    joules = _spent_j(record, end_s)
    computing_s = booting_s = halting_s = off_s = 0.0
    for reading, until_s in zip(readings, chain(map(_TIME, readings[1:]), [end_s]), strict=False):
        length_s = until_s - reading.time_s
        computing_s += reading.computing * length_s
        booting_s += reading.switching_on * length_s
        halting_s += reading.switching_off * length_s
        off_s += reading.off * length_s
    idle_s = len(record.nodes.platform.nodes) * (end_s - first_s) - computing_s - booting_s - halting_s - off_s
    figures: dict[str, Any] = {
        "policy": record.policy,
        "joules": joules,
        "switches": _switches(record, end_s),
        "jobs_waiting_for_boot": record.jobs_waiting_for_boot,
        "kwh": joules / JOULES_PER_KWH,
        "mean_power_w": joules / (end_s - first_s) if end_s > first_s else 0.0,
        "max_power_w": max((reading.power_w for reading in readings), default=0.0),
        "node_s": dict(zip(STATES, (computing_s, max(0.0, idle_s), booting_s, halting_s, off_s), strict=True)),
        "from_s": first_s,
        "to_s": end_s,
    }
    if "price" in record.tariffs:
        figures["cost"] = _billed(record, record.tariffs["price"], first_s)
    if "carbon" in record.tariffs:
        figures["co2_kg"] = _billed(record, record.tariffs["carbon"], first_s) / 1000
    if budget := record.budget:
        figures["budget_joules"] = budget.energy_j
        figures["budget_window_s"] = [budget.from_s, budget.to_s]
        figures["joules_in_budget_window"] = _spent_j(record, budget.to_s) - _spent_j(record, budget.from_s)
    if MONTH_S < end_s - first_s <= _MOST_MONTHS * MONTH_S:
        figures["months"] = list(_months(record, runs, first_s, slowdown_threshold_s))
    return figures


def energy_in_words(energy: Mapping[str, Any], jobs: int) -> dict[str, str]:
    """Values by their label."""
    power = f"mean {format_power(energy['mean_power_w'])}, peak {format_power(energy['max_power_w'])}"
    words = {"Power policy": energy["policy"], "Energy": f"{format_energy(energy['joules'])} ({power})"}
    if "budget_joules" in energy:
        spent, budget = format_energy(energy["joules_in_budget_window"]), format_energy(energy["budget_joules"])
        words["Budget"] = f"{spent} spent of {budget}"
    if "cost" in energy:
        words["Cost"] = f"{energy['cost']:,.2f}"
    if "co2_kg" in energy:
        words["CO2"] = f"{energy['co2_kg']:,.{0 if energy['co2_kg'] >= 100 else 2}f} kg"
    if all_s := sum(energy["node_s"].values()):
        shares = (
            f"{state.replace('_', ' ')} {time_s / all_s:.1%}" for state, time_s in energy["node_s"].items() if time_s
        )
        words["Node time"] = ", ".join(shares)
    words["Switches"] = f"{energy['switches']:,}"
    if jobs:
        waited = energy["jobs_waiting_for_boot"]
        words["Waited for a boot"] = f"{counted(waited, 'job')} ({waited / jobs:.1%})"
    return words


def _spent_j(record: PowerRecord, time_s: float) -> float:
    time_s = min(time_s, record.end_s)
    if not (position := bisect_right(record.readings, time_s, key=_TIME)):
        return 0.0
    reading = record.readings[position - 1]
    return reading.spent_j + reading.power_w * (time_s - reading.time_s)


def _switches(record: PowerRecord, before_s: float) -> int:
    position = bisect_left(record.readings, before_s, key=_TIME)
    return record.readings[position - 1].switches if position else 0


def _billed(record: PowerRecord, tariff: Tariff, time_s: float) -> float:
    total = before_j = 0.0
    while time_s < record.end_s:
        level, time_s = tariff.at(time_s)
        spent_j = _spent_j(record, time_s)
        total, before_j = total + level * (spent_j - before_j), spent_j
    return total / JOULES_PER_KWH


def _months(record: PowerRecord, runs: Sequence[Run], first_s: float, threshold_s: float) -> Iterator[dict[str, float]]:
    """Slices of 30 days. A job belongs to that of its submission."""
    months: list[list[Run]] = [[] for _ in range(ceil((record.end_s - first_s) / MONTH_S))]
    for run in runs:
        if not run.lost_attempt:
            months[min(len(months) - 1, int((run.job.submit_s - first_s) // MONTH_S))].append(run)
    for number, own in enumerate(months):
        begin_s, end_s = first_s + number * MONTH_S, first_s + (number + 1) * MONTH_S
        slowdowns = [max(1.0, (it.end_s - it.job.submit_s) / max(threshold_s, it.end_s - it.start_s)) for it in own]
        yield {
            "jobs": len(own),
            "joules": _spent_j(record, end_s) - _spent_j(record, begin_s),
            "switches": _switches(record, end_s) - _switches(record, begin_s),
            "mean_wait_s": fsum([run.start_s - run.job.submit_s for run in own]) / (len(own) or 1),
            "mean_bounded_slowdown": fsum(slowdowns) / (len(own) or 1),
        }
