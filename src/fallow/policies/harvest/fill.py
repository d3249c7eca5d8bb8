"""The baseline that any pilot system gives: a bundle on every idle core, whatever its hole may last."""

from dataclasses import dataclass

from fallow.model.harvest import HarvestDecision, HarvestObservation
from fallow.model.units import counted
from fallow.policies.harvest.placement import Placement


@dataclass
class Fill:
    def step(self, seen: HarvestObservation) -> HarvestDecision:
        plan = Placement(seen)
        for demand in seen.demands:
            plan.place_on_idle_cores(demand)
        cores, idle_cores = plan.new_cores, seen.idle_cores
        return HarvestDecision(
            submit=plan.submit,
            drain=plan.unwanted(),
            reason=f"asked for {cores:,} of {counted(idle_cores, 'idle core')}",
            holds_for_s=0.0 if idle_cores else 3600.0,
            output=seen.running_cores,
            input=cores,
            signals={"idle_cores": idle_cores},
        )
