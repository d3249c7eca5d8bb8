"""Poll OAR, and submit and cancel bundles."""

import math
import shlex
from collections.abc import Sequence

from fallow.clusters.base import Finding, KnownJob, Launch, NormalLaunch, Scheduler
from fallow.clusters.batch import DRIVER_JOB_REMEDY, lines_that_find_python
from fallow.clusters.exchange import Exchange, Operation, Put, Run
from fallow.clusters.oar import site
from fallow.clusters.oar.client import Client, sql_list, submission_from, walltime
from fallow.clusters.oar.nodes import Layout
from fallow.clusters.oar.options import OarsubOptions
from fallow.clusters.oar.replies import Job
from fallow.clusters.oar.survey import Surveyor
from fallow.model.cluster import ClusterRules, ClusterUnavailable, ClusterView, JobState, Submission, TaggedJob
from fallow.model.settings import ClusterSettings
from fallow.runner.mailbox import bundle_folder

# Without notice a job gets SIGKILL. A normal job waits this long only for a bundle that fails to leave at once.
_LEAST_NOTICE_S, _LEAVING_S = 10, 3
# The walltime runs from the scheduler's decision, which was seen to come up to 24 s before the command.
_LAUNCH_S = 30

# The same notice comes before the walltime ends, so the runner's own time ends earlier.
_SCRIPT = """#!/bin/sh
exec >>{log} 2>&1
{find_python}
left=${{OAR_JOB_WALLTIME_SECONDS:-0}}
left=$((left > {overhead_s} + 10 ? left - {overhead_s} : left / 2))
{find_gpus}exec "$python" -I -S {runner} {settings} "$left"
"""
# Where a job sees only its own GPUs, they are numbered from 0, as the runner assumes.
# Up to OAR 2.5, gpudevice is a number. From 2.6 on it is a list of device files.
_FIND_GPUS = r"""
devices=$(sed -n "s/.* gpudevice = '\([^']*\)'.*/\1/p" "$OAR_RESOURCE_PROPERTIES_FILE" | tr ',+ ' '\n\n\n' |
    sed -n 's,^/dev/nvidia,,; /^[0-9][0-9]*$/p' | sort -nu)
if [ -n "$devices" ] && [ "$(nvidia-smi -L 2>/dev/null | grep -c ^GPU)" -ne "$(echo "$devices" | wc -l)" ]; then
    export CUDA_VISIBLE_DEVICES="${CUDA_VISIBLE_DEVICES:-$(echo "$devices" | paste -s -d , -)}"
fi
"""


class Oar(Scheduler):
    def __init__(self, settings: ClusterSettings, exchange: Exchange) -> None:
        super().__init__(settings, exchange)
        self.options = OarsubOptions(settings)
        self.client = Client(settings, exchange)
        self._surveyor = Surveyor(self.client, self.options.where)
        self._layout: Layout | None = None
        self._own: Sequence[Job] = ()

    def poll(self, known: Sequence[KnownJob]) -> ClusterView:
        survey = self._surveyor.survey(known, reads_gantt=self.reads_gantt)
        layout = Layout(survey, self.options)
        if not layout.resources:
            raise ClusterUnavailable(site.why_no_resources(survey, self.options))
        self._layout, self._own = layout, survey.own
        ceiling_s, overhead_s = self.options.max_walltime_s, self._notice_s + _LAUNCH_S
        return ClusterView(
            layout.nodes(overhead_s, wakes_nodes=self.settings.wake_nodes),
            [TaggedJob(it.name, it.id, it.state, it.fate, layout.node_of(it), it.reason) for it in survey.own],
            ClusterRules(
                max_time_s=ceiling_s and max(ceiling_s - overhead_s, ceiling_s / 2),
                task_cores=layout.task_cores,
                packs_tasks=layout.plain_cores is not None,
            ),
            layout.normal_jobs() if self.reads_gantt else None,
        )

    @property
    def _notice_s(self) -> int:
        wanted_s = max(_LEAST_NOTICE_S, self.saving_s + _LEAVING_S)
        return math.ceil(min(wanted_s, (self.options.max_walltime_s or math.inf) / 4))

    def _oarsub(self, launch: Launch) -> Run:
        if self._layout is None:
            self.poll([])
        assert self._layout is not None
        request, options, notice_s = launch.request, self.options, self._notice_s
        resources, node = self._layout.request_for(request)
        wanted_s = (request.time_s or self.settings.bundle_time_s) + notice_s + _LAUNCH_S
        conditions = [
            options.where,
            node and f"network_address IN {sql_list([node])}",
            request.avoid and f"network_address NOT IN {sql_list(request.avoid)}",
            # Even a best-effort job wakes a node on standby. OAR checks this anew in each pass.
            not self.settings.wake_nodes and "state = 'Alive'",
        ]
        where = " AND ".join(it for it in conditions if isinstance(it, str) and it)
        arguments = [
            *options.target(),
            f"--resource={resources},{walltime(math.ceil(min(wanted_s, options.max_walltime_s or math.inf)))}",
            *([f"--property={where}"] if where else []),
            f"--checkpoint={notice_s}",
        ]
        return self.client.oarsub(launch.tag, arguments, ["/bin/sh", _script_path(launch)])

    def _script(self, launch: Launch) -> str:
        return _SCRIPT.format(
            log=shlex.quote(launch.log),
            find_python=lines_that_find_python(self.settings),
            overhead_s=self._notice_s + _LAUNCH_S,
            find_gpus=_FIND_GPUS if launch.request.gpus else "",
            runner=shlex.quote(launch.runner),
            settings=shlex.quote(launch.runner_argument()),
        )

    def _put_script(self, launch: Launch) -> Put:
        return Put(_script_path(launch), self._script(launch).encode("utf-8", "surrogateescape"))

    def job_script(self, launch: Launch) -> str:
        first_line, _, rest = self._script(launch).partition("\n")
        return f"{first_line}\n# {shlex.join(self._oarsub(launch).arguments)}\n{rest}"

    def start(self, launch: Launch) -> Submission:
        return self.submit([launch])[0]

    def files_of(self, launch: Launch) -> list[Operation]:
        return [*launch.preparations(), self._put_script(launch)]

    def start_all(self, launches: Sequence[Launch]) -> list[Submission]:
        commands = [self._oarsub(launch) for launch in launches]
        return [
            submission_from(launch.tag, command, reply, is_pinned=bool(launch.request.node))
            for launch, command, reply in zip(launches, commands, self.client.try_until_stalled(*commands), strict=True)
        ]

    def options_for_nodes(self, nodes: Sequence[str]) -> list[str]:
        return [f"--property=network_address IN {sql_list(nodes)}"]

    def start_normal(self, launch: NormalLaunch) -> Submission:
        options = self.options
        arguments = [
            *options.target(),
            f"--resource=/resource_id={launch.cores},{walltime(math.ceil(launch.time_s))}",
            *([f"--property={options.where}"] if options.where else []),
        ]
        oarsub = self.client.oarsub(launch.tag, arguments, ["/bin/sh", launch.script])
        return submission_from(launch.tag, oarsub, *self.client.try_all(oarsub))

    def cancel(self, jobs: Sequence[TaggedJob]) -> None:
        # It only files a request, and fails for one that is filed already.
        if jobs:
            self.client.try_all(self.client.command("oardel", *(job.id for job in jobs)))

    def discover(self) -> dict[str, object]:
        return site.discover(self.client, self.settings, self._surveyor.survey([]), self.options)

    def inspect(self) -> list[Finding]:
        return site.inspect(self.client, self.settings, self._surveyor.survey([]), self.options, self._notice_s)

    def landing(self, tag: str) -> Finding | None:
        return next((site.check_landing(job, self.options) for job in self._own if job.name == tag), None)

    def _driver_jobs(self, name: str) -> list[TaggedJob]:
        own = (job for job in self._surveyor.survey([]).own if job.name == name)
        return [TaggedJob(name, job.id, job.state) for job in own if job.state in (JobState.WAITING, JobState.RUNNING)]

    def keep_driver_job(self, name: str, command: Sequence[str], log: str, *, own_id: str | None) -> None:
        if any(job.id != own_id for job in self._driver_jobs(name)):
            return
        settings = self.settings
        arguments = [
            *([f"--queue={settings.driver_partition}"] if settings.driver_partition else []),
            *([f"--project={self.options.project}"] if self.options.project else []),
            *(["-a", own_id] if own_id else []),
            f"--resource=/resource_id=1,{walltime(math.ceil(settings.driver_time_s) + _LEAST_NOTICE_S)}",
            *(f"--checkpoint={_LEAST_NOTICE_S}", "--signal=15", *settings.driver_options),
        ]
        oarsub = self.client.oarsub(name, arguments, ["/bin/sh", "-c", 'exec "$@" >>"$0" 2>&1', log, *command])
        submission = submission_from(name, oarsub, *self.client.try_all(oarsub))
        if submission.job_id is None:
            raise ClusterUnavailable(f"the driver's job was not accepted ({submission.error}); {DRIVER_JOB_REMEDY}")

    def dismiss_driver_job(self, name: str) -> None:
        self.cancel([job for job in self._driver_jobs(name) if job.state is JobState.WAITING])


def _script_path(launch: Launch) -> str:
    return f"{bundle_folder(launch.folder, launch.tag)}/job.sh"
