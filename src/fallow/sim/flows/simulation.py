"""Runs workflows under a policy, from event to event."""

import math
import random
from collections.abc import Callable, Sequence
from heapq import heappop, heappush
from itertools import count

from fallow.model.errors import FallowError, InputError
from fallow.model.flow_run import FlowArrival, FlowAttempt, FlowRun, FlowTransfer, FlowWorld, NodeLease
from fallow.policies.workflow.observation import FlowDecision, FlowPolicy, Placement
from fallow.policies.workflow.state import DONE, ArrivedFlow, FlowPlatform
from fallow.policies.workflow.tracker import FlowTracker
from fallow.sim.flows.network import Network, Transfer

# At one moment, a task that ends is safe from a failure, and a workflow that arrives finds the nodes.
_TASK_END, _FAILURE, _NODE_READY, _ARRIVAL = range(4)
_MOST_FRUITLESS_FAILURES = 500
_SAME_MOMENT = 1e-13  # As a share of the time: sums that should be equal differ in their last digits.
_TASKS_PER_PROGRESS = 1024

Progress = Callable[[int, int], None]


class FlowSimulation:
    """A fixed platform has its nodes from the start, and replaces one that fails. An elastic one starts with none."""

    def __init__(self, arrivals: Sequence[FlowArrival], world: FlowWorld, policy: FlowPolicy, is_elastic: bool) -> None:
        self._world, self._policy, self._is_elastic = world, policy, is_elastic
        self._run = FlowRun(list(arrivals), world, ends_s=[0.0] * len(arrivals))
        platform = FlowPlatform(world.cores_per_node, world.nodes, world.bandwidth_bytes_per_s, world.startup_s)
        self._tracker = FlowTracker(platform)
        self._network = Network(world.bandwidth_bytes_per_s or math.inf)
        self._now_s, self._wake_s = 0.0, math.inf
        self._events: list[tuple[float, int, int, int]] = []  # When, the kind, and two numbers that it explains.
        self._serials = count()
        self._positions: dict[ArrivedFlow, int] = {}
        self._true_times_s: list[float] = []
        self._true_sizes_bytes: list[int] = []
        self._computing_since_s: dict[Placement, float] = {}
        self._on_the_way: set[tuple[int, int]] = set()
        self._asked_s: dict[int, float] = {}  # Of the nodes that are held, ready or not.
        self._tasks_left = sum(len(arrival.workflow.tasks) for arrival in arrivals)
        self._fewest_tasks_left, self._fruitless_failures = self._tasks_left, 0
        self._ready_s: dict[int, float] = {}

    def run(self, progress: Progress | None = None) -> FlowRun:
        for position, arrival in enumerate(self._run.arrivals):
            heappush(self._events, (arrival.arrival_s, _ARRIVAL, position, 0))
        for time_s, node in self._world.failures:
            heappush(self._events, (time_s, _FAILURE, node, 0))
        for _ in range(0 if self._is_elastic else self._world.nodes):
            self._acquire(after_s=0.0)
        total, told = self._tasks_left, self._tasks_left + _TASKS_PER_PROGRESS
        while True:
            self._advance()
            if not self._tasks_left:
                break
            if progress and told - self._tasks_left >= _TASKS_PER_PROGRESS:
                told = self._tasks_left
                progress(total - told, total)
            starting = len(self._asked_s) - len(self._tracker.nodes)
            self._carry_out(self._policy.step(self._tracker.observe(self._now_s, starting)))
        for node in list(self._asked_s):
            self._end_lease(node, has_failed=False)
        return self._run

    def _advance(self) -> None:
        """Go to the next moment at which something happens, and let all of it happen."""
        events = self._events
        transfer_end_s = self._network.next_end_s(self._now_s)
        next_s = min(events[0][0] if events else math.inf, transfer_end_s, self._wake_s)
        if next_s == math.inf:
            raise FallowError(f"the scheduler leaves {self._tasks_left:,} tasks waiting for ever")
        self._now_s = max(self._now_s, next_s)
        until_s = self._now_s * (1 + _SAME_MOMENT)
        if transfer_end_s <= until_s:
            self._now_s = max(self._now_s, transfer_end_s)
            for transfer in self._network.take_ended(self._now_s):
                self._end_transfer(transfer, transfer.size_bytes)
                self._tracker.deliver(transfer.file, transfer.target)
        while events and events[0][0] <= until_s and self._tasks_left:
            time_s, kind, subject, detail = heappop(events)
            self._now_s = max(self._now_s, time_s)
            if kind == _TASK_END:
                self._finish(subject, detail)
            elif kind == _ARRIVAL:
                self._arrive(subject)
            elif kind == _NODE_READY:
                self._make_ready(subject)
            elif subject in self._tracker.nodes:
                self._fail(subject)
        self._move_on()

    def _carry_out(self, decision: FlowDecision) -> None:
        self._tracker.apply(decision, self._now_s)
        self._wake_s = math.inf if decision.wake_s is None else decision.wake_s
        if self._is_elastic:
            for node in decision.release:
                self._lose(node, has_failed=False)
            for _ in range(min(decision.acquire, self._world.nodes - len(self._asked_s))):
                self._acquire(self._world.startup_s)
        if self._move_on() or decision.assign:
            self._wake_s = self._now_s

    def _move_on(self) -> bool:
        """Send the files and start the tasks that now can be. Tells whether a file has arrived at once."""
        tracker, has_delivered = self._tracker, False
        for file, target in tracker.fetches:
            if (file, target) not in self._on_the_way and tracker.must_fetch(file, target):
                transfer = Transfer(file, tracker.holders[file][0], target, self._true_sizes_bytes[file], self._now_s)
                if transfer.size_bytes and self._world.bandwidth_bytes_per_s:
                    self._on_the_way.add((file, target))
                    self._network.begin(transfer)
                else:
                    self._end_transfer(transfer, transfer.size_bytes)
                    tracker.deliver(file, target)
                    has_delivered = True
        tracker.fetches.clear()
        for task, node in tracker.supplied:
            if node in tracker.nodes and task in tracker.nodes[node].running:
                self._computing_since_s[task, node] = self._now_s
                heappush(self._events, (self._now_s + self._true_times_s[task], _TASK_END, task, node))
        tracker.supplied.clear()
        return has_delivered

    def _arrive(self, position: int) -> None:
        arrival = self._run.arrivals[position]
        self._positions[self._tracker.add_workflow(arrival.workflow, self._now_s, arrival.deadline_s)] = position
        times_s = arrival.workflow.times_s()
        if spread := self._world.run_time_spread:
            # Drawn for each workflow by itself, so that every policy meets the same run times.
            draws = random.Random(f"{self._world.seed} run times {position}")
            sigma = math.sqrt(math.log1p(spread**2))
            times_s = [time_s * draws.lognormvariate(-(sigma**2) / 2, sigma) for time_s in times_s]
        self._true_times_s += times_s
        self._true_sizes_bytes += [file.size_bytes or 0 for file in arrival.workflow.files]

    def _finish(self, task: int, node: int) -> None:
        tracker = self._tracker
        if node not in tracker.nodes:
            return
        is_duplicate = tracker.status[task] == DONE
        self._record(task, node, tracker.nodes[node].running[task], "duplicate" if is_duplicate else "done")
        tracker.finish(task, node)
        if not is_duplicate:
            self._tasks_left -= 1
            self._run.ends_s[self._positions[tracker.flow_of[task]]] = self._now_s

    def _record(self, task: int, node: int, held_s: float, outcome: str) -> None:
        flow, start_s = self._tracker.flow_of[task], self._computing_since_s.pop((task, node), self._now_s)
        attempt = FlowAttempt(
            self._positions[flow], task - flow.tasks.start, node, held_s, start_s, self._now_s, outcome
        )
        self._run.attempts.append(attempt)

    def _end_transfer(self, transfer: Transfer, moved_bytes: float) -> None:
        self._on_the_way.discard((transfer.file, transfer.target))
        self._run.transfers.append(
            FlowTransfer(transfer.source, transfer.target, transfer.start_s, self._now_s, moved_bytes)
        )

    def _acquire(self, after_s: float) -> None:
        node = next(self._serials)
        self._asked_s[node] = self._now_s
        heappush(self._events, (self._now_s + after_s, _NODE_READY, node, 0))

    def _make_ready(self, node: int) -> None:
        self._tracker.add_node(node, self._world.cores_per_node)
        self._ready_s[node] = self._now_s
        if mean_s := self._world.mean_time_to_failure_s:
            life_s = random.Random(f"{self._world.seed} failure {node}").expovariate(1 / mean_s)
            heappush(self._events, (self._now_s + life_s, _FAILURE, node, 0))

    def _fail(self, node: int) -> None:
        if self._tasks_left < self._fewest_tasks_left:
            self._fewest_tasks_left, self._fruitless_failures = self._tasks_left, 0
        self._fruitless_failures += bool(self._tracker.nodes[node].running)
        if self._fruitless_failures > _MOST_FRUITLESS_FAILURES + self._world.nodes:
            cause = f"nodes fail so often that no task was gained over {self._fruitless_failures:,} failures"
            raise InputError(cause, "give a mean time between failures well above the tasks' run times")
        self._lose(node, has_failed=True)
        if not self._is_elastic:
            self._acquire(self._world.startup_s)

    def _lose(self, node: int, *, has_failed: bool) -> None:
        tracker = self._tracker
        self._end_lease(node, has_failed=has_failed)
        tracker.remove_node(node)
        self._tasks_left += len(tracker.outdated)
        self._run.recomputed_tasks += len(tracker.outdated)
        tracker.outdated.clear()
        # A task must not hold cores for an input that has to be made again, perhaps on those very cores.
        for other in tracker.nodes.values():
            for task in [task for task in other.running if task in other.lacking]:
                if any(file in other.awaited and not tracker.holders[file] for file in tracker.reads[task]):
                    self._record(task, other.number, other.running[task], "lost")
                    tracker.give_back(task, other.number)

    def _end_lease(self, node: int, *, has_failed: bool) -> None:
        if node in self._tracker.nodes:
            for task, held_s in self._tracker.nodes[node].running.items():
                self._record(task, node, held_s, "lost")
        for transfer, moved_bytes in self._network.cut_off(node, self._now_s):
            self._end_transfer(transfer, moved_bytes)
            self._tracker.fetches.append((transfer.file, transfer.target))
        lease = NodeLease(node, self._asked_s.pop(node), self._ready_s.pop(node, self._now_s), self._now_s, has_failed)
        self._run.leases.append(lease)
