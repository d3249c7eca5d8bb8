"""How the engine places and paces a workflow, on the pretend cluster."""

import time

import pytest

import fallow
from fallow import Flow, Step
from fallow.formats.flows.fan_out import expand
from support.bench import Bench, succeeds_in
from support.flows import Disks, submit_flow


def chains(count, length, **options):
    def step(link):
        files = {"outputs": f"link{link}.{{}}"} | ({"inputs": f"link{link - 1}.{{}}"} if link else {})
        return Step(
            f"s{link}", "work {input} {output}" if link else "work {output}", range=f"1-{count}", **files, **options
        )

    return expand(Flow(list(map(step, range(length))))).recipes


@pytest.mark.parametrize(("scheduler", "kept"), [("locality", 24), ("list", 0)])
def test_the_scheduler_decides_which_files_stay_on_their_node(scheduler, kept, home, monkeypatch):
    bench, recipes = Bench(home), chains(12, 3, output_size="1GB")
    disks = Disks(bench.world, recipes, monkeypatch)
    submit_flow(bench, "flow", recipes, scheduler)
    bench.run_to_the_end()
    assert (disks.happened["kept"], len(disks.shared), len(bench.world.log)) == (kept, 36 - kept, 36)
    assert bench.world.most_running["flow"] == 12
    assert [it.partition(" stayed")[0] for it in bench.status("flow").notices] == ["24 intermediate files"][:kept]
    assert fallow.events("flow") == []


def test_a_deadline_holds_only_the_nodes_that_it_needs(home):
    bench = Bench(home, succeeds_in(60))
    submit_flow(bench, "flow", chains(24, 2, expect="60s"), deadline=time.time() + 1100)
    assert bench.run_to_the_end(step_s=2) < 1100
    assert bench.status("flow").state == "done" and bench.world.most_running["flow"] == 4


def test_a_chain_of_short_tasks_goes_on_without_the_driver(home):
    bench = Bench(home, succeeds_in(0.1))
    submit_flow(bench, "flow", chains(1, 60, expect="0.1s"))
    while len(bench.world.log) < 20:
        bench.step(0.25)
    for _ in range(20):
        bench.world.advance(0.25)
    assert [task for _, _, task, _ in bench.world.log][:30] == list(range(1, 31))


def test_each_task_gets_a_bundle_of_its_own_size_and_more_memory_if_it_runs_out(home):
    def behaviour(order, node):
        return 5, "memory" if order.task == 3 and order.memory_bytes < 4 << 30 else "done"

    bench = Bench(home, behaviour)
    steps = [Step("a", "work"), Step("b", "work", after="a", cores=4), Step("c", "work", after="b", memory="1GiB")]
    submit_flow(bench, "flow", expand(Flow(steps)).recipes, max_memory_bytes=4 << 30)
    bench.run_to_the_end()
    assert [(task.state, task.attempts) for task in fallow.tasks("flow")] == [("done", 1), ("done", 1), ("done", 3)]


def test_a_lost_journal_costs_only_the_files_that_were_on_nodes(home, monkeypatch):
    bench, recipes = Bench(home, succeeds_in(20)), chains(4, 3, output_size="1GB")
    Disks(bench.world, recipes, monkeypatch)
    submit_flow(bench, "flow", recipes)
    while bench.epoch == 0 or bench.status("flow").tasks.done < 4:
        bench.step()
    for job in bench.world.live_jobs():
        bench.world.end_job(job, None)
    for path in bench.home.driver.glob("journal.*"):
        path.unlink()
    bench.driver = None
    bench.run_to_the_end()
    assert bench.status("flow").state == "done"
    assert [task.attempts for task in fallow.tasks("flow")][:4] == [2] * 4


def test_files_that_a_leaving_runner_saved_count_though_its_receipt_is_late(home, monkeypatch):
    bench, recipes = Bench(home, succeeds_in(20)), chains(1, 2, output_size="1GB")
    disks = Disks(bench.world, recipes, monkeypatch)
    submit_flow(bench, "flow", recipes)
    while not bench.world.log:
        bench.step()
    bench.driver = None
    while not disks.happened["kept"]:
        bench.world.advance(1)
    bench.world.lateness_s = lambda: 60
    while bench.world.live_jobs():
        bench.world.advance(1)
    bench.ask("pause", "flow")
    bench.run_for(30)
    bench.ask("resume", "flow")
    bench.run_to_the_end()
    assert disks.happened["saved on leaving"] and [task for _, _, task, _ in bench.world.log] == [1, 2]
