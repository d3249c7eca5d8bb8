"""Identified models and the gains tuned on them: as a document, in words and as a plot."""

import copy
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fallow.control.alignment import AlignedFit
from fallow.control.pid import PID
from fallow.control.plants import FirstOrder
from fallow.control.tuning import Tuned
from fallow.model.units import counted, format_duration
from fallow.report.drawing import colour_of, new_figure
from fallow.report.slowdown import Slowdown

_SYMBOLS = {"input": ("Hi", "u"), "disturbance": ("Hf", "d")}


@dataclass(frozen=True)
class Identified:
    model: FirstOrder  # per cycle, even where the recording has several rows in each
    aligned: AlignedFit


@dataclass(frozen=True)
class Identification:
    models: dict[str, Identified]  # input, disturbance or both
    tuned: Tuned[PID] | None
    notes: list[str]
    # Where the output is a file server's load: its controllers' parameters, and its reads and writes against the load.
    of_load: dict[str, dict[str, float]] | None = None
    slowdown: Slowdown | None = None

    @property
    def cycle_s(self) -> float:
        return next(iter(self.models.values())).model.period_s

    def parameters(self) -> dict[str, dict[str, float]]:
        """By controller, for `--set`."""
        if self.tuned is None:
            return _all_rounded(self.of_load or {})
        gains = {"kp": self.tuned.law.kp, "ki": self.tuned.law.ki}
        found = {"usage-pi": gains} if min(gains.values()) >= 0 else {}
        models = {role: identified.model for role, identified in self.models.items()}
        if found and "disturbance" in models and models["disturbance"].b > 0 and models["disturbance"].a < 1:
            terms = {f"{role}_{term}": getattr(model, term) for role, model in models.items() for term in "ab"}
            found["feedforward"] = gains | terms
        return _all_rounded(found)

    def document(self) -> dict[str, Any]:
        """What `--json` prints."""
        document: dict[str, Any] = {"cycle_s": self.cycle_s} if self.models else {}
        if self.slowdown:
            document["slowdown"] = self.slowdown.document()
        for role, identified in self.models.items():
            model, fit = identified.model, identified.aligned.fit
            gain, rate = model.continuous() or (None, None)
            document[role] = {
                "gain_per_cycle": gain,
                "rate_per_cycle": rate,
                "a": model.a,
                "b": model.b,
                "delay_cycles": model.delay_cycles,
                "offset": model.offset,
                "static_gain": model.static_gain,
                "time_constant_s": model.period_s / rate if rate else None,
                "fit_percent": fit.fit_percent,
                "training_fit_percent": fit.training_fit_percent,
            }
        if self.tuned and (response := self.tuned.check.response):
            document["gains"] = {
                "kp": self.tuned.law.kp,
                "ki": self.tuned.law.ki,
                "settling_s": response.settling_s,
                "overshoot": response.overshoot,
            }
        return document | {"parameters": self.parameters(), "notes": self.notes}

    def text(self) -> str:
        lines = [f"The unit of time is one cycle of {format_duration(self.cycle_s)}."] if self.models else []
        for role, identified in self.models.items():
            lines += ["", f"{role.capitalize()} model", *(f"  {line}" for line in _model_lines(role, identified))]
        if self.tuned and (response := self.tuned.check.response):
            law = self.tuned.law
            lines += ["", "PI gains", f"  kp = {law.kp:.4g}, ki = {law.ki:.4g}"]
            settling = format_duration(response.settling_s or 0.0)
            lines.append(f"  On the model, the loop settles in {settling} with {response.overshoot:.1%} overshoot.")
        if self.slowdown:
            lines += ["", self.slowdown.text()]
        if parameters := self.parameters():
            lines += ["", "For fallow run (in a scenario, the same keys go under [harvest])"]
            for name, values in parameters.items():
                lines.append(f"  --controller {name} " + " ".join(f"--set {key}={it:g}" for key, it in values.items()))
        return "\n".join(lines).lstrip("\n")


def draw_identification(found: Identification) -> Figure:
    panels = len(found.models) + bool(found.tuned)
    figure = new_figure(2.9 * panels)
    rows = figure.subplots(panels, squeeze=False)[:, 0]
    for axes, (role, identified) in zip(rows, found.models.items(), strict=False):
        _draw_fit(axes, role, identified, found.cycle_s)
    if found.tuned:
        _draw_loop(rows[-1], found.models["input"].model, found.tuned)
    for axes in rows:
        axes.set_xlabel(f"Time (cycles of {format_duration(found.cycle_s)})")
        axes.grid(axis="y")
        axes.legend(loc="upper left", bbox_to_anchor=(1, 1))
    return figure


def _all_rounded(parameters: dict[str, dict[str, float]]) -> dict[str, dict[str, float]]:
    return {name: {key: float(f"{it:.4g}") for key, it in values.items()} for name, values in parameters.items()}


def _transfer_function(role: str, model: FirstOrder) -> str:
    name, continuous = _SYMBOLS[role][0], model.continuous()
    delay = f" exp(-{model.delay_cycles} s)" if model.delay_cycles else ""
    if continuous is None:
        return f"{name}(z) = {model.b:.4g}/z" + (f"^{model.delay_cycles + 1}" if model.delay_cycles else "")
    return f"{name}(s) = {continuous[0]:.4g}{delay}/(s + {continuous[1]:.4g})"


def _model_lines(role: str, identified: Identified) -> list[str]:
    model, fit = identified.model, identified.aligned.fit
    acting = f"{_SYMBOLS[role][1]}(k{f'-{model.delay_cycles}' if model.delay_cycles else ''})"
    terms = f"{model.a:.4g} y(k) + {model.b:.4g} {acting}" + (f" + {model.offset:.4g}" if model.offset else "")
    if model.static_gain is None:
        speed = "An integrator: the output never levels off."
    else:
        lag = f"time constant {format_duration(-model.period_s / math.log(model.a))}" if model.a else "within a cycle"
        speed = f"Static gain {model.static_gain:.4g}, {lag}."
    scores = [(fit.fit_percent, "held-out data"), (fit.training_fit_percent, "the data that it was fitted to")]
    score = ", ".join(f"{percent:.1f}% on {data}" for percent, data in scores if percent is not None)
    return [_transfer_function(role, model), f"y(k+1) = {terms}".replace("+ -", "- "), speed, f"Fit: {score}."]


def _draw_fit(axes: Axes, role: str, identified: Identified, cycle_s: float) -> None:
    fit, scored = identified.aligned.fit, identified.aligned.scored
    cycles = np.arange(len(scored.inputs)) * scored.period_s / cycle_s
    axes.axvspan(cycles[fit.held_out_from], cycles[-1], color="#f1f1f1", label="Held out", zorder=0)
    axes.step(cycles, scored.inputs, where="post", color="#999999", label=role.capitalize())
    axes.plot(cycles, scored.readings(), ".", color=colour_of(0), markersize=4, label="Output")
    axes.plot(cycles, np.array(fit.simulated, dtype=float), color=colour_of(1), label="Model")
    score = "" if fit.fit_percent is None else f", fit {fit.fit_percent:.1f}%"
    axes.set(title=f"{role.capitalize()}: {_transfer_function(role, identified.model)}{score}", xlim=(0, cycles[-1]))


def _draw_loop(axes: Axes, model: FirstOrder, tuned: Tuned[PID]) -> None:
    assert tuned.check.response is not None
    settling_cycles = round((tuned.check.response.settling_s or 0.0) / model.period_s)
    law, outputs, inputs = copy.copy(tuned.law), [0.0], [0.0] * model.delay_cycles
    for _ in range(2 * settling_cycles + 2):
        inputs.append(law.step(1 - outputs[-1]))
        outputs.append(model.a * outputs[-1] + model.b * inputs[-1 - model.delay_cycles])
    axes.axhline(1, color="black", linestyle="--", linewidth=1, label="Reference")
    axes.step(range(len(outputs) - 1), inputs[model.delay_cycles :], where="post", color="#999999", label="Input")
    axes.plot(outputs, color=colour_of(1), label="Output")
    title = f"The model under kp = {law.kp:.4g}, ki = {law.ki:.4g}: settles in {counted(settling_cycles, 'cycle')}"
    axes.set(title=title, xlim=(0, len(outputs) - 2))
