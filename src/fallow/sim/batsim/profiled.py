"""Normal jobs under fallow's own schedulers, whose ends follow from what they do on their hosts."""

from heapq import heapify

from msgspec.structs import replace

from fallow.model.cores import CoreSet
from fallow.model.jobs import TIMED_OUT, Job, LoggedJob, Run, RunningJob, Workload
from fallow.model.network import Host, Network, Wattage
from fallow.model.power import PowerModel
from fallow.policies.scheduling.observation import Observation, Placed
from fallow.sim.batsim.activities import Activities
from fallow.sim.batsim.execution import Assignment, Execution
from fallow.sim.batsim.hosts import Hosts
from fallow.sim.power.jobs import PoweredJobs
from fallow.sim.scheduled import ScheduledJobs


class _Profiled(ScheduledJobs):
    """A job is first booked to end at its walltime. That is brought forward when its profile is over."""

    _counts_energy = False

    def run_profiles(self, workload: Workload, network: Network) -> None:
        """To be called before the simulation starts."""
        self._workload, self._network = workload, network
        self._activities = Activities(Hosts(network.hosts))
        self._executions: dict[Job, Execution] = {}
        self._finished: dict[Job, str] = {}
        self._own_next_s = self.next_event_s

    def _take_in_ends(self, now_s: float) -> bool:
        self._activities.advance(now_s)
        if not self._finished:
            return False
        for position, (end_s, rank, running, logged) in enumerate(self._ends):
            # As in Batsim, a job that ends with its walltime counts as killed.
            if running.job in self._finished and now_s < end_s:
                logged = replace(logged, run_s=now_s - running.start_s, state=self._finished[running.job])
                self._ends[position] = (now_s, rank, running, logged)
        heapify(self._ends)
        self._finished.clear()
        return True

    def _start(self, start: Job | Placed, seen: Observation) -> RunningJob:
        job = start.job if isinstance(start, Placed) else start
        if logged := self._waiting.get(job):
            self._waiting[job] = replace(logged, run_s=job.requested_s, state=TIMED_OUT)
        return super()._start(start, seen)

    def _execute(self, running: RunningJob, profile: str) -> None:
        job, workload = running.job, self._workload
        assignment = Assignment(job.id, profile, workload.parsed_profiles, list(running.cores), workload.name)

        def finish() -> None:
            self._finished[job] = self._executions[job].state

        self._executions[job] = Execution(assignment, self._network, self._activities, finish)

    def _end(self, running: RunningJob, run: Run) -> None:
        if execution := self._executions.pop(running.job, None):
            execution.kill()
            if self._counts_energy:
                run = replace(run, energy_j=execution.spent_j())
        super()._end(running, replace(run, job=replace(run.job, run_s=max(0.0, run.end_s - run.start_s))))


class ProfiledJobs(_Profiled):
    def advance(self) -> None:
        now_s = self.next_event_s
        if self._take_in_ends(now_s) or self._own_next_s <= now_s:
            super().advance()
            self._own_next_s = self.next_event_s
        self.next_event_s = min(self._own_next_s, self._activities.settle())

    def _start(self, start: Job | Placed, seen: Observation) -> RunningJob:
        logged = self._waiting.get(start.job if isinstance(start, Placed) else start)
        running = super()._start(start, seen)
        assert logged
        self._execute(running, logged.profile)
        return running


class PoweredProfiledJobs(_Profiled, PoweredJobs):
    """The same on nodes whose energy is counted. Hosts with wattages draw what their load says."""

    def run_profiles(self, workload: Workload, network: Network) -> None:
        super().run_profiles(workload, network)
        self._loads, self._counts_energy = {}, any(host.wattages for host in network.hosts)
        hosts = list(network.hosts)
        for model, kind in self.machine.nodes.kinds:
            for number in CoreSet.of_mask(kind):
                hosts[number] = _drawing(hosts[number], model)
        hosts[network.compute_hosts :] = [replace(host, wattages=()) for host in hosts[network.compute_hosts :]]
        self._activities = Activities(Hosts(hosts))
        self._all_idle_w = self._activities.hosts.total_w

    def advance(self) -> None:
        now_s, machine = self.next_event_s, self.machine
        if self._take_in_ends(now_s):
            self._scheduler_s = now_s
        super().advance()
        self.next_event_s = min(self.next_event_s, self._activities.settle())
        if self._counts_energy and now_s >= self._first_s:
            working = ((model, (machine.working & kind).bit_count()) for model, kind in machine.nodes.kinds)
            full_w = sum((model.computing_w - model.idle_w) * count for model, count in working)
            self.meter.undrawn_w = full_w - (self._activities.hosts.total_w - self._all_idle_w)
            computing = machine.working | machine.lent
            self.meter.read(now_s, computing, machine.booting, machine.halting, machine.off, machine.switches)

    def _begin(self, running: RunningJob, logged: LoggedJob) -> None:
        super()._begin(running, logged)
        if self._running.get(running.job) is running:
            self._execute(running, logged.profile)


def _drawing(host: Host, model: PowerModel) -> Host:
    """The host with the figures of the scenario, which may differ from those of the platform."""
    epsilon_w = model.computing_w
    if host.wattages and (own := host.wattages[host.pstate]).full_w != own.idle_w:
        share = (own.epsilon_w - own.idle_w) / (own.full_w - own.idle_w)
        epsilon_w = model.idle_w + share * (model.computing_w - model.idle_w)
    return replace(host, wattages=(Wattage(model.idle_w, epsilon_w, model.computing_w),) * (host.pstate + 1))
