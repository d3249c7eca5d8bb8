"""What only a real Slurm can show."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import pytest

from support.user import GATED, need_the_test_bed, operator, send, slurm, until

pytestmark = pytest.mark.slurm
QUICK = "echo {} >>starts; sleep 0.2"


def normal_job(*options, command="sleep 1"):
    return slurm("sbatch", "--parsable", "-p", "main", "-o", "/dev/null", *options, "--wrap", command).strip()


def bundles(*options):
    rows = slurm("squeue", "-h", "--me", "-p", "scavenger", "-o", "%i %T %C %N", *options).splitlines()
    return [row.split() for row in rows]


def assert_each_ran_once(user, count):
    assert sorted(map(int, user.lines("starts"))) == list(range(1, count + 1))
    user.assert_nothing_is_left()


def test_add_finds_the_preemptible_partition_and_refuses_the_other(newcomer):
    need_the_test_bed()
    assert newcomer.json("cluster", "add", "big", "--kind", "slurm")["partition"] == "scavenger"
    said = newcomer.fallow("cluster", "add", "normal", "--kind", "slurm", "--partition", "main", status=2).said
    assert "not preemptible" in said and "--allow-non-preemptible" in said
    assert (
        "did you mean 'scavenger'" in newcomer.fallow("cluster", "add", "x", "--partition", "scavanger", status=2).said
    )
    newcomer.fallow("cluster", "add", "normal", "--partition", "main", "--allow-non-preemptible")
    assert "never preempted" in newcomer.fallow("cluster", "check", "normal", "--no-job").stdout.decode()
    report = newcomer.fallow("cluster", "check", "big", "--no-job").stdout.decode()
    for words in ("GraceTime is 5s", "PreemptExemptTime", "TRESBillingWeights", "FairShare", "cancelled"):
        assert words in report


def test_check_says_when_the_nodes_lack_a_python_or_the_folder(on_slurm):
    on_slurm.fallow("cluster", "set", "big", "python=/no/python")
    assert "no Python" in on_slurm.fallow("cluster", "check", "big", status=1).stdout.decode()
    on_slurm.fallow("cluster", "set", "big", "python=", "folder=/proc/nowhere")
    assert "problem  folder" in on_slurm.fallow("cluster", "check", "big", status=1).stdout.decode()


def test_bundles_that_never_start_pause_the_campaign_with_the_reason(on_slurm):
    on_slurm.fallow("cluster", "set", "big", "python=/no/python", "cycle=1s")
    status = on_slurm.json("run", "echo {}", "--range", "1-100", status=1)
    assert status["state"] == "paused" and "no Python" in status["why"]


def test_no_campaign_lands_on_a_login_node_by_accident(on_slurm):
    on_slurm.cluster = None
    del on_slurm.env["FALLOW_LOGIN_NODE"]
    assert "--cluster big" in on_slurm.fallow("run", "echo {}", "--range", "1-2", status=2).said
    on_slurm.fallow("run", "echo {}", "--range", "1-2", "--cluster", "local")
    on_slurm.fallow("run", "echo {}", "--range", "1-2", env={"SLURM_JOB_ID": "1"})


def test_bundles_fit_the_idle_cores_of_each_node_whatever_the_users_variables(on_slurm):
    on_slurm.env |= {"SBATCH_PARTITION": "main", "SBATCH_ARRAY_INX": "1-3", "SQUEUE_STATES": "F", "SCANCEL_STATE": "S"}
    on_slurm.fallow(
        "cluster", "set", "big", "options=--comment 'my own' --exclude=n4", f"folder={on_slurm.folder}/a %j (b)"
    )
    normal_job("-w", "n1", "-c", "5", command="sleep 300")
    normal_job("-w", "n2", "-c", "8", command="sleep 300")
    until(lambda: slurm("squeue", "-h", "-t", "R").count("\n") == 2)
    on_slurm.fallow("submit", GATED, "--range", "1-40", "--name", "c")
    until(lambda: len(on_slurm.lines("starts")) == 11)
    assert sorted(row[2:] for row in bundles("-t", "R")) == [["3", "n1"], ["8", "n3"]]
    assert 1 <= len(bundles("-t", "PD")) <= 3
    assert set(slurm("squeue", "-h", "-p", "scavenger", "-o", "%k").splitlines()) == {"my own"}
    on_slurm.let_go()
    on_slurm.fallow("wait", "c")
    assert not bundles() and len(on_slurm.jobs()) == 2


@pytest.mark.parametrize("mode", ["CANCEL", "REQUEUE"])
def test_preemption_is_not_failure_and_the_bundles_leave_at_the_first_signal(on_slurm, mode):
    operator(f"update PartitionName=scavenger PreemptMode={mode}")
    try:
        # A task that catches the signal and exits 0 has not succeeded; one that ignores it must not hold the node.
        command = "[ $(({} % 2)) = 0 ] && trap 'exit 0' TERM || trap '' TERM; " + GATED + "; echo whole"
        on_slurm.fallow("submit", command, "--range", "1-32", "--name", "c")
        until(lambda: len(on_slurm.lines("starts")) == 32)
        victims = [row[0] for row in bundles("-t", "R")]
        # The runner learns which tasks catch the signal when it next looks at them.
        time.sleep(1)
        normal_job("-N", "4", "--exclusive", command=f"touch {on_slurm.folder}/go")
        assert on_slurm.json("wait", "c")["preemptions"] == 32
    finally:
        operator("update PartitionName=scavenger PreemptMode=CANCEL")
    # Before 24.05, Slurm says PREEMPTED only of a job that it had to end after the grace time.
    if slurm("squeue", "--version").split()[-1] < "24.05":
        assert "PREEMPTED" not in slurm("squeue", "-h", "-t", "all", "-o", "%T", "-j", ",".join(victims))
    assert on_slurm.fallow("logs", "c").stdout == b"whole\n" * 32
    assert set(on_slurm.attempts().values()) == {2}
    on_slurm.assert_nothing_is_left()


@pytest.mark.parametrize("blow", ["scancel", "kill", "requeue", "node down"])
def test_a_bundle_that_is_taken_away_gives_its_tasks_back(on_slurm, blow):
    on_slurm.fallow("cluster", "set", "big", "options=--requeue")
    on_slurm.fallow("submit", GATED, "--range", "1-3", "--name", "c")
    until(lambda: len(on_slurm.lines("starts")) == 3)
    ((job, _, _, node),) = bundles("-t", "R")
    try:
        if blow == "node down":
            operator(f"update NodeName={node} State=DOWN Reason=test")
        else:
            slurm(
                *{"scancel": ["scancel"], "kill": ["scancel", "-f", "-s", "KILL"], "requeue": ["scontrol", "requeue"]}[
                    blow
                ],
                job,
            )
        until(lambda: len(on_slurm.lines("starts")) == 6)
        on_slurm.let_go()
        on_slurm.fallow("wait", "c")
    finally:
        if blow == "node down":
            # It may have come back by itself, and only a node that is out of service can be resumed.
            operator(f"update NodeName={node} State=DRAIN Reason=test")
            operator(f"update NodeName={node} State=RESUME")
            until(lambda: slurm("sinfo", "-h", "-n", node, "-p", "main", "-o", "%t").strip() == "idle")
    assert on_slurm.attempts() == {1: 2, 2: 2, 3: 2}
    on_slurm.assert_nothing_is_left()


def test_a_minute_without_the_controller_and_a_bundles_time_limit_lose_nothing(on_slurm):
    """Both take a minute, so they share it. The last task outlasts its bundle and gets a longer one."""
    on_slurm.fallow("cluster", "set", "big", "bundle_time=1m")
    command = "if [ {} = 1 ]; then " + GATED + "; else echo {} >>starts; sleep 1; fi"
    on_slurm.fallow("submit", command, "--range", "1-200", "--name", "c", "--slots", "4")
    until(lambda: len(on_slurm.lines("starts")) >= 4)
    operator("stop")
    try:
        stopped_s = time.monotonic()
        until(lambda: on_slurm.counts()["done"] > 100, 50)
        on_slurm.fallow("run", "echo {}", "--range", "1-2", "--name", "meanwhile", "--cluster", "local")
        until(lambda: "does not answer" in on_slurm.json("status", "c")["why"])
        time.sleep(max(0, 60 - (time.monotonic() - stopped_s)))
    finally:
        operator("start")
    until(lambda: on_slurm.lines("starts").count("1") == 2, 120)
    on_slurm.let_go()
    assert on_slurm.json("wait", "c")["preemptions"] == 0
    assert {task: count for task, count in on_slurm.attempts().items() if count > 1} == {1: 2}
    on_slurm.assert_nothing_is_left()


def test_a_frozen_controller_does_not_make_this_a_login_node(on_slurm):
    on_slurm.cluster = None
    del on_slurm.env["FALLOW_LOGIN_NODE"]
    on_slurm.shim("oarstat", "exit 25")
    operator("freeze")
    try:
        on_slurm.fallow("run", "echo {}", "--range", "1-2")
    finally:
        operator("thaw")


def test_a_job_whose_submission_seemed_to_fail_is_adopted(on_slurm):
    on_slurm.shim(
        "sbatch", '$REAL "$@" >>ids; echo "sbatch: error: Socket timed out on send/recv operation" >&2; exit 1'
    )
    on_slurm.fallow("run", QUICK, "--range", "1-8", "--name", "c")
    assert len(on_slurm.lines("ids")) == 1
    assert_each_ran_once(on_slurm, 8)


def test_a_submission_limit_only_slows_the_work(on_slurm):
    on_slurm.shim(
        "sbatch",
        '[ "$(squeue -h --me | wc -l)" -lt 1 ] && exec $REAL "$@"\n'
        "echo x >>refusals; echo 'sbatch: error: QOSMaxSubmitJobPerUserLimit' >&2\n"
        "echo 'sbatch: error: Batch job submission failed: Job violates accounting/QOS policy' >&2; exit 1",
    )
    on_slurm.fallow("run", QUICK, "--range", "1-200", "--name", "c")
    assert 1 <= len(on_slurm.lines("refusals")) <= 5
    assert_each_ran_once(on_slurm, 200)


def test_warnings_and_empty_listings_confuse_nothing_and_calls_are_few(on_slurm):
    noise = 'echo "$0" >>calls; echo "WARNING: maintenance on 2027-01-01 | see 42"; echo "error: plugin 7 is old" >&2\n'
    for name in ("sbatch", "sinfo", "scontrol", "scancel"):
        on_slurm.shim(name, noise + '$REAL "$@"; status=$?; echo "Have a nice day"; exit $status')
    on_slurm.shim(
        "squeue", noise + '[ -e blind ] && [ "$(wc -l <blind)" -lt 3 ] && { echo >>blind; exit 0; }; exec $REAL "$@"'
    )
    started_s = time.monotonic()
    run = on_slurm.start("run", GATED, "--range", "1-16", "--name", "c")
    until(lambda: len(on_slurm.lines("starts")) == 16)
    (on_slurm.folder / "blind").touch()
    until(lambda: len(on_slurm.lines("blind")) == 3)
    time.sleep(3)
    on_slurm.let_go()
    run.communicate()
    calls = Counter(Path(line).name for line in on_slurm.lines("calls"))
    # A poll every two seconds, and a few more to check the fit and to see the jobs go.
    assert calls["sinfo"] <= (time.monotonic() - started_s) / 2 + 5
    assert calls["squeue"] <= 2 * calls["sinfo"] + calls["sbatch"] and calls["sbatch"] == 2 and calls["scontrol"] <= 11
    assert_each_ran_once(on_slurm, 16)


def test_a_node_on_which_every_task_fails_is_avoided(on_slurm):
    # The other nodes must not have done everything before Slurm has started a job there.
    command = '[ "$SLURMD_NODENAME" = n2 ] && { touch go; exit 1; }; ' + GATED + "; sleep 0.5"
    status = on_slurm.json("run", command, "--range", "1-150", "--name", "c")
    assert status["tasks"]["done"] == 150 and "node n2 is avoided" in status["notices"][0]


def test_no_sleeping_node_is_woken(on_slurm):
    def state():
        return slurm("sinfo", "-h", "-n", "n4", "-p", "main", "-o", "%t").strip()

    operator("update NodeName=n4 State=POWER_DOWN")
    try:
        until(lambda: state() == "idle~")
        on_slurm.fallow("run", ": {}; sleep 2", "--range", "1-72", "--name", "c")
        assert {task["node"] for task in on_slurm.json("tasks", "c")} == {"n1", "n2", "n3"}
        assert state() == "idle~"
    finally:
        operator("update NodeName=n4 State=POWER_UP")
        until(lambda: state() == "idle")


def test_a_six_hour_limit_does_not_bar_short_tasks_from_the_hole_before_a_reservation(on_slurm):
    on_slurm.shim("sbatch", 'printf "%s\\n" "$@" >>asked; exec $REAL "$@"')
    operator("create reservation ReservationName=soon StartTime=now+5minutes Duration=60 Nodes=ALL Users=root")
    try:
        on_slurm.fallow("submit", GATED, "--range", "1-4", "--name", "c", "--time", "6h")
        until(lambda: len(on_slurm.lines("starts")) == 4)
        assert "--time=4" in on_slurm.lines("asked")
        on_slurm.let_go()
        on_slurm.fallow("wait", "c")
    finally:
        operator("delete ReservationName=soon")


def test_a_campaign_ends_though_every_process_on_the_login_node_is_killed(on_slurm):
    def driver_job():
        return slurm("squeue", "-h", "--me", "-p", "main", "-t", "R", "-o", "%i").strip()

    on_slurm.fallow("submit", GATED, "--range", "1-100", "--name", "c", "--driver", "job")
    assert not [it for it in on_slurm.drivers() if "SLURM_JOB_ID" not in it.environ()]
    first = until(driver_job)
    until(lambda: f"job {first} " in (on_slurm.json("status", "c")["driver"] or ""))
    until(lambda: slurm("squeue", "-h", "--me", "-p", "main", "-t", "PD"))
    send(on_slurm.drivers(), signal.SIGKILL)
    until(lambda: driver_job() not in ("", first))
    on_slurm.let_go()
    until(lambda: on_slurm.counts()["done"] == 100)
    on_slurm.assert_nothing_is_left()


def test_a_disk_that_really_fills_up_loses_nothing(newcomer):
    need_the_test_bed()
    disk = Path(os.environ["FALLOW_TEST_SMALL_DISK"])
    newcomer.home = disk / "home"
    newcomer.env["FALLOW_HOME"] = str(newcomer.home)
    user = newcomer.on_slurm()
    try:
        user.fallow("submit", GATED + "; seq 2000", "--range", "1-60", "--name", "c", "--slots", "8")
        until(lambda: user.counts()["running"] == 8)
        subprocess.run(["dd", "if=/dev/zero", f"of={disk}/filler", "bs=4k"], capture_output=True)
        user.let_go()
        time.sleep(4)
        assert user.counts()["done"] < 60
        (disk / "filler").unlink()
        user.fallow("wait", "c")
        assert user.fallow("logs", "c").stdout.decode() == "".join(f"{number}\n" for number in range(1, 2001)) * 60
        assert_each_ran_once(user, 60)
    finally:
        user.clean_up()
        shutil.rmtree(user.home)


def test_one_task_in_a_hundred_needs_four_times_the_memory(on_slurm):
    hog = f"{sys.executable} -c 'import time; block = b\"x\" * 170_000_000; time.sleep(3)'"
    command = "if [ $(({} % 100)) = 0 ]; then " + hog + "; else sleep 0.05; fi"
    on_slurm.fallow("run", command, "--range", "1-500", "--name", "c", "--memory", "50MB", "--max-memory", "1GB")
    assert {task: count for task, count in on_slurm.attempts().items() if count > 1} == dict.fromkeys(
        range(100, 501, 100), 3
    )


def test_the_blast_example_equals_a_serial_run_under_a_stream_of_normal_jobs(on_slurm):
    folder = on_slurm.folder
    shutil.copytree(Path(__file__).parents[2] / "examples" / "blast", folder, dirs_exist_ok=True)
    subprocess.run(["./prepare", "--queries", "24"], cwd=folder, check=True, env=on_slurm.env)
    # All but the first search wait for a normal job, so that some are sure to be preempted.
    search = folder / "env" / "bin" / "search"
    search.unlink()
    search.write_text('#!/bin/sh\nmkdir first 2>&- || until [ -e go ]; do sleep 0.2; done\nexec blastp "$@"\n')
    search.chmod(0o755)
    run = on_slurm.start("run", "--file", "campaign.toml", "--json")
    until(lambda: (counts := on_slurm.counts("blast"))["done"] and counts["running"])
    normal_job("-N", "4", "--exclusive", command=f"touch {folder}/go")
    for number in range(1000):
        if run.poll() is not None:
            break
        if number < 6:
            normal_job("-w", f"n{number % 4 + 1}", "-c", "8")
        time.sleep(1)
    status = json.loads(run.communicate()[0])
    assert status["tasks"]["done"] == 24 and status["preemptions"] > 0
    subprocess.run(["./serial"], cwd=folder, check=True)
    hits, serial = (
        {path.name: path.read_bytes() for path in (folder / name).iterdir()} for name in ("hits", "serial-hits")
    )
    assert hits == serial and len(hits) == 24 and all(hits.values())
