"""A campaign's ready tasks, as a harvest policy sees them."""

import math

from fallow.engine import health
from fallow.engine.campaign import Campaign
from fallow.engine.cluster import Cluster
from fallow.engine.flows.campaign import FlowCampaign
from fallow.model.harvest import Demand
from fallow.runner.worklist import EVERY

# GPUs, cores, time limit, memory, and whether each task needs a bundle to itself.
_Shape = tuple[int, int, float, int, bool]


def demands_of(campaign: Campaign, cluster: Cluster, room: int) -> list[Demand]:
    """One demand for each shape of task, for at most `room` tasks in all."""
    terms, ready = campaign.state.terms.on(cluster.name), campaign.ready
    # One bundle runs the prologue, and the others would only wait for it.
    slots = 1 if campaign.needs_prologue(cluster.name) else campaign.most_running_on(cluster.name)
    if slots is not None:
        room = min(room, slots - sum(bundle.slots_held(campaign.id) for bundle in cluster.bundles.values()))
    if cluster.manner.most_running is not None:
        room = min(room, cluster.manner.most_running - sum(it.slots_held(EVERY) for it in cluster.bundles.values()))
    if health.whole(cluster.name) in campaign.state.avoided:
        return []
    # By shape: how many, the total of their mean times, and their least and greatest need.
    shapes: dict[_Shape, tuple[int, float, float, float]] = {}

    def add(shape: _Shape, count: int, mean_s: float | None, *needs_s: float) -> None:
        before, total_s, least_s, greatest_s = shapes.get(shape, (0, 0.0, math.inf, 0.0))
        total_s += count * (math.inf if mean_s is None else mean_s)
        shapes[shape] = before + count, total_s, min(least_s, *needs_s), max(greatest_s, *needs_s)

    own = terms.gpus, terms.cores, terms.time_s or 0.0
    if isinstance(campaign, FlowCampaign):
        for count, needs, is_alone, mean_s, need_s in campaign.wants(cluster):
            add((needs.gpus, needs.cores, needs.time_s, needs.memory_bytes, is_alone), count, mean_s, need_s)
    else:
        unhinted = campaign.forecast_s(0.0)
        for setback in ready.ready_setbacks.values():
            if campaign.may_run_on(cluster.name, setback):
                mean_s, need_s = campaign.forecast_s(setback.hint) if setback.hint else unhinted
                mean_s = None if mean_s is None else max(mean_s, setback.need_s)
                add((*own, campaign.memory_of(setback), setback.is_alone), 1, mean_s, max(need_s, setback.need_s))
    if ready.plain_count and campaign.may_run_on(cluster.name, None):
        last_hint, first_hint = ready.hint_range()
        mean_s, need_s = campaign.forecast_s(first_hint)
        add((*own, terms.memory_bytes, False), ready.plain_count, mean_s, need_s, campaign.forecast_s(last_hint)[1])

    prefix = f"{cluster.name}/"
    benched = [place.removeprefix(prefix) for place in health.benched_nodes(campaign) if place.startswith(prefix)]
    rules = cluster.state.rules
    demands = []
    for shape, (count, total_s, least_s, greatest_s) in sorted(shapes.items(), reverse=True):
        if room <= 0:
            break
        gpus, cores, time_s, memory_bytes, is_alone = shape
        longest_need_s = cluster.longest_need_s(time_s)
        demands.append(
            Demand(
                campaign.id,
                min(count, room),
                max(cores, rules.task_cores),
                memory_bytes,
                terms.max_memory_bytes,
                gpus,
                None if math.isinf(total_s) else total_s,
                min(least_s, longest_need_s),
                min(greatest_s, longest_need_s),
                time_s or None,
                is_alone or not rules.packs_tasks or rules.task_cores > cores,
                frozenset([*benched, *cluster.state.avoided_until_s]),
                terms.checkpoint_signal is not None,
                campaign.overflows_to(cluster.name),
            )
        )
        room -= count
    return demands
