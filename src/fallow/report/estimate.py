"""The operator's estimate: as a document, as tables and as a page."""

from collections.abc import Mapping, Sequence
from typing import Any

from fallow.model.units import counted, format_duration
from fallow.report.page import Page
from fallow.report.yields import PoolYield, Use

Table = tuple[str, list[str], list[list[str]]]
_HOUR_S = 3600
_UNITS = {"cores": "Core-hours", "gpus": "GPU-hours"}


def yields_document(pools: Sequence[PoolYield], lengths_s: Sequence[float]) -> dict[str, Any]:
    """The whole cluster's figures, and each partition's."""

    def figures(some: Sequence[PoolYield]) -> dict[str, Any]:
        uses = {"cores": Use.sum_of([it.cores for it in some]), "gpus": Use.sum_of([it.gpus for it in some])}
        return {kind: _in_hours(use, lengths_s) for kind, use in uses.items() if use.count}

    names = sorted({name for pool in pools for name in pool.partitions} - {""})
    by_name = {name: figures([pool for pool in pools if name in pool.partitions]) for name in names}
    return figures(pools) | {"partitions": by_name}


def headline(estimate: Mapping[str, Any]) -> str:
    cores = estimate["cores"]
    period = format_duration(estimate["to_s"] - estimate["from_s"])
    share = cores["idle_h"] * _HOUR_S / (cores["count"] * (estimate["to_s"] - estimate["from_s"]))
    taken = f" Preemptible jobs had already taken another {_hours(cores['taken_h'])}." if cores["taken_h"] else ""
    return (
        f"In {period}, with {counted(estimate['jobs'], 'job')} on {counted(cores['count'], 'core')},"
        f" {_hours(cores['idle_h'])} core-hours were idle: {share:.1%} of the cluster.{taken}"
    )


def tables(estimate: Mapping[str, Any]) -> list[Table]:
    """Each with its title and header."""
    found: list[Table] = []
    for kind, unit in _UNITS.items():
        if kind not in estimate:
            continue
        whole = estimate[kind]
        rows = [
            [
                format_duration(it["task_s"]),
                *(_hours(it["useful_h"]), _share(it["useful_h"], whole["idle_h"])),
                *(_hours(it["wasted_h"]), _share(it["wasted_h"], whole["idle_h"])),
            ]
            for it in whole["harvest"]
        ]
        found.append((f"{unit} to harvest", ["Tasks of", "Useful", "of idle", "Wasted", "of idle"], rows))
        parts = [(name, figures[kind]) for name, figures in estimate["partitions"].items() if kind in figures]
        header = ["Partition", "Cores" if kind == "cores" else "GPUs", "Normal", "Preemptible", "Unusable", "Idle"]
        rows = [
            [name, f"{use['count']:,}", *(_hours(use[f"{key}_h"]) for key in ("normal", "taken", "unusable", "idle"))]
            for name, use in [*parts, ("(all)", whole)]
        ]
        if parts:
            header += [f"{format_duration(it['task_s'])} useful/wasted" for it in whole["harvest"]]
            for row, (_, use) in zip(rows, [*parts, ("", whole)], strict=True):
                row += [f"{_hours(it['useful_h'])} / {_hours(it['wasted_h'])}" for it in use["harvest"]]
        found.append((f"{unit} by partition" if parts else f"{unit} in the log", header, rows))
    return found + ([_shutdown_table(estimate["shutdown"])] if "shutdown" in estimate else [])


def _shutdown_table(shutdown: Mapping[str, Any]) -> Table:
    always_on = shutdown["policies"][0]
    bills = {label: key for label, key in (("Cost saved", "cost"), ("kg CO2 saved", "co2_kg")) if key in always_on}
    rows = [
        [
            row["policy"],
            *(_hours(row["kwh"]), _hours(row["saved_kwh"]), _share(row["saved_kwh"], always_on["kwh"])),
            *(_hours(always_on[key] - row[key]) for key in bills.values()),
            format_duration(row["mean_wait_s"]),
            _share(row["jobs_waiting_for_boot"], shutdown["jobs"]),
            f"{row['switches']:,}",
        ]
        for row in shutdown["policies"]
    ]
    header = ["Policy", "kWh", "Saved", "of all", *bills, "Mean wait", "Jobs that wait for a boot", "Switches"]
    return "Or switch idle nodes off", header, rows


def estimate_page(estimate: Mapping[str, Any]) -> str:
    page = Page(f"What could be harvested: {estimate['log']}")
    page.paragraph(headline(estimate))
    for title, header, rows in tables(estimate):
        page.heading(title)
        page.table(header, rows)
    page.heading("Assumptions")
    for assumption in estimate["assumptions"]:
        page.paragraph(assumption)
    return page.html()


def _in_hours(use: Use, lengths_s: Sequence[float]) -> dict[str, Any]:
    times_s = {"normal": use.normal_s, "taken": use.taken_s, "unusable": use.unusable_s, "idle": use.idle_s}
    harvest = [
        {"task_s": length_s, "useful_h": useful_s / _HOUR_S, "wasted_h": wasted_s / _HOUR_S}
        for length_s, useful_s, wasted_s in zip(lengths_s, use.useful_s, use.wasted_s, strict=True)
    ]
    return {"count": use.count, **{f"{key}_h": it / _HOUR_S for key, it in times_s.items()}, "harvest": harvest}


def _hours(hours: float) -> str:
    return f"{hours:,.0f}" if hours >= 100 else f"{round(hours, 1 if hours >= 1 else 2):g}"


def _share(part: float, whole: float) -> str:
    return f"{part / whole:.1%}" if whole else "-"
