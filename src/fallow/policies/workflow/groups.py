"""The groups of the workflows that are under way, and the nodes that have them."""

from dataclasses import dataclass, field

from fallow.model.workflow import Workflow
from fallow.policies.workflow.analysis import Grouping, analyse
from fallow.policies.workflow.observation import FlowObservation, Placement
from fallow.policies.workflow.state import TO_DO, ArrivedFlow, FlowState


@dataclass(eq=False)
class Group:
    tasks: list[int] = field(default_factory=list)
    copies: list[int] = field(default_factory=list)  # Tasks that run here and in another group too.
    node: int | None = None
    _ended: int = 0

    def has_ended(self, state: FlowState) -> bool:
        while self._ended < len(self.tasks) and state.status[self.tasks[self._ended]] != TO_DO:
            self._ended += 1
        return self._ended == len(self.tasks)


class Groups:
    def __init__(self, is_elastic: bool) -> None:
        self._is_elastic = is_elastic
        self.of_task: dict[int, Group] = {}
        self._of_flow: dict[ArrivedFlow, list[Group]] = {}
        self._analysed: dict[tuple[Workflow, int, bool], Grouping] = {}

    def is_alone(self, seen: FlowObservation) -> bool:
        """Whether the workflow that arrives has the platform to itself."""
        return len(seen.arrived) == 1 and self._of_flow.keys() <= {seen.arrived[0]}

    def add(self, flow: ArrivedFlow, seen: FlowObservation) -> tuple[list[Group], bool]:
        """Its groups, and whether a search has balanced them. That is wasted unless it has its nodes to itself."""
        platform, is_alone = seen.state.platform, self.is_alone(seen)
        key = (flow.workflow, platform.max_nodes if is_alone else self._share_of_nodes(flow, seen), is_alone)
        if key not in self._analysed:
            self._analysed[key] = analyse(
                flow.workflow,
                platform,
                key[1],
                should_search=is_alone,
                is_frugal=self._is_elastic or not is_alone,
            )
        grouping = self._analysed[key]
        groups = {number: Group() for number in sorted(set(grouping.groups))}
        for task, number in zip(flow.tasks, grouping.groups, strict=True):
            groups[number].tasks.append(task)
            self.of_task[task] = groups[number]
        for member, number in grouping.copies:
            for group in (groups[number], groups[grouping.groups[member]]):
                group.copies.append(flow.tasks[member])
        self._of_flow[flow] = list(groups.values())
        return self._of_flow[flow], grouping.is_refined

    def forget(self, flow: ArrivedFlow, state: FlowState) -> list[Placement]:
        """Drop a workflow that has ended, and return the copies that it left assigned."""
        groups = self._of_flow.pop(flow, [])
        for group in groups:
            for task in group.tasks:
                del self.of_task[task]
        placed = [(task, number) for group in groups for task in group.copies for number in state.places[task]]
        return [(task, number) for task, number in placed if task in state.nodes[number].assigned]

    def vacant(self, task: int, numbers: list[int], state: FlowState) -> list[int]:
        """Those of the nodes that are not busy with a group of the task's workflow."""
        taken = {group.node for group in self._of_flow[state.flow_of[task]] if not group.has_ended(state)}
        return [number for number in numbers if number not in taken]

    def _share_of_nodes(self, flow: ArrivedFlow, seen: FlowObservation) -> int:
        """By its share of the work, rounded up to a power of two so that few analyses serve a long stream."""
        total_core_s = sum(other.work_left_core_s for other in dict.fromkeys([*self._of_flow, *seen.arrived]))
        most = seen.state.platform.max_nodes
        share = most * flow.work_left_core_s / total_core_s if total_core_s > 0 else 1
        return min(most, 1 << int(share).bit_length())
