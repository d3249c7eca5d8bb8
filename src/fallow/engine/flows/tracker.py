"""The policies' picture of a workflow, with the corrections that a real cluster calls for."""

from collections.abc import Collection

from fallow.policies.workflow.state import ABANDONED, DONE
from fallow.policies.workflow.tracker import FlowTracker


class LiveTracker(FlowTracker):
    """A task may run elsewhere than it was put, and a node's files may yet be saved while it leaves."""

    def set_room(self, number: int, free_cores: int) -> None:
        self.nodes[number].free_cores = free_cores
        (self.nodes_with_room.add if free_cores > 0 else self.nodes_with_room.discard)(number)

    def take_back(self, task: int) -> None:
        """Wherever it is, it needs a place again."""
        if not self.places[task]:
            self._seen.returned.append(task)
            self._announce(task)
        for number in self.places[task]:
            self.give_back(task, number)

    def run_on(self, task: int, number: int | None, now_s: float) -> None:
        """It runs there, whatever the policy decided. None: on a bundle that is not among the nodes."""
        if number is not None and task in self.nodes[number].running:
            return
        if number is not None and task in self.nodes[number].assigned:
            self._run(task, self.nodes[number], now_s)
            return
        self.take_back(task)
        if number is not None:
            self.places[task] += (number,)
            self._take_cores(task, self.nodes[number], now_s)

    def keep_only(self, task: int, files: Collection[int]) -> None:
        """The task's other outputs go to shared storage."""
        for file in self.kept_outputs(task):
            if file not in files:
                del self.kept[file]

    def succeed(self, task: int) -> None:
        number = next(iter(self.places[task]), None)
        if number is not None and (number not in self.nodes or task in self.nodes[number].running):
            self.finish(task, number)
        if self.status[task] != DONE:
            self._set_status(task, DONE)
            self.stored.update(self.writes[task])
            for number in self.places[task]:
                self.give_back(task, number)

    def abandon(self, task: int) -> None:
        if self.status[task] != ABANDONED:
            self._abandon(task)

    def retire(self, number: int) -> None:
        """Close a node. Its files count as stored, until `lose` says otherwise."""
        files = [file for file, holder in self.kept.items() if holder == number]
        for file in files:
            del self.kept[file]
            if self.status[self.producers[file]] == DONE:
                self.stored.add(file)
        self.close_node(number)
        for reader in {reader for file in files for reader in self.readers[file]}:
            self._announce(reader)

    def lose(self, files: Collection[int]) -> None:
        """They lie nowhere. The tasks that must run again for that are added to `outdated`."""
        self.stored.difference_update(files)
        for file in files:
            for number in self.holders[file]:
                self.nodes[number].files.discard(file)
            self.holders[file] = ()
        self._make_again([file for file in files if self.is_needed(file)])
