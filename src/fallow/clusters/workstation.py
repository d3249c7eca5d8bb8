"""Another machine, reached through ssh, as a cluster of one node. Like the local one, it has one polite runner."""

import shlex
from collections.abc import Sequence

from fallow.clusters.base import Finding, KnownJob, Launch, Scheduler
from fallow.clusters.local import RULES, describe_machine
from fallow.clusters.ssh.exchange import Call, SshExchange
from fallow.model.cluster import ClusterView, JobState, Node, Submission, TaggedJob
from fallow.model.settings import ClusterSettings


class Workstation(Scheduler):
    default_cycle_s = 5.0
    is_batch = False

    def __init__(self, settings: ClusterSettings, exchange: SshExchange) -> None:
        super().__init__(settings, exchange)
        self._remote = exchange
        self._orphaned: list[str] = []

    def poll(self, known: Sequence[KnownJob]) -> ClusterView:
        # Leftovers are killed at second sight, since a worker may still be writing its last receipts.
        found, settings = self._remote.call("survey_runners", doomed=self._orphaned), self.settings
        keepers, tags = found["keepers"], {job.tag for job in known}
        self._orphaned = [tag for tag in tags & keepers.keys() if keepers[tag] is None]
        jobs = [TaggedJob(tag, str(pid), JobState.RUNNING) for tag, pid in keepers.items() if pid is not None]
        jobs += [TaggedJob(tag, "", JobState.ENDING) for tag in self._orphaned]
        cores, gpus = settings.cores or found["cores"], found["gpus"] if settings.gpus is None else settings.gpus
        idle_cores = 0 if tags & keepers.keys() else cores
        return ClusterView(
            [Node(found["node"], cores, idle_cores, found["memory_bytes"], None, gpus, gpus)], jobs, RULES
        )

    def start(self, launch: Launch) -> Submission:
        arguments = {"tag": launch.tag, "arguments": [launch.runner, launch.runner_argument()], "log": launch.log}
        (reply,) = self._remote.carry([Call("start_runner", arguments)])
        if reply.error:
            return Submission(launch.tag, error=f"cannot start a runner: {reply.error}", is_refused=True)
        return Submission(launch.tag, str(reply.value))

    def job_script(self, launch: Launch) -> str:
        return (
            shlex.join([self.settings.python or "python3", "-I", "-S", launch.runner, launch.runner_argument()]) + "\n"
        )

    def cancel(self, jobs: Sequence[TaggedJob]) -> None:
        if jobs:
            self._remote.call("stop_runners", tags=[job.tag for job in jobs])

    def inspect(self) -> list[Finding]:
        return describe_machine(self.poll([]).nodes[0], self.settings)
