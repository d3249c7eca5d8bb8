"""Campaigns on the OAR test bed. Usage, as root: testbeds/run-tests --only oar python benchmarks/oar.py [CASE]..."""

import json
import os
import statistics
import time
from pathlib import Path

from common import fallow, main, output_of, scratch, until, wall_s

OLD = ("--cluster", "old")
NODES = int(os.environ["OAR_TESTBED_NODES"])
CORES = NODES * int(os.environ["OAR_TESTBED_CORES"])
ROUNDS = 3


def oarsub(*arguments: object) -> None:
    output_of("oarsub", "-d", Path.cwd(), "-O", "/dev/null", "-E", "/dev/null", *arguments)


def jobs() -> dict[str, str]:
    """The state of each. It pauses, since asking takes a fifth of a core that OAR would miss."""
    time.sleep(1)
    return {job_id: job["state"] for job_id, job in json.loads(output_of("oarstat", "-J") or "{}").items()}


def rate() -> None:
    """20,000 empty tasks with the default settings, against 100 best-effort jobs of one task each"""
    with scratch():
        until(lambda: not jobs())
        single_s = wall_s(lambda: (oarsub("-t", "besteffort", "--array", 100, "true"), until(lambda: not jobs())))
        fallow("cluster", "add", "old", "--kind", "oar")
        fallow_s = wall_s(lambda: fallow("run", ": {}", "--range", "1-20000", *OLD))
    single_per_s, fallow_per_s = 100 / single_s, 20_000 / fallow_s
    print(f"  a job per task {single_per_s:.1f} a second; fallow {fallow_per_s:.0f} a second")
    print(f"  that is {fallow_per_s / single_per_s:.0f} times the rate")


def _whole_cluster_wait_s() -> float:
    started = Path("started")
    started.unlink(missing_ok=True)
    submitted = time.time()
    oarsub("-l", f"/network_address={NODES}", "date +%s.%N >started")
    until(lambda: started.exists() and started.read_text().endswith("\n"))
    return float(started.read_text()) - submitted


def _one_job_per_core() -> None:
    # A pass of the scheduler takes at most 30 of a user's jobs, and each submission brings about a pass.
    for first in range(0, CORES, 16):
        count = min(16, CORES - first)
        oarsub("-t", "besteffort", "--array", count, "sleep 1000")
        until(lambda total=first + count: list(jobs().values()).count("Running") == total)


def _tasks_running() -> int:
    time.sleep(1)
    return int(fallow("status", "c")["tasks"]["running"])


def preemption() -> None:
    """how long a normal job that needs the whole cluster waits"""
    waits_s: dict[str, list[float]] = {"on an idle cluster": [], "behind a job per core": [], "behind fallow": []}
    idle_s, behind_plain_s, behind_fallow_s = waits_s.values()
    with scratch():
        for _ in range(ROUNDS):
            until(lambda: not jobs())
            idle_s.append(_whole_cluster_wait_s())
            until(lambda: not jobs())
            _one_job_per_core()
            time.sleep(2)
            behind_plain_s.append(_whole_cluster_wait_s())
        until(lambda: not jobs())
        fallow("cluster", "add", "old", "--kind", "oar", "--set", "cycle=5s")
        fallow("submit", "trap '' TERM; sleep 1000; : {}", "--range", "1-1000", "--name", "c", *OLD)
        for _ in range(ROUNDS):
            until(lambda: _tasks_running() == CORES)
            time.sleep(2)
            behind_fallow_s.append(_whole_cluster_wait_s())
            time.sleep(2)
        fallow("cancel", "c")
        until(lambda: not jobs())
    for case, samples_s in waits_s.items():
        print(f"  {case}: {statistics.median(samples_s):.1f} s ({min(samples_s):.1f} to {max(samples_s):.1f})")


if __name__ == "__main__":
    main([rate, preemption])
