"""What a scheduler offers an operator who switches its nodes off and on."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from typing import Literal

from msgspec import Struct

from fallow.clusters.batch import BatchClient, complaint
from fallow.clusters.exchange import Run
from fallow.model.cluster import NormalJob
from fallow.model.errors import FallowError

PowerState = Literal["on", "booting", "halting", "off"]


class SwitchRefused(FallowError):
    """The scheduler did not do what it was asked."""


class PoweredNode(Struct, frozen=True):
    name: str
    cores: int
    # With no job of any kind, whether the node is on or not.
    free_cores: int
    state: PowerState
    # Why it must be left alone, such as `drained` or `reserved`. Empty if it may be switched when it has no job.
    barred: str = ""
    # Whether the scheduler will give it no job either.
    is_out_of_service: bool = False
    has_failed_to_boot: bool = False
    # Since its last job, if the scheduler knows.
    idle_for_s: float | None = None


class PowerView(Struct, frozen=True):
    nodes: Sequence[PoweredNode]
    # The running jobs, and in order of priority those that wait only for cores. Starts count from now.
    jobs: Sequence[NormalJob]


class PowerSwitch(ABC):
    """A node that it has switched off is still the scheduler's to wake. Only `hold` keeps jobs from a node."""

    def __init__(self, client: BatchClient) -> None:
        self._batch_client = client

    @abstractmethod
    def check(self) -> list[str]:
        """Warnings. Raises InputError if nodes that are switched off would not come back."""

    @abstractmethod
    def look(self) -> PowerView:
        """Raises ClusterUnavailable if in any doubt."""

    @abstractmethod
    def switch_off(self, names: Sequence[str]) -> None:
        """A job that has landed on one of them since the last look must come to no harm."""

    @abstractmethod
    def switch_on(self, names: Sequence[str]) -> None: ...

    @abstractmethod
    def hold(self, names: Collection[str], lease_s: float) -> None:
        """Keep jobs off exactly these nodes. Called again well within `lease_s`."""

    @abstractmethod
    def release(self) -> None:
        """End every hold, also those of a process that has died."""

    def _do(self, command: Run) -> None:
        (reply,) = self._batch_client.try_all(command)
        if reply.exit_code != 0:
            raise SwitchRefused(f"{command.arguments[0]} failed: {complaint(command, reply)}")
