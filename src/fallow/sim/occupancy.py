"""Which cores of each node are idle, once both normal jobs and bundles have theirs."""

from collections.abc import Callable, Collection, Sequence
from random import Random
from typing import Generic, TypeVar

from fallow.model.cluster import Node
from fallow.model.jobs import Job, RunningJob
from fallow.model.platform import Platform
from fallow.sim.simulation import Simulation

Tenant = TypeVar("Tenant")


class Occupancy(Generic[Tenant]):
    """A scheduler's own choice of cores ignores bundles. So only its counts are kept, and its jobs are placed anew:
    on idle cores first, then on those of victims. Under the rule `placed` they keep their nodes instead.
    """

    def __init__(
        self,
        simulation: Simulation,
        rule: str,
        random: Random,
        evict: Callable[[Tenant], None],
        platform: Platform | None = None,
    ) -> None:
        """`evict` is told of each victim, and must `vacate` it. A `platform` of its own has no normal jobs."""
        platform = platform or simulation.platform
        self._simulation = simulation
        self._rule = rule
        self._random = random
        self._evict = evict
        sizes = platform.nodes
        self.nodes = [Node(node.name, node.cores, node.cores) for node in sizes]
        self.idle_cores = platform.cores
        self._idle = {number: node.cores for number, node in enumerate(sizes)}  # only nodes that have some
        self._tenants: dict[Tenant, tuple[int, int]] = {}  # the node and the cores of each, oldest first
        # Cores by node, for each normal job. None stands for outages.
        self._held: dict[Job | None, dict[int, int]] = {None: {}}
        self._held_cores = 0

    def node_for(self, cores: int, node: int | None, avoid: Collection[str]) -> int | None:
        """A node with so many idle cores."""
        if node is not None:
            return node if self._idle.get(node, 0) >= cores else None
        for number, idle in self._idle.items():
            if idle >= cores and self.nodes[number].name not in avoid:
                return number
        return None

    def occupy(self, tenant: Tenant, node: int, cores: int) -> None:
        self._tenants[tenant] = node, cores
        self._change(node, -cores)

    def vacate(self, tenant: Tenant) -> None:
        self._change(*self._tenants.pop(tenant))

    def follow(self, started: Sequence[RunningJob], ended: Sequence[RunningJob]) -> None:
        """Take in one instant's changes to normal jobs and nodes."""
        if self._rule == "placed":
            self._follow_nodes()
            return
        for run in ended:
            self._give_back(run.job)
        self._give_back(None)
        # A replayed log may hold more than the platform has.
        busy_cores = self._simulation.platform.cores - self._simulation.idle_cores
        for run in started:
            self._take(run.job, min(run.job.cores, busy_cores - self._held_cores))
        self._take(None, busy_cores - self._held_cores)

    def _give_back(self, holder: Job | None) -> None:
        for node, cores in self._held.pop(holder, {}).items():
            self._change(node, cores)
            self._held_cores -= cores

    def _take(self, holder: Job | None, cores: int) -> None:
        held = self._held[holder] = {}
        while cores > 0:
            if not self._idle:
                self._evict(self._victim(list(self._tenants)))
            # The fullest node first, as schedulers pack, unless every node is a single core anyway.
            is_uniform = len(self._idle) == self.idle_cores
            node = next(iter(self._idle)) if is_uniform else min(self._idle, key=self._idle.__getitem__)
            taken = min(cores, self._idle[node])
            held[node] = held.get(node, 0) + taken
            self._change(node, -taken)
            self._held_cores += taken
            cores -= taken

    def _follow_nodes(self) -> None:
        free = self._simulation.idle_cores_by_node()
        tenants: dict[int, list[Tenant]] = {}
        for tenant, (node, _) in self._tenants.items():
            tenants.setdefault(node, []).append(tenant)
        for node in sorted(free.keys() | self._idle.keys() | tenants.keys()):
            here = tenants.get(node, [])
            while (idle := free.get(node, 0) - sum(self._tenants[tenant][1] for tenant in here)) < 0:
                here.remove(victim := self._victim(here))
                self._evict(victim)
            if change := idle - self._idle.get(node, 0):
                self._change(node, change)

    def _victim(self, tenants: list[Tenant]) -> Tenant:
        if self._rule in ("youngest", "oldest"):
            return tenants[-1 if self._rule == "youngest" else 0]
        return self._random.choice(tenants)

    def _change(self, number: int, cores: int) -> None:
        node = self.nodes[number]
        idle = node.idle_cores + cores
        self.nodes[number] = Node(node.name, node.cores, idle)
        self.idle_cores += cores
        if idle:
            self._idle[number] = idle
        else:
            del self._idle[number]
