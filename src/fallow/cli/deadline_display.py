"""Show a paced program's progress on standard error: on a terminal's last row, and as rare plain lines elsewhere."""

import contextlib
import os
import time
from typing import Self

from fallow.cli.output import say
from fallow.model.deadline import DeadlineSample, Mode
from fallow.model.moments import format_moment
from fallow.model.units import format_duration

_FIRST_GAP_S, _LONGEST_GAP_S = 60.0, 1800.0
_BAR_WIDTH = 16
_SAVE_CURSOR, _RESTORE_CURSOR, _CLEAR_ROW, _SCROLL_ALL = "\x1b7", "\x1b8", "\x1b[2K", "\x1b[r"
_WORDS = {
    Mode.STARTING: "waiting for progress",
    Mode.LEARNING: "measuring the total",
    Mode.SILENT: "the sensor is silent",
    Mode.BACKWARDS: "the sensor ran backwards",
    Mode.FINISHING: "finishing",
}


def status_line(sample: DeadlineSample, deadline_s: float) -> str:
    parts = [f"{_share(sample):.0%}" if sample.total else f"at {sample.progress or 0:,.6g}"]
    if sample.expected_end_s is None:
        parts.append(_WORDS.get(Mode(sample.mode), ""))
    else:
        left_s, now = max(0.0, sample.expected_end_s - sample.time_s), time.time()
        parts.append(f"ends {format_moment(now + left_s, now)}, in {format_duration(left_s)}")
        if sample.mode == Mode.LATE:
            parts.append(f"{format_duration(max(0.0, sample.expected_end_s - deadline_s))} late")
    cap_cores = sample.cap_cores
    parts.append("full speed" if cap_cores is None else f"cap {cap_cores:.2f} cores" if cap_cores else "paused")
    return "  ".join(parts)


def _share(sample: DeadlineSample) -> float:
    return max(0.0, min((sample.progress or 0.0) / sample.total, 1.0)) if sample.total else 0.0


class Display:
    """The program writes to the terminal too, so its text is made to scroll above a row that is kept for this."""

    def __init__(self, deadline_s: float, *, is_quiet: bool) -> None:
        self._deadline_s = deadline_s
        self._is_quiet = is_quiet
        self._is_terminal = not is_quiet and os.isatty(2) and os.environ.get("TERM", "dumb") != "dumb"
        self._rows = 0  # of the terminal, when the last was set aside
        self._gap_s = self._due_s = _FIRST_GAP_S

    @property
    def farewell(self) -> str:
        """What gives the terminal its last row back."""
        return f"{_SAVE_CURSOR}{_SCROLL_ALL}{_RESTORE_CURSOR}\x1b[J" if self._is_terminal else ""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.clear()

    def clear(self) -> None:
        if self._rows:
            self._rows = 0
            with contextlib.suppress(OSError):
                os.write(2, self.farewell.encode())

    def __call__(self, sample: DeadlineSample) -> None:
        # A terminal or a pipe that is gone is no reason to stop the work.
        with contextlib.suppress(OSError):
            if self._is_terminal:
                self._draw(sample)
            elif not self._is_quiet and sample.time_s >= self._due_s:
                self._gap_s = min(1.5 * self._gap_s, _LONGEST_GAP_S)
                self._due_s = sample.time_s + self._gap_s
                say(f"fallow: {status_line(sample, self._deadline_s)}")

    def _draw(self, sample: DeadlineSample) -> None:
        columns, rows = os.get_terminal_size(2)
        if os.tcgetpgrp(2) != os.getpgrp() or rows < 3:
            return
        filled = round(_BAR_WIDTH * _share(sample))
        line = f"fallow [{'#' * filled:{_BAR_WIDTH}}] {status_line(sample, self._deadline_s)}"[: columns - 1]
        # Down a row and up again, which scrolls only if the cursor is on the last.
        room = "" if rows == self._rows else f"\x1bD\x1bM{_SAVE_CURSOR}\x1b[1;{rows - 1}r{_RESTORE_CURSOR}"
        self._rows = rows
        os.write(2, f"{room}{_SAVE_CURSOR}\x1b[{rows};1H{_CLEAR_ROW}\x1b[7m{line}\x1b[0m{_RESTORE_CURSOR}".encode())
