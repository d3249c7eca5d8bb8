"""`auto` with a file server, in closed loop."""

import json

import msgspec
import pytest
from msgspec.structs import replace

from fallow.harvest import Reading
from fallow.policies.harvest.auto import Auto
from fallow.simulation import simulate

ENDLESS = {"campaign.1.tasks": "endless", "campaign.2.tasks": "endless"}


class Behind:
    """`auto` behind a sensor that `change` tampers with, and restored from JSON at each cycle as by a new driver."""

    def __init__(self, change=lambda server, now_s: server):
        self.change, self.memory, self.decisions = change, b"{}", {}

    def step(self, seen):
        policy = msgspec.convert(json.loads(self.memory), Auto, strict=False)
        decision = policy.step(replace(seen, file_server=self.change(seen.file_server, seen.now_s)))
        self.memory, self.decisions[seen.now_s] = msgspec.json.encode(policy), decision
        return decision


def loads_between(outcome, from_s, to_s):
    return [row.load for row in outcome.loads if from_s <= row.time_s < to_s]


def starts_between(outcome, from_s, to_s, campaign="heavy"):
    return sum(from_s <= it.start_s < to_s and it.campaign == campaign for it in outcome.harvest.attempts)


@pytest.mark.parametrize("spread", [0, 0.2])
def test_the_papers_experiment(paper, spread):
    outcome = simulate(paper, {"campaign.1.spread": spread, "campaign.2.spread": spread})

    server = outcome.result["file_server"]
    assert outcome.result["harvest"]["usage"] >= 0.26
    assert server["share_above_reference"] <= 0.05
    assert server["max_load"] < 4
    assert min(starts_between(outcome, 0, 1100, name) for name in ("heavy", "light")) > 400


@pytest.mark.parametrize(("rate", "limit"), [("74.4MB/s", 0.976), ("4.65MB/s", 0.0761)])
def test_a_faster_and_a_slower_server(paper, rate, limit):
    result = simulate(paper, {"file_server.thread_rate": rate}).result

    assert result["harvest"]["usage"] >= 0.8 * limit
    assert result["file_server"]["share_above_reference"] <= 0.1


def test_long_writes_under_way_do_not_pass_for_other_users(paper):
    settings = {"campaign.1.write": "500MB", "campaign.1.duration": "5m", "workload.length": "1h"}
    simulate(paper | {"campaign": paper["campaign"][:1]}, settings, controller=(policy := Behind()))

    others = [it.signals["others"] for it in policy.decisions.values()]
    assert sum(others) / len(others) < 0.2


def test_it_makes_room_for_others_and_takes_it_back(paper):
    settings = {"workload.length": "45m", "file_server.background": [["10m", 1.5], ["30m", 0]]}
    outcome = simulate(paper, ENDLESS | settings)

    shared = loads_between(outcome, 14 * 60, 30 * 60)
    assert shared[0] <= 3
    assert sum(load > 3 for load in shared) <= 0.1 * len(shared)
    assert starts_between(outcome, 35 * 60, 40 * 60) >= 0.9 * starts_between(outcome, 5 * 60, 10 * 60)


@pytest.mark.parametrize("start", ["0s", "10m"])
def test_two_fallows_share_the_server(paper, start):
    server = simulate(paper, ENDLESS | {"workload.length": "70m", "file_server.rivals": [start]}).result["file_server"]

    assert min(server["user_shares"]) >= 0.35
    assert server["share_above_reference"] <= 0.1
    assert server["mean_load"] >= 2.3


def test_a_campaign_that_moves_nothing_gets_the_other_cores(paper):
    outcome = simulate(paper, ENDLESS | {"workload.length": "20m", "campaign.2.write": "0MB"})

    assert outcome.result["harvest"]["usage"] > 0.88
    assert 2.3 < sum(loads_between(outcome, 300, 1200)) / 180 < 3


def test_nothing_starts_while_others_alone_exceed_the_reference(paper):
    outcome = simulate(paper, ENDLESS | {"workload.length": "20m", "file_server.background": [["5m", 4]]})

    assert starts_between(outcome, 8 * 60, 20 * 60) == 0


def test_its_memory_survives_json(paper):
    settings = {"workload.length": "10m"}

    restored = simulate(paper, settings, controller=Behind())

    assert list(restored.harvest.attempts) == list(simulate(paper, settings).harvest.attempts)


def test_it_learns_a_load_far_above_what_the_waits_suggest(paper):
    def cached(server, now_s):
        return replace(server, ended=[replace(it, io=replace(it.io, wait_s=it.io.wait_s / 5)) for it in server.ended])

    loads = loads_between(simulate(paper, ENDLESS | {"workload.length": "40m"}, controller=Behind(cached)), 900, 2400)

    assert sum(load > 3 for load in loads) <= 0.1 * len(loads)
    assert sum(loads) / len(loads) > 2.2


def test_a_failing_sensor_makes_it_hold_then_back_off_then_recover(paper):
    def failing(server, now_s):
        reading = replace(server.reading, load=None, trouble="it hangs")
        return replace(server, reading=reading) if 600 <= now_s < 1200 else server

    outcome = simulate(paper, ENDLESS | {"workload.length": "30m"}, controller=(policy := Behind(failing)))

    inputs = [policy.decisions[time_s].input for time_s in (570, 600, 660, 690, 720)]
    assert [it / inputs[0] for it in inputs] == [1, 1, 1, 0.5, 0.25]
    assert policy.decisions[600].pace_reason == "the file server's load is unknown (it hangs), so fallow holds its pace"
    assert policy.decisions[900].pace_reason.endswith("has been for 5m, so fallow backs off")
    assert 1 <= starts_between(outcome, 900, 1200) <= 5
    assert starts_between(outcome, 1300, 1600) > 100


def test_it_finds_the_rate_under_a_sensor_in_other_units(paper):
    def in_percent(server, now_s):
        return replace(server, reading=Reading(load=server.reading.load * 12.5, reference=37.5, lag_s=60))

    outcome = simulate(paper, ENDLESS | {"workload.length": "2h"}, controller=Behind(in_percent))

    loads = loads_between(outcome, 3600, 7200)
    assert sum(load > 3 for load in loads) <= 0.15 * len(loads)
    assert sum(loads) / len(loads) > 2.1
