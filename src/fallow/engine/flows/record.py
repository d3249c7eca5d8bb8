"""What is saved of a workflow's progress: a mark for each task, and the results that lie only on a node."""

from collections.abc import Iterable, Mapping

from msgspec.structs import replace

from fallow.engine.bundle import Bundle
from fallow.engine.state import CampaignState, Changes, Kept, Mark, MarkPage

_PAGE_SIZE = 512


class FlowRecord:
    """Tasks go by their position, from 0, as in the graph."""

    def __init__(self, state: CampaignState, saved: Iterable[MarkPage | Kept], changes: Changes) -> None:
        self._state = state
        self._changes = changes
        self._pages: dict[int, MarkPage] = {}
        self.kept: dict[int, Kept] = {}
        self.holders: dict[str, set[int]] = {}  # by bundle: the tasks whose outputs it keeps
        for record in saved:
            if isinstance(record, MarkPage):
                self._pages[record.first] = record
            else:
                self._index(record)

    def begin(self, count: int) -> None:
        for first in range(0, count, _PAGE_SIZE):
            self._pages[first] = MarkPage(self._state.id, first, bytearray(min(_PAGE_SIZE, count - first)))
            self._changes[f"marks/{self._state.id}/{first}"] = self._pages[first]

    def mark_of(self, task: int) -> int:
        return self._pages[task - task % _PAGE_SIZE].marks[task % _PAGE_SIZE]

    def marked(self, *marks: Mark) -> list[int]:
        pages = sorted(self._pages.items())
        return [task for first, page in pages for task, mark in enumerate(page.marks, start=first) if mark in marks]

    def mark(self, task: int, mark: Mark) -> None:
        page, position = self._pages[task - task % _PAGE_SIZE], task % _PAGE_SIZE
        self._state.barred += (mark is Mark.BARRED) - (page.marks[position] == Mark.BARRED)
        page.marks[position] = mark
        self._changes[f"marks/{self._state.id}/{page.first}"] = page
        self._changes[f"campaign/{self._state.id}"] = self._state

    def keep(self, kept: Kept) -> None:
        self.drop(kept.task)
        if kept.outputs:
            self._index(kept)
            self._changes[f"kept/{self._state.id}/{kept.task}"] = kept

    def _index(self, kept: Kept) -> None:
        self.kept[kept.task] = kept
        if kept.bundle is not None:
            self.holders.setdefault(kept.bundle, set()).add(kept.task)

    def drop(self, task: int) -> None:
        if (kept := self.kept.pop(task, None)) is None:
            return
        self._changes[f"kept/{self._state.id}/{task}"] = None
        if kept.bundle is not None:
            self.holders[kept.bundle].remove(task)
            if not self.holders[kept.bundle]:
                del self.holders[kept.bundle]

    def give_up_files_of_gone(self, bundles: Mapping[str, Bundle]) -> list[Kept]:
        """Returns what has just been lost."""
        gone = [tag for tag in self.holders if tag not in bundles or bundles[tag].state.has_left]
        lost = [replace(self.kept[task], bundle=None) for tag in gone for task in sorted(self.holders[tag])]
        for kept in lost:
            self.keep(kept)
        return lost

    def drop_all(self) -> None:
        for task in list(self.kept):
            self.drop(task)

    def clear(self) -> None:
        self.drop_all()
        self._changes.update(dict.fromkeys(f"marks/{self._state.id}/{first}" for first in self._pages))
