"""Each host's power state and load, and the energy that follows from them."""

from collections.abc import Iterable, Sequence

from fallow.model.network import Host


class Hosts:
    """Numbered as in Batsim. Energy counts from time 0, and is zero for a host with no wattages."""

    def __init__(self, hosts: Sequence[Host]) -> None:
        self.all = hosts
        self.pstates = [host.pstate for host in hosts]
        self.watts = [host.wattages[host.pstate].idle_w if host.wattages else 0.0 for host in hosts]
        self.total_w = sum(self.watts)
        self._spent_j = [0.0] * len(hosts)
        self._since_s = [0.0] * len(hosts)

    def flops_per_s(self, number: int) -> float:
        """Of one core."""
        speeds = self.all[number].flops_per_s
        return speeds[self.pstates[number]] if speeds else 0.0

    def set_load(self, number: int, load: float, now_s: float) -> None:
        """From now on the host draws what this share of its cores does, in its present power state."""
        if wattages := self.all[number].wattages:
            before_w, self.watts[number] = self.watts[number], wattages[self.pstates[number]].at(load)
            self._spent_j[number] += before_w * (now_s - self._since_s[number])
            self._since_s[number] = now_s
            self.total_w += self.watts[number] - before_w

    def spent_j(self, numbers: Iterable[int], now_s: float) -> float:
        return sum(self._spent_j[it] + self.watts[it] * (now_s - self._since_s[it]) for it in numbers)
