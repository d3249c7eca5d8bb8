"""`fallow flow show`."""

from typing import Annotated

import typer

from fallow.cli.output import show


def show_flow(file: Annotated[str, typer.Argument(metavar="FILE", help="WfFormat, DAX or TOML.")]) -> None:
    """Check a workflow, and show its critical path."""
    from fallow.formats.workflows import read_workflow

    workflow = read_workflow(file)
    show(" -> ".join(workflow.tasks[task].name for task in workflow.critical_path()))
