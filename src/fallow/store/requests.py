"""What users ask of the driver: a small file each, which the driver removes once it has saved the effect."""

from typing import Literal

import msgspec
from msgspec import Struct

from fallow.runner import records
from fallow.runner.doorbell import Doorbell
from fallow.store import files
from fallow.store.home import Home


class Request(Struct, frozen=True):
    action: Literal["resume", "retry", "pause", "stop", "interrupt", "cancel", "revise", "kill"]
    name: str
    campaign_id: str
    task: int = 0  # the one to kill


def send(home: Home, request: Request) -> str:
    """Returns the request's file name. Numbers, not clocks, keep requests in order."""
    number = max((int(name.partition(".")[0]) for name in waiting(home)), default=0) + 1
    name = f"{number}.{files.unique_name()}"
    files.create_whole(home.requests / name, records.encode(records.header("request", **msgspec.to_builtins(request))))
    bell = Doorbell()
    bell.ring(home.driver_bell)
    bell.close()
    return name


def waiting(home: Home) -> list[str]:
    names = [name for name in files.list_folder(home.requests) if name.partition(".")[0].isdigit()]
    return sorted(names, key=lambda name: (int(name.partition(".")[0]), name))


def read(home: Home, name: str) -> Request | None:
    record = files.read_record(home.requests / name)
    return None if record is None else msgspec.convert(record, Request)


def is_waiting_for(home: Home, campaign: str) -> bool:
    return any((request := read(home, name)) is not None and request.name == campaign for name in waiting(home))
