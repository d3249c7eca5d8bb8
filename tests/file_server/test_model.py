"""The simulated file server, against the words of its definition."""

import csv
import math
from pathlib import Path

import pytest

from fallow.simulation import simulate
from simulation.support import fallow, refusal, swf, write

pytestmark = pytest.mark.usefixtures("scratch_folder")


def scenario(*, nodes=3, length=None, server=(), **campaign):
    given = {
        "platform": {"nodes": nodes},
        "harvest": {"controller": "fill"},
        "campaign": [{"name": "c", "tasks": 3, "duration": "10s", "write": "20MB", **campaign}],
        "file_server": {"threads": 2, "thread_rate": "1MB/s", **dict(server)},
    }
    return given | ({"workload": {"length": length}} if length else {})


def timings(given):
    return [(it.write_start_s, it.end_s, it.outcome) for it in simulate(given).harvest.attempts]


def test_a_write_waits_for_a_thread_and_the_task_ends_with_it():
    harvest = simulate(scenario()).result["harvest"]

    assert timings(scenario()) == [(10, 30, "done"), (10, 30, "done"), (30, 50, "done")]
    assert (harvest["useful_core_s"], harvest["usage"]) == (110, 30 / 150)


def test_others_take_threads_and_a_part_of_one_is_not_free():
    given = scenario(server={"background": [["0s", 0.5], ["35s", 0]]})

    assert [start_s for start_s, _, _ in timings(given)] == [10, 30, 35]


def test_a_kill_frees_the_thread_for_the_next_in_line():
    given = scenario(nodes=2, tasks=2, server={"threads": 1}, length="100s")
    given["workload"]["file"] = swf(2, (0, 0, 1, 1), (15, 1, 1000, 1000))
    outcomes = {tuple(timings(given | {"seed": seed})[:2]) for seed in range(8)}

    assert outcomes == {((10, 15, "killed"), (15, 35, "done")), ((None, 15, "killed"), (10, 30, "done"))}


def test_the_windows_end_cuts_writes_and_gives_no_thread_away():
    assert timings(scenario(length="20s")) == [(10, 20, "unfinished"), (10, 20, "unfinished"), (None, 20, "unfinished")]


def test_a_read_comes_before_the_computing():
    (row,) = simulate(scenario(tasks=1, read="5MB")).harvest.attempts

    assert (row.read_start_s, row.read_end_s, row.write_start_s, row.end_s) == (0, 5, 15, 35)


def test_normal_jobs_load_the_server_by_their_cores():
    given = {"workload": {"file": swf(4, (0, 4, 60, 60))}, "file_server": {"thread_rate": "8MB/s", "job_rate": "3MB/s"}}

    # The sample at 60 s comes after the job's end.
    assert simulate(given).result["file_server"]["max_load"] == pytest.approx(1.5 * (1 - math.exp(-55 / 60)))


@pytest.mark.parametrize(("controller", "spread"), [("tap", 0), ("auto", 0.2)])
def test_the_load_follows_from_tasks_csv(controller, spread):
    server = {"threads": 4, "thread_rate": "4MB/s", "background": [["100s", 1.5], ["400s", 0]]}
    given = scenario(nodes=30, length="15m", tasks="endless", spread=spread, read="3MB", server=server)
    given["harvest"]["controller"] = controller
    given["workload"]["file"] = swf(30, *((97 * number, 25, 20, 20) for number in range(9)))

    result = simulate(given, out="run").result

    rows = list(csv.DictReader(Path("run/tasks.csv").read_text().splitlines()))
    pairs = (("write_start_s", "end_s"), ("read_start_s", "read_end_s"))
    spans = [(float(row[start]), float(row[end])) for row in rows for start, end in pairs if row[start]]
    loads = [0.0]
    for time_s in range(5, 901, 5):
        busy = min(4, sum(start <= time_s < end for start, end in spans) + 1.5 * (100 <= time_s < 400))
        loads.append(loads[-1] * math.exp(-5 / 60) + busy * (1 - math.exp(-5 / 60)))
    figures = result["file_server"]
    assert result["harvest"]["kills"]
    assert (figures["mean_load"], figures["max_load"]) == pytest.approx((sum(loads) / 180, max(loads)))
    assert figures["share_above_reference"] == sum(load > 3 for load in loads) / 180


def test_a_server_that_others_fill_for_good_does_not_hang_the_simulation():
    assert "3 tasks left" in simulate(scenario(server={"background": 2})).result["notes"][0]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('write = "1MB"', "s.toml:6: there is no file server to write on"),
        ('[file_server]\nthread_rate = "5MB"', "s.toml:7: thread_rate: '5MB' is not a rate"),
        ('[file_server]\nthread_rate = "0MB/s"', "the rate must be above zero"),
        ("[file_server]\nreference = 0", "s.toml:7: reference"),
        ('[file_server]\nbackground = [["1m", 9]]', "s.toml:7: others cannot keep more than the 8 threads busy"),
        ('[harvest]\ncontroller = "biphasic"', "s.toml:7: the controller biphasic acts on a file server's load"),
    ],
)
def test_bad_input_is_placed(text, message):
    head = '[platform]\nnodes = 2\n[[campaign]]\ntasks = 1\nduration = "1s"\n'
    assert message in refusal(write("s.toml", head + text))


def test_the_report_shows_the_load():
    simulate(scenario(), out="run")

    assert fallow("report", "run").returncode == 0
    page = Path("run/report.html").read_text()
    assert "Above the reference" in page
    assert 'alt="File server"' in page
