from math import inf

import pytest

from fallow.scheduling import Decision, Scheduler
from fallow.simulation import prepare, simulate
from simulation.support import refusal, starts, swf, write

# The second job waits for three cores. The third is long, and fits the core that it leaves spare.
SPARE_CORE = ((0, 2, 100, 100), (1, 3, 10, 10), (2, 1, 500, 500), (3, 4, 10, 10))


@pytest.mark.parametrize(
    ("policy", "expected"),
    [
        ("fcfs", [0, 100, 100, 600]),
        ("easy", [0, 100, 2, 502]),
        ("batsched-easy", [0, 100, 2, 502]),
        ("batsched-easy-fast", [0, 100, 100, 600]),
        ("conservative", [0, 100, 2, 502]),
        ("batch", [0, 100, 100, 600]),
    ],
)
def test_who_lends_the_spare_core(policy, expected):
    assert starts(swf(4, *SPARE_CORE), {"scheduler.policy": policy}) == expected


@pytest.mark.parametrize("policy", ["easy", "batsched-easy", "batsched-easy-fast", "conservative"])
def test_a_job_that_ends_just_at_the_shadow_time_backfills_at_a_fractional_time(policy):
    log = swf(2, (4.1, 1, 60, 60), (4.1, 2, 60, 60), (4.1, 1, 60, 60))

    assert starts(log, {"scheduler.policy": policy}) == pytest.approx([4.1, 64.1, 4.1])


def test_only_conservative_protects_the_second_waiting_job():
    log = swf(4, (0, 2, 100, 100), (1, 3, 10, 10), (2, 4, 10, 10), (3, 1, 500, 500))

    assert starts(log) == [0, 100, 503, 3]
    assert starts(log, {"scheduler.policy": "conservative"}) == [0, 100, 110, 120]


@pytest.mark.parametrize(
    ("section", "expected"),
    [
        ({}, [0, 100, 130, 140]),
        ({"order": "shortest"}, [0, 130, 100, 110]),
        ({"order": "longest"}, [0, 100, 150, 130]),
        ({"order": "priority", "priorities": {"2": 1}}, [0, 130, 100, 110]),
        # Job 2 has waited 20 s longer than job 3 and 80 s longer than job 4; their queue is worth 50 s.
        ({"order": "priority", "priorities": {"2": 1}, "ageing": "50s"}, [0, 110, 100, 140]),
    ],
)
def test_queue_orders(section, expected):
    log = swf(1, (0, 1, 100, 100, 1), (10, 1, 30, 30, 1), (30, 1, 10, 10, 2), (90, 1, 20, 20, 2))

    assert starts(log, {"scheduler": section}) == expected


def test_a_batch_waits_for_the_end_of_the_last_one_or_for_its_period():
    log = swf(4, (0, 1, 100, 100), (10, 1, 50, 50), (70, 1, 10, 10), (110, 1, 10, 10))

    assert starts(log, {"scheduler.policy": "batch"}) == [0, 100, 100, 150]
    assert starts(log, {"scheduler.policy": "batch", "scheduler.period": "1m"}) == [0, 60, 120, 120]


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"scheduler.policy": "fcfs"}, {"2": 100, "3": 110}),
        ({"scheduler.policy": "easy"}, {"2": 100, "3": 110}),
        ({"scheduler.policy": "batch"}, {"2": 100, "3": 110}),
        ({"scheduler.policy": "batch", "scheduler.period": "5m"}, {"2": 300, "3": 310}),
    ],
)
def test_the_gantt_view_goes_by_requested_times(settings, expected):
    simulation = prepare(swf(2, (0, 1, 20, 100), (1, 2, 5, 10), (2, 1, 5, 200)), settings)

    simulation.run(until_s=10)

    assert {job.id: start_s for job, start_s in simulation.expected_starts().items()} == expected


def test_timed_events_follow_the_normal_jobs_of_their_instant():
    simulation = prepare(swf(4, (0, 3, 20, 20), (10, 1, 20, 20)), {"platform.cores_per_node": 2})
    seen = []
    simulation.every(10, lambda: seen.append((simulation.now_s, simulation.idle_cores_by_node())))

    simulation.run(until_s=40)

    assert seen == [(0, {1: 1}), (10, {}), (20, {0: 2, 1: 1}), (30, {0: 2, 1: 2}), (40, {0: 2, 1: 2})]


def test_a_failure_kills_the_jobs_on_its_node_and_queues_them_again():
    log, failure = swf(2, (0, 1, 100, 100), (0, 1, 100, 100)), {"at": "30s", "length": "20s", "nodes": "1"}

    outcome = simulate(log, {"failure": [failure]})
    unqueued = simulate(log, {"failure": [failure | {"requeue": False}]})

    assert [(r.job.id, r.start_s, r.end_s) for r in outcome.schedule.runs] == [
        ("2", 0, 30),
        ("1", 0, 100),
        ("2", 50, 150),
    ]
    assert (outcome.result["jobs"], outcome.result["outages"]["lost_core_s"], outcome.result["unusable_core_s"]) == (
        2,
        30,
        20,
    )
    assert [(r.job.id, r.state) for r in unqueued.schedule.runs] == [
        ("2", "COMPLETED_KILLED"),
        ("1", "COMPLETED_SUCCESSFULLY"),
    ]
    assert unqueued.result["outages"] == {"failures": 1, "requeues": 0, "lost_core_s": 30}


@pytest.mark.parametrize("policy", ["easy", "conservative", "batsched-easy", "batsched-easy-fast", "batch"])
def test_a_job_that_needs_a_dead_node_is_skipped_and_holds_up_nobody(policy):
    settings = {"scheduler.policy": policy, "failure": [{"at": "0s", "nodes": 1}]}

    result = simulate(swf(2, (5, 2, 10, 10), (6, 1, 10, 10)), settings).result

    assert (result["jobs"], result["max_wait_s"], result["skipped"]) == (
        1,
        0,
        {"waiting for nodes that never came back": 1},
    )


def test_schedulers_do_not_know_when_a_repair_will_come():
    simulation = prepare(swf(2, (5, 2, 10, 10)), {"failure": [{"at": "0s", "length": "50s", "nodes": 1}]})

    simulation.run(until_s=10)

    assert list(simulation.expected_starts().values()) == [inf]


@pytest.mark.parametrize("policy", ["easy", "conservative", "batsched-easy"])
def test_only_jobs_that_end_in_time_use_reserved_nodes(policy):
    settings = {"scheduler.policy": policy, "reservation": [{"at": "50s", "length": "50s"}]}

    assert starts(swf(2, (0, 1, 10, 60), (0, 1, 10, 50)), settings) == [100, 0]


def test_outages_count_up_to_the_windows_end_after_the_last_job():
    settings = {"workload.length": "100s", "reservation": [{"at": "50s", "length": "1h"}]}

    result = simulate(swf(1, (0, 1, 10, 10)), settings).result

    assert (result["holes"]["idle_core_s"], result["unusable_core_s"]) == (40, 50)


def own(body):
    source = f"from fallow.scheduling import *\nclass Mine:\n    def step(self, seen):\n        {body}\n"
    return {"scheduler.policy": write("mine.py", source) + ":Mine"}


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (
            "return Decision([Placed(j, [0]) for j in seen.waiting])",
            "at 7 s the scheduler started job 2 on core 0, which is busy with job 1",
        ),
        ("raise SystemExit(0)", "mine.py:4: at 0 s: SystemExit: 0"),
        ("return Decision([Placed(j, [5]) for j in seen.waiting])", "job 1 on core 5, which does not exist"),
        ("return Decision([Placed(j, [0, 1]) for j in seen.waiting])", "gave job 1 2 cores, but it needs 1"),
        ("return Decision(seen.waiting)", "at 9 s the scheduler started job 3, which needs 1 core, with only 0 free"),
        (
            "return Decision([Job('3', 0, 1, 1, '', '', 0)])",
            "at 0 s the scheduler started job 3 too early: it is submitted at 9 s",
        ),
        ("return Decision([*seen.waiting] * 2)", "started job 1 though it is already running"),
        ("return Decision()", "left 3 jobs waiting for ever, job 1 first"),
        ("return Decision(wake_s=seen.now_s + 1)", "left 3 jobs waiting for ever"),
        ("return Decision(wake_s=seen.now_s)", "asked to be woken at 0"),
        ("return None", "returned None"),
        ("return Decision(['1'])", "tried to start '1', not a job"),
        ("return seen.waiting[0].run_s", "mine.py:4: at 0 s: AttributeError"),
        ("return seen.waiting.pop()", "mine.py:4: at 0 s: AttributeError"),
    ],
)
def test_a_broken_rule_is_reported_with_the_time_and_the_job(body, message):
    text = refusal(swf(2, (0, 1, 50, 50), (7, 1, 50, 50), (9, 1, 50, 50)), own(body))

    assert message in text
    assert "mine.py" in text


def test_a_scheduler_object_may_ask_to_be_woken():
    class Late(Scheduler):
        def step(self, seen):
            return Decision(seen.waiting) if seen.now_s >= 60 else Decision(wake_s=60)

    assert simulate(swf(2, (0, 1, 5, 5), (0, 1, 5, 5)), scheduler=Late()).result["mean_wait_s"] == 60
