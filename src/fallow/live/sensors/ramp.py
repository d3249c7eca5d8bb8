"""Write ever faster to a real file system, and time a bystander's reads and writes against the sensor's load."""

import contextlib
import math
import mmap
import os
import threading
import time
from collections.abc import Callable, Generator
from statistics import median
from typing import NamedTuple

from fallow.live.sensors.sensor import Sensor
from fallow.model.errors import FallowError
from fallow.runner.sensing import nameless_file

FIRST_BYTES_PER_S, GROWTH = 4e6, 1.5
WRITERS, WRITER_FILE_BYTES = 8, 8 << 20
_CHUNK_BYTES, _TIMED_BYTES = 1 << 20, 1 << 16
_TIMED_PAUSE_S, _READING_S = 0.05, 1.0


class Stair(NamedTuple):
    load: float
    wanted_bytes_per_s: float
    bytes_per_s: float
    writes_s: list[float]
    reads_s: list[float]


def climb(folder: str, sensor: Sensor, hold_s: float) -> Generator[Stair, None, None]:
    """A stair at rest, and then ever higher ones for as long as the caller asks."""
    with contextlib.ExitStack() as stack:
        descriptors = []
        for _ in range(1 + WRITERS):
            descriptors.append(nameless_file(folder))
            stack.callback(os.close, descriptors[-1])
        timed, chunk = _block(_TIMED_BYTES), _block(_CHUNK_BYTES)
        os.pwrite(descriptors[0], timed, 0)
        sensor.wait_for_first(10.0)
        wanted_bytes_per_s = 0.0
        while True:
            yield _stair(descriptors, timed, chunk, sensor, wanted_bytes_per_s, hold_s)
            wanted_bytes_per_s = GROWTH * wanted_bytes_per_s or FIRST_BYTES_PER_S


def _block(size_bytes: int) -> mmap.mmap:
    """Aligned, as direct transfers need, and random, so that no compression makes it cheap."""
    block = mmap.mmap(-1, size_bytes)
    block.write(os.urandom(size_bytes))
    return block


def _stair(
    descriptors: list[int], timed: mmap.mmap, chunk: mmap.mmap, sensor: Sensor, wanted_bytes_per_s: float, hold_s: float
) -> Stair:
    stop, start_s, chunks, errors = threading.Event(), time.monotonic(), [0] * WRITERS, list[OSError]()

    def write(number: int) -> None:
        descriptor, gap_s = descriptors[1 + number], _CHUNK_BYTES / wanted_bytes_per_s
        try:
            while not stop.wait(start_s + (chunks[number] * WRITERS + number) * gap_s - time.monotonic()):
                _write_through(descriptor, chunk, chunks[number] * _CHUNK_BYTES % WRITER_FILE_BYTES)
                chunks[number] += 1
        except OSError as error:
            errors.append(error)

    writers = [
        threading.Thread(target=write, args=(it,), daemon=True) for it in range(WRITERS if wanted_bytes_per_s else 0)
    ]
    for writer in writers:
        writer.start()
    writes_s, reads_s, loads = [], [], list[float]()
    try:
        while (elapsed_s := time.monotonic() - start_s) < hold_s or not loads:
            writes_s.append(_timed(lambda: _write_through(descriptors[0], timed, 0)))
            reads_s.append(_timed(lambda: os.preadv(descriptors[0], [timed], 0)))
            if elapsed_s >= len(loads) * _READING_S:
                reading = sensor.reading({}, 0.0, is_in_use=False)
                if reading.load is None:
                    raise FallowError(reading.trouble)
                loads.append(reading.load)
            time.sleep(_TIMED_PAUSE_S)
    finally:
        stop.set()
    for writer in writers:
        writer.join()
    if errors:
        raise errors[0]
    kept = math.exp(-elapsed_s / reading.lag_s) if reading.lag_s else 0.0
    # An average has not arrived yet, but where it is heading can be told.
    load = max(0.0, (loads[-1] - kept * loads[0]) / (1 - kept)) if kept else median(loads[len(loads) // 2 :])
    return Stair(load, wanted_bytes_per_s, sum(chunks) * _CHUNK_BYTES / (time.monotonic() - start_s), writes_s, reads_s)


def _write_through(descriptor: int, block: mmap.mmap, offset: int) -> None:
    os.pwrite(descriptor, block, offset)
    os.fsync(descriptor)


def _timed(work: Callable[[], object]) -> float:
    start_s = time.monotonic()
    work()
    return time.monotonic() - start_s
