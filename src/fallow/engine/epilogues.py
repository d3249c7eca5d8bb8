"""A campaign's epilogues: one for each cluster where it has run, after its last task.

They take turns as the campaign's task 0, and so are granted, preempted and recorded as any task is.
"""

from fallow.engine.campaign import Campaign, Ending, describe, with_last_line
from fallow.model.campaign import Outcome, cluster_name
from fallow.runner.worklist import EPILOGUE

_MOST_DEATHS = 5


def note_use(campaign: Campaign, place: str) -> None:
    state = campaign.state
    if state.terms.only_on(place).has_epilogue and not campaign.needs_prologue(place):
        state.epilogues_due.add(cluster_name(place))


def review(campaign: Campaign) -> None:
    state = campaign.state
    # Its owner may have taken a cluster, or its epilogue, out of the campaign.
    kept = {cluster_name(place) for place in state.terms.all_clusters if state.terms.only_on(place).has_epilogue}
    if not state.epilogues_due <= kept:
        state.epilogues_due &= kept
        campaign.touch()
    setback = campaign.ready.setbacks.get(EPILOGUE)
    is_due = bool(state.epilogues_due) and not campaign.tasks_left
    if is_due and setback is None:
        campaign.ready.setback(EPILOGUE, 0.0)
        campaign.ready.put_back(EPILOGUE, 0.0)
    elif not is_due and setback is not None and setback.is_ready:
        campaign.ready.take_setback(setback)
        campaign.ready.forget(EPILOGUE)


def conclude(campaign: Campaign, place: str, ending: Ending) -> None:
    state, name, setback = campaign.state, cluster_name(place), campaign.ready.setback(EPILOGUE, 0.0)
    state.preemptions += ending.outcome.is_preemption
    setback.deaths += ending.outcome in (Outcome.LOST, Outcome.CUT, Outcome.EVICTED)
    has_failed = ending.outcome in (Outcome.FAILED, Outcome.TIMEOUT, Outcome.MEMORY) or setback.deaths >= _MOST_DEATHS
    if has_failed:
        cause = describe(ending.outcome, ending.exit_code, ending.cause)
        state.epilogues_failed[name] = with_last_line(cause, ending.stderr_tail)
    elif ending.outcome is Outcome.DONE:
        state.epilogues_failed.pop(name, None)
    else:
        campaign.ready.put_back(EPILOGUE, 0.0)
        return
    state.epilogues_due.discard(name)
    campaign.ready.forget(EPILOGUE)


def retry_failed(campaign: Campaign) -> None:
    campaign.state.epilogues_due.update(campaign.state.epilogues_failed)
    campaign.state.epilogues_failed = {}
