"""Turns what happens to tasks, files and nodes into observations. The simulator and the live driver both use it.

    tracker = FlowTracker(platform)
    tracker.add_workflow(workflow, now_s); tracker.add_node(0, cores=8)
    while tracker.flows:
        decision = policy.step(tracker.observe(now_s))
        tracker.apply(decision, now_s)      # then really start, acquire and release
        ...                                 # and report: finish, give_back, add_node, remove_node

After a restart, make a new tracker and policy, add the nodes and the workflow, and call `restore`.
"""

from collections.abc import Iterable, Mapping, Sequence

from fallow.model.errors import InputError
from fallow.model.workflow import Workflow
from fallow.policies.workflow.observation import FlowDecision, FlowObservation, Placement
from fallow.policies.workflow.state import (
    ABANDONED,
    DONE,
    NOMINAL_SIZE_BYTES,
    TO_DO,
    ArrivedFlow,
    FlowNode,
    FlowPlatform,
    FlowState,
)


class PolicyFault(InputError):
    """A decision that cannot be carried out."""

    def __init__(self, cause: str) -> None:
        super().__init__(f"the scheduler broke a rule: {cause}", "see the docstring of FlowPolicy.step")


def _shifted(lists: Sequence[Sequence[int]], by: int) -> Sequence[Sequence[int]]:
    return [[number + by for number in numbers] for numbers in lists] if by else lists


def _without(numbers: tuple[int, ...], number: int) -> tuple[int, ...]:
    return () if numbers == (number,) else tuple(other for other in numbers if other != number)


class FlowTracker(FlowState):
    def __init__(self, platform: FlowPlatform) -> None:
        super().__init__(platform)
        self._seen = FlowObservation(self)
        self._closed: dict[int, FlowNode] = {}
        # The caller empties these three.
        self.outdated: list[int] = []  # Tasks that were done, and must run again since their output was lost.
        self.fetches: list[tuple[int, int]] = []  # Without shared storage: a file, and the node to send it to.
        self.supplied: list[Placement] = []  # Without shared storage: started tasks that now have all their inputs.

    def observe(self, now_s: float, nodes_starting: int = 0) -> FlowObservation:
        seen, self._seen = self._seen, FlowObservation(self)
        seen.now_s, seen.nodes_starting = now_s, nodes_starting
        return seen

    def apply(self, decision: FlowDecision, now_s: float) -> None:
        """Record a decision. Released nodes are closed; call `remove_node` when they are gone."""
        for task, number in decision.withdraw:
            if task not in self.nodes[number].assigned:
                raise PolicyFault(f"task {task} is not assigned to node {number}")
            self._unplace(task, self.nodes[number])
        for task, number in decision.assign:
            self._assign(task, self.nodes[number])
        for task, number in decision.start:
            self._start(task, self.nodes[number], now_s)
        for number in decision.release:
            self.close_node(number)

    def add_workflow(self, workflow: Workflow, now_s: float, deadline_s: float | None = None) -> ArrivedFlow:
        first_task, first_file, count = len(self.status), len(self.producers), len(workflow.tasks)
        times_s, cores = workflow.times_s(), [task.cores for task in workflow.tasks]
        work_core_s = sum(time_s * width for time_s, width in zip(times_s, cores, strict=True))
        tasks, files = range(first_task, first_task + count), range(first_file, first_file + len(workflow.files))
        tails_s = workflow.tails_s()
        due_s = now_s + max(tails_s) if deadline_s is None else deadline_s
        flow = ArrivedFlow(workflow, tasks, files, now_s, deadline_s, due_s, count, work_core_s)
        self.flows[flow] = None
        self.flow_of += [flow] * count
        self.parents += _shifted(workflow.parents, first_task)
        self.children += _shifted(workflow.children, first_task)
        self.reads += _shifted(workflow.reads, first_file)
        self.writes += _shifted(workflow.writes, first_file)
        self.cores += cores
        self.times_s += times_s
        self.tails_s += tails_s
        self.status += bytes(count)
        self.parents_left += map(len, workflow.parents)
        self.places += [()] * count
        self.producers += [file.producer + first_task for file in workflow.files]
        self.readers += _shifted([file.readers for file in workflow.files], first_task)
        self.sizes_bytes += [NOMINAL_SIZE_BYTES if f.size_bytes is None else f.size_bytes for f in workflow.files]
        self.holders += [()] * len(files)
        self._seen.arrived.append(flow)
        return flow

    def restore(
        self, now_s: float, done: Iterable[int], running: Iterable[Placement], kept: Mapping[int, int | None]
    ) -> None:
        """Take up a run on shared storage, before the first observation.

        `kept` gives the node of each output of a done or running task that does not go to shared storage. With None,
        or a node that was not added, the file is lost. The other outputs of done tasks count as stored.
        """
        self.kept.update({file: node for file, node in kept.items() if node is not None and node in self.nodes})
        for task in done:
            self._set_status(task, DONE)
            for file in self.writes[task]:
                if file in self.kept:
                    self.deliver(file, self.kept[file])
                elif file not in kept:
                    self.stored.add(file)
        for task, number in running:
            self.places[task] += (number,)
            self._take_cores(task, self.nodes[number], now_s)
        self._make_again(file for file in kept if self.is_needed(file))

    def add_node(self, number: int, cores: int) -> None:
        """Numbers are the caller's, and are not used twice."""
        self.nodes[number] = FlowNode(number, cores, cores)
        self.nodes_with_room.add(number)
        self._seen.joined.append(number)

    def close_node(self, number: int) -> None:
        """The node takes no more tasks and its files are given up. What runs there may still end."""
        node = self.nodes.pop(number, None)
        if node is None:
            return
        self._closed[number] = node
        self.nodes_with_room.discard(number)
        self._seen.left.append(number)
        node.awaited.clear()
        for file in node.files:
            self.holders[file] = _without(self.holders[file], number)
            self.kept.pop(file, None)
        for task in sorted(node.assigned):
            self.give_back(task, number)
        self._make_again([file for file in sorted(node.files) if self.is_needed(file)])

    def remove_node(self, number: int) -> None:
        """The node is gone, with its tasks and files. What is still needed of them will be computed again."""
        self.close_node(number)
        if number in self._closed:
            for task in list(self._closed[number].running):
                self.give_back(task, number)
            del self._closed[number]

    def kept_outputs(self, task: int) -> list[int]:
        """Those outputs of a started task that need not go to shared storage, since all their readers run there."""
        return [file for file in self.writes[task] if file in self.kept]

    def finish(self, task: int, number: int) -> None:
        node = self.nodes.get(number) or self._closed[number]
        is_closed = number in self._closed
        if is_closed and self.kept_outputs(task):
            self.give_back(task, number)
            return
        self._free_cores(task, node)
        self.places[task] = _without(self.places[task], number)
        for file in self.writes[task]:
            if self.platform.has_shared_storage and file not in self.kept:
                self.stored.add(file)
            if not is_closed:
                self.deliver(file, number)
            if not self.platform.has_shared_storage:
                self._send_to_readers(file)
        if self.status[task] == TO_DO:
            self._set_status(task, DONE)
        if is_closed:
            self._make_again([file for file in self.writes[task] if self.is_needed(file)])

    def give_back(self, task: int, number: int) -> None:
        """A placed task did not run to its end, or will be tried again."""
        node = self.nodes.get(number) or self._closed[number]
        if task in node.running:
            self._free_cores(task, node)
            for file in self.writes[task]:
                if not self.holders[file]:
                    self.kept.pop(file, None)
        self._unplace(task, node)
        if self.is_unplaced(task):
            self._seen.returned.append(task)
            self._announce(task)

    def deliver(self, file: int, number: int) -> None:
        """A copy of the file now lies on the node."""
        node = self.nodes[number]
        if file in node.files:
            return
        node.files.add(file)
        self.holders[file] += (number,)
        for task in node.awaited.pop(file, ()):
            node.lacking[task] -= 1
            if not node.lacking[task]:
                del node.lacking[task]
                if task in node.running:
                    self.supplied.append((task, number))
                elif not self.parents_left[task]:
                    self._seen.startable.append((task, number))

    def must_fetch(self, file: int, number: int) -> bool:
        """Whether the node waits for a file that another node has, and will not make it itself."""
        node = self.nodes.get(number)
        if node is None or file not in node.awaited or not self.holders[file]:
            return False
        # A reader that holds cores does not wait for a duplicate, which may need those cores.
        producer = self.producers[file]
        return number not in self.places[producer] or any(task in node.running for task in node.awaited[file])

    def _assign(self, task: int, node: FlowNode) -> None:
        if node.number in self.places[task] or self.status[task] == ABANDONED:
            raise PolicyFault(f"task {task} is on node {node.number} already, or was given up")
        self.places[task] += (node.number,)
        node.assigned.add(task)
        if not self.platform.has_shared_storage:
            lacking = [file for file in self.reads[task] if file not in node.files]
            for file in lacking:
                if file in node.awaited:
                    node.awaited[file].append(task)
                else:
                    node.awaited[file] = [task]
                    if self.holders[file]:
                        self.fetches.append((file, node.number))
            if lacking:
                node.lacking[task] = len(lacking)
                return
        if not self.parents_left[task]:
            self._seen.startable.append((task, node.number))

    def _start(self, task: int, node: FlowNode, now_s: float) -> None:
        if task not in node.assigned:
            self._assign(task, node)
        if self.parents_left[task] or self.cores[task] > node.free_cores or self.pin(task) not in (None, node.number):
            raise PolicyFault(f"task {task} cannot start on node {node.number}: it lacks a parent, cores or an input")
        self._run(task, node, now_s)

    def _run(self, task: int, node: FlowNode, now_s: float) -> None:
        node.assigned.remove(task)
        self._take_cores(task, node, now_s)
        if self.platform.has_shared_storage:
            for file in self.writes[task]:
                readers = [reader for reader in self.readers[file] if self.status[reader] == TO_DO]
                if readers and file not in self.stored and all(reader in node.assigned for reader in readers):
                    self.kept[file] = node.number
                else:
                    self.kept.pop(file, None)
        elif task not in node.lacking:
            self.supplied.append((task, node.number))
        else:
            self.fetches += [(file, node.number) for file in self.reads[task] if file in node.awaited]

    def _take_cores(self, task: int, node: FlowNode, now_s: float) -> None:
        node.running[task] = now_s
        node.free_cores -= self.cores[task]
        if node.free_cores <= 0:
            self.nodes_with_room.discard(node.number)

    def _free_cores(self, task: int, node: FlowNode) -> None:
        del node.running[task]
        node.free_cores += self.cores[task]
        if node.free_cores > 0 and node.number in self.nodes:
            self.nodes_with_room.add(node.number)
        self._seen.ended.append((task, node.number))

    def _unplace(self, task: int, node: FlowNode) -> None:
        node.assigned.discard(task)
        self.places[task] = _without(self.places[task], node.number)
        if node.lacking.pop(task, 0):
            for file in self.reads[task]:
                if file in node.awaited:
                    node.awaited[file].remove(task)
                    if not node.awaited[file]:
                        del node.awaited[file]
        # Others may have counted on this copy of the task.
        self.fetches += [(file, node.number) for file in self.writes[task] if file in node.awaited]

    def _abandon(self, task: int) -> None:
        self._set_status(task, ABANDONED)
        self._seen.abandoned.append(task)
        for number in self.places[task]:
            self.give_back(task, number)

    def _send_to_readers(self, file: int) -> None:
        places = self.places
        for number in {number: None for reader in self.readers[file] for number in places[reader]}:
            if number in self.nodes and file in self.nodes[number].awaited:
                self.fetches.append((file, number))

    def _set_status(self, task: int, status: int) -> None:
        before, self.status[task] = self.status[task], status
        flow = self.flow_of[task]
        change = (status == TO_DO) - (before == TO_DO)
        flow.tasks_left += change
        flow.work_left_core_s += change * self.times_s[task] * self.cores[task]
        if not flow.tasks_left:
            self.flows.pop(flow, None)
        elif change > 0:
            self.flows[flow] = None
        parents_left = self.parents_left
        if status == DONE and before != DONE:
            for child in self.children[task]:
                parents_left[child] -= 1
                if not parents_left[child]:
                    self._announce(child)
        elif before == DONE and status != DONE:
            for child in self.children[task]:
                parents_left[child] += 1

    def _announce(self, task: int) -> None:
        if self.is_ready(task):
            self._seen.ready.append(task)
        for number in self.places[task]:
            if number in self.nodes and self.is_startable(task, self.nodes[number]):
                self._seen.startable.append((task, number))

    def _make_again(self, files: Iterable[int]) -> None:
        """Undo the producers of those of `files` that lie nowhere, and so on up through their own inputs."""
        wanted, undone = list(files), []
        for file in wanted:
            producer = self.producers[file]
            if self.status[producer] == DONE and not self.holders[file] and file not in self.stored:
                self._set_status(producer, TO_DO)
                undone.append(producer)
                wanted += self.reads[producer]
        self.outdated += undone
        for task in undone:
            if not self.places[task]:
                self._seen.returned.append(task)
            self._announce(task)
