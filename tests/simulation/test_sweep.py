import csv
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from scipy import stats

from fallow import InputError
from fallow.api.simulating.sweeps import parse_grid
from fallow.report.sweep import Estimate, SweepRow, SweepRun, axes_of, rows_of
from fallow.report.sweep_document import pareto_front
from fallow.simulation import simulate, sweep
from simulation.support import fallow, write

LOCALLY = ("--cluster", "local", "--slots", "1")
# Notes each start in a file. While `gate` exists, the second run waits for it to go, or fails.
WATCHED = """
import os, time
from fallow.scheduling import Decision, Room

class Watched:
    def __init__(self, number):
        if "FALLOW_TASK" not in os.environ:
            return
        with open("starts", "a") as file:
            print(number, file=file)
        while os.path.exists("gate") and number == 2:
            assert open("gate").read() == "wait"
            time.sleep(0.05)

    def step(self, seen):
        room = Room(seen)
        return Decision([job for job in seen.waiting if room.take(job)])
"""


def table(path="sweep/sweep.csv"):
    with open(path) as file:
        return list(csv.DictReader(file))


def watched_sweep(gate):
    write("watched.py", WATCHED)
    write("gate", gate)
    write("s.toml", '[generator]\njobs = 20\n[scheduler]\npolicy = "watched.py:Watched"\n')
    return ["sweep", "s.toml", "--vary", "scheduler.number=1,2,3", *LOCALLY]


def test_a_grid_gives_the_means_and_intervals_of_its_runs():
    write("my $(scenario).toml", "[generator]\njobs = 100\n")
    laws = ["uniform(1m, 3m)", "2m"]

    done = fallow(
        "sweep",
        "my $(scenario).toml",
        "--vary",
        f"generator.run_time={','.join(laws)}",
        "--seeds",
        3,
        "--json",
        *LOCALLY,
    )

    assert done.returncode == 0, done.stderr
    for law, row, printed in zip(laws, table(), json.loads(done.stdout)["rows"], strict=True):
        runs = [simulate("my $(scenario).toml", {"generator.run_time": law, "seed": seed}) for seed in (1, 2, 3)]
        waits_s = [run.result["mean_wait_s"] for run in runs]
        interval = stats.t.interval(0.95, 2, loc=sum(waits_s) / 3, scale=stats.sem(waits_s))
        assert (row["generator.run_time"], row["runs"]) == (law, "3")
        assert (float(row["mean_wait_s_ci_low"]), float(row["mean_wait_s_ci_high"])) == pytest.approx(interval)
        assert printed["metrics"]["mean_wait_s"]["mean"] == pytest.approx(sum(waits_s) / 3)
    assert Path("sweep/tradeoff.png").read_bytes().startswith(b"\x89PNG")


def test_a_killed_sweep_resumes_without_redoing_a_finished_run():
    arguments = watched_sweep(gate="wait")
    with subprocess.Popen([sys.executable, "-m", "fallow", *arguments], stderr=subprocess.DEVNULL) as first:
        try:
            while first.poll() is None and not (Path("starts").exists() and "2" in Path("starts").read_text()):
                time.sleep(0.05)
        finally:
            first.send_signal(signal.SIGKILL)
            os.remove("gate")

    done = fallow(*arguments)

    assert done.returncode == 0, done.stderr
    assert [row["scheduler.number"] for row in table()] == ["1", "2", "3"]
    assert Path("starts").read_text().split().count("1") == 1


def test_failed_runs_are_reported_and_the_others_kept():
    done = fallow(*watched_sweep(gate="fail"))

    assert done.returncode == 1
    assert "AssertionError" in done.stderr
    assert [row["scheduler.number"] for row in table()] == ["1", "3"]


def test_more_seeds_add_runs_and_changed_input_starts_afresh():
    def run(jobs, seeds):
        write("s.toml", f"[generator]\njobs = {jobs}\n")
        return json.loads(fallow("sweep", "s.toml", "--seeds", seeds, "--json", *LOCALLY).stdout)

    first, more, changed = run(10, 1), run(10, 2), run(11, 1)

    assert (more["name"], more["rows"][0]["runs"]) == (first["name"], 2)
    assert changed["rows"][0]["metrics"]["jobs"]["mean"] == 11


@pytest.mark.parametrize(
    ("vary", "options", "message"),
    [
        ({"scheduler.policy": ["easy", "fcsf"]}, {}, "--vary scheduler.policy: unknown policy 'fcsf'"),
        ({"platform.nodes": [4, 0]}, {}, "--vary platform.nodes: nodes: 0"),
        ({}, {"axes": ("mean_wait", "jobs")}, "did you mean 'mean_wait_s'"),
        ({}, {"seeds": 10**12}, "1 to 100,000 runs"),
    ],
)
def test_a_slip_is_refused_before_anything_runs(vary, options, message):
    with pytest.raises(InputError, match=message):
        sweep({"generator": {}}, vary, **options)

    assert not list(Path().iterdir())


def test_commas_within_brackets_belong_to_the_value():
    assert parse_grid(['a.b=choice(1, 2), "x,y",{p = 1, q = 2}']) == {
        "a.b": ["choice(1, 2)", '"x,y"', "{p = 1, q = 2}"]
    }


@pytest.mark.parametrize("gain", ["utilisation", "harvest.useful_share", "harvest.net_share"])
def test_the_best_trade_offs_know_which_way_is_better(gain):
    points = [(10, 0.5), (20, 0.4), (30, 0.9), (10, 0.3)]
    rows = [SweepRow({}, 1, {"mean_wait_s": Estimate(x, None), gain: Estimate(y, None)}) for x, y in points]

    assert pareto_front(rows, "mean_wait_s", gain) == [rows[0], rows[2]]


@pytest.mark.parametrize(
    ("varied", "chosen", "axes"),
    [
        ("scheduler.policy", (None, None), ("mean_wait_s", "max_wait_s")),
        ("harvest.controller", (None, None), ("harvest.wasted_share", "harvest.useful_share")),
        ("campaign.1.tasks", ("harvest.useful_share", None), ("harvest.useful_share", "harvest.wasted_share")),
        ("power.idle", (None, None), ("mean_wait_s", "energy.kwh")),
        ("file_server.threads", (None, None), ("file_server.share_above_reference", "harvest.usage")),
    ],
)
def test_the_default_axes_are_figures_that_the_varied_setting_moves(varied, chosen, axes):
    scenario = {"generator": {"jobs": 2}, "campaign": [{"tasks": 1, "duration": "1m"}], "power": {"policy": "none"}}
    result = simulate(scenario | ({"file_server": {"threads": 2}} if "file_server" in varied else {})).result

    assert axes_of(rows_of([SweepRun({varied: "1"}, 1, result)]), chosen) == axes
