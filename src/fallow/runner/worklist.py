"""The orders that a runner holds, and the rule for what may start now. No I/O and no clock."""

from collections import deque
from typing import Deque, Dict, List, NamedTuple, Optional, Set, Tuple

from .gate import Gate
from .records import Record

# In limits and recalls, this key stands for every campaign together.
EVERY = "*"
# The number under which a campaign's epilogue is granted, as if it were a task.
EPILOGUE = 0
# Stay clear of the scheduler's own kill at the time limit.
END_MARGIN_S = 3.0
# Starts that have come late catch up, but stay this share of their gap apart.
_GAP_KEPT = 0.8


class Order(NamedTuple):
    """One granted attempt. Serial numbers rise within a bundle, so an order sent twice is seen once."""

    campaign: Record
    serial: int
    task: int
    values: List[str]
    need_s: float
    memory_bytes: int  # 0: no limit
    files: List[str]  # moved into place on success; standard output first, if the campaign redirects it
    stale: List[str]  # bundles that died during this task and may have left half a file
    checkpoint: str = ""  # the folder to resume from


class Worklist:
    def __init__(self, cores: int, memory_bytes: int, gpus: int) -> None:
        self.cores = cores  # lowered while a workstation's owner is busy
        self.is_draining = False
        self.running: Dict[int, Order] = {}
        self.not_ready: Set[str] = set()  # campaigns whose set-up has not ended
        self._memory_bytes = memory_bytes
        self._gpus = gpus
        self._campaigns: Dict[str, Record] = {}
        self._queues: Dict[str, Deque[Order]] = {}
        self._steer: Record = {"limits": {}, "recall": {}, "stop": {}}
        self._gate: Gate[Order] = Gate()
        self._last_serial = 0
        self._turns_s: Dict[int, Tuple[float, float]] = {}  # by serial number, under a pace: its time, and the gap
        self._last_start_s: Dict[str, float] = {}
        self._released: List[int] = []
        self._running_count: Dict[str, int] = {}
        self._cores_used = self._memory_used_bytes = self._gpus_used = 0

    def receive(self, records: List[Record], now_s: float) -> None:
        for record in records:
            if record["k"] == "campaign":
                self._campaigns[record["id"]] = record
            elif record["k"] == "steer":
                self._steer = record
                self.is_draining = self.is_draining or record["drain"]
            elif record["k"] == "turns":
                for serial, delay_s, gap_s in record["turns"]:
                    if serial > self._last_serial:
                        self._turns_s[serial] = now_s + delay_s, gap_s
            elif record["k"] == "run":
                campaign = self._campaigns[record["campaign"]]
                if "own" in record:
                    # A workflow's tasks differ in their commands and needs.
                    campaign = dict(campaign, **record["own"])
                queue = self._queues.setdefault(campaign["id"], deque())
                for fields in record["orders"]:
                    if fields[0] > self._last_serial:
                        self._last_serial = fields[0]
                        own = dict(campaign, **campaign["epilogue"]) if fields[1] == EPILOGUE else campaign
                        order = Order(own, *fields)
                        if "task" not in own or self._passes_gate(order):
                            queue.append(order)
        recall = self._steer["recall"]
        for name, queue in self._queues.items():
            through = max(recall.get(name, 0), recall.get(EVERY, 0))
            while queue and (self.is_draining or queue[0].serial <= through):
                self._release(queue.popleft().serial)
        for serial, (order, _) in list(self._gate.held.items()) if self.is_draining or recall else ():
            through = max(recall.get(order.campaign["id"], 0), recall.get(EVERY, 0))
            if serial in self._gate.held and (self.is_draining or serial <= through):
                self._release(serial)

    def _passes_gate(self, order: Order) -> bool:
        after = order.campaign["task"]["after"]
        if not self._gate.may_succeed(after):
            self._release(order.serial)
            return False
        return not self._gate.hold(order.serial, order, after)

    def _release(self, serial: int) -> None:
        self._released += [serial, *self._gate.give_up(serial)]

    def queued(self) -> int:
        return sum(map(len, self._queues.values())) + len(self._gate.held)

    def take_released(self) -> List[int]:
        """The orders given back since the last call."""
        released, self._released = self._released, []
        for serial in released:
            self._turns_s.pop(serial, None)
        return released

    def must_stop(self, order: Order) -> bool:
        through: int = self._steer["stop"].get(order.campaign["id"], 0)
        return order.serial <= through or order.serial in self._steer.get("kill", ())

    def next_order(self, now_s: float, left_s: Optional[float]) -> Optional[Order]:
        """The oldest order that its campaign's pace allows, if it fits.

        Nothing overtakes it, or a large task would wait for ever behind small ones. An order that is not
        expected to end in the time left is given back.
        """
        limits = self._steer["limits"]
        if self.running and self._cores_used >= self.cores:
            return None
        if EVERY in limits and len(self.running) >= limits[EVERY]:
            return None
        oldest = None
        for name, queue in self._queues.items():
            while queue and left_s is not None and queue[0].need_s > left_s - END_MARGIN_S:
                self._release(queue.popleft().serial)
            if not queue or name in self.not_ready or (self._turns_s and self._wait_s(queue[0], now_s) > 0):
                continue
            if name in limits and self._running_count.get(name, 0) >= limits[name]:
                continue
            if oldest is None or queue[0].serial < oldest.serial:
                oldest = queue[0]
        # With nothing running, start it anyway: a campaign always makes some progress.
        return oldest if oldest is not None and (not self.running or self._fits(oldest)) else None

    def next_gap_s(self, now_s: float) -> Optional[float]:
        """The time until a campaign that waits only for its pace may start again."""
        if not self._turns_s:
            return None
        gaps_s = [self._wait_s(queue[0], now_s) for queue in self._queues.values() if queue]
        return min((gap_s for gap_s in gaps_s if gap_s > 0), default=None)

    @property
    def is_metered(self) -> bool:
        """Whether a sensor watches the file server, so that the driver wants to hear of running tasks' I/O."""
        return "bytes_per_s" in self._steer

    @property
    def most_bytes_per_s(self) -> Optional[float]:
        """What the running tasks may read and write together."""
        return self._steer.get("bytes_per_s")

    def start(self, order: Order, now_s: float) -> None:
        name = order.campaign["id"]
        self._queues[name].popleft()
        self._last_start_s[name] = now_s
        self._turns_s.pop(order.serial, None)
        self.running[order.serial] = order
        self._count(order, 1)

    def end(self, order: Order, outcome: str) -> None:
        del self.running[order.serial]
        self._count(order, -1)
        if outcome != "done":
            self._released += self._gate.give_up(order.serial)
            return
        for freed in self._gate.succeeded(order.serial):
            queue = self._queues[freed.campaign["id"]]
            queue.insert(next((n for n, it in enumerate(queue) if it.serial > freed.serial), len(queue)), freed)

    def _count(self, order: Order, sign: int) -> None:
        campaign = order.campaign
        self._running_count[campaign["id"]] = self._running_count.get(campaign["id"], 0) + sign
        self._cores_used += sign * campaign["cores"]
        self._gpus_used += sign * campaign["gpus"]
        self._memory_used_bytes += sign * order.memory_bytes

    def _fits(self, order: Order) -> bool:
        return bool(
            self._cores_used + order.campaign["cores"] <= self.cores
            and self._gpus_used + order.campaign["gpus"] <= self._gpus
            and (not self._memory_bytes or self._memory_used_bytes + order.memory_bytes <= self._memory_bytes)
        )

    def _wait_s(self, order: Order, now_s: float) -> float:
        turn_s, gap_s = self._turns_s.get(order.serial, (now_s, 0.0))
        return max(turn_s, self._last_start_s.get(order.campaign["id"], -float("inf")) + _GAP_KEPT * gap_s) - now_s
