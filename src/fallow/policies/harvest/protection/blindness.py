"""What a controller does while its sensor fails: it holds, then backs off."""

from dataclasses import dataclass

from fallow.model.file_server import Reading
from fallow.model.units import format_duration

_HOLD_CYCLES, _LEAST_CYCLE_S = 3, 2.0


@dataclass
class Blindness:
    cycles: float = 0.0
    blind_s: float = 0.0

    def step(self, reading: Reading, period_s: float) -> float:
        """The share of the last pace to keep: all of it for three cycles, and then half as much at each."""
        if reading.load is not None:
            self.cycles = self.blind_s = 0.0
        else:
            # The time before the first failed reading does not count.
            self.blind_s += period_s * bool(self.cycles)
            self.cycles += min(1.0, max(period_s, 1e-3) / _LEAST_CYCLE_S)
        return float(0.5 ** max(0.0, self.cycles - _HOLD_CYCLES))

    def describe(self, reading: Reading) -> str:
        if reading.load is not None:
            return ""
        cause = f"the file server's load is unknown ({reading.trouble})"
        if self.cycles <= _HOLD_CYCLES:
            return f"{cause}, so fallow holds its pace"
        return f"{cause}, and has been for {format_duration(self.blind_s)}, so fallow backs off"
