"""What happened in a live campaign: its attempts, and the decisions of its clusters' controllers."""

import contextlib
from collections.abc import Iterator, Mapping

import msgspec
from msgspec import Struct

from fallow.model.cycle import Cycle
from fallow.store import campaigns, journal
from fallow.store.home import Home
from fallow.store.results import open_results


class AttemptRecord(Struct, frozen=True, kw_only=True):
    """One start of a task that has ended, in whatever way."""

    task: int
    outcome: str
    cluster: str
    node: str | None = None
    cores: int = 1
    started: float  # seconds since 1970, by the node's clock
    run_s: float
    saved_s: float = 0.0  # the part that a checkpoint kept


def attempts(name: str) -> Iterator[AttemptRecord]:
    """Every attempt that has ended, in the order of their receipts."""
    home = Home.find()
    folder = campaigns.folder_of(home, name)
    _, reader = open_results(home, folder, campaigns.read_spec(folder).id)

    def read() -> Iterator[AttemptRecord]:
        with contextlib.closing(reader):
            for _, record in reader.records_from():
                if record["outcome"] != "skipped":
                    yield msgspec.convert(record, AttemptRecord)

    return read()


def cycles(name: str) -> list[Cycle]:
    """The cycles in which the campaign was active, oldest first. Older ones are thinned out."""
    home = Home.find()
    campaign_id = campaigns.read_spec(campaigns.folder_of(home, name)).id
    return [cycle for cycle in cycles_in(journal.latest(home)) if campaign_id in cycle.campaigns]


def cycles_in(entries: Mapping[str, journal.Entry]) -> list[Cycle]:
    """Those of all clusters, oldest first."""
    numbered = {int(key.partition("/")[2]): it for key, it in entries.items() if isinstance(it, Cycle)}
    return [numbered[number] for number in sorted(numbered)]
