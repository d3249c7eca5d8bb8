"""Which cores are free, and which of its five states each node is in."""

from bisect import insort
from collections.abc import Callable, Iterator
from math import inf

from fallow.model.cores import CoreSet, lowest_bits
from fallow.model.node_masks import NodeMasks
from fallow.model.power_record import Switch
from fallow.sim.machine import Machine


class SwitchLog:
    """When which nodes began or ended a switch. Only Batsim's files need it, so it is kept on request."""

    def __init__(self, nodes: NodeMasks) -> None:
        self.entries: list[tuple[float, int, bool, bool]] = []
        self._platform = nodes.platform

    def __iter__(self) -> Iterator[Switch]:
        for time_s, mask, to_sleep, is_done in self.entries:
            yield Switch(time_s, CoreSet.of(self._platform.count_by_node(CoreSet.of_mask(mask))), to_sleep, is_done)


class PoweredMachine(Machine):
    """A sleeping node's cores are free: the job that takes them waits until the node is on. All sets are masks."""

    def __init__(self, nodes: NodeMasks) -> None:
        super().__init__(nodes.platform.cores)
        self.nodes = nodes
        # Cores: free for jobs; held by jobs; held by jobs that have begun; running bundles, though free for jobs.
        self.free = nodes.all
        self.claimed = self.working = self.lent = 0
        self.closed = 0
        # Nodes. Those in `_rebooting` are switching off, and will switch on at once.
        self.off = self.halting = self.booting = self._rebooting = 0
        self.switches = 0
        self.log: SwitchLog | None = None
        self.next_s = inf
        # Kills a bundle on these cores.
        self.reclaim: Callable[[int], None] = lambda cores: None
        # When each switch ends, and its nodes; earliest first.
        self._switching: list[tuple[float, int]] = []

    @property
    def asleep(self) -> int:
        """Nodes that will be off, unless they are woken."""
        return self.off | (self.halting ^ self._rebooting)

    @property
    def usable_by_bundles(self) -> int:
        return self.free & ~(self.off | self.halting | self.booting)

    def free_set(self) -> CoreSet:
        return CoreSet.of_mask(self.free)

    def choose(self, count: int, among: int) -> int:
        """The cores that are ready soonest; of those, first the ones on nodes that compute anyway."""
        not_on = among & (self.off | self.halting | self.booting)
        on = among ^ not_on
        if (on_cores := on.bit_count()) >= count:
            while self.lent and (on & ~self.lent).bit_count() < count:
                self.reclaim(on)
            return self._packed(on & ~self.lent if self.lent else on, count)
        chosen, count = on, count - on_cores
        booting = [nodes & self.booting for _, nodes in self._switching] if not_on & self.booting else []
        for nodes in (*booting, self._rebooting, self.off, self.halting):
            if some := not_on & nodes:
                some = self._packed(some, count)
                chosen, not_on, count = chosen | some, not_on ^ some, count - some.bit_count()
                if not count:
                    break
        return chosen

    def claim(self, cores: int, now_s: float) -> float:
        """Give free cores to a job, and return when they will all be on."""
        while self.lent & cores:
            self.reclaim(cores)
        self.free ^= cores
        self.claimed |= cores
        self.free_cores = self.free.bit_count()
        if not cores & (self.off | self.halting | self.booting):
            return now_s
        self.switch_on(self.nodes.touched(cores) & self.asleep, now_s)
        ready_s = now_s
        for end_s, nodes in self._switching:
            if mine := nodes & cores:
                boots_s = (model.switch_on_s for model, kind in self.nodes.kinds if mine & kind)
                ready_s = max(ready_s, end_s + max(boots_s) if mine & self.halting else end_s)
        return ready_s

    def give_back(self, cores: int) -> None:
        self.claimed ^= cores
        self.working ^= self.working & cores
        self.free |= cores & ~self.closed if self.closed else cores
        self._count()

    def close_only(self, closed: CoreSet) -> None:
        self.closed = closed.mask()
        self.free = self.nodes.all & ~(self.claimed | self.closed)
        self._count()
        while self.lent & self.closed:
            self.reclaim(self.closed)

    def switch_off(self, nodes: int, now_s: float) -> None:
        while self.lent & nodes:
            self.reclaim(nodes)
        self.halting |= nodes
        self._begin(nodes, now_s, is_boot=False)

    def switch_on(self, nodes: int, now_s: float) -> None:
        self._rebooting |= nodes & self.halting
        if off := nodes & self.off:
            self.off ^= off
            self.booting |= off
            self._begin(off, now_s, is_boot=True)

    def finish_switches(self, now_s: float) -> None:
        switching = self._switching
        while switching and switching[0][0] <= now_s:
            end_s, nodes = switching.pop(0)
            if self.log:
                self.log.entries.append((end_s, nodes, not nodes & self.booting, True))
            if nodes & self.booting:
                self.booting ^= nodes
                continue
            self.halting ^= nodes
            self.off |= nodes
            if again := nodes & self._rebooting:
                self._rebooting ^= again
                self.switch_on(again, end_s)
        self.next_s = switching[0][0] if switching else inf

    def _begin(self, nodes: int, now_s: float, *, is_boot: bool) -> None:
        self.switches += self.nodes.count(nodes)
        if self.log:
            self.log.entries.append((now_s, nodes, not is_boot, False))
        for model, kind in self.nodes.kinds:
            if some := nodes & kind:
                insort(self._switching, (now_s + (model.switch_on_s if is_boot else model.switch_off_s), some))
        self.next_s = self._switching[0][0]

    def _packed(self, among: int, count: int) -> int:
        beside_jobs = among & self.nodes.touched(self.claimed | self.lent)
        if not beside_jobs:
            return lowest_bits(among, count)
        lacking = count - beside_jobs.bit_count()
        return (
            beside_jobs | lowest_bits(among ^ beside_jobs, lacking) if lacking > 0 else lowest_bits(beside_jobs, count)
        )

    def _count(self) -> None:
        self.free_cores = self.free.bit_count()
        self.withheld_cores = (self.closed & ~self.claimed).bit_count() if self.closed else 0
