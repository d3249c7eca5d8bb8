"""`fallow deadline` around real processes. How closely they end on time is for the benchmark to say."""

import json
import os
import pty
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

import fallow
from fallow.live.deadline import cgroups
from support.user import FALLOW, until

DONE = ("--total", "1000", "--progress-regex", r"done (\d+)")
# It never flushes. A forked worker does the steps, in which it waits for nothing once the file `go` exists.
PROGRAM = """
import os, signal, sys, time
signal.signal(signal.SIGTERM, lambda *_: sys.exit(7))
if os.fork():
    os.wait()
    sys.exit()
open("worker.new", "w").write(str(os.getpid()))
os.rename("worker.new", "worker")
for step in range(1, 1001):
    until_s = time.process_time() + 0.003
    while time.process_time() < until_s and not os.path.exists("go"):
        pass
    print("done", step)
    while step == 100 and not os.path.exists("go"):
        time.sleep(0.05)
open("finished", "w").close()
"""


def start_paced(user, actuator, within="1h", **popen):
    """Returns fallow and the program's worker, once that is being held back."""
    flags = ["--in", within, "--actuator", actuator, *DONE]
    command = [*FALLOW, "deadline", *flags, "--", sys.executable, "-S", "-c", PROGRAM]
    with (user.folder / "out").open("w") as out:
        popen = popen or {"start_new_session": True}
        process = subprocess.Popen(command, cwd=user.folder, env=user.env, stdout=out, **popen)
    worker = psutil.Process(int(until(lambda: user.lines("worker"))[0]))
    until(lambda: is_held(worker))
    return process, worker


def cgroup_of(process):
    lines = Path(f"/proc/{process.pid}/cgroup").read_text().splitlines()
    name = next((line.rpartition("/")[2] for line in lines if "fallow-deadline-" in line), None)
    return name and Path(cgroups.own_cgroup(1)[1], name)


def is_held(worker):
    try:
        is_capped = (folder := cgroup_of(worker)) and int((folder / "cpu.cfs_quota_us").read_text()) > 0
    except FileNotFoundError:
        is_capped = False
    return is_capped or worker.status() == psutil.STATUS_STOPPED


def summary_of(done):
    return json.loads(done.said.splitlines()[-1])


def test_output_input_and_exit_status_are_the_programs_own(newcomer):
    data = bytes(range(256)) * 400 + b"\ndone 5\r\n"

    done = newcomer.fallow(
        "deadline", "--in", "2s", *DONE, "sh", "-c", "cat; echo oops >&2; exit 3", stdin=data, status=3
    )

    assert done.stdout == data
    assert "oops\n" in done.said and "actuator: " in done.said and "ended after" in done.said


def test_a_program_is_asked_for_no_colours_and_the_user_is_told_if_it_draws_them(newcomer):
    script = r'echo $TERM; test -t 1 && printf "\033[31mred\033[0m"; echo done 1000'
    newcomer.env["TERM"] = "xterm"

    on_terminal = newcomer.fallow("deadline", "--in", "1s", *DONE, "sh", "-c", script)
    on_pipe = newcomer.fallow("deadline", "--in", "1s", "--no-terminal", *DONE, "sh", "-c", script)

    assert on_terminal.stdout.startswith(b"dumb\n") and "--no-terminal" in on_terminal.said
    assert on_pipe.stdout == b"xterm\ndone 1000\n" and "--no-terminal" not in on_pipe.said


def test_a_program_that_buffers_and_forks_is_held_back(newcomer, actuator):
    process, worker = start_paced(newcomer, actuator, within="200s")
    folder = cgroup_of(worker)

    assert 0 < len(until(lambda: newcomer.lines("out"))) < 100
    assert bool(folder) == (actuator == "cgroup-v1")
    process.terminate()
    assert process.wait() == 7
    assert not is_held(worker) and not (folder and folder.exists())


def test_a_program_that_only_sleeps_is_paced_too(newcomer, actuator):
    program = "import time\nfor step in range(100): time.sleep(0.002); print('done', 10 * step + 10)"

    done = newcomer.fallow(
        "deadline", "--in", "3s", "--json", "--actuator", actuator, *DONE, sys.executable, "-c", program
    )

    assert summary_of(done)["elapsed_s"] > 1.5


def kill_both_before_the_guard_can_act(process, pacer, worker_to_stop):
    (program,) = pacer.children()
    shells = (it for it in psutil.process_iter(["cwd", "cmdline"]) if it.info["cwd"] == pacer.cwd())
    guard = next(it for it in shells if "stopped) pids" in " ".join(it.info["cmdline"]))
    for held in filter(None, (guard, psutil.Process(process.pid), pacer, worker_to_stop)):
        held.suspend()
        until(lambda held=held: held.status() == psutil.STATUS_STOPPED)
    pacer.kill()
    process.kill()
    process.wait()
    until(lambda: program.ppid() != pacer.pid)
    guard.resume()


@pytest.mark.parametrize("victims", ["fallow", "pacer", "both"])
def test_kill_9_leaves_the_program_running_free_with_its_output_intact(newcomer, actuator, victims):
    # In the caller's session, as under a shell with job control, where a stopped orphan would be hung up on.
    process, worker = start_paced(newcomer, actuator, within="200s", process_group=0)
    folder, pacer = cgroup_of(worker), worker.parent().parent()

    if victims == "both":
        kill_both_before_the_guard_can_act(process, pacer, worker if actuator == "signals" else None)
    else:
        (pacer if victims == "pacer" else process).kill()
    process.wait()

    until(lambda: len(newcomer.lines("out")) >= 100)
    assert not is_held(worker)
    until(lambda: not (folder and folder.exists()))
    newcomer.let_go()
    until(lambda: newcomer.lines("out")[-1] == "done 1000")
    newcomer.assert_nothing_is_left()


def test_a_program_that_ends_at_once_gets_no_stopped_neighbour_hung_up_on(newcomer):
    """As under cron, where another fallow may be holding its program back in the same process group."""
    paced = shlex.join([*FALLOW, "deadline", "--in", "1s", "--total", "1", "true"])
    script = f"sleep 200 & kill -STOP $!; for _ in $(seq 8); do {paced}; done; kill -KILL $!; wait $!"
    one_core = ["taskset", "-c", str(min(os.sched_getaffinity(0)))]

    done = subprocess.run([*one_core, "sh", "-c", script], env=newcomer.env, start_new_session=True)

    assert done.returncode == 128 + signal.SIGKILL


def test_killing_the_whole_process_group_leaves_nothing(newcomer, actuator):
    process, worker = start_paced(newcomer, actuator)
    folder = cgroup_of(worker)

    os.killpg(process.pid, signal.SIGKILL)

    process.wait()
    newcomer.assert_nothing_is_left()
    assert not (folder and folder.exists())


def test_a_program_that_a_signal_ends_gives_128_and_its_number(newcomer):
    process, _ = start_paced(newcomer, "signals")

    process.send_signal(signal.SIGUSR1)

    assert process.wait() == 128 + signal.SIGUSR1


def test_ctrl_z_suspends_the_program_until_fallow_is_continued(newcomer):
    process, worker = start_paced(newcomer, "signals", within="100s", process_group=0)

    os.killpg(process.pid, signal.SIGTSTP)
    until(lambda: psutil.Process(process.pid).status() == worker.status() == psutil.STATUS_STOPPED)
    lines = len(newcomer.lines("out"))
    newcomer.let_go()
    os.killpg(process.pid, signal.SIGCONT)

    until(lambda: len(newcomer.lines("out")) > lines + 5)
    process.kill()
    process.wait()


def test_a_reader_that_leaves_ends_the_program_as_a_pipe_would(newcomer):
    process = newcomer.start("deadline", "--in", "1h", *DONE, "yes")

    assert process.stdout.readline() == b"y\n"
    process.stdout.close()

    assert process.wait() == 128 + signal.SIGPIPE


def test_output_that_is_lost_to_a_full_disk_is_no_success(home):
    with open("/dev/full", "w") as full:
        result = fallow.deadline(["echo", "done 1"], within="1s", total=1, progress_regex=r"(\d+)", stdout=full)

    assert result.exit_code == 1 and "No space left" in result.warnings[0]


def test_what_the_program_leaves_behind_does_not_hold_fallow_up_and_can_still_write(newcomer):
    script = "(until [ -e go ]; do sleep 0.1; done; echo later) & echo done 1000"
    process = newcomer.start("deadline", "--in", "1h", *DONE, "sh", "-c", script)

    assert process.wait() == 0
    newcomer.let_go()

    assert process.stdout.read() == b"done 1000\nlater\n"


@pytest.mark.parametrize(
    ("script", "words"),
    [
        ("", b"sensor is silent"),
        ("echo done 900; sleep 1; echo done 3", b"ran backwards"),
        (
            "(for i in $(seq 900); do echo done $i; sleep 0.2; done) &",
            b"cannot be met: at full speed, the expected end",
        ),
    ],
)
def test_trouble_is_told_while_the_program_runs(newcomer, script, words):
    process = newcomer.start("deadline", "--in", "10s", *DONE, "sh", "-c", f"{script}\nexec sleep 200")

    assert any(words in line for line in process.stderr)
    assert process.poll() is None


def test_a_program_that_ends_without_a_word_gets_the_warning_too(newcomer):
    assert "sensor stayed silent" in newcomer.fallow("deadline", "--in", "1h", "--quiet", *DONE, "true").said


@pytest.mark.parametrize(
    ("flags", "script"),
    [
        (["--progress-files", "out-*"], "for i in 1 2 3; do : >out-$i; done"),
        (["--progress-lines", "log"], "seq 3 >log"),
        (["--progress-bytes", "log"], "printf abc >log"),
        (["--progress-regex", "^hit"], "echo hit; echo miss; echo hit >&2; echo hit"),
        ([], 'echo 1 >"$FALLOW_PROGRESS"; echo 3 >"$FALLOW_PROGRESS"'),
        (["--progress-counter"], f"{sys.executable} -c 'import fallow; [fallow.progress() for _ in range(3)]'"),
    ],
)
def test_each_sensor_follows_a_real_program(newcomer, flags, script):
    done = newcomer.fallow("deadline", "--in", "1s", "--total", "3", "--json", *flags, "sh", "-c", script)

    assert summary_of(done)["progress"] == 3


def test_the_milestone_is_learned_from_earlier_runs(newcomer):
    def run(size):
        flags = ["--in", "1s", "--name", "n", "--size", size, "--progress-regex", r"(\d+)", "--json"]
        return summary_of(newcomer.fallow("deadline", *flags, "echo", 10 * size + 5))["total"]

    assert [run(10), run(20), run(40)] == [None, 210, pytest.approx(405)]


def test_the_python_form_returns_the_run_and_draws_it(tmp_path, home):
    (tmp_path / "input").write_bytes(bytes(50_000))
    program = "import time; file = open('input', 'rb', 0)\nwhile file.read(1000): time.sleep(0.005)\ntime.sleep(0.3)"
    samples = []

    result = fallow.deadline(
        [sys.executable, "-c", program + "  # <b>"],
        within="2s",
        progress_input="input",
        folder=tmp_path,
        on_progress=samples.append,
        report=tmp_path / "report.html",
    )

    assert (result.exit_code, result.sensor, result.total, result.samples) == (0, "input", 50_000, samples)
    assert result.progress > 0
    page = (tmp_path / "report.html").read_text()
    assert "data:image/png" in page and "&lt;b&gt;" in page


def test_a_terminal_shows_the_predicted_end_and_gets_its_last_row_back(newcomer):
    import termios

    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, 100))
    # A test run in the background inherits an ignored SIGINT.
    on_terminal = ["env", "--default-signal=INT", "setsid", "--ctty", "--wait"]
    command = [*on_terminal, *FALLOW, "deadline", "--in", "1m", *DONE, sys.executable, "-c", PROGRAM]
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    process = subprocess.Popen(command, cwd=newcomer.folder, env=newcomer.env | {"TERM": "xterm"}, **streams)
    screen = b""

    while b"  ends " not in screen:
        screen += os.read(ours, 4096)
    os.write(ours, b"\x03")
    while b"ended after" not in screen:
        screen += os.read(ours, 4096)

    assert process.wait() == 130
    assert screen.rindex(b"\x1b[r") > screen.rindex(b"\x1b[1;23r")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("--in 1s", "there is no command"),
        ("--in 1s --total 1 no-such-program", "no-such-program: no such command"),
        ("--in 1s --total 1 ./absent", "./absent: it cannot be started"),
        ("--in 1s --total 1 --report nowhere/page.html true", "cannot be written"),
    ],
)
def test_bad_input_is_refused_with_status_2(newcomer, arguments, words):
    assert words in newcomer.fallow("deadline", *arguments.split(), status=2).said


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"within": None}, "there is no deadline"),
        ({"at": "06:00"}, "two deadlines"),
        ({"within": "40"}, "--in: duration '40' has no unit"),
        ({"within": None, "at": "25:00"}, "--at: '25:00' is not a time"),
        ({"within": None, "at": "2001-01-01 06:00"}, "still to come"),
        ({"within": "99999d"}, "over 30 years away"),
        ({"margin": "100%"}, "leaves no time"),
        ({"total": "nan"}, "--total: 'nan' is not a number"),
        ({"total": -1}, "not above zero"),
        ({"progress_regex": "("}, "is not a pattern"),
        ({"progress_regex": "x", "progress_cpu": True}, "different sensors"),
        ({"progress_input": "absent"}, "not a regular file"),
        ({"size": 3}, "add --name"),
        ({"actuator": "signal"}, "did you mean 'signals'"),
        ({"controller": "pi"}, "needs a and b"),
        ({"controller_parameters": {"setling_cycles": 3}}, "did you mean 'settling_cycles'"),
    ],
)
def test_bad_options_are_refused_before_the_program_starts(tmp_path, home, options, words):
    with pytest.raises(fallow.InputError, match=words):
        fallow.deadline(["touch", "ran"], folder=tmp_path, **{"within": "1s", "total": 1, **options})

    assert not (tmp_path / "ran").exists()


def test_a_systemd_that_is_out_of_reach_leaves_the_program_to_another_actuator(tmp_path, home, monkeypatch):
    monkeypatch.setattr(cgroups, "can_make_v2", lambda: False)
    monkeypatch.setattr(cgroups, "scope_command", lambda: ["sh", "-c", "touch asked; exit 1", "sh"])

    result = fallow.deadline(["true"], within="1s", total=1, folder=tmp_path)

    assert result.exit_code == 0 and result.actuator != "systemd" and (tmp_path / "asked").exists()
