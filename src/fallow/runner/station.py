"""Runners on a workstation that is reached through ssh: start them, find them, and end them."""

import contextlib
import os
import signal
import subprocess
import sys
from typing import Dict, List

from . import processes
from .environment import BUNDLE_VARIABLE
from .machine import Machine, visible_gpus
from .records import Record


def start(tag: str, arguments: List[str], log: str) -> int:
    with open(log, "ab") as file:
        return subprocess.Popen(
            [sys.executable, "-I", "-S", *arguments],
            stdin=subprocess.DEVNULL,
            stdout=file,
            stderr=file,
            cwd="/",
            env={**os.environ, BUNDLE_VARIABLE: tag},
            start_new_session=True,
        ).pid


def survey(doomed: List[str]) -> Record:
    """The machine, and by tag the keeper's pid, or None for a dead one's leftovers. Those of `doomed` are killed."""
    keepers: Dict[str, object] = {}
    for tag, pids in _marked().items():
        keepers[tag] = next((pid for pid in pids if _is_keeper(pid, tag)), None)
        if keepers[tag] is None and tag in doomed:
            processes.send(pids, signal.SIGKILL)
    machine = Machine()
    size = {"cores": machine.cores(), "memory_bytes": (machine.memory_bytes() or (None,))[0], "gpus": visible_gpus()}
    return {"node": os.uname().nodename, "keepers": keepers, **size}


def stop(tags: List[str]) -> None:
    marked = _marked()
    for number in (signal.SIGTERM, signal.SIGCONT):
        processes.send([pid for tag in tags for pid in marked.get(tag, ()) if _is_keeper(pid, tag)], number)


def _marked() -> Dict[str, List[int]]:
    marked: Dict[str, List[int]] = {}
    for pid in (int(name) for name in os.listdir("/proc") if name.isdigit()):
        with contextlib.suppress(OSError):
            tag = processes.variable_of(pid, BUNDLE_VARIABLE) if os.stat(f"/proc/{pid}").st_uid == os.getuid() else ""
            if tag:
                marked.setdefault(tag, []).append(pid)
    return marked


def _is_keeper(pid: int, tag: str) -> bool:
    with contextlib.suppress(OSError):
        return os.getsid(pid) == pid and tag in processes.read_text(f"/proc/{pid}/cmdline")
    return False
