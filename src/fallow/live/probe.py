"""Try the whole path on a cluster: one small job, whose runner must read an order and write a receipt."""

import base64
import contextlib
import time
from collections.abc import Callable

from fallow.clusters.base import Finding, KnownJob, Launch, Scheduler
from fallow.clusters.exchange import Read, Remove, Write
from fallow.live.manner import bundles_folder, manner_of, runner_settings
from fallow.model.cluster import ClusterUnavailable, JobState, TaggedJob
from fallow.model.harvest import BundleRequest
from fallow.model.settings import Site
from fallow.model.units import format_duration
from fallow.runner import records
from fallow.runner.mailbox import bundle_folder
from fallow.runner.records import Record
from fallow.store import files
from fallow.store.home import Home

_CAMPAIGN: Record = {
    "k": "campaign",
    "id": "check",
    "revision": 0,
    "name": "check",
    "script": None,
    "shell": "/bin/sh",
    "folder": "/",
    "captured": {"PATH": "/usr/bin:/bin"},
    "env": {},
    "setup": "",
    "umask": 0o077,
    "cores": 1,
    "gpus": 0,
    "time_s": 30,
    "max_output_bytes": 300,
    "skip_existing": False,
    "redirects_stdout": False,
}
_TASK = 'echo x >"$TMPDIR/x" && dirname "$(dirname "$TMPDIR")"'
_MEMORY_BYTES = 200 << 20


def try_a_job(home: Home, scheduler: Scheduler, site: Site, wait_s: float, say: Callable[[str], None]) -> list[Finding]:
    manner = manner_of(home, scheduler, site, None)
    # No driver takes this tag for one of its own.
    tag = home.tag_prefix(f"check/{scheduler.settings.name}") + files.unique_name()
    folder = bundle_folder(manner.folder, tag)
    view = scheduler.poll([])
    asleep = () if scheduler.settings.wake_nodes else tuple(node.name for node in view.nodes if node.is_asleep)
    has_memory = any(node.free_memory_bytes is not None for node in view.nodes)
    time_s = 60.0 if view.rules.has_time_limits else None
    request = BundleRequest(1, time_s, memory_bytes=_MEMORY_BYTES * has_memory, avoid=asleep)
    launch = Launch(tag, request, manner.folder, {**runner_settings(scheduler, manner, site), "linger_s": 0.2})
    orders = [
        records.header("orders"),
        _CAMPAIGN,
        {"k": "run", "campaign": "check", "orders": [[1, 1, [_TASK], 0, 0, [], []]]},
    ]
    jobs: list[TaggedJob] = []
    try:
        writes = [*launch.preparations(), Write(f"{folder}/orders.1", 0, b"".join(map(records.encode, orders)))]
        if error := next((reply.error for reply in scheduler.exchange.perform(writes) if reply.error), ""):
            return [Finding("problem", "folder", f"{error}; choose another with --set folder=PATH")]
        submission = scheduler.start(launch)
        if submission.is_refused or (submission.job_id and submission.error):
            return [Finding("problem", "submission", submission.error)]
        say(f"Submitted a test job; waiting up to {format_duration(wait_s)} for it to run.")
        started_s = time.monotonic()
        pause_s = 0.5 if scheduler.is_batch else 0.05
        while True:
            time.sleep(max(pause_s, site.min_poll_period_s * scheduler.is_batch))
            pause_s = min(1.5 * pause_s, 15.0)
            jobs = [job for job in scheduler.poll([KnownJob(tag, submission.job_id)]).jobs if job.tag == tag]
            is_over = all(job.state is JobState.ENDED for job in jobs)
            receipts, log = scheduler.exchange.perform([Read(f"{folder}/receipts.0"), Read(launch.log, -1000)])
            by_kind = {receipt["k"]: receipt for receipt in records.decode_all(receipts.data)[0]}
            is_settled = "bye" in by_kind or not manner.settle_s or bool(log.data)
            if (is_over and is_settled) or time.monotonic() - started_s > wait_s:
                break
        if not is_over and not by_kind:
            reason = next((f" ({job.reason})" for job in jobs if job.reason), "")
            return [
                Finding("problem", "test job", f"it did not start in time{reason}; try again with a longer --timeout")
            ]
        findings = [
            scheduler.landing(tag),
            *_judge(by_kind, log.text.strip() or submission.error, *bundles_folder(home, scheduler)),
        ]
        return [finding for finding in findings if finding is not None]
    finally:
        with contextlib.suppress(ClusterUnavailable):
            scheduler.cancel(
                [job for job in scheduler.poll([]).jobs if job.tag == tag and job.state is not JobState.ENDED]
            )
        scheduler.exchange.perform([Remove(folder)])


def _judge(by_kind: dict[str, Record], log: str, folder: str, file_system: str) -> list[Finding]:
    if "hello" not in by_kind:
        if "no Python" in log:
            return [Finding("problem", "python", log.splitlines()[-1].removeprefix("fallow: "))]
        cause = (
            f"the job said: {log[-300:]}" if log else "it left no word, so the nodes cannot see or write that folder"
        )
        return [Finding("problem", "folder", f"no runner wrote to {folder}: {cause}; try --set folder=PATH")]
    hello, end = by_kind["hello"], by_kind.get("end")
    findings = [
        Finding("ok", "folder", f"node {hello['node']} reads and writes {folder} ({file_system})"),
        Finding("ok", "python", f"the node has Python {hello['python']}"),
    ]
    if end is None:
        return [*findings, Finding("problem", "test task", "the runner left without running it; try again")]
    if end["outcome"] != "done":
        cause = end["cause"] or end["stderr_tail"].strip() or end["outcome"]
        return [*findings, Finding("problem", "test task", f"{cause}; another --set scratch=PATH may help")]
    scratch = base64.b64decode(end["stdout"]["inline"]).decode("utf-8", "replace").strip()
    return [*findings, Finding("ok", "test task", f"it ran, with its temporary folder in {scratch}")]
