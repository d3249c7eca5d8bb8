"""Thousands of histories in which everything goes wrong, each from one seed."""

import os
import shutil
from collections import Counter

import pytest

from fallow.runner import records
from fallow.store.lease import Lease
from support.history import CHANCES, History

HISTORIES = int(os.environ.get("FALLOW_TEST_HISTORIES", "2000"))
PER_TEST = 100


@pytest.mark.parametrize("first_seed", range(0, HISTORIES, PER_TEST))
def test_nothing_is_lost_or_redone_or_left_behind(first_seed, home, monkeypatch):
    # Heartbeats go by the real clock, and each write may draw a fault.
    monkeypatch.setattr(Lease, "beat", lambda lease: None)
    happened = Counter()
    for seed in range(first_seed, first_seed + PER_TEST):
        history = History(home, seed)
        with monkeypatch.context() as patch:
            patch.setattr(records, "write_at", history.write_at)
            try:
                history.play()
                history.check()
            except AssertionError as error:
                error.add_note(f"seed {seed}; faults: {+history.world.happened}")
                raise
        happened += history.world.happened
        shutil.rmtree(home)
    assert happened.keys() == CHANCES.keys()
