"""Make the state folder, simulations and validation of the current format, which later versions must go on reading.

    python tests/promises/store_examples.py

Once a format is released its folder is never made again. A new format gets a folder of its own beside it.
"""

import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
from msgspec.structs import replace

from fallow.api.validating.twin import Twin
from fallow.api.validating.workloads import Recipe
from fallow.formats import validation_folder
from fallow.model.validation import RUNS, Campaign, Experiment, Profile
from fallow.runner import records
from fallow.store import campaigns, lease, power, requests
from fallow.store.home import Home

HERE = Path(__file__).parent
# Stored paths begin with ROOT. Files hold offsets, so a real root must be just as long.
ROOT, HOST, BOOT = "/tmp/fallow-ROOTROOT", "login1", "00000000-0000-0000-0000-000000000000"
GATED = "echo {} >>$FALLOW_CAMPAIGN.starts; [ {} -le 3 ] || until [ -e go ]; do sleep 0.1; done; echo task {}"
FLOW = """name = "flow"
[[task]]
name = "make"
run = "echo make >>flow.starts; echo 21 >half"
outputs = ["half"]
[[task]]
name = "double"
run = "test -e go && echo $(($(cat half) * 2))"
inputs = ["half"]
"""
SCENARIO = """seed = 1
[platform]
nodes = 4
[generator]
jobs = 12
cores = 1
[harvest]
controller = "fill"
[[campaign]]
name = "c"
tasks = 10
duration = "30s"
write = "10MB"
[file_server]
reference = 3
[power]
policy = "opportunistic"
idle = "30s"
"""
DEADLINE = ("deadline", "--in", "1s", "--name", "count", "--progress-regex", r"(\d+)", "--json", "--", "seq", "40")


def new_root():
    root = Path(tempfile.mkdtemp(prefix="fallow-", dir="/tmp"))
    assert len(str(root)) == len(ROOT)
    return root


def rewrite(path, replacements):
    """Replace text in a file, and mend the checksums of its records."""

    def replaced(data):
        for old, new in replacements.items():
            data = data.replace(old.encode(), new.encode())
        return data

    lines = ((line, records.unframe(line.removesuffix(b"\n"))) for line in path.read_bytes().splitlines(True))
    path.write_bytes(
        b"".join(replaced(line) if body is None else records.frame(replaced(body)) for line, body in lines)
    )


def fallow(*arguments, status=0):
    done = subprocess.run([sys.executable, "-m", "fallow", *arguments], stdin=subprocess.DEVNULL, capture_output=True)
    assert done.returncode == status, done.stderr
    return done.stdout


def until(condition):
    while not condition():
        time.sleep(0.1)


def submit_and_let_half_end(name):
    fallow("submit", GATED, "--range", "1-6", "--name", name, "--slots", "1")
    starts = Path(f"{name}.starts")
    until(lambda: starts.exists() and "4" in starts.read_text())
    until(lambda: json.loads(fallow("status", name, "--json"))["tasks"]["done"] == 3)


def use_fallow(home):
    fallow("cluster", "set", "local", "polite=false", "cores=2")
    # `cluster add` would want the schedulers to answer.
    (home.clusters / "big.toml").write_text('kind = "slurm"\npartition = "scavenger"\ncycle = "5s"\n')
    (home.clusters / "old.toml").write_text('kind = "oar"\noptions = ["-t", "night"]\n')
    Path("grid.csv").write_text("word,times\nshort,1\nlong,200\n")
    fallow("run", "yes {word} | head -{times}", "--table", "grid.csv", "--name", "done", "--time", "1m")
    failing = "[ {} != 2 ] || test -e go || { echo no luck >&2; exit 7; }; echo task {}"
    fallow("run", failing, "--range", "1-3", "--name", "failed", "--retries", "1", status=1)
    fallow("events", "failed", "--close")
    Path("flow.toml").write_text(FLOW)
    fallow("flow", "run", "flow.toml", status=1)
    site = {"exec_file": "echo", "exec_directory": os.getcwd()}
    Path("campaign.jdl").write_text(
        json.dumps({"name": "label", "params": ["a 1", "b 2"], "clusters": {"local": site}})
    )
    fallow("run", "--jdl", "campaign.jdl")
    fallow(*DEADLINE)
    submit_and_let_half_end("paused")
    fallow("pause", "paused", "--now")
    fallow("notify", "add", "--command", f"cat >>{os.getcwd()}/told", "--on", "ended", "--campaign", "paused")
    fallow("notify", "stall-after", "2h")
    until(lambda: lease.holder(home) is None)
    submit_and_let_half_end("crashed")
    crash(home)
    requests.send(home, requests.Request("resume", "crashed", campaigns.read_spec(home.campaigns / "crashed").id))


def crash(home):
    """As when the machine goes down, which leaves a bundle's orders and receipts behind."""
    driver = psutil.Process(lease.holder(home).pid)
    # The bundle is a session of its own, but this process adopts it.
    processes = {driver, *psutil.Process().children(recursive=True)}
    for number in (signal.SIGSTOP, signal.SIGKILL):
        for process in processes:
            if process.is_running():
                process.send_signal(number)
    psutil.wait_procs(processes)


def documents():
    """What the commands print of that state."""
    commands = ["status", "cluster list", "notify list", "events"]
    for name in campaigns.names(Home.find()):
        commands += [f"{command} {name}" for command in ("tasks", "results", "logs", "explain")]
    found = {command: json.loads(fallow(*command.split(), "--json")) for command in commands}
    return json.dumps(found, indent=1) + "\n"


def store_what_needs_a_cluster(home, folder):
    """Drained nodes, and a validation in `folder` whose real runs are simulated."""
    power.folder(home).mkdir()
    (power.folder(home) / "oar.lock").touch()
    power.write_drained(home, ["node1"])
    profiles = [Profile("./program", cores, alone_s=10, crowded_s=15, crowd=2) for cores in (1, 2)]
    experiment = Experiment(cluster="old", kind="oar", nodes=["node1"], cores_per_node=4, profiles=profiles)
    workloads = [Recipe(4, 1, {"generator.jobs": 4}).workload(seed, profiles) for seed in (1, 2)]
    experiment = replace(experiment, campaign=Campaign(5, "fill", 5), workloads=workloads)
    validation_folder.write(folder / validation_folder.EXPERIMENT_FILE, experiment)
    for number in range(len(workloads)):
        with tempfile.TemporaryDirectory() as scratch:
            play = Twin(experiment, number, Path(scratch)).play({"delays.start": "1s"})
        for run in RUNS:
            validation_folder.write(validation_folder.play_path(folder, number, run), play)


def main():
    from fallow.runner.processes import adopt_orphans

    adopt_orphans()
    root, target = new_root(), HERE / "stored" / f"format-{records.FORMAT_VERSION}"
    # Tasks get the environment of their submission, so it is stored.
    os.environ.clear()
    os.environ.update(PATH="/usr/bin:/bin", FALLOW_HOME=f"{root}/home", FALLOW_SITE=f"{root}/site.toml")
    os.environ.update(FALLOW_LOGIN_NODE="no", PYTHONPATH=f"{root}/src")
    (root / "src").symlink_to(HERE.resolve().parents[1] / "src")
    (root / "work").mkdir()
    os.chdir(root / "work")
    use_fallow(Home.find())
    (root / "documents.json").write_text(documents())
    Path("scenario.toml").write_text(SCENARIO)
    fallow("simulate", "scenario.toml", "--out", "../simulation")
    fallow("flow", "simulate", "flow.toml", "--out", "../flow-simulation")
    store_what_needs_a_cluster(Home.find(), root / "validation")
    (root / "src").unlink()
    # These are made again when they are needed.
    for pattern in ("index.*", "log", "*.pyz", "*.png", "*.html"):
        for path in list(root.rglob(pattern)):
            path.unlink()
    for path in filter(Path.is_file, root.rglob("*")):
        rewrite(path, {str(root): ROOT, lease.boot_id(): BOOT})
    shutil.rmtree(target, ignore_errors=True)
    shutil.move(root, target)
    target.chmod(0o755)


if __name__ == "__main__":
    if os.uname().nodename == HOST:
        main()
    else:
        # Under another host name, which only these processes see.
        again = ["sh", "-c", f'hostname {HOST} && exec "$@"', "sh", sys.executable, __file__]
        os.execvp("unshare", ["unshare", "--uts", *["--map-root-user"] * bool(os.geteuid()), *again])
