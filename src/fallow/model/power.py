"""What a node draws in each of its five states, and what electricity costs."""

from bisect import bisect_right
from math import inf

from msgspec import Struct

JOULES_PER_KWH = 3.6e6
STATES = ("computing", "idle", "switching_on", "switching_off", "off")


class PowerModel(Struct, frozen=True, gc=False):
    """A node computes while any of its cores does. A switch cannot be interrupted."""

    computing_w: float
    idle_w: float
    off_w: float
    switching_on_w: float
    switch_on_s: float
    switching_off_w: float
    switch_off_s: float
    # False for a SimGrid host with no sleep state.
    can_sleep: bool = True

    @property
    def peak_w(self) -> float:
        return max(self.computing_w, self.idle_w, self.switching_on_w, self.switching_off_w)


# Grid'5000's Taurus cluster, as Poquet's thesis (2017) has it.
TAURUS = PowerModel(190.74, 95.0, 9.75, 125.17, 151.52, 101.0, 6.1)
MODELS = {"taurus": TAURUS}


class Tariff(Struct, frozen=True):
    """Money or grams of CO2 for a kWh. Each value holds from its time on, and the first also before."""

    times_s: tuple[float, ...]
    values: tuple[float, ...]

    def at(self, time_s: float) -> float:
        return self.values[max(0, bisect_right(self.times_s, time_s) - 1)]

    def next_change_s(self, time_s: float) -> float:
        position = bisect_right(self.times_s, time_s)
        return self.times_s[position] if position < len(self.times_s) else inf


class PowerReading(Struct, frozen=True, gc=False):
    """The cluster from `time_s` until the next reading. The nodes that it does not count are idle."""

    time_s: float
    power_w: float
    # Since the first reading: the energy before this time, and the switches begun up to and at it.
    spent_j: float
    switches: int
    computing: int
    switching_on: int
    switching_off: int
    off: int
