"""The routes of SimGrid 3.32's tori, fat trees and dragonflies. Hosts are numbered in the order of the radical."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import prod
from typing import Literal, NamedTuple


class Passage(NamedTuple):
    """One way along a cable, or through the limiter of a host or a switch. Equal `place`s are the same one."""

    kind: Literal["up", "down", "limiter"]
    place: tuple[int, ...]
    cables: int = 1  # side by side, acting as one


def _digits(number: int, bases: Sequence[int]) -> list[int]:
    """The least significant first."""
    return [number // prod(bases[:position]) % base for position, base in enumerate(bases)]


@dataclass(frozen=True)
class Torus:
    sides: tuple[int, ...]

    @property
    def hosts(self) -> int:
        return prod(self.sides)

    @property
    def hosts_per_switch(self) -> int:
        return self.sides[0]

    def route(self, source: int, target: int) -> Iterator[Passage]:
        """One dimension after another, the shorter way round."""
        here = _digits(source, self.sides)
        for axis, (side, goal) in enumerate(zip(self.sides, _digits(target, self.sides), strict=True)):
            ahead = (goal - here[axis]) % side
            # Half-way round SimGrid goes up, except from the very middle.
            goes_up = 2 * ahead < side or (2 * ahead == side and goal != 0)
            while here[axis] != goal:
                before, here[axis] = tuple(here), (here[axis] + (1 if goes_up else -1)) % side
                yield Passage("limiter", before)
                yield Passage("up", (axis, *before)) if goes_up else Passage("down", (axis, *here))
        yield Passage("limiter", tuple(here))


@dataclass(frozen=True)
class FatTree:
    """From the hosts up: each switch's children, each child's parents, and the cables between the two."""

    children: tuple[int, ...]
    parents: tuple[int, ...]
    cables: tuple[int, ...]

    @property
    def hosts(self) -> int:
        return prod(self.children)

    @property
    def hosts_per_switch(self) -> int:
        return self.children[0]

    def route(self, source: int, target: int) -> Iterator[Passage]:
        """Up by the port that the target's number gives, and down again.

        A switch has a digit for each level: which parent it is for those below it, and which child for the others.
        """
        here, goal = _digits(source, self.children), _digits(target, self.children)
        top = 1 + max((level for level, digit in enumerate(goal) if digit != here[level]), default=0)
        for level in range(top):
            cable, parent = divmod(target // prod(self.parents[:level]), self.parents[level])
            yield Passage("limiter", (level, *here))
            yield Passage("up", (level, *here, parent, cable % self.cables[level]))
            here[level] = parent
        port = -1
        for level in reversed(range(top)):
            # SimGrid's search for a port goes on from where it stopped in the switch above, if it can.
            cable = (port - goal[level]) // self.children[level] + 1
            if port < 0 or cable >= self.cables[level]:
                cable = source % self.cables[level]
            port = cable * self.children[level] + goal[level]
            yield Passage("limiter", (level + 1, *here))
            parent, here[level] = here[level], goal[level]
            yield Passage("down", (level, *here, parent, cable))
        yield Passage("limiter", (0, *here))


@dataclass(frozen=True)
class Dragonfly:
    """Groups of chassis of routers. Each is a count, and the cables between any two of them."""

    groups: tuple[int, int]
    chassis: tuple[int, int]
    routers: tuple[int, int]
    hosts_per_switch: int

    @property
    def hosts(self) -> int:
        return self.groups[0] * self.chassis[0] * self.routers[0] * self.hosts_per_switch

    def route(self, source: int, target: int) -> Iterator[Passage]:
        """Router n of a group's first chassis has the cable to group n."""
        levels = (self.routers, self.chassis, self.groups)
        counts = [count for count, _ in levels]
        here, goal = (_digits(host // self.hosts_per_switch, counts) for host in (source, target))

        def cross(axis: int, to: int) -> Iterator[Passage]:
            if here[axis] != to:
                yield Passage("limiter", tuple(here))
                # A cable between groups is known by the two of them alone.
                place = (axis, *sorted((here[axis], to)), *(here[:axis] + here[axis + 1 :]) * (axis < 2))
                yield Passage("up" if here[axis] < to else "down", place, levels[axis][1])
                here[axis] = to

        yield from (Passage("limiter", (source,)), Passage("up", (source,)))
        if (home := here[2]) != goal[2]:
            for axis, to in enumerate((goal[2], 0, goal[2])):
                yield from cross(axis, to)
            here[0] = home
        if here[0] != goal[0]:
            yield from cross(0, goal[0])
            # SimGrid goes on from the first chassis, whichever this was.
            here[1] = 0
        yield from cross(1, goal[1])
        yield from (Passage("limiter", tuple(goal)), Passage("down", (target,)), Passage("limiter", (target,)))


Topology = Torus | FatTree | Dragonfly
