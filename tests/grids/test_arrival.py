"""What becomes of an attempt whose results do not come back at the first try."""

import pytest

from fallow.clusters.ssh.exchange import RemoteReply
from fallow.live.remote.arrival import Arrival
from fallow.runner.outputs import StagedFiles

MISSING = RemoteReply(error="/far/result: No such file or directory", is_missing=True)


@pytest.fixture
def arrival(tmp_path):
    arrival = Arrival(b"", since_s=0.0)
    arrival.expect_results(1, ["/far/result"], StagedFiles(str(tmp_path), ["result"], "tag"))
    return arrival


def settled(arrival, *, is_wanted=True):
    receipt = {"serial": 1, "outcome": "done"}
    arrival.settle(receipt, is_wanted=is_wanted)
    return receipt


def test_a_missing_result_is_waited_for_and_then_fails_its_attempt(arrival):
    (fetch,) = arrival.errands
    arrival.take({fetch: MISSING}, is_settled=False)
    assert arrival.errands

    arrival.take({fetch: MISSING}, is_settled=True)

    assert not arrival.errands
    receipt = settled(arrival)
    assert receipt["outcome"] == "failed" and "could not be brought back (No such file" in receipt["cause"]


def test_a_full_disk_here_holds_the_receipts_and_fails_nothing(arrival):
    (fetch,) = arrival.errands

    assert arrival.take({fetch: RemoteReply(error="no space", is_full=True)}, is_settled=True) == "no space"
    assert arrival.errands == [fetch]


@pytest.mark.parametrize(("is_wanted", "content"), [(True, "late"), (False, "first")])
def test_only_a_tasks_first_result_is_put_in_place(arrival, tmp_path, is_wanted, content):
    (fetch,) = arrival.errands
    (tmp_path / "result").write_text("first")
    (tmp_path / fetch.target).write_text("late")
    arrival.take({fetch: RemoteReply()}, is_settled=True)

    assert settled(arrival, is_wanted=is_wanted)["outcome"] == "done"
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("result", content)]
