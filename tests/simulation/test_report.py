import re
from pathlib import Path

import numpy as np
import pytest

from fallow import InputError
from fallow.report.drawing import Period
from fallow.report.gantt import coverage
from fallow.report.plots import mean_of_steps
from fallow.report.runs import Blocks
from fallow.simulation import report, simulate
from simulation.support import fallow, swf


def test_the_page_holds_every_plot_and_refers_to_nothing_outside():
    simulate({"generator": {"jobs": 3000}, "reservation": [{"at": "1h", "length": "5m"}]}, out="run")

    assert fallow("report", "run").returncode == 0

    page = Path("run/report.html").read_text()
    assert re.findall(r'(?:src|href)="(.{14})', page) == ["data:image/png"] * 4
    assert "<td>3,000</td>" in page
    assert {path.name for path in Path("run/plots").iterdir()} == {
        "gantt.png",
        "load.png",
        "distributions.png",
        "holes.png",
    }


def test_runs_are_compared_and_their_names_stay_text():
    log, hostile = swf(2, (0, 1, 50, 50), (1, 2, 9, 9), (2, 1, 9, 9)), r"_<script>$\bad$"
    simulate(log, out="easy")
    simulate(log, {"scheduler.policy": "fcfs"}, out=hostile)

    page = report(["easy", hostile], out="both.html", plot_format="svg", from_s=10, length_s=30)
    plots = page.with_name("both-plots")

    assert "<script>" not in page.read_text()
    assert "Mean wait</th><td>16s</td><td>35s</td>" in page.read_text()
    assert "_&lt;script&gt;" in (plots / "load.svg").read_text()


def test_a_log_whose_name_is_not_text_has_a_report():
    simulate(swf(1, (0, 1, 5, 5), name="caf\udce9.swf"), out="run")

    assert "caf?.swf" in report("run").read_text()


def test_a_run_without_jobs_has_a_report():
    simulate({"platform": {"nodes": 2}}, out="run")

    assert "Jobs</th><td>0</td>" in report("run").read_text()


@pytest.mark.parametrize(("name", "message"), [("jobs.csv", r"jobs\.csv:2"), ("result.json", r"result\.json")])
def test_a_damaged_folder_is_explained(name, message):
    simulate(swf(1, (0, 1, 5, 5)), out="run")
    path = Path("run", name)
    path.write_text(path.read_text().replace("5.0", "x"))

    with pytest.raises(InputError, match=message):
        report("run")


def test_blocks_smaller_than_a_pixel_shade_it_by_their_area():
    blocks = Blocks(*np.array([[5.0], [22.5], [1.0], [4.0]]), np.array([0]))

    shares = coverage(blocks, np.ones(1), Period(0, 30), cores=4, rows=2, columns=3)

    assert shares == pytest.approx(np.array([[0.25, 0.5, 0.125], [0.5, 1, 0.25]]))


def test_curves_are_exact_means_of_their_bins():
    means = mean_of_steps(np.array([-5.0, 5, 12, 99]), np.array([1.0, 2, -3, 7]), np.array([0.0, 10, 20]))

    assert means == pytest.approx([2, 0.6])
