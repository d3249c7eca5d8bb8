"""What the laws that keep their own last output share."""

from fallow.control.signals import UNLIMITED, clamp, cycles_in, known, require_finite


class Tracking:
    output: float

    def track(self, applied: float) -> None:
        """Go on from `applied`, because something else overruled the last output."""
        require_finite(applied=applied)
        self.output = float(applied)


class WholeCycles(Tracking):
    """A law whose terms assume whole cycles, so that a tick which comes much too early waits for the next."""

    period_s: float
    unread_cycles: float

    def step(
        self,
        reference: float,
        reading: float | None,
        elapsed_s: float | None = None,
        *,
        low: float = -UNLIMITED,
        high: float = UNLIMITED,
    ) -> float:
        """The output, within `low` and `high`. Without a reading it holds still."""
        goal, reading = known(reference), known(reading)
        self.unread_cycles += cycles_in(elapsed_s, self.period_s)
        wanted = self.output
        if goal is not None and reading is not None and (self.unread_cycles >= 0.5 or not self._has_read()):
            wanted = self._wanted(goal, reading)
        self.output = clamp(wanted, low, high)
        return self.output

    def _has_read(self) -> bool:
        raise NotImplementedError

    def _wanted(self, reference: float, reading: float) -> float:
        """Takes in the reading, and sets `unread_cycles` back."""
        raise NotImplementedError
