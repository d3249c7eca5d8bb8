"""What every kind of cluster offers the driver."""

import json
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal

from fallow.clusters.archive import runner_archive
from fallow.clusters.exchange import Exchange, MakeFolder, Operation, Put
from fallow.model.cluster import ClusterView, Fate, Submission, TaggedJob
from fallow.model.errors import InputError
from fallow.model.harvest import BundleRequest
from fallow.model.settings import ClusterSettings
from fallow.runner.mailbox import bundle_folder
from fallow.runner.records import Record


@dataclass(frozen=True)
class Launch:
    """One bundle to submit."""

    tag: str
    request: BundleRequest
    folder: str
    runner_settings: Record

    @property
    def runner(self) -> str:
        return f"{self.folder}/{runner_archive()[0]}"

    @property
    def log(self) -> str:
        return job_log(self.folder, self.tag)

    def runner_argument(self) -> str:
        request = self.request
        size = {"cores": request.cores, "memory_bytes": request.memory_bytes, "gpus": request.gpus}
        time_s = request.min_time_s or request.time_s
        return json.dumps({"tag": self.tag, "folder": self.folder, **size, "time_s": time_s, **self.runner_settings})

    def preparations(self) -> list[Operation]:
        folders = [MakeFolder(self.folder), MakeFolder(bundle_folder(self.folder, self.tag))]
        return [*folders, Put(self.runner, runner_archive()[1]), Put(self.log, b"")]


def job_log(folder: str, tag: str) -> str:
    return f"{bundle_folder(folder, tag)}/log"


@dataclass(frozen=True)
class NormalLaunch:
    """A normal job that runs a shell script on so many cores, anywhere on the nodes that the settings allow."""

    tag: str
    cores: int
    time_s: float
    script: str  # its path on the cluster
    is_light: bool  # it needs next to no memory


@dataclass(frozen=True)
class KnownJob:
    tag: str
    id: str | None


Level = Literal["ok", "note", "warning", "problem"]


@dataclass(frozen=True)
class Finding:
    """One line of `fallow doctor` or `fallow cluster check`."""

    level: Level
    topic: str
    text: str


class Scheduler(ABC):
    """A kind of cluster. Its methods may block; the driver calls them from another thread, one at a time."""

    default_cycle_s: ClassVar[float] = 30.0
    is_batch: ClassVar[bool] = True

    def __init__(self, settings: ClusterSettings, exchange: Exchange) -> None:
        self.settings = settings
        self.exchange = exchange
        self.reads_gantt = False  # whether polls should also fetch the normal jobs
        self.saving_s = 0.0  # the longest that a task may take over its checkpoint

    @abstractmethod
    def poll(self, known: Sequence[KnownJob]) -> ClusterView:
        """The nodes, and the user's jobs whose names look like tags. Raises ClusterUnavailable if in any doubt."""

    @abstractmethod
    def start(self, launch: Launch) -> Submission:
        """Submit one bundle whose folder is ready."""

    @abstractmethod
    def cancel(self, jobs: Sequence[TaggedJob]) -> None:
        """Ask jobs of the last poll to end. The next poll tells whether they did."""

    @abstractmethod
    def job_script(self, launch: Launch) -> str:
        """What `start` would run, for people to read."""

    def start_all(self, launches: Sequence[Launch]) -> list[Submission]:
        """A kind whose submissions are commands sends them as one batch."""
        return [self.start(launch) for launch in launches]

    def files_of(self, launch: Launch) -> list[Operation]:
        return launch.preparations()

    def submit(self, launches: Sequence[Launch]) -> list[Submission]:
        """The files, then one job, then the rest if the scheduler took that one: three exchanges for any number."""
        files = list(dict.fromkeys(operation for launch in launches for operation in self.files_of(launch)))
        trouble = next((reply.error for reply in self.exchange.perform(files) if reply.error), "") if files else ""
        submissions: list[Submission] = []
        for group in filter(None, (launches[:1], launches[1:])):
            if trouble:
                submissions += [Submission(launch.tag, error=trouble, is_refused=True) for launch in group]
            else:
                submissions += self.start_all(group)
                trouble = "" if submissions[0].is_node_at_fault else submissions[0].error
        return submissions

    def discover(self) -> dict[str, object]:
        """Settings to add to those given, found by asking the cluster. Raises InputError for an unfit target."""
        return {}

    def inspect(self) -> list[Finding]:
        """What the cluster's configuration means for a harvester and for other users."""
        return []

    def landing(self, tag: str) -> Finding | None:
        """Whether a job of the last poll is where it was sent."""
        return None

    def fate_in_log(self, log: str) -> Fate | None:
        """What the end of a job's own output says about its death."""
        return None

    def options_for_nodes(self, nodes: Sequence[str]) -> list[str]:
        """What to add to the setting `options` so that jobs keep to these nodes."""
        raise InputError(f"jobs on a {self.settings.kind} cluster cannot be kept to some nodes", "use Slurm or OAR")

    def backfill_period_s(self) -> float | None:
        """How often later jobs get a chance to pass, if the configuration that a poll has read says so."""
        return None

    def start_normal(self, launch: NormalLaunch) -> Submission:
        """Submit a job that cannot be preempted, after a poll."""
        raise InputError(f"a {self.settings.kind} cluster takes no normal jobs", "use Slurm or OAR")

    def keep_driver_job(self, name: str, command: Sequence[str], log: str, *, own_id: str | None) -> None:
        """See that a job called `name` runs `command`, or will when the job `own_id` has ended."""
        raise InputError(f"a {self.settings.kind} cluster cannot run the driver as a job", "use --driver process")

    def dismiss_driver_job(self, name: str) -> None:  # noqa: B027 (only kinds with driver jobs have any)
        """Withdraw the driver jobs that wait."""
