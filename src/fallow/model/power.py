"""What a node draws in each of its five states, and what electricity costs."""

from bisect import bisect_right
from math import inf

from msgspec import Struct

JOULES_PER_KWH = 3.6e6
STATES = ("computing", "idle", "switching_on", "switching_off", "off")
# Keeps a time that was rounded down from falling before the change that it names.
_INSTANT_S = 1e-5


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
    # The series starts again after this long.
    repeat_s: float | None = None

    def at(self, time_s: float) -> tuple[float, float]:
        """The value, and when it next changes."""
        times_s, shift_s, end_s = self.times_s, 0.0, inf
        if self.repeat_s and len(times_s) > 1:
            shift_s = (time_s - times_s[0] + _INSTANT_S) // self.repeat_s * self.repeat_s
            end_s = times_s[0] + self.repeat_s
        position = max(1, bisect_right(times_s, time_s - shift_s + _INSTANT_S))
        return self.values[position - 1], shift_s + (times_s[position] if position < len(times_s) else end_s)


class EnergyBudget(Struct, frozen=True):
    energy_j: float
    from_s: float
    to_s: float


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
