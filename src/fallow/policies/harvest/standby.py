"""A small queue of bundles on standby, for the next cores that come free."""

from collections.abc import Sequence
from dataclasses import dataclass

from fallow.model.harvest import Demand, HarvestObservation
from fallow.policies.harvest.placement import Placement

_GAIN, _MARGIN = 0.4, 1.5


@dataclass
class Standby:
    """The queue's size follows the cores that come free per cycle.

    With f(k) the cores that standby bundles took in the last cycle, plus those that they missed, the target is
    w(k) = w(k-1) + gain x (margin x f(k) - w(k-1)), and never less than one task's worth.
    """

    target_cores: float = 0.0
    had_queue: bool = False

    def place(self, plan: Placement, unserved: Sequence[tuple[Demand, int]], seen: HarvestObservation) -> int:
        """Queue bundles for the tasks that found no idle cores in `plan`, and return how many cores wait."""
        taken_cores = sum(bundle.request.cores for bundle in seen.started if bundle.request.node is None)
        missed_cores = plan.new_cores if self.had_queue else 0
        self.target_cores += _GAIN * (_MARGIN * (taken_cores + missed_cores) - self.target_cores)
        self.had_queue = bool(unserved)
        if not seen.rules.has_queue:
            return 0
        share_cores = self.target_cores / max(len(unserved), 1)
        return sum(
            plan.place_in_queue(demand, left, left * demand.cores if demand.is_pressing else share_cores)
            for demand, left in unserved
        )
