"""What real schedulers add to the textbook ones: delays, and their own ways of backfilling."""

import json
from itertools import combinations

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from fallow.simulation import simulate
from simulation.support import refusal, starts, swf, write

ALL = {"submission": "1s", "start": "2s", "cleanup": "4s"}


def delayed(log, delays, **sections):
    return {"workload": {"file": log}, "delays": delays, **sections}


@pytest.mark.parametrize(
    ("delays", "expected"),
    [
        ({}, [1, 11]),
        ({"submission": "3s"}, [4, 14]),
        ({"start": "3s"}, [4, 17]),
        ({"cleanup": "3s"}, [1, 14]),
        ({"pass": "4s"}, [4, 16]),
        ({"preemption": "3s"}, [1, 11]),
        (ALL | {"pass": "5s"}, [7, 27]),
    ],
)
def test_each_delay_comes_where_it_should(delays, expected):
    outcome = simulate(delayed(swf(1, (1, 1, 10, 10), (2, 1, 10, 10)), delays))

    assert [(run.start_s, run.end_s) for run in outcome.schedule.runs] == [(it, it + 10) for it in expected]
    assert outcome.result["mean_wait_s"] == (expected[0] - 1 + expected[1] - 2) / 2
    assert outcome.result["timed_out_jobs"] == 0


def harvested(log, delays=None, **harvest):
    campaign = [{"tasks": "endless", "duration": "5s"}]
    return delayed(log, delays or {}, harvest={"controller": "fill", "cycle": "1s", **harvest}, campaign=campaign)


def test_only_a_job_that_preempts_waits_for_it():
    assert starts(harvested(swf(2, (0, 1, 50, 50), (20, 1, 10, 10), (21, 1, 5, 5)), {"preemption": "3s"})) == [
        0,
        23,
        33,
    ]


def test_bundles_behind_the_queue_leave_the_cores_of_a_waiting_job_idle():
    log = swf(2, (0, 1, 100, 100), (0, 2, 10, 10))

    assert simulate(harvested(log)).result["harvest"]["tasks_done"] == 19
    assert simulate(harvested(log, behind_queue=True)).result["harvest"]["tasks_done"] == 0


def test_parallel_tasks_have_the_same_delays():
    jobs = [{"id": n, "subtime": n, "res": 2, "profile": "p", "walltime": 30} for n in (1, 2, 3)]
    jobs[1]["walltime"] = 8
    profiles = {"p": {"type": "parallel_homogeneous", "cpu": 1e10, "com": 1}}
    cluster = '<cluster id="c" prefix="n" suffix="" radical="0-1" speed="1Gf" bw="1GBps" lat="0s"/>'
    platform = {"file": write("p.xml", f'<platform version="4.1">{cluster}</platform>')}
    log = write("w.json", json.dumps({"nb_res": 2, "jobs": jobs, "profiles": profiles}))

    outcome = simulate(delayed(log, ALL, platform=platform))

    assert [(run.start_s, run.end_s) for run in outcome.schedule.runs] == [(4, 14), (20, 28), (34, 44)]
    assert outcome.result["timed_out_jobs"] == 1


@settings(max_examples=60, suppress_health_check=list(HealthCheck))
@given(
    st.lists(
        st.tuples(st.integers(0, 40), st.integers(1, 4), st.integers(1, 20), st.integers(1, 25)),
        min_size=1,
        max_size=12,
    ),
    st.sampled_from(["fcfs", "easy", "conservative", "batsched-conservative", "batch", "slurm", "oar"]),
    st.fixed_dictionaries({key: st.sampled_from(["0s", "0.1s", "3s"]) for key in (*ALL, "pass")}),
    st.integers(0, 60),
)
def test_any_policy_keeps_the_rules_under_delays_and_a_failure(jobs, policy, delays, failure_s):
    jobs.sort()
    failure = [{"at": f"{failure_s}s", "length": "7s", "nodes": 1}]

    runs = simulate(delayed(swf(4, *jobs), delays, scheduler={"policy": policy}, failure=failure)).schedule.runs

    last = {int(run.job.id): run for run in runs if not run.lost_attempt}
    for number, (submit_s, _, run_s, requested_s) in enumerate(jobs, start=1):
        assert last[number].start_s >= submit_s == last[number].job.submit_s
        assert last[number].end_s - last[number].start_s == pytest.approx(min(run_s, requested_s))
    for one, other in combinations(runs, 2):
        assert one.end_s <= other.start_s or other.end_s <= one.start_s or not one.cores & other.cores


def test_delays_are_refused_where_they_are_not_simulated():
    log = swf(1, (0, 1, 10, 10))

    assert "not simulated with energy" in refusal(delayed(log, ALL, power={}))
    assert "not simulated with a replay" in refusal(delayed(log, ALL, scheduler={"policy": "recorded"}))


def test_slurm_backfills_once_a_period_and_keeps_whole_nodes_for_a_waiting_job():
    # Job 2 is planned on both nodes from 200 s. Job 3 ends in time; job 4 would fit beside it, but shares a node.
    log = swf(8, (0, 5, 200, 200), (1, 6, 10, 10), (2, 1, 10, 10), (3, 1, 10, 500))

    def under(policy):
        return starts(log, {"scheduler.policy": policy, "platform.cores_per_node": 4})

    assert under("slurm") == [0, 200, 30, 200]
    assert under("easy") == [0, 200, 2, 3]


@pytest.mark.parametrize(("other_end_s", "start_s"), [(140, 30), (150, 110)])
def test_slurm_plans_a_waiting_job_after_ends_that_lie_close_together(other_end_s, start_s):
    # Job 3 could start at 100 s. Only if it is planned for 140 s is there time before it for job 4.
    log = swf(4, (0, 2, other_end_s, other_end_s), (0, 1, 100, 100), (1, 2, 10, 10), (2, 1, 70, 70))

    assert starts(log, {"scheduler.policy": "slurm"})[3] == start_s


def test_slurm_puts_a_job_on_the_fullest_node_that_holds_it():
    log = swf(8, (0, 1, 50, 50), (1, 4, 5, 5), (10, 4, 50, 50), (11, 2, 5, 5), (70, 6, 5, 5))

    runs = simulate(log, {"scheduler.policy": "slurm", "platform.cores_per_node": 4}).schedule.runs

    assert {run.job.id: list(run.cores) for run in runs} == {
        "1": [0],
        "2": [4, 5, 6, 7],
        "3": [4, 5, 6, 7],
        "4": [1, 2],
        "5": [0, 1, 2, 3, 4, 5],
    }


def test_oar_plans_a_gap_after_each_job_and_particular_cores():
    # Job 2 is planned on cores 0 to 2 from 160 s, so job 3 takes core 3. Job 4 would end, with its gap, at 163 s.
    log = swf(4, (0, 2, 100, 100), (1, 3, 10, 10), (2, 1, 300, 300), (3, 1, 10, 100))

    outcome = simulate(log, {"scheduler.policy": "oar"})

    assert {run.job.id: (run.start_s, list(run.cores)) for run in outcome.schedule.runs} == {
        "1": (0, [0, 1]),
        "2": (100, [0, 1, 2]),
        "3": (2, [3]),
        "4": (110, [0]),
    }
