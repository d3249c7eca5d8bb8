"""`fallow run --deadline`, in simulation and on real engines."""

import itertools
from collections import Counter

import pytest

from fallow.model.errors import InputError
from fallow.simulation import simulate
from support.user import GATED, slurm, until

HOURS_10_S = 36_000


def harvest_of(nodes, **more):
    """The campaign is 50 core-hours, so five cores for its ten hours."""
    campaign = {"name": "c", "tasks": 300, "duration": "10m", "spread": 0.3, "deadline": "10h"} | more.pop(
        "campaign", {}
    )
    run = simulate({"platform": {"nodes": nodes}, "harvest": {"cycle": "1m"}, "campaign": [campaign], **more})
    return run.result["harvest"], list(run.harvest.attempts)


def most_at_once(spans):
    changes = sorted(change for start, end in spans for change in ((start, 1), (end, -1)))
    return max(itertools.accumulate(step for _, step in changes))


def with_fallback(nodes, **more):
    return harvest_of(nodes, campaign={"fallback": True}, normal_partition={"nodes": 50, "wait": "10m"}, **more)[0]


def test_on_an_empty_cluster_it_takes_just_enough_and_ends_on_time():
    harvest, attempts = harvest_of(100)

    assert 0.9 * HOURS_10_S < harvest["deadlines"]["c"]["end_s"] <= HOURS_10_S
    assert most_at_once((it.start_s, it.end_s) for it in attempts) <= 8


def test_nothing_is_moved_while_idle_cores_will_do():
    assert with_fallback(6)["deadlines"]["c"]["normal_tasks"] == 0


def test_little_more_is_moved_than_the_idle_cores_leave_undone():
    harvest = with_fallback(3)

    figures = harvest["deadlines"]["c"]
    assert figures["end_s"] <= HOURS_10_S and harvest["tasks_done"] == 300
    assert 19 < figures["normal_core_s"] / 3600 < 23
    assert harvest["useful_core_s"] <= harvest["idle_core_s"]


def test_without_leave_nothing_is_moved_and_every_idle_core_is_used():
    figures = harvest_of(3, normal_partition={"nodes": 50})[0]["deadlines"]["c"]

    assert figures["normal_tasks"] == 0
    assert figures["end_s"] == pytest.approx(50 * 3600 / 3, rel=0.05)


@pytest.mark.parametrize("seed", [1, 2])
def test_it_ends_on_time_among_normal_jobs(seed):
    harvest = with_fallback(32, seed=seed, generator={"jobs": 300}, workload={"length": "11h"})

    assert harvest["kills"] and harvest["deadlines"]["c"]["end_s"] <= HOURS_10_S
    assert harvest["deadlines"]["c"]["normal_tasks"] < 60


@pytest.mark.parametrize(
    ("campaign", "words"), [({"tasks": "endless"}, "cannot end on time"), ({"fallback": True}, "no normal partition")]
)
def test_a_scenario_that_cannot_work_is_refused(campaign, words):
    with pytest.raises(InputError, match=words):
        harvest_of(3, campaign=campaign, workload={"length": "1d"})


@pytest.mark.parametrize("engine", ["local", pytest.param("on_slurm", marks=pytest.mark.slurm)])
def test_a_distant_deadline_runs_one_task_at_a_time_until_it_is_lifted(request, engine):
    user = request.getfixturevalue(engine)
    user.fallow("submit", GATED, "--range", "1-4", "--name", "c", "--deadline", "2d", "--expect", "1m")

    until(lambda: "1 task at once will do for its deadline" in user.json("status", "c")["why"])
    assert user.counts()["running"] == 1

    user.fallow("resume", "c", "--deadline", "none")
    until(lambda: user.counts()["running"] > 1)
    user.let_go()
    user.fallow("wait", "c")


def test_a_deadline_out_of_reach_is_reported(local):
    local.fallow("submit", "sleep 100", "--range", "1-99", "--name", "c", "--deadline", "20s", "--expect", "100s")

    until(lambda: "the deadline cannot be met" in " ".join(local.json("status", "c")["notices"]))
    assert "still to come" in local.fallow("resume", "c", "--deadline", "2001-01-01 06:00", status=2).said


@pytest.mark.slurm
def test_work_moves_to_the_normal_partition_when_idle_cores_will_not_do(on_slurm):
    on_slurm.fallow("cluster", "set", "big", "max_jobs=1")
    on_slurm.fallow("cluster", "add", "normal", "--partition", "main", "--allow-non-preemptible", "--set", "cycle=2s")
    node_cores = slurm("sinfo", "-h", "-p", "main", "-o", "%c").split()[0]
    flags = ["--name", "c", "--cores", node_cores, "--deadline", "25s", "--fallback", "normal"]

    on_slurm.fallow("run", "echo $SLURM_JOB_PARTITION >>partitions; sleep 1", "--range", "1-30", *flags)

    partitions = Counter(on_slurm.lines("partitions"))
    assert partitions["main"] and partitions["scavenger"] and on_slurm.counts()["done"] == 30
    on_slurm.assert_nothing_is_left()


def test_a_workflow_takes_no_deadline(local):
    (local.folder / "flow.toml").write_text('[[task]]\nname = "only"\nrun = "true"\n')
    local.fallow("flow", "run", "flow.toml", "--name", "f", "--cluster", "local")

    assert "only a campaign takes a deadline" in local.fallow("resume", "f", "--deadline", "1h", status=2).said
