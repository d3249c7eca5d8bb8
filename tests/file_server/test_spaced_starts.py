"""A pace's gap holds over the whole cluster, through the real driver and the runner's own rule."""

from dataclasses import dataclass
from itertools import pairwise

import pytest

from fallow.harvest import HarvestDecision, Pace
from fallow.policies.harvest.auto import Auto
from fallow.runner.worklist import Worklist
from support.bench import Bench


@dataclass
class Spaced(Auto):
    def step(self, seen):
        return HarvestDecision(submit=super().step(seen).submit, pace={"id-c": Pace(least_gap_s=4)})


@pytest.mark.parametrize("new_drivers", [False, True])
def test_starts_on_all_nodes_keep_the_gap(home, new_drivers):
    starts_s = []
    bench = Bench(home, lambda order, node: starts_s.append(bench.world.now_s) or (10, "done"))
    bench.submit("c", 40, controller=f"{__file__}:Spaced")

    for _ in range(10):
        bench.run_for(30, 0.5)
        bench.driver = None if new_drivers else bench.driver

    assert len(starts_s) == 40
    assert min(later - earlier for earlier, later in pairwise(starts_s)) >= 3
    assert starts_s[-1] - starts_s[0] < 1.1 * 39 * 4


def test_turns_that_were_missed_do_not_start_together():
    worklist = Worklist(4, 0, 0)
    campaign = {"k": "campaign", "id": "c", "cores": 1, "gpus": 0}
    run = {"k": "run", "campaign": "c", "orders": [[serial, serial, [], 0, 0, [], []] for serial in (1, 2)]}
    worklist.receive([campaign, {"k": "turns", "turns": [[1, 1, 10], [2, 11, 10]]}, run], 0)
    assert worklist.next_order(0, None) is None

    worklist.start(worklist.next_order(50, None), 50)

    assert (worklist.next_order(50, None), worklist.next_gap_s(50)) == (None, 8)
