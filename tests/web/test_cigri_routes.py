"""A script that was written for CiGri, given a new address and password."""

import json
import time

from support.user import until

JDL = """{
  // As CiGri reads it: with comments.
  "name": "old habits", "params": ["a 1", "b 2", "c 3"],
  "clusters": {"local": {"exec_file": "sh task", "exec_directory": "FOLDER"}}
}"""
TASK = """
[ $1 != slow ] || sleep 600
echo "out $1"
[ $1 != b -o -e mended ] || { echo "no $1" >&2; exit 4; }
"""


def test_submit_follow_mend_add_and_cancel(server):
    user, script = server.user, server.client(None)
    script.base_url, script.auth = f"{server.url}/cigri", ("anybody", server.token)
    (user.folder / "task").write_text(TASK)

    def get(path):
        return script.get(path).raise_for_status().json()

    def state():
        return get("/campaigns/1")["state"]

    assert server.stranger.get("/cigri/campaigns").headers["www-authenticate"].startswith("Basic")
    assert script.post("/campaigns", content="{").json()["status"] == 400
    created = script.post("/campaigns/", content=JDL.replace("FOLDER", str(user.folder)).encode("utf-16"))
    assert (created.status_code, created.headers["location"]) == (201, "/cigri/campaigns/1")
    until(lambda: state() == "terminated")

    page = get("/campaigns/1/jobs?limit=2")
    rest = server.get(next(link["href"] for link in page["links"] if link["rel"] == "next"))
    assert [it["state"] for it in page["items"] + rest["items"]] == ["terminated", "event", "terminated"]
    (event,) = get("/campaigns/1/events")["items"]
    assert (event["code"], get(f"/events/{event['id']}")) == ("EXIT_ERROR", event)
    job = get(f"/jobs/{event['job_id']}")
    assert (job["return_code"], job["stop_time"]) == (4, event["date_open"])
    assert time.mktime(time.strptime(event["date_open"], "%Y-%m-%d %H:%M:%S")) >= created.json()["submission_time"]
    assert [get(f"/jobs/{event['job_id']}/{it}")["output"] for it in ("stdout", "stderr")] == ["out b\n", "no b\n"]

    (user.folder / "mended").touch()
    assert script.delete("/campaigns/1/events?resubmit").status_code == 202
    until(lambda: get("/campaigns/1")["finished_jobs"] == 3)
    assert script.get("/campaigns/1/events").status_code == 404
    assert get("/campaigns/1/stats")["failures_rate"] == 0
    assert len(get("/campaigns/1/jobs/finished")["items"]) == 3

    assert script.post("/campaigns/1/jobs", json=["slow 4"]).json()["total_jobs"] == 4
    until(lambda: get("/campaigns/1/jobs/4")["state"] == "running")
    script.delete("/campaigns/1?hold")
    assert [it["state"] for it in get("/campaigns")["items"]] == ["paused"]
    renamed = script.put("/campaigns/1", data={"name": "new", "state": "in_treatment"})
    assert (renamed.status_code, renamed.json()["name"], state()) == (202, "new", "in_treatment")
    assert script.delete("/campaigns/1").json()["title"] == "Accepted"
    assert state() == "cancelled"

    assert script.get("/campaigns/1/jdl?pretty").text == json.dumps(get("/campaigns/1/jdl"), indent=2) + "\n"
    assert get("/clusters/1")["settings"]
    assert not server.watcher.get("/cigri/clusters").json()["items"][0]["settings"]
    assert script.get("/campaigns/2").status_code == 404
