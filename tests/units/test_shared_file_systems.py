"""What NFS, Lustre and SQLite may do to the state folder."""

import errno
import fcntl
import os
import sqlite3
from pathlib import Path

import pytest

from fallow.api import power
from fallow.model.errors import FallowError
from fallow.runner.flow_files import NodeFiles
from fallow.runner.worklist import Order
from fallow.store import files, journal
from fallow.store.home import Home, host_name
from fallow.store.index import ResultsIndex
from fallow.store.journal import DriverState, Journal, ResultsState
from fallow.store.results import ResultsReader, ResultsWriter

TASKS = range(1, 900)


def failing(number):
    def fail(*_, **__):
        raise OSError(number, os.strerror(number))

    return fail


@pytest.fixture
def segments(tmp_path):
    """Of results in which each task has had two attempts."""
    writer = ResultsWriter(tmp_path, 1, ResultsState())
    for outcome in ("failed", "done"):
        for task in TASKS:
            writer.add({"task": task, "outcome": outcome})
    writer.flush()
    return writer.state.segments


def attempts(folder, reader):
    index = ResultsIndex(folder, reader, "")
    try:
        return [it.attempts for it in index.of(TASKS).values()]
    finally:
        index.close()
        reader.close()


def test_a_journal_that_another_host_replaces_during_the_reading_is_read_again(home, monkeypatch):
    Home.find().prepare()
    Journal(Home.find(), 1, {}).save({"driver": DriverState(clock_s=5.0)})
    reads = [Path.read_bytes, failing(errno.ESTALE)]
    monkeypatch.setattr(Path, "read_bytes", lambda path: reads.pop()(path))
    assert journal.load(Home.find()).entries["driver"].clock_s == 5.0


def test_a_reader_keeps_the_results_that_a_driver_on_another_host_merges_away(tmp_path, segments):
    reader = ResultsReader(tmp_path, segments)
    os.truncate(tmp_path / segments[0][0], 0)
    assert attempts(tmp_path, reader) == [2] * len(TASKS)


def test_an_index_with_a_damaged_page_is_rebuilt(tmp_path, segments):
    attempts(tmp_path, ResultsReader(tmp_path, segments))
    with (tmp_path / f"index.{host_name()}").open("r+b") as file:
        file.seek(-4096, os.SEEK_END)
        file.write(b"\xff" * 4096)
    assert attempts(tmp_path, ResultsReader(tmp_path, segments)) == [2] * len(TASKS)


def test_without_locks_the_index_does_without_its_file(tmp_path, segments, monkeypatch):
    connect = sqlite3.connect

    def without_locks(path, **options):
        if path:
            raise sqlite3.OperationalError("disk I/O error")
        return connect(path, **options)

    monkeypatch.setattr(sqlite3, "connect", without_locks)
    assert attempts(tmp_path, ResultsReader(tmp_path, segments)) == [2] * len(TASKS)


@pytest.mark.parametrize("number", [errno.EPERM, errno.ENOSYS, errno.EOPNOTSUPP])
def test_without_hard_links_one_of_two_still_wins(tmp_path, monkeypatch, number):
    monkeypatch.setattr(os, "link", failing(number))
    assert [files.create_whole(tmp_path / "epoch.1", it) for it in (b"first", b"second")] == [True, False]
    assert [it.read_bytes() for it in tmp_path.iterdir()] == [b"first"]


def test_a_link_whose_reply_was_lost_still_counts_as_won(tmp_path, monkeypatch):
    link = os.link
    monkeypatch.setattr(os, "link", lambda *paths: (link(*paths), link(*paths)))
    assert files.create_whole(tmp_path / "epoch.1", b"first")


@pytest.mark.parametrize("number", [errno.ENOSYS, errno.ENOLCK])
def test_without_locks_no_nodes_are_switched_and_the_remedy_is_named(home, monkeypatch, number):
    monkeypatch.setattr(fcntl, "flock", failing(number))
    with pytest.raises(FallowError, match="set FALLOW_HOME"), power._sole_operator(Home.find(), "slurm"):
        pass


def test_a_workflows_task_has_the_folders_of_its_inputs_opened_once_each_from_the_top(tmp_path, monkeypatch):
    (tmp_path / "a/b").mkdir(parents=True)
    task = {"kept": [], "input_values": [1]}
    campaign = {"folder": str(tmp_path), "arguments": ["a/b/one", "a/b/two"], "task": task}
    order = Order(campaign, 1, 1, ["no/input", "missing/three"], 0.0, 0, [], [])
    opened, real_open = [], os.open
    with monkeypatch.context() as patch:
        patch.setattr(os, "open", lambda path, flags: (opened.append(os.fsdecode(path)), real_open(path, flags))[1])
        assert NodeFiles(None, "tag").placed(order) == order
    assert [os.path.relpath(it, tmp_path) for it in opened] == [".", "a", "a/b", "missing"]
