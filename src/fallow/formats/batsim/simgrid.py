"""SimGrid platform files: zones, hosts, clusters, links and routes, with Batsim's roles."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from fallow.formats.batsim.simgrid_power import host_of, power_model
from fallow.formats.batsim.simgrid_topologies import topology_of
from fallow.formats.batsim.simgrid_units import bytes_per_s, latency_s
from fallow.formats.xml import walk_xml
from fallow.model.errors import InputError, nearest, unknown_name
from fallow.model.limits import MAX_NODE_NAME_CHARS, MAX_NODES
from fallow.model.network import Fabric, Hop, Host, Link, Network, Zone
from fallow.model.platform import Node, Platform

_HOST_TAGS = ("host", "peer", "cluster", "cabinet")
_ROUTE_TAGS = ("route", "zoneRoute", "ASroute", "ASRoute", "host_link")
_SEARCHED_ROUTINGS = ("floyd", "dijkstra", "dijkstracache")
_SHARINGS = ("SHARED", "SPLITDUPLEX", "FULLDUPLEX", "FATPIPE")
_ROLES = ("master", "storage", "compute_node", "")
_MOST_LEFT_ASIDE = 100  # that are named
# No job of Batsim's uses them.
_DISK_TAGS = ("disk", "storage", "storage_type", "mount")
_ROUTE_KEYS = "src dst gw_src gw_dst symmetrical"
_CABINET_KEYS = "id prefix suffix radical speed bw lat"
_KEYS = {
    "zone": "id routing",
    "AS": "id routing",
    "host": "id speed core pstate coordinates",
    "router": "id coordinates",
    "link": "id bandwidth latency sharing_policy",
    "backbone": "id bandwidth latency",
    "cabinet": _CABINET_KEYS,
    "cluster": f"{_CABINET_KEYS} core pstate sharing_policy topology topo_parameters router_id limiter_link"
    " bb_bw bb_lat bb_sharing_policy loopback_bw loopback_lat",
    **dict.fromkeys(_ROUTE_TAGS, _ROUTE_KEYS),
    "host_link": "id up down",
    "link_ctn": "id direction",
}
# Other properties are the user's own, for a scheduler to read.
_ENERGY_PROPERTIES = ("wattage_per_state", "watt_per_state", "sleep_pstates")


@dataclass
class _Element:
    tag: str
    attributes: dict[str, str]
    line: int
    children: list["_Element"] = field(default_factory=list)

    def need(self, key: str) -> str:
        if key not in self.attributes:
            raise InputError(f"<{self.tag}> has no {key}", f'add {key}="..."')
        return self.attributes[key]

    def choice(self, key: str, *words: str) -> str:
        """One of `words`, of which the first is the default."""
        if (word := self.attributes.get(key, words[0]).upper()) not in words:
            raise InputError(f"{key} is {self.attributes[key][:40]!r}", f"write {' or '.join(words)}")
        return word

    def properties(self) -> dict[str, str]:
        return {it.need("id"): it.need("value") for it in self.children if it.tag == "prop"}


def read_simgrid(text: str, name: str) -> tuple[Platform, list[str]]:
    """The compute hosts in Batsim's order, and notes on what is left aside. Batsim gives a job whole hosts."""
    open_elements = [_Element("", {}, 1)]

    def visit(tag: str, attributes: dict[str, str], around: Sequence[str], line: int) -> None:
        open_elements[len(around) + 1 :] = [_Element(tag, attributes, line)]
        open_elements[-2].children.append(open_elements[-1])

    walk_xml(text, name, visit)
    reader = _Reader(name)
    reader.read(open_elements[1], Zone("", None))
    network = reader.finish()
    hosts = network.hosts[: network.compute_hosts]
    if not hosts:
        raise InputError("the platform has no host that computes", "add a <cluster> or a <host>", path=name)
    notes = reader.notes + [f"{error.path}:{error.line}: {error.cause}." for error in network.unsupported]
    if len({not host.wattages for host in hosts}) > 1:
        notes.append("The platform's hosts with no wattages draw what power.model says.")
    return Platform([_node(host) for host in hosts], network), notes


def _node(host: Host) -> Node:
    speed = host.flops_per_s[host.pstate] if host.flops_per_s else None
    return Node(host.name, 1, flops_per_s=speed, power=power_model(host))


class _Reader:
    def __init__(self, file: str) -> None:
        self.notes: list[str] = []
        self._network = Network(file)
        self._hosts: list[Host] = []
        self._causes: set[str] = set()
        self._own_properties: set[str] = set()
        # The way up and the way down, which are one link unless it is split.
        self._links: dict[str, tuple[Link, Link]] = {}
        self._routes: list[tuple[_Element, Zone]] = []

    def read(self, parent: _Element, zone: Zone) -> None:
        for element in parent.children:
            try:
                self._read_one(element, zone)
            except InputError as error:
                raise error.at(self._network.file, element.line) from None

    def finish(self) -> Network:
        network = self._network
        for element, zone in self._routes:
            try:
                (self._add_host_link if element.tag == "host_link" else self._add_route)(element, zone)
            except InputError as error:
                raise error.at(network.file, element.line) from None
        has_master = any(host.name == "master_host" or host.properties.get("role") == "master" for host in self._hosts)
        # A cluster or a cabinet numbers even a lone host. Batsim is then told its name by an option.
        master = "master_host" if has_master else "master_host0"
        hosts = sorted((host for host in self._hosts if host.name != master), key=lambda host: host.name)
        network.hosts = [host for host in hosts if host.properties.get("role") not in ("master", "storage")]
        network.compute_hosts = len(network.hosts)
        network.hosts += [host for host in hosts if host.properties.get("role") == "storage"]
        return network

    def _read_one(self, element: _Element, zone: Zone) -> None:
        tag, attributes = element.tag, element.attributes
        self._check_keys(element)
        if tag in ("zone", "AS"):
            routing = attributes.get("routing", "Full")
            if routing.lower() not in ("full", "none", "cluster", *_SEARCHED_ROUTINGS):
                self._leave_aside(element, f"the routing {routing[:40]!r}")
            inner = self._zone(element, zone)
            inner.is_searched, inner.properties = routing.lower() in _SEARCHED_ROUTINGS, element.properties()
            for key in inner.properties.keys() & _ENERGY_PROPERTIES:
                self._note(element, f"the hosts of a zone do not inherit its {key}; give it to each host or cluster")
            self.read(element, inner)
        elif tag in _HOST_TAGS:
            self._add_hosts(element, zone)
        elif tag == "router":
            self._place(element.need("id"), zone)
        elif tag in ("link", "backbone"):
            if element.need("id") in self._links:
                raise InputError(f"the link {element.need('id')!r} is declared twice", "give each its own id")
            ways = self._link(element, "bandwidth", "latency", "sharing_policy", "SHARED")
            self._links[element.need("id")] = ways
            self._check_children(element, "prop")
            if any(key.startswith("watt") for key in element.properties()):
                self._note(element, "the energy of links is not counted")
            if tag == "backbone":
                zone.backbone = ways[:1]
        elif tag in _ROUTE_TAGS:
            self._check_children(element, "link_ctn")
            self._routes.append((element, zone))
        elif tag == "config":
            self._note(element, f"SimGrid's settings are not applied: {', '.join(element.properties())}")
        elif tag != "prop":
            self._leave_aside(element, f"<{tag}>")

    def _add_hosts(self, element: _Element, zone: Zone) -> None:
        names = _host_names(element, MAX_NODES - len(self._hosts))
        host = host_of(element.attributes, element.properties())
        if (role := host.properties.get("role", "")) not in _ROLES:
            raise unknown_name("role", role, filter(None, _ROLES))
        self._check_children(element, "prop")
        for key in host.properties.keys() - _ENERGY_PROPERTIES - self._own_properties:
            self._own_properties.add(key)
            if len(self._own_properties) < _MOST_LEFT_ASIDE and (meant := nearest(key, _ENERGY_PROPERTIES, 0.85)):
                self._note(element, f"the property {key[:40]} has no effect; it may be a slip for {meant}")
        if element.tag == "cluster":
            zone = self._zone(element, zone)
            zone.properties = host.properties
            self._wire_cluster(element, zone, names)
        elif element.tag == "cabinet" and "bw" in element.attributes:
            self._add_spokes(element, zone, names)
        elif element.tag != "host":
            self._leave_aside(element, f"the network of a <{element.tag}>")
        for name in names:
            self._place(name, zone)
            self._hosts.append(replace(host, name=name))

    def _wire_cluster(self, element: _Element, zone: Zone, names: list[str]) -> None:
        given = element.attributes
        router = f"{given.get('prefix', '')}{zone.name}_router{given.get('suffix', '')}"
        self._network.zone_of[given.get("router_id") or router] = zone
        if "bw" not in given:
            self._leave_aside(element, "the network of a cluster with no bw")
            return
        limiter = Link(bytes_per_s(given["limiter_link"]), 0.0) if _is_set(given, "limiter_link") else None
        if given.get("topology", "FLAT") == "FLAT":
            self._add_spokes(element, zone, names, limiter)
            if _is_set(given, "bb_bw"):
                zone.backbone = self._link(element, "bb_bw", "bb_lat", "bb_sharing_policy", "SHARED")[:1]
        else:
            topology = topology_of(given["topology"], element.need("topo_parameters"), len(names))
            up, down = self._link(element, "bw", "lat", "sharing_policy", "SPLITDUPLEX")
            numbers = {name: number for number, name in enumerate(names)}
            zone.fabric = Fabric(topology, numbers, up, up is not down, limiter)
            if _is_set(given, "bb_bw"):
                self._note(element, "only a flat cluster has a backbone")
        if _is_set(given, "loopback_bw"):
            loopback = self._link(element, "loopback_bw", "loopback_lat", "", "FATPIPE")[0]
            for name in names:
                zone.hops[name][name] = Hop((replace(loopback),))

    def _add_spokes(self, element: _Element, zone: Zone, names: list[str], limiter: Link | None = None) -> None:
        up, down = self._link(element, "bw", "lat", "sharing_policy", "SPLITDUPLEX")
        for name in names:
            own_limiter, own_up = (replace(limiter),) if limiter else (), replace(up)
            zone.spokes[name] = ((*own_limiter, own_up), (own_up if up is down else replace(down), *own_limiter))

    def _link(self, element: _Element, bandwidth: str, latency: str, sharing: str, default: str) -> tuple[Link, Link]:
        policy = element.attributes.get(sharing, default)
        if policy not in _SHARINGS:
            self._leave_aside(element, f"the sharing policy {policy[:40]}")
        speed = bytes_per_s(element.need(bandwidth).partition(",")[0])
        link = Link(speed, latency_s(element.attributes.get(latency) or "0"), policy == "FATPIPE")
        return link, replace(link) if policy.endswith("DUPLEX") else link

    def _ways(self, name: str) -> tuple[Link, Link]:
        """Each half of a split link also has a name of its own."""
        whole, _, half = name.rpartition("_")
        if name not in self._links and whole in self._links and half in ("UP", "DOWN"):
            return self._links[whole][half == "DOWN"], self._links[whole][half == "DOWN"]
        if name not in self._links:
            raise unknown_name("link", name, self._links)
        return self._links[name]

    def _add_host_link(self, element: _Element, zone: Zone) -> None:
        if self._network.zone_of.get(name := element.need("id")) is not zone:
            raise InputError(f"the zone has no host {name[:60]!r}", "name one of its own")
        zone.spokes[name] = (self._ways(element.need("up"))[:1], self._ways(element.need("down"))[1:])

    def _add_route(self, element: _Element, zone: Zone) -> None:
        source, target, known = element.need("src"), element.need("dst"), self._network.zone_of
        gateways = (None, None) if element.tag == "route" else (element.need("gw_src"), element.need("gw_dst"))
        for name in (source, target, *filter(None, gateways)):
            if name not in known:
                raise unknown_name("host, router or zone", name, known)
        for end, gateway in zip((source, target), gateways, strict=True):
            around = known[gateway] if gateway else None
            while around and around.name != end:
                around = around.parent
            if gateway and not around:
                raise InputError(f"the gateway {gateway} is not in the zone {end}", "name one of its hosts or routers")
        there, back = [], []
        for step in (it for it in element.children if it.tag == "link_ctn"):
            try:
                ways, is_down = self._ways(step.need("id")), step.choice("direction", "NONE", "UP", "DOWN") == "DOWN"
            except InputError as error:
                raise error.at(self._network.file, step.line) from None
            there.append(ways[is_down])
            back.append(ways[not is_down])
        zone.hops[source][target] = Hop(tuple(there), *gateways)
        if element.choice("symmetrical", "YES", "NO") == "YES":
            zone.hops[target].setdefault(source, Hop(tuple(reversed(back)), gateways[1], gateways[0]))

    def _zone(self, element: _Element, parent: Zone) -> Zone:
        zone = Zone(element.attributes.get("id") or f"zone {len(self._network.zone_of)}", parent)
        self._network.zone_of.setdefault(zone.name, parent)
        return zone

    def _place(self, name: str, zone: Zone) -> None:
        if name in self._network.zone_of and name != zone.name:
            raise InputError(f"the name {name!r} is used twice", "give each host, router and zone its own")
        self._network.zone_of[name] = zone

    def _check_keys(self, element: _Element) -> None:
        for key, value in element.attributes.items() if element.tag in _KEYS else ():
            if key == "power":
                self._leave_aside(element, "the attribute power", "call it speed, as SimGrid does since its format 4")
            elif key not in _KEYS[element.tag].split() and (key, value) != ("state", "ON"):
                self._leave_aside(element, f"the attribute {key[:40]}")

    def _check_children(self, element: _Element, tag: str) -> None:
        for child in element.children:
            if child.tag == tag:
                self._check_keys(child)
            else:
                self._leave_aside(child, f"<{child.tag}>")

    def _leave_aside(self, element: _Element, what: str, remedy: str = "") -> None:
        cause, network = f"{what} is not simulated", self._network
        if element.tag in _DISK_TAGS:
            self._note(element, f"{cause}, since no job uses it")
        elif self._is_news(cause):
            remedy = remedy or "describe the platform without it, or use delay profiles"
            network.unsupported.append(InputError(cause, remedy, path=network.file, line=element.line))

    def _note(self, element: _Element, text: str) -> None:
        if self._is_news(text):
            self.notes.append(f"{self._network.file}:{element.line}: {text}.")

    def _is_news(self, cause: str) -> bool:
        if is_news := cause not in self._causes and len(self._causes) < _MOST_LEFT_ASIDE:
            self._causes.add(cause)
        return is_news


def _is_set(attributes: dict[str, str], key: str) -> bool:
    """A cluster's optional link is left out by a bandwidth of zero too."""
    return not re.fullmatch(r"(0[0.]*+[A-Za-z]*)?", attributes.get(key, "").strip())


def _host_names(element: _Element, room: int) -> list[str]:
    attributes = element.attributes
    if element.tag in ("host", "peer"):
        return [element.need("id")]
    radical = attributes.get("radical", "")
    parts = [re.fullmatch(r"\s*(\d{1,18})(?:-(\d{1,18}))?\s*", part) for part in radical.split(",")]
    spans = [range(int(part[1]), int(part[2] or part[1]) + 1) for part in parts if part]
    if len(spans) < len(parts) or not all(spans):
        raise InputError(f"the radical {radical[:60]!r} is not a list of ranges", 'write it like "0-127"')
    if sum(map(len, spans)) > room:
        raise InputError(f"the platform has more than {MAX_NODES:,} hosts", "check the radical")
    prefix, suffix = attributes.get("prefix", ""), attributes.get("suffix", "")
    if len(f"{prefix}{max(span[-1] for span in spans)}{suffix}") > MAX_NODE_NAME_CHARS:
        raise InputError(f"the hosts' names have more than {MAX_NODE_NAME_CHARS} characters", "shorten them")
    return [f"{prefix}{number}{suffix}" for span in spans for number in span]
