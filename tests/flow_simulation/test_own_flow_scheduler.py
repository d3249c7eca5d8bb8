"""A workflow scheduler from a user's file, in simulation and in a real run."""

import pytest

import fallow
from fallow.api.flows.simulating import simulate_world
from fallow.model.flow_run import FlowWorld
from fallow.policies.workflow.choice import FlowPolicyOptions

FLOW = fallow.Flow([fallow.Step("a", "true", range="1-3", expect="10s"), fallow.Step("b", "true", after="a")])
ONE_AT_A_TIME = """
        ready = [task for flow in seen.state.flows for task in flow.tasks if seen.state.is_ready(task)]
        idle = [number for number, node in seen.state.nodes.items() if not node.running]
        return FlowDecision(start=list(zip(ready, idle)))
"""


@pytest.fixture
def scheduler(tmp_path):
    def write(body):
        head = "from fallow.policies.workflow.observation import FlowDecision\nclass Mine:\n    def step(self, seen):\n"
        (tmp_path / "mine.py").write_text(f"{head}        {body.strip()}\n")
        return f"{tmp_path}/mine.py:Mine"

    return write


def simulated(name):
    return simulate_world(FLOW, FlowWorld(nodes=1, cores_per_node=8), FlowPolicyOptions(name))


def test_its_decisions_are_carried_out(scheduler):
    assert simulated(scheduler(ONE_AT_A_TIME))["makespan_s"] == 31


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("return 1 / 0", r"mine.py:4: at 0 s: ZeroDivisionError"),
        ("return None", "returned None; return a FlowDecision"),
        ("return FlowDecision(start=[(0, 7)])", "task 0 and node 7, of which one does not exist"),
        ("return FlowDecision(start=[(3, 0)])", "broke a rule: task 3 cannot start"),
        ("return FlowDecision(wake_s=seen.now_s)", "give a time after"),
        ("return FlowDecision(wake_s=seen.now_s + 1)", "starts nothing"),
    ],
)
def test_its_mistakes_are_bad_input(scheduler, monkeypatch, body, message):
    monkeypatch.setattr("fallow.policies.workflow.guarded._MOST_FRUITLESS_WAKINGS", 100)

    with pytest.raises(fallow.InputError, match=message):
        simulated(scheduler(body))


def test_a_real_run_pauses_on_its_mistake_and_goes_on_once_it_is_mended(scheduler, local):
    (local.folder / "flow.toml").write_text('[[task]]\nname = "a"\nrun = "true"\nrange = "1-3"\n')

    paused = local.json("flow", "run", "flow.toml", "--scheduler", scheduler("return 1 / 0"), status=1)
    done = local.json("flow", "run", "flow.toml", "--scheduler", scheduler(ONE_AT_A_TIME))

    assert paused["state"] == "paused" and "mine.py:4" in paused["why"]
    assert done["tasks"]["done"] == 3
