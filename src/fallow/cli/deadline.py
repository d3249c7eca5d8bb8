"""The `deadline` command."""

import contextlib
import json
import logging
import os
import sys
import time
from typing import TYPE_CHECKING, Annotated, Any

import typer

from fallow.cli.flags import pairs
from fallow.cli.output import say
from fallow.model.errors import InputError
from fallow.model.units import format_duration

if TYPE_CHECKING:
    from fallow.api.deadlines.results import DeadlineResult

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)

_WHEN, _SENSOR, _MILESTONE, _HOW, _TELLING = "When", "Progress: choose one", "How much work", "Control", "What is said"


def _option(flag: str, metavar: str | None, panel: str, text: str) -> Any:
    return typer.Option(flag, metavar=metavar, rich_help_panel=panel, help=text, show_default=False)


def _sensor(kind: str, metavar: str | None, text: str) -> Any:
    return _option(f"--progress-{kind}", metavar, _SENSOR, text)


@app.command(
    rich_help_panel="Run work",
    # The program's own options are its own, with or without `--`.
    context_settings={"allow_interspersed_args": False, "help_option_names": ["-h", "--help"]},
)
def deadline(
    command: Annotated[
        list[str] | None, typer.Argument(metavar="-- COMMAND...", help="The program and its arguments.")
    ] = None,
    within: Annotated[str | None, _option("--in", "DURATION", _WHEN, "End this long after fallow's launch.")] = None,
    at: Annotated[str | None, _option("--at", "TIME", _WHEN, "End at the next 06:00, or 2027-03-01T06:00.")] = None,
    margin: Annotated[str | None, _option("--margin", "DURATION", _WHEN, "Aim this much early: 10m, or 5%.")] = None,
    regex: Annotated[
        str | None, _sensor("regex", "PATTERN", r"In the output: 'done (\d+)'. With no group, count matching lines.")
    ] = None,
    files: Annotated[str | None, _sensor("files", "GLOB", "Files that appear: 'frames/*.png', or a folder.")] = None,
    lines: Annotated[str | None, _sensor("lines", "FILE", "Lines written to a file.")] = None,
    size_bytes: Annotated[str | None, _sensor("bytes", "FILE", "Bytes written to a file.")] = None,
    position: Annotated[str | None, _sensor("input", "FILE", "How far it has read; - is standard input.")] = None,
    counter: Annotated[bool, _sensor("counter", None, "The count that it writes to $FALLOW_PROGRESS.")] = False,
    instructions: Annotated[bool, _sensor("instructions", None, "The processor's count of instructions.")] = False,
    cpu: Annotated[bool, _sensor("cpu", None, "CPU time: the last resort.")] = False,
    total: Annotated[
        str | None, _option("--total", "N", _MILESTONE, "The progress at the end. Default: from earlier runs.")
    ] = None,
    size: Annotated[
        str | None, _option("--size", "N", _MILESTONE, "The problem's size, to estimate the total from.")
    ] = None,
    name: Annotated[
        str | None, _option("--name", "NAME", _MILESTONE, "Runs of one name learn from each other.")
    ] = None,
    actuator: Annotated[
        str | None, _option("--actuator", "NAME", _HOW, "cgroup-v2, systemd, cgroup-v1 or signals. Default: the best.")
    ] = None,
    controller: Annotated[
        str | None, _option("--controller", "NAME", _HOW, "self-tuning (default), pi, open-loop or file.py:Class.")
    ] = None,
    settings: Annotated[list[str] | None, _option("--set", "KEY=VALUE", _HOW, "A controller's parameter.")] = None,
    reserve: Annotated[
        float | None, _option("--reserve", "X", _HOW, "How far to run ahead of an even pace. 0: not. Default: 1.2.")
    ] = None,
    no_terminal: Annotated[
        bool, _option("--no-terminal", None, _HOW, "Watch the output through a pipe, not a terminal.")
    ] = False,
    report: Annotated[
        str | None, _option("--report", "FILE", _TELLING, "Draw progress, reference and cap on an HTML page.")
    ] = None,
    summary: Annotated[
        str | None, _option("--summary", "FILE", _TELLING, "Write the run to this file, as JSON.")
    ] = None,
    as_json: Annotated[bool, _option("--json", None, _TELLING, "End standard error with the summary in JSON.")] = False,
    quiet: Annotated[bool, _option("--quiet", None, _TELLING, "Say nothing but warnings.")] = False,
) -> None:
    """Run a program with just enough CPU to end on time. Its output and exit status stay its own."""
    from fallow.api.deadlines.options import DeadlineOptions
    from fallow.api.deadlines.pacing import PacedRun
    from fallow.cli.deadline_display import Display
    from fallow.live.deadline.launch import holding_signals, process_launched_s

    options = DeadlineOptions(
        within=within,
        at=at,
        margin=margin,
        total=total,
        size=size,
        name=name,
        progress_regex=regex,
        progress_files=files,
        progress_lines=lines,
        progress_bytes=size_bytes,
        progress_input=position,
        progress_counter=counter,
        progress_instructions=instructions,
        progress_cpu=cpu,
        terminal=not no_terminal,
        actuator=actuator,
        controller=controller,
        controller_parameters=pairs(settings or [], "--set"),
        reserve=reserve,
    )
    run = PacedRun(command or [], options, process_launched_s())
    for path in filter(None, (report, summary)):
        _check_writable(path)
    logging.getLogger("fallow").setLevel(logging.WARNING if quiet or as_json else logging.INFO)
    display = Display(run.deadline_s, is_quiet=quiet or as_json)
    with holding_signals(), display, run.start(None, display.farewell) as link:
        link.pass_signals_on(before_stopping=display.clear)
        result = run.follow(link, display)
    # From here on, nothing may change the program's exit status.
    with contextlib.suppress(OSError):
        _tell(result, report, summary, as_json=as_json, is_quiet=quiet)
    # The interpreter's own tidying up would only make fallow end later than the program.
    os._exit(result.exit_code)


def _check_writable(path: str) -> None:
    """Now, rather than after a night's run."""
    folder = os.path.dirname(os.path.abspath(path))
    if os.path.isdir(path) or not os.access(path if os.path.exists(path) else folder, os.W_OK):
        raise InputError("this cannot be written", "give a file in a folder that you can write", path=path)


def _tell(result: "DeadlineResult", report: str | None, summary: str | None, *, as_json: bool, is_quiet: bool) -> None:
    own_cpu_s = result.own_cpu_s + time.process_time()
    document = result.summary() | {"own_cpu_s": own_cpu_s}
    try:
        if summary:
            from pathlib import Path

            from fallow.formats.writing import replacing

            with replacing(Path(summary)) as file:
                json.dump(document | {"samples": [sample._asdict() for sample in result.samples]}, file)
        if report:
            from pathlib import Path

            from fallow.report.deadline import write_page

            write_page(document, result.samples, Path(report))
    except OSError as error:
        say(f"fallow: {error}")
    if as_json:
        print(json.dumps(document), file=sys.stderr, flush=True)
    elif not is_quiet:
        off_s = result.elapsed_s - result.deadline_s
        say(
            f"fallow: ended after {format_duration(result.elapsed_s)}, {format_duration(abs(off_s))}"
            f" {'after' if off_s > 0 else 'before'} the deadline ({result.error:+.1%});"
            f" {format_duration(result.cpu_s)} of CPU time, {result.cpu_s / result.elapsed_s:.2f} cores on average"
        )
