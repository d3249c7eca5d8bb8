"""A running workflow's dependencies: which tasks are ready, which a failure bars, and which a lost file outdates."""

from collections.abc import Callable, Iterable, Mapping

from fallow.engine.flows.record import FlowRecord
from fallow.engine.flows.tracker import LiveTracker
from fallow.engine.state import Kept, Mark
from fallow.model.workflow import Workflow
from fallow.policies.workflow.state import ABANDONED, TO_DO, FlowPlatform


class FlowGraph:
    """Derived from the saved record, which it keeps up to date. Tasks go by their position, from 0."""

    def __init__(
        self, workflow: Workflow, record: FlowRecord, out: Iterable[int], on_change: Callable[[int, Mark], None]
    ) -> None:
        """`on_change` hears of each task that is barred, or is to run again."""
        self.workflow = workflow
        self.tracker = LiveTracker(FlowPlatform(1, 1, has_shared_storage=True))
        self.out = set(out)  # granted, or ended and not yet judged
        self.ready: dict[int, None] = {}  # not out, and with all parents done
        self._record = record
        self._on_change = on_change

    def restore(
        self, numbers: Mapping[str, int], running: Iterable[tuple[int, int]], granted: Iterable[Kept], now_s: float
    ) -> None:
        """Call once the tracker has the workflow and its nodes, whose `numbers` go by the bundles' tags."""
        record, tracker = self._record, self.tracker
        for task in record.marked(Mark.FAILED, Mark.BARRED):
            tracker.abandon(task)
        places = {
            file: numbers.get(kept.bundle or "")
            for kept in (*record.kept.values(), *granted)
            if kept.bundle is None or kept.bundle in numbers
            for file in self.files_of(kept)
        }
        tracker.restore(now_s, record.marked(Mark.DONE), running, places)
        for task in record.marked(Mark.FAILED, Mark.BARRED):
            self._bar_below(task)
        self._note_outdated()
        self.ready = {task: None for task in range(len(tracker.status)) if self.is_ready(task)}

    def is_ready(self, task: int) -> bool:
        return self.tracker.status[task] == TO_DO and not self.tracker.parents_left[task] and task not in self.out

    def files_of(self, kept: Kept) -> list[int]:
        return [self.workflow.writes[kept.task][position] for position in kept.outputs]

    def holders_of_inputs(self, task: int) -> set[str | None]:
        """The bundles that have the only copy of one of its inputs."""
        all_kept, producers = self._record.kept, self.tracker.producers
        if not all_kept:
            return set()
        found = ((file, all_kept.get(producers[file])) for file in self.workflow.reads[task])
        return {kept.bundle for file, kept in found if kept is not None and file in self.files_of(kept)}

    def hand_out(self, task: int) -> None:
        self.out.add(task)
        self.ready.pop(task, None)

    def succeed(self, task: int) -> None:
        self.out.discard(task)
        self.tracker.succeed(task)
        for child in self.workflow.children[task]:
            if self.is_ready(child):
                self.ready[child] = None

    def come_back(self, task: int) -> None:
        self.out.discard(task)
        self.tracker.take_back(task)
        self._reconsider(task)

    def fail(self, task: int) -> None:
        self.out.discard(task)
        self.tracker.abandon(task)
        self._bar_below(task)

    def lose(self, lost: Iterable[Kept]) -> None:
        self.tracker.lose([file for kept in lost for file in self.files_of(kept)])
        self._note_outdated()

    def _note_outdated(self) -> None:
        outdated, self.tracker.outdated = self.tracker.outdated, []
        for task in outdated:
            self._record.drop(task)
            self._change(task, Mark.AGAIN)
            for child in self.workflow.children[task]:
                self.ready.pop(child, None)
        for task in outdated:
            self._reconsider(task)

    def _reconsider(self, task: int) -> None:
        status = self.tracker.status
        # A parent that ran again, for a lost file, may have failed this time.
        if status[task] == TO_DO and any(status[parent] == ABANDONED for parent in self.workflow.parents[task]):
            self._bar(task)
            self._bar_below(task)
        elif self.is_ready(task):
            self.ready[task] = None

    def _bar_below(self, task: int) -> None:
        stopped = [task]
        for member in stopped:
            for child in self.workflow.children[member]:
                if self.tracker.status[child] == TO_DO and child not in self.out:
                    self._bar(child)
                    stopped.append(child)

    def _bar(self, task: int) -> None:
        self.tracker.abandon(task)
        self.ready.pop(task, None)
        self._change(task, Mark.BARRED)

    def _change(self, task: int, mark: Mark) -> None:
        self._record.mark(task, mark)
        self._on_change(task, mark)
