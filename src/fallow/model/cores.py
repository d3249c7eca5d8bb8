"""Sets of cores, kept as intervals so that their size costs nothing."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator

from msgspec import Struct


class CoreSet(Struct, frozen=True, gc=False):
    """Core numbers. Iterating gives them in order, and `|`, `&`, `-` and `^` work as on sets."""

    # Strictly increasing: first, past the last, first, past the last, ...
    bounds: tuple[int, ...] = ()

    @classmethod
    def of(cls, cores: Iterable[int]) -> "CoreSet":
        return cls.of_spans((core, core + 1) for core in cores)

    @classmethod
    def of_spans(cls, spans: Iterable[tuple[int, int]]) -> "CoreSet":
        """From half-open intervals in any order, which may touch or overlap."""
        bounds: list[int] = []
        for first, stop in sorted(spans):
            if bounds and first <= bounds[-1]:
                bounds[-1] = max(bounds[-1], stop)
            elif first < stop:
                bounds += (first, stop)
        return cls(tuple(bounds))

    @classmethod
    def of_mask(cls, mask: int) -> "CoreSet":
        edges, bounds = mask ^ (mask << 1), []
        while edges:
            bounds.append(edges.bit_length() - 1)
            edges ^= 1 << bounds[-1]
        return cls(tuple(reversed(bounds)))

    def mask(self) -> int:
        """An integer with one bit per core."""
        return sum((1 << stop) - (1 << first) for first, stop in self.spans())

    def spans(self) -> Iterator[tuple[int, int]]:
        bounds = iter(self.bounds)
        return zip(bounds, bounds, strict=False)

    def lowest(self, count: int) -> "CoreSet":
        """The `count` lowest cores, or all of them if there are fewer."""
        if count <= 0:
            return NO_CORES
        for position, (first, stop) in enumerate(self.spans()):
            if stop - first >= count:
                return CoreSet((*self.bounds[: 2 * position + 1], first + count))
            count -= stop - first
        return self

    def __len__(self) -> int:
        return sum(self.bounds[1::2]) - sum(self.bounds[::2])

    def __bool__(self) -> bool:
        return bool(self.bounds)

    def __iter__(self) -> Iterator[int]:
        return (core for first, stop in self.spans() for core in range(first, stop))

    def __contains__(self, core: int) -> bool:
        return bisect_right(self.bounds, core) % 2 == 1

    def __xor__(self, other: "CoreSet") -> "CoreSet":
        return CoreSet(tuple(sorted(set(self.bounds).symmetric_difference(other.bounds))))

    def __and__(self, other: "CoreSet") -> "CoreSet":
        few, many = (self, other.bounds) if len(self.bounds) < len(other.bounds) else (other, self.bounds)
        bounds: list[int] = []
        for first, stop in few.spans():
            low, high = bisect_right(many, first), bisect_left(many, stop)
            bounds += (first,) * (low % 2) + many[low:high] + (stop,) * (high % 2)
        return CoreSet(tuple(bounds))

    def __sub__(self, other: "CoreSet") -> "CoreSet":
        return self ^ (self & other)

    def __or__(self, other: "CoreSet") -> "CoreSet":
        return self ^ (other - self)

    def __str__(self) -> str:
        """As Batsim and Evalys write it: `0-3 7`."""
        return " ".join([f"{first}-{stop - 1}" if stop - first > 1 else str(first) for first, stop in self.spans()])


NO_CORES = CoreSet()


def lowest_bits(mask: int, count: int) -> int:
    """The `count` (at least 1) lowest cores of a mask, or all if it has fewer."""
    if mask.bit_count() <= count:
        return mask
    # Widening by the shortfall never overshoots, and long runs of free cores take one round.
    width = (mask & -mask).bit_length() - 1 + count
    while missing := count - (lowest := mask & ((1 << width) - 1)).bit_count():
        rest = mask >> width
        width += (rest & -rest).bit_length() - 1 + missing
    return lowest
