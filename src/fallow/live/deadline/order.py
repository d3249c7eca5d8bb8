"""What the caller tells the pacer, and the lines of JSON in which the two talk."""

import json
import os
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

ACTUATORS = ("cgroup-v2", "systemd", "cgroup-v1", "signals")
COUNTER_VARIABLE = "FALLOW_PROGRESS"


class Order(NamedTuple):
    command: list[str]
    environment: dict[str, str]
    group: int  # the process group that the program joins: the caller's, as if the caller had started it
    blocked_signals: list[int]
    launched_s: float  # by `clock_s`
    deadline_s: float
    aim_s: float  # when the sensor should reach the milestone
    sensor: str
    subject: str  # the sensor's pattern or path
    total: float | None
    estimated_total: float | None  # for want of `total`, and of one from the sensor
    uses_terminal: bool
    actuator: str | None  # None: the best there is
    controller: str
    controller_parameters: dict[str, float | str]
    reserve: float | None
    neighbourhood: str  # deadline programs with the same one share the machine
    farewell: str  # for the terminal, should the caller die without tidying it


def clock_s() -> float:
    """The same in every process. Like a deadline, it runs on while the machine sleeps."""
    return time.clock_gettime(time.CLOCK_BOOTTIME)


def send(descriptor: int, kind: str, content: object = None) -> None:
    data = json.dumps([kind, content]).encode() + b"\n"
    while data:
        data = data[os.write(descriptor, data) :]


def messages(descriptor: int) -> Iterator[tuple[str, Any]]:
    """Until the sender has gone."""
    unread = b""
    while data := os.read(descriptor, 1 << 16):
        *lines, unread = (unread + data).split(b"\n")
        for line in lines:
            kind, content = json.loads(line)
            yield kind, content
