"""A campaign's rows of parameters. Each part is written once: a header, blocks of rows, and the blocks' offsets."""

import bisect
import itertools
import os
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from pathlib import Path

from fallow.model.campaign import TaskPart
from fallow.model.errors import InputError
from fallow.model.template import Row
from fallow.runner import records
from fallow.runner.records import Record
from fallow.store import drafts, files

_BLOCK_ROWS = 128
# The last line gives the offset of the index, at a fixed width so that it can be found from the end.
_TRAILER_BYTES = len(records.encode({"index": f"{0:020}"}))


def write_part(folder: Path, rows: Iterable[tuple[Row, float | None]]) -> TaskPart | None:
    """Store rows with their size hints. None if there were none."""
    path, name = drafts.path_in(folder), f"tasks.{files.unique_name()}"
    count, offsets, entries = 0, [], iter(rows)
    try:
        with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            offset = file.write(records.encode(records.header("tasks", block_rows=_BLOCK_ROWS)))
            while block := list(itertools.islice(entries, _BLOCK_ROWS)):
                record: Record = {"rows": [row for row, _ in block]}
                if block[0][1] is not None:
                    record["hints"] = [hint for _, hint in block]
                offsets.append(offset)
                offset += file.write(records.encode(record))
                count += len(block)
            file.write(records.encode({"offsets": offsets}) + records.encode({"index": f"{offset:020}"}))
            file.flush()
            records.sync(file.fileno())
        if count:
            path.rename(folder / name)
    except OSError as error:
        if error.filename is None:
            error.filename = os.fspath(folder)
        raise
    finally:
        path.unlink(missing_ok=True)
    return TaskPart(name, count) if count else None


class TaskList:
    def __init__(self, folder: Path, parts: Sequence[TaskPart]) -> None:
        self._folder = folder
        self._parts = parts
        self._firsts = list(itertools.accumulate((part.count for part in parts), initial=1))
        self._offsets: dict[int, list[int]] = {}
        # Longest first means in no order of the file, so keep a good many blocks.
        self._block = lru_cache(maxsize=512)(self._read_block)

    def forget(self) -> None:
        """Free the memory that makes reading fast."""
        self._block.cache_clear()
        self._offsets.clear()

    def row(self, task: int) -> Row:
        part = bisect.bisect_right(self._firsts, task) - 1
        block, position = divmod(task - self._firsts[part], _BLOCK_ROWS)
        row: Row = self._block(part, block)["rows"][position]
        return row

    def rows(self) -> Iterator[Row]:
        return (row for part in range(len(self._parts)) for block in self._blocks(part) for row in block["rows"])

    def spans_with(self, fragments: Sequence[bytes], first: int = 1) -> Iterator[range]:
        """The blocks from task `first` on whose stored text, in lower case, holds all fragments. Decodes no row."""
        for part, stored in enumerate(self._parts):
            start, stop = self._firsts[part : part + 2]
            if first >= stop:
                continue
            skipped = max(0, first - start) // _BLOCK_ROWS
            self._block(part, skipped)
            with (self._folder / stored.file).open("rb") as file:
                file.seek(self._offsets[part][skipped])
                for task, line in zip(range(start + skipped * _BLOCK_ROWS, stop, _BLOCK_ROWS), file, strict=False):
                    text = line.lower()
                    if all(fragment in text for fragment in fragments):
                        yield range(max(task, first), min(task + _BLOCK_ROWS, stop))

    def hints(self, part: int) -> list[float] | None:
        if "hints" not in self._block(part, 0):
            return None
        return [hint for block in self._blocks(part) for hint in block["hints"]]

    def _blocks(self, part: int) -> Iterator[Record]:
        return (self._read_block(part, block) for block in range(-(-self._parts[part].count // _BLOCK_ROWS)))

    def _read_block(self, part: int, block: int) -> Record:
        path = self._folder / self._parts[part].file
        with path.open("rb") as file:

            def record_at(offset: int) -> Record:
                file.seek(max(offset, 0))
                record = records.decode(file.readline().removesuffix(b"\n"))
                if record is None:
                    remedy = "restore it from a backup, or submit the campaign again under another name"
                    raise InputError("the task list is damaged", remedy, path=path)
                return files.check_format(record, path)

            if part not in self._offsets:
                record_at(0)
                trailer = record_at(os.fstat(file.fileno()).st_size - _TRAILER_BYTES)
                self._offsets[part] = record_at(int(trailer["index"]))["offsets"]
            return record_at(self._offsets[part][block])
