"""`fallow flow show`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from fallow.cli.arguments import JsonFlag
from fallow.cli.output import say, show, show_json
from fallow.model.units import counted, format_duration, format_size

_LONGEST_PATH_SHOWN = 30


def show_flow(
    file: Annotated[str, typer.Argument(metavar="FILE", help="WfFormat, DAX or TOML.")],
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="Also draw it as .png, .svg or .dot.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Check a workflow, and draw its graph with the critical path."""
    from fallow.api.flows.simulating import checked_workflow, describe_workflow, draw_workflow
    from fallow.report.flows.outline import drawn_in_text

    workflow = checked_workflow(file)
    facts = describe_workflow(workflow)
    if out:
        draw_workflow(workflow, out)
        say(f"Wrote {out}")
    if as_json:
        show_json(facts)
        return
    is_timed, is_ascii = facts["tasks_without_time"] < facts["tasks"], "utf" not in sys.stdout.encoding.lower()
    sizes = [counted(facts["tasks"], "task"), counted(facts["edges"], "edge")]
    sizes += [f"{format_duration(facts['work_s'])} of work"] * is_timed
    sizes += [f"{format_size(facts['passed_bytes'])} passed between tasks"] * bool(facts["passed_bytes"])
    names = facts["critical_path"]
    length = format_duration(facts["critical_path_s"]) if is_timed else counted(len(names), "task")
    if len(names) > _LONGEST_PATH_SHOWN:
        names[_LONGEST_PATH_SHOWN - 3 : -2] = ["..."]
    lines = [f"{workflow.name}: {', '.join(sizes)}", "", *drawn_in_text(workflow, is_ascii=is_ascii), ""]
    lines.append(f"{'*' if is_ascii else '●'} Critical path, {length}: {' -> '.join(names)}")
    for line in lines:
        show(line.encode("ascii", "backslashreplace").decode() if is_ascii else line)
