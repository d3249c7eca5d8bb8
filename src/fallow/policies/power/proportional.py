"""Proportional shutdown (Poquet, 2017): only a share of the nodes is usable, unless a job needs more."""

from dataclasses import dataclass
from math import floor, inf

from fallow.model.errors import InputError
from fallow.model.node_masks import NodeMasks
from fallow.policies.power.observation import PowerDecision, PowerObservation
from fallow.policies.power.opportunistic import Opportunistic


@dataclass
class Proportional(Opportunistic):
    """The other nodes are off. With `idle_s`, usable nodes are also switched off opportunistically."""

    rations = "cores"

    idle_s: float = inf
    share: float = 0.9

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 0 < self.share <= 1:
            raise InputError("share must be above 0 and at most 1", "write it like 0.9")

    def begin(self, nodes: NodeMasks, now_s: float) -> int:
        super().begin(nodes, now_s)
        usable_nodes = max(1, floor(self.share * len(nodes.platform.nodes) + 1e-9))
        self._usable_cores = nodes.platform.first_core(usable_nodes)
        return self._usable_cores

    def step(self, seen: PowerObservation) -> PowerDecision:
        overdue, next_s = self._overdue(seen)
        return PowerDecision(overdue | surplus(seen, self._usable_cores, overdue), 0, next_s, self._usable_cores)


def surplus(seen: PowerObservation, usable_cores: int, leaving: int) -> int:
    """The idle nodes beyond those that jobs may use, once the nodes of `leaving` are off."""
    idle = seen.idle ^ leaving
    if not idle:
        return 0
    awake_cores = seen.nodes.platform.cores - seen.free_cores + seen.warm_cores - leaving.bit_count()
    if awake_cores <= usable_cores:
        return 0
    return idle ^ seen.nodes.covering(idle, idle.bit_count() - (awake_cores - usable_cores))
