"""`fallow power run` on real schedulers. The test beds' operators run the commands that need their rights."""

import json
import os
import shutil
import signal
from pathlib import Path

import pytest

from support import oar
from support.user import need_the_test_bed, operator, slurm, until

AT_ONCE = ("--policy", "opportunistic", "--set", "power.idle=0s", "--cycle", "1s")
# Asks through the operator's FIFOs, one request at a time.
ASK = (
    'exec 9>"{lock}"; flock 9; echo {words} >"{folder}/operator.requests"; read -r status <"{folder}/operator.replies"'
)


def put_on_the_path(user, name, script):
    path = user.folder / "bin" / name
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)
    user.env["PATH"] = f"{path.parent}:{os.environ['PATH']}"


def slurm_states():
    return dict(
        row.split() for row in slurm("sinfo", "-hN", "-p", "main", "-O", "NodeList,StateComplete:80").splitlines()
    )


@pytest.fixture
def slurm_operator(newcomer):
    need_the_test_bed()
    until(lambda: set(slurm_states().values()) == {"idle"})
    ask = ASK.format(lock=newcomer.folder / "lock", words='"$@"', folder=os.environ["SLURM_TESTBED_DIR"])
    real = shutil.which("scontrol")
    put_on_the_path(
        newcomer, "scontrol", f'case $1 in update|create|delete) {ask}; exit "$status";; esac; exec {real} "$@"'
    )
    yield newcomer

    def is_restored():
        states = slurm_states()
        for name, state in states.items():
            if "drain" in state or "powered_down" in state:
                operator(f"update nodename={name} state={'resume' if 'drain' in state else 'power_up'}")
        return set(states.values()) == {"idle"}

    until(is_restored, 120, period_s=1.0)


@pytest.mark.slurm
def test_slurm_only_advises_by_default_and_refuses_an_ordinary_user(newcomer):
    need_the_test_bed()
    until(lambda: set(slurm_states().values()) == {"idle"})
    advice = newcomer.json("power", "run", "--kind", "slurm", *AT_ONCE, "--exclude", "n[1-2]")
    assert [(it["action"], it["nodes"]) for it in advice["events"]] == [("switch off", ["n3", "n4"])]
    assert "operator's rights" in newcomer.fallow("power", "run", "--kind", "slurm", *AT_ONCE, "--apply", status=1).said
    assert set(slurm_states().values()) == {"idle"}


@pytest.mark.slurm
def test_slurm_sleeps_only_what_it_may_and_a_crash_holds_nothing(slurm_operator):
    job = slurm(
        "sbatch", "--parsable", "-p", "main", "-w", "n1", "-t", "5", "-o", "/dev/null", "--wrap", "sleep 300"
    ).strip()
    operator("update nodename=n2 state=drain reason=disk")
    operator("create reservationname=own nodes=n3 starttime=now duration=10 users=root")
    try:
        until(lambda: slurm_states()["n1"] == "mixed")
        running = slurm_operator.start(
            "power",
            "run",
            "--kind",
            "slurm",
            *AT_ONCE,
            "--policy",
            "proportional",
            "--set",
            "power.share=0.25",
            "--apply",
        )
        try:
            until(lambda: set(slurm_states()["n4"].split("+")) == {"idle", "reserved", "powered_down"})
        finally:
            os.killpg(running.pid, signal.SIGKILL)
            running.communicate()
        until(lambda: slurm_states()["n4"] == "idle+powered_down")
        assert list(slurm_states().values())[:3] == ["mixed", "idle+drain", "idle+reserved"]
    finally:
        slurm("scancel", job)
        operator("delete reservationname=own")


@pytest.mark.oar
def test_oar_puts_a_node_on_standby_that_a_job_can_wake_even_after_a_crash(on_oar):
    (node,) = on_oar.oar_nodes
    lock = Path(os.environ["OAR_TESTBED_DIR"], "locks", "operator")
    ask = ASK.format(lock=lock, words='nodesetting "$@"', folder=os.environ["FALLOW_TEST_OAR"])
    put_on_the_path(on_oar, "oarnodesetting", f'{ask}; exit "$status"')
    others = [f"node{number + 1}" for number in range(int(os.environ["OAR_TESTBED_NODES"]))]
    others.remove(node)

    def states():
        own = json.loads(oar.oar("oarnodes", "-J", "--sql", f"network_address = '{node}'")).values()
        return {(it["state"], it["drain"]) for it in own}

    commands = ("--sleep-command", f"cat >{on_oar.folder}/slept", "--wake-command", "false")
    budget = ("--policy", "budget", "--set", "power.energy=1kWh", "--set", "power.length=2h", "--cycle", "2s")
    running = on_oar.start(
        "power", "run", "--kind", "oar", *budget, *commands, "--exclude", ",".join(others), "--apply"
    )
    try:
        try:
            oar.eventually(lambda: on_oar.lines("slept") == [node])
            assert states() == {("Absent", "YES")}
        finally:
            os.killpg(running.pid, signal.SIGKILL)
            running.communicate()
        oar.eventually(lambda: states() == {("Absent", "NO")})
        oar.normal_job(on_oar, "core=1,walltime=0:5:0", f"touch {on_oar.folder}/ran")
        oar.eventually((on_oar.folder / "ran").exists, 180)
    finally:
        oar.operator(f"nodesetting -h {node} -p drain=NO")
        oar.operator(f"nodesetting -h {node} -s Alive")
