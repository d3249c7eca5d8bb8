"""Draw the report on saved simulations."""

import os
from collections.abc import Sequence
from pathlib import Path

from fallow.model.errors import InputError, unknown_name
from fallow.model.limits import MAX_COMPARED_RUNS

PLOT_FORMATS = ("png", "svg")


def check_plot_format(plot_format: str) -> None:
    if plot_format not in PLOT_FORMATS:
        raise unknown_name("plot format", plot_format, PLOT_FORMATS)


def page_and_plots(out: Path) -> tuple[Path, Path]:
    """The page that `out` names, or `report.html` in it, and the folder of its plots."""
    page = out if out.suffix in (".html", ".htm") else out / "report.html"
    return page, page.with_name("plots" if page.name == "report.html" else f"{page.stem}-plots")


def report(
    folders: str | os.PathLike[str] | Sequence[str | os.PathLike[str]],
    *,
    out: str | os.PathLike[str] | None = None,
    plot_format: str = "png",
    from_s: float | None = None,
    length_s: float | None = None,
) -> Path:
    """Write one page on the simulations in `folders`, with its plots in a folder beside it, and return its path.

    `out` is the page, or a folder for `report.html`; by default the first of `folders`. `from_s` and `length_s` zoom
    the plots, in the times of `jobs.csv`.
    """
    from fallow.formats.flows.folder import is_flow_folder
    from fallow.formats.saved_format import refuse_newer_simulation
    from fallow.report.document import period_of, write_document
    from fallow.report.flows.document import load_flow_runs, write_flow_page
    from fallow.report.runs import load_runs

    paths = [Path(folders)] if isinstance(folders, str | os.PathLike) else [Path(folder) for folder in folders]
    check_plot_format(plot_format)
    if not 1 <= len(paths) <= MAX_COMPARED_RUNS:
        raise InputError(
            f"a report shows 1 to {MAX_COMPARED_RUNS} runs, not {len(paths)}", "for more, use fallow sweep"
        )
    for path in paths:
        refuse_newer_simulation(path)
    page, plots = page_and_plots(Path(out or paths[0]))
    others = [path for path in paths if not is_flow_folder(path)]
    if not others:
        write_flow_page(load_flow_runs(paths), page, plots, plot_format, from_s, length_s)
    elif len(others) < len(paths):
        cause = "this is not a simulation of workflows, and another of the folders is"
        raise InputError(cause, "report on each kind by itself", path=others[0])
    else:
        runs = load_runs(paths)
        write_document(runs, period_of(runs, from_s, length_s), page, plots, plot_format)
    return page
