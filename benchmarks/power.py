"""Shutdown on the archive's logs: what `auto` saves and costs, and how fast each policy simulates.

usage: power.py [targets] [others] [speed]
"""

import sys
from pathlib import Path

from common import FALLOW, main
from fallow.model.power import TAURUS
from fallow.simulation import simulate
from yardstick import cost_of, yardstick_s

TRACES = Path(__file__).resolve().parents[2] / "shared" / "data" / "traces"
KTH, SDSC = TRACES / "KTH-SP2-1996-2.1-cln.swf.gz", TRACES / "SDSC-SP2-1998-4.2-cln.swf.gz"
_ROW = "{:<28} {:<14} {:>6} {:>9} {:>14} {:>10} {:>9}"


def compare(label: str, log: Path, settings: dict[str, object]) -> None:
    """The bound is the saving if every second that a node idles under plain EASY were spent off, at no cost."""
    results = {
        name: simulate(log, settings | {"power.policy": name}).result for name in ("none", "opportunistic", "auto")
    }
    easy = results.pop("none")
    bound_j = easy["energy"]["node_s"]["idle"] * (TAURUS.idle_w - TAURUS.off_w)
    for name, result in results.items():
        energy = result["energy"]
        row = (
            f"{bound_j / easy['energy']['joules']:.1%}",
            f"{(easy['energy']['joules'] - energy['joules']) / bound_j:.1%}",
            f"{energy['jobs_waiting_for_boot'] / result['jobs']:.1%}",
            f"{result['mean_wait_s'] / easy['mean_wait_s'] - 1:+.1%}",
            f"{energy['switches']:,}",
        )
        print(_ROW.format(label, name, *row), flush=True)


def header() -> None:
    print(_ROW.format("log", "policy", "bound", "of bound", "wait for boot", "mean wait", "switches"))


def targets() -> None:
    """KTH-SP2 and SDSC-SP2, whole."""
    header()
    compare("KTH-SP2", KTH, {})
    compare("SDSC-SP2", SDSC, {})


def others() -> None:
    """Other logs, and nodes of several cores, with the same settings."""
    header()
    hpc2n, curie = TRACES / "HPC2N-2002-2.2-cln.swf.gz", TRACES / "CEA-Curie-2011-2.1-cln.swf.gz"
    for label, log, cores, start, length in (
        ("KTH-SP2, 4 cores, 90 days", KTH, 4, "100d", "90d"),
        ("HPC2N, 1 core, 120 days", hpc2n, 1, "700d", "120d"),
        ("HPC2N, 2 cores, 120 days", hpc2n, 2, "500d", "120d"),
        ("Curie, 16 cores, 10 days", curie, 16, "150d", "10d"),
    ):
        compare(label, log, {"platform.cores_per_node": cores, "workload.from": start, "workload.length": length})
    compare("NASA iPSC", TRACES / "NASA-iPSC-1993-3.1-cln.swf.gz", {})
    compare("Lublin's model", TRACES / "lublin_256.swf.gz", {})


def speed() -> None:
    """All of KTH-SP2, as a whole command, in yardsticks."""
    unit_s = yardstick_s()
    for words in (
        "policy=none",
        "policy=opportunistic",
        "policy=proportional",
        "policy=inertial",
        "policy=inertial period=60s idle=0s growth=2n future_switches=true",
        "policy=budget energy=2300kWh from=100d length=7d",
        "policy=budget energy=110MWh length=333d",
        "policy=auto",
    ):
        options = [f"--set=power.{word}" for word in words.split()]
        print(f"{cost_of([*FALLOW, 'simulate', str(KTH), *options]).cpu_s / unit_s:5.1f}  {words}", flush=True)


if __name__ == "__main__":
    if not KTH.exists():
        sys.exit(f"{TRACES} lacks the logs of the Parallel Workloads Archive")
    main([targets, others, speed])
