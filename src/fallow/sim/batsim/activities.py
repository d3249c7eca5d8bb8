"""Sleeps and parallel tasks under way, and when each ends."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from heapq import heappop, heappush
from itertools import count
from math import inf

from fallow.model.network import Link
from fallow.sim.batsim.hosts import Hosts
from fallow.sim.batsim.sharing import Resource, Task, share

# SimGrid's precision. Times are rounded to it, so that what should coincide does.
_DIGITS = 9
_HEAD_START = 1 << 60
# SimGrid's TCP window: a flow moves at most this much in a round trip.
_WINDOW_BYTES = 4194304


@dataclass
class Demand:
    """What a parallel task needs."""

    flops: dict[int, float] = field(default_factory=dict)
    # What the busiest core of each host does, where several share the flops.
    core_flops: dict[int, float] = field(default_factory=dict)
    link_bytes: dict[Link, float] = field(default_factory=dict)
    latency_s: float = 0.0
    max_rate: float = inf

    def compute(self, host: int, flops: float, cores: int = 1) -> None:
        if flops:
            self.flops[host] = self.flops.get(host, 0.0) + flops * cores
            self.core_flops[host] = max(self.core_flops.get(host, 0.0), flops)

    def send(self, route: tuple[Link, ...], size_bytes: float) -> None:
        self.wait_for(route, size_bytes)
        self.load(route, size_bytes)

    def wait_for(self, route: tuple[Link, ...], size_bytes: float) -> None:
        latency_s = sum([link.latency_s for link in route])
        self.latency_s = max(self.latency_s, latency_s)
        if latency_s * size_bytes:
            self.max_rate = min(self.max_rate, _WINDOW_BYTES / (2 * latency_s * size_bytes))

    def load(self, links: tuple[Link, ...], size_bytes: float, flows: int = 1) -> None:
        for link in links if size_bytes else ():
            before = self.link_bytes.get(link, 0.0)
            self.link_bytes[link] = max(before, size_bytes) if link.is_fat_pipe else before + size_bytes * flows


@dataclass(eq=False, slots=True)
class Activity:
    """It first waits, for its latency or its whole sleep, and then advances if it has a task."""

    on_end: Callable[[], None]
    since_s: float
    demand: Demand | None = None
    task: Task | None = None
    left: float = 1.0
    # Tells its valid entry in the heap from outdated ones.
    ticket: int = -1

    def progress(self, now_s: float) -> float:
        return min(1.0, 1 - self.left + self.task.rate * (now_s - self.since_s)) if self.task else 0.0


class Activities:
    """Whoever starts or cancels any must call `settle` before time moves on."""

    def __init__(self, hosts: Hosts) -> None:
        self.hosts = hosts
        self.now_s = 0.0
        self._resources: dict[int | Link, Resource] = {}
        self._advancing: dict[Task, Activity] = {}
        self._changed: dict[Resource, None] = {}
        self._ends: list[tuple[float, int, Activity]] = []
        self._tickets = count()
        # The heap's size at which outdated entries are dropped.
        self._tidy_at = 0

    def sleep(self, length_s: float, on_end: Callable[[], None], *, goes_first: bool = False) -> Activity:
        """With `goes_first` it ends before the others of its instant."""
        activity = Activity(on_end, self.now_s)
        self._plan(activity, length_s, goes_first)
        return activity

    def sleep_until(self, time_s: float, on_end: Callable[[], None]) -> None:
        """Without rounding, for a scheduler that compares the time with what it asked for."""
        ticket = next(self._tickets)
        heappush(self._ends, (max(self.now_s, time_s), ticket, Activity(on_end, self.now_s, ticket=ticket)))

    def start(self, demand: Demand, on_end: Callable[[], None]) -> Activity:
        activity = Activity(on_end, self.now_s, demand)
        self._plan(activity, demand.latency_s)
        return activity

    def cancel(self, activity: Activity) -> None:
        activity.ticket = -1
        if activity.task and self._advancing.pop(activity.task, None):
            for resource in activity.task.weights:
                del resource.users[activity.task]
                self._changed[resource] = None

    def set_pstate(self, host: int, pstate: int) -> None:
        self.hosts.pstates[host] = pstate
        cpu = self._resource(host)
        cpu.capacity = self.hosts.flops_per_s(host) * self.hosts.all[host].cores
        self._changed[cpu] = None

    def advance(self, now_s: float) -> None:
        """End all that is due. `now_s` must not be later than what `settle` returned."""
        self.now_s, ends, due_s = now_s, self._ends, max(now_s, round(now_s, _DIGITS))
        while ends and ends[0][0] <= due_s:
            _, ticket, activity = heappop(ends)
            if ticket != activity.ticket:
                continue
            demand = activity.demand
            if demand and not activity.task and (demand.flops or demand.link_bytes):
                self._let_advance(activity, demand)
            else:
                self.cancel(activity)
                activity.on_end()

    def settle(self) -> float:
        """Share anew what the changes touched, and return when something next ends."""
        if self._changed:
            self._share()
        ends = self._ends
        while ends and ends[0][1] != ends[0][2].ticket:
            heappop(ends)
        return ends[0][0] if ends else inf

    def _let_advance(self, activity: Activity, demand: Demand) -> None:
        amounts: list[Mapping[int, float] | Mapping[Link, float]] = [demand.flops, demand.link_bytes]
        task = activity.task = Task({self._resource(key): it for part in amounts for key, it in part.items()})
        self._advancing[task] = activity
        for resource, weight in task.weights.items():
            resource.users[task] = weight
            self._changed[resource] = None

    def _share(self) -> None:
        resources, self._changed = self._changed, {}
        tasks: dict[Task, Activity] = {}
        unvisited = list(resources)
        while unvisited:
            for task in unvisited.pop().users:
                if task not in tasks:
                    tasks[task] = self._advancing[task]
                    unvisited += [resource for resource in task.weights if resource not in resources]
                    resources.update(dict.fromkeys(task.weights))
        for task, activity in tasks.items():
            activity.left, activity.since_s = 1 - activity.progress(self.now_s), self.now_s
            assert activity.demand
            cores = (self.hosts.flops_per_s(host) / flops for host, flops in activity.demand.core_flops.items())
            task.max_rate = min(activity.demand.max_rate, min(cores, default=inf))
        share(tasks, resources)
        for task, activity in tasks.items():
            self._plan(activity, activity.left / task.rate if task.rate else inf)
        for resource in resources:
            if resource.host is not None:
                used = sum([weight * task.rate for task, weight in resource.users.items()])
                self.hosts.set_load(resource.host, used and used / resource.capacity, self.now_s)
        if len(self._ends) > self._tidy_at:
            self._ends[:] = sorted(end for end in self._ends if end[1] == end[2].ticket)
            self._tidy_at = 4 * len(self._ends) + 1000

    def _plan(self, activity: Activity, after_s: float, goes_first: bool = False) -> None:
        activity.ticket = next(self._tickets) - _HEAD_START * goes_first
        end_s = max(self.now_s, round(self.now_s + after_s, _DIGITS)) if after_s else self.now_s
        heappush(self._ends, (end_s, activity.ticket, activity))

    def _resource(self, key: int | Link) -> Resource:
        if key not in self._resources:
            if isinstance(key, Link):
                self._resources[key] = Resource(key.bytes_per_s, key.is_fat_pipe)
            else:
                self._resources[key] = Resource(self.hosts.flops_per_s(key) * self.hosts.all[key].cores, host=key)
        return self._resources[key]
