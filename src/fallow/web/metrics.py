"""`/metrics`, for Prometheus."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from fastapi import APIRouter
from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector
from starlette.responses import Response

from fallow.api.campaigns import events, watching
from fallow.api.clusters import cluster_history
from fallow.api.clusters.cluster_history import ClusterStatus
from fallow.model.status import TASK_STATES, CampaignStatus
from fallow.web.replies import answers_with

router = APIRouter()

Subject = TypeVar("Subject", CampaignStatus, ClusterStatus)
# One value, or one for each value of a second label. None is left out: what is unknown is not zero.
Reading = float | None | dict[str, float]

_CAMPAIGN_STATES = ("running", "waiting", "paused", "done", "failed", "cancelled")
_HOUR_S = 3600


def _family(
    name: str, text: str, labels: str, subjects: Iterable[Subject], read: Callable[[Subject], Reading]
) -> Metric:
    kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
    family = kind(f"fallow_{name}", text, labels=labels.split())
    for subject in subjects:
        reading = read(subject)
        if isinstance(reading, dict):
            for label, value in reading.items():
                family.add_metric([subject.name, label], value)
        elif reading is not None:
            family.add_metric([subject.name], reading)
    return family


def _campaign_metrics(campaigns: list[CampaignStatus]) -> Iterator[Metric]:
    def family(name: str, text: str, read: Callable[[CampaignStatus], Reading], label: str = "") -> Metric:
        return _family(f"campaign_{name}", text, f"campaign {label}", campaigns, read)

    open_events = Counter(event.campaign for event in events.events())
    yield family("state", "1 for its state.", lambda it: {s: it.state == s for s in _CAMPAIGN_STATES}, "state")
    yield family("tasks", "Tasks by state.", lambda it: {s: getattr(it.tasks, s) for s in TASK_STATES}, "state")
    yield family("cores", "Cores that its bundles hold.", lambda it: it.cores_held)
    yield family("tasks_per_second", "Tasks ended per second, lately.", lambda it: it.tasks_per_s)
    yield family("time_left_seconds", "At that rate.", lambda it: it.time_left_s)
    yield family("preemptions_total", "Attempts that a preemption cut short.", lambda it: it.preemptions)
    yield family("core_seconds_total", "Core time of the attempts that have ended.", lambda it: it.core_hours * _HOUR_S)
    yield family("wasted_core_seconds_total", "Of that, what was lost.", lambda it: it.wasted_core_hours * _HOUR_S)
    yield family("open_events", "Events that need a person.", lambda it: open_events[it.name])
    is_driven = any(campaign.driver for campaign in campaigns)
    yield GaugeMetricFamily("fallow_driver_up", "1 while a driver is alive.", is_driven)


def _cluster_metrics(clusters: list[ClusterStatus]) -> Iterator[Metric]:
    def family(name: str, text: str, read: Callable[[ClusterStatus], Reading], label: str = "") -> Metric:
        return _family(f"cluster_{name}", text, f"cluster {label}", clusters, read)

    def cores(it: ClusterStatus) -> Reading:
        if not it.is_in_use or (cycle := it.last_cycle) is None:
            return None
        return {"normal": cycle.normal_cores, "harvested": cycle.running_cores, "idle": cycle.idle_cores}

    def load(it: ClusterStatus) -> Reading:
        if not it.is_in_use or (cycle := it.last_cycle) is None:
            return None
        readings = {"measured": cycle.load, "reference": cycle.load_reference}
        return {which: value for which, value in readings.items() if value is not None}

    def core_time(it: ClusterStatus) -> Reading:
        return {"useful": it.useful_core_s, "failed": it.failed_core_s, "wasted": it.wasted_core_s}

    yield family("healthy", "0 if the last poll or submission failed.", lambda it: not it.trouble)
    yield family("jobs", "fallow's jobs, waiting or running.", lambda it: it.jobs)
    yield family("cores", "Cores by use, while a campaign is active there.", cores, "use")
    yield family("file_server_load", "In its sensor's unit, while a campaign is active there.", load, "value")
    yield family("core_seconds_total", "Harvested core time, by what came of it.", core_time, "outcome")
    yield family(
        "last_cycle_timestamp_seconds",
        "Of the last decision.",
        lambda it: it.last_cycle.time if it.last_cycle else None,
    )


class _State(Collector):
    def collect(self) -> Iterator[Metric]:
        yield from _campaign_metrics(watching.statuses())
        yield from _cluster_metrics(cluster_history.cluster_statuses())


@router.get("/metrics", response_class=Response, responses=answers_with("text/plain", "Metrics"), tags=["server"])
def metrics() -> Response:
    """In Prometheus's text format."""
    registry = CollectorRegistry()
    registry.register(_State())
    return Response(generate_latest(registry), media_type="text/plain; version=0.0.4")
