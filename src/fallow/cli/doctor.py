"""`fallow doctor`."""

import contextlib
import dataclasses
from collections import Counter
from typing import Annotated

import typer

from fallow.cli.arguments import JsonFlag
from fallow.cli.completing import cluster_names
from fallow.cli.findings import show_findings
from fallow.cli.output import EXIT_FAILED, show, show_json
from fallow.model.errors import placed_at
from fallow.model.settings import as_period_s
from fallow.model.units import counted

app = typer.Typer()


@app.command(rich_help_panel="Clusters and the driver")
def doctor(
    clusters: Annotated[
        list[str] | None,
        typer.Option("--cluster", metavar="NAME", help="Only this one; may be repeated.", autocompletion=cluster_names),
    ] = None,
    job: Annotated[bool, typer.Option("--job", help="Also run one small job on each cluster.")] = False,
    timeout: Annotated[
        str | None, typer.Option(metavar="DURATION", help="How long an answer may take. Default: 15s; with --job, 2m.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Say what this machine and its clusters allow, and what to do about the rest."""
    from fallow.api.doctor.examining import examine

    with placed_at("--timeout"):
        timeout_s = as_period_s(timeout or ("2m" if job else "15s"))
    try:
        sections = examine(clusters or (), timeout_s=timeout_s, submits=job)
    finally:
        _end_hung_clients()
    is_usable = all(section.is_usable for section in sections)
    if as_json:
        show_json({"ok": is_usable, "sections": [dataclasses.asdict(section) for section in sections]})
    else:
        for section in sections:
            show(section.name)
            show_findings(section.findings, indent="  ")
        levels = Counter(finding.level for section in sections for finding in section.findings)
        show(f"{counted(levels['problem'], 'problem')}, {counted(levels['warning'], 'warning')}.")
    if not is_usable:
        raise typer.Exit(EXIT_FAILED)


def _end_hung_clients() -> None:
    """Those of checks that were given up. They have sessions of their own, and would outlive us."""
    import psutil

    for child in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error):
            child.kill()
