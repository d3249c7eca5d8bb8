"""What each kind of parallel task needs of the hosts that it was given."""

from collections import Counter
from collections.abc import Mapping, Sequence
from heapq import nlargest
from itertools import product

from fallow.model.errors import InputError
from fallow.model.network import Link, Network
from fallow.model.profiles import FileTransfer, Homogeneous, Parallel, Profile, Staging
from fallow.model.units import counted
from fallow.sim.batsim.activities import Demand


def route(network: Network, source: int, target: int) -> tuple[Link, ...]:
    return network.route(network.hosts[source].name, network.hosts[target].name)


def add_demand(
    demand: Demand, profile: Profile, hosts: Sequence[int], network: Network, storages: Mapping[str, int]
) -> None:
    """`storages` is the scheduler's choice of a host for each storage label."""

    def send(source: int, target: int, size_bytes: float) -> None:
        if size_bytes:
            demand.send(route(network, source, target), size_bytes)

    if isinstance(profile, Parallel):
        if len(profile.flops) != len(hosts):
            cause = f"its parallel task is for {counted(len(profile.flops), 'host')}, but it has {len(hosts)}"
            raise InputError(cause, "make res equal to the length of cpu")
        for host, flops in zip(hosts, profile.flops, strict=True):
            demand.compute(host, flops)
        # SimGrid runs a task on one host as plain computing, without what it sends to itself.
        for cell, size_bytes in enumerate(profile.sent_bytes if len(hosts) > 1 else ()):
            send(hosts[cell // len(hosts)], hosts[cell % len(hosts)], size_bytes)
    elif isinstance(profile, Homogeneous):
        parts = len(hosts) if profile.is_total else 1
        for host in hosts:
            demand.compute(host, profile.flops / parts)
        if profile.sent_bytes and not _add_all_pairs_in_a_cluster(demand, hosts, profile.sent_bytes / parts, network):
            for sender, source in enumerate(hosts):
                for target in (*hosts[:sender], *hosts[sender + 1 :]):
                    send(source, target, profile.sent_bytes / parts)
    elif isinstance(profile, FileTransfer):
        storage = _storage(profile.storage, network, storages, takes_the_only_one=True)
        for host in hosts:
            send(storage, host, profile.read_bytes)
            send(host, storage, profile.written_bytes)
    elif isinstance(profile, Staging):
        source, target = (_storage(label, network, storages) for label in (profile.source, profile.target))
        send(source, target, profile.size_bytes if source != target else 0)
    else:
        raise InputError("its additional I/O is not a parallel task", "give a parallel or homogeneous profile")
    for host in demand.flops:
        if not any(network.hosts[host].flops_per_s):
            raise InputError(f"it computes on {network.hosts[host].name}, which has no speed", "give the host one")


def _add_all_pairs_in_a_cluster(demand: Demand, hosts: Sequence[int], size_bytes: float, network: Network) -> bool:
    """Spares a wide job its n x n routes. False, with nothing added, unless the hosts differ and share a cluster."""
    names = Counter(network.hosts[host].name for host in hosts)
    zone, others = network.zone_of[network.hosts[hosts[0]].name], len(hosts) - 1
    if not others or len(names) < len(hosts) or not all(name in zone.spokes for name in names):
        return False
    # Cabinets may differ, and the longest route joins hosts that are among the farthest.
    senders, receivers = (nlargest(2, names, key=lambda name: _latency_s(zone.spokes[name][way])) for way in (0, 1))
    for source, target in product(senders, receivers):
        if source != target:
            demand.wait_for(network.route(source, target), size_bytes)
    demand.load(zone.backbone, size_bytes, len(hosts) * others)
    for name in names:
        for links in zone.spokes[name]:
            demand.load(links, size_bytes, others)
    return True


def _latency_s(links: Sequence[Link]) -> float:
    return sum([link.latency_s for link in links])


def _storage(label: str, network: Network, storages: Mapping[str, int], *, takes_the_only_one: bool = False) -> int:
    named = {network.hosts[number].name: number for number in range(network.compute_hosts, len(network.hosts))}
    if label in storages or label in named:
        return storages[label] if label in storages else named[label]
    if takes_the_only_one and len(named) == 1:
        return network.compute_hosts
    remedy = f"use a storage host's name ({', '.join(named)})" if named else 'give a host the role "storage"'
    raise InputError(f"no host is known for its storage {label!r}", remedy)
