"""From recordings to models, gains and a plot."""

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from fallow.api.simulating.reports import check_plot_format
from fallow.control.alignment import fit_aligned
from fallow.control.pid import PID
from fallow.control.plants import FirstOrder, held_response
from fallow.control.recording import Recording
from fallow.control.tuning import Tuned, tune_pid
from fallow.formats.recordings import Recorded, read_recording
from fallow.formats.text import Source
from fallow.model.errors import InputError, placed_at
from fallow.report.drawing import house_style, save_plot
from fallow.report.identification import Identification, Identified, draw_identification
from fallow.report.slowdown import draw_slowdown

DEFAULT_CYCLE_S = 30.0
DEFAULT_OVERSHOOT = 0.05
# Tried in turn when no settling time is asked for.
_SETTLING_CYCLES = (10, 20, 40, 80, 160, 400, 1000)
_POOR_FIT_PERCENT = 50
# A pole this small has died out within a cycle, whatever its value.
_NO_MEMORY = 1e-4


def identify(
    files: Source | Sequence[Source],
    *,
    validation: Source | None = None,
    columns: Mapping[str, str] | None = None,
    cycle_s: float | None = None,
    settling_s: float | None = None,
    overshoot: float = DEFAULT_OVERSHOOT,
    out: str | os.PathLike[str] | None = None,
    plot_format: str = "png",
) -> dict[str, Any]:
    """Fit a model to the input and to the disturbance in CSV recordings, and tune a PI on the first.

    `columns` names them by role (time, input, disturbance, output). A cycle is a row unless `cycle_s` says otherwise.
    The fit is scored on `validation`, or else on the last 30% of each file. Returns what `fallow identify --json`
    prints, and draws the fits in the folder `out`.
    """
    paths = [files] if isinstance(files, str | os.PathLike) else files
    found = fit_files(paths, validation, columns or {}, cycle_s=cycle_s, settling_s=settling_s, overshoot=overshoot)
    return found.document() | ({} if out is None else {"plot": str(plot_identification(found, out, plot_format))})


def fit_files(
    paths: Sequence[Source],
    validation: Source | None,
    columns: Mapping[str, str],
    *,
    cycle_s: float | None,
    settling_s: float | None,
    overshoot: float,
) -> Identification:
    recordings = [read_recording(path, columns) for path in paths]
    other = None if validation is None else read_recording(validation, columns)
    return fit_and_tune(recordings, other, cycle_s=cycle_s, settling_s=settling_s, overshoot=overshoot)


def fit_and_tune(
    recordings: Sequence[Recorded],
    validation: Recorded | None = None,
    *,
    cycle_s: float | None,
    settling_s: float | None,
    overshoot: float,
    is_staircase: bool = False,
) -> Identification:
    """With `is_staircase`, the output starts from 0 and has no delay, and the second half is for validation."""
    models: dict[str, Identified] = {}
    notes: list[str] = []
    others = {} if validation is None else _on_grid(validation, cycle_s)
    for recorded in recordings:
        by_role = _on_grid(recorded, cycle_s)
        if repeated := by_role.keys() & models.keys():
            cause = f"another file already steps the {min(repeated)}"
            raise InputError(cause, "give a second recording of it with --validation", path=recorded.name)
        other = others.pop(next(iter(by_role)), None) if len(by_role) == 1 == len(others) else None
        with placed_at(recorded.name):
            held_out = 0.5 if is_staircase else 0.3
            fits = fit_aligned(list(by_role.values()), other, held_out=held_out, is_plain=is_staircase)
        cycle_s = cycle_s or (DEFAULT_CYCLE_S if recorded.are_times_cycles else fits[0].scored.period_s)
        for role, aligned in zip(by_role, fits, strict=True):
            models[role] = Identified(_per_cycle(aligned.fit.model, cycle_s), aligned)
            notes += _doubts(role, aligned.fit.fit_percent)
        if lead := fits[0].lead_cycles:
            notes.append(
                f"In {recorded.name}, a change shows early, by {lead:.0%} of a row. The model allows for that."
            )
    if validation is not None and others:
        remedy = "step only the input or only the disturbance, in it and in a file to fit"
        raise InputError("this validates none of the models", remedy, path=validation.name)
    tuned = _tune(models["input"].model, settling_s, overshoot, notes, is_staircase) if "input" in models else None
    if "input" not in models:
        notes.append("Gains need a model of the input: add a recording in which it steps.")
    return Identification(dict(sorted(models.items(), reverse=True)), tuned, notes)


def plot_identification(found: Identification, folder: str | os.PathLike[str], plot_format: str = "png") -> Path:
    """Draw the fits and the tuned loop, and a file server's slowdown beside them. Returns the first file."""
    check_plot_format(plot_format)
    models, slowdown = (Path(folder) / f"{name}.{plot_format}" for name in ("models", "slowdown"))
    with house_style():
        if found.models:
            save_plot(draw_identification(found), models)
        if found.slowdown:
            save_plot(draw_slowdown(found.slowdown), slowdown)
    return models if found.models else slowdown


def _on_grid(recorded: Recorded, cycle_s: float | None) -> dict[str, Recording]:
    """By role, for the drives that change. A single step at the very start counts, if nothing else changes."""
    drives = {role: values for role, values in recorded.drives.items() if min(values) < max(values)}
    drives = drives or dict([(role, values) for role, values in recorded.drives.items() if values[0]][:1])
    if not drives:
        raise InputError(f"the {' and the '.join(recorded.drives)} stay at 0", "record a step", path=recorded.name)
    unit_s = (cycle_s or DEFAULT_CYCLE_S) if recorded.are_times_cycles else 1.0
    times_s = [time * unit_s for time in recorded.times]
    with placed_at(recorded.name):
        return {role: Recording.from_ticks(times_s, values, recorded.outputs) for role, values in drives.items()}


def _per_cycle(model: FirstOrder, cycle_s: float) -> FirstOrder:
    rows = cycle_s / model.period_s
    a, gained = held_response(model.a, rows)
    model = FirstOrder(a, gained * model.b, cycle_s, round(model.delay_cycles / rows), gained * model.offset)
    return replace(model, a=0.0) if a < _NO_MEMORY else model


def _doubts(role: str, fit_percent: float | None) -> list[str]:
    if fit_percent is None:
        return [f"The output never changes in the held-out data, so the {role} model is not validated."]
    if fit_percent < _POOR_FIT_PERCENT:
        return [
            f"The {role} model fits poorly. Look at the plot: noise calls for larger steps, saturation for smaller."
        ]
    return []


def _tune(
    model: FirstOrder, settling_s: float | None, overshoot: float, notes: list[str], is_cluster: bool
) -> Tuned[PID] | None:
    if settling_s is not None:
        with placed_at("--settling"):
            return tune_pid(model, settling_s, overshoot)
    # A cluster is a first order only roughly: tasks end after a delay. A loop much faster than that would ring.
    own_cycles = -4 / math.log(model.a) if is_cluster and 0 < model.a < 1 else 0.0
    for cycles in _SETTLING_CYCLES:
        cycles = round(cycles * max(1.0, own_cycles / _SETTLING_CYCLES[0]))
        try:
            return tune_pid(model, cycles * model.period_s, overshoot)
        except InputError:
            continue
    notes.append("No robust PI was found for this model. Try a larger --overshoot.")
    return None
