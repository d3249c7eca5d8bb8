"""Share what the server can bear among campaigns."""

from collections.abc import Mapping
from dataclasses import dataclass

from fallow.model.harvest import HarvestObservation
from fallow.policies.harvest.protection.profiles import Profile

# No campaign gets less than an even split of this part of the budget, so that all advance.
_EVEN_PART = 0.15


@dataclass(frozen=True)
class Claim:
    size_bytes: float  # of a task
    share: float
    most_per_s: float  # the starts that its tasks and the cores would allow


def claims_of(profiles: Mapping[str, Profile], seen: HarvestObservation) -> dict[str, Claim]:
    """For the campaigns that have tasks ready and are known to use the server.

    Shares follow the bytes that each has left to move, so that all end together. Heavy and light tasks then stay mixed
    to the last, and neither the server nor the cores stand idle while the other is full.
    """
    assert seen.file_server is not None
    traffic, free_cores = seen.file_server.campaigns, seen.idle_cores + seen.running_cores
    startable: dict[str, int] = {}
    left: dict[str, float] = {}
    for demand in seen.demands:
        if (profile := profiles.get(name := demand.campaign)) and profile.size_bytes >= 1:
            startable[name] = startable.get(name, 0) + demand.count
            left[name] = left.get(name, 0.0) + max(demand.count, (demand.work_s or 0.0) / profile.run_s)
    top = max((traffic[name].priority for name in left), default=0)
    wants = {
        name: tasks * profiles[name].size_bytes * traffic[name].weight * (traffic[name].priority == top)
        for name, tasks in left.items()
    }
    claims = {}
    for name, want in wants.items():
        run_s, period_s = profiles[name].run_s, max(seen.period_s, 1e-3)
        slots = max(1, min(startable[name] + len(traffic[name].ages_s), free_cores // traffic[name].cores))
        # With some to spare, so that the pace holds nothing back that something else already does.
        most_per_s = 2 * min(slots / min(run_s, period_s), max(left[name], 1) / period_s)
        share = max(want / sum(wants.values()), _EVEN_PART / len(wants))
        claims[name] = Claim(profiles[name].size_bytes, share, most_per_s)
    return claims


def share_out(budget_bytes_per_s: float, claims: Mapping[str, Claim]) -> dict[str, float]:
    """Starts per second, by campaign. What one cannot use goes to the others."""
    starts_per_s, shares_left = {}, sum(claim.share for claim in claims.values())
    for name, claim in sorted(claims.items(), key=lambda it: it[1].most_per_s * it[1].size_bytes / it[1].share):
        fair_bytes_per_s = max(0.0, budget_bytes_per_s) * claim.share / shares_left
        starts_per_s[name] = min(claim.most_per_s, fair_bytes_per_s / claim.size_bytes)
        budget_bytes_per_s -= starts_per_s[name] * claim.size_bytes
        shares_left -= claim.share
    return starts_per_s
