"""On each real engine: controllers, their explanations, and checkpoints."""

import signal
import sys

import pytest

from support import oar
from support.user import send, slurm, until

COUNTER = """
import os, signal, sys, time
from pathlib import Path

saved = Path(os.environ["FALLOW_CHECKPOINT"], "count")
count = int(saved.read_text()) if saved.exists() else 0

def save(*_):
    saved.write_text("half of a")
    if sys.argv[1] == "slow" and count > 1:
        time.sleep(60)
    time.sleep(1.5)
    saved.write_text(str(count))
    sys.exit(1)

signal.signal(signal.SIGUSR1, save)
count += 1
with open("starts", "a") as file:
    print(count, file=file)
while not os.path.exists("go"):
    time.sleep(0.05)
print(count)
"""


def preempt(user):
    if user.cluster == "local":
        send([keeper for keeper, _ in user.runners()], signal.SIGTERM)
    elif user.cluster == "old":
        oar.normal_job(user, "/network_address=1")
    else:
        slurm("sbatch", "-p", "main", "-N", "4", "--exclusive", "-o", "/dev/null", "--wrap", "true")


@pytest.mark.parametrize("manner, starts", [("prompt", ["1", "2", "3"]), ("slow", ["1", "2", "2"])])
def test_a_task_resumes_from_its_last_whole_checkpoint(user, manner, starts):
    (user.folder / "counter.py").write_text(COUNTER)
    options = ("--name", "c", "--checkpoint", "usr1", "--checkpoint-time", "4s")
    user.fallow("submit", f"{sys.executable} counter.py {{}} || exit 1", *options, stdin=manner.encode())
    for count in (1, 2):
        until(lambda count=count: len(user.lines("starts")) == count)
        preempt(user)
    until(lambda: len(user.lines("starts")) == 3)
    user.let_go()
    assert user.json("wait", "c")["preemptions"] == 2
    assert user.lines("starts") == starts
    assert not list(user.home.glob("work/output/*/checkpoints/*"))


def test_a_chosen_controller_runs_the_campaign_and_explains_itself(user):
    user.fallow("run", "echo {} $FALLOW_BUNDLE", "--range", "1-5", "--name", "c", "--controller", "tap")
    # One job per task; on this machine, which is one node, one for each round of three and then five.
    assert len(set(user.fallow("logs", "c").stdout.split()[1::2])) == (2 if user.cluster == "local" else 5)
    cycles = user.json("explain", "c", "--last", "99")
    assert {cycle["controller"] for cycle in cycles} == {"tap"} and cycles[0]["tasks_ready"] == 5
    shown = user.fallow("explain", "c", "--last", "99").stdout.decode()
    assert "5 could start" in shown and cycles[0]["reason"] in shown
    assert "did you mean 'waste'" in user.fallow("run", ": {}", "--range", "1-1", "--set", "wast=1", status=2).said


def test_a_users_controller_gets_its_parameters_and_the_gantt_chart(batch_user):
    user = batch_user
    (user.folder / "mine.py").write_text(
        "from dataclasses import dataclass\n"
        "from fallow.harvest import HarvestDecision\n"
        "@dataclass\n"
        "class Watcher:\n"
        "    reads_gantt = True\n"
        "    word: str = ''\n"
        "    def step(self, seen):\n"
        "        jobs = [(it.cores, it.limit_s, it.nodes, -60 < it.start_s - seen.now_s <= 0) \n"
        "                for it in seen.gantt() if it.nodes]\n"
        "        return HarvestDecision(reason=f'{self.word} {jobs}')\n"
    )
    if user.cluster == "old":
        (node,) = user.oar_nodes
        job_id = oar.normal_job(user, "/core=3,walltime=0:7", "sleep 99")
        oar.eventually(lambda: oar.jobs("-j", str(job_id))[0]["state"] == "Running")
    else:
        node = "n2"
        slurm("sbatch", "-p", "main", "-w", node, "-c", "3", "-t", "7", "-o", "/dev/null", "--wrap", "sleep 99")
        until(lambda: slurm("squeue", "-h", "-t", "R"))
    user.fallow(
        "submit", ": {}", "--range", "1-1", "--name", "c", "--controller", "mine.py:Watcher", "--set", "word=hi"
    )
    assert until(lambda: user.json("explain", "c"))[-1]["reason"] == f"hi [(3, 420.0, ('{node}',), True)]"


@pytest.mark.parametrize("controller", ["fill", "cigri", "queue-pi", "usage-pi", "feedforward", "mpc"])
def test_every_controller_runs_on_a_batch_scheduler(batch_user, controller):
    # OAR takes most of a second of processor time for each job, and these controllers make one for each task.
    tasks = "123" if batch_user.cluster == "old" else "123456"
    batch_user.fallow("run", "echo {} >>starts", "--range", f"1-{tasks[-1]}", "--name", "c", "--controller", controller)
    assert sorted(batch_user.lines("starts")) == list(tasks)
    assert {cycle["controller"] for cycle in batch_user.json("explain", "c")} == {controller}
    batch_user.assert_nothing_is_left()
