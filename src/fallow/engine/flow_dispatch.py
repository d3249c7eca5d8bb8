"""A workflow policy at work on bundles: each bundle is one of its nodes, and the tasks that it starts wait for a grant.

The policy knows cores and files. It does not know memory, GPUs, time limits, caps or other campaigns, so a task that
its bundle cannot take, or has not taken by the next round, is open to any other.
"""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping

from fallow.engine.bundle import Bundle
from fallow.engine.flow_graph import FlowGraph
from fallow.policies.workflow.observation import FlowPolicy

# Bounded, so that many tasks that fit nowhere do not slow every grant.
_MOST_LOOKED_AT = 200


class Dispatch:
    def __init__(self, graph: FlowGraph, suits: Callable[[Bundle, int], bool]) -> None:
        """`suits` says whether a bundle could run a task once it has the cores free."""
        self.numbers: dict[str, int] = {}  # of the nodes, by their bundles' tags
        self.nodes: dict[int, Bundle] = {}
        self._graph = graph
        self._suits = suits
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
        for tag in [tag for tag in self._leaving if tag not in existing or tag in usable]:
            tracker.remove_node(self._leaving.pop(tag))
        for tag, bundle in usable.items():
            if tag not in self.numbers:
                number = self.numbers[tag] = next(self._new_numbers)
                self.nodes[number], self._chosen[tag] = bundle, {}
                tracker.add_node(number, bundle.state.request.cores)

    def begin_round(self) -> None:
        for task in [task for task in {**self._homes, **self._open} if not self._graph.is_ready(task)]:
            self._forget(task)
            self._graph.tracker.take_back(task)
        self._open.update(dict.fromkeys(self._homes))

    @property
    def undecided_count(self) -> int:
        """Ready tasks that the policy has not started."""
        return len(self._graph.ready) - len(self._homes.keys() | self._open.keys())

    def step(self, policy: FlowPolicy, rooms: Mapping[int, int], now_s: float) -> None:
        """`rooms` are the cores that each node can be granted now."""
        graph, tracker = self._graph, self._graph.tracker
        for number, cores in rooms.items():
            chosen = self._chosen[self.nodes[number].tag]
            tracker.set_room(number, cores - sum([tracker.cores[task] for task in chosen]))
        decision = policy.step(tracker.observe(now_s))
        tracker.apply(decision, now_s)
        for task, number in decision.start:
            bundle = self.nodes[number]
            self._forget(task)
            if task in graph.out:
                self.share_outputs(task, ())
            elif self._suits(bundle, task):
                self._chosen[bundle.tag][task] = None
                self._homes[task] = bundle.tag
            else:
                self._open[task] = None

    def candidates(self, bundle: Bundle, *, is_free: bool, is_idle: bool) -> Iterator[int]:
        """Tasks that suit the bundle, the policy's choice first. An idle bundle takes any rather than none."""
        chosen = self._chosen.get(bundle.tag, {})
        while chosen:
            task = next(iter(chosen))
            if self._suits(bundle, task):
                yield task
                return
            self._forget(task)
            self._open[task] = None
        if is_free:
            yield from self._among(self._open, bundle)
        if is_idle:
            yield from self._among(self._graph.ready, bundle)

    def _among(self, tasks: dict[int, None], bundle: Bundle) -> Iterator[int]:
        for task in list(itertools.islice(tasks, _MOST_LOOKED_AT)):
            if self._suits(bundle, task):
                yield task
            # To the back, so that the next look sees others.
            tasks[task] = tasks.pop(task)

    def grant(self, task: int, bundle: Bundle, now_s: float) -> None:
        self._forget(task)
        self._graph.hand_out(task)
        self._graph.tracker.run_on(task, self.numbers.get(bundle.tag), now_s)

    def share_outputs(self, task: int, but: Iterable[int]) -> None:
        """Tell the policy that the task's other files go to shared storage."""
        tracker = self._graph.tracker
        for file in set(tracker.kept_outputs(task)).difference(but):
            del tracker.kept[file]

    def _forget(self, task: int) -> None:
        self._open.pop(task, None)
        if (tag := self._homes.pop(task, None)) is not None:
            del self._chosen[tag][task]
