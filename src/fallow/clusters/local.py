"""This machine as a cluster of one node. Its one runner follows the idle cores by itself."""

import contextlib
import os
import shlex
import signal
import subprocess
import sys
from collections import defaultdict
from collections.abc import Sequence

import psutil

from fallow.clusters.base import Finding, KnownJob, Launch, Scheduler
from fallow.clusters.exchange import Exchange
from fallow.model.cluster import ClusterRules, ClusterView, JobState, Node, Submission, TaggedJob
from fallow.model.settings import ClusterSettings
from fallow.model.units import counted, format_size
from fallow.runner.environment import BUNDLE_VARIABLE
from fallow.runner.machine import Machine, visible_gpus
from fallow.runner.outputs import remove_tree
from fallow.runner.scratch import scratch_root

RULES = ClusterRules(whole_nodes=True, has_queue=False, has_time_limits=False, is_list_certain=True)


class Local(Scheduler):
    default_cycle_s = 1.0
    is_batch = False

    def __init__(self, settings: ClusterSettings, exchange: Exchange) -> None:
        super().__init__(settings, exchange)
        self._children: dict[str, subprocess.Popen[bytes]] = {}
        self._keepers: dict[str, psutil.Process] = {}
        self._orphaned: set[str] = set()
        self._ended: set[str] = set()
        self._sessions: dict[str, int] = {}

    def poll(self, known: Sequence[KnownJob]) -> ClusterView:
        tags = {job.tag for job in known}
        self._sessions = {job.tag: int(job.id) for job in known if job.id and self._is_watched(job.tag)}
        self._ended &= tags
        self._orphaned &= tags
        for tag, child in list(self._children.items()):
            if child.poll() is not None:
                del self._children[tag]
                if child.returncode == 0:
                    # The keeper has seen to it that nothing is left.
                    self._ended.add(tag)
        self._keepers = {tag: keeper for tag, keeper in self._keepers.items() if _is_alive(keeper)}
        unsure = tags - self._keepers.keys() - self._ended
        ending = self._look_for(unsure) if unsure else set()
        jobs = [TaggedJob(tag, str(keeper.pid), JobState.RUNNING) for tag, keeper in self._keepers.items()]
        jobs += [TaggedJob(tag, str(self._sessions.get(tag, "")), JobState.ENDING) for tag in ending]
        return ClusterView([self._node(is_taken=bool(jobs))], jobs, RULES)

    def _is_watched(self, tag: str) -> bool:
        """Seen alive at the last poll. After a longer gap, its session's number may have become someone else's."""
        return tag in self._keepers or tag in self._orphaned

    def _look_for(self, tags: set[str]) -> set[str]:
        """Find runners that another driver started, and kill what dead ones left. Returns the tags with leftovers."""
        marked: dict[str, list[psutil.Process]] = defaultdict(list)
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error, OSError):
                if process.uids().real == os.getuid() and (tag := process.environ().get(BUNDLE_VARIABLE)) in tags:
                    marked[tag].append(process)
                    if os.getsid(process.pid) == process.pid and tag in process.cmdline()[-1]:
                        self._keepers[tag] = process
        # A task may have dropped the marker, but it is still in the runner's session.
        for tag in tags & self._sessions.keys() - self._keepers.keys():
            if members := _members_of(self._sessions[tag]):
                marked[tag] += members
        ending = marked.keys() - self._keepers.keys()
        # At first sight a worker may still be writing its last receipts.
        for tag in ending & self._orphaned:
            for process in marked[tag]:
                with contextlib.suppress(psutil.Error):
                    process.kill()
        self._orphaned |= ending
        for tag in tags - marked.keys():
            self._ended.add(tag)
            remove_tree(os.fsencode(scratch_root(self.settings.scratch, tag)))
        return ending

    def _node(self, *, is_taken: bool) -> Node:
        machine = Machine()
        cores = self.settings.cores or machine.cores()
        memory_bytes = (machine.memory_bytes() or (psutil.virtual_memory().total,))[0]
        gpus = visible_gpus() if self.settings.gpus is None else self.settings.gpus
        return Node(os.uname().nodename, cores, 0 if is_taken else cores, memory_bytes, None, gpus, gpus)

    def start(self, launch: Launch) -> Submission:
        try:
            with open(launch.log, "ab") as log:
                # A session of its own survives the terminal, and is an autogroup whose priority can be lowered.
                child = subprocess.Popen(
                    self._command(launch),
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    cwd="/",
                    env={**os.environ, BUNDLE_VARIABLE: launch.tag},
                    start_new_session=True,
                )
        except OSError as error:
            return Submission(launch.tag, error=f"cannot start a runner: {error}", is_refused=True)
        self._children[launch.tag] = child
        self._keepers[launch.tag] = psutil.Process(child.pid)
        return Submission(launch.tag, str(child.pid))

    def _command(self, launch: Launch) -> list[str]:
        return [self.settings.python or sys.executable, "-I", "-S", launch.runner, launch.runner_argument()]

    def job_script(self, launch: Launch) -> str:
        return shlex.join(self._command(launch)) + "\n"

    def cancel(self, jobs: Sequence[TaggedJob]) -> None:
        for job in jobs:
            with contextlib.suppress(KeyError, psutil.Error):
                self._keepers[job.tag].send_signal(signal.SIGTERM)
                self._keepers[job.tag].send_signal(signal.SIGCONT)

    def inspect(self) -> list[Finding]:
        return describe_machine(self._node(is_taken=False), self.settings)


def describe_machine(node: Node, settings: ClusterSettings) -> list[Finding]:
    size = f"{counted(node.cores, 'core')}, {format_size(node.memory_bytes or 0)}, {counted(node.gpus, 'GPU')}"
    if settings.polite:
        manner = Finding("ok", "priority", "tasks run at the lowest priority, and follow the idle cores")
    else:
        manner = Finding("warning", "priority", "polite is off: tasks compete with other programs as equals")
    return [Finding("ok", "machine", size), manner]


def _members_of(session: int) -> list[psutil.Process]:
    members = []
    for process in psutil.process_iter():
        with contextlib.suppress(OSError):
            if os.getsid(process.pid) == session and _is_alive(process):
                members.append(process)
    return members


def _is_alive(process: psutil.Process) -> bool:
    with contextlib.suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False
