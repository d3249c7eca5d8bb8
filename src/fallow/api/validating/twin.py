"""A played workload in the simulator, with jobs of fixed time or as parallel tasks."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fallow.api.simulating.simulations import simulate
from fallow.formats.workloads import write_workload
from fallow.formats.writing import replacing
from fallow.model.jobs import LoggedJob, Workload
from fallow.model.validation import Experiment, Play, PlayedJob, PlayedTask

MODELS = FIXED_TIME, PARALLEL_TASK = "fixed-time", "parallel-task"

# Of every link. Only ratios to it matter.
_BYTES_PER_S = 1e9
_PLATFORM = """<?xml version="1.0"?>
<!-- Each core writes over a link of its own, and all read over one: the bottleneck that the programs share. -->
<platform version="4.1">
<zone id="validation" routing="Full">
<host id="master_host" speed="1Gf"/>
<host id="pfs" speed="0f"><prop id="role" value="storage"/></host>
<link id="bottleneck" bandwidth="1GBps" latency="0s"/>
{cores}
</zone>
</platform>
"""
_CORE = """<host id="core{0:04}" speed="1Gf"/><link id="own{0}" bandwidth="1GBps" latency="0s"/>
<route src="core{0:04}" dst="pfs" symmetrical="NO"><link_ctn id="own{0}"/></route>
<route src="pfs" dst="core{0:04}" symmetrical="NO"><link_ctn id="bottleneck"/></route>"""


class Twin:
    """It knows the plan and the profiles, and nothing of how the real runs went."""

    def __init__(self, experiment: Experiment, number: int, folder: Path, model: str = FIXED_TIME) -> None:
        """The simulator's input files are written to `folder`."""
        self._experiment, self._workload, self._folder = experiment, experiment.workloads[number], folder
        self._scenario: dict[str, Any] = {"seed": self._workload.seed}
        self._scenario |= self._with_fixed_times() if model == FIXED_TIME else self._with_parallel_tasks()
        if campaign := experiment.campaign:
            self._scenario["harvest"] = {"controller": campaign.controller, "cycle": f"{campaign.cycle_s:f}s"}
            self._scenario["campaign"] = [{"tasks": "endless", "duration": f"{campaign.task_s:f}s"}]

    def play(self, settings: Mapping[str, Any], out: Path | None = None) -> Play:
        outcome = simulate(self._scenario, settings, out=out)
        runs = sorted(outcome.schedule.runs, key=lambda run: int(run.job.id))
        attempts = outcome.harvest.attempts if outcome.harvest else ()
        return Play(
            [PlayedJob(run.job.cores, run.job.submit_s, run.start_s, run.end_s) for run in runs],
            [PlayedTask(it.start_s, it.end_s, it.outcome == "done") for it in attempts],
        )

    def _with_fixed_times(self) -> dict[str, Any]:
        experiment, path = self._experiment, self._folder / "jobs.swf"
        jobs = [
            LoggedJob(str(number), job.submit_s, job.cores, job.run_s, job.limit_s)
            for number, job in enumerate(self._workload.jobs, start=1)
        ]
        write_workload(Workload("played", "generated", jobs, experiment.cores), path, "swf")
        platform = {"nodes": len(experiment.nodes), "cores_per_node": experiment.cores_per_node}
        return {"platform": platform, "workload": {"file": str(path)}}

    def _with_parallel_tasks(self) -> dict[str, Any]:
        """Both parts of a task advance together, so it takes its time alone until the bottleneck is full."""
        profiles = self._experiment.profiles
        names = {(it.program, it.cores): f"profile{number}" for number, it in enumerate(profiles, start=1)}
        workload = {
            "nb_res": self._experiment.cores,
            "jobs": [
                {
                    "id": f"{number:04}",
                    "subtime": job.submit_s,
                    "res": job.cores,
                    "walltime": job.limit_s,
                    "profile": names[job.program, job.cores],
                }
                for number, job in enumerate(self._workload.jobs, start=1)
            ],
            "profiles": {
                names[it.program, it.cores]: {
                    "type": "parallel_homogeneous_pfs",
                    "bytes_to_write": it.alone_s * _BYTES_PER_S,
                    "bytes_to_read": it.share * it.alone_s * _BYTES_PER_S / it.cores,
                }
                for it in profiles
            },
        }
        platform = _PLATFORM.format(cores="\n".join(map(_CORE.format, range(self._experiment.cores))))
        paths = self._folder / "jobs.json", self._folder / "platform.xml"
        for path, text in zip(paths, (json.dumps(workload, indent=1) + "\n", platform), strict=True):
            with replacing(path) as file:
                file.write(text)
        return {"workload": {"file": str(paths[0])}, "platform": {"file": str(paths[1])}}
