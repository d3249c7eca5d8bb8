"""Each kind of sensor for real, and each way to fail."""

import contextlib
import http.server
import json
import os
import signal
import threading
from types import SimpleNamespace

import msgspec
import psutil
import pytest

from fallow.engine.state import ClusterState
from fallow.live.sensors import sensor as sensing
from fallow.live.sensors.baseline import Baseline
from fallow.live.sensors.watch import ServerWatch
from fallow.model.errors import InputError
from fallow.model.sensor import SensorChoice, reference_of, split_sensor
from fallow.model.settings import ClusterSettings, as_sensor
from support.waiting import until


@pytest.fixture
def start():
    sensors = []

    def start(text, reference=3.0):
        kind, target = split_sensor(text)
        sensors.append(sensing.Sensor(SensorChoice(kind=kind, target=target, reference=reference, cycle_s=0.2)))
        sensors[-1].wait_for_first(60)
        return sensors[-1]

    yield start
    for sensor in sensors:
        sensor.close()


def read(sensor):
    return sensor.reading({}, 0.0, is_in_use=False)


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(sensing, "_LEAST_PATIENCE_S", 1.0)


def test_a_command_gives_its_number(start):
    assert read(start("command:echo ' 2.5'")).load == 2.5


@pytest.mark.parametrize(
    ("command", "trouble"),
    [
        ("echo fine", "'fine', which is not a load"),
        ("echo nan", "not a load"),
        ("echo -1", "not a load"),
        ("echo 0; echo 7", "not a load"),
        ("true", "it gave nothing"),
        ("echo 0; echo broken >&2; exit 1", "broken"),
        ("yes 0", "far more than a number"),
        ("echo 0; sleep 600", "no answer"),
    ],
)
def test_a_bad_command_never_reads_as_no_load(start, impatient, command, trouble):
    sensor = start(f"command:{command}")

    until(lambda: trouble in read(sensor).trouble)
    assert read(sensor).load is None


def test_a_sensor_that_works_again_is_read_again(start, tmp_path):
    sensor = start(f"command:cat {tmp_path}/load")
    assert "No such file" in read(sensor).trouble

    (tmp_path / "load").write_text("4\n")

    until(lambda: read(sensor).load == 4)


def test_a_hung_command_is_gone_once_the_sensor_is_closed(tmp_path):
    sensor = sensing.Sensor(SensorChoice(kind="command", target=f"echo $$ >{tmp_path}/pid; sleep 600", reference=3))
    until(lambda: (tmp_path / "pid").exists() and (tmp_path / "pid").read_text())

    sensor.close()

    assert not psutil.pid_exists(int((tmp_path / "pid").read_text()))


@pytest.mark.parametrize(("load", "is_in_use", "good_ticks"), [(0.37, True, 11), (0.37, False, 20), (2.0, True, 20)])
def test_a_fraction_that_never_moves_under_our_traffic_is_stale_across_ticks(monkeypatch, load, is_in_use, good_ticks):
    monkeypatch.setattr("fallow.live.sensors.watch._FIRST_READING_S", 60.0)
    saved, loads = ClusterState(name="big"), []
    settings = ClusterSettings(name="big", kind="slurm", sensor=f"command:echo {load}", sensor_reference=3)
    for minute in range(20):
        cluster = SimpleNamespace(
            state=msgspec.json.decode(msgspec.json.encode(saved), type=ClusterState),
            manner=SimpleNamespace(cycle_s=30.0, is_driver_away=True),
            moved_bytes=int(is_in_use),
            watch_traffic=lambda is_on: None,
        )
        with contextlib.closing(ServerWatch(cluster)) as watch:
            watch.choose(settings, [SimpleNamespace(protect=None)])
            watch.wait_for_first()
            loads.append(watch.reading(60.0 * minute).load)
        saved = cluster.state

    assert loads == [load] * good_ticks + [None] * (20 - good_ticks)


def test_the_load_average_is_linuxs(start):
    reading = read(start("loadavg"))

    assert reading.load == pytest.approx(os.getloadavg()[0], rel=0.5, abs=1)
    assert (reading.counts_threads, reading.lag_s) == (True, 60)


def test_pressure_is_a_percentage_or_says_that_the_kernel_has_none(start):
    reading = read(start("pressure"))

    assert 0 <= reading.load <= 100 if os.path.exists("/proc/pressure/io") else "/proc/pressure/io" in reading.trouble


def test_the_probe_times_writes_leaves_no_file_and_shows_when_it_hangs(start, impatient, tmp_path):
    sensor = start(f"latency:{tmp_path}")
    until(lambda: read(sensor).load is not None)
    assert read(sensor).reference >= 10
    assert not list(tmp_path.iterdir())
    (probe,) = (it for it in psutil.Process().children() if it.status() != "zombie" and str(tmp_path) in it.cmdline())

    probe.send_signal(signal.SIGSTOP)

    until(lambda: "no answer" in read(sensor).trouble)
    until(lambda: read(sensor).load is not None)


def test_the_probe_names_a_folder_that_is_gone(start, tmp_path):
    assert read(start(f"latency:{tmp_path}/gone")).trouble.endswith("/gone: No such file or directory")


def test_one_long_stall_counts_for_all_the_time_that_it_took():
    assert sensing.felt_latency_s([0.001] * 29 + [0.02], 0.1) == 0.001
    assert sensing.felt_latency_s([0.001] * 29 + [1.05], 0.1) == pytest.approx(0.65)


def test_the_baseline_is_the_best_ten_minutes_and_our_traffic_cannot_raise_it():
    baseline, memory = Baseline(1.0), {}

    def after(latency_ms, from_s, *, is_in_use):
        return [baseline.follow(memory, latency_ms, from_s + it, is_in_use=is_in_use) for it in range(100)][-1]

    assert after(8, 0, is_in_use=False) == 8
    assert after(30, 600, is_in_use=False) == 8
    assert {after(15, 600 * span, is_in_use=True) for span in range(2, 200)} == {8}
    assert after(900, 3 * 86400, is_in_use=False) == 50


@pytest.mark.parametrize("is_tick", [False, True])
def test_a_busy_start_is_forgotten_however_rare_the_readings(is_tick):
    baseline, memory = Baseline(120.0), {}
    for time_s in range(0, 1200, 120):
        latency_ms = 40 if time_s < 600 else 8
        rest_ms = (Baseline(None) if is_tick else baseline).follow(memory, latency_ms, time_s, is_in_use=False)

    assert rest_ms == 8


PAGES = {
    "/cut": "node_load1 1",
    "/metrics": '# node_load1 7\nnode_load15 9\nnode_load1 1.25\nio{dev="a",x="}"} 3 170\nio{dev="b"} 5\nbad NaN\n',
    "/query?query=up": json.dumps({"data": {"resultType": "vector", "result": [{"value": [1, "0.5"]}]}}),
    "/query?query=gone": json.dumps({"data": {"resultType": "vector", "result": []}}),
    "/query?query=html": "<html>",
}


@pytest.fixture(scope="module")
def exporter():
    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200 if self.path in PAGES else 404)
            if self.path == "/cut":
                self.send_header("Content-Length", "20")
            self.end_headers()
            self.wfile.write(PAGES.get(self.path, "").encode())

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("/metrics#node_load1", 1.25),
        ('/metrics#io{dev="a"}', 3),
        ("/metrics#io", 5),
        ("/query?query=up", 0.5),
        ("/metrics#bad", "not a load"),
        ("/metrics#absent", "the page has no absent"),
        ("/query?query=gone", "matches no series"),
        ("/query?query=html", "not the result"),
        ("/cut#node_load1", "cut short"),
        ("/nowhere#io", "Not Found"),
    ],
)
def test_prometheus(start, exporter, monkeypatch, path, expected):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    reading = read(start(f"prometheus:{exporter}{path}"))

    assert expected in reading.trouble if isinstance(expected, str) else reading.load == expected


@pytest.mark.parametrize(
    ("text", "reference", "message"),
    [
        ("lodavg", 3, "loadavg"),
        ("command:", 3, "write command:COMMAND"),
        ("latency:scratch", None, "not a full path"),
        ("latency:/scratch", 1, "above 1"),
        ("prometheus:nfs1", 3, "names no metric"),
        ("prometheus:http://nfs1:port/metrics#io", 3, "names no metric"),
        ("prometheus:http://me:secret@nfs1/metrics#io", 3, "cannot log in"),
        ('prometheus:http://nfs1/metrics#io{dev!="a"}', 3, "does not select"),
        ("prometheus:http://nfs1/metrics#io{dev=a}", 3, "does not select"),
        ("loadavg:nfs1 -p 22", 3, "not a host"),
        ("loadavg", None, "needs a reference"),
    ],
)
def test_a_bad_setting_is_refused(text, reference, message):
    with pytest.raises(InputError, match=message):
        reference_of(as_sensor(text), reference)
