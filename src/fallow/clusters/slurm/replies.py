"""Read what Slurm's commands print. Lines that are not rows, such as a wrapper's warnings, are passed over."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from fallow.clusters.batch import BUNDLE_TAG, TAG
from fallow.model.cluster import ClusterUnavailable, Fate, JobState, NormalJob, TaggedJob
from fallow.model.errors import InputError
from fallow.model.hostlist import expand_hostlist
from fallow.runner.keeper import clock_to_seconds

MEBIBYTE = 1 << 20

# With a suffix and no width, a field is neither padded nor cut.
NODE_FIELDS = (
    "NodeList:|,CPUsState:|,StateComplete:|,Memory:|,AllocMem:|,Gres:|,GresUsed:|,Time:|,Available:|,Features:|"
)
JOB_FIELDS = "Name:|,JobID:|,State:|,NodeList:|,PreemptTime:|,Partition:|,QOS:|,Reason:|"

GANTT_FIELDS = "%A|%u|%C|%T|%S|%l|%N|%Y|%j"

_NODE_ROW = re.compile(
    r"([^\s|]+)\|\d+/(\d+)/\d+/(\d+)\|([^|]*)\|(\d+)\+?\|(\d*)[^|]*\|([^|]*)\|([^|]*)\|([^|]*)\|([^|]*)\|([^|]*)\|"
)
_JOB_ROW = re.compile(rf"({TAG})\|(\d+)\|([A-Z_]+)[^|]*\|([^|]*)\|([^|]*)\|([^|]*)\|([^|]*)\|(.*)\|")

_GANTT_ROW = re.compile(r"(\d+)\|([^|]*)\|(\d+)\|(RUNNING|PENDING)\|([^|]*)\|([^|]*)\|([^|]*)\|([^|]*)\|(.*)")

# Errors of the conversation, from slurm_errno.c and the C library. The controller may have taken the job before them.
_LOST_ON_THE_WAY = re.compile(
    r"socket|timed? ?out|zero bytes|message|communicat|connection|protocol|header|would block|file descriptor"
    r"|authentication|unpack|shutting down|broken pipe|interrupted|transport|tls|(?:send|receive|shutdown) failure",
    re.IGNORECASE,
)
_REFUSED_BY_SBATCH = re.compile(r"invalid partition|unrecognized option|violates accounting|MaxSubmit", re.IGNORECASE)

_ASLEEP = {"powered_down", "powering_down", "power_down"}
# Any other word (drain, down, maint, reboot_requested, not_responding, ...) makes a node unusable, whatever its counts.
_HARMLESS = {
    "idle",
    "mixed",
    "allocated",
    "completing",
    "planned",
    "cloud",
    "dynamic",
    "dynamic_norm",
    "dynamic_future",
}

# https://slurm.schedmd.com/job_state_codes.html
_WAITING = {"PENDING", "REQUEUED", "REQUEUE_FED", "REQUEUE_HOLD", "RESV_DEL_HOLD", "SPECIAL_EXIT", "EXPEDITING"}
_FATE_BY_STATE = {
    "COMPLETED": Fate.EXITED,
    "FAILED": Fate.EXITED,
    "LAUNCH_FAILED": Fate.EXITED,
    "CANCELLED": Fate.CANCELLED,
    "DEADLINE": Fate.CANCELLED,
    "REVOKED": Fate.CANCELLED,
    "PREEMPTED": Fate.PREEMPTED,
    "TIMEOUT": Fate.TIME_LIMIT,
    "OUT_OF_MEMORY": Fate.OUT_OF_MEMORY,
    "NODE_FAIL": Fate.NODE_FAILED,
    "BOOT_FAIL": Fate.NODE_FAILED,
}
_STATE_BY_WORD = {
    **dict.fromkeys(_WAITING, JobState.WAITING),
    **dict.fromkeys(_FATE_BY_STATE, JobState.ENDED),
    # A node that boots for the job may take many minutes, in which the runner is rightly silent.
    **dict.fromkeys(("CONFIGURING", "POWER_UP_NODE"), JobState.WAITING),
    **dict.fromkeys(("COMPLETING", "STAGE_OUT"), JobState.ENDING),
    **dict.fromkeys(("SUSPENDED", "STOPPED"), JobState.SUSPENDED),
}


@dataclass(frozen=True)
class NodeRow:
    name: str
    cores: int
    idle_cores: int
    flags: frozenset[str]
    memory_bytes: int
    allocated_bytes: int
    gres: str
    gres_used: str
    max_time_s: float | None
    is_partition_up: bool
    features: frozenset[str]

    @property
    def is_asleep(self) -> bool:
        return bool(self.flags & _ASLEEP)

    def is_usable(self, *, also: set[str]) -> bool:
        return self.is_partition_up and self.flags <= _HARMLESS | also


@dataclass(frozen=True)
class JobRow:
    job: TaggedJob
    partition: str
    qos: str


def parse_nodes(text: str) -> list[NodeRow]:
    """Once each, though a node in several partitions is listed for each."""
    rows: dict[str, NodeRow] = {}
    for match in filter(None, (_NODE_ROW.fullmatch(line.strip()) for line in text.splitlines())):
        name, idle, total, state, memory, allocated, gres, gres_used, time, available, features = match.groups()
        row = NodeRow(
            name=name,
            cores=int(total),
            idle_cores=int(idle),
            flags=frozenset(state.lower().split("+")),
            memory_bytes=int(memory) * MEBIBYTE,
            allocated_bytes=int(allocated or 0) * MEBIBYTE,
            gres=gres,
            gres_used=gres_used,
            max_time_s=clock_to_seconds(time),
            is_partition_up=available.lower() == "up",
            features=frozenset(features.split(",")),
        )
        if name not in rows or row.is_partition_up:
            rows[name] = row
    return list(rows.values())


def count_gpus(gres: str, gpu_type: str = "") -> int:
    """From `gpu:a100:4(S:0-1),gpu:2` or `gpu:(null):1(IDX:0)`."""
    plain = re.sub(r"\([^)]*\)", "", gres)
    entries = (re.fullmatch(r"gpu(?::([^:]*))?:(\d+)", entry) for entry in plain.split(","))
    return sum(int(entry[2]) for entry in entries if entry and gpu_type in ("", entry[1]))


def parse_jobs(text: str, id_suffix: str = "") -> list[JobRow]:
    rows = []
    for line in map(str.strip, text.splitlines()):
        match = _JOB_ROW.fullmatch(line)
        if match is None:
            if re.search(rf"{TAG}\|", line):
                # Passing it over would make the job seem to have vanished.
                raise ClusterUnavailable(f"squeue printed a row that cannot be read: {line[:200]}")
            continue
        tag, job_id, word, node, preempt_time, partition, qos, reason = match.groups()
        state = _STATE_BY_WORD.get(word, JobState.RUNNING)
        # A job that leaves during the grace time ends as COMPLETED or FAILED; only this field tells why.
        fate = Fate.PREEMPTED if preempt_time[:1].isdigit() and int(preempt_time[:1]) else _FATE_BY_STATE.get(word)
        waits_for = reason if state is JobState.WAITING and reason != "None" else ""
        job = TaggedJob(
            tag, job_id + id_suffix, state, fate, node if re.fullmatch(r"[\w.-]+", node) else None, waits_for
        )
        rows.append(JobRow(job, partition, qos))
    return rows


def parse_gantt(text: str, nodes: Collection[str], now: float) -> list[NormalJob]:
    """The jobs that are not bundles, as far as they bear on `nodes`. Starts count from `now`, in seconds since 1970."""
    jobs = []
    for match in filter(None, (_GANTT_ROW.fullmatch(line.strip()) for line in text.splitlines())):
        job_id, user, cores, state, start, limit, held, planned, name = match.groups()
        where = nodes_in(held) or nodes_in(planned)
        ours = tuple(node for node in where if node in nodes)
        if (ours or not where) and not BUNDLE_TAG.fullmatch(name):
            share = int(cores) * len(ours) // len(where) if where else int(cores)
            start_s = float(start) - now if start.isdigit() else None
            jobs.append(NormalJob(job_id, user, share, state == "RUNNING", start_s, clock_to_seconds(limit), ours))
    return jobs


def parse_job_id(text: str) -> str | None:
    """From `sbatch --parsable`: `42` or `42;cluster`. Some wrappers drop that flag."""
    found = re.findall(r"^(?:Submitted batch job )?(\d+(?:;[\w.-]+)?)\s*$", text, re.MULTILINE)
    return found[-1] if found else None


def is_refusal(stderr: str) -> bool:
    """Whether an `sbatch` that failed with these words surely made no job."""
    if verdict := re.search(r"Batch job submission failed: (.*)", stderr):
        return not _LOST_ON_THE_WAY.search(verdict[1])
    return bool(_REFUSED_BY_SBATCH.search(stderr))


def parse_records(text: str, first_key: str) -> list[dict[str, str]]:
    """From `scontrol -o show ...`: a line of `Key=value` for each object."""
    lines = (line for line in text.splitlines() if line.startswith(f"{first_key}="))
    return [dict(re.findall(r"(?:^| )([A-Z]\w+)=(\S*)", line)) for line in lines]


def parse_ceilings(nodes: str, partitions: str, own: Collection[str]) -> dict[str, tuple[int, int]]:
    """The cores and the memory that jobs can have on each node: sinfo also counts what is kept for the system."""

    def least(records: list[dict[str, str]], *keys: str) -> int:
        numbers = [int(record[key]) for record in records for key in keys if record.get(key, "").isdigit()]
        return min(numbers, default=1 << 40)

    ours = [record for record in parse_records(partitions, "PartitionName") if record["PartitionName"] in own]
    ceilings = {}
    for node in parse_records(nodes, "NodeName"):
        memory_mb = least([node], "RealMemory") - int(node.get("MemSpecLimit") or 0)
        cores = least([node, *ours], "CPUTot", "CPUEfctv", "MaxCPUsPerNode")
        ceilings[node["NodeName"]] = cores, min(memory_mb, least(ours, "MaxMemPerNode") or memory_mb) * MEBIBYTE
    return ceilings


@dataclass(frozen=True)
class Sharing:
    """How a partition shares a node among jobs."""

    default_core_bytes: int | None = None
    most_core_bytes: int | None = None  # a job that asks for more memory is given more cores
    is_exclusive: bool = False


def parse_sharing(config: Mapping[str, str], partitions: str, own: Collection[str]) -> Sharing:
    """The strictest of the partitions `own`, whose settings go before the cluster's."""
    ours = [record for record in parse_records(partitions, "PartitionName") if record["PartitionName"] in own]

    def least_bytes(key: str) -> int | None:
        texts = [record.get(key) or config.get(key, "") for record in ours or [{}]]
        return min((int(text) * MEBIBYTE for text in texts if text.isdigit() and int(text)), default=None)

    # Slurm 26.05 puts Exclusive=NODE, USER or TOPO in the place of the others.
    is_exclusive = any(
        record.get("OverSubscribe") == "EXCLUSIVE"
        or record.get("Exclusive", "NO") != "NO"
        or "YES" in (record.get("ExclusiveUser"), record.get("ExclusiveTopo"))
        for record in ours
    )
    most_bytes = least_bytes("MaxMemPerCPU")
    return Sharing(least_bytes("DefMemPerCPU") or most_bytes, most_bytes, is_exclusive)


def parse_config(text: str) -> dict[str, str]:
    return {key: value.strip() for key, value in re.findall(r"^(\w+) *= ?(.*)$", text, re.MULTILINE)}


def version_in(config: Mapping[str, str]) -> tuple[int, ...]:
    """The year and the month; empty if it is not told."""
    return tuple(map(int, re.findall(r"\d+", config.get("SLURM_VERSION", ""))[:2]))


def nodes_in(hostlist: str) -> list[str]:
    try:
        return [] if hostlist in ("", "(null)") else expand_hostlist(hostlist)
    except InputError:
        return []


def earliest_by_node(pairs: list[tuple[str, str]]) -> dict[str, float]:
    """From pairs of a start, in seconds since 1970, and a node list."""
    earliest: dict[str, float] = {}
    for start, hostlist in pairs:
        if start.isdigit():
            for node in nodes_in(hostlist):
                earliest[node] = min(float(start), earliest.get(node, float(start)))
    return earliest
