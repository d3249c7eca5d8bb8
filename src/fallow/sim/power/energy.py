"""The energy side of a simulation: building it, and what it gives."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from fallow.formats.scenarios.power_sections import PowerSection
from fallow.formats.scenarios.power_settings import power_policy_of, powered_nodes, tariffs_of
from fallow.formats.scenarios.scenario import Scenario
from fallow.formats.scenarios.sections import SchedulerSection, WorkloadSection
from fallow.model.errors import InputError
from fallow.model.jobs import LoggedJob, RunningJob, Workload
from fallow.model.node_masks import NodeMasks
from fallow.model.platform import Outage, Platform
from fallow.model.power import Tariff
from fallow.model.power_record import PowerRecord, Switch
from fallow.policies.power import BUILT_IN_POLICIES
from fallow.policies.power.guarded import Guarded
from fallow.policies.power.observation import PowerPolicy
from fallow.policies.scheduling.orders import Score
from fallow.policies.scheduling.scheduler import Scheduler
from fallow.sim.normal_jobs import NormalJobs
from fallow.sim.power.jobs import PoweredJobs
from fallow.sim.power.machine import SwitchLog
from fallow.sim.power.meter import Meter


def counts_energy(scenario: Scenario, platform: Platform) -> bool:
    return scenario.has("power") or scenario.has("node_power") or any(node.power for node in platform.nodes)


@dataclass
class Energy:
    policy_name: str
    policy: PowerPolicy
    nodes: NodeMasks
    tariffs: Mapping[str, Tariff]
    # The profiles whose jobs compute for only a share of their time.
    loads: Mapping[str, float] = field(default_factory=dict)
    section: PowerSection = field(default_factory=PowerSection)
    meter: Meter = field(init=False)
    # None for a replay.
    jobs: PoweredJobs | None = field(default=None, init=False)
    jobs_class: type[PoweredJobs] = field(default=PoweredJobs, init=False)
    switches: Iterable[Switch] = field(default=(), init=False)
    # What was drawn before the first submission, if nodes could be switched by then.
    before_j: Callable[[], float] | None = field(default=None, init=False)

    @classmethod
    def of(
        cls, scenario: Scenario, workload: Workload, platform: Platform, epoch_s: float | None, notes: list[str]
    ) -> "Energy":
        name = scenario.section(PowerSection).policy if scenario.has("power") else "none"
        policy, nodes = power_policy_of(scenario, notes), powered_nodes(scenario, platform)
        if name not in BUILT_IN_POLICIES:
            policy = Guarded(policy, name)
        if policy.switches_nodes and not all(model.can_sleep for model, _ in nodes.kinds):
            notes.append("Hosts with no sleep_pstates stay on, unless a [[node_power]] section gives their figures.")
        tariffs = tariffs_of(scenario, epoch_s)
        # In Batsim a delay leaves its hosts idle. The named models know no such thing.
        loads = workload.loads if any(node.power for node in platform.nodes) else {}
        return cls(name, policy, nodes, tariffs, loads, scenario.section(PowerSection))

    def scheduled(
        self,
        scenario: Scenario,
        jobs: Sequence[LoggedJob],
        outages: Sequence[Outage],
        scheduler: Scheduler,
        score: Score | None,
    ) -> PoweredJobs:
        self._check_rationing(scenario)
        window = scenario.section(WorkloadSection)
        # The first submission may be a bundle's.
        is_from_zero = _harvests(scenario) and (window.length_s or window.from_s is not None)
        first_s = 0.0 if is_from_zero or not jobs else jobs[0].submit_s
        try:
            return self.powered_jobs(jobs, outages, scheduler, score, first_s)
        except InputError as error:
            raise scenario.placed(error, "power", "energy") from None

    def powered_jobs(
        self,
        jobs: Sequence[LoggedJob],
        outages: Sequence[Outage],
        scheduler: Scheduler,
        score: Score | None,
        first_s: float,
    ) -> PoweredJobs:
        self.jobs = self.jobs_class(self.nodes, jobs, outages, scheduler, score, self.policy, first_s, self.loads)
        self.meter = self.jobs.meter
        return self.jobs

    def log_switches(self) -> None:
        if self.jobs:
            self.switches = self.jobs.machine.log = SwitchLog(self.nodes)

    def watch_replay(self, scenario: Scenario, jobs: NormalJobs) -> None:
        """Recorded jobs cannot wait for a boot, so their nodes stay on."""
        if self.policy.switches_nodes or _harvests(scenario):
            cause = "a replay keeps its recorded starts, so it can only count the normal jobs' energy on nodes left on"
            raise scenario.placed(InputError(cause, 'set scheduler.policy = "easy"'), "scheduler", "policy")
        meter = self.meter = Meter(self.nodes)
        working = 0

        def follow(now_s: float, started: Sequence[RunningJob], ended: Sequence[RunningJob]) -> None:
            nonlocal working
            if jobs.jobs and now_s >= jobs.jobs[0].submit_s:
                for run in (*ended, *started):
                    working ^= run.cores.mask()
                meter.read(now_s, self.nodes.touched(working), 0, 0, 0, 0)

        jobs.watchers.append(follow)

    def record(self, now_s: float) -> PowerRecord:
        """From the first submission to the last completion, or to `now_s` if work is under way or there was none."""
        readings = self.meter.readings
        stop = next((number for number in range(len(readings), 0, -1) if readings[number - 1].computing), len(readings))
        return PowerRecord(
            self.policy_name,
            self.nodes,
            readings[:stop],
            readings[stop].time_s if stop < len(readings) else now_s,
            len(self.jobs.waited_for_boot) if self.jobs else 0,
            self.jobs.unresponsiveness.samples if self.jobs else [],
            self.tariffs,
            self.loads,
            self.policy.budget,
            self.switches,
            self.before_j() if self.before_j else self.meter.all_idle_w * (readings[0].time_s if readings else 0),
        )

    def _check_rationing(self, scenario: Scenario) -> None:
        if not self.policy.rations:
            return
        what = f"the power policy {self.policy_name} holds jobs back itself"
        if scenario.section(SchedulerSection).policy != "easy":
            raise scenario.placed(InputError(f"{what}, on EASY", 'set policy = "easy"'), "scheduler", "policy")
        if scenario.has("reservation"):
            error = InputError(f"{what}, and knows no reservations", "remove them, or use opportunistic or auto")
            raise scenario.placed(error, "reservation", 0)
        if self.policy.rations == "jobs" and _harvests(scenario):
            error = InputError("bundles would spend energy that the budget keeps for jobs", "remove the campaigns")
            raise scenario.placed(error, "power", "policy")


def _harvests(scenario: Scenario) -> bool:
    return scenario.has("harvest") or scenario.has("campaign")
