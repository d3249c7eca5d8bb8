"""The replay of an MPI trace. Each message is a parallel task of its own, and collectives are made of messages."""

from collections import defaultdict, deque
from collections.abc import Iterable, Sequence

from fallow.model.network import Network
from fallow.model.profiles import Action, Collective, Compute, Message, Sleep, Trace
from fallow.sim.batsim.activities import Demand
from fallow.sim.batsim.demands import route
from fallow.sim.batsim.processes import Process, Processes, Signal

# As in SimGrid, the sender of a smaller message does not wait for it to arrive.
_DETACHED_BELOW_BYTES = 65536
_ALL_TO_ALL = ("alltoall", "allgather", "reducescatter")
# The sender, the receiver, and the tag, which is None within collectives.
_Channel = tuple[int, int, int | None]


class Replay:
    def __init__(self, trace: Trace, hosts: Sequence[int], network: Network, processes: Processes) -> None:
        """Ranks go round the hosts."""
        self._trace, self._network, self._processes = trace, network, processes
        self._hosts = [hosts[rank % len(hosts)] for rank in range(len(trace.ranks))]
        self._sends: dict[_Channel, deque[tuple[Signal, float]]] = defaultdict(deque)
        self._receives: dict[_Channel, deque[Signal]] = defaultdict(deque)

    def start(self) -> list[Signal]:
        """The end of each rank."""
        return [self._processes.spawn(self._run(rank, actions)) for rank, actions in enumerate(self._trace.ranks)]

    def _run(self, rank: int, actions: Sequence[Action]) -> Process:
        requests: dict[_Channel, deque[Signal]] = defaultdict(deque)
        for action in actions:
            if isinstance(action, Compute):
                yield [self._compute(rank, action)]
            elif isinstance(action, Sleep):
                yield [self._processes.start(action.length_s)]
            elif isinstance(action, Collective):
                yield from self._collective(rank, action)
            elif isinstance(action, Message):
                if action.size_bytes is None:
                    signal = self._receive(channel := (action.peer, rank, action.tag))
                else:
                    signal = self._send(channel := (rank, action.peer, action.tag), action.size_bytes)
                if action.blocks:
                    yield [signal]
                else:
                    requests[channel].append(signal)
            elif action.request is None:
                yield [signal for signals in requests.values() for signal in signals]
                requests.clear()
            elif requests[action.request]:
                yield [requests[action.request].popleft()]

    def _collective(self, rank: int, action: Collective) -> Process:
        """As SimGrid does by default: a broadcast follows a binomial tree, and other blocks go straight there."""
        kind, root, sizes, ranks = action.kind, action.root, action.sizes_bytes, len(self._hosts)

        def exchange(targets: Iterable[int], sources: Iterable[int]) -> list[Signal]:
            sent = [self._send((rank, target, None), sizes[target % len(sizes)]) for target in targets]
            return sent + [self._receive((source, rank, None)) for source in sources]

        others = [other for other in range(ranks) if other != rank] if rank == root or kind in _ALL_TO_ALL else []
        to_root = [] if rank == root else [root]
        if kind in _ALL_TO_ALL:
            yield exchange(others, others)
        if kind in ("gather", "reduce", "allreduce", "barrier"):
            yield exchange(to_root, others)
        if kind in ("scatter", "barrier"):
            yield exchange(others, to_root)
        if kind in ("bcast", "allreduce"):
            place = (rank - root) % ranks
            span = place & -place or 1 << ranks.bit_length()
            yield exchange((), [(rank - span) % ranks] if place else [])
            while span := span // 2:
                if place + span < ranks:
                    yield exchange([(rank + span) % ranks], ())
        if action.flops:
            yield [self._compute(rank, Compute(action.flops))]

    def _compute(self, rank: int, action: Compute) -> Signal:
        demand, host = Demand(), self._hosts[rank]
        demand.compute(host, action.flops, max(1, int(action.usage * self._network.hosts[host].cores + 0.5)))
        return self._processes.start(demand)

    def _send(self, channel: _Channel, size_bytes: float) -> Signal:
        sent = Signal()
        self._sends[channel].append((sent, size_bytes))
        self._match(channel)
        if size_bytes < _DETACHED_BELOW_BYTES:
            sent.set()
        return sent

    def _receive(self, channel: _Channel) -> Signal:
        self._receives[channel].append(received := Signal())
        self._match(channel)
        return received

    def _match(self, channel: _Channel) -> None:
        if self._sends[channel] and self._receives[channel]:
            (sent, size_bytes), received = self._sends[channel].popleft(), self._receives[channel].popleft()
            demand = Demand()
            demand.send(route(self._network, self._hosts[channel[0]], self._hosts[channel[1]]), size_bytes)
            self._processes.start(demand).waiters += (received.set, sent.set)
