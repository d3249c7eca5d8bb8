"""Reported faults that only real processes and schedulers can show. test_map.py says which test answers which."""

import json
import signal
from pathlib import Path

import pytest

import fallow
from support.user import GATED, send, until


def jdl(user, **keys):
    return json.dumps({"name": "c", "clusters": {"local": {}}, "exec_directory": str(user.folder), **keys})


@pytest.mark.slurm
def test_a_site_with_no_accounting_and_a_node_with_no_scratch_space(on_slurm):
    for name in ("sacct", "sacctmgr"):
        on_slurm.shim(name, "echo 'Slurm accounting storage is disabled' >&2; exit 1")
    for node in ("n1", "n3", "n4"):
        (on_slurm.folder / node).mkdir()
    on_slurm.fallow("cluster", "set", "big", f"scratch={on_slurm.folder}/$SLURMD_NODENAME")
    status = on_slurm.json("run", ": {}; sleep 1", "--range", "1-100", "--name", "c")
    assert (status["tasks"]["done"], status["tasks"]["failed"]) == (100, 0)
    assert "node n2 is avoided" in status["notices"][0] and "could not be started" in status["notices"][0]


def test_a_task_and_a_prologue_that_flood_their_error_streams_fill_no_disk(local):
    flood = "head -c 50000000 /dev/zero >&2"
    (local.folder / "c.json").write_text(jdl(local, exec_file=f"{flood}; :", prologue=[flood], nb_jobs=1))
    local.fallow("run", "--jdl", "c.json", "--max-output", "1MB")
    printed = local.fallow("logs", "c", 1, "--stderr")
    assert printed.stdout == bytes(1_000_000) and "was cut: 1MB of 50MB" in printed.said
    assert sum(path.stat().st_size for path in local.home.rglob("*")) < 2_000_000


def test_runners_start_under_odd_paths_even_while_fallow_is_being_reinstalled(user):
    installed = user.folder / "my tools (deleted) [1]" / "fallow"
    installed.parent.mkdir()
    installed.symlink_to(Path(fallow.__file__).parent)
    user.env["PYTHONPATH"] = str(installed.parent)
    user.fallow("cluster", "set", user.cluster, f"folder={user.home}/my jobs (deleted) [1]")
    user.fallow("submit", GATED, "--range", "1-1", "--name", "c")
    until(lambda: len(user.lines("starts")) == 1)
    installed.unlink()
    ((keeper, _),) = user.runners()
    send([keeper], signal.SIGTERM)
    until(lambda: len(user.lines("starts")) == 2)
    installed.symlink_to(Path(fallow.__file__).parent)
    user.let_go()
    assert user.json("wait", "c")["tasks"]["done"] == 1


@pytest.mark.parametrize("blow", ["timeout", "preemption"])
def test_a_task_that_is_cut_short_leaves_no_child(local, blow):
    command = "sleep 1000 & first=$!; setsid sleep 1000 & echo $first $! >>children; wait; : {}"
    limit = ["--time", "1s"] if blow == "timeout" else []
    local.fallow("submit", command, "--range", "1-1", "--name", "c", "--retries", 99, *limit)
    children = set(map(int, until(lambda: local.lines("children"))[0].split()))
    if blow == "preemption":
        send([local.runners()[0][0]], signal.SIGTERM)
    until(lambda: len(local.lines("children")) > 1)
    assert len(children) == 2 and not children & {process.pid for process in local.processes()}


def test_an_epilogue_may_remove_the_folder_that_the_prologue_made(local):
    keys = {"exec_directory": "$HOME/run", "prologue": ["mkdir run"], "epilogue": ["rmdir run", "pwd -P >where"]}
    (local.folder / "c.json").write_text(jdl(local, exec_file="true", nb_jobs=3, **keys))
    status = local.json("run", "--jdl", "c.json", env={"HOME": str(local.folder)})
    assert (status["state"], status["notices"]) == ("done", [])
    assert local.lines("where") == [str(local.folder.resolve())] and not (local.folder / "run").exists()


def test_an_inline_description_keeps_its_spaces_quotes_and_accents(local):
    name, words = 'l\'été de "Zoë"', ["a  b", "ça", 'dit "oui"']
    text = jdl(local, name=name, exec_file="printf '<%s>'", params=[" ".join(f"'{word}'" for word in words)])
    local.fallow("cigri", "gridsub", "-j", text)
    (status,) = local.json("status")
    local.fallow("wait", status["name"])
    assert local.fallow("logs", status["name"], 1).stdout.decode() == "".join(f"<{word}>" for word in words)
    assert json.loads(local.fallow("cigri", "gridstat", 1, "-J").stdout)["name"] == name
