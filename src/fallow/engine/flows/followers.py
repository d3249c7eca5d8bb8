"""Tasks that are granted before their parents have ended, so that short ones need not wait for the driver.

That is only done where no choice is left: the policy has assigned the task to the bundle that holds all its
unfinished parents. The runner starts it when they have succeeded, and gives it back if one does not.
"""

from collections import defaultdict
from collections.abc import Iterator
from heapq import heappop, heappush

from fallow.engine.bundle import Bundle
from fallow.engine.flows.graph import FlowGraph
from fallow.engine.flows.needs import FlowNeeds
from fallow.policies.workflow.state import DONE

# Each parent's grant looks at all the others, and one wait for the driver is little after so many.
_MOST_PARENTS = 64


class Followers:
    def __init__(self, graph: FlowGraph, needs: FlowNeeds) -> None:
        self._tracker, self._graph, self._needs = graph.tracker, graph, needs
        self._leaders: dict[int, tuple[str, int]] = {}  # short tasks that were granted, with their tags and serials
        self._heaps: dict[str, list[tuple[float, int]]] = defaultdict(list)  # by tag, the most urgent first

    def __bool__(self) -> bool:
        return any(self._heaps.values())

    def granted(self, task: int, bundle: Bundle, serial: int, node: int) -> None:
        tracker = self._tracker
        if tracker.children[task] and self._needs.may_lead(task, bundle):
            self._leaders[task] = bundle.tag, serial
            for child in tracker.children[task]:
                if len(tracker.parents[child]) <= _MOST_PARENTS and self._serials(child, bundle, node, serial):
                    heappush(self._heaps[bundle.tag], (-tracker.tails_s[child], child))

    def done(self, task: int) -> None:
        self._leaders.pop(task, None)

    def forget(self, tag: str) -> None:
        self._heaps.pop(tag, None)

    def first(self, bundle: Bundle, node: int) -> Iterator[tuple[int, tuple[int, ...]]]:
        """Each with the serial numbers that it must wait for. Going on to the next passes one over for good."""
        heap = self._heaps[bundle.tag]
        while heap:
            if serials := self._serials(heap[0][1], bundle, node):
                yield heap[0][1], serials
            heappop(heap)

    def _serials(self, task: int, bundle: Bundle, node: int, newest: int = 0) -> tuple[int, ...]:
        """Empty unless the task may follow. `newest` is a serial number that is being granted."""
        if task in self._graph.out or task not in self._tracker.nodes[node].assigned:
            return ()
        serials = []
        for parent in self._tracker.parents[task]:
            if self._tracker.status[parent] != DONE:
                tag, serial = self._leaders.get(parent, ("", 0))
                if tag != bundle.tag or (serial != newest and serial not in bundle.grants):
                    return ()
                serials.append(serial)
        return tuple(serials)
