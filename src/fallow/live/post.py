"""Between the engine and the runners' files: orders out, receipts in."""

import itertools
import logging
import math
import time
from collections.abc import Iterable
from dataclasses import dataclass, field

from fallow.clusters.base import Scheduler, job_log
from fallow.clusters.exchange import Read, Remove, Reply, Write
from fallow.engine.bundle import Bundle
from fallow.engine.campaign import Ending
from fallow.engine.cluster import Cluster
from fallow.engine.flows.campaign import FlowCampaign
from fallow.engine.state import Grant
from fallow.live import flows, messages
from fallow.live.ledger import Ledger
from fallow.model.campaign import cluster_name
from fallow.model.errors import InputError
from fallow.runner import records
from fallow.runner.mailbox import bundle_folder, output_folder
from fallow.runner.records import Record
from fallow.store import fast_records

log = logging.getLogger("fallow.driver")

_READ_BYTES = 4 << 20
_LOG_TAIL_BYTES = 2000
_MOST_RECEIPT_READS_PER_S = 200


@dataclass
class Sent:
    """What this driver has written to one bundle. A new driver starts from nothing and says it all again."""

    length: int = 0
    serial: int = 0
    steer: Record = field(default_factory=dict)
    editions: dict[str, object] = field(default_factory=dict)
    pending: bytes = b""  # kept as it is until written: part of it may be on disk
    stale_epoch: int = 0


class Post:
    def __init__(self, ledger: Ledger, cluster: Cluster, epoch: int, driver_bell: str) -> None:
        self.error = ""
        self._ledger = ledger
        self._engine = ledger.engine
        self._cluster = cluster
        self._epoch = epoch
        self._driver_bell = driver_bell
        self._sent: dict[str, Sent] = {}
        self._read_s = -math.inf

    @property
    def is_busy(self) -> bool:
        return False

    def hurry(self) -> None:
        """Cut short any pause after a failure."""

    @property
    def is_behind(self) -> bool:
        """Whether receipts have to be fetched before the scheduler's word on their jobs can be judged."""
        return False

    def next_read_s(self) -> float:
        return self._read_s + self._period_s() if self._cluster.bundles else math.inf

    def _period_s(self) -> float:
        return max(self._cluster.manner.read_s, len(self._cluster.bundles) / _MOST_RECEIPT_READS_PER_S)

    def read_receipts(self, scheduler: Scheduler, now_s: float, *, is_urgent: bool) -> None:
        if not is_urgent and now_s < self.next_read_s():
            return
        self._read_s = now_s
        bundles = [bundle for bundle in self._cluster.bundles.values() if not bundle.state.has_left]
        while bundles:
            replies = scheduler.exchange.perform([self._receipts_of(bundle) for bundle in bundles])
            pairs = list(zip(bundles, replies, strict=True))
            bundles = [
                bundle
                for bundle, reply in pairs
                if self._take(bundle, reply.data, now_s) and len(reply.data) == _READ_BYTES
            ]

    def close_settled(self, scheduler: Scheduler, now_s: float) -> None:
        """Read what gone bundles left, one last time, and give back the grants that no receipt accounts for."""
        for bundle in self._cluster.settled(now_s):
            state = bundle.state
            tail = ""
            if not state.has_left:
                if (remains := self._remains(scheduler, bundle)) is None:
                    continue
                receipts, log_tail = remains
                if receipts.error and not receipts.is_missing:
                    # Unreadable is not empty.
                    self.error = receipts.error
                    continue
                self._take(bundle, receipts.data, now_s, is_final=True)
                state.fate = scheduler.fate_in_log(log_tail) or state.fate
                tail = " / ".join(log_tail.strip().splitlines()[-2:])[-300:]
                if bundle.grants or tail:
                    log.info("%s ended (%s) without a goodbye%s", bundle.tag, state.fate, tail and f": {tail}")
            for grant, ending in self._engine.receipts.close(bundle, now_s, tail):
                self._record(bundle, grant, {**(grant.printed or {}), **_unreported(grant, ending, now_s)})
            self._sent.pop(bundle.tag, None)
            self._cluster.state.litter.append(bundle_folder(state.folder, bundle.tag))
            self._cluster.touch()

    def _remains(self, scheduler: Scheduler, bundle: Bundle) -> tuple[Reply, str] | None:
        """The rest of its receipts, and the end of its job's own output. None: not here yet."""
        receipts, log_tail = scheduler.exchange.perform(self._last_reads(bundle))
        return receipts, log_tail.text

    def _last_reads(self, bundle: Bundle) -> list[Read]:
        everything = Read(self._receipts_of(bundle).path, bundle.state.receipts_offset, 1 << 40)
        return [everything, Read(job_log(bundle.state.folder, bundle.tag), -_LOG_TAIL_BYTES)]

    def _receipts_of(self, bundle: Bundle) -> Read:
        # Only the first start of a runner holds grants, so only its file matters.
        return Read(
            f"{bundle_folder(bundle.state.folder, bundle.tag)}/receipts.0", bundle.state.receipts_offset, _READ_BYTES
        )

    def _take(self, bundle: Bundle, data: bytes, now_s: float, *, is_final: bool = False) -> bool:
        receipts, used, damaged = records.decode_all(data, is_final, fast_records.decode)
        if damaged:
            log.warning("%s: %d bytes of its receipts are damaged; their tasks will run again", bundle.tag, damaged)
        if not used:
            return False
        bundle.state.receipts_offset += used
        runner_s = bundle.state.runner_s
        for receipt in receipts:
            runner_s = receipt.get("at_s", runner_s)
            self._apply(bundle, receipt, now_s)
        self._engine.receipts.heard(bundle, runner_s, now_s)
        return True

    def _apply(self, bundle: Bundle, receipt: Record, now_s: float) -> None:
        receipts, kind = self._engine.receipts, receipt.pop("k")
        if kind == "start":
            receipts.started(bundle, receipt["serial"], now_s)
        elif kind == "end":
            ending = messages.ending_of(receipt)
            if (late := bundle.state.written_off.get(receipt["serial"])) is not None and late.started_s is not None:
                receipt["was_counted"] = True
            if (grant := receipts.ended(bundle, receipt.pop("serial"), ending, now_s)) is not None:
                self._record_given_up(now_s)
                receipt.pop("at_s", None)
                self._record(bundle, grant, receipt)
        elif kind == "release":
            receipts.released(bundle, receipt["serials"])
        elif kind == "printed":
            receipts.printed(
                bundle, receipt["serial"], {key: receipt[key] for key in ("stdout", "stderr") if key in receipt}
            )
        elif kind == "prologue":
            receipts.prologue_done(self._cluster.name, receipt["campaign"], receipt["id"])
        elif kind == "shared":
            if isinstance(flow := self._engine.campaigns.get(receipt["campaign"]), FlowCampaign):
                flow.shared(receipt["task"], receipt["position"])
        elif kind == "moved":
            receipts.moved(bundle, receipt["bytes"])
        elif kind == "room":
            receipts.room_changed(bundle, receipt["cores"], receipt["why"])
        elif kind == "hello":
            receipts.greeted(bundle, receipt["node"], receipt["left_s"], now_s)
        elif kind == "bye":
            receipts.left(bundle)

    def _record(self, bundle: Bundle, grant: Grant, attempt: Record) -> None:
        state = bundle.state
        folder, file = self._where_output_is(bundle, grant.campaign)
        attempt.update(task=grant.task, cores=grant.cores, cluster=cluster_name(state.cluster), node=state.node)
        if self._cluster.manner.is_billed:
            attempt["job"] = state.job_id
        if "extents" in attempt.get("stdout", ()) or "extents" in attempt.get("stderr", ()):
            attempt["output_file"] = file
        self._ledger.record(grant.campaign, attempt, folder)

    def _where_output_is(self, bundle: Bundle, campaign_id: str) -> tuple[str, str]:
        """The folder to remove with the campaign, and the file to read."""
        folder = output_folder(bundle.state.folder, campaign_id)
        return folder, f"{folder}/{bundle.tag}"

    def _record_given_up(self, now_s: float) -> None:
        """Attempts on any cluster that the engine has stopped waiting for."""
        while self._engine.receipts.given_up:
            bundle, grant, ending = self._engine.receipts.given_up.pop(0)
            where = {"cluster": cluster_name(bundle.state.cluster), "node": bundle.state.node}
            if (own := self._ledger.files.get(grant.campaign)) is not None:
                own.results.add(
                    {**_unreported(grant, ending, now_s), "task": grant.task, "cores": grant.cores, **where}
                )

    def prepare_orders(self, now_s: float) -> None:
        """Note, before the save, which bundles this driver will write to, so that the next can clear the file away."""
        self._record_given_up(now_s)
        for bundle in self._addressees():
            if bundle.tag not in self._sent:
                self._sent[bundle.tag] = Sent(stale_epoch=bundle.state.orders_epoch)
                bundle.state.orders_epoch = self._epoch
                bundle.touch()

    def _addressees(self) -> Iterable[Bundle]:
        return (
            bundle
            for bundle in self._cluster.bundles.values()
            if not bundle.state.has_left and (bundle.state.has_greeted or bundle.state.last_serial)
        )

    def send_orders(self, scheduler: Scheduler, now_s: float) -> list[str]:
        """Write what the runners have not been told yet, and return the tags of those that should be woken."""
        writes, state = self._compose(), self._cluster.state
        if writes:
            replies = scheduler.exchange.perform(list(writes.values()))
            self.error = next((reply.error for reply in replies if reply.error), "")
            for (tag, write), reply in zip(writes.items(), replies, strict=True):
                if not reply.error:
                    self._written(self._cluster.bundles[tag], write)
        if state.litter:
            litter, state.litter = state.litter, []
            self._cluster.touch()
            scheduler.exchange.perform([Remove(path) for path in litter])
        return list(writes)

    def _compose(self) -> dict[str, Write]:
        writes = {}
        for bundle in self._addressees():
            sent = self._sent[bundle.tag]
            sent.pending += b"".join(map(fast_records.encode, self._news(bundle, sent)))
            if sent.pending:
                writes[bundle.tag] = Write(self._orders_path(bundle, self._epoch), sent.length, sent.pending)
        return writes

    def _written(self, bundle: Bundle, write: Write) -> None:
        sent = self._sent[bundle.tag]
        sent.length, sent.pending = sent.length + len(write.data), sent.pending[len(write.data) :]
        if sent.stale_epoch:
            self._cluster.state.litter.append(self._orders_path(bundle, sent.stale_epoch))
            sent.stale_epoch = 0

    def _orders_path(self, bundle: Bundle, epoch: int) -> str:
        return f"{bundle_folder(bundle.state.folder, bundle.tag)}/orders.{epoch}"

    def _news(self, bundle: Bundle, sent: Sent) -> Iterable[Record]:
        state = bundle.state
        if not sent.length and not sent.pending:
            yield records.header("orders", bell=self._driver_bell)
        steer: Record = {key: dict(getattr(state, key)) for key in ("limits", "recall", "stop")}
        if self._cluster.ended_tasks is not None:
            steer["bytes_per_s"] = self._cluster.state.bundle_bytes_per_s
        # Before the grants, so that none of them starts under older limits.
        if (record := {"k": "steer", **steer, "kill": state.kill, "drain": state.is_draining}) != sent.steer:
            sent.steer = record
            yield record
        if sent.serial == state.last_serial:
            return
        new = list(itertools.takewhile(lambda item: item[0] > sent.serial, reversed(bundle.grants.items())))
        sent.serial = state.last_serial
        now_s, paces = self._ledger.driver.clock_s, self._cluster.state.pace
        spaced = [(serial, it) for serial, it in new if it.not_before_s and it.campaign in paces]
        if turns := [(serial, it.not_before_s - now_s, paces[it.campaign].least_gap_s) for serial, it in spaced]:
            yield {"k": "turns", "turns": turns}
        unstarted = (item for item in reversed(new) if item[1].started_s is None)
        for campaign_id, grants in itertools.groupby(unstarted, key=lambda item: item[1].campaign):
            yield from self._orders(bundle, sent, campaign_id, list(grants))

    def _orders(
        self, bundle: Bundle, sent: Sent, campaign_id: str, grants: list[tuple[int, Grant]]
    ) -> Iterable[Record]:
        campaign, own = self._engine.campaigns[campaign_id], self._ledger.files.get(campaign_id)
        place = self._cluster.name
        try:
            if own is None:
                raise InputError("its files cannot be read")
            if isinstance(campaign, FlowCampaign):
                orders = [flows.order_for(campaign, serial, grant) for serial, grant in grants]
            else:
                orders = [messages.for_tasks(own, campaign, place, grants)]
        except (InputError, OSError) as error:
            # An earlier driver may have sent these, so only the runner's goodbye can free them.
            self._engine.pause(campaign, "fallow", str(error))
            bundle.drain()
            return
        if sent.editions.get(campaign_id) != (edition := messages.edition(own, campaign, place)):
            sent.editions[campaign_id] = edition
            yield messages.for_campaign(own, campaign, place)
        yield from orders


def _unreported(grant: Grant, ending: Ending, now_s: float) -> Record:
    """An attempt whose runner never said how it ended."""
    started = round(time.time() - (now_s - (grant.started_s or now_s)), 3)
    cause = {"cause": ending.cause} if ending.cause else {}
    return {"outcome": ending.outcome.value, "run_s": round(ending.run_s, 3), "started": started, **cause}
