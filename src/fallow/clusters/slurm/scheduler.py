"""Poll Slurm, and submit and cancel bundles."""

import math
import os
import re
import shlex
import time
from collections import defaultdict
from collections.abc import Sequence

from fallow.clusters.base import Finding, KnownJob, Launch, NormalLaunch, Scheduler
from fallow.clusters.batch import DRIVER_JOB_REMEDY, complaint, lines_that_find_python
from fallow.clusters.exchange import Exchange, Reply, Run
from fallow.clusters.slurm import replies, site
from fallow.clusters.slurm.client import Client
from fallow.clusters.slurm.options import SbatchOptions
from fallow.clusters.slurm.replies import MEBIBYTE, JobRow, NodeRow
from fallow.model.cluster import (
    ClusterRules,
    ClusterUnavailable,
    ClusterView,
    Fate,
    JobState,
    Node,
    NormalJob,
    Submission,
    TaggedJob,
)
from fallow.model.settings import ClusterSettings

_NODE_REFUSALS = re.compile(r"node configuration is not available|Required node not|Invalid node name", re.IGNORECASE)
_OUT_OF_MEMORY = re.compile(r"oom.kill|exceeded (?:job |step |virtual )?memory limit|Out Of Memory", re.IGNORECASE)
_PLANS_KEPT_S, _CONFIG_KEPT_S = 60.0, 3600.0
# Slurm's predicted starts are good to about a minute.
_PLAN_ERROR_S = 60.0
_DRIVER_MEMORY, _LIGHT_MEMORY = "500M", "100M"

# Only a step hears of a preemption when the grace time begins; the batch script hears when it is over.
# srun cannot start a step with a token for authentication.
_SCRIPT = """#!/bin/sh
{exclude}{find_python}
if [ -n "$SLURM_JOB_END_TIME" ] && [ -n "$SLURM_JOB_START_TIME" ]; then
    left=$((SLURM_JOB_END_TIME - $(date +%s)))
else
    left=$(timeout 5 squeue --noheader --jobs "$SLURM_JOB_ID" --format %L 2>/dev/null | tail -n 1)
fi
unset SLURM_JWT
exec {srun}"$python" -I -S {runner} {settings} "$left"
"""


class Slurm(Scheduler):
    def __init__(self, settings: ClusterSettings, exchange: Exchange) -> None:
        super().__init__(settings, exchange)
        self.options = SbatchOptions(settings.options)
        self.client = Client(settings, exchange, self.options.given.get("--clusters", ""))
        self.job_rows: list[JobRow] = []
        self._config: dict[str, str] = {}
        self._sharing = replies.Sharing()
        self._ceilings: dict[str, tuple[int, int]] = {}
        self._config_s = self._plans_s = -math.inf
        self._reserved_from: dict[str, float] = {}
        self._planned_from: dict[str, float] = {}
        self._ruled_out: list[str] = []

    def poll(self, known: Sequence[KnownJob]) -> ClusterView:
        client = self.client
        self._refresh_config()
        # A site's submit filter may send a job to another cluster, where only a query that names it looks.
        elsewhere = sorted({job.id.partition(";")[2] for job in known if job.id and ";" in job.id})
        partition = f"--partition={self.settings.partition}" if self.settings.partition else "--all"
        # Nodes first: a job that starts between the two then costs a spare submission, and not a running job.
        nodes_text, *jobs_texts = client.ask(
            client.command("sinfo", "--noheader", "--Node", partition, f"--Format={replies.NODE_FIELDS}"),
            *(self._list_jobs(cluster) for cluster in ("", *elsewhere)),
        )
        rows = replies.parse_nodes(nodes_text)
        if not rows:
            raise ClusterUnavailable(f"sinfo shows no nodes in partition {self.settings.partition or '(any)'}")
        self.job_rows = [
            row
            for cluster, text in zip(("", *elsewhere), jobs_texts, strict=True)
            for row in replies.parse_jobs(text, cluster and f";{cluster}")
        ]
        self._refresh_plans(rows)
        self._ruled_out = [row.name for row in rows if not self.options.allows(row)]
        rules = self._rules(rows)
        nodes = [self._node(row, rules) for row in rows if self.options.allows(row)]
        return ClusterView(nodes, [row.job for row in self.job_rows], rules, self._gantt(nodes))

    def _gantt(self, nodes: list[Node]) -> list[NormalJob] | None:
        # PrivateData hides other users' jobs without any error, and half a chart would mislead.
        if not self.reads_gantt or "jobs" in self._config.get("PrivateData", "").split(","):
            return None
        fields = f"--format={replies.GANTT_FIELDS}"
        (reply,) = self.client.try_all(
            self.client.command("squeue", "--noheader", "--all", "--states=R,PD", "--sort=-p,i", fields)
        )
        names = {node.name for node in nodes}
        return replies.parse_gantt(reply.text, names, time.time()) if reply.exit_code == 0 else None

    def _list_jobs(self, cluster: str = "") -> Run:
        fields = f"--Format={replies.JOB_FIELDS}"
        return self.client.command("squeue", "--noheader", "--all", "--me", "--states=all", fields, cluster=cluster)

    def _refresh_config(self) -> None:
        client, now_s = self.client, time.monotonic()
        if now_s - self._config_s <= _CONFIG_KEPT_S:
            return
        commands = [
            client.command("scontrol", "show", "config"),
            *(client.command("scontrol", "--oneliner", "--all", "show", it) for it in ("node", "partition")),
        ]
        *answers, federation = client.try_until_stalled(*commands, client.command("scontrol", "show", "federation"))
        config, nodes, partitions = map(client.text_of, commands, answers)
        own = self.settings.partition.split(",")
        self._config = replies.parse_config(config)
        self._ceilings = replies.parse_ceilings(nodes, partitions, own)
        self._sharing = replies.parse_sharing(self._config, partitions, own)
        if federation.exit_code == 0:
            client.federated_as = self._config.get("ClusterName", "") if "Sibling:" in federation.text else ""
        self._config_s = now_s

    def _refresh_plans(self, rows: list[NodeRow]) -> None:
        client, now_s = self.client, time.monotonic()
        if now_s - self._plans_s > _PLANS_KEPT_S and any(row.idle_cores for row in rows):
            self._plans_s = now_s
            commands = [client.command("scontrol", "--oneliner", "show", "reservation")]
            if any("planned" in row.flags for row in rows):
                commands.append(client.command("squeue", "--noheader", "--all", "--states=PENDING", "--format=%S|%Y"))
            # Hints only: without them Slurm still shortens a bundle to its least time.
            reservations, *plans = client.try_all(*commands)
            self._reserved_from = replies.earliest_by_node(
                [
                    (record.get("StartTime", ""), record.get("Nodes", ""))
                    for record in replies.parse_records(reservations.text, "ReservationName")
                    if record.get("State") == "INACTIVE"
                    and record["ReservationName"] != self.options.given.get("--reservation")
                    and float(record["StartTime"] if record.get("StartTime", "").isdigit() else 0) > time.time()
                ]
            )
            pairs = [line.strip().partition("|")[::2] for reply in plans for line in reply.text.splitlines()]
            self._planned_from = replies.earliest_by_node(pairs)

    def _rules(self, rows: list[NodeRow]) -> ClusterRules:
        limits_s = [
            max((row.max_time_s or math.inf) for row in rows),
            self.options.time_s or math.inf,
            self.settings.max_time_s or math.inf,
        ]
        is_linear = "linear" in self._config.get("SelectType", "")
        return ClusterRules(
            max_time_s=min(limits_s) if min(limits_s) < math.inf else None,
            memory_per_core_bytes=self._sharing.default_core_bytes,
            whole_nodes=self.options.has("--exclusive") or is_linear or self._sharing.is_exclusive,
        )

    def _node(self, row: NodeRow, rules: ClusterRules) -> Node:
        also = {"reserved"} if self.options.has("--reservation") else set()
        is_usable = row.is_usable(also=also | ({"powered_down"} if self.settings.wake_nodes else set()))
        due = [self._reserved_from.get(row.name, math.inf)]
        if "planned" in row.flags:
            # Where others' jobs are hidden, nobody can tell for how long it stays free.
            due.append(self._planned_from.get(row.name, 0.0) - _PLAN_ERROR_S)
        if rules.whole_nodes and row.idle_cores < row.cores:
            is_usable = False
        most_cores, most_bytes = self._ceilings.get(row.name, (row.cores, row.memory_bytes))
        idle_cores, free_bytes = min(row.idle_cores, most_cores), max(0, most_bytes - row.allocated_bytes)
        if core_bytes := self._sharing.most_core_bytes:
            most_bytes, free_bytes = min(most_bytes, core_bytes * most_cores), min(free_bytes, core_bytes * idle_cores)
        gpus = replies.count_gpus(row.gres, self.settings.gpu_type)
        is_memory_scheduled = "MEMORY" in self._config.get("SelectTypeParameters", "").upper()
        return Node(
            name=row.name,
            cores=min(row.cores, most_cores),
            idle_cores=idle_cores if is_usable else 0,
            # A node whose memory was never configured claims one megabyte.
            memory_bytes=most_bytes if row.memory_bytes > MEBIBYTE else None,
            free_memory_bytes=free_bytes if is_memory_scheduled else None,
            gpus=gpus,
            idle_gpus=max(0, gpus - replies.count_gpus(row.gres_used, self.settings.gpu_type)),
            free_for_s=max(0.0, min(due) - time.time()) if min(due) < math.inf else None,
            is_asleep=row.is_asleep,
        )

    def _target(self) -> list[str]:
        settings = self.settings
        named = {"partition": settings.partition, "qos": settings.qos, "account": settings.account}
        return [f"--{name}={value}" for name, value in named.items() if value]

    def _sbatch_arguments(self, launch: Launch) -> list[str]:
        request, options = launch.request, self.options
        arguments = [f"--job-name={launch.tag}", *self._target(), "--nodes=1", "--ntasks=1"]
        arguments += [f"--cpus-per-task={request.cores}", "--no-requeue", "--export=ALL", "--chdir=/"]
        arguments += [f"--output={_literal(launch.log)}", "--open-mode=append"]
        if request.time_s is not None and not options.has("--time"):
            arguments.append(f"--time={math.ceil(request.time_s / 60)}")
            if request.min_time_s is not None and request.min_time_s < request.time_s:
                arguments.append(f"--time-min={math.ceil(request.min_time_s / 60)}")
        if request.memory_bytes and not options.has("--mem", "--mem-per-cpu", "--mem-per-gpu"):
            arguments.append(f"--mem={math.ceil(request.memory_bytes / MEBIBYTE)}M")
        if request.gpus and not options.has("--gpus", "--gpus-per-node"):
            gres = ":".join(filter(None, ("gpu", self.settings.gpu_type, str(request.gpus))))
            arguments.append(f"--gres={gres}")
        if request.node is not None:
            arguments.append(f"--nodelist={request.node}")
        return [*arguments, *options.passed_on]

    def _exclusion(self, avoid: Sequence[str] = ()) -> str:
        """A line of the script, since the nodes of a large cluster would not fit in one argument."""
        names = sorted({*avoid, *self._ruled_out})
        return f"#SBATCH --exclude={','.join(names)}\n" if names else ""

    def _script(self, launch: Launch) -> str:
        srun = f"srun --quiet --nodes=1 --ntasks=1 --cpus-per-task={launch.request.cores} --mpi=none --export=ALL "
        return _SCRIPT.format(
            exclude="" if launch.request.node else self._exclusion(launch.request.avoid),
            find_python=lines_that_find_python(self.settings),
            srun=srun if self.settings.srun else "",
            runner=shlex.quote(launch.runner),
            settings=shlex.quote(launch.runner_argument()),
        )

    def job_script(self, launch: Launch) -> str:
        first_line, _, rest = self._script(launch).partition("\n")
        return f"{first_line}\n# sbatch {shlex.join(self._sbatch_arguments(launch))}\n{rest}"

    def start(self, launch: Launch) -> Submission:
        return self.start_all([launch])[0]

    def start_all(self, launches: Sequence[Launch]) -> list[Submission]:
        commands = [self._sbatch(launch) for launch in launches]
        return [
            self._submission(launch.tag, command, reply, is_pinned=launch.request.node is not None)
            for launch, command, reply in zip(launches, commands, self.client.try_until_stalled(*commands), strict=True)
        ]

    def options_for_nodes(self, nodes: Sequence[str]) -> list[str]:
        return [f"--nodelist={','.join(nodes)}"]

    def backfill_period_s(self) -> float | None:
        given = re.search(r"\bbf_interval=([1-9]\d{0,8})", self._config.get("SchedulerParameters", ""))
        return float(given[1]) if given else None

    def start_normal(self, launch: NormalLaunch) -> Submission:
        arguments = [f"--job-name={launch.tag}", *self._target(), f"--ntasks={launch.cores}", "--no-requeue"]
        arguments += [f"--time={math.ceil(launch.time_s / 60)}", "--export=ALL", "--chdir=/", "--output=/dev/null"]
        # Where memory is scheduled and has no default, a job that asks for none takes a whole node's.
        is_memory_scheduled = "MEMORY" in self._config.get("SelectTypeParameters", "").upper()
        if launch.is_light and is_memory_scheduled and not self.options.has("--mem", "--mem-per-cpu"):
            arguments.append(f"--mem-per-cpu={_LIGHT_MEMORY}")
        script = os.fsencode(f"#!/bin/sh\n{self._exclusion()}exec /bin/sh {shlex.quote(launch.script)}\n")
        sbatch = self.client.command("sbatch", "--parsable", *arguments, *self.options.passed_on, stdin=script)
        return self._submission(launch.tag, sbatch, *self.client.try_all(sbatch))

    def _sbatch(self, launch: Launch) -> Run:
        script = self._script(launch).encode("utf-8", "surrogateescape")
        return self.client.command("sbatch", "--parsable", *self._sbatch_arguments(launch), stdin=script)

    def _submission(self, tag: str, command: Run, reply: Reply, *, is_pinned: bool = False) -> Submission:
        job_id = replies.parse_job_id(reply.text)
        if job_id is not None and reply.exit_code == 0:
            is_expected = job_id.partition(";")[2] in (
                "",
                self.options.given.get("--clusters"),
                self._config.get("ClusterName"),
            )
            return Submission(tag, job_id.partition(";")[0] if is_expected else job_id)
        return Submission(
            tag,
            error=complaint(command, reply) if reply.exit_code != 0 else "sbatch printed no job id",
            is_refused=reply.is_missing or reply.was_skipped or replies.is_refusal(reply.stderr),
            is_node_at_fault=is_pinned and bool(_NODE_REFUSALS.search(reply.stderr)),
        )

    def cancel(self, jobs: Sequence[TaggedJob]) -> None:
        ids_by_cluster: dict[str, list[str]] = defaultdict(list)
        for job in jobs:
            job_id, _, cluster = job.id.partition(";")
            ids_by_cluster[cluster].append(job_id)
        self.client.try_all(
            *(
                self.client.command("scancel", "--quiet", *ids, cluster=cluster)
                for cluster, ids in ids_by_cluster.items()
            )
        )

    def fate_in_log(self, log: str) -> Fate | None:
        return Fate.OUT_OF_MEMORY if _OUT_OF_MEMORY.search(log) else None

    def discover(self) -> dict[str, object]:
        return site.discover(self.client, self.settings, self.options)

    def inspect(self) -> list[Finding]:
        return site.inspect(self.client, self.settings)

    def landing(self, tag: str) -> Finding | None:
        row = next((row for row in self.job_rows if row.job.tag == tag), None)
        return None if row is None else site.check_landing(self.settings, row.partition, row.qos)

    def _driver_jobs(self, name: str) -> list[TaggedJob]:
        jobs = [row.job for row in replies.parse_jobs(*self.client.ask(self._list_jobs()))]
        return [job for job in jobs if job.tag == name and job.state in (JobState.WAITING, JobState.RUNNING)]

    def keep_driver_job(self, name: str, command: Sequence[str], log: str, *, own_id: str | None) -> None:
        if any(job.id != own_id for job in self._driver_jobs(name)):
            return
        settings = self.settings
        # In the harvested partition, the driver would be the first to go and the last to come back.
        target = [f"--partition={settings.driver_partition}"] if settings.driver_partition else []
        is_memory_scheduled = "MEMORY" in site.read_config(self.client).get("SelectTypeParameters", "").upper()
        sbatch = self.client.command(
            "sbatch",
            *("--parsable", f"--job-name={name}", "--dependency=singleton", "--nodes=1", "--ntasks=1", "--no-requeue"),
            *(f"--time={math.ceil(settings.driver_time_s / 60)}", "--chdir=/", "--export=ALL", "--open-mode=append"),
            *([f"--mem={_DRIVER_MEMORY}"] if is_memory_scheduled else []),
            f"--output={_literal(log)}",
            *target,
            *settings.driver_options,
            stdin=os.fsencode(f"#!/bin/sh\nexec {shlex.join(command)}\n"),
        )
        (reply,) = self.client.try_all(sbatch)
        if reply.exit_code != 0:
            raise ClusterUnavailable(
                f"the driver's job was not accepted ({complaint(sbatch, reply)}); {DRIVER_JOB_REMEDY}"
            )

    def dismiss_driver_job(self, name: str) -> None:
        self.cancel([job for job in self._driver_jobs(name) if job.state is JobState.WAITING])


def _literal(path: str) -> str:
    """Slurm would read `%` in a file name as a pattern."""
    return path.replace("%", "%%")
