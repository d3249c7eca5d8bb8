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
        """Broadcasts and reductions follow a binomial tree. In the others each block goes straight to its owner."""
        kind, root, sizes, ranks = action.kind, action.root, action.sizes_bytes, len(self._hosts)

        def exchange(targets: Iterable[int], sources: Iterable[int]) -> list[Signal]:
            sent = [self._send((rank, target, None), sizes[target % len(sizes)]) for target in targets]
            return sent + [self._receive((source, rank, None)) for source in sources]

        if kind in ("bcast", "reduce", "allreduce", "barrier"):
            place = (rank - root) % ranks
            span = place & -place or 1 << ranks.bit_length()
            parent = [(rank - span) % ranks] if place else []
            steps = [1 << bit for bit in range(span.bit_length() - 1) if place + (1 << bit) < ranks]
            children = [(rank + step) % ranks for step in steps]
            if kind != "bcast":
                yield exchange((), children)
                yield exchange(parent, ())
            if kind != "reduce":
                yield exchange((), parent)
                for child in reversed(children):
                    yield exchange([child], ())
        else:
            others = [other for other in range(ranks) if other != rank]
            if kind in ("gather", "scatter"):
                peers = others if rank == root else [root]
                yield exchange(peers, ()) if (kind == "scatter") == (rank == root) else exchange((), peers)
            else:
                yield exchange(others, others)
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
