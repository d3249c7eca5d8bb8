"""A publication's figures beside fallow's: as a document, as rows of text and as a page."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from matplotlib.figure import Figure

from fallow.formats.writing import replacing
from fallow.report.drawing import colour_of, house_style, new_figure, save_plot
from fallow.report.page import Page

PUBLISHED, OURS = "published", "fallow"
CLAIMS_TITLE, DIFFERENCES_TITLE = "What it concludes", "Where the set-up differs"


class Column(NamedTuple):
    key: str
    heading: str
    form: str = "{:.1%}"


class Row(NamedTuple):
    name: str
    by: str  # PUBLISHED or OURS
    values: Sequence[float | None]  # one for each column


@dataclass(frozen=True)
class Table:
    title: str
    columns: Sequence[Column]
    rows: Sequence[Row]
    source: str | None = None  # where the published rows stand

    @property
    def caption(self) -> str:
        return f"{self.title} ({self.source})" if self.source else self.title

    def texts(self) -> tuple[list[str], list[list[str]]]:
        """The header and the rows. Whose a row is goes without saying where all are fallow's."""
        is_mixed = any(row.by == PUBLISHED for row in self.rows)
        rows: list[list[str]] = []
        for before, row in zip([None, *self.rows], self.rows, strict=False):
            pairs = zip(self.columns, row.values, strict=True)
            cells = ["-" if value is None else column.form.format(value) for column, value in pairs]
            rows.append(["" if before and before.name == row.name else row.name, *[row.by] * is_mixed, *cells])
        return ["", *[""] * is_mixed, *(column.heading for column in self.columns)], rows

    def document(self) -> dict[str, Any]:
        keys = [column.key for column in self.columns]
        rows = [{"name": row.name, "by": row.by, **dict(zip(keys, row.values, strict=True))} for row in self.rows]
        return {"title": self.title, "source": self.source, "rows": rows}


@dataclass(frozen=True)
class Claim:
    """What a publication says, in our words, and whether this run bears it out."""

    claim: str
    source: str
    holds: bool
    evidence: str

    def text(self) -> str:
        return f"{'Holds' if self.holds else 'Does not hold'} here: {self.claim} ({self.source}). {self.evidence}"


class Plot(NamedTuple):
    name: str
    title: str
    draw: Callable[[], Figure]


@dataclass
class Reproduction:
    tables: list[Table] = field(default_factory=list)
    claims: list[Claim] = field(default_factory=list)
    differences: list[str] = field(default_factory=list)
    plots: list[Plot] = field(default_factory=list)

    def __add__(self, other: "Reproduction") -> "Reproduction":
        return Reproduction(
            self.tables + other.tables,
            self.claims + other.claims,
            self.differences + other.differences,
            self.plots + other.plots,
        )

    def document(self) -> dict[str, Any]:
        tables, claims = [table.document() for table in self.tables], [asdict(claim) for claim in self.claims]
        return {"tables": tables, "claims": claims, "differences": self.differences}


def write_reproduction(found: Reproduction, citation: str, path: Path, plots: Path, plot_format: str) -> None:
    page = Page(citation)
    for table in found.tables:
        page.heading(table.caption)
        page.table(*table.texts())
    for title, texts in ((CLAIMS_TITLE, [it.text() for it in found.claims]), (DIFFERENCES_TITLE, found.differences)):
        page.heading(title)
        for text in texts:
            page.paragraph(text)
    with house_style():
        for plot in found.plots:
            page.heading(plot.title)
            page.image(save_plot(plot.draw(), plots / f"{plot.name}.{plot_format}"), plot.title)
    with replacing(path) as file:
        file.write(page.html())


class Panel(NamedTuple):
    title: str
    times: Sequence[float]
    lines: Mapping[str, Sequence[float]]
    reference: float | None = None


def draw_panels(rows: Sequence[Sequence[Panel]], x_label: str, y_label: str, *, has_one_scale: bool = False) -> Figure:
    """Signals over time. A label has the same colour in every panel."""
    figure = new_figure(0.8 + (2.6 if len(rows) < 3 else 1.5) * len(rows))
    grid = figure.subplots(len(rows), len(rows[0]), sharex=True, sharey=has_one_scale, squeeze=False)
    labels = list(dict.fromkeys(label for row in rows for panel in row for label in panel.lines))
    legend = {}
    for row, row_axes in zip(rows, grid, strict=True):
        for panel, axes in zip(row, row_axes, strict=True):
            for label, values in panel.lines.items():
                (legend[label],) = axes.plot(panel.times, values, color=colour_of(labels.index(label)), linewidth=1.2)
            if panel.reference is not None:
                legend["Reference"] = axes.axhline(panel.reference, color="black", linewidth=0.8, linestyle="--")
            axes.set_title(panel.title)
            axes.margins(x=0)
            axes.grid(axis="y")
    for axes in grid[:, 0]:
        axes.set(ylabel=y_label, ylim=(0, None))
    for axes in grid[-1]:
        axes.set_xlabel(x_label)
    figure.legend(list(legend.values()), list(legend), loc="outside upper right", ncols=len(legend))
    return figure
