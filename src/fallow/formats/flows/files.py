"""The files of a workflow by name: one spelling for each, and which of them an input stands for."""

import bisect
import fnmatch
import glob
import os
import re
from collections.abc import Collection, Iterable, Iterator
from functools import cached_property

WILDCARD = re.compile(r"[*?[]")


class FlowFiles:
    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._inside = folder.rstrip("/") + "/"
        self._outputs: dict[str, int] = {}  # each with its rank in the workflow

    def normal(self, path: str) -> str:
        whole = os.path.normpath(path if path.startswith("/") else self._inside + path)
        return "." if whole == self._folder else whole.removeprefix(self._inside)

    def declare(self, outputs: Iterable[str]) -> None:
        """Declare every output before any input is looked up."""
        for output in outputs:
            self._outputs.setdefault(output, len(self._outputs))

    @cached_property
    def _sorted(self) -> list[str]:
        return sorted(self._outputs)

    def _beginning_with(self, prefix: str) -> Iterator[str]:
        for position in range(bisect.bisect_left(self._sorted, prefix), len(self._sorted)):
            if not self._sorted[position].startswith(prefix):
                return
            yield self._sorted[position]

    def is_known(self, path: str) -> bool:
        return path in self._outputs or os.path.lexists(os.path.join(self._folder, path))

    def matching(self, pattern: str, own_outputs: Collection[str]) -> list[str]:
        """The outputs that match, in their tasks' order; if there are none, the files that do, by name.

        Never both: a file that an earlier version of the workflow left must not slip in among the outputs.
        """
        levels = [re.compile(fnmatch.translate(level)).match for level in pattern.split("/")]
        found = [
            output
            for output in self._beginning_with(WILDCARD.split(pattern)[0])
            if len(names := output.split("/")) == len(levels)
            and all(match(name) for match, name in zip(levels, names, strict=True))
            and output not in own_outputs
        ]
        if found:
            return sorted(found, key=self._outputs.__getitem__)
        return sorted(path for path in glob.glob(pattern, root_dir=self._folder) if path not in own_outputs)

    def behind(self, path: str, own_outputs: Collection[str]) -> list[str]:
        """The outputs that an input is made of: itself, the folder that holds it, or those that it holds.

        The list is empty for a file that no task writes.
        """
        if path in self._outputs:
            return [path]
        above = path
        while (above := above.rpartition("/")[0]) and above not in own_outputs:
            if above in self._outputs:
                return [above]
        return [output for output in self._beginning_with(path + "/") if output not in own_outputs]
