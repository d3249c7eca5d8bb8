"""The harvest parts of the report."""

import numpy as np
import pytest
from matplotlib.colors import to_rgb
from matplotlib.image import imread

from fallow import InputError
from fallow.report.document import period_of
from fallow.report.harvest_plots import WORK_STYLES, draw_control
from fallow.report.harvested import USEFUL, WASTED
from fallow.report.plots import mean_of_steps
from fallow.report.runs import load_runs
from fallow.simulation import report, simulate


def harvest_into(folder, controller="usage-pi", jobs=True, **campaign):
    scenario = {
        "platform": {"nodes": 16},
        "workload": {"length": "2h"},
        "harvest": {"controller": controller, "notice": "1m"},
        "campaign": [{"tasks": "endless", "duration": "10m", "spread": 0.2, **campaign}],
    }
    if jobs:
        scenario["generator"] = {"jobs": 40, "interarrival": "exponential(4m)", "run_time": "10m"}
    return simulate(scenario, out=folder).result["harvest"]


def pixels_of(image, kind):
    return int((np.abs(imread(image)[..., :3] - to_rgb(WORK_STYLES[kind][1])).max(axis=2) < 0.02).sum())


@pytest.mark.parametrize("checkpoint", [False, True])
def test_what_is_drawn_adds_up_to_the_result(tmp_path, checkpoint):
    figures = harvest_into(tmp_path, checkpoint=checkpoint)
    drawn = load_runs([tmp_path])[0].harvest
    assert drawn.work.core_s(USEFUL) == pytest.approx(figures["useful_core_s"])
    assert drawn.work.core_s(WASTED) == pytest.approx(figures["wasted_core_s"]) and figures["kills"]
    (free,) = mean_of_steps(drawn.free_times_s, drawn.free_changes, np.array([0, 9000.0]))
    assert free * 9000 == pytest.approx(figures["idle_core_s"])


def test_the_gantt_chart_shows_useful_and_wasted_work_in_proportion(tmp_path):
    figures = harvest_into(tmp_path)
    page, plots = report(tmp_path), tmp_path / "plots"
    useful, wasted = (pixels_of(plots / "gantt.png", kind) for kind in (USEFUL, WASTED))
    assert wasted / useful == pytest.approx(figures["wasted_core_s"] / figures["useful_core_s"], rel=0.2)
    assert f"{figures['useful_share']:.1%} of the idle time" in page.read_text()


def test_each_compared_run_has_its_reference_output_and_input(tmp_path):
    for controller in ("queue-pi", "usage-pi"):
        harvest_into(tmp_path / controller, controller)
    runs = load_runs([tmp_path / "queue-pi", tmp_path / "usage-pi"])
    figure = draw_control([run.harvest for run in runs], period_of(runs, None, None))
    lines = [{line.get_label(): line.get_ydata() for line in axes.get_lines()} for axes in figure.axes]
    assert [set(it) for it in lines] == [{"Output", "Reference"}, {"Input"}] * 2
    assert (set(lines[0]["Reference"]), set(lines[2]["Reference"]), len(lines[1]["Input"])) == ({10}, {16}, 240)


def test_a_run_with_no_normal_jobs_has_no_plots_about_them(tmp_path):
    harvest_into(tmp_path, jobs=False)
    assert {plot.stem for plot in report(tmp_path).with_name("plots").iterdir()} == {"harvest", "control", "gantt"}


def test_a_damaged_table_is_named_with_its_line(tmp_path):
    harvest_into(tmp_path)
    (tmp_path / "control.csv").write_text("time_s,reference,output,input\n0,1,many,3\n")
    with pytest.raises(InputError, match=r"control\.csv:2"):
        report(tmp_path)
