"""What a controller saw and decided in one cycle of a live cluster."""

import itertools
from collections.abc import Iterable

from msgspec import Struct


class Cycle(Struct, frozen=True, tag="cycle", kw_only=True):
    """What a cluster's controller saw and decided in one cycle, as `fallow explain` shows it."""

    time: float  # seconds since 1970 on the driver's host; shown, never compared between hosts
    cluster: str
    controller: str
    campaigns: tuple[str, ...]  # the ids of those that were active there
    total_cores: int
    idle_cores: int
    normal_cores: int
    running_cores: int  # held by bundles
    waiting_cores: int
    tasks_ready: int
    tasks_done: int  # since the cycle before
    tasks_preempted: int
    cores_submitted: int
    bundles_drained: int
    reason: str
    # Totals since the cluster's first use, so that thinning out the history loses none of it.
    useful_core_s: float = 0.0
    failed_core_s: float = 0.0
    wasted_core_s: float = 0.0
    reference: float | None = None
    output: float | None = None
    input: float | None = None
    signals: dict[str, float] = {}
    # The file server's, where a sensor watches one. The load is None while the sensor fails.
    load: float | None = None
    load_reference: float | None = None
    load_unit: str = ""


def runs_alike(cycles: Iterable[Cycle]) -> list[list[Cycle]]:
    """Cycles in a row that saw the same cores and did the same, which can be told once."""

    def gist(cycle: Cycle) -> tuple[object, ...]:
        cores = cycle.normal_cores, cycle.idle_cores, cycle.running_cores, cycle.waiting_cores, cycle.cores_submitted
        return cycle.cluster, cycle.controller, cycle.reason, cores

    return [list(run) for _, run in itertools.groupby(cycles, gist)]
