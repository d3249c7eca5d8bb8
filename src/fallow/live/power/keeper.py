"""One cycle of a power policy on a real cluster: look, decide, and switch no more than is allowed."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from math import inf
from typing import Literal

from msgspec.structs import replace

from fallow.clusters.power_switch import PoweredNode, PowerSwitch
from fallow.live.power.observer import Observer, first_nodes_with, readiness
from fallow.model.node_masks import NodeMasks
from fallow.model.platform import Node, Platform
from fallow.policies.power.observation import PowerDecision, PowerObservation, PowerPolicy

Action = Literal["switch off", "switch on", "hold", "release", "lost", "back"]
# A first job that fits the open nodes and has waited this long needs others, as by name or feature.
_STUCK_S = 120.0


@dataclass(frozen=True)
class Event:
    time: float  # seconds since 1970
    action: Action
    nodes: tuple[str, ...]


@dataclass(frozen=True)
class Limits:
    applies: bool = False
    excluded: Collection[str] = ()
    # Nodes that may be switching at any time, those that the scheduler wakes included.
    most_switching: int = 16
    boot_timeout_s: float = 600.0
    lease_s: float = 120.0


@dataclass
class Keeper:
    """A switch that was decided but not yet made shows to the policy as under way.

    So the limit on switches only delays a decision, and advice is what the policy would do had it been followed.
    """

    switch: PowerSwitch
    new_policy: Callable[[], PowerPolicy]
    figures_of: Callable[[Platform], NodeMasks]
    limits: Limits
    tell: Callable[[Event], None]
    # As of the last look.
    nodes: Sequence[PoweredNode] = ()
    lost: set[str] = field(default_factory=set)
    # Whether the scheduler has done anything that we asked, which shows that we have the right to.
    has_acted: bool = False

    def __post_init__(self) -> None:
        self._sizes: list[tuple[str, int]] = []
        self._to_switch_off: set[str] = set()
        self._to_switch_on: set[str] = set()
        self._woken_s: dict[str, float] = {}
        self._held: set[str] = set()
        self._stuck: tuple[str, float] = "", inf

    def cycle(self, now_s: float) -> float:
        """Returns when the policy next wants a step. Raises ClusterUnavailable or SwitchRefused."""
        view = self.switch.look()
        if (sizes := [(node.name, node.cores) for node in view.nodes]) != self._sizes:
            self._begin(sizes, now_s)
        self._follow_boots(view.nodes, now_s)
        self.nodes = [self._as_barred(node) for node in view.nodes]
        jobless = {it.name: it for it in self.nodes if it.free_cores == it.cores and not it.barred}
        self._to_switch_off &= {name for name, node in jobless.items() if node.state == "on"}
        self._to_switch_on &= {name for name, node in jobless.items() if node.state in ("off", "halting")}
        seen = self._observer.observe([self._as_decided(node) for node in self.nodes], view.jobs, now_s)
        decision = self._policy.step(seen)
        off, on = self._names(decision.switch_off & seen.idle), self._names(decision.switch_on & seen.asleep)
        self._to_switch_off, self._to_switch_on = (
            (self._to_switch_off | (off - self._to_switch_on)) - on,
            (self._to_switch_on | (on - self._to_switch_off)) - off,
        )
        if self._policy.rations:
            self._hold(self._beyond_ration(decision, seen, jobless.keys()), now_s)
        if self.limits.applies:
            self._switch_some(jobless, now_s)
        else:
            self._tell(now_s, "switch off", off)
            self._tell(now_s, "switch on", on)
        return decision.wake_s

    def _begin(self, sizes: list[tuple[str, int]], now_s: float) -> None:
        """Also when nodes are added or removed, since masks then change their meaning."""
        nodes = self.figures_of(Platform([Node(name, cores) for name, cores in sizes]))
        self._policy, self._observer = self.new_policy(), Observer(nodes, now_s)
        self._policy.begin(nodes, now_s)
        self._sizes = sizes

    def _follow_boots(self, nodes: Sequence[PoweredNode], now_s: float) -> None:
        back = {node.name for node in nodes if node.state == "on" and not node.is_out_of_service}
        self._woken_s = {name: time_s for name, time_s in self._woken_s.items() if name not in back}
        overdue = {name for name, time_s in self._woken_s.items() if now_s - time_s > self.limits.boot_timeout_s}
        lost = overdue | {node.name for node in nodes if node.has_failed_to_boot}
        self._tell(now_s, "lost", lost - self.lost)
        self._tell(now_s, "back", self.lost & back)
        self.lost = (self.lost | lost) - back

    def _as_barred(self, node: PoweredNode) -> PoweredNode:
        if node.name in self.lost:
            return replace(node, barred="did not come back", is_out_of_service=True)
        if node.name in self._woken_s and node.state == "off":
            node = replace(node, state="booting")
        return replace(node, barred="excluded") if node.name in self.limits.excluded else node

    def _as_decided(self, node: PoweredNode) -> PoweredNode:
        if node.name in self._to_switch_off:
            return replace(node, state="halting" if self.limits.applies else "off")
        if node.name in self._to_switch_on:
            return replace(node, state="booting" if self.limits.applies else "on")
        return node

    def _switch_some(self, jobless: dict[str, PoweredNode], now_s: float) -> None:
        switching = sum(node.state in ("booting", "halting") and not node.is_out_of_service for node in self.nodes)
        room = max(0, self.limits.most_switching - switching)
        # Jobs may be waiting for those to be woken. Slurm ignores a wake-up while the node still switches off.
        on = [name for name, node in jobless.items() if name in self._to_switch_on and node.state == "off"][:room]
        off = [name for name in reversed(jobless) if name in self._to_switch_off][: room - len(on)]
        if on:
            self.switch.switch_on(on)
            self._to_switch_on -= set(on)
            self._woken_s |= dict.fromkeys(on, now_s)
            self._tell(now_s, "switch on", on)
        if off:
            self.switch.switch_off(off)
            self._to_switch_off -= set(off)
            self._tell(now_s, "switch off", off)

    def _beyond_ration(self, decision: PowerDecision, seen: PowerObservation, jobless: Collection[str]) -> set[str]:
        """The nodes to keep jobs from. The scheduler, not the policy, chooses the jobs that take the others."""
        busy_cores = sum(node.cores - node.free_cores for node in self.nodes)
        head = seen.waiting[0] if seen.waiting else None
        if decision.usable_cores is None:
            budget = self._policy.budget
            is_over = budget is not None and seen.now_s >= budget.to_s
            open_cores = seen.free_cores if is_over else decision.start.cores if decision.start else 0
        else:
            open_cores = max(decision.usable_cores, head.cores if head else 0) - busy_cores
        if head is None or head.cores > open_cores:
            self._stuck = "", inf
        elif head.id != self._stuck[0]:
            self._stuck = head.id, seen.now_s
        if seen.now_s - self._stuck[1] > _STUCK_S + seen.nodes.longest_boot_s:
            return set()
        serving = (self._as_decided(it) for it in self.nodes if it.free_cores and not it.is_out_of_service)
        opened = first_nodes_with(sorted(serving, key=lambda it: (it.name in jobless, readiness(it))), open_cores)
        return set(jobless) - {node.name for node in opened}

    def _hold(self, names: set[str], now_s: float) -> None:
        if self.limits.applies:
            self.switch.hold(names, self.limits.lease_s)
        self._tell(now_s, "release", self._held - names)
        self._tell(now_s, "hold", names - self._held)
        self._held = names

    def _names(self, mask: int) -> set[str]:
        return {self._sizes[number][0] for number in self._observer.nodes.numbers(mask)}

    def _tell(self, now_s: float, action: Action, names: Collection[str]) -> None:
        if names:
            self.has_acted |= action not in ("lost", "back")
            self.tell(Event(now_s, action, tuple(name for name, _ in self._sizes if name in names)))
