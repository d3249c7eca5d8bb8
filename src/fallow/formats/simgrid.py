"""SimGrid platform files, as far as they say which hosts compute, how fast, and what they draw."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from fallow.formats.simgrid_power import speed_and_power
from fallow.formats.xml import walk_xml
from fallow.model.errors import InputError
from fallow.model.platform import MAX_NODES, Node, Platform

_HOST_TAGS = ("host", "peer", "cluster", "cabinet")


@dataclass
class _Hosts:
    names: list[str]
    attributes: dict[str, str]
    line: int
    properties: dict[str, str] = field(default_factory=dict)


def read_simgrid(text: str, name: str) -> tuple[Platform, list[str]]:
    """The compute hosts in Batsim's order, and notes on what is left aside. Batsim gives a job whole hosts."""
    groups: list[_Hosts] = []
    host_count = [0]

    def visit(tag: str, attributes: dict[str, str], around: Sequence[str], line: int) -> None:
        if tag in _HOST_TAGS:
            groups.append(_Hosts(_host_names(tag, attributes, MAX_NODES - host_count[0]), attributes, line))
            host_count[0] += len(groups[-1].names)
        elif tag == "prop" and around and around[-1] in _HOST_TAGS:
            groups[-1].properties[attributes.get("id", "")] = attributes.get("value", "")

    walk_xml(text, name, visit)
    computing = [group for group in groups if group.properties.get("role") not in ("master", "storage")]
    hosts = sorted((host for group in computing for host in _nodes(group, name)), key=lambda node: node.name)
    if not hosts:
        raise InputError("the platform has no host that computes", "add a <cluster> or a <host>", path=name)
    has_gaps = len({host.power is None for host in hosts}) > 1
    return Platform(hosts), ["The platform's hosts with no wattages draw what power.model says."] * has_gaps


def _nodes(group: _Hosts, file_name: str) -> list[Node]:
    try:
        speed, power = speed_and_power(group.attributes, group.properties)
    except InputError as error:
        raise error.at(file_name, group.line) from None
    return [Node(host, 1, flops_per_s=speed, power=power) for host in group.names if host != "master_host"]


def _host_names(tag: str, attributes: dict[str, str], room: int) -> list[str]:
    if tag in ("host", "peer"):
        return [attributes.get("id", "")]
    radical = attributes.get("radical", "")
    parts = [re.fullmatch(r"\s*(\d{1,18})(?:-(\d{1,18}))?\s*", part) for part in radical.split(",")]
    spans = [range(int(part[1]), int(part[2] or part[1]) + 1) for part in parts if part]
    if len(spans) < len(parts) or not all(spans):
        raise InputError(f"the radical {radical[:60]!r} is not a list of ranges", 'write it like "0-127"')
    if sum(map(len, spans)) > room:
        raise InputError(f"the platform has more than {MAX_NODES:,} hosts", "check the radical")
    return [
        f"{attributes.get('prefix', '')}{number}{attributes.get('suffix', '')}" for span in spans for number in span
    ]
