"""Commands that look at campaigns."""

import codecs
import itertools
import json
import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import msgspec
import typer

from fallow.cli.arguments import JsonFlag, Name, OptionalName, optional_duration_s
from fallow.cli.campaign_text import conclude
from fallow.cli.output import say, show, show_json
from fallow.cli.status import print_status, time_cell
from fallow.model.printable import one_line, printable
from fallow.model.status import TaskStatus
from fallow.model.units import format_size

app = typer.Typer()
_PANEL = "Watch campaigns"
_ROWS_MEASURED = 1000
# Each with its alignment.
_TASK_COLUMNS = {
    "ID": ">",
    "TASK": "<",
    "STATE": "<",
    "EXIT": ">",
    "ATTEMPTS": ">",
    "TIME": ">",
    "MEMORY": ">",
    "WHERE": "<",
    "CAUSE": "<",
}
_LABEL_END = 20


@app.command(rich_help_panel=_PANEL)
def status(name: OptionalName = None, as_json: JsonFlag = False) -> None:
    """Show how a campaign stands, why work is waiting, and what has failed."""
    print_status(name, as_json)


@app.command(rich_help_panel=_PANEL)
def wait(
    name: Name,
    timeout: Annotated[
        str | None, typer.Option(metavar="DURATION", help="Give up after this, with exit status 1.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Wait until a campaign has ended. Ctrl-C ends the waiting, not the work."""
    from fallow.api.campaigns import steering
    from fallow.cli.progress import Progress

    with Progress() as progress:
        ended = steering.wait(name, timeout_s=optional_duration_s(timeout, "--timeout"), on_progress=progress)
    conclude(ended, as_json)


@app.command(rich_help_panel=_PANEL)
def tasks(
    name: Name,
    state: Annotated[
        str | None, typer.Option(metavar="NAME", help="Only waiting, running, done, failed or cancelled tasks.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """List a campaign's tasks."""
    from fallow.api.campaigns import results

    if as_json:
        found = results.tasks(name, state=state)
        # A task at a time: there may be millions.
        sys.stdout.write("[")
        sys.stdout.writelines(",\n" * bool(n) + json.dumps(msgspec.to_builtins(task)) for n, task in enumerate(found))
        sys.stdout.write("]\n")
        return
    rows = itertools.starmap(_task_cells, results.labelled_tasks(name, state))
    # The first rows set the widths, so that millions need not be held.
    first = [list(_TASK_COLUMNS), *itertools.islice(rows, _ROWS_MEASURED)]
    widths = [max(map(len, column)) for column in zip(*first, strict=True)]
    if len(first) > _ROWS_MEASURED:
        widths = list(map(max, widths, (8, 0, 9, 0, 0, 7, 7, 16, 0)))
    row = "  ".join(f"{{:{side}{width}}}" for side, width in zip(_TASK_COLUMNS.values(), widths, strict=True))
    for cells in itertools.chain(first, rows):
        show(row.format(*cells).rstrip())


def _task_cells(task: TaskStatus, label: str) -> list[str]:
    return [
        str(task.id),
        one_line(task.name) if task.name else _clipped(one_line(label)),
        task.state,
        "" if task.exit_code is None else str(task.exit_code),
        str(task.attempts),
        time_cell(task.run_s),
        format_size(task.peak_memory_bytes) if task.peak_memory_bytes else "",
        one_line("/".join(filter(None, (task.cluster, task.node)))),
        one_line(task.cause or ""),
    ]


def _clipped(label: str) -> str:
    """Keeps both ends, since paths and commands tend to begin alike."""
    return label if len(label) <= 2 * _LABEL_END + 3 else f"{label[:_LABEL_END]}...{label[-_LABEL_END:]}"


@app.command(rich_help_panel=_PANEL)
def logs(
    name: Name,
    task: Annotated[
        str | None,
        typer.Argument(metavar="[ID]", help="A task's number, or its name in a workflow. Without one, all in order."),
    ] = None,
    stderr: Annotated[bool, typer.Option("--stderr", help="Print standard error instead.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Print the standard output of a task's last attempt, byte for byte."""
    from fallow.api.campaigns import results

    chunks = results.logs(name, task, stderr=stderr)
    if as_json:
        # A chunk at a time: there may be gigabytes.
        sys.stdout.write('{"output": "')
        sys.stdout.writelines(json.dumps(text)[1:-1] for text in codecs.iterdecode(chunks, "utf-8", "backslashreplace"))
        sys.stdout.write('"}\n')
    else:
        sys.stdout.buffer.writelines(chunks)
        sys.stdout.buffer.flush()


@app.command(rich_help_panel=_PANEL)
def explain(
    name: Name,
    last: Annotated[int, typer.Option(min=1, metavar="N", help="How many decisions to show.")] = 10,
    as_json: JsonFlag = False,
) -> None:
    """Show the controller's recent decisions: what it saw, what it did, and why."""
    from fallow.api.campaigns import history
    from fallow.cli.campaign_text import decisions_text

    cycles = history.cycles(name)
    if as_json:
        show_json(msgspec.to_builtins(cycles[-last:]))
    else:
        show(decisions_text(cycles, last) or f"No controller has decided anything for {name} yet.")


class Format(StrEnum):
    CSV = "csv"
    JSONL = "jsonl"


@app.command(rich_help_panel=_PANEL)
def results(
    name: Name,
    form: Annotated[
        Format | None,
        typer.Option("--format", metavar="csv|jsonl", help="Default: csv, or jsonl for such a file name."),
    ] = None,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="Write here and not to standard output.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Export a row per task: parameters, exit code, time, peak memory and output."""
    import contextlib
    import io

    from fallow.api.campaigns import results
    from fallow.formats.results import CSV_OUTPUT_BYTES, write_csv, write_json_lines

    is_csv = not as_json and (form is Format.CSV or (form is None and (out is None or out.suffix != ".jsonl")))
    rows = results.results(name, max_output_bytes=CSV_OUTPUT_BYTES if is_csv else None)
    with contextlib.nullcontext(sys.stdout.buffer) if out is None else out.open("wb") as binary:
        if is_csv and binary.isatty():
            rows = map(_printable_row, rows)
        file = io.TextIOWrapper(binary, encoding="utf-8", errors="surrogateescape", newline="")
        if as_json:
            file.write(json.dumps(list(rows)) + "\n")
        else:
            (write_csv if is_csv else write_json_lines)(rows, file)
        file.detach().flush()
    if out is not None:
        say(f"Wrote {out}")


def _printable_row(row: dict[str, Any]) -> dict[str, Any]:
    return {
        printable(key): _printable_row(it) if isinstance(it, dict) else printable(it) if isinstance(it, str) else it
        for key, it in row.items()
    }
