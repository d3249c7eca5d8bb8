"""What only a real OAR can show."""

import os
import signal
from pathlib import Path

import pytest

from support import oar, waiting
from support.oar import eventually, normal_job, operator
from support.user import GATED, send

pytestmark = pytest.mark.oar
QUICK = "echo {} >>starts; sleep 0.2"


def until(condition):
    """On a busy machine, one pass of OAR's scheduler can take most of a minute."""
    return waiting.until(condition, 180, period_s=0.3)


def bundles(user, state):
    return [job for job in oar.jobs_under(user.folder.parent) if job["queue"] == "besteffort" and job["state"] == state]


def details(job_id):
    (job,) = oar.jobs("-f", "-j", str(job_id))
    return job


def events(job_id):
    return {event["type"] for event in details(job_id)["events"]}


def drivers_log(user):
    return (user.home / "driver" / "log").read_text()


def edit_oarsub(user, edit):
    """`edit` is shell that may change or skip each argument, `$it`."""
    user.shim("oarsub", f'for it; do shift; {edit}; set -- "$@" "$it"; done; exec $REAL "$@"')


def assert_each_ran_once(user, count):
    assert sorted(map(int, user.lines("starts"))) == list(range(1, count + 1))
    user.assert_nothing_is_left()


def test_add_and_check_say_what_is_wrong(on_oar):
    def refusal(*options):
        return on_oar.fallow("cluster", "add", "other", "--kind", "oar", *options, status=2).said

    assert on_oar.json("cluster", "add", "plain", "--kind", "oar")["max_waiting_jobs"] == 30
    assert "not valid SQL" in refusal("--oarsub", "-p no_such_property=1")
    assert "besides fallow's own retries" in refusal("--oarsub", "-t idempotent")
    on_oar.fallow("cluster", "set", "old", "python=/no/python")
    report = on_oar.fallow("cluster", "check", "old", status=1).stdout.decode()
    for words in ("OAR 2.", f"1 node, {oar.node_cores()} cores", "best-effort", "queue besteffort", "no Python"):
        assert words in report
    on_oar.fallow("cluster", "set", "old", "options=-t no-such-type")
    assert "unknown job type: no-such-type" in on_oar.fallow("cluster", "check", "old", status=1).stdout.decode()


def test_no_campaign_lands_on_a_login_node_by_accident(on_oar):
    on_oar.cluster = None
    del on_oar.env["FALLOW_LOGIN_NODE"]
    on_oar.shim("scontrol", "exit 1")
    # On a machine this busy, the real one may take longer than a local run should wait. So it is asked afterwards.
    on_oar.shim("oarstat", 'echo "$@" >asked')
    assert "OAR answers here" in on_oar.fallow("run", "echo {}", "--range", "1-2", status=2).said
    oar.oar("oarstat", *on_oar.lines("asked")[0].split())
    on_oar.fallow("run", "echo {}", "--range", "1-2", env={"OAR_JOB_ID": "1"})


def test_a_bundle_fits_the_idle_cores_and_the_hole_before_a_planned_job(on_oar):
    on_oar.fallow("cluster", "set", "old", f"folder={on_oar.folder}/it's %jobid% (é!) $x")
    first = normal_job(on_oar, "/core=5,walltime=0:20", "sleep 300")
    second = normal_job(on_oar, "/network_address=1")
    eventually(lambda: details(first)["state"] == "Running" and details(second)["scheduledStart"])
    on_oar.fallow("submit", GATED, "--range", "1-20", "--name", "c", "--time", "6h")
    until(lambda: len(on_oar.lines("starts")) == oar.node_cores() - 5)
    (bundle,) = bundles(on_oar, "Running")
    assert len(bundle["assigned_resources"]) == oar.node_cores() - 5
    assert 15 * 60 < details(bundle["Job_Id"])["walltime"] < 20 * 60
    on_oar.let_go()
    on_oar.fallow("wait", "c")
    eventually(lambda: set(on_oar.jobs()) == {first, second})


def test_preemption_is_not_failure_and_the_bundle_leaves_at_the_first_signal(on_oar):
    # A task that catches the signal and exits 0 has not succeeded; one that ignores it must not hold the node.
    command = "[ $(({} % 2)) = 0 ] && trap 'exit 0' TERM || trap '' TERM; " + GATED + "; echo whole"
    on_oar.fallow("submit", command, "--range", "1-6", "--name", "c")
    until(lambda: len(on_oar.lines("starts")) == 6)
    (victim,) = bundles(on_oar, "Running")
    normal_job(on_oar, "/network_address=1", "touch go")
    assert on_oar.json("wait", "c")["preemptions"] == 6
    assert "CHECKPOINT" in events(victim["Job_Id"]) and "BESTEFFORT_KILL" not in events(victim["Job_Id"])
    assert on_oar.fallow("logs", "c").stdout == b"whole\n" * 6
    assert set(on_oar.attempts().values()) == {2}
    on_oar.assert_nothing_is_left()


def test_a_bundle_that_is_killed_without_a_word_counts_as_preempted(on_oar):
    edit_oarsub(on_oar, "case $it in --checkpoint=*) continue; esac")
    on_oar.fallow("submit", GATED, "--range", "1-2", "--name", "c")
    until(lambda: on_oar.counts()["running"] == 2)
    (victim,) = bundles(on_oar, "Running")
    normal_job(on_oar, "/network_address=1", "touch go")
    assert on_oar.json("wait", "c")["preemptions"] == 2
    assert "BESTEFFORT_KILL" in events(victim["Job_Id"])
    on_oar.assert_nothing_is_left()


@pytest.mark.parametrize("blow", ["oardel", "node down"])
def test_a_bundle_that_is_taken_away_gives_its_tasks_back(on_oar, blow):
    on_oar.fallow("submit", GATED, "--range", "1-3", "--name", "c")
    until(lambda: on_oar.counts()["running"] == 3)
    if blow == "oardel":
        oar.delete(bundles(on_oar, "Running"))
    else:
        try:
            operator(f"nodesetting -h {on_oar.oar_nodes[0]} -s Dead")
            until(lambda: not on_oar.processes("until"))
        finally:
            operator(f"nodesetting -h {on_oar.oar_nodes[0]} -s Alive")
    until(lambda: len(on_oar.lines("starts")) == 6)
    on_oar.let_go()
    assert on_oar.json("wait", "c")["preemptions"] == 0
    assert on_oar.attempts() == {1: 2, 2: 2, 3: 2}
    on_oar.assert_nothing_is_left()


def test_a_runner_leaves_before_the_walltime_and_that_is_no_preemption(on_oar):
    # As an admission rule might.
    edit_oarsub(on_oar, '[ -e starts ] || it=$(echo "$it" | sed s/walltime=.*/walltime=0:0:53/)')
    on_oar.fallow("submit", GATED, "--range", "1-1", "--name", "c")
    until(lambda: len(on_oar.lines("starts")) == 2)
    on_oar.let_go()
    assert on_oar.json("wait", "c")["preemptions"] == 0


def test_a_job_whose_submission_seemed_to_fail_is_adopted_amid_a_wrappers_noise(on_oar):
    noise = 'echo "[WARNING] maintenance on 2027-01-01 {see 42}"; echo "error: plugin 7 is old" >&2\n'
    for name in ("oarstat", "oarnodes"):
        on_oar.shim(name, noise + '$REAL "$@"; status=$?; echo "Have a nice day"; exit $status')
    on_oar.shim("oarsub", '$REAL "$@" | grep OAR_JOB_ID >>ids; echo "connection lost" >&2; exit 1')
    on_oar.fallow("run", QUICK, "--range", "1-8", "--name", "c")
    assert len(on_oar.lines("ids")) == 1
    assert_each_ran_once(on_oar, 8)


def test_an_empty_listing_is_not_an_empty_cluster(on_oar):
    on_oar.shim("oarstat", '[ "$*" = -J ] && [ -e blind ] && { echo >>blind; exit 0; }; exec $REAL "$@"')
    on_oar.fallow("submit", GATED, "--range", "1-6", "--name", "c", "--slots", "4")
    until(lambda: len(on_oar.lines("starts")) == 4)
    (on_oar.folder / "blind").touch()
    until(lambda: "out of its listing" in drivers_log(on_oar))
    (on_oar.folder / "blind").unlink()
    on_oar.let_go()
    on_oar.fallow("wait", "c")
    assert_each_ran_once(on_oar, 6)


def test_a_campaigns_own_options_reach_oarsub(on_oar):
    (node,) = on_oar.oar_nodes
    options = f"old:options=-p \"host = '{node}'\" -l /cpu=1 -t placeholder=mine"
    command = 'echo {} $OAR_JOB_ID $OAR_PROJECT_NAME $(wc -l <"$OAR_NODEFILE")'
    on_oar.fallow("run", command, "--range", "1-2", "--name", "c", "--on", options, "--on", "old:account=physics")
    (_, first, *seen), (_, second, *_) = map(str.split, on_oar.fallow("logs", "c").stdout.decode().splitlines())
    assert seen == ["physics", str(oar.node_cores())] and first != second
    job = details(first)
    assert sorted(job["types"]) == ["besteffort", "placeholder=mine"] and f"host = '{node}'" in job["properties"]


def test_a_node_on_standby_is_woken_only_if_the_settings_say_so(on_oar):
    (node,) = on_oar.oar_nodes
    log = Path(os.environ["OAR_TESTBED_DIR"], "log", "power.log")
    before = log.read_text().count(f"{node}\n")
    # A bundle that waits already must not wake the node that falls asleep after it.
    blocker = normal_job(on_oar, "/network_address=1", "sleep 300")
    eventually(lambda: details(blocker)["state"] == "Running")
    on_oar.fallow("submit", QUICK, "--range", "1-2", "--name", "c")
    eventually(lambda: bundles(on_oar, "Waiting"))
    send(on_oar.drivers(), signal.SIGKILL)
    try:
        operator(f"nodesetting -h {node} -s Absent")
        eventually(lambda: "enough matching resources" in bundles(on_oar, "Waiting")[0]["message"])
        assert "1 node on standby" in on_oar.fallow("cluster", "check", "old", "--no-job").stdout.decode()
        assert log.read_text().count(f"{node}\n") == before
        oar.delete(bundles(on_oar, "Waiting"))
        on_oar.fallow("cluster", "set", "old", "wake_nodes=true")
        on_oar.fallow("wait", "c")
        assert log.read_text().count(f"{node}\n") > before
    finally:
        operator(f"nodesetting -h {node} -s Alive")


def test_a_campaign_ends_though_every_process_on_the_login_node_is_killed(on_oar):
    def driver_jobs(state):
        found = oar.jobs_under(on_oar.folder.parent)
        return [job["Job_Id"] for job in found if job["name"].endswith("-driver") and job["state"] == state]

    on_oar.fallow("cluster", "set", "old", f"driver_options=-p \"host = '{on_oar.oar_nodes[0]}'\"")
    on_oar.fallow("submit", GATED, "--range", "1-4", "--name", "c", "--driver", "job")
    (first,) = eventually(lambda: driver_jobs("Running"))
    until(lambda: f"job {first} " in (on_oar.json("status", "c")["driver"] or ""))
    (second,) = eventually(lambda: driver_jobs("Waiting"))
    oar.delete([{"Job_Id": first}])
    until(lambda: f"job {second} " in (on_oar.json("status", "c")["driver"] or ""))
    on_oar.let_go()
    until(lambda: on_oar.counts()["done"] == 4)
    on_oar.assert_nothing_is_left()


def test_a_node_on_which_every_task_fails_is_avoided(on_all_of_oar):
    # The other nodes must not have done everything before OAR has started a job there.
    command = 'grep -qx node2 "$OAR_NODEFILE" && { touch go; exit 1; }; ' + GATED + "; sleep 0.5"
    status = on_all_of_oar.json("run", command, "--range", "1-150", "--name", "c")
    assert status["tasks"]["done"] == 150 and "node node2 is avoided" in status["notices"][0]


def test_outages_of_the_server_and_of_the_database_lose_nothing(on_all_of_oar):
    """Each stops the whole test bed, so they share a test."""
    user = on_all_of_oar
    operator("stop")
    try:
        # oarsub fails, and its job runs later all the same.
        assert "server does not answer" in user.fallow("cluster", "check", "old", status=1).stdout.decode()
        user.fallow("submit", GATED, "--range", "1-8", "--name", "c", "--slots", "4")
        until(lambda: "server does not answer" in user.json("status", "c")["why"])
    finally:
        operator("start")
    until(lambda: len(user.lines("starts")) == 4)
    operator("stop db")
    try:
        until(lambda: "OAR does not answer" in drivers_log(user))
        user.fallow("run", "echo {}", "--range", "1-2", "--name", "meanwhile", "--cluster", "local")
        assert user.counts()["running"] == 4
    finally:
        operator("start db")
    user.let_go()
    user.fallow("wait", "c")
    assert_each_ran_once(user, 8)
