"""A campaign's environment on this node, once its set-up script has run."""

import itertools
import os
from typing import Dict, List, Optional, Set, Tuple

from . import environment
from .attempt import Child
from .outputs import Capture
from .records import Record
from .scratch import Scratch
from .worklist import Order

LONGEST_SET_UP_S = 1800.0
_NUMBERS = itertools.count()


class SetUp(Child):
    """Runs once per campaign and bundle. Only the end of what it prints is kept."""

    def __init__(self, order: Order, tag: str, is_batch_job: bool, now_s: float) -> None:
        capture = Capture(len, cap_bytes=0)
        super().__init__(order, capture, capture, now_s)
        self.campaign = campaign = order.campaign
        self.environment = environment.base_environment(campaign, tag, is_batch_job)
        self.failure = ""
        self.limit_s = LONGEST_SET_UP_S
        self._shell: Optional[str] = None
        self._result_file = ""

    @property
    def has_script(self) -> bool:
        return bool(self.campaign["setup"])

    def launch(self, scratch: Scratch) -> None:
        folder = scratch.take(b"set-up-%d" % next(_NUMBERS))
        self._result_file = os.fsdecode(folder + b"/environment")
        os.umask(self.campaign["umask"])
        command = environment.set_up_command(self.campaign["setup"], self.environment, self._result_file)
        self.spawn(command, {**self.environment, b"TMPDIR": folder}, self.campaign)

    def conclude(self) -> None:
        if self.verdict:
            self.failure = "the set-up script took too long"
        elif self.exit_code:
            self.failure = f"the set-up script failed with exit code {self.exit_code}"
        elif not os.path.exists(self._result_file):
            self.failure = "the set-up script called exit or exec, so its environment was lost"
        else:
            self.environment = environment.read_environment(self._result_file)
            if "TMPDIR" in self.campaign["env"]:
                self.environment[b"TMPDIR"] = environment.to_bytes(self.campaign["env"]["TMPDIR"])

    def shell(self) -> str:
        if self._shell is None:
            self._shell = environment.find_program(self.campaign["shell"], self.environment)
        return self._shell


class Prologue(SetUp):
    """Runs once per campaign and cluster, before any set-up. It starts above a folder that it has yet to make."""

    @property
    def has_script(self) -> bool:
        return True

    def launch(self, scratch: Scratch) -> None:
        prologue = self.campaign["prologue"]
        self.limit_s = prologue["time_s"] or self.limit_s
        folder = os.path.abspath(self.campaign["folder"])
        while not os.path.isdir(folder):
            folder = os.path.dirname(folder)
        os.umask(self.campaign["umask"])
        command = environment.prologue_command(prologue["script"], self.environment)
        self.spawn(command, {**self.environment, b"PWD": environment.to_bytes(folder)}, {"folder": folder})

    def conclude(self) -> None:
        if self.verdict:
            self.failure = "the prologue took too long"
        elif self.exit_code:
            self.failure = f"the prologue failed with exit code {self.exit_code}"


class SetUps:
    """Those of one bundle. One that has failed stands until the driver gives its campaign another chance."""

    def __init__(self, tag: str, is_batch_job: bool) -> None:
        self._tag, self._is_batch_job = tag, is_batch_job
        self._by_key: Dict[Tuple[str, int, int], SetUp] = {}
        self._prologues_done: Set[str] = set()

    def find(self, campaign: Record) -> Optional[SetUp]:
        set_up = self._by_key.get(_key(campaign))
        is_outdated = set_up is not None and set_up.failure and set_up.campaign.get("chance") != campaign.get("chance")
        return None if is_outdated else set_up

    def add(self, order: Order, now_s: float) -> SetUp:
        prologue = order.campaign.get("prologue")
        kind = Prologue if prologue and prologue["id"] not in self._prologues_done else SetUp
        set_up = self._by_key[_key(order.campaign)] = kind(order, self._tag, self._is_batch_job, now_s)
        return set_up

    def conclude(self, set_up: SetUp, *, is_leaving: bool) -> List[Record]:
        """Its process has ended. Returns what the driver must hear."""
        campaign = set_up.campaign
        set_up.conclude()
        is_prepared = isinstance(set_up, Prologue) and not set_up.failure and not is_leaving
        if is_prepared or set_up.verdict == "stopped":
            del self._by_key[_key(campaign)]
        if not is_prepared:
            return []
        self._prologues_done.add(campaign["prologue"]["id"])
        return [{"k": "prologue", "campaign": campaign["id"], "id": campaign["prologue"]["id"]}]


def _key(campaign: Record) -> Tuple[str, int, int]:
    """The environment tells a task its cores, and those of a workflow differ."""
    return campaign["id"], campaign["revision"], campaign["cores"]
