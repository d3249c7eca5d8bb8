"""Normal jobs under a scheduler in another process, which speaks Batsim's 4.x protocol."""

import json
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from math import inf
from typing import Any

from msgspec.structs import replace

from fallow.formats.batsim.workload import SHORTEST_RUN_S
from fallow.formats.scenarios.sections import ProtocolSection
from fallow.model.cores import NO_CORES, CoreSet
from fallow.model.errors import InputError, unknown_name
from fallow.model.jobs import COMPLETED, FAILED, KILLED, TIMED_OUT, Job, LoggedJob, Run, RunningJob, Workload
from fallow.model.limits import MAX_TIME_S
from fallow.model.network import Network
from fallow.model.platform import Platform
from fallow.model.units import counted
from fallow.sim.batsim.activities import Activities, Activity
from fallow.sim.batsim.catalogue import STATIC, Catalogue, Entry
from fallow.sim.batsim.execution import Assignment, Execution
from fallow.sim.batsim.hosts import Hosts
from fallow.sim.batsim.introduction import introduction
from fallow.sim.batsim.peer import Event, Peer
from fallow.sim.batsim.pstates import HostStates
from fallow.sim.normal_jobs import NormalJobs
from fallow.sim.power.meter import Meter
from fallow.sim.scheduled import MAX_FRUITLESS_WAKES


@dataclass
class _Stay:
    running: RunningJob
    hosts: CoreSet
    execution: Execution
    walltime: Activity | None


@contextmanager
def _carrying_out() -> Iterator[None]:
    """Words a fault in a job or a profile as one of the event that brought it."""
    try:
        yield
    except InputError as error:
        raise InputError(f"cannot be carried out: {error.cause}", error.remedy) from None


class ExternalJobs(NormalJobs):
    """While the scheduler decides, time goes on: its decisions take effect at their own times, and news waits."""

    def __init__(
        self,
        platform: Platform,
        network: Network,
        workload: Workload,
        jobs: Sequence[LoggedJob],
        section: ProtocolSection,
    ) -> None:
        super().__init__(platform, jobs, ())
        self.meter: Meter | None = None
        self._network, self._workload, self._section = network, workload, section
        self._peer = Peer(section.socket, section.timeout_s)
        computing, storing = network.hosts[: network.compute_hosts], network.hosts[network.compute_hosts :]
        self._activities = Activities(Hosts([*computing, *(replace(host, wattages=()) for host in storing)]))
        self.states = HostStates(self._activities, network.compute_hosts)
        # What the hosts drew before the first submission.
        self.before_j = 0.0
        self._compute = CoreSet((0, network.compute_hosts))
        self._catalogue = Catalogue(workload)
        self._arrivals = deque(map(self._catalogue.add_static, jobs))
        self._stays: dict[Entry, _Stay] = {}
        self._news: list[Event] = []
        self._decisions: deque[Event] = deque()
        self._deciding_until_s = self._now_s = 0.0
        self._open_jobs, self._fruitless_asks = len(jobs), 0
        self._is_registering, self._owes_last_job_notice = section.dynamic_jobs, True
        self._has_begun = self._has_submitted = False
        self._handlers: dict[str, Callable[[Event], None]] = {
            "EXECUTE_JOB": self._execute,
            "REJECT_JOB": lambda event: self._reject(self._entry(event, "waiting")),
            "KILL_JOB": self._kill,
            "CALL_ME_LATER": self._call_later,
            "SET_RESOURCE_STATE": self._set_pstate,
            "QUERY": self._answer,
            "REGISTER_JOB": self._register_job,
            "REGISTER_PROFILE": self._register_profile,
            "SET_JOB_METADATA": self._set_metadata,
            "CHANGE_JOB_STATE": self._change_state,
            "TO_JOB_MSG": self._deliver,
            "NOTIFY": self._take_notice,
        }
        # The last step, which says goodbye, counts as one more.
        self.jobs_left, self.next_event_s = len(jobs) + 1, 0.0

    def advance(self) -> None:
        try:
            self._advance()
        except BaseException:
            self._peer.close()
            raise

    def give_up(self, now_s: float) -> None:
        self._peer.close()
        stuck = [entry for entry in self._catalogue.entries.values() if entry.stage != "over"]
        if not stuck:
            raise self._peer.fault(now_s, "has nothing left to do", "end with a NOTIFY of registration_finished")
        what = f"left {counted(len(stuck), 'job')} {stuck[0].stage} for ever, {stuck[0].name} first"
        raise self._peer.fault(now_s, what, "execute or reject each job, and answer those that wait for a message")

    def running(self) -> list[RunningJob]:
        return [stay.running for stay in self._stays.values()]

    def idle_cores_by_node(self) -> dict[int, int]:
        return {host: 1 for host in self._compute if self.states.state(host) == "idle"}

    def expected_starts(self, now_s: float) -> dict[Job, float]:
        """The protocol does not tell the scheduler's plans."""
        return {}

    def _advance(self) -> None:
        now_s = self._now_s = self.next_event_s
        before = self.running() if self.watchers else []
        self._activities.advance(now_s)
        if not self._has_begun:
            self._has_begun = True
            profiles = self._catalogue.descriptions(STATIC)
            self._tell("SIMULATION_BEGINS", introduction(self._network, self._workload.name, profiles, self._section))
        else:
            while self._arrivals and self._arrivals[0].logged.submit_s <= now_s:
                self._submit(self._arrivals.popleft(), tells=True)
        self._obey()
        if self._deciding_until_s <= now_s and self._activities.settle() > now_s:
            self._ask()
            self._obey()
        next_s = min(self._activities.settle(), self._arrivals[0].logged.submit_s if self._arrivals else inf)
        owes_notice = self._owes_last_job_notice and not self._arrivals
        if self._decisions:
            next_s = min(next_s, self._decisions[0].timestamp)
        elif self._news or owes_notice or self._deciding_until_s > now_s:
            next_s = min(next_s, max(now_s, self._deciding_until_s))
        elif not (self._open_jobs or self._is_registering or self.states.are_switching):
            self._say_goodbye()
            next_s = inf
        self.next_event_s = max(now_s, next_s)
        self.idle_cores.set(now_s, self.platform.cores - self.states.computing)
        if self.meter and self._has_submitted:
            self.states.read(self.meter)
        for watcher in self.watchers:
            after = self.running()
            watcher(now_s, [run for run in after if run not in before], [run for run in before if run not in after])

    def _ask(self) -> None:
        if not self._news and not self._arrivals and self._owes_last_job_notice:
            self._owes_last_job_notice = False
            self._tell("NOTIFY", {"type": "no_more_static_job_to_submit"})
        if not self._news:
            return
        self._fruitless_asks = 0 if self._stays or self._arrivals else self._fruitless_asks + 1
        if self._fruitless_asks > MAX_FRUITLESS_WAKES:
            self.give_up(self._now_s)
        news, self._news = self._news, []
        self._deciding_until_s, decisions = self._peer.ask(self._now_s, news)
        self.scheduling_s = self._peer.waited_s
        self._decisions += decisions

    def _say_goodbye(self) -> None:
        self._peer.ask(self._now_s, [Event(self._now_s, "SIMULATION_ENDS", {})])
        self._peer.close()
        self.jobs_left = 0

    def _tell(self, kind: str, data: dict[str, Any]) -> None:
        self._news.append(Event(self._now_s, kind, data))

    def _obey(self) -> None:
        while self._decisions and self._decisions[0].timestamp <= self._now_s:
            event = self._decisions.popleft()
            if event.type not in self._handlers:
                remedy = unknown_name("event", event.type[:60], self._handlers).remedy
                raise self._peer.fault(self._now_s, f"sent the unknown event {event.type[:60]!r}", remedy)
            try:
                self._handlers[event.type](event)
            except InputError as error:
                if error.path:
                    raise
                raise self._peer.fault(self._now_s, f"sent {event.type}, which {error.cause}", error.remedy) from None

    # Jobs.

    def _entry(self, event: Event, *stages: str, name: object = None) -> Entry:
        name = event.field("job_id", str) if name is None else name
        if not isinstance(name, str) or not (entry := self._catalogue.entries.get(name)):
            raise InputError(f"is for the unknown job {name!r:.60}")
        if stages and entry.stage not in stages:
            raise InputError(f"is for job {name} while that is {entry.stage}")
        return entry

    def _submit(self, entry: Entry, *, tells: bool) -> None:
        if not self._has_submitted:
            self._has_submitted, self.before_j = True, self._activities.hosts.spent_j(self._compute, self._now_s)
        entry.stage = "waiting"
        if tells:
            self._tell("JOB_SUBMITTED", self._catalogue.submission(entry, self._section.forwards_profiles))

    def _execute(self, event: Event) -> None:
        entry, hosts = self._entry(event, "waiting"), event.hosts("alloc", len(self._network.hosts))
        logged, now_s = entry.logged, self._now_s
        for host in hosts:
            state = self.states.state(host)
            if state != "idle" and not (state == "computing" and self._section.shares_hosts):
                remedy = "to let jobs share hosts, set protocol.share_hosts = true" * (state == "computing")
                raise InputError(
                    f"puts job {entry.name} on host {host} while that is {state.replace('_', ' ')}", remedy
                )
        assignment = self._assignment(entry, hosts, event)
        execution = Execution(assignment, self._network, self._activities, partial(self._complete, entry))
        job = Job(logged.id, logged.submit_s, logged.cores, logged.requested_s, logged.user, logged.partition, 0)
        walltime = None
        if job.requested_s < inf and (self._workload.format == "batsim" or logged.run_s > job.requested_s):
            # Ahead of the job's own end, since one that ends with its walltime counts as killed.
            walltime = self._activities.sleep(
                job.requested_s, partial(self._complete, entry, TIMED_OUT), goes_first=True
            )
        running = RunningJob(job, now_s, now_s + job.requested_s, hosts & self._compute)
        entry.stage, self._stays[entry] = "running", _Stay(running, hosts, execution, walltime)
        self.states.add_jobs(hosts, 1)

    def _assignment(self, entry: Entry, hosts: CoreSet, event: Event) -> Assignment:
        logged, executors, count = entry.logged, list(hosts), len(self._network.hosts)
        if mapping := event.field("mapping", dict, {}):
            places = [str(mapping.get(str(executor))) for executor in range(len(mapping))]
            if not set(places) <= set(map(str, range(len(executors)))):
                raise InputError(f"does not map each executor from 0 on to one of the job's {len(executors)} hosts")
            executors = [executors[int(place)] for place in places]
        elif len(executors) != logged.cores and not self._catalogue.is_moldable(entry):
            raise InputError(f"gives job {entry.name} {counted(len(executors), 'host')}, but it needs {logged.cores}")
        storages = event.field("storage_mapping", dict, {})
        if not all(type(it) is int and self._network.compute_hosts <= it < count for it in storages.values()):
            raise InputError(f"has the storage_mapping {json.dumps(storages)[:60]}, with a host that does not store")
        io = None
        if (extra := event._replace(data=event.field("additional_io_job", dict, {}))).data:
            name = extra.field("profile_name", str)
            if "profile" in extra.data:
                self._catalogue.add_profile(entry.workload, name, extra.field("profile", dict))
            with _carrying_out():
                self._catalogue.runnable(entry.workload, name)
            io = name, list(extra.hosts("alloc", count))

        def tell(message: object) -> None:
            self._tell("FROM_JOB_MSG", {"job_id": entry.name, "msg": message})

        profiles = self._catalogue.runnable(entry.workload, logged.profile)
        return Assignment(entry.name, logged.profile, profiles, executors, self._workload.name, storages, io, tell)

    def _complete(self, entry: Entry, state: str | None = None) -> None:
        stay = self._stays[entry]
        code, state = -1 if state else stay.execution.return_code, state or stay.execution.state
        self._end(entry, state)
        data = {"job_id": entry.name, "job_state": state, "return_code": code, "alloc": str(stay.hosts)}
        self._tell("JOB_COMPLETED", data)

    def _end(self, entry: Entry, state: str) -> None:
        start_s = self._now_s if entry.declared_start_s is None else entry.declared_start_s
        cores, energy_j = NO_CORES, 0.0
        if stay := self._stays.pop(entry, None):
            stay.execution.kill()
            if stay.walltime:
                self._activities.cancel(stay.walltime)
            self.states.add_jobs(stay.hosts, -1)
            start_s, cores, energy_j = stay.running.start_s, stay.running.cores, stay.execution.spent_j()
        logged = replace(entry.logged, run_s=max(self._now_s - start_s, SHORTEST_RUN_S), cores=len(cores))
        self.runs.append(Run(logged, start_s, self._now_s, cores, state, energy_j=energy_j))
        self._close(entry)

    def _reject(self, entry: Entry) -> None:
        self.skipped["rejected by the scheduler"] += 1
        self.rejected.append(entry.logged)
        self._close(entry)

    def _close(self, entry: Entry) -> None:
        entry.stage = "over"
        self._open_jobs -= 1
        self.jobs_left = min(self._open_jobs, len(self.jobs)) + 1

    def _kill(self, event: Event) -> None:
        entries = [self._entry(event, "running", "over", name=name or "") for name in event.field("job_ids", list)]
        progress = {}
        for entry in entries:
            if entry in self._stays:
                progress[entry.name] = self._stays[entry].execution.progress()
                self._complete(entry, KILLED)
            elif entry.stage == "running":
                self._end(entry, KILLED)
        self._tell("JOB_KILLED", {"job_ids": [entry.name for entry in entries], "job_progress": progress})

    def _change_state(self, event: Event) -> None:
        entry, state = self._entry(event, "waiting", "running"), event.field("job_state", str)
        if state == "REJECTED" and entry.stage == "waiting":
            self._reject(entry)
        elif state in (COMPLETED, FAILED, TIMED_OUT, KILLED):
            self._end(entry, state)
        elif state == "RUNNING" and entry.stage == "waiting":
            entry.stage, entry.declared_start_s = "running", self._now_s
        elif state != ("SUBMITTED" if entry.stage == "waiting" else "RUNNING"):
            raise InputError(f"gives the state {state[:40]!r} to a job that is {entry.stage}")

    def _deliver(self, event: Event) -> None:
        if stay := self._stays.get(self._entry(event, "running", "over")):
            stay.execution.deliver(event.field("msg", str))

    def _set_metadata(self, event: Event) -> None:
        self.metadata[self._entry(event).logged.id] = event.field("metadata", str)

    # Dynamic jobs.

    def _register_job(self, event: Event) -> None:
        self._check_registering()
        name, fields = event.field("job_id", str), event.field("job", dict)
        with _carrying_out():
            entry = self._catalogue.add_job(name, fields, self._now_s)
        self._open_jobs += 1
        self._submit(entry, tells=self._section.acknowledges_jobs)

    def _register_profile(self, event: Event) -> None:
        self._check_registering()
        workload, name = event.field("workload_name", str), event.field("profile_name", str)
        self._catalogue.add_profile(workload, name, event.field("profile", dict))

    def _check_registering(self) -> None:
        if not self._section.dynamic_jobs:
            raise InputError("needs dynamic jobs", "add --set protocol.dynamic_jobs=true")
        if not self._is_registering:
            raise InputError("comes after registration_finished", "send continue_registration first")

    def _take_notice(self, event: Event) -> None:
        if (kind := event.field("type", str)) not in ("registration_finished", "continue_registration"):
            raise InputError(f"has the unknown type {kind[:60]!r}")
        self._is_registering = self._section.dynamic_jobs and kind == "continue_registration"

    # Time and energy.

    def _call_later(self, event: Event) -> None:
        if not self._now_s - 1e-6 <= (time_s := event.field("timestamp", int | float)) < MAX_TIME_S:
            raise InputError(f"asks for a call at {time_s!r:.40} s", "give a time to come")
        self._activities.sleep_until(time_s, partial(self._tell, "REQUESTED_CALL", {}))

    def _set_pstate(self, event: Event) -> None:
        hosts, state = event.hosts("resources", self._network.compute_hosts), str(event.field("state", str | int))
        if not state.isdecimal() or len(state) > 9:
            raise InputError(f"has the state {state[:40]!r}, which is not the number of a pstate")
        news = {"resources": str(hosts), "state": state}
        self.states.request(hosts, int(state), partial(self._tell, "RESOURCE_STATE_CHANGED", news))

    def _answer(self, event: Event) -> None:
        if list(requests := event.field("requests", dict)) != ["consumed_energy"]:
            raise InputError(f"asks for {', '.join(requests)[:60] or 'nothing'}", "ask for consumed_energy")
        if not self.meter:
            raise InputError("asks for energy that is not counted", "give a --platform with wattage_per_state")
        self._tell("ANSWER", {"consumed_energy": self._activities.hosts.spent_j(self._compute, self._now_s)})
