"""Show a campaign's progress on standard error: live on a terminal, and as plain lines elsewhere."""

import os
import shlex
import sys
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Self

from fallow.cli.campaign_text import conclude, counts_line, pace_line, show_status
from fallow.cli.output import EXIT_INTERRUPTED, say
from fallow.model.printable import printable
from fallow.model.status import CampaignStatus

if TYPE_CHECKING:
    from rich.live import Live

_FIRST_GAP_S, _LONGEST_GAP_S = 5.0, 600.0
_BAR_WIDTH = 40


class Progress:
    def __init__(self) -> None:
        self.last: CampaignStatus | None = None
        self._live: Live | None = None
        self._is_terminal = sys.stderr.isatty() and os.environ.get("TERM") != "dumb"
        self._gap_s = _FIRST_GAP_S
        self._said_s = time.monotonic()
        self._said_why = ""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._live is not None:
            self._live.stop()

    def __call__(self, status: CampaignStatus) -> None:
        before, self.last = self.last, status
        # Before the driver's first step there is nothing to explain.
        why = status.why if status.revision else ""
        try:
            if not self._is_terminal:
                self._say(status, why, is_first=before is None)
            elif status != before:
                self._draw(status, why)
        except OSError:
            # The terminal or the pipe is gone, which is no reason to stop the work.
            self._live, self._is_terminal = None, False

    def _say(self, status: CampaignStatus, why: str, *, is_first: bool) -> None:
        """Ever more rarely, so that a week's log stays short; sooner if work has come to a halt for a new reason."""
        since_s = time.monotonic() - self._said_s
        is_news = not status.tasks.running and why != self._said_why and since_s > 2
        if status.has_ended or not (is_first or is_news or since_s >= self._gap_s):
            return
        self._said_s, self._said_why = time.monotonic(), why
        self._gap_s = min(1.5 * self._gap_s, _LONGEST_GAP_S)
        parts = [counts_line(status)] if is_first else [counts_line(status), pace_line(status), why]
        say(f"{status.name}: {'; '.join(filter(None, parts))}")

    def _draw(self, status: CampaignStatus, why: str) -> None:
        from rich.console import Console, Group
        from rich.live import Live
        from rich.progress_bar import ProgressBar
        from rich.table import Table
        from rich.text import Text

        if self._live is None:
            self._live = Live(console=Console(stderr=True), transient=True, auto_refresh=False, redirect_stdout=False)
            self._live.start()
        tasks = status.tasks
        ended = tasks.done + tasks.failed
        head = Table.grid(padding=(0, 1))
        bar = ProgressBar(tasks.total, ended, width=_BAR_WIDTH, complete_style="red" if tasks.failed else "green")
        head.add_row(Text(printable(status.name), style="bold"), bar, f"{100 * ended // max(tasks.total, 1)}%")
        remarks = [*([f"Waiting because {why}"] if why else []), *status.notices]
        lines = [
            Text(counts_line(status)),
            Text(pace_line(status)),
            *(Text(printable(it), style="dim") for it in remarks),
        ]
        self._live.update(Group(head, *lines), refresh=True)


def follow(work: Callable[[Progress], CampaignStatus], as_json: bool, way_to_resume: str) -> None:
    """Show `work` to its end, and exit as it ended. `{name}` in `way_to_resume` stands for the campaign's."""
    progress = Progress()
    try:
        with progress:
            ended = work(progress)
    except KeyboardInterrupt:
        if (last := progress.last) is not None:
            if as_json:
                show_status(last, as_json)
            say(f"\nInterrupted: {counts_line(last)}. Resume with {way_to_resume.format(name=shlex.quote(last.name))}.")
        sys.exit(EXIT_INTERRUPTED)
    conclude(ended, as_json)
