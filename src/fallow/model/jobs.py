"""Normal jobs: as a log has them, as a scheduler sees them, and as they ran."""

from array import array
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from msgspec import Struct

from fallow.model.cores import CoreSet
from fallow.model.platform import Outage, Platform
from fallow.model.profiles import Profile

# Batsim's names for how a job ended.
COMPLETED = "COMPLETED_SUCCESSFULLY"
FAILED = "COMPLETED_FAILED"
TIMED_OUT = "COMPLETED_WALLTIME_REACHED"
KILLED = "COMPLETED_KILLED"


class LoggedJob(Struct, frozen=True, gc=False):
    """A job with its true run time. No policy ever sees one."""

    id: str
    submit_s: float
    cores: int
    run_s: float
    # Infinite for a job with no limit.
    requested_s: float
    start_s: float | None = None
    user: str = ""
    partition: str = ""
    # How it ended on the real cluster, and what it was given there if that differs from what it asked for.
    logged_state: str = COMPLETED
    allocated_cores: int | None = None
    # How it ends in a simulation, unless a failure comes first.
    state: str = COMPLETED
    # A Slurm node list, not expanded.
    nodes: str = ""
    # Over all its nodes.
    memory_bytes: int = 0
    gpus: int = 0
    profile: str = ""
    # Why the reader found it unfit to simulate.
    flaw: str = ""


@dataclass
class Workload:
    """A log's jobs in order of submission, unfit ones included."""

    name: str
    # swf, sacct, batsim or generated.
    format: str
    jobs: list[LoggedJob]
    # The machine's size, where the log states it.
    cores: int | None = None
    # The Unix time of second 0, where the log states it.
    epoch_s: float | None = None
    # Records that lack even a submission time, by reason.
    unplaced: Counter[str] = field(default_factory=Counter)
    # The header's lines, which hold the log's credit and terms.
    comments: list[str] = field(default_factory=list)
    # On what the file holds and the simulation leaves aside.
    notes: list[str] = field(default_factory=list)
    # By Batsim profile: the flops that each host computes on top of its delays, until a platform has turned them into
    # time; and from then on, the share of the run time that is computing.
    flops: dict[str, float] = field(default_factory=dict)
    loads: dict[str, float] = field(default_factory=dict)
    # Batsim's profiles as the file has them, and those that jobs use as they are run, unless all are mere delays.
    profiles: dict[str, Any] = field(default_factory=dict)
    parsed_profiles: dict[str, Profile] = field(default_factory=dict)
    # False if run times depend on the hosts and on other jobs. The jobs' `run_s` then means nothing.
    has_run_times: bool = True
    # By id, the jobs that have fields which only an external scheduler reads.
    extra_fields: dict[str, dict[str, Any]] = field(default_factory=dict)


class Job(Struct, frozen=True, gc=False, eq=False):
    """A job as its scheduler sees it. It ends at most `requested_s` after it starts, which may be infinite."""

    id: str
    submit_s: float
    cores: int
    requested_s: float
    user: str
    partition: str
    # Its place in the queue's order: unique, and the lowest goes first.
    rank: int


class RunningJob(Struct, frozen=True, gc=False, eq=False):
    """A job that holds its cores."""

    job: Job
    start_s: float
    # When its requested time is over.
    due_s: float
    cores: CoreSet


class Run(Struct, frozen=True, gc=False):
    """One stay of a job on its cores."""

    job: LoggedJob
    start_s: float
    end_s: float
    cores: CoreSet
    state: str
    # From 1 for a stay that a failure cut short, after which the job was queued again; 0 for a job's last.
    lost_attempt: int = 0
    # What its hosts drew, where that followed their load.
    energy_j: float | None = None


class Steps:
    """A count that changes at instants: `values[i]` holds from `times_s[i]` on, and the first since always."""

    def __init__(self, value: int) -> None:
        self.times_s = array("d", [float("-inf")])
        self.values = array("q", [value])

    def set(self, time_s: float, value: int) -> None:
        if value != self.values[-1]:
            self.times_s.append(time_s)
            self.values.append(value)


@dataclass
class Schedule:
    """What became of a workload's normal jobs."""

    platform: Platform
    # In order of completion.
    runs: list[Run]
    skipped: Counter[str]
    # Cores that could take work, and cores with no job that could not: down, reserved or without memory.
    idle_cores: Steps
    unusable_cores: Steps
    outages: list[Outage]
    # The window's length, if the scenario gives one. It starts at 0.
    window_s: float | None = None
    # What a reader of the results should know.
    notes: list[str] = field(default_factory=list)
    # The skipped jobs of a Batsim workload, and what an external scheduler said of jobs, by id.
    rejected: list[LoggedJob] = field(default_factory=list)
    metadata: dict[str, str] = field(default_factory=dict)
    # The real time spent waiting for an external scheduler.
    scheduling_s: float = 0.0
