"""Transfers between nodes. Each node has a link out and a link in, which the transfers on it share equally.

A transfer runs at the smaller of its two shares. All transfers that one link holds back advance at the same rate, so
the link keeps one count of the bytes served to each, and a transfer is the count at which it ends. A change then costs
in proportion to the nodes involved, and not to the transfers under way.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from heapq import heapify, heappop, heappush
from itertools import count
from math import inf
from typing import NamedTuple

# Transfers that end within this share of their link's count end together.
_ROUNDING = 1e-12


class Transfer(NamedTuple):
    file: int
    source: int
    target: int
    size_bytes: int
    start_s: float


@dataclass(eq=False, slots=True)
class _Link:
    transfers: int = 0
    served_bytes: float = 0.0
    counted_s: float = 0.0
    routes: dict["_Route", None] = field(default_factory=dict)
    ends: list[tuple[float, int, "_Route"]] = field(default_factory=list)  # Of the routes that it holds back.
    stamp: int = -1  # Of its valid entry among the network's ends.


@dataclass(eq=False, slots=True)
class _Route:
    """The transfers from one node to another. Their ends are counted from `offset_bytes` on the limiting link."""

    outgoing: _Link
    incoming: _Link
    limit: _Link
    offset_bytes: float
    ends: list[tuple[float, int, Transfer]] = field(default_factory=list)
    stamp: int = -1  # Of its valid entry among the link's ends.


class Network:
    def __init__(self, bandwidth_bytes_per_s: float) -> None:
        self._bandwidth = bandwidth_bytes_per_s
        self._links: dict[int, tuple[_Link, _Link]] = {}
        self._routes: dict[tuple[int, int], _Route] = {}
        self._changed: dict[_Link, None] = {}
        self._ends: list[tuple[float, int, _Link]] = []
        self._stamps = count()

    def begin(self, transfer: Transfer) -> None:
        outgoing, incoming = self._links_of(transfer.source)[0], self._links_of(transfer.target)[1]
        self._change(outgoing, 1, transfer.start_s)
        self._change(incoming, 1, transfer.start_s)
        route = self._routes.get((transfer.source, transfer.target))
        if route is None:
            limit = outgoing if outgoing.transfers > incoming.transfers else incoming
            route = self._routes[transfer.source, transfer.target] = _Route(
                outgoing, incoming, limit, limit.served_bytes
            )
            outgoing.routes[route] = incoming.routes[route] = None
        end_bytes = route.limit.served_bytes - route.offset_bytes + transfer.size_bytes
        heappush(route.ends, (end_bytes, next(self._stamps), transfer))
        if route.ends[0][2] is transfer:
            self._list(route)

    def cut_off(self, node: int, now_s: float) -> Iterator[tuple[Transfer, float]]:
        """End the transfers to and from a node that is gone, each with the bytes that it had carried."""
        for route in [route for link in self._links.pop(node, ()) for route in link.routes]:
            self._change(route.outgoing, -len(route.ends), now_s)
            self._change(route.incoming, -len(route.ends), now_s)
            self._drop(route, route.ends[0][2])
            for end_bytes, _, transfer in route.ends:
                left_bytes = end_bytes + route.offset_bytes - route.limit.served_bytes
                yield transfer, max(0.0, transfer.size_bytes - left_bytes)

    def next_end_s(self, now_s: float) -> float:
        """Call it after the changes of a moment, before time goes on."""
        if self._changed:
            self._share_anew(now_s)
        while self._ends and self._ends[0][1] != self._ends[0][2].stamp:
            heappop(self._ends)
        return self._ends[0][0] if self._ends else inf

    def take_ended(self, now_s: float) -> list[Transfer]:
        ended = []
        while self._ends and self._ends[0][0] <= now_s:
            _, stamp, link = heappop(self._ends)
            if stamp != link.stamp:
                continue
            self._change(link, 0, now_s)
            # The first is due, whatever rounding says.
            reached_bytes = max(link.served_bytes, link.ends[0][0]) * (1 + _ROUNDING)
            while link.ends and link.ends[0][0] <= reached_bytes:
                _, stamp, route = heappop(link.ends)
                if stamp == route.stamp:
                    ended.append(transfer := heappop(route.ends)[2])
                    self._change(route.outgoing, -1, now_s)
                    self._change(route.incoming, -1, now_s)
                    if route.ends:
                        self._list(route)
                    else:
                        self._drop(route, transfer)
        return ended

    def _links_of(self, node: int) -> tuple[_Link, _Link]:
        if node not in self._links:
            self._links[node] = _Link(), _Link()
        return self._links[node]

    def _change(self, link: _Link, transfers: int, now_s: float) -> None:
        if link.transfers:
            link.served_bytes += (now_s - link.counted_s) * self._bandwidth / link.transfers
        link.counted_s = now_s
        link.transfers += transfers
        self._changed[link] = None

    def _list(self, route: _Route) -> None:
        route.stamp = next(self._stamps)
        heappush(route.limit.ends, (route.ends[0][0] + route.offset_bytes, route.stamp, route))

    def _drop(self, route: _Route, transfer: Transfer) -> None:
        route.stamp = -1
        del self._routes[transfer.source, transfer.target], route.outgoing.routes[route], route.incoming.routes[route]

    def _share_anew(self, now_s: float) -> None:
        for link in list(self._changed):
            for route in link.routes:
                limit = route.limit
                other = route.incoming if limit is route.outgoing else route.outgoing
                if other.transfers > limit.transfers:
                    self._change(limit, 0, now_s)
                    self._change(other, 0, now_s)
                    route.offset_bytes += other.served_bytes - limit.served_bytes
                    route.limit = other
                    self._list(route)
        for link in self._changed:
            ends = link.ends
            if len(ends) > 2 * len(link.routes) + 16:
                ends[:] = [entry for entry in ends if entry[1] == entry[2].stamp]
                heapify(ends)
            while ends and ends[0][1] != ends[0][2].stamp:
                heappop(ends)
            link.stamp = next(self._stamps)
            if ends:
                left_s = max(0.0, ends[0][0] - link.served_bytes) * link.transfers / self._bandwidth
                heappush(self._ends, (now_s + left_s, link.stamp, link))
            else:
                link.served_bytes = 0.0
        self._changed.clear()
