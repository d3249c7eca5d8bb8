"""What a runner is told of a campaign and of its tasks, and what the engine is told of a receipt."""

import os

from fallow.engine.campaign import Campaign, Ending
from fallow.engine.state import Grant
from fallow.live.ledger import CampaignFiles
from fallow.model.campaign import Outcome
from fallow.model.file_server import TaskIO
from fallow.runner.records import Record
from fallow.runner.worklist import EPILOGUE

_OUTCOMES = {outcome.value: outcome for outcome in Outcome}


def edition(own: CampaignFiles, campaign: Campaign, place: str) -> tuple[object, ...]:
    """When this changes, so does the campaign's order."""
    return own.spec.revision, _chance(campaign, place)


def _chance(campaign: Campaign, place: str) -> tuple[int, int, bool]:
    """When this changes, a prologue or set-up that failed in a runner that still lives is worth another try."""
    return campaign.state.resumes, campaign.state.times_aside.get(place, 0), campaign.needs_prologue(place)


def for_campaign(own: CampaignFiles, campaign: Campaign, place: str) -> Record:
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
        "chance": _chance(campaign, place),
        "name": spec.name,
        "script": None if command is None else command.script(),
        "redirects_stdout": recipe.stdout is not None,
        **{key: getattr(recipe, key) for key in ("shell", "captured", "env", "setup", "skip_existing", "umask")},
        **{key: getattr(terms, key) for key in ("cores", "gpus", "time_s", "max_output_bytes")},
        **{key: getattr(terms, key) for key in ("checkpoint_signal", "checkpoint_time_s")},
    }


def for_tasks(own: CampaignFiles, campaign: Campaign, place: str, grants: list[tuple[int, Grant]]) -> Record:
    orders: list[tuple[object, ...]] = []
    maker = own.maker_on(place)
    # Declared files belong to the campaign's folder, wherever its tasks run.
    base = own.spec.recipe.folder if own.spec.recipe.only_on(place).folder else ""
    for serial, grant in grants:
        if grant.task == EPILOGUE:
            orders.append((serial, EPILOGUE, (), grant.need_s, grant.memory_bytes, (), ()))
            continue
        row, setback = own.tasks.row(grant.task), campaign.ready.setbacks.get(grant.task)
        history = (setback.stale, setback.checkpoint) if setback else ((),)
        needs = grant.need_s, grant.memory_bytes
        files = [os.path.join(base, file) for file in maker.files(row)]
        orders.append((serial, grant.task, maker.values(row), *needs, files, *history))
    return {"k": "run", "campaign": campaign.id, "orders": orders}


def ending_of(receipt: Record) -> Ending:
    return Ending(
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
