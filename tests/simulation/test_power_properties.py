"""What holds of power states on any workload."""

from collections import defaultdict
from itertools import pairwise
from unittest.mock import patch

from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx

from fallow.model.node_masks import NodeMasks
from fallow.model.platform import Node, Platform
from fallow.model.power import TAURUS
from fallow.sim.power.meter import Meter
from fallow.simulation import simulate

NODES = 6
WATTS = {"computing": 190.74, "idle": 95, "switching_on": 125.17, "switching_off": 101, "off": 9.75}
FOLLOWS = {
    "computing": {"idle", "switching_off"},
    "idle": {"computing", "switching_off"},
    "switching_off": {"off", "switching_on"},
    "off": {"switching_on"},
    "switching_on": {"idle", "computing", "switching_off"},
}
IDLE = st.sampled_from(["0s", "60s", "600s", "never"])
ANY_SCHEDULER = st.fixed_dictionaries({"policy": st.sampled_from(["opportunistic", "auto"]), "idle": IDLE})
ON_EASY = st.fixed_dictionaries(
    {"policy": st.sampled_from(["proportional", "inertial"]), "idle": IDLE, "share": st.sampled_from([0.1, 0.7])},
    optional={"future_switches": st.booleans(), "period_only": st.booleans(), "growth": st.just("2n")},
)
FAILURES = st.sampled_from([[], [{"every": "10h", "length": "30m"}]])
WORKLOADS = st.builds(
    lambda seed, cores, gap, failures: {
        "seed": seed,
        "platform": {"nodes": NODES, "cores_per_node": cores},
        "generator": {"jobs": 40, "interarrival": f"exponential({gap})", "run_time": "lognormal(10m, 1)"},
        "failure": failures,
    },
    *(st.integers(0, 1000), st.sampled_from([1, 3]), st.sampled_from(["2m", "20m"]), FAILURES),
)


def states_by_node(scenario):
    """The outcome, and each node's state from each time on."""
    masks_at, read = {}, Meter.read

    def spy(meter, now_s, computing, booting, halting, off, switches):
        masks_at[now_s] = {"computing": computing, "switching_on": booting, "switching_off": halting, "off": off}
        read(meter, now_s, computing, booting, halting, off, switches)

    with patch.object(Meter, "read", spy):
        outcome = simulate(scenario)
    changes = defaultdict(list)
    for time_s, masks in masks_at.items():
        for node in range(NODES if time_s < outcome.power.end_s else 0):
            (state,) = [state for state, mask in masks.items() if mask & outcome.power.nodes.of(node)] or ["idle"]
            if not changes[node] or changes[node][-1][1] != state:
                changes[node].append((time_s, state))
    return outcome, changes


def assert_states_tile_the_time(scenario):
    outcome, changes = states_by_node(scenario)
    runs, figures = outcome.schedule.runs, outcome.result["energy"]
    assert outcome.result["jobs"] + outcome.result["skipped_jobs"] == 40
    end_s, joules, switches = figures["to_s"], 0, 0
    assert end_s >= max(run.end_s for run in runs)
    for node, own in changes.items():
        assert own[0][0] == min(run.job.submit_s for run in runs)
        for (start_s, state), (stop_s, following) in pairwise([*own, (end_s, None)]):
            joules += WATTS[state] * (stop_s - start_s)
            switches += state.startswith("switching")
            assert following is None or following in FOLLOWS[state]
            if following and state.startswith("switching"):
                assert stop_s - start_s == approx(151.52 if state == "switching_on" else 6.1)
            if state != "computing":
                here = [run for run in runs if node in outcome.schedule.platform.count_by_node(run.cores)]
                assert not any(max(run.start_s, start_s) < min(run.end_s, stop_s) for run in here)
    assert (figures["joules"], figures["switches"]) == (approx(joules), switches)


@settings(max_examples=40)
@given(
    WORKLOADS,
    ANY_SCHEDULER,
    st.sampled_from(["easy", "fcfs", "conservative", "batch", "batsched-easy"]),
    st.booleans(),
)
def test_states_tile_the_time_under_any_scheduler(scenario, power, scheduler, is_reserved):
    reservations = [{"nodes": 2, "at": "1h", "length": "1h"}] * is_reserved
    assert_states_tile_the_time(
        scenario | {"power": power, "scheduler": {"policy": scheduler}, "reservation": reservations}
    )


@settings(max_examples=30)
@given(WORKLOADS, ON_EASY)
def test_states_tile_the_time_when_cores_are_rationed(scenario, power):
    assert_states_tile_the_time(scenario | {"power": power})


@settings(max_examples=15)
@given(WORKLOADS, ANY_SCHEDULER | ON_EASY, st.sampled_from(["yield", "keep", "wake"]))
def test_states_tile_the_time_with_bundles(scenario, power, rule):
    harvest = {"campaign": [{"tasks": "endless", "duration": "15m"}], "harvest": {"cycle": "2m"}}
    assert_states_tile_the_time(scenario | harvest | {"power": power | {"bundles": rule}})


@settings(max_examples=60)
@given(
    WORKLOADS, st.sampled_from(["cap", "save", "lower"]), st.booleans(), st.floats(0.01, 1), st.sampled_from([0, 3000])
)
def test_the_budget_is_never_exceeded(scenario, rule, shutdown, share, from_s):
    floor_w, length_s = 9.75 if shutdown else 95, 7200
    budget_j = round(NODES * length_s * (floor_w + share * (190.74 - floor_w)))
    power = {"policy": "budget", "energy": f"{budget_j}J", "from": f"{from_s}s", "length": f"{length_s}s"}
    outcome = simulate(scenario | {"power": power | {"rule": rule, "shutdown": shutdown}})
    assert outcome.result["jobs"] + outcome.result["skipped_jobs"] == 40
    assert outcome.result["energy"]["joules_in_budget_window"] <= budget_j + 0.01
    if rule == "cap":
        window = outcome.power.budget
        inside = [it.power_w for it in outcome.power.readings if window.from_s + 6.2 < it.time_s < window.to_s]
        assert max(inside, default=0) <= budget_j / length_s + 1e-3


@settings(max_examples=15)
@given(WORKLOADS)
def test_a_policy_with_nothing_to_do_schedules_as_easy_does(scenario):
    def starts(power):
        return {(run.job.id, run.start_s) for run in simulate(scenario | {"failure": []} | power).schedule.runs}

    idle_policies = [{"policy": "none"}, {"policy": "proportional", "share": 1}]
    for power in [*idle_policies, {"policy": "budget", "energy": "1GWh", "shutdown": False}]:
        assert starts({"power": power}) == starts({})


@given(st.lists(st.integers(1, 5), min_size=1, max_size=8), st.integers(0, 2**40))
def test_masks_find_the_nodes_of_any_cores(sizes, bits):
    platform = Platform([Node(str(number), size) for number, size in enumerate(sizes)])
    nodes = NodeMasks(platform, [TAURUS] * len(sizes))
    expected = sorted({platform.node_of(core) for core in range(platform.cores) if bits >> core & 1})
    touched = nodes.touched(bits & nodes.all)
    assert (touched, list(nodes.numbers(touched))) == (nodes.of(*expected), expected)
    assert nodes.lowest(touched, 2) == nodes.of(*expected[:2])
