"""The process that starts the program and paces it: observe, decide and act, until it ends or the caller does."""

import contextlib
import gc
import math
import os
import select
import signal
import threading
import time
from collections.abc import Iterator
from typing import Any, NoReturn

from fallow.live.deadline import cgroups, sensors, tether
from fallow.live.deadline.cgroups import Cgroup
from fallow.live.deadline.guard import Guard
from fallow.live.deadline.neighbours import Neighbours, create_private, scratch_prefix
from fallow.live.deadline.order import COUNTER_VARIABLE, Order, clock_s, messages, send
from fallow.live.deadline.program import start_program
from fallow.live.deadline.relay import Relay, TerminalWatch, relays_for_output
from fallow.live.deadline.throttle import Throttle
from fallow.live.deadline.tree import Tree
from fallow.model.deadline import DeadlineDecision, DeadlineObservation, DeadlineSample, Mode
from fallow.policies.deadline.controllers import make_law
from fallow.policies.deadline.pacing import DEFAULT_RESERVE, Pacing
from fallow.runner import processes

# After a signal the program runs flat out for this long, so that it can act on it.
_SIGNAL_GRACE_S = 5.0
_ENDING_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)
# A sensor that is slow to read is read less often, so that it takes no more than this share of a core.
_SENSOR_CPU_SHARE = 0.004
_SAMPLES_PER_RUN, _LONGEST_SAMPLE_GAP_S = 60, 1.0
_NAPS_PER_STEP, _LONGEST_NAP_S = 4, 0.05
_UNFAVOURED = (Mode.LEARNING, Mode.BACKWARDS, Mode.SILENT)
# In this last share of the work each line is read as it comes, unless there are too many to afford that.
_LAST_SHARE, _MOST_WATCHED_PER_S = 0.15, 500
_SMALL_CAP_CORES, _SMALL_LAST_CAP_CORES = 0.03, 0.1


def _is_near_the_end(seen: DeadlineObservation, decision: DeadlineDecision) -> bool:
    is_near = seen.total is not None and (seen.progress or 0.0) >= (1 - _LAST_SHARE) * seen.total
    return is_near and (decision.reference_per_s or 0.0) <= _MOST_WATCHED_PER_S


class Pacer:
    def __init__(self, order: Order, reports: int) -> None:
        self._order = order
        self._reports = reports
        self._tether = tether.tie(order.group) if tether.is_under_job_control(order.group) else None
        self._relays = relays_for_output(order.uses_terminal) if order.sensor == "regex" else {}
        self._guard = Guard({relay.stream: relay.source for relay in self._relays.values()}, self._tether)
        processes.adopt_orphans()
        self._tree = Tree()
        self._neighbours = Neighbours(order.neighbourhood, order.launched_s + order.aim_s)
        self._litter: list[str] = []
        self._note_litter(self._neighbours.path)
        self._bell_heard, self._bell = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        self._pid = 0
        self._status: int | None = None
        self._is_abandoned = self._is_suspended = self._is_on_guard = self._has_lost_output = False
        self._free_until_s = self._sampled_s = -math.inf
        self._sensor_due_s = 0.0
        self._reading: float | None = None

    def run(self, requests: Iterator[tuple[str, Any]], is_in_scope: bool) -> None:
        order = self._order
        law = make_law(order.controller, order.controller_parameters)
        reserve = DEFAULT_RESERVE if order.reserve is None else order.reserve
        pacing = Pacing(law, order.aim_s, order.deadline_s, self._neighbours.cores, reserve)
        self._sensor = self._make_sensor()
        if self._start(*self._make_cgroup(is_in_scope)):
            threading.Thread(target=self._obey, args=(requests,), daemon=True).start()
            try:
                self._pace(pacing)
            except (Exception, SystemExit) as error:
                self._report("warning", f"pacing failed ({type(error).__name__}: {error}); full speed from now on")
            self._let_go()
            while not self._has_ended():
                self._sleep(math.inf)
            self._finish(pacing)
        # Whoever reads the caller's output waits for the last process that holds it.
        nothing = os.open(os.devnull, os.O_RDWR)
        for stream in {0, 1, 2} - {relay.stream for relay in self._relays.values()}:
            os.dup2(nothing, stream)
        self._let_go()
        self._remove_litter()
        self._guard.tell("done")
        if self._tether is not None:
            os.close(self._tether)
        signal.pthread_sigmask(signal.SIG_SETMASK, [])
        for relay in self._relays.values():
            relay.join()

    def _now_s(self) -> float:
        return clock_s() - self._order.launched_s

    def _report(self, kind: str, content: object) -> None:
        with contextlib.suppress(BrokenPipeError):
            send(self._reports, kind, content)

    def _note_litter(self, path: str) -> None:
        self._litter.append(path)
        self._guard.tell("litter", path)

    def _remove_litter(self) -> None:
        for path in self._litter:
            with contextlib.suppress(OSError):
                os.unlink(path)

    def _make_sensor(self) -> sensors.Sensor:
        kind, subject = self._order.sensor, self._order.subject
        if kind == "regex":
            return sensors.Pattern(subject)
        if kind == "files":
            return sensors.Files(subject)
        if kind in ("lines", "bytes"):
            return sensors.Growth(subject, counts_lines=kind == "lines")
        if kind == "input":
            return sensors.InputPosition(subject, self._tree)
        if kind == "counter":
            path = f"{scratch_prefix(self._order.neighbourhood)}counter-{os.urandom(6).hex()}"
            self._note_litter(path)
            os.close(create_private(path))
            self._order.environment[COUNTER_VARIABLE] = path
            return sensors.Counter(path)
        if kind == "instructions":
            from fallow.live.deadline.instructions import EventCount

            return EventCount()
        return sensors.CpuTime(self._tree)

    def _make_cgroup(self, is_in_scope: bool) -> tuple[str, Cgroup | None]:
        def announce(group: Cgroup) -> None:
            facts = {"cap": group.cap_file, "uncapped": group.uncapped, "origin": group.origin, "folder": group.folder}
            for word, rest in facts.items():
                self._guard.tell(word, rest)

        makers = {"cgroup-v2": cgroups.make_v2, "cgroup-v1": cgroups.make_v1}
        for name, make in ({"systemd": cgroups.make_in_scope} if is_in_scope else makers).items():
            if self._order.actuator in (None, name) and (group := make(announce)):
                cgroups.hold(group)
                return name, group
        return "signals", None

    def _start(self, actuator: str, cgroup: Cgroup | None) -> bool:
        order = self._order
        self._throttle = Throttle(self._tree, self._guard, cgroup)
        if cgroup is None and order.actuator not in (None, "signals"):
            self._report("no actuator", None)
            return False
        # The pacer is in the background, and must be able to write to the terminal all the same.
        ignored_here = [signal.SIGPIPE, signal.SIGXFSZ]
        if signal.signal(signal.SIGTTOU, signal.SIG_IGN) is not signal.SIG_IGN:
            ignored_here.append(signal.SIGTTOU)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.set_wakeup_fd(self._bell, warn_on_full_buffer=False)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGCHLD])
        outputs = {stream: relay.program_end for stream, relay in self._relays.items()}
        # A terminal that is only there to make the program flush must not draw colours or a pager.
        is_pretending = 1 in self._relays and self._relays[1].is_terminal and not os.isatty(1)
        if is_pretending and "TERM" in order.environment:
            order.environment["TERM"] = "dumb"
        try:
            self._pid, is_in_cgroup = start_program(order, outputs, cgroup, ignored_here, self._be_no_new_tie)
        except OSError as error:
            self._report("cannot start", error.strerror)
            return False
        if cgroup is not None and not is_in_cgroup:
            cgroup.remove()
            actuator, self._throttle = "signals", Throttle(self._tree, self._guard, None)
        self._sensor.on_alarm = self._hear_alarm
        watch = TerminalWatch(lambda words: self._report("warning", words))
        for relay in set(self._relays.values()):
            assert isinstance(self._sensor, sensors.Pattern)
            listeners = [self._sensor.listener()]
            if is_pretending and (relay.stream == 1 or not os.isatty(2)):
                listeners.append(watch.listen)
            relay.start(listeners, self._refuse_output)
        self._report("started", actuator)
        return True

    def _be_no_new_tie(self) -> None:
        """Before the program runs: if it ended as the group's only tie, any stopped neighbour would be hung up on."""
        if self._tether is None:
            tether.leave_session(self._order.group)

    def _pace(self, pacing: Pacing) -> None:
        most_cores, is_delicate = None, False
        while not (self._has_ended() or self._is_abandoned):
            if self._is_suspended:
                self._throttle.stop()
                self._sleep(math.inf)
                continue
            seen = self._observe(most_cores)
            before, decision = pacing.last, pacing.step(seen)
            most_cores = self._neighbours.most_cores(decision)
            cap_cores = None if seen.now_s < self._free_until_s else decision.cap_cores
            self._sensor.alarm_at = decision.wake_at_progress or math.inf
            self._is_on_guard = bool(cap_cores) and _is_near_the_end(seen, decision)
            for relay in self._relays.values():
                relay.nap_s = 0.0 if self._is_on_guard else min(decision.period_s / _NAPS_PER_STEP, _LONGEST_NAP_S)
            # Before the burst, which may be shorter than this takes.
            self._sample(seen, decision, is_news=decision.mode is not before.mode)
            if cap_cores != 0:
                # On a core that they share, a favoured program would keep the pacer from ending a short burst.
                small_cores = _SMALL_LAST_CAP_CORES if self._is_on_guard else _SMALL_CAP_CORES
                is_delicate = cap_cores is not None and cap_cores < small_cores
            is_favoured = decision.mode not in _UNFAVOURED and not is_delicate
            burst_s = self._throttle.set(cap_cores, decision.period_s, is_favoured=is_favoured)
            if burst_s >= decision.period_s:
                self._sleep(decision.period_s)
            elif not burst_s or self._sleep(burst_s):
                self._throttle.stop()
                self._sleep(decision.period_s - burst_s)

    def _observe(self, most_cores: float | None) -> DeadlineObservation:
        cpu_s, now_s = self._tree.cpu_s(), self._now_s()
        spent_s = time.thread_time()
        if now_s >= self._sensor_due_s:
            self._reading = self._sensor.read()
            # A little may be spent in advance, on the short steps at either end of the run.
            advance_s = 0.1 * self._order.aim_s
            cost_s = (time.thread_time() - spent_s) / _SENSOR_CPU_SHARE
            self._sensor_due_s = min(max(self._sensor_due_s, now_s - advance_s) + cost_s, now_s + advance_s / 4)
        free_s = self._throttle.free_s(cpu_s)
        return DeadlineObservation(now_s, self._reading, self._total(), cpu_s, free_s, most_cores)

    def _total(self) -> float | None:
        return self._order.total or self._sensor.total or self._order.estimated_total

    def _sample(self, seen: DeadlineObservation, decision: DeadlineDecision, *, is_news: bool) -> None:
        gap_s = min(self._order.deadline_s / _SAMPLES_PER_RUN, _LONGEST_SAMPLE_GAP_S)
        # A caller that has stopped reading must not hold the pacer up.
        if (is_news or seen.now_s - self._sampled_s >= 0.9 * gap_s) and select.select([], [self._reports], [], 0)[1]:
            self._sampled_s = seen.now_s
            speed, cap, end_s = decision.reference_per_s, decision.cap_cores, decision.expected_end_s
            sample = DeadlineSample(seen.now_s, decision.mode, seen.progress, seen.total, speed, cap, seen.cpu_s, end_s)
            self._report("sample", sample)

    def _hear_alarm(self) -> None:
        """In a relay's thread. By the time that the main one has looked, a program that sped up may have ended."""
        if self._is_on_guard:
            self._throttle.stop()
        self._ring()

    def _ring(self) -> None:
        with contextlib.suppress(BlockingIOError):
            os.write(self._bell, b"\0")

    def _sleep(self, duration_s: float) -> bool:
        """False if it was cut short. The end of an adopted process does not cut it short."""
        until_s = time.monotonic() + duration_s
        while (left_s := until_s - time.monotonic()) > 0:
            if not select.select([self._bell_heard], [], [], min(left_s, 3600.0))[0]:
                continue
            if 0 in os.read(self._bell_heard, 4096) or self._has_ended():
                return False
        return True

    def _has_ended(self) -> bool:
        with contextlib.suppress(ChildProcessError):
            while (child := os.waitpid(-1, os.WNOHANG))[0]:
                if child[0] == self._pid:
                    self._status, self._ended_s = os.waitstatus_to_exitcode(child[1]), self._now_s()
        return self._status is not None

    def _obey(self, requests: Iterator[tuple[str, Any]]) -> None:
        """In a thread of its own, so that the program is let go even while a sensor hangs on a file system."""
        for kind, number in requests:
            if kind == "pass on" and self._status is None:
                processes.send([self._pid], number)
            if number in _ENDING_SIGNALS:
                self._free_until_s = self._now_s() + _SIGNAL_GRACE_S
            if kind in ("suspend", "resume"):
                self._is_suspended = kind == "suspend"
            self._ring()
        self._is_abandoned = True
        self._let_go()
        self._ring()
        if self._status is None:
            with contextlib.suppress(OSError):
                os.write(2, self._order.farewell.encode())

    def _refuse_output(self, relay: Relay, error: OSError) -> None:
        """Closing our end fails the program's next write. Only on a pipe would that also raise SIGPIPE."""
        self._guard.tell("close", relay.stream)
        if not isinstance(error, BrokenPipeError):
            self._has_lost_output = True
            self._report("warning", f"the program's output cannot be written ({error.strerror})")
        elif relay.is_terminal:
            for process in processes.descendants():
                with contextlib.suppress(OSError):
                    if os.readlink(f"/proc/{process.pid}/fd/{relay.stream}") == relay.name:
                        os.kill(process.pid, signal.SIGPIPE)

    def _let_go(self) -> None:
        self._throttle.release()
        with contextlib.suppress(OSError):
            os.unlink(self._neighbours.path)

    def _finish(self, pacing: Pacing) -> None:
        for relay in set(self._relays.values()):
            relay.drain()
        progress, cpu_s = self._sensor.read(), self._tree.cpu_s()
        self._remove_litter()
        gauge = pacing.gauge
        is_at_rest = progress is not None and progress <= gauge.now.progress and pacing.last.cap_cores is None
        ending = {
            # The program cannot know that its last writes were lost.
            "status": self._status or int(self._has_lost_output),
            "elapsed_s": self._ended_s,
            "progress": progress,
            "total": self._total(),
            "cpu_s": cpu_s,
            "own_cpu_s": time.process_time(),
            "phases": max(gauge.moves.phases - 1, 1),
            "tail_s": self._ended_s - gauge.moves.last.time_s if is_at_rest else 0.0,
        }
        self._report("ended", ending)


def serve(heard: int, reports: int, *, is_in_scope: bool) -> NoReturn:
    """Be the pacer, with these descriptors for requests and reports. `is_in_scope` if systemd made one for it."""
    for descriptor in (heard, reports):
        os.set_inheritable(descriptor, False)
    # Going through all that has been imported would cost more than the pacing does.
    gc.freeze()
    send(reports, "ready")
    requests = messages(heard)
    if first := next(requests, None):
        Pacer(Order(*first[1]), reports).run(requests, is_in_scope)
    os._exit(0)
