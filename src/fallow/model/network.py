"""A SimGrid platform's hosts and links, and the routes between them."""

from collections import defaultdict
from dataclasses import dataclass, field
from heapq import heappop, heappush

from msgspec import Struct

from fallow.model.errors import InputError
from fallow.model.topologies import Passage, Topology

_MOST_KEPT_ROUTES = 200_000


class Link(Struct, frozen=True, eq=False, gc=False):
    bytes_per_s: float
    latency_s: float
    # A fat pipe gives each flow its whole bandwidth.
    is_fat_pipe: bool = False


class Wattage(Struct, frozen=True, gc=False):
    idle_w: float
    # At the least load above none.
    epsilon_w: float
    full_w: float

    def at(self, load: float) -> float:
        return self.epsilon_w + min(load, 1.0) * (self.full_w - self.epsilon_w) if load > 0 else self.idle_w


class Host(Struct, frozen=True, gc=False):
    name: str
    # Of one core, in each power state. Empty if the platform gives none.
    flops_per_s: tuple[float, ...] = ()
    cores: int = 1
    pstate: int = 0
    wattages: tuple[Wattage, ...] = ()
    # For each sleep state, the states for switching off and for switching on.
    sleep_states: dict[int, tuple[int, int]] = {}
    properties: dict[str, str] = {}


class Hop(Struct, frozen=True):
    """A declared route. Between zones, it leaves and enters them by their gateways."""

    links: tuple[Link, ...]
    from_gateway: str | None = None
    to_gateway: str | None = None


@dataclass(eq=False)
class Fabric:
    """The network of a cluster that is not flat. Its links are made as routes first need them."""

    topology: Topology
    numbers: dict[str, int]  # of its hosts
    cable: Link
    is_split: bool
    limiter: Link | None
    _links: dict[Passage, Link] = field(default_factory=dict)

    def route(self, source: str, target: str) -> tuple[Link, ...]:
        """As in SimGrid, the cluster's router is no distance from any host."""
        if source not in self.numbers or target not in self.numbers:
            return ()
        return tuple(filter(None, map(self._link, self.topology.route(self.numbers[source], self.numbers[target]))))

    def _link(self, passage: Passage) -> Link | None:
        if passage.kind == "down" and not self.is_split:
            passage = passage._replace(kind="up")
        model = self.limiter if passage.kind == "limiter" else self.cable
        if model and passage not in self._links:
            self._links[passage] = Link(passage.cables * model.bytes_per_s, model.latency_s)
        return self._links.get(passage)


@dataclass(eq=False)
class Zone:
    name: str
    parent: "Zone | None"
    # Whether routes may be chained, as in SimGrid's Floyd and Dijkstra zones.
    is_searched: bool = False
    hops: dict[str, dict[str, Hop]] = field(default_factory=lambda: defaultdict(dict))
    # Only in a cluster: for each host, the links on the way to the backbone and on the way back from it.
    spokes: dict[str, tuple[tuple[Link, ...], tuple[Link, ...]]] = field(default_factory=dict)
    backbone: tuple[Link, ...] = ()
    fabric: Fabric | None = None
    properties: dict[str, str] = field(default_factory=dict)


# What SimGrid gives a host with no route to itself.
_LOOPBACK = Link(10e9, 0.0, is_fat_pipe=True)


@dataclass
class Network:
    file: str = ""
    # In Batsim's numbering: those that compute, then those that store.
    hosts: list[Host] = field(default_factory=list)
    compute_hosts: int = 0
    # The zone in which each host, router and inner zone lies.
    zone_of: dict[str, Zone] = field(default_factory=dict)
    # What the file says that is not simulated. It matters only to jobs that compute or communicate.
    unsupported: list[InputError] = field(default_factory=list)
    _routes: dict[tuple[str, str], tuple[Link, ...]] = field(default_factory=dict)

    def route(self, source: str, target: str) -> tuple[Link, ...]:
        if (links := self._routes.get((source, target))) is None:
            if len(self._routes) > _MOST_KEPT_ROUTES:
                self._routes.clear()
            links = self._routes[source, target] = self._find_route(source, target)
        return links

    def switches(self) -> list[list[int]]:
        """The compute hosts at each switch of a cluster, and each group of others that are at most two links apart."""
        groups: dict[tuple[Zone, int] | str, list[int]] = {}
        for number, host in enumerate(self.hosts[: self.compute_hosts]):
            zone = self.zone_of[host.name]
            key: tuple[Zone, int] | str = zone, 0
            if zone.fabric:
                key = zone, zone.fabric.numbers[host.name] // zone.fabric.topology.hosts_per_switch
            elif not zone.spokes:
                near = (it for it in groups if isinstance(it, str) and self._are_near(it, host.name))
                key = next(near, host.name)
            groups.setdefault(key, []).append(number)
        return list(groups.values())

    def _are_near(self, one: str, other: str) -> bool:
        try:
            return len(self.route(one, other)) <= 2
        except InputError:
            return False

    def _find_route(self, source: str, target: str) -> tuple[Link, ...]:
        ours, theirs = self._lineage(source), self._lineage(target)
        zone = next((zone for zone in ours if zone in theirs), None)
        if zone is None:
            raise self._no_route(source, target)
        if source == target:
            if hop := zone.hops[source].get(target):
                return hop.links
            if not zone.spokes and not zone.fabric:
                return (_LOOPBACK,)
        if zone.fabric:
            return zone.fabric.route(source, target)
        if zone.spokes:
            up, down = zone.spokes.get(source, ((), ()))[0], zone.spokes.get(target, ((), ()))[1]
            return tuple(dict.fromkeys((*up, *zone.backbone, *down)))
        if not (hops := _hops(zone, ours[zone], theirs[zone])):
            raise self._no_route(source, target)
        links: list[Link] = []
        here = source
        for hop in hops:
            if hop.from_gateway not in (None, here):
                links += self.route(here, hop.from_gateway or here)
            links += hop.links
            here = hop.to_gateway or target
        return (*links, *(() if here == target else self.route(here, target)))

    def _lineage(self, name: str) -> dict[Zone, str]:
        """The zones around a host or router, innermost first, each with its member that leads there."""
        lineage: dict[Zone, str] = {}
        zone: Zone | None = self.zone_of.get(name)
        while zone is not None:
            lineage[zone] = name
            name, zone = zone.name, zone.parent
        return lineage

    def _no_route(self, source: str, target: str) -> InputError:
        return InputError(f"there is no route from {source} to {target}", "add a route or zoneRoute", path=self.file)


def _hops(zone: Zone, source: str, target: str) -> list[Hop]:
    """The declared route, or the chain of them with the fewest links. Empty if there is none."""
    if not zone.is_searched:
        return [hop] if (hop := zone.hops[source].get(target)) else []
    paths: dict[str, list[Hop]] = {}
    frontier: list[tuple[int, str, str]] = [(0, source, source)]
    while frontier and target not in paths:
        length, here, before = heappop(frontier)
        if here not in paths:
            paths[here] = [] if here == source else [*paths[before], zone.hops[before][here]]
            for there, onward in zone.hops[here].items():
                heappush(frontier, (length + len(onward.links), there, here))
    return paths.get(target, [])
