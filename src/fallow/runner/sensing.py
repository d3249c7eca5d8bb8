"""A program of its own that prints readings of a file server, a line each, until nobody listens.

The driver runs this text, on its own host or through ssh, so that a hung file system hangs nothing else.
Arguments: `latency FOLDER PERIOD`, `loadavg PERIOD` or `pressure PERIOD`.
"""

import errno
import mmap
import os
import random
import sys
import tempfile
import time
from typing import Callable, List

_PROBE_BYTES = 4096


def _queued_for_cpu_s() -> float:
    """So far. A busy login node must not pass for a slow file server."""
    try:
        with open("/proc/self/schedstat") as file:
            return int(file.read().split()[1]) / 1e9
    except (OSError, IndexError):
        return 0.0


def nameless_file(folder: str) -> int:
    """A descriptor that goes past the cache where it can. The file has no name, so it cannot be left behind."""
    descriptor, path = tempfile.mkstemp(prefix=".fallow-probe-", dir=os.path.expanduser(folder))
    try:
        cached, descriptor = descriptor, os.open(path, os.O_RDWR | getattr(os, "O_DIRECT", 0))
        os.close(cached)
    except OSError as error:
        if error.errno != errno.EINVAL:
            raise
    finally:
        os.unlink(path)
    return descriptor


def _latency(folder: str) -> Callable[[], float]:
    """The seconds that a small write and its sync take."""
    descriptor, block = nameless_file(folder), mmap.mmap(-1, _PROBE_BYTES)
    block.write(os.urandom(_PROBE_BYTES))

    def read() -> float:
        start_s = time.monotonic() - _queued_for_cpu_s()
        os.pwrite(descriptor, block, 0)
        getattr(os, "fdatasync", os.fsync)(descriptor)
        return max(0.0, time.monotonic() - _queued_for_cpu_s() - start_s)

    # The first write also allocates.
    read()
    return read


def _load_average() -> float:
    with open("/proc/loadavg") as file:
        return float(file.read().split()[0])


def _pressure() -> float:
    """The percentage of the last 10 s in which some process was stalled on I/O."""
    with open("/proc/pressure/io") as file:
        return float(file.read().split()[1].partition("=")[2])


def main(arguments: List[str]) -> None:
    try:
        kind, period_s = arguments[0], float(arguments[-1])
        read = _latency(arguments[1]) if kind == "latency" else _load_average if kind == "loadavg" else _pressure
        while True:
            print("reading", read(), flush=True)
            # Uneven, so as not to fall into step with evenly spaced tasks.
            time.sleep(period_s * random.uniform(0.7, 1.3))
    except OSError as error:
        place = arguments[1] if kind == "latency" else error.filename
        sys.exit(f"{place}: {error.strerror}")


if __name__ == "__main__":
    main(sys.argv[1:])
