"""One job going through its profile."""

import re
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain, repeat
from typing import Any

from fallow.formats.batsim.workload import SHORTEST_RUN_S
from fallow.model.errors import InputError
from fallow.model.jobs import COMPLETED, FAILED
from fallow.model.limits import MAX_STEPS
from fallow.model.network import Network
from fallow.model.profiles import Composed, Delay, Profile, Receive, Send, Trace
from fallow.sim.batsim.activities import Activities, Demand
from fallow.sim.batsim.demands import add_demand
from fallow.sim.batsim.mpi import Replay
from fallow.sim.batsim.processes import Process, Processes, Signal

_MAX_DEPTH = 100_000


@dataclass
class Assignment:
    """A job and where it runs. A host that has several of its executors is listed as often."""

    job_id: str
    profile: str
    profiles: Mapping[str, Profile]
    hosts: Sequence[int]
    file: str
    storages: Mapping[str, int] = field(default_factory=dict)
    # A profile on other hosts that is merged into the job's: step by step, if both are sequences.
    io: tuple[str, Sequence[int]] | None = None
    # Takes what the job tells the scheduler. None if no scheduler listens or answers.
    tell: Callable[[object], None] | None = None


@dataclass
class _Frame:
    name: str
    steps: Iterator[str]
    index: int = -1
    rounds: int = 1  # of its steps, with those of the sequences around it


class Execution:
    def __init__(self, job: Assignment, network: Network, activities: Activities, on_end: Callable[[], None]) -> None:
        """`on_end` is called when the profile is over, though never before this returns."""
        self.return_code = 0
        self._job, self._network, self._activities = job, network, activities
        self._start_s = self._step_start_s = activities.now_s
        self._before_j = activities.hosts.spent_j(set(job.hosts), self._start_s)
        self._processes = Processes(activities, self._check_for_deadlock)
        self._frames = [_Frame("", iter([job.profile]))]
        self._step = ""
        self._trace: Trace | None = None
        self._demands: dict[tuple[str, str], Demand] = {}
        self._inbox: deque[str] = deque()
        self._arrival = Signal()
        self._processes.spawn(self._run()).waiters.append(on_end)
        self._check_for_deadlock()

    @property
    def state(self) -> str:
        return FAILED if self.return_code else COMPLETED

    def spent_j(self) -> float:
        return self._activities.hosts.spent_j(set(self._job.hosts), self._activities.now_s) - self._before_j

    def kill(self) -> None:
        self._processes.kill()

    def deliver(self, message: str) -> None:
        self._inbox.append(message)
        self._arrival.set()

    def progress(self) -> dict[str, Any]:
        """As Batsim reports it of a killed job."""
        step, now_s, share = self._job.profiles.get(self._step), self._activities.now_s, 0.0
        if isinstance(step, Delay):
            share = min(1.0, (now_s - self._step_start_s) / step.length_s) if step.length_s else 1.0
        elif self._trace is None:
            share = max((it.progress(now_s) for it in self._processes.under_way.values()), default=0.0)
        report: dict[str, Any] = {"profile_name": self._step, "progress": share}
        for frame in reversed(self._frames[1:100]):
            report = {"profile_name": frame.name, "current_task_index": frame.index, "current_task": report}
        return report

    def _run(self) -> Process:
        frames, profiles, steps = self._frames, self._job.profiles, 0
        while frames and not self.return_code:
            if (name := next(frames[-1].steps, None)) is None:
                finished = frames.pop().name
                self.return_code = profiles[finished].return_code if frames else 0
                continue
            frames[-1].index += 1
            profile, steps = profiles[name], steps + 1
            self._step, self._step_start_s = name, self._activities.now_s
            rounds = frames[-1].rounds * (profile.repeats if isinstance(profile, Composed) and profile.steps else 0)
            if max(steps, rounds) > MAX_STEPS or len(frames) > _MAX_DEPTH:
                raise self._error(InputError("its profile does not come to an end", "check its repeats and timeouts"))
            if isinstance(profile, Composed):
                repeated = repeat(profile.steps, profile.repeats if rounds else 0)
                frames.append(_Frame(name, chain.from_iterable(repeated), rounds=rounds))
            elif isinstance(profile, Receive):
                yield from self._receive(name, profile)
            else:
                yield self._begin(name, profile)
                self._trace, self.return_code = None, profile.return_code
        if self._activities.now_s == self._start_s:
            yield [self._processes.start(SHORTEST_RUN_S)]

    def _begin(self, name: str, profile: Profile) -> list[Signal]:
        job = self._job
        if isinstance(profile, Send) and job.tell:
            job.tell(profile.message)
        if isinstance(profile, Delay | Send):
            return [self._processes.start(profile.length_s)]
        if not self._network.file:
            cause = "profiles that compute or communicate need the speed of their hosts and links"
            raise self._error(InputError(cause, "give --platform a SimGrid file"))
        if self._network.unsupported:
            raise self._network.unsupported[0]
        if isinstance(profile, Trace):
            self._trace = profile
            return Replay(profile, job.hosts, self._network, self._processes).start()
        io_name = self._io_step()
        if (name, io_name) not in self._demands:
            demand = self._demands[name, io_name] = Demand()
            try:
                add_demand(demand, profile, job.hosts, self._network, job.storages)
                if job.io:
                    add_demand(demand, job.profiles[io_name], job.io[1], self._network, job.storages)
            except InputError as error:
                raise self._error(error) from None
        return [self._processes.start(self._demands[name, io_name])]

    def _io_step(self) -> str:
        """The part of the additional I/O that goes with the present step."""
        profiles, name = self._job.profiles, self._job.io[0] if self._job.io else ""
        for frame in self._frames[1:] if self._job.io else ():
            io, own = profiles[name], profiles[frame.name]
            if isinstance(io, Composed) and isinstance(own, Composed):
                if len(io.steps) != len(own.steps):
                    cause = f"its additional I/O has {len(io.steps)} steps, and {frame.name!r} has {len(own.steps)}"
                    raise self._error(InputError(cause, "give one for each"))
                name = io.steps[frame.index % len(io.steps)]
        return name

    def _receive(self, name: str, profile: Receive) -> Process:
        outcome = profile.on_silence
        if not self._inbox and not outcome:
            if not self._job.tell:
                raise self._error(InputError("it waits for a message from the scheduler", "run one with --socket"))
            self._arrival = Signal()
            yield [self._arrival]
            yield [self._processes.start(-(self._activities.now_s - self._step_start_s) % profile.poll_s)]
        if self._inbox:
            outcome = profile.on_match if re.fullmatch(profile.pattern, self._inbox.popleft()) else profile.on_mismatch
        self._frames.append(_Frame(name, iter([outcome] if outcome else [])))

    def _check_for_deadlock(self) -> None:
        if self._trace and not self._processes.under_way:
            cause = f"at {self._activities.now_s:.15g} s the ranks of job {self._job.job_id} wait for each other"
            raise InputError(cause, "give every send its recv, and every rank its collectives", path=self._trace.file)

    def _error(self, error: InputError) -> InputError:
        if error.path:
            return error
        return InputError(f"job {self._job.job_id}: {error.cause}", error.remedy, path=self._job.file)
