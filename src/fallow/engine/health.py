"""Tell a bad node from bad tasks.

On a cluster, a failure is held until that is clear. A success on the same node blames the task. A run of failures
there, while another node succeeds, blames the node: it is avoided, and its tasks go again with their retries intact.
"""

from collections.abc import Collection

from fallow.engine.campaign import Campaign
from fallow.engine.state import Avoidance, Failure, Streak

# Failures in a row that bench a node: few if it never had a success, more if it has.
_STREAK_ON_NEW_NODE, _STREAK_ON_PROVEN_NODE = 3, 10
_NODES_THAT_BLAME_THE_TASKS = 3
PATIENCE_S = 60.0
_AVOID_S = 3600.0
_MOST_FORGIVEN = 5
_MOST_PROVEN_NODES = 512


def whole(place: str) -> str:
    """A cluster as the start of its nodes' names, under which all of it can be avoided."""
    return f"{place}/"


def _cluster_of(node: str) -> str:
    return node.rpartition("/")[0]


def note_failure(campaign: Campaign, node: str, failure: Failure, now_s: float, *, has_other_nodes: bool) -> None:
    state = campaign.state
    # The same tasks come first each time that a broken cluster is tried again.
    is_spent = (
        campaign.ready.setbacks[failure.task].forgiven >= _MOST_FORGIVEN and _cluster_of(node) not in state.times_aside
    )
    if (aside := state.avoided.get(whole(_cluster_of(node)))) is not None and has_other_nodes:
        forgive(campaign, failure, aside)
    elif not has_other_nodes or state.blames_tasks or is_spent:
        campaign.charge(failure)
    elif node in state.avoided:
        forgive(campaign, failure, state.avoided[node])
    else:
        state.streaks.setdefault(node, Streak(now_s)).held.append(failure)


def note_success(campaign: Campaign, node: str) -> None:
    state = campaign.state
    state.blames_tasks = False
    if len(state.proven_nodes) < _MOST_PROVEN_NODES:
        state.proven_nodes.add(node)
    if state.avoided:
        state.avoided.pop(node, None)
        state.avoided.pop(whole(_cluster_of(node)), None)
    if state.times_aside:
        state.times_aside.pop(_cluster_of(node), None)
    if state.streaks:
        if node in state.streaks:
            _blame_tasks(campaign, node)
        for streak in state.streaks.values():
            streak.succeeded_elsewhere = True


def is_benched(campaign: Campaign, node: str) -> bool:
    state = campaign.state
    if node in state.avoided or whole(_cluster_of(node)) in state.avoided:
        return True
    streak = state.streaks.get(node)
    enough = _STREAK_ON_PROVEN_NODE if node in state.proven_nodes else _STREAK_ON_NEW_NODE
    return streak is not None and len(streak.held) >= enough


def benched_nodes(campaign: Campaign) -> list[str]:
    return [node for node in (*campaign.state.avoided, *campaign.state.streaks) if is_benched(campaign, node)]


def review(
    campaign: Campaign, busy_nodes: Collection[str], node_count: int, now_s: float, doubted: Collection[str]
) -> None:
    """Settle the streaks that can be settled. `busy_nodes` hold grants; `doubted` ones blame no task yet."""
    state = campaign.state
    for node in [node for node, avoidance in state.avoided.items() if now_s >= avoidance.until_s]:
        del state.avoided[node]
        campaign.touch()
    has_more = campaign.is_active and campaign.ready.count > 0
    for node, streak in list(state.streaks.items()):
        is_overdue = now_s - streak.since_s > PATIENCE_S
        if not is_benched(campaign, node):
            is_waiting_for_proof = node in busy_nodes and not (is_overdue and node in state.proven_nodes)
            if not is_waiting_for_proof and node not in doubted and (is_overdue or not has_more):
                _blame_tasks(campaign, node)
        elif streak.succeeded_elsewhere or (node not in state.proven_nodes and state.usage.count):
            avoidance = state.avoided[node] = Avoidance(now_s + _AVOID_S, streak.held[-1].cause)
            for failure in state.streaks.pop(node).held:
                forgive(campaign, failure, avoidance)
    benched = [node for node in state.streaks if is_benched(campaign, node) and node not in doubted]
    if not benched:
        return
    working = sum(not is_benched(campaign, node) for node in busy_nodes)
    is_everywhere = len(benched) >= min(_NODES_THAT_BLAME_THE_TASKS, node_count) and len(benched) > 3 * working
    is_overdue = now_s - min(state.streaks[node].since_s for node in benched) > PATIENCE_S
    if is_everywhere or (not working and (is_overdue or not has_more)):
        state.blames_tasks = not doubted
        for node in [node for node in state.streaks if node not in doubted]:
            _blame_tasks(campaign, node)


def forgive(campaign: Campaign, failure: Failure, avoidance: Avoidance) -> None:
    setback = campaign.ready.setback(failure.task, 0.0)
    setback.forgiven += 1
    campaign.ready.put_back(setback.task, setback.hint)
    avoidance.tasks = [*avoidance.tasks[-49:], failure.task]
    campaign.touch()


def _blame_tasks(campaign: Campaign, node: str) -> None:
    state = campaign.state
    for failure in state.streaks.pop(node).held:
        for other, avoidance in list(state.avoided.items()):
            if failure.task in avoidance.tasks:
                avoidance.tasks.remove(failure.task)
                # One bad task among many does not clear a node; that all of them fail elsewhere too does.
                if not avoidance.tasks:
                    del state.avoided[other]
        campaign.charge(failure)
    campaign.touch()
