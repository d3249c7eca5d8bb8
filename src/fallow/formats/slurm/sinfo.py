"""A Slurm cluster's nodes from `sinfo`, and their outages from `sacctmgr show event`."""

from collections.abc import Iterable
from dataclasses import dataclass
from math import inf

from fallow.formats.slurm import values as slurm
from fallow.formats.slurm.sacct import SacctOptions
from fallow.formats.slurm.table import Line, Row, read_slurm_table
from fallow.formats.text import Source, display_name, numbered_lines
from fallow.model.errors import InputError
from fallow.model.hostlist import expand_hostlist
from fallow.model.limits import MAX_LISTED_NODES, MAX_LOG_LINES, MAX_NODES
from fallow.model.platform import Node, Platform

SINFO_COMMAND = "sinfo --all --Node --format '%N|%P|%c|%m|%G' > nodes.sinfo"
EVENTS_COMMAND = (
    "SLURM_TIME_FORMAT=%s sacctmgr --parsable2 show event Start=now-90days"
    " format=NodeName,Start,End,State,Reason > events.txt"
)
_SINFO_COLUMNS = ("nodelist", "partition", "cpus", "memory", "gres")
_EVENT_COLUMNS = ("nodename", "start", "end", "state", "reason")


@dataclass(frozen=True)
class NodeEvent:
    """A time when nodes were down or draining, in Unix time."""

    nodes: list[str]
    start_s: float
    end_s: float
    is_down: bool


def read_sinfo(lines: Iterable[Line], name: str) -> Platform:
    """A node that is listed in several partitions counts once."""
    known = {*_SINFO_COLUMNS, "hostnames", "nodes", "state", "cpus(a/i/o/t)"}
    table = read_slurm_table(lines, name, known, _SINFO_COLUMNS)
    has = set(table.columns if table else ())
    if table is None or not has & {"nodelist", "hostnames"} or not has & {"cpus", "cpus(a/i/o/t)"}:
        line = table.header_line if table else None
        cause = "this does not list nodes with their CPUs"
        raise InputError(cause, f"make it with: {SINFO_COMMAND}", path=name, line=line)
    nodes: dict[str, Node] = {}
    listed = 0
    try:
        for number, row in table.rows():
            try:
                if table.header_line is None and (not row["gres"] or row["partition"].isdecimal()):
                    raise InputError("there is no header, and this is not a node, partition, CPUs, memory and GRES")
                listed = _within_limit(listed + _add_nodes(row, nodes))
            except InputError as error:
                raise error.at(name, number) from None
    except InputError as error:
        raise InputError(error.cause, f"make it with: {SINFO_COMMAND}", path=name, line=error.line) from None
    if not nodes:
        raise InputError("this lists no node", f"make it with: {SINFO_COMMAND}", path=name)
    return Platform(list(nodes.values()))


def read_events(path: Source, options: SacctOptions) -> list[NodeEvent]:
    name = display_name(path)
    known = {*_EVENT_COLUMNS, "timestart", "timeend", "cluster"}
    table = read_slurm_table(
        numbered_lines(path, undecodable_remedy=None, most_lines=MAX_LOG_LINES), name, known, _EVENT_COLUMNS
    )
    if table is None:
        return []
    start, end = ("timestart", "timeend") if "timestart" in table.columns else ("start", "end")
    if not {"nodename", start, end} <= set(table.columns):
        cause = "the events lack a node, a start or an end"
        raise InputError(cause, f"make them with: {EVENTS_COMMAND}", path=name, line=table.header_line)
    rows = list(table.rows())
    events, number, listed = [], table.header_line, 0
    try:
        samples = [row[column] for _, row in rows for column in (start, end)]
        read_time = slurm.time_reader(slurm.zone_named(options.timezone), options.time_format, samples)
        for number, row in rows:  # noqa: B007 - names the line of an error
            start_s, end_s, state = read_time(row[start]), read_time(row[end]), row.get("state", "DOWN").upper()
            # An event with no node is a change in the cluster's size, and a sleeping node can still take work.
            is_asleep = ("POWER" in state or state.endswith("~")) and not state.startswith(("DOWN", "DRAIN", "FAIL"))
            if row["nodename"] and start_s is not None and not is_asleep:
                events.append(NodeEvent(expand_hostlist(row["nodename"]), start_s, end_s or inf, state[:4] == "DOWN"))
                listed = _within_limit(listed + len(events[-1].nodes))
    except InputError as error:
        raise error.at(name, number) from None
    return events


def _within_limit(listed: int) -> int:
    if listed > MAX_LISTED_NODES:
        raise InputError(f"the node lists add up to more than {MAX_LISTED_NODES:,} names", "check their ranges")
    return listed


def _add_nodes(row: Row, nodes: dict[str, Node]) -> int:
    """Returns how many the row names."""
    names = expand_hostlist(row.get("nodelist") or row.get("hostnames", ""))
    if not names or names[0].lower() in ("total", "sum"):
        return 0
    cores_text, memory_text = row.get("cpus", ""), row.get("memory", "")
    if cores_text.endswith("+") or memory_text.endswith("+"):
        raise InputError("the line lumps together nodes of different sizes")
    cores = slurm.count(cores_text) or slurm.count(row.get("cpus(a/i/o/t)", "").rpartition("/")[2]) // len(names)
    if cores < 1:
        raise InputError(f"node {names[0]} has no CPU count")
    partition = row.get("partition", "").removesuffix("*")
    gpus, memory_bytes = slurm.gpus_in_gres(row.get("gres", "")), slurm.memory_bytes(memory_text)
    for name in names:
        partitions = nodes[name].partitions if name in nodes else ()
        partitions += (partition,) if partition and partition not in partitions else ()
        # A node whose memory was never configured shows 1 MiB.
        nodes[name] = Node(name, cores, memory_bytes if memory_bytes > 1 << 20 else None, gpus, partitions)
    if len(nodes) > MAX_NODES:
        raise InputError(f"there are more than {MAX_NODES:,} nodes")
    return len(names)
