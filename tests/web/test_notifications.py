"""The driver tells of a campaign's end, pause and stall, once each, and a target that fails harms nothing."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

import fallow
from fallow.api import notifications
from fallow.live import courier
from fallow.model.errors import InputError
from fallow.model.notification import Notification, Target
from support.bench import Bench, succeeds_in
from support.user import until


@pytest.fixture
def service():
    """A stand-in for a chat service, on loopback. It refuses what is sent to /refuse."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            server.received.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(500 if self.path == "/refuse" else 200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.received, server.address = [], f"json://me:hush-hush@127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def told(bench):
    return [(it.occasion, it.title) for it in bench.driver.lookout.take()]


def test_a_command_and_a_service_hear_of_the_end_whatever_other_targets_do(local, service):
    local.env["NO_PROXY"] = "127.0.0.1"
    heard, log = local.folder / "heard", local.home / "driver" / "log"
    local.fallow("notify", "add", "-", stdin=f"{service.address}/ok\n".encode())
    (local.home / "notify.toml").write_text(
        (local.home / "notify.toml").read_text()
        + f"""
        [[target]]
        command = '{{ echo "$FALLOW_EVENT $FALLOW_STATE $FALLOW_CAMPAIGN"; cat; }} >>{heard}'
        [[target]]
        command = 'until [ -e {local.folder}/go ]; do sleep 0.1; done; echo no mail today >&2; exit 5'
        [[target]]
        address = '{service.address}/refuse'
        [[target]]
        command = 'echo wrong occasion >>{heard}'
        on = ["paused"]
        [[target]]
        command = 'echo wrong campaign >>{heard}'
        campaign = "other"
        """
    )

    # It returns while a target still hangs.
    local.fallow("run", "echo {}", "--range", "1-3", "--name", "$(false); c")
    local.let_go()
    until(lambda: log.read_text().count("the notification") == 4)

    assert local.lines("heard") == ["ended done $(false); c", "3 of 3 tasks are done."]
    assert {(it["title"], it["type"]) for it in service.received} == {("fallow: $(false); c is done", "success")}
    assert "failed: exit code 5: no mail today" in log.read_text()
    assert "json://... failed" in log.read_text()
    assert "hush-hush" not in log.read_text() + local.fallow("notify", "list").stdout.decode()
    trial = local.json("notify", "test", status=1)
    assert [it["ok"] for it in trial] == [True, True, False, False, True, True]


def test_a_broken_file_of_targets_stops_no_campaign(local):
    (local.home / "notify.toml").write_text('[[target]]\ncommand = "true"\n[[target]]\ncomand = "true"\n')

    assert local.json("run", "true", "--range", "1-2")["state"] == "done"
    assert "notify.toml:4: unknown key 'comand'; did you mean 'command'?" in (local.home / "driver/log").read_text()


def test_a_command_that_hangs_is_stopped():
    notification = Notification("test", "", "", fallow.CampaignStatus(name="c", state="done"))

    (trouble,) = courier.deliver(notification, [Target(command="sleep 600")], most_s=0.1)

    assert "0.1s" in trouble


@pytest.mark.parametrize(
    "target", [{}, {"address": "nonsense"}, {"command": "true", "on": ["end"]}, {"command": "a", "address": "b"}]
)
def test_a_bad_target_is_refused(home, target):
    with pytest.raises(InputError):
        notifications.add_target(**target)


def test_a_pause_is_told_once_also_across_drivers_and_the_users_own_is_not(home):
    bench = Bench(home, lambda order, node: (5, "failed" if order.campaign["name"] == "bad" else "done"))
    bench.submit("bad", 500)
    bench.submit("good", 5000)
    bench.run_for(400, 2)
    bench.ask("pause", "good")
    bench.run_for(20, 2)

    assert told(bench) == [("paused", "fallow: bad has paused itself")]
    assert [event.kind for event in fallow.events()] == ["paused", "failures"]
    bench.driver = None
    bench.ask("cancel", "good")
    bench.run_for(30, 2)
    assert told(bench) == [("ended", "fallow: good was cancelled")]


def test_a_stall_is_told_once_and_is_an_event_while_it_lasts(home):
    bench = Bench(home)
    notifications.set_stall_after("10m")
    bench.world.spells["down"] = bench.world.now_s + 2000
    bench.submit("c", 10)

    bench.run_for(500, 10)
    assert told(bench) == []
    bench.run_for(1400, 10)
    assert told(bench) == [("stalled", "fallow: c has stalled")]
    assert [event.kind for event in fallow.events("c")] == ["stalled", "cluster"]
    bench.run_to_the_end(10)
    assert told(bench) == [("ended", "fallow: c is done")]
    assert fallow.events("c") == []


def test_a_closed_notice_stays_closed_while_only_its_numbers_move(home):
    bench = Bench(home, lambda order, node: (5, "preempted"))
    bench.submit("c", 40)
    bench.step()
    while not (notices := fallow.events("c")):
        bench.step(2)
    fallow.close_events("c", notices[0].id)

    assert "cut short" in notices[0].message
    bench.run_for(60, 2)
    assert fallow.events("c") == []
    assert [it.id for it in fallow.events("c", closed_too=True)] == [notices[0].id]


def test_long_tasks_are_no_stall(home):
    bench = Bench(home, succeeds_in(1500))
    notifications.set_stall_after("10m")
    bench.submit("c", 24)

    bench.run_to_the_end(10)

    assert told(bench) == [("ended", "fallow: c is done")]
