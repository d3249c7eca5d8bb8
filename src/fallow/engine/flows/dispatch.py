"""A workflow policy at work on bundles: each bundle is one of its nodes, and the tasks that it starts wait for a grant.

The policy knows cores and files. It does not know memory, GPUs, time limits, caps or other campaigns, so a task that
its bundle cannot take, or has not taken by the next round, is open to any other.
"""

import itertools
import math
from collections.abc import Iterator, Mapping

from fallow.engine.bundle import Bundle
from fallow.engine.flows.followers import Followers
from fallow.engine.flows.graph import FlowGraph
from fallow.engine.flows.needs import FlowNeeds
from fallow.policies.workflow.observation import FlowPolicy
from fallow.runner.worklist import EVERY

# Bounded, so that many tasks that fit nowhere do not slow every grant.
_MOST_LOOKED_AT = 200
_MOST_STEPS_AT_ONCE = 20

# A task, and the serial numbers of the grants that must succeed before it starts.
Candidate = tuple[int, tuple[int, ...]]


class Dispatch:
    def __init__(self, campaign_id: str, graph: FlowGraph, needs: FlowNeeds) -> None:
        self.numbers: dict[str, int] = {}  # of the nodes, by their bundles' tags
        self.nodes: dict[int, Bundle] = {}
        self.nodes_wanted: int | None = None  # by a policy that sizes the platform
        self.followers = Followers(graph, needs)
        self._campaign_id, self._graph, self._needs = campaign_id, graph, needs
        self._now_s = 0.0
        self._leaving: dict[str, int] = {}
        self._new_numbers = itertools.count()
        self._chosen: dict[str, dict[int, None]] = {}  # by tag: started by the policy, and not granted yet
        self._homes: dict[int, str] = {}  # the same, by task
        self._open: dict[int, None] = {}

    def follow(self, usable: Mapping[str, Bundle], existing: Mapping[str, Bundle]) -> None:
        """Make the `usable` bundles the policy's nodes."""
        tracker = self._graph.tracker
        for tag in [tag for tag in self.numbers if tag not in usable]:
            number = self._leaving[tag] = self.numbers.pop(tag)
            del self.nodes[number]
            tracker.retire(number)
            for task in list(self._chosen[tag]):
                self._forget(task)
                tracker.take_back(task)
            del self._chosen[tag]
            self.followers.forget(tag)
        for tag in [tag for tag in self._leaving if tag not in existing or tag in usable]:
            tracker.remove_node(self._leaving.pop(tag))
        for tag, bundle in usable.items():
            if tag not in self.numbers:
                number = self.numbers[tag] = next(self._new_numbers)
                self.nodes[number], self._chosen[tag] = bundle, {}
                tracker.add_node(number, bundle.state.request.cores)

    def begin_round(self, now_s: float) -> None:
        self._now_s = now_s
        for task in [task for task in self._homes | self._open if task not in self._graph.ready]:
            self._forget(task)
            self._graph.tracker.take_back(task)
        self._open.update(dict.fromkeys(self._homes))

    def decide(self, policy: FlowPolicy) -> None:
        rooms = {number: bundle.state.request.cores - self._own_cores(bundle) for number, bundle in self.nodes.items()}
        self.nodes_wanted = self._step(policy, rooms)
        left = len(self._graph.ready) - len(self._homes.keys() | self._open.keys())
        if left <= 0 or not rooms:
            return
        # Short tasks would wait for the driver longer than they run, so a node is shown more cores than it has.
        # But no more than its share of what is left, so that the end is spread over all.
        per_core = left / sum(bundle.state.request.cores for bundle in self.nodes.values())
        shown = {
            number: min(
                rooms[number] + self._needs.most_in_hand(bundle),
                max(rooms[number], 0) + math.ceil(per_core * bundle.state.request.cores),
            )
            for number, bundle in self.nodes.items()
        }
        if shown != rooms:
            self._step(policy, shown)

    def _own_cores(self, bundle: Bundle) -> int:
        if bundle.counts.get(self._campaign_id, 0) == bundle.counts[EVERY]:
            return bundle.cores
        return sum([grant.cores for grant in bundle.grants.values() if grant.campaign == self._campaign_id])

    def _step(self, policy: FlowPolicy, rooms: Mapping[int, int]) -> int | None:
        """`rooms` are the cores that each node can be granted now. Returns how many nodes the policy wants."""
        tracker = self._graph.tracker
        for _ in range(_MOST_STEPS_AT_ONCE):
            for number, cores in rooms.items():
                chosen = self._chosen[self.nodes[number].tag]
                tracker.set_room(number, cores - sum([tracker.cores[task] for task in chosen]))
            decision = policy.step(tracker.observe(self._now_s))
            # The engine sends an idle bundle home by itself, and only it knows whether another campaign uses it.
            decision.release = []
            tracker.apply(decision, self._now_s)
            for task, number in decision.start:
                self._note_start(task, self.nodes[number])
            if decision.wake_s is None or decision.wake_s > self._now_s:
                break
        return decision.nodes_wanted

    def _note_start(self, task: int, bundle: Bundle) -> None:
        self._forget(task)
        if task in self._graph.out:
            self._graph.tracker.keep_only(task, ())
        elif self._suits(task, bundle):
            self._chosen[bundle.tag][task] = None
            self._homes[task] = bundle.tag
        else:
            self._open[task] = None

    def _suits(self, task: int, bundle: Bundle) -> bool:
        return self._needs.suits(task, bundle, self._now_s) and self._graph.holders_of_inputs(task) <= {bundle.tag}

    def candidates(self, bundle: Bundle, *, is_in_hand: bool, is_idle: bool) -> Iterator[Candidate]:
        """Tasks that suit the bundle, the policy's choice first. An idle bundle takes any rather than none."""
        chosen = self._chosen.get(bundle.tag, {})
        while chosen:
            task = next(iter(chosen))
            if self._suits(task, bundle):
                yield task, ()
                return
            self._forget(task)
            self._open[task] = None
        if not is_in_hand:
            yield from self._among(self._open, bundle)
            yield from self._among(self._graph.ready, bundle) if is_idle else ()
        elif bundle.tag in self.numbers:
            followers = self.followers.first(bundle, self.numbers[bundle.tag])
            yield from itertools.islice((it for it in followers if self._suits(it[0], bundle)), 1)

    def _among(self, tasks: dict[int, None], bundle: Bundle) -> Iterator[Candidate]:
        for task in list(itertools.islice(tasks, _MOST_LOOKED_AT)):
            if self._suits(task, bundle):
                yield task, ()
            # To the back, so that the next look sees others.
            tasks[task] = tasks.pop(task)

    def grant(self, task: int, bundle: Bundle) -> None:
        """Call before the grant is added to the bundle."""
        self._forget(task)
        self._graph.hand_out(task)
        number = self.numbers.get(bundle.tag)
        self._graph.tracker.run_on(task, number, self._now_s)
        if number is not None:
            self.followers.granted(task, bundle, bundle.state.last_serial + 1, number)

    def _forget(self, task: int) -> None:
        self._open.pop(task, None)
        if (tag := self._homes.pop(task, None)) is not None:
            del self._chosen[tag][task]
