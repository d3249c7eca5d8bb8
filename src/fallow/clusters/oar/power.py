"""Switch OAR's nodes through its standby state: `Absent`, with an `available_upto` in the future."""

import re
import time
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from fallow.clusters.exchange import Run
from fallow.clusters.oar.client import Client
from fallow.clusters.oar.nodes import Layout, by_node
from fallow.clusters.oar.options import OarsubOptions
from fallow.clusters.oar.replies import Resource
from fallow.clusters.oar.survey import Survey, Surveyor
from fallow.clusters.power_switch import PoweredNode, PowerSwitch, PowerView
from fallow.model.cluster import JobState
from fallow.model.errors import InputError
from fallow.model.settings import ClusterSettings

OAR_CONF = Path("/etc/oar/oar.conf")
# For a scheduler's pass that began before a drain to show what it has started.
_SETTLING_S = 3.0
_STATE_CHANGE_LOOKS = 10
# A node is left on from this long before a job that OAR has planned on it, which may be an advance reservation.
_PLANNED_LEAD_S = 900.0


@dataclass(frozen=True)
class SiteCommands:
    """Shell commands that take node names on standard input, as those in oar.conf do."""

    sleep: str = ""
    wake: str = ""

    def or_those_of(self, conf: Path) -> "SiteCommands":
        try:
            text = conf.read_text(errors="replace")
        except OSError:
            return self

        def setting(action: str) -> str:
            found = re.findall(
                rf"^\s*(?:ENERGY_SAVING|SCHEDULER)_NODE_MANAGER_{action}_CMD\s*=(.*)", text, re.MULTILINE
            )
            value = found[-1].strip() if found else ""
            return value[1:-1] if value[:1] in ("'", '"') and value[-1] == value[0] else value

        return SiteCommands(self.sleep or setting("SLEEP"), self.wake or setting("WAKE_UP"))


class OarPower(PowerSwitch):
    """Making a node absent kills its jobs, so it is first drained and looked at again. A hold is a drain too.

    `remember` is given the nodes that we have drained, before we do, so that another process can undo it.
    """

    def __init__(
        self, client: Client, commands: SiteCommands, drained: Collection[str], remember: Callable[[list[str]], None]
    ) -> None:
        super().__init__(client)
        self._client, self._commands, self._remember = client, commands, remember
        self._drained = set(drained)
        # Those of a normal job, which may use every resource.
        self._options = OarsubOptions(
            ClusterSettings(name="power", kind="oar", partition="default", allow_non_preemptible=True)
        )

    def check(self) -> list[str]:
        if not self._commands.wake:
            raise InputError(f"no command that wakes a node is known from {OAR_CONF}", "give --wake-command")
        return [] if self._commands.sleep else ["with no --sleep-command, nodes go on standby but keep their power"]

    def look(self) -> PowerView:
        # A new one each time, since a surveyor keeps the nodes' states for a while.
        survey = Surveyor(self._client, "").survey((), reads_gantt=True)
        busy = {it for job in survey.jobs if job.state is not JobState.WAITING for it in job.resources or ()}
        plans = [job for job in (survey.planned or {}).values() if job.state is JobState.WAITING and job.start]
        soon = {it for job in plans if (job.start or 0) < survey.now + _PLANNED_LEAD_S for it in job.resources or ()}
        nodes = [self._node(name, own, survey, busy, soon) for name, own in by_node(survey.resources).items()]
        return PowerView(nodes, Layout(survey, self._options).normal_jobs() or ())

    def switch_off(self, names: Sequence[str]) -> None:
        held = set(self._drained)
        self._drain_only(held | set(names))
        try:
            time.sleep(_SETTLING_S)
            still_idle = [
                it.name for it in self.look().nodes if it.name in names and it.free_cores == it.cores and not it.barred
            ]
            if not still_idle:
                return
            self._set(still_idle, "--no-wait", "--state", "Absent")
            for _ in range(_STATE_CHANGE_LOOKS):
                if all(it.state == "off" for it in self.look().nodes if it.name in still_idle):
                    break
                time.sleep(1.0)
            if self._commands.sleep:
                self._run_site_command(self._commands.sleep, still_idle)
        finally:
            self._drain_only(held)

    def switch_on(self, names: Sequence[str]) -> None:
        """A node makes itself `Alive` once it has booted."""
        self._run_site_command(self._commands.wake, names)

    def hold(self, names: Collection[str], lease_s: float) -> None:
        self._drain_only(set(names))

    def release(self) -> None:
        self._drain_only(set())

    def _node(self, name: str, own: list[Resource], survey: Survey, busy: set[int], soon: set[int]) -> PoweredNode:
        is_asleep = all(it.is_asleep(survey.now) for it in own)
        states = {it.state for it in own} - {"Alive"}
        trouble = "" if is_asleep else ", ".join(sorted(states)).lower()
        if name not in self._drained and any(it.is_draining for it in own):
            trouble = "drain"
        barred = "reserved" if any(it.id in soon for it in own) and not is_asleep else ""
        if not all(replace(it, state="Absent").is_asleep(survey.now + _PLANNED_LEAD_S) for it in own):
            barred = "excluded by available_upto"
        free_cores = sum(it.id not in busy for it in own)
        return PoweredNode(name, len(own), free_cores, "off" if is_asleep else "on", trouble or barred, bool(trouble))

    def _drain_only(self, names: set[str]) -> None:
        added, removed = names - self._drained, self._drained - names
        if added:
            self._drained |= added
            self._remember(sorted(self._drained))
            self._set(added, "--property", "drain=YES")
        if removed:
            self._set(removed, "--property", "drain=NO")
            self._drained -= removed
            self._remember(sorted(self._drained))

    def _set(self, names: Collection[str], *change: str) -> None:
        hosts = (word for name in sorted(names) for word in ("--hostname", name))
        command = self._client.command("oarnodesetting", *hosts, *change)
        self._do(replace(command, also_look_in=command.also_look_in or "/usr/sbin"))

    def _run_site_command(self, command: str, names: Sequence[str]) -> None:
        self._do(Run(["/bin/sh", "-c", command], "".join(f"{name}\n" for name in names).encode(), timeout_s=120.0))
