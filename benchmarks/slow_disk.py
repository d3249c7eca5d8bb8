"""A bystander's latency while a campaign writes to a really slow file system, with and without `--protect`.

Run as root: testbeds/slow-disk python benchmarks/slow_disk.py [CASE...]
"""

import json
import mmap
import os
import random
import subprocess
import time
from pathlib import Path
from typing import NamedTuple

from common import FALLOW, fallow, main, scratch

DISK = Path(os.environ.get("FALLOW_TEST_SLOW_DISK", "/nonexistent"))
WRITE = "dd if=/dev/zero of={folder}/$((FALLOW_TASK % 16)) bs={{}} count={count} oflag=direct status=none"
_BYSTANDER_BYTES, _BYSTANDER_PAUSE_S = 64_000 // 4096 * 4096 + 4096, 0.1


class Measured(NamedTuple):
    idle_ms: float  # the bystander's 90th percentile
    busy_ms: float
    worst_ms: float
    mb_per_s: list[float]  # of each user, from the command's start to its end


def bystander_ms(is_done) -> tuple[float, float]:
    """Its 90th percentile, and its worst."""
    descriptor, block = (
        os.open(DISK / "bystander", os.O_WRONLY | os.O_CREAT | os.O_DIRECT),
        mmap.mmap(-1, _BYSTANDER_BYTES),
    )
    latencies_s = []
    while not is_done():
        start_s = time.monotonic()
        os.pwrite(descriptor, block, 0)
        os.fdatasync(descriptor)
        latencies_s.append(time.monotonic() - start_s)
        time.sleep(_BYSTANDER_PAUSE_S)
    os.close(descriptor)
    return 1e3 * sorted(latencies_s)[int(0.9 * len(latencies_s))], 1e3 * max(latencies_s)


def measure(sizes_bytes: list[int], *, protects: bool, count: int = 1, users: int = 1) -> Measured:
    """Each user runs a task for each size, which makes `count` direct writes of it."""
    idle_until_s = time.monotonic() + 1.5
    idle_ms, _ = bystander_ms(lambda: time.monotonic() > idle_until_s)
    with scratch() as folder:
        Path("sizes").write_text("".join(f"{size}\n" for size in sizes_bytes))
        homes = [str(folder / f"home{user}") for user in range(users)]
        for home in homes:
            os.environ["FALLOW_HOME"] = home
            fallow("cluster", "set", "local", "cores=8", "polite=false")
        runs, start_s, ends_s = [], time.monotonic(), {}
        for user, home in enumerate(homes):
            (own := DISK / f"user{user}").mkdir(exist_ok=True)
            command = [*FALLOW, "run", WRITE.format(folder=own, count=count), "--params", "sizes", "--name", "writes"]
            command += ["--cluster", "local", "--json", *["--protect", str(own)] * protects]
            environment = os.environ | {"FALLOW_HOME": home}
            runs.append(subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL))

        def are_done() -> bool:
            for run in runs:
                if run.poll() is not None:
                    ends_s.setdefault(run, time.monotonic())
            return len(ends_s) == users

        busy_ms, worst_ms = bystander_ms(are_done)
        for run in runs:
            assert json.loads(run.communicate()[0])["tasks"]["done"] == len(sizes_bytes)
    return Measured(
        idle_ms, busy_ms, worst_ms, [count * sum(sizes_bytes) / 1e6 / (ends_s[run] - start_s) for run in runs]
    )


def sizes_up_to_4mb(tasks: int) -> list[int]:
    return random.Random(1).choices(range(1 << 20, 4_000_001, 1 << 16), k=tasks)


def show(label: str, measured: Measured) -> None:
    rates = " + ".join(f"{rate:.1f}" for rate in measured.mb_per_s)
    print(
        f"  {label:12} bystander {measured.busy_ms:7.1f} ms (idle {measured.idle_ms:.1f}), campaign {rates} MB/s",
        flush=True,
    )


def compare(sizes_bytes: list[int], count: int = 1) -> None:
    show("unprotected", measure(sizes_bytes[: len(sizes_bytes) // 3], protects=False, count=count))
    show("protected", measure(sizes_bytes, protects=True, count=count))


def mixed() -> None:
    """240 tasks that each make one write of 1 to 4 MB"""
    compare(sizes_up_to_4mb(240))


def largest() -> None:
    """150 tasks that each make one write of 4 MB"""
    compare([3_997_696] * 150)


def streams() -> None:
    """15 tasks that each make 40 writes of 1 MB, so that only suspending them helps"""
    compare([1 << 20] * 15, count=40)


def two_users() -> None:
    """two independent fallows, with 120 tasks each of 1 to 4 MB"""
    show("protected", measure(sizes_up_to_4mb(120), protects=True, users=2))


if __name__ == "__main__":
    if not DISK.is_dir():
        raise SystemExit(__doc__)
    main([mixed, largest, streams, two_users])
