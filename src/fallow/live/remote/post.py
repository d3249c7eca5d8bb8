"""The post to a cluster with no file system in common. All of it goes by trips, so the driver never waits."""

import itertools
import logging
import math
import os
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any

from fallow.clusters.base import Scheduler
from fallow.clusters.exchange import Read, Remove, Reply, Write
from fallow.clusters.ssh.exchange import Call, Send, SshExchange
from fallow.engine import write_offs
from fallow.engine.bundle import Bundle
from fallow.engine.campaign import Ending
from fallow.engine.cluster import Cluster
from fallow.engine.state import Grant
from fallow.live.ledger import Ledger
from fallow.live.post import Post, Sent
from fallow.live.remote.arrival import Arrival
from fallow.live.remote.files import RemoteFiles
from fallow.live.remote.trip import Return, Trip, travel
from fallow.model.campaign import Outcome, cluster_name
from fallow.runner import records
from fallow.runner.mailbox import output_folder
from fallow.runner.records import Record
from fallow.store import campaigns, fast_records

log = logging.getLogger("fallow.driver")

_TASK_AT, _FILES_AT = 1, 5  # in an order


@dataclass
class _Luggage:
    """What must be there before a bundle's waiting orders are."""

    folders: list[Call] = field(default_factory=list)
    inputs: list[Send] = field(default_factory=list)


@dataclass
class _Out:
    """A trip that has not come back, and what its parts were for."""

    future: "Future[Return]"
    started_s: float
    writes: dict[str, Write]
    luggage: dict[str, _Luggage]
    reads: dict[str, list[Read]]


class RemotePost(Post):
    def __init__(
        self,
        ledger: Ledger,
        cluster: Cluster,
        epoch: int,
        in_background: Callable[[Callable[[], Any]], "Future[Any]"],
    ) -> None:
        super().__init__(ledger, cluster, epoch, driver_bell="")
        self._in_background = in_background
        self._out: _Out | None = None
        self._luggage: dict[str, _Luggage] = {}
        self._arrivals: dict[str, Arrival] = {}
        self._not_before_s = -math.inf
        self._checked: dict[str, int] = {}  # by bundle, the last grant whose results were looked for here
        self._cuts = 0
        self._now_s = 0.0
        # Until the receipts are in, nobody knows which runners still take work.
        cluster.is_cut_off, cluster.listened_s = bool(cluster.bundles), -math.inf
        cluster.state.is_remote = True

    # What the link asks.

    @property
    def is_busy(self) -> bool:
        """Something is on its way or about to leave, other than the regular look at the receipts."""
        if self._cuts > 1:
            return False
        is_errand = self._out is not None and (self._out.writes or self._cluster.manner.is_driver_away)
        return bool(is_errand or (self._has_errands() and not self.error) or self.is_behind)

    def hurry(self) -> None:
        self._not_before_s = -math.inf

    @property
    def is_behind(self) -> bool:
        return self._cluster.is_cut_off

    def next_read_s(self) -> float:
        if self._out is not None:
            return math.inf
        if self.is_behind or self._has_errands():
            return self._not_before_s
        # A driver that runs a single cycle reads once, or it would never be done.
        is_done = self._cluster.manner.is_driver_away and self._read_s > -math.inf
        return math.inf if is_done or not self._unread() else max(self._not_before_s, self._read_s + self._period_s())

    def _unread(self) -> list[Bundle]:
        return [bundle for bundle in self._cluster.bundles.values() if not bundle.state.has_left]

    def _has_errands(self) -> bool:
        return bool(
            self._arrivals
            or self._cluster.state.litter
            or any(self._sent[bundle.tag].pending for bundle in self._addressees() if bundle.tag in self._sent)
            or any(not bundle.state.has_left for bundle in self._cluster.settled(self._now_s))
        )

    # Out.

    def send_orders(self, scheduler: Scheduler, now_s: float) -> list[str]:
        self._now_s = now_s
        # Only as a trip leaves, so that a cluster which is cut off gets the latest word and not every one.
        if self._out is not None or now_s < self._not_before_s:
            return []
        writes = self._compose()
        if now_s < self.next_read_s():
            return []
        luggage, self._luggage = {tag: it for tag, it in self._luggage.items() if tag in writes}, {}
        reads = self._reads(now_s)
        trip = Trip(
            list({repr(call): call for it in luggage.values() for call in it.folders}.values()),
            list(dict.fromkeys(send for it in luggage.values() for send in it.inputs)),
            list(writes.values()),
            # Short ones first, so that a cut in a long transfer costs the least.
            [read for it in reads.values() for read in it],
        )
        trip.errands += map(Remove, self._cluster.state.litter)
        trip.errands += (errand for arrival in self._arrivals.values() for errand in arrival.errands)
        # A trip with nothing in it would not show whether the connection is back.
        trip.errands = trip.errands or [Read("/dev/null")]
        exchange = scheduler.exchange
        assert isinstance(exchange, SshExchange)
        self._out = _Out(self._in_background(lambda: travel(exchange.second_lane, trip)), now_s, writes, luggage, reads)
        return []

    def _reads(self, now_s: float) -> dict[str, list[Read]]:
        settled = {bundle.tag for bundle in self._cluster.settled(now_s)}
        is_reading = not self._cluster.manner.is_driver_away or self._read_s == -math.inf
        return {
            bundle.tag: self._last_reads(bundle) if bundle.tag in settled else [self._receipts_of(bundle)]
            for bundle in self._unread()
            if bundle.tag not in self._arrivals and (is_reading or bundle.tag in settled)
        }

    def _files(self, bundle: Bundle, campaign_id: str) -> RemoteFiles | None:
        own = self._ledger.files.get(campaign_id)
        return None if own is None else RemoteFiles(own, self._engine.campaigns[campaign_id], bundle)

    def _orders(
        self, bundle: Bundle, sent: Sent, campaign_id: str, grants: list[tuple[int, Grant]]
    ) -> Iterable[Record]:
        files, luggage = self._files(bundle, campaign_id), self._luggage.setdefault(bundle.tag, _Luggage())
        for record in super()._orders(bundle, sent, campaign_id, grants):
            assert files is not None
            if record["k"] == "campaign":
                # This machine's environment means nothing there, and may hold secrets.
                record.update(folder=files.tasks_folder, captured=None)
                luggage.folders.append(files.placing())
                luggage.inputs += files.common_inputs()
            else:
                record["orders"] = orders = list(map(list, record["orders"]))
                for order in orders:
                    order[_FILES_AT] = list(map(files.name_there, order[_FILES_AT]))
                    luggage.inputs += files.inputs(order[_TASK_AT])
            yield record

    def prepare_orders(self, now_s: float) -> None:
        """The results are kept here, so only the driver can tell which tasks to skip."""
        super().prepare_orders(now_s)
        checked, self._checked = self._checked, {tag: it.state.last_serial for tag, it in self._cluster.bundles.items()}
        for bundle in self._cluster.bundles.values():
            new = list(itertools.takewhile(checked.get(bundle.tag, 0).__lt__, reversed(bundle.grants)))
            for serial in (serial for serial in new if bundle.grants[serial].started_s is None):
                self._skip_if_done(bundle, serial, bundle.grants[serial], now_s)

    def _skip_if_done(self, bundle: Bundle, serial: int, grant: Grant, now_s: float) -> None:
        files = self._files(bundle, grant.campaign)
        if files is None or not files.own.spec.recipe.skip_existing or not files.results(grant.task):
            return
        if files.staged_here(grant.task).all_exist():
            receipt: Record = {"outcome": Outcome.SKIPPED.value, "run_s": 0.0}
            if files.own.spec.recipe.stdout is not None:
                receipt["stdout"] = {"file": ""}
            files.point_here(receipt, grant.task)
            self._engine.receipts.ended(bundle, serial, Ending(Outcome.SKIPPED), now_s)
            self._record(bundle, grant, receipt)

    # Back.

    def read_receipts(self, scheduler: Scheduler, now_s: float, *, is_urgent: bool) -> None:
        self._now_s, out = now_s, self._out
        if out is None or not out.future.done():
            return
        self._out, back = None, out.future.result()
        self.error = self._note_writes(out, back) or back.trouble
        if back.trouble and now_s >= self._cluster.state.submit_after_s:
            self._cluster.back_off(back.trouble, now_s)
        state = self._cluster.state
        if any(Remove(path) in back.replies for path in state.litter):
            state.litter = [path for path in state.litter if Remove(path) not in back.replies]
            self._cluster.touch()
        is_waiting = self._note_files(back, now_s)
        is_all_read = self._note_reads(out, back, now_s)
        for tag, arrival in list(self._arrivals.items()):
            if arrival.log is None and not arrival.errands:
                self._take(self._cluster.bundles[tag], arrival.data, now_s)
                del self._arrivals[tag]
        if back.cut is not None:
            self._note_cut(str(back.cut), now_s)
            return
        if self._cuts > 1:
            log.info("%s can be reached again", cluster_name(self._cluster.name))
            self._cluster.is_back = True
        self._cuts, self._cluster.is_cut_off = 0, False
        self._not_before_s = now_s + (2.0 if is_waiting or self.error else 0.0)
        if is_all_read:
            self._read_s = self._cluster.listened_s = out.started_s

    def _note_writes(self, out: _Out, back: Return) -> str:
        error = ""
        for tag, write in out.writes.items():
            reply = back.replies.get(write)
            if tag not in self._cluster.bundles:
                continue
            if reply is None or reply.error:
                error = error or (reply.error if reply else "")
                self._luggage[tag] = out.luggage.get(tag, _Luggage())
            else:
                self._written(self._cluster.bundles[tag], write)
        return error

    def _note_files(self, back: Return, now_s: float) -> bool:
        """Whether some file has to be asked for again later."""
        self._arrivals = {tag: it for tag, it in self._arrivals.items() if tag in self._cluster.bundles}
        is_waiting = False
        for tag, arrival in self._arrivals.items():
            is_settled = now_s - arrival.since_s >= self._cluster.manner.settle_s
            self.error = arrival.take(back.replies, is_settled=is_settled) or self.error
            is_waiting |= any(it in back.replies and back.replies[it].error for it in arrival.errands)
            if back.cut is None:
                # Its runner is not silent: we are slow to listen.
                self._cluster.bundles[tag].state.heard_s = now_s
        return is_waiting

    def _note_reads(self, out: _Out, back: Return, now_s: float) -> bool:
        """Whether these were all the receipts that there were."""
        is_all_read = True
        for tag, reads in out.reads.items():
            if tag not in self._cluster.bundles or reads[-1] not in back.replies:
                continue
            receipts, *tail = (back.replies[read] for read in reads)
            if receipts.error and not receipts.is_missing:
                self.error = receipts.error
            elif receipts.data or tail:
                arrival = self._arrivals[tag] = Arrival(receipts.data, now_s, tail[0].text if tail else None)
                self._expect_files(self._cluster.bundles[tag], arrival)
                is_all_read &= len(receipts.data) < reads[0].most_bytes
        return is_all_read

    def _expect_files(self, bundle: Bundle, arrival: Arrival) -> None:
        if b'"extents"' not in arrival.data and b'"folder"' not in arrival.data:
            return
        for receipt in records.decode_all(arrival.data, arrival.log is not None, fast_records.decode)[0]:
            grant = bundle.grant_once_held(receipt.get("serial", 0))
            if grant is None or (files := self._files(bundle, grant.campaign)) is None:
                continue
            extents = [it for stream in ("stdout", "stderr") for it in receipt.get(stream, {}).get("extents", ())]
            if extents:
                arrival.expect_output(grant.campaign, files.output_up_to(max(map(sum, extents))))
            if "folder" in receipt:
                paths = [os.path.join(receipt["folder"], files.name_there(it)) for it in files.results(grant.task)]
                arrival.expect_results(receipt["serial"], paths, files.staged_here(grant.task))

    def _note_cut(self, cause: str, now_s: float) -> None:
        """The first is mended in silence: a laptop that wakes always finds its connection dead."""
        self._cuts += 1
        self._cluster.is_cut_off = True
        self._not_before_s = now_s + min(2.0 ** min(self._cuts - 2, 20), self._cluster.longest_pause_s)
        if self._cuts > 1:
            if cause != self._cluster.state.poll_error:
                log.info("%s: %s", cluster_name(self._cluster.name), cause)
            self._cluster.poll_failed(cause, now_s)

    def _remains(self, scheduler: Scheduler, bundle: Bundle) -> tuple[Reply, str] | None:
        arrival = self._arrivals.get(bundle.tag)
        return None if arrival is None or arrival.log is None or arrival.errands else (Reply(arrival.data), arrival.log)

    def close_settled(self, scheduler: Scheduler, now_s: float) -> None:
        super().close_settled(scheduler, now_s)
        for tag, arrival in list(self._arrivals.items()):
            if not arrival.errands:
                # Closed just now; or back from the dead, and then it is read anew.
                del self._arrivals[tag]

    def _apply(self, bundle: Bundle, receipt: Record, now_s: float) -> None:
        if receipt["k"] == "end":
            serial = receipt["serial"]
            is_wanted = write_offs.would_count(bundle, serial, self._engine.campaigns)
            self._arrivals[bundle.tag].settle(receipt, is_wanted=is_wanted)
            grant = bundle.grant_once_held(serial)
            if receipt.pop("folder", None) and grant and (files := self._files(bundle, grant.campaign)):
                files.point_here(receipt, grant.task)
        super()._apply(bundle, receipt, now_s)

    def _where_output_is(self, bundle: Bundle, campaign_id: str) -> tuple[str, str]:
        own, folder = self._ledger.files.get(campaign_id), output_folder(bundle.state.folder, campaign_id)
        copy = "" if own is None else str(campaigns.output_copy(own.folder, bundle.tag))
        return f"{cluster_name(self._cluster.name)}:{folder}", copy
