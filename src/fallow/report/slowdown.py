"""How reads and writes slow down as a file server's load rises: as a document, in words and as a plot."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from itertools import pairwise
from typing import Any

from matplotlib.figure import Figure

from fallow.report.drawing import colour_of, new_figure


@dataclass(frozen=True)
class Level:
    """One stair. The times are those that 9 in 10 transfers stay within."""

    load: float
    bytes_per_s: float
    write_s: float
    read_s: float


def ninth_decile(values: Sequence[float]) -> float:
    return sorted(values)[(9 * len(values) - 1) // 10]


@dataclass(frozen=True)
class Slowdown:
    levels: list[Level]  # the first is at rest
    most: float  # how many times slower a write may be
    unit: str = ""

    @property
    def is_reached(self) -> bool:
        return any(level.write_s > self.most * self.levels[0].write_s for level in self.levels)

    @property
    def reference(self) -> float:
        """The load at which writes first get that slow, or else the highest that was tried."""
        allowed_s = self.most * self.levels[0].write_s
        for lower, higher in pairwise(self.levels):
            if higher.write_s > allowed_s:
                share = (allowed_s - lower.write_s) / (higher.write_s - lower.write_s)
                return lower.load + share * (higher.load - lower.load)
        return max(level.load for level in self.levels)

    def document(self) -> dict[str, Any]:
        levels = [asdict(level) for level in self.levels]
        return {"most": self.most, "reference": self.reference, "is_reached": self.is_reached, "levels": levels}

    def text(self) -> str:
        rest = self.levels[0]
        lines = ["Times that 9 in 10 transfers stay within", f"{'Load':>12}{'MB/s':>9}{'Write':>20}{'Read':>20}"]
        for level in self.levels:
            load, times = (
                f"{level.load:.3g}{self.unit}",
                (_cell(level.write_s, rest.write_s), _cell(level.read_s, rest.read_s)),
            )
            lines.append(f"{load:>12}{level.bytes_per_s / 1e6:>9.1f}{times[0]:>20}{times[1]:>20}")
        verdict = f"  Writes are at most {self.most:g} times as slow up to a load of {self.reference:.3g}{self.unit}"
        return "\n".join([*lines, verdict + ("." if self.is_reached else ", the highest that was tried.")])


def draw_slowdown(slowdown: Slowdown) -> Figure:
    figure, rest = new_figure(3.4), slowdown.levels[0]
    levels = sorted(slowdown.levels, key=lambda level: level.load)
    axes, loads = figure.subplots(), [level.load for level in levels]
    axes.plot(loads, [it.write_s / rest.write_s for it in levels], "o-", color=colour_of(0), label="Writes")
    axes.plot(loads, [it.read_s / rest.read_s for it in levels], "x:", color=colour_of(1), label="Reads")
    axes.axhline(slowdown.most, color="black", linestyle="--", linewidth=1, label="Allowed")
    axes.axvline(slowdown.reference, color="#999999", linewidth=1, label=f"Reference {slowdown.reference:.3g}")
    axes.set(xlabel="Load" + (slowdown.unit and f" ({slowdown.unit.strip()})"), ylabel="Times as slow as at rest")
    axes.set(title="Reads and writes against the load, at the 90th percentile", xlim=(0, None), ylim=(0, None))
    axes.grid(axis="y")
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1))
    return figure


def _cell(time_s: float, rest_s: float) -> str:
    return (f"{time_s:.3g} s" if time_s >= 1 else f"{1e3 * time_s:.3g} ms") + f" {f'x{time_s / rest_s:.1f}':>7}"
