"""A result in words, for the terminal and the page alike."""

from collections.abc import Mapping
from typing import Any

from fallow.model.units import counted, format_duration
from fallow.report.energy import energy_in_words

PARTITION_HEADER = ["Partition", "Cores", "Jobs", "Mean wait", "Utilisation", "Core-hours", "GPU-hours"]
_HOUR_S = 3600


def headline_figures(result: Mapping[str, Any]) -> dict[str, str]:
    """Values by their label. A section that the result lacks gives none."""
    platform, holes = result["platform"], result["holes"]
    sizes = [counted(platform[f"{noun}s"], noun) for noun in ("node", "core", "gpu") if f"{noun}s" in platform]
    figures = {"Platform": ", ".join(sizes).replace("gpu", "GPU"), "Jobs": f"{result['jobs']:,}"}
    if result["skipped_jobs"]:
        reasons = "; ".join(f"{count:,} {reason}" for reason, count in result["skipped"].items())
        figures["Skipped"] = f"{result['skipped_jobs']:,} ({reasons})"
    if result["timed_out_jobs"]:
        figures["Timed out"] = f"{result['timed_out_jobs']:,}"
    figures |= {"Makespan": format_duration(result["makespan_s"]), "Utilisation": f"{result['utilisation']:.1%}"}
    if "gpu_utilisation" in result:
        figures["GPU utilisation"] = f"{result['gpu_utilisation']:.1%}"
    waits = (format_duration(result[f"{name}_wait_s"]) for name in ("p50", "p90", "p99", "max"))
    figures |= {
        "Mean wait": format_duration(result["mean_wait_s"]),
        "Waits": "median {}, 90% {}, 99% {}, longest {}".format(*waits),
        "Mean slowdown": f"{result['mean_slowdown']:,.2f}",
        "Mean bounded slowdown": f"{result['mean_bounded_slowdown']:,.2f}",
        "Idle": core_hours(holes["idle_core_s"]),
    }
    if holes["idle_core_s"]:
        figures["Idle in holes of at least"] = ", ".join(
            f"{format_duration(length_s)} {share_in_holes_from(holes, length_s):.0%}" for length_s in (600, 3600, 86400)
        )
    if result["unusable_core_s"]:
        figures["Unusable"] = f"{core_hours(result['unusable_core_s'])} (down, reserved or out of memory)"
    if outages := result.get("outages"):
        kinds = [
            counted(outages[f"{kind}s"], kind) for kind in ("failure", "drain", "reservation") if f"{kind}s" in outages
        ]
        lost = f"; {counted(outages['requeues'], 'requeue')}, {core_hours(outages['lost_core_s'])} lost"
        figures["Outages"] = ", ".join(kinds) + lost * bool(outages["lost_core_s"])
    if "harvest" in result:
        if not result["jobs"]:
            figures = {"Platform": figures["Platform"]}
        figures |= _harvest_figures(result["harvest"], bool(result["jobs"]))
    if "energy" in result:
        figures |= energy_in_words(result["energy"], result["jobs"])
    if server := result.get("file_server"):
        figures["File server's load"] = f"mean {server['mean_load']:.2f}, highest {server['max_load']:.2f}"
        figures["Above the reference"] = (
            f"{server['share_above_reference']:.1%} of the time (reference {server['reference']:g})"
        )
        if "user_shares" in server:
            figures["Users' shares"] = ", ".join(f"{share:.0%}" for share in server["user_shares"])
    return figures


def _harvest_figures(harvest: Mapping[str, Any], has_jobs: bool) -> dict[str, str]:
    figures = {"Controller": harvest["controller"], "Idle": core_hours(harvest["idle_core_s"])}
    for kind in ("useful", "wasted"):
        share = harvest[f"{kind}_core_s"] / (harvest["idle_core_s"] or 1)
        figures[kind.capitalize()] = f"{core_hours(harvest[f'{kind}_core_s'])}, {share:.1%} of the idle time"
    figures["Tasks"] = f"{harvest['tasks_done']:,} done, {harvest['kills']:,} killed"
    figures["Usage"] = f"{harvest['usage']:.1%} of all core time"
    for name, it in harvest.get("deadlines", {}).items():
        end = "did not end" if it["end_s"] is None else f"ended after {format_duration(it['end_s'])}"
        moved = f"; {core_hours(it['normal_core_s'])} on the normal partition" if it["normal_core_s"] else ""
        figures[f"Deadline of {name}"] = f"{format_duration(it['deadline_s'])}; {end}{moved}"
    # Among normal jobs, a reference that never moves has no step to settle after.
    if "overshoot" in harvest and (not has_jobs or harvest["steps"][-1]["at_s"] > harvest["from_s"]):
        settling_s = harvest["settling_s"]
        settles = "does not settle" if settling_s is None else f"settles in {format_duration(settling_s)}"
        figures["Last step"] = f"{settles}, overshoot {harvest['overshoot']:.1%}"
    if "integrated_error" in harvest and (span_s := harvest["to_s"] - harvest["from_s"]):
        error = harvest["integrated_error"]
        figures["Integrated error"] = f"{error:,.0f} (a mean of {error / span_s:.3g})"
    return figures


def share_in_holes_from(holes: Mapping[str, Any], length_s: float) -> float:
    first = holes["lengths_from_s"].index(length_s)
    return float(sum(sum(row[first:]) for row in holes["core_s"]) / holes["idle_core_s"])


def partition_rows(result: Mapping[str, Any]) -> list[list[str]]:
    return [
        [
            name,
            f"{figures['cores']:,}",
            f"{figures['jobs']:,}",
            format_duration(figures["mean_wait_s"]),
            f"{figures['utilisation']:.1%}" if figures["cores"] else "-",
            f"{figures['core_s'] / _HOUR_S:,.0f}",
            f"{figures['gpu_s'] / _HOUR_S:,.0f}",
        ]
        for name, figures in result.get("partitions", {}).items()
    ]


def core_hours(core_s: float) -> str:
    hours = core_s / _HOUR_S
    return f"{hours:,.0f} core-hours" if hours >= 100 else f"{hours:.3g} core-hours"
