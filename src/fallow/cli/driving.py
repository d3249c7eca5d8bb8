"""Commands for the driver itself."""

from typing import Annotated

import typer

from fallow.cli.arguments import JsonFlag
from fallow.cli.output import say, show_json

app = typer.Typer()
_PANEL = "Clusters and the driver"
driver = typer.Typer(no_args_is_help=True, help="Start the driver, which `submit` and `wait` otherwise do for you.")
app.add_typer(driver, name="driver", rich_help_panel=_PANEL)


@app.command(rich_help_panel=_PANEL)
def tick(as_json: JsonFlag = False) -> None:
    """Run one cycle of the driver and return; for cron and scrontab. Does nothing while a driver is at work."""
    from fallow.api import driving

    has_run = driving.tick()
    if as_json:
        show_json({"ran": has_run})


@driver.command()
def start(
    cluster: Annotated[
        str | None, typer.Option(metavar="NAME", help="As a small job there, which renews itself.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Start a driver in the background. It ends when there is nothing left to do."""
    from fallow.api import driving

    driving.start_driver(cluster)
    if as_json:
        show_json({"started": True})
    say("The driver is on its way; `fallow status` shows where it runs.")


@driver.command()
def run(as_job_on: Annotated[str | None, typer.Option(hidden=True)] = None) -> None:
    """Be the driver, in the foreground, until there is nothing left to do."""
    from fallow.api import driving
    from fallow.clusters.presence import own_job_id

    driving.run_driver(as_job_on, own_job_id() if as_job_on else None)
