"""What `auto` learns, which holes it leaves alone, and that it still gets every campaign done."""

import json
import random

import msgspec
import pytest

from fallow import InputError
from fallow.harvest import NormalJob
from fallow.policies.harvest import make_harvest_policy
from fallow.policies.harvest.auto import Auto
from fallow.policies.harvest.chart import Chart
from fallow.policies.harvest.holes import Holes
from fallow.simulation import simulate
from simulation.support import shared_file, swf

HOUR = 3600


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def harvest(log, length, settings=None, controller=None, **campaign):
    given = {
        "workload": {"file": log, "length": length},
        "harvest": {"cycle": "2m"},
        "campaign": [{"tasks": "endless", "duration": "1h", "spread": 0.2, **campaign}],
    }
    return simulate(given, settings, controller=controller).result["harvest"]


FILL = {"harvest.controller": "fill"}


def stormy_days(days=4):
    """Eight cores. For half of each day a job takes them all about every half hour; the other half is quiet."""
    draw, jobs = random.Random(1), []
    for day in range(days):
        at_s = 0
        while at_s < 12 * HOUR:
            jobs.append((day * 24 * HOUR + at_s, 8, 120, 600))
            at_s += draw.randint(900, 2700)
    return swf(8, *jobs)


@pytest.mark.parametrize("settings", [{}, {"harvest.gantt": False}, {"harvest.hide_jobs": True}])
def test_it_sits_out_busy_hours_whatever_the_site_shows(settings):
    log = stormy_days()
    fill, auto = harvest(log, "4d", FILL), harvest(log, "4d", settings)
    assert auto["wasted_core_s"] < 0.4 * fill["wasted_core_s"]
    assert auto["useful_core_s"] > 0.9 * fill["useful_core_s"]


def test_the_chart_warns_of_a_wide_job_although_requests_overshoot():
    # Every three hours, a job that asked for a day runs for two, and a wide one waits for it.
    jobs = [
        job for n in range(40) for job in ((n * 3 * HOUR, 1, 2 * HOUR, 24 * HOUR), (n * 3 * HOUR + 1, 8, HOUR, HOUR))
    ]
    log = swf(8, *jobs)
    wasted = [
        harvest(log, "4d", settings, duration="45m")["wasted_core_s"]
        for settings in ({}, {"harvest.hide_jobs": True}, FILL)
    ]
    assert wasted[0] < 0.5 * min(wasted[1:])


def test_each_users_overshoot_is_learned_apart():
    chart = Chart()
    for number in range(8):
        jobs = [NormalJob(f"{user}{number}", user, 1, True, number * 1000, 1000) for user in ("wary", "exact")]
        for at_s, left in ((0, jobs), (100, jobs[1:]), (950, [])):
            chart.follow(left, 0, number * 1000 + at_s, 0, HOUR)

    def median_s(user):
        run_times_s = sorted(chart.run_times_s(NormalJob("next", user, 1, False, None, 1000)))
        return run_times_s[len(run_times_s) // 2]

    assert (median_s("wary"), median_s("exact")) == (100, 950)


@pytest.mark.parametrize("free_cores, low, high", [(lambda n: 8, 0.0, 0.03), (lambda n: 8 * (n % 4 > 0), 0.9, 1.0)])
def test_risk_converges_on_what_happens(free_cores, low, high):
    holes = Holes()
    for number in range(1002):
        holes.follow(600.0 * number, 8, free_cores(number), free_cores(number))
        holes.try_out(HOUR, [])
    assert low <= holes.risk(4, HOUR, []) <= high


def test_the_dial_trades_waste_for_work():
    log = stormy_days(3)
    results = [harvest(log, "3d", {"harvest.waste": waste}) for waste in (0.05, 0.6, 1)]
    assert results[0]["wasted_core_s"] < results[1]["wasted_core_s"] < results[2]["wasted_core_s"]
    assert results[0]["useful_core_s"] < results[1]["useful_core_s"]
    assert results[2]["useful_share"] + results[2]["wasted_share"] > 0.95


@pytest.mark.parametrize("campaign", [{"duration": "1m"}, {"checkpoint": True}])
def test_tasks_with_little_to_lose_go_into_every_hole(campaign):
    result = harvest(stormy_days(1), "12h", {"harvest.notice": "30s", "harvest.cycle": "30s"}, **campaign)
    assert result["useful_share"] > 0.96


def test_a_finite_campaign_ends_even_if_no_hole_is_safe_and_no_waste_is_wanted():
    draw, at_s, jobs = random.Random(2), 0, []
    while at_s < 20 * 24 * HOUR:
        jobs.append((at_s, 2, 60, 60))
        at_s += round(draw.expovariate(1 / HOUR)) + 60
    assert harvest(swf(2, *jobs), "20d", {"harvest.waste": 0.001}, tasks=12, expect="1h")["tasks_done"] == 12


def test_short_tasks_take_the_risky_hours_and_long_ones_the_safe():
    given = {
        "workload": {"file": stormy_days(), "length": "4d"},
        "harvest": {"cycle": "2m"},
        "campaign": [{"name": name, "tasks": "endless", "duration": name} for name in ("5m", "2h")],
    }
    outcome = simulate(given)
    assert max(row.signals["standby_cores"] for _, row in outcome.harvest.cycles) <= 12
    rows = [row for row in outcome.harvest.attempts if row.start_s > 24 * HOUR]

    def long_share(from_h, to_h):
        some = [row for row in rows if from_h <= row.start_s / HOUR % 24 < to_h]
        return sum(it.end_s - it.start_s for it in some if it.campaign == "2h") / sum(
            it.end_s - it.start_s for it in some
        )

    assert long_share(1, 12) < 0.3 and long_share(13, 24) > 0.7


def test_a_campaign_of_short_tasks_does_not_shut_out_one_of_long_tasks():
    # Some cores are taken every quarter of an hour, so the whole hole is never safe for a long task.
    given = {
        "workload": {"file": swf(8, *((at_s, 3, 60, 60) for at_s in range(0, 48 * HOUR, 900))), "length": "2d"},
        "harvest": {"cycle": "2m"},
        "campaign": [{"tasks": "endless", "duration": "100s"}, {"name": "long", "tasks": 9, "duration": "40m"}],
    }
    assert simulate(given).result["harvest"]["campaigns"]["long"]["tasks_done"] == 9


class Restarted:
    """Saved and restored at every step, as the live driver may do."""

    def __init__(self):
        self.memory = msgspec.json.encode(Auto())

    def step(self, seen):
        policy = msgspec.convert(json.loads(self.memory), Auto, strict=False)
        decision = policy.step(seen)
        self.memory = msgspec.json.encode(policy)
        return decision


def test_its_whole_memory_is_small_and_survives_json():
    given = {
        "generator": {"jobs": 150, "interarrival": "exponential(8m)", "run_time": "lognormal(30m, 1)"},
        "platform": {"nodes": 16},
        "campaign": [{"tasks": "endless", "duration": "lognormal(20m, 1)"}],
    }
    restarted = Restarted()
    assert list(simulate(given, controller=restarted).harvest.attempts) == list(simulate(given).harvest.attempts)
    assert len(restarted.memory) < 10_000


def test_it_beats_fill_on_a_real_log():
    log, window = str(shared_file("traces/KTH-SP2-1996-2.1-cln.swf.gz")), {"workload.from": "100d"}
    assert harvest(log, "10d", window)["net_share"] > harvest(log, "10d", window | FILL)["net_share"] + 0.03


def test_its_one_parameter_is_checked():
    assert make_harvest_policy("auto", {"waste": "0.25"}).waste == 0.25
    for parameters, message in [
        ({"wast": 1}, "did you mean 'waste'"),
        ({"waste": 2}, "out of range"),
        ({"waste": "nan"}, "is not a number"),
        ({"holes": 1}, "unknown parameter"),
    ]:
        with pytest.raises(InputError, match=message):
            make_harvest_policy("auto", parameters)
