"""SimGrid's time-independent MPI traces, and Batsim's usage traces: a list of files, one for each rank."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from fallow.formats.text import numbered_lines
from fallow.model.errors import InputError, unknown_name
from fallow.model.limits import MAX_LOG_LINES, MAX_NODES
from fallow.model.profiles import Action, Collective, Compute, Message, Sleep, Wait

# By SimGrid's number for the MPI datatype.
_TYPE_BYTES = (8, 4, 1, 2, 8, 4, 1, 8, 1, 1, 2, 4, 8, 8, 16, 4, 1, 1, 2, 4, 8, 1, 2, 4, 8, 8, 16, 32, 8, 8)
_TAKE_NO_TIME = ("init", "finalize", "comm_size", "comm_dup", "location", "test")
_POINT_TO_POINT = ("send", "isend", "recv", "irecv")
# The arguments of each collective: a Count that is sent, Flops, the Root, the sent Type, and one that is not needed.
# A small letter stands for one such argument for each rank.
_COLLECTIVES = {
    "barrier": "",
    "bcast": "CRT",
    "reduce": "CFRT",
    "allreduce": "CFT",
    "alltoall": "CXT",
    "alltoallv": "XcXxT",
    "gather": "CXRT",
    "gatherv": "CxRT",
    "scatter": "CXRT",
    "scatterv": "cXRT",
    "allgather": "CXT",
    "allgatherv": "CxT",
    "reducescatter": "cFT",
}
_NOT_SIMULATED = {
    "sendrecv": "write it as isend, recv and wait",
    "scan": "write it as the messages that it sends",
    "exscan": "write it as the messages that it sends",
    "comm_split": "keep to one communicator",
}
_ACTIONS = (*_TAKE_NO_TIME, *_POINT_TO_POINT, *_COLLECTIVES, "compute", "sleep", "wait", "waitall", "m_usage")
_MAX_AMOUNT = 1e30


def read_trace(listing: Path) -> tuple[tuple[Action, ...], ...]:
    files = [listing.parent / line for _, line in _lines(listing, MAX_NODES)]
    if not files:
        raise InputError("this lists no trace", "name one file for each rank, one a line", path=listing)
    # Ranks may share a file, of which each takes its own lines.
    ranks_by_file: dict[Path, list[int]] = defaultdict(list)
    for rank, file in enumerate(files):
        ranks_by_file[file].append(rank)
    actions: dict[str, list[Action]] = {}
    for file, ranks in ranks_by_file.items():
        actions |= _actions(file, ranks, len(files))
    return tuple(tuple(actions[str(rank)]) for rank in range(len(files)))


def _lines(path: Path, most_lines: int) -> Iterator[tuple[int, str]]:
    for number, raw in numbered_lines(path, undecodable_remedy=None, most_lines=most_lines):
        if (line := raw.strip()) and not line.startswith("#"):
            yield number, line


def _actions(path: Path, own_ranks: Sequence[int], ranks: int) -> dict[str, list[Action]]:
    """By rank, as the lines spell it."""
    default_bytes, expected, actions = 1, set(map(str, own_ranks)), dict[str, list[Action]]()
    for number, line in _lines(path, MAX_LOG_LINES):
        rank, name, *words = line.split() if len(line.split()) > 1 else (line, "")
        if rank not in expected:
            cause = f"the line begins with {rank[:40]!r}, but this file is listed for rank {own_ranks[0]}"
            remedy = "list a file for each rank, in the order of the ranks, and begin each line with its rank"
            raise InputError(cause, remedy, path=path, line=number)
        own = actions.setdefault(rank, [])
        # As in SimGrid, an `init` with an argument makes doubles the default datatype.
        if name == "init" and words:
            default_bytes = 8
        try:
            if name.lower() not in _TAKE_NO_TIME:
                own.append(_action(name.lower(), _Arguments(words, ranks, default_bytes)))
        except InputError as error:
            raise error.at(path, number) from None
    for missing in (it for it in own_ranks if str(it) not in actions):
        raise InputError(f"rank {missing} has no line here", "give it its actions, from init to finalize", path=path)
    return actions


class _Arguments:
    def __init__(self, words: list[str], ranks: int, default_bytes: int) -> None:
        self.words, self.ranks, self._default_bytes = words[::-1], ranks, default_bytes

    def amount(self, lowest: float = 0) -> float:
        if not self.words:
            raise InputError("the action lacks an argument", "write it as SimGrid 3.20 and later do")
        word = self.words.pop()
        try:
            if lowest <= float(word) < _MAX_AMOUNT:
                return float(word)
        except ValueError:
            pass
        raise InputError(f"{word[:40]!r} is not a number from {lowest:g} to 1e30", "mend it")

    def tag(self) -> int:
        return int(self.amount(-_MAX_AMOUNT))

    def rank(self) -> int:
        if (rank := self.tag()) not in range(self.ranks):
            raise InputError(f"there is no rank {rank}", f"name one from 0 to {self.ranks - 1}")
        return rank

    def type_bytes(self) -> int:
        if not self.words:
            return self._default_bytes
        if (number := self.tag()) not in range(len(_TYPE_BYTES)):
            raise InputError(f"the datatype {number} is not simulated", "give the size in bytes, with datatype 6")
        return _TYPE_BYTES[number]


def _action(name: str, given: _Arguments) -> Action:
    if name == "compute":
        return Compute(given.amount())
    if name == "m_usage":
        usage = min(given.amount(), 1.0)
        return Compute(given.amount(), usage)
    if name == "sleep":
        return Sleep(given.amount())
    if name in ("wait", "waitall"):
        return Wait((given.rank(), given.rank(), given.tag()) if name == "wait" else None)
    if name in _POINT_TO_POINT:
        peer, tag = given.rank(), given.tag()
        size_bytes = given.amount() * given.type_bytes() if name.endswith("send") else None
        return Message(peer, tag, size_bytes, blocks=not name.startswith("i"))
    if name in _NOT_SIMULATED:
        raise InputError(f"{name} is not simulated", _NOT_SIMULATED[name])
    if name not in _COLLECTIVES:
        raise unknown_name("action", name[:40], _ACTIONS)
    counts, root, flops, type_bytes = [0.0], 0, 0.0, 1
    for letter in _COLLECTIVES[name]:
        if letter == "R":
            root = given.rank() if given.words else 0
        elif letter == "T":
            type_bytes = given.type_bytes()
        elif letter == "F":
            flops = given.amount()
        else:
            amounts = [given.amount() for _ in range(given.ranks if letter.islower() else 1)]
            counts = amounts if letter in "Cc" else counts
    return Collective(name.removesuffix("v"), tuple(count * type_bytes for count in counts), root, flops)
