"""The publications' experiments."""

import pytest

from fallow.api.reproducing import park
from fallow.api.reproducing.park import DeadlineJob, batch_errors


def rows_of(table, by="fallow"):
    return {row["name"]: row for row in table.document()["rows"] if row["by"] == by}


@pytest.mark.parametrize("model", ["BLAST", "WRF"])
def test_high_gains_oscillate_low_gains_crawl_and_placed_gains_do_neither(model):
    rows = rows_of(park.gains().tables[0])

    high, placed, low = (rows[f"{model}, {gains} gains"] for gains in ("high", "placed", "low"))
    assert high["overshoot"] > 0.3 and placed["overshoot"] < 0.05 and low["overshoot"] < 0.01
    assert placed["settling_cycles"] <= 12
    assert min(high["settling_cycles"], low["settling_cycles"]) > 2 * placed["settling_cycles"]


def test_only_a_closed_loop_makes_up_for_a_disturbance():
    (claim,) = park.disturbance().claims

    assert claim.holds
    assert "open loop ends at 60% of the reference, the PI at 100% and the self-tuning law at 100%" in claim.evidence


def test_batch_errors_are_those_worked_out_by_hand():
    # It ends after 10 s, or behind a best-effort job after 40 s. On two cores only the last in the queue waits.
    assert batch_errors([DeadlineJob(10, 20)], others=1, other_s=30, cores=1) == [0.5, 1.0]
    assert batch_errors([DeadlineJob(10, 20)], others=2, other_s=30, cores=2) == [0.5, 0.5, 1.0]
