"""Hosts whose power states an external scheduler sets."""

from collections import Counter
from collections.abc import Callable
from functools import partial

from fallow.model.cores import CoreSet
from fallow.model.errors import InputError
from fallow.model.power_record import Switch
from fallow.sim.batsim.activities import Activities, Demand
from fallow.sim.power.meter import Meter


class HostStates:
    def __init__(self, activities: Activities, compute_hosts: int) -> None:
        self.log: list[Switch] = []
        self._activities, self._hosts = activities, activities.hosts
        self._states = ["off" if it.pstate in it.sleep_states else "idle" for it in self._hosts.all[:compute_hosts]]
        self._counts = Counter(self._states)
        self._jobs = [0] * compute_hosts
        self._switches = 0

    @property
    def computing(self) -> int:
        return self._counts["computing"]

    @property
    def are_switching(self) -> bool:
        return bool(self._counts["switching_on"] or self._counts["switching_off"])

    def state(self, host: int) -> str:
        return self._states[host] if host < len(self._states) else "idle"

    def add_jobs(self, hosts: CoreSet, count: int) -> None:
        for host in hosts:
            if host < len(self._jobs):
                self._jobs[host] += count
                self._set(host, "computing" if self._jobs[host] else "idle")

    def read(self, meter: Meter) -> None:
        counts = [self._counts[state] for state in ("computing", "switching_on", "switching_off", "off")]
        meter.record(self._activities.now_s, self._hosts.total_w, self._switches, counts)

    def request(self, hosts: CoreSet, pstate: int, on_done: Callable[[], None]) -> None:
        """A change of speed is instant. Going to sleep or waking is one flop of work in a state of its own."""
        passages = {host: self._passage(host, pstate) for host in hosts}
        to_sleep = pstate in self._hosts.all[hosts.bounds[0]].sleep_states
        self.log.append(Switch(self._activities.now_s, hosts, to_sleep, is_done=False))
        left = len(passages)

        def arrive(host: int) -> None:
            nonlocal left
            self._activities.set_pstate(host, pstate)
            if self._states[host] != "computing":
                self._set(host, "off" if pstate in self._hosts.all[host].sleep_states else "idle")
            if not (left := left - 1):
                self.log.append(Switch(self._activities.now_s, hosts, to_sleep, is_done=True, pstate=pstate))
                on_done()

        for host, passage in passages.items():
            if passage is None:
                arrive(host)
                continue
            self._switches += 1
            self._set(host, "switching_on" if self._states[host] == "off" else "switching_off")
            self._activities.set_pstate(host, passage)
            demand = Demand()
            demand.compute(host, 1.0)
            self._activities.start(demand, partial(arrive, host))

    def _passage(self, number: int, pstate: int) -> int | None:
        """The state through which the host must pass, if any."""
        host, state = self._hosts.all[number], self._states[number]
        if not host.wattages:
            raise InputError(f"is for host {number}, which has no power states", "give the platform wattage_per_state")
        if not 0 <= pstate < len(host.wattages) or any(pstate in pair for pair in host.sleep_states.values()):
            raise InputError(f"asks for pstate {pstate}, in which host {number} neither computes nor sleeps")
        if state.startswith("switching") or (pstate in host.sleep_states and state != "idle"):
            raise InputError(f"asks for pstate {pstate} while host {number} is {state.replace('_', ' ')}")
        if state == "off":
            return host.sleep_states[self._hosts.pstates[number]][1]
        return host.sleep_states[pstate][0] if pstate in host.sleep_states else None

    def _set(self, host: int, state: str) -> None:
        self._counts[self._states[host]] -= 1
        self._counts[state] += 1
        self._states[host] = state
