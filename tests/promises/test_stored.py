"""What each released format stored still opens whole and goes on, and what a newer one stored is left alone."""

import contextlib
import csv
import json
import os
import shutil
from pathlib import Path

import msgspec
import pytest

import fallow
from fallow.formats import validation_folder
from fallow.report.flows.document import load_flow_runs
from fallow.report.runs import load_runs
from fallow.runner import records
from fallow.simulation import simulate
from fallow.store import lease, power
from fallow.store.home import Home, host_name
from promises import store_examples, surface
from promises.surface import command
from support.waiting import until

STORED = Path(__file__).parent / "stored"
CURRENT = f"format-{records.FORMAT_VERSION}"
FORMATS = sorted({CURRENT, *os.listdir(STORED)})


@contextlib.contextmanager
def restored(name):
    """A copy of the stored folders, as if they had been made here."""
    root = store_examples.new_root()
    shutil.copytree(STORED / name, root, dirs_exist_ok=True)
    for path in filter(Path.is_file, root.rglob("*")):
        # A local campaign belongs to its host. Results keep the old name, since the journal holds their lengths.
        is_results = path.name.startswith("results.")
        host = {} if is_results else {store_examples.HOST: host_name()}
        store_examples.rewrite(path, {store_examples.ROOT: str(root), **host})
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FALLOW_HOME", str(root / "home"))
        patch.setenv("FALLOW_SITE", str(root / "site.toml"))
        patch.chdir(root / "work")
        try:
            yield root
        finally:
            (root / "work" / "go").touch()
            with contextlib.suppress(fallow.InputError):
                until(lambda: lease.holder(Home.locate()) is None)
            shutil.rmtree(root)


def as_known_to(old, new):
    """`new` without the keys that `old` lacks, since additions break nobody. Prose may be reworded."""
    if isinstance(old, dict) and isinstance(new, dict):
        prose = {
            key: old[key] for key in ("why", "message", "remedy", "notices", "suggestions") if key in old and key in new
        }
        return {key: as_known_to(old[key], new[key]) for key in old if key in new} | prose
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return list(map(as_known_to, old, new))
    return new


def same_host(document):
    return json.dumps(document).replace(json.dumps(store_examples.HOST), json.dumps(host_name()))


@pytest.mark.parametrize("name", FORMATS)
def test_stored_state_reads_as_it_did(name):
    with restored(name) as root:
        for words, then in json.loads((root / "documents.json").read_text()).items():
            now = json.loads(command(f"{words} --json")[1])
            assert same_host(as_known_to(then, now)) == same_host(then), words
        assert b"".join(fallow.logs("done", 2)) == b"long\n" * 200
        assert b"".join(fallow.logs("failed", 2, stderr=True)) == b"no luck\n"
        assert "label" in command("cigri gridstat -c 1")[1]
        assert power.read_drained(Home.find()) == ["node1"]


@pytest.mark.parametrize("name", FORMATS)
def test_stored_work_goes_on_and_no_result_is_redone(name, newcomer):
    with restored(name) as root:
        work = root / "work"
        (work / "go").touch()
        fallow.resume("paused")
        fallow.retry("failed")
        assert fallow.run_flow("flow.toml").state == "done"
        ended = [fallow.wait(it, timeout_s=120) for it in ("paused", "crashed", "failed")]

        assert [(it.state, it.notices) for it in ended] == [("done", ())] * 3
        for campaign in ("paused", "crashed"):
            assert b"".join(fallow.logs(campaign)).decode() == "".join(f"task {n}\n" for n in range(1, 7))
            assert sorted((work / f"{campaign}.starts").read_text().split()) == list("1234456")
        assert [task.attempts for task in fallow.tasks("failed")] == [1, 3, 1]
        assert (b"".join(fallow.logs("flow", "double")), (work / "flow.starts").read_text()) == (b"42\n", "make\n")
        until(lambda: (work / "told").exists() and "6 of 6 tasks" in (work / "told").read_text())
        paced = newcomer.fallow(*store_examples.DEADLINE, env={"FALLOW_HOME": str(root / "home")})
        assert json.loads(paced.said.splitlines()[-1])["total"] == 40


def keys_of(document, path=""):
    inner = document.items() if isinstance(document, dict) else ()
    return {path}.union(*(keys_of(value, f"{path}.{key}") for key, value in inner))


def columns_of(path):
    return next(csv.reader(path.read_text().splitlines()))


@pytest.mark.parametrize("name", FORMATS)
def test_saved_simulations_are_still_read_and_new_ones_have_their_keys_and_columns(name):
    with restored(name) as root:
        (run,), (flow,) = load_runs([root / "simulation"]), load_flow_runs([root / "flow-simulation"])
        assert (run.result["jobs"], [it.task for it in flow.attempts]) == (12, ["make", "double"])
        simulate(root / "simulation" / "scenario.toml", out="simulation")
        assert command("flow simulate flow.toml --out flow-simulation --format svg")[0] == 0

        for folder in ("simulation", "flow-simulation"):
            then, now = (json.loads(Path(it, folder, "result.json").read_text()) for it in (root, "."))
            assert keys_of(then) <= keys_of(now)
            for table in (root / folder).glob("*.csv"):
                assert columns_of(Path(folder, table.name))[: len(columns_of(table))] == columns_of(table)


@pytest.mark.parametrize("name", FORMATS)
def test_a_stored_validation_keeps_its_real_runs(name):
    folder = STORED / name / "validation"
    experiment = validation_folder.read_experiment(folder)
    play = validation_folder.read_play(folder, experiment, 1, 2)
    for path, now in (("experiment.json", experiment), ("workload-2/real-2.json", play)):
        then = json.loads((folder / path).read_text())
        assert as_known_to(then, json.loads(msgspec.json.encode(now))) == then


def make_newer(path):
    store_examples.rewrite(path, {f'"format":{records.FORMAT_VERSION},': f'"format":{records.FORMAT_VERSION + 1},'})


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def assert_refused(words):
    status, _, said = command(words)
    assert status == 2 and "written by a newer fallow" in said, (words, said)


# These keep no state, and `doctor` reports on it.
STATELESS = ("simulate", "convert", "generate", "examples", "estimate", "completion", "flow show", "flow simulate")
STATELESS += ("cigri install", "doctor", "reproduce")
ARGUMENTS = {
    **dict.fromkeys(("run", "submit"), "true --range 1-2"),
    **dict.fromkeys(("flow run", "flow submit"), "flow.toml"),
    **dict.fromkeys(("report", "identify"), "--campaign paused"),
    **dict.fromkeys(("cluster check", "cluster login", "cluster logout", "cluster remove"), "big"),
    **dict.fromkeys(("cigri griddel", "cigri gridevents"), "-c 1"),
    "priority": "paused 1",
    "cluster add": "new --kind local",
    "cluster set": "local cores=1",
    "cigri gridsub": "-f campaign.jdl",
    "notify add": "--command true",
    "notify remove": "1",
    "notify stall-after": "1h",
    "serve": "--port 0",
    "sweep": "scenario.toml --seeds 2",
    "deadline": "--in 1s --name count -- true",
    "power grid": "jobs.swf --first 1",
    "power run": "--kind slurm --once",
    "power release": "--kind slurm",
    "validate": "--cluster big --yes",
}


def test_every_command_refuses_a_newer_state_folder_untouched(monkeypatch):
    with restored(CURRENT) as root:
        # One that went on could reach no scheduler, and no ssh.
        monkeypatch.setenv("PATH", str(root / "work"))
        (root / "work" / "true").symlink_to("/bin/true")
        assert command("generate jobs.swf --jobs 5")[0] == 0
        make_newer(root / "home" / "identity")
        before = contents(root / "home")
        for words, leaf in surface.leaf_commands():
            if (words := words.removeprefix("fallow ")) not in STATELESS:
                takes_name = any(it.required for it in leaf.params)
                assert_refused(f"{words} {ARGUMENTS.get(words, 'paused' * takes_name)}")
        assert contents(root / "home") == before


def files_of_records():
    """All but a bundle's, which only the driver that holds the folder's lease reads."""
    home = STORED / CURRENT / "home"
    found = (path for path in home.rglob("*") if path.is_file() and b'{"format":' in path.read_bytes()[:20])
    return sorted(str(path.relative_to(home)) for path in found if "bundles" not in path.parts)


@pytest.mark.parametrize("file", files_of_records())
def test_one_newer_file_is_enough_to_be_refused(file):
    folder, _, rest = file.partition("/")
    on_a_campaign = ("status", "tasks", "logs", "wait", "pause", "resume", "retry", "cancel", "remove")
    commands = {
        "campaigns": [f"{it} {rest.partition('/')[0]}" for it in on_a_campaign],
        "cigri": ["cigri gridstat -c 1 --jdl"],
        "power": ["power release --kind oar"],
        "deadlines": [" ".join(store_examples.DEADLINE)],
    }.get(folder, ["status", "resume paused", "tick"])
    with restored(CURRENT) as root, pytest.MonkeyPatch.context() as patch:
        if folder == "power":
            patch.setenv("PATH", str(root / "work"))
        make_newer(root / "home" / file)
        before = contents(root / "home")
        for words in commands:
            assert_refused(words)
        assert contents(root / "home") == before


def test_the_driver_leaves_a_newer_campaign_alone_and_runs_the_others():
    with restored(CURRENT) as root:
        folder = root / "home" / "campaigns" / "crashed"
        make_newer(next(folder.glob("results.*")))
        before = contents(folder)
        (root / "work" / "go").touch()

        fallow.resume("paused")

        assert fallow.wait("paused", timeout_s=120).state == "done"
        until(lambda: lease.holder(Home.find()) is None)
        assert contents(folder) == before


def test_a_later_format_marks_the_folder_before_it_writes(monkeypatch):
    with restored(CURRENT):
        home_id = Home.find().id
        with monkeypatch.context() as later:
            later.setattr(records, "FORMAT_VERSION", records.FORMAT_VERSION + 1)
            Home.find().prepare()
            assert Home.find().id == home_id
        assert_refused("status")


@pytest.mark.parametrize(
    ("folder", "again"), [("simulation", "simulate scenario.toml"), ("flow-simulation", "flow simulate flow.toml")]
)
def test_a_newer_simulation_is_neither_drawn_nor_overwritten(folder, again):
    with restored(CURRENT) as root:
        result = root / folder / "result.json"
        result.write_text(json.dumps({"format": 2, **json.loads(result.read_text())}))
        before = contents(root / folder)
        assert_refused(f"report {root / folder}")
        assert_refused(f"{again} --out {root / folder}")
        assert contents(root / folder) == before


def test_a_newer_validation_is_neither_judged_nor_resumed():
    with restored(CURRENT) as root:
        folder = root / "validation"
        store_examples.rewrite(folder / "experiment.json", {'"version":': '"version":1'})
        before = contents(folder)
        assert_refused(f"validate {folder}")
        assert_refused(f"validate {folder} --resume --yes")
        assert contents(folder) == before
