"""The `identify` command."""

import sys
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fallow.cli import identifying_load
from fallow.cli.arguments import JsonFlag, PlotFormat, Seed, Settings, Yes, confirm, given_settings, optional_duration_s
from fallow.cli.output import say, show, show_json
from fallow.model.errors import InputError

if TYPE_CHECKING:
    from fallow.api.identify.experiments import Experiments, Shape

app = typer.Typer()

_CSV, _STAIRS, _LIVE, _GAINS = "A recording", "The staircase", "On a real cluster", "The gains"
_SERVER = "A file server"


def _text(metavar: str, panel: str, text: str) -> typer.models.OptionInfo:
    option: typer.models.OptionInfo = typer.Option(metavar=metavar, rich_help_panel=panel, help=text)
    return option


@app.command(rich_help_panel="Simulation")
def identify(
    files: Annotated[
        list[str] | None,
        typer.Argument(metavar="[FILE]...", help="CSV recordings, or a scenario. Default: 100 simulated cores."),
    ] = None,
    time_column: Annotated[str | None, _text("COLUMN", _CSV, "Default: time, t or cycle.")] = None,
    input_column: Annotated[str | None, _text("COLUMN", _CSV, "Default: input or u.")] = None,
    disturbance_column: Annotated[str | None, _text("COLUMN", _CSV, "Default: disturbance or d.")] = None,
    output_column: Annotated[str | None, _text("COLUMN", _CSV, "Default: output or y.")] = None,
    validation: Annotated[str | None, _text("FILE", _CSV, "Score the fit on this, not on the last 30%.")] = None,
    cycle: Annotated[str | None, _text("DURATION", _CSV, "The controller's cycle. Default: one row.")] = None,
    task: Annotated[str | None, _text("DURATION", _STAIRS, "The tasks' length.")] = None,
    rise: Annotated[float | None, _text("X", _STAIRS, "How many more tasks a cycle each stair has.")] = None,
    stairs: Annotated[int, _text("N", _STAIRS, "How many stairs.")] = 4,
    hold: Annotated[int | None, _text("N", _STAIRS, "The cycles that each lasts. Default: 10, or 3 tasks.")] = None,
    cluster: Annotated[str | None, _text("NAME", _LIVE, "Step the input here, with tasks that sleep.")] = None,
    normal_cluster: Annotated[
        str | None, _text("NAME", _LIVE, "Step the disturbance here: the same nodes, through an ordinary partition.")
    ] = None,
    campaign: Annotated[list[str] | None, _text("NAME", _LIVE, "Fit an experiment that has already run.")] = None,
    protect: Annotated[str | None, _text("PATH", _SERVER, "Write ever faster in this folder, and time it.")] = None,
    sensor: Annotated[str | None, _text("SENSOR", _SERVER, "Its load. Default: the cluster's, or a probe.")] = None,
    write: Annotated[str | None, _text("SIZE", _SERVER, "What a task reads and writes, for the gains.")] = None,
    slowdown: Annotated[float, _text("X", _SERVER, "Find the load at which writes are this much slower.")] = 2.0,
    is_load: Annotated[
        bool, typer.Option("--load", rich_help_panel=_SERVER, help="The recording's output is its load.")
    ] = False,
    settling: Annotated[
        str | None, _text("DURATION", _GAINS, "Settle within this. Default: 10 cycles if it can.")
    ] = None,
    overshoot: Annotated[str, _text("SHARE", _GAINS, "The most overshoot.")] = "5%",
    settings: Settings = None,
    seed: Seed = None,
    out: Annotated[Path, typer.Option(metavar="DIR", help="For the plot and the recordings.")] = Path("identified"),
    plot_format: PlotFormat = "png",
    yes: Yes = False,
    as_json: JsonFlag = False,
) -> None:
    """Model how a cluster or its file server answers to submissions, and tune a controller on it."""
    from fallow.api.identify import experiments, identification, live_load_experiment, load_experiments
    from fallow.api.simulating import reports
    from fallow.formats.recordings import write_recording
    from fallow.formats.scenarios.scenario import load_scenario
    from fallow.formats.workloads import is_scenario

    reports.check_plot_format(plot_format := plot_format.lower())
    cycle_s, task_s = _positive_s(cycle, "--cycle"), _positive_s(task, "--task")
    settling_s, share = _positive_s(settling, "--settling"), _share(overshoot)
    files, is_live = files or [], bool(cluster or normal_cluster or campaign)
    is_recording = bool(files) and not (len(files) == 1 and is_scenario(files[0]))
    named = {"time": time_column, "input": input_column, "disturbance": disturbance_column, "output": output_column}
    of_recording = {f"{role}-column": name for role, name in named.items()} | {"validation": validation}
    if not 1 < slowdown < 1e6:
        raise InputError(f"{slowdown:g} is no slowdown", "give a number above 1, such as 2", path="--slowdown")
    if protect is None:
        _refuse({"sensor": sensor, "write": write}, "a run without --protect")
    if protect is not None:
        flags = {"normal-cluster": normal_cluster, "campaign": campaign, "set": settings, "task": task, "rise": rise}
        _refuse({**flags, **of_recording, "cycle": cycle}, "a real file system")
        if files:
            raise InputError("a real file system takes no file", "leave out one of the two", path=files[0])
        plan = live_load_experiment.plan_ramp(protect, cluster or "local", sensor, slowdown, hold)
        found = identifying_load.on_a_file_system(
            plan, write, settling_s, share, lambda: confirm("written", "Go ahead?", yes=yes)
        )
    elif is_recording:
        flags = {"cluster": cluster, "normal-cluster": normal_cluster, "campaign": campaign, "set": settings}
        _refuse(flags | {"task": task, "rise": rise, "hold": hold}, "a recording")
        columns = {role: name for role, name in named.items() if name is not None}
        found = identification.fit_files(
            files, validation, columns, cycle_s=cycle_s, settling_s=settling_s, overshoot=share
        )
        found = identifying_load.for_the_load(found, settling_s, share) if is_load else found
    else:
        _refuse({**of_recording, "load": is_load or None}, "an experiment")
        shape, curve = experiments.Shape(rise, stairs, hold), None
        if is_live:
            _refuse({"set": settings, "cycle": cycle}, "a real cluster")
            if files:
                raise InputError("a real cluster takes no scenario", "leave out one of the two", path=files[0])
            done = _live(cluster, normal_cluster, campaign or [], shape, task_s, yes=yes)
        else:
            with given_settings(settings, {"seed": seed, "campaign.duration": task, "harvest.cycle": cycle}) as given:
                if files and load_scenario(files[0], given).has("file_server"):
                    done, curve = load_experiments.simulate_load_experiments(files[0], given, shape, slowdown)
                else:
                    done = experiments.simulate_staircases(files[0] if files else None, given, shape)
        for recorded in done.recordings:
            write_recording(out / f"{next(iter(recorded.drives))}.csv", recorded)
        found = identification.fit_and_tune(
            done.recordings, cycle_s=done.cycle_s, settling_s=settling_s, overshoot=share, is_staircase=not curve
        )
        if curve:
            found = replace(identifying_load.for_the_load(found, settling_s, share), slowdown=curve)
        found.notes[:0] = done.notes
    plot = identification.plot_identification(found, out, plot_format)
    if as_json:
        show_json(found.document() | {"plot": str(plot)})
    else:
        show(found.text())
    sys.stdout.flush()
    for note in found.notes:
        say(f"Note: {note}")
    say(f"Wrote {plot}" + ("" if is_recording or protect else ", and the recordings beside it"))


def _live(
    cluster: str | None, normal: str | None, finished: list[str], shape: "Shape", task_s: float | None, *, yes: bool
) -> "Experiments":
    from fallow.api.identify import live_experiments as live
    from fallow.api.identify.experiments import Experiments
    from fallow.cli.progress import Progress

    recordings = [live.recorded_staircase(name) for name in finished]
    plans = [live.plan_staircase(cluster, shape, task_s)] if cluster else []
    plans += [live.plan_staircase(normal, shape, is_disturbance=True)] if normal else []
    for plan in plans:
        say(plan.describe())
    confirm("submitted", "Submit them?", yes=yes or not plans)
    for plan in plans:
        with Progress() as progress:
            recordings.append(live.run_staircase(plan, progress))
    # A controller counts the cycles as they really come, which may be a little slower than the setting.
    return Experiments(recordings, None, [])


def _refuse(flags: dict[str, object], what: str) -> None:
    for flag, value in flags.items():
        if value is not None and value != []:
            raise InputError(f"this does not apply to {what}", "leave it out", path=f"--{flag}")


def _positive_s(text: str | None, flag: str) -> float | None:
    time_s = optional_duration_s(text, flag)
    if time_s == 0:
        raise InputError("this takes no time", "give a duration above zero", path=flag)
    return time_s


def _share(text: str) -> float:
    try:
        share = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    except ValueError:
        share = -1
    if not 0 <= share < 1:
        raise InputError(f"{text!r} is not a share below 100%", "write it like 5% or 0.05", path="--overshoot")
    return share
