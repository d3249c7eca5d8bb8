"""`fallow driver run`, with a calendar that a file shifts and a log of the driver's vital signs.

Usage: watched_driver.py OFFSET_FILE VITALS_FILE. The machine's own clock is never touched.
"""

import json
import sys
import time
from pathlib import Path

import psutil

from fallow.cli.main import main
from fallow.live.driver import Driver

PERIOD_S = 10.0


def shift_the_calendar(offset_file: Path) -> None:
    true_time = time.time
    time.time = lambda: true_time() + float(offset_file.read_text())


def log_vitals(path: Path) -> None:
    """A line for each period. Processor time, since wall time would mostly measure the machine's other work."""
    step, process = Driver.step, psutil.Process()
    steps, step_cpu_s, since_s, cpu_then_s = 0, 0.0, time.monotonic(), time.process_time()

    def timed_step(driver: Driver, *, is_rung: bool = False) -> None:
        nonlocal steps, step_cpu_s, since_s, cpu_then_s
        before_s = time.thread_time()
        step(driver, is_rung=is_rung)
        steps, step_cpu_s = steps + 1, step_cpu_s + time.thread_time() - before_s
        if (length_s := time.monotonic() - since_s) >= PERIOD_S:
            vitals = {
                "memory_mb": process.memory_info().rss / 1e6,
                "descriptors": process.num_fds(),
                "threads": process.num_threads(),
                "step_ms": 1000 * step_cpu_s / steps,
                "cpu_ms_per_s": 1000 * (time.process_time() - cpu_then_s) / length_s,
            }
            with path.open("a") as file:
                print(json.dumps(vitals), file=file)
            steps, step_cpu_s, since_s, cpu_then_s = 0, 0.0, time.monotonic(), time.process_time()

    Driver.step = timed_step


if __name__ == "__main__":
    shift_the_calendar(Path(sys.argv[1]))
    log_vitals(Path(sys.argv[2]))
    sys.argv[1:] = ["driver", "run"]
    main()
