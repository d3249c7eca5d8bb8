"""Wait for a condition, or for a test bed's operator."""

import time


def until(condition, timeout_s=60, period_s=0.05):
    deadline_s = time.monotonic() + timeout_s
    while not (result := condition()):
        assert time.monotonic() < deadline_s, "it never came true"
        time.sleep(period_s)
    return result


def ask_operator(folder, request):
    (folder / "operator.requests").write_text(request + "\n")
    with (folder / "operator.replies").open() as replies:
        assert replies.readline() == "0\n", request
