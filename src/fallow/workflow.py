"""What a scheduler of workflows is written against. Its entry point group has this module's name."""

from fallow.policies.workflow.observation import FlowDecision, FlowObservation, FlowPolicy
from fallow.policies.workflow.state import ArrivedFlow, FlowNode, FlowPlatform, FlowState

__all__ = ["ArrivedFlow", "FlowDecision", "FlowNode", "FlowObservation", "FlowPlatform", "FlowPolicy", "FlowState"]
