"""Workflows with real processes: failures, and what a second run redoes."""

import dataclasses
import os
import signal

import pytest

import fallow
from fallow import Flow, Step
from support.user import send, until


@pytest.fixture
def folder(local, monkeypatch):
    for name in ("FALLOW_HOME", "FALLOW_SITE", "FALLOW_TEST_OWNER"):
        monkeypatch.setenv(name, local.env[name])
    monkeypatch.chdir(local.folder)
    return local.folder


def logged(name, run, **options):
    return Step(name, f"echo {name} >>starts; {run}", **options)


def started_by(steps, **options):
    """The tasks that a run starts, which must be those that a preview names."""
    planned = sorted(task.name for task in fallow.preview_flow(Flow(steps), **options))
    open("starts", "w").close()
    assert fallow.run_flow(Flow(steps), **options).state == "done"
    with open("starts") as starts:
        assert sorted(starts.read().split()) == planned
    return "".join(planned)


def test_running_again_redoes_only_what_is_outdated(folder):
    (folder / "in").write_text("1\n")
    steps = [
        logged("a", "cat in >a.txt; echo said by a", inputs="in", outputs="a.txt"),
        logged("b", "cat {input} {input} >{output}", inputs="a.txt", outputs="deep/b.txt"),
        logged("c", "echo c >>c.txt", outputs="c.txt"),
        logged("d", "cat {inputs}", inputs=["deep/b.txt", "c.txt"], stdout="d.txt"),
        logged("e", "true", after="c"),
    ]
    assert started_by(steps) == "abcde"
    os.utime(folder / "in", (0, 0))
    assert started_by(steps) == ""
    (folder / "in").write_text("2\n")
    os.utime(folder / "in", (0, 0))
    assert started_by(steps) == "abd"
    steps[2] = logged("c", "echo C >>c.txt", outputs="c.txt")
    assert started_by(steps) == "cde"
    assert (folder / "d.txt").read_text() == "2\n2\nC\n"
    (folder / "deep" / "b.txt").write_text("edited\n")
    assert started_by(steps) == "d"
    (folder / "d.txt").unlink()
    steps = [logged("f", "true", inputs="a.txt"), dataclasses.replace(steps[1], cores=2), steps[0], *steps[2:4]]
    assert started_by(steps) == "df"
    assert (folder / "d.txt").read_text() == "edited\nC\n"
    assert [(task.id, task.name, task.state) for task in fallow.tasks("flow")] == [
        (number, name, "done") for number, name in enumerate("fbacd", start=1)
    ]
    assert not list(folder.glob(".*"))
    assert b"".join(fallow.logs("flow", "a")) == b"said by a\n"
    assert [status.name for status in fallow.statuses()] == ["flow"]


def test_a_new_column_renames_tasks_and_outdates_none(folder):
    (folder / "rows.csv").write_text("n\n1\n2\n")
    steps = [logged("a", "echo {n}", table="rows.csv"), logged("b", "true", after="a")]
    fallow.run_flow(Flow(steps))
    (folder / "rows.csv").write_text("n,note\n1,low\n2,high\n")
    assert started_by(steps) == ""
    assert [task.name for task in fallow.tasks("flow")] == ["a[1,low]", "a[2,high]", "b"]
    with pytest.raises(fallow.InputError, match="is a workflow"):
        fallow.run(fallow.CampaignOptions(name="flow", range="1-9"))


def test_a_failure_stops_only_what_depends_on_it_and_leaves_no_half_output(local):
    (local.folder / "flow.toml").write_text("""
        [[task]]
        name = "try"
        range = "1-25"
        run = "echo {} >>starts; echo half >{}.txt; [ -e mended ] || { echo no luck >&2; exit 3; }"
        outputs = ["{}.txt"]
        [[task]]
        name = "sum"
        run = "cat {inputs} | wc -l"
        inputs = ["*.txt"]
        [[task]]
        name = "apart"
        run = "echo apart >>starts; [ -e once ] || { touch once; false; }"
        retries = 1
        [[task]]
        name = "last"
        run = "true"
        after = ["sum", "apart"]
    """)
    said = local.fallow("flow", "run", "flow.toml", "--slots", 1, status=1).stdout.decode()
    assert "25 tasks failed: exit code 3 (tasks try[" in said and "2 tasks cancelled" in said
    assert local.json("status", "flow")["tasks"] == {
        "total": 28,
        "done": 1,
        "failed": 25,
        "running": 0,
        "waiting": 0,
        "cancelled": 2,
    }
    assert [task["name"] for task in local.json("tasks", "flow", "--state", "cancelled")] == ["sum", "last"]
    assert not list(local.folder.glob("*.txt"))
    (local.folder / "mended").touch()
    assert local.json("flow", "run", "flow.toml")["tasks"]["done"] == 28
    assert local.lines("starts").count("apart") == 2
    assert local.fallow("logs", "flow", "sum").stdout == b"25\n"


def test_an_edit_stops_the_run_that_is_under_way_and_keeps_its_results(local):
    text = """
        [[task]]
        name = "a"
        run = "echo a >>starts"
        [[task]]
        name = "b"
        run = "echo b >>starts; sleep 300"
        after = "a"
    """
    (local.folder / "flow.toml").write_text(text)
    local.fallow("flow", "submit", "flow.toml")
    until(lambda: local.lines("starts") == ["a", "b"])
    send(local.drivers(), signal.SIGKILL)
    (local.folder / "flow.toml").write_text(text.replace("sleep 300", "true"))
    assert "is stopped first" in local.fallow("flow", "run", "flow.toml").said
    assert local.lines("starts") == ["a", "b", "b"]
    local.assert_nothing_is_left()


def test_tasks_get_their_values_cores_and_limits_with_or_without_a_shell(folder):
    (folder / "bare").write_text('printf "[%s]" "$@"')
    (folder / "bare").chmod(0o755)
    odd = "a b'\"$(touch bad)*"
    steps = [
        Step("direct", "basename -- {}", values=[odd]),
        Step("no first line", "./bare {} x", values=[odd]),
        Step("wide", "printenv OMP_NUM_THREADS", cores=3),
        Step("narrow", "printenv OMP_NUM_THREADS WORD"),
        Step("unknown", "no-such-program x"),
        Step("slow", "sleep 60", time="0.2s"),
        Step("idle", "true", outputs="forgotten"),
    ]
    fallow.run_flow(Flow(steps, name="odd", env={"WORD": "own"}))
    rows = [(row["output"], row["cause"]) for row in fallow.results("odd")]
    assert rows == [
        (odd, None),
        (f"[{odd}][x]", None),
        ("3", None),
        ("1\nown", None),
        ("", "exit code 127 (command not found)"),
        ("", "over its time limit"),
        ("", "a declared output was not written"),
    ]


@pytest.mark.parametrize("scheduler", ["locality", "list", "heft", "batch"])
def test_short_tasks_keep_their_order_and_none_follows_a_failure(scheduler, folder):
    steps = [
        Step(f"{layer}", "cp {input} {output}", range="1-3", inputs=f"{layer - 1}.{{}}", outputs=f"{layer}.{{}}")
        for layer in range(1, 30)
    ]
    steps[19] = dataclasses.replace(steps[19], run="[ {} != 2 ] && cp {input} {output}")
    for lane in "123":
        (folder / f"0.{lane}").write_text(lane)
    status = fallow.run_flow(Flow(steps), scheduler=scheduler)
    assert status.tasks == fallow.TaskCounts(total=87, done=77, failed=1, cancelled=9)
    assert {path.read_text() for path in folder.glob("29.*")} == {"1", "3"}
    assert sum(task.attempts for task in fallow.tasks("flow")) == 78


def test_an_earlier_file_is_no_result_and_outlives_a_failure(folder):
    for name in ("idle", "half"):
        (folder / name).write_text("precious")
    steps = [Step("idle", "true", outputs="idle"), Step("half", "echo half >half; false", outputs="half")]
    assert fallow.run_flow(Flow(steps)).tasks.failed == 2
    assert {path.name: path.read_text() for path in folder.iterdir()} == {"idle": "precious", "half": "precious"}


def test_a_name_belongs_to_one_workflow(folder):
    (folder / "other").mkdir()
    steps = [Step("a", "true")]
    assert [fallow.run_flow(Flow(steps, folder=it)).name for it in (".", "other", ".")] == ["flow", "flow-2", "flow"]
    with pytest.raises(fallow.InputError, match="another folder"):
        fallow.run_flow(Flow(steps, folder="other"), name="flow")
    with pytest.raises(fallow.InputError, match="is a workflow"):
        fallow.run(fallow.CampaignOptions(command="echo {}", range="1-2", name="flow"))


@pytest.mark.old_python
def test_a_workflow_runs_on_python_3_6(local):
    if not (python := os.environ.get("FALLOW_TEST_OLD_PYTHON")):
        pytest.skip("needs Python 3.6, named by FALLOW_TEST_OLD_PYTHON")
    (local.folder / "flow.toml").write_text("""
        [[task]]
        name = "make"
        values = ["é", "ü"]
        run = "echo {} >{}.txt"
        outputs = "{}.txt"
        [[task]]
        name = "join"
        run = "cat {inputs} >{output}"
        inputs = "?.txt"
        outputs = "tout/ça"
    """)
    local.on_local(python=python).fallow("flow", "run", "flow.toml", env={"LC_ALL": "C"})
    assert local.lines("tout/ça") == ["é", "ü"]
    assert "Nothing is outdated" in local.fallow("flow", "run", "flow.toml").said
