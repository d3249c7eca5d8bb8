"""A shell that outlives the pacer, to undo its work should it be killed."""

import contextlib
import fcntl
import os
import signal
from collections.abc import Iterable, Mapping

# Nothing in its arguments says "fallow" or "python", so that killing either by name spares it. It reads what it must
# know until the pacer says `done` or dies. Descriptors 4 and 5 are the program's output, which it then passes on.
# Descriptor 6 holds the tether, which it lets go once the program runs again.
_SCRIPT = """
exec 3<&0
(
  trap '' HUP INT TERM QUIT TTOU
  while read -r word rest <&3; do
    case $word in
      stopped) pids=$rest ;;
      cap) cap_file=$rest ;;
      uncapped) uncapped=$rest ;;
      folder) folder=$rest ;;
      origin) origin=$rest ;;
      litter) set -- "$@" "$rest" ;;
      close) if [ "$rest" = 1 ]; then exec 4</dev/null >/dev/null; else exec 5</dev/null 2>/dev/null; fi ;;
      done) exit ;;
    esac
  done
  cat <&4 2>/dev/null 5<&- 6>&- &
  cat <&5 >&2 2>/dev/null 4<&- 6>&- &
  exec >/dev/null 2>&1 4<&- 5<&-
  [ -z "$cap_file" ] || echo "$uncapped" >"$cap_file"
  [ -z "$pids" ] || kill -s CONT $pids
  exec 6>&-
  rm -f -- "$@"
  while [ -n "$folder" ] && [ -d "$folder" ]; do
    for pid in $(cat "$folder/cgroup.procs"); do echo "$pid" >"$origin/cgroup.procs"; done
    rmdir "$folder" || { [ -n "$(cat "$folder/cgroup.procs")" ] && sleep 1; } || break
  done
) &
"""
_DESCRIPTOR_BY_STREAM = {1: 4, 2: 5}
_TETHER_DESCRIPTOR, _FIRST_FREE_DESCRIPTOR = 6, 10


def _start_shell(descriptors: Mapping[int, int]) -> int:
    """In a session of its own, which posix_spawn cannot give in a Python built for glibc 2.17, as conda's is."""
    if pid := os.fork():
        return pid
    try:
        os.setsid()
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
        for to, source in descriptors.items():
            os.dup2(source, to)
        os.execve("/bin/sh", ["sh", "-c", _SCRIPT], {"PATH": os.environ.get("PATH", "") + os.pathsep + os.defpath})
    finally:
        os._exit(127)


class Guard:
    def __init__(self, outputs: Mapping[int, int], tether: int | None) -> None:
        """`outputs` are the descriptors from which standard output (1) and error (2) are relayed.

        Start it before any thread, and before the pacer adopts orphans, so that it is no part of the program's tree.
        """
        heard, self._told = os.pipe()
        nothing = os.open(os.devnull, os.O_RDONLY)
        sources = {0: heard} | {to: outputs.get(stream, nothing) for stream, to in _DESCRIPTOR_BY_STREAM.items()}
        sources[_TETHER_DESCRIPTOR] = nothing if tether is None else tether
        # Out of the way first, or one could be overwritten before its turn.
        copies = {to: fcntl.fcntl(it, fcntl.F_DUPFD_CLOEXEC, _FIRST_FREE_DESCRIPTOR) for to, it in sources.items()}
        pid = _start_shell(copies)
        for descriptor in (heard, nothing, *copies.values()):
            os.close(descriptor)
        os.waitpid(pid, 0)
        self._stopped: set[int] = set()

    def tell(self, word: str, rest: object = "") -> None:
        data = os.fsencode(f"{word} {rest}\n")
        with contextlib.suppress(BrokenPipeError):
            while data:
                data = data[os.write(self._told, data) :]

    def note_stopped(self, pids: Iterable[int]) -> None:
        if (stopped := set(pids)) != self._stopped:
            self._stopped = stopped
            self.tell("stopped", " ".join(map(str, stopped)))
