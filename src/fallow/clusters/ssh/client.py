"""Call the user's own `ssh`, over one shared connection, in a way that can never prompt."""

import contextlib
import hashlib
import os
import re
import shlex
import stat
import subprocess
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from fallow.clusters.exchange import LocalExchange, Reply, Run
from fallow.model.cluster import ClusterUnavailable, LoginNeeded
from fallow.model.errors import FallowError
from fallow.model.settings import as_host

# ssh's own exit status, as opposed to the remote command's.
SSH_FAILED = 255
# A link that died under a sleeping laptop is noticed within 45 s.
_KEEP_ALIVE = ("ServerAliveInterval=15", "ServerAliveCountMax=3")
# What a user's config may hold for the sake of interactive sessions.
_PLAIN_SESSION = ("ClearAllForwardings=yes", "ForwardX11=no", "PermitLocalCommand=no")
# The same, but an older ssh refuses these names: the first came with OpenSSH 7.6, and the others with 8.7.
_PLAIN_IF_KNOWN = {
    "RemoteCommand": "none",
    "SessionType": "default",
    "StdinNull": "no",
    "ForkAfterAuthentication": "no",
}
# A jump host's ssh inherits no options. Without a terminal and with this, it cannot ask either.
NO_PROMPTS = {"SSH_ASKPASS_REQUIRE": "never", "SSH_ASKPASS": "false"}
_REFUSED = re.compile(
    r"Permission denied[ ,.]|Too many authentication failures|Authentication failed|[Pp]assword.*expired"
)
_HOST_KEY = re.compile(r"Host key verification failed|REMOTE HOST IDENTIFICATION HAS CHANGED")
_NO_ROOM = "Session open refused by peer"
_LOCAL_TIMEOUT_S = 10.0


class NoRoomForSession(ClusterUnavailable):
    """The shared connection is at the server's MaxSessions, and another connection would need a login."""


class Ssh:
    """One host, named as for `ssh`. `remedy` is what to tell a user who has to log in."""

    def __init__(self, host: str, remedy: str = "") -> None:
        self.host = as_host(host)
        self._remedy = remedy or f"see that `ssh {host}` works without a prompt"
        # State folders share nothing, and so no connection either.
        state = os.environ.get("FALLOW_HOME")
        self._name = hashlib.sha256(os.fsencode(f"{state and os.path.abspath(state)} {host}")).hexdigest()[:20]

    def run(self, arguments: Sequence[str], timeout_s: float = 30.0) -> Reply:
        """Run one command there. The login shell may print before it does. Raises ClusterUnavailable if ssh fails."""
        command = Run(self.command(shlex.join(arguments)), timeout_s=timeout_s, environment=NO_PROMPTS)
        (reply,) = LocalExchange().perform([command])
        if reply.error or reply.exit_code == SSH_FAILED:
            raise self.failure(reply.error or reply.stderr)
        return reply

    def command(self, remote: str) -> list[str]:
        """The arguments that run `remote`. Start them in a new session, with NO_PROMPTS in the environment.

        After a failed authentication, raises LoginNeeded until somebody logs in: retries get accounts locked.
        """
        if (refusal := self._refusal()) is not None:
            if not self.is_connected():
                raise LoginNeeded(refusal)
            self.allow_another_try()
        # Under the user's `LogLevel QUIET`, a refused login could not be told from a broken link.
        options = ("BatchMode=yes", "ConnectTimeout=15", "LogLevel=ERROR", *self._no_fallback(), *self._sharing("60"))
        return ["ssh", "-T", *_as_options(options), self.host, remote]

    def failure(self, stderr: str) -> ClusterUnavailable:
        """The error for an ssh that failed with these words. A refused login is remembered."""
        lines = [line.strip() for line in stderr.splitlines() if line.strip()]
        # Only the last few, since a banner may say anything.
        refused = next((line for line in lines[-4:] if _REFUSED.search(line)), "")
        if _NO_ROOM in stderr:
            if refused:
                with contextlib.suppress(OSError):
                    self._file("crowded").touch()
            cause = f"{self.host} allows no more sessions on one connection (MaxSessions)"
            return NoRoomForSession(f"{cause}; a driver, a sensor or a shell of yours may hold them")
        if refused:
            text = f"{self.host} refused the login ({refused[-200:]}), so fallow has stopped trying; {self._remedy}"
            with contextlib.suppress(OSError):
                self._file("refused").write_text(text, "utf-8")
            return LoginNeeded(text)
        if _HOST_KEY.search(stderr):
            what = "has changed" if "HAS CHANGED" in stderr else "is not known"
            return LoginNeeded(f"the host key of {self.host} {what}, so ssh does not trust it; {self._remedy}")
        return ClusterUnavailable(f"{self.host} cannot be reached ({lines[-1][-200:] if lines else 'ssh gave up'})")

    def is_connected(self) -> bool:
        """Whether a shared connection is open. Asks only this machine."""
        return self._control("check")

    def log_in(self) -> bool:
        """Open the shared connection, with whatever prompts it takes, and leave it open. False if it was open."""
        self.allow_another_try()
        if self.is_connected():
            return False
        # The connection goes on in the background, and must not keep our standard output open.
        arguments = ["ssh", "-T", *_as_options(self._sharing("yes")), self.host, "true"]
        try:
            status = subprocess.run(arguments, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL).returncode
        except OSError as error:
            raise FallowError(f"ssh cannot be run ({error.strerror}); install OpenSSH's client") from None
        if status == SSH_FAILED:
            raise FallowError(f"the login to {self.host} failed; see that `ssh {self.host}` works")
        return True

    def log_out(self) -> bool:
        """Close the shared connection, unless it is the user's own. False if there was none to close."""
        return _own_socket(self.host) is None and self._control("exit")

    def allow_another_try(self) -> None:
        self._file("refused").unlink(missing_ok=True)

    def _refusal(self) -> str | None:
        try:
            return self._file("refused").read_text("utf-8")
        except FileNotFoundError:
            return None

    def _no_fallback(self) -> list[str]:
        """Refused a session, ssh tries a login of its own. Once that has failed, it is given nothing to connect to."""
        if not self._file("crowded").exists():
            return []
        if not self.is_connected():
            self._file("crowded").unlink(missing_ok=True)
            return []
        # The socket's name may depend on the jump host, which this replaces.
        return ["ProxyCommand=false", f'ControlPath="{self._socket()}"']

    def _socket(self) -> str:
        return _own_socket(self.host) or str(self._file("socket"))

    def _control(self, request: str) -> bool:
        socket = self._socket()
        # An older ssh leaves `%` and `~` in it as they are.
        if not os.path.exists(socket) and not re.search("[%~]", socket):
            return False
        arguments = ["ssh", *_as_options(self._control_path()), "-O", request, self.host]
        return LocalExchange().perform([Run(arguments, timeout_s=_LOCAL_TIMEOUT_S)])[0].exit_code == 0

    def _sharing(self, persist: str) -> list[str]:
        known = [f"{name}={value}" for name, value in _PLAIN_IF_KNOWN.items() if name.lower() in _config(self.host)]
        shared = ["ControlMaster=auto", *self._control_path(), f"ControlPersist={persist}"]
        return [*shared, *_KEEP_ALIVE, *_PLAIN_SESSION, *known]

    def _control_path(self) -> list[str]:
        return [] if _own_socket(self.host) else [f"ControlPath={self._file('socket')}"]

    def _file(self, kind: str) -> Path:
        # Not in the state folder: sockets do not work on NFS, and their paths are limited to about 100 bytes.
        # Not in TMPDIR, which differs between a terminal and cron.
        folder = Path(f"/tmp/fallow-ssh-{os.getuid()}")
        try:
            folder.mkdir(mode=0o700, exist_ok=True)
            status = folder.lstat()
        except OSError as error:
            raise ClusterUnavailable(f"{folder} cannot be made ({error.strerror})") from None
        if status.st_uid != os.getuid() or not stat.S_ISDIR(status.st_mode) or status.st_mode & 0o077:
            raise ClusterUnavailable(f"{folder} is not yours alone, so no connection can be kept there; remove it")
        return folder / f"{self._name}.{kind}"


@cache
def _config(host: str) -> dict[str, str]:
    """The user's options for the host, by their names in lower case."""
    (reply,) = LocalExchange().perform([Run(["ssh", "-G", host], timeout_s=_LOCAL_TIMEOUT_S)])
    return dict(re.findall(r"(?m)^(\w+) (.+)", reply.text))


def _own_socket(host: str) -> str | None:
    """Where the user's config keeps a shared connection, if it does."""
    path = _config(host).get("controlpath", "none")
    return None if path == "none" else path


def _as_options(options: Sequence[str]) -> list[str]:
    return [word for option in options for word in ("-o", option)]
