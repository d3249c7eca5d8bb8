"""What an OAR site shows of itself. Its configuration file is not for users to read, so that is less than Slurm's."""

import os
import re

from fallow.clusters.base import Finding
from fallow.clusters.oar.client import Client
from fallow.clusters.oar.nodes import Layout
from fallow.clusters.oar.options import OarsubOptions
from fallow.clusters.oar.replies import Job
from fallow.clusters.oar.survey import Survey
from fallow.model.errors import InputError
from fallow.model.settings import ClusterSettings
from fallow.model.units import counted

# As shipped, the scheduler looks at only so many of a user's jobs in a pass, and may not make another for a minute.
_JOBS_PER_PASS = 30


def why_no_resources(survey: Survey, options: OarsubOptions) -> str:
    if options.where and not survey.matching:
        # oarnodes answers alike to both.
        return f"no resource matches {options.where}, or that is not valid SQL"
    return "no resource takes best-effort jobs" + (f" and matches {options.where}" if options.where else "")


def discover(client: Client, settings: ClusterSettings, survey: Survey, options: OarsubOptions) -> dict[str, object]:
    if settings.qos:
        raise InputError("OAR has no QOS", "choose a queue with --queue, or a job type with --oarsub='-t TYPE'")
    if not Layout(survey, options).resources:
        remedy = "see the properties in `oarnodes`, or name a normal --queue and give --allow-non-preemptible"
        raise InputError(why_no_resources(survey, options), remedy)
    # OAR would refuse each job, and the campaign would wait for ever.
    known = {"resource_id", *(name for resource in survey.resources for name in resource.fields)}
    if unknown := next((name for name, _ in options.levels if name not in known), None):
        cause = f"{options.resources} cannot be had on {settings.name}, whose resources have no property {unknown!r}"
        raise InputError(cause, "see their properties in `oarnodes`")
    (oarsub,) = client.try_all(client.command("sh", "-c", "command -v oarsub"))
    # The driver may run from cron, with a short PATH.
    found: dict[str, object] = {"commands": settings.commands or os.path.dirname(oarsub.text.strip())}
    if settings.max_waiting_jobs == ClusterSettings(name="", kind="").max_waiting_jobs:
        found["max_waiting_jobs"] = _JOBS_PER_PASS
    return {key: value for key, value in found.items() if value}


def inspect(
    client: Client, settings: ClusterSettings, survey: Survey, options: OarsubOptions, notice_s: float
) -> list[Finding]:
    (reply,) = client.try_all(client.command("oarstat", "-V"))
    version = "".join(re.findall(r"OAR version *: *(\S+)", reply.text)[:1])
    text = f"the database of OAR {version} answers; only a job can show that its server does"
    findings = [Finding("ok", "scheduler", text)]
    if version.startswith("3"):
        text = "OAR 3 shows no predicted starts, so a bundle may be too long for its hole and have to wait"
        findings.append(Finding("note", "gantt", text))
    nodes = Layout(survey, options).nodes(0.0, wakes_nodes=False)
    if not nodes:
        return [*findings, Finding("problem", "resources", why_no_resources(survey, options))]
    cores, idle, gpus = (sum(getattr(node, name) for node in nodes) for name in ("cores", "idle_cores", "gpus"))
    text = f"{counted(len(nodes), 'node')}, {counted(cores, 'core')} ({idle:,} idle), {counted(gpus, 'GPU')}"
    findings.append(Finding("ok", "resources", text))
    if not all(node.memory_bytes for node in nodes):
        text = "not every node has a memnode or mem property, so --memory cannot limit the tasks on a node"
        findings.append(Finding("note", "memory", text))
    if asleep := sum(node.is_asleep for node in nodes):
        text = f"{counted(asleep, 'node')} on standby, which bundles {'wake' if settings.wake_nodes else 'never wake'}"
        findings.append(Finding("warning" if settings.wake_nodes else "ok", "standby", text))
    if not options.is_best_effort:
        text = f"jobs in queue {options.queue} are never preempted: others wait for fallow's bundles"
        return [*findings, Finding("warning", "preemption", text)]
    return [
        *findings,
        Finding("ok", "preemption", "bundles are best-effort jobs, which any normal job has killed when it needs to"),
        Finding("ok", "grace time", f"bundles ask for {notice_s:g}s of notice, and leave at the first signal"),
    ]


def check_landing(job: Job, options: OarsubOptions) -> Finding:
    """An admission rule may move a job to where it is no longer preemptible."""
    if options.is_best_effort and not job.is_best_effort:
        return Finding("problem", "landing", f"the test job landed in queue {job.queue}, and is not best-effort")
    return Finding("ok", "landing", f"the test job landed in queue {job.queue}")
