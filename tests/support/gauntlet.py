"""One campaign over this machine, Slurm through ssh and OAR, with the ssh cluster down and the driver killed twice."""

import json
import signal
import subprocess
import sys
import time
from collections import Counter

from support.user import send, until

CLUSTERS = ("local", "remote", "old")


def run_the_gauntlet(far, count, down_s, *options, work="sleep 1", after_the_faults=lambda: None):
    """Checks that every task has one result.

    Returns how many each cluster did, how many `remote` delivered after its return, and the attempts that were in vain.
    """
    user = far.user
    far.add_slurm()
    command = f"{work}; echo {{}} $FALLOW_BUNDLE"
    places = [word for name in CLUSTERS for word in ("--cluster", name)]
    user.fallow("submit", command, "--range", f"1-{count}", "--stdout", "out/{}", "--name", "c", *places, *options)

    def done_by():
        return Counter(task["cluster"] for task in user.json("tasks", "c", "--state", "done"))

    def kill_the_driver():
        drivers = until(user.drivers)
        assert user.counts()["done"] < count
        send(drivers, signal.SIGKILL)
        until(lambda: not user.drivers())
        user.fallow("driver", "start")

    until(lambda: len(done_by()) == len(CLUSTERS), 120, period_s=1.0)
    kill_the_driver()
    far.cable.unplug()
    back_s = time.monotonic() + down_s
    until(lambda: any("remote is set aside" in it["message"] for it in user.json("events", "c")), period_s=1.0)
    before = done_by()
    until(lambda: done_by().total() > before.total(), period_s=1.0)
    kill_the_driver()
    time.sleep(max(0.0, back_s - time.monotonic()))
    far.cable.plug_in()
    after_the_faults()
    user.fallow("wait", "c")

    history = _attempts(user)
    assert sorted(task for task, outcome in history if outcome == "done") == list(range(1, count + 1))
    assert len(list((user.folder / "out").iterdir())) == count
    assert all(user.lines(f"out/{task}")[0].split()[0] == str(task) for task in range(1, count + 1))
    return done_by(), done_by()["remote"] - before["remote"], len(history) - count


def _attempts(user):
    script = "import fallow, json; print(json.dumps([(it.task, it.outcome) for it in fallow.attempts('c')]))"
    return json.loads(
        subprocess.run([sys.executable, "-c", script], env=user.env, capture_output=True, check=True).stdout
    )
