"""Staircases and the campaign's report, from the live driver's records on a pretend cluster."""

import json
import time

import pytest
from typer.testing import CliRunner

from fallow.api.campaigns import steering
from fallow.api.campaigns.reporting import report_campaign
from fallow.api.identify import live_experiments
from fallow.api.identify.experiments import Shape
from fallow.cli.commands import app
from fallow.live import ledger
from fallow.model.errors import InputError
from fallow.report.campaign_document import _laid_out
from fallow.report.harvested import Work
from fallow.runner import records
from support.bench import Bench, succeeds_in
from support.world import Runner

STAIRS = ("--stairs", "3", "--hold", "8")


@pytest.fixture
def bench(home, monkeypatch):
    """Its clock stands in for the real one, and a campaign that is run goes to its driver."""
    bench, post = Bench(home, nodes=("n1", "n2"), cores=16), Runner.post

    def post_with_start(runner, receipt):
        post(runner, receipt | ({"started": time.time() - receipt["run_s"]} if receipt["k"] == "end" else {}))

    def run(options, on_progress):
        sleeps_s = list(options.values)
        bench.world.behaviour = succeeds_in(sleeps_s[0])
        terms = {"controller": options.controller, "controller_parameters": options.controller_parameters}
        bench.submit(options.name, len(sleeps_s), clusters=(options.cluster,), **terms)
        bench.run_to_the_end(step_s=2)
        return bench.status(options.name)

    monkeypatch.setattr(records, "sync", lambda descriptor: None)
    monkeypatch.setattr(time, "time", lambda: 1.7e9 + bench.world.now_s)
    monkeypatch.setattr(Runner, "post", post_with_start)
    monkeypatch.setattr(steering, "run", run)
    monkeypatch.setattr(live_experiments, "open_scheduler", bench.world.open_scheduler)
    return bench


def identify(*arguments):
    return CliRunner().invoke(app, ["identify", *map(str, arguments)])


def test_it_says_what_it_will_use_and_submits_nothing_unasked(bench):
    done = identify("--cluster", "big", "--task", "30s", *STAIRS)
    assert "160 jobs of one core, each sleeping for 30s" in done.stderr and "1.33 core-hours" in done.stderr
    assert "--yes" in str(done.exception) and not bench.specs


def test_both_staircases_give_models_and_gains(bench, tmp_path):
    where = ("--cluster", "big", "--normal-cluster", "big")
    done = identify(*where, "--task", "30s", *STAIRS, "--yes", "--json", "--out", tmp_path)
    found = json.loads(done.stdout)
    # With its start-up, a task of three cycles is seen at three or four readings.
    assert 2.8 < found["input"]["static_gain"] < 4.2 and found["input"]["fit_percent"] > 70
    assert found["disturbance"]["static_gain"] == pytest.approx(1) and found["disturbance"]["fit_percent"] > 95
    assert list(found["parameters"]) == ["usage-pi", "feedforward"]
    assert len(bench.world.log) == 160 + 20


def test_a_finished_experiment_is_fitted_from_a_history_that_was_thinned(bench, tmp_path, monkeypatch):
    monkeypatch.setattr(ledger, "_MOST_CYCLES", 60)
    monkeypatch.setattr(ledger, "_LATEST_CYCLES", 30)
    live_experiments.run_staircase(live_experiments.plan_staircase("big", Shape(stairs=3, hold=8), 30))
    (name,) = bench.specs
    found = json.loads(identify("--campaign", name, "--json", "--out", tmp_path).stdout)
    assert 2.8 < found["input"]["static_gain"] < 4.2 and ",\n" in (tmp_path / "input.csv").read_text()


def test_another_campaign_on_the_cluster_would_spoil_the_experiment(bench):
    bench.submit("other", 10_000)
    bench.run_for(20)
    bench.status("other")
    assert "'other' runs on big" in str(identify("--cluster", "big", "--yes").exception)
    with pytest.raises(InputError, match="no staircase on record"):
        live_experiments.recorded_staircase("other")


def test_a_campaigns_report_has_the_plots_of_a_simulation_and_its_own_waste(bench, tmp_path):
    bench.world.behaviour, bench.world.chances = succeeds_in(40), {"normal jobs": 0.03}
    bench.submit("c", 120, controller="usage-pi")
    bench.step()
    bench.run_to_the_end(step_s=2)
    status = bench.status("c")
    page, plots = report_campaign("c", out=tmp_path), tmp_path / "plots"
    assert {plot.stem for plot in plots.iterdir()} == {"harvest", "control", "gantt"} and status.preemptions
    assert "120 done" in page.read_text() and f"{120 * 40 / 3600:.3g} core-hours" in page.read_text()
    assert f"{status.wasted_core_hours:.3g} core-hours" in page.read_text()


def test_attempts_that_overlap_on_a_node_get_different_cores():
    work = Work.of([0, 10, 2, 0, 5, 20, 2, 0, 10, 30, 2, 0, 0, 5, 1, 0])
    first_cores, lanes = _laid_out(work, ["a", "a", "a", "b"])
    assert (first_cores.tolist(), lanes) == ([0, 2, 0, 4], {"a": range(4), "b": range(4, 5)})
