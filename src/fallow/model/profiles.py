"""What a Batsim job does, and what each rank of an MPI trace does."""

from msgspec import Struct


class Compute(Struct, frozen=True, gc=False):
    flops: float
    # The share of the host's cores that each compute so much. At least one does.
    usage: float = 0.0


class Sleep(Struct, frozen=True, gc=False):
    length_s: float


class Message(Struct, frozen=True, gc=False):
    """One end of it: the sender's has a size."""

    peer: int
    tag: int
    size_bytes: float | None
    blocks: bool = True


class Wait(Struct, frozen=True, gc=False):
    """For the oldest open request with this sender, receiver and tag, or else for all."""

    request: tuple[int, int, int] | None = None


class Collective(Struct, frozen=True, gc=False):
    kind: str
    # What this rank sends: one size for every peer, or one for each.
    sizes_bytes: tuple[float, ...]
    root: int = 0
    flops: float = 0.0


Action = Compute | Sleep | Message | Wait | Collective


class Profile(Struct, frozen=True, kw_only=True):
    return_code: int = 0


class Delay(Profile, frozen=True):
    length_s: float


class Parallel(Profile, frozen=True):
    flops: tuple[float, ...]
    # Flat, with a row for each sender. Empty if nothing is sent.
    sent_bytes: tuple[float, ...]


class Homogeneous(Profile, frozen=True):
    """Flops for each host and bytes for each ordered pair. A total is first divided by the number of hosts."""

    flops: float
    sent_bytes: float
    is_total: bool


class FileTransfer(Profile, frozen=True):
    read_bytes: float
    written_bytes: float
    storage: str


class Staging(Profile, frozen=True):
    size_bytes: float
    source: str
    target: str


class Composed(Profile, frozen=True):
    steps: tuple[str, ...]
    repeats: int


class Trace(Profile, frozen=True):
    file: str
    ranks: tuple[tuple[Action, ...], ...]


class Send(Profile, frozen=True):
    message: object
    length_s: float


class Receive(Profile, frozen=True):
    """The three outcomes name profiles, or are empty."""

    pattern: str
    on_match: str
    on_mismatch: str
    on_silence: str
    poll_s: float
