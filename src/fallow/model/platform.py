"""A simulated cluster's nodes, and the times at which some cannot be used."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import accumulate
from typing import Literal

from msgspec import Struct

from fallow.model.cores import CoreSet
from fallow.model.errors import InputError, unknown_name
from fallow.model.hostlist import expand_hostlist
from fallow.model.network import Network
from fallow.model.power import PowerModel
from fallow.model.units import counted


class Node(Struct, frozen=True, gc=False):
    name: str
    cores: int
    memory_bytes: int | None = None
    gpus: int = 0
    partitions: tuple[str, ...] = ()
    # As a SimGrid platform gives them.
    flops_per_s: float | None = None
    power: PowerModel | None = None


class Platform:
    """Nodes in order. Cores are numbered from 0 through all of them."""

    def __init__(self, nodes: Sequence[Node], network: Network | None = None) -> None:
        self.nodes = tuple(nodes)
        # From a SimGrid file. Its compute hosts are the nodes.
        self.network = network
        self._first_cores = [0, *accumulate(node.cores for node in nodes)]
        self.cores = self._first_cores[-1]

    @classmethod
    def uniform(cls, nodes: int, cores_per_node: int = 1) -> "Platform":
        return cls([Node(str(number), cores_per_node) for number in range(nodes)])

    @cached_property
    def node_by_name(self) -> dict[str, int]:
        return {node.name: number for number, node in enumerate(self.nodes)}

    def cores_of(self, nodes: Iterable[int]) -> CoreSet:
        return CoreSet.of_spans((self._first_cores[node], self._first_cores[node + 1]) for node in nodes)

    def first_core(self, node: int) -> int:
        """Also how many cores the nodes before it have."""
        return self._first_cores[node]

    def node_of(self, core: int) -> int:
        return bisect_right(self._first_cores, core) - 1

    def count_by_node(self, cores: CoreSet) -> dict[int, int]:
        """How many of `cores` lie on each node that has some."""
        counts: dict[int, int] = {}
        for node, count in self._pieces(cores):
            counts[node] = counts.get(node, 0) + count
        return counts

    def _pieces(self, cores: CoreSet) -> Iterator[tuple[int, int]]:
        for first, stop in cores.spans():
            for node in range(self.node_of(first), self.node_of(stop - 1) + 1):
                yield node, min(stop, self._first_cores[node + 1]) - max(first, self._first_cores[node])


def chosen_nodes(choice: int | str | None, platform: Platform) -> list[int]:
    """All nodes, the first so many, or those of a list. Numbered nodes may be listed without brackets: `0-3,7`."""
    if not isinstance(choice, str):
        if choice and choice > len(platform.nodes):
            raise InputError(f"the platform has only {counted(len(platform.nodes), 'node')}", "give fewer")
        return list(range(choice or len(platform.nodes)))
    names = expand_hostlist(f"[{choice.replace(' ', '')}]" if not choice.strip("0123456789,- ") else choice)
    for name in names:
        if name not in platform.node_by_name:
            if name.isdigit() and platform.nodes[0].name == "0":
                raise InputError(f"there is no node {name}", f"they are numbered 0 to {len(platform.nodes) - 1}")
            raise unknown_name("node", name, platform.node_by_name)
    return [platform.node_by_name[name] for name in dict.fromkeys(names)]


OutageKind = Literal["failure", "drain", "reservation"]


class Outage(Struct, frozen=True):
    """Cores on which no job may start from `start_s` until `end_s`, which may be infinite.

    A failure kills the jobs on them and a drain lets them finish. Schedulers know only of reservations beforehand.
    """

    kind: OutageKind
    start_s: float
    end_s: float
    cores: CoreSet
    # Whether the jobs that a failure kills go back to the queue.
    requeue: bool = True
