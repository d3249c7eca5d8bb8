import csv
import json
import math
import os
import statistics
from pathlib import Path

import pytest

from fallow import InputError
from fallow.simulation import simulate
from simulation.support import fallow, refusal, starts, swf, write


def test_metrics_of_a_case_worked_by_hand():
    result = simulate(swf(4, (100, 4, 100, 100), (100, 2, 5, 5), (300, 1, 100, 100))).result

    assert (result["makespan_s"], result["p50_wait_s"], result["p90_wait_s"], result["max_wait_s"]) == (300, 0, 80, 100)
    assert result["mean_wait_s"] == pytest.approx(100 / 3)
    assert result["mean_slowdown"] == pytest.approx((1 + 21 + 1) / 3)
    assert result["mean_bounded_slowdown"] == pytest.approx((1 + 10.5 + 1) / 3)
    assert result["utilisation"] == pytest.approx(510 / 1200)
    assert result["holes"]["idle_core_s"] == 690


@pytest.mark.parametrize(("rule", "run_times_s"), [("kill", [5, 10, 10]), ("extend", [5, 10, 30]), ("drop", [5])])
def test_overrun_rules(rule, run_times_s):
    outcome = simulate(swf(3, (0, 1, 5, 10), (0, 1, 10, 10), (0, 1, 30, 10)), {"workload.overrun": rule})

    assert [run.end_s for run in outcome.schedule.runs] == run_times_s
    assert outcome.result["skipped_jobs"] == 3 - len(run_times_s)
    assert outcome.result["timed_out_jobs"] == (rule == "kill")


def test_a_window_counts_from_the_first_submission_even_of_a_skipped_job():
    log = swf(
        1, (1000, 1, 0, 9), (1050, 1, 500, 500), (1100, 1, 500, 500), (1120, 9, 1, 1), (1150, 1, 9, 9), (1200, 1, 9, 9)
    )
    window = {"workload.from": "100s", "workload.length": "100s"}

    assert starts(log, window) == [0, 500]
    assert simulate(log, window).result["skipped"] == {"larger than the platform": 1}


def test_paths_in_the_file_are_relative_to_it_and_those_of_settings_to_the_current_folder():
    Path("sub").mkdir()
    swf(1, (0, 1, 5, 5), name="sub/log.swf")
    swf(1, (0, 1, 7, 7))
    write("sub/any name", '[workload]\nfile = "log.swf"\n')

    assert simulate("sub/any name").result["makespan_s"] == 5
    assert simulate("sub/any name", {"workload.file": "log.swf"}).result["makespan_s"] == 7


def test_another_policy_can_be_tried_on_a_scenario_that_sets_parameters_for_its_own():
    scenario = {"workload": {"file": swf(1, (5, 1, 5, 5))}, "scheduler": {"policy": "batch", "period": "1m"}}

    assert (starts(scenario), starts(scenario, {"scheduler.policy": "easy"})) == ([60], [5])


def test_a_cluster_without_a_workload_has_no_jobs():
    result = simulate(write("s.toml", "[platform]\nnodes = 3\n")).result

    assert (result["jobs"], result["makespan_s"], result["utilisation"]) == (0, 0, 0)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[scheduler]\npolcy = "easy"', "s.toml:4: unknown key 'polcy'; did you mean 'policy'?"),
        ('[scheduler]\npolicy = "esay"', "s.toml:4: unknown policy 'esay'; did you mean 'easy'?"),
        ('[scheduler]\npolicy = "recoded"', "did you mean 'recorded'?"),
        ("[platfrom]\nnodes = 1", "s.toml:3: unknown section 'platfrom'; did you mean 'platform'?"),
        ("nodes = 4", "s.toml:3: unknown key 'nodes' here; did you mean platform.nodes?"),
        ("length = 30", "s.toml:3: length: duration '30' has no unit"),
        ('overrun = "kil"', "did you mean 'kill'?"),
        ("[platform]\nnodes = 0", "s.toml:4: nodes: 0 is not a whole number from 1"),
        ("[platform]\nnodes = 1000000000000", "s.toml:4: nodes:"),
        ("[platform]\nnodes = true", "s.toml:4: nodes:"),
        ('[scheduler]\nageing = "1h"', 'add order = "priority"'),
        ('[scheduler]\nperiod = "1h"', "s.toml:4: this policy has no period"),
        ('[scheduler]\npolicy = "recorded"', "does not record when its jobs started"),
        ('[[failure]]\nat = "1s"\n[[failure]]\nlength = "1s"', "s.toml:5: a failure needs exactly one of at and every"),
        ('[[reservation]]\nat = "1s"', "s.toml:3: this reservation has no length"),
        ('[[failure]]\nat = "1s"\nnodes = "7"', "there is no node 7"),
        ('[failure]\nat = "1s"', "write [[failure]]"),
        ("[generator]", "both from a file and from a generator"),
    ],
)
def test_a_mistake_is_named_with_its_line(text, message):
    swf(2, (0, 1, 5, 5))

    assert message in refusal(write("s.toml", f'[workload]\nfile = "log.swf"\n{text}\n'))


def test_the_command_prints_one_document_and_refuses_bad_settings():
    log = swf(2, (0, 2, 5, 5), (0, 2, 5, 5))

    good = fallow("simulate", "-", "--set", "platform.nodes=4", "--json", input=Path(log).read_text())
    bad = fallow("simulate", log, "--set", "scheduler.policy=fcsf")

    assert json.loads(good.stdout)["makespan_s"] == 5
    assert (bad.returncode, bad.stderr) == (
        2,
        "fallow: --set scheduler.policy: unknown policy 'fcsf'; did you mean 'fcfs'?\n",
    )


def test_a_mistyped_section_on_the_command_line_is_not_blamed_on_the_file():
    text = refusal(write("s.toml", "[generator]\n"), {"platfrm.nodes": 2})

    assert text.startswith("--set platfrm.nodes: unknown section")


def test_the_saved_scenario_runs_again_from_anywhere(monkeypatch):
    first = simulate(swf(1, (0, 1, 9, 9), (1, 1, 5, 5), (2, 1, 1, 1)), {"scheduler.order": "shortest"}, out="out")
    monkeypatch.chdir("out")

    assert simulate("scenario.toml", out=".").result == first.result


def test_results_never_overwrite_the_users_own_files():
    swf(1, (0, 1, 5, 5))
    text = '[workload]\nfile = "log.swf"\n'

    with pytest.raises(InputError, match="would overwrite"):
        simulate(write("scenario.toml", text), out=".")

    assert Path("scenario.toml").read_text() == text


def test_a_job_id_is_never_a_spreadsheet_formula():
    jobs = [{"id": job_id, "subtime": n, "res": 1, "profile": "p"} for n, job_id in enumerate(["=1+1", 'a,"b"'])]
    write("w.json", json.dumps({"nb_res": 1, "jobs": jobs, "profiles": {"p": {"type": "delay", "delay": 1}}}))

    simulate("w.json", out="out")

    with open("out/jobs.csv") as file:
        assert [row["job_id"] for row in csv.DictReader(file)] == ["'=1+1", 'a,"b"']


def test_the_default_generator_follows_the_thesis():
    jobs = [run.job for run in simulate({"generator": {"jobs": 8000}}).schedule.runs]

    # The mean of Weibull(2, 15), and the chance that lognormal(0.25, 0.5) is below 1.
    assert max(job.submit_s for job in jobs) / 8000 == pytest.approx(15 * math.gamma(1.5), rel=0.02)
    assert sum(job.cores == 1 for job in jobs) / 8000 == pytest.approx(
        statistics.NormalDist(0.25, 0.5).cdf(0), abs=0.015
    )
    assert {job.cores for job in jobs} == {1, 2, 4, 8, 16, 32}


@pytest.mark.parametrize(
    ("law", "message"),
    [
        ("weibul(2, 1s)", "did you mean 'weibull'"),
        ("weibull(2)", "write weibull(shape, scale)"),
        ("exponential(0s)", "positive"),
    ],
)
def test_a_bad_distribution_is_explained(law, message):
    assert message in refusal({"generator": {"interarrival": law}})


def test_every_example_runs():
    assert fallow("examples", "here").returncode == 0

    results = {path.stem: simulate(path).result for path in Path("here").glob("*.toml")}

    assert set(results) == {"site", "thesis", "outages", "own_scheduler", "harvest", "file_server", "power"}
    assert os.access("here/deadline/heat.py", os.X_OK) and Path("here/phylogeny/species.csv").exists()
    assert not any(result["notes"] for result in results.values())
    assert results.pop("file_server")["harvest"]["tasks_done"] > 0
    assert all(result["jobs"] >= 600 for result in results.values())
    assert set(results["site"]["partitions"]) == {"cpu", "gpu", "bigmem"}
    assert results["site"]["partitions"]["gpu"]["gpu_s"] > 0
