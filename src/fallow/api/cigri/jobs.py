"""Tasks as CiGri shows them. To it, a job is a task's attempt; here it is the last one."""

import contextlib
import itertools

from fallow.api.campaigns import results, steering
from fallow.api.campaigns.snapshot import Snapshot
from fallow.api.cigri.shapes import (
    Document,
    accepted,
    campaign_and_task,
    cluster_numbers,
    date,
    job_number,
    links,
    spec_of,
)
from fallow.model.errors import InputError, UnknownName
from fallow.model.status import TaskStatus
from fallow.runner.records import Record
from fallow.store.task_list import TaskList

_STATES = {"done": "terminated", "failed": "event"}


def listed(number: int, limit: int = 100, offset: int = 0, *, only_finished: bool = False, base: str = "") -> Document:
    spec, path = spec_of(number), f"/campaigns/{number}/jobs{'/finished' * only_finished}"
    rows_path = f"{base}/campaigns/{number}/jobs"
    with contextlib.closing(Snapshot(spec.name)) as snapshot:
        rows = TaskList(snapshot.folder, snapshot.spec.parts)
        total = sum(1 for _ in snapshot.ids("done")) if only_finished else snapshot.spec.total
        ids = itertools.islice(snapshot.ids("done"), min(offset, total), None) if only_finished else None
        page = itertools.islice(ids or snapshot.ids(first=offset + 1), min(limit, total))
        items = [_item(number, *pair, rows, rows_path) for pair in snapshot.look_up(page)]
    more = {"next": f"{path}?limit={limit}&offset={offset + limit}"} if offset + limit < total else {}
    pages = links(base, self=f"{path}?limit={limit}&offset={offset}", parent=f"/campaigns/{number}", **more)
    return {"items": items, "total": total, "offset": offset, "links": pages}


def task(number: int, task_id: int, *, base: str = "") -> Document:
    with contextlib.closing(Snapshot(spec_of(number).name)) as snapshot:
        status, attempt = snapshot.one(task_id)
        rows = TaskList(snapshot.folder, snapshot.spec.parts)
        item = _item(number, status, attempt, rows, f"{base}/campaigns/{number}/jobs")
    last = [_job(number, status, attempt, item["parameters"])] if attempt else []
    return item | {"execution": last, "links": links(base, self=f"/campaigns/{number}/jobs/{task_id}")}


def job(job_id: int) -> Document:
    number, task_id = campaign_and_task(job_id)
    try:
        executions: list[Document] = task(number, task_id)["execution"]
    except UnknownName:
        executions = []
    if not executions:
        raise UnknownName(f"there is no job {job_id}", "`gridstat -f CAMPAIGN` lists those of a campaign")
    return executions[0]


def scheduler_view(job_id: int) -> Document:
    """Of the scheduler's job that held the task, among others."""
    found = job(job_id)
    return {"id": found["remote_id"], "cluster": found["clustername"], "assigned_network_address": [found["node_name"]]}


def output(job_id: int, *, stderr: bool = False, most_bytes: int = 10_000_000) -> Document:
    found, data = job(job_id), bytearray()
    for chunk in results.logs(spec_of(found["campaign_id"]).name, found["param_id"], stderr=stderr):
        data += chunk
        if len(data) >= most_bytes:
            break
    return {"output": data[:most_bytes].decode("utf-8", "replace")}


def kill(job_id: int) -> Document:
    found = job(job_id)
    if found["state"] != "running":
        raise InputError(f"job {job_id} is not running", "only a running job can be killed")
    steering.kill_task(spec_of(found["campaign_id"]).name, found["param_id"])
    return accepted(f"Job {job_id} cancelled")


def _item(number: int, status: TaskStatus, attempt: Record, rows: TaskList, path: str) -> Document:
    line = rows.row(status.id)[0]
    return {
        "id": status.id,
        "name": line.split(None, 1)[0],
        "parameters": line,
        "cluster": status.cluster,
        "cigri_job_id": job_number(number, status.id) if attempt else None,
        "remote_id": attempt.get("job"),
        "state": _STATES.get(status.state, status.state),
        "href": f"{path}/{status.id}",
    }


def _job(number: int, status: TaskStatus, attempt: Record, line: str) -> Document:
    started = attempt.get("started")
    return {
        "id": job_number(number, status.id),
        "campaign_id": number,
        "param_id": status.id,
        "param": line,
        "cluster_id": cluster_numbers().get(status.cluster or ""),
        "clustername": status.cluster,
        "state": {"waiting": "to_launch", "cancelled": "event"}.get(status.state)
        or _STATES.get(status.state, status.state),
        "remote_id": attempt.get("job"),
        "node_name": status.node,
        "return_code": status.exit_code,
        "attempts": status.attempts,
        "start_time": started and date(started),
        "stop_time": started and date(started + (status.run_s or 0.0)),
    }
