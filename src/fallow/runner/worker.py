"""The runner's loop: read orders, start what may start, and write a receipt for everything."""

import os
import select
import signal
import sys
import time
from typing import Dict, List, Optional, Tuple

from . import processes, records
from .attempt import Attempt, Child
from .doorbell import Doorbell
from .doubts import Doubts
from .environment import GPU_VARIABLES, scheduler_name_of_node, to_bytes
from .flow_files import NodeFiles
from .mailbox import Mailbox
from .records import Record
from .scratch import Scratch
from .set_up import SetUp, SetUps
from .stop_switch import is_stopped
from .watch import GRACE_S, MAXRSS_UNIT_BYTES, Watch
from .worklist import END_MARGIN_S, Order, Worklist

LEAVE_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2, signal.SIGXCPU)
# Asks the keeper for patience while tasks save their progress. Ignored by a process that does not expect it.
STILL_LEAVING_SIGNAL = signal.SIGURG
BEAT_S = 15.0
_LOOK_S, _CLOSE_LOOK_S = 0.2, 0.04  # closer at first, when programs take most of their memory
_SYNC_S = 1.0
_MOVED_IN_BATCH_S = 5.0
_SITE_S = 2.0
_LEAVING_GRACE_S = 0.3  # a normal job is waiting for these cores


class Worker:
    def __init__(self, launch: Record, scratch_root: str, keeper_pipe: int) -> None:
        """`launch` holds the bundle's tag, folder, size and settings. `keeper_pipe` closes if the keeper dies."""
        self._launch = launch
        self._now_s = self._born_s = self._busy_s = time.monotonic()
        self._leaving = ""  # the outcome of the attempts that leaving cuts short
        self._doubts = Doubts(launch["batch"])
        self._wake_pipe = self._catch_signals()
        self._keeper, self._keeper_pipe = os.getppid(), keeper_pipe
        self._mailbox = Mailbox(launch["folder"], launch["tag"])
        self._bell = Doorbell(launch["tag"])
        self._scratch = Scratch(scratch_root)
        self._watch = Watch(launch["cores"], launch["polite"])
        self._gpu_variables = [name for name in GPU_VARIABLES if name in os.environ][:1] or [GPU_VARIABLES[0]]
        visible = list(filter(None, os.environ.get(self._gpu_variables[0], "").split(",")))
        self._free_gpus = visible[: launch["gpus"]] or [str(number) for number in range(launch["gpus"])]
        self._worklist = Worklist(launch["cores"], launch["memory_bytes"], len(self._free_gpus))
        self._children: Dict[int, Child] = {}
        self._readers: Dict[int, Child] = {}
        self._set_ups = SetUps(launch["tag"], launch["batch"])
        self._node_files = NodeFiles(self._scratch, launch["tag"])
        self._outbox: List[Record] = []
        self._room: Tuple[int, str] = (launch["cores"], "")
        self._due_s = dict.fromkeys(("orders", "look", "sync", "site", "beat", "moved"), self._now_s)
        self._poll = select.poll()
        for descriptor in (self._wake_pipe, keeper_pipe, self._bell.fileno()):
            self._poll.register(descriptor, select.POLLIN)

    def _catch_signals(self) -> int:
        read_end, write_end = os.pipe()
        os.set_blocking(write_end, False)
        signal.set_wakeup_fd(write_end)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.signal(signal.SIGCONT, lambda *_: self._doubts.expect_a_signal())
        for number in LEAVE_SIGNALS:
            signal.signal(number, lambda *_: self._leave("preempted"))
        signal.pthread_sigmask(signal.SIG_SETMASK, [])
        return read_end

    def _leave(self, outcome: str) -> None:
        self._leaving = self._leaving or outcome

    def run(self) -> None:
        node = scheduler_name_of_node() if self._launch["batch"] else None
        python = ".".join(map(str, sys.version_info[:3]))
        self._outbox.append(
            records.header("hello", node=node or os.uname().nodename, python=python, left_s=self._left_s())
        )
        if self._mailbox.start_count:
            self._leave("lost")
        while True:
            self._do_what_is_due()
            if self._leaving:
                for child in self._children.values():
                    child.stop(self._leaving, self._now_s, _LEAVING_GRACE_S)
                if any(attempt.checkpoint for attempt in self._attempts()):
                    processes.send([self._keeper], STILL_LEAVING_SIGNAL)
            else:
                self._start_what_may_start()
            if self._children or self._doubts.held or self._worklist.next_gap_s(self._now_s):
                self._busy_s = self._now_s
            elif self._leaving or self._worklist.is_draining or self._now_s - self._busy_s > self._launch["linger_s"]:
                break
            self._post()
            self._wait()
            self._reap()
        processes.kill_descendants()
        self._share_node_files()
        self._report_moved()
        self._outbox.append({"k": "bye", "why": self._leaving or "finished"})
        self._post()
        self._mailbox.sync_receipts()

    def _share_node_files(self) -> None:
        """Only while nobody waits for these cores."""
        copies = self._node_files.share()
        while not self._leaving:
            self._post()
            receipt = next(copies, None)
            if receipt is None:
                break
            self._outbox.append(receipt)

    def _left_s(self) -> Optional[float]:
        time_s: Optional[float] = self._launch["time_s"]
        return None if time_s is None else time_s - (self._now_s - self._born_s)

    def _is_due(self, chore: str, period_s: float) -> bool:
        if self._now_s < self._due_s[chore]:
            return False
        self._due_s[chore] = self._now_s + period_s
        return True

    def _do_what_is_due(self) -> None:
        if self._leaving or self._now_s < min(self._due_s.values()):
            return
        if self._is_due("site", _SITE_S) and is_stopped(self._launch["site_file"]):
            self._leave("stopped")
        if self._is_due("orders", self._launch["poll_s"]):
            orders = self._mailbox.read_orders()
            for campaign in (it for it in orders if it["k"] == "campaign" and it["captured"] is None):
                # A driver on another machine knows the tasks' folder only by a link.
                campaign["folder"] = os.path.realpath(to_bytes(campaign["folder"])).decode("utf-8", "surrogateescape")
            self._worklist.receive(orders, self._now_s)
            for child in self._children.values():
                if self._worklist.must_stop(child.order) or (self._worklist.is_draining and isinstance(child, SetUp)):
                    child.stop("stopped", self._now_s, GRACE_S)
        if self._is_due("look", _LOOK_S):
            self._look()
        if self._is_due("moved", _MOVED_IN_BATCH_S if self._launch["batch"] else _LOOK_S):
            self._report_moved()
        if self._is_due("beat", BEAT_S):
            self._outbox.append({"k": "beat"})
        if self._is_due("sync", _SYNC_S):
            self._mailbox.sync_receipts()

    def _report_moved(self) -> None:
        moved_bytes = self._watch.meter.take_moved_bytes()
        if moved_bytes and self._worklist.is_metered:
            self._outbox.append({"k": "moved", "bytes": moved_bytes})

    def _attempts(self) -> List[Attempt]:
        return [child for child in self._children.values() if isinstance(child, Attempt)]

    def _look(self) -> None:
        left_s = self._left_s()
        attempts = self._attempts()
        saving_s = max([0.0, *(it.order.campaign["checkpoint_time_s"] for it in attempts if it.checkpoint)])
        if left_s is not None and left_s < END_MARGIN_S + min(saving_s, self._launch["time_s"] / 2):
            self._leave("cut")
        most_bytes_per_s = self._worklist.most_bytes_per_s
        room = self._watch.look(attempts, self._now_s, self._worklist.is_metered, most_bytes_per_s)
        if attempts and most_bytes_per_s is not None and not self._launch["batch"]:
            self._due_s["look"] = self._now_s + _CLOSE_LOOK_S
        if any(it.order.memory_bytes and self._now_s - it.started_s < 1 for it in attempts):
            self._due_s["look"] = self._now_s + _CLOSE_LOOK_S
        if room is not None and room[:2] != self._room:
            self._room = self._worklist.cores, _ = room.cores, room.why
            self._outbox.append({"k": "room", "cores": room.cores, "why": room.why})
        for attempt in attempts:
            # Ever rarer, so that the log of a long task can be read as it runs, at the cost of few receipts.
            printed_bytes = attempt.stdout.total_bytes + attempt.stderr.total_bytes
            pause_s = max(2.0, attempt.run_s(self._now_s) / 10)
            if printed_bytes > attempt.reported_bytes and self._now_s - attempt.reported_s > pause_s:
                attempt.reported_bytes, attempt.reported_s = printed_bytes, self._now_s
                self._outbox.append(dict(attempt.streams(), k="printed", serial=attempt.order.serial))
        for set_up in self._children.values():
            if isinstance(set_up, SetUp) and self._now_s - set_up.started_s > set_up.limit_s:
                set_up.stop("timeout", self._now_s, GRACE_S)

    def _start_what_may_start(self) -> None:
        # Bounded, since tasks that end without a process would otherwise keep the loop from its chores.
        for _ in range(256):
            if self._leaving or (self._doubts.held and self._doubts.any_was_signalled):
                break
            order = self._worklist.next_order(self._now_s, self._left_s())
            if order is None:
                break
            set_up = self._set_up_for(order)
            if order.campaign["id"] not in self._worklist.not_ready:
                self._start(order, set_up)
        else:
            self._due_s["orders"] = self._now_s
        self._scratch.drop_spares()

    def _set_up_for(self, order: Order) -> SetUp:
        set_up = self._set_ups.find(order.campaign)
        if set_up is None:
            set_up = self._set_ups.add(order, self._now_s)
            if set_up.has_script:
                try:
                    set_up.launch(self._scratch)
                except OSError as error:
                    set_up.close_pipes()
                    set_up.failure = _cannot_start(error)
                else:
                    self._worklist.not_ready.add(order.campaign["id"])
                    self._adopt(set_up)
        return set_up

    def _start(self, order: Order, set_up: SetUp) -> None:
        self._busy_s = self._now_s = time.monotonic()
        self._worklist.start(order, self._now_s)
        attempt = Attempt(
            self._node_files.placed(order) if "task" in order.campaign else order, self._mailbox, self._now_s
        )
        if attempt.files:
            attempt.files.remove_leftovers(order.stale)
            if order.campaign["skip_existing"] and attempt.files.all_exist():
                self._conclude(attempt, "skipped")
                return
        # With it go the receipts of the tasks whose place it takes.
        self._outbox.append({"k": "start", "serial": order.serial, "task": order.task})
        self._post()
        attempt.kernel_kills_before = self._watch.kernel_kills
        attempt.had_neighbours = len(self._worklist.running) > 1
        attempt.gpus = self._free_gpus[: order.campaign["gpus"]]
        del self._free_gpus[: len(attempt.gpus)]
        attempt.cause = set_up.failure
        if set_up.failure:
            attempt.stderr.add(set_up.stderr.tail)
            attempt.exit_code = set_up.exit_code or None
        else:
            try:
                attempt.scratch = self._scratch.take(b"%d" % order.serial)
                hides_gpus = attempt.gpus or (self._launch["batch"] and self._launch["gpus"])
                attempt.launch(set_up.shell(), set_up.environment, self._gpu_variables if hides_gpus else [])
            except OSError as error:
                attempt.close_pipes()
                attempt.cause = _cannot_start(error)
        if attempt.cause:
            self._conclude(attempt, "failed")
        else:
            self._adopt(attempt)
            if order.memory_bytes:
                self._due_s["look"] = min(self._due_s["look"], self._now_s + _CLOSE_LOOK_S)

    def _adopt(self, child: Child) -> None:
        self._children[child.pid] = child
        for pipe in child.pipes:
            self._readers[pipe] = child
            self._poll.register(pipe, select.POLLIN)

    def _post(self) -> None:
        released = self._worklist.take_released()
        if released:
            self._outbox.append({"k": "release", "serials": released})
        if not self._outbox:
            return
        self._outbox[-1]["at_s"] = int(self._now_s - self._born_s)
        is_news = len(self._outbox) > 1 or self._outbox[0]["k"] not in ("start", "beat")
        if not self._mailbox.sync_outputs():
            # NFS reports a full quota only now, and has dropped the data. Whatever has printed must run again.
            self._leave("stopped")
            for receipt in self._outbox:
                if receipt["k"] == "end" and any("extents" in receipt.get(it, ()) for it in ("stdout", "stderr")):
                    receipt.update(outcome="stopped", stdout={}, stderr={})
        self._mailbox.post(self._outbox)
        self._outbox = []
        if is_news and self._worklist.queued() < self._launch["cores"]:
            # We are about to run dry, so the driver should hear now.
            if self._launch["batch"]:
                self._due_s["sync"] = min(self._due_s["sync"], self._now_s + 0.1)
            self._bell.ring(self._mailbox.driver_bell)

    def _wait(self) -> None:
        due_s = self._now_s + 0.05 if self._leaving else min(self._due_s.values())
        for until_s, _ in self._doubts.held:
            due_s = min(due_s, until_s)
        gap_s = self._worklist.next_gap_s(self._now_s)
        if gap_s is not None:
            due_s = min(due_s, self._now_s + gap_s)
        for descriptor, _ in self._poll.poll(max(0.0, due_s - time.monotonic()) * 1000):
            if descriptor == self._wake_pipe:
                os.read(descriptor, 4096)
            elif descriptor in self._readers:
                self._readers[descriptor].read(descriptor)
            elif descriptor == self._keeper_pipe:
                self._poll.unregister(descriptor)
                self._leave("lost")
            else:
                self._bell.clear()
                self._due_s["orders"] = 0.0
        self._now_s = time.monotonic()

    def _reap(self) -> None:
        while True:
            self._watch.meter.before_reaping()
            try:
                pid, status, usage = os.wait4(-1, os.WNOHANG)
            except ChildProcessError:
                break
            if not pid:
                break
            child = self._children.pop(pid, None)
            if child is None:
                continue
            child.exit_code = 128 + os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)
            if isinstance(child, Attempt):
                child.signal(signal.SIGKILL)
                child.usage, child.ended_s = usage, self._now_s
                self._watch.meter.reaped(child)
                child.peak_bytes = max(child.peak_bytes, usage.ru_maxrss * MAXRSS_UNIT_BYTES - child.mapped_bytes)
            for pipe in child.pipes:
                self._poll.unregister(pipe)
                del self._readers[pipe]
            child.close_pipes()
            if isinstance(child, Attempt):
                self._judge(child)
            elif isinstance(child, SetUp):
                self._outbox += self._set_ups.conclude(child, is_leaving=bool(self._leaving))
                self._worklist.not_ready.discard(child.campaign["id"])
        for child in self._children.values():
            if child.kill_at_s is not None and self._now_s >= child.kill_at_s:
                child.signal(signal.SIGKILL)
        if self._doubts.held:
            for attempt in self._doubts.take_settled(self._now_s, is_leaving=bool(self._leaving)):
                self._conclude(attempt, self._leaving or _outcome_by_exit_code(attempt))

    def _judge(self, attempt: Attempt) -> None:
        # After the signal even exit code 0 proves nothing: a program may catch it and quit with half a result.
        outcome = attempt.verdict or self._leaving
        if not outcome and attempt.exit_code:
            attempt.had_neighbours = attempt.had_neighbours or len(self._worklist.running) > 1
            outcome = self._watch.memory_verdict(attempt)
        if outcome or not self._doubts.hold(attempt, self._now_s):
            self._conclude(attempt, outcome or _outcome_by_exit_code(attempt))

    def _conclude(self, attempt: Attempt, outcome: str) -> None:
        self._outbox.append(attempt.receipt(outcome))
        if "task" in attempt.order.campaign:
            self._node_files.conclude(self._worklist.running[attempt.order.serial], self._outbox[-1])
        self._worklist.end(attempt.order, self._outbox[-1]["outcome"])
        self._free_gpus += attempt.gpus
        if attempt.scratch and not self._leaving:
            self._scratch.give_back(attempt.scratch)


def _outcome_by_exit_code(attempt: Attempt) -> str:
    return "failed" if attempt.exit_code else "done"


def _cannot_start(error: OSError) -> str:
    place = f"{os.fsdecode(error.filename)}: " if error.filename else ""
    return f"could not be started ({place}{error.strerror})"
