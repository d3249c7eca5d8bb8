"""The report on a paced run: progress, reference and cap over time."""

import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from fallow.formats.writing import replacing
from fallow.model.deadline import DeadlineSample
from fallow.model.units import format_duration
from fallow.report.drawing import Period, colour_of, house_style, image_bytes, new_figure, shortened
from fallow.report.page import Page
from fallow.report.runs import Floats

_SLICES = 60


def write_page(summary: Mapping[str, Any], samples: Sequence[DeadlineSample], path: Path) -> None:
    page = Page(f"Deadline: {shortened(Path(summary['command'][0]).name)}")
    rows = {
        "Command": shlex.join(summary["command"]),
        "Deadline": format_duration(summary["deadline_s"]),
        "Margin": format_duration(summary["margin_s"]),
        "Running time": f"{summary['elapsed_s']:,.2f}s ({summary['error']:+.2%})",
        "Exit status": str(summary["exit_code"]),
        "Sensor, controller, actuator": ", ".join(summary[key] for key in ("sensor", "controller", "actuator")),
        "Phases modelled": str(summary["phases"]),
        "CPU time": format_duration(summary["cpu_s"]),
        "fallow's CPU time": format_duration(summary["own_cpu_s"]),
    }
    page.table([], [list(row) for row in rows.items()])
    for warning in summary["warnings"]:
        page.paragraph(warning[:1].upper() + warning[1:] + ".")
    if samples:
        page.heading("Progress, reference and cap")
        page.paragraph("Speeds and cores are means over equal slices of time. In the grey spans there was no cap.")
        with house_style():
            page.image(image_bytes(_draw(summary, samples), "png"), "Progress, speed and CPU over time")
    with replacing(path) as file:
        file.write(page.html())


def _draw(summary: Mapping[str, Any], samples: Sequence[DeadlineSample]) -> Figure:
    deadline_s, end_s = summary["deadline_s"], summary["elapsed_s"]
    last = samples[-1]._replace(time_s=end_s, progress=summary["progress"], cpu_s=summary["cpu_s"])
    times_s, done, cpu_s, references, caps = (
        np.array([getattr(sample, name) for sample in [*samples, last]], dtype=float)
        for name in ("time_s", "progress", "cpu_s", "reference_per_s", "cap_cores")
    )
    done, period = np.nan_to_num(done), Period(0.0, 1.02 * max(deadline_s, end_s))
    edges_s = np.linspace(times_s[0], end_s, min(_SLICES, len(samples)) + 1)
    times, edges = period.in_units(times_s), period.in_units(edges_s)

    def per_s(running_total: Floats) -> Floats:
        rates: Floats = np.diff(np.interp(edges_s, times_s, running_total)) / np.diff(edges_s)
        return rates

    def mean(held: Floats) -> Floats:
        """Over the part of each slice in which it has a value."""
        spans_s, is_known = np.diff(times_s), ~np.isnan(held[:-1])
        sums, shares = (per_s(np.cumsum([0, *(it * spans_s)])) for it in (np.nan_to_num(held[:-1]), is_known))
        return np.where(shares > 0.5, sums / np.maximum(shares, 0.5), np.nan)

    figure = new_figure(7.5)
    progress, speed, cores = figure.subplots(3, sharex=True)
    progress.plot(times, done, color=colour_of(0), label="Progress")
    if summary["total"]:
        aim = period.in_units(np.array([0, deadline_s - summary["margin_s"]]))
        progress.plot(aim, [0, summary["total"]], color=colour_of(7), linestyle="--", label="An even pace")
    speed.stairs(per_s(done), edges, baseline=None, color=colour_of(0), label="Measured")
    speed.stairs(mean(references), edges, baseline=None, color=colour_of(1), linewidth=1.5, label="Reference")
    cores.stairs(per_s(cpu_s), edges, baseline=None, color=colour_of(0), label="Used")
    cores.stairs(mean(caps), edges, baseline=None, color=colour_of(1), linewidth=1.5, label="Cap")
    free = [(start, end - start) for start, end, cap in zip(times, times[1:], caps, strict=False) if np.isnan(cap)]
    cores.broken_barh(free, (0, 1), transform=cores.get_xaxis_transform(), color="#eeeeee", linewidth=0, zorder=0)
    for axes, title in ((progress, "Progress"), (speed, "Speed (progress a second)"), (cores, "CPU (cores)")):
        axes.axvline(deadline_s / period.unit[1], color="black", linewidth=0.8, label="Deadline")
        axes.set_title(title)
        axes.set_ylim(bottom=0)
        axes.legend(loc="upper left", bbox_to_anchor=(1, 1))
    period.label(cores)
    return figure
