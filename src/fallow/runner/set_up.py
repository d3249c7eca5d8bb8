"""A campaign's environment on this node, once its set-up script has run."""

import os
from typing import Optional

from . import environment
from .attempt import Child
from .outputs import Capture
from .scratch import Scratch
from .worklist import Order

LONGEST_SET_UP_S = 1800.0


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

    def launch(self, scratch: Scratch) -> None:
        folder = scratch.take("set-up-{id}-{revision}-{cores}".format(**self.campaign).encode())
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
