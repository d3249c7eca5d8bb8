"""The file server's side of the `identify` command."""

from dataclasses import replace
from typing import TYPE_CHECKING

from fallow.cli.output import say
from fallow.model.errors import placed_at
from fallow.model.units import format_size, parse_size_bytes

if TYPE_CHECKING:
    from collections.abc import Callable

    from fallow.api.identify.live_load_experiment import Ramp
    from fallow.report.identification import Identification


def for_the_load(found: "Identification", settling_s: float | None, overshoot: float) -> "Identification":
    """With the parameters of the load controllers, in place of those that act on cores."""
    from fallow.api.identify.load_gains import load_parameters

    if "input" not in found.models:
        return found
    return replace(found, tuned=None, of_load=load_parameters(found.models["input"].model, settling_s, overshoot))


def on_a_file_system(
    plan: "Ramp", write: str | None, settling_s: float | None, overshoot: float, confirm: "Callable[[], None]"
) -> "Identification":
    from fallow.api.identify.live_load_experiment import load_model, run_ramp
    from fallow.api.identify.load_gains import load_parameters
    from fallow.report.identification import Identification

    with placed_at("--write"):
        task_bytes = parse_size_bytes(write or "0")
    say(plan.describe())
    confirm()
    slowdown = run_ramp(plan, lambda it: say(f"{format_size(it.bytes_per_s)}/s: writes take {1e3 * it.write_s:.3g} ms"))
    model = load_model(plan, slowdown, task_bytes) if task_bytes else None
    notes = [plan.advice(slowdown)]
    if model is None:
        why = "the load did not rise with the traffic" if task_bytes else "give a task's size with --write"
        notes.append(f"There are no gains for the load controllers: {why}.")
    return Identification({}, None, notes, load_parameters(model, settling_s, overshoot) if model else {}, slowdown)
