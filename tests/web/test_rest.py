"""The REST API and the metrics, on a real server."""

import dataclasses

import pytest
from prometheus_client.parser import text_string_to_metric_families

from fallow import CampaignOptions
from fallow.web.bodies import Submission
from support.user import GATED, until


def ids(server, **query):
    """Through all pages."""
    found, after = [], 0
    while after is not None:
        page = server.get("/api/campaigns/c/tasks", **{"limit": 130, "after": after, **query})
        found, after = found + [task["id"] for task in page["items"]], page["next_after"]
    return found


def test_the_list_of_campaigns_is_that_of_the_command_line(finished):
    assert finished.get("/api/campaigns") == finished.user.json("status")
    assert finished.get("/api/campaigns/c")["tasks"]["failed"] == 3


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ({}, list(range(1, 302))),
        ({"state": "failed", "limit": 2}, [7, 107, 207]),
        ({"state": "done"}, [n for n in range(1, 302) if n % 100 != 7]),
        ({"state": "waiting"}, []),
        ({"search": "W29", "limit": 4}, [29, *range(290, 300)]),
        ({"search": "word=w29"}, [29]),
        ({"search": "code=3 w1"}, [107]),
        ({"search": "w2", "state": "failed"}, [207]),
        ({"search": '<b>é "x"'}, [301]),
        ({"search": "rows"}, []),
        ({"search": "#200"}, [200]),
        ({"search": "#200", "state": "failed"}, []),
        ({"search": "#302"}, []),
    ],
)
def test_tasks_are_filtered_searched_and_paged(finished, query, expected):
    assert ids(finished, **query) == expected


def test_a_task_comes_with_its_parameters_and_logs(finished):
    task = finished.get("/api/campaigns/c/tasks/107")

    assert (task["parameters"], task["exit_code"], task["attempts"]) == ({"word": "w107", "code": "3"}, 3, 1)
    assert task["command"].startswith("echo w107;")
    assert finished.owner.get("/api/campaigns/c/tasks/107/stderr").text == "no luck with w107\n"


@pytest.mark.parametrize(
    ("request_line", "status", "words"),
    [
        ("GET /api/campaigns/cc", 404, "did you mean 'c'"),
        ("GET /api/campaigns/c/tasks/302", 404, "from 1 to 301"),
        ("GET /api/campaigns/c/tasks?state=lost", 400, "query.state"),
        ("GET /api/clusters/big/timeline", 404, "unknown cluster"),
        ("POST /api/campaigns/d/pause", 404, "unknown campaign"),
        ("PATCH /api/campaigns/c", 400, "body"),
    ],
)
def test_bad_requests_are_explained(finished, request_line, status, words):
    reply = finished.owner.request(*request_line.split())

    assert reply.status_code == reply.json()["status"] == status
    assert words in reply.json()["message"]


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/api/campaigns", r'{"command": "echo {}", "values": ["\ud800"]}'),
        ("/cigri/campaigns", r'{"name": "j", "params": ["\ud800"], "clusters": {"local": {"exec_file": "echo"}}}'),
        *((path, '{"a":' * 100_000) for path in ("/api/campaigns", "/cigri/campaigns")),
        ("/api/campaigns", '{"command": "echo {}", "range": "1-1000000000000"}'),
    ],
    ids=lambda value: value[:30],
)
def test_half_a_character_and_what_is_past_a_limit_are_refused(finished, path, body):
    assert finished.owner.post(path, content=body, headers={"Content-Type": "application/json"}).status_code == 400


def test_metrics_give_the_counts_and_the_core_time(finished):
    families = text_string_to_metric_families(finished.watcher.get("/metrics").text)
    values = {(it.name, *it.labels.values()): it.value for family in families for it in family.samples}

    assert values["fallow_campaign_tasks", "c", "done"] == 298
    assert values["fallow_campaign_state", "c", "failed"] == values["fallow_campaign_open_events", "c"] == 1
    assert ("fallow_campaign_time_left_seconds", "c") not in values
    on_cluster = sum(values["fallow_cluster_core_seconds_total", "local", it] for it in ("useful", "failed", "wasted"))
    assert on_cluster == pytest.approx(values["fallow_campaign_core_seconds_total", "c"], abs=0.01)
    assert on_cluster > 0


def test_simulations_are_listed_compared_and_drawn(finished):
    names = [it["name"] for it in finished.get("/api/simulations")["items"]]
    comparison = finished.get("/api/simulations/comparison", name=names)

    assert names == ["runs/auto", "runs/fill"]
    assert ["harvest.controller", "auto", "fill"] in comparison["figures"]
    assert finished.owner.get("/api/simulations/plots/harvest", params={"name": names}).content[1:4] == b"PNG"


def test_a_body_takes_every_option_but_those_that_the_manual_names():
    of_files = {"params", "table", "encoding", "decimal_comma", "jdl", "input", "size_of"}
    options = {field.name for field in dataclasses.fields(CampaignOptions)}

    assert options - Submission.model_fields.keys() == {"driver", "on", *of_files}


def test_a_program_protects_the_file_server_and_names_no_file_to_be_read(server):
    (server.user.folder / "export A=set").write_text("export A=read")
    body = {"command": "echo {x}{y} $A", "name": "c", "product": {"x": [1, 2], "y": ["a"]}, "protect": "."}

    assert server.owner.post("/api/campaigns", json=body | {"controller": "own.py:Own"}).status_code == 400
    assert server.owner.post("/api/campaigns", json=body | {"setup": "export A=set"}).status_code == 201
    until(lambda: server.get("/api/campaigns/c")["state"] == "done")
    assert server.owner.get("/api/campaigns/c/tasks/2/stdout").text == "2a set\n"
    assert server.get("/api/campaigns/c/details")["protect"] == str(server.user.folder)
    assert server.get("/api/clusters/local/timeline")[-1]["load_reference"] >= 10


def test_a_program_submits_and_steers_a_campaign(server):
    def post(action):
        return server.owner.post(f"/api/campaigns/c/{action}").json()

    body = {"command": f"{GATED}; seq 5000; test -e mended", "name": "c", "values": [1, 2, 3], "slots": 1}
    assert server.owner.post("/api/campaigns", json=body).status_code == 201
    until(lambda: ids(server, state="running") == [1])

    assert post("pause")["state"] == "paused"
    assert server.owner.patch("/api/campaigns/c", json={"priority": 5}).json()["state"] == "paused"
    assert server.get("/api/campaigns/c/details")["priority"] == 5
    assert server.owner.delete("/api/campaigns/c").status_code == 400
    assert post("cancel")["state"] == "cancelled"
    until(lambda: ids(server, state="cancelled") == [1, 2, 3])

    server.user.let_go()
    post("resume")
    until(lambda: server.get("/api/campaigns/c")["state"] == "failed")
    (event,) = server.get("/api/events")
    server.owner.delete(f"/api/campaigns/c/events/{event['id']}")
    assert (event["message"], server.get("/api/events")) == ("3 tasks failed: exit code 1", [])
    post("retry")
    until(lambda: server.get("/api/events") == [event])

    (server.user.folder / "mended").touch()
    post("retry")
    until(lambda: server.get("/api/campaigns/c")["state"] == "done")
    assert server.owner.get("/api/campaigns/c/tasks/3/stdout?tail=10").text == "4999\n5000\n"
    assert server.get("/api/campaigns/c/decisions")[0]["last"]["reason"]
    assert server.get("/api/clusters/local/timeline")[-1]["failed_core_s"] > 0
    assert server.owner.delete("/api/campaigns/c").status_code == 204
    assert server.get("/api/campaigns") == []
