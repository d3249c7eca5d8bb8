"""On each real engine: whatever is killed, stopped or full, every task ends with exactly one result."""

import json
import random
import resource
import signal
import time
from collections import Counter

import pytest

from support.user import GATED, send, until

QUICK = "echo {} >>starts; sleep 0.05; echo result {}"


def assert_whole(user, count, most_extra_starts=0):
    """Every task has its result, `attempts` counts every start, and nothing is left."""
    assert user.counts() == Counter(total=count, done=count)
    attempts, starts = user.attempts(), Counter(map(int, user.lines("starts")))
    assert all(1 <= starts[task] <= attempts[task] for task in range(1, count + 1))
    assert sum(attempts.values()) <= count + most_extra_starts
    user.assert_nothing_is_left()


def test_killing_the_driver_at_any_point_redoes_nothing(user):
    command, draw = ("run", QUICK, "--range", "1-240", "--name", "c", "--slots", "3"), random.Random(1)
    for round_ in range(6):
        seen = len(user.lines("starts"))
        driver = user.start(*command)
        if round_ % 2:
            until(lambda seen=seen, driver=driver: len(user.lines("starts")) > seen or driver.poll() is not None)
        time.sleep(draw.uniform(0.05, 0.6))
        driver.kill()
        driver.communicate()
    user.fallow(*command)
    assert user.fallow("logs", "c").stdout.decode().splitlines() == [f"result {task}" for task in range(1, 241)]
    assert_whole(user, 240)


@pytest.mark.parametrize("victims", ["keeper", "worker", "both"])
def test_killing_a_runner_leaves_no_process_and_reruns_only_what_was_running(user, victims):
    user.fallow("submit", GATED + " # marked", "--range", "1-6", "--name", "c", "--slots", "2")
    until(lambda: len(user.lines("starts")) == 2)
    first_tasks = user.processes("# marked")
    (keeper, worker), *_ = user.runners()
    if victims == "both":
        send([keeper, worker], signal.SIGSTOP)
        # A scheduler without cgroups would lose sight of them too, and only the local cluster can look for them.
        send(first_tasks if user.cluster != "local" else [], signal.SIGKILL)
    # The worker first: once its keeper is gone, the scheduler wakes it with a signal that it takes for a preemption.
    send({"keeper": [keeper], "worker": [worker], "both": [worker, keeper]}[victims], signal.SIGKILL)
    until(lambda: len(user.lines("starts")) == 4)
    assert not [task for task in first_tasks if task.is_running() and task.status() != "zombie"]
    user.let_go()
    assert user.json("wait", "c")["preemptions"] == 0
    assert_whole(user, 6, most_extra_starts=2)


def test_ctrl_c_stops_cleanly_and_says_how_to_resume(user):
    command = ("run", GATED, "--range", "1-5", "--name", "c", "--slots", "2")
    run = user.start(*command)
    until(lambda: len(user.lines("starts")) == 2)
    run.send_signal(signal.SIGINT)
    said = run.communicate()[1].decode()
    assert run.returncode == 130 and "fallow resume c" in said and "Traceback" not in said
    assert not user.processes("until") and not user.jobs()
    assert user.counts() == Counter(total=5, waiting=5)
    user.let_go()
    user.fallow(*command)
    assert_whole(user, 5, most_extra_starts=2)


def test_a_hang_up_leaves_the_work_to_a_driver_in_the_background(user):
    run = user.start("run", GATED, "--range", "1-6", "--name", "c", "--slots", "2")
    until(lambda: user.lines("starts"))
    run.send_signal(signal.SIGHUP)
    run.communicate()
    user.let_go()
    until(lambda: user.counts()["done"] == 6)
    assert_whole(user, 6)


def test_two_drivers_started_at_once_run_each_task_once(user):
    runs = [user.start("run", QUICK, "--range", "1-60", "--name", "c", "--json") for _ in range(3)]
    for run in runs:
        assert json.loads(run.communicate()[0])["tasks"]["done"] == 60 and run.returncode == 0
    assert_whole(user, 60)


def test_a_driver_that_is_stopped_replaced_and_continued_does_no_harm(user):
    user.env["FALLOW_PATIENCE"] = "4s"
    first = user.start("run", QUICK, "--range", "1-300", "--name", "c", "--slots", "3")
    until(lambda: len(user.lines("starts")) > 10)
    first.send_signal(signal.SIGSTOP)
    second = user.start("wait", "c")
    until(lambda: f"process {first.pid} " not in (user.json("status", "c")["driver"] or f"process {first.pid} "))
    first.send_signal(signal.SIGCONT)
    for process in (first, second):
        process.communicate()
        assert process.returncode == 0
    assert_whole(user, 300)


def test_a_silent_runner_keeps_its_tasks(user):
    user.fallow("submit", GATED, "--range", "1-2", "--name", "c")
    until(lambda: len(user.lines("starts")) == 2)
    stopped = [process for pair in user.runners() for process in pair]
    send(stopped, signal.SIGSTOP)
    user.let_go()
    time.sleep(5)
    send(stopped, signal.SIGCONT)
    user.fallow("wait", "c")
    assert_whole(user, 2)


def test_a_stuck_worker_does_not_delay_leaving_and_is_replaced(user):
    """A stopped worker stands in for one that hangs in a file system call."""
    user.fallow("submit", GATED, "--range", "1-2", "--name", "c")
    until(lambda: len(user.lines("starts")) == 2)
    ((keeper, worker),) = user.runners()
    send([worker], signal.SIGSTOP)
    send([keeper], signal.SIGTERM)
    until(lambda: len(user.lines("starts")) == 4)
    send([worker], signal.SIGCONT)
    user.let_go()
    user.fallow("wait", "c")
    assert_whole(user, 2, most_extra_starts=2)


def test_tasks_signalled_two_seconds_before_their_runner_have_not_failed(user):
    user.fallow("submit", GATED + " # marked", "--range", "1-4", "--name", "c", "--slots", "2")
    until(lambda: len(user.lines("starts")) == 2)
    ((keeper, _),) = user.runners()
    send(user.processes("# marked"), signal.SIGTERM)
    time.sleep(1.5)
    assert len(user.lines("starts")) == 2
    send([keeper], signal.SIGTERM)
    user.let_go()
    assert user.json("wait", "c")["preemptions"] == 2
    assert_whole(user, 4, most_extra_starts=2)


def test_a_torn_receipt_costs_only_its_own_task(user):
    user.fallow("submit", "[ {} = 1 ] && echo 1 >>starts || { " + GATED + "; }", "--range", "1-2", "--name", "c")
    until(lambda: user.counts()["done"] == 1 and len(user.lines("starts")) == 2)
    ((_, worker),) = user.runners()
    send([worker], signal.SIGSTOP)
    (receipts,) = user.home.glob("work/bundles/*/receipts.0")
    with receipts.open("ab") as file:
        file.write(
            b'00000000 {"k":"end","serial":2,"outcome":"done","exit_code":0,"run_s":1}\n' + bytes(99) + b'12 {"k'
        )
    send([worker], signal.SIGKILL)
    until(lambda: len(user.lines("starts")) == 3)
    user.let_go()
    user.fallow("wait", "c")
    assert user.attempts() == {1: 1, 2: 2}


def test_a_receipt_that_shows_late_is_waited_for(user):
    user.fallow("cluster", "set", user.cluster, "settle=12s")
    user.fallow("submit", GATED, "--range", "1-2", "--name", "c")
    until(lambda: user.counts()["running"] == 2)
    (receipts,) = user.home.glob("work/bundles/*/receipts.0")
    # The runner keeps writing to its open file; the driver sees only what was there before.
    hidden = receipts.rename(receipts.with_name("hidden"))
    receipts.write_bytes(hidden.read_bytes())
    user.let_go()
    until(lambda: hidden.read_bytes().count(b'"outcome":"done"') == 2)
    send([worker for _, worker in user.runners()], signal.SIGKILL)
    time.sleep(5)
    assert "may still be on their way" in user.json("status", "c")["why"] or user.counts()["running"] == 2
    hidden.replace(receipts)
    user.fallow("wait", "c")
    assert_whole(user, 2)


@pytest.mark.parametrize("victim", ["driver", "runner"])
def test_a_quota_holds_the_work_until_there_is_room(user, victim):
    user.fallow("submit", GATED + "; seq 1000", "--range", "1-30", "--name", "c", "--slots", "2")
    until(lambda: user.counts()["running"] == 2)
    process = user.drivers()[0] if victim == "driver" else user.runners()[0][1]
    process.rlimit(resource.RLIMIT_FSIZE, (1500, resource.RLIM_INFINITY))
    user.let_go()
    time.sleep(2)
    assert len(user.lines("starts")) < 30
    if victim == "driver":
        until(lambda: "cannot be saved" in user.json("status", "c")["why"])
        assert [event["kind"] for event in user.json("events")] == ["disk"]
    process.rlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY, resource.RLIM_INFINITY))
    user.fallow("wait", "c")
    assert user.fallow("logs", "c").stdout.decode() == "".join(f"{number}\n" for number in range(1, 1001)) * 30
    assert_whole(user, 30)


def test_ticks_alone_finish_a_campaign(user):
    user.fallow("submit", QUICK, "--range", "1-80", "--name", "c", "--driver", "tick")
    assert not user.drivers()
    assert "no driver is alive" in user.json("status", "c")["why"]
    until(
        lambda: (
            user.fallow("tick", env={"PATH": "/usr/bin:/bin"})
            and user.json("status", "c")["jobs"] == 0
            and user.counts()["done"] == 80
        )
    )
    assert_whole(user, 80)


def test_runners_obey_the_stop_switch_with_no_driver(user):
    user.fallow("submit", GATED, "--range", "1-4", "--name", "c", "--slots", "2")
    until(lambda: len(user.lines("starts")) == 2)
    send(user.drivers(), signal.SIGKILL)
    assert "no driver is alive" in user.json("status", "c")["why"]
    user.site.write_text('[limits]\nstop = "Storage is being repaired"\n')
    until(lambda: not user.processes("until"), 15)
    user.fallow("tick")
    assert "Storage is being repaired" in user.json("status", "c")["why"]
    user.site.write_text("")
    user.let_go()
    user.fallow("wait", "c")
    assert_whole(user, 4, most_extra_starts=2)
