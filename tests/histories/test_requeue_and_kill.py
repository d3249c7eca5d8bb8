"""Tasks that ask to run again, and single tasks that the user gives up."""

from collections import Counter

import pytest

import fallow
from support.bench import Bench, succeeds_in


def first_task_exits_with(code, times, run_s=30):
    seen = Counter()

    def behaviour(order, node):
        seen[order.task] += 1
        return run_s, code if order.task == 1 and seen[1] <= times else "done"

    return behaviour


@pytest.mark.parametrize("code, order", [(66, [1, 1, 2, 3, 4]), (67, [1, 2, 3, 4, 1])])
@pytest.mark.parametrize("has_new_drivers", [False, True])
def test_an_exit_code_requeues_at_the_front_or_the_back(home, code, order, has_new_drivers):
    bench = Bench(home, first_task_exits_with(code, 1), nodes=("n1",), cores=1)
    bench.submit("c", 4, requeue_codes=(66, 67), expect_s=30)
    for _ in range(12 * has_new_drivers):
        bench.run_for(10)
        bench.driver = None
    bench.run_to_the_end()
    assert [task for _, _, task, _ in bench.world.log] == order
    assert bench.status("c").tasks.done == 4


def test_the_same_exit_code_fails_a_task_of_another_campaign(home):
    bench = Bench(home, first_task_exits_with(66, 1))
    bench.submit("c", 2)
    bench.run_to_the_end()
    assert [(task.state, task.exit_code) for task in fallow.tasks("c")] == [("failed", 66), ("done", 0)]


def test_a_task_that_keeps_asking_does_not_spin(home):
    bench = Bench(home, first_task_exits_with(66, 10**6, run_s=0))
    bench.submit("c", 1, requeue_codes=(66, 67))
    bench.run_for(600)
    assert 10 <= len(bench.world.log) <= 20
    assert bench.status("c").tasks.failed == 0


def test_a_killed_task_fails_without_a_retry_and_its_neighbours_go_on(home):
    bench = Bench(home, succeeds_in(100))
    bench.submit("c", 3, retries=2)
    bench.run_for(40)
    bench.ask("kill", "c", task=2)
    bench.run_to_the_end()
    assert [(task.state, task.attempts) for task in fallow.tasks("c")] == [("done", 1), ("failed", 1), ("done", 1)]
    assert bench.status("c").failures[0].cause == "killed by the user"
