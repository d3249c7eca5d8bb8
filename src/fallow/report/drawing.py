"""What all plots share: a style, a time axis, and saving."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fallow.formats.writing import replacing
from fallow.model.errors import InputError
from fallow.model.units import format_duration
from fallow.report.runs import Floats

WIDTH_INCHES = 11.0
# Okabe and Ito's colours, which the colour-blind can tell apart.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#999999")
_DASHES = ("-", "--", ":", "-.")
_TIME_UNITS = (("days", 86400), ("hours", 3600), ("minutes", 60), ("seconds", 1))


@dataclass(frozen=True)
class Period:
    """The time that the plots show."""

    first_s: float
    last_s: float

    @property
    def unit(self) -> tuple[str, int]:
        return next((unit for unit in _TIME_UNITS if self.last_s - self.first_s >= 3 * unit[1]), _TIME_UNITS[-1])

    def in_units(self, times_s: Floats) -> Floats:
        return times_s / self.unit[1]

    def edges_s(self, bins: int) -> Floats:
        return np.linspace(self.first_s, self.last_s, bins + 1)

    def label(self, axes: Axes) -> None:
        axes.set_xlim(self.first_s / self.unit[1], self.last_s / self.unit[1])
        axes.set_xlabel(f"Time ({self.unit[0]})")


def colour_of(position: int) -> str:
    return _COLOURS[position % len(_COLOURS)]


def dashes_of(position: int) -> str:
    return _DASHES[position // len(_COLOURS) % len(_DASHES)]


def new_figure(height_inches: float) -> Figure:
    return Figure(figsize=(WIDTH_INCHES, height_inches), layout="constrained")


def shortened(label: str, chars: int = 40) -> str:
    return label if len(label) <= chars else f"…{label[1 - chars :]}"


@contextmanager
def house_style() -> Iterator[None]:
    """Labels are users' text, so `$` starts no formula; and the same plot gives the same bytes."""
    with matplotlib.rc_context(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", message="Glyph .* missing")
        matplotlib.rcdefaults()
        matplotlib.rcParams.update(
            {
                "text.parse_math": False,
                "svg.hashsalt": "fallow",
                "font.size": 9.5,
                "axes.spines.top": False,
                "axes.spines.right": False,
                "axes.titlelocation": "left",
                "axes.titlesize": 10.5,
                "grid.color": "#e6e6e6",
                "axes.axisbelow": True,
                "legend.frameon": False,
            }
        )
        yield


def image_bytes(figure: Figure, format_name: str) -> bytes:
    image = io.BytesIO()
    figure.savefig(image, format=format_name, dpi=130, metadata={"Date": None} if format_name == "svg" else None)
    return image.getvalue()


def zoomed(first_s: float, last_s: float, from_s: float | None, length_s: float | None) -> Period:
    if from_s is not None and from_s >= last_s:
        raise InputError(f"the plots end at {format_duration(last_s)}", "give an earlier time", path="--from")
    first_s = first_s if from_s is None else from_s
    return Period(first_s, max(first_s + 0.001, first_s + length_s if length_s else last_s))


def save_plot(figure: Figure, path: Path) -> bytes:
    """Save in the format of the path's ending, and return a PNG for the page."""
    png = image_bytes(figure, "png")
    with replacing(path) as file:
        file.buffer.write(png if path.suffix == ".png" else image_bytes(figure, path.suffix[1:]))
    return png
