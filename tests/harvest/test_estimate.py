"""`fallow estimate`, on logs small enough to work out by hand, and against the full simulation."""

import json

import pytest
from typer.testing import CliRunner

from fallow import InputError
from fallow.api.simulating.workloads import convert, write_examples
from fallow.cli.commands import app
from fallow.simulation import estimate, simulate

HEADER = "JobID|Partition|QOS|State|Submit|Start|End|NCPUS|AllocTRES|NodeList"
NODES = "NODELIST|PARTITION|CPUS|MEMORY|GRES\nc1|cpu|4|8192|(null)\ng1|gpu|4|8192|gpu:2\n"


def job(number, partition, node, first_h, last_h, cores, more="", state="COMPLETED", qos="normal"):
    start, end = (1_700_000_000 + round(3600 * hour) for hour in (first_h, last_h))
    return f"{number}|{partition}|{qos}|{state}|{start}|{start}|{end}|{cores}|cpu={cores}{more}|{node}"


def site(tmp_path, *jobs):
    (tmp_path / "jobs.sacct").write_text("\n".join([HEADER, *jobs]) + "\n")
    (tmp_path / "nodes.sinfo").write_text(NODES)
    return tmp_path / "jobs.sacct", {"platform.file": tmp_path / "nodes.sinfo"}


def hourly(figures):
    return pytest.approx((figures["harvest"][2]["useful_h"], figures["harvest"][2]["wasted_h"]))


# c1 has a hole of 2.5 hours. g1 always has two cores and one GPU idle.
JOBS = (
    job(1, "cpu", "c1", 0, 1, 4),
    job(2, "cpu", "c1", 3.5, 10, 4),
    job(3, "gpu", "g1", 0, 10, 2, ",gres/gpu=1"),
)


@pytest.mark.parametrize("jobs", [JOBS, [line[:-2] for line in JOBS]], ids=["on nodes", "with no node list"])
def test_each_partition_has_its_own_holes_and_gpus_are_apart(tmp_path, jobs):
    result = estimate(*site(tmp_path, *jobs))
    cpu, gpu = result["partitions"]["cpu"], result["partitions"]["gpu"]
    assert (cpu["cores"]["idle_h"], gpu["cores"]["idle_h"], result["cores"]["idle_h"]) == (10, 20, 30)
    assert hourly(cpu["cores"]) == (8, 2) and hourly(gpu["cores"]) == (20, 0) and hourly(result["gpus"]) == (10, 0)
    assert [it["task_s"] for it in cpu["cores"]["harvest"]] == [60, 600, 3600] and "gpus" not in cpu


@pytest.mark.parametrize(
    "marks, names",
    [
        ({"partition": "scavenger"}, ()),
        ({"partition": "cpu", "qos": "best-effort"}, ()),
        ({"partition": "low", "state": "PREEMPTED"}, ()),
        ({"partition": "cpu", "qos": "cheap"}, ["cheap"]),
    ],
)
def test_preemptible_jobs_are_harvest_already_taken(tmp_path, marks, names):
    log = site(tmp_path, *JOBS, job(4, node="c1", first_h=1, last_h=2, cores=4, **marks))
    cores = estimate(*log, preemptible=names)["partitions"]["cpu"]["cores"]
    assert (cores["normal_h"], cores["taken_h"], cores["idle_h"]) == (30, 4, 6) and hourly(cores) == (4, 2)
    assert estimate(*log, preemptible=["none"])["cores"]["taken_h"] == 0


def test_cores_without_memory_and_their_gpus_are_not_idle(tmp_path):
    result = estimate(*site(tmp_path, job(1, "gpu", "g1", 0, 10, 1, ",mem=8G")))
    gpu = result["partitions"]["gpu"]
    assert (gpu["cores"]["idle_h"], gpu["cores"]["unusable_h"], gpu["gpus"]["idle_h"]) == (0, 30, 0)


def test_a_window_keeps_the_jobs_that_were_already_running(tmp_path):
    log, settings = site(tmp_path, *JOBS)
    result = estimate(log, settings | {"workload.from": "5h", "workload.length": "2h"})
    assert (result["cores"]["normal_h"], result["cores"]["idle_h"]) == (12, 4)


def test_it_agrees_with_simulating_fill_on_a_log_with_no_starts(tmp_path):
    log, laws = (
        tmp_path / "drawn.swf",
        {"jobs": 400, "interarrival": "exponential(8m)", "run_time": "lognormal(30m, 1)"},
    )
    convert({"generator": laws}, log, None, {}, force=False)
    result = estimate(log, lengths_s=[1800])
    scenario = {"workload": {"file": str(log)}, "harvest": {"controller": "fill"}}
    full = simulate(scenario | {"campaign": [{"tasks": "endless", "duration": "30m"}]}).result["harvest"]
    (quick,) = result["cores"]["harvest"]
    assert result["cores"]["idle_h"] * 3600 == pytest.approx(full["idle_core_s"])
    assert quick["useful_h"] * 3600 == pytest.approx(full["useful_core_s"], rel=0.02)
    assert quick["wasted_h"] * 3600 == pytest.approx(full["wasted_core_s"], rel=0.1)
    assert "EASY" in result["assumptions"][0]


def test_the_example_sites_time_adds_up_as_in_its_replay(tmp_path):
    write_examples(tmp_path)
    cores, replay = estimate(tmp_path / "site.toml")["cores"], simulate(tmp_path / "site.toml").result
    assert cores["idle_h"] * 3600 == pytest.approx(replay["holes"]["idle_core_s"])
    assert cores["unusable_h"] * 3600 == pytest.approx(replay["unusable_core_s"])


def test_the_command_prints_one_answer_and_keeps_names_as_text_in_its_page(tmp_path):
    log, _ = site(tmp_path, job(1, "<b>cpu</b>", "c1", 0, 1, 4), job(2, "<b>cpu</b>", "c1", 3.5, 10, 4))
    printed = CliRunner().invoke(app, ["estimate", str(log), "--out", str(tmp_path / "e.html")]).stdout
    assert "10 core-hours were idle: 25.0%" in printed and "Assumptions" in printed
    assert "&lt;b&gt;cpu" in (tmp_path / "e.html").read_text()
    document = json.loads(CliRunner().invoke(app, ["estimate", str(log), "--task", "2h", "--json"]).stdout)
    assert document["cores"]["harvest"] == [{"task_s": 7200, "useful_h": 8, "wasted_h": 2}]


def test_bad_input_is_explained(tmp_path):
    log, settings = site(tmp_path, *JOBS)
    with pytest.raises(InputError, match="did you mean 'gpu'"):
        estimate(log, settings, preemptible=["gpus"])
    with pytest.raises(InputError, match="spans only 10h"):
        estimate(log, {"workload.from": "2d"})
    with pytest.raises(InputError, match=r"ends in \.html"):
        estimate(log, out=log)
