"""The files of a workflow's tasks: some are written in place, and some never leave this node."""

import contextlib
import os
import shutil
from typing import Dict, Iterator, List, Tuple

from .environment import to_bytes
from .freshness import look_afresh_under
from .outputs import StagedFiles, remove_tree, staging_path
from .records import Record
from .scratch import Scratch
from .stamps import stamp_of
from .worklist import Order


class FlowOutputs(StagedFiles):
    """Those that the command writes under their own names cannot be staged, so the files before them step aside.

    What was there can then neither pass for this attempt's work, nor be lost to an attempt that fails.
    """

    def __init__(self, order: Order, tag: str) -> None:
        super().__init__(order.campaign["folder"], order.files, tag)
        for position in order.campaign["task"]["in_place"]:
            self.staged[position] = self._paths[position]
        self._resumes = bool(order.campaign["checkpoint_signal"])
        self._asides: Dict[bytes, bytes] = {}

    def make_folders(self) -> None:
        super().make_folders()
        for path, staged in zip(self._paths, self.staged):
            # Never a folder, which may hold more than this task made.
            if path == staged and not self._resumes and not os.path.isdir(path):
                aside = staging_path(path, "fallow-before")
                with contextlib.suppress(FileNotFoundError):
                    if os.path.lexists(aside):
                        # An attempt died here, and this is its half.
                        os.unlink(path)
                    else:
                        os.rename(path, aside)
                self._asides[path] = aside

    def move_into_place(self) -> None:
        super().move_into_place()
        while self._asides:
            remove_tree(self._asides.popitem()[1])

    def discard(self) -> None:
        for path, staged in zip(self._paths, self.staged):
            if path != staged:
                remove_tree(staged)
        while self._asides:
            path, aside = self._asides.popitem()
            with contextlib.suppress(OSError):
                os.unlink(path)
            with contextlib.suppress(OSError):
                os.rename(aside, path)


class _KeptFile:
    def __init__(self, order: Order, position: int, readers: int, folder: bytes) -> None:
        self.task, self.position, self.readers = order.task, position, readers
        self.folder = folder
        self.home = os.path.join(order.campaign["folder"], order.files[position])
        self.path = os.path.join(folder.decode("utf-8", "surrogateescape"), os.path.basename(self.home))


class NodeFiles:
    """Outputs that lie on this node's own disk until all their readers have succeeded."""

    def __init__(self, scratch: Scratch, tag: str) -> None:
        self._scratch = scratch
        self._tag = tag
        self._kept: Dict[Tuple[str, str], _KeptFile] = {}  # by campaign and declared name

    def placed(self, order: Order) -> Order:
        """The order, with the paths that its files have on this node."""
        campaign, task = order.campaign, order.campaign["task"]
        # An attempt that was cut short here may have looked for a file that another node has made since.
        look_afresh_under(campaign["folder"], self._inputs_of(order))
        if not self._kept and not task["kept"]:
            return order
        for position, readers in task["kept"]:
            kept = _KeptFile(order, position, readers, self._scratch.path_of(b"%d.%d" % (order.serial, position)))
            self._kept[campaign["id"], order.files[position]] = kept
            # From now on, a file of that name in the workflow's folder is this one, saved.
            remove_tree(to_bytes(kept.home))

        def here(name: str) -> str:
            kept = self._kept.get((campaign["id"], name))
            return name if kept is None else kept.path

        values = [here(it) if position in task["input_values"] else it for position, it in enumerate(order.values)]
        campaign = dict(campaign, arguments=list(map(here, campaign["arguments"])))
        return order._replace(campaign=campaign, values=values, files=list(map(here, order.files)))

    def conclude(self, order: Order, receipt: Record) -> None:
        """`order` is the one that the driver sent. Adds to the receipt what a later run needs to know of the files."""
        campaign, task = order.campaign, order.campaign["task"]
        if receipt["outcome"] != "done":
            for position, _ in task["kept"]:
                self._remove((campaign["id"], order.files[position]))
            return
        kept = [position for position, _ in task["kept"]]
        if kept:
            receipt["kept"] = kept
        paths = ((it, os.path.join(campaign["folder"], order.files[it])) for it in task["read"] if it not in kept)
        stamps = {order.files[position]: stamp_of(to_bytes(path)) for position, path in paths}
        if stamps:
            receipt["stamps"] = stamps
        for name in self._inputs_of(order) if self._kept else ():
            if (campaign["id"], name) in self._kept:
                self._kept[campaign["id"], name].readers -= 1
                if not self._kept[campaign["id"], name].readers:
                    self._remove((campaign["id"], name))

    @staticmethod
    def _inputs_of(order: Order) -> List[str]:
        named = [order.values[position] for position in order.campaign["task"]["input_values"]]
        return sorted({*named, *order.campaign["arguments"]})

    def _remove(self, key: Tuple[str, str]) -> None:
        if key in self._kept:
            remove_tree(self._kept.pop(key).folder)

    def share(self) -> Iterator[Record]:
        """Copy what is still needed to its workflow's folder, with a receipt for each file that got there."""
        for (campaign_id, _), kept in self._kept.items():
            files = StagedFiles("/", [kept.home], self._tag)
            try:
                files.make_folders()
                copy = shutil.copytree if os.path.isdir(to_bytes(kept.path)) else shutil.copy2
                copy(os.fsdecode(to_bytes(kept.path)), os.fsdecode(files.staged[0]))
                files.move_into_place()
            except OSError:
                files.discard()
            else:
                yield {"k": "shared", "campaign": campaign_id, "task": kept.task, "position": kept.position}
