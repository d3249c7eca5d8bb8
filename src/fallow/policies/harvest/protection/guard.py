"""The file server as a second constraint on a controller that fills idle cores."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from msgspec.structs import replace

from fallow.model.file_server import FileServerView, Reading
from fallow.model.harvest import HarvestDecision, HarvestObservation
from fallow.model.units import format_duration, format_size
from fallow.policies.harvest.protection.beliefs import Beliefs
from fallow.policies.harvest.protection.blindness import Blindness
from fallow.policies.harvest.protection.profiles import Profile, learn
from fallow.policies.harvest.protection.ration import Allowance, Ration
from fallow.policies.harvest.protection.search import RateSearch
from fallow.policies.harvest.protection.sharing import Claim, claims_of, share_out

# Until one of its tasks has ended, a campaign is taken to hold a thread for this long with each.
_UNKNOWN_THREAD_S = 120.0
# Under a sensor that counts no threads, the runners' own limit covers more of that risk.
_UNKNOWN_GAP_S = 10.0
# Short tasks, one after another, would be a flood too.
_TRIALS_PER_S = 1.0
# Runners hold running tasks back only beyond the pace of starts, which is the gentler means.
_RUNNER_SLACK = 1.25
# While the sensor fails, the pace falls no lower than this, so that a campaign still ends some day.
_BLIND_STARTS_PER_S = 1 / 60


@dataclass
class Guard:
    profiles: dict[str, Profile] = field(default_factory=dict)  # by campaign
    beliefs: Beliefs = field(default_factory=Beliefs)
    search: RateSearch = field(default_factory=RateSearch)
    blindness: Blindness = field(default_factory=Blindness)
    budget_bytes_per_s: float = 0.0  # at the last good reading

    def step(self, seen: HarvestObservation, fill: Callable[[HarvestObservation], HarvestDecision]) -> HarvestDecision:
        """What `fill` decides for the tasks that the server can bear, at a pace that it can bear."""
        server = seen.file_server
        assert server is not None
        reading = server.reading
        learn(self.profiles, server)
        claims = claims_of(self.profiles, seen)
        kept = self.blindness.step(reading, seen.period_s)
        signals = self._set_budget(server, claims, seen)
        budget_bytes_per_s = kept * self.budget_bytes_per_s
        allowances = {name: Allowance(rate) for name, rate in share_out(budget_bytes_per_s, claims).items()}
        if kept < 1:
            slow = [name for name, it in allowances.items() if (it.starts_per_s or 0.0) < _BLIND_STARTS_PER_S]
            held = share_out(self.budget_bytes_per_s, claims)
            allowances |= {name: Allowance(min(held[name] or 1.0, _BLIND_STARTS_PER_S), 1) for name in slow}
        trials = self._trials(server, seen, is_backing_off=kept < 1)
        ration = Ration(seen, self.profiles, allowances | trials)
        decision = ration.apply(fill(ration.seen))
        why = self.blindness.describe(reading) or _why(reading, claims, allowances, trials)
        if seen.demands and (reading.load is None or ration.holds_back):
            decision = replace(decision, reason=why, pace_reason=why)
        return replace(
            decision,
            bundle_bytes_per_s=self._runner_limit(reading, kept, seen),
            holds_for_s=0.0,
            reference=reading.reference,
            output=reading.load,
            input=budget_bytes_per_s / 1e6,
            signals={**decision.signals, **signals, "running_cores": seen.running_cores},
        )

    def _set_budget(
        self, server: FileServerView, claims: Mapping[str, Claim], seen: HarvestObservation
    ) -> dict[str, float]:
        reading, beliefs = server.reading, self.beliefs
        if reading.counts_threads:
            from fallow.policies.harvest.protection.planning import Planner

            planner = Planner(beliefs, self.profiles, server, seen.now_s, seen.period_s)
            if reading.load is not None:
                self.budget_bytes_per_s = planner.budget_bytes_per_s(claims)
            load_per_mb_per_s = 1e6 * beliefs.gain * beliefs.thread_s_per_byte
            return {"aim": planner.aim, "others": beliefs.others, "load_per_mb_per_s": load_per_mb_per_s}
        if reading.load is not None and reading.reference is not None:
            task_s = max((self.profiles[name].run_s for name in claims), default=0.0)
            self.budget_bytes_per_s = self.search.step(reading, server.moved_bytes, seen.period_s, task_s)
        return {"moved_mb_per_s": server.moved_bytes / 1e6 / max(seen.period_s, 1e-3)}

    def _trials(
        self, server: FileServerView, seen: HarvestObservation, *, is_backing_off: bool
    ) -> dict[str, Allowance]:
        """A few tasks of each campaign that nothing is known of, and more as they prove to be long."""
        reading = server.reading
        unknown = [name for name in dict.fromkeys(it.campaign for it in seen.demands) if name not in self.profiles]
        if reading.load is None or reading.reference is None:
            return {name: Allowance(_TRIALS_PER_S, int(is_backing_off)) for name in unknown}
        trials = {}
        for position, name in enumerate(unknown):
            age_s = max([0.0, *server.campaigns[name].ages_s])
            if reading.counts_threads:
                threads = reading.reference - self.beliefs.others
                most = max(1, int(threads * (1 + age_s / _UNKNOWN_THREAD_S) / len(unknown)))
                is_open = threads > position
            else:
                most, is_open = 1 + int(age_s / _UNKNOWN_GAP_S), reading.load <= reading.reference
            trials[name] = Allowance(None if reading.counts_threads else _TRIALS_PER_S, most if is_open else 0)
        return trials

    def _runner_limit(self, reading: Reading, kept: float, seen: HarvestObservation) -> float | None:
        """A bundle may take the whole budget while the server is well, and only its part while it is not."""
        is_well = reading.load is not None and reading.load <= (reading.reference or 0.0)
        if not reading.counts_threads:
            bytes_per_s = _RUNNER_SLACK * self.search.bytes_per_s
        elif is_well or not self.beliefs.thread_s_per_byte:
            return None
        else:
            reference = reading.reference or 0.0
            threads = max(reference - self.beliefs.others, reference / 10)
            bytes_per_s = threads / (self.beliefs.gain * self.beliefs.thread_s_per_byte)
        bundles = 1 if is_well else max(1, sum(bundle.is_running for bundle in seen.bundles))
        # Running tasks must be able to end.
        return max(kept, 0.05) * bytes_per_s / bundles


def _why(
    reading: Reading, claims: Mapping[str, Claim], allowances: Mapping[str, Allowance], trials: Mapping[str, Allowance]
) -> str:
    level = f"the file server is at {reading.load:.3g}{reading.unit} (reference {reading.reference:.3g}{reading.unit})"
    starts_per_s = sum(it.starts_per_s or 0.0 for it in allowances.values())
    if starts_per_s:
        pace = f"one every {format_duration(1 / starts_per_s)}" if starts_per_s < 10 else f"{starts_per_s:.0f} a second"
        bytes_per_s = sum((it.starts_per_s or 0.0) * claims[name].size_bytes for name, it in allowances.items())
        return f"{level}, so tasks start {pace}, which is {format_size(bytes_per_s)}/s"
    if any(it.most_running for it in trials.values()):
        return f"{level}, and only a few tasks run until one has shown what it reads and writes"
    return f"{level}, so no task that uses it starts for now"
