"""The published controllers of the load, and `fallow identify` for them."""

import json
from pathlib import Path
from statistics import fmean

import pytest
import tomli_w
from msgspec.structs import replace

from fallow.harvest import Demand, FileServerView, HarvestObservation, Node, Reading
from fallow.policies.harvest import make_harvest_policy
from fallow.report.slowdown import Level, Slowdown
from fallow.simulation import simulate
from simulation.support import fallow

LAWS = ["load-pi", "load-pid", "load-rst", "load-adaptive", "load-model-free"]
STEADY = {"campaign.1.tasks": "endless", "campaign.2.tasks": "endless", "workload.length": "30m"}


def decisions(name, loads, **parameters):
    policy = make_harvest_policy(name, parameters)
    demands = [Demand("a", 1000), Demand("b", 1000)]
    seen = HarvestObservation(now_s=0, period_s=30, nodes=[Node("n", 100, 100)], bundles=[], demands=demands)
    readings = (Reading(load=load, reference=3, lag_s=60, trouble="it hangs") for load in loads)
    return [policy.step(replace(seen, file_server=FileServerView(reading, {}))) for reading in readings]


def signals(name, loads, signal="rate"):
    return [decision.signals[signal] for decision in decisions(name, loads)]


def test_simple_integrates_the_error():
    assert signals("simple", [0, 1, 5, 9]) == [3.75, 6.25, 3.75, 0]


def test_biphasic_moves_the_number_outside_the_threshold_and_the_share_inside():
    loads = [0, 1, 2.5, 3.2, 4.5]

    assert signals("biphasic", loads) == [3, 5, 5, 5, 3.5]
    assert signals("biphasic", loads, "heavy_share") == pytest.approx([0.5, 0.5, 0.55, 0.53, 0.53])


def test_biphasic_finds_the_heavy_campaign_by_itself(paper):
    paper["campaign"].reverse()
    outcome = simulate(
        paper, STEADY | {"harvest.controller": "biphasic", "harvest.heavy_share": 0.1, "harvest.small_step": 0}
    )

    names = [it.campaign for it in outcome.harvest.attempts if it.start_s > 300]
    assert names.count("heavy") / len(names) == pytest.approx(0.1, abs=0.01)


def test_scan_climbs_steps_back_holds_and_starts_over():
    assert signals("scan", [0, 0, 1, 2, 2.5, 3.5, 3, 3, 3, 3, 5, 2]) == [1, 2, 3, 4, 5, 2, 2, 2, 2, 2, 0, 1]


@pytest.mark.parametrize("name", ["scan", "simple", "biphasic", *LAWS])
def test_without_a_reading_it_holds_and_then_backs_off(name):
    *_, last, first, _, third, _, _, sixth = decisions(name, [0] * 8 + [None] * 6)

    assert abs(first.input - last.input) <= 1 >= abs(third.input - last.input)
    assert sixth.input <= last.input / 8 + 1 < last.input
    assert "it hangs" in sixth.reason


@pytest.mark.parametrize("name", ["mpc", "simple", "biphasic", *LAWS])
def test_the_mean_load_is_near_the_reference(paper, name):
    loads = [row.load for row in simulate(paper, STEADY | {"harvest.controller": name}).loads if row.time_s > 900]

    assert fmean(loads) == pytest.approx(3, abs=0.5)


def test_the_reference_is_where_writes_first_get_too_slow():
    levels = [Level(0, 0, 1, 1), Level(2, 1, 1.5, 1), Level(4, 2, 3.5, 1), Level(5, 3, 1.9, 1)]

    assert (Slowdown(levels, 2).reference, Slowdown(levels, 2).is_reached) == (2.5, True)
    assert (Slowdown(levels, 4).reference, Slowdown(levels, 4).is_reached) == (5, False)


def test_identify_gives_the_servers_gain_a_reference_and_gains_that_work(paper, scratch_folder):
    Path("s.toml").write_text(tomli_w.dumps(paper))

    found = json.loads(fallow("identify", "s.toml", "--json").stdout)

    assert found["input"]["static_gain"] == pytest.approx(100 / 18.6 / 30, rel=0.1)
    assert 6.5 < found["slowdown"]["reference"] < 7.6
    assert Path("identified/slowdown.png").exists()
    assert list(found["parameters"]) == LAWS
    paper["campaign"] = [paper["campaign"][0] | {"tasks": "endless"}]
    for name, parameters in found["parameters"].items():
        outcome = simulate(paper | {"harvest": {"controller": name, **parameters}, "workload": {"length": "20m"}})
        assert fmean(abs(row.load - 3) for row in outcome.loads if row.time_s > 600) < 0.4, name


def test_identify_asks_before_it_loads_a_real_file_system(scratch_folder):
    done = fallow("identify", "--protect", ".", input="")

    assert (done.returncode, "add --yes" in done.stderr) == (2, True)
