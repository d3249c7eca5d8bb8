"""`fallow flow`: the group of commands for workflows."""

import typer

from fallow.cli import flow_running, flow_showing, flow_simulating

app = typer.Typer()
flow = typer.Typer(no_args_is_help=True, help="Show, simulate and run workflows: graphs of tasks.")
app.add_typer(flow, name="flow", rich_help_panel="Run work")

flow.command("run")(flow_running.run_flow)
flow.command("submit")(flow_running.submit_flow)
flow.command("show")(flow_showing.show_flow)
flow.command("simulate")(flow_simulating.simulate_flow)
