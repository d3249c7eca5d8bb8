"""On each real engine: tasks as they really are."""

import json
import signal
import stat
import sys
from collections import Counter
from pathlib import Path

from support.user import GATED, send, until

AWKWARD = [
    "plain",
    "two  words ",
    "it's",
    'say "hi"',
    "$(touch pwned)",
    "`touch pwned`",
    "; touch pwned #",
    "-n",
    "*",
    "back\\slash\\",
    "{} {/}",
    "données 数据 данные 🌱",
    "%s $HOME ~ !",
]
# Long enough for a runner on a busy machine to look at it.
HOLD_MEMORY = f"{sys.executable} -c 'import sys, time; block = b\"x\" * (int(sys.argv[1]) * 1000000); time.sleep(3)'"


def test_values_reach_the_task_unchanged_inside_or_outside_quotes(user):
    (user.folder / "values").write_text("\n".join(AWKWARD), encoding="utf-8")
    user.fallow("run", """printf '<%s>' {} "{}" '{}' "$(printf %s {})" """, "--params", "values", "--name", "c")
    assert user.fallow("logs", "c").stdout.decode() == "".join(f"<{value}>" * 4 for value in AWKWARD)
    assert not (user.folder / "pwned").exists()


def test_unruly_tasks_are_contained(user):
    commands = [
        "sleep 1000 & (setsid sleep 1000 &); echo forked",
        "cat; echo read",
        r"printf '\377\000\376\r\n'; printf '\200' >&2",
        "trap '' TERM; sleep 1000 & while :; do sleep 1; done",
        "head -c 1000000000 /dev/zero",
        "kill -9 $$",
        "no-such-program",
    ]
    (user.folder / "commands").write_text("\n".join(commands[:3] + commands[4:]))
    status = user.json("run", "--params", "commands", "--name", "c", "--max-output", "2MB", status=1)
    assert [(it["state"], it["exit_code"]) for it in user.json("tasks", "c")] == [("done", 0)] * 4 + [
        ("failed", 137),
        ("failed", 127),
    ]
    assert {group["cause"] for group in status["failures"]} == {
        "exit code 137 (SIGKILL)",
        "exit code 127 (command not found)",
    }
    assert user.fallow("logs", "c", 2).stdout == b"read\n"
    assert user.fallow("logs", "c", 3).stdout == b"\xff\x00\xfe\r\n"
    assert user.fallow("logs", "c", 3, "--stderr").stdout == b"\x80"
    capped = user.fallow("logs", "c", 4)
    assert capped.stdout == bytes(2_000_000) and "was cut: 2MB of 1GB" in capped.said
    assert sum(path.stat().st_size for path in user.home.rglob("*")) < 3_000_000
    status = user.json("run", "--params", "-", "--time", "1s", stdin=commands[3].encode(), status=1)
    assert status["failures"][0]["cause"] == "over its time limit"
    user.assert_nothing_is_left()


def test_cancel_leaves_no_child_and_resume_undoes_it(user):
    user.fallow(
        "submit",
        "trap '' TERM; sleep 1000 & setsid sleep 1000 & " + GATED,
        "--range",
        "1-5",
        "--name",
        "c",
        "--slots",
        "2",
    )
    until(lambda: len(user.lines("starts")) == 2)
    assert user.json("cancel", "c")["state"] == "cancelled"
    assert user.counts() == Counter(total=5, cancelled=5)
    assert {task["state"] for task in user.json("tasks", "c")} == {"cancelled"}
    user.fallow("wait", "c", status=1)
    user.assert_nothing_is_left()
    user.let_go()
    user.fallow("resume", "c")
    assert user.json("wait", "c")["tasks"]["done"] == 5


def test_pause_lets_running_tasks_end_and_starts_no_more(user):
    user.fallow("submit", GATED, "--range", "1-6", "--name", "c", "--slots", "2")
    until(lambda: len(user.lines("starts")) == 2)
    assert user.json("pause", "c")["state"] == "paused"
    user.let_go()
    user.assert_nothing_is_left()
    assert user.counts() == Counter(total=6, done=2, waiting=4)
    user.fallow("resume", "c")
    user.fallow("wait", "c")
    assert set(user.attempts().values()) == {1}


def test_retries_count_failures_and_retry_starts_afresh(user):
    command = "echo x >>tries{}; [ $(wc -l <tries{}) -ge {} ] || { echo too early >&2; exit 3; }"
    status = user.json("run", command, "--range", "1-5", "--name", "c", "--retries", "2", status=1)
    assert status["failures"] == [
        {"cause": "exit code 3", "stderr_tail": "too early\n", "count": 2, "tasks": status["failures"][0]["tasks"]}
    ]
    assert [task["id"] for task in user.json("tasks", "c", "--state", "failed")] == [4, 5]
    assert user.attempts() == {1: 1, 2: 2, 3: 3, 4: 3, 5: 3}
    user.fallow("retry", "c")
    user.fallow("wait", "c")
    assert user.attempts() == {task: task for task in range(1, 6)}


def test_first_tasks_that_all_fail_pause_the_campaign(user):
    done = user.fallow("run", "cat missing-{}", "--range", "1-5000", "--name", "c", status=1)
    assert "tasks all failed" in done.stdout.decode() and "No such file" in done.stdout.decode()
    assert user.json("status", "c")["state"] == "paused"
    assert sum(user.attempts().values()) < 100
    user.assert_nothing_is_left()


def test_a_task_over_its_memory_is_stopped_alone_and_gets_double(user):
    (user.folder / "sizes").write_text("10\n10\n250\n10\n900\n")
    status = user.json(
        "run",
        HOLD_MEMORY + " {}",
        "--params",
        "sizes",
        "--name",
        "c",
        "--memory",
        "100MB",
        "--max-memory",
        "400MB",
        status=1,
    )
    assert user.attempts() == {1: 1, 2: 1, 3: 3, 4: 1, 5: 3}
    assert [(group["cause"], group["tasks"]) for group in status["failures"]] == [("out of memory (limit 400MB)", [5])]
    assert 250e6 < user.json("tasks", "c")[2]["peak_memory_bytes"] < 300e6
    user.fallow("retry", "c", "--memory", "1200MB")
    assert user.json("wait", "c")["tasks"]["done"] == 5


def test_outputs_appear_whole_or_not_at_all(user):
    (user.folder / "names").write_text("in/a b.fa\nin/c.tar.gz\n")
    command = (
        "run",
        "echo first; echo half >{output}; " + GATED + "; echo {/} {.}; echo whole >>{output}",
        "--params",
        "names",
    )
    outputs = ("--stdout", "out/{/.}.tsv", "--output", "more/{/}.log")
    run = user.start(*command, *outputs, "--name", "c")
    until(lambda: len(user.lines("starts")) == 2)
    send([worker for _, worker in user.runners()], signal.SIGKILL)
    until(lambda: len(user.lines("starts")) == 4)
    assert not list(user.folder.glob("*/[!.]*"))
    user.let_go()
    run.communicate()
    written = {str(path.relative_to(user.folder)): path.read_text() for path in user.folder.glob("*/*")}
    assert written == {
        "out/a b.tsv": "first\na b.fa in/a b\n",
        "out/c.tar.tsv": "first\nc.tar.gz in/c.tar\n",
        "more/a b.fa.log": "half\nwhole\n",
        "more/c.tar.gz.log": "half\nwhole\n",
    }
    assert user.fallow("logs", "c", 1).stdout == b"first\na b.fa in/a b\n"
    (user.folder / "out" / "a b.tsv").unlink()
    assert user.json(*command, *outputs, "--name", "again", "--skip-existing")["skipped"] == 1
    assert user.attempts("again") == {1: 1, 2: 0}


def test_each_attempt_has_a_private_temporary_folder_that_is_removed(user):
    command = 'ls -A "$TMPDIR"; echo "$TMPDIR"; [ {} -gt 4 ] || { cd "$TMPDIR"; mkdir x; touch x/y; chmod 0 x; }'
    user.fallow("run", command, "--range", "1-8", "--name", "c", "--slots", "2")
    folders = user.fallow("logs", "c").stdout.decode().splitlines()
    assert len(set(folders)) == len(folders) == 8
    assert not [folder for folder in folders if Path(folder).parent.exists()]


def test_tasks_get_the_environment_of_their_submission_whichever_driver_runs_them(user):
    (user.folder / "setup.sh").write_bytes(
        b'greet() { export FROM_SET_UP="$MINE"; }\r\n[[ -n $BASH ]] && greet\r\necho x >>set-ups\r\n'
    )
    at_submission = {"MINE": "kept", "SLURM_JOB_ID": "999999", "SLURM_ARRAY_TASK_ID": "7", "OMP_NUM_THREADS": "64"}
    options = (
        "--range",
        "1-6",
        "--name",
        "c",
        "--cores",
        "2",
        "--slots",
        "1",
        "--env",
        "GIVEN=a b",
        "--setup",
        "setup.sh",
    )
    user.fallow("submit", GATED + "; env", *options, env=at_submission)
    until(lambda: user.lines("starts"))
    send(user.drivers(), signal.SIGKILL)
    user.let_go()
    user.fallow("wait", "c", env={"MINE": "the driver's", "ONLY_DRIVER": "1"})
    seen = dict(line.split("=", 1) for line in user.fallow("logs", "c", 6).stdout.decode().splitlines() if "=" in line)
    wanted = {"MINE": "kept", "FROM_SET_UP": "kept", "GIVEN": "a b", "OMP_NUM_THREADS": "2", "FALLOW_TASK": "6"}
    assert {name: seen[name] for name in wanted} == wanted
    assert not seen.keys() & {"ONLY_DRIVER", "SLURM_ARRAY_TASK_ID"} and seen.get("SLURM_JOB_ID") != "999999"
    assert len(user.lines("set-ups")) < 3


def test_a_failing_set_up_is_named(user):
    status = user.json("run", "echo {}", "--range", "1-2", "--setup", "no-such-module load\ntrue", status=1)
    (group,) = status["failures"]
    assert group["cause"] == "the set-up script failed with exit code 127" and "no-such-module" in group["stderr_tail"]


def test_each_gpu_task_gets_a_device_of_its_own(user):
    if user.cluster == "local":
        user.on_local(gpus=2)
    user.fallow(
        "submit",
        'echo "$SLURMD_NODENAME/$CUDA_VISIBLE_DEVICES" >>devices; ' + GATED,
        "--range",
        "1-10",
        "--gpus",
        "1",
        "--name",
        "c",
    )
    count = 8 if user.cluster == "big" else 2
    until(lambda: len(user.lines("starts")) == count)
    devices = user.lines("devices")
    assert len(set(devices)) == count and {device[-2:] for device in devices} == {"/0", "/1"}
    user.let_go()
    user.fallow("wait", "c")


def test_a_task_larger_than_any_node_is_refused(user):
    for flags in (("--cores", "999"), ("--memory", "900TB"), ("--gpus", "9")):
        assert "larger than any node" in user.fallow("run", "echo {}", "--range", "1-2", *flags, status=2).said
    assert user.json("status") == []


def test_state_is_private_and_removal_takes_the_output_along(user):
    user.fallow("run", "seq 1000; touch made{}", "--range", "1-3", "--name", "c")
    assert json.loads(user.fallow("results", "c", "--format", "jsonl").stdout.splitlines()[2])["output"].endswith(
        "999\n1000"
    )
    assert [path for path in (user.home, *user.home.rglob("*")) if stat.S_IMODE(path.stat().st_mode) & 0o077] == []
    (user.folder / "reference").touch()
    assert (user.folder / "made1").stat().st_mode == (user.folder / "reference").stat().st_mode
    user.fallow("remove", "c")
    assert not list(user.home.glob("campaigns/*")) and not list(user.home.glob("work/*/*"))
    assert user.json("run", "echo new {}", "--range", "1-1", "--name", "c")["tasks"]["total"] == 1


def test_check_tries_the_whole_path(user):
    report = user.json("cluster", "check", user.cluster)
    assert report["ok"] and {"folder", "python", "test task"} <= {finding["topic"] for finding in report["findings"]}
    user.fallow("cluster", "set", user.cluster, "scratch=/proc/nowhere")
    assert "/proc/nowhere" in user.fallow("cluster", "check", user.cluster, status=1).stdout.decode()
    user.assert_nothing_is_left()
