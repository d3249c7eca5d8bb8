"""Scenarios at the edges of what the controllers were made for."""

import csv

from fallow.harvest import BundleRequest, HarvestDecision
from fallow.simulation import simulate


def scenario(folder, text):
    """Ten nodes, all of which a normal job takes for a minute every fifty."""
    jobs = (f"{n + 1} {n * 3000} -1 60 10 -1 -1 10 60 -1 1 1 1 -1 -1 -1 -1 -1\n" for n in range(87))
    (folder / "jobs.swf").write_text("; MaxProcs: 10\n" + "".join(jobs))
    (folder / "s.toml").write_text(f'[workload]\nfile = "jobs.swf"\n{text}')
    return folder / "s.toml"


def test_the_dial_works_though_no_task_ever_ends(tmp_path):
    path = scenario(tmp_path, '[harvest]\nwaste = 0.1\n[[campaign]]\nname = "c"\ntasks = "endless"\nduration = "1h"\n')
    harvest = simulate(path, out=tmp_path / "run").result["harvest"]
    assert harvest["wasted_core_s"] < 0.25 * harvest["idle_core_s"]
    with (tmp_path / "run" / "tasks.csv").open() as file:
        assert all(float(row["end_s"]) > float(row["start_s"]) for row in csv.DictReader(file))


def test_a_controller_may_count_with_a_reference_that_steps(tmp_path):
    class Queue:
        reference = 1

        def step(self, seen):
            count = max(0, self.reference - seen.waiting_cores - seen.running_cores)
            return HarvestDecision(submit=[BundleRequest(cores=1, time_s=3600, count=count)], reference=self.reference)

    campaign = '[[campaign]]\nname = "c"\ntasks = 60\nduration = "1m"\n'
    path = scenario(tmp_path, f'[harvest]\nreference = [["0s", 2], ["300s", 5]]\n{campaign}')
    assert simulate(path, controller=Queue()).result["harvest"]["tasks_done"] == 60
