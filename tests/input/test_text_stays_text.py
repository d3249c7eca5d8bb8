"""Nobody's text becomes a spreadsheet's formula, or drives a terminal."""

import contextlib
import csv
import io
import json
import os
import pty
import re
import subprocess

import pytest

from fallow.formats.safe_csv import spreadsheet_safe
from fallow.simulation import simulate, simulate_flow
from support.user import FALLOW

FORMULAS = ["=1+1", "+SUM(A1)", "-2+cmd|x!A0", "@SUM(A1)", "\t=A1", " =A1", "a;=A1", "a\n=A1", "a\r-A1", 'a\t"=A1']
# A title, a cleared screen by C1, a reversed line, and Rich's markup.
HOSTILE = "\x1b]0;owned\x07\x9b2J\u202e[bold red]x[/nothing]"


def formulas_in(text):
    """As a spreadsheet would split it, whichever separator its locale has."""
    rows = (row for mark in ",;\t" for row in csv.reader(io.StringIO(text, newline=""), delimiter=mark))
    return [cell for row in rows for cell in row if re.match(r"\s*(?:[=@]|[-+].*[A-Z])", cell)]


def on_a_terminal(user, *arguments):
    ours, theirs = pty.openpty()
    streams = {"stdin": subprocess.DEVNULL, "stdout": theirs, "stderr": theirs}
    shown = b""
    with subprocess.Popen([*FALLOW, *arguments], cwd=user.folder, env=user.env | {"TERM": "xterm"}, **streams):
        os.close(theirs)
        with contextlib.suppress(OSError):
            while data := os.read(ours, 1 << 16):
                shown += data
    os.close(ours)
    return shown.decode()


@pytest.mark.parametrize("text", ["-1", "+1.5e-3", "a-b", "x=1", "1\t-0.5\n-2 -3", "a;b"])
def test_numbers_and_plain_text_are_exported_as_they_are(text):
    assert spreadsheet_safe(text) == text


def test_no_table_of_a_simulation_holds_a_formula(tmp_path):
    jobs = [{"id": text, "subtime": 0, "res": 1, "profile": text} for text in FORMULAS]
    profiles = {text: {"type": "delay", "delay": 10} for text in FORMULAS}
    (tmp_path / "jobs").write_text(json.dumps({"nb_res": 12, "jobs": jobs, "profiles": profiles}))
    campaigns = [{"name": text, "tasks": 1, "duration": "1s"} for text in FORMULAS]

    simulate(
        {"workload": {"file": str(tmp_path / "jobs")}, "campaign": campaigns}, out=tmp_path / "a", out_format="batsim"
    )

    tables = {path.name: path.read_bytes().decode() for path in tmp_path.glob("a/*.csv")}
    assert all("'=1+1" in tables[name] for name in ("jobs.csv", "tasks.csv", "out_jobs.csv"))
    assert formulas_in("".join(tables.values())) == []


def test_no_table_of_a_workflow_holds_a_formula(tmp_path):
    (tmp_path / "flow").write_text(json.dumps({"workflow": {"tasks": [{"name": text} for text in FORMULAS]}}))

    simulate_flow(tmp_path / "flow", out=tmp_path / "a")

    tables = "".join(path.read_bytes().decode() for path in tmp_path.glob("a/*.csv"))
    assert "'=1+1" in tables and formulas_in(tables) == []


def test_a_campaigns_screens_and_export(local):
    with (local.folder / "grid").open("w", newline="") as file:
        csv.writer(file).writerows([["=name", HOSTILE], *([text, HOSTILE] for text in FORMULAS)])
    command = "printf '%s\\n' {} | tee /dev/stderr; exit 1"

    screens = [on_a_terminal(local, "run", command, "--table", "grid", "--name", "[red]c", "--cluster", "local")]
    screens += [on_a_terminal(local, word, "[red]c") for word in ("status", "results")]
    export = local.fallow("results", "[red]c").stdout.decode()

    assert "'=name" in export and formulas_in(export) == []
    for screen in screens:
        assert r"\x1b]0;owned\x07\x9b2J\u202e[bold red]x[/nothing]" in screen
        assert not re.search("\x1b]|[\x07\x9b\u202e]", screen)


@pytest.mark.parametrize("arguments", [("flow", "show", "flow"), ("simulate", HOSTILE), ("status", "a", HOSTILE)])
def test_names_from_files_and_errors(newcomer, arguments):
    (newcomer.folder / "flow").write_text(json.dumps({"name": HOSTILE, "workflow": {"tasks": [{"name": HOSTILE}]}}))

    screen = on_a_terminal(newcomer, *arguments)

    assert "owned" in screen and "Traceback" not in screen
    assert not re.search("\x1b]|[\x07\x9b]", screen)
