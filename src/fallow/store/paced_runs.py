"""What earlier runs under `fallow deadline` came to, for estimating the next one's milestone."""

import hashlib
import os
from pathlib import Path

from fallow.policies.deadline.milestone import EarlierRun
from fallow.runner import records
from fallow.store import files, versions
from fallow.store.home import Home

_RUNS_KEPT = 50


def _folder(home: Home, key: str) -> Path:
    return home.state / "deadlines" / hashlib.sha256(os.fsencode(key)).hexdigest()[:20]


def earlier_runs(home: Home, key: str) -> list[EarlierRun]:
    """Oldest first."""
    folder = _folder(home, key)
    versions.refuse_newer(folder)
    lines = ((folder / name).read_bytes() for name in sorted(files.list_folder(folder)))
    found = (records.decode(line.removesuffix(b"\n")) for line in lines)
    return [EarlierRun(it["size"], it["total"], it["tail_s"]) for it in found if it is not None]


def add_run(home: Home, key: str, run: EarlierRun, ended: float) -> None:
    """A file for each run, so that each has one writer. It is not synced: a busy disk must not delay fallow's exit."""
    folder = _folder(home, key)
    files.make_folder(folder)
    data = records.encode(records.header("paced run", **run._asdict()))
    files.write_at(folder / f"{ended:014.3f}-{files.unique_name()}", data, is_durable=False)
    for name in sorted(files.list_folder(folder))[:-_RUNS_KEPT]:
        (folder / name).unlink(missing_ok=True)
