"""The one line with which a Python program tells `fallow deadline` how far it is."""

import os


def progress(done: float | None = None, total: float | None = None) -> None:
    """Say that `done` of `total` is done or, with no argument, that one more is, which suits parallel workers.

    Keep to one of the two forms. Outside `fallow deadline` it does nothing, and it never fails for fallow's sake.
    """
    path = os.environ.get("FALLOW_PROGRESS")
    if not path:
        return
    if done is None:
        flags, line = os.O_APPEND, "+1\n"
    else:
        # Always as long, so that it covers the last one.
        flags, line = 0, f"{float(done):24.17g} {'' if total is None else f'{float(total):.17g}':24}\n"
    try:
        descriptor = os.open(path, os.O_WRONLY | flags)
        try:
            os.write(descriptor, line.encode())
        finally:
            os.close(descriptor)
    except OSError:
        pass
