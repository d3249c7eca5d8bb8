"""One trip to a remote cluster: inputs and orders out; output, results and receipts back.

A trip runs in the background and shares nothing with the driver. It takes at most three round trips, however many
tasks it serves, and all of it can be repeated after a cut.
"""

import os
from dataclasses import dataclass, field

from fallow.clusters.exchange import Read, Remove, Write
from fallow.clusters.ssh.exchange import Call, Fetch, RemoteOperation, RemoteReply, Send, SshExchange
from fallow.model.cluster import ClusterUnavailable
from fallow.runner import records, wire
from fallow.runner.operations import make_folder

# Output is held in memory on its way.
_MOST_OUTPUT_BYTES = 16 << 20


@dataclass(frozen=True)
class Extend:
    """Bring the local copy of a bundle's output file up to `length` bytes, or a good deal nearer."""

    path: str
    copy: str
    length: int

    @property
    def have_bytes(self) -> int:
        return os.path.getsize(self.copy) if os.path.exists(self.copy) else 0


@dataclass
class Trip:
    folders: list[Call] = field(default_factory=list)
    inputs: list[Send] = field(default_factory=list)
    writes: list[Write] = field(default_factory=list)  # held back unless the folders and inputs are there
    errands: list[Read | Remove | Fetch | Extend] = field(default_factory=list)


@dataclass
class Return:
    replies: dict[object, RemoteReply] = field(default_factory=dict)  # by write or errand; after a cut, the first few
    trouble: str = ""  # why the writes were held back
    cut: ClusterUnavailable | None = None


def travel(exchange: SshExchange, trip: Trip) -> Return:
    back = Return()
    piece_bytes = _MOST_OUTPUT_BYTES // max(1, sum(isinstance(it, Extend) for it in trip.errands))
    wanted: dict[object, RemoteOperation] = {}
    replies: list[RemoteReply] = []
    try:
        back.trouble = _prepare(exchange, trip)
        wanted.update((write, write) for write in ([] if back.trouble else trip.writes))
        wanted.update((it, _next_piece(it, piece_bytes) if isinstance(it, Extend) else it) for it in trip.errands)
        exchange.carry(list(wanted.values()), replies)
    except ClusterUnavailable as error:
        back.cut = error
    for (errand, operation), reply in zip(wanted.items(), replies, strict=False):
        back.replies[errand] = reply
        if isinstance(errand, Extend) and isinstance(operation, Read):
            back.replies[errand] = _append(errand, operation, reply)
    return back


def _prepare(exchange: SshExchange, trip: Trip) -> str:
    if not trip.folders and not trip.inputs:
        return ""
    *placed, stamps = exchange.carry([*trip.folders, Call("stamps", {"paths": [it.path for it in trip.inputs]})])
    if trouble := next((reply.error for reply in placed if reply.error), ""):
        return trouble
    # An input that is missing here makes its task fail, as it would on this machine.
    outdated = [
        it for it, there in zip(trip.inputs, stamps.value, strict=True) if wire.stamp(it.source) not in (there, None)
    ]
    return next((f"an input cannot be sent: {reply.error}" for reply in exchange.carry(outdated) if reply.error), "")


def _next_piece(extend: Extend, most_bytes: int) -> Read:
    have_bytes = extend.have_bytes
    return Read(extend.path, have_bytes, max(0, min(most_bytes, extend.length - have_bytes)))


def _append(extend: Extend, piece: Read, reply: RemoteReply) -> RemoteReply:
    if reply.error or (piece.most_bytes and not reply.data):
        return RemoteReply(error=reply.error or f"{extend.path} is too short", is_missing=True)
    try:
        make_folder(os.path.dirname(extend.copy))
        descriptor = os.open(extend.copy, os.O_WRONLY | os.O_CREAT, 0o600)
        try:
            records.write_at(descriptor, reply.data, piece.offset)
            records.sync(descriptor)
        finally:
            os.close(descriptor)
    except OSError as error:
        return RemoteReply(error=f"{extend.copy}: {error.strerror}", is_full=True)
    return RemoteReply()
