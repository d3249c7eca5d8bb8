"""Grants that were written off while their cluster was out of reach: of two attempts, the first success counts."""

from collections.abc import Iterable, Mapping

from fallow.engine.bundle import Bundle
from fallow.engine.campaign import Campaign
from fallow.runner.worklist import EPILOGUE


def would_count(bundle: Bundle, serial: int, campaigns: Mapping[str, Campaign]) -> bool:
    """Whether a success under this serial number would be its task's first result."""
    late = bundle.state.written_off.get(serial)
    if late is None:
        return serial in bundle.grants
    campaign = campaigns.get(late.campaign)
    # A workflow's policy has to know where each task runs, so there a late result is not taken.
    if campaign is None or campaign.state.is_flow or late.task == EPILOGUE:
        return False
    return late.task in campaign.ready.setbacks


def take_if_waiting(campaign: Campaign, task: int) -> bool:
    """Take a task that no bundle holds out of its queue, or from among the failures that are in doubt."""
    if (setback := campaign.ready.ready_setbacks.get(task)) is not None:
        campaign.ready.take_setback(setback)
        return True
    for streak in campaign.state.streaks.values():
        if (failure := next((it for it in streak.held if it.task == task), None)) is not None:
            streak.held.remove(failure)
            return True
    return False


def holder_of(campaign: Campaign, task: int, bundles: Iterable[Bundle]) -> tuple[Bundle, int] | None:
    """With the grant's serial number."""
    grants = ((bundle, *item) for bundle in bundles if bundle.counts.get(campaign.id) for item in bundle.grants.items())
    return next(((bundle, at) for bundle, at, it in grants if it.task == task and it.campaign == campaign.id), None)


def kill_needless(bundle: Bundle, campaigns: Mapping[str, Campaign]) -> None:
    """Written-off attempts whose tasks have ended elsewhere."""
    state = bundle.state
    if needless := {serial for serial in state.written_off if not would_count(bundle, serial, campaigns)}:
        state.written_off = {serial: it for serial, it in state.written_off.items() if serial not in needless}
        state.kill = (*state.kill, *sorted(needless))
        bundle.touch()
