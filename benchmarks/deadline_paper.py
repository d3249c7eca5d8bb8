"""Park and Humphrey's experiments on their own models of BLAST and WRF: `python benchmarks/deadline_paper.py [PNG]`."""

import sys
from pathlib import Path

from fallow.control.response import measure_step
from fallow.policies.deadline.laws import FixedPI, OpenLoop, SelfTuning
from fallow.report.drawing import colour_of, house_style, image_bytes, new_figure
from fallow.sim.deadline import BLAST, WRF, follow_reference

CYCLES, SHOWN_CYCLES, DISTURBED_FROM = 200, 60, 30
# The reference is the speed at this cap, in percent, and the disturbance leaves this share of each percent's effect.
WORKING_CAP, EFFICIENCY = 40, 0.6
GAIN_FACTORS = {"High gains": 3.0, "Placed gains": 1.0, "Low gains": 0.2}


def efficiency(cycle: int) -> float:
    return 1.0 if cycle < DISTURBED_FROM else EFFICIENCY


def compare_gains(name, model, axes) -> None:
    placed, reference = FixedPI(model.a, model.b), WORKING_CAP * model.static_gain
    for number, (label, factor) in enumerate(GAIN_FACTORS.items()):
        law = FixedPI(model.a, model.b, kp=factor * placed.kp, ki=factor * placed.ki)
        speeds = follow_reference(model, law, reference, CYCLES).speeds
        step = measure_step(range(CYCLES), speeds, 0, reference)
        settling = "never settles" if step.settling_s is None else f"settles in {step.settling_s:.0f} cycles"
        print(f"{name}, {label}: kp={law.kp:.3g} ki={law.ki:.3g}, {settling}, overshoot {step.overshoot:.0%}")
        axes.plot(speeds[:SHOWN_CYCLES], color=colour_of(number), label=label)
    axes.set_title(f"{name}: gains")


def compare_loops(name, model, axes) -> None:
    reference = WORKING_CAP * model.static_gain
    laws = {
        "Open loop": OpenLoop(model.a, model.b),
        "Placed gains": FixedPI(model.a, model.b),
        "Self-tuning": SelfTuning(),
    }
    for number, (label, law) in enumerate(laws.items()):
        speeds = follow_reference(model, law, reference, SHOWN_CYCLES, efficiency).speeds
        print(f"{name}, disturbed, {label}: ends at {speeds[-1] / reference:.0%} of the reference")
        axes.plot(speeds, color=colour_of(number), label=label)
    axes.set_title(f"{name}: a disturbance from cycle {DISTURBED_FROM}")


with house_style():
    figure = new_figure(6)
    for row, (name, model) in zip(figure.subplots(2, 2), {"BLAST": BLAST, "WRF": WRF}.items(), strict=True):
        compare_gains(name, model, row[0])
        compare_loops(name, model, row[1])
        for axes in row:
            axes.axhline(WORKING_CAP * model.static_gain, color="black", linewidth=0.8, linestyle="--")
            axes.set(xlabel="Cycle", ylabel="Speed")
            axes.legend(loc="upper right", ncols=3)
    if sys.argv[1:]:
        Path(sys.argv[1]).write_bytes(image_bytes(figure, "png"))
