"""Small workloads, and ways to run them."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from fallow import InputError
from fallow.simulation import simulate

SHARED = Path(__file__).resolve().parents[3] / "shared" / "data"


def shared_file(name: str) -> Path:
    if not os.access(SHARED / name, os.R_OK):
        pytest.skip(f"../shared/data/{name} is other people's data, and is absent or unreadable here")
    return SHARED / name


def write(name: str, text: str) -> str:
    Path(name).write_text(text, encoding="utf-8")
    return name


def swf(cores: int, *jobs: tuple, name: str = "log.swf") -> str:
    """Each job is its submission, cores, run time, requested time and, if wanted, queue. Ids count from 1."""
    lines = [
        f"{number} {submit} -1 {run} {width} -1 -1 {width} {requested} -1 1 -1 -1 -1 {[*queue, -1][0]} -1 -1 -1\n"
        for number, (submit, width, run, requested, *queue) in enumerate(jobs, start=1)
    ]
    return write(name, f"; MaxProcs: {cores}\n" + "".join(lines))


def starts(source, settings=None) -> list[float]:
    """The last start of each job, in the order of their ids."""
    runs = [run for run in simulate(source, settings).schedule.runs if not run.lost_attempt]
    return [run.start_s for run in sorted(runs, key=lambda run: int(run.job.id))]


def refusal(source, settings=None) -> str:
    with pytest.raises(InputError) as caught:
        simulate(source, settings)
    return str(caught.value)


def fallow(*arguments, **options) -> subprocess.CompletedProcess[str]:
    done = subprocess.run(
        [sys.executable, "-m", "fallow", *map(str, arguments)], capture_output=True, text=True, **options
    )
    assert "Traceback" not in done.stderr
    return done
