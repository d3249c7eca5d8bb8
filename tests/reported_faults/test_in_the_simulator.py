"""Reported faults in simulated schedules. test_map.py says which test answers which report."""

import csv

import pytest

from fallow.simulation import simulate


@pytest.mark.parametrize("policy", ["fcfs", "easy"])
def test_jobs_given_out_of_order_never_start_before_their_submission(tmp_path, policy):
    submits_s = {"1": 50, "2": 0, "3": 400, "4": 20, "5": 20}
    lines = [f"{job} {at_s} -1 30 1 -1 -1 1 60 -1 1 -1 -1 -1 -1 -1 -1 -1\n" for job, at_s in submits_s.items()]
    (tmp_path / "log.swf").write_text("; MaxProcs: 1\n" + "".join(lines))
    simulate(tmp_path / "log.swf", {"scheduler.policy": policy}, out=tmp_path / "out")
    rows = list(csv.DictReader((tmp_path / "out" / "jobs.csv").read_text().splitlines()))
    times_s = {row["job_id"]: [float(row[f"{it}_time"]) for it in ("submission", "starting", "finish")] for row in rows}
    starts_s = {"2": 0, "4": 30, "5": 60, "1": 90, "3": 400}
    assert times_s == {job: [submits_s[job], start_s, start_s + 30] for job, start_s in starts_s.items()}
