"""Bundles on a cluster whose nodes sleep: they lie on particular cores, and only on nodes that are on."""

from collections.abc import Callable, Sequence
from random import Random

from fallow.model.cores import CoreSet, lowest_bits
from fallow.model.harvest import Demand
from fallow.model.jobs import RunningJob
from fallow.sim.occupancy import Occupancy, Tenant
from fallow.sim.power.bundles_say import BundlesSay
from fallow.sim.simulation import Simulation


class PoweredOccupancy(Occupancy[Tenant]):
    """A normal job takes idle cores first, then those of victims, and only then wakes a node."""

    def __init__(self, simulation: Simulation, rule: str, random: Random, evict: Callable[[Tenant], None]) -> None:
        super().__init__(simulation, rule, random, evict)
        assert simulation.energy and simulation.energy.jobs
        self._energy, self._jobs = simulation.energy, simulation.energy.jobs
        self._machine = self._jobs.machine
        self._machine.reclaim = self._reclaim
        self._masks: dict[Tenant, int] = {}
        # The cores that `_idle` counts.
        self._counted = self._machine.nodes.all

    def occupy(self, tenant: Tenant, node: int, cores: int) -> None:
        mask = self._masks[tenant] = lowest_bits(self._counted & self._machine.nodes.of(node), cores)
        self._machine.lent |= mask
        self._counted ^= mask
        super().occupy(tenant, node, cores)
        self._jobs.review(self._simulation.now_s)

    def vacate(self, tenant: Tenant) -> None:
        mask = self._masks.pop(tenant)
        self._machine.lent ^= mask
        self._counted |= mask
        super().vacate(tenant)
        self._jobs.review(self._simulation.now_s)

    def follow(self, started: Sequence[RunningJob], ended: Sequence[RunningJob]) -> None:
        idle = self._machine.usable_by_bundles & ~self._machine.lent
        for cores, sign in ((self._counted & ~idle, -1), (idle & ~self._counted, 1)):
            for node, count in self._simulation.platform.count_by_node(CoreSet.of_mask(cores)).items():
                self._change(node, sign * count)
        self._counted = idle

    def begin(self, cycle_s: float) -> None:
        """The power policy has its first say before the controller."""
        # A controller needs a cycle to see a hole, and may need another to fill it.
        self._grace_s, self._power_rule = 2 * cycle_s, self._rule_now()
        self._jobs.bundles = BundlesSay(grace_s=self._grace_s if self._power_rule != "yield" else 0.0)

    @property
    def has_rule_changed(self) -> bool:
        return self._rule_now() != self._power_rule

    def note_demand(self, demands: Sequence[Demand]) -> None:
        """Apply the operator's rule for what bundles may do to nodes."""
        rule = self._power_rule = self._rule_now()
        wanted = min(sum(demand.count * demand.cores for demand in demands), self._simulation.platform.cores)
        grace_s = self._grace_s if wanted and rule != "yield" else 0.0
        if (say := BundlesSay(rule != "yield", grace_s, wanted if rule == "wake" else 0)) != self._jobs.bundles:
            self._jobs.bundles = say
            self._jobs.review(self._simulation.now_s)

    def close(self) -> None:
        for tenant in list(self._masks):
            self.vacate(tenant)
        self.note_demand(())

    def _rule_now(self) -> str:
        section = self._energy.section
        for name, threshold in (("price", section.bundles_below_price), ("carbon", section.bundles_below_carbon)):
            if threshold is not None and self._energy.tariffs[name].at(self._simulation.now_s)[0] >= threshold:
                return "yield"
        return section.bundles

    def _reclaim(self, cores: int) -> None:
        self._evict(self._victim([tenant for tenant, mask in self._masks.items() if mask & cores]))
