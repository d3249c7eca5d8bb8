"""Tell a command or a metric that has stopped from a load that stands still."""

from msgspec.structs import replace

from fallow.model.file_server import Reading
from fallow.model.units import format_duration

# A fraction that has not moved for this long, while our tasks read and write, comes from something that has stopped.
# A whole number may be a count that really stands still.
_FROZEN_S = 600.0

# A value, for how long it has stood while tasks used the server, and when it was last read.
Unmoved = tuple[float, float, float]


def unless_stale(
    kind: str, reading: Reading, unmoved: Unmoved | None, now_s: float, *, is_in_use: bool
) -> tuple[Reading, Unmoved | None]:
    """With what to remember. The driver saves that, since each tick is a new process."""
    load = reading.load
    if load is None:
        return reading, unmoved and (unmoved[0], unmoved[1], now_s)
    if load.is_integer() or kind not in ("command", "prometheus"):
        return reading, None
    if unmoved is None or unmoved[0] != load:
        return reading, (load, 0.0, now_s)
    # Two readings alike prove nothing, however far apart.
    same_s = unmoved[1] + is_in_use * min(max(0.0, now_s - unmoved[2]), _FROZEN_S / 2)
    if same_s > _FROZEN_S:
        trouble = f"it has stood at {load:g} for {format_duration(same_s)} of reads and writes"
        reading = replace(reading, load=None, trouble=f"the {kind} sensor fails: {trouble}")
    return reading, (load, same_s, now_s)
