"""A campaign's folder: its revisions, and the status that the driver publishes."""

import contextlib
import shutil
from pathlib import Path

import msgspec

from fallow.model.campaign import CampaignSpec
from fallow.model.errors import InputError, unknown_name
from fallow.model.status import CampaignStatus
from fallow.runner import records
from fallow.store import files, versions
from fallow.store.home import Home

_MOST_NAME_BYTES = 200


def check_name(name: str, what: str = "campaign") -> str:
    """A name is also a file's name, and an argument of commands."""
    if not name.strip() or name[0] in ".-" or "/" in name or not name.isprintable():
        raise InputError(f"{name!r} cannot name a {what}", "use text without a slash, and no dot or dash in front")
    if len(name.encode()) > _MOST_NAME_BYTES:
        raise InputError(f"the {what}'s name is longer than {_MOST_NAME_BYTES} bytes", "shorten it")
    return name


def names(home: Home) -> list[str]:
    return sorted(name for name in files.list_folder(home.campaigns) if not name.startswith("."))


def folder_of(home: Home, name: str) -> Path:
    """The folder of a campaign that exists."""
    if name not in (known := names(home)):
        raise unknown_name("campaign", name, known, "start one with `fallow run`")
    return home.campaigns / name


def read_spec(folder: Path) -> CampaignSpec:
    versions.refuse_newer(folder)
    revision = max(records.numbered(files.list_folder(folder), "spec."), default=0)
    record = files.read_record(folder / f"spec.{revision}")
    if record is None:
        remedy = "restore it from a backup, or remove this folder and submit the campaign again"
        raise InputError("the campaign's description is missing or damaged", remedy, path=folder / f"spec.{revision}")
    return msgspec.convert(record, CampaignSpec)


def write_spec(folder: Path, spec: CampaignSpec) -> bool:
    """False if someone else made this revision first."""
    record = records.header("spec", **msgspec.to_builtins(spec))
    return files.create_whole(folder / f"spec.{spec.revision}", records.encode(record))


def _status_epochs(folder: Path) -> list[int]:
    return sorted(records.numbered(files.list_folder(folder), "status."), reverse=True)


def read_status(folder: Path, campaign_id: str) -> CampaignStatus | None:
    """What the latest driver that had anything to say has published."""
    # Twice, since a new driver may replace the file between the listing and the reading.
    for _ in range(2):
        for epoch in _status_epochs(folder):
            record = files.read_record(folder / f"status.{epoch}")
            # The name may have been another campaign's a moment ago.
            if record is not None and record["id"] == campaign_id:
                return msgspec.convert(record, CampaignStatus)
    return None


def status_changed_s(folder: Path) -> float | None:
    """When a driver last had something new to say, in seconds since 1970."""
    for epoch in _status_epochs(folder):
        with contextlib.suppress(FileNotFoundError):
            return (folder / f"status.{epoch}").stat().st_mtime
    return None


def write_status(folder: Path, epoch: int, campaign_id: str, status: CampaignStatus) -> None:
    """In place: it can be derived again, and so needs neither a sync nor a new file each time."""
    data = records.encode(records.header("status", id=campaign_id, **msgspec.to_builtins(status)))
    try:
        files.write_at(folder / f"status.{epoch}", data, is_durable=False, flags=0)
    except FileNotFoundError:
        files.create_whole(folder / f"status.{epoch}", data)
        for earlier in _status_epochs(folder):
            if earlier < epoch:
                (folder / f"status.{earlier}").unlink(missing_ok=True)


def remove(folder: Path) -> None:
    # Renamed first, so that nobody finds half a campaign.
    doomed = folder.with_name(f".removed-{files.unique_name()}")
    with contextlib.suppress(FileNotFoundError):
        folder.rename(doomed)
    for name in files.list_folder(folder.parent):
        if name.startswith(".removed-"):
            shutil.rmtree(folder.parent / name, ignore_errors=True)


def output_copy(folder: Path, tag: str) -> Path:
    """Where the captured output of a remote cluster's bundle is kept on this machine."""
    return folder / "output" / tag
