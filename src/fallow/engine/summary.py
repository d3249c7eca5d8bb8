"""A campaign's state in numbers and in words."""

import math

from fallow.engine import health
from fallow.engine.bundle import Bundle
from fallow.engine.campaign import LOSSES_BEFORE_REPORT, Campaign
from fallow.engine.cluster import Cluster
from fallow.engine.deadlines import deadline_notices
from fallow.engine.engine import Engine
from fallow.model.campaign import cluster_name
from fallow.model.status import CampaignStatus, TaskCounts
from fallow.model.units import counted, format_duration, format_size

_PROGRESS_POINTS = 12
_TASKS_BEFORE_SUGGESTIONS = 5
# Below these, the figures are mostly the shell's own, and no limit is worth setting.
_NOTABLE_BYTES, _NOTABLE_S = 50_000_000, 10.0


def summarise(engine: Engine, campaign: Campaign, now_s: float) -> CampaignStatus:
    state = campaign.state
    running = min(campaign.running, campaign.tasks_left)
    rest = campaign.tasks_left - running
    bundles = _bundles_of(engine, campaign)
    tasks_per_s = _rate_per_s(campaign, now_s) if campaign.is_active else None
    why = _why(engine, campaign) if campaign.unfinished > running and not state.is_cancelled else ""
    return CampaignStatus(
        name=state.name,
        state=_state_word(campaign),
        tasks=TaskCounts(
            total=state.total,
            done=state.done,
            failed=state.failed,
            running=running,
            waiting=0 if state.is_cancelled else rest,
            cancelled=state.barred + (rest if state.is_cancelled else 0),
        ),
        preemptions=state.preemptions,
        skipped=state.skipped,
        cores_held=sum(bundle.usable_cores for bundle in bundles if bundle.counts.get(campaign.id)),
        jobs=len(bundles),
        tasks_per_s=tasks_per_s,
        time_left_s=round(campaign.unfinished / tasks_per_s, 1) if tasks_per_s else None,
        core_hours=round(state.core_s / 3600, 6),
        wasted_core_hours=round(state.wasted_core_s / 3600, 6),
        paused_by=state.paused_by if campaign.unfinished and not state.is_cancelled else None,
        why=why,
        notices=tuple(_notices(engine, campaign, why)),
        suggestions=tuple(_suggestions(campaign)),
        failures=tuple(sorted(state.failure_groups.values(), key=lambda group: -group.count)),
        revision=state.revision,
    )


def _state_word(campaign: Campaign) -> str:
    if not campaign.unfinished:
        return "failed" if campaign.state.failed or campaign.state.epilogues_failed else "done"
    if campaign.state.is_cancelled:
        return "cancelled"
    if campaign.state.paused_by is not None:
        return "paused"
    return "running" if campaign.granted else "waiting"


def _bundles_of(engine: Engine, campaign: Campaign) -> list[Bundle]:
    """Those that hold its tasks, or that no other campaign has a use for."""
    others = {name for other in engine.active() if other is not campaign for name in other.state.terms.all_clusters}
    own = set(campaign.state.terms.all_clusters) - others
    return [
        bundle
        for bundle in engine.bundles.values()
        if bundle.counts.get(campaign.id)
        or (
            bundle.state.cluster in own
            and bundle.state.gone_s is None
            and engine.clusters[bundle.state.cluster].is_awaited(bundle)
        )
    ]


def _rate_per_s(campaign: Campaign, now_s: float) -> float | None:
    """Tasks ended per second, over a window of several task lengths."""
    state = campaign.state
    ended = state.done + state.failed
    step_s = max(5.0, (campaign.forecast_s(0.0)[0] or 0.0) / 2)
    if campaign.granted and (not state.progress or now_s - state.progress[-1][0] >= step_s):
        state.progress = [*state.progress[1 - _PROGRESS_POINTS :], (now_s, ended)]
    if not state.progress or now_s - state.progress[0][0] < 0.5 or ended <= state.progress[0][1]:
        return None
    return float(f"{(ended - state.progress[0][1]) / (now_s - state.progress[0][0]):.3g}")


def _why(engine: Engine, campaign: Campaign) -> str:
    state, terms = campaign.state, campaign.state.terms
    if engine.stop_message is not None:
        return f"the operator has stopped fallow: {engine.stop_message}"
    if state.paused_by is not None:
        by = {"user": "it was paused", "interrupt": "it was interrupted"}.get(state.paused_by, "it paused itself")
        return f"{by}: {state.pause_reason}" if state.pause_reason else by
    if not campaign.tasks_left:
        return f"its epilogue has yet to end on {', '.join(sorted(state.epilogues_due))}"
    if terms.slots is not None and campaign.running >= terms.slots:
        return f"it runs at most {counted(terms.slots, 'task')} at once (--slots)"
    if state.capacity and state.capacity.slots is not None and campaign.running >= state.capacity.slots:
        return f"{counted(state.capacity.slots, 'task')} at once will do for its deadline"
    if engine.most_running is not None and sum(it.running for it in engine.campaigns.values()) >= engine.most_running:
        return f"the site allows {counted(engine.most_running, 'running task')}"
    if not campaign.ready.count and campaign.granted == campaign.running:
        if campaign.requeued:
            return "tasks asked to be run again, and pause first"
        if state.is_flow and not state.streaks:
            return "the other tasks depend on those that are running"
        return "failed tasks are held until it is clear whether their node is at fault"
    reasons = [(name, _why_on(engine, campaign, engine.cluster(name))) for name in terms.clusters]
    if len(reasons) == 1:
        return reasons[0][1]
    return "; ".join(f"on {cluster_name(name)}, {reason}" for name, reason in reasons)


def _why_on(engine: Engine, campaign: Campaign, cluster: Cluster) -> str:
    state, terms = cluster.state, campaign.state.terms
    bundles = [bundle.state for bundle in cluster.bundles.values()]
    if (aside := campaign.state.avoided.get(health.whole(cluster.name))) is not None:
        return f"every task failed ({aside.cause}), so the cluster is set aside for now"
    if state.poll_error or cluster.file_error:
        return state.poll_error or f"the bundles' folder cannot be used ({cluster.file_error})"
    if cluster.nodes and not any(
        node.could_hold(terms.cores, terms.memory_bytes, terms.gpus) for node in cluster.nodes
    ):
        return "no node is large enough for a task"
    if state.submit_error:
        return f"submissions fail, and are tried again with growing pauses: {state.submit_error}"
    if state.pace_reason:
        return state.pace_reason
    if why := next((bundle.room_why for bundle in bundles if bundle.room_why), ""):
        return why
    if not campaign.ready.count and any(it.state.gone_s is not None and it.grants for it in cluster.bundles.values()):
        return "a job has ended, and its last receipts may still be on their way"
    if not campaign.granted:
        users = {grant.campaign for bundle in cluster.bundles.values() for grant in bundle.grants.values()}
        if names := sorted(engine.campaigns[user].state.name for user in users):
            return f"its turn comes after {', '.join(names)}"
    waiting = [bundle for bundle in bundles if not bundle.is_running and not bundle.is_draining]
    if waiting and state.rules.has_queue:
        causes = ", ".join(sorted({bundle.waits_for for bundle in waiting if bundle.waits_for}))
        return f"fallow has {counted(len(waiting), 'job')} in the queue for idle cores" + (causes and f" ({causes})")
    if any(bundle.counts.get(campaign.id) for bundle in cluster.bundles.values()):
        is_preparing = campaign.needs_prologue(cluster.name)
        return "the prologue has yet to end" if is_preparing else "all the cores that could be had are at work"
    return "a runner is starting" if bundles or not state.reason else state.reason


def _notices(engine: Engine, campaign: Campaign, why: str) -> list[str]:
    state = campaign.state
    notices = deadline_notices(campaign)
    notices += [
        f"node {place.rpartition('/')[2]} is avoided, since every task failed there ({avoidance.cause})"
        for place, avoidance in state.avoided.items()
        if not place.endswith("/")
    ]
    notices += [
        f"cluster {cluster_name(place)} is set aside, since every task failed there ({aside.cause})"
        + ("; it will be tried again, with growing pauses" if campaign.unfinished else "")
        for place in state.terms.clusters
        if (aside := state.avoided.get(health.whole(place))) is not None
    ]
    notices += [
        f"the epilogue failed on {name} ({cause}); `fallow retry` runs it again"
        for name, cause in state.epilogues_failed.items()
    ]
    if state.barred:
        notices.append(f"{counted(state.barred, 'task')} cancelled, for depending on one that failed")
    if state.files_on_nodes:
        files = counted(state.files_on_nodes, "intermediate file")
        notices.append(f"{files} stayed on the nodes and went with them; a step with `keep = true` keeps its outputs")
    if state.outdated:
        notices.append(f"{counted(state.outdated, 'task')} had to run again, for files that had stayed on a node")
    if not campaign.unfinished:
        return notices
    for name in state.terms.all_clusters:
        error = engine.cluster(name).state.poll_error
        is_news = (campaign.is_active or campaign.running > 0) and error not in why
        if error and (is_news or len(state.terms.clusters) > 1):
            notices.append(f"cluster {cluster_name(name)} is set aside until it answers: {error}")
        if nodes := engine.cluster(name).state.avoided_until_s:
            notices.append(f"no runner starts on {', '.join(sorted(nodes))}, which fallow avoids for now")
    for bundle in engine.bundles.values():
        if bundle.counts.get(campaign.id) and bundle.running > bundle.usable_cores > 0:
            notices.append(f"some tasks are suspended, since {bundle.state.room_why}")
    losers = sorted(task for task, setback in campaign.ready.setbacks.items() if setback.losses >= LOSSES_BEFORE_REPORT)
    if losers:
        fallback = state.terms.fallback
        notices.append(
            f"{counted(len(losers), 'task')} cut short {LOSSES_BEFORE_REPORT} times or more "
            f"({', '.join(map(str, losers[:5]))}{', ...' if len(losers) > 5 else ''}): "
            + (f"moved to {cluster_name(fallback)}" if fallback else "--fallback CLUSTER would run them elsewhere")
        )
    return notices


def _suggestions(campaign: Campaign) -> list[str]:
    usage, terms = campaign.state.usage, campaign.state.terms
    suggestions = []
    if any(group.cause.startswith("out of memory") for group in campaign.state.failure_groups.values()):
        more = format_size(
            4 * max(terms.memory_bytes, terms.max_memory_bytes, 1_000_000_000 * (not terms.memory_bytes))
        )
        suggestions.append(f"some tasks ran out of memory: retry with --max-memory {more}")
    if usage.count < _TASKS_BEFORE_SUGGESTIONS:
        return suggestions
    usual_bytes, most_bytes = usage.memory_bytes(0.95), usage.memory_bytes(1.0)
    if usual_bytes and most_bytes and (terms.memory_bytes or most_bytes > _NOTABLE_BYTES):
        flags = f"--memory {_round_up(usual_bytes)}"
        if most_bytes > 1.5 * usual_bytes:
            flags += f" --max-memory {_round_up(most_bytes)}"
        suggestions.append(f"finished tasks used up to {format_size(most_bytes)}: {flags} would do")
    limit_s = 60 * math.ceil(2 * usage.longest_s / 60) or 60
    has_fitting_limit = limit_s <= (terms.time_s or 0) <= 2 * limit_s
    if (terms.time_s or usage.longest_s > _NOTABLE_S) and not has_fitting_limit:
        limit = format_duration(limit_s)
        suggestions.append(f"the longest task took {format_duration(usage.longest_s)}: --time {limit} would do")
    return suggestions


def _round_up(size_bytes: int) -> str:
    """With a fifth to spare, and two digits."""
    step = 10 ** (len(str(size_bytes)) - 2)
    return format_size(math.ceil(1.2 * size_bytes / step) * step)
