"""What holds on any graph, and the published bounds."""

import itertools
import random

import pytest

from fallow.engine.flows.tracker import LiveTracker
from fallow.model.flow_run import FlowArrival, FlowWorld
from fallow.policies.workflow.choice import SCHEDULERS, FlowPolicyOptions, make_flow_policy
from fallow.policies.workflow.graham import ORDERS
from fallow.policies.workflow.heft_plan import HeftTask, plan_heft
from fallow.policies.workflow.state import ABANDONED, DONE, FlowPlatform
from fallow.policies.workflow.timeline import Timeline
from fallow.sim.flows.network import Network, Transfer
from support.flow_graphs import MB, check_run, graph, random_graph, result, run, task

SEEDS = 40


@pytest.mark.parametrize("loops", [None, "merged", "separate"])
@pytest.mark.parametrize("scheduler", SCHEDULERS)
def test_dependencies_and_capacities_hold(scheduler, loops):
    for seed in range(SEEDS):
        draws = random.Random(seed)
        cores = draws.choice((1, 2, 5))
        world = FlowWorld(
            nodes=draws.randint(1, 5),
            cores_per_node=cores,
            bandwidth_bytes_per_s=draws.choice((None, 100 * MB, 100 * MB)),
            startup_s=draws.choice((0, 3)),
            run_time_spread=draws.choice((0, 0.6)),
            mean_time_to_failure_s=draws.choice((None, 40)),
            seed=seed,
        )
        arrivals = [
            FlowArrival(
                random_graph(draws, draws.randint(1, 14), cores), draws.choice((0, 4, 30)), draws.choice((None, 50))
            )
            for _ in range(draws.choice((1, 1, 3)))
        ]
        options = {"is_elastic": True, "loops": loops, "cycle_s": 5} if loops else {}
        options |= {"offline": draws.choice(("list", "heft", "locality")), "period_s": draws.choice((None, 6))}
        print("seed", seed)
        check_run(run(arrivals, world, scheduler, **options))


@pytest.mark.parametrize("scheduler", SCHEDULERS)
def test_on_shared_storage_a_policy_survives_lost_nodes_failed_tasks_and_its_own_loss(scheduler):
    for seed in range(SEEDS):
        print("seed", seed)
        draws = random.Random(seed)
        workflow = random_graph(draws, draws.randint(2, 14), most_cores=3)
        cluster = _Cluster(workflow, scheduler)
        for now_s in range(1000):
            if not cluster.tracker.flows:
                break
            cluster.step(now_s)
            cluster.let_things_happen(draws, now_s, is_calm=now_s > 40)
        status = cluster.tracker.status
        assert not cluster.tracker.flows
        for number, parents in enumerate(workflow.parents):
            is_stopped = number in cluster.failed or any(status[parent] == ABANDONED for parent in parents)
            assert status[number] == DONE or (status[number] == ABANDONED and is_stopped)


class _Cluster:
    """Knows by itself where each file lies, and refuses a task that could not get its inputs."""

    def __init__(self, workflow, scheduler):
        self.workflow, self.scheduler = workflow, scheduler
        self.cores, self.running, self.failed = {}, {}, []
        self.disks, self.shared = {}, set()
        self.numbers = itertools.count()
        self.begin(0, [], {})

    def begin(self, now_s, done, kept):
        self.tracker = LiveTracker(FlowPlatform(3, 3, 100 * MB, has_shared_storage=True))
        self.policy = make_flow_policy(FlowPolicyOptions(self.scheduler))
        self.tracker.add_workflow(self.workflow, now_s)
        for node, cores in self.cores.items():
            self.tracker.add_node(node, cores)
        self.tracker.restore(now_s, done, self.running, kept)

    def step(self, now_s):
        status = self.tracker.status
        for number in self.workflow.order:
            is_barred = any(status[parent] == ABANDONED for parent in self.workflow.parents[number])
            if is_barred and status[number] != DONE and not self.tracker.is_running(number):
                self.tracker.abandon(number)
        decision = self.policy.step(self.tracker.observe(now_s))
        self.tracker.apply(decision, now_s)
        for number, node in decision.start:
            assert set(self.workflow.reads[number]) <= self.shared | self.disks[node]
            self.running[number, node] = set(self.tracker.kept_outputs(number))

    def let_things_happen(self, draws, now_s, is_calm):
        for (number, node), kept in list(self.running.items()):
            if (fate := draws.random()) < 0.5:
                del self.running[number, node]
                if is_calm or fate > 0.06:
                    self.disks[node] |= kept
                    self.shared |= set(self.workflow.writes[number]) - kept
                    self.tracker.finish(number, node)
                elif fate > 0.02:
                    self.tracker.give_back(number, node)
                else:
                    self.failed.append(number)
                    self.tracker.abandon(number)
        if self.cores and not is_calm and draws.random() < 0.15:
            node = draws.choice(list(self.cores))
            del self.cores[node], self.disks[node]
            self.running = {placement: kept for placement, kept in self.running.items() if placement[1] != node}
            self.tracker.remove_node(node)
        if draws.random() < 0.3 and (len(self.cores) < 3 or 3 not in self.cores.values()):
            node = next(self.numbers)
            self.cores[node], self.disks[node] = draws.choice((1, 3)), set()
            self.tracker.add_node(node, self.cores[node])
        if not is_calm and not self.failed and draws.random() < 0.1:
            done = [number for number, status in enumerate(self.tracker.status) if status == DONE]
            kept = {file: None for number in done for file in self.workflow.writes[number] if file not in self.shared}
            kept |= {file: node for node, files in self.disks.items() for file in files - self.shared}
            kept |= {file: node for (_, node), files in self.running.items() for file in files}
            self.begin(now_s, done, kept)


def optimum_s(arrivals, machines):
    """Some order of the tasks, each started as early as it then can be, gives the best schedule."""
    times_s, parents, released_s = [], [], []
    for arrival in arrivals:
        parents += [[len(times_s) + parent for parent in its] for its in arrival.workflow.parents]
        times_s += arrival.workflow.times_s()
        released_s += [arrival.arrival_s] * len(arrival.workflow.tasks)

    def best_s(ends_s, free_s):
        ready = [t for t in range(len(times_s)) if t not in ends_s and all(parent in ends_s for parent in parents[t])]
        ends = ((t, max(free_s[0], released_s[t], *(ends_s[p] for p in parents[t])) + times_s[t]) for t in ready)
        return min((best_s(ends_s | {t: end_s}, sorted([*free_s[1:], end_s])) for t, end_s in ends), default=free_s[-1])

    return best_s({}, [0] * machines)


def test_list_stays_within_grahams_bound():
    ratios = []
    for seed in range(SEEDS):
        draws = random.Random(seed)
        workflow, machines = random_graph(draws, draws.randint(4, 7), shortest_s=1), draws.randint(2, 3)
        best_s = optimum_s([FlowArrival(workflow)], machines)
        for order in ORDERS:
            ratios.append(result(workflow, FlowWorld(machines, 1), "list", order=order)["makespan_s"] / best_s)
            assert 1 <= ratios[-1] <= 2 - 1 / machines
    assert max(ratios) > 1.2


@pytest.mark.parametrize("machines", [2, 3, 5])
def test_list_reaches_the_bound_on_grahams_worst_case(machines):
    workflow = graph(*(task(f"short{n}", 1) for n in range(machines * (machines - 1))), task("long", machines))
    world = FlowWorld(machines, 1)

    assert result(workflow, world, "list")["makespan_s"] == 2 * machines - 1
    assert result(workflow, world, "list", order="critical-path")["makespan_s"] == machines


def test_batch_stays_within_twice_its_offline_schedulers_factor():
    for seed in range(SEEDS):
        draws = random.Random(seed)
        arrivals = [FlowArrival(random_graph(draws, 2, shortest_s=1), draws.choice((0, 0.5, 2, 8))) for _ in range(3)]
        machines = draws.randint(1, 3)
        makespan_s = result(arrivals, FlowWorld(machines, 1), "batch")["makespan_s"]
        assert 1 <= makespan_s / optimum_s(arrivals, machines) <= 2 * (2 - 1 / machines)


def test_heft_gives_the_schedule_of_its_paper():
    """Figures 3 and 4(a) of Topcuoglu, Hariri and Wu: ten tasks on three processors of different speeds."""
    costs = [(14, 16, 9), (13, 19, 18), (11, 13, 19), (13, 8, 17), (12, 13, 10)]
    costs += [(13, 16, 9), (7, 15, 11), (5, 11, 14), (18, 12, 20), (21, 7, 16)]
    parents = [{}, {0: 18}, {0: 12}, {0: 9}, {0: 11}, {0: 14}, {2: 23}]
    parents += [{1: 19, 3: 27, 5: 15}, {1: 16, 3: 23, 4: 13}, {6: 17, 7: 11, 8: 13}]
    tasks = [
        HeftTask(sum(times) / 3, 1, edges, times_by_node_s=dict(enumerate(times)))
        for times, edges in zip(costs, parents, strict=True)
    ]

    slots = plan_heft(tasks, {node: Timeline([0]) for node in range(3)})

    assert max(slot.end_s for slot in slots) == 80
    assert [slot.node + 1 for slot in slots] == [3, 1, 3, 2, 3, 2, 3, 1, 2, 2]


def test_a_timeline_finds_the_earliest_slot():
    for seed in range(SEEDS):
        draws = random.Random(seed)
        timeline, busy = Timeline([0] * 3), [set() for _ in range(3)]
        for _ in range(25):
            ready_s, time_s, cores = draws.randint(0, 30), draws.randint(1, 5), draws.choice((1, 1, 2, 3))
            fitting = (
                s for s in itertools.count(ready_s) if sum(b.isdisjoint(range(s, s + time_s)) for b in busy) >= cores
            )
            start_s = timeline.earliest_s(ready_s, time_s, cores)
            assert start_s == next(fitting)
            taken = timeline.reserve(start_s, time_s, cores)
            assert len(set(taken)) == cores
            for core in taken:
                assert busy[core].isdisjoint(range(start_s, start_s + time_s))
                busy[core].update(range(start_s, start_s + time_s))


def test_the_network_agrees_with_working_out_every_rate_at_every_event():
    for seed in range(SEEDS):
        draws = random.Random(seed)
        transfers = [
            Transfer(n, *draws.sample(range(4), 2), draws.randint(1, 90), draws.randint(0, 9)) for n in range(25)
        ]
        network, ends_s, now_s = Network(10), {}, 0
        coming = sorted(transfers, key=lambda transfer: -transfer.start_s)
        while len(ends_s) < len(transfers):
            now_s = min([network.next_end_s(now_s), *(transfer.start_s for transfer in coming)])
            ends_s |= dict.fromkeys(network.take_ended(now_s), now_s)
            while coming and coming[-1].start_s == now_s:
                network.begin(coming.pop())
        assert ends_s == pytest.approx(_plain_ends_s(transfers, 10))


def _plain_ends_s(transfers, bandwidth):
    left, ends_s, now_s = {transfer: transfer.size_bytes for transfer in transfers}, {}, 0
    while left:
        going = [t for t in left if t.start_s <= now_s + 1e-9]
        sharers = {
            t: max(sum(o.source == t.source for o in going), sum(o.target == t.target for o in going)) for t in going
        }
        step_s = min(left[t] * sharers[t] / bandwidth if t in sharers else t.start_s - now_s for t in left)
        now_s += step_s
        for transfer in going:
            left[transfer] -= step_s * bandwidth / sharers[transfer]
            if left[transfer] < 1e-9:
                del left[transfer]
                ends_s[transfer] = now_s
    return ends_s
