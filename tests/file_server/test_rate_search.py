"""The law for sensors that count no threads, on a server that suffers beyond a rate."""

import random
from statistics import fmean

from fallow.harvest import Reading
from fallow.policies.harvest.protection.search import RateSearch


def rates(limit_at, seconds, users=1, late_s=0):
    """Each user's MB/s in each second."""
    searches, rows = [RateSearch() for _ in range(users)], []
    for second in range(seconds):
        used = [it.bytes_per_s * (second >= number * late_s) for number, it in enumerate(searches)]
        for search, own in zip(searches, used, strict=True):
            search.step(Reading(load=20 if sum(used) > 1e6 * limit_at(second) else 0.1, reference=1), own, 1, 0.1)
        rows.append([it / 1e6 for it in used])
    return rows


def test_it_stays_a_little_under_a_limit_that_it_does_not_know():
    for limit in (2, 20, 2000):
        used = [row[0] for row in rates(lambda _, limit=limit: limit, 400)[100:]]

        assert fmean(used) > 0.75 * limit
        assert fmean(it > limit for it in used) < 0.15


def test_it_gives_way_to_others_and_comes_back():
    used = [row[0] for row in rates(lambda second: 0 if 100 <= second < 200 else 20, 230)]

    assert max(used[120:200]) == 0.25
    assert fmean(used[215:]) > 14


def test_a_latecomer_gets_its_share():
    first, second = map(fmean, zip(*rates(lambda _: 40, 600, users=2, late_s=100)[300:], strict=True))

    assert min(first, second) > 0.35 * (first + second) > 0.35 * 28


def test_a_probe_that_is_slow_now_and_then_is_held_just_under_one_in_ten():
    """Each of 30 probes is slow with a chance that is a tenth at 14 MB/s."""
    search, draw, used = RateSearch(), random.Random(1), []
    for _ in range(600):
        slow_share = fmean(draw.random() < search.bytes_per_s / 140e6 for _ in range(30))
        reading = Reading(load=60 if slow_share > 0.1 else 1, reference=10, slow_share=slow_share)
        used.append(search.step(reading, search.bytes_per_s, 1, 0.1) / 1e6)

    assert 8.5 < fmean(used) < 14
