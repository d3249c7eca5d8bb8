"""A validation's result as rows of words, for the terminal and the page alike."""

from collections.abc import Mapping
from typing import Any

from fallow.model.units import counted, format_duration

Table = tuple[list[str], list[list[str]]]

_FIGURES = (
    ("makespan", "Makespan", "makespan_s"),
    ("mean_wait", "Mean wait", "mean_wait_s"),
    ("harvest", "Useful harvest", "useful_share"),
)


def comparison_table(result: Mapping[str, Any], model: str) -> Table:
    header = ["Workload", "Figure", "Real 1", "Real 2", "Simulated", "Real against real", "Simulated against real", ""]
    rows = []
    for workload in result["workloads"]:
        simulated, label = workload["simulated"][model], _label(workload)
        for name, title, field in (it for it in _FIGURES if it[0] in simulated):
            values = [_value(name, figures[field]) for figures in (*workload["real"], simulated["figures"])]
            verdict = "" if workload["is_fitted_on"] else "agrees" if simulated[name]["agrees"] else "differs"
            gap, error = difference(name, simulated[name]["real_gap"])[1:], difference(name, simulated[name]["error"])
            rows.append([label, title, *values, gap, error, verdict])
            label = ""
    return header, rows


def verdict(result: Mapping[str, Any], model: str) -> str:
    judged = [it["simulated"][model] for it in result["workloads"] if not it["is_fitted_on"]]
    if not judged:
        return "No workload but that of the fit has been played, so nothing judges it."
    marks = [it[name]["agrees"] for it in judged for name, _, _ in _FIGURES if name in it]
    bias = result["bias"][model]
    parts = ", ".join(f"{title.lower()} {difference(name, bias[name])}" for name, title, _ in _FIGURES if name in bias)
    return (
        f"On {counted(len(judged), 'workload')} that the fit has not seen, {sum(marks)} of {len(marks)} figures agree."
        f" Mean bias: {parts}."
    )


def profile_table(result: Mapping[str, Any]) -> Table:
    header = ["Program", "Cores", "Alone", "In a crowd", "Copies at once", "Share of the bottleneck"]
    return header, [
        [
            it["program"],
            f"{it['cores']:,}",
            *(f"{it[field]:.1f}s" for field in ("alone_s", "crowded_s")),
            f"{it['crowd']:.1f}",
            f"{it['share']:.0%}",
        ]
        for it in result["profiles"]
    ]


def model_table(result: Mapping[str, Any]) -> Table:
    """Each model's errors, a workload at a time."""
    rows = [
        [
            _label(workload),
            model,
            f"{it['run_time_error']:.1%}",
            *(difference(name, it[name]["error"]) for name in ("makespan", "mean_wait")),
        ]
        for workload in result["workloads"]
        for model, it in workload["simulated"].items()
    ]
    return ["Workload", "Model", "Mean error of a run time", "Makespan", "Mean wait"], rows


def log_table(result: Mapping[str, Any]) -> Table:
    header = ["Jobs", "Number", "Wait", "Recorded", "Simulated", "Simulated against recorded"]
    rows = []
    for group in result["groups"]:
        names = [group["name"], f"{group['jobs']:,}"]
        for field, title in (("mean_wait_s", "mean"), ("p50_wait_s", "median"), ("p90_wait_s", "90%")):
            recorded_s, simulated_s = group["recorded"][field], group["simulated"][field]
            error = f"{simulated_s / recorded_s - 1:+,.0%}" if recorded_s else "-"
            rows.append([*names, title, format_duration(recorded_s), format_duration(simulated_s), error])
            names = ["", ""]
            if group["is_size_class"]:
                break
    return header, rows


def log_verdict(result: Mapping[str, Any]) -> str:
    correlation = result["rank_correlation"]
    return (
        f"Of the jobs that the fit has not seen, {result['close_share']:.0%} wait within a minute or a factor of two of"
        " their recorded wait." + ("" if correlation is None else f" The waits' rank correlation is {correlation:.2f}.")
    )


def fit_in_words(result: Mapping[str, Any]) -> str:
    return ", ".join(f"{name}={value}" for name, value in result["fit"].items())


def difference(name: str, value: float) -> str:
    return f"{100 * value:+.1f} points" if name == "harvest" else f"{value:+.1%}"


def _label(workload: Mapping[str, Any]) -> str:
    return f"{workload['number']}{' (fit)' * workload['is_fitted_on']}"


def _value(name: str, value: float) -> str:
    return f"{value:.1%}" if name == "harvest" else f"{value:,.1f}s"
