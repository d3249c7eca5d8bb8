"""Noura's thesis (2022): its open-loop experiments, and the feed-forward loop that it proposes and does not run."""

from itertools import product

from fallow.api.identify.experiments import Shape, simulate_staircases
from fallow.api.identify.identification import DEFAULT_OVERSHOOT, fit_and_tune
from fallow.api.reproducing.publications import Given
from fallow.api.reproducing.windows import MOST_HARVESTED_CORES, harvested, owning_up, windows_of
from fallow.report.identification import draw_identification
from fallow.report.reproduction import (
    OURS,
    PUBLISHED,
    Claim,
    Column,
    Panel,
    Plot,
    Reproduction,
    Row,
    Table,
    draw_panels,
)

# Equations 4.1 and 4.2: the gain and rate of gain/(s + rate), and the fit on the validation data.
_MODELS = {"input": ("Hi", 0.1722, 0.1704, 0.8013), "disturbance": ("Hf", 0.4033, 0.3973, 0.9851)}
_MODEL_COLUMNS = (
    Column("gain", "Gain", "{:.4f}"),
    Column("rate", "Rate", "{:.4f}"),
    Column("static_gain", "Static gain", "{:.3f}"),
    Column("fit", "Fit", "{:.2%}"),
)
# Section 4.2.1: up to 120 jobs a cycle, on 100 cores.
_OVERLOAD, _CORES = Shape(rise=20, stairs=6, hold=10), 100
_LINEAR_ERROR = 0.02
_DAYS, _LENGTHS, _CONTROLLERS = 7, ("10m", "1h"), ("usage-pi", "feedforward", "auto")


def reproduce(given: Given) -> Reproduction:
    # First, so that a bad log is refused at once.
    loop = closed_loop(given)
    return models() + overload() + loop


def models() -> Reproduction:
    done = simulate_staircases()
    found = fit_and_tune(
        done.recordings, cycle_s=done.cycle_s, settling_s=None, overshoot=DEFAULT_OVERSHOOT, is_staircase=True
    )
    ours, rows = found.document(), []
    for role, (symbol, gain, rate, fit) in _MODELS.items():
        own, name = ours[role], f"{symbol}, from the {role}"
        values = (own["gain_per_cycle"], own["rate_per_cycle"], own["static_gain"], own["fit_percent"] / 100)
        rows += [Row(name, PUBLISHED, (gain, rate, gain / rate, fit)), Row(name, OURS, values)]
    title = "Models gain/(s + rate), from staircases of 0 to 40 jobs of 30 s on 100 cores"
    gains = [ours[role]["static_gain"] for role in _MODELS]
    claim = Claim(
        "up to 40 jobs, the output follows both the tasks and the normal jobs linearly",
        "section 4.2",
        all(ours[role]["fit_percent"] > 100 * (1 - _LINEAR_ERROR) for role in _MODELS),
        "Linear models fit them, with static gains of {:.3f} and {:.3f}.".format(*gains),
    )
    differences = [
        "The thesis measured a real OAR on Grid'5000. The simulated cluster starts a task in 2 s and a normal job at"
        " once, so it settles within a cycle: it shows the thesis's static gains, but no rate and no noise. Its better"
        " fit is therefore no gain over the thesis. fallow identify --cluster NAME runs this on a real cluster.",
        "The thesis does not give the unit of s. fallow takes it to be one cycle of 30 s.",
    ]
    plot = Plot("models", "The staircases and the models (figures 4.4 to 4.9)", lambda: draw_identification(found))
    return Reproduction([Table(title, _MODEL_COLUMNS, rows, "equations 4.1 and 4.2")], [claim], differences, [plot])


def overload() -> Reproduction:
    recorded, hold = simulate_staircases(shape=_OVERLOAD).recordings[0], _OVERLOAD.hold or 0
    cycles = (_OVERLOAD.stairs + 1) * hold
    inputs, outputs = ([it or 0.0 for it in its[:cycles]] for its in (recorded.drives["input"], recorded.outputs))
    # The last reading of each stair.
    settled = dict(zip(inputs[hold - 1 :: hold], outputs[hold - 1 :: hold], strict=True))
    linear = max(level for level, output in settled.items() if abs(output - level) <= _LINEAR_ERROR * level)
    claim = Claim(
        "the queue explodes once a cycle submits more jobs than there are cores",
        "figure 4.3",
        outputs[-1] - outputs[-hold // 2] > 0 and outputs[-1] > 2 * _CORES,
        f"After {hold} cycles at {inputs[-1]:.0f}, {outputs[-1]:.0f} jobs run or wait. The output is the input up to"
        f" {linear:.0f} a cycle, where the thesis saw oscillations above 60.",
    )
    panel = Panel("", range(cycles), {"Jobs submitted": inputs, "Jobs running or waiting": outputs})
    plot = Plot("overload", "Past the cluster's size (figure 4.3)", lambda: draw_panels([[panel]], "Cycle", "Jobs"))
    return Reproduction(claims=[claim], plots=[plot])


def closed_loop(given: Given) -> Reproduction:
    windows = windows_of(given.traces, _DAYS, MOST_HARVESTED_CORES)
    results = {
        (window.name, length, controller): harvested(window, controller, length)
        for window, length, controller in given.each(list(product(windows, _LENGTHS, _CONTROLLERS)))
    }
    columns = [Column(f"{kind}_share", kind.capitalize()) for kind in ("useful", "wasted", "net")]
    columns.append(Column("kills", "Kills", "{:,}"))
    found = Reproduction()
    for window in windows:
        rows = [
            Row(f"{length} tasks, {name}", OURS, [results[window.name, length, name][it.key] for it in columns])
            for length, name in product(_LENGTHS, _CONTROLLERS)
        ]
        found.tables.append(Table(f"The closed loop, in shares of the idle time: {window.name}", columns, rows))
    without, with_it = (
        sum(result["wasted_core_s"] for (*_, its), result in results.items() if its == name) / 3600
        for name in ("usage-pi", "feedforward")
    )
    found.claims.append(
        Claim(
            "feed-forward from the Gantt chart would lessen what kills waste",
            "chapter 5",
            with_it < without,
            f"Over these runs, kills waste {with_it:,.0f} core-hours with it and {without:,.0f} without"
            f" ({with_it / (without or 1) - 1:+.0%}).",
        )
    )
    found.differences.append(
        "The thesis gives no gains and never closes the loop, so that table has no published figure. Its tasks of 30 s"
        " lose little to a kill; these are longer. fallow's feedforward also takes the cores of jobs that are due off"
        " the reference, which gives most of its gain."
    )
    return owning_up(found, given.traces)
