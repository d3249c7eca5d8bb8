"""What grows with time, with tasks and with nodes. Usage: python benchmarks/long_runs.py [CASE]..."""

import itertools
import os
import random
import statistics
import subprocess
import sys
import time
from pathlib import Path

import psutil

from common import FALLOW, fallow, main, output_of, scratch
from fallow import cycles, status
from fallow.runner import records
from yardstick import cost_of, yardstick_s

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "tests"))

from support.bench import Bench
from support.month import DAY_S, LongDrive

# All else on disk is the campaign's own: its tasks, and a record of each attempt.
HISTORY = ("journal", "log", "epoch", "status", "bundles")
MOST_HISTORY_BYTES = 8_000_000
# The files of bundles come and go, so it is their floor that a leak would raise.
HIGHEST_FLOOR_OF_FILES = 25
LOAD_THE_STATE = """
import psutil, time
from fallow.live.ledger import Home, Ledger
ledger = Ledger(Home.find(), 0)
print(time.process_time(), psutil.Process().memory_info().rss)
"""


def _month(cron_s: float | None) -> None:
    # No machine crashes here, and syncing would take most of the time.
    records.sync = lambda descriptor: None
    with scratch() as folder:
        drive = LongDrive(folder / "home", cron_s)
        for days in (1, 6, 7, 8, 8):
            files, most_bytes = [], 0
            for _ in range(24 * days):
                drive.run_for(DAY_S / 24)
                counts, sizes = drive.on_disk()
                files.append(counts.total())
                most_bytes = max(most_bytes, sum(sizes[kind] for kind in HISTORY))
            print(
                f"  day {drive.bench.world.now_s // DAY_S:2.0f}: {min(files)} to {max(files)} files, at most "
                f"{most_bytes / 1e6:.1f} MB of history, with {len(cycles('c')):,} cycles; {drive.bench.epoch:,} "
                f"drivers, {status('c').tasks.done:,} tasks, {sizes['results'] / 1e6:.1f} MB of results",
                flush=True,
            )
            if most_bytes > MOST_HISTORY_BYTES or min(files) > HIGHEST_FLOOR_OF_FILES:
                raise SystemExit(f"FAILED: the history is not bounded: {counts}, {sizes}")


def month() -> None:
    """30 days of cycles of 30 s on a pretend cluster, with preemptions, outages and driver kills"""
    _month(None)


def month_from_cron() -> None:
    """the same under `fallow tick` every 10 minutes"""
    _month(600)


def million() -> None:
    """1,000,000 empty tasks to the end on this machine, and then the commands that read them"""
    count, parts = 1_000_000, 5
    with scratch() as folder:
        fallow("cluster", "set", "local", "polite=false")
        fallow("submit", "true {}", "--range", f"1-{count}", "--name", "c", "--cluster", "local")
        while not (now := status("c")).driver:
            time.sleep(0.1)
        driver, marks = psutil.Process(int(now.driver.split()[1])), []
        # The last mark comes a little early, since the driver leaves with the last task.
        for goal in (1000, *range(count // parts - 5000, count, count // parts)):
            while (done := status("c").tasks.done) < goal:
                time.sleep(0.5)
            marks.append((done, time.monotonic(), sum(driver.cpu_times()[:2])))
            runner_bytes = max(it.memory_info().rss for it in psutil.process_iter() if _is_runner(it, folder))
            for before, after in itertools.pairwise(marks[-2:]):
                tasks, wall_s, cpu_s = (b - a for a, b in zip(before, after, strict=True))
                print(
                    f"  at {done:>7,}: {tasks / wall_s:,.0f} a second; the driver has "
                    f"{driver.memory_info().rss / 1e6:.0f} MB and {driver.num_fds()} descriptors, and spends "
                    f"{1e6 * cpu_s / tasks:.0f} us a task; the runner has {runner_bytes / 1e6:.0f} MB",
                    flush=True,
                )
        if fallow("wait", "c")["tasks"]["done"] != count:
            raise SystemExit("FAILED: not every task is done")
        print(f"  the state has {_size_of(folder / 'home')}; a yardstick is {yardstick_s():.2f} s")
        readers = ["status c", f"logs c {count}", f"logs c {count}", "tasks c --state failed", "tasks c --json"]
        for command in (*readers, "results c"):
            cost = cost_of([*FALLOW, *command.split()])
            # Linux counts this process's own memory as its child's least.
            print(f"  {command}: {cost.cpu_s:.2f} s of CPU, at most {cost.peak_bytes / 1e6:.0f} MB", flush=True)
        print(f"  with the index, {_size_of(folder / 'home')}")
        listed = subprocess.run([*FALLOW, "results", "c"], capture_output=True, check=True).stdout
        if listed.count(b",done,0,1,") != count:
            raise SystemExit("FAILED: not every task has one attempt, and its result")


def _is_runner(process: psutil.Process, folder: Path) -> bool:
    try:
        return any(word.startswith(f"{folder}/") and word.endswith(".pyz") for word in process.cmdline())
    except psutil.Error:
        return False


def _size_of(folder: Path) -> str:
    sizes = [path.stat().st_size for path in folder.rglob("*") if path.is_file()]
    return f"{sum(sizes) / 1e6:.0f} MB in {len(sizes)} files"


def _cost_of_nodes(count: int, cores: int = 32, mean_task_s: float = 600.0) -> None:
    draw, step_s = random.Random(1), 5.0
    with scratch() as folder:
        bench = Bench(
            folder / "home",
            lambda order, node: (draw.uniform(0, 2 * mean_task_s), "done"),
            settings={"cycle": "30s", "max_jobs": 2 * count, "max_waiting_jobs": count, "bundle_time": "10h"},
            nodes=tuple(f"n{number}" for number in range(count)),
            cores=cores,
            max_time_s=DAY_S,
        )
        bench.submit("c", 4 * count * cores)
        while len(bench.world.running) < 0.95 * count * cores:
            bench.step(step_s)
        bench.run_for(60, step_s)
        steps_s, idle_steps_s, done = [], [], len(bench.world.succeeded)
        written_bytes = psutil.Process().io_counters().write_chars
        for _ in range(18):
            bench.world.advance(step_s)
            for times_s in (steps_s, idle_steps_s):
                before_s = time.process_time()
                bench.driver.step(is_rung=times_s is steps_s)
                times_s.append(time.process_time() - before_s)
            bench.world.finish_background()
        length_s, done = len(steps_s) * step_s, len(bench.world.succeeded) - done
        written_bytes = psutil.Process().io_counters().write_chars - written_bytes
        bench.driver.publish()
        load_s, load_bytes = map(float, output_of(sys.executable, "-c", LOAD_THE_STATE).split())
        snapshot_bytes = max(map(len, next((folder / "home").glob("driver/journal.*")).open("rb")))
    print(
        f"  {count:>6,} nodes, {done / length_s:.0f} tasks a second: a step takes {statistics.mean(steps_s):.3f} s "
        f"(at most {max(steps_s):.3f}), or {statistics.median(idle_steps_s):.3f} s with no news; it writes "
        f"{written_bytes / length_s / 1e3:,.0f} kB a second; a snapshot is {snapshot_bytes / 1e6:.1f} MB; "
        f"loading the state takes {load_s:.1f} s and {load_bytes / 1e6:.0f} MB",
        flush=True,
    )


def nodes() -> None:
    """the driver's processor time with a bundle on each pretend node of 32 cores, tasks of 10 minutes, steps of 5 s"""
    print(f"  a yardstick is {yardstick_s():.2f} s")
    for count in map(int, os.environ.get("NODES", "100 1000 10000").split()):
        _cost_of_nodes(count)


if __name__ == "__main__":
    main([month, month_from_cron, million, nodes])
