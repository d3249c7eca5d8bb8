"""The dashboard on a campaign of a million tasks: `python benchmarks/dashboard.py [pages|longest_first|watchers]`."""

import contextlib
import http.client
import json
import random
import statistics
import subprocess
import threading
import time
from collections.abc import Iterator
from typing import Any

import psutil
from msgspec.structs import replace

from common import FALLOW, fallow, main, output_of, scratch, until
from fallow.engine.ready import LotQueue
from fallow.store import campaigns, journal, lease
from fallow.store.home import Home
from fallow.store.results import ResultsWriter, open_results

TASKS, ENDED, CYCLES = 1_000_000, 800_000, 1400
CAMPAIGN = "/api/campaigns/c"
OVERVIEW = ["/api/campaigns", "/api/clusters"]
CLUSTER = ["/api/clusters", "/api/clusters/local/timeline", "/api/clusters/local/decisions?limit=8"]
PERIOD_S = 2.0  # as in web/static/main.js


def task_page(query: str = "") -> list[str]:
    return [CAMPAIGN, f"{CAMPAIGN}/details", f"{CAMPAIGN}/tasks?limit=25&hurry=true&{query}"]


PAGES = {
    "overview": OVERVIEW,
    "cluster": CLUSTER,
    "control loop": [CAMPAIGN, f"{CAMPAIGN}/details", f"{CAMPAIGN}/decisions"],
    "first tasks": task_page(),
    "last tasks": task_page(f"after={TASKS - 25}"),
    **{f"{state} tasks": task_page(f"state={state}") for state in ("done", "failed", "running", "waiting")},
    "search, found last": task_page(f"search=sample-{TASKS}.fasta"),
    "search, none found": task_page("search=absent"),
    "search, in every block but no row": task_page("search=1.fasta+2.fasta"),
    "a task and its log": [*task_page(), f"{CAMPAIGN}/tasks/{ENDED}", f"{CAMPAIGN}/tasks/{ENDED}/stdout?tail=200000"],
    "metrics": ["/metrics"],
}


class Window:
    """Asks what a page of the dashboard asks. A browser would do so from another machine."""

    def __init__(self, port: int, token: str, *, shares: bool) -> None:
        self._connection = http.client.HTTPConnection("127.0.0.1", port)
        self._headers = {"Authorization": f"Bearer {token}"} | ({"Cache-Control": "max-stale"} if shares else {})

    def load(self, paths: list[str]) -> tuple[float, bytes]:
        started_s = time.monotonic()
        for path in ["/api/events", *paths]:
            self._connection.request("GET", path, headers=self._headers)
            reply = self._connection.getresponse()
            body = reply.read()
            assert reply.status == 200, (path, body)
        return time.monotonic() - started_s, body


@contextlib.contextmanager
def served(command: str, *flags: str, ended: int = 0) -> Iterator[tuple[psutil.Process, int, str]]:
    with scratch():
        with open("samples.csv", "w") as table:
            sizes = random.Random(1)
            table.write("file,size\n")
            table.writelines(f"data/sample-{n}.fasta,{sizes.randint(1, 9999)}\n" for n in range(1, TASKS + 1))
        fallow("cluster", "set", "local", "polite=false")
        fallow("submit", command, "--table", "samples.csv", "--name", "c", "--cluster", "local", *flags)
        try:
            until(lambda: fallow("status", "c")["tasks"]["done"])
            if ended:
                fallow("pause", "c", "--now")
                until(lambda: lease.holder(Home.find()) is None)
                fast_forward(ended)
                fallow("resume", "c")
            with subprocess.Popen([*FALLOW, "serve", "--port", "0", "--json"], stdout=subprocess.PIPE) as server:
                try:
                    port = int(json.loads(server.stdout.readline())["url"].rpartition(":")[2])
                    yield psutil.Process(server.pid), port, output_of(*FALLOW, "token").strip()
                finally:
                    server.terminate()
        finally:
            fallow("cancel", "c")
            until(lambda: lease.holder(Home.find()) is None)


def fast_forward(ended: int) -> None:
    """Running them would take a quarter of an hour, so a real result and a real cycle are copied. One in 100 fails."""
    home = Home.find()
    folder, held = campaigns.folder_of(home, "c"), lease.Lease.acquire(home)
    own = campaigns.read_spec(folder).id
    _, reader = open_results(home, folder, own)
    with contextlib.closing(reader):
        done = next(record for _, record in reader.records_from() if record["outcome"] == "done")
    entries: dict[str, Any] = journal.load(home).entries
    state, results = entries[f"campaign/{own}"], ResultsWriter(folder, held.epoch, entries[f"results/{own}"])
    failed = LotQueue(own, True, [], entries)
    for task in range(state.next_fresh, ended + 1):
        if task % 100:
            results.add(done | {"task": task})
            state.done += 1
        else:
            results.add(done | {"task": task, "outcome": "failed", "exit_code": 1})
            failed.push((task, 0.0), in_front=False)
    state.failed, state.next_fresh = failed.count, ended + 1
    results.flush()
    cycle = entries["cycle/0"]
    entries |= {f"cycle/{n}": replace(cycle, time=cycle.time + n - CYCLES, reason=str(n)) for n in range(CYCLES)}
    journal.Journal(home, held.epoch, entries).save({})
    held.release()


def time_pages(port: int, token: str) -> None:
    window = Window(port, token, shares=False)
    until(lambda: fallow("status", "c")["tasks"]["running"])
    first_looks_s = []
    while True:
        took_s, body = window.load(task_page())
        first_looks_s.append(took_s)
        if json.loads(body)["indexed_share"] == 1:
            break
    print(
        f"  with no index: {len(first_looks_s)} looks in {sum(first_looks_s):.1f} s, slowest {max(first_looks_s):.3f} s"
    )
    for name, paths in PAGES.items():
        times_s = [window.load(paths)[0] for _ in range(7)]
        print(f"  {name}: median {statistics.median(times_s):.3f} s, slowest {max(times_s):.3f} s", flush=True)


def pages() -> None:
    """all of a page's requests, one after the other and unshared, while the last 200,000 tasks run"""
    with served("sleep 0.2; echo {file}", ended=ENDED) as (_, port, token):
        time_pages(port, token)


def longest_first() -> None:
    """the same at the start of a campaign with --size, whose journal lists every waiting task"""
    with served("sleep 0.2; echo {file}", "--size", "size") as (_, port, token):
        time_pages(port, token)


def watchers(count: int = 20, pairs: int = 12, span_s: float = PERIOD_S) -> None:
    """tasks a second with 20 dashboards open, against none, in alternating spans; the tasks take no time"""
    # Twelve different pages of tasks, so that sharing answers does not hide their cost.
    shown = [*[OVERVIEW] * 6, *[CLUSTER] * 2, *(task_page(f"after={n * TASKS // 12}") for n in range(12))]
    with served("echo {file}", ended=ENDED) as (server, port, token):
        home = Home.find()
        folder = campaigns.folder_of(home, "c")
        own = campaigns.read_spec(folder).id
        output_of(*FALLOW, "logs", "c", 1)

        def watch(number: int, until_s: float) -> None:
            window = Window(port, token, shares=True)
            due_s = time.monotonic() + PERIOD_S * number / count
            while due_s < until_s:
                time.sleep(max(0.0, due_s - time.monotonic()))
                window.load(shown[number * 7 % count])
                due_s += PERIOD_S

        def tasks_per_s(open_windows: int) -> float:
            before, started_s = campaigns.read_status(folder, own).tasks.done, time.monotonic()
            for number in range(open_windows):
                threading.Thread(target=watch, args=(number, started_s + span_s)).start()
            time.sleep(span_s)
            return (campaigns.read_status(folder, own).tasks.done - before) / (time.monotonic() - started_s)

        Window(port, token, shares=False).load(task_page())
        cpu_before_s = sum(server.cpu_times()[:2])
        alone, watched = zip(*((tasks_per_s(0), tasks_per_s(count)) for _ in range(pairs)), strict=True)
        share = (sum(server.cpu_times()[:2]) - cpu_before_s) / (pairs * span_s)
        print(f"  alone: {', '.join(f'{it:.0f}' for it in alone)}; watched: {', '.join(f'{it:.0f}' for it in watched)}")
        print(f"  slower by {1 - sum(watched) / sum(alone):.1%}; the server used {share:.1%} of a core")


if __name__ == "__main__":
    main([pages, longest_first, watchers])
