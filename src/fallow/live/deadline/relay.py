"""Pass the program's output on unchanged, and show it to a sensor on the way."""

import contextlib
import errno
import fcntl
import os
import re
import select
import termios
import threading
import time
from collections.abc import Callable, Sequence

_READ_BYTES = 1 << 16
# A terminal hands over 4 kB at a time, so less than this means that the program is not waiting for us.
_LIGHT_READ_BYTES = 2048
# Naps shrink for as long as they let that much pile up, or they would slow a talkative program down.
_LEAST_NAP_SHARE = 0.001
# More than a terminal or a pipe holds. What comes after it was written after the program's end.
_MOST_DRAINED_BYTES = 1 << 20
# The end of a colour, and the words with which gzip, xz, bzip2 and tar refuse to write.
_TERMINAL_HABITS = re.compile(rb"\x1b\[0*m|(written|write compressed data|archive contents) to (a )?terminal")
_MOST_WATCHED_BYTES = 1 << 18

Listener = Callable[[bytes], None]


def _open_terminal(like: int) -> tuple[int, int]:
    """One that changes no byte. A program that would buffer its output to a file flushes each line to this."""
    ours, theirs = os.openpty()
    settings = termios.tcgetattr(theirs)
    settings[1] &= ~termios.OPOST
    termios.tcsetattr(theirs, termios.TCSANOW, settings)
    with contextlib.suppress(OSError):
        fcntl.ioctl(theirs, termios.TIOCSWINSZ, fcntl.ioctl(like, termios.TIOCGWINSZ, bytes(8)))
    return ours, theirs


class TerminalWatch:
    """Warns, once, of a program that acts on the terminal that it was given in place of a file or a pipe."""

    def __init__(self, warn: Callable[[str], None]) -> None:
        self._warn = warn
        self._left_bytes = _MOST_WATCHED_BYTES

    def listen(self, data: bytes) -> None:
        if self._left_bytes > 0:
            self._left_bytes -= len(data)
            if b"\0" not in data and _TERMINAL_HABITS.search(data):
                self._left_bytes = 0
                self._warn("warning: the program seems to write for a terminal; --no-terminal gives it a pipe instead")


class Relay:
    """One stream, in a thread of its own, so that a slow reader delays only the program, as it would without fallow."""

    def __init__(self, stream: int, is_terminal: bool) -> None:
        self.stream = stream
        self.nap_s = 0.0  # at most, after a light read, so that many short lines cost one wake
        try:
            self.source, self.program_end = _open_terminal(stream) if is_terminal else os.pipe()
        except OSError:
            # The machine has no terminals to give.
            self.source, self.program_end = os.pipe()
        self.is_terminal = os.isatty(self.program_end)
        self.name = os.readlink(f"/proc/self/fd/{self.program_end}")
        self._thread: threading.Thread | None = None
        self._ended = threading.Event()
        self._drained = threading.Event()
        self._bell_heard, self._bell = os.pipe()

    def start(self, listeners: Sequence[Listener], on_refusal: Callable[["Relay", OSError], None]) -> None:
        """`on_refusal` is called if the stream takes no more. The program's own writes fail from then on."""
        os.close(self.program_end)
        self._thread = threading.Thread(target=self._run, args=(listeners, on_refusal), daemon=True)
        self._thread.start()

    def join(self) -> None:
        """Wait until nothing can write to it any more."""
        if self._thread is not None:
            self._thread.join()

    def drain(self) -> None:
        """Wait until all that has been written so far is passed on. Processes that stay behind are still served."""
        self._ended.set()
        os.write(self._bell, b"!")
        self._drained.wait()

    def _run(self, listeners: Sequence[Listener], on_refusal: Callable[["Relay", OSError], None]) -> None:
        waiting = select.poll()
        waiting.register(self.source, select.POLLIN)
        waiting.register(self._bell_heard, select.POLLIN)
        drained_bytes, nap_share = 0, 1.0
        try:
            while True:
                is_draining = self._ended.is_set() and not self._drained.is_set()
                is_readable = any(it == self.source for it, _ in waiting.poll(0 if is_draining else None))
                if is_draining and (not is_readable or drained_bytes > _MOST_DRAINED_BYTES):
                    waiting.unregister(self._bell_heard)
                    self._drained.set()
                if not is_readable:
                    continue
                if not (data := self._read()):
                    return
                drained_bytes += len(data) * is_draining
                for listen in listeners:
                    listen(data)
                self._write(data)
                if len(data) >= _LIGHT_READ_BYTES:
                    nap_share = max(nap_share / 2, _LEAST_NAP_SHARE)
                elif self.nap_s and not self._ended.is_set():
                    time.sleep(self.nap_s * nap_share)
                    nap_share = min(1.1 * nap_share, 1.0)
        except OSError as error:
            on_refusal(self, error)
        finally:
            os.close(self.source)
            self._drained.set()

    def _read(self) -> bytes:
        try:
            return os.read(self.source, _READ_BYTES)
        except OSError as error:
            # A terminal's way to say that its last writer has gone.
            if error.errno == errno.EIO:
                return b""
            raise

    def _write(self, data: bytes) -> None:
        while data:
            try:
                data = data[os.write(self.stream, data) :]
            except BlockingIOError:
                select.select([], [self.stream], [])


def relays_for_output(uses_terminal: bool) -> dict[int, Relay]:
    """By stream. Where both go to one place they share a relay, which keeps their order."""
    output = Relay(1, uses_terminal)
    if os.path.sameopenfile(1, 2):
        return {1: output, 2: output}
    # Programs do not hold standard error back, so it needs a terminal only if it was one.
    return {1: output, 2: Relay(2, uses_terminal and os.isatty(2))}
