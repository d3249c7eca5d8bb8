"""Switch Slurm's nodes through its power saving, which runs the site's own suspend and resume programs."""

import math
import re
import time
from collections.abc import Collection, Sequence

from msgspec.structs import replace

from fallow.clusters.power_switch import PoweredNode, PowerState, PowerSwitch, PowerView
from fallow.clusters.slurm import replies
from fallow.clusters.slurm.client import Client
from fallow.model.cluster import ClusterUnavailable, NormalJob
from fallow.model.errors import InputError

# A hold is a reservation, which unlike a drain ends by itself if nobody renews it.
RESERVATION = "fallow-power"
# A node is left alone from this long before a reservation of it begins.
_RESERVATION_LEAD_S = 900.0
# A job that waits for anything else, such as a dependency or a limit, would not start on a woken node.
_WAITS_FOR_CORES = re.compile(r"None|Resources|Priority|ReqNodeNotAvail.*|Nodes required for job are.*")
# The first that a node has decides.
_STATE_BY_FLAG: dict[str, PowerState] = {
    **dict.fromkeys(("POWERING_UP", "POWER_UP"), "booting"),
    "POWERING_DOWN": "halting",
    "POWERED_DOWN": "off",
    "POWER_DOWN": "halting",
}
_IN_SERVICE = {"IDLE", "MIXED", "ALLOCATED", "COMPLETING", "PLANNED", "CLOUD", "DYNAMIC", "DYNAMIC_NORM"}
# Before, an exclusive job was one whose oversubscription was NO. From this version on, nearly every job's is.
_OWN_FIELD_FOR_EXCLUSIVITY = (26, 5)
_NOTHING = ("", "(null)")


class SlurmPower(PowerSwitch):
    def __init__(self, client: Client, partition: str) -> None:
        super().__init__(client)
        self._client = client
        self._partitions = set(filter(None, partition.split(",")))
        self._is_holding = False

    def check(self) -> list[str]:
        config = replies.parse_config(*self._client.ask(self._client.command("scontrol", "show", "config")))
        for key in ("SuspendProgram", "ResumeProgram"):
            if config.get(key, "") in _NOTHING:
                raise InputError(f"Slurm's power saving is off: it has no {key}", "set both programs in slurm.conf")
        if (own_idle := config.get("SuspendTime", "").partition(" ")[0]).isdigit() and int(own_idle) < 3600:
            return [f"Slurm itself suspends nodes after {own_idle} s, which undoes a warm reserve; raise SuspendTime"]
        return []

    def look(self) -> PowerView:
        client = self._client
        config, nodes, reservations, jobs = client.ask(
            client.command("scontrol", "show", "config"),
            client.command("scontrol", "--oneliner", "--all", "show", "node"),
            client.command("scontrol", "--oneliner", "show", "reservation"),
            client.command(
                "squeue",
                "--noheader",
                "--all",
                "--states=R,CF,PD",
                "--sort=-p,i",
                f"--format=%r|%D|%h|{replies.GANTT_FIELDS}",
            ),
        )
        self._is_holding = any(
            it["ReservationName"] == RESERVATION for it in replies.parse_records(reservations, "ReservationName")
        )
        exclusivity = None
        if replies.version_in(replies.parse_config(config)) >= _OWN_FIELD_FOR_EXCLUSIVITY:
            fields = "--Format=JobID:|,Exclusive:|"
            # A hint only: without it, an exclusive job counts as the cores that it asks for.
            exclusivity = client.try_all(client.command("squeue", "--noheader", "--all", "--states=PD", fields))[0].text
        view = parse_view(config, nodes, reservations, jobs, self._partitions, time.time(), exclusivity)
        if not view.nodes:
            raise ClusterUnavailable(f"Slurm shows no nodes in partition {','.join(self._partitions) or '(any)'}")
        return view

    def switch_off(self, names: Sequence[str]) -> None:
        # On a node that has just been given a job, this waits for the job's end.
        self._scontrol("update", f"nodename={','.join(names)}", "state=power_down")

    def switch_on(self, names: Sequence[str]) -> None:
        self._scontrol("update", f"nodename={','.join(names)}", "state=power_up")

    def hold(self, names: Collection[str], lease_s: float) -> None:
        terms = (
            f"reservationname={RESERVATION}",
            f"nodes={','.join(sorted(names))}",
            f"endtime=now+{math.ceil(lease_s)}",
        )
        if names and self._is_holding:
            self._scontrol("update", *terms)
        elif names:
            self._scontrol("create", *terms, "starttime=now", "users=root", "flags=ignore_jobs")
        elif self._is_holding:
            self._scontrol("delete", f"reservationname={RESERVATION}")
        self._is_holding = bool(names)

    def release(self) -> None:
        self.look()
        self.hold((), 0)

    def _scontrol(self, *words: str) -> None:
        self._do(self._client.command("scontrol", *words))


def parse_view(
    config: str,
    nodes: str,
    reservations: str,
    jobs: str,
    partitions: set[str],
    now: float,
    exclusivity: str | None = None,
) -> PowerView:
    """From what scontrol shows of the first three, and squeue's rows. `now` is in seconds since 1970.

    `exclusivity` has rows of `id|kind|`, from a Slurm that tells it apart from oversubscription.
    """
    settings = replies.parse_config(config)
    # `n[1-8]:2` keeps any two of these on. All are left alone, which keeps at least those.
    excluded = set(replies.nodes_in(re.sub(r":\d+", "", settings.get("SuspendExcNodes", ""))))
    excluded_partitions = set(settings.get("SuspendExcParts", "").split(","))
    reserved, held = set[str](), set[str]()
    for record in replies.parse_records(reservations, "ReservationName"):
        start = record.get("StartTime", "")
        if not start.isdigit() or int(start) < now + _RESERVATION_LEAD_S:
            (held if record["ReservationName"] == RESERVATION else reserved).update(
                replies.nodes_in(record.get("Nodes", ""))
            )
    found = []
    for line in nodes.splitlines():
        # A reason or a comment is free text, and may hold `State=`.
        facts, *remarks = re.split(r" (?:Reason|Comment|Extra)=", line)
        for record in replies.parse_records(facts, "NodeName"):
            name, own_partitions = record["NodeName"], set(record.get("Partitions", "").split(",")) - {""}
            if own_partitions & partitions if partitions else own_partitions:
                barred = "reserved" if name in reserved else ""
                if name in excluded or own_partitions & excluded_partitions:
                    barred = "excluded by slurm.conf"
                found.append(_node(record, barred, "".join(remarks), now, is_held=name in held))
    exclusive = None if exclusivity is None else set(re.findall(r"(?m)^(\d+)\|(?:NODE|TOPO)\|", exclusivity))
    return PowerView(found, _jobs(jobs, {node.name: node.cores for node in found}, now, exclusive))


def _jobs(rows: str, cores_by_node: dict[str, int], now: float, exclusive: set[str] | None) -> list[NormalJob]:
    """A waiting job counts as enough cores to open the nodes that it asks for: squeue gives `-N4 --exclusive` four."""
    jobs, node_cores = [], min(cores_by_node.values(), default=1)
    for why, count, sharing, row in (line.split("|", 3) for line in rows.splitlines() if line.count("|") > 3):
        for job in replies.parse_gantt(row.replace("|CONFIGURING|", "|RUNNING|", 1), cores_by_node, now):
            if job.is_running:
                jobs.append(job)
            elif _WAITS_FOR_CORES.fullmatch(why):
                nodes = len(job.nodes) or (int(count) if count.isdigit() else 1)
                is_exclusive = sharing in ("NO", "TOPO") if exclusive is None else job.id in exclusive
                least = nodes * node_cores if is_exclusive else (nodes - 1) * node_cores + 1
                jobs.append(replace(job, cores=max(job.cores, least)))
    return jobs


def _node(record: dict[str, str], barred: str, remarks: str, now: float, *, is_held: bool) -> PoweredNode:
    flags = set(record.get("State", "UNKNOWN").upper().split("+"))
    state: PowerState = next((it for flag, it in _STATE_BY_FLAG.items() if flag in flags), "on")
    troubles = flags - _IN_SERVICE - _STATE_BY_FLAG.keys()
    if is_held:
        troubles.discard("RESERVED")
    if state != "on":
        troubles.discard("NOT_RESPONDING")
    cores = int(record.get("CPUEfctv") or record.get("CPUTot") or 1)
    is_busy = bool(flags & {"ALLOCATED", "COMPLETING"})
    last_busy = record.get("LastBusyTime", "")
    return PoweredNode(
        record["NodeName"],
        cores,
        0 if is_busy else max(0, cores - max(int(record.get("CPUAlloc") or 0), "MIXED" in flags)),
        state,
        ", ".join(sorted(troubles)).lower() or barred,
        is_out_of_service=bool(troubles),
        has_failed_to_boot="DOWN" in flags and "ResumeTimeout" in remarks,
        idle_for_s=max(0.0, now - int(last_busy)) if last_busy.isdigit() else None,
    )
