"""gridsub and its kin, as CiGri's users and their scripts call them."""

import json
import re
import subprocess

import pytest

from support.user import until


@pytest.fixture
def grid(local):
    def call(*arguments, **options):
        return local.fallow("cigri", *arguments, **options).stdout.decode()

    def submit(**keys):
        jdl = {"name": "my run", "clusters": {"local": {}}, "exec_directory": str(local.folder), **keys}
        return int(re.search(r"(?m)^CAMPAIGN_ID=(\d+)$", call("gridsub", "-j", json.dumps(jdl)))[1])

    call.submit = submit
    return call


def test_an_empty_campaign_gets_tasks_later_and_its_epilogue_follows_each_batch(local, grid):
    assert grid.submit(exec_file="echo", nb_jobs=0, epilogue=[f"echo x >>{local.folder}/after"]) == 1
    (local.folder / "more.json").write_text('["b 2", // the second\n "c 3"]')
    for source in (("-J", '["a 1"]'), ("-F", "more.json")):
        grid("gridsub", "-c", 1, *source)
        local.fallow("wait", "my run")
    assert local.lines("after") == ["x", "x"]
    assert "comes twice" in local.fallow("cigri", "gridsub", "-c", 1, "-J", '["b 4"]', status=2).said
    shown = grid("gridstat", "-c", 1, "-f", "-o", 1)
    assert "  State: terminated\n  Progress: 3/3 (100%)\n" in shown and "      epilogue_ok: true\n" in shown
    assert shown.endswith("    2: 1000000002,,terminated,local,b,b 2\n    3: 1000000003,,terminated,local,c,c 3\n")
    assert grid("gridstat", "-j", 1000000003, "-O") == "c 3\n"
    assert json.loads(grid("gridstat", 1, "-J"))["exec_file"] == "echo"
    assert grid("gridstat", "-H") == ""


def test_campaigns_and_single_jobs_are_steered_by_number(local, grid):
    grid.submit(exec_file="sleep 600; true", nb_jobs=3, max_jobs=2)
    until(lambda: local.counts("my run")["running"] == 2)
    assert re.fullmatch(r"1 +my run +\w+ +[\d-]{10} [\d-]{8} R  0/3 \(0%\)\n", grid("gridstat", "-H"))
    assert grid("gridstat", "-H", "-u", "somebody else") == ""
    (cluster,) = json.loads(grid("gridstat", 1, "-d"))["clusters"].values()
    assert (cluster["cluster_name"], cluster["active_jobs"]) == ("local", 2)
    assert grid("griddel", "-p", "-c", "1,", "-v") == "Campaign 1 paused.\n"
    grid("griddel", "-j", 1000000001)
    until(lambda: local.counts("my run")["failed"] == 1)
    assert " Pe 0/3" in grid("gridstat") and local.counts("my run")["running"] == 1
    grid("griddel", 1, 2, status=2)
    grid("griddel", 1, "--purge", status=2)
    grid("griddel", 1)
    assert json.loads(grid("gridstat", 1, "-d"))["state"] == "cancelled"
    grid("griddel", 1, "--purge")
    assert grid.submit(exec_file="true", nb_jobs=0) == 2


def test_a_failure_is_an_event_that_is_closed_or_resubmitted(local, grid):
    grid.submit(exec_file="cat", params=["absent"])
    local.fallow("wait", "my run", status=1)
    shown = grid("gridevents", "-c", 1)
    assert "(open) EXIT_ERROR of job 1000000001" in shown and "cat: absent" in shown
    assert grid("gridevents", "-e", shown.partition(":")[0]) == shown
    grid("gridevents", "-c", 1, "-f")
    assert grid("gridstat", 1, "-e") == "No events.\n" and "(closed)" in grid("gridevents", 1, "-a")
    (local.folder / "absent").touch()
    grid("gridevents", "-c", 1, "-f", "-r")
    assert local.json("wait", "my run")["tasks"]["done"] == 1


def test_the_commands_are_installed_under_their_own_names_and_replace_no_others(local, grid):
    for _ in range(2):
        grid("install", "my bin")
    done = subprocess.run([local.folder / "my bin/gridclusters", "-b"], env=local.env, capture_output=True, text=True)
    assert re.fullmatch(r"1: local\n  \[ +\] 4 cores: 0 taken, 0 ours, 4 idle\n", done.stdout)
    (local.folder / "my bin/gridsub").write_text("the real one")
    grid("install", "my bin", status=2)
    assert local.lines("my bin/gridsub") == ["the real one"]
