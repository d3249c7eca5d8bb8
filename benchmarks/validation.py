"""The simulator against real runs and real logs.

testbeds/run-tests --only slurm python benchmarks/validation.py slurm programs    as root; 40 and 15 minutes
testbeds/run-tests --only oar python benchmarks/validation.py oar                 as root; 45 minutes
python benchmarks/validation.py recorded                                          the runs of docs/figures.md
TRACES=DIR python benchmarks/validation.py logs
"""

import os
import shutil
from pathlib import Path

from common import FALLOW, fallow, main, output_of, scratch

RECORDED = Path(__file__).resolve().parents[1] / "tests" / "validation" / "recorded"
# The test beds' cores are pretend ones, so these compete for a lock: a server that takes one request at a time.
PROGRAMS = [
    f"for i in $(seq 12); do flock lock sleep {held}; sleep {free}; done" for held, free in ((0.3, 0.3), (0.1, 0.7))
]
# What the simulator does with no fit.
UNFITTED = [
    "--scheduler",
    "easy",
    *(f"--set=delays.{it}=0s" for it in ("submission", "start", "cleanup", "preemption")),
]
UNFITTED += ["--set=harvest.behind_queue=false", "--set=harvest.start_delay=0s"]


def _play(kind: str, *options: str) -> None:
    with scratch():
        fallow("cluster", "add", "bed", "--kind", kind, "--set", "cycle=5s")
        print(output_of(*FALLOW, "validate", "--cluster", "bed", "--yes", *options), flush=True)


def slurm() -> None:
    """four workloads and a campaign, each twice"""
    _play("slurm", "--task", "5s")


def oar() -> None:
    """the same on OAR"""
    _play("oar", "--task", "5s")


def programs() -> None:
    """jobs that slow each other down, under both job models"""
    laws = "jobs=20", "cores=2^uniform(0, 2)"
    _play("slurm", "--nodes", "1", *(f"--set=generator.{it}" for it in laws), *(f"--program={it}" for it in PROGRAMS))


def recorded() -> None:
    """the fit and the comparison on the stored runs, and the same with no fit"""
    for source in sorted(RECORDED.iterdir()):
        with scratch():
            print(f"{source.name}:\n{output_of(*FALLOW, 'validate', shutil.copytree(source, 'runs'))}", flush=True)
            if source.name != "programs":
                print(f"With no fit: {output_of(*FALLOW, 'validate', 'runs', *UNFITTED).splitlines()[-1]}\n")


def logs() -> None:
    """simulated waits against recorded ones"""
    for name in ("KTH-SP2-1996-2.1-cln", "SDSC-SP2-1998-4.2-cln"):
        log = Path(os.environ["TRACES"], f"{name}.swf.gz").resolve()
        with scratch():
            print(f"{name}:\n{output_of(*FALLOW, 'validate', log)}", flush=True)


if __name__ == "__main__":
    main([slurm, oar, programs, recorded, logs])
