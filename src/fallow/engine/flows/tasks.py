"""What stands in for a campaign's queue in a workflow: the marks, and the graph once it has been read."""

from collections.abc import Iterable, Sequence

from fallow.engine.flows.graph import FlowGraph
from fallow.engine.flows.record import FlowRecord
from fallow.engine.ready import ReadyTasks
from fallow.engine.state import CampaignState, Changes, Mark, Setback


class FlowTasks(ReadyTasks):
    def __init__(self, state: CampaignState, record: FlowRecord, setbacks: Iterable[Setback], changes: Changes) -> None:
        super().__init__(state, (), setbacks, changes)
        self.graph: FlowGraph | None = None
        self._record = record

    @property
    def plain_count(self) -> int:
        return 0

    @property
    def count(self) -> int:
        return 0 if self.graph is None else len(self.graph.ready)

    def add(self, count: int, hints: Sequence[float] | None) -> None:
        self._state.total, self._state.next_fresh = count, count + 1
        self._record.begin(count)

    def put_back(self, task: int, hint: float) -> None:
        if task in self.setbacks:
            super().put_back(task, hint)
        if self.graph is not None:
            self.graph.come_back(task - 1)

    def fail(self, task: int, hint: float) -> None:
        self.forget(task)
        self._record.mark(task - 1, Mark.FAILED)
        if self.graph is not None:
            self.graph.fail(task - 1)

    def retry_failed(self) -> None:
        for task in self._record.marked(Mark.FAILED, Mark.BARRED):
            self._record.mark(task, Mark.WAITING)
            self.graph = None

    def clear(self) -> None:
        super().clear()
        self._record.clear()
