"""Keep this fallow's hands off what a newer one wrote."""

import contextlib
import functools
import os
import re
from pathlib import Path

from fallow.runner import records
from fallow.store import files

# How every file of records begins, in every format to come.
_START = re.compile(rb'[0-9a-f]{8} \{"format":(\d+)')
_START_BYTES = 32


def refuse_newer(folder: Path) -> None:
    """Raises InputError if a file in `folder` is of a newer format, even one that the caller would not read."""
    with contextlib.suppress(OSError):
        for name in files.list_folder(folder):
            # It may be a folder, or have gone since.
            with contextlib.suppress(OSError):
                _refuse_newer_file(os.path.join(folder, name))


# A file keeps its format, so a process that polls reads each one once.
@functools.lru_cache(maxsize=16384)
def _refuse_newer_file(path: str) -> None:
    with open(path, "rb", buffering=0) as file:
        start = _START.match(file.read(_START_BYTES))
    if start and int(start[1]) > records.FORMAT_VERSION:
        # This raises, unless the checksum shows that the number is mere damage.
        files.read_record(Path(path))
