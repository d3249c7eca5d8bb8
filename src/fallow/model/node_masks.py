"""Sets of nodes as integers, so that switching a thousand nodes costs no more than switching one."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import TypeVar

from fallow.model.cores import CoreSet, lowest_bits
from fallow.model.platform import Platform
from fallow.model.power import PowerModel

Kind = TypeVar("Kind")


class NodeMasks:
    """A mask has one bit per core of the platform. A set of nodes is the mask of all their cores."""

    def __init__(self, platform: Platform, models: Sequence[PowerModel]) -> None:
        """`models` has one entry for each node."""
        self.platform = platform
        self.all = (1 << platform.cores) - 1
        self.kinds = self._by_kind(models)
        self.longest_boot_s = max(model.switch_on_s for model in models)
        self.longest_halt_s = max(model.switch_off_s for model in models)
        sizes = [node.cores for node in platform.nodes]
        self.smallest_cores = min(sizes)
        # Each node's last core stands for it.
        self._lasts = int("".join("1".ljust(size, "0") for size in reversed(sizes)), 2)
        self._is_one_core_each = max(sizes) == 1
        self._others = self.all ^ self._lasts
        self._by_size = self._by_kind(sizes)

    def touched(self, cores: int) -> int:
        """The nodes that have any of these cores."""
        if self._is_one_core_each:
            return cores
        # Within each node, the sum carries into the last bit if any other bit is set.
        return self._whole((((cores & self._others) + self._others) | cores) & self._lasts)

    def count(self, nodes: int) -> int:
        return (nodes & self._lasts).bit_count()

    def share(self, cores: int) -> float:
        """How many nodes these cores are worth."""
        return sum((cores & alike).bit_count() / size for size, alike in self._by_size)

    def lowest(self, nodes: int, count: int) -> int:
        """The first `count` of these nodes, or all if they are fewer."""
        return self._whole(lowest_bits(nodes & self._lasts, count)) if count > 0 else 0

    def covering(self, nodes: int, cores: int) -> int:
        """The first of these nodes, as many as it takes to have `cores`."""
        return self.touched(lowest_bits(nodes, cores)) if cores > 0 else 0

    def numbers(self, nodes: int) -> Iterator[int]:
        """Positions in `platform.nodes`."""
        return map(self.platform.node_of, CoreSet.of_mask(nodes & self._lasts))

    def of(self, *numbers: int) -> int:
        return self.platform.cores_of(numbers).mask()

    def _whole(self, lasts: int) -> int:
        if self._is_one_core_each:
            return lasts
        nodes = 0
        for size, alike in self._by_size:
            some = lasts & alike
            nodes |= (some << 1) - (some >> (size - 1))
        return nodes

    def _by_kind(self, kinds: Sequence[Kind]) -> list[tuple[Kind, int]]:
        masks: dict[Kind, int] = {}
        first = 0
        for kind, alike in groupby(kinds):
            stop = first + len(list(alike))
            span = (1 << self.platform.first_core(stop)) - (1 << self.platform.first_core(first))
            masks[kind], first = masks.get(kind, 0) | span, stop
        return list(masks.items())
