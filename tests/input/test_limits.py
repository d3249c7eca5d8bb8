"""Input past a limit is refused at once. benchmarks/readers.py does this at full size, for every command."""

# ruff: noqa: E501 - a case reads best on one line

import gzip
import json
import re
import subprocess
from pathlib import Path
from random import Random

import pytest

from fallow import InputError
from fallow.formats.parameters import from_product
from fallow.formats.safe_csv import spreadsheet_safe
from fallow.formats.text import numbered_lines
from fallow.model import limits
from fallow.simulation import simulate
from support.parsers import PARSERS
from support.user import FALLOW

FILE_PARSERS = [
    name for name, parser in PARSERS.items() if parser.takes_a_file and name not in ("mpi trace", "scenario")
]
STEP = '[[task]]\nrun = "x {}"\n'
CHAIN = {str(n): {"type": "recv", "success": str(n + 1)} for n in range(2000)}


def refusal(name, path):
    with pytest.raises(InputError) as error:
        PARSERS[name].read(path)
    assert len(str(error.value)) < 2500
    return str(error.value)


@pytest.fixture(scope="module")
def bomb(tmp_path_factory):
    """Ten gigabytes of lines."""
    path = tmp_path_factory.mktemp("bomb") / "bomb"
    path.write_bytes(gzip.compress(b"a\n") + gzip.compress(b"1\n" * 5_000_000) * 1000)
    return path


def test_the_manual_states_every_limit():
    page = (Path(__file__).parents[2] / "docs" / "limits.md").read_text()
    stated = set(re.findall(r"\d[\d,]*\d", page))

    assert [name for name, it in vars(limits).items() if name[:4] == "MAX_" and f"{it:,.0f}" not in stated] == []


@pytest.mark.parametrize("name", FILE_PARSERS)
def test_no_reader_reads_for_ever(name):
    assert "NUL byte" in refusal(name, Path("/dev/zero"))


@pytest.mark.parametrize("name", ["lines", "swf", "flow"])
def test_gzip_that_expands_without_end(name, bomb):
    assert "packed more than 200 to 1" in refusal(name, bomb)


def test_gzip_that_repeats_itself_for_a_while_is_read_whole(tmp_path):
    lines = ["x" * 999] * 9000 + [Random(1).randbytes(100_000).hex()] + ["y" * 999] * 9000
    (tmp_path / "file").write_bytes(gzip.compress("\n".join(lines).encode()))

    assert [line for _, line in numbered_lines(tmp_path / "file")] == lines


@pytest.mark.parametrize("save", [bytes, gzip.compress])
def test_lines_are_counted(tmp_path, save):
    (tmp_path / "file").write_bytes(save(b"1\n" * 100))

    assert len(list(numbered_lines(tmp_path / "file", most_lines=100))) == 100
    with pytest.raises(InputError, match="more than 99 lines"):
        next(numbered_lines(tmp_path / "file", most_lines=99))


@pytest.mark.parametrize(
    ("name", "head", "limit"),
    [("batsim", "{", 500), ("dax", "<", 500), ("simgrid", "<", 500), ("jdl", "{", 200), ("campaign", "a", 50)],
)
def test_a_document_is_measured_before_it_is_read(tmp_path, name, head, limit):
    with (tmp_path / "file").open("w") as file:
        file.write(head * 100_000)
        file.truncate(10**9)

    assert f"larger than {limit},000,000 bytes" in refusal(name, tmp_path / "file")


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        *((name, "1" * 1_000_001, "longer than 1,000,000") for name in ("lines", "table", "durations", "swf", "sinfo")),
        *((name, '{"a":' * depth + "1" + "}" * depth, "nested") for name in ("batsim", "jdl") for depth in (101, 9999)),
        *(("flow", text, "nested") for text in ("a = " + "[" * 101 + "]" * 101, "a = " + "[" * 9999, "a." * 10**5 + "a=1")),
        ("scenario", "[" + "a." * 10**5 + "a]", "nested"),
        ("scenario", "seed = 0x" + "f" * 5000, "digits"),
        ("scenario", f"seed = '{'x' * 10**6}'", "not a whole number"),
        ("dax", "<adag>" + "<a>" * 100, "nested"),
        ("dax", '<!DOCTYPE adag [<!ENTITY a "aa"><!ENTITY b "&a;&a;">]><adag>&b;</adag>', "entity"),
        ("dax", '<!DOCTYPE adag [<!ATTLIST job id CDATA "long">]><adag/>', "default attribute"),
        ("dax", "<adag><!--" + "x" * 12_000_000, "longer than 10,000,000"),
        ("table", ",".join(f"c{n}" for n in range(10_001)), "more than 10,000 columns"),
        ("sinfo", "n[1-1000000]x[1-1000000]|all|4|8000|(null)", "more than 1,000,000 names"),
        ("sinfo", "n" * 10**5 + "[1-1000000]|all|4|8000|(null)", "more than 255 characters"),
        ("simgrid", '<platform><cluster radical="0-999999999999"/></platform>', "more than 1,000,000 hosts"),
        ("simgrid", f'<platform><cluster prefix="{"n" * 10**5}" radical="1-999999"/></platform>', "255 characters"),
        ("flow", f'{STEP}name = "a"\nrange = "1-50000000"', "more than 2,000,000 tasks"),
        ("flow", f'{STEP}name = "a"\nrange = "1-5000"\n{STEP}name = "b"\nrange = "1-5000"\nafter = "a"', "dependencies"),
        ("batsim", json.dumps({"jobs": [{"id": 1, "profile": "0"}], "profiles": CHAIN}), "nested"),
    ],
    ids=lambda value: value[:20],
)  # fmt: skip
def test_past_a_limit(tmp_path, name, text, message):
    (tmp_path / "file").write_text(text)

    assert message in refusal(name, tmp_path / "file")


def test_gzip_is_counted_ahead_of_its_reader(tmp_path, monkeypatch):
    monkeypatch.setattr("fallow.formats.text._LINES_BEFORE_COUNTING", 10)
    monkeypatch.setattr("fallow.formats.text._MOST_SPOOLED_CHARS", 400_000)
    expected = [f"é\udcff{n}" for n in range(100_000)]
    (tmp_path / "file").write_bytes(gzip.compress("\n".join(expected).encode(errors="surrogateescape"), 1))
    seen = []

    with pytest.raises(InputError, match="more than 40,000 lines"):
        seen.extend(numbered_lines(tmp_path / "file", "bytes", most_lines=40_000))

    assert len(seen) < 15_000
    assert [line for _, line in numbered_lines(tmp_path / "file", "bytes")] == expected


def test_repeats_that_must_be_simulated_one_by_one(tmp_path):
    profiles = {name: {"type": "composed", "seq": [inner], "repeat": 10**6} for name, inner in ("ab", "bc")}
    profiles["c"] = {"type": "parallel_homogeneous", "cpu": 1, "com": 0}
    jobs = [{"id": 1, "subtime": 0, "res": 1, "profile": "a"}]
    (tmp_path / "jobs").write_text(json.dumps({"jobs": jobs, "profiles": profiles}))
    (tmp_path / "hosts").write_text('<platform><host id="x" speed="1Gf"/><host id="y" speed="2Gf"/></platform>')

    with pytest.raises(InputError, match="check its repeats"):
        simulate(tmp_path / "jobs", {"platform.file": tmp_path / "hosts"})


def test_a_product_of_very_many_lists():
    with pytest.raises(InputError, match="at most 100 lists"):
        from_product({f"a{n}": "x" for n in range(2000)})


def test_long_runs_of_one_character_take_no_time_by_their_square(tmp_path):
    """Each of these would take many minutes."""
    run = 400_000
    for name, text in [
        ("flow", "\n" * run),
        ("table", "1" * run + "x,a\n1,2"),
        ("sacct", "JobID,NCPUS,Submit,Start,End\n" + "-" * run + "x\n[" + "," * run),
        ("jdl", '"' + '\\"' * run),
    ]:
        PARSERS[name].outcome(text.encode(), tmp_path)

    assert spreadsheet_safe("-" + "1" * run + "x").startswith("'-1")


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ('"$@" submit x --params $BOMB', "packed more than"),
        ('yes | tr -d "\\n" | "$@" submit x', "longer than 1,000,000 characters"),
        ('{ echo {; yes; } | "$@" flow show -', "the memory ran out"),
    ],
)
def test_the_command_refuses_under_a_cap_on_memory(local, bomb, script, message):
    command = ["sh", "-c", f"ulimit -v 400000; {script}", "sh", *FALLOW]
    environment = local.env | {"BOMB": str(bomb), "OPENBLAS_NUM_THREADS": "1"}

    done = subprocess.run(command, env=environment, cwd=local.folder, capture_output=True, text=True)

    assert done.returncode == 2 and message in done.stderr and "Traceback" not in done.stderr
    assert not list(local.home.glob("campaigns/*"))
