"""Real campaigns under a sensor."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from fallow.api.clusters.managing import check_cluster, set_cluster
from fallow.api.identify.live_load_experiment import plan_ramp
from fallow.formats.site import read_site
from fallow.model.errors import InputError
from fallow.report.slowdown import Level, Slowdown
from fallow.runner import traffic
from support.waiting import until


def why(user):
    return user.json("status", "c")["why"]


def test_status_says_why_a_sensor_fails_and_the_driver_goes_on(local):
    local.on_local(sensor="command:echo oops", sensor_reference=3)
    local.fallow("submit", "sleep 600", "--range", "1-4", "--name", "c")

    until(lambda: "backs off" in why(local) and local.counts()["running"] == 1)
    assert "the command sensor fails: it gave 'oops', which is not a load" in why(local)
    assert [event["kind"] for event in local.json("events")] == ["sensor"]
    local.fallow("cancel", "c")
    local.assert_nothing_is_left()


def test_protect_probes_the_folder_and_leaves_nothing(local):
    (local.folder / "shared").mkdir()

    assert local.json("run", "true", "--range", "1-20", "--name", "c", "--protect", "shared")["tasks"]["done"] == 20

    assert local.json("explain", "c")[-1]["load_unit"] == "ms"
    assert not list((local.folder / "shared").iterdir())
    local.assert_nothing_is_left()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--protect", "absent"], "is not a folder"),
        (["--protect", "/proc"], "cannot write"),
        (["--protect", ".", "--controller", "fill"], "ignores the file"),
    ],
)
def test_protection_that_cannot_work_is_refused(local, arguments, message):
    assert message in local.fallow("run", "true", "--range", "1-2", *arguments, status=2).said


def test_a_reference_does_not_pass_to_another_kind_of_sensor(home):
    set_cluster("local", {"sensor": "loadavg", "sensor_reference": 6, "sensor_lag": "30s"})

    assert set_cluster("local", {"sensor": "loadavg:nfs1"})["sensor_reference"] == 6
    assert set_cluster("local", {"sensor": "pressure"}) == {"kind": "local", "sensor": "pressure"}


@pytest.mark.parametrize(("printed", "level", "text"), [("2.5", "ok", "at 2.5 (reference 3)"), ("x", "problem", "'x'")])
def test_checking_a_cluster_reads_its_sensor(home, printed, level, text):
    set_cluster("local", {"sensor": f"command:echo {printed}", "sensor_reference": 3})

    (finding,) = (it for it in check_cluster("local", submits=False) if it.topic == "sensor")

    assert finding.level == level
    assert text in finding.text


def test_a_sites_sensor_without_a_reference_is_refused_at_its_line(tmp_path):
    (tmp_path / "site.toml").write_text('[defaults]\nsensor = "loadavg"\n')

    with pytest.raises(InputError, match=r"site\.toml:2: a loadavg sensor needs a reference"):
        read_site(str(tmp_path / "site.toml"))


@pytest.mark.parametrize(
    ("sensor", "busy_load", "advice"),
    [
        ("command:cat load", 5, "fallow cluster set local sensor='command:cat load' sensor_reference=3"),
        ("latency:/scratch", 5, "sensor=latency:/scratch sensor_reference=2"),
        ("command:cat load", 1, "gives no reference"),
    ],
)
def test_identify_advises_a_whole_setting_or_none(home, tmp_path, sensor, busy_load, advice):
    found = Slowdown([Level(1, 0, 0.01, 0.01), Level(busy_load, 4e6, 0.03, 0.01)], 2.0)

    assert advice in plan_ramp(str(tmp_path), "local", sensor, 2.0, None).advice(found)


def test_a_network_mount_is_told_from_the_others():
    plain = "/dev/vda / ext4 rw 0 0\nnfsd /proc/fs/nfsd nfsd rw 0 0\n"

    assert not traffic.has_network_mount(plain)
    assert all(traffic.has_network_mount(f"{plain}s:/ /s {it} rw 0 0\n") for it in ("nfs4", "lustre", "fuse.sshfs"))


class Pretended:
    """As much of an attempt as the meter uses."""

    def __init__(self, started_s=0.0):
        self.started_s, self.read_bytes, self.written_bytes, self.is_throttled = started_s, 0, 0, False


def test_with_a_network_mount_the_calls_of_an_ended_task_and_its_children_count(monkeypatch):
    monkeypatch.setattr(traffic, "has_network_mount", lambda mounts: True)
    meter, attempt = traffic.Meter(), Pretended()
    # The kernel counts no storage for these, as for Lustre.
    pid = os.posix_spawn("/bin/sh", ["sh", "-c", "head -c 5000000 /dev/zero >/dev/null; true"], os.environ)
    os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT)

    meter.before_reaping()
    attempt.usage = os.wait4(pid, 0)[2]
    meter.reaped(attempt)

    assert attempt.written_bytes == pytest.approx(5e6, rel=0.05)
    assert meter.take_moved_bytes() == attempt.read_bytes + attempt.written_bytes >= 1e7


def test_only_tasks_that_move_bytes_are_held_and_they_go_on_in_turn(monkeypatch):
    meter, older, younger, computing = traffic.Meter(), Pretended(0), Pretended(1), Pretended(2)
    meter.throttle({}, 1e6, 10.0)
    for attempt in (older, younger):
        attempt.usage = type("Usage", (), {"ru_inblock": 0, "ru_oublock": 2000})
        meter.before_reaping()
        meter.reaped(attempt)

    def held(now_s, moved_bytes=0):
        meter.throttle({younger: moved_bytes, older: moved_bytes, computing: 0}, 1e6, now_s)
        return [it.is_throttled for it in (older, younger, computing)]

    assert held(10.1, 1_024_000) == held(11.5) == [True, True, False]
    assert [held(12.1), held(12.2)] == [[False, True, False], [False, False, False]]


@pytest.mark.slow_disk
@pytest.mark.skipif("FALLOW_TEST_SLOW_DISK" not in os.environ, reason="needs testbeds/slow-disk (make test-clusters)")
def test_a_bystander_on_a_really_slow_disk():
    script = (
        "import json, slow_disk as it; sizes = it.sizes_up_to_4mb(120);"
        "print(json.dumps([it.measure(sizes[:24], protects=False), it.measure(sizes, protects=True)]))"
    )
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=Path(__file__).parents[2] / "benchmarks")

    (_, _, worst_unprotected_ms, _), (idle_ms, protected_ms, _, (mb_per_s,)) = json.loads(printed)

    # benchmarks/slow_disk.py holds it to the target. Here it must pass on a busy machine too.
    assert worst_unprotected_ms > 300
    assert protected_ms <= max(100, 3 * idle_ms)
    assert mb_per_s >= 4
