"""The `validate` command."""

import sys
from contextlib import redirect_stdout
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from fallow.cli.arguments import (
    Columns,
    EventsFile,
    JsonFlag,
    PlatformFile,
    PlotFormat,
    Seed,
    Settings,
    Yes,
    confirm,
    given_settings,
    optional_duration_s,
)
from fallow.cli.output import say, show, show_json, show_table
from fallow.model.errors import InputError

if TYPE_CHECKING:
    from fallow.api.validating.experiments import Usage

app = typer.Typer()

_OUT = Path("validation")


def _live(metavar: str, text: str, *flags: str) -> Any:
    return typer.Option(*flags, metavar=metavar, rich_help_panel="On a real cluster", help=text)


@app.command(rich_help_panel="Operate a cluster")
def validate(
    source: Annotated[
        str | None,
        typer.Argument(metavar="[LOG|DIR]", help="A site's log, or an earlier validation to fit and draw again."),
    ] = None,
    cluster: Annotated[str | None, _live("NAME", "Play generated workloads here, each twice.")] = None,
    normal_cluster: Annotated[
        str | None, _live("NAME", "Where their jobs go: the same nodes' ordinary partition. Default: the default one.")
    ] = None,
    nodes: Annotated[str | None, _live("N|LIST", "The nodes to use. Default: idle ones, for 32 cores.")] = None,
    workloads: Annotated[int | None, _live("N", "One is for the fit, and the others judge it. Default: 4.")] = None,
    task: Annotated[str | None, _live("DURATION", "Also run a campaign, of tasks that sleep this long.")] = None,
    programs: Annotated[
        list[str] | None, _live("COMMAND", "What the jobs run, in place of sleeping. May be repeated.", "--program")
    ] = None,
    time: Annotated[str | None, _live("DURATION", "A program's limit while it is measured. Default: 5m.")] = None,
    resume: Annotated[bool, _live("", "Play the runs that DIR lacks.", "--resume")] = False,
    dry_run: Annotated[bool, _live("", "Say what it would use, and submit nothing.", "--dry-run")] = False,
    yes: Yes = False,
    scheduler: Annotated[
        str | None, typer.Option(metavar="NAME", help="Simulate this one. Default: the fit's.")
    ] = None,
    platform: PlatformFile = None,
    events: EventsFile = None,
    columns: Columns = None,
    settings: Settings = None,
    seed: Seed = None,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help=f"For the runs and the page. Default: {_OUT}.")
    ] = None,
    plot_format: PlotFormat = "png",
    as_json: JsonFlag = False,
) -> None:
    """Compare the simulator with real runs on a cluster, or with the waits in a site's log."""
    from fallow.api.simulating.reports import check_plot_format
    from fallow.api.validating import experiments, fitting, judging, logs
    from fallow.report.validation.document import PAGE_FILE

    check_plot_format(plot_format := plot_format.lower())
    of_a_play = {"cluster": cluster, "normal-cluster": normal_cluster, "nodes": nodes, "workloads": workloads}
    of_a_play |= {"task": task, "time": time, "program": " ".join(programs) if programs else None}
    of_a_log: dict[str, Any] = {"platform.file": platform, "platform.events": events, "workload.columns": columns}
    log_flags, folder = {"platform": platform, "events": events, "columns": columns}, out or _OUT

    def consent(usage: "Usage") -> None:
        (show if dry_run and not as_json else say)(usage.describe())
        if dry_run:
            if as_json:
                show_json(asdict(usage))
            raise typer.Exit
        confirm("submitted", "Submit them?", yes=yes)

    if source is not None and not Path(source).is_dir():
        _refuse({**of_a_play, "resume": resume or None, "dry-run": dry_run or None}, "a log")
        shortcuts = of_a_log | {"scheduler.policy": scheduler, "seed": seed}
        with given_settings(settings, shortcuts) as given, redirect_stdout(sys.stderr):
            result = logs.compare_log(source, given, folder, plot_format)
    else:
        _refuse(log_flags, "real runs")
        with given_settings(settings, {"scheduler.policy": scheduler}) as given:
            drawn = {name: it for name, it in given.items() if name.startswith("generator.") and source is None}
            fitting.check_held(held := {name: it for name, it in given.items() if name not in drawn})
            if source is not None:
                _refuse({**of_a_play, "seed": seed, "out": out}, "a validation that exists")
                _refuse({"dry-run": None if resume else dry_run or None}, "a fit, which submits nothing")
                folder = Path(source)
                if resume:
                    experiments.resume(folder, consent)
            elif cluster is None or resume:
                remedy = "give the folder of a validation" if resume else "give --cluster NAME, or a site's log"
                raise InputError("there is nothing to " + ("resume" if resume else "compare with"), remedy)
            else:
                _refuse({"time": None if programs else time}, "jobs that sleep")
                chosen = {"workloads": workloads, "seed": seed, "program_limit_s": optional_duration_s(time, "--time")}
                request = experiments.Request(
                    cluster=cluster,
                    normal_cluster=normal_cluster,
                    nodes=nodes,
                    task_s=optional_duration_s(task, "--task"),
                    programs=programs or (),
                    settings=drawn,
                    **{name: it for name, it in chosen.items() if it is not None},  # type: ignore[arg-type]
                )
                experiments.play_new(request, folder, consent)
            with redirect_stdout(sys.stderr):
                result = judging.judge(folder, held, plot_format)
    if as_json:
        show_json(result | {"report": str(folder / PAGE_FILE)})
    else:
        _show(result)
    sys.stdout.flush()
    for note in result["notes"]:
        say(f"Note: {note}")
    say(f"Wrote {folder / PAGE_FILE}")


def _show(result: dict[str, Any]) -> None:
    from fallow.report.validation import tables

    show(f"Fit: {tables.fit_in_words(result)}\n")
    if "log" in result:
        show_table(*tables.log_table(result))
        show(f"\n{tables.log_verdict(result)}")
        return
    if result["profiles"]:
        for table in (tables.profile_table(result), tables.model_table(result)):
            show_table(*table)
            show("")
    for position, model in enumerate(result["bias"]):
        if len(result["bias"]) > 1:
            show("\n" * position + f"With {model} jobs:")
        show_table(*tables.comparison_table(result, model))
        show(f"\n{tables.verdict(result, model)}")


def _refuse(flags: dict[str, Any], what: str) -> None:
    for flag, value in flags.items():
        if value is not None:
            raise InputError(f"this does not apply to {what}", "leave it out", path=f"--{flag}")
