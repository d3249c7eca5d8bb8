"""A campaign's declared files, as they lie on this machine and on a remote cluster."""

import os
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from fallow.clusters.ssh.exchange import Call, Send
from fallow.engine.bundle import Bundle
from fallow.engine.campaign import Campaign
from fallow.engine.flows.campaign import FlowCampaign
from fallow.live.ledger import CampaignFiles
from fallow.live.remote.site import folders_to_try
from fallow.live.remote.trip import Extend
from fallow.model.errors import InputError
from fallow.model.task_maker import TaskMaker, inside
from fallow.runner.mailbox import output_folder
from fallow.runner.outputs import StagedFiles
from fallow.runner.records import Record
from fallow.runner.stamps import stamp_of
from fallow.runner.worklist import EPILOGUE
from fallow.store import campaigns


@dataclass(frozen=True)
class RemoteFiles:
    """For one campaign in one bundle."""

    own: CampaignFiles
    campaign: Campaign
    bundle: Bundle

    @property
    def _here(self) -> str:
        return self.own.spec.recipe.folder

    @property
    def _maker(self) -> TaskMaker:
        return self.own.maker_on(self.bundle.state.cluster)

    @property
    def _chosen_folder(self) -> str | None:
        return self.own.spec.recipe.only_on(self.bundle.state.cluster).folder

    @property
    def _campaigns_folder(self) -> str:
        return output_folder(self.bundle.state.folder, self.campaign.id)

    @property
    def tasks_folder(self) -> str:
        """The agent makes this a folder or a link, once, so every driver and runner means the same by it."""
        chosen = self._chosen_folder
        return f"{self._campaigns_folder}/folder" + (f"-{zlib.crc32(os.fsencode(chosen)):08x}" if chosen else "")

    def placing(self) -> Call:
        candidates = [] if self.own.spec.flow else folders_to_try(self.own.spec.recipe)
        return Call(
            "place_folder", {"path": self.tasks_folder, "chosen": self._chosen_folder, "candidates": candidates}
        )

    def common_inputs(self) -> list[Send]:
        return self._sends(self._maker.common_inputs)

    def inputs(self, task: int) -> list[Send]:
        if task == EPILOGUE:
            return []
        if isinstance(self.campaign, FlowCampaign):
            return self._sends(self.campaign.recipes[task - 1].inputs)
        return self._sends(self._maker.inputs(self.own.tasks.row(task))) if self.own.spec.recipe.inputs else []

    def _sends(self, names: Iterable[str]) -> list[Send]:
        """A workflow's input that lies outside its folder is taken to be there too."""
        relative = filter(None, (inside(self._here, name) for name in names))
        return [Send(os.path.join(self._here, name), f"{self.tasks_folder}/{name}") for name in relative]

    def results(self, task: int) -> Sequence[str]:
        if task == EPILOGUE:
            return ()
        if isinstance(self.campaign, FlowCampaign):
            return self.campaign.recipes[task - 1].outputs if self.campaign.recipes else ()
        try:
            return self._maker.files(self.own.tasks.row(task))
        except (InputError, OSError):
            return ()

    def staged_here(self, task: int) -> StagedFiles:
        return StagedFiles(self._here, list(self.results(task)), self.bundle.tag)

    def name_there(self, result: str) -> str:
        """One outside the campaign's folder has no such place there, and is made among fallow's own files."""
        whole = os.path.normpath(os.path.join(self._here, result))
        return inside(self._here, result) or f"{self._campaigns_folder}/outside{whole}"

    def output_up_to(self, length: int) -> Extend:
        copy = campaigns.output_copy(self.own.folder, self.bundle.tag)
        return Extend(f"{self._campaigns_folder}/{self.bundle.tag}", str(copy), length)

    def point_here(self, receipt: Record, task: int) -> None:
        """Make what a receipt says of declared files speak of the copies on this machine."""
        results = self.results(task)
        if "file" in receipt.get("stdout", ()):
            receipt["stdout"] = {"file": os.path.join(self._here, results[0])} if results else {}
        if "stamps" in receipt:
            stamped = (name for name in results if self.name_there(name) in receipt["stamps"])
            receipt["stamps"] = {name: stamp_of(os.fsencode(os.path.join(self._here, name))) for name in stamped}
