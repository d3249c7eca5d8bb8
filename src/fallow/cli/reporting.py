"""The `report` command."""

from pathlib import Path
from typing import Annotated

import typer

from fallow.cli.arguments import JsonFlag, PlotFormat, optional_duration_s
from fallow.cli.output import show, show_json
from fallow.model.errors import InputError

app = typer.Typer()


@app.command(rich_help_panel="Simulation")
def report(
    folders: Annotated[
        list[Path] | None, typer.Argument(metavar="[DIR]...", help="Folders from simulate --out, to compare.")
    ] = None,
    campaign: Annotated[str | None, typer.Option(metavar="NAME", help="Draw this live campaign instead.")] = None,
    out: Annotated[
        Path | None,
        typer.Option(
            metavar="PATH", help="The page, or its folder. Default: report.html in the first DIR, or NAME-report.html."
        ),
    ] = None,
    plot_format: PlotFormat = "png",
    from_time: Annotated[
        str | None, typer.Option("--from", metavar="DURATION", help="Zoom: start the plots here.")
    ] = None,
    length: Annotated[str | None, typer.Option(metavar="DURATION", help="Zoom: show this much time.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Draw simulations, or a live campaign, on one HTML page, and each plot in a file."""
    from fallow.api.simulating.reports import page_and_plots

    if bool(folders) == (campaign is not None):
        cause = "a report is on simulations or on a campaign" if folders else "there is nothing to draw"
        raise InputError(cause, "give either folders from simulate --out, or --campaign NAME")
    plot_format = plot_format.lower()
    from_s, length_s = optional_duration_s(from_time, "--from"), optional_duration_s(length, "--length")
    if campaign is None:
        from fallow.api.simulating.reports import report as draw

        page = draw(folders or [], out=out, plot_format=plot_format, from_s=from_s, length_s=length_s)
    else:
        from fallow.api.campaigns.reporting import report_campaign

        page = report_campaign(campaign, out=out, plot_format=plot_format, from_s=from_s, length_s=length_s)
    _, plots = page_and_plots(page)
    if as_json:
        show_json({"report": str(page), "plots": str(plots)})
    else:
        show(f"Wrote {page}, and its plots in {plots}")
