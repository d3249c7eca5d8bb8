"""The exchange with a cluster that is reached through ssh. A batch costs one round trip, whatever it holds."""

import threading
import weakref
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from fallow.clusters.exchange import Operation, Put, Reply, Run
from fallow.clusters.ssh.client import NoRoomForSession, Ssh
from fallow.clusters.ssh.session import SILENCE_S, Session
from fallow.model.cluster import ClusterUnavailable
from fallow.model.settings import ClusterSettings
from fallow.runner import wire

# A file of this size that is put down again and again, which is the runner, crosses the connection once.
_KEPT_FROM_BYTES = 20_000
# The first command of a session waits for the login shell's profile.
_PROFILE_S = 20.0
_WRITE_BYTES = 1 << 16
# By host. Two sessions that start together would each open a connection, and each be refused.
_CONNECTING: dict[str, threading.Lock] = {}
# By host, the exchange that last got a session. Where the server allows no more, the others take turns with it.
_CONNECTED: "weakref.WeakValueDictionary[str, SshExchange]" = weakref.WeakValueDictionary()


@dataclass(frozen=True)
class Send:
    """Copy a file or folder from this machine. It appears there whole or not at all."""

    source: str
    path: str


@dataclass(frozen=True)
class Fetch:
    """Copy a file or folder to this machine. After a failure nothing is left at `target`."""

    path: str
    target: str


@dataclass(frozen=True)
class Call:
    """Call one of the functions that runner/agent.py lists."""

    function: str
    arguments: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class RemoteReply(Reply):
    value: Any = None  # of a call
    is_full: bool = False  # a copy found no room


@dataclass(frozen=True)
class Surroundings:
    """What the remote host says about itself."""

    user: str
    host: str
    folder: str  # under which the bundles' folder is made
    file_system: str
    site_file: str
    site_hex: str  # its bytes, in whatever encoding it was saved


RemoteOperation = Operation | Send | Fetch | Call


def ssh_of(settings: ClusterSettings) -> Ssh:
    return Ssh(settings.ssh, f"run `fallow cluster login {settings.name}`")


class SshExchange:
    """Connects when it is first used, and again after a failure."""

    def __init__(self, settings: ClusterSettings) -> None:
        self.surroundings: Surroundings | None = None  # as of the last `look_around`
        self._settings = settings
        self._ssh = ssh_of(settings)
        self._session: Session | None = None
        self._lender: SshExchange | None = None
        self._kept: set[str] = set()
        self._talking = threading.Lock()

    @cached_property
    def second_lane(self) -> "SshExchange":
        """Another session on the same connection, so that a slow scheduler does not hold up the files."""
        return SshExchange(self._settings)

    def look_around(self) -> Surroundings:
        self.surroundings = Surroundings(**self.call("surroundings", folder=self._settings.folder))
        return self.surroundings

    def call(self, function: str, **arguments: Any) -> Any:
        (reply,) = self.carry([Call(function, arguments)])
        if reply.error:
            raise ClusterUnavailable(f"on {self._ssh.host}, {reply.error}")
        return reply.value

    def perform(self, operations: Sequence[Operation]) -> list[Reply]:
        return list(self.carry(operations))

    def carry(self, operations: Sequence[RemoteOperation], into: list[RemoteReply] | None = None) -> list[RemoteReply]:
        """Raises ClusterUnavailable if the connection fails. Any operation may have been done by then, and `into`
        holds the replies that came."""
        replies = [] if into is None else into
        if not operations:
            return replies
        return self._connected()._talk(operations, replies)

    @property
    def _is_open(self) -> bool:
        return self._session is not None and self._session.is_open

    def _connected(self) -> "SshExchange":
        """This exchange with its session open, or the one whose session it has to share."""
        host = self._ssh.host
        if self._is_open:
            return self
        with _CONNECTING.setdefault(host, threading.Lock()):
            if self._lender is not None and self._lender._is_open:
                return self._lender
            self._lender = None
            try:
                if not self._is_open:
                    self._session, self._kept = Session(self._ssh, self._settings.python), set()
                    _CONNECTED[host] = self
            except NoRoomForSession:
                self._lender = _CONNECTED.get(host)
                if self._lender is None or not self._lender._is_open:
                    raise
            return self._lender or self

    def _talk(self, operations: Sequence[RemoteOperation], replies: list[RemoteReply]) -> list[RemoteReply]:
        with self._talking:
            session = self._session
            if session is None or not session.is_open:
                raise ClusterUnavailable(f"the connection to {self._ssh.host} was lost")
            incoming = session.converse(_in_blocks(frame for it in operations for frame in self._frames(it)))
            try:
                for operation in operations:
                    replies.append(_reply(operation, session, incoming))
            except BaseException:
                session.close()
                raise
            return replies

    def _frames(self, operation: RemoteOperation) -> Iterator[wire.Frame]:
        header = {"k": type(operation).__name__, **vars(operation)}
        data = header.pop("stdin", b"") or header.pop("data", b"")
        if isinstance(operation, Put):
            header["is_kept"] = len(data) >= _KEPT_FROM_BYTES
            if header["is_kept"]:
                data = b"" if operation.path in self._kept else data
                self._kept.add(operation.path)
        if isinstance(operation, Send | Fetch):
            header = {"k": header["k"], "path": operation.path}
        yield header, data
        if isinstance(operation, Send):
            yield from wire.pack(operation.source)


def _in_blocks(frames: Iterator[wire.Frame]) -> Iterator[bytes]:
    block = bytearray()
    for frame in frames:
        block += wire.encode(*frame)
        if len(block) >= _WRITE_BYTES:
            yield bytes(block)
            block.clear()
    yield bytes(block)


def _reply(operation: RemoteOperation, session: Session, incoming: Iterator[wire.Frame]) -> RemoteReply:
    session.patience_s = SILENCE_S + (operation.timeout_s + _PROFILE_S if isinstance(operation, Run) else 0.0)
    if isinstance(operation, Fetch):
        return RemoteReply(**wire.unpack(incoming, operation.target))
    header, data = next(incoming)
    return RemoteReply(data, **header)
