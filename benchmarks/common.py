"""What the campaign benchmarks share: a scratch state folder, and timed commands."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

FALLOW = [sys.executable, "-m", "fallow"]


@contextmanager
def scratch() -> Iterator[Path]:
    """A working folder, with a state folder of its own."""
    before = os.getcwd()
    with tempfile.TemporaryDirectory(prefix="fallow-benchmark-") as folder:
        os.environ.update(FALLOW_HOME=f"{folder}/home", FALLOW_LOGIN_NODE="no")
        os.chdir(folder)
        try:
            yield Path(folder)
        finally:
            os.chdir(before)


def output_of(*command: object) -> str:
    done = subprocess.run([*map(str, command)], stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(f"{command} failed:\n{done.stdout}{done.stderr}")
    return done.stdout


def fallow(*arguments: object) -> Any:
    return json.loads(output_of(*FALLOW, *arguments, "--json"))


def wall_s(work: Callable[[], object]) -> float:
    started_s = time.monotonic()
    work()
    return time.monotonic() - started_s


def until(condition: Callable[[], object], most_s: float = 300) -> None:
    deadline_s = time.monotonic() + most_s
    while not condition():
        if time.monotonic() > deadline_s:
            raise SystemExit("gave up waiting")
        time.sleep(0.1)


def main(cases: list[Callable[[], None]]) -> None:
    """Run the cases that the command line names, or all."""
    for case in cases:
        if not sys.argv[1:] or case.__name__ in sys.argv[1:]:
            print(f"{case.__name__}: {case.__doc__}", flush=True)
            case()
