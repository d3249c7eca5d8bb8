"""The runner's first process. It starts the worker, and sees to it that nothing outlives the bundle.

It never touches the shared file system, so a hung one cannot delay its leaving.
"""

import contextlib
import json
import os
import re
import signal
import sys
import time
import traceback
from typing import List, Optional

from . import processes
from .courtesy import lower_priority
from .mailbox import Dismissed
from .outputs import remove_tree
from .records import Record
from .scratch import scratch_root
from .worker import LEAVE_SIGNALS, STILL_LEAVING_SIGNAL, Worker

_PATIENCE_S = 1.0  # for the worker's last receipts, after the first signal
_CLEAN_UP_S = 1
_DESCRIPTORS_PER_TASK = 5


def main(arguments: List[str]) -> int:
    """`arguments` are the launch settings as JSON, and then the job's time left if the scheduler told it."""
    launch = json.loads(arguments[0])
    if len(arguments) > 1:
        launch["time_s"] = clock_to_seconds(arguments[1]) or launch["time_s"]
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    scratch = scratch_root(launch["scratch"], launch["tag"])
    processes.allow_descriptors(_DESCRIPTORS_PER_TASK * launch["cores"] + 200)
    processes.adopt_orphans()
    # Left ignored by whoever started us, it would make the kernel reap children unseen.
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_BLOCK, (*LEAVE_SIGNALS, signal.SIGCHLD, STILL_LEAVING_SIGNAL))
    read_end, write_end = os.pipe()
    worker = os.fork()
    if not worker:
        os.close(write_end)
        os._exit(_work(launch, scratch, read_end))
    status = _wait_for(worker)
    processes.kill_descendants()
    if status is None:
        signal.alarm(_CLEAN_UP_S)
    _remove_own(scratch)
    return 0 if status in (0, None) else 1


def clock_to_seconds(text: str) -> Optional[float]:
    """Slurm's `[days-][hours:]minutes:seconds`, or plain seconds."""
    match = re.match(r"(?:(\d{1,18})-)?(?:(?:(\d{1,18}):)?(\d{1,18}):)?(\d{1,18})$", text.strip())
    if not match:
        return None
    days, hours, minutes, seconds = (int(part or 0) for part in match.groups())
    return float(((days * 24 + hours) * 60 + minutes) * 60 + seconds)


def _work(launch: Record, scratch: str, keeper_pipe: int) -> int:
    keeper = os.getppid()
    try:
        processes.adopt_orphans()
        if launch["polite"]:
            lower_priority()
        Worker(launch, scratch, keeper_pipe).run()
    except Dismissed:
        print(f"fallow: the folder of {launch['tag']} is not in {launch['folder']}", file=sys.stderr, flush=True)
    except BaseException:
        traceback.print_exc()
        return 1
    finally:
        processes.kill_descendants()
        if os.getppid() != keeper:
            _remove_own(scratch)
    return 0


def _wait_for(worker: int) -> Optional[int]:
    """The worker's wait status, or None if we were told to leave."""
    while signal.sigwait((*LEAVE_SIGNALS, signal.SIGCHLD)) == signal.SIGCHLD:
        pid, status = os.waitpid(worker, os.WNOHANG)
        if pid:
            return status
    processes.send([worker], signal.SIGTERM)
    processes.send([worker], signal.SIGCONT)
    deadline_s = time.monotonic() + _PATIENCE_S
    while not os.waitpid(worker, os.WNOHANG)[0] and time.monotonic() < deadline_s:
        time.sleep(0.005)
        if STILL_LEAVING_SIGNAL in signal.sigpending():
            signal.sigwait([STILL_LEAVING_SIGNAL])
            deadline_s = time.monotonic() + _PATIENCE_S
    return None


def _remove_own(scratch: str) -> None:
    with contextlib.suppress(OSError):
        if os.lstat(scratch).st_uid == os.getuid():
            remove_tree(os.fsencode(scratch))
