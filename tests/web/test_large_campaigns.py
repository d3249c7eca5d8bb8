"""The short cuts that keep pages quick give the same answers as the long way."""

import itertools

import msgspec

import fallow
from fallow.api.campaigns import browsing
from fallow.api.clusters import cluster_history
from fallow.model.cycle import Cycle
from fallow.store import journal
from support.bench import Bench


def test_following_the_journal_agrees_with_loading_it_across_snapshots_and_drivers(home):
    bench = Bench(home)
    bench.submit("c", 200)
    for step in range(60):
        bench.driver = None if step % 17 == 16 else bench.driver
        bench.step(2)
        assert journal.latest(bench.home) == journal.load(bench.home).entries


def test_hurried_pages_add_up_to_the_whole(home, monkeypatch):
    bench = Bench(home, lambda order, node: (0.5, "failed" if order.task % 50 == 0 else "done"), cores=16)
    bench.submit("c", 600)
    bench.run_to_the_end()
    monkeypatch.setattr(browsing, "_HURRIED_INDEX_BYTES", 20_000)
    monkeypatch.setattr(browsing, "_HURRIED_SEARCH_S", 0)

    pages = [browsing.task_page("c", "failed", hurry=True)]
    while pages[-1].indexed_share < 1:
        pages.append(browsing.task_page("c", "failed", hurry=True))
    found, after, looks = [], 0, 0
    while after is not None:
        page = browsing.task_page("c", search="77", after=after, hurry=True)
        found, after, looks = found + [task.id for task in page.items], page.next_after, looks + 1

    assert len(pages) > 2
    assert {tuple(task.id for task in page.items) for page in pages} == {tuple(range(50, 601, 50))}
    assert {task.attempts for task in fallow.tasks("c")} == {1}
    assert (found, looks) == ([77, 177, 277, 377, 477, 577], 5)


def test_a_week_of_cycles_on_two_clusters_leaves_no_long_gap_in_either(home):
    bench = Bench(home)
    ledger, counts = bench.new_driver().ledger, {it.name: 0 for it in msgspec.structs.fields(Cycle) if it.required}
    for number in range(2 * 7 * 2880):
        words = {"cluster": ("big", "local")[number % 2], "controller": "", "reason": "", "campaigns": ()}
        ledger.remember(Cycle(**counts | words | {"time": 15.0 * number}))
    ledger.save()

    for cluster in ("big", "local"):
        times_s = [0, *(point.time for point in cluster_history.timeline(cluster))]
        assert max(later - earlier for earlier, later in itertools.pairwise(times_s)) < 6 * 3600
    assert len(journal.latest(bench.home)) <= 1501
