import importlib.util
import os
import subprocess
import sys
import tempfile
from contextlib import contextmanager

import pytest
from pytest import approx

from fallow.simulation import simulate
from simulation.batsim_support import (
    CLUSTER,
    REFERENCE,
    assert_same_table,
    delay,
    event,
    homogeneous,
    platform,
    rows,
    scheduler,
    workload,
)
from simulation.support import fallow, refusal


@contextmanager
def pybatsim(name, *options):
    """The address of one of its schedulers, as installed."""
    if not importlib.util.find_spec("batsim"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs pybatsim 3.2.1, which make test installs")
    with tempfile.TemporaryDirectory() as folder:
        address = f"ipc://{folder}/s"
        command = [sys.executable, "-m", "batsim.cmds.launcher", name, "-s", address, "-v", "error", "-t", "120000"]
        command += options
        process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
        try:
            yield address
            assert process.wait(60) == 0
        finally:
            process.kill()
            process.wait()


def times(outcome):
    return {run.job.id: (run.start_s, run.end_s, str(run.cores)) for run in outcome.schedule.runs}


def test_pybatsims_fcfs_gives_the_schedule_of_the_built_in_one():
    jobs = workload(
        *({"subtime": n, "res": 4 if n % 3 else 2, "walltime": 50} for n in range(12)), p=homogeneous(2e9, 1e8)
    )
    settings = {"platform.file": platform()}
    with pybatsim("schedFcfs") as address:
        theirs = simulate(jobs, settings | {"protocol.socket": address})
    assert times(theirs) == times(simulate(jobs, settings | {"scheduler.policy": "fcfs"}))


@pytest.mark.parametrize("name", ["fillerSched", "easyBackfill", "schedEasySjfBackfill"])
def test_pybatsims_schedulers_run_every_job(name):
    folder = REFERENCE / "ptask_cluster"
    with pybatsim(name) as address:
        settings = {"platform.file": str(folder / "platform.xml"), "protocol.socket": address}
        assert simulate(folder / "workload.json", settings).result["jobs"] == 40


def with_storages(*names):
    """The cluster's hosts reach each storage through a link of its own, of 10 MB/s for the first and so on."""
    body = CLUSTER.format("")
    for number, name in enumerate(names, 1):
        body += f'<zone id="at_{name}" routing="Full"><host id="{name}" speed="0f"><prop id="role" value="storage"/>'
        body += f'</host></zone><link id="{name}" bandwidth="{10 * number}MBps"/>'
        body += (
            f'<zoneRoute src="c" dst="at_{name}" gw_src="nc_router" gw_dst="{name}"><link_ctn id="{name}"/></zoneRoute>'
        )
    return platform(body)


def test_pybatsims_bebida_adds_io_to_each_step_and_molds_a_sequence():
    def step(flops, size_bytes):
        return {"type": "parallel_homogeneous_total", "cpu": flops, "com": 0, "io_reads": size_bytes, "io_writes": 0}

    jobs = workload({"res": 8}, p={"type": "composed", "seq": ["a", "b"]}, a=step(4e9, 1e8), b=step(8e9, 0))
    settings = {"platform.file": with_storages("pfs"), "protocol.dynamic_jobs": True, "protocol.forward_profiles": True}
    with pybatsim("schedBebida", "-o", '{"variant": "pfs"}') as address:
        outcome = simulate(jobs, settings | {"protocol.socket": address})
    assert times(outcome) == {"1": (0, approx(10 + 2), "0-3")}


@pytest.mark.parametrize(("storage", "end_s"), [(4, 10), (5, 5)])
def test_the_scheduler_chooses_a_jobs_storage(storage, end_s):
    def decide(kind, data, now_s):
        if kind == "JOB_SUBMITTED":
            return [event(0, "EXECUTE_JOB", job_id="w0!1", alloc="0", storage_mapping={"near": storage})]
        return []

    jobs = workload({}, p={"type": "parallel_homogeneous_pfs", "bytes_to_write": 1e8, "storage": "near"})
    with scheduler(decide) as (settings, _):
        outcome = simulate(jobs, settings | {"platform.file": with_storages("s1", "s2")})
    assert times(outcome) == {"1": (0, end_s, "0")}


def test_a_job_whose_states_the_scheduler_sets_runs_from_one_to_the_other():
    def decide(kind, data, now_s):
        if kind == "JOB_SUBMITTED":
            states = {"w0!1": ["RUNNING", "COMPLETED_FAILED"], "w0!2": ["REJECTED"]}[data["job_id"]]
            first_s = 3 if len(states) > 1 else 9
            changes = enumerate(states)
            return [
                event(first_s + 4 * n, "CHANGE_JOB_STATE", job_id=data["job_id"], job_state=it) for n, it in changes
            ]
        return []

    with scheduler(decide) as (settings, _):
        simulate(workload({}, {}, p=delay(100)), settings, out="out", out_format="batsim")
    assert [(row["final_state"], row["starting_time"], row["finish_time"]) for row in rows("out/out_jobs.csv")] == [
        ("COMPLETED_FAILED", "3.000000", "7.000000"),
        ("REJECTED", "", ""),
    ]


def test_a_killed_sequence_of_delays_tells_its_step():
    def decide(kind, data, now_s):
        if kind == "JOB_SUBMITTED":
            return [event(0, "EXECUTE_JOB", job_id="w0!1", alloc="0"), event(25, "KILL_JOB", job_ids=["w0!1"])]
        return []

    with scheduler(decide) as (settings, heard):
        simulate(workload({}, p={"type": "composed", "seq": ["d"], "repeat": 4}, d=delay(10)), settings)
    (progress,) = [it["data"]["job_progress"]["w0!1"] for it in heard if it["type"] == "JOB_KILLED"]
    assert (progress["current_task_index"], progress["current_task"]) == (2, {"profile_name": "d", "progress": 0.5})


def test_power_states_give_batsims_energy_and_files():
    folder = REFERENCE / "energy_pstates"
    decisions = {float(row["time"]): row for row in rows(folder / "decisions.csv")}

    def decide(kind, data, now_s):
        if kind == "SIMULATION_BEGINS":
            return [event(0, "CALL_ME_LATER", timestamp=time_s) for time_s in decisions]
        if kind == "JOB_COMPLETED":
            return [event(now_s, "QUERY", requests={"consumed_energy": {}})]
        if kind != "REQUESTED_CALL":
            return []
        if (row := decisions[now_s])["action"] == "pstate":
            return [event(now_s, "SET_RESOURCE_STATE", resources=row["hosts"], state=row["argument"])]
        return [event(now_s, "EXECUTE_JOB", job_id=f"w0!{row['argument']}", alloc=row["hosts"])]

    with scheduler(decide) as (settings, heard):
        settings["platform.file"] = str(folder / "platform.xml")
        result = simulate(folder / "workload.json", settings, out="out", out_format="batsim").result

    assert result["energy"]["joules"] == approx(399_624)
    assert [it["data"]["consumed_energy"] for it in heard if it["type"] == "ANSWER"][::4] == approx([52_592, 399_624])
    assert [it["timestamp"] for it in heard if it["type"] == "RESOURCE_STATE_CHANGED"] == [18, 140, 300, 420, 810, 828]
    joules = [float(row["consumed_energy"]) for row in rows("out/out_jobs.csv")]
    assert joules == approx([float(row["joules"]) for row in rows(folder / "jobs.csv")])
    assert_same_table("out/out_schedule.csv", folder / "totals.csv")
    for name in ("out_consumed_energy.csv", "out_pstate_changes.csv", "out_machine_states.csv"):
        assert_same_table(f"out/{name}", folder / name)


def test_decision_time_passes_and_news_waits_for_it():
    def decide(kind, data, now_s):
        if kind == "JOB_SUBMITTED":
            return [event(now_s + 5, "EXECUTE_JOB", job_id=data["job_id"], alloc=str(data["job"]["host"]))]
        return []

    with scheduler(decide) as (settings, heard):
        outcome = simulate(workload({"host": 3}, {"host": 1, "subtime": 2, "walltime": 1}, p=delay(1)), settings)

    assert times(outcome) == {"1": (5, 6, "3"), "2": (10, 11, "1")}
    assert [(it["timestamp"], it["data"].get("job_state", it["type"])) for it in heard if it["type"] != "NOTIFY"] == [
        (0, "SIMULATION_BEGINS"),
        (approx(0), "JOB_SUBMITTED"),
        (2, "JOB_SUBMITTED"),
        (6, "COMPLETED_SUCCESSFULLY"),
        (11, "COMPLETED_WALLTIME_REACHED"),
        (11, "SIMULATION_ENDS"),
    ]


def test_jobs_are_rejected_killed_and_registered():
    def decide(kind, data, now_s):
        if kind == "JOB_SUBMITTED" and data["job_id"] == "w0!1":
            return [
                event(0, "REJECT_JOB", job_id="w0!2"),
                event(0, "EXECUTE_JOB", job_id="w0!1", alloc="0"),
                event(25, "KILL_JOB", job_ids=["w0!1"]),
            ]
        if kind == "JOB_KILLED":
            rest = delay(100 * (1 - data["job_progress"]["w0!1"]["progress"]))
            return [
                event(now_s, "REGISTER_PROFILE", workload_name="again", profile_name="rest", profile=rest),
                event(now_s, "REGISTER_JOB", job_id="again!1", job={"res": 1, "profile": "rest"}),
                event(now_s, "SET_JOB_METADATA", job_id="again!1", metadata="a,b"),
                event(now_s, "EXECUTE_JOB", job_id="again!1", alloc="2"),
                event(now_s, "NOTIFY", type="registration_finished"),
            ]
        return []

    with scheduler(decide) as (settings, _):
        flags = ("--socket", settings["protocol.socket"], "--set", "protocol.dynamic_jobs=true", "--format", "batsim")
        assert fallow("simulate", workload({}, {"res": 9}, p=delay(100)), *flags, "--out", "out").returncode == 0

    columns = ("workload_name", "job_id", "final_state", "finish_time", "metadata")
    assert [tuple(row[it] for it in columns) for row in rows("out/out_jobs.csv")] == [
        ("w0", "1", "COMPLETED_KILLED", "25.000000", ""),
        ("again", "1", "COMPLETED_SUCCESSFULLY", "100.000000", "a,b"),
        ("w0", "2", "REJECTED", "", ""),
    ]


def test_a_job_and_the_scheduler_exchange_messages():
    def decide(kind, data, now_s):
        if kind == "JOB_SUBMITTED":
            return [event(0, "EXECUTE_JOB", job_id="w0!1", alloc="0")]
        if kind == "FROM_JOB_MSG":
            return [event(3, "TO_JOB_MSG", job_id="w0!1", msg=data["msg"]["say"])]
        return []

    profiles = {
        "ask": {"type": "send", "msg": {"say": "yes"}},
        "hear": {"type": "recv", "regex": "y.*", "success": "go"},
    }
    with scheduler(decide) as (settings, _):
        jobs = workload({}, p={"type": "composed", "seq": ["ask", "hear"]}, go=delay(10), **profiles)
        assert simulate(jobs, settings).result["makespan_s"] == approx(13, abs=0.005)


def test_jobs_and_executors_that_share_a_host_share_its_speed():
    def decide(kind, data, now_s):
        if kind == "JOB_SUBMITTED":
            mapping = {str(executor): "0" for executor in range(data["job"]["res"])}
            return [event(0, "EXECUTE_JOB", job_id=data["job_id"], alloc="0", mapping=mapping)]
        return []

    with scheduler(decide) as (settings, _):
        settings |= {"platform.file": platform(), "protocol.share_hosts": True}
        outcome = simulate(workload({}, {"res": 2}, p=homogeneous(1e9, 0)), settings)
    assert times(outcome) == {"1": (0, 2, "0"), "2": (0, 3, "0")}


@pytest.mark.parametrize(
    ("reply", "complaint"),
    [
        (b"hello", "sent 'hello', which is not JSON with now and events"),
        (b'{"now": -1, "events": []}', "gave now the time -1"),
        ([], "left 1 job waiting for ever, w0!1 first"),
        ([event(0, "EXECUTE_JOBS")], "unknown event 'EXECUTE_JOBS'; did you mean 'EXECUTE_JOB'?"),
        ([event(0, "EXECUTE_JOB", job_id="1", alloc="0")], "is for the unknown job '1'"),
        ([event(0, "EXECUTE_JOB", job_id="w0!1", alloc="4")], "not a set of hosts from 0 to 3"),
        ([event(0, "EXECUTE_JOB", job_id="w0!1", alloc="0-1")], "gives job w0!1 2 hosts, but it needs 1"),
        (
            [event(0, "EXECUTE_JOB", job_id="w0!1", alloc="0", additional_io_job={"profile_name": "io"})],
            "which cannot be carried out: unknown profile 'io'",
        ),
        ([event(0, "KILL_JOB", job_ids=["w0!1"])], "is for job w0!1 while that is waiting"),
        ([event(0, "SET_RESOURCE_STATE", resources="0", state="1")], "host 0, which has no power states"),
        ([event(0, "REGISTER_JOB")], "add --set protocol.dynamic_jobs=true"),
    ],
)
def test_nonsense_gets_a_clear_error(reply, complaint):
    with scheduler(lambda kind, data, now_s: reply if kind == "JOB_SUBMITTED" else []) as (settings, _):
        assert complaint in refusal(workload({}, p=delay(1)), settings)


def test_a_scheduler_that_only_asks_to_be_called_is_given_up(monkeypatch):
    monkeypatch.setattr("fallow.sim.batsim.external.MAX_FRUITLESS_WAKES", 20)
    with scheduler(lambda kind, data, now_s: [event(now_s, "CALL_ME_LATER", timestamp=now_s + 1)]) as (settings, _):
        assert "left 1 job waiting for ever" in refusal(workload({}, p=delay(1)), settings)


def test_a_silent_scheduler_gets_a_clear_error():
    settings = {"protocol.socket": "ipc://nobody", "protocol.timeout": "0.05s"}
    assert "ipc://nobody: at 0 s the scheduler gave no answer to SIMULATION_BEGINS" in refusal(
        workload({}, p=delay(1)), settings
    )


def test_a_scheduler_that_crashes_is_noticed_without_waiting_for_the_timeout():
    code = "import zmq; socket = zmq.Context().socket(zmq.REP); socket.bind('ipc://dies'); socket.recv()"
    with subprocess.Popen([sys.executable, "-c", code]):
        complaint = refusal(workload({}, p=delay(1)), {"protocol.socket": "ipc://dies", "protocol.timeout": "1h"})
    assert "hung up instead of answering SIMULATION_BEGINS" in complaint
