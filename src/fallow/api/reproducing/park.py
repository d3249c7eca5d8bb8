"""Park and Humphrey's compute throttling: their controllers on their own models, and their test of deadlines."""

import heapq
from collections.abc import Sequence
from itertools import permutations
from statistics import fmean
from typing import NamedTuple

from fallow.api.reproducing.publications import Given
from fallow.control.plants import FirstOrder
from fallow.control.response import measure_step
from fallow.model.deadline import RateLaw
from fallow.policies.deadline.laws import FixedPI, OpenLoop, SelfTuning
from fallow.policies.deadline.pacing import Pacing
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
from fallow.sim.deadline import SteppedProgram, follow_reference, pace
from fallow.sim.generator import stream

# As they identified them, with the cap in percent.
BLAST, WRF = FirstOrder(0.32, 6.38), FirstOrder(0.13, 1.28)
_MODELS = {"BLAST": BLAST, "WRF": WRF}
_CYCLES, _SHOWN_CYCLES, _DISTURBED_FROM = 200, 60, 30
# The reference is the speed at this cap, in percent, and the disturbance leaves this share of each percent's effect.
_WORKING_CAP, _EFFICIENCY = 40, 0.6
_GAIN_FACTORS = {"High gains": 3.0, "Placed gains": 1.0, "Low gains": 0.2}
# Their server, and 48 jobs with deadlines in 8 hours.
_CORES, _BEST_EFFORT_JOBS, _DEADLINE_JOBS, _ROUNDS, _ROUND_S = 8, 8, 4, 12, 2400
_STEPS = 500
# Table VI.
_PUBLISHED_ERRORS = {"Throttled, PI": 0.034, "Batch, best order": 0.308, "Batch, random order": 0.658}


class DeadlineJob(NamedTuple):
    length_s: float  # with a core to itself
    deadline_s: float


def reproduce(given: Given) -> Reproduction:
    return deadlines(given) + gains() + disturbance()


def _working_speed(model: FirstOrder) -> float:
    return _WORKING_CAP / model.input_for(1.0)


def gains() -> Reproduction:
    rows, panels, is_borne_out = [], [], True
    for name, model in _MODELS.items():
        placed, reference, lines, steps = FixedPI(model.a, model.b), _working_speed(model), {}, []
        for label, factor in _GAIN_FACTORS.items():
            law = FixedPI(model.a, model.b, kp=factor * placed.law.kp, ki=factor * placed.law.ki)
            speeds = follow_reference(model, law, reference, _CYCLES).speeds
            steps.append(step := measure_step(range(_CYCLES), speeds, 0, reference))
            rows.append(Row(f"{name}, {label.lower()}", OURS, (law.kp, law.ki, step.settling_s, step.overshoot)))
            lines[label] = speeds[:_SHOWN_CYCLES]
        high, good, low = (_CYCLES if step.settling_s is None else step.settling_s for step in steps)
        is_borne_out &= good < min(high, low) and steps[0].overshoot > steps[1].overshoot
        panels.append([Panel(name, range(_SHOWN_CYCLES), lines, reference)])
    columns = (
        Column("kp", "kp", "{:.4f}"),
        Column("ki", "ki", "{:.4f}"),
        Column("settling_cycles", "Cycles to settle", "{:.0f}"),
        Column("overshoot", "Overshoot", "{:.0%}"),
    )
    source = 'the slide "Evaluation - is controller accurate?"'
    evidence = f"On WRF, high, placed and low gains settle in {high:.0f}, {good:.0f} and {low:.0f} cycles."
    return Reproduction(
        [Table("A step of the reference, on the slides' models of BLAST and WRF", columns, rows)],
        [Claim("high gains oscillate, low gains are slow, and good ones do neither", source, is_borne_out, evidence)],
        ["The slides give neither gains, nor the filter's pole, nor the size of the disturbance. Those are fallow's."],
        [Plot("gains", "High, placed and low gains", lambda: draw_panels(panels, "Cycle", "Speed"))],
    )


def disturbance() -> Reproduction:
    def efficiency(cycle: int) -> float:
        return 1.0 if cycle < _DISTURBED_FROM else _EFFICIENCY

    panels, ends = [], []
    for name, model in _MODELS.items():
        reference, terms = _working_speed(model), (model.a, model.b)
        laws: dict[str, RateLaw] = {"Open loop": OpenLoop(*terms), "PI": FixedPI(*terms), "Self-tuning": SelfTuning()}
        lines = {
            label: follow_reference(model, law, reference, _SHOWN_CYCLES, efficiency).speeds
            for label, law in laws.items()
        }
        ends.append([speeds[-1] / reference for speeds in lines.values()])
        panels.append([Panel(name, range(_SHOWN_CYCLES), lines, reference)])
    open_loop, fixed, tuned = map(min, zip(*ends, strict=True))
    claim = Claim(
        "feedback makes up for a disturbance, and an open loop does not",
        'the slide "Evaluation - address disturbances?"',
        open_loop < 0.95 < fixed,
        f"When a cap loses {1 - _EFFICIENCY:.0%} of its effect, the open loop ends at {open_loop:.0%} of the reference,"
        f" the PI at {fixed:.0%} and the self-tuning law at {tuned:.0%}.",
    )
    title = f"A disturbance from cycle {_DISTURBED_FROM}"
    return Reproduction([], [claim], [], [Plot("disturbance", title, lambda: draw_panels(panels, "Cycle", "Speed"))])


def batch_errors(jobs: Sequence[DeadlineJob], others: int, other_s: float, cores: int) -> list[float]:
    """The jobs' mean error in each order of a queue that they share with `others` best-effort jobs of `other_s`."""
    errors = []
    for places in permutations(range(len(jobs) + others), len(jobs)):
        by_place, free_s, error = dict(zip(places, jobs, strict=True)), [0.0] * cores, 0.0
        for place in range(max(places) + 1):
            job = by_place.get(place)
            end_s = free_s[0] + (job.length_s if job else other_s)
            heapq.heapreplace(free_s, end_s)
            error += abs(end_s - job.deadline_s) / job.deadline_s if job else 0.0
        errors.append(error / len(jobs))
    return errors


def _paced_error(job: DeadlineJob, law: RateLaw, seed: int) -> float:
    # With no cap, a job gets an even share of the server. Its middle third costs half as much again.
    share = _CORES / (_BEST_EFFORT_JOBS + _DEADLINE_JOBS)
    program = SteppedProgram(
        cpu_s=job.length_s, steps=_STEPS, phases=(1, 1.5, 1), scatter=0.2, free_cores=lambda _: share
    )
    end_s = pace(program, Pacing(law, job.deadline_s, job.deadline_s, cores=1), seed=seed).end_s
    return abs(end_s - job.deadline_s) / job.deadline_s


def deadlines(given: Given, rounds: int = _ROUNDS) -> Reproduction:
    draws, fixed, tuned, orders = stream(1, "deadlines"), [], [], []
    for _ in given.each(range(rounds)):
        dues_s = [_ROUND_S * draws.uniform(0.75, 1) for _ in range(_DEADLINE_JOBS)]
        jobs = [DeadlineJob(due_s * draws.uniform(0.3, 0.6), due_s) for due_s in dues_s]
        for job in jobs:
            seed, period_s = draws.randrange(2**32), job.deadline_s / 120
            fixed.append(_paced_error(job, FixedPI(0.0, _STEPS / job.length_s, period_s=period_s), seed))
            tuned.append(_paced_error(job, SelfTuning(), seed))
        # The best-effort jobs fill the rest of the round.
        other_s = (_CORES * _ROUND_S - sum(job.length_s for job in jobs)) / _BEST_EFFORT_JOBS
        orders.append(batch_errors(jobs, _BEST_EFFORT_JOBS, other_s, _CORES))
    paced, best, at_random = fmean(fixed), fmean(map(min, orders)), fmean(map(fmean, orders))
    rows = [
        Row(name, by, [error])
        for (name, published), ours in zip(_PUBLISHED_ERRORS.items(), (paced, best, at_random), strict=True)
        for by, error in ((PUBLISHED, published), (OURS, ours))
    ]
    rows.insert(2, Row("Throttled, self-tuning", OURS, [fmean(tuned)]))
    title = f"The error at the deadline, of {len(fixed)} jobs among best-effort ones on {_CORES} cores"
    claim = Claim(
        "throttling is 9 times as accurate as the best batch order",
        "table VI",
        9 * paced <= best,
        f"The errors are {paced:.2%} and {best:.1%}.",
    )
    differences = [
        "They ran WRF in virtual machines for 8 hours. Here fallow's pacing holds simulated programs, whose caps act"
        " exactly, so its small error is no proof on real ones. fallow deadline paces those.",
        "Their reference is fixed. fallow works it out anew from the work and the time left, under either law. That"
        " leaves both too little error to test their finding that self-tuning does better than tuning by hand.",
        "The slides give no lengths or deadlines, on which the batch errors wholly depend. Here a round has 4 jobs with"
        " deadlines of 30 to 40 minutes, which need 30 to 60% of a core, and 8 best-effort jobs that fill the rest.",
        "Their best-effort jobs did 1,358 forecast hours under throttling, against 1,470 and 1,516 in batch (table VI)."
        " Throttling costs nothing in simulation, so that figure has no counterpart here.",
    ]
    table = Table(title, [Column("mean_error", "Mean error", "{:.2%}")], rows, "table VI")
    return Reproduction([table], [claim], differences)
