"""The progress of a simulation: nothing for a short one, then a bar, or an occasional line without a terminal."""

import sys
import threading
from typing import Self

from fallow.cli.output import say
from fallow.model.units import counted

_BAR_AFTER_S = 1.0
_BAR_EVERY_S = 0.25
_LINE_EVERY_S = 30.0


class SimulationProgress:
    """Drawn from a thread, so that it also shows while a long log is still being read."""

    def __init__(self, noun: str = "job", before: str = "Reading the workload") -> None:
        self._noun, self._before = noun, before
        self._jobs: tuple[int, int | None] = (0, None)
        self._is_over = threading.Event()
        self._thread = threading.Thread(target=self._draw_bar if sys.stderr.isatty() else self._say_lines, daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._is_over.set()
        self._thread.join()

    def update(self, done: int, total: int) -> None:
        self._jobs = (done, total)

    def _activity(self) -> str:
        done, total = self._jobs
        return self._before if total is None else f"Simulated {done:,} of {counted(total, self._noun)}"

    def _say_lines(self) -> None:
        while not self._is_over.wait(_LINE_EVERY_S):
            say(self._activity())

    def _draw_bar(self) -> None:
        if self._is_over.wait(_BAR_AFTER_S):
            return
        from rich.console import Console
        from rich.progress import Progress

        with Progress(console=Console(stderr=True), transient=True, auto_refresh=False, redirect_stdout=False) as bar:
            task = bar.add_task(self._activity(), total=None)
            while not self._is_over.wait(_BAR_EVERY_S):
                bar.update(
                    task, description=self._activity(), completed=self._jobs[0], total=self._jobs[1], refresh=True
                )
