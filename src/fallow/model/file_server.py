"""What a harvest policy sees of the shared file server: a sensor's reading, and what our own tasks read and write."""

from collections.abc import Mapping, Sequence

from msgspec import Struct

# Linux takes a sample every 5 s, and averages them with this time constant.
LOAD_SAMPLE_S, LOAD_LAG_S = 5.0, 60.0


class TaskIO(Struct, frozen=True, gc=False):
    """What the runner measured of one attempt."""

    read_bytes: int = 0
    written_bytes: int = 0
    wait_s: float = 0.0  # how long it was blocked on files


class EndedTask(Struct, frozen=True, gc=False):
    """An attempt that has ended, with what it read and wrote."""

    campaign: str
    end_s: float
    run_s: float
    io: TaskIO
    is_whole: bool  # otherwise it was cut short, and says little about the others


class Reading(Struct, frozen=True, kw_only=True):
    """The server's load and the level not to exceed, in the sensor's unit."""

    load: float | None  # None: the sensor gives nothing that can be trusted, and `trouble` says why
    reference: float | None
    unit: str = ""
    lag_s: float = 0.0  # the time constant with which the sensor averages
    counts_threads: bool = False  # it is a load average
    slow_share: float | None = None  # of a probe: the share of its writes that took longer than the reference
    trouble: str = ""


class Traffic(Struct, frozen=True):
    """One campaign's tasks on this cluster."""

    ages_s: Sequence[float]  # of those that run; below zero for those that are granted a later start
    cores: int = 1
    priority: int = 0
    weight: float = 1.0
    last_turn_age_s: float | None = None  # since the latest start that was granted, while starts are spaced


class FileServerView(Struct, frozen=True):
    """The sensor's reading, and what our own tasks are doing to the file server."""

    reading: Reading
    campaigns: Mapping[str, Traffic]
    ended: Sequence[EndedTask] = ()  # since the last step
    moved_bytes: int = 0  # read and written since the last step, by running tasks too
