"""The pacing of simulated programs, and the paper's loop."""

import pytest

from fallow.api.reproducing.park import BLAST, WRF
from fallow.model.deadline import DeadlineObservation, Mode
from fallow.model.errors import InputError
from fallow.policies.deadline.laws import FixedPI, SelfTuning
from fallow.policies.deadline.milestone import EarlierRun, estimate_total
from fallow.policies.deadline.pacing import Pacing
from fallow.policies.deadline.sharing import Claim, divide
from fallow.sim.deadline import SteppedProgram, pace

PROGRAMS = {
    "steady": SteppedProgram(cpu_s=12),
    "tiny": SteppedProgram(cpu_s=0.3),
    "tight": SteppedProgram(cpu_s=36),
    "phases": SteppedProgram(cpu_s=16, phases=(1, 4, 0.5, 2)),
    "slow at the end": SteppedProgram(cpu_s=20, phases=(1, 1, 4)),
    "fast at the end": SteppedProgram(cpu_s=16, phases=(1,) * 19 + (0.1,)),
    "uneven steps": SteppedProgram(cpu_s=14, scatter=1),
    "ten steps": SteppedProgram(cpu_s=12, steps=10, scatter=0.1),
    "buffered in blocks": SteppedProgram(cpu_s=12, reading=lambda done: float(done // 455 * 455)),
    "batches in bursts": SteppedProgram(
        cpu_s=11, steps=3000, reading=lambda done: float(max(0, (done // 166 - 1) * 166 + min(166, done % 166 * 30)))
    ),
    "resumed at 60%": SteppedProgram(cpu_s=12, reading=lambda done: 600 + 0.4 * done if done > 1 else 600.0),
    "a free first 70%": SteppedProgram(cpu_s=12, phases=(1e-5,) * 7 + (1,) * 3),
    "a free first 10%": SteppedProgram(cpu_s=30, phases=(1e-5,) + (1,) * 9),
    "a cheap first 70%": SteppedProgram(cpu_s=12, phases=(1e-3,) * 7 + (1,) * 3),
    "a free middle": SteppedProgram(cpu_s=12, phases=(1,) + (1e-5,) * 7 + (1,) * 2),
    "three steps": SteppedProgram(cpu_s=12, steps=3),
    "slow to start": SteppedProgram(cpu_s=10, start_up_cpu_s=6),
    "a hog from midway": SteppedProgram(cpu_s=22, free_cores=lambda now_s: 1 if now_s < 20 else 0.5),
    "threads after a while": SteppedProgram(cpu_s=100, free_cores=lambda now_s: 1 if now_s < 2 else 8),
}


def pacing(aim_s=40, law=None, **more):
    return Pacing(law or SelfTuning(), aim_s, 40, cores=8, **more)


def modes(run):
    return [decision.mode for _, decision in run.steps]


@pytest.mark.parametrize("actuator_gain", [0.8, 1.0, 1.3])
@pytest.mark.parametrize("name", PROGRAMS)
def test_a_program_ends_within_a_hundredth_of_its_deadline(name, actuator_gain):
    assert pace(PROGRAMS[name], pacing(), actuator_gain=actuator_gain).end_s == pytest.approx(40, rel=0.01)


@pytest.mark.parametrize(("reserve", "share"), [(0, 0.5), (1.2, 0.6)])
def test_the_work_is_spread_over_the_whole_time(reserve, share):
    run = pace(PROGRAMS["steady"], pacing(reserve=reserve))

    assert next(seen.progress for seen, _ in run.steps if seen.now_s >= 20) / 1000 == pytest.approx(share, abs=0.03)


def test_the_reserve_saves_a_program_whose_last_phase_is_slow():
    assert pace(PROGRAMS["slow at the end"], pacing(reserve=0)).end_s > 40.0
    assert pace(SteppedProgram(cpu_s=22, phases=(1, 1, 5)), pacing(reserve=0)).end_s > 42
    assert pace(SteppedProgram(cpu_s=22, phases=(1, 1, 5)), pacing()).end_s < 40.4


@pytest.mark.parametrize(("steps", "sleep_s"), [(10, 0.7), (40, 0.25), (100, 0.05)])
def test_a_script_that_sleeps_on_while_it_is_stopped_ends_on_time(steps, sleep_s):
    paced, tick_s = pacing(), 0.001
    now_s = cpu_s = free_s = 0.0
    done, wakes_s = 0, None
    while done < steps:
        decision = paced.step(DeadlineObservation(now_s, float(done), float(steps), cpu_s, free_s))
        free_s = 0.0
        for _ in range(max(1, round(decision.period_s / tick_s))):
            now_s += tick_s
            if decision.cap_cores == 0:
                continue
            free_s += tick_s
            if wakes_s is None:
                wakes_s, cpu_s = now_s + sleep_s, cpu_s + tick_s
            elif now_s >= wakes_s:
                done, wakes_s, cpu_s = done + 1, None, cpu_s + tick_s / 5
                if done == steps or done >= (decision.wake_at_progress or steps):
                    break

    assert now_s == pytest.approx(40, rel=0.01)


def test_a_margin_moves_the_end_forward():
    assert pace(PROGRAMS["phases"], pacing(aim_s=30)).end_s == pytest.approx(30, rel=0.01)


def test_each_phase_gets_a_model_of_its_own():
    paced = pacing()
    pace(SteppedProgram(cpu_s=16, phases=(1, 4, 1)), paced)

    assert 4 <= paced.gauge.moves.phases <= 6
    assert paced.law.cost_s / paced.law.loop.model.static_gain == pytest.approx(16 / 2000, rel=0.15)


def test_a_hopeless_deadline_is_told_early_with_the_true_end_and_nothing_is_held_back():
    run = pace(SteppedProgram(cpu_s=60), pacing())

    seen, decision = run.steps[modes(run).index(Mode.LATE)]
    assert seen.now_s < 3
    assert decision.expected_end_s == pytest.approx(60, rel=0.05)
    assert run.end_s == pytest.approx(60.05)


def test_a_pause_is_not_taken_for_a_hopeless_deadline():
    run = pace(SteppedProgram(cpu_s=5, free_cores=lambda now_s: 1e-4 if 10 < now_s < 13 else 1), pacing())

    assert Mode.LATE not in modes(run)


def test_a_slow_phase_is_not_taken_for_a_hopeless_deadline_unless_it_is_one():
    passing = pace(SteppedProgram(cpu_s=24, phases=(1, 3, 0.3)), pacing())
    lasting = pace(SteppedProgram(cpu_s=50, phases=(1, 6, 6)), pacing())

    assert Mode.LATE not in modes(passing)
    assert lasting.steps[modes(lasting).index(Mode.LATE)][0].now_s < 20


def test_a_silent_sensor_means_full_speed_until_it_moves_again():
    run = pace(SteppedProgram(cpu_s=18, reading=lambda done: float(200 if 200 < done < 600 else done)), pacing())

    assert {decision.cap_cores for _, decision in run.steps if decision.mode is Mode.SILENT} == {None}
    assert run.end_s == pytest.approx(40, rel=0.01)


def test_a_sensor_that_runs_backwards_means_full_speed_for_good():
    run = pace(SteppedProgram(cpu_s=10, reading=lambda done: float(done % 300)), pacing())

    after = run.steps[modes(run).index(Mode.BACKWARDS) :]
    assert {decision.cap_cores for _, decision in after} == {None}


def test_a_countdown_is_not_held_as_if_it_were_nearly_done():
    run = pace(SteppedProgram(cpu_s=10, reading=lambda done: float(1000 - done) if done else None), pacing())

    assert Mode.BACKWARDS in modes(run) and run.end_s == pytest.approx(10.05)


def test_workers_that_report_slightly_out_of_order_are_still_paced():
    run = pace(SteppedProgram(cpu_s=10, reading=lambda done: float(done ^ 7)), pacing())

    assert Mode.BACKWARDS not in modes(run)


def test_the_papers_fixed_controller_paces_a_program_too():
    run = pace(PROGRAMS["steady"], pacing(law=FixedPI(a=0.0, b=1000 / 12, period_s=0.5)))

    assert run.end_s == pytest.approx(40, rel=0.02)


@pytest.mark.parametrize("model", [BLAST, WRF])
def test_placed_gains_give_the_poles_that_were_asked_for(model):
    control = pytest.importorskip("control")
    law, z = FixedPI(model.a, model.b, c=0.3, settling_cycles=10, overshoot=0.01), control.tf("z")

    loop = control.feedback((law.kp + law.ki * z / (z - 1)) * model.b / (z - model.a), 0.7 / (z - 0.3))

    assert max(abs(loop.poles())) == pytest.approx(2.718281828 ** (-4 / 10))


def test_a_settling_time_that_the_filter_forbids_is_refused():
    with pytest.raises(InputError, match="cannot settle"):
        FixedPI(BLAST.a, BLAST.b, c=0.9, settling_cycles=5)


@pytest.mark.parametrize(
    ("runs", "size", "total"),
    [
        ([], 5, None),
        ([(None, 10), (None, 12), (None, 90)], None, 12),
        ([(None, 10)], 5, None),
        ([(10, 100)], 25, 250),
        ([(10, 130), (20, 230)], 40, 430),
        ([(10, 130), (20, 230), (30, 330)], 40, 430),
        ([(10, 100), (20, 400), (30, 900)], 60, 3600),
        ([(10, 100), (20, 400)], 1, 1),
    ],
)
def test_the_milestone_follows_from_earlier_runs(runs, size, total):
    assert estimate_total([EarlierRun(*run) for run in runs], size) == pytest.approx(total)


@pytest.mark.parametrize(
    ("claims", "cores"),
    [
        ([(10, 0.2, 0.3), (20, 0.2, 0.3)], [0.3, 0.3]),
        ([(10, 0.5, 1.0), (20, 0.3, 0.4)], [0.7, 0.3]),
        ([(20, 0.7, 1.0), (10, 0.7, 1.0)], [0.3, 0.7]),
        ([(5, None, 1.0), (20, 0.3, 0.4), (5, None, 1.0)], [0.3, 0.4, 0.3]),
    ],
)
def test_a_core_goes_to_needs_by_deadline_then_to_wishes_then_to_lost_causes(claims, cores):
    assert divide([Claim(*claim) for claim in claims], 1.0) == pytest.approx(cores)
