"""Two weeks of an invented Slurm cluster, as sacct, sinfo and sacctmgr would print them."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from heapq import heappop, heappush
from random import Random

from fallow.formats.slurm.sacct import COLUMNS
from fallow.formats.slurm.values import clock_text
from fallow.sim.generator import stream

_DAY_S = 86400
_DUMP_S = 14 * _DAY_S
_FIRST_DAY = datetime(2025, 1, 6)
_NODE_CORES = 32
_LIMITS_S = (1800, 3600, 4 * 3600, 12 * 3600, _DAY_S, 2 * _DAY_S)
_PEAK_SUBMISSIONS_PER_S = 1 / 230
# A job that has waited this long stops later ones of its partition from passing it.
_PATIENCE_S = 4 * 3600
# The node, and the days on which it is drained and comes back.
_DRAINS = (("cpu07", 2.4, 4.5), ("gpu02", 8.3, 9.6), ("cpu19", 11.5, math.inf))


@dataclass
class _Node:
    name: str
    partition: str
    # Free cores, GiB and GPUs.
    room: list[int]


@dataclass
class _Job:
    id: str
    user: str
    partition: str
    submit_s: int
    run_s: int
    limit_s: int
    node_count: int
    # Cores, GiB and GPUs on each node.
    needs: tuple[int, int, int]
    state: str
    start_s: int | None = None
    nodes: list[_Node] = field(default_factory=list)


def example_site_files() -> dict[str, str]:
    """By file name. They are the same on every call."""
    kinds = (("cpu", 32, 128, 0), ("bigmem", 3, 1024, 0), ("gpu", 5, 256, 4))
    nodes = [
        _Node(f"{partition}{number:02}", partition, [_NODE_CORES, memory_gib, gpus])
        for partition, count, memory_gib, gpus in kinds
        for number in range(1, count + 1)
    ]
    sinfo = ["NODELIST|PARTITION|CPUS|MEMORY|GRES"] + [
        f"{node.name}|{node.partition}{'*' * (node.partition == 'cpu')}|{node.room[0]}|{node.room[1] * 1024}|"
        + (f"gpu:a100:{node.room[2]}(S:0-1)" if node.room[2] else "(null)")
        for node in nodes
    ]
    events = ["NodeName|TimeStart|TimeEnd|State|Reason"] + [
        f"{name}|{_stamp(first * _DAY_S)}|{_stamp(last * _DAY_S)}|DRAIN|memory errors" for name, first, last in _DRAINS
    ]
    jobs = list(_submissions(stream(1, "example site")))
    _schedule(jobs, nodes)
    sacct = [COLUMNS.replace(",", "|")]
    sacct += [line for job in jobs for line in _sacct_lines(job)]
    files = {"site.sacct": sacct, "site.sinfo": sinfo, "site.events": events}
    return {name: "\n".join(lines) + "\n" for name, lines in files.items()}


def _submissions(random: Random) -> Iterator[_Job]:
    clock_s, number = 0.0, 410_000
    while (clock_s := clock_s + random.expovariate(_PEAK_SUBMISSIONS_PER_S)) < _DUMP_S:
        day, hour = divmod(clock_s / 3600, 24)
        if random.random() > (1 if 8 <= hour < 19 else 0.25) * (1 if day % 7 < 5 else 0.35):
            continue
        number += 1
        partition = random.choices(("cpu", "bigmem", "gpu"), (80, 5, 15))[0]
        cores, node_count, gpus = random.choice((1, 2, 4, 8, 8, 16, 32)), 1, 0
        memory_gib = min(128, cores * random.choice((2, 4, 4, 16)))
        if partition == "gpu":
            gpus = random.choice((1, 1, 1, 2, 4))
            cores, memory_gib = 6 * gpus, 64 * gpus
        elif partition == "bigmem":
            memory_gib = random.choice((256, 512, 1024))
        elif random.random() < 0.1:
            cores, memory_gib, node_count = _NODE_CORES, 120, random.choice((2, 2, 4, 8))
        typical_s, user = random.lognormvariate(math.log(5400), 1.3), f"user{random.randint(1, 40):02}"
        limit_s = next((limit for limit in _LIMITS_S if limit > typical_s * random.uniform(1, 4)), _LIMITS_S[-1])
        is_array = partition == "cpu" and cores <= 4 and random.random() < 0.08
        for job_id in [f"{number}_{n}" for n in range(random.randint(5, 60))] if is_array else [str(number)]:
            state = random.choices(("COMPLETED", "FAILED", "CANCELLED by 1000"), (90, 7, 3))[0]
            run_s = math.ceil(typical_s * (random.uniform(0.8, 1.2) if state == "COMPLETED" else random.random() ** 3))
            state, run_s = ("TIMEOUT", limit_s) if run_s >= limit_s else (state, run_s)
            needs = (cores, memory_gib, gpus)
            yield _Job(job_id, user, partition, int(clock_s), run_s, limit_s, node_count, needs, state)


def _schedule(jobs: list[_Job], nodes: list[_Node]) -> None:
    """First fit by node, once every two minutes."""
    waiting: list[_Job] = []
    ends: list[tuple[int, str, _Job]] = []
    unsubmitted = jobs[::-1]
    for now_s in range(0, _DUMP_S, 120):
        while ends and ends[0][0] <= now_s:
            _occupy(heappop(ends)[2], -1)
        while unsubmitted and unsubmitted[-1].submit_s <= now_s:
            waiting.append(unsubmitted.pop())
        drained = {name for name, first, last in _DRAINS if first * _DAY_S <= now_s < last * _DAY_S}
        usable = [node for node in nodes if node.room[0] and node.room[1] and node.name not in drained]
        for job in waiting:
            cores, memory_gib, gpus = job.needs
            fitting = [
                node
                for node in usable
                if node.partition == job.partition
                and node.room[0] >= cores
                and node.room[1] >= memory_gib
                and node.room[2] >= gpus
            ]
            if len(fitting) >= job.node_count:
                job.start_s, job.nodes = now_s, fitting[: job.node_count]
                _occupy(job, 1)
                heappush(ends, (now_s + job.run_s, job.id, job))
            elif now_s - job.submit_s > _PATIENCE_S:
                usable = [node for node in usable if node.partition != job.partition]
        waiting = [job for job in waiting if job.start_s is None]


def _occupy(job: _Job, sign: int) -> None:
    for node in job.nodes:
        node.room = [free - sign * need for free, need in zip(node.room, job.needs, strict=True)]


def _sacct_lines(job: _Job) -> Iterator[str]:
    cores, memory_gib, gpus = (need * job.node_count for need in job.needs)
    who, submit, limit = f"{job.id}|{job.user}|{job.partition}", _stamp(job.submit_s), clock_text(job.limit_s)
    if job.start_s is None:
        yield f"{who}|PENDING|{submit}|Unknown|Unknown|00:00:00|{limit}|{cores}||None assigned"
        return
    end_s = job.start_s + job.run_s
    state = job.state if end_s <= _DUMP_S else "RUNNING"
    times = f"{_stamp(job.start_s)}|{_stamp(end_s)}|{clock_text(min(end_s, _DUMP_S) - job.start_s)}"
    tres = f"cpu={cores}," + f"gres/gpu={gpus}," * bool(gpus) + f"mem={memory_gib}G,node={job.node_count}"
    numbers = ",".join(node.name.removeprefix(job.partition) for node in job.nodes)
    node_list = f"{job.partition}[{numbers}]" if job.node_count > 1 else job.nodes[0].name
    yield f"{who}|{state}|{submit}|{times}|{limit}|{cores}|{tres}|{node_list}"
    yield f"{job.id}.batch|||{state.split()[0]}|{_stamp(job.start_s)}|{times}||{job.needs[0]}||{job.nodes[0].name}"


def _stamp(time_s: float) -> str:
    return (_FIRST_DAY + timedelta(seconds=round(time_s))).isoformat() if time_s <= _DUMP_S else "Unknown"
