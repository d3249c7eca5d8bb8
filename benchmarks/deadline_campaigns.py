"""When campaigns with a deadline end, and how much of their work they move to a normal partition.

The case `slurm` needs the test bed: `testbeds/run-tests --only slurm python benchmarks/deadline_campaigns.py slurm`.
"""

import os
import statistics
from pathlib import Path

from common import fallow, main, scratch, wall_s
from fallow.simulation import simulate

CAMPAIGN = {"name": "c", "tasks": 1000, "duration": "10m", "spread": 0.3, "deadline": "10h", "fallback": True}
BUSY = {"jobs": 400, "interarrival": "weibull(1, 4m)", "run_time": "lognormal(12m, 1)"}
SCENARIO = {"campaign": [CAMPAIGN], "normal_partition": {"nodes": 200, "wait": "10m"}}


def outcome(scenario: dict) -> tuple[float, float]:
    """Its end as a share of the deadline, and the share of its work that was moved."""
    harvest = simulate(SCENARIO | scenario).result["harvest"]
    figures = harvest["deadlines"]["c"]
    moved_core_s = figures["normal_core_s"]
    return figures["end_s"] / figures["deadline_s"], moved_core_s / (moved_core_s + harvest["useful_core_s"])


def empty() -> None:
    """167 core-hours in 10 hours, on a cluster with no normal jobs."""
    for cores in (100, 18, 10, 5):
        end, moved = outcome({"platform": {"nodes": cores}})
        print(f"  {cores} cores: ends at {end:.0%}, moves {moved:.0%}; the least is {max(0, 1 - cores * 0.06):.0%}")


def busy() -> None:
    """The same among generated normal jobs on 32 cores, over five seeds, with and without leave to move work."""
    for may_move in (True, False):
        cluster = {"platform": {"nodes": 32}, "generator": BUSY, "workload": {"length": "1d"}}
        runs = [outcome(cluster | {"seed": seed, "campaign": [CAMPAIGN | {"fallback": may_move}]}) for seed in range(5)]
        ends, moved = zip(*runs, strict=True)
        print(
            f"  fallback {may_move}: {sum(end <= 1 for end in ends)} on time,"
            f" ends at {min(ends):.0%} to {max(ends):.0%}, moves {statistics.mean(moved):.1%} on average"
        )


def slurm() -> None:
    """160 tasks of 4 s in 100 s, on 32 idle cores, and on 4 with leave to move work."""
    if "SLURM_TESTBED_DIR" not in os.environ:
        print("  needs the Slurm test bed")
        return
    for cores, more in ((32, []), (4, ["--on", "big:slots=4", "--fallback", "normal"])):
        with scratch():
            fallow("cluster", "add", "big", "--kind", "slurm", "--set", "cycle=2s")
            fallow("cluster", "add", "normal", "--partition", "main", "--allow-non-preemptible", "--set", "cycle=2s")
            task = "sleep 4; echo $SLURM_JOB_PARTITION >>partitions"
            flags = ["--range", "1-160", "--cluster", "big", "--deadline", "100s", *more]
            took_s = wall_s(lambda task=task, flags=flags: fallow("run", task, *flags))
            moved = Path("partitions").read_text().count("main") / 160
        print(f"  {cores} cores: ends at {took_s:.0f}%, moves {moved:.0%}; the least is {max(0, 1 - cores / 6.4):.0%}")


if __name__ == "__main__":
    main([empty, busy, slurm])
