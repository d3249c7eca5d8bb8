"""What a harvest controller is written against. Its entry point group has this module's name."""

from fallow.model.cluster import ClusterRules, Node, NormalJob
from fallow.model.file_server import EndedTask, FileServerView, Reading, TaskIO, Traffic
from fallow.model.harvest import (
    BundleRequest,
    BundleView,
    Demand,
    HarvestDecision,
    HarvestLimits,
    HarvestObservation,
    HarvestPolicy,
    Opening,
    Pace,
)

__all__ = [
    "BundleRequest",
    "BundleView",
    "ClusterRules",
    "Demand",
    "EndedTask",
    "FileServerView",
    "HarvestDecision",
    "HarvestLimits",
    "HarvestObservation",
    "HarvestPolicy",
    "Node",
    "NormalJob",
    "Opening",
    "Pace",
    "Reading",
    "TaskIO",
    "Traffic",
]
