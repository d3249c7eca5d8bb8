"""Reported faults in dealing with a scheduler. tests/reported_faults/test_map.py names each report."""

import itertools

import pytest
from msgspec.structs import replace

import fallow
from fallow import CampaignOptions, InputError
from fallow.api.campaigns import accepting, drafting
from fallow.model.cluster import Fate, JobState, TaggedJob
from fallow.model.settings import Site
from support.bench import Bench, succeeds_in
from support.world import PretendScheduler


@pytest.fixture
def edit_listings(monkeypatch):
    """Takes a function from the scheduler's true answer to the one that it gives."""
    poll = PretendScheduler.poll
    return lambda edit: monkeypatch.setattr(PretendScheduler, "poll", lambda *arguments: edit(poll(*arguments)))


def run_until(bench, condition):
    for _ in range(200):
        if found := condition():
            return found
        bench.step()
    raise AssertionError("it never came true")


def attempts():
    return [task.attempts for task in fallow.tasks("c", "done")]


def accept(bench, monkeypatch, **options):
    monkeypatch.setattr(drafting, "open_scheduler", bench.world.open_scheduler)
    given = CampaignOptions(command="work {}", range="1-3", name="c", cluster="big", **options).checked()
    warnings = []
    accepting.accept(bench.home, given, Site(), warnings.append)
    return warnings


def test_a_job_that_is_requeued_under_its_id_gives_each_task_one_result(home):
    bench = Bench(home, succeeds_in(30), nodes=("n1",))
    bench.submit("c", 4)
    run_until(bench, lambda: len(bench.world.running) == 4)
    (job,) = bench.world.live_jobs()
    job.runner.die()
    # Back before any poll has seen it wait.
    job.state, job.node = JobState.WAITING, None
    bench.run_to_the_end()
    assert sorted(it.task for it in fallow.attempts("c") if it.outcome == "done") == [1, 2, 3, 4]
    assert attempts() == [2] * 4


def test_jobs_killed_before_their_first_line_and_amid_a_task_cost_no_retry(home):
    bench = Bench(home, succeeds_in(30), nodes=("n1",))
    bench.submit("c", 4)
    (job,) = run_until(bench, bench.world.live_jobs)
    assert job.runner is None
    bench.world.end_job(job, Fate.CANCELLED)
    run_until(bench, lambda: len(bench.world.running) == 4)
    bench.world.end_job(*bench.world.live_jobs("n1"), Fate.CANCELLED)
    bench.run_to_the_end()
    assert attempts() == [2] * 4


def test_a_task_known_to_outlast_the_longest_job_is_refused_and_nothing_is_submitted(home, monkeypatch):
    bench = Bench(home, max_time_s=1800.0)
    with pytest.raises(InputError, match=r"longer than the longest job on big \(30m\)"):
        accept(bench, monkeypatch, expect="60m")
    assert not bench.world.jobs and not fallow.statuses()


def test_no_job_is_submitted_for_tasks_that_fit_no_node_and_the_status_says_so(home):
    bench = Bench(home)
    bench.submit("c", 3, cores=5)
    bench.run_for(600, step_s=10)
    assert not bench.world.jobs and bench.status("c").why == "no node is large enough for a task"


def test_three_empty_listings_run_nothing_twice(home):
    bench = Bench(home, succeeds_in(100))
    bench.submit("c", 12)
    run_until(bench, lambda: len(bench.world.running) == 12)
    bench.world.empty_listings = 3
    bench.run_to_the_end()
    assert attempts() == [1] * 12 and not bench.world.empty_listings


def test_a_job_that_the_scheduler_forgets_at_once_frees_its_place(home):
    bench = Bench(home, succeeds_in(30), settings={"max_jobs": 1}, nodes=("n1",), chances={"no history": 1.0})
    bench.submit("c", 4)
    run_until(bench, lambda: len(bench.world.running) == 4)
    bench.world.end_job(*bench.world.live_jobs(), Fate.EXITED)
    assert bench.run_to_the_end() < 300
    assert attempts() == [2] * 4


def test_the_cap_on_jobs_holds_whatever_state_they_are_listed_in(home, edit_listings):
    states = itertools.cycle([state for state in JobState if state is not JobState.ENDED])

    def in_the_next_state(view):
        state = next(states)
        return replace(view, jobs=[it if it.state is JobState.ENDED else replace(it, state=state) for it in view.jobs])

    edit_listings(in_the_next_state)
    bench = Bench(home, settings={"max_jobs": 2})
    bench.submit("c", 1000)
    most = 0
    for _ in range(300):
        bench.step()
        most = max(most, len(bench.world.live_jobs()))
    assert most == 2


def test_an_older_job_with_the_same_id_says_nothing_of_the_new_one(home, edit_listings):
    bench = Bench(home, nodes=("n1",))
    older = TaggedJob(bench.home.tag_prefix("big") + "01d", "1", JobState.ENDED, Fate.EXITED)
    edit_listings(lambda view: replace(view, jobs=[older, *view.jobs, older]))
    bench.submit("c", 4)
    (job,) = run_until(bench, bench.world.live_jobs)
    job.not_before_s = bench.world.now_s + 25
    bench.run_for(20)
    assert job.id == older.id and "1 job in the queue" in bench.status("c").why
    bench.run_to_the_end()
    assert attempts() == [1] * 4 and job.runner is not None


def test_a_memory_request_that_cannot_be_reserved_is_not_dropped_in_silence(home, edit_listings, monkeypatch):
    bench = Bench(home)
    edit_listings(lambda view: replace(view, nodes=[replace(it, memory_bytes=None) for it in view.nodes]))
    (warning,) = accept(bench, monkeypatch, memory="8GB")
    assert "--memory limits each task there but reserves nothing" in warning
