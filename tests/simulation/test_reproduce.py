"""The publications' experiments."""

import json
from pathlib import Path

import pytest

from fallow import InputError
from fallow.api.reproducing import park, poquet
from fallow.api.reproducing.park import DeadlineJob, batch_errors
from fallow.api.reproducing.publications import Given, publication_of, reproduce
from fallow.api.reproducing.windows import owning_up, windows_of
from fallow.policies.power.thesis_grid import FAMILIES, family_of, thesis_settings
from fallow.simulation import simulate
from simulation.support import fallow, swf, write

DAY_S = 86400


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


def test_throttled_jobs_end_closer_to_their_deadlines_than_in_any_batch_order():
    table = park.deadlines(Given(), rounds=1).tables[0]

    fixed, tuned, best, at_random = (row["mean_error"] for row in rows_of(table).values())
    assert max(fixed, tuned) < 0.01 and 0.1 < best < at_random
    assert [row["mean_error"] for row in rows_of(table, "published").values()] == [0.034, 0.308, 0.658]


def test_the_list_says_where_the_logs_are():
    said = fallow("reproduce").stdout

    assert all(word in said for word in ("noura", "guilloteau", "benaissa", "poquet", "park", "Workloads Archive"))


def test_the_file_servers_figures_stand_beside_the_published_ones():
    found = json.loads(fallow("reproduce", "guilloteau", "--json").stdout)

    rows = {(row["name"], row["by"]): row for row in found["tables"][0]["rows"]}
    assert list(rows["biphasic", "published"].values())[2:] == [0.37, 0.10, 0.07, 0.196, 0.258]
    assert rows["auto", "fallow"]["share_above_reference"] < 0.1 < rows["tap", "fallow"]["share_above_reference"]
    assert found["claims"][0]["holds"] and "real NFS server" in found["differences"][0]


def test_the_staircases_give_the_thesiss_static_gains():
    found = reproduce(publication_of("Noura"), Given([Path(swf(1, (0, 1, 80_000, 80_000)))]))

    ours, theirs = rows_of(found.tables[0]), rows_of(found.tables[0], "published")
    assert [row["static_gain"] for row in ours.values()] == pytest.approx([1, 1])
    assert [row["static_gain"] for row in theirs.values()] == pytest.approx([1.011, 1.015], abs=0.001)
    # No task is killed here, so there is nothing for feed-forward to save.
    assert [claim.holds for claim in found.claims] == [True, True, False]


def test_given_files_take_the_place_of_the_stand_ins():
    log = swf(1, (0, 1, 80_000, 80_000))
    flow = write("flow.toml", '[[task]]\nname = "a"\nrun = "true"\nexpect = "200s"\n')

    found = reproduce(publication_of("benaissa"), Given([Path(log)], [Path(flow)]))

    assert rows_of(found.tables[0])["1m tasks, log, days 0 to 1"]["auto"] == pytest.approx(6400 / DAY_S, rel=0.02)
    late, early, _ = (row["mean_response_s"] for row in rows_of(found.tables[1]).values())
    assert late > early >= 200
    assert not any("generated" in text for text in found.differences)


def test_shutdown_on_a_log_gives_a_table_and_a_page():
    log = swf(4, *((12_000 * number, 1 + number % 3, 5000, 6000) for number in range(20)), name="<b>.swf")

    done = fallow("reproduce", "poquet", "--trace", log, "--out", "page", "--format", "svg")

    window = {"workload.length": "3d"}
    easy, off = (simulate(log, window | {"power.policy": it}).result["energy"] for it in ("none", "opportunistic"))
    row = next(line for line in done.stdout.splitlines() if line.startswith("opportunistic, idle 600s"))
    assert row.split()[3] == f"{1 - off['joules'] / easy['joules']:.1%}"
    assert "&lt;b&gt;, days 0 to 3" in Path("page/report.html").read_text()
    assert Path("page/plots/tradeoffs.svg").exists()


def test_a_verdict_on_generated_jobs_says_so_and_where_to_get_a_log():
    found = owning_up(park.disturbance(), logs=[])

    assert found.claims[0].text().endswith("on generated jobs.") and "Workloads Archive" in found.differences[0]
    assert simulate(windows_of([], 1, most_cores=100)[0].scenario).result["jobs"] > 50


def test_the_sample_is_of_the_thesiss_grid_and_has_each_family():
    assert [it for it in poquet.SAMPLE.values() if it not in thesis_settings()] == [{"policy": "auto"}]
    assert set(map(family_of, poquet.SAMPLE.values())) == set(FAMILIES)


@pytest.mark.parametrize(("last_day", "days"), [(200, "100 to 107"), (50, "0 to 7"), (2, "0 to 3")])
def test_a_window_lies_within_its_log(last_day, days):
    log = swf(4, (0, 1, 10, 10), (last_day * DAY_S, 1, 10, 10))

    assert windows_of([Path(log)], 7, most_cores=4)[0].name == f"log, days {days}"


@pytest.mark.parametrize(
    ("name", "traces", "message"),
    [
        ("poqet", [], "did you mean 'poquet'"),
        ("poquet", ["KTH.swf"], "no such file.*Parallel Workloads Archive"),
        ("poquet", ["log.swf", "./log.swf"], "same name"),
        ("park", ["log.swf"], "--trace: .* takes no trace"),
        ("noura", ["log.swf"], "has 5,000 cores.*at most 512"),
    ],
)
def test_bad_input_is_refused_before_any_work(name, traces, message):
    swf(5000, (0, 1, 10, 10))

    with pytest.raises(InputError, match=message):
        reproduce(publication_of(name), Given(list(map(Path, traces))))
