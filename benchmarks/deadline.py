"""How closely real programs end at their deadlines: `taskset -c 0 python benchmarks/deadline.py [CASE]...`.

It needs blastp and xz, and for the cgroup's figures the right to make one. Every run is timed from outside.
"""

import json
import os
import random
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path

from common import FALLOW, main, output_of, scratch, wall_s
from fallow.api.reproducing.park import DeadlineJob, batch_errors

DEADLINE_S = 60
HEAT = [sys.executable, str(Path(__file__).resolve().parents[1] / "examples/deadline/heat.py")]
HEAT_SENSOR = ["--progress-regex", r"step (\d+) of (\d+)"]
QUERIES = 600
# Each takes about a sixth of its deadline, so that the three fit on one core beside a hog.
PROGRAMS = {
    "blastp": (
        ["--progress-regex", "^# Query:", "--total", str(QUERIES)],
        ["blastp", "-query", "queries.fasta", "-db", "proteins", "-outfmt", "7"],
    ),
    "xz": (["--progress-input", "words.txt"], ["xz", "-6", "-T1", "--stdout", "words.txt"]),
    "heat": (HEAT_SENSOR, [*HEAT, "30"]),
}
ACTUATORS = {"cgroup": [], "signals": ["--actuator", "signals"]}
HOG = ["sh", "-c", "while :; do :; done"]
DISK_WRITER = ["sh", "-c", "while :; do dd if=/dev/zero of=ballast bs=1M count=64 conv=fsync status=none; done"]
# Logs the CPU time of each of its equal steps.
BEST_EFFORT = """import sys, time
for _ in range(int(sys.argv[1])):
    before_s = time.process_time()
    sum(number * number for number in range(200_000))
    with open("best-effort.log", "a") as log:
        print(time.process_time() - before_s, file=log)
"""
BEST_EFFORT_STEPS = 800
# Each round begins with these jobs: the sweeps of heat.py, and a deadline.
ROUNDS = [[(36, 45), (30, 60)], [(24, 60), (40, 50)]]


def make_inputs() -> None:
    draw = random.Random(1)
    for name, count in (("proteins", 30), ("queries", QUERIES)):
        sequences = ("".join(draw.choices("ACDEFGHIKLMNPQRSTVWY", k=draw.randint(100, 500))) for _ in range(count))
        Path(f"{name}.fasta").write_text("".join(f">{name}{at}\n{it}\n" for at, it in enumerate(sequences)))
    output_of("makeblastdb", "-in", "proteins.fasta", "-dbtype", "prot", "-out", "proteins")
    words = ["".join(draw.choices("etaoinshrdlu", k=draw.randint(2, 9))) for _ in range(20_000)]
    Path("words.txt").write_text(" ".join(draw.choices(words, k=900_000)))


def paced(flags: Sequence[str], command: Sequence[str], deadline_s: float) -> dict:
    started_s = time.monotonic()
    arguments = [*FALLOW, "deadline", "--json", "--in", f"{deadline_s}s", *flags, "--", *command]
    done = subprocess.run(arguments, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, check=True)
    error = (time.monotonic() - started_s - deadline_s) / deadline_s
    return json.loads(done.stderr.splitlines()[-1]) | {"error": error}


@contextmanager
def running(command: Sequence[str]) -> Iterator[None]:
    process = subprocess.Popen(command, process_group=0)
    try:
        yield
    finally:
        os.killpg(process.pid, 9)
        process.wait()


def side_by_side(disturbance: Sequence[str] | None) -> None:
    with scratch():
        make_inputs()
        for actuator in ACTUATORS.values():
            with ExitStack() as stack, ThreadPoolExecutor() as pool:
                jobs = [pool.submit(paced, actuator + flags, it, DEADLINE_S) for flags, it in PROGRAMS.values()]
                if disturbance:
                    time.sleep(DEADLINE_S / 2)
                    stack.enter_context(running(disturbance))
            runs = [job.result() for job in jobs]
            each = (
                f"{name} {run['error']:+.2%} ({run['cpu_s']:.0f} s)" for name, run in zip(PROGRAMS, runs, strict=True)
            )
            print(
                f"  {runs[0]['actuator']}: mean error {mean_error(runs):.2%}; {', '.join(each)};"
                f" fallow's CPU at most {max(run['own_cpu_s'] for run in runs) / DEADLINE_S:.2%} of a core",
                flush=True,
            )


def mean_error(runs: Sequence[dict]) -> float:
    return statistics.mean(abs(run["error"]) for run in runs)


def undisturbed() -> None:
    """The three programs side by side, each with a minute. In brackets, its CPU time."""
    side_by_side(None)


def hog() -> None:
    """The same, and a busy loop starts after 30 s."""
    side_by_side(HOG)


def disk() -> None:
    """The same, and a disk writer starts after 30 s."""
    side_by_side(DISK_WRITER)


def best_effort_done() -> tuple[int, float]:
    steps_cpu_s = [float(word) for word in Path("best-effort.log").read_text().split()]
    Path("best-effort.log").unlink()
    return len(steps_cpu_s), sum(steps_cpu_s)


def mixed() -> None:
    """Two rounds of a minute, each with two deadline jobs, among best-effort jobs that never run out."""
    span_s = DEADLINE_S * len(ROUNDS)
    with scratch():
        Path("best_effort.py").write_text(BEST_EFFORT)
        job = [sys.executable, "best_effort.py", str(BEST_EFFORT_STEPS)]
        output_of(
            *FALLOW, "submit", f"{' '.join(job)} {{}}", "--range", "1-1000", "--name", "rest", "--cluster", "local"
        )
        try:
            while not Path("best-effort.log").exists():
                time.sleep(0.1)
            best_effort_done()
            started_s, runs = time.monotonic(), []
            with ThreadPoolExecutor() as pool:
                for number, jobs in enumerate(ROUNDS, 1):
                    runs += [pool.submit(paced, HEAT_SENSOR, [*HEAT, str(sweeps)], due_s) for sweeps, due_s in jobs]
                    time.sleep(started_s + number * DEADLINE_S - time.monotonic())
                steps, cpu_s = best_effort_done()
        finally:
            output_of(*FALLOW, "cancel", "rest")
        time.sleep(3)
        Path("best-effort.log").unlink(missing_ok=True)
        # In batch the core runs one job at a time, so the order changes who is late but not what gets done.
        started_s = time.monotonic()
        lengths_s = [[wall_s(lambda it=sweeps: output_of(*HEAT, it)) for sweeps, _ in jobs] for jobs in ROUNDS]
        with running(["sh", "-c", 'while :; do "$@"; done', "sh", *job]):
            time.sleep(started_s + span_s - time.monotonic())
            batch_steps, batch_cpu_s = best_effort_done()
    errors, job_s = [], BEST_EFFORT_STEPS * batch_cpu_s / batch_steps
    for jobs, round_s in zip(ROUNDS, lengths_s, strict=True):
        queue = [DeadlineJob(length_s, due_s) for length_s, (_, due_s) in zip(round_s, jobs, strict=True)]
        errors.append(batch_errors(queue, round((DEADLINE_S - sum(round_s)) / job_s), job_s, cores=1))
    results = [run.result() for run in runs]
    best, at_random = (statistics.mean(map(pick, errors)) for pick in (min, statistics.mean))
    print(f"  mean error: paced {mean_error(results):.2%}, best batch order {best:.1%}, random order {at_random:.1%}")
    # The deadline jobs are the same work both times, so they show how the processor's own speed has drifted.
    drift = sum(run["cpu_s"] for run in results) / sum(map(sum, lengths_s))
    print(
        f"  best effort over batch: {steps / batch_steps:.1%} of the steps, {cpu_s / batch_cpu_s:.1%} of the CPU time"
    )
    all_cpu = (cpu_s + sum(run["cpu_s"] for run in results)) / (batch_cpu_s + sum(map(sum, lengths_s)))
    print(f"  all jobs together: {all_cpu:.1%} of the CPU time; the deadline jobs took {drift:.2f} times as much")


if __name__ == "__main__":
    main([undisturbed, hog, disk, mixed])
