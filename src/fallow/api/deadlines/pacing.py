"""Run a program so that it ends at its deadline."""

import logging
import os
import time
import zlib
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from fallow.api.deadlines.options import DeadlineOptions, PathLike, check_command, check_sensor
from fallow.api.deadlines.results import DeadlineResult, Narrator
from fallow.live.deadline.launch import PacerLink, Setting, Stream, inherited_signal_mask
from fallow.live.deadline.order import Order, clock_s
from fallow.model.deadline import DeadlineSample
from fallow.model.errors import FallowError, InputError
from fallow.model.units import counted, format_duration
from fallow.policies.deadline.controllers import DEFAULT_CONTROLLER, make_law

if TYPE_CHECKING:
    from fallow.policies.deadline.milestone import EarlierRun

log = logging.getLogger("fallow")

# From the sensor's last move to fallow's own exit, for a program with nothing more to do.
_EXIT_S = 0.04
_TAILS_COMPARED = 3


def deadline(
    command: Sequence[PathLike],
    *,
    folder: PathLike | None = None,
    env: Mapping[str, str] | None = None,
    stdin: Stream = None,
    stdout: Stream = None,
    stderr: Stream = None,
    on_progress: Callable[[DeadlineSample], None] | None = None,
    report: PathLike | None = None,
    **options: Any,
) -> DeadlineResult:
    """Run `command`, a list of words, with just enough CPU to end at the deadline, which counts from this call.

    `options` are the flags of `fallow deadline`, with `within` for `--in` and `controller_parameters` for `--set`.
    `env` replaces the environment, and the streams are open files or descriptors.
    `report` is an HTML page to write. Warnings go to the logger `fallow`. If the caller is interrupted or
    dies, the program runs on at full speed.
    """
    launched_s = clock_s()
    if isinstance(command, str):
        raise InputError("the command is one text", 'give a list of words, or ["sh", "-c", text]')
    if any(isinstance(stream, int) and stream == -1 for stream in (stdin, stdout, stderr)):
        raise InputError("a stream is subprocess.PIPE, which nobody would read", "give an open file")
    words = [os.fspath(word) for word in command]
    run = PacedRun(words, DeadlineOptions(**options), launched_s, folder, env, stdin)
    with run.start(Setting(run.folder, stdin, stdout, stderr)) as link:
        result = run.follow(link, on_progress)
    if report is not None:
        write_report(result, report)
    return result


def write_report(result: DeadlineResult, path: PathLike) -> None:
    from pathlib import Path

    from fallow.report.deadline import write_page

    write_page(result.summary(), result.samples, Path(path))


class PacedRun:
    """Making one checks all the input."""

    def __init__(
        self,
        command: list[str],
        options: DeadlineOptions,
        launched_s: float,
        folder: PathLike | None = None,
        env: Mapping[str, str] | None = None,
        stdin: Stream = None,
    ) -> None:
        self.deadline_s = options.deadline_s(clock_s() - launched_s)
        self._margin_s = options.margin_s(self.deadline_s)
        self._options, self._command, self._launched_s = options, command, launched_s
        self.folder = os.path.abspath(folder or ".")
        self._environment = dict(os.environ if env is None else env)
        self._sensor, self._subject = options.sensor()
        self._total, self._size = options.milestone(self._sensor), options.problem_size()
        options.check_tuning()
        check_command(command, self.folder, self._environment)
        check_sensor(self._sensor, self._subject, self.folder, _descriptor(stdin))
        self._controller = options.controller or DEFAULT_CONTROLLER
        if options.controller or options.controller_parameters:
            from fallow.model.plugins import anchored

            self._controller = anchored(self._controller)
            make_law(self._controller, dict(options.controller_parameters))
        # Only a run that is named, or has no total, has anything to do with the others.
        self._is_remembered = bool(options.name) or (self._total is None and self._sensor != "input")
        self._runs = self._earlier_runs() if self._is_remembered else []

    @property
    def _key(self) -> str:
        if self._options.name:
            return repr((self._options.name, self._sensor))
        return repr((self.folder, self._command, self._sensor, self._subject))

    def _earlier_runs(self) -> "list[EarlierRun]":
        from fallow.store.home import Home
        from fallow.store.paced_runs import earlier_runs

        try:
            return earlier_runs(Home.find(), self._key)
        except OSError as error:
            log.warning("earlier runs cannot be read: %s", error)
            return []

    def _estimate(self) -> float | None:
        if self._total is not None or not self._runs:
            return None
        from fallow.policies.deadline.milestone import estimate_total

        return estimate_total(self._runs, self._size)

    def start(self, setting: Setting | None, farewell: str = "") -> PacerLink:
        options = self._options
        tail_s = min((run.tail_s for run in self._runs[-_TAILS_COMPARED:]), default=0.0)
        order = Order(
            command=self._command,
            environment=self._environment,
            group=os.getpgrp(),
            blocked_signals=inherited_signal_mask(),
            launched_s=self._launched_s,
            deadline_s=self.deadline_s,
            aim_s=max(self.deadline_s - self._margin_s - tail_s - _EXIT_S, 0.0),
            sensor=self._sensor,
            subject=self._subject,
            total=self._total,
            estimated_total=self._estimate(),
            uses_terminal=options.terminal,
            actuator=options.actuator,
            controller=self._controller,
            controller_parameters=dict(options.controller_parameters),
            reserve=options.reserve,
            neighbourhood=f"{zlib.crc32(os.fsencode(os.environ.get('FALLOW_HOME', ''))):08x}",
            farewell=farewell,
        )
        return PacerLink(order, setting)

    def follow(self, link: PacerLink, on_progress: Callable[[DeadlineSample], None] | None) -> DeadlineResult:
        """Until the program has ended."""
        narrator, actuator = Narrator(self.deadline_s, self._sensor), ""
        for kind, content in link.reports:
            if kind == "sample":
                narrator.take(sample := DeadlineSample(*content))
                if on_progress:
                    on_progress(sample)
            elif kind == "started":
                actuator = content
                log.info("fallow: %s", self._opening(actuator))
            elif kind == "warning":
                narrator.warn(content)
            elif kind == "no actuator":
                cause = f"{self._options.actuator} cannot be used here"
                raise InputError(cause, "leave the flag out, to get the best that can", path="--actuator")
            elif kind == "cannot start":
                remedy = "check its path, its permissions and its #! line"
                raise InputError(f"it cannot be started ({content})", remedy, path=self._command[0])
            elif kind == "ended":
                return self._result(content, actuator, narrator)
        raise FallowError("the pacer has died" + ("; the program runs on at full speed" if actuator else ""))

    def _opening(self, actuator: str) -> str:
        words = f"pacing to end in {format_duration(self.deadline_s - self._margin_s)}"
        words += f"; sensor: {self._sensor}, actuator: {actuator}"
        if (estimate := self._estimate()) is not None:
            words += f"; total: about {estimate:,.6g}, from {counted(len(self._runs), 'earlier run')}"
        return words

    def _result(self, ending: dict[str, Any], actuator: str, narrator: Narrator) -> DeadlineResult:
        status, tail_s = ending.pop("status"), ending.pop("tail_s")
        if not status:
            narrator.note_success(ending["progress"], ending["total"])
        if self._is_remembered and not status and ending["progress"] and not narrator.has_run_backwards:
            self._remember(ending["progress"], tail_s)
        return DeadlineResult(
            command=self._command,
            exit_code=128 - status if status < 0 else status,
            deadline_s=self.deadline_s,
            margin_s=self._margin_s,
            error=(ending["elapsed_s"] - self.deadline_s) / self.deadline_s,
            sensor=self._sensor,
            actuator=actuator,
            controller=self._controller,
            warnings=narrator.warnings,
            samples=narrator.samples,
            **ending,
        )

    def _remember(self, total: float, tail_s: float) -> None:
        from fallow.policies.deadline.milestone import EarlierRun
        from fallow.store.home import Home
        from fallow.store.paced_runs import add_run

        try:
            add_run(Home.find(), self._key, EarlierRun(self._size, total, tail_s), time.time())
        except OSError as error:
            log.warning("this run cannot be remembered (%s); set FALLOW_HOME to a folder that you can write", error)


def _descriptor(stream: Stream) -> int:
    return 0 if stream is None else stream if isinstance(stream, int) else stream.fileno()
