"""An attempt that uses the file server: it reads, computes, and ends with its write."""

from collections.abc import Callable

from fallow.model.file_server import TaskIO
from fallow.sim.file_server import FileServer, Transfer, as_written_s
from fallow.sim.simulation import Simulation
from fallow.sim.tasks import Tasks


class ServedAttempt:
    def __init__(
        self,
        simulation: Simulation,
        server: FileServer,
        user: int,
        tasks: Tasks,
        compute_s: float,
        on_end: Callable[[], None],
    ) -> None:
        self._simulation = simulation
        self._server = server
        self._user = user
        self._tasks = tasks
        self._compute_s = compute_s
        self._on_end = on_end
        self._is_stopped = False
        self._computing_from_s: float | None = None
        self._write: Transfer | None = None
        self._read = server.ask(user, tasks.read_bytes, self._compute) if tasks.read_bytes else None
        if self._read is None:
            self._compute()

    def stop(self, *, serves_next: bool) -> None:
        self._is_stopped = True
        for transfer in filter(None, (self._read, self._write)):
            self._server.stop(transfer, serves_next=serves_next)

    def computed_s(self, until_s: float) -> float:
        if self._computing_from_s is None:
            return 0.0
        return min(max(0.0, until_s - self._computing_from_s), self._compute_s)

    def measured(self) -> TaskIO:
        """What a runner would report, once it has ended."""
        transfers = filter(None, (self._read, self._write))
        return TaskIO(
            round(self._tasks.read_bytes * _share_done(self._read)),
            round(self._tasks.write_bytes * _share_done(self._write)),
            sum((it.end_s or 0.0) - it.asked_s for it in transfers),
        )

    def times_s(self) -> tuple[float | None, float | None, float | None]:
        """When its write got a thread, and when its read got one and gave it back."""
        write_start_s = self._write.start_s if self._write else None
        if self._read is None or self._read.start_s is None:
            return write_start_s, None, None
        return write_start_s, self._read.start_s, self._read.end_s

    def _compute(self) -> None:
        now_s = self._computing_from_s = self._simulation.now_s
        self._simulation.at(as_written_s(now_s + self._compute_s, now_s), self._end_computing)

    def _end_computing(self) -> None:
        if self._is_stopped:
            return
        if self._tasks.write_bytes:
            self._write = self._server.ask(self._user, self._tasks.write_bytes, self._on_end)
        else:
            self._on_end()


def _share_done(transfer: Transfer | None) -> float:
    if transfer is None or transfer.start_s is None or transfer.end_s is None:
        return 0.0
    served_s = transfer.end_s - transfer.start_s
    # Its end was rounded.
    return 1.0 if served_s > transfer.length_s - 1e-6 else served_s / transfer.length_s
