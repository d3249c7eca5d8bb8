"""Which of a log's jobs were preemptible."""

import os
import re
from collections import Counter
from collections.abc import Collection, Sequence

from fallow.formats.slurm.table import read_slurm_table
from fallow.formats.text import display_name, numbered_lines
from fallow.model.errors import InputError, unknown_name
from fallow.model.jobs import LoggedJob

_TELLING_NAME = re.compile(r"(?<!non)(?<!no)(?<!non[-_])(?<!no[-_])preempt|scaveng|best.?effort|requeue|killable", re.I)


def find_preemptible(
    path: str | None, columns: Sequence[str], jobs: Sequence[LoggedJob], names: Collection[str]
) -> tuple[set[str], list[str]]:
    """The ids of the preemptible jobs, and in words which they are.

    They are those of the partitions, queues and QOS in `names`. With no names, they are those of each that is named
    like one, or in which Slurm preempted a job.
    """
    qos_by_id, preempted = _slurm_marks(path, columns)
    kinds = {job.id: (job.partition, qos_by_id.get(job.id, "")) for job in jobs}
    known = {name for kind in kinds.values() for name in kind if name}
    for name in set(names) - known - {"none"}:
        raise unknown_name("partition or QOS", name, known, "" if known else "the log names none").at("--preemptible")
    chosen = known.intersection(names) if names else set(filter(_TELLING_NAME.search, known))
    ids = {job_id for job_id, kind in kinds.items() if chosen.intersection(kind)}
    described = sorted(chosen)
    if names:
        return ids, described
    core_s: Counter[tuple[str, str]] = Counter()
    for job in jobs:
        core_s[kinds[job.id]] += round(job.cores * job.run_s)
    preempted = (preempted & kinds.keys()) - ids
    # Where most of the work is of that kind, something that the log does not show set the victims apart.
    hit = {kind for kind in map(kinds.__getitem__, preempted) if any(kind) and 2 * core_s[kind] < core_s.total()}
    ids |= {job_id for job_id, kind in kinds.items() if kind in hit}
    described += sorted(" with QOS ".join(filter(None, kind)) for kind in hit)
    return ids | preempted, described + ["the jobs that ended PREEMPTED"] * bool(preempted - ids)


def _slurm_marks(path: str | None, columns: Sequence[str]) -> tuple[dict[str, str], set[str]]:
    """Each job's QOS, and the jobs that were preempted. Other formats, and pipes, give nothing."""
    qos_by_id: dict[str, str] = {}
    preempted: set[str] = set()
    if path is None or not os.path.isfile(path):
        return qos_by_id, preempted
    lines = numbered_lines(path, undecodable_remedy=None)
    try:
        table = read_slurm_table(lines, display_name(path), ("jobid", "jobidraw", "submit"), columns)
        for _, row in table.rows() if table else ():
            job_id = row.get("jobid") or row.get("jobidraw", "")
            if row.get("qos"):
                qos_by_id[job_id] = row["qos"]
            if row.get("state", "").upper().startswith("PREEMPT"):
                preempted.add(job_id)
    except InputError:
        # The workload's own reader has accepted the file, so it is in another format.
        return {}, set()
    return qos_by_id, preempted
