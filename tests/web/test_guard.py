"""Who gets in, and what they can reach."""

import os
import pty
import re
import signal
import stat
import subprocess

import psutil
import pytest

from support.serving import Server
from support.user import FALLOW, until


def routes(server):
    """All that the description names, and the rest."""
    described = server.get("/openapi.json")["paths"]
    found = [(method, re.sub("{.*?}", "1", path)) for path, methods in described.items() for method in methods]
    return [*found, *(("get", path) for path in ("/", "/static/main.js", "/openapi.json", "/nowhere"))]


def test_every_route_needs_a_token(finished):
    wrong = finished.client(finished.token[:-1])
    assert ("get", "/metrics") in routes(finished)
    for method, path in routes(finished):
        assert finished.stranger.request(method, path).status_code == 401, path
        assert wrong.request(method, path).status_code == 401, path


def test_the_read_only_token_reads_all_but_the_environment_and_changes_nothing(finished):
    for method, path in routes(finished):
        reply = finished.watcher.request(method, path.replace("/api/campaigns/1", "/api/campaigns/c"))
        assert (reply.status_code == 403) == (method != "get"), path
        assert "hush-hush" not in reply.text
        assert finished.token not in reply.text
    key = finished.watcher.get("/api/session").json()["key"]
    assert finished.client(key).post("/api/campaigns/c/retry").status_code == 403


def test_a_browsers_cookie_opens_only_the_dashboards_files(finished):
    browser = finished.client(None)
    browser.get("/api/session", headers=finished.owner.headers)

    statuses = [browser.get(path).status_code for path in ("/", "/static/main.js", "/api/campaigns", "/metrics")]
    assert statuses == [200, 200, 401, 401]


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "elsewhere.test"}, 403),
        ({"Host": "127.0.0.1.elsewhere.test"}, 403),
        ({"Origin": "http://elsewhere.test"}, 403),
        ({"Origin": "null"}, 403),
        ({"Host": "localhost:9000", "Origin": "http://localhost:9001"}, 403),
        ({"Sec-Fetch-Site": "same-site"}, 403),
        ({"Host": "localhost:9000", "Origin": "http://localhost:9000"}, 200),
    ],
)
def test_other_hosts_and_origins_are_refused_but_a_tunnel_is_not(finished, headers, status):
    assert finished.owner.get("/api/campaigns", headers=headers).status_code == status


def test_nothing_that_a_task_printed_can_become_a_page(finished):
    headers = finished.owner.get("/api/campaigns/c/tasks/301/stdout").headers

    assert headers["content-type"].startswith("text/plain")
    assert headers["x-content-type-options"] == "nosniff"
    assert "default-src 'none'" in headers["content-security-policy"]
    assert "unsafe" not in headers["content-security-policy"]


@pytest.mark.parametrize("is_announced", [True, False])
def test_an_oversized_body_is_refused_with_the_limit(finished, is_announced):
    chunks = [b" " * 1_000_001] * 10
    reply = finished.owner.post("/api/campaigns", content=b"".join(chunks) if is_announced else iter(chunks))

    assert reply.status_code == 413
    assert "10,000,000 bytes" in reply.text


def test_no_name_leads_out_of_its_folder(finished):
    (finished.user.folder / "linked").symlink_to(finished.user.folder / "runs" / "auto")
    for path in (
        "/static/..%2Fkeys.py",
        "/api/campaigns/%2E%2E/details",
        "/api/campaigns/..%2F..%2Ftoken",
        "/api/simulations/comparison?name=../work/runs/auto",
        "/api/simulations/comparison?name=linked",
        f"/api/simulations/comparison?name={finished.user.folder}/runs/auto",
    ):
        assert finished.owner.get(path).status_code == 404, path


def test_an_output_file_that_has_become_a_link_is_not_followed(server):
    user = server.user
    user.fallow("run", "echo out {}", "--range", "1-2", "--stdout", "out/{}.txt", "--name", "c")
    (user.folder / "private").write_text("private")
    (user.folder / "out/2.txt").unlink()
    (user.folder / "out/2.txt").symlink_to(user.folder / "private")

    assert server.watcher.get("/api/campaigns/c/tasks/1/stdout").text == "out 1\n"
    assert server.watcher.get("/api/campaigns/c/tasks/2/stdout").status_code == 409


def test_the_token_stays_private_and_can_be_renewed(server):
    user, process = server.user, psutil.Process(server.process.pid)
    key = server.get("/api/session")["key"]
    server.stranger.get(f"/api/campaigns?token={server.token}")
    listening = {it.laddr.ip for it in process.net_connections() if it.status == psutil.CONN_LISTEN}

    assert listening == {"127.0.0.1"}
    assert user.fallow("token").stdout.decode() == f"{server.token}\n"
    assert {stat.S_IMODE(path.stat().st_mode) for path in user.home.glob("token*")} == {0o600}
    assert server.token not in str((process.cmdline(), process.environ()))

    renewed = user.json("token", "--renew")["token"]
    until(lambda: server.owner.get("/metrics").status_code == 401)
    assert [server.client(it).get("/metrics").status_code for it in (key, renewed)] == [401, 200]
    assert server.token not in server.stop()

    (user.home / "token").chmod(0o644)
    assert "fallow token --renew" in user.fallow("serve", "--port", 0, status=2).said


def test_a_terminal_gets_the_link_and_the_tunnel(local):
    screen, terminal = pty.openpty()
    process = subprocess.Popen(
        [*FALLOW, "serve", "--port", "0"], cwd=local.folder, env=local.env, stdout=terminal, stderr=terminal
    )
    os.close(terminal)
    shown = ""
    while not re.search("ssh.*@", shown):
        shown += os.read(screen, 4096).decode()
    port = re.search(r"127\.0\.0\.1:(\d+)", shown)[1]
    assert "cannot be used" in local.fallow("serve", "--port", port, status=2).said
    process.send_signal(signal.SIGINT)
    assert process.wait() == 130
    os.close(screen)

    assert f"http://127.0.0.1:{port}/#token={(local.home / 'token').read_text().strip()}" in shown
    assert f"ssh -N -L {port}:127.0.0.1:{port} " in shown


def test_a_unix_socket_is_private_needs_the_token_and_is_removed(local):
    server = Server(local, "--socket", "s")
    path = local.folder / "s"

    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    assert [it.get("/api/campaigns").status_code for it in (server.owner, server.stranger)] == [200, 401]
    server.stop()
    assert not path.exists()
