"""Shmoys, Wein and Williamson's batches: an offline scheduler made online."""

from dataclasses import replace
from math import inf

from fallow.policies.workflow.observation import FlowDecision, FlowObservation, FlowPolicy
from fallow.policies.workflow.state import ArrivedFlow


class Batches:
    """Workflows that arrive wait for the next snapshot, which hands them all to the offline scheduler.

    A snapshot is taken when the batch before has ended, which at most doubles the offline scheduler's factor.
    With `period_s`, one is also taken that long after the last, and its batch runs beside the earlier ones.
    """

    def __init__(self, offline: FlowPolicy, period_s: float | None = None) -> None:
        self._offline = offline
        self._period_s = inf if period_s is None else period_s
        self._held: list[ArrivedFlow] = []
        self._admitted: list[ArrivedFlow] = []
        self._next_snapshot_s = inf

    def step(self, seen: FlowObservation) -> FlowDecision:
        self._held += seen.arrived
        while self._admitted and not self._admitted[-1].tasks_left:
            self._admitted.pop()
        batch: list[ArrivedFlow] = []
        if self._held and (not self._admitted or seen.now_s >= self._next_snapshot_s):
            batch, self._held = self._held, []
            self._admitted += batch
            self._next_snapshot_s = seen.now_s + self._period_s
        decision = self._offline.step(replace(seen, arrived=batch) if batch or seen.arrived else seen)
        if self._held and self._next_snapshot_s < inf:
            decision.wake_by(self._next_snapshot_s)
        return decision
