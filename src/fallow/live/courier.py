"""Deliver notifications in a process of their own, where no failure and no hang can reach the driver."""

import contextlib
import logging
import os
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Sequence
from typing import Any

import msgspec

from fallow.model.errors import InputError
from fallow.model.notification import Notification, Target
from fallow.store import notify
from fallow.store.home import Home

log = logging.getLogger("fallow.driver")

# In the environment, unlike among the arguments, other users cannot read it.
PAYLOAD_VARIABLE = "FALLOW_NOTIFICATION"
MOST_DELIVERY_S = 60.0


class Courier:
    def __init__(self, home: Home, command: list[str]) -> None:
        """`command` delivers the notification that it finds in its environment."""
        self._home = home
        self._command = command
        self._under_way: list[threading.Thread] = []

    def send(self, notification: Notification) -> None:
        try:
            if not any(target.wants(notification) for target in notify.read(self._home).targets):
                return
            process = subprocess.Popen(
                self._command,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                cwd="/",
                env=os.environ | {PAYLOAD_VARIABLE: msgspec.json.encode(notification).decode()},
                start_new_session=True,
            )
        except (InputError, OSError, ValueError) as error:
            log.warning("the notification %r was not sent: %s", notification.title, error)
            return
        self._under_way = [*filter(threading.Thread.is_alive, self._under_way), _started(process.wait)]

    def finish(self) -> None:
        """A job's processes end with it, so a driver in a job waits for its notifications."""
        if os.environ.keys() & {"SLURM_JOB_ID", "OAR_JOB_ID"}:
            _join(self._under_way, MOST_DELIVERY_S)


def deliver(notification: Notification, targets: Sequence[Target], most_s: float = MOST_DELIVERY_S) -> list[str]:
    """Tell all targets side by side. Returns, for each, what went wrong, or nothing."""
    troubles = [f"no answer within {most_s:g}s"] * len(targets)

    def tell(number: int) -> None:
        target = targets[number]
        try:
            troubles[number] = (
                _run(target.command, notification, most_s) if target.command else _post(target, notification)
            )
        except Exception as error:
            # Only the kind, since the text of a service's error may repeat the address with its password.
            troubles[number] = f"it failed with {type(error).__name__}"

    _join([_started(tell, number) for number in range(len(targets))], most_s + 1)
    return list(troubles)


def described(target: Target) -> str:
    """Of an address, only the service: any other part may be a secret."""
    return target.command or f"{str(target.address).partition('://')[0]}://..."


def apprise_for(address: str) -> Any:
    import apprise

    # Its messages may show the address.
    logging.getLogger("apprise").propagate = False
    service = apprise.Apprise(asset=apprise.AppriseAsset(app_id="fallow", app_desc="fallow", async_mode=False))
    if not service.add(address):
        raise InputError("Apprise does not know this address", "write it like ntfy://TOPIC or mailto://USER:PASS@HOST")
    return service


def _post(target: Target, notification: Notification) -> str:
    level = {"done": "success", "failed": "failure", "cancelled": "info"}.get(notification.status.state, "warning")
    is_sent = apprise_for(str(target.address)).notify(
        title=notification.title, body=notification.message, notify_type=level, body_format="text"
    )
    return "" if is_sent else "the service could not be reached, or refused it"


def _run(command: str, notification: Notification, most_s: float) -> str:
    """The campaign's name and the message are variables, never part of the command."""
    environment = {name: value for name, value in os.environ.items() if name != PAYLOAD_VARIABLE} | {
        "FALLOW_EVENT": notification.occasion,
        "FALLOW_CAMPAIGN": notification.status.name,
        "FALLOW_STATE": notification.status.state,
        "FALLOW_TITLE": notification.title,
        "FALLOW_MESSAGE": notification.message,
        "FALLOW_STATUS": msgspec.json.encode(notification.status).decode(),
    }
    # A file, since a pipe would be held open by whatever the command leaves running.
    with tempfile.TemporaryFile() as said:
        process = subprocess.Popen(
            ["/bin/sh", "-c", command],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=said,
            cwd=next(filter(os.path.isdir, (os.path.expanduser("~"), "/"))),
            env=environment,
            start_new_session=True,
        )
        try:
            process.communicate(f"{notification.message}\n".encode(), timeout=most_s)
        except subprocess.TimeoutExpired:
            with contextlib.suppress(OSError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
            return f"it was stopped after {most_s:g}s"
        said.seek(max(0, said.seek(0, os.SEEK_END) - 300))
        last_line = said.read().decode(errors="replace").strip().rpartition("\n")[2]
    return f"exit code {process.returncode}" + (last_line and f": {last_line}") if process.returncode else ""


def _started(work: Any, *arguments: object) -> threading.Thread:
    thread = threading.Thread(target=work, args=arguments, daemon=True)
    thread.start()
    return thread


def _join(threads: Sequence[threading.Thread], most_s: float) -> None:
    deadline_s = time.monotonic() + most_s
    for thread in threads:
        thread.join(max(0.0, deadline_s - time.monotonic()))
