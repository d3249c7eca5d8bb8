"""The runner on this machine: courtesy, memory, set-up, full disks and an old Python."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from support.user import FALLOW, GATED, send, until


def test_local_tasks_come_last_for_cpu_and_disk(newcomer):
    probe = "import os, psutil, time; time.sleep(2); me = psutil.Process(); "
    probe += "print(me.nice(), os.sched_getscheduler(0), int(me.ionice()[0]))"
    newcomer.fallow(
        "run", f"{sys.executable} -c '{probe}'; cat /proc/self/autogroup; : {{}}", "--range", "1-1", "--name", "c"
    )
    priorities, *autogroup = newcomer.fallow("logs", "c").stdout.decode().splitlines()
    assert priorities == f"19 {os.SCHED_IDLE} 3"
    assert all(line.endswith("nice 19") for line in autogroup)


def test_a_busy_machine_suspends_all_tasks_but_one(local):
    def running_tasks():
        # A shell that waits for its stopped child to exec does not show as stopped itself.
        shells = [it for it in local.processes("# marked") if it.pid == os.getpgid(it.pid)]
        return sum(it.status() not in ("stopped", "disk-sleep") for it in shells)

    local.on_local(polite=True, cores=2)
    local.fallow("submit", GATED + " # marked", "--range", "1-2", "--name", "c")
    until(lambda: local.lines("starts"))
    hogs = [subprocess.Popen(["sh", "-c", "while :; do :; done"]) for _ in os.sched_getaffinity(0)]
    try:
        until(lambda: "other programs are using the cores" in str(local.json("status", "c")), 120)
        # A task stops only when it next has a core.
        until(lambda: running_tasks() == 1)
    finally:
        for hog in hogs:
            hog.kill()
            hog.wait()
    local.let_go()
    local.fallow("wait", "c")
    assert local.attempts() == {1: 1, 2: 1}


def test_the_kernel_killing_first_counts_as_out_of_memory(local):
    own = next(
        (line.split(":")[2] for line in Path("/proc/self/cgroup").read_text().splitlines() if ":memory:" in line), None
    )
    cgroup = Path(f"/sys/fs/cgroup/memory{own}/fallow-test-{os.getpid()}")
    try:
        cgroup.mkdir()
    except OSError:
        pytest.skip("needs the right to make a version 1 memory cgroup")
    try:
        (cgroup / "memory.limit_in_bytes").write_text("60000000")
        (cgroup / "memory.swappiness").write_text("0")
        hog = f'echo $$ >{cgroup}/tasks; exec {sys.executable} -c \'b"x" * int("{{}}")\''
        status = local.json("run", hog, "--name", "c", stdin=b"1\n200000000\n", status=1)
    finally:
        cgroup.rmdir()
    assert [(group["cause"], group["tasks"]) for group in status["failures"]] == [("out of memory", [2])]


def test_conda_activate_works_in_the_set_up(local):
    """Like the real one, this `conda` is a program that prints the shell function which does the activating."""
    local.shim(
        "conda",
        """[ "$*" = "shell.bash hook" ] && echo 'conda() { [[ $1 == activate ]] && export CONDA_DEFAULT_ENV=$2; }'""",
    )
    local.env.pop("CONDA_EXE", None)
    local.fallow(
        "run", "echo {} $CONDA_DEFAULT_ENV", "--range", "1-1", "--setup", "conda activate blast", "--name", "c"
    )
    assert local.fallow("logs", "c").stdout == b"1 blast\n"


@pytest.mark.old_python
def test_the_runner_works_on_python_3_6(local):
    python = os.environ.get("FALLOW_TEST_OLD_PYTHON") or shutil.which("python3.6")
    if not python:
        pytest.skip("needs Python 3.6, named by FALLOW_TEST_OLD_PYTHON")
    local.on_local(python=python, polite=True)
    assert "Python 3.6" in local.fallow("cluster", "check", "local").stdout.decode()
    local.on_local(python=python)
    hog = f"{sys.executable} -c 'import time; block = b\"x\" * 200000000; time.sleep(9)'"
    commands = f"echo é $SET; setsid sleep 999 &\nseq 100000\nyes | head -n 1; exit 3\n{hog}\n"
    options = ("--name", "c", "--setup", "export SET=ü", "--memory", "100MB")
    local.fallow("run", *options, stdin=commands.encode(), env={"LC_ALL": "C"}, status=1)
    assert [task["cause"] for task in local.json("tasks", "c")] == [None, None, "exit code 3", "out of memory"]
    assert local.fallow("logs", "c", 1).stdout.decode() == "é ü\n"
    assert len(local.fallow("logs", "c", 2).stdout.split()) == 100_000
    assert local.fallow("logs", "c", 3, "--stderr").stdout == b""
    local.fallow("run", "echo {}", "--stdout", "où/{}", stdin="été\n".encode(), env={"LC_ALL": "C"})
    assert (local.folder / "où" / "été").read_text() == "été\n"
    local.assert_nothing_is_left()


def test_a_mapped_file_is_not_a_tasks_memory(local):
    (local.folder / "db").write_bytes(bytes(200_000_000))
    read = 'import mmap, time; m = mmap.mmap(0, 0, access=1); m.find(b"x"); time.sleep(1)'
    local.fallow(
        "run", f"{sys.executable} -c '{read}' <db; : {{}}", "--range", "1-1", "--memory", "80MB", "--name", "c"
    )
    assert local.json("tasks", "c")[0]["peak_memory_bytes"] < 80e6


def test_an_output_is_written_through_a_link_and_never_replaces_a_pipe(local):
    (local.folder / "link").symlink_to("target")
    os.mkfifo(local.folder / "pipe")
    status = local.json("run", "echo {}", "--stdout", "{}", stdin=b"link\npipe\n", status=1)
    assert "cannot be an output" in status["failures"][0]["cause"] and (local.folder / "pipe").is_fifo()
    assert (local.folder / "link").is_symlink() and local.lines("target") == ["link"]


def test_cancel_stops_a_set_up_and_a_failed_chain_is_noticed(local):
    local.fallow("submit", "echo {}", "--range", "1-2", "--name", "c", "--setup", "touch began; sleep 1000")
    until((local.folder / "began").exists)
    local.fallow("cancel", "c")
    local.assert_nothing_is_left()
    local.fallow("run", "echo {}", "--range", "1-1", "--setup", "cd /no/such && export X=1", status=1)


def test_a_wide_node_does_not_run_out_of_descriptors(local):
    local.on_local(cores=40)
    arguments = [*FALLOW, "run", "sleep 2; : {}", "--range", "1-40", "--cluster", "local"]
    subprocess.run(["sh", "-c", 'ulimit -Sn 64; exec "$@" 2>&-', "sh", *arguments], env=local.env, check=True)


def runner_with(user, patch):
    """A Python for the runner in which some things are not as they are."""
    python = user.folder / "python"
    python.write_text(
        f"#!{sys.executable}\nimport errno, os, sys\nsys.path.insert(0, sys.argv[3])\n"
        f"from runner import keeper, machine, records\n{patch}\nsys.exit(keeper.main(sys.argv[4:]))\n"
    )
    python.chmod(0o755)
    return str(python)


@pytest.mark.parametrize("options", [(), ("--stdout", "out/{}")])
def test_a_quota_that_shows_only_at_the_sync_holds_the_work(local, options):
    full = local.folder / "full"
    patch = (
        "def sync(descriptor):\n"
        f"    if os.path.exists('{full}') and os.fstat(descriptor).st_size > 3000:\n"
        f"        open('{full}', 'a').write('refused\\n')\n"
        "        raise OSError(errno.EDQUOT, 'Disk quota exceeded')\n"
        "records.sync = sync"
    )
    full.touch()
    local.on_local(python=runner_with(local, patch))
    local.fallow("submit", "seq 1000; : {}", "--range", "1-6", "--name", "c", *options)
    until(lambda: len(local.lines("full")) > 4)
    full.unlink()
    local.fallow("wait", "c")
    assert local.fallow("logs", "c").stdout.split() == [b"%d" % number for number in range(1, 1001)] * 6
    assert max(local.attempts().values()) == 2


def test_one_task_runs_however_short_memory_is(local):
    local.on_local(polite=True, python=runner_with(local, "machine.Machine.memory_bytes = lambda self: (1000, 50)"))
    local.fallow("run", "echo {}", "--range", "1-3")


def test_a_task_that_dropped_its_environment_is_not_left_behind(local):
    local.fallow(
        "submit",
        "[ -e {} ] || { touch {}; exec env -i sh -c 'echo $$ >pid; exec sleep 999'; }",
        "--range",
        "1-1",
        "--name",
        "c",
    )
    task = psutil.Process(int(until(lambda: local.lines("pid"))[0]))
    ((keeper, worker),) = local.runners()
    for number in (signal.SIGSTOP, signal.SIGKILL):
        send([keeper, worker], number)
    local.fallow("wait", "c")
    assert not task.is_running() or task.status() == "zombie"
