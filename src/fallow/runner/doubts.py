"""Attempts that have ended, but perhaps only because a preemption reached them before it reached the runner."""

import signal
import time
from typing import List, Tuple

from .attempt import Attempt

# A scheduler may signal tasks before their runner. Wait this long before calling such an end a failure.
_AFTER_SIGNAL_S, _AFTER_FAILURE_S = 2.5, 0.1
# Even a success may be the signal's doing: the task caught it, or a script went on after its child was killed.
# Waiting costs, so only tasks that can catch it wait, and those that are long enough not to notice.
_AFTER_CATCHER_S, _LONG_TASK_S = 0.5, 10.0
_SIGNAL_EXIT_CODES = (128 + signal.SIGTERM, 128 + signal.SIGKILL)


class Doubts:
    def __init__(self, is_batch_job: bool) -> None:
        self.held: List[Tuple[float, Attempt]] = []  # each with the time from which its exit code is believed
        self._is_batch_job = is_batch_job
        self._forewarned_until_s = 0.0

    def expect_a_signal(self) -> None:
        """Slurm continues a job's processes as it signals them, and as a rule that arrives first."""
        self._forewarned_until_s = time.monotonic() + _AFTER_SIGNAL_S

    @property
    def any_was_signalled(self) -> bool:
        return any(attempt.exit_code in _SIGNAL_EXIT_CODES for _, attempt in self.held)

    def hold(self, attempt: Attempt, now_s: float) -> bool:
        """False if its exit code can be believed at once."""
        wait_s = 0.0
        if attempt.exit_code in _SIGNAL_EXIT_CODES:
            wait_s = _AFTER_SIGNAL_S
        elif self._is_batch_job and attempt.catches_sigterm:
            wait_s = _AFTER_CATCHER_S
        elif self._is_batch_job and (attempt.exit_code or attempt.run_s(now_s) > _LONG_TASK_S):
            wait_s = _AFTER_FAILURE_S
        until_s = max(self._forewarned_until_s, now_s + wait_s)
        if until_s > now_s:
            self.held.append((until_s, attempt))
        return until_s > now_s

    def take_settled(self, now_s: float, *, is_leaving: bool) -> List[Attempt]:
        settled = [attempt for until_s, attempt in self.held if is_leaving or now_s >= until_s]
        self.held = [pair for pair in self.held if pair[1] not in settled]
        return settled
