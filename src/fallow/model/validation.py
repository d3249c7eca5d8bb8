"""What `fallow validate` plays, and what came of each play. Times count from a workload's first submission."""

from typing import Annotated

from msgspec import Meta, Struct

from fallow.model.limits import MAX_PLAYED_CORES, MAX_PLAYED_JOBS, MAX_TIME_S, MAX_WORKLOADS

FORMAT_VERSION = 1
RUNS = (1, 2)
_NOTICEABLE_SLOWDOWN = 1.1

Seconds = Annotated[float, Meta(ge=-MAX_TIME_S, le=MAX_TIME_S)]
Length = Annotated[float, Meta(gt=0, le=MAX_TIME_S)]
Cores = Annotated[int, Meta(ge=1, le=MAX_PLAYED_CORES)]


class PlannedJob(Struct, frozen=True):
    submit_s: Annotated[float, Meta(ge=0, le=MAX_TIME_S)]
    cores: Cores
    run_s: Length  # how long it sleeps, or how long its program took alone
    limit_s: Length
    program: str = ""  # a shell command; without one the job sleeps


class PlannedWorkload(Struct, frozen=True):
    seed: Annotated[int, Meta(ge=0)]
    jobs: Annotated[list[PlannedJob], Meta(min_length=1, max_length=MAX_PLAYED_JOBS)]


class Profile(Struct, frozen=True):
    """A program on so many cores, as measured."""

    program: str
    cores: Cores
    alone_s: Length
    crowded_s: Length
    crowd: Annotated[float, Meta(ge=1)]  # how many copies ran at once then, on average

    @property
    def share(self) -> float:
        """What one copy takes of the bottleneck: n copies that need s of it each are n x s times slower.

        A crowd that was hardly slower has not found one.
        """
        slowdown = self.crowded_s / self.alone_s
        return min(1.0, slowdown / self.crowd) if slowdown > _NOTICEABLE_SLOWDOWN and self.crowd > 1 else 0.0


class Campaign(Struct, frozen=True):
    """Tasks of one core that sleep. There are more than the holes can take."""

    task_s: Length
    controller: str
    cycle_s: Length


class Experiment(Struct, frozen=True, kw_only=True):
    """The first workload is for the fit, and the others judge it."""

    version: int = FORMAT_VERSION
    cluster: str
    normal_cluster: str | None = None
    kind: str
    nodes: Annotated[list[str], Meta(min_length=1, max_length=MAX_PLAYED_CORES)]
    cores_per_node: Cores
    backfill_period_s: Length | None = None
    folder: str = "."  # where programs run, from the home folder on the cluster
    campaign: Campaign | None = None
    profiles: list[Profile] = []
    workloads: Annotated[list[PlannedWorkload], Meta(max_length=MAX_WORKLOADS)] = []

    @property
    def cores(self) -> int:
        return len(self.nodes) * self.cores_per_node


class PlayedJob(Struct, frozen=True):
    """Its start and end are those of its command."""

    cores: Cores
    submit_s: Seconds
    start_s: Seconds
    end_s: Seconds


class PlayedTask(Struct, frozen=True, array_like=True):
    start_s: Seconds
    end_s: Seconds
    is_done: bool


class Play(Struct, frozen=True):
    """One run of a workload, real or simulated. The jobs are in the workload's order."""

    jobs: list[PlayedJob]
    tasks: list[PlayedTask] = []
    others_jobs: int = 0  # other normal jobs that were seen on the nodes
