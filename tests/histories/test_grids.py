"""One campaign over two pretend clusters, one of them behind a pretend ssh."""

import itertools
import random

import pytest

import fallow
from fallow.model.campaign import ClusterTerms
from support.bench import succeeds_in
from support.grid import GridBench

FOR_EVER_S = 1e9


def grid(home, big_s=5, far_s=5, **shared):
    return GridBench(home, {"behaviour": succeeds_in(big_s)}, {"behaviour": succeeds_in(far_s)}, **shared)


def notices(bench):
    return " ".join(bench.status("c").notices)


def test_a_short_outage_runs_nothing_twice(home):
    bench = grid(home)
    bench.submit("c", 800)
    bench.run_for(30)
    bench.unplug(60)
    bench.run_for(50)
    assert "cluster far is set aside until it answers: far cannot be reached" in notices(bench)
    started_there = len(bench.far.log)

    bench.run_to_the_end()

    bench.assert_one_result_each("c", 800)
    assert len(bench.big.log) + len(bench.far.log) == 800
    assert len(bench.far.log) > started_there + 50
    assert not notices(bench)


def test_a_cluster_that_never_comes_back_holds_up_nothing_and_is_tried_ever_more_rarely(home):
    bench = grid(home)
    bench.submit("c", 300)
    bench.run_for(30)
    bench.unplug(FOR_EVER_S)
    tries_s = []
    for _ in range(80):
        before = bench.far.calls["round trip"]
        bench.step()
        tries_s += [bench.world.now_s] * (bench.far.calls["round trip"] > before)

    bench.run_to_the_end(most_s=200)

    bench.assert_one_result_each("c", 300)
    pauses_s = [later - earlier for earlier, later in itertools.pairwise(tries_s)]
    assert len(tries_s) < 12 and pauses_s[-1] >= 30
    assert not bench.status("c").jobs


def test_its_tasks_do_not_keep_the_campaigns_slots(home):
    bench = grid(home, big_s=20, far_s=20)
    bench.big.busy_cores = dict.fromkeys(bench.big.nodes, 4)
    bench.submit("c", 12, slots=2)
    bench.run_for(15)
    bench.unplug(FOR_EVER_S)
    bench.big.busy_cores = dict.fromkeys(bench.big.nodes, 0)

    bench.run_to_the_end(most_s=300)

    assert bench.assert_one_result_each("c", 12) == {"big": 12}


@pytest.mark.parametrize(("big_s", "winner", "loser"), [(1000, "far", "big"), (100, "big", "far")])
def test_of_two_attempts_at_one_task_the_first_to_end_counts_and_the_other_is_killed(home, big_s, winner, loser):
    bench = grid(home, big_s=big_s, far_s=400)
    bench.submit("c", 3, clusters=("far",))
    bench.run_for(20)
    bench.unplug(120)
    bench.revise("c", clusters=("big", "far"))
    bench.ask("resume", "c")

    assert bench.run_to_the_end() < 450

    assert bench.assert_one_result_each("c", 3) == {winner: 3}
    assert len(getattr(bench, loser).log) == 3 and not getattr(bench, loser).succeeded
    assert [(task.cluster, task.attempts) for task in fallow.tasks("c")] == [(winner, 2)] * 3


def test_a_task_that_ended_on_both_has_one_result(home):
    bench = grid(home, big_s=30, far_s=30)
    bench.submit("c", 40)
    bench.run_for(20)
    bench.unplug(200)
    bench.run_to_the_end()
    bench.far.spells.clear()
    bench.submit("other", 1, clusters=("far",))

    bench.run_to_the_end()

    assert bench.big.succeeded & bench.far.succeeded
    assert bench.assert_one_result_each("c", 40) == {"big": 40}
    assert not bench.driver.engine.bundles


def test_alone_it_is_waited_for_however_long(home):
    bench = grid(home, far_s=600)
    bench.submit("c", 12, clusters=("far",))
    bench.run_for(20)
    bench.unplug(3000)
    bench.run_for(400, step_s=10)
    bench.driver = None

    bench.run_to_the_end(step_s=10)

    bench.assert_one_result_each("c", 12)
    assert len(bench.far.log) == 12


@pytest.mark.parametrize(("count", "good_s", "nodes"), [(4, 5, 3), (300, 5, 1), (30, 100, 8)])
def test_a_cluster_that_fails_every_task_costs_no_task(home, count, good_s, nodes):
    broken = {"behaviour": lambda order, node: (1, "failed"), "nodes": tuple(f"n{n}" for n in range(nodes))}
    bench = GridBench(home, broken, {"behaviour": succeeds_in(good_s)})
    bench.submit("c", count)
    bench.run_for(12)
    assert "cluster big is set aside, since every task failed there (exit code 1)" in notices(bench)

    bench.run_to_the_end(step_s=2)

    assert bench.assert_one_result_each("c", count) == {"far": count}


def test_a_failed_prologue_costs_no_task_even_while_the_other_cluster_is_out_of_reach(home):
    bench = GridBench(home, {"behaviour": lambda order, node: (1, "failed")}, {"behaviour": succeeds_in(5)})
    bench.unplug(200)
    bench.submit("c", 30, by_cluster={"big": ClusterTerms(prologue_id="big/1")})

    bench.run_to_the_end(step_s=2)

    assert bench.assert_one_result_each("c", 30) == {"far": 30}
    assert len(bench.big.log) < 15


def test_prologues_that_fail_everywhere_end_the_campaign(home):
    failing = {"behaviour": lambda order, node: (1, "failed")}
    bench = GridBench(home, failing, failing)
    bench.submit("c", 5, by_cluster={name: ClusterTerms(prologue_id=f"{name}/1") for name in ("big", "far")})

    bench.run_to_the_end(most_s=300)

    assert bench.status("c").tasks.failed == 5


def test_it_is_tried_again_with_growing_pauses_and_comes_back_when_mended(home):
    bench = grid(home, far_s=30)
    bench.big.behaviour = lambda order, node: (1, "failed")
    bench.submit("c", 600)
    bench.run_for(330)
    starts_s = [entry[0] for entry in bench.big.log]
    pauses_s = [later - earlier for earlier, later in itertools.pairwise(starts_s) if later - earlier > 20]
    assert len(pauses_s) == 3 and pauses_s[0] < pauses_s[1] < pauses_s[2] < 150

    bench.big.behaviour = succeeds_in(5)
    bench.run_to_the_end()

    assert bench.assert_one_result_each("c", 600)["big"] > 200
    assert not notices(bench)


def test_bad_tasks_are_not_blamed_on_clusters_for_ever(home):
    failing = {"behaviour": lambda order, node: (1, "failed")}
    bench = GridBench(home, failing, failing)
    bench.submit("few", 5)
    bench.submit("c", 5000)

    bench.run_to_the_end(most_s=300)

    assert bench.status("few").tasks.failed == 5
    assert bench.status("c").paused_by == "fallow"
    assert len(bench.big.log) + len(bench.far.log) < 500


def test_one_bad_task_among_good_ones_runs_once(home):
    mostly = {"behaviour": lambda order, node: (3, "failed" if order.task % 50 == 0 else "done")}
    bench = GridBench(home, mostly, mostly)
    bench.submit("c", 300)

    bench.run_to_the_end()

    assert [task.attempts for task in fallow.tasks("c", "failed")] == [1] * 6


def test_the_last_tasks_go_where_they_end_first(home):
    bench = grid(home, big_s=10, far_s=200)
    bench.submit("c", 540)

    bench.run_to_the_end()

    # The slow cluster's third round would begin at about 410 s, when the fast one needs less than a minute more.
    assert bench.assert_one_result_each("c", 540)["far"] == 24
    assert max(entry[0] for entry in bench.big.log) - 1000 < 480


def test_round_trips_do_not_grow_with_tasks_or_nodes(home):
    trips = []
    for nodes, run_s in ((1, 30), (25, 1)):
        behaviour = {"behaviour": succeeds_in(run_s), "nodes": tuple(f"n{n}" for n in range(nodes))}
        bench = GridBench(home / str(nodes), behaviour, behaviour)
        bench.submit("c", 100_000, clusters=("far",))
        bench.run_for(40)
        trips.append(bench.far.calls["round trip"])

    assert len(bench.far.log) > 2000
    assert trips[1] <= trips[0] + 3


def test_a_remote_sites_own_limits_and_stop_switch_hold(home):
    bench = grid(home)
    bench.far.site_text = "[limits]\nmax_running_tasks = 3\n"
    bench.submit("c", 1000)
    bench.run_for(40)
    assert bench.far.most_running["*"] == 3

    bench.far.site_text = '[limits]\nstop = "maintenance"\n'
    bench.run_for(40)

    assert "on far, its operator has stopped fallow: maintenance" in bench.status("c").why
    assert not bench.far.live_jobs() and bench.big.live_jobs()


def test_a_driver_from_cron_serves_a_remote_cluster(home):
    bench = grid(home)
    bench.submit("c", 400, clusters=("far",))
    for _ in range(12):
        if not bench.tick():
            break
        for _ in range(60):
            bench.world.advance(1)

    bench.assert_one_result_each("c", 400)


@pytest.mark.parametrize("seed", range(20))
def test_every_task_has_one_result_whatever_fails(home, seed):
    draw = random.Random(seed)
    chances = {"preemption": 0.01, "runner killed": 0.003, "down": 0.003, "reply lost": 0.05, "cut": 0.02}
    length = {"behaviour": lambda order, node: (draw.choice([1, 4, 40]), "done")}
    bench = GridBench(home, length, length, seed=seed, chances=chances, nodes=("n1", "n2"), cores=2)
    bench.submit("c", 50, slots=draw.choice([None, 3]))
    for _ in range(8):
        bench.run_for(draw.uniform(2, 40), step_s=2)
        if draw.random() < 0.4:
            bench.unplug(draw.uniform(5, 150))
        if draw.random() < 0.4:
            bench.driver = None

    bench.run_to_the_end(step_s=2)

    bench.assert_one_result_each("c", 50)
