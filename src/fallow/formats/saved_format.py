"""The version of the folders that simulations leave."""

import re
from pathlib import Path

from fallow.formats.run_folder import RESULT_FILE
from fallow.model.errors import InputError

# A later one is given by `format`, as the result's first key. The first has none.
SAVED_FORMAT = 1
_START = re.compile(rb'\{\s*"format":\s*(\d+)')


def refuse_newer_simulation(folder: Path) -> None:
    """Call before the folder is read or written. Whatever else is wrong with it is for the reader to say."""
    if not (path := folder / RESULT_FILE).is_file():
        return
    with path.open("rb") as file:
        start = _START.match(file.read(64))
    if start and int(start[1]) > SAVED_FORMAT:
        raise InputError("this was written by a newer fallow", "upgrade fallow, or give another folder", path=path)
