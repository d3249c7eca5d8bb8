"""What `fallow power run` keeps: the nodes that it has drained, so that another process can undo that."""

from pathlib import Path

from fallow.model.errors import InputError
from fallow.runner import records
from fallow.store import files
from fallow.store.home import Home


def folder(home: Home) -> Path:
    return home.state / "power"


def read_drained(home: Home) -> list[str]:
    if not (path := folder(home) / "drained").exists():
        return []
    if (record := files.read_record(path)) is None:
        remedy = "set drain=NO on the nodes that fallow had drained, and remove it"
        raise InputError("this list of drained nodes is damaged", remedy, path=path)
    return list(record["nodes"])


def write_drained(home: Home, nodes: list[str]) -> None:
    files.replace_whole(folder(home) / "drained", records.encode(records.header("drained", nodes=nodes)))
