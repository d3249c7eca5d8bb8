"""The `reproduce` command."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from fallow.api.reproducing import publications
from fallow.api.simulating.reports import page_and_plots
from fallow.cli.arguments import JsonFlag, PlotFormat
from fallow.cli.output import say, show, show_json, show_table, show_wrapped
from fallow.model.errors import InputError

app = typer.Typer()


@app.command(rich_help_panel="Simulation")
def reproduce(
    name: Annotated[
        str | None,
        typer.Argument(
            metavar="[NAME]",
            help=f"{', '.join(publications.PUBLICATIONS)}. Without one, all are listed.",
            autocompletion=lambda: list(publications.PUBLICATIONS),
        ),
    ] = None,
    trace: Annotated[
        list[Path] | None,
        typer.Option(metavar="FILE", help="A log of jobs, such as KTH-SP2. May be repeated. Default: generated jobs."),
    ] = None,
    workflow: Annotated[
        list[Path] | None,
        typer.Option(metavar="FILE", help="A workflow, for benaissa. May be repeated. Default: generated ones."),
    ] = None,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="Also write a page and its plots here.")] = None,
    plot_format: PlotFormat = "png",
    as_json: JsonFlag = False,
) -> None:
    """Run a publication's experiment, and print its figures beside fallow's."""
    if name is None:
        if trace or workflow or out:
            raise InputError("no publication is named", f"add one of {', '.join(publications.PUBLICATIONS)}")
        _list(as_json=as_json)
        return
    from fallow.cli.simulation_progress import SimulationProgress
    from fallow.report.reproduction import CLAIMS_TITLE, DIFFERENCES_TITLE

    publication = publications.publication_of(name)
    with SimulationProgress("run", "Preparing") as progress:
        given = publications.Given(trace or (), workflow or (), progress.update)
        found = publications.reproduce(publication, given, out, plot_format.lower())
    if as_json:
        show_json({"name": publication.name, "citation": publication.citation} | found.document())
    else:
        show_wrapped(publication.citation)
        for table in found.tables:
            show("")
            show_wrapped(table.caption)
            show_table(*table.texts())
        claims = [claim.text() for claim in found.claims]
        for title, texts in ((CLAIMS_TITLE, claims), (DIFFERENCES_TITLE, found.differences)):
            show(f"\n{title}")
            for text in texts:
                show_wrapped(text, "- ")
    if out:
        say(f"Wrote {page_and_plots(out)[0]}")


def _list(*, as_json: bool) -> None:
    listed = publications.PUBLICATIONS.values()
    if as_json:
        show_json([asdict(publication) for publication in listed])
        return
    for publication in listed:
        takes = " and ".join(f"--{kind}" for kind in publication.takes)
        show_wrapped(f"{publication.experiment}." + f" Takes {takes}." * bool(takes), publication.name.ljust(12))
        show_wrapped(publication.citation, " " * 12)
    show("\nRun one with fallow reproduce NAME. Without files it generates stand-ins; nothing is downloaded.")
    for kind, source in publications.SOURCES.items():
        show_wrapped(source, f"--{kind}".ljust(12))
