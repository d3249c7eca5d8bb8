"""The simulated file server: threads that serve transfers first come, first served, and Linux's load average."""

import math
from array import array
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from fallow.formats.run_folder import LoadRow
from fallow.formats.scenarios.scenario import Scenario
from fallow.formats.scenarios.sections import FileServerSection
from fallow.model.errors import InputError
from fallow.model.file_server import LOAD_LAG_S, LOAD_SAMPLE_S, Reading
from fallow.sim.simulation import Simulation

_KEPT = math.exp(-LOAD_SAMPLE_S / LOAD_LAG_S)
_MOST_SAMPLES = 20_000_000


class Transfer:
    __slots__ = ("asked_s", "end_s", "length_s", "on_end", "start_s", "user")

    def __init__(self, user: int, asked_s: float, length_s: float, on_end: Callable[[], None]) -> None:
        self.user = user
        self.asked_s = asked_s
        self.length_s = length_s
        self.on_end = on_end
        self.start_s: float | None = None  # when it got a thread
        self.end_s: float | None = None


@dataclass(frozen=True)
class Series:
    first_sample: int
    loads: Sequence[float]
    others_threads: Sequence[float]

    def __iter__(self) -> Iterator[LoadRow]:
        for number, sample in enumerate(zip(self.loads, self.others_threads, strict=True), self.first_sample):
            yield LoadRow(number * LOAD_SAMPLE_S, *sample)


class FileServer:
    """A sample counts the transfers that have started and not ended, once all events of its instant are over."""

    def __init__(self, simulation: Simulation, scenario: Scenario) -> None:
        section = self.section = scenario.section(FileServerSection)
        if max((threads for _, threads in section.background or ()), default=0) > section.threads:
            error = InputError(f"others cannot keep more than the {section.threads} threads busy", "give fewer")
            raise scenario.placed(error, "file_server", "background")
        if (simulation.window_s or 0.0) > _MOST_SAMPLES * LOAD_SAMPLE_S:
            error = InputError(f"the window holds more than {_MOST_SAMPLES:,} samples of the load", "shorten it")
            raise scenario.placed(error, "workload", "length")
        self._simulation = simulation
        self._waiting: dict[Transfer, None] = {}
        self.serving: dict[Transfer, None] = {}
        self._background = self._job_threads = 0.0
        self._load = 0.0
        # At each sample: the load, and the threads that others keep busy.
        self._loads, self._others = array("d"), array("d")
        self.thread_s = [0.0] * (1 + len(section.rivals_from_s or ()))  # by user, since the last of them came
        for time_s, threads in section.background or ():
            simulation.at(time_s, partial(self._set_background, threads))
        if section.job_bytes_per_s:
            simulation.watch(lambda *_: self._follow_jobs())

    def ask(self, user: int, size_bytes: int, on_end: Callable[[], None]) -> Transfer:
        self._sample_the_past()
        transfer = Transfer(user, self._simulation.now_s, size_bytes / self.section.thread_bytes_per_s, on_end)
        self._waiting[transfer] = None
        self._serve()
        return transfer

    def stop(self, transfer: Transfer, *, serves_next: bool = True) -> None:
        if transfer.end_s is not None:
            return
        self._sample_the_past()
        transfer.end_s = self._simulation.now_s
        if transfer.start_s is None:
            del self._waiting[transfer]
        else:
            del self.serving[transfer]
            if transfer.start_s >= max(self.section.rivals_from_s or (0.0,)):
                self.thread_s[transfer.user] += transfer.end_s - transfer.start_s
            if serves_next:
                self._serve()

    @property
    def is_stuck(self) -> bool:
        """Transfers wait, and others leave no thread."""
        return bool(self._waiting) and not self.serving

    def reading(self) -> Reading:
        self._sample_the_past()
        is_due = self._simulation.now_s >= (len(self._loads) + 1) * LOAD_SAMPLE_S
        load = self._next_load() if is_due else self._load
        return Reading(load=load, reference=self.section.reference, lag_s=LOAD_LAG_S, counts_threads=True)

    def series(self, from_s: float, to_s: float) -> "Series":
        """The samples after `from_s`, up to `to_s` or the present."""
        first, last = int(from_s / LOAD_SAMPLE_S), int(min(to_s, self._simulation.now_s) / LOAD_SAMPLE_S)
        self._sample_up_to(last)
        return Series(first + 1, self._loads[first:last], self._others[first:last])

    def result(self, from_s: float, to_s: float) -> dict[str, Any]:
        """The result's `file_server` section."""
        loads, reference = self.series(from_s, to_s).loads, self.section.reference

        def share_above(level: float) -> float:
            return sum(load > level for load in loads) / (len(loads) or 1)

        figures = {
            "reference": reference,
            "mean_load": math.fsum(loads) / (len(loads) or 1),
            "max_load": max(loads, default=0.0),
            "share_above_reference": share_above(reference),
            "share_a_third_above": share_above(reference * 4 / 3),
            "share_two_thirds_above": share_above(reference * 5 / 3),
        }
        if len(self.thread_s) == 1:
            return figures
        return figures | {"user_shares": [thread_s / (sum(self.thread_s) or 1) for thread_s in self.thread_s]}

    def _others_threads(self) -> float:
        return self._background + self._job_threads

    def _next_load(self) -> float:
        busy = min(len(self.serving) + self._others_threads(), self.section.threads)
        return self._load * _KEPT + busy * (1 - _KEPT)

    def _sample_the_past(self) -> None:
        self._sample_up_to(math.ceil(self._simulation.now_s / LOAD_SAMPLE_S) - 1)

    def _sample_up_to(self, count: int) -> None:
        if count > _MOST_SAMPLES:
            raise InputError(f"the run takes more than {_MOST_SAMPLES:,} samples of the load", "give it a window")
        while len(self._loads) < count:
            self._load = self._next_load()
            self._loads.append(self._load)
            self._others.append(min(self._others_threads(), self.section.threads))

    def _set_background(self, threads: float) -> None:
        self._sample_the_past()
        self._background = threads
        self._serve()

    def _follow_jobs(self) -> None:
        self._sample_the_past()
        cores = sum(run.job.cores for run in self._simulation.running())
        self._job_threads = cores * (self.section.job_bytes_per_s or 0.0) / self.section.thread_bytes_per_s
        self._serve()

    def _serve(self) -> None:
        now_s = self._simulation.now_s
        while self._waiting and len(self.serving) + 1 <= self.section.threads - self._others_threads() + 1e-9:
            transfer = next(iter(self._waiting))
            del self._waiting[transfer]
            self.serving[transfer], transfer.start_s = None, now_s
            self._simulation.at(as_written_s(now_s + transfer.length_s, now_s), partial(self._end, transfer))

    def _end(self, transfer: Transfer) -> None:
        if transfer.end_s is None:
            self.stop(transfer)
            transfer.on_end()


def as_written_s(time_s: float, now_s: float) -> float:
    """To the microsecond, as tasks.csv has it, so that the file and the load agree on which side of a sample it is."""
    return max(round(time_s, 6), now_s)
