"""Energy and switches in cases worked out by hand, and against Batsim."""

import csv
import json
from pathlib import Path
from random import Random

import pytest
from pytest import approx

from fallow.formats.workloads import read_platform
from fallow.model.node_masks import NodeMasks
from fallow.policies.power.horizon import horizon_s
from fallow.policies.power.inertial import Inertial
from fallow.sim.power.machine import PoweredMachine
from fallow.simulation import estimate, report, simulate
from simulation.support import fallow, refusal, shared_file, starts, swf, write

# Round figures: a halt takes 10 s and 600 J, a boot 100 s and 15,000 J.
ROUND = {
    "computing": "200W",
    "idle": "100W",
    "off": "10W",
    "switching_on": "150W",
    "switch_on_time": "100s",
    "switching_off": "60W",
    "switch_off_time": "10s",
}


def powered(log, **power):
    return {"workload": {"file": log}, "power": power, "node_power": [ROUND]}


def energy(source, settings=None):
    return simulate(source, settings).result["energy"]


def counts(source, settings=None):
    figures = energy(source, settings)
    return approx(figures["joules"]), figures["switches"], figures["jobs_waiting_for_boot"]


def nodes_off(source, *times_s):
    readings = simulate(source).power.readings
    return [next(it.off + it.switching_off for it in reversed(readings) if it.time_s <= time_s) for time_s in times_s]


def test_taurus_is_the_default_and_energy_runs_from_the_first_submission():
    log = swf(2, (1000, 1, 100, 200), (3000, 1, 100, 200))
    assert counts(log, {"power.policy": "none"}) == (200 * 190.74 + (2 * 2100 - 200) * 95, 0, 0)
    used = 200 * 190.74 + 600 * 95 + 6.1 * 101 + (2000 - 706.1) * 9.75 + 151.52 * 125.17
    spare = 600 * 95 + 6.1 * 101 + (2251.52 - 606.1) * 9.75
    assert counts(log, {"power.policy": "opportunistic"}) == (used + spare, 3, 1)
    assert "energy" not in simulate(log).result


@pytest.mark.parametrize(
    ("second_s", "start_s", "expected"),
    [
        (150, 150, (40_000 + 5000, 0, 0)),  # as the idle time ends, the job goes first
        (155, 260, (40_000 + 5000 + 600 + 15_000, 2, 1)),  # a halt cannot be interrupted
        (500, 600, (40_000 + 5000 + 600 + 3400 + 15_000, 2, 1)),
    ],
)
def test_a_job_waits_for_its_node(second_s, start_s, expected):
    scenario = powered(swf(1, (0, 1, 100, 100), (second_s, 1, 100, 100)), policy="opportunistic", idle="50s")
    assert starts(scenario) == [0, start_s]
    assert counts(scenario) == expected


def test_a_job_takes_nodes_that_are_on_and_holds_them_while_the_rest_boot():
    log = swf(3, (0, 1, 100, 100), (0, 1, 1000, 1000), (1010, 1, 10, 10), (1030, 2, 10, 10))
    scenario = powered(log, policy="opportunistic", idle="50s")
    assert starts(scenario) == [0, 0, 1010, 1130]
    assert energy(scenario)["switches"] == 3


def test_a_switch_at_the_last_completion_is_not_counted():
    assert counts(powered(swf(1, (0, 1, 100, 100)), policy="opportunistic", idle="0s")) == (20_000, 0, 0)


def test_a_node_of_several_cores_computes_if_any_does_and_is_filled_first():
    log = swf(8, (0, 4, 100, 100), (0, 1, 1000, 1000), (120, 1, 100, 100))
    scenario = powered(log, policy="opportunistic", idle="50s") | {"platform": {"cores_per_node": 4}}
    assert counts(scenario) == (1000 * 200 + 100 * 200 + 50 * 100 + 600 + 840 * 10, 1, 0)


def test_each_kind_of_node_has_its_own_figures():
    scenario = powered(swf(2, (0, 2, 100, 100), (500, 2, 100, 100)), policy="opportunistic", idle="0s")
    scenario["node_power"].append({"nodes": "1", "computing": "0.5kW", "switch_on_time": "5m"})
    assert starts(scenario) == [0, 800]
    assert counts(scenario) == (200 * 700 + 2 * (600 + 3900) + 15_000 + 200 * 100 + 300 * 150, 4, 1)


def test_on_the_period_only_idle_nodes_wait_for_it():
    scenario = powered(swf(2, (0, 1, 1000, 1000)), policy="opportunistic", idle="50s", period="300s", period_only=True)
    assert nodes_off(scenario, 299, 300) == [0, 1]


def test_proportional_keeps_to_its_share_unless_a_job_needs_more():
    log = swf(4, (0, 2, 100, 100), (0, 1, 100, 100), (150, 4, 100, 100), (160, 1, 30, 30), (160, 1, 500, 500))
    scenario = powered(log, policy="proportional", share=0.5)
    assert starts(scenario) == [0, 100, 300, 160, 400]
    assert nodes_off(scenario, 0, 250, 450) == [2, 0, 2]


def test_the_horizon_pours_the_queue_into_what_running_jobs_leave():
    assert horizon_s(0, 1000, 2, [(100, 2), (1000, 4)]) == 100 + 800 / 4
    assert horizon_s(0, 1000, -1, [(100, 1), (200, 5)]) == 200 + 1000 / 5
    assert horizon_s(0, 0, 0, [(100, 2)]) == 0


@pytest.mark.parametrize(("growth", "off"), [("n+1", [1, 3, 6, 10]), ("2n", [1, 3, 7, 15])])
def test_inertial_switches_off_ever_more_while_the_horizon_does_not_rise(growth, off):
    scenario = powered(swf(32, (0, 1, 5000, 5000)), policy="inertial", growth=growth)
    assert nodes_off(scenario, 300, 600, 900, 1200) == off


@pytest.mark.parametrize(("bound", "off"), [("1d", [7, 7, 6, 6]), ("10s", [7, 6, 4, 4])])
def test_inertial_turns_round_when_the_horizon_rises_and_at_once_at_the_bound(bound, off):
    log = swf(8, (0, 1, 9000, 9000), (1650, 1, 5000, 5000), (1950, 1, 5000, 5000))
    assert nodes_off(powered(log, policy="inertial", bound=bound), 1799, 1800, 2100, 2399) == off


def test_future_switches_take_busy_nodes_out_of_use():
    log = swf(4, (0, 4, 1000, 1000), (5000, 1, 10, 10))
    assert nodes_off(powered(log, policy="inertial"), 1001) == [0]
    assert nodes_off(powered(log, policy="inertial", future_switches=True), 1001) == [3]


def test_inertial_decides_the_same_without_its_shortcut_over_quiet_periods(monkeypatch):
    generator = {"jobs": 150, "interarrival": "exponential(20m)", "run_time": "lognormal(1h, 1)"}
    scenario = {"platform": {"nodes": 12}, "generator": generator, "power": {"policy": "inertial", "period": "1m"}}
    quick = counts(scenario)
    monkeypatch.setattr(Inertial, "_rest", lambda self, is_over: None)
    assert counts(scenario)[1:] == quick[1:] and energy(scenario)["joules"] == quick[0]


def budgeted(log, rule):
    """Two idle nodes and one computing's worth: 300 W for 1,000 s."""
    return powered(log, policy="budget", energy="300kJ", length="1000s", rule=rule, shutdown=False)


def test_a_cap_holds_back_what_savings_can_pay_for():
    log = swf(2, (0, 2, 100, 100))
    assert starts(budgeted(log, "cap")) == [1000]
    assert starts(budgeted(log, "save")) == approx([100], abs=0.01)


def test_a_later_job_may_not_spend_what_the_first_is_saving():
    log = swf(2, (0, 2, 100, 100), (0, 1, 50, 50))
    assert starts(budgeted(log, "save")) == approx([100, 200], abs=0.01)
    assert starts(budgeted(log, "cap")) == [1000, 0]


def test_a_lowered_cap_keeps_others_from_using_the_savings():
    log = swf(5, (0, 1, 900, 900), (400, 5, 10, 10), (400, 3, 50, 50))
    scenario = {
        rule: powered(log, policy="budget", energy="700kJ", length="1000s", rule=rule, shutdown=False)
        for rule in ("save", "lower")
    }
    assert starts(scenario["save"]) == [0, 900, 400]
    assert starts(scenario["lower"]) == [0, 900, 910]


def test_a_budget_below_what_the_cluster_draws_anyway_is_refused():
    log = swf(2, (0, 1, 10, 10))
    assert "even when switched off" in refusal(powered(log, policy="budget", energy="19kJ", length="1000s"))
    assert "set shutdown = true" in refusal(
        powered(log, policy="budget", energy="199kJ", length="1000s", shutdown=False)
    )


def test_a_budget_may_be_a_share_of_full_power_and_has_a_default():
    log = swf(2, (0, 1, 10, 10))
    assert energy(powered(log, policy="budget", energy="50%", length="1000s"))["budget_joules"] == approx(200_000)
    assert energy(powered(log, policy="budget"))["budget_joules"] == approx(0.7 * 400 * 7 * 86400)


def test_auto_foresees_a_job_that_easy_takes_from_far_down_the_queue():
    log = swf(4, (0, 1, 90_000, 90_000), (0, 1, 50_000, 50_000), *[(10, 4, 100, 100)] * 40, (20, 3, 100, 100))
    assert starts(powered(log, policy="auto"))[-1] == 50_000


def test_auto_delays_no_job_whose_start_can_be_foreseen():
    random = Random(1)
    log = swf(16, *((0, random.randint(1, 16), run_s := 500 * random.randint(1, 40), run_s) for _ in range(80)))
    assert starts(powered(log, policy="auto")) == starts(powered(log, policy="none"))
    assert energy(powered(log, policy="auto"))["switches"] > 20


def test_auto_gives_up_some_saving_rather_than_make_as_many_wait_as_opportunistic():
    random, time_s, jobs = Random(1), 0, []
    for _ in range(1500):
        jobs.append((time_s := time_s + int(random.expovariate(1 / 700)), 2 ** random.randint(0, 4), 200, 200))
    waits = [counts(powered(swf(16, *jobs), policy=name))[2] for name in ("auto", "opportunistic")]
    assert waits[0] < 0.85 * waits[1]


def test_auto_wakes_nodes_ahead_of_a_predicted_start():
    log = swf(4, (0, 1, 50_000, 50_000), (10, 4, 100, 100))
    assert starts(powered(log, policy="opportunistic")) == [0, 50_100]
    assert starts(powered(log, policy="auto")) == [0, 50_000]
    assert nodes_off(powered(log, policy="auto"), 10_000) == [3]


def test_auto_learns_a_reserve_and_its_dial_trades_energy_against_waiting():
    log = swf(32, *((1500 * number, 1, 100, 3600) for number in range(300)))
    frugal, usual = (energy(powered(log, policy="auto", saving=saving)) for saving in (1, 0.89))
    assert usual["jobs_waiting_for_boot"] < 30 < 100 < frugal["jobs_waiting_for_boot"]
    assert frugal["joules"] < usual["joules"]


def test_auto_keeps_to_its_ceiling_on_switches():
    log = swf(1, *((3000 * number, 1, 10, 3600) for number in range(28)))
    assert energy(powered(log, policy="auto", saving=1))["switches"] > 40
    assert energy(powered(log, policy="auto", saving=1, max_switches=9))["switches"] == 8


def test_cost_and_carbon_follow_their_series():
    scenario = powered(swf(1, (0, 1, 3 * 3600, 4 * 3600)), policy="none", price=[["0s", 1], ["1h", -0.25]], carbon=50)
    figures = energy(scenario)
    assert (figures["kwh"], figures["cost"], figures["co2_kg"]) == approx((0.6, 0.1, 0.03))
    assert energy(scenario, {"power.repeat": "2h"})["cost"] == approx(0.35)
    Path("p.csv").write_bytes("Time;Price (EUR/kWh)\r\n0;1,0\r\n\r\n1h;0,5\r\n".encode("utf-16"))
    del scenario["power"]["price"]
    assert energy(scenario, {"power.price_file": "p.csv"})["cost"] == approx(0.4)
    assert energy(scenario, {"power.price_file": write("p.csv", "price,time\n1,0\n0.5,1h\n")})["cost"] == approx(0.4)
    assert "day number" in refusal(scenario, {"power.price_file": write("p.csv", "time,price\n45658,1\n45658.5,2\n")})
    assert "p.csv:3: the price is 'high'" in refusal(
        scenario, {"power.price_file": write("p.csv", "time,price\n0,1\n9,high\n")}
    )


def harvesting(**power):
    """One of two nodes has a job for ever. The campaign's tasks are all done long before."""
    campaign = {"tasks": 6, "duration": "100s"}
    scenario = powered(swf(2, (0, 1, 5000, 5000)), policy="opportunistic", idle="50s", **power)
    return scenario | {"campaign": [campaign], "harvest": {"controller": "fill"}}


def test_by_default_bundles_keep_a_node_on_until_their_work_is_done():
    assert nodes_off(harvesting(), 590, 800) == [0, 1]
    assert simulate(harvesting()).result["harvest"]["kills"] == 0


def test_bundles_that_yield_die_with_their_node_and_wake_none():
    result = simulate(harvesting(bundles="yield"), {"workload.length": "4000s"}).result
    assert (result["harvest"]["kills"], result["harvest"]["tasks_done"], result["energy"]["switches"]) == (1, 0, 1)


@pytest.mark.parametrize(("rule", "off"), [("keep", [1, 1, 1]), ("wake", [1, 0, 1])])
def test_bundles_wake_a_node_only_if_allowed_and_while_power_is_cheap(rule, off):
    scenario = harvesting(bundles=rule, price=[["0s", 3], ["1200s", 1]], bundles_below_price=2)
    assert nodes_off(scenario, 1100, 1500, 3000) == off


def test_a_normal_job_kills_a_bundle_rather_than_wait_for_a_boot():
    scenario = harvesting() | {"workload": {"file": swf(2, (0, 1, 5000, 5000), (250, 1, 10, 10))}}
    result = simulate(scenario).result
    assert (result["mean_wait_s"], result["harvest"]["kills"], result["harvest"]["tasks_done"]) == (0, 1, 6)


def test_a_replay_counts_energy_but_cannot_switch():
    log = write("log.swf", "; MaxProcs: 2\n1 0 50 100 1 -1 -1 1 100 -1 1 -1 -1 -1 -1 -1 -1 -1\n")
    recorded = {"scheduler.policy": "recorded"}
    assert counts(powered(log, policy="none"), recorded) == (100 * 200 + 200 * 100, 0, 0)
    assert "keeps its recorded starts" in refusal(powered(log, policy="auto"), recorded)


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ('policy = "inertal"', "s.toml:4: unknown power policy 'inertal'; did you mean 'inertial'?"),
        ('model = "tauros"', "s.toml:4: unknown power model"),
        ('idel = "1m"', "s.toml:4: unknown key 'idel'; did you mean 'idle'?"),
        ('policy = "opportunistic"\nidle = 600', "s.toml:5: idle: duration '600' has no unit"),
        ('policy = "proportional"\nshare = 90', "s.toml:5: share must be above 0 and at most 1"),
        ('policy = "inertial"\ngrowth = "3n"', "s.toml:5: growth cannot be '3n'"),
        ('policy = "budget"\nenergy = "5kW"', "s.toml:5: energy: '5kW' is not an energy"),
        ("bundles_below_price = 1", "s.toml:4: there is no price to compare with"),
        ('[[node_power]]\nidle = "300W"', "s.toml:4: off, idle and computing are"),
        ('policy = "inertial"\n[scheduler]\npolicy = "fcfs"', "s.toml:6: the power policy inertial holds jobs back"),
    ],
)
def test_a_bad_setting_is_named_with_its_line(text, complaint):
    swf(2, (0, 1, 10, 10))
    assert complaint in refusal(write("s.toml", f'[workload]\nfile = "log.swf"\n[power]\n{text}\n'))


def test_another_policys_key_is_noted_and_ignored():
    result = simulate(powered(swf(2, (0, 1, 10, 10)), policy="none", idle="1s")).result
    assert result["energy"]["switches"] == 0 and "power.idle was ignored" in result["notes"][0]


def test_a_policy_from_a_file_runs_and_its_mistakes_are_caught():
    code = "from fallow.power import PowerDecision, PowerPolicy\n"
    code += "class Own(PowerPolicy):\n    def step(self, seen):\n        return {}\n"
    scenario = powered(swf(2, (0, 1, 100, 100)), policy="own.py:Own")
    write("own.py", code.format("PowerDecision(switch_off=seen.idle)"))
    assert counts(scenario) == (20_000 + 600 + 900, 1, 0)
    write("own.py", code.format("PowerDecision(switch_off=seen.nodes.all)"))
    assert "own.py: at 0 s: the power policy switched off what it may not" in refusal(scenario)


def test_energy_agrees_with_batsim_for_each_job_and_in_all():
    folder = shared_file("reference/energy_fcfs")
    settings = {"platform.file": str(folder / "platform.xml"), "scheduler.policy": "fcfs"}
    figures = simulate(folder / "workload.json", settings, out="out").result["energy"]
    (totals,) = csv.DictReader((folder / "totals.csv").read_text().splitlines())
    assert (figures["joules"], figures["switches"]) == approx((float(totals["consumed_joules"]), 0))
    ours, theirs = (
        list(csv.DictReader(Path(it).read_text().splitlines())) for it in ("out/jobs.csv", folder / "fcfs.csv")
    )
    joules = {row["job_id"]: float(row["consumed_energy"]) for row in ours}
    assert joules == approx({row["job_id"]: float(row["joules"]) for row in theirs})


def test_switches_agree_with_batsims_in_length_and_power():
    """Batsim's case also changes speeds, so its first sleep and its wake-up are replayed alone."""
    folder = shared_file("reference/energy_pstates")
    platform, _ = read_platform(folder / "platform.xml")
    model = platform.nodes[0].power
    machine = PoweredMachine(NodeMasks(platform, [model] * 4))
    changes = [
        float(row["time"])
        for row in csv.DictReader((folder / "out_pstate_changes.csv").read_text().splitlines())
        if row["machine_id"] == "2-3"
    ]
    machine.switch_off(0b1100, changes[0])
    assert machine.next_s == approx(changes[1])
    machine.finish_switches(changes[2])
    machine.switch_on(0b1100, changes[2])
    assert machine.next_s == approx(changes[3])
    rows = {
        float(row["time"]): row["epower"]
        for row in csv.DictReader((folder / "out_consumed_energy.csv").read_text().splitlines())
    }
    assert float(rows[18]) == 2 * model.idle_w + 2 * model.switching_off_w
    assert float(rows[30]) == 2 * model.idle_w + 2 * model.off_w


def test_the_report_draws_states_and_power_and_the_saved_scenario_runs_again():
    first = simulate(powered(swf(2, (0, 1, 100, 100), (2000, 2, 100, 100)), price=0.2), out="out").result
    page = report("out")
    plots = page.with_name("plots")
    assert {"states.png", "power.png"} <= {path.name for path in plots.iterdir()}
    assert "kWh" in page.read_text() and "Waited for a boot" in page.read_text()
    assert simulate("out/scenario.toml").result == first


def test_the_estimate_says_what_shutdown_would_save_and_cost():
    log = swf(2, (0, 1, 100, 200), (2000, 1, 100, 200))
    none, opportunistic, _ = estimate(log)["shutdown"]["policies"]
    saved_j = energy(log, {"power.policy": "none"})["joules"] - energy(log, {"power.policy": "opportunistic"})["joules"]
    assert opportunistic["saved_kwh"] == approx(saved_j / 3.6e6)
    assert (none["mean_wait_s"], opportunistic["mean_wait_s"]) == approx((0, 151.52 / 2))
    assert "shutdown" not in estimate(log, shutdown_jobs=0)


def test_the_grid_runs_as_a_sweep_and_goes_on_where_it_stopped():
    log = swf(4, *((12_000 * number, 1 + number % 3, 5000, 5000 + number % 7) for number in range(330)))
    for first in (1, 2):
        done = fallow("power", "grid", log, "--first", first, "--name", "g", "--json")
    assert "auto saves" in json.loads(done.stdout)["findings"][1]
    rows = list(csv.DictReader(Path("power-grid/runs.csv").read_text().splitlines()))
    assert [(row["family"], row["jobs"]) for row in rows] == [("auto", "282"), ("EASY", "282"), ("opp. (weak)", "282")]
    assert [task["attempts"] for task in json.loads(fallow("tasks", "g", "--json").stdout)] == [1, 1, 1]
    assert (
        Path("power-grid/tradeoffs.png").exists() and len(Path("power-grid/months.csv").read_text().splitlines()) == 7
    )
