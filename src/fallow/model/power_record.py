"""What a simulation's nodes did and drew."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from msgspec import Struct

from fallow.model.cores import CoreSet
from fallow.model.jobs import Run
from fallow.model.node_masks import NodeMasks
from fallow.model.power import EnergyBudget, PowerReading, Tariff


class Switch(Struct, frozen=True, gc=False):
    """The beginning or the end of a change of power state."""

    time_s: float
    nodes: CoreSet
    to_sleep: bool
    is_done: bool
    # The state reached, where an external scheduler chose it.
    pstate: int | None = None


@dataclass(frozen=True)
class PowerRecord:
    policy: str
    nodes: NodeMasks
    # In order of time. The last holds until `end_s`.
    readings: Sequence[PowerReading]
    end_s: float
    jobs_waiting_for_boot: int
    # Samples of the time and the liquid load horizon.
    horizons_s: Sequence[tuple[float, float]]
    # `price` and `carbon`, where they are known.
    tariffs: Mapping[str, Tariff]
    # The profiles whose jobs compute for only a share of their time.
    loads: Mapping[str, float]
    budget: EnergyBudget | None
    switches: Iterable[Switch] = ()
    # What was drawn from time 0 to the first reading.
    before_j: float = 0.0

    def energy_j(self, run: Run) -> float:
        """What the job's cores drew while it ran, each as its share of a computing node."""
        if run.energy_j is not None:
            return run.energy_j
        load, mask = self.loads.get(run.job.profile, 1.0), run.cores.mask()
        power_w = sum(
            (model.idle_w + load * (model.computing_w - model.idle_w)) * self.nodes.share(mask & kind)
            for model, kind in self.nodes.kinds
        )
        return power_w * (run.end_s - run.start_s)
