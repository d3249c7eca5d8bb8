"""What the driver does with shares, limits, bad nodes and long tasks, on a pretend cluster with no faults."""

import json
import random
from collections import Counter

import pytest

import fallow
from fallow.model.cluster import Fate
from support.bench import Bench, succeeds_in

GIB = 1 << 30


def starts_by_campaign(bench, since_s=0.0):
    return Counter(name for at_s, name, _, _ in bench.world.log if at_s >= since_s)


def attempts(name):
    return {task.id: task.attempts for task in fallow.tasks(name)}


@pytest.mark.parametrize("nodes, cores", [(("n1", "n2", "n3"), 4), (("n1",), 1)])
def test_campaigns_share_by_weight(home, nodes, cores):
    bench = Bench(home, nodes=nodes, cores=cores)
    bench.submit("heavy", 10_000, weight=3.0)
    bench.submit("light", 10_000)
    bench.run_for(600)
    starts = starts_by_campaign(bench)
    assert starts["heavy"] / starts["light"] == pytest.approx(3, rel=0.15)


def test_shares_are_of_time_and_not_of_tasks(home):
    bench = Bench(home, lambda order, node: (20 if order.campaign["name"] == "long" else 2, "done"))
    bench.submit("long", 10_000)
    bench.submit("short", 10_000)
    bench.run_for(900)
    starts = starts_by_campaign(bench)
    assert starts["long"] * 20 / (starts["short"] * 2) == pytest.approx(1, rel=0.25)


def test_a_higher_priority_goes_first_and_a_lower_one_does_not_starve(home):
    bench = Bench(home)
    bench.submit("urgent", 10_000, priority=2)
    bench.submit("patient", 10_000)
    bench.run_for(100)
    assert starts_by_campaign(bench)["patient"] == 0
    assert "its turn comes after urgent" in bench.status("patient").why
    bench.run_for(500)
    assert 2 <= starts_by_campaign(bench)["patient"] <= 6


def test_a_newcomer_gets_its_share_at_once_and_no_more(home):
    bench = Bench(home)
    bench.submit("old", 10_000)
    bench.run_for(300)
    bench.submit("new", 10_000)
    since_s = bench.world.now_s
    bench.run_for(200)
    starts = starts_by_campaign(bench, since_s)
    assert starts["new"] / starts["old"] == pytest.approx(1, rel=0.2)


def test_a_capped_campaign_leaves_the_other_cores_to_a_lesser_one(home):
    bench = Bench(home, succeeds_in(1), nodes=("n1",))
    bench.submit("capped", 10_000, slots=1, priority=5)
    bench.run_for(30)
    bench.submit("rest", 10_000)
    bench.run_for(100)
    assert bench.world.most_running["capped"] == 1
    assert bench.world.most_running["rest"] == 3


def test_wide_tasks_are_not_starved_by_narrow_ones(home):
    bench = Bench(home, lambda order, node: (3 + order.task % 5, "done"), nodes=("n1",))
    bench.submit("narrow", 10_000)
    bench.run_for(30)
    bench.submit("wide", 5, cores=4)
    bench.run_for(200)
    assert bench.status("wide").state == "done"


def test_slots_hold_across_bundles_and_are_all_used(home):
    bench = Bench(home, succeeds_in(2))
    bench.submit("c", 300, slots=6)
    assert bench.run_to_the_end() < 1.6 * 300 * 2 / 6
    assert bench.world.most_running["c"] == 6


def test_first_tasks_that_all_fail_pause_the_campaign(home):
    bench = Bench(home, lambda order, node: (1, "failed"))
    bench.submit("c", 5000)
    bench.run_to_the_end()
    status = bench.status("c")
    assert (status.state, status.paused_by) == ("paused", "fallow")
    assert "tasks all failed: exit code 1" in status.why
    assert len(bench.world.log) < 60 and not bench.world.live_jobs()


def test_resuming_a_campaign_that_paused_itself_takes_it_to_the_end(home):
    bench = Bench(home, lambda order, node: (1, "failed"))
    bench.submit("c", 150)
    bench.run_to_the_end()
    bench.ask("resume", "c")
    bench.run_to_the_end()
    assert bench.status("c").tasks.failed == 150
    assert set(attempts("c").values()) == {1}


@pytest.mark.parametrize("good_s", [1, 200])
def test_a_node_where_every_task_fails_is_avoided_and_costs_no_retry(home, good_s):
    bench = Bench(home, lambda order, node: (0, "failed") if node == "n1" else (good_s, "done"))
    bench.submit("c", 60)
    bench.run_to_the_end()
    status = bench.status("c")
    assert status.tasks.done == 60
    assert "node n1 is avoided" in status.notices[0]
    assert sum(node == "n1" for *_, node in bench.world.log) <= 12


def test_a_node_that_goes_bad_later_is_avoided_too(home):
    bench = Bench(home, lambda order, node: (0, "failed") if node == "n2" and order.task > 100 else (2, "done"))
    bench.submit("c", 600)
    bench.run_to_the_end()
    assert bench.status("c").tasks.done == 600


def test_scattered_failures_are_the_tasks_own_and_run_once(home):
    bench = Bench(home, lambda order, node: (2, "failed" if order.task % 5 == 0 else "done"))
    bench.submit("c", 200)
    bench.run_to_the_end()
    status = bench.status("c")
    assert (status.tasks.failed, status.notices) == (40, ())
    assert set(attempts("c").values()) == {1}


def test_a_block_of_bad_tasks_does_not_cost_the_nodes(home):
    bench = Bench(home, lambda order, node: (1, "failed" if 100 < order.task <= 200 else "done"))
    bench.submit("c", 600)
    bench.run_to_the_end()
    assert bench.status("c").tasks.failed == 100
    assert {node for _, _, task, node in bench.world.log if task > 500} == {"n1", "n2", "n3"}


def test_thirty_preemptions_in_a_row_use_no_retry_and_do_not_slow_submission(home):
    bench = Bench(home, nodes=("n1",))
    bench.submit("c", 50)
    for _ in range(30):
        while not bench.world.running:
            bench.step()
        bench.world.end_job(bench.world.live_jobs("n1")[0], Fate.PREEMPTED, "preempted")
    assert bench.world.now_s < 1000 + 30 * 15
    bench.run_to_the_end()
    status = bench.status("c")
    assert status.tasks.done == 50 and status.preemptions >= 30


def test_a_task_that_keeps_being_cut_short_is_reported_and_moves_where_allowed(home):
    bench = Bench(home, succeeds_in(100), nodes=("n1",))
    bench.add_cluster("normal")
    bench.submit("c", 1)
    for _ in range(3):
        while not bench.world.running:
            bench.step()
        bench.world.end_job(bench.world.live_jobs("n1")[0], Fate.PREEMPTED, "preempted")
    bench.step()
    assert "1 task cut short 3 times or more (1)" in bench.status("c").notices[0]
    bench.revise("c", fallback="normal")
    bench.ask("stop", "c")
    bench.run_for(5)
    bench.ask("resume", "c")
    bench.run_to_the_end()
    assert [(task.state, task.cluster) for task in fallow.tasks("c")] == [("done", "normal")]


def test_a_task_cut_by_its_bundles_time_gets_a_longer_one(home):
    bench = Bench(home, succeeds_in(200), settings={"bundle_time": "2m"})
    bench.submit("c", 1)
    bench.run_to_the_end()
    lengths_s = [job.launch.request.time_s for job in bench.world.jobs if job.runner]
    assert lengths_s[0] == 120 and lengths_s[1] >= 240
    assert attempts("c") == {1: 2} and bench.status("c").tasks.done == 1


def test_a_task_longer_than_any_job_fails_with_that_reason(home):
    bench = Bench(home, succeeds_in(10_000), max_time_s=300.0)
    bench.submit("c", 1)
    bench.run_to_the_end()
    assert bench.status("c").failures[0].cause == "longer than the longest job allowed (5m)"


def test_a_generous_limit_does_not_bar_short_tasks_from_short_jobs(home):
    bench = Bench(home, max_time_s=60.0)
    bench.submit("c", 300, time_s=6 * 3600.0)
    bench.run_to_the_end()
    assert bench.status("c").tasks.done == 300
    assert set(attempts("c").values()) == {1}, "a task was started that could not end in its bundle's time"


def test_long_tasks_go_first_so_that_there_is_no_tail(home):
    draw = random.Random(1)
    lengths_s = [min(300, round(draw.lognormvariate(2, 1.3)) + 1) for _ in range(400)]
    bench = Bench(home, lambda order, node: (lengths_s[order.task - 1], "done"))
    bench.submit("c", 400, [length_s * draw.lognormvariate(0, 0.3) for length_s in lengths_s])
    assert bench.run_to_the_end(0.25) < 1.1 * max(sum(lengths_s) / 12, max(lengths_s))


def test_tasks_stuck_behind_long_ones_move_to_idle_cores(home):
    bench = Bench(home, lambda order, node: (0.1 if order.task <= 300 else 100, "done"))
    bench.submit("c", 312)
    assert bench.run_to_the_end(0.1) < 150


def test_a_bundle_behind_a_long_task_still_fills_its_free_cores(home):
    bench = Bench(home, lambda order, node: (1000 if order.task == 9 else 0.1, "done"), nodes=("n1",))
    bench.submit("a", 4000)
    bench.run_for(3, step_s=0.1)
    bench.revise("a", slots=1)
    bench.ask("resume", "a")
    bench.run_for(30)
    bench.submit("b", 3)
    bench.run_for(5)
    assert bench.status("b").state == "done"


def needs_four_times(order, node):
    return (2, "memory") if order.task % 100 == 0 and order.memory_bytes < 4 * GIB else (2, "done")


def test_memory_doubles_up_to_the_ceiling_and_no_other_task_runs_twice(home):
    bench = Bench(home, needs_four_times)
    bench.submit("c", 300, memory_bytes=GIB, max_memory_bytes=8 * GIB)
    bench.run_to_the_end()
    assert bench.status("c").tasks.done == 300
    assert {task: count for task, count in attempts("c").items() if count != 1} == {100: 3, 200: 3, 300: 3}


@pytest.mark.parametrize("limit_s, hints", [(60, 0), (3600, 1)])
def test_a_time_limit_is_suggested_only_if_the_given_one_does_not_fit(home, limit_s, hints):
    bench = Bench(home)
    bench.submit("c", 10, time_s=limit_s)
    bench.run_to_the_end()
    assert sum("--time 1m would do" in it for it in bench.status("c").suggestions) == hints


def test_at_the_ceiling_a_task_fails_as_out_of_memory_and_a_retry_takes_more(home):
    bench = Bench(home, needs_four_times)
    bench.submit("c", 100, memory_bytes=GIB, max_memory_bytes=2 * GIB)
    bench.run_to_the_end()
    status = bench.status("c")
    assert status.failures[0].cause == "out of memory (limit 2.15GB)"
    assert "retry with --max-memory" in status.suggestions[0]
    bench.revise("c", memory_bytes=4 * GIB, max_memory_bytes=4 * GIB)
    bench.ask("retry", "c")
    bench.run_to_the_end()
    assert bench.status("c").state == "done"


def test_when_the_scheduler_kills_a_job_for_memory_only_the_culprit_fails(home):
    bench = Bench(home)
    bench.submit("c", 8, memory_bytes=GIB)
    bench.step()
    while bench.driver.has_work:
        bench.step()
        for job in bench.world.live_jobs():
            if job.runner and any(order.task == 2 for order, _, _ in job.runner.running.values()):
                bench.world.end_job(job, Fate.OUT_OF_MEMORY)
    assert [(task.id, task.cause) for task in fallow.tasks("c", "failed")] == [(2, "out of memory")]
    assert bench.status("c").tasks.done == 7


def test_the_cap_on_core_hours_pauses_the_campaign(home):
    bench = Bench(home, succeeds_in(10))
    bench.submit("c", 10_000, max_core_s=1800.0)
    bench.run_to_the_end()
    status = bench.status("c")
    assert status.state == "paused" and "cap of 0.5 core-hours" in status.why
    assert status.core_hours == pytest.approx(0.5, rel=0.15)


def test_a_freed_core_is_taken_between_two_cycles(home):
    bench = Bench(home, succeeds_in(500), settings={"cycle": "60s"})
    bench.world.busy_cores = dict.fromkeys(bench.world.nodes, 4)
    bench.submit("c", 100)
    bench.run_for(10)
    assert "in the queue for idle cores" in bench.status("c").why
    bench.world.busy_cores["n2"] = 3
    bench.run_for(3)
    assert len(bench.world.running) == 1


def test_the_queue_grows_with_the_cores_that_come_free_and_shrinks_again(home):
    bench = Bench(home, succeeds_in(5000), nodes=tuple(f"n{number}" for number in range(12)), max_time_s=86400.0)
    world = bench.world
    world.busy_cores = dict.fromkeys(world.nodes, 4)
    bench.submit("c", 1000)

    def cores_waiting():
        return sum(job.launch.request.cores for job in world.live_jobs() if job.runner is None)

    bench.run_for(15)
    assert cores_waiting() == 1
    for node in world.nodes[:10]:
        world.busy_cores[node] = 0
        bench.run_for(10)
    bench.run_for(8)
    assert cores_waiting() >= 4


def test_no_sleeping_node_is_woken(home):
    bench = Bench(home)
    bench.world.asleep = {"n3"}
    bench.submit("c", 200)
    bench.run_to_the_end()
    assert {node for *_, node in bench.world.log} == {"n1", "n2"}


def test_refusals_slow_submission_down_and_leave_no_folders(home):
    bench = Bench(home, settings={"cycle": "30s"})
    bench.world.spells["limit"] = float("inf")
    bench.submit("c", 100)
    bench.run_for(86_400, step_s=30)
    assert bench.world.calls["submit"] < 120
    assert len(bench.world.files.folders) <= 3
    assert "QOSMaxSubmitJobPerUserLimit" in bench.status("c").why


def test_the_sites_ceilings_beat_the_users_settings(home):
    bench = Bench(home, settings={"cycle": "1s", "max_waiting_jobs": 50}, nodes=tuple("abcdefgh"))
    bench.site_file.write_text('[limits]\nmax_running_tasks = 9\nmax_waiting_jobs = 2\nmin_poll_period = "20s"\n')
    bench.submit("a", 5000, slots=20)
    bench.submit("b", 5000)
    for _ in range(600):
        bench.step()
        assert sum(job.runner is None for job in bench.world.live_jobs()) <= 2
    assert bench.world.most_running["*"] == 9
    assert bench.world.calls["poll"] <= 600 / 20 + 1


def test_the_stop_switch_halts_everything_and_shows_the_message(home):
    bench = Bench(home, succeeds_in(1000))
    bench.submit("c", 100)
    bench.run_for(20)
    bench.site_file.write_text('[limits]\nstop = "File server repair until noon"\n')
    bench.run_for(10)
    assert not bench.world.running and not bench.world.live_jobs()
    assert "File server repair until noon" in bench.status("c").why
    bench.site_file.write_text("[limits]\nstop = false\n")
    bench.run_for(10)
    assert len(bench.world.running) == 12


def test_a_site_file_in_the_middle_of_an_edit_changes_nothing(home):
    bench = Bench(home)
    bench.site_file.write_text("[limits]\nmax_running_tasks = 2\n")
    bench.submit("c", 100)
    bench.run_for(20)
    bench.site_file.write_text("[limits]\nmax_running_ta")
    bench.run_for(20)
    assert bench.world.most_running["*"] == len(bench.world.running) == 2


def test_scheduler_calls_per_minute_stay_low_under_churn(home):
    bench = Bench(home, succeeds_in(0.5), settings={"cycle": "30s"}, chances={"preemption": 0.02})
    bench.submit("c", 1_000_000)
    bench.run_for(1200, step_s=2)
    assert bench.world.calls["poll"] / 20 <= 2 * 1.25 + 0.25


def test_ticks_alone_keep_the_cores_busy(home):
    bench = Bench(home, succeeds_in(10))
    bench.submit("c", 1500)
    ticks = 0
    while bench.tick():
        ticks += 1
        for _ in range(60):
            bench.world.advance(1)
    assert ticks <= 1500 * 10 / 12 / 60 + 5
    assert bench.status("c").tasks.done == 1500
    assert len(list((home / "campaigns" / "c").iterdir())) < 8


def test_a_cycle_saves_no_more_for_a_large_campaign_than_for_a_small_one(home, monkeypatch):
    def bytes_saved(folder, count):
        monkeypatch.setenv("FALLOW_HOME", str(folder))
        bench = Bench(folder)
        bench.submit("c", count, [1.0 + task % 7 for task in range(count)])
        bench.run_for(10)
        (journal,) = (folder / "driver").glob("journal.*")
        before = journal.stat().st_size
        bench.run_for(50)
        return journal.stat().st_size - before

    assert bytes_saved(home / "large", 102_400) < 1.5 * bytes_saved(home / "small", 1024)


@pytest.mark.parametrize("victim", ["campaigns/c/results.*", "driver/journal.*"])
def test_zeros_in_a_file_are_named_and_the_sound_results_are_kept(home, victim):
    bench = Bench(home, succeeds_in(1))
    bench.submit("c", 2000)
    bench.run_for(100)
    done_before = bench.status("c").tasks.done
    (path,) = home.glob(victim)
    data = path.read_bytes()
    path.write_bytes(data[:-20_000] + bytes(8192) + data[-20_000 + 8192 : -10])
    bench.driver = None
    bench.world.succeeded.clear()
    for job in bench.world.live_jobs():
        bench.world.end_job(job, Fate.NODE_FAILED)
    starts_before = len(bench.world.log)
    bench.run_to_the_end()
    status = bench.status("c")
    assert status.tasks.done == 2000 and str(path.parent) in status.notices[0]
    assert len(bench.world.log) - starts_before < 2000 - done_before + 100
    assert {task.exit_code for task in fallow.tasks("c")} == {0}


def test_a_users_controller_runs_and_keeps_its_memory_across_drivers(home, tmp_path):
    (tmp_path / "mine.py").write_text(
        "from dataclasses import dataclass\n"
        "from fallow.harvest import BundleRequest, HarvestDecision\n"
        "@dataclass\n"
        "class OneJobPerTask:\n"
        "    cycles: int = 0\n"
        "    def step(self, seen):\n"
        "        self.cycles += 1\n"
        "        request = BundleRequest(cores=1, time_s=600, most_tasks=1, count=2 * bool(seen.demands))\n"
        "        return HarvestDecision(submit=[request], reason=f'cycle {self.cycles}')\n"
    )
    bench = Bench(home, settings={"controller": f"{tmp_path}/mine.py:OneJobPerTask"})
    bench.submit("c", 10)
    bench.run_for(25)
    bench.driver = None
    bench.run_to_the_end()
    assert sum(bool(job.runner and job.runner.worklist._last_serial) for job in bench.world.jobs) == 10
    assert (
        json.dumps(bench.driver.engine.clusters["big"].state.policy_memory)
        == f'{{"cycles": {bench.world.calls["poll"]}}}'
    )
