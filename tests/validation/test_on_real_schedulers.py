"""Short validations on the test beds."""

import json
import signal

import pytest

from support.user import slurm, until

TINY = ("--set", "generator.jobs=2", "--set", "generator.run_time=1s", "--workloads", "2")


def validating(user, *options):
    return "validate", "--cluster", user.cluster, "--nodes", "1", *TINY, *options


@pytest.mark.oar
def test_oar_plays_normal_jobs_on_the_chosen_node(on_oar):
    result = on_oar.json(*validating(on_oar, "--yes", "--set", "generator.jobs=1"))

    assert result["nodes"] == on_oar.oar_nodes
    assert all(1 <= run["mean_run_s"] < run["makespan_s"] for it in result["workloads"] for run in it["real"])
    assert not on_oar.jobs()


@pytest.mark.slurm
def test_slurm_asks_first_and_an_interrupt_cancels_only_its_own_jobs(on_slurm):
    usage = on_slurm.json(*validating(on_slurm, "--dry-run"))
    said = on_slurm.fallow(*validating(on_slurm), status=2).said
    assert (usage["runs"], usage["jobs"], usage["cores"]) == (4, 8, 8) and "8 normal jobs" in said and "--yes" in said
    assert not on_slurm.jobs() and not (on_slurm.folder / "validation").exists()

    other = slurm("sbatch", "--parsable", "--hold", "-o", "/dev/null", "--wrap", "true").strip()
    process = on_slurm.start(*validating(on_slurm, "--yes", "--task", "1s", "--set", "generator.run_time=100s"))
    until(lambda: {"main", "scavenger"} <= set(slurm("squeue", "-h", "--me", "-t", "R", "-o", "%P").split()))
    process.send_signal(signal.SIGINT)

    assert process.wait(120) == 130 and b"--resume" in process.stderr.read()
    assert on_slurm.jobs() == [other] and not list((on_slurm.home / "campaigns").iterdir())

    path = on_slurm.folder / "validation" / "experiment.json"
    path.write_text(path.read_text().replace('"run_s":100.0', '"run_s":0.2'))
    experiment = json.loads(path.read_text()) | {"campaign": None}
    experiment["workloads"] = [{"seed": 1, "jobs": experiment["workloads"][0]["jobs"][:1]}]
    path.write_text(json.dumps(experiment))
    result = on_slurm.json("validate", "validation", "--resume", "--yes")

    assert result["fit"]["scheduler.period"] == "2s"
    assert [0.2 <= run["mean_run_s"] < run["makespan_s"] for run in result["workloads"][0]["real"]] == [True, True]
