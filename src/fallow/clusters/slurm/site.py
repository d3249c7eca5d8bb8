"""What a Slurm site's configuration says: which target is preemptible, and what harvesting there costs."""

import os
import re
from dataclasses import dataclass

from fallow.clusters.base import Finding
from fallow.clusters.slurm import replies
from fallow.clusters.slurm.client import Client
from fallow.clusters.slurm.options import SbatchOptions
from fallow.model.errors import InputError, unknown_name
from fallow.model.settings import ClusterSettings
from fallow.model.units import format_duration
from fallow.runner.keeper import clock_to_seconds

_LIKELY_NAME = re.compile(r"scav|preempt|best.?effort|guest|requeue|backfill|idle|standby|low|spot|killable", re.I)
_QOS_FIELDS = (
    "Name",
    "Preempt",
    "PreemptMode",
    "GraceTime",
    "PreemptExemptTime",
    "UsageFactor",
    "MaxWall",
    "MaxSubmitPU",
)
_FATES = {
    "CANCEL": "cancelled",
    "REQUEUE": "requeued (fallow's own ask not to be, and are cancelled)",
    "SUSPEND": "suspended (they keep their memory; fallow cancels its own when it sees that)",
}

Fields = dict[str, str]


@dataclass(frozen=True)
class Facts:
    config: Fields
    partitions: dict[str, Fields]
    qos: dict[str, Fields] | None  # None: there is no accounting database to ask


def read_config(client: Client) -> Fields:
    return replies.parse_config(*client.ask(client.command("scontrol", "show", "config")))


def _read_facts(client: Client) -> Facts:
    config = read_config(client)
    (text,) = client.ask(client.command("scontrol", "--oneliner", "--all", "show", "partition"))
    partitions = {record["PartitionName"]: record for record in replies.parse_records(text, "PartitionName")}
    qos = None
    if "slurmdbd" in config.get("AccountingStorageType", ""):
        (reply,) = client.try_all(client.command("sacctmgr", "-nP", "show", "qos", f"format={','.join(_QOS_FIELDS)}"))
        rows = [row for line in reply.text.splitlines() if len(row := line.split("|")) == len(_QOS_FIELDS)]
        qos = {row[0]: dict(zip(_QOS_FIELDS, row, strict=True)) for row in rows} or None
    return Facts(config, partitions, qos)


def preemption(facts: Facts, partition: str, qos: str) -> tuple[str | None, str]:
    """The PreemptMode that a job gets there (None if it cannot be told; OFF if it is safe from all), and why."""
    kind = facts.config.get("PreemptType", "preempt/none")
    own = facts.partitions[partition]
    mode = own.get("PreemptMode") or facts.config.get("PreemptMode", "OFF")
    if kind.endswith("partition_prio"):
        nodes = set(replies.nodes_in(own.get("Nodes", "")))
        above = [
            name
            for name, other in facts.partitions.items()
            if int(other.get("PriorityTier", 1)) > int(own.get("PriorityTier", 1))
            and not nodes.isdisjoint(replies.nodes_in(other.get("Nodes", "")))
        ]
        reason = f"by jobs in {', '.join(above)}"
        if not above:
            return "OFF", "no partition with a higher PriorityTier shares its nodes"
    elif kind.endswith("qos"):
        allowed = own.get("AllowQos", "ALL")
        qos = qos or (allowed if allowed != "ALL" and "," not in allowed else "")
        if facts.qos is None or qos not in facts.qos:
            return None, "this site preempts by QOS, and " + ("none was given" if not qos else f"{qos} cannot be read")
        above = [name for name, other in facts.qos.items() if qos in other["Preempt"].split(",")]
        reason = f"by jobs with QOS {', '.join(above)}"
        if not above:
            return "OFF", f"no QOS may preempt {qos}"
        # With this plugin the QOS's mode counts, or else the cluster's; the partition's does not.
        own_mode = facts.qos[qos]["PreemptMode"].upper()
        mode = facts.config.get("PreemptMode", "OFF") if own_mode in ("", "CLUSTER") else own_mode
    else:
        return "OFF", "this site has no preemption"
    known = [word for word in mode.upper().split(",") if word in _FATES]
    return (known[0], reason) if known else ("OFF", f"its PreemptMode is {mode}")


def discover(client: Client, settings: ClusterSettings, options: SbatchOptions) -> dict[str, object]:
    facts = _read_facts(client)
    partition = options.given.get("--partition") or settings.partition
    qos = options.given.get("--qos") or settings.qos
    for name in filter(None, partition.split(",")):
        if name not in facts.partitions:
            raise unknown_name("partition", name, facts.partitions)
    if qos and facts.qos is not None and qos not in facts.qos:
        raise unknown_name("QOS", qos, facts.qos)
    if not qos and facts.config.get("PreemptType", "").endswith("qos") and not settings.allow_non_preemptible:
        qos = _likeliest_qos(facts, partition)
    partition = partition or _likeliest_partition(facts, qos)
    for name in partition.split(","):
        mode, why = preemption(facts, name, qos)
        # Where it cannot be told, a QOS or an account that the user names is taken at its word.
        is_safe_for_others = mode != "OFF" and (mode is not None or bool(qos or settings.account))
        if not is_safe_for_others and not settings.allow_non_preemptible:
            others = [other for other in facts.partitions if preemption(facts, other, qos)[0] not in (None, "OFF")]
            raise InputError(
                f"jobs in partition {name} are not preemptible ({why}), so fallow would hold up other users' work",
                (f"use --partition {others[0]}" if others else "name a preemptible --partition or --qos")
                + ", or insist with --allow-non-preemptible",
            )
    account, slurm_conf, sbatch = client.own_surroundings()
    found: dict[str, object] = {
        "partition": partition,
        "qos": qos,
        # The driver may run from cron, with none of this environment.
        "account": settings.account or account,
        "slurm_conf": settings.slurm_conf or slurm_conf,
        "commands": settings.commands or os.path.dirname(sbatch),
    }
    limits = (facts.qos or {}).get(qos) or (facts.qos or {}).get(
        facts.partitions[partition.split(",")[0]].get("QoS", ""), {}
    )
    if limits.get("MaxSubmitPU", "").isdigit():
        found["max_jobs"] = max(1, min(settings.max_jobs, int(limits["MaxSubmitPU"])))
    if (max_time_s := clock_to_seconds(limits.get("MaxWall", ""))) and not settings.max_time_s:
        found["max_time"] = f"{max_time_s:.0f}s"
    return {key: value for key, value in found.items() if value}


def _likeliest_qos(facts: Facts, partition: str) -> str:
    victims = {name for other in (facts.qos or {}).values() for name in other["Preempt"].split(",") if name}
    allowed = facts.partitions.get(partition, {}).get("AllowQos", "ALL")
    fitting = sorted(name for name in victims if allowed == "ALL" or name in allowed.split(","))
    return next((name for name in fitting if _LIKELY_NAME.search(name)), fitting[0] if len(fitting) == 1 else "")


def _likeliest_partition(facts: Facts, qos: str) -> str:
    def likelihood(name: str) -> tuple[object, ...]:
        fields = facts.partitions[name]
        allowed = fields.get("AllowQos", "ALL")
        return (
            fields.get("State") == "UP" and (not qos or allowed == "ALL" or qos in allowed.split(",")),
            preemption(facts, name, qos)[0] not in (None, "OFF"),
            bool(_LIKELY_NAME.search(name)),
            fields.get("Default") == "YES",
            int(fields.get("TotalCPUs", 0)),
        )

    if not facts.partitions:
        raise InputError("Slurm shows no partition to this user", "ask the operators for access")
    return max(facts.partitions, key=likelihood)


def inspect(client: Client, settings: ClusterSettings) -> list[Finding]:
    facts = _read_facts(client)
    findings = [Finding("ok", "scheduler", f"Slurm {facts.config.get('SLURM_VERSION', '')} answers")]
    for name in settings.partition.split(","):
        if name not in facts.partitions:
            findings.append(Finding("problem", "partition", str(unknown_name("partition", name, facts.partitions))))
        else:
            findings += _partition_findings(facts, name, settings)
    if {"jobs", "reservations"} & set(facts.config.get("PrivateData", "").split(",")):
        findings.append(Finding("note", "privacy", "others' jobs or reservations are hidden, so bundles may be short"))
    if not settings.srun:
        findings.append(
            Finding("warning", "notice", "without srun a bundle hears of a preemption late, and others wait")
        )
    return findings


def _partition_findings(facts: Facts, name: str, settings: ClusterSettings) -> list[Finding]:
    config, fields = facts.config, facts.partitions[name]
    qos = (facts.qos or {}).get(settings.qos, {})
    size = f"{name}: {fields.get('TotalNodes')} nodes, {fields.get('TotalCPUs')} cores"
    max_time_s = clock_to_seconds(fields.get("MaxTime", ""))
    size += f", jobs of up to {format_duration(max_time_s)}" if max_time_s else ", no time limit"
    is_up = fields.get("State") == "UP"
    findings = [
        Finding("ok" if is_up else "problem", "partition", size + ("" if is_up else f"; it is {fields.get('State')}"))
    ]
    mode, why = preemption(facts, name, settings.qos)
    if mode is None:
        findings.append(Finding("warning", "preemption", f"cannot tell whether jobs are preempted: {why}"))
    elif mode == "OFF":
        text = f"jobs are never preempted ({why}): others wait for fallow's bundles"
        findings.append(Finding("warning" if settings.allow_non_preemptible else "problem", "preemption", text))
    else:
        findings.append(
            Finding("warning" if mode == "SUSPEND" else "ok", "preemption", f"{why}; victims are {_FATES[mode]}")
        )
    # Each kind of preemption takes the grace time from its own place.
    source = qos if config.get("PreemptType", "").endswith("qos") else fields
    grace_s = clock_to_seconds(source.get("GraceTime", "")) or 0.0
    findings.append(
        Finding("ok", "grace time", f"GraceTime is {format_duration(grace_s)}; fallow leaves at the first signal")
    )
    exempt_s = clock_to_seconds(qos.get("PreemptExemptTime") or config.get("PreemptExemptTime", "")) or 0.0
    if exempt_s:
        text = f"PreemptExemptTime is {format_duration(exempt_s)}: a normal job may wait that long for a young bundle"
        findings.append(Finding("warning", "exempt time", text))
    else:
        findings.append(Finding("ok", "exempt time", "PreemptExemptTime is 0: bundles can be preempted at once"))
    return findings + _cost_findings(config, fields, qos)


def _cost_findings(config: Fields, partition: Fields, qos: Fields) -> list[Finding]:
    weights = partition.get("TRESBillingWeights", "")
    factor = qos.get("UsageFactor") or "1"
    amounts = [float(number) for number in re.findall(r"=(\d*\.?\d+)", weights)]
    is_free = float(factor) == 0 or (bool(amounts) and not any(amounts))
    is_accounted = "slurmdbd" in config.get("AccountingStorageType", "")
    billing = f"TRESBillingWeights {weights or 'are not set (1 a core)'}, UsageFactor {float(factor):g}: "
    if is_free or not is_accounted:
        cost = Finding(
            "ok", "billing", billing + ("time here is free" if is_free else "no accounting database adds it up")
        )
    else:
        cost = Finding("warning", "billing", billing + "time here is charged; --max-core-hours caps a campaign")
    weight = config.get("PriorityWeightFairShare", "0") if "multifactor" in config.get("PriorityType", "") else "0"
    if weight == "0" or is_free:
        return [cost, Finding("ok", "fair share", f"PriorityWeightFairShare is {weight}: harvesting costs no priority")]
    text = f"PriorityWeightFairShare is {weight}: harvesting lowers the priority of your normal jobs"
    return [cost, Finding("warning", "fair share", text)]


def check_landing(settings: ClusterSettings, partition: str, qos: str) -> Finding:
    """A site's submit filter may move a job to where it is no longer preemptible."""
    where = f"partition {partition}" + (f" with QOS {qos}" if qos not in ("", "(null)") else "")
    is_as_asked = set(partition.split(",")) <= set(settings.partition.split(",")) and (
        not settings.qos or qos in (settings.qos, "(null)")
    )
    if is_as_asked:
        return Finding("ok", "landing", f"the test job landed in {where}")
    return Finding("problem", "landing", f"the test job landed in {where}, which is not what was asked for")
