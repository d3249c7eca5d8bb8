"""What a scheduler of normal jobs is written against. Its entry point group has this module's name."""

from fallow.model.cores import CoreSet
from fallow.model.jobs import Job, RunningJob
from fallow.model.platform import Outage, Platform
from fallow.policies.scheduling.observation import Decision, Observation, Placed, Room
from fallow.policies.scheduling.scheduler import Scheduler

__all__ = [
    "CoreSet",
    "Decision",
    "Job",
    "Observation",
    "Outage",
    "Placed",
    "Platform",
    "Room",
    "RunningJob",
    "Scheduler",
]
