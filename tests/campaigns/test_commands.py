"""The commands, on this machine."""

import csv
import io
import json
import os
import pty
import signal
import subprocess
import sys
from collections import Counter

import pytest

from fallow.runner import records
from support.user import FALLOW, GATED, send, until


def test_the_status_document_and_the_task_list(local):
    status = local.json("run", "exit {}", "--range", "0-2", "--name", "c", status=1)
    assert {key: status[key] for key in ("name", "state", "tasks", "preemptions")} == {
        "name": "c",
        "state": "failed",
        "tasks": {"total": 3, "done": 1, "failed": 2, "running": 0, "waiting": 0, "cancelled": 0},
        "preemptions": 0,
    }
    assert [
        [task[key] for key in ("id", "state", "exit_code", "attempts", "cluster")] for task in local.json("tasks", "c")
    ] == [
        [1, "done", 0, 1, "local"],
        [2, "failed", 1, 1, "local"],
        [3, "failed", 2, 1, "local"],
    ]
    table = local.fallow("tasks", "c", "--state", "failed").stdout.decode()
    assert [row.split()[:3] for row in table.splitlines()] == [
        ["ID", "TASK", "STATE"],
        ["2", "1", "failed"],
        ["3", "2", "failed"],
    ]


def test_standard_input_products_and_campaign_files(local):
    local.fallow("run", "echo {}", "--name", "piped", stdin=b"a\r\n\r\nb\r\n")
    local.fallow("run", "echo {a}{b}", "--product", "a=x,y", "--product", "b=1..2", "--name", "product")
    (local.folder / "c.toml").write_text(
        'name = "file"\ncommand = "echo $WORD {}"\nvalues = [1, 2]\nenv = { WORD = "hi" }\n'
    )
    local.fallow("run", "c.toml")
    logs = [local.fallow("logs", name).stdout for name in ("piped", "product", "file")]
    assert logs == [b"a\nb\n", b"x1\nx2\ny1\ny2\n", b"hi 1\nhi 2\n"]


def test_file_names_in_no_encoding_pass_through(local):
    local.fallow("run", "printf %s {}", "--name", "c", "--encoding", "bytes", stdin=b"caf\xe9\n", env={"ODD": "\udcff"})
    assert local.fallow("logs", "c", 1).stdout == b"caf\xe9"
    assert b"caf\xe9" in local.fallow("results", "c").stdout


def test_the_same_command_resumes_and_added_lines_become_tasks(local):
    command = ("run", "echo {} >>starts", "--params", "lines", "--name", "c")
    (local.folder / "lines").write_text("a\nb\n")
    local.fallow(*command)
    local.fallow(*command)
    (local.folder / "lines").write_text("a\nb\nc\n")
    assert local.json(*command, "--memory", "1GB")["tasks"]["done"] == 3
    (local.folder / "lines").write_text("a\n\nB\nc\nd\n")
    assert "lines:3: task 2" in local.fallow(*command, status=2).said
    (local.folder / "lines").write_text("a\n")
    assert "only 1" in local.fallow(*command, status=2).said
    assert "another command" in local.fallow("run", "echo {}", *command[2:], status=2).said
    assert sorted(local.lines("starts")) == ["a", "b", "c"] and local.counts()["total"] == 3


def test_a_dry_run_shows_the_commands_and_stores_nothing(newcomer):
    shown = newcomer.fallow("run", "touch {}", "--dry-run", stdin=b"a b\n").stdout.decode()
    assert shown.startswith("touch 'a b'\n") and ".pyz" in shown
    assert not newcomer.home.exists() and not list(newcomer.folder.iterdir())


@pytest.mark.parametrize(
    "arguments, words",
    [
        (["status", "nope"], "unknown campaign 'nope'"),
        (["wait", "nope"], "unknown campaign"),
        (["run", "echo {}", "--range", "1-2", "--cluster", "locl"], "did you mean 'local'"),
        (["run", "echo {}", "--params", "missing"], "missing: cannot be read"),
        (["run", "echo {}"], "no tasks"),
        (["run", "echo", "{}", "--range", "1-2"], "in quotes"),
        (["cluster", "add", "x", "--kind", "slurn"], "did you mean 'slurm'"),
        (["cluster", "set", "local", "cycel=5s"], "did you mean 'cycle'"),
        (["stauts"], "status"),
    ],
)
def test_bad_input_exits_2_with_a_remedy(newcomer, arguments, words):
    assert words in newcomer.fallow(*arguments, status=2).said


def test_without_a_home_folder_the_remedy_is_named(newcomer):
    env = {"FALLOW_HOME": "", "HOME": "/proc/none", "XDG_STATE_HOME": "", "XDG_CONFIG_HOME": ""}
    assert "set FALLOW_HOME" in newcomer.fallow("run", "echo {}", "--range", "1-2", env=env, status=2).said


def test_the_xdg_folders_are_the_default(local):
    env = {"FALLOW_HOME": "", "XDG_STATE_HOME": str(local.folder / "s"), "XDG_CONFIG_HOME": str(local.folder / "c")}
    local.fallow("cluster", "set", "local", "polite=false", env=env)
    local.fallow("submit", "echo {}", "--range", "1-2", "--name", "c", env=env)
    local.fallow("wait", "c", env=env)
    assert (local.folder / "s/fallow/campaigns/c").is_dir() and (
        local.folder / "c/fallow/clusters/local.toml"
    ).is_file()


def test_names_and_output_stay_text(local):
    name = "a b'$(x)<i>"
    local.fallow(
        "run", r"printf '%s' {}; printf '\033[2Jboo' >&2; exit 1", "--name", name, stdin=b"=1+1\n-2.5\n@x\n", status=1
    )
    shown = local.fallow("status", name).stdout
    assert b"\x1b" not in shown and b"3 tasks failed" in shown and rb"\x1b[2Jboo" in shown
    rows = list(csv.DictReader(io.StringIO(local.fallow("results", name).stdout.decode())))
    assert [(row["value"], row["output"]) for row in rows] == [("'=1+1", "'=1+1"), ("-2.5", "-2.5"), ("'@x", "'@x")]
    assert json.loads(local.fallow("results", name, "--format", "jsonl").stdout.splitlines()[0])["output"] == "=1+1"


def test_failures_are_grouped_by_cause_and_not_by_parameter(local):
    command = "[ {} -le 6 ] && cat in/{}.txt || { [ {} -gt 6 ] && echo diverged at step {}00 >&2; exit 1; }"
    groups = local.json("run", command, "--range", "1-10", status=1)["failures"]
    assert [(group["count"], group["stderr_tail"][:4]) for group in groups] == [(6, "cat:"), (4, "dive")]


def test_the_log_of_a_running_task_can_be_read(local):
    local.fallow("submit", "echo so far; " + GATED, "--range", "1-1", "--name", "c")
    until(lambda: local.fallow("logs", "c", 1).stdout == b"so far\n")
    assert local.json("tasks", "c", "--state", "running")[0]["attempts"] == 1
    assert "has not ended" in local.fallow("remove", "c", status=2).said
    local.fallow("wait", "c", "--timeout", "1s", status=1)


def test_a_terminal_gets_a_live_display_and_a_pipe_plain_lines(local):
    ours, theirs = pty.openpty()
    arguments = [*FALLOW, "run", "sleep 0.2; : {}", "--range", "1-40", "--cluster", "local"]
    run = subprocess.Popen(arguments, env=local.env | {"TERM": "xterm"}, stdin=theirs, stdout=theirs, stderr=theirs)
    os.close(theirs)
    screen = b""
    with pytest.raises(OSError):
        while True:
            screen += os.read(ours, 65536)
    os.close(ours)
    assert run.wait() == 0
    for words in (b"\x1b[", b"tasks/s", b" left", b"cores held", b"0 preemptions", b"40 of 40 done"):
        assert words in screen
    assert "\x1b" not in local.fallow("run", "echo {}", "--range", "1-2").said


def test_ten_thousand_tasks_make_fewer_than_a_hundred_files(local):
    local.fallow("run", "echo {}", "--range", "1-10000", "--slots", "2", "--name", "c")
    assert local.fallow("logs", "c").stdout.split() == [b"%d" % task for task in range(1, 10_001)]
    assert len(list(local.home.rglob("*"))) < 100


def on_another_host(local):
    # A module that Python loads at start-up makes this process believe in another host name.
    (local.folder / "sitecustomize.py").write_text(
        "import os\nreal = os.uname()\nos.uname = lambda: os.uname_result((real[0], 'login2', *real[2:]))\n"
    )
    return {"PYTHONPATH": os.pathsep.join(filter(None, [str(local.folder), os.environ.get("PYTHONPATH")]))}


def test_status_works_from_another_host_and_its_driver_is_replaced_only_after_silence(local):
    elsewhere = on_another_host(local) | {"FALLOW_PATIENCE": "5s"}
    local.fallow("submit", GATED, "--range", "1-2", "--name", "c")
    until(lambda: local.counts()["running"] == 2)
    assert local.json("status", "c", env=elsewhere)["tasks"]["running"] == 2
    send(local.drivers(), signal.SIGKILL)
    assert not local.json("tick", env=elsewhere)["ran"]
    until(lambda: local.json("tick", env=elsewhere)["ran"])
    local.let_go()
    until(lambda: local.fallow("tick", env=elsewhere) and local.counts()["done"] == 2)
    assert local.json("tasks", "c", env=elsewhere) == local.json("tasks", "c")
    assert Counter(local.lines("starts")) == {"1": 1, "2": 1}


def test_a_damaged_index_is_rebuilt_and_newer_state_is_refused(local):
    local.fallow("run", "echo {}", "--range", "1-3", "--name", "c")
    before = local.json("tasks", "c")
    (index,) = local.home.glob("campaigns/c/index.*")
    index.write_bytes(b"garbage" * 999)
    assert local.json("tasks", "c") == before
    (local.home / "campaigns/c/spec.2").write_bytes(records.encode({"k": "spec", "format": 999}))
    assert "newer fallow" in local.fallow("status", "c", status=2).said


def test_a_local_campaign_does_not_move_to_a_login_node_by_a_retry(local):
    local.fallow("run", "exit {}", "--range", "1-1", "--name", "c", status=1)
    local.shim("scontrol", "echo 'Slurmctld(primary) at head is UP'")
    local.env["FALLOW_LOGIN_NODE"] = "yes"
    assert "login node" in local.fallow("retry", "c", env=on_another_host(local) | {"SLURM_JOB_ID": ""}, status=2).said
    assert "another command" in local.fallow("run", ": {}", "--range", "1-1", "--name", "c", "--dry-run", status=2).said


@pytest.mark.parametrize(
    ("target", "status", "said"), [("closed pipe", 0, ""), ("/dev/full", 2, "No space left on device")]
)
def test_results_that_cannot_be_delivered_end_without_an_ignored_exception(local, target, status, said):
    reader, pipe = os.pipe()
    os.close(reader)
    buffered = {name: value for name, value in local.env.items() if name != "PYTHONUNBUFFERED"}
    with open(pipe, "w") as closed, open("/dev/full", "w") as full:
        stdout = full if target == "/dev/full" else closed
        done = subprocess.run(
            [*FALLOW, "cluster", "list"], env=buffered, stdout=stdout, stderr=subprocess.PIPE, text=True
        )

    assert done.returncode == status
    assert said in done.stderr and "Exception" not in done.stderr


def test_a_command_starts_no_thread_for_each_core_and_leaves_the_users_variables_alone(newcomer):
    del newcomer.env["OPENBLAS_NUM_THREADS"]
    script = """
import contextlib, os, sys
from fallow.cli.main import main
with contextlib.suppress(SystemExit):
    main()
import numpy
print(len(os.listdir("/proc/self/task")), os.environ.get("OPENBLAS_NUM_THREADS"))
"""

    printed = subprocess.check_output([sys.executable, "-c", script, "--version"], env=newcomer.env, text=True)

    assert printed.splitlines()[-1] == "1 None"
