from itertools import combinations
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from fallow.policies.scheduling import BUILT_IN_SCHEDULERS
from fallow.scheduling import CoreSet
from fallow.simulation import prepare, simulate
from simulation.support import fallow, starts, swf, write

CORES = 8
quickly = settings(
    max_examples=80, deadline=None, derandomize=True, database=None, suppress_health_check=list(HealthCheck)
)

# Small ranges, so that ties are common.
workloads = st.lists(
    st.tuples(st.integers(0, 40), st.integers(1, CORES), st.integers(1, 25), st.integers(1, 35)),
    min_size=3,
    max_size=25,
).map(lambda jobs: sorted(jobs, key=lambda job: job[0]))
outages = st.lists(
    st.fixed_dictionaries(
        {
            "at": st.integers(0, 80).map("{}s".format),
            "length": st.integers(1, 40).map("{}s".format),
            "nodes": st.sampled_from([1, 3, "2", "1,3", 4]),
        }
    ),
    max_size=3,
)
orders = st.sampled_from(["arrival", "shortest", "longest"])


def scenario(jobs, policy, order="arrival", **lists):
    return {
        "platform": {"nodes": 4, "cores_per_node": 2},
        "workload": {"file": swf(CORES, *jobs)},
        "scheduler": {"policy": policy, "order": order},
        **lists,
    }


@pytest.mark.parametrize("policy", BUILT_IN_SCHEDULERS)
@quickly
@given(workloads, orders, outages, outages)
def test_no_core_is_used_twice_and_no_job_starts_early(policy, jobs, order, failures, reservations):
    outcome = simulate(scenario(jobs, policy, order, failure=failures, reservation=reservations))

    runs = outcome.schedule.runs
    assert sorted(int(run.job.id) for run in runs if not run.lost_attempt) == list(range(1, len(jobs) + 1))
    for run in runs:
        submit_s, cores, run_s, requested_s = jobs[int(run.job.id) - 1]
        assert run.start_s >= submit_s
        assert len(set(run.cores) & set(range(CORES))) == cores
        assert run.lost_attempt or run.end_s - run.start_s == min(run_s, requested_s)
    for one, other in [*combinations(runs, 2), *((run, outage) for run in runs for outage in outcome.schedule.outages)]:
        assert one.end_s <= other.start_s or other.end_s <= one.start_s or not set(one.cores) & set(other.cores)
    result = outcome.result
    all_core_s = CORES * result["makespan_s"]
    assert result["utilisation"] * all_core_s + result["holes"]["idle_core_s"] + result[
        "unusable_core_s"
    ] == pytest.approx(all_core_s)


def promises_and_starts(source, only_head):
    simulation, promises = prepare(source), []

    def note(*_):
        expected = list(simulation.expected_starts().items())
        promises.extend(expected[:1] if only_head else expected)

    simulation.watch(note)
    simulation.run()
    return promises, {run.job.id: run.start_s for run in simulation.schedule().runs}


@pytest.mark.parametrize("policy", ["easy", "batsched-easy"])
@quickly
@given(workloads, outages)
def test_easy_never_delays_the_first_waiting_job_beyond_its_reservation(policy, jobs, reservations):
    promises, started_s = promises_and_starts(scenario(jobs, policy, reservation=reservations), only_head=True)

    assert all(started_s[job.id] <= promised_s for job, promised_s in promises)


@pytest.mark.parametrize("policy", ["conservative", "batsched-conservative"])
@quickly
@given(workloads, orders, outages)
def test_conservative_delays_no_job(policy, jobs, order, reservations):
    promises, started_s = promises_and_starts(scenario(jobs, policy, order, reservation=reservations), only_head=False)

    assert all(started_s[job.id] <= promised_s for job, promised_s in promises)


@pytest.mark.parametrize("policy", ["fcfs", "conservative", "batsched-conservative"])
@quickly
@given(workloads)
def test_the_gantt_view_comes_true_when_requests_are_exact(policy, jobs):
    exact = [(submit_s, cores, run_s, run_s) for submit_s, cores, run_s, _ in jobs]

    promises, started_s = promises_and_starts(scenario(exact, policy), only_head=False)

    assert all(started_s[job.id] == promised_s for job, promised_s in promises)


def second_by_second(jobs, is_conservative):
    """Both kinds of backfilling in the plainest way: a table of the cores in use in each second."""
    started, booked = {}, {}

    def first_fit(number, now, holders):
        used = [0] * 2000
        for other, start in holders.items():
            for second in range(start, start + jobs[other][3]):
                used[second] += jobs[other][1]
        return next(t for t in range(now, 2000) if max(used[t : t + jobs[number][3]]) + jobs[number][1] <= CORES)

    for now in range(1000):
        ends = {number: start + min(jobs[number][2:]) for number, start in started.items()}
        waiting = [number for number, job in enumerate(jobs) if job[0] <= now and number not in started]
        if now not in ends.values() and all(job[0] != now for job in jobs):
            continue
        running = {number: started[number] for number in started if ends[number] > now}
        if not is_conservative:
            booked = {}
        for number in waiting:
            if number not in booked or now in ends.values():
                booked.pop(number, None)
                start = first_fit(number, now, running | booked)
                if is_conservative or start == now or all(time == now for time in booked.values()):
                    booked[number] = start
        started |= {number: booked.pop(number) for number in waiting if booked.get(number) == now}
    return [started[number] for number in range(len(jobs))]


@pytest.mark.parametrize("policy", ["easy", "conservative"])
@quickly
@given(workloads)
def test_backfilling_matches_a_plain_model_of_the_textbook(policy, jobs):
    assert starts(scenario(jobs, policy)) == second_by_second(jobs, policy == "conservative")


@quickly
@given(workloads)
def test_holes_match_a_count_second_by_second(jobs):
    jobs = [(submit_s * 4, cores, run_s * 4, run_s * 4) for submit_s, cores, run_s, _ in jobs]
    outcome = simulate(scenario(jobs, "easy"))
    holes, runs = outcome.result["holes"], outcome.schedule.runs

    seconds = range(jobs[0][0], int(runs[-1].end_s))
    idle = [CORES - sum(run.job.cores for run in runs if run.start_s <= t < run.end_s) for t in seconds]
    expected = [[0] * len(holes["lengths_from_s"]) for _ in holes["widths_from"]]
    for width in range(1, CORES + 1):
        for hole in "".join("x" if cores >= width else " " for cores in idle).split():
            expected[width.bit_length() - 1][sum(len(hole) >= s for s in holes["lengths_from_s"]) - 1] += len(hole)
    assert holes["core_s"] == expected


@quickly
@given(st.sets(st.integers(0, 30)), st.sets(st.integers(0, 30)), st.integers(0, 30))
def test_core_sets_behave_like_sets(one, other, count):
    a, b = CoreSet.of(one), CoreSet.of(other)

    assert [a & b, a | b, a - b, a ^ b] == [CoreSet.of(s) for s in (one & other, one | other, one - other, one ^ other)]
    assert (list(a.lowest(count)), len(a), count in a) == (sorted(one)[:count], len(one), count in one)
    assert CoreSet.of_mask(a.mask()) == a


def test_the_same_seed_gives_the_same_bytes(monkeypatch):
    write("s.toml", '[generator]\njobs = 200\n[[failure]]\nevery = "3h"\nlength = "5m"\n')

    def files(out, seed, hash_seed):
        monkeypatch.setenv("PYTHONHASHSEED", hash_seed)
        printed = fallow("simulate", "s.toml", "--seed", seed, "--out", out, "--json").stdout
        return printed, {path.name: path.read_bytes() for path in Path(out).iterdir()}

    first = files("a", 7, "1")
    assert b"COMPLETED_KILLED" in first[1]["jobs.csv"]
    assert first == files("b", 7, "2")
    assert first[1]["jobs.csv"] != files("c", 8, "1")[1]["jobs.csv"]
