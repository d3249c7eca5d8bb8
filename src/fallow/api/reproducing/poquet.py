"""Poquet's thesis (2017): a sample of its grid of shutdown settings, and the workloads of Batsim's validation."""

import time
import tomllib
from collections.abc import Mapping, Sequence
from functools import partial
from importlib import resources
from itertools import product
from statistics import fmean

from fallow.api.reproducing.publications import Given
from fallow.api.reproducing.windows import owning_up, windows_of
from fallow.api.simulating.power_grids import THESIS_SETTINGS, as_table
from fallow.api.simulating.simulations import simulate
from fallow.formats.scenarios.scenario import parse_value
from fallow.report.power_grid import CLOSE_WAIT, GridPoint, GridRun, draw_tradeoffs, points_by_log
from fallow.report.reproduction import OURS, PUBLISHED, Claim, Column, Plot, Reproduction, Row, Table

_DAYS, _MOST_CORES, _VALIDATION_WORKLOADS = 120, 2048, 9
_COLUMNS = (
    Column("energy_saved", "Saved"),
    Column("wait_over_easy", "Wait", "{:.2f}"),
    Column("worst_month_wait_over_easy", "Worst month", "{:.2f}"),
    Column("slowdown_over_easy", "Slowdown", "{:.2f}"),
    Column("switches", "Switches", "{:,}"),
)
# A month that waits this much longer than under EASY shows a bad decision, and not only backfilling's noise.
_BAD_WAIT = 1.25
_WORTH_SAVING = 0.05
_MONTHS_SLIDE = 'the slide "Finer-grain analysis - Common months"'


def _proportional(share: str, idle: str) -> dict[str, str]:
    return {"policy": "proportional", "idle": idle, "period": "60s", "period_only": "false", "share": share}


def _inertial(bound: str, growth: str, idle: str) -> dict[str, str]:
    shared = {"idle": idle, "period": "300s", "period_only": "false"}
    return {"policy": "inertial", **shared, "growth": growth, "bound": bound, "future_switches": "false"}


# Each family, with the period of the slides' examples, and mostly the bound that serves inertial shutdown best.
SAMPLE = {
    "EASY": _proportional("1.0", "never"),
    **{f"opportunistic, idle {idle}": _proportional("1.0", idle) for idle in ("0s", "600s", "6000s")},
    "proportional 0.95": _proportional("0.95", "never"),
    "proportional 0.95, idle 0s": _proportional("0.95", "0s"),
    "inertial 10000s n+1": _inertial("10000s", "n+1", "never"),
    "inertial 10000s 2n": _inertial("10000s", "2n", "never"),
    "inertial 100000s 2n": _inertial("100000s", "2n", "never"),
    "inertial 10000s 2n, idle 0s": _inertial("10000s", "2n", "0s"),
    "inertial 10000s 2n, idle 600s": _inertial("10000s", "2n", "600s"),
    "auto": {"policy": "auto"},
}


def reproduce(given: Given) -> Reproduction:
    return tradeoffs(given) + validation()


def tradeoffs(given: Given) -> Reproduction:
    runs = []
    for window, setting in given.each(list(product(windows_of(given.traces, _DAYS, _MOST_CORES), SAMPLE.values()))):
        outcome = simulate(window.scenario, THESIS_SETTINGS | {"power": parse_value(as_table(setting))})
        runs.append(GridRun(window.name, setting, outcome.result))
    wholes, months = points_by_log(runs)
    found = Reproduction()
    for log, points in wholes.items():
        rows = [
            Row(name, OURS, (it.saving, it.wait, it.worst_month_wait, it.slowdown, it.switches))
            for name, it in zip(SAMPLE, points, strict=True)
        ]
        found.tables.append(Table(f"Energy saved, and waits over EASY's: {log}", _COLUMNS, rows))
    found.claims = _claims(wholes)
    found.differences = [
        f"This is {len(SAMPLE) - 1} of the thesis's settings, on at most {_DAYS} days of each log. It ran all 768 on"
        " the whole of KTH-SP2 and SDSC-SP2, as fallow power grid LOG... does.",
        "The slides show their trade-offs only as plots, so no published number stands beside these. They leave"
        " details open, such as how a wide job wakes nodes. Months here are slices of one run.",
    ]
    for name, title, by_log in (("tradeoffs", "All trade-offs", wholes), ("tradeoffs-months", "By month", months)):
        if any(by_log.values()):
            found.plots.append(Plot(name, title, partial(draw_tradeoffs, by_log, is_wide=True)))
    return owning_up(found, given.traces)


def _claims(wholes: Mapping[str, Sequence[GridPoint]]) -> list[Claim]:
    def listed(values: Sequence[float], form: str) -> str:
        return " and ".join(map(form.format, values))

    def worst_months(points: Sequence[GridPoint], family: str) -> list[float]:
        return [it.worst_month_wait for it in points if it.family.startswith(family) and it.worst_month_wait]

    savings = [
        max(it.saving for it in points if it.family != "auto" and it.wait <= CLOSE_WAIT) for points in wholes.values()
    ]
    claims = [
        Claim(
            "the workloads leave room to save energy",
            'the slide "Experimental Setup"',
            min(savings) >= _WORTH_SAVING,
            f"Within {CLOSE_WAIT - 1:.0%} of EASY's mean wait, the best setting saves {listed(savings, '{:.1%}')}.",
        )
    ]
    if with_months := [points for points in wholes.values() if worst_months(points, "opp.")]:
        opportunistic = [max(worst_months(points, "opp.")) for points in with_months]
        inertial = [min(worst_months(points, "inertial")) for points in with_months]
        claims += [
            Claim(
                "opportunistic shutdown can take bad decisions",
                _MONTHS_SLIDE,
                max(opportunistic) >= _BAD_WAIT,
                f"Its worst month waits {listed(opportunistic, '{:.2f}')} times as long as EASY's; {_BAD_WAIT} counts"
                " as bad.",
            ),
            Claim(
                "inertial shutdown is more robust",
                _MONTHS_SLIDE,
                max(inertial) < max(opportunistic),
                f"With its best setting, its worst month waits {listed(inertial, '{:.2f}')} times as long as EASY's.",
            ),
        ]
    return claims


def validation() -> Reproduction:
    scenario = tomllib.loads(resources.files("fallow.sim").joinpath("example_files/thesis.toml").read_text())
    began_s = time.process_time()
    results = [simulate(scenario, {"seed": seed + 1}).result for seed in range(_VALIDATION_WORKLOADS)]
    cpu_s, hours = time.process_time() - began_s, fmean(result["makespan_s"] for result in results) / 3600
    columns = (
        Column("workloads", "Workloads", "{}"),
        Column("jobs", "Jobs in each", "{}"),
        Column("makespan_h", "Hours each", "{:.1f}"),
        Column("simulated_in_s", "Seconds to simulate", "{:.1f}"),
    )
    name = "Conservative backfilling"
    rows = [Row(name, PUBLISHED, (9, 800, 4, 30)), Row(name, OURS, (len(results), results[0]["jobs"], hours, cpu_s))]
    table = Table("The workloads of Batsim's validation", columns, rows, 'the slide "Batsim evaluation experiment"')
    difference = (
        "The validation's arrivals and sizes are the thesis's, but its jobs were NAS benchmarks, and these have drawn"
        " run times. Its 4 hours and 30 s are rough, the latter on a laptop and with a network model, so the times do"
        " not compare. Its runs on a real cluster cannot be repeated here."
    )
    return Reproduction([table], differences=[difference])
