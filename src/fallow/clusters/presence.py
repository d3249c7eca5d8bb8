"""Whether a batch scheduler is installed on this machine, and answers. That is what makes it a login node."""

import contextlib
import logging
import os
import re
import shutil
import signal
import subprocess
import tempfile
import time
from typing import Literal

from fallow.model.errors import InputError
from fallow.model.settings import as_switch

log = logging.getLogger("fallow")

Presence = Literal["absent", "answers", "down", "silent"]

# The cheapest question, and how long its client may wait for the server: one that is down must not hold up a local
# run. A controller answers a ping in milliseconds. OAR has no ping, and fails at once if its database is down.
_QUESTION_BY_SCHEDULER = {
    "Slurm": (("scontrol", "ping"), 0.5),
    "OAR": (("oarstat", "-s", "-j", "1"), 2.0),
}
SCHEDULERS = tuple(_QUESTION_BY_SCHEDULER)
_LOOK_S, _LONGEST_S = 0.02, 20.0


def scheduler_of_login_node() -> str | None:
    """The scheduler that answers here, unless this process is in one of its jobs."""
    if is_inside_a_job() or not may_be_login_node():
        return None
    for scheduler in SCHEDULERS:
        presence = presence_of(scheduler)
        if presence == "answers":
            return scheduler
        if presence == "silent":
            log.warning("%s is installed but does not answer, so this machine is not taken for a login node", scheduler)
    return None


def may_be_login_node() -> bool:
    try:
        return as_switch(os.environ.get("FALLOW_LOGIN_NODE") or "yes")
    except InputError as error:
        raise error.at("FALLOW_LOGIN_NODE") from None


def own_job_id() -> str | None:
    """That of the batch job which this process belongs to."""
    return os.environ.get("SLURM_JOB_ID") or os.environ.get("OAR_JOB_ID")


def is_inside_a_job() -> bool:
    # The shell that `salloc` starts has a job's variables, but stays on the host that submitted it.
    is_left_behind = "SLURM_SUBMIT_HOST" in os.environ and "SLURMD_NODENAME" not in os.environ
    return bool(own_job_id()) and not is_left_behind


def presence_of(scheduler: str) -> Presence:
    arguments, patience_s = _QUESTION_BY_SCHEDULER[scheduler]
    if shutil.which(arguments[0]) is None:
        return "absent"
    try:
        with tempfile.TemporaryFile() as said:
            quiet = subprocess.DEVNULL
            client = subprocess.Popen(arguments, stdin=quiet, stdout=said, stderr=quiet, start_new_session=True)
            has_ended = _wait_for(client, patience_s)
            said.seek(0)
            # With a backup controller, the ping fails if either is down, and the other still serves.
            is_up = bool(re.search(rb" (?:is|are) \S*UP", said.read())) if scheduler == "Slurm" else None
    except OSError:
        return "down"
    if is_up or (is_up is None and has_ended and client.returncode == 0):
        return "answers"
    return "down" if has_ended else "silent"


def _wait_for(client: "subprocess.Popen[bytes]", patience_s: float) -> bool:
    """Only time asleep counts: on a crowded login node, a client takes seconds to get a core or to be loaded."""
    last_s = time.monotonic() + _LONGEST_S
    while patience_s > 0 and time.monotonic() < last_s:
        with contextlib.suppress(subprocess.TimeoutExpired):
            client.wait(_LOOK_S)
            return True
        patience_s -= 0.0 if _is_at_work(client.pid) else _LOOK_S
    with contextlib.suppress(OSError, subprocess.TimeoutExpired):
        os.killpg(client.pid, signal.SIGKILL)
        client.wait(0.2)
    return False


def _is_at_work(pid: int) -> bool:
    import psutil

    with contextlib.suppress(psutil.Error):
        top = psutil.Process(pid)
        busy = (psutil.STATUS_RUNNING, psutil.STATUS_DISK_SLEEP)
        return top.status() in busy or any(child.status() in busy for child in top.children(recursive=True))
    return False
