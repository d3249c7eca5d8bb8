"""One child of the runner, from its start to its receipt: an attempt at a task, or a set-up script."""

import contextlib
import errno
import os
import signal
import time
from functools import partial
from typing import Any, Dict, List, Optional, Sequence

from . import processes, records
from .checkpoint import Checkpoint
from .direct import without_a_shell
from .environment import ATTEMPT_VARIABLE, Environment, prologue_command, to_bytes
from .flow_files import FlowOutputs
from .mailbox import Mailbox
from .outputs import Capture, StagedFiles
from .records import Record
from .worklist import EPILOGUE, Order

_ATTEMPT_KEY = ATTEMPT_VARIABLE.encode()
_WORTH_SAVING = ("preempted", "cut", "stopped")
_READ_BYTES = 1 << 16
_MOST_PIPE_READS = 64  # of what is left in a pipe at the end; an escaped child could write for ever
_KEPT_FROM_FAILED_STDOUT_BYTES = 1 << 20


class Child:
    """A process group whose two output streams are read through pipes."""

    def __init__(self, order: Order, stdout: Capture, stderr: Capture, now_s: float) -> None:
        self.order = order  # for a set-up, the first that waits for it
        self.stdout, self.stderr = stdout, stderr
        self.started_s = now_s
        self.pid = 0
        self.pipes: Dict[int, Capture] = {}
        self.exit_code: Optional[int] = None  # as a shell gives it: 128 and the signal's number
        self.members: List[int] = []  # the tree at the last look, which may reach beyond the group
        self.verdict = ""  # why the runner ended it
        self.kill_at_s: Optional[float] = None
        self._write_ends: List[int] = []

    def spawn(
        self, arguments: List[str], environment: Environment, campaign: Record, direct: Sequence[str] = ()
    ) -> None:
        """`direct` is a path and arguments that do the same without a shell, to be tried first."""
        # Our own write ends stay open, so that the end of a task wakes us once and not three times.
        for capture in (self.stdout, self.stderr):
            read_end, write_end = os.pipe()
            self.pipes[read_end] = capture
            self._write_ends.append(write_end)
        os.chdir(to_bytes(campaign["folder"]))
        stdout, stderr = self._write_ends
        if direct:
            # The shell can also run a script that has no first line, and words its errors as users know them.
            with contextlib.suppress(OSError):
                self.pid = processes.spawn(list(direct[1:]), environment, stdout, stderr, direct[0])
        self.pid = self.pid or processes.spawn(arguments, environment, stdout, stderr)

    def read(self, pipe: int) -> bool:
        data = os.read(pipe, _READ_BYTES)
        if data:
            self.pipes[pipe].add(data)
        return bool(data)

    def signal(self, number: int) -> None:
        processes.send([-self.pid, *self.members], number)

    def stop(self, verdict: str, now_s: float, grace_s: float) -> None:
        """Ask it to end, and note when to insist."""
        if not self.verdict:
            self.verdict = verdict
            self.signal(signal.SIGTERM if grace_s else signal.SIGKILL)
            self.signal(signal.SIGCONT)
        self.kill_at_s = min(self.kill_at_s or now_s + grace_s, now_s + grace_s)

    def close_pipes(self) -> None:
        while self._write_ends:
            os.close(self._write_ends.pop())
        for pipe in self.pipes:
            os.set_blocking(pipe, False)
            try:
                for _ in range(_MOST_PIPE_READS):
                    if not self.read(pipe):
                        break
            except BlockingIOError:
                pass
            os.close(pipe)
        self.pipes = {}


def _files_of(order: Order, tag: str) -> StagedFiles:
    return (
        FlowOutputs(order, tag) if "task" in order.campaign else StagedFiles(order.campaign["folder"], order.files, tag)
    )


class Attempt(Child):
    def __init__(self, order: Order, mailbox: Mailbox, now_s: float) -> None:
        campaign = order.campaign
        self._store = partial(mailbox.store_output, campaign["id"])
        cap_bytes = campaign["max_output_bytes"]
        super().__init__(order, Capture(self._store, cap_bytes), Capture(self._store, cap_bytes), now_s)
        self.files = _files_of(order, mailbox.tag) if order.files else None
        self.scratch = b""
        self.checkpoint: Optional[Checkpoint] = None
        self._notified_s: Optional[float] = None
        self.gpus: List[str] = []
        self.cause = ""
        self.peak_bytes = self.mapped_bytes = 0
        self.kernel_kills_before = 0
        self.had_neighbours = self.catches_sigterm = False
        self.suspended_at_s: Optional[float] = None
        self.read_bytes = self.written_bytes = 0
        self.wait_s = 0.0  # blocked on files
        self.is_throttled = False
        self.suspended_s = 0.0
        self.ended_s = now_s
        self.reported_bytes = 0
        self.reported_s = now_s
        self.usage: Any = None
        self._started_epoch_s = time.time()
        self._mailbox = mailbox
        self._stdout_file: Optional[int] = None
        self._stdout_file_bytes = 0

    def launch(self, shell: str, shared: Environment, gpu_variables: List[str]) -> None:
        order, campaign = self.order, self.order.campaign
        environment = dict(shared)
        environment[b"FALLOW_TASK"] = b"%d" % order.task
        environment[_ATTEMPT_KEY] = b"%d" % order.serial
        environment[b"FALLOW_TMPDIR"] = self.scratch
        if "TMPDIR" not in campaign["env"]:
            environment[b"TMPDIR"] = self.scratch
        if order.memory_bytes:
            environment[b"FALLOW_MEMORY_MB"] = b"%d" % (order.memory_bytes // 1000000)
        for name in gpu_variables:
            environment[name.encode()] = ",".join(self.gpus).encode()
        os.umask(campaign["umask"])
        if self.files:
            self.files.make_folders()
            staged = self.files.staged
            if campaign["redirects_stdout"]:
                self._stdout_file = self._mailbox.persist(
                    lambda: os.open(staged[0], os.O_RDWR | os.O_CREAT | os.O_TRUNC, 0o666)
                )
                self.stdout = Capture(self._write_stdout_file, None)
            for number, path in enumerate(staged[1:] if campaign["redirects_stdout"] else staged, start=1):
                environment[b"FALLOW_OUTPUT_%d" % number] = path
        script = campaign["script"]
        arguments = [shell, *campaign["arguments"]] if "task" in campaign else []
        if order.task == EPILOGUE:
            self.spawn(prologue_command(script, environment)[:-1] + ["epilogue"], environment, campaign)
            return
        if script is None:
            script = order.values[0]
        elif campaign.get("takes_words"):
            arguments = [shell] + order.values
        else:
            # The script only names these variables, so no value is ever read as shell.
            for number, value in enumerate(order.values, start=1):
                environment[b"FALLOW_VALUE_%d" % number] = to_bytes(value)
        if campaign.get("checkpoint_signal"):
            script = self._ready_to_checkpoint(script, environment)
        is_plain = "task" in campaign and shell == "/bin/sh"
        direct = without_a_shell(script, environment, to_bytes(campaign["folder"])) if is_plain else []
        arguments = [shell, "-c", " " + script if script[:1] in "-+" else script, *arguments]
        self.spawn(arguments, environment, campaign, direct)

    def _ready_to_checkpoint(self, script: str, environment: Environment) -> str:
        order, number = self.order, self.order.campaign["checkpoint_signal"]
        name = f"{self._mailbox.tag}.{order.serial}"
        self.checkpoint = Checkpoint(self._mailbox.folder_for(order.campaign["id"]), order.task, name)
        self.checkpoint.prepare(order.checkpoint)
        environment[b"FALLOW_CHECKPOINT"] = os.fsencode(self.checkpoint.path)
        # Slurm's own TERM reaches every process, and would come first. And the shell must outlive the signal.
        return ("" if number == signal.SIGTERM else "trap '' TERM; ") + f"trap : {number}; {script}"

    def stop(self, verdict: str, now_s: float, grace_s: float) -> None:
        if self.checkpoint is None or verdict not in _WORTH_SAVING:
            super().stop(verdict, now_s, grace_s)
        elif not self.verdict:
            self.verdict, self._notified_s = verdict, now_s
            self.kill_at_s = now_s + self.order.campaign["checkpoint_time_s"]
            self.signal(self.order.campaign["checkpoint_signal"])
            self.resume(now_s)

    def _settle_checkpoint(self, checkpoint: Checkpoint, receipt: Record) -> None:
        # A task that the signal killed, or that ran out of time, may have left anything.
        if self._notified_s is not None and self.exit_code is not None and self.exit_code < 128 and checkpoint.keep():
            receipt.update(checkpoint=checkpoint.path, saved_s=round(self.run_s(self._notified_s), 3))
            if receipt["outcome"] == "preempted":
                receipt["outcome"] = "checkpointed"
        else:
            checkpoint.discard(is_task_done=receipt["outcome"] == "done")

    def _write_stdout_file(self, data: bytes) -> int:
        # Through us, because many programs ignore a failed write and exit 0 with half their output.
        descriptor, offset = self._stdout_file, self._stdout_file_bytes
        assert descriptor is not None
        self._mailbox.persist(lambda: records.write_at(descriptor, data, offset))
        self._stdout_file_bytes += len(data)
        return offset

    def run_s(self, now_s: float) -> float:
        return (self.suspended_at_s or now_s) - self.started_s - self.suspended_s

    def suspend(self, now_s: float) -> None:
        self.suspended_at_s = self.suspended_at_s or now_s
        self.signal(signal.SIGSTOP)

    def resume(self, now_s: float) -> None:
        if self.suspended_at_s is not None:
            self.suspended_s += now_s - self.suspended_at_s
            self.suspended_at_s = None
            self.signal(signal.SIGCONT)

    def streams(self) -> Record:
        """Where the output so far lies."""
        places: Record = {}
        if self.stdout.total_bytes and self._stdout_file is None:
            places["stdout"] = self.stdout.where()
        if self.stderr.total_bytes:
            places["stderr"] = self.stderr.where()
        return places

    def receipt(self, outcome: str) -> Record:
        """Put the declared files in place or discard them, and say how the attempt ended."""
        if self.files:
            outcome = self._settle_files(self.files, outcome)
        receipt = self.streams()
        receipt.update(
            k="end", serial=self.order.serial, task=self.order.task, outcome=outcome, exit_code=self.exit_code
        )
        receipt.update(started=int(self._started_epoch_s * 1e3) / 1e3, run_s=int(self.run_s(self.ended_s) * 1e4) / 1e4)
        if self.usage is not None:
            receipt.update(
                cpu_s=int((self.usage.ru_utime + self.usage.ru_stime) * 1e4) / 1e4, peak_bytes=self.peak_bytes
            )
            if self.read_bytes or self.written_bytes:
                receipt.update(
                    read_bytes=self.read_bytes, written_bytes=self.written_bytes, wait_s=round(self.wait_s, 3)
                )
        if outcome in ("done", "skipped"):
            if self.files and self.order.campaign["captured"] is None:
                # From where a driver on another machine fetches them.
                receipt["folder"] = self.order.campaign["folder"]
            if self.order.campaign["redirects_stdout"]:
                receipt["stdout"] = {"file": os.path.join(self.order.campaign["folder"], self.order.files[0])}
        else:
            receipt.update(cause=self.cause, stderr_tail=self.stderr.tail.decode("utf-8", "replace"))
        if self.checkpoint is not None:
            self._settle_checkpoint(self.checkpoint, receipt)
        return receipt

    def _settle_files(self, files: StagedFiles, outcome: str) -> str:
        if self._stdout_file is not None:
            self.stdout.flush()
        if outcome == "done" and files.missing():
            outcome, self.cause = "failed", "a declared output was not written"
            self.stderr.add(to_bytes(f"fallow: {files.missing()} was not written\n"))
        if outcome == "done":
            try:
                files.move_into_place()
            except OSError as error:
                outcome, self.cause = "failed", f"an output could not be put in place ({error.strerror})"
                if error.errno in (errno.ENOSPC, errno.EDQUOT):
                    outcome = "stopped"
                    files.discard()
                    self._mailbox.wait_for_room(files.staged[0])
        if self._stdout_file is not None:
            total_bytes = self.stdout.total_bytes
            self.stdout = Capture(self._store, self.order.campaign["max_output_bytes"])
            if outcome != "done":
                self.stdout.add(os.pread(self._stdout_file, _KEPT_FROM_FAILED_STDOUT_BYTES, 0))
                self.stdout.total_bytes = total_bytes
            os.close(self._stdout_file)
            self._stdout_file = None
        if outcome != "done":
            files.discard()
        return outcome
