"""Receipts from a remote cluster, held until the output and the results that they name are on this machine too."""

import errno
import os
from dataclasses import dataclass, field

from fallow.clusters.ssh.exchange import Fetch, RemoteReply
from fallow.live.remote.trip import Extend
from fallow.model.campaign import Outcome
from fallow.runner.outputs import StagedFiles
from fallow.runner.records import Record


@dataclass
class Arrival:
    data: bytes
    since_s: float
    log: str | None = None  # the end of the job's own output, if this was the last reading
    extends: dict[str, Extend] = field(default_factory=dict)  # by campaign
    fetches: dict[Fetch, int] = field(default_factory=dict)  # with the attempt's serial number
    _results: dict[int, StagedFiles] = field(default_factory=dict)
    _failures: dict[int, str] = field(default_factory=dict)

    @property
    def errands(self) -> list[Extend | Fetch]:
        return [*self.extends.values(), *self.fetches]

    def expect_output(self, campaign_id: str, extend: Extend) -> None:
        known = self.extends.get(campaign_id)
        if extend.length > (extend.have_bytes if known is None else known.length):
            self.extends[campaign_id] = extend

    def expect_results(self, serial: int, paths: list[str], files: StagedFiles) -> None:
        try:
            files.make_folders()
        except OSError as error:
            self._failures[serial] = f"an output could not be put in place ({error.strerror})"
            return
        self._results[serial] = files
        self.fetches.update(
            (Fetch(path, os.fsdecode(it)), serial) for path, it in zip(paths, files.staged, strict=True)
        )

    def take(self, replies: dict[object, RemoteReply], *, is_settled: bool) -> str:
        """Strike off what has come. Returns what holds up the rest, unless that is only time.

        Until `is_settled`, a missing file may yet show on the cluster's network file system.
        """
        obstacle = ""
        for campaign_id, extend in list(self.extends.items()):
            if (reply := replies.get(extend)) is not None:
                obstacle = reply.error if reply.is_full else obstacle
                if extend.have_bytes >= extend.length or (reply.is_missing and is_settled):
                    del self.extends[campaign_id]
        for fetch, serial in list(self.fetches.items()):
            if (reply := replies.get(fetch)) is None or (reply.is_missing and not is_settled):
                continue
            if reply.is_full:
                obstacle = reply.error
                continue
            del self.fetches[fetch]
            if reply.error:
                self._failures[serial] = f"an output could not be brought back ({reply.error.rpartition(': ')[2]})"
        return obstacle

    def settle(self, receipt: Record, *, is_wanted: bool) -> None:
        """Put an attempt's results in place, or drop them. If that fails, so does the attempt."""
        files, cause = self._results.pop(receipt["serial"], None), self._failures.get(receipt["serial"], "")
        outcome = Outcome.FAILED
        if files is not None and is_wanted and not cause:
            try:
                files.move_into_place()
                return
            except OSError as error:
                cause = f"an output could not be put in place ({error.strerror})"
                outcome = Outcome.STOPPED if error.errno in (errno.ENOSPC, errno.EDQUOT) else outcome
        if files is not None:
            files.discard()
        if cause:
            receipt.update(outcome=outcome.value, cause=cause)
            if "file" in receipt.get("stdout", ()):
                del receipt["stdout"]
