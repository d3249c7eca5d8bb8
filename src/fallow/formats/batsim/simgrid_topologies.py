"""A SimGrid cluster's `topology` and `topo_parameters`."""

import re

from fallow.model.errors import InputError, unknown_name
from fallow.model.topologies import Dragonfly, FatTree, Topology, Torus

_EXAMPLES = {"TORUS": "3,2,2", "FAT_TREE": "2;4,4;1,2;1,2", "DRAGONFLY": "3,4;4,3;5,1;2"}
_NUMBERS = re.compile(r"\s*[1-9][0-9]{0,5}\s*(?:[,;]\s*[1-9][0-9]{0,5}\s*){0,60}")


def topology_of(kind: str, parameters: str, hosts: int) -> Topology:
    if kind not in _EXAMPLES:
        raise unknown_name("topology", kind[:40], ["FLAT", *_EXAMPLES])
    parts = parameters.split(";") if _NUMBERS.fullmatch(parameters) else []
    topology: Topology
    match kind, [tuple(map(int, part.split(","))) for part in parts]:
        case "TORUS", [sides]:
            topology = Torus(sides)
        case "FAT_TREE", [(levels,), down, up, cables] if levels == len(down) == len(up) == len(cables):
            topology = FatTree(down, up, cables)
        case "DRAGONFLY", [(groups, blue), (chassis, black), (routers, green), (nodes,)]:
            if groups > routers:
                cause = f"the dragonfly has {groups} groups, and only {routers} routers in a chassis to reach them"
                raise InputError(cause, "give at least as many routers as groups")
            topology = Dragonfly((groups, blue), (chassis, black), (routers, green), nodes)
        case _:
            cause = f"topo_parameters {parameters[:40]!r} do not describe a {kind}"
            raise InputError(cause, f'write them like "{_EXAMPLES[kind]}"')
    if topology.hosts != hosts:
        raise InputError(
            f"the {kind} is for {topology.hosts:,} hosts, and the radical has {hosts:,}", "make them agree"
        )
    return topology
