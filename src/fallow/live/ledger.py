"""The engine together with its files: what is loaded at a takeover, saved at each step, and shown to users."""

import contextlib
import logging
from pathlib import Path

from msgspec.structs import replace

from fallow.engine.campaign import Campaign
from fallow.engine.engine import Engine
from fallow.engine.flows.campaign import FlowCampaign
from fallow.engine.summary import summarise
from fallow.live import flows, repair
from fallow.model.campaign import CampaignSpec
from fallow.model.cycle import Cycle
from fallow.model.errors import InputError
from fallow.model.status import CampaignStatus
from fallow.model.task_maker import TaskMaker
from fallow.runner.records import Record
from fallow.store import campaigns, drafts, files, journal, requests
from fallow.store.flows import StoredFlow, read_flow
from fallow.store.home import Home
from fallow.store.journal import DriverState, Entry, Journal, ResultsState
from fallow.store.results import ResultsWriter, is_end_sound
from fallow.store.task_list import TaskList

log = logging.getLogger("fallow.driver")

_MOST_CYCLES, _LATEST_CYCLES = 1500, 500


class CampaignFiles:
    def __init__(self, folder: Path, spec: CampaignSpec, results: ResultsWriter) -> None:
        self.folder = folder
        self.spec = spec
        self.results = results
        self.tasks = TaskList(folder, spec.parts)
        self.published: CampaignStatus | None = None  # by this driver, or by an earlier one if it is final
        self.flow: StoredFlow | None = None  # if it has been read already
        self.is_attached = False
        self._makers: dict[str, TaskMaker] = {}

    def maker_on(self, place: str) -> TaskMaker:
        if place not in self._makers:
            self._makers[place] = TaskMaker(self.spec.recipe.on(place))
        return self._makers[place]

    def put_away(self, campaign: Campaign) -> None:
        """A driver may live for months, and must not keep the tasks of every campaign that it has run."""
        self.tasks.forget()
        if isinstance(campaign, FlowCampaign) and not campaign.unfinished:
            campaign.detach()
            self.flow, self.is_attached = None, False


class Ledger:
    def __init__(self, home: Home, epoch: int) -> None:
        self._home = home
        self._epoch = epoch
        loaded = journal.load(home)
        entries = loaded.entries
        self._damage = loaded.damage
        self._journal = Journal(home, epoch, dict(entries))
        self._unsaved: dict[str, Entry | None] = {}
        self._results = {key.partition("/")[2]: it for key, it in entries.items() if isinstance(it, ResultsState)}
        self.driver = next((it for it in entries.values() if isinstance(it, DriverState)), DriverState())
        self.engine = Engine(it for it in entries.values() if not isinstance(it, ResultsState | DriverState | Cycle))
        self._cycles = sorted(
            (int(key.partition("/")[2]), it.cluster) for key, it in entries.items() if isinstance(it, Cycle)
        )
        self.files: dict[str, CampaignFiles] = {}
        self._is_verified = False
        self._has_saved = False

    def look_at_campaigns(self, now_s: float) -> None:
        """Take in new campaigns and revisions, and let go of those whose folders were removed."""
        present, unreadable = set(), set()
        for name in campaigns.names(self._home):
            try:
                present.add(self._look_at(self._home.campaigns / name, now_s))
            except (InputError, OSError) as error:
                log.warning("campaign %s cannot be read: %s", name, error)
                unreadable.add(name)
        self._is_verified = True
        for campaign in list(self.engine.campaigns.values()):
            if campaign.id in present:
                continue
            self.files.pop(campaign.id, None)
            if campaign.state.name in unreadable:
                self.engine.pause(campaign, "fallow", "its files cannot be read")
            elif campaign.granted:
                self.engine.cancel(campaign)
            else:
                self.engine.remove(campaign)
                self._results.pop(campaign.id, None)
                self._unsaved[f"results/{campaign.id}"] = None

    def _look_at(self, folder: Path, now_s: float) -> str:
        spec = campaigns.read_spec(folder)
        known = self.files.get(spec.id)
        if known is not None and known.spec.revision == spec.revision:
            return spec.id
        state = self._results.setdefault(spec.id, ResultsState())
        results = known.results if known else ResultsWriter(folder, self._epoch, state)
        own = CampaignFiles(folder, spec, results)
        own.published = known.published if known else None
        campaign = self.engine.campaigns.get(spec.id)
        if spec.flow is not None and campaign is None and campaigns.read_status(folder, spec.id) is None:
            own.flow = read_flow(folder, spec.flow.file)
            flows.remove_results_of_predecessors(folder, self._epoch)
            flows.carry_over(repair.bring_up_to_date(self.engine, spec, own.tasks, now_s), own.flow, results)
            self._unsaved[f"results/{spec.id}"] = state
        elif damage := "" if known else self._damage_to(campaign, own):
            log.warning("%s; campaign %s is rebuilt from its results", damage, spec.name)
            repair.rebuild(self.engine, spec, own.tasks, folder, state, damage, now_s)
            self._unsaved[f"results/{spec.id}"] = state
        elif campaign is None or campaign.state.revision != spec.revision:
            repair.bring_up_to_date(self.engine, spec, own.tasks, now_s)
        self.files[spec.id] = own
        return spec.id

    def attach_flows(self, now_s: float) -> None:
        """Give the workflows that have work left their tasks. Those that have ended are not worth reading."""
        for campaign_id, own in self.files.items():
            campaign = self.engine.campaigns[campaign_id]
            if own.spec.flow and isinstance(campaign, FlowCampaign) and campaign.unfinished and not own.is_attached:
                try:
                    stored = own.flow or read_flow(own.folder, own.spec.flow.file)
                    flows.attach(self.engine, campaign, own.spec.flow, stored, now_s)
                    own.is_attached = True
                except (InputError, OSError) as error:
                    self.engine.pause(campaign, "fallow", str(error))

    def _damage_to(self, campaign: Campaign | None, own: CampaignFiles) -> str:
        """What is wrong with the saved state. A driver that is killed leaves none of this; a failing disk may."""
        status = campaigns.read_status(own.folder, own.spec.id)
        own.published = status if status is not None and status.has_ended and not status.jobs else None
        done = 0 if campaign is None else campaign.state.done + campaign.state.outdated
        if self._damage and not self._is_verified:
            return self._damage
        # The status is written after the journal, so it cannot rightly be ahead.
        if status is not None and status.tasks.done > done:
            return f"the journal in {self._home.driver} has lost its end"
        # Reading the ends of all the campaigns that have ever run would slow every start.
        is_in_use = own.published is None or requests.is_waiting_for(self._home, own.spec.name)
        if is_in_use and not is_end_sound(own.folder, own.results.state.segments):
            return f"{own.folder / own.results.state.segments[-1][0]} is damaged"
        return ""

    def record(self, campaign_id: str, attempt: Record, output_folder: str) -> None:
        if (own := self.files.get(campaign_id)) is not None:
            own.results.add(attempt)
            if output_folder not in own.results.state.output_folders:
                own.results.state.output_folders.append(output_folder)

    def remember(self, cycle: Cycle) -> None:
        """The history is bounded: the latest cycles are all kept, and the older ones ever more thinly."""
        number = self._cycles[-1][0] + 1 if self._cycles else 0
        self._cycles.append((number, cycle.cluster))
        self._unsaved[f"cycle/{number}"] = cycle
        if len(self._cycles) > _MOST_CYCLES:
            older = self._cycles[:-_LATEST_CYCLES]
            kept = thinned(older, number, most=len(older) * 3 // 4)
            self._unsaved.update(dict.fromkeys(f"cycle/{gone}" for gone, _ in set(older) - set(kept)))
            self._cycles = kept + self._cycles[-_LATEST_CYCLES:]

    def touch_driver(self) -> None:
        self._unsaved["driver"] = self.driver

    def save(self) -> bool:
        """Make the step durable, and say whether there was anything to save. After an OSError, call again."""
        self._unsaved.update(self.engine.take_changes())
        for campaign_id, own in list(self.files.items()):
            if own.results.has_unsaved:
                try:
                    own.results.flush()
                except FileNotFoundError:
                    # Its folder has been removed, or a later driver has merged the segment.
                    del self.files[campaign_id]
                    raise
                self._unsaved[f"results/{campaign_id}"] = own.results.state
        if not self._unsaved and self._has_saved:
            return False
        self.touch_driver()
        self._journal.save(self._unsaved)
        self._unsaved, self._has_saved = {}, True
        return True

    def tidy(self) -> None:
        """Only after a save that no later driver can have missed."""
        for own in self.files.values():
            own.results.remove_replaced()

    def publish(self, now_s: float) -> None:
        for campaign_id, own in self.files.items():
            campaign, before = self.engine.campaigns[campaign_id], own.published
            state = campaign.state
            if before is not None and before.has_ended and not before.jobs and not campaign.unfinished:
                shown = before.tasks.done, before.tasks.failed, before.revision, before.state == "failed"
                if shown == (state.done, state.failed, state.revision, bool(state.failed or state.epilogues_failed)):
                    continue
            status = summarise(self.engine, campaign, now_s)
            if own.results.state.damage:
                status = replace(status, notices=(*status.notices, own.results.state.damage))
            self._write_status(own, status)
            if not campaign.is_active and not campaign.granted:
                own.put_away(campaign)

    def publish_trouble(self, why: str) -> None:
        """Say why nothing moves, without showing any progress that is not saved."""
        for own in self.files.values():
            if own.published is not None and not own.published.has_ended:
                self._write_status(own, replace(own.published, why=why))

    def _write_status(self, own: CampaignFiles, status: CampaignStatus) -> None:
        if status != own.published:
            with contextlib.suppress(OSError):
                campaigns.write_status(own.folder, self._epoch, own.spec.id, status)
                own.published = status

    def remove_void_files(self) -> None:
        """Results that a killed driver wrote and never got to name in its journal, and the drafts of the dead."""
        for folder in (self._home.campaigns, self._home.driver, self._home.requests):
            drafts.remove_abandoned(folder, files.list_folder(folder))
        for own in self.files.values():
            named = {name for name, _ in own.results.state.segments}
            names = files.list_folder(own.folder)
            drafts.remove_abandoned(own.folder, names)
            for name in names:
                epoch = name.removeprefix("results.")
                if epoch.isdigit() and int(epoch) < self._epoch and name not in named:
                    (own.folder / name).unlink(missing_ok=True)


def thinned(cycles: list[tuple[int, str]], newest: int, most: int) -> list[tuple[int, str]]:
    """Of cycles' numbers and clusters, so many that each cluster's gaps grow in proportion to their age."""
    for fineness in reversed(range(most.bit_length() + 1)):
        first_of_span: dict[tuple[str, int, int], tuple[int, str]] = {}
        for number, cluster in cycles:
            # Spans are powers of two, so that later thinnings merge them and keep the same cycles.
            width = max(0, (newest - number).bit_length() - fineness)
            first_of_span.setdefault((cluster, width, number >> width), (number, cluster))
        if len(first_of_span) <= most:
            break
    return list(first_of_span.values())[-most:]
