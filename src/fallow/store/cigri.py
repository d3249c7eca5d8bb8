"""CiGri numbers its campaigns. Each number has a file, with the campaign's label and description, and is used once."""

from pathlib import Path
from typing import Any

from fallow.runner import records
from fallow.store import files
from fallow.store.home import Home


def _path(home: Home, number: int) -> Path:
    return home.state / "cigri" / f"jdl.{number}"


def next_number(home: Home) -> int:
    return max(records.numbered(files.list_folder(_path(home, 0).parent), "jdl."), default=0) + 1


def take_number(home: Home, description: dict[str, Any]) -> int:
    home.prepare()
    files.make_folder(_path(home, 0).parent)
    while not files.create_whole(_path(home, number := next_number(home)), _encoded(description)):
        pass
    return number


def give_back(home: Home, number: int) -> None:
    """Only for a number that no campaign ever got."""
    _path(home, number).unlink(missing_ok=True)


def read_description(home: Home, number: int) -> dict[str, Any]:
    return dict((files.read_record(_path(home, number)) or {}).get("description", {}))


def write_description(home: Home, number: int, description: dict[str, Any]) -> None:
    files.replace_whole(_path(home, number), _encoded(description))


def _encoded(description: dict[str, Any]) -> bytes:
    return records.encode(records.header("jdl", description=description))
