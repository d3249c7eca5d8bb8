"""What a power policy is written against. Its entry point group has this module's name."""

from fallow.model.jobs import Job, RunningJob
from fallow.model.node_masks import NodeMasks
from fallow.policies.power.observation import PowerDecision, PowerObservation, PowerPolicy

__all__ = ["Job", "NodeMasks", "PowerDecision", "PowerObservation", "PowerPolicy", "RunningJob"]
