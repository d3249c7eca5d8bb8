"""The fit and the comparison, on runs that a simulator with known delays stands in for."""

import json
import re
import shutil
from pathlib import Path

import pytest
from msgspec.structs import replace
from typer.testing import CliRunner

from fallow import InputError
from fallow.api.validating import judging, logs, profiles
from fallow.api.validating.twin import PARALLEL_TASK, Twin
from fallow.api.validating.workloads import Recipe
from fallow.cli.commands import app
from fallow.formats import validation_folder as stored
from fallow.formats.workloads import write_workload
from fallow.model.jobs import Workload
from fallow.model.units import parse_duration_s
from fallow.model.validation import RUNS, Campaign, Experiment, Play, PlayedJob, PlayedTask, Profile
from fallow.report.validation.figures import compare, figures_of
from fallow.simulation import simulate

TRUTH = {"scheduler.policy": "oar", "delays.submission": "0s", "delays.start": "2s", "delays.cleanup": "1.5s"}
BARE = Experiment(cluster="<b>big", kind="oar", nodes=["a", "b"], cores_per_node=4)


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch, home):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def no_page(monkeypatch):
    monkeypatch.setattr(judging, "write_page", lambda *_: None)


def played(truth=TRUTH, model="fixed-time", seeds=(1, 2), **changes):
    experiment, recipe = replace(BARE, **changes), Recipe(8, 1, {"generator.jobs": 25})
    experiment = replace(experiment, workloads=[recipe.workload(seed, experiment.profiles) for seed in seeds])
    stored.write(Path("v", stored.EXPERIMENT_FILE), experiment)
    for number in (0, 1):
        play = Twin(experiment, number, Path("truth"), model).play(truth)
        for run in RUNS:
            stored.write(stored.play_path(Path("v"), number, run), play)
    return Path("v")


def test_the_figures_of_a_run_worked_out_by_hand():
    experiment = replace(BARE, campaign=Campaign(5, "auto", 5))
    tasks = [PlayedTask(-1, 4, True), PlayedTask(4, 6, False), PlayedTask(10, 15, True), PlayedTask(17, 22, True)]
    real = figures_of(Play([PlayedJob(8, 0, 6, 10), PlayedJob(4, 2, 10, 20)], tasks), experiment)

    assert (real.makespan_s, real.mean_wait_s, real.idle_core_s, real.useful_core_s) == (20, 7, 88, 9)


@pytest.mark.parametrize(
    ("real_waits_s", "simulated_s", "agrees"),
    [((10, 10), 10.9, True), ((10, 10), 8.9, False), ((8, 12), 13.9, True), ((8, 12), 14.1, False)],
)
def test_a_wait_agrees_within_a_tenth_or_the_gap_between_real_runs(real_waits_s, simulated_s, agrees):
    *real, simulated = (figures_of(Play([PlayedJob(1, 0, it, 100)]), BARE) for it in (*real_waits_s, simulated_s))

    assert compare(real, simulated)["mean_wait"]["agrees"] is agrees


def test_the_command_recovers_the_delays_and_draws_the_page():
    done = CliRunner().invoke(app, ["validate", str(played()), "--json"], catch_exceptions=False)

    result = json.loads(done.stdout)
    assert result["fit"] == TRUTH
    assert result["bias"] == {"fixed-time": {"makespan": 0, "mean_wait": 0}}
    page = Path(result["report"]).read_text()
    assert page.count("<img") == 2 and "2 of 2 figures agree" in page and "<b>" not in page
    waits_s = [
        simulate(*arguments).result["mean_wait_s"]
        for arguments in (
            ["v/workload-2/fixed-time/scenario.toml"],
            ["v/fitted.toml", {"workload.file": "v/workload-2/jobs.swf"}],
        )
    ]
    assert waits_s == pytest.approx([result["workloads"][1]["real"][0]["mean_wait_s"]] * 2)


def test_the_fit_sees_only_the_first_workload_and_a_wrong_simulation_is_told(no_page):
    folder = played()
    experiment = stored.read_experiment(folder)
    slower = Twin(experiment, 1, Path("truth")).play(TRUTH | {"delays.start": "20s"})
    for run in RUNS:
        stored.write(stored.play_path(folder, 1, run), slower)

    result = judging.judge(folder, {}, "png")

    assert result["fit"] == TRUTH
    assert not result["workloads"][1]["simulated"]["fixed-time"]["makespan"]["agrees"]
    assert result["bias"]["fixed-time"]["mean_wait"] < -0.5


def test_the_fit_finds_a_site_that_does_not_backfill(no_page):
    truth = TRUTH | {"scheduler.policy": "fcfs"}

    assert judging.judge(played(truth, seeds=(2, 3)), {}, "png")["fit"]["scheduler.policy"] == "fcfs"


def test_the_fit_finds_the_delay_of_a_preemption(no_page):
    truth = TRUTH | {"delays.preemption": "3s", "harvest.behind_queue": True}

    fit = judging.judge(played(truth, campaign=Campaign(10, "auto", 10)), {}, "png")["fit"]

    # A run does not tell which job a task was killed for, so some of the delay goes to the others.
    assert 2 <= parse_duration_s(fit["delays.preemption"]) <= 3 and fit["harvest.behind_queue"]


@pytest.mark.parametrize("name", ["slurm", "slurm-seed-11", "oar"])
def test_the_bias_against_recorded_real_runs_is_within_the_tolerances(name, no_page):
    result = judging.judge(shutil.copytree(Path(__file__).with_name("recorded") / name, Path("v")), {}, "png")

    assert result["fit"]["scheduler.policy"] == result["kind"]
    bias = result["bias"]["fixed-time"]
    assert abs(bias["makespan"]) < 0.03 and abs(bias["mean_wait"]) < 0.1 and abs(bias["harvest"]) < 0.05


def test_settings_are_held_in_the_fit(no_page):
    fit = judging.judge(played(), {"scheduler.policy": "fcfs", "delays.pass": "1s"}, "png")["fit"]

    assert (fit["scheduler.policy"], fit["delays.start"], fit["delays.pass"]) == ("fcfs", "1.5s", "1s")


def test_a_profile_counts_the_copies_that_really_ran_at_once():
    alone = [Play([PlayedJob(2, 0, 1, 1 + length_s)]) for length_s in (9, 11)]
    crowd = Play([PlayedJob(2, 0, start_s, start_s + 15) for start_s in (1, 1, 20, 20)])

    assert profiles.profile_from("p", [*alone, crowd]) == Profile("p", 2, 10, 15, 2)
    assert (Profile("p", 2, 10, 15, 2).share, Profile("p", 2, 10, 10.5, 4).share) == (0.75, 0)


def test_a_crowd_of_parallel_tasks_takes_the_time_that_was_measured():
    measured = [Profile("p", 2, 10, 24, 4)]
    jobs = profiles.measuring_plays("p", 2, 8, 60)

    def lengths_s(its_jobs):
        workload = replace(Recipe(8, 1, {}).workload(1, []), jobs=its_jobs)
        twin = Twin(replace(BARE, profiles=measured, workloads=[workload]), 0, Path("twin"), PARALLEL_TASK)
        return [job.end_s - job.start_s for job in twin.play({}).jobs]

    assert lengths_s(jobs[0]) == pytest.approx([10])
    assert lengths_s(jobs[-1]) == pytest.approx([24] * 4)


def test_jobs_that_slow_each_other_favour_the_parallel_task_model(no_page):
    folder = played(model=PARALLEL_TASK, profiles=[Profile("p", cores, 10, 14, 2) for cores in (1, 2, 4)])

    models = judging.judge(folder, {}, "png")["workloads"][1]["simulated"]

    assert models["parallel-task"]["run_time_error"] < 0.02 < 0.2 < models["fixed-time"]["run_time_error"]


def test_a_log_gives_away_its_scheduler_and_its_delay():
    truth = {"generator": {"jobs": 300, "interarrival": "exponential(12s)"}, "scheduler": {"policy": "fcfs"}}
    runs = simulate(truth | {"delays": {"submission": "4s"}}).schedule.runs
    jobs = sorted((replace(run.job, start_s=run.start_s) for run in runs), key=lambda job: int(job.id))
    write_workload(Workload("log", "swf", jobs, 32), Path("log.swf"), "swf")

    result = logs.compare_log("log.swf", {}, Path("out"), "png")

    assert result["fit"] == {"scheduler.policy": "fcfs", "delays.submission": "4s"}
    assert [group["jobs"] for group in result["groups"][:2]] == [100, 200]
    assert all(group["recorded"] == group["simulated"] for group in result["groups"])
    assert result["close_share"] == 1 and Path("out/report.html").read_text().count("<img") == 3


@pytest.mark.parametrize(
    ("name", "old", "new", "words"),
    [
        ("experiment.json", '"cores_per_node":4', '"cores_per_node":1', "do not fit"),
        ("experiment.json", '"program":""', '"program":"x"', "no profile"),
        ("workload-1/real-1.json", '"start_s":2.0', '"start_s":1e999', "real-1.json: this file is damaged"),
        ("workload-2/real-2.json", '"cores":4', '"cores":3', "not a run of its workload"),
        ("workload-2/real-2.json", "]", "", "damaged"),
    ],
)
def test_a_damaged_folder_is_refused(name, old, new, words):
    path = played() / name
    path.write_text(path.read_text().replace(old, new))

    with pytest.raises(InputError, match=words):
        judging.judge(Path("v"), {}, "png")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("", "nothing to compare with"),
        ("--cluster local", "no batch scheduler"),
        ("--cluster local --workloads 1", "--workloads: 1 is out of range"),
        ("--cluster local --task 0.1s", "--task: such tasks are too short"),
        ("--cluster local --out .", "this is in use"),
        ("--cluster local --set platform.nodes=3", "the real runs decide this"),
        ("--cluster local --scheduler esay", "--scheduler: unknown .* 'easy'"),
        ("log.swf --task 5s", "--task: this does not apply to a log"),
        ("log.swf", "does not record when its jobs started.*give a sacct dump"),
        ("short.swf", "fewer than 6 jobs"),
        ("log.swf --scheduler recorded", "with itself"),
        ("missing.swf", "no such file"),
        (".", "not the folder of a validation"),
    ],
)
def test_bad_input_is_refused_before_anything_is_submitted_or_written(arguments, words):
    Path("log.swf").write_text("; MaxProcs: 1\n1 0 -1 5 1 -1 -1 1 5 -1 1 -1 -1 -1 -1 -1 -1 -1\n")
    Path("short.swf").write_text(Path("log.swf").read_text().replace("1 0 -1 5", "1 0 3 5"))

    with pytest.raises(InputError) as caught:
        CliRunner().invoke(app, ["validate", *arguments.split()], catch_exceptions=False)

    assert re.search(words, str(caught.value)) and not Path("validation").exists()
