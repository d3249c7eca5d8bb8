"""What the pacing of one program sees, decides and reports. Times count from fallow's launch.

These are named tuples because the pacer imports them, and its start-up counts against the deadline.
"""

from enum import StrEnum
from typing import NamedTuple, Protocol


class Mode(StrEnum):
    """Why the program has the cap that it has. Only `PACED` has one."""

    STARTING = "starting"  # the sensor has not moved yet, or not enough to go by
    PACED = "paced"
    HURRYING = "hurrying"  # it needs all the CPU that it can get
    LATE = "late"  # and even that will not do
    FINISHING = "finishing"  # the milestone is reached
    LEARNING = "learning"  # no milestone is known
    SILENT = "silent"
    BACKWARDS = "backwards"


class DeadlineObservation(NamedTuple):
    now_s: float
    progress: float | None  # None: the sensor has nothing to say
    total: float | None  # the milestone
    cpu_s: float  # used by the whole process tree so far
    # The time since the last step in which nothing held it back, and in which it used all its CPU. 0: none, or unknown.
    free_s: float = 0.0
    most_cores: float | None = None  # what other deadline programs leave, when there is not enough for all


class DeadlineDecision(NamedTuple):
    mode: Mode
    cap_cores: float | None  # None: flat out
    period_s: float  # until the next step
    wake_at_progress: float | None = None  # a sensor that can should bring the next step forward at this reading
    reference_per_s: float | None = None
    expected_end_s: float | None = None
    # For sharing the machine: the least that ends on time (None: no amount is known to), and what it would take.
    needed_cores: float | None = None
    wanted_cores: float = 0.0


class Stretch(NamedTuple):
    """The time between two readings that lie far enough apart to give a speed."""

    span_s: float
    progress: float
    offered_core_s: float  # the cap over that time or, where none was binding, the CPU used
    is_new_phase: bool = False  # its cost does not fit that of the stretches before


class RateObservation(NamedTuple):
    """The speed that a program should have, and the speed that it has had."""

    elapsed_s: float  # since the last step
    reference_per_s: float  # the speed wanted
    speed_per_s: float  # S(k): what the sensor moved since the last step, over that time
    most_cores: float
    stretch: Stretch | None = None  # the latest, if one has ended since the last step


class RateLaw(Protocol):
    """From a wanted speed to a cap in cores. No I/O, no clock.

    A law with a `period_s` is stepped at that period; any other whenever the pacing looks.
    """

    def step(self, seen: RateObservation) -> float: ...


class DeadlineSample(NamedTuple):
    """One moment of a paced run. Speeds are in the sensor's units per second; `cap_cores` is None when flat out."""

    time_s: float
    mode: str
    progress: float | None
    total: float | None
    reference_per_s: float | None
    cap_cores: float | None
    cpu_s: float
    expected_end_s: float | None
