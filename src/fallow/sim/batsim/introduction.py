"""What an external scheduler is told when the simulation begins."""

import os
from typing import Any

from fallow.formats.scenarios.sections import ProtocolSection
from fallow.model.network import Network
from fallow.sim.batsim.catalogue import STATIC


def introduction(network: Network, file: str, profiles: dict[str, Any], section: ProtocolSection) -> dict[str, Any]:
    resources = [
        {
            "id": number,
            "name": host.name,
            "state": "sleeping" if host.pstate in host.sleep_states else "idle",
            "properties": {"role": ""} | host.properties,
            "zone_properties": network.zone_of[host.name].properties if host.name in network.zone_of else {},
        }
        for number, host in enumerate(network.hosts)
    ]
    return {
        "nb_resources": len(resources),
        "nb_compute_resources": network.compute_hosts,
        "nb_storage_resources": len(resources) - network.compute_hosts,
        "allow_compute_sharing": section.shares_hosts,
        "allow_storage_sharing": True,
        "config": {
            "redis-enabled": False,
            "redis-hostname": "127.0.0.1",
            "redis-port": 6379,
            "redis-prefix": "default",
            "profiles-forwarded-on-submission": section.forwards_profiles,
            "dynamic-jobs-enabled": section.dynamic_jobs,
            "dynamic-jobs-acknowledged": section.acknowledges_jobs,
            "profile-reuse-enabled": True,
            "sched-config": section.config or "",
            "forward-unknown-events": False,
        },
        "compute_resources": resources[: network.compute_hosts],
        "storage_resources": resources[network.compute_hosts :],
        "workloads": {STATIC: os.path.abspath(file)},
        "profiles": {STATIC: profiles},
    }
