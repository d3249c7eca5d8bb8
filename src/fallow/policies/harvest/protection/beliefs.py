"""What is believed of a server whose sensor is a load average. Plain data, so that loading it needs no NumPy."""

from dataclasses import dataclass, field


@dataclass
class Beliefs:
    """busy threads = others + gain x `thread_s_per_byte` x our bytes per second."""

    thread_s_per_byte: float = 0.0  # from how long the first tasks were blocked; 0 until one has moved bytes
    tasks_timed: int = 0
    state: list[float] = field(default_factory=lambda: [0.0, 1.0])  # others, gain
    covariance: list[list[float]] = field(default_factory=lambda: [[1.0, 0.0], [0.0, 0.004]])
    ended_load: float = 0.0  # what our ended tasks add to the load, at a gain of 1
    last: tuple[float, float, float] | None = None  # the time, the load and our part of it, at the last correction
    # The same three, of readings that wait for the writes which were under way then to end.
    unsettled: list[tuple[float, float, float]] = field(default_factory=list)
    tried_threads: float = 0.0  # the most of ours, at a gain of 1, that the gain has been tested on
    noise: float = 1.0  # the variance of the readings, over what our own tasks would explain
    drift: float = 0.0  # the recent misses, in standard deviations
    crowding: float = 0.0  # from 0 to 1: others are there, or were in the last few minutes
    caution: float = 1.0  # scales the margin, so that the share of time above the reference comes out right

    @property
    def others(self) -> float:
        return self.state[0]

    @property
    def gain(self) -> float:
        return self.state[1]
