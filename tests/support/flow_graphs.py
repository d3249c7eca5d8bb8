"""Small workflows for tests, and a check of a simulated run that shares no code with the simulator."""

import random
from collections import defaultdict
from pathlib import Path

import pytest

from fallow.model.flow_run import FlowArrival, FlowWorld
from fallow.model.workflow import FlowTask, build_workflow
from fallow.policies.workflow.choice import FlowPolicyOptions, make_flow_policy
from fallow.report.flows.metrics import flow_result
from fallow.sim.flows.simulation import FlowSimulation

MB = 1_000_000
_INSTANCES = Path(__file__).resolve().parents[3] / "shared" / "data" / "workflows"


def instance(name):
    if not (_INSTANCES / name).is_file():
        pytest.skip(f"{name} is not in ../shared/data/workflows")
    return _INSTANCES / name


def task(name, time_s, reads="", writes=None, after="", cores=1):
    """`reads` and `after` are names with spaces between them, and `writes` gives sizes in MB."""
    writes = writes or {}
    sizes_bytes = tuple(round(size * MB) for size in writes.values())
    return FlowTask(name, "", cores, time_s, tuple(after.split()), tuple(reads.split()), tuple(writes), sizes_bytes)


def graph(*tasks):
    return build_workflow("test", tasks)


def random_graph(draws: random.Random, size, most_cores=1, shortest_s=0):
    tasks = []
    for number in range(size):
        parents = draws.sample(range(number), min(number, draws.choice((0, 1, 1, 2, 3))))
        reads = " ".join(f"{parent}{draws.choice('ab')}" for parent in parents[draws.random() < 0.2 :])
        writes = {f"{number}{letter}": draws.choice((0, 1, 20, 300, 900)) for letter in "ab"}
        after = " ".join(f"t{parent}" for parent in parents)
        time_s = draws.choice((shortest_s, 1, 1, 2, 3, 7))
        tasks.append(
            task(f"t{number}", time_s, reads, writes, after, draws.choice((1, 1, draws.randint(1, most_cores))))
        )
    draws.shuffle(tasks)
    return graph(*tasks)


def run(arrivals, world, scheduler, **options):
    arrivals = arrivals if isinstance(arrivals, list) else [FlowArrival(arrivals)]
    chosen = FlowPolicyOptions(scheduler, **options)
    return FlowSimulation(arrivals, world, make_flow_policy(chosen), chosen.is_elastic).run()


def result(arrivals, world, scheduler, **options):
    outcome = run(arrivals, world, scheduler, **options)
    check_run(outcome)
    return flow_result(outcome, scheduler, options.get("is_elastic", False))


def nodes(count, cores=1, **others):
    """At 100 MB/s."""
    return FlowWorld(count, cores, 100 * MB, **others)


def check_run(outcome):
    """Every task ran, after its parents and with its inputs, within the cores, links and nodes that there were."""
    world, slack_s = outcome.world, 1e-6
    leases = {lease.node: lease for lease in outcome.leases}
    ended = defaultdict(list)
    changes = defaultdict(list)
    for attempt in outcome.attempts:
        if attempt.outcome != "lost":
            ended[attempt.flow, attempt.task].append(attempt)
        cores = outcome.arrivals[attempt.flow].workflow.tasks[attempt.task].cores
        changes[attempt.node] += [(attempt.held_s, cores), (attempt.end_s, -cores)]
        assert leases[attempt.node].ready_s <= attempt.held_s <= attempt.end_s <= leases[attempt.node].end_s
    for position, arrival in enumerate(outcome.arrivals):
        workflow = arrival.workflow
        for number in range(len(workflow.tasks)):
            assert ended[position, number]
            for attempt in ended[position, number]:
                assert attempt.held_s >= arrival.arrival_s
                if not world.run_time_spread:
                    assert attempt.end_s - attempt.start_s == pytest.approx(workflow.tasks[number].time_s, abs=slack_s)
                for parent in workflow.parents[number]:
                    assert min(made.end_s for made in ended[position, parent]) <= attempt.start_s
                for file in (workflow.files[read] for read in workflow.reads[number]):
                    moving_s = file.size_bytes / (world.bandwidth_bytes_per_s or float("inf"))
                    makers = ended[position, file.producer]
                    here_s = min(made.end_s + moving_s * (made.node != attempt.node) for made in makers)
                    assert here_s <= attempt.start_s + slack_s
    for node_changes in changes.values():
        assert _peak(node_changes) <= world.cores_per_node
    assert _peak([change for it in outcome.leases for change in ((it.asked_s, 1), (it.end_s, -1))]) <= world.nodes
    for transfer in outcome.transfers:
        assert transfer.end_s <= min(leases[transfer.source].end_s, leases[transfer.target].end_s)
        if world.bandwidth_bytes_per_s:
            within = [t for t in outcome.transfers if transfer.start_s <= t.start_s and t.end_s <= transfer.end_s]
            most_bytes = (transfer.end_s - transfer.start_s + slack_s) * world.bandwidth_bytes_per_s
            assert sum(t.moved_bytes for t in within if t.source == transfer.source) <= most_bytes
            assert sum(t.moved_bytes for t in within if t.target == transfer.target) <= most_bytes


def _peak(changes):
    level = peak = 0
    for _, change in sorted(changes):
        level += change
        peak = max(peak, level)
    return peak
