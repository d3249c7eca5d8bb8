"""Samples of the liquid load horizon, for the report."""

from collections.abc import Sequence
from math import inf

from fallow.model.jobs import LoggedJob
from fallow.policies.power.horizon import horizon_s, load_core_s
from fallow.policies.power.observation import PowerObservation

# Over the span of the submissions. Each costs a pass over all jobs, running and waiting.
_SAMPLES = 4000


class Unresponsiveness:
    def __init__(self, jobs: Sequence[LoggedJob]) -> None:
        # The time and the horizon.
        self.samples: list[tuple[float, float]] = []
        self.next_s = -inf
        self._gap_s = (jobs[-1].submit_s - jobs[0].submit_s) / _SAMPLES if jobs else inf

    def sample(self, seen: PowerObservation, usable_cores: int | None) -> None:
        returns = sorted([(run.due_s, run.job.cores) for run in seen.running])
        free_cores = seen.free_cores - (seen.nodes.platform.cores - usable_cores if usable_cores else 0)
        self.samples.append(
            (seen.now_s, horizon_s(seen.now_s, sum(map(load_core_s, seen.waiting)), free_cores, returns))
        )
        self.next_s = seen.now_s + self._gap_s
