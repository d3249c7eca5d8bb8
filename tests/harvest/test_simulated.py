"""Harvesting in the simulator: its accounting, its preemption rules, its options and its files."""

import csv
import json
import random
from collections import Counter
from pathlib import Path

import pytest

from fallow.harvest import BundleRequest, HarvestDecision, Pace
from fallow.simulation import simulate
from simulation.support import fallow, refusal, swf, write


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def scenario(log=None, length=None, nodes=None, harvest=(), **campaign):
    given = {"harvest": {"controller": "fill", **dict(harvest)}, "campaign": [{"tasks": "endless", **campaign}]}
    if workload := {key: value for key, value in {"file": log, "length": length}.items() if value}:
        given["workload"] = workload
    return given | ({"platform": {"nodes": nodes}} if nodes else {})


def attempts(given, settings=None, **options):
    return [(it.task, it.start_s, it.end_s, it.outcome) for it in simulate(given, settings, **options).harvest.attempts]


def figures(given, *names, settings=None):
    harvest = simulate(given, settings).result["harvest"]
    return tuple(harvest[name] for name in names)


def one_interruption():
    """One core, which normal jobs hold until 30 s and from 280 to 330 s."""
    return swf(1, (0, 1, 30, 30), (280, 1, 50, 50))


def test_useful_wasted_and_unfinished_time_add_up_by_hand():
    given = scenario(one_interruption(), "500s", duration="100s")
    assert attempts(given) == [
        (1, 30, 130, "done"),
        (2, 130, 230, "done"),
        (3, 230, 280, "killed"),
        (3, 330, 430, "done"),
        (4, 430, 500, "unfinished"),
    ]
    names = "idle_core_s", "useful_core_s", "wasted_core_s", "tasks_done", "kills", "usage"
    assert figures(given, *names) == (420, 300, 50, 3, 1, 420 / 500)


@pytest.mark.parametrize(
    "notice, checkpoint, outcome, end_s, wasted_s",
    [
        ("20s", True, "checkpointed", 400, 20),
        ("80s", True, "checkpointed", 430, 50),
        ("0s", True, "killed", 430, 50),
        ("20s", False, "killed", 430, 50),
    ],
)
def test_a_checkpoint_keeps_the_progress_up_to_the_notice(notice, checkpoint, outcome, end_s, wasted_s):
    given = scenario(one_interruption(), "500s", harvest={"notice": notice}, duration="100s", checkpoint=checkpoint)
    given["campaign"][0]["tasks"] = 3
    assert attempts(given)[2:] == [(3, 230, 280, outcome), (3, 330, end_s, "done")]
    assert figures(given, "useful_core_s", "wasted_core_s", "kills") == (300, wasted_s, 1)


def test_a_normal_job_goes_first_at_equal_times_but_the_windows_end_does_not():
    given = scenario(swf(1, (0, 1, 30, 30), (130, 1, 20, 20)), "250s", duration="100s")
    assert attempts(given) == [(1, 30, 130, "killed"), (1, 150, 250, "done")]


def test_normal_jobs_take_idle_cores_before_any_bundle():
    given = scenario(swf(4, (0, 1, 10, 10), (50, 2, 50, 50)), "600s", tasks=2, duration="200s")
    assert figures(given, "kills", "tasks_done") == (0, 2)


def test_a_bundle_dies_whole():
    given = scenario(swf(4, (0, 4, 30, 30), (100, 1, 500, 500)), "110s", duration="200s")
    settings = {"platform.nodes": 1, "platform.cores_per_node": 4}
    assert figures(given, "kills", "wasted_core_s", "bundles", settings=settings) == (4, 280, 1)


def victim(settings):
    given = scenario(swf(3, (0, 2, 60, 60), (0, 1, 30, 30), (100, 1, 500, 500)), "110s", duration="200s")
    return next(task for task, _, _, outcome in attempts(given, settings) if outcome == "killed")


def test_victims_are_drawn_evenly_unless_another_rule_is_chosen():
    drawn = Counter(victim({"seed": seed}) for seed in range(90))
    assert sorted(drawn) == [1, 2, 3] and min(drawn.values()) >= 18
    assert [victim({"harvest.victims": rule}) for rule in ("oldest", "youngest", "placed")] == [1, 3, 2]


@pytest.mark.parametrize("seed", range(12))
def test_harvesting_never_moves_a_normal_job_nor_uses_a_core_twice(seed):
    draw = random.Random(seed)
    plain = {
        "seed": seed,
        "platform": {"nodes": 4, "cores_per_node": 4},
        "generator": {"jobs": 60, "interarrival": "exponential(4m)", "run_time": "lognormal(4m, 1)"},
        "scheduler": {"policy": draw.choice(["easy", "fcfs", "conservative"])},
        "failure": [{"nodes": 1, "at": "1h", "length": "20m"}],
    }
    harvest = {
        "controller": ["auto", "fill", "tap", "usage-pi"][seed % 4],
        "victims": draw.choice(["random", "placed"]),
        "start_delay": draw.choice(["0s", "7s"]),
        "notice": "10s",
        **draw.choice([{}, {"max_time": "30m"}]),
    }
    campaigns = [
        {"name": "narrow", "tasks": 150, "duration": "lognormal(2m, 1)", "longest": "20m", "checkpoint": seed > 5},
        {"name": "wide", "tasks": 20, "duration": "3m", "cores": 3},
    ]
    alone, outcome = simulate(plain), simulate(plain | {"harvest": harvest, "campaign": campaigns})
    assert outcome.schedule.runs == alone.schedule.runs
    rows, result = list(outcome.harvest.attempts), outcome.result["harvest"]
    done = Counter((row.campaign, row.task) for row in rows if row.outcome == "done")
    assert len(done) == result["tasks_done"] == 170 and set(done.values()) == {1}
    spans = [(it.start_s, it.end_s, it.cores) for it in rows]
    assert result["useful_core_s"] + result["wasted_core_s"] == pytest.approx(sum((b - a) * n for a, b, n in spans))
    spans += [(run.start_s, run.end_s, run.job.cores) for run in alone.schedule.runs] + [(3600, 4800, 4)]
    busy = 0
    for _, change in sorted(edge for start_s, end_s, n in spans for edge in ((start_s, n), (end_s, -n))):
        busy += change
        assert busy <= 16
    again = simulate(plain | {"harvest": harvest, "campaign": campaigns})
    assert list(again.harvest.attempts) == rows


def test_without_a_window_it_ends_with_the_last_task():
    given = scenario(nodes=4, tasks=10, duration="100s")
    assert figures(given, "idle_core_s", "usage", "last_task_end_s") == (1200, 1000 / 1200, 300)


def test_start_delay_launch_rate_and_node_speeds():
    harvest = {"start_delay": "5s", "launches_per_second": 0.5, "node_speeds": [1, 2]}
    assert attempts(scenario(nodes=2, harvest=harvest, tasks=2, duration="100s")) == [
        (2, 7, 57, "done"),
        (1, 5, 105, "done"),
    ]


def test_lengths_come_from_a_file_and_are_the_same_under_every_controller():
    given = scenario(nodes=2, durations=write("lengths.txt", "# measured\n40\n2m\n\n7.5\n"), spread=0.2)
    del given["campaign"][0]["tasks"]
    lengths_s = [
        sorted((task, round(end_s - start_s, 6)) for task, start_s, end_s, _ in attempts(given, settings))
        for settings in ({}, {"harvest.controller": "tap"})
    ]
    assert lengths_s[0] == lengths_s[1]
    assert [length_s for _, length_s in lengths_s[0]] == pytest.approx([40, 120, 7.5], rel=0.2)


def test_a_task_longer_than_any_bundle_fails_with_a_note():
    result = simulate(scenario(nodes=1, harvest={"max_time": "10m"}, tasks=1, duration="1h")).result
    assert result["notes"] == ["1 task of campaign1 failed: longer than the longest job allowed (10m)."]


class Fixed:
    def __init__(self, first=(), **every_cycle):
        self.first, self.every_cycle, self.charts = first, every_cycle, []

    def step(self, seen):
        self.charts.append(seen.gantt())
        return HarvestDecision(submit=self.first if len(self.charts) == 1 else (), **self.every_cycle)


def test_a_waiting_bundle_starts_as_soon_as_it_fits():
    given = scenario(swf(1, (0, 1, 47, 50)), "100s", tasks=1, duration="10s")
    assert attempts(given, controller=Fixed([BundleRequest(1, None)])) == [(1, 47, 57, "done")]


def test_a_pace_spaces_out_starts():
    given = scenario(length="100s", nodes=1, tasks=3, duration="1s")
    controller = Fixed([BundleRequest(1, None)], pace={"campaign1": Pace(least_gap_s=8)})
    assert [start_s for _, start_s, _, _ in attempts(given, controller=controller)] == [0, 8, 16]


def test_a_controller_that_does_nothing_does_not_run_for_ever():
    result = simulate(scenario(nodes=1, tasks=3, duration="1s"), controller=Fixed()).result
    assert "3 tasks left" in result["notes"][0]


def test_the_chart_holds_requested_times_only_and_can_be_hidden():
    given = scenario(swf(1, (0, 1, 20, 900), (0, 1, 20, 500)), "10s", duration="1s")

    def chart(settings):
        simulate(given, settings, controller=(controller := Fixed()))
        return controller.charts[0] and [(job.is_running, job.start_s, job.limit_s) for job in controller.charts[0]]

    assert chart({}) == [(True, 0, 900), (False, 900, 500)]
    assert chart({"harvest.gantt": False}) == [(True, 0, 900), (False, None, 500)]
    assert chart({"harvest.hide_jobs": True}) is None


OWN = """
from dataclasses import dataclass
from fallow.harvest import BundleRequest, HarvestDecision

@dataclass
class Halfway:
    reference: float = 0.0
    gain: float = 1.0

    def step(self, seen):
        cores = round((self.reference - seen.running_cores) / self.gain)
        return HarvestDecision(
            submit=[BundleRequest(1, None, count=cores)],
            reference=self.reference, output=seen.running_cores, input=cores, signals={"gain": self.gain},
        )
"""
SCENARIO = """
[platform]
nodes = 16
[workload]
length = "10m"
[harvest]
controller = "own.py:Halfway"
reference = [["0s", 0], ["2m", 8]]
[[campaign]]
name = "=sum"
tasks = "endless"
duration = "1h"
"""


def test_a_users_controller_takes_parameters_follows_a_step_and_leaves_its_files():
    Path("in").mkdir()
    write("in/own.py", OWN)
    done = fallow("simulate", write("in/s.toml", SCENARIO), "--set", "harvest.gain=1.5", "--out", "run", "--json")
    harvest = json.loads(done.stdout)["harvest"]
    # From 120 s on it holds 0, 5, 7 and then 8 cores.
    assert (harvest["settling_s"], harvest["overshoot"], harvest["integrated_error"]) == (90, 0, 30 * (8 + 3 + 1))
    control = list(csv.reader(Path("run/control.csv").read_text().splitlines()))
    assert control[0] == ["time_s", "reference", "output", "input", "gain"]
    assert len(control) == 21 and control[6] == ["150", "8", "5", "2", "1.5"]
    assert Path("run/tasks.csv").read_text().splitlines()[:2] == [
        "campaign,task,cores,start_s,write_start_s,end_s,outcome",
        "'=sum,1,1,120.000000,,600.000000,unfinished",
    ]
    assert simulate("run/scenario.toml").result["harvest"] == harvest


@pytest.mark.parametrize(
    "old, new, message",
    [
        ("own.py:Halfway", "atuo", "s.toml:7: unknown controller 'atuo'; did you mean 'auto'?"),
        ("own.py:Halfway", "fill", "s.toml:8: the controller fill has no reference"),
        ("reference =", "gian = 2\nreference =", "s.toml:8: unknown key 'gian'; did you mean 'gain'?"),
        ("reference =", "cylce = '5s'\nreference =", "s.toml:8: unknown key 'cylce'; did you mean 'cycle'?"),
        ("reference =", "gain = 'high'\nreference =", "s.toml:8: gain: 'high' is not a number"),
        ("reference =", "gain = 0\nreference =", "own.py:11: at 0 s: ZeroDivisionError"),
        ('"2m"', '"0s"', "s.toml:8: reference: the steps are out of order"),
        ('"endless"', "1000000000000", "s.toml:11: tasks: 1000000000000 is not a whole number from 1 to"),
        ('length = "10m"', 'file = "empty"', "cannot be read"),
        ('[workload]\nlength = "10m"\n', "", "s.toml:9: this would never end"),
        ('duration = "1h"', "", "s.toml:9: this campaign has no duration"),
        ('"1h"', '"0s"', "s.toml:12: the duration must be above zero"),
        ('"1h"', '"1h"\ncores = 2', "s.toml:13: no node has 2 cores"),
        ('duration = "1h"', 'durations = "own.py"', "own.py:5: '@dataclass' is not a duration"),
    ],
)
def test_bad_input_is_refused_at_its_line(old, new, message):
    write("own.py", OWN)
    assert message in refusal(write("s.toml", SCENARIO.replace(old, new)))


@pytest.mark.parametrize(
    "request_text, message",
    [("2, None", "a bundle of 2 cores"), ("1, None, node='x'", "the node 'x'"), ("1.5, None", "malformed")],
)
def test_a_request_that_no_cluster_could_meet_is_the_controllers_fault(request_text, message):
    write("own.py", OWN.replace("1, None", request_text))
    assert message in refusal(write("s.toml", SCENARIO))


def test_another_controller_can_be_compared_without_editing_the_scenario():
    result = simulate(write("s.toml", SCENARIO), {"harvest.controller": "fill"}).result
    assert result["harvest"]["usage"] == 1 and "reference was ignored" in result["notes"][0]
