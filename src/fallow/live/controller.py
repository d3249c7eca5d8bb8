"""A cluster's harvest policy, as the driver keeps it: chosen, restored, asked, and saved."""

import dataclasses
import json
import logging

import msgspec

from fallow.engine.cluster import Cluster
from fallow.engine.engine import Engine
from fallow.model.errors import FallowError
from fallow.model.harvest import HarvestDecision, HarvestObservation, HarvestPolicy
from fallow.policies.harvest import DEFAULT_CONTROLLER, make_harvest_policy

log = logging.getLogger("fallow.driver")


class Controller:
    def __init__(self, engine: Engine, cluster: Cluster) -> None:
        self.name = ""
        self._engine = engine
        self._cluster = cluster
        self._choice = ""
        self._policy: HarvestPolicy | None = None
        self._trouble = ""

    @property
    def reads_gantt(self) -> bool:
        return bool(getattr(self._policy, "reads_gantt", False))

    def choose(self, clusters_own: str) -> None:
        """One loop runs a cluster. Of the campaigns there that name one, the latest of highest priority decides."""
        users = [it.state.terms for it in self._engine.active() if self._cluster.name in it.state.terms.all_clusters]
        if not users and self._choice:
            return
        chooser = max((it for it in reversed(users) if it.controller), key=lambda terms: terms.priority, default=None)
        name = (chooser and chooser.controller) or clusters_own or DEFAULT_CONTROLLER
        parameters = chooser.controller_parameters if chooser else {}
        choice = f"{name} {json.dumps(parameters, sort_keys=True)}"
        if choice == self._choice and self._policy is not None:
            return
        self.name, self._choice, self._policy = name, choice, None
        try:
            self._policy = self._with_memory(make_harvest_policy(name, parameters))
        except FallowError as error:
            self._trouble = f"the controller cannot be loaded: {error}"

    def _with_memory(self, policy: HarvestPolicy) -> HarvestPolicy:
        state = self._cluster.state
        if state.policy_name == self._choice and state.policy_memory is not None:
            try:
                return msgspec.convert(state.policy_memory, type(policy), strict=False)
            except (msgspec.ValidationError, TypeError, NameError) as error:
                log.warning("the memory of controller %s no longer fits it, and is dropped: %s", self.name, error)
        state.policy_name, state.policy_memory = self._choice, None
        return policy

    def step(self, seen: HarvestObservation) -> HarvestDecision:
        """A policy that fails decides nothing, and says why."""
        if self._policy is None:
            return HarvestDecision(reason=self._trouble)
        try:
            decision = self._policy.step(seen)
            # What cannot be saved must not reach the engine, or no later step could be saved either.
            plain = json.loads(msgspec.json.encode(decision, enc_hook=float))
            plain["signals"] = {name: value for name, value in plain["signals"].items() if value is not None}
            plain["holds_for_s"] = 0.0
            if dataclasses.is_dataclass(self._policy):
                self._cluster.state.policy_memory = json.loads(msgspec.json.encode(self._policy, enc_hook=float))
            return msgspec.convert(plain, HarvestDecision)
        except (Exception, SystemExit) as error:
            reason = f"the controller {self.name} failed: {type(error).__name__}: {error}"
            if reason != self._cluster.state.reason:
                log.exception(reason)
            return HarvestDecision(reason=reason)
