"""`fallow flow show` and `fallow flow simulate`, as a user calls them."""

import csv
import json
import re
import shutil
import sys

import pytest

from fallow.api.simulating.reports import report
from fallow.cli.main import main
from fallow.model.errors import InputError

DIAMOND = """
[[task]]
name = "fetch"
run = "true"
expect = "10s"
[[task]]
name = "=<b>$quick$"
run = "true"
expect = "5s"
after = ["fetch"]
[[task]]
name = "slow"
run = "true"
expect = "1m"
after = ["fetch"]
[[task]]
name = "plot"
run = "true"
expect = "2s"
cores = 2
after = ["slow", "=<b>$quick$"]
"""


@pytest.fixture
def flow(tmp_path, monkeypatch, capsys, home):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "flow.toml").write_text(DIAMOND)

    def call(line):
        monkeypatch.setattr(sys, "argv", ["fallow", "flow", *line.split()])
        with pytest.raises(SystemExit) as ended:
            main()
        return ended.value.code, *capsys.readouterr()

    return call


def test_show_draws_the_graph_and_marks_the_critical_path(flow, tmp_path):
    status, out, _ = flow("show flow.toml --out graph.dot")

    assert status == 0
    assert out.splitlines() == [
        "flow: 4 tasks, 4 edges, 1m17s of work",
        "",
        "●    fetch        10s",
        "├─○  =<b>$quick$  5s",
        "● │  slow         1m",
        "●─┘  plot         2s",
        "",
        "● Critical path, 1m12s: fetch -> slow -> plot",
    ]
    dot = (tmp_path / "graph.dot").read_text()
    assert "0 -> 1;" in dot and "0 -> 2 [color" in dot
    assert json.loads(flow("show flow.toml --json --out graph.svg")[1])["critical_path_s"] == 72
    assert "=&lt;b&gt;$quick$" in (tmp_path / "graph.svg").read_text()


def test_show_names_a_missing_input(flow, tmp_path):
    (tmp_path / "flow.toml").write_text(DIAMOND + 'inputs = ["style.css"]')
    status, _, err = flow("show flow.toml")

    assert status == 0
    assert "the input 'style.css' of task 'plot' is missing" in err


def test_simulate_prints_the_documented_keys(flow):
    result = json.loads(flow("simulate flow.toml --nodes 3 --cores 2 --scheduler heft --bandwidth 125MB/s --json")[1])

    assert [result[key] for key in ("tasks", "makespan_s", "node_s", "moved_bytes")] == [4, 72, 216, 0]


def test_a_stream_gets_a_report(flow, tmp_path):
    status, out, _ = flow(
        "simulate flow.toml --arrive 0s,10m --deadline 1.2x --elastic --startup 5s --fail 1@11m --out run"
    )

    assert status == 0
    assert "Deadlines missed  1 of 2" in out
    page = (tmp_path / "run" / "report.html").read_text()
    assert all(title in page for title in ("Gantt chart", "Nodes held", "Data moved", "missed by"))
    text = re.sub(r"(<[^>]*>|\s)+", " ", page)
    assert all(it in text for it in ("--startup 5s", "--fail 1@660s", "--arrive 0s, 600s", "--elastic yes"))
    with open(tmp_path / "run" / "tasks.csv", newline="") as file:
        rows = list(csv.DictReader(file))
    assert [row["task"] for row in rows if row["outcome"] == "lost"] == ["slow"]
    assert "'=<b>$quick$" in [row["task"] for row in rows]

    report("run", out="again.html")
    assert (tmp_path / "again.html").read_text().count("<img") == 2
    assert (tmp_path / "again-plots/gantt.png").read_bytes() == (tmp_path / "run/plots/gantt.png").read_bytes()


def test_saved_simulations_are_compared_and_a_damaged_one_is_refused(flow, tmp_path):
    flow("simulate flow.toml --nodes 1 --out one")
    shutil.copytree("one", "two")
    page = report(["one", "two"], out="both.html", length_s=20)

    assert '<th scope="row">Makespan</th><td>1m12s</td><td>1m12s</td>' in page.read_text()
    with pytest.raises(InputError, match="each kind by itself"):
        report(["one", "."])
    (tmp_path / "two/nodes.csv").write_text("node,asked_s,ready_s,end_s,has_failed\n0,0,0,soon,0\n")
    with pytest.raises(InputError, match=r"nodes\.csv:2: "):
        report("two")
    (tmp_path / "one/result.json").write_text("{}")
    with pytest.raises(InputError, match="do not belong to one simulation"):
        report("one")


def test_the_users_own_files_are_not_overwritten(flow, tmp_path):
    (tmp_path / "tasks.csv").write_text("mine")
    status, _, err = flow("simulate flow.toml --out .")

    assert (status, (tmp_path / "tasks.csv").read_text()) == (2, "mine")
    assert "tasks.csv: the results would overwrite this file" in err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--scheduler heftt", "did you mean 'heft'?"),
        ("--nodes 0", "--nodes: 0 is out of range"),
        ("--nodes 1000000000000", "--nodes"),
        ("--cores 1", "flow.toml:16: task 'plot' needs 2 cores, and a node has 1; give --cores 2 or more"),
        ("--bandwidth 125", "--bandwidth: '125' is not a rate"),
        ("--bandwidth 0MB/s", "--bandwidth"),
        ("--noise nan", "--noise"),
        ("--period 1m", "add --scheduler batch"),
        ("--count 1000000000000", "more than 2,000,000 tasks"),
        ("--count 3 --arrive 0s,1m", "--arrive"),
        ("--deadline soon", "--deadline"),
        ("--fail 5m", "--fail"),
    ],
)
def test_bad_options_are_refused(flow, options, message):
    status, out, err = flow(f"simulate flow.toml --json {options}")

    assert (status, out) == (2, "")
    assert message in err
