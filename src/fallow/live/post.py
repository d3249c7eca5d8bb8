"""Between the engine and the runners' files: orders out, receipts in."""

import itertools
import logging
import os
import time
from collections.abc import Iterable
from dataclasses import dataclass, field

from fallow.clusters.base import Scheduler, job_log
from fallow.clusters.exchange import Operation, Read, Remove, Write
from fallow.engine.bundle import Bundle
from fallow.engine.campaign import Campaign, Ending
from fallow.engine.cluster import Cluster
from fallow.engine.flow import FlowCampaign
from fallow.engine.state import Grant
from fallow.live import flows
from fallow.live.ledger import CampaignFiles, Ledger
from fallow.model.campaign import Outcome, cluster_name
from fallow.model.errors import InputError
from fallow.model.file_server import TaskIO
from fallow.runner import records
from fallow.runner.mailbox import bundle_folder, output_folder
from fallow.runner.records import Record
from fallow.runner.worklist import EPILOGUE
from fallow.store import fast_records

log = logging.getLogger("fallow.driver")

_READ_BYTES = 4 << 20
_LOG_TAIL_BYTES = 2000
_OUTCOMES = {outcome.value: outcome for outcome in Outcome}


@dataclass
class _Sent:
    """What this driver has written to one bundle. A new driver starts from nothing and says it all again."""

    length: int = 0
    serial: int = 0
    steer: Record = field(default_factory=dict)
    revisions: dict[str, int] = field(default_factory=dict)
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
        self._sent: dict[str, _Sent] = {}

    def read_receipts(self, scheduler: Scheduler, now_s: float) -> None:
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
                everything = Read(self._receipts_of(bundle).path, state.receipts_offset, 1 << 40)
                receipts, log_tail = scheduler.exchange.perform(
                    [everything, Read(job_log(state.folder, bundle.tag), -_LOG_TAIL_BYTES)]
                )
                if receipts.error and not receipts.is_missing:
                    # Unreadable is not empty.
                    self.error = receipts.error
                    continue
                self._take(bundle, receipts.data, now_s, is_final=True)
                state.fate = scheduler.fate_in_log(log_tail.text) or state.fate
                tail = " / ".join(log_tail.text.strip().splitlines()[-2:])[-300:]
                if bundle.grants or tail:
                    log.info("%s ended (%s) without a goodbye%s", bundle.tag, state.fate, tail and f": {tail}")
            for grant, ending in self._engine.receipts.close(bundle, now_s, tail):
                attempt = {**(grant.printed or {}), "outcome": ending.outcome.value, "run_s": round(ending.run_s, 3)}
                attempt["started"] = round(time.time() - (now_s - (grant.started_s or now_s)), 3)
                self._record(bundle, grant, attempt)
            self._sent.pop(bundle.tag, None)
            self._cluster.state.litter.append(bundle_folder(state.folder, bundle.tag))
            self._cluster.touch()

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
            ending = Ending(
                _OUTCOMES[receipt["outcome"]],
                receipt["run_s"],
                receipt["exit_code"],
                receipt.get("peak_bytes", 0),
                # A file name in it may hold bytes that the journal's JSON cannot.
                receipt["cause"].encode("utf-8", "replace").decode() if "cause" in receipt else "",
                receipt.get("stderr_tail", ""),
                receipt.get("checkpoint", ""),
                receipt.get("saved_s", 0.0),
                io=TaskIO(receipt["read_bytes"], receipt["written_bytes"], receipt.get("wait_s", 0.0))
                if "read_bytes" in receipt
                else None,
            )
            if (grant := receipts.ended(bundle, receipt.pop("serial"), ending, now_s)) is not None:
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
        folder = output_folder(state.folder, grant.campaign)
        attempt.update(task=grant.task, cores=grant.cores, cluster=cluster_name(state.cluster), node=state.node)
        if self._cluster.manner.is_billed:
            attempt["job"] = state.job_id
        if "extents" in attempt.get("stdout", ()) or "extents" in attempt.get("stderr", ()):
            attempt["output_file"] = f"{folder}/{bundle.tag}"
        self._ledger.record(grant.campaign, attempt, folder)

    def prepare_orders(self) -> None:
        """Note, before the save, which bundles this driver will write to, so that the next can clear the file away."""
        for bundle in self._addressees():
            if bundle.tag not in self._sent:
                self._sent[bundle.tag] = _Sent(stale_epoch=bundle.state.orders_epoch)
                bundle.state.orders_epoch = self._epoch
                bundle.touch()

    def _addressees(self) -> Iterable[Bundle]:
        return (
            bundle
            for bundle in self._cluster.bundles.values()
            if not bundle.state.has_left and (bundle.state.has_greeted or bundle.state.last_serial)
        )

    def send_orders(self, scheduler: Scheduler) -> list[str]:
        """Write what the runners have not been told yet, and return the tags of those that should be woken."""
        operations: list[Operation] = []
        addressed: list[tuple[Bundle, _Sent]] = []
        for bundle in self._addressees():
            sent = self._sent[bundle.tag]
            sent.pending += b"".join(map(fast_records.encode, self._news(bundle, sent)))
            if sent.pending:
                operations.append(Write(self._orders_path(bundle, self._epoch), sent.length, sent.pending))
                addressed.append((bundle, sent))
        litter = self._cluster.state.litter
        if litter:
            self._cluster.state.litter = []
            self._cluster.touch()
        replies = scheduler.exchange.perform(operations) if operations else []
        if replies:
            self.error = next((reply.error for reply in replies if reply.error), "")
        for (bundle, sent), reply in zip(addressed, replies, strict=True):
            if not reply.error:
                sent.length, sent.pending = sent.length + len(sent.pending), b""
                if sent.stale_epoch:
                    litter = [*litter, self._orders_path(bundle, sent.stale_epoch)]
                    sent.stale_epoch = 0
        if litter:
            scheduler.exchange.perform([Remove(path) for path in litter])
        return [bundle.tag for bundle, _ in addressed]

    def _orders_path(self, bundle: Bundle, epoch: int) -> str:
        return f"{bundle_folder(bundle.state.folder, bundle.tag)}/orders.{epoch}"

    def _news(self, bundle: Bundle, sent: _Sent) -> Iterable[Record]:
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
        now_s = self._ledger.driver.clock_s
        if delays_s := [(serial, round(it.not_before_s - now_s, 4)) for serial, it in new if it.not_before_s > now_s]:
            yield {"k": "turns", "delays_s": delays_s}
        unstarted = (item for item in reversed(new) if item[1].started_s is None)
        for campaign_id, grants in itertools.groupby(unstarted, key=lambda item: item[1].campaign):
            yield from self._orders(bundle, sent, campaign_id, list(grants))

    def _orders(
        self, bundle: Bundle, sent: _Sent, campaign_id: str, grants: list[tuple[int, Grant]]
    ) -> Iterable[Record]:
        campaign, own = self._engine.campaigns[campaign_id], self._ledger.files.get(campaign_id)
        try:
            if own is None:
                raise InputError("its files cannot be read")
            if isinstance(campaign, FlowCampaign):
                orders = [flows.order_for(campaign, serial, grant) for serial, grant in grants]
            else:
                orders = [{"k": "run", "campaign": campaign_id, "orders": self._rows(own, campaign, grants)}]
        except (InputError, OSError) as error:
            # An earlier driver may have sent these, so only the runner's goodbye can free them.
            self._engine.pause(campaign, "fallow", str(error))
            bundle.drain()
            return
        if sent.revisions.get(campaign_id) != own.spec.revision:
            sent.revisions[campaign_id] = own.spec.revision
            yield _campaign_order(own, campaign, self._cluster.name)
        yield from orders

    def _rows(
        self, own: CampaignFiles, campaign: Campaign, grants: list[tuple[int, Grant]]
    ) -> list[tuple[object, ...]]:
        orders: list[tuple[object, ...]] = []
        maker = own.maker_on(self._cluster.name)
        # Declared files belong to the campaign's folder, wherever its tasks run.
        base = own.spec.recipe.folder if own.spec.recipe.only_on(self._cluster.name).folder else ""
        for serial, grant in grants:
            if grant.task == EPILOGUE:
                orders.append((serial, EPILOGUE, (), grant.need_s, grant.memory_bytes, (), ()))
                continue
            row, setback = own.tasks.row(grant.task), campaign.ready.setbacks.get(grant.task)
            history = (setback.stale, setback.checkpoint) if setback else ((),)
            needs = grant.need_s, grant.memory_bytes
            files = [os.path.join(base, file) for file in maker.files(row)]
            orders.append((serial, grant.task, maker.values(row), *needs, files, *history))
        return orders


def _campaign_order(own: CampaignFiles, campaign: Campaign, place: str) -> Record:
    spec, maker = own.spec, own.maker_on(place)
    recipe, command, terms, there = maker.recipe, maker.command, spec.terms.on(place), spec.recipe.only_on(place)
    prologue = {"id": terms.only_on(place).prologue_id, "script": there.prologue, "time_s": there.prologue_time_s}
    return {
        "prologue": prologue if campaign.needs_prologue(place) else None,
        "folder": os.path.join(recipe.folder, os.path.expanduser(os.path.expandvars(there.folder)))
        if there.folder
        else recipe.folder,
        "epilogue": {
            **dict.fromkeys(("redirects_stdout", "skip_existing", "checkpoint_signal")),
            "script": there.epilogue or "",
            "time_s": there.epilogue_time_s,
        },
        "takes_words": maker.takes_words,
        "k": "campaign",
        "id": spec.id,
        "revision": spec.revision,
        "name": spec.name,
        "script": None if command is None else command.script(),
        "redirects_stdout": recipe.stdout is not None,
        **{key: getattr(recipe, key) for key in ("shell", "captured", "env", "setup", "skip_existing", "umask")},
        **{key: getattr(terms, key) for key in ("cores", "gpus", "time_s", "max_output_bytes")},
        **{key: getattr(terms, key) for key in ("checkpoint_signal", "checkpoint_time_s")},
    }
