"""Half an hour of faults on the Slurm and OAR test beds. It fails if anything is lost, redone, left behind or grows.

Usage, as root: testbeds/run-tests python benchmarks/soak.py [MINUTES [SEED]]

Two state folders share both clusters and meet the same preemptions, outages and jumps of the clock. One's driver is
killed again and again. The other's lives throughout, so that a leak has time to show.
"""

import contextlib
import itertools
import json
import os
import random
import statistics
import subprocess
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil

import fallow
from common import output_of, scratch
from fallow.store import lease
from fallow.store.home import Home

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "tests"))

from support import oar
from support.user import User, operator, slurm

# Each start leaves a line, which fallow cannot take back.
START = 'echo $FALLOW_TASK >>"starts/$FALLOW_CAMPAIGN"'
BOTH = ("--cluster", "big", "--cluster", "old")
# By kind: the number of tasks, what each does before it prints its number, and the options.
CAMPAIGNS = {
    "short": (300, "sleep $(({} % 2)).5", ("--cluster", "big", "--slots", 4)),
    "wide": (36, "sleep 12; head -c 5000 /dev/zero >&2", ("--cluster", "old", "--cores", 2, "--slots", 3)),
    "flaky": (
        120,
        'sleep 3; [ $(({} % 10)) != 0 ] || ! mkdir "tried/$FALLOW_CAMPAIGN-$FALLOW_TASK" 2>/dev/null || exit 1',
        (*BOTH, "--retries", 1, "--slots", 4),
    ),
}
# It outlasts the faults, so that the driver always has work.
LONG_SLOTS, LONG_TASK_S = 8, 20
FLOW_WIDTH = 48
FLOW = """
[[task]]
name = "make"
range = "1-{width}"
run = '{start}; sleep 4; echo {{}} >{{output}}'
outputs = ["{name}/made/{{}}"]
keep = true

[[task]]
name = "double"
range = "1-{width}"
run = 'sleep 4; echo $((2 * $(cat {{input}}))) >{{output}}'
inputs = ["{name}/made/{{}}"]
outputs = ["{name}/doubled/{{}}"]

[[task]]
name = "gather"
run = 'sort -n {{inputs}} >{{output}}'
inputs = ["{name}/doubled/*"]
outputs = ["{name}/all"]
"""
JUMPS_S = (90, 3600, 86_400, 400 * 86_400)
# How a quarter's samples are summed up, and how many times the second quarter's figure the last one's may be.
# A poll under way holds descriptors and threads, so it is their floor that a leak would raise.
FLAT = {
    "memory_mb": (statistics.median, 1.1),
    "descriptors": (min, 1),
    "threads": (min, 1),
    "step_ms": (statistics.median, 1.5),
    "cpu_ms_per_s": (statistics.median, 1.5),
}
SAMPLE_S, MOST_WINDING_DOWN_S = 5, 900


class Researcher:
    """One state folder, its driver, and a steady stream of campaigns and workflows."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir(mode=0o755)
        self.user = user = User(folder)
        self.label, self.faults = folder.name, []
        self.offset_file, self.vitals_file, self.scratch = folder / "offset", folder / "vitals", folder / "scratch"
        for made in (user.folder / "starts", user.folder / "tried", self.scratch):
            made.mkdir()
        self.shift_clock(0)
        for name, kind, cycle in (("big", "slurm", "5s"), ("old", "oar", "15s")):
            settings = ("--set", f"cycle={cycle}", "--set", f"scratch={self.scratch}")
            user.fallow("cluster", "add", name, "--kind", kind, *settings)
        self.current: dict[str, str] = {}  # by kind
        self.names: list[str] = []
        # By campaign and task: how many starts the campaign had made when that task was first seen done.
        self.seen_done: dict[str, dict[int, int]] = {}
        self.driver: subprocess.Popen[bytes] | None = None
        self.has_driver = threading.Lock()  # without one, a submission would start its own

    def begin(self, length_s: float) -> None:
        count = round(1.2 * length_s * LONG_SLOTS / LONG_TASK_S)
        work = f"[ -e hurry ] || sleep {LONG_TASK_S}"
        self._submit("long", count, work, (*BOTH, "--slots", LONG_SLOTS, "--driver", "tick", "--stdout", "long/{}"))
        self.start_driver()

    def start_driver(self) -> None:
        command = [sys.executable, Path(__file__).with_name("watched_driver.py"), self.offset_file, self.vitals_file]
        self.driver = subprocess.Popen(command, env=self.user.env, cwd="/")
        while lease.holder(Home(self.user.home, self.user.home)) is None and self.driver.poll() is None:
            time.sleep(0.5)

    def shift_clock(self, offset_s: float) -> None:
        draft = self.offset_file.with_suffix(".new")
        draft.write_text(str(offset_s))
        draft.replace(self.offset_file)

    def _name_next(self, kind: str) -> str:
        self.current[kind] = f"{kind}-{len(self.names)}"
        self.names.append(self.current[kind])
        return self.current[kind]

    def _submit(self, kind: str, count: int, work: str, options: tuple[object, ...]) -> None:
        command = f"{START}; {work}; echo {{}}"
        self.user.fallow("submit", command, "--range", f"1-{count}", "--name", self._name_next(kind), *options)

    def _submit_flow(self) -> None:
        name = self._name_next("flow")
        (self.user.folder / f"{name}.toml").write_text(FLOW.format(name=name, width=FLOW_WIDTH, start=START))
        self.user.fallow("flow", "submit", f"{name}.toml", "--name", name, "--cluster", "big", "--slots", 6)

    def look(self, *, submits: bool) -> bool:
        """Note what is done, follow each campaign that has ended with another, and say whether all have ended."""
        os.environ["FALLOW_HOME"] = str(self.user.home)
        for kind, name in list(self.current.items()):
            has_ended = fallow.status(name).has_ended
            done = [task.id for task in fallow.tasks(name, "done")]
            starts = len(self.user.lines(f"starts/{name}"))
            self.seen_done[name] = dict.fromkeys(done, starts) | self.seen_done.get(name, {})
            if has_ended:
                del self.current[kind]
        if submits and {*CAMPAIGNS, "flow"} - self.current.keys():
            with self.has_driver:
                for kind in [it for it in CAMPAIGNS if it not in self.current]:
                    self._submit(kind, *CAMPAIGNS[kind])
                if "flow" not in self.current:
                    self._submit_flow()
        return not self.current

    def check_results(self, totals: Counter[str]) -> Iterator[str]:
        os.environ["FALLOW_HOME"] = str(self.user.home)
        for name in self.names:
            status, attempts = fallow.status(name), list(fallow.attempts(name))
            totals.update(it.outcome for it in attempts)
            totals["workflows" if name.startswith("flow") else "campaigns"] += 1
            if status.state != "done" or status.tasks.done != status.tasks.total:
                yield f"{name} is {status.state}: {status.tasks} {status.why} {status.notices} {status.failures}"
                continue
            starts = [int(line) for line in self.user.lines(f"starts/{name}")]
            results, seen = Counter(it.task for it in attempts if it.outcome == "done"), self.seen_done[name]
            if odd := [task for task in set(starts) if results[task] != 1]:
                yield f"tasks {odd} of {name} do not have exactly one result"
            if redone := [task for position, task in enumerate(starts) if position >= seen[task]]:
                yield f"tasks {redone} of {name} started after their result was recorded"
            if name.startswith("flow"):
                got, expected = self.user.lines(f"{name}/all"), range(2, 2 * FLOW_WIDTH + 1, 2)
            else:
                got, expected = b"".join(fallow.logs(name)).decode().split(), range(1, status.tasks.total + 1)
            if got != [str(number) for number in expected]:
                yield f"the output of {name} is wrong"

    def processes(self) -> list[psutil.Process]:
        """OAR passes no environment to a job, so its command line has to tell."""
        found = set(self.user.processes())
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error):
                if f"{self.user.home}/" in " ".join(process.cmdline()):
                    found.add(process)
        return list(found)

    def check_leftovers(self) -> Iterator[str]:
        home = self.user.home
        yield from (f"{process} is left" for process in self.processes())
        litter = [*home.glob("work/bundles/*"), *home.glob("requests/*"), *self.scratch.iterdir()]
        litter += [*home.rglob(".*"), *self.user.folder.rglob(".*")]
        for pattern in ("driver/epoch.*", "driver/journal.*", *(f"campaigns/{it}/status.*" for it in self.names)):
            litter += sorted(home.glob(pattern))[1:]
        yield from (f"{path} is left" for path in litter)
        if "Traceback" in (log := (home / "driver" / "log").read_text()):
            yield f"a driver failed: {log[log.index('Traceback') :][:2000]}"

    def check_flatness(self) -> Iterator[str]:
        samples = [json.loads(line) for line in self.vitals_file.read_text().splitlines()]
        cuts = [len(samples) * number // 4 for number in range(5)]
        for sign, (summary, times) in FLAT.items():
            quarters = [summary(it[sign] for it in samples[a:b]) for a, b in itertools.pairwise(cuts)]
            print(f"  {sign} by quarter: {', '.join(f'{it:.3g}' for it in quarters)}")
            if quarters[3] > times * quarters[1]:
                yield f"{sign} grows"


class Faults:
    """Each kind comes at random times, from a seeded stream of its own."""

    def __init__(self, seed: int, steady: Researcher, mortal: Researcher) -> None:
        self.counts: Counter[str] = Counter()
        self.over = threading.Event()
        self._seed, self._steady, self._mortal = seed, steady, mortal
        self._began_s = time.monotonic()
        self._up = {"slurm": threading.Lock(), "oar": threading.Lock()}
        self.mean_gaps_s = {
            self.slurm_preemption: 30,
            self.oar_preemption: 60,
            self.driver_kill: 45,
            self.slurm_outage: 240,
            self.oar_outage: 240,
            self.clock_jump: 90,
        }

    def repeat(self, fault: Callable[[random.Random], str]) -> None:
        draw = random.Random(f"{self._seed} {fault.__name__}")
        while not self.over.wait(self.mean_gaps_s[fault] * draw.uniform(0.2, 1.8)):
            what = fault(draw)
            self.counts[fault.__name__] += 1
            print(f"  {time.monotonic() - self._began_s:5.0f} s  {what}", file=sys.stderr, flush=True)

    def slurm_preemption(self, draw: random.Random) -> str:
        nodes, length_s = draw.randint(2, 4), draw.randint(5, 20)
        with self._up["slurm"]:
            job = ("-p", "main", "-N", nodes, "--exclusive", "-t", 1, "--wrap", f"sleep {length_s}")
            output_of("sbatch", "-o", "/dev/null", *job)
        return f"a normal job takes {nodes} nodes of Slurm for {length_s} s"

    def oar_preemption(self, draw: random.Random) -> str:
        nodes, length_s = draw.randint(2, 4), draw.randint(5, 20)
        with self._up["oar"]:
            job = ("-l", f"/network_address={nodes},walltime=0:02:00", f"sleep {length_s}")
            output_of("oarsub", "-d", "/tmp", "-O", "/dev/null", "-E", "/dev/null", *job)
        return f"a normal job takes {nodes} nodes of OAR for {length_s} s"

    def driver_kill(self, draw: random.Random) -> str:
        mortal, away_s = self._mortal, draw.choice([0, 0, 3, 30])
        with mortal.has_driver:
            if mortal.driver.poll() is not None:
                mortal.faults.append(f"a driver ended by itself, with status {mortal.driver.returncode}")
            mortal.driver.kill()
            mortal.driver.wait()
            self.over.wait(away_s)
            mortal.start_driver()
        return f"the driver was killed, and away for {away_s} s"

    def slurm_outage(self, draw: random.Random) -> str:
        return self._outage("slurm", operator, draw.choice([("stop", "start"), ("freeze", "thaw")]), draw)

    def oar_outage(self, draw: random.Random) -> str:
        return self._outage("oar", oar.operator, draw.choice([("stop", "start"), ("stop db", "start db")]), draw)

    def _outage(self, which: str, ask: Callable[[str], None], requests: tuple[str, str], draw: random.Random) -> str:
        length_s = draw.randint(20, 80)
        with self._up[which]:
            ask(requests[0])
            self.over.wait(length_s)
            ask(requests[1])
        return f"{which} is back after `{requests[0]}` and {length_s} s"

    def clock_jump(self, draw: random.Random) -> str:
        offset_s = draw.choice([-1, 1]) * draw.choice(JUMPS_S)
        for researcher in (self._steady, self._mortal):
            researcher.shift_clock(offset_s)
        return f"the drivers' clock is off by {offset_s:+} s"


def jobs_left() -> list[str]:
    return slurm("squeue", "-h", "--me", "-o", "%j:%T").split() + [f"{it['name']}:{it['state']}" for it in oar.jobs()]


def soak(steady: Researcher, mortal: Researcher, length_s: float, seed: int) -> list[str]:
    """Returns what went wrong."""
    both = steady, mortal
    for researcher in both:
        researcher.begin(length_s)
    faults, end_s = Faults(seed, steady, mortal), time.monotonic() + length_s
    with ThreadPoolExecutor(len(faults.mean_gaps_s)) as pool:
        streams = [pool.submit(faults.repeat, fault) for fault in faults.mean_gaps_s]
        try:
            while time.monotonic() < end_s and not any(stream.done() for stream in streams):
                for researcher in both:
                    researcher.look(submits=True)
                time.sleep(SAMPLE_S)
        finally:
            faults.over.set()
    for stream in streams:
        stream.result()
    print(f"  {', '.join(f'{kind} {count}' for kind, count in sorted(faults.counts.items()))}")
    wrong = [*steady.check_flatness(), *mortal.faults]
    wrong += [f"the {it.label} driver ended early" for it in both if it.driver.poll() is not None]

    end_s = time.monotonic() + MOST_WINDING_DOWN_S
    for researcher in both:
        (researcher.user.folder / "hurry").touch()
    while time.monotonic() < end_s:
        have_ended = [it.look(submits=False) and it.driver.poll() is not None for it in both]
        if all(have_ended):
            break
        time.sleep(SAMPLE_S)
    # The last normal job may still be on its way.
    end_s = time.monotonic() + 120
    while (jobs := jobs_left()) and time.monotonic() < end_s:
        time.sleep(SAMPLE_S)
    wrong += [f"job {job} is left" for job in jobs]
    for researcher in both:
        totals: Counter[str] = Counter()
        wrong += [f"{researcher.label}: {it}" for it in researcher.check_results(totals)]
        wrong += [f"{researcher.label}: {it}" for it in researcher.check_leftovers()]
        print(f"  {researcher.label}: {', '.join(f'{count} {what}' for what, count in totals.items())}")
        if not totals["preempted"]:
            wrong.append(f"{researcher.label}: no task was preempted, so this run shows too little")
    return wrong


def main(minutes: float = 30, seed: float = 1) -> None:
    sys.stdout.reconfigure(line_buffering=True)
    with scratch() as folder:
        folder.chmod(0o755)
        both = Researcher(folder / "steady"), Researcher(folder / "mortal")
        try:
            wrong = soak(*both, 60 * minutes, int(seed))
        finally:
            for researcher in both:
                researcher.user.clean_up()
        if wrong:
            for researcher in both:
                print((researcher.user.home / "driver" / "log").read_text(), file=sys.stderr)
            raise SystemExit("\n".join(f"FAILED: {it}" for it in wrong))
    print("  nothing was lost, redone or left behind, and nothing grew")


if __name__ == "__main__":
    main(*map(float, sys.argv[1:]))
