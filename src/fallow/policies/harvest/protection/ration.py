"""From what the server can bear to a decision: paces, and no more cores than those paces can use."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from msgspec.structs import replace

from fallow.model.file_server import Traffic
from fallow.model.harvest import BundleView, HarvestDecision, HarvestObservation, Pace
from fallow.policies.harvest.protection.profiles import Profile


@dataclass(frozen=True)
class Allowance:
    """One campaign's. None: no limit."""

    starts_per_s: float | None = None
    most_running: int | None = None


class Ration:
    def __init__(
        self, seen: HarvestObservation, profiles: Mapping[str, Profile], allowances: Mapping[str, Allowance]
    ) -> None:
        assert seen.file_server is not None
        traffic = seen.file_server.campaigns
        self._allowances = allowances
        staying = [bundle for bundle in seen.bundles if bundle.is_running and not bundle.is_leaving]
        self._idle = [bundle for bundle in staying if bundle.spare_cores >= bundle.request.cores]
        busy_cores = sum(it.cores * sum(age_s > 0 for age_s in it.ages_s) for it in traffic.values())
        # Placement counts on idle bundles by itself, but not on the free cores of busy ones.
        spare_cores = sum(it.request.cores for it in staying) - sum(it.request.cores for it in self._idle) - busy_cores
        slots = {
            name: _more_slots(allowance, profiles.get(name), traffic[name], seen.period_s)
            for name, allowance in allowances.items()
        }
        demands = []
        for demand in seen.demands:
            count = min(demand.count, slots.get(demand.campaign, demand.count))
            if demand.campaign in slots:
                slots[demand.campaign] -= count
                housed = min(count, max(0, spare_cores) // demand.cores)
                count, spare_cores = count - housed, spare_cores - housed * demand.cores
            demands.append(replace(demand, count=count))
        self.seen = replace(seen, demands=demands)
        # Whether it is the server that tasks wait for, and not the cores.
        paced_cores = sum(
            traffic[name].cores * _mean_running(it, profiles.get(name)) for name, it in allowances.items()
        )
        self.holds_back = bool(allowances) and paced_cores < seen.idle_cores + seen.running_cores

    def apply(self, decision: HarvestDecision) -> HarvestDecision:
        """`decision` was made on `self.seen`."""
        pace = dict(decision.pace)
        for name, allowance in self._allowances.items():
            most_running = 0 if allowance.starts_per_s == 0 else allowance.most_running
            gap_s = 1 / allowance.starts_per_s if allowance.starts_per_s else 0.0
            pace[name] = replace(pace.get(name, Pace()), most_running=most_running, least_gap_s=gap_s)
        return replace(decision, pace=pace, drain=list(dict.fromkeys([*decision.drain, *self._unneeded()])))

    def _unneeded(self) -> list[str]:
        """An idle bundle stays for the next start, so those that no start is likely to need must be sent home."""
        demands, tags = self.seen.demands, []
        wanted_cores = sum(it.count * it.cores for it in demands)
        # A few more than needed are cheaper than a new job in the next cycle.
        wanted_cores += math.ceil(math.sqrt(wanted_cores))

        def is_useful(bundle: BundleView) -> bool:
            left_s = math.inf if bundle.left_s is None else bundle.left_s
            return any(it.cores <= bundle.request.cores and it.shortest_need_s < left_s for it in demands)

        for bundle in self._idle:
            if wanted_cores > 0 and is_useful(bundle):
                wanted_cores -= bundle.request.cores
            else:
                tags.append(bundle.tag)
        return tags


def _mean_running(allowance: Allowance, profile: Profile | None) -> float:
    if allowance.starts_per_s is None or profile is None:
        return allowance.most_running or 0
    return allowance.starts_per_s * profile.run_s


def _more_slots(allowance: Allowance, profile: Profile | None, traffic: Traffic, period_s: float) -> int:
    """The most by which the campaign's running tasks may grow during the coming cycle."""
    running_s = [age_s for age_s in traffic.ages_s if age_s > 0]
    slots = math.inf if allowance.most_running is None else allowance.most_running - len(running_s)
    if allowance.starts_per_s is not None and profile is not None:
        rate_per_s, run_s = allowance.starts_per_s, profile.run_s
        if traffic.last_turn_age_s is not None and rate_per_s * (traffic.last_turn_age_s + 2 * period_s) < 1:
            return 0
        span_s = min(period_s, max(profile.runs_s))
        ends_s = sorted(run_s - age_s for age_s in running_s if 0 < run_s - age_s < span_s)
        growth = max(rate_per_s * time_s - ended for ended, time_s in enumerate([*ends_s, span_s]))
        slots = min(slots, math.ceil(growth + math.sqrt(rate_per_s * span_s)))
    return int(max(0, slots))
