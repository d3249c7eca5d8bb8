"""How harvesting amends a power policy's decisions."""

from msgspec import Struct
from msgspec.structs import replace

from fallow.policies.power.observation import PowerDecision, PowerObservation


class BundlesSay(Struct, frozen=True):
    # Whether a node that runs only bundles counts as busy.
    keeps_nodes: bool = True
    # A node that falls idle stays on this long, for a bundle to come.
    grace_s: float = 0.0
    # Idle cores to keep on or to wake.
    wanted_cores: int = 0

    def amended(self, decision: PowerDecision, seen: PowerObservation, lent_cores: int) -> PowerDecision:
        switch_off, switch_on, wake_s = decision.switch_off, decision.switch_on, decision.wake_s
        for since_s, nodes in seen.idle_since:
            if nodes & switch_off and since_s + self.grace_s > seen.now_s:
                switch_off, wake_s = switch_off & ~nodes, min(wake_s, since_s + self.grace_s)
        if self.wanted_cores:
            lacking = self.wanted_cores + lent_cores - seen.warm_cores
            switch_off ^= seen.nodes.covering(switch_off, lacking + switch_off.bit_count())
            switch_on |= seen.nodes.covering(seen.asleep, lacking)
        return replace(decision, switch_off=switch_off, switch_on=switch_on, wake_s=wake_s)
