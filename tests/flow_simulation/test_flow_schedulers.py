"""Small cases that can be worked out by hand. Links carry 100 MB/s."""

from statistics import geometric_mean

import pytest

from fallow.formats.flows.reading import read_workflow
from fallow.model.errors import InputError
from fallow.model.flow_run import FlowArrival, FlowWorld
from fallow.policies.workflow.choice import SCHEDULERS
from support.flow_graphs import MB, graph, instance, nodes, result, run, task


def fork(maker_s, size_mb, readers, reader_s):
    return graph(task("maker", maker_s, writes={"f": size_mb}), *(task(f"r{n}", reader_s, "f") for n in range(readers)))


def bag(count, time_s):
    return graph(*(task(f"t{n}", time_s) for n in range(count)))


def figures(outcome):
    return outcome["makespan_s"], outcome["moved_bytes"] / MB


@pytest.mark.parametrize("scheduler", SCHEDULERS)
class TestEveryScheduler:
    def test_a_chain_stays_on_its_node(self, scheduler):
        chain = graph(task("a", 3, "given", {"f": 500}), task("b", 4, "f", {"g": 500}), task("c", 5, "g", {"h": 9}))
        outcome = result(chain, nodes(3), scheduler)

        assert (*figures(outcome), outcome["node_s"]) == (12, 0, 36)

    def test_a_file_goes_once_to_each_other_node_and_shares_the_senders_link(self, scheduler):
        assert figures(result(fork(10, 100, 6, 100), nodes(3, 2), scheduler)) == (10 + 2 + 100, 200)

    def test_files_share_the_receivers_link(self, scheduler):
        join = graph(*(task(name, 100, writes={name: 100}) for name in "abc"), task("join", 1, "a b c"))

        assert figures(result(join, nodes(3), scheduler)) == (100 + 2 + 1, 200)

    def test_free_transfers_still_count_as_moved(self, scheduler):
        assert figures(result(fork(10, 9000, 2, 5), FlowWorld(2, 1), scheduler)) == (15, 9000)

    def test_what_was_lost_with_a_node_is_computed_again(self, scheduler):
        chain = graph(task("a", 10, writes={"f": 1}), task("b", 10, "f", {"g": 1}), task("c", 10, "g"))
        outcome = result(chain, nodes(1, startup_s=7, failures=((25, 0),)), scheduler)

        assert outcome["makespan_s"] == 25 + 7 + 30
        assert (outcome["node_failures"], outcome["lost_attempts"], outcome["recomputed_tasks"]) == (1, 1, 2)

    def test_an_elastic_platform_pays_for_start_up_and_lets_unused_nodes_go(self, scheduler):
        wide_then_narrow = graph(*bag(4, 100).tasks, task("last", 1000, after="t0 t1 t2 t3"))
        outcome = result(wide_then_narrow, nodes(50, startup_s=10), scheduler, is_elastic=True, linger_s=5)

        assert (outcome["makespan_s"], outcome["peak_nodes"]) == (1110, 4)
        assert outcome["node_s"] == 1110 + 3 * 115


def test_list_takes_the_first_task_that_fits():
    workflow = graph(task("narrow", 5), task("wide", 1, cores=2), task("filler", 5))

    assert [a.start_s for a in sorted(run(workflow, nodes(1, 2), "list").attempts)] == [0, 5, 0]


def test_heft_sends_inputs_ahead_and_fills_the_gap_before_them():
    workflow = graph(*fork(4, 100, 2, 10).tasks, task("small", 5))
    attempts = sorted(run(workflow, nodes(2), "heft").attempts)

    assert [(a.node, a.start_s) for a in attempts] == [(0, 0), (0, 4), (1, 5), (1, 0)]


def test_batch_holds_arrivals_until_the_batch_ends_or_the_period_is_over():
    arrivals = [FlowArrival(bag(1, 10)), FlowArrival(bag(1, 1), 2)]

    assert run(arrivals, nodes(2), "list").ends_s == [10, 3]
    assert run(arrivals, nodes(2), "batch").ends_s == [10, 11]
    assert run(arrivals, nodes(2), "batch", period_s=4).ends_s == [10, 5]


def test_locality_duplicates_a_producer_only_if_that_is_cheaper_than_moving_its_output():
    cheap, dear = result(fork(1, 1000, 3, 60), nodes(3), "locality"), result(fork(30, 100, 3, 60), nodes(3), "locality")

    assert (*figures(cheap), cheap["tasks"], cheap["duplicated_tasks"]) == (61, 0, 4, 2)
    assert (*figures(dear), dear["duplicated_tasks"]) == (92, 200, 0)


def test_locality_duplicates_a_whole_cheap_chain():
    workflow = graph(
        task("a", 1, writes={"f": 900}), task("b", 1, "f", {"g": 900}), task("x", 60, "g"), task("y", 60, "g")
    )

    assert figures(result(workflow, nodes(2), "locality")) == (62, 0)


def test_locality_gives_idle_nodes_work_when_estimates_are_wrong():
    world = nodes(4, run_time_spread=1.0)
    ours, theirs = (result(bag(40, 10), world, name)["makespan_s"] for name in ("locality", "heft"))

    assert ours < 0.9 * theirs


def test_locality_is_no_slower_than_heft_and_moves_half_as_much():
    names = ("CyberShake_100.xml", "epigenomics-chameleon-hep-1seq-100k-001.json", "Sipht_100.xml")
    workflows, world = [read_workflow(instance(name)) for name in names], FlowWorld(4, 8, 125e6)
    ours, theirs = ([figures(result(w, world, name)) for w in workflows] for name in ("locality", "heft"))

    assert geometric_mean(one[0] / other[0] for one, other in zip(ours, theirs, strict=True)) <= 1
    assert sum(one[1] for one in ours) <= sum(other[1] for other in theirs) / 2


@pytest.mark.parametrize("loops", ["merged", "separate"])
@pytest.mark.parametrize("scheduler", ["list", "heft", "locality"])
def test_nodes_are_acquired_only_as_far_as_the_deadline_needs(scheduler, loops):
    def outcome(deadline_s):
        arrivals = [FlowArrival(bag(24, 10), 0, deadline_s)]
        return result(arrivals, nodes(8, startup_s=5), scheduler, is_elastic=True, loops=loops)

    outcomes = [outcome(deadline_s) for deadline_s in (1000, 105, 10)]

    assert [(o["peak_nodes"], o["deadlines_missed"]) for o in outcomes] == [(1, 0), (3, 0), (8, 1)]


@pytest.mark.parametrize("loops", ["merged", "separate"])
@pytest.mark.parametrize("scheduler", ["list", "heft", "locality"])
def test_a_node_goes_as_soon_as_its_last_file_has_arrived(scheduler, loops):
    parts = [task(f"part{n}", 100, writes={f"f{n}": 100}) for n in range(3)]
    workflow = graph(*parts, task("join", 1000, "f0 f1 f2"))
    arrivals = [FlowArrival(workflow, 0, deadline_s=1)]

    assert result(arrivals, nodes(3), scheduler, is_elastic=True, loops=loops)["node_s"] == 1102 + 2 * 102


@pytest.mark.parametrize("loops", ["merged", "separate"])
@pytest.mark.parametrize("scheduler", ["list", "heft", "locality"])
def test_no_node_is_held_through_a_narrow_stage(scheduler, loops):
    first, second = ([task(f"{name}{n}", 60, after=after) for n in range(4)] for name, after in (("a", ""), ("b", "m")))
    workflow = graph(*first, task("m", 600, after="a0 a1 a2 a3"), *second)
    outcome = result(workflow, nodes(4), scheduler, is_elastic=True, loops=loops)

    assert (outcome["makespan_s"], outcome["node_s"]) == (720, 8 * 60 + 600)


def test_a_node_is_asked_for_in_time_for_a_wide_stage():
    assert result(fork(100, 0, 4, 50), nodes(4, startup_s=20), "locality", is_elastic=True)["makespan_s"] < 20 + 150.1


def test_the_separate_allocation_loop_acts_only_once_a_period():
    arrivals = [FlowArrival(bag(1, 1)), FlowArrival(bag(1, 1), 5)]

    assert run(arrivals, nodes(2), "locality", is_elastic=True).ends_s == [1, 6]
    assert run(arrivals, nodes(2), "locality", is_elastic=True, loops="separate").ends_s == [1, 31]


def test_every_scheduler_meets_the_same_run_times():
    def times_s(scheduler, seed):
        attempts = run(bag(300, 10), nodes(3, run_time_spread=0.3, seed=seed), scheduler).attempts
        return [round(a.end_s - a.start_s, 6) for a in sorted(attempts)]

    assert times_s("list", 1) == times_s("heft", 1) != times_s("heft", 2)
    assert sum(times_s("list", 1)) == pytest.approx(3000, rel=0.05)


def test_failures_that_let_nothing_end_are_an_error():
    with pytest.raises(InputError, match="nodes fail so often"):
        run(bag(1, 1000), nodes(1, mean_time_to_failure_s=2), "list")
