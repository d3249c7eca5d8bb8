"""The shipped pipeline gives the same bytes on this machine and on real clusters, whatever befalls it there."""

import shutil
import signal
from pathlib import Path

import pytest

from support import oar
from support.user import slurm, until

EXAMPLE = Path(__file__).parents[2] / "examples" / "phylogeny"
TREE = "(((alder,birch),(hazel,hornbeam)),((aspen,poplar),(elm,zelkova)));\n"


def results_in(folder):
    paths = [folder / "tree.nwk", folder / "distances.tsv", *folder.glob("sketches/*")]
    return {path.name: path.read_bytes() for path in paths}


def run_here(user):
    shutil.copytree(EXAMPLE, user.folder / "here", copy_function=shutil.copyfile)
    user.fallow("flow", "run", "here/flow.toml", "--cluster", "local", "--name", "here")
    return results_in(user.folder / "here")


def test_the_pipeline_finds_the_true_tree(local):
    assert run_here(local)["tree.nwk"].decode() == TREE


def start_until_the_reads_are_made(user):
    """Every `count` waits for the file `go`, and notes where its input lies."""
    shutil.copytree(EXAMPLE, user.folder, copy_function=shutil.copyfile, dirs_exist_ok=True)
    # Tasks that are known to be short would share fewer cores, and the gate would hold up those behind.
    flow = user.folder / "flow.toml"
    flow.write_text(flow.read_text().replace('expect = "1s"\n', ""))
    gate = 'if [ "$2" = count ]; then echo "$3" >>counts; until [ -e go ]; do sleep 0.2; done; fi'
    user.shim("python3", f'{gate}\nexec $REAL "$@"')
    driver = user.start("flow", "run", "flow.toml", "--cluster", user.cluster)
    until(lambda: len(user.lines("counts")) == 8, 200)
    return driver


@pytest.mark.slurm
def test_slurm_gives_the_same_bytes_with_the_node_preempted_and_the_driver_killed(on_slurm):
    user = on_slurm.on_local()
    expected = run_here(user)
    driver = start_until_the_reads_are_made(user)
    on_node = [Path(path) for path in user.lines("counts") if not path.startswith("reads/")]
    assert on_node and all(path.exists() and not (user.folder / "reads" / path.name).exists() for path in on_node)
    driver.send_signal(signal.SIGKILL)
    driver.communicate()
    nodes = ",".join(set(slurm("squeue", "-h", "--me", "-t", "R", "-o", "%N").split()))
    normal = ("-p", "main", "-w", nodes, "--exclusive", "-o", "/dev/null", "--wrap", f"touch {user.folder}/go")
    slurm("sbatch", *normal)
    until(lambda: (user.folder / "go").exists())
    assert not any(path.exists() for path in on_node)

    status = user.json("flow", "run", "flow.toml")
    assert results_in(user.folder) == expected
    assert status["preemptions"] == 8 and status["tasks"]["done"] == 26
    twice = {task["name"] for task in user.json("tasks", "phylogeny") if task["attempts"] > 1}
    counts = {f"count[{line}]" for line in user.lines("species.csv")[1:]}
    assert counts <= twice and {name[9:].partition(",")[0] for name in twice - counts} == {it.stem for it in on_node}
    assert "Nothing is outdated" in user.fallow("flow", "run", "flow.toml").said
    user.assert_nothing_is_left()


@pytest.mark.slurm
def test_a_runner_that_leaves_in_peace_saves_the_files_that_are_still_needed(on_slurm):
    (on_slurm.folder / "flow.toml").write_text("""
        [[task]]
        name = "make"
        run = "echo make >>starts; mkdir {output}; echo data >{output}/part"
        outputs = ["made"]
        [[task]]
        name = "use"
        run = "echo {input} >>starts; [ -e mended ] && cat {input}/part"
        inputs = ["made"]
    """)
    on_slurm.fallow("flow", "run", "flow.toml", "--cluster", "big", status=1)
    assert on_slurm.lines("starts")[1].startswith("/") and on_slurm.lines("made/part") == ["data"]
    (on_slurm.folder / "mended").touch()
    on_slurm.fallow("flow", "run", "flow.toml")
    assert on_slurm.lines("starts")[2:] == ["made"] and on_slurm.fallow("logs", "flow", "use").stdout == b"data\n"


@pytest.mark.oar
def test_oar_computes_again_what_a_preempted_node_held(on_oar):
    (on_oar.folder / "flow.toml").write_text("""
        [[task]]
        name = "make"
        run = "echo data >{output}"
        outputs = ["made.txt"]
        [[task]]
        name = "use"
        run = "echo {input} >>starts; until [ -e go ]; do sleep 0.2; done; cat {input}"
        inputs = ["made.txt"]
        stdout = "used.txt"
    """)
    on_oar.fallow("flow", "submit", "flow.toml", "--cluster", "old")
    assert until(lambda: on_oar.lines("starts"), 200)[0].startswith("/")
    oar.normal_job(on_oar, "nodes=1", "touch go")
    assert on_oar.json("wait", "flow")["preemptions"] == 1
    assert on_oar.attempts("flow") == {1: 2, 2: 2} and on_oar.lines("used.txt") == ["data"]
