"""The one way to a cluster: a batch of commands and file operations, answered together."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from fallow.runner.operations import perform


@dataclass(frozen=True)
class Run:
    """Run a command. `environment` is laid over the user's, after the variables that match `without` are removed."""

    arguments: Sequence[str]
    stdin: bytes = b""
    timeout_s: float = 30.0
    environment: Mapping[str, str] = field(default_factory=dict)
    without: str = "$^"
    also_look_in: str = ""  # a folder to try if the command is not on the PATH, which under cron is short
    series: str = ""  # once one of a series has been slow to fail, the rest are skipped


@dataclass(frozen=True)
class Read:
    path: str
    offset: int = 0  # negative: from the end
    most_bytes: int = 4 << 20


@dataclass(frozen=True)
class Write:
    """Write at an offset, which unlike appending can be repeated after a failure."""

    path: str
    offset: int
    data: bytes


@dataclass(frozen=True)
class Put:
    """Create a whole file, unless it is there."""

    path: str
    data: bytes


@dataclass(frozen=True)
class MakeFolder:
    path: str


@dataclass(frozen=True)
class Remove:
    path: str


Operation = Run | Read | Write | Put | MakeFolder | Remove


@dataclass(frozen=True)
class Reply:
    data: bytes = b""
    error: str = ""  # why the operation failed; a command that ran and exited non-zero has an exit code instead
    is_missing: bool = False  # the file or command does not exist
    was_skipped: bool = False  # the command was not started
    exit_code: int | None = None
    stderr: str = ""

    @property
    def text(self) -> str:
        return self.data.decode("utf-8", "replace")


class Exchange(Protocol):
    def perform(self, operations: Sequence[Operation]) -> list[Reply]:
        """A reply to each operation, in order. One that fails does not stop the others.

        Raises ClusterUnavailable if the cluster cannot be reached. Any of them may have been done by then.
        """


class LocalExchange:
    def perform(self, operations: Sequence[Operation]) -> list[Reply]:
        return [Reply(**perform(type(operation).__name__, vars(operation))) for operation in operations]
