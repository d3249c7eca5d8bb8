"""Sensors on prepared input, and cgroups of version 2 on a folder that stands in for the kernel's."""

import io
import itertools
import os
import subprocess
import sys
from datetime import datetime

import pytest

import fallow
from fallow.live.deadline import cgroups, sensors, tree
from fallow.live.deadline.instructions import EventCount
from fallow.live.deadline.neighbours import Neighbours
from fallow.model.deadline import DeadlineDecision, Mode
from fallow.model.moments import parse_deadline
from support.user import until

SESSION = f"user.slice/user-{os.getuid()}.slice/session-1.scope"
MANAGER = f"user.slice/user-{os.getuid()}.slice/user@{os.getuid()}.service"


@pytest.mark.parametrize(
    ("pattern", "pieces", "progress", "total"),
    [
        (r"done (\d+)", [b"done 1\nnoise\ndo", b"ne 12", b"3\n"], 123, None),
        (r"done (\d+)", [b"done 99\ndone 1"], 99, None),
        (r"(\d+)%", [b"\r 5%", b"\r12%"], 12, None),
        (r"done (\d+)$", [b"\xff\xfe\n\x1b[1mdone \x1b[32m7\x1b[0m\r\n"], 7, None),
        (r"([\d,]+) of ([\d,]+)", [b"1,024 of 20,000\n"], 1024, 20000),
        (r"(?P<total>\d+) in all, (?P<done>\d+)", [b"50 in all, 8\n"], 8, 50),
        (r"t=(\S+)", [b"t=1.5D+03\nt=nan\n"], 1500, None),
        (r"^# Query", [b"# Query a\nhit\n# Qu", b"ery b\n"], 2, None),
        (r"done (\d+)", [b"nothing\n"], None, None),
    ],
)
def test_a_pattern_finds_progress_in_output_that_comes_in_pieces(pattern, pieces, progress, total):
    sensor = sensors.Pattern(pattern)
    listen = sensor.listener()

    for piece in pieces:
        listen(piece)

    assert (sensor.read(), sensor.total) == (progress, total)


@pytest.mark.parametrize(
    ("writes", "progress", "total"),
    [
        ([("w", "5\n"), ("w", "")], 5, None),
        ([("w", "          12        1000\r\n")], 12, 1000),
        ([("a", "".join(f"{step}\n" for step in range(500)) + "50")], 499, None),
        ([("a", "+1\n+1\n+"), ("a", "2.5\n")], 4.5, None),
        ([("w", "120\n"), ("w", "12")], 120, None),
        ([("w", "soon\n")], None, None),
    ],
)
def test_the_counter_protocol(tmp_path, writes, progress, total):
    sensor = sensors.Counter(str(tmp_path / "counter"))

    for mode, text in writes:
        with (tmp_path / "counter").open(mode) as file:
            file.write(text)
        sensor.read()

    assert (sensor.read(), sensor.total) == (progress, total)


def test_a_first_increment_that_arrives_during_a_reading_counts_once(tmp_path, monkeypatch):
    class Racing(io.FileIO):
        def read(self, *size):
            data = super().read(*size)
            (tmp_path / "counter").write_text("+1\n")
            return data

    (tmp_path / "counter").touch()
    monkeypatch.setattr(sensors, "open", lambda path, *_, **__: Racing(path), raising=False)
    sensor = sensors.Counter(str(tmp_path / "counter"))

    assert [sensor.read(), sensor.read()] == [None, 1]


def test_the_python_counter_speaks_the_protocol_and_is_harmless_elsewhere(tmp_path, monkeypatch):
    fallow.progress(1)
    monkeypatch.setenv("FALLOW_PROGRESS", str(tmp_path / "counter"))
    fallow.progress(2)
    (tmp_path / "counter").touch()
    sensor = sensors.Counter(str(tmp_path / "counter"))

    fallow.progress(123456.5, 10**9)
    assert (sensor.read(), sensor.total) == (123456.5, 1e9)
    fallow.progress(200000)
    assert sensor.read() == 200000


def test_files_and_lines_from_an_earlier_run_are_not_progress(tmp_path):
    for name in ("appended", "rewritten", "untouched"):
        (tmp_path / name).write_text("old\n" * 10)
    files = sensors.Files(str(tmp_path))
    appended, rewritten = (sensors.Growth(str(tmp_path / it), counts_lines=True) for it in ("appended", "rewritten"))
    assert (files.read(), appended.read()) == (0, 0)

    with (tmp_path / "appended").open("a") as file:
        file.write("new\n")
    (tmp_path / "rewritten").write_text("new\nnew\n")
    (tmp_path / "new").touch()

    assert (files.read(), appended.read(), rewritten.read()) == (3, 1, 2)


def test_the_event_counter_counts_programs_started_below_and_not_the_pacer():
    # Few virtual machines count instructions, so this opens the kernel's own clock of task time in the same way.
    try:
        counter = EventCount((1, 1))
    except OSError as error:
        pytest.skip(f"perf events are not allowed here: {error}")
    assert counter.read() == 0

    busy = "import time\nwhile time.process_time() < 0.1: pass"
    subprocess.run(["sh", "-c", '"$@"; true', "sh", sys.executable, "-c", busy], check=True)

    assert counter.read() > 0.05e9
    counter.close()


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """Makes a stand-in for /proc and a unified cgroup tree, in which a new folder has the kernel's files."""
    tree, real_mkdir, real_rmdir = tmp_path / "sys/fs/cgroup", os.mkdir, os.rmdir
    files = {"cgroup.procs": "", "cgroup.subtree_control": "", "cgroup.controllers": "", "cpu.max": "max 100000\n"}
    files |= {"cpu.weight": "100\n", "cpu.stat": "usage_usec 5\nnr_periods 9\nnr_throttled 4\n"}

    def mkdir(path, *arguments):
        real_mkdir(path, *arguments)
        for name, text in files.items() if str(path).startswith(str(tree)) else ():
            with open(f"{path}/{name}", "w") as file:
                file.write(text)

    def rmdir(path):
        for name in files:
            os.unlink(f"{path}/{name}")
        real_rmdir(path)

    def make(own, contents):
        for path in (own, *map(os.path.dirname, contents)):
            os.makedirs(tree / path, exist_ok=True)
        for path, text in contents.items():
            (tree / path).write_text(text)
        (tmp_path / "proc/self").mkdir(parents=True)
        (tmp_path / "proc/self/cgroup").write_text(f"0::/{own}\n")
        (tmp_path / "proc/self/mountinfo").write_text("35 24 0:30 / /sys/fs/cgroup rw shared:9 - cgroup2 cgroup2 rw\n")
        return tree

    with monkeypatch.context() as patch:
        patch.setattr(os, "mkdir", mkdir)
        patch.setattr(os, "rmdir", rmdir)
        yield make


def test_a_delegated_cgroup_is_made_beside_ours_capped_and_removed(machine, tmp_path):
    tree = machine("apps/term.scope", {"apps/cgroup.subtree_control": "cpu memory\n"})
    announced = []

    group = cgroups.make_v2(announced.append, str(tmp_path))
    group.join(4242)
    group.cap(0.025, 0.1)

    (folder,) = (tree / "apps").glob("fallow-deadline-*")
    assert announced == [group] and group.times_throttled() == 4
    assert [(folder / name).read_text() for name in ("cpu.max", "cgroup.procs")] == ["25000 100000", "4242"]
    group.remove()
    assert not folder.exists() and (tree / "apps/term.scope/cgroup.procs").read_text() == "4242"


@pytest.mark.parametrize(
    ("own", "contents"),
    [
        ("apps/term.scope", {"apps/cgroup.subtree_control": "cpuset memory\n"}),
        ("apps/term.scope", {"apps/cgroup.subtree_control": "cpu\n", "apps/term.scope/memory.max": "1000000\n"}),
        ("slurmstepd.scope/job_7/task_0", {"slurmstepd.scope/job_7/cgroup.subtree_control": "cpu\n"}),
        ("n1_slurmstepd.scope/job_7/task_0", {"n1_slurmstepd.scope/job_7/cgroup.subtree_control": "cpu\n"}),
    ],
)
def test_no_cgroup_is_made_without_the_controller_or_outside_our_own_limits(machine, tmp_path, own, contents):
    machine(own, contents)

    assert cgroups.make_v2(print, str(tmp_path)) is None


def test_a_cgroup_that_a_dead_run_left_is_removed_by_the_next(machine, tmp_path):
    left = "fallow-deadline-99999999-abc"
    tree = machine("", {"cgroup.subtree_control": "cpu\n", f"{left}/cpu.max": "1000 100000\n"})
    living = cgroups.make_v2(print, str(tmp_path))
    cgroups.hold(living)

    cgroups.make_v2(print, str(tmp_path))

    assert not (tree / left).exists() and os.path.exists(living.folder)


@pytest.mark.parametrize(("controllers", "is_asked"), [("cpu memory pids\n", True), ("cpuset memory pids\n", False)])
def test_systemd_is_asked_only_if_it_has_the_cpu_controller(machine, tmp_path, controllers, is_asked):
    machine(SESSION, {f"{MANAGER}/cgroup.controllers": controllers})

    assert bool(cgroups.scope_command(str(tmp_path))) == is_asked


@pytest.mark.parametrize(("limited", "is_asked"), [("batch.slice", False), ("", True)])
def test_a_scope_is_no_way_out_of_a_limit_further_up(machine, tmp_path, limited, is_asked):
    user = os.path.dirname(MANAGER)
    contents = {f"{MANAGER}/cgroup.controllers": "cpu\n", os.path.join(user, limited, "memory.max"): "1000000\n"}
    machine(f"{user}/batch.slice/shell.scope", contents)

    assert bool(cgroups.scope_command(str(tmp_path))) == is_asked


def test_in_a_scope_the_pacer_moves_to_a_leaf_and_hands_the_controller_down(machine, tmp_path):
    scope = machine("run-1.scope", {"run-1.scope/cgroup.procs": "77\n"}) / "run-1.scope"

    group = cgroups.make_in_scope(print, str(tmp_path))

    assert [(scope / name).read_text() for name in ("pacer/cgroup.procs", "cgroup.subtree_control")] == ["77", "+cpu"]
    assert os.path.dirname(group.folder) == str(scope)


def test_neighbours_give_way_to_an_earlier_deadline():
    name = os.urandom(4).hex()
    later, earlier = Neighbours(name, due_s=200), Neighbours(name, due_s=100)
    cores = earlier.cores
    claim = DeadlineDecision(Mode.HURRYING, None, 1.0, needed_cores=0.8 * cores, wanted_cores=cores)
    try:
        assert earlier.most_cores(claim) is None
        assert later.most_cores(claim) == pytest.approx(0.2 * cores)
        os.unlink(earlier.path)
        assert later.most_cores(claim) is None
    finally:
        os.unlink(later.path)


@pytest.mark.parametrize(
    ("text", "moment"),
    [
        ("06:00", datetime(2027, 3, 2, 6)),
        ("23:30", datetime(2027, 3, 1, 23, 30)),
        ("01:30:00", datetime(2027, 3, 1, 13, 30)),
        ("2027-03-05T06:00", datetime(2027, 3, 5, 6)),
    ],
)
def test_a_deadline_is_a_duration_or_the_next_such_moment(text, moment):
    assert parse_deadline(text, datetime(2027, 3, 1, 12).timestamp()) == moment.timestamp()


@pytest.mark.parametrize("seen_share", [0.6, 0.0])
def test_the_time_of_ended_children_is_counted_evenly_though_the_kernel_rounds_it(monkeypatch, seen_share):
    """A shell runs a child of 1 ms at each step, of which a look sees a share."""
    shell, tick_s = 1, 1 / tree.TICKS_PER_S
    monkeypatch.setattr(tree.Tree, "refresh", lambda _: [shell, shell + step])
    monkeypatch.setattr(tree, "_own_cpu_s", lambda pid: 0.0 if pid == shell else 0.001 * seen_share)
    monkeypatch.setattr(tree, "_reaped_cpu_s", lambda pid: 0.001 * (step - 1) // tick_s * tick_s * (pid == shell))
    counted, totals_s = tree.Tree(), []

    for step in range(1, 501):  # noqa: B007
        totals_s.append(counted.cpu_s())

    assert totals_s[-1] == pytest.approx(0.5, abs=0.04)
    assert not seen_share or max(after - before for before, after in itertools.pairwise(totals_s)) < 0.002


def test_the_guard_works_in_a_python_whose_posix_spawn_starts_no_session(tmp_path):
    litter = tmp_path / "litter"
    litter.touch()
    code = "import os, sys; from fallow.live.deadline.guard import Guard; del os.posix_spawn; "
    code += "Guard({}, None).tell('litter', sys.argv[1])"

    subprocess.run([sys.executable, "-c", code, litter], check=True)

    until(lambda: not litter.exists())
