"""A job's processes: generators that yield what they wait for."""

from collections.abc import Callable, Generator, Iterable

from fallow.sim.batsim.activities import Activities, Activity, Demand


class Signal:
    """Something that happens once."""

    def __init__(self) -> None:
        self.is_set = False
        self.waiters: list[Callable[[], None]] = []

    def set(self) -> None:
        self.is_set = True
        while self.waiters:
            self.waiters.pop()()


Process = Generator[Iterable[Signal], None, None]


class Processes:
    """Those of one job, which end together if it is killed."""

    def __init__(self, activities: Activities, on_stall: Callable[[], None]) -> None:
        """`on_stall` is called when an activity has ended and no other is under way."""
        self.under_way: dict[Signal, Activity] = {}
        self._activities, self._on_stall = activities, on_stall

    def spawn(self, process: Process) -> Signal:
        """Run it until it first waits. The signal tells of its end."""
        ended = Signal()
        awaited: list[Signal] = []

        def resume() -> None:
            while True:
                while awaited:
                    if not (signal := awaited.pop()).is_set:
                        signal.waiters.append(resume)
                        return
                if (signals := next(process, None)) is None:
                    ended.set()
                    return
                awaited.extend(signals)

        resume()
        return ended

    def start(self, work: Demand | float) -> Signal:
        """A parallel task, or a sleep of so many seconds."""
        signal, activities = Signal(), self._activities

        def end() -> None:
            del self.under_way[signal]
            signal.set()
            if not self.under_way:
                self._on_stall()

        self.under_way[signal] = (
            activities.start(work, end) if isinstance(work, Demand) else activities.sleep(work, end)
        )
        return signal

    def kill(self) -> None:
        while self.under_way:
            self._activities.cancel(self.under_way.popitem()[1])
