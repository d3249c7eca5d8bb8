"""Wait for a condition, or for a test bed's operator."""

import time


def until(condition, timeout_s=60, period_s=0.05):
    """A condition that runs a command is asked less often, to leave the processor to what is waited for."""
    deadline_s = time.monotonic() + timeout_s
    while True:
        asked_s = time.monotonic()
        if result := condition():
            return result
        assert time.monotonic() < deadline_s, "it never came true"
        time.sleep(max(period_s, min(2 * (time.monotonic() - asked_s), 0.6)))


def ask_operator(folder, request):
    (folder / "operator.requests").write_text(request + "\n")
    with (folder / "operator.replies").open() as replies:
        assert replies.readline() == "0\n", request
