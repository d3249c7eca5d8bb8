"""OAR sites that the test bed cannot be, OAR 3 among them: their replies are written out here."""

import json
import shlex
import subprocess

import pytest

from fallow import InputError
from fallow.api.campaigns.jdl import translated
from fallow.clusters.base import KnownJob, Launch
from fallow.clusters.exchange import Reply, Run
from fallow.clusters.oar.replies import fate_of
from fallow.clusters.oar.scheduler import Oar
from fallow.formats.jdl import Jdl
from fallow.model.cluster import ClusterUnavailable, Fate, JobState
from fallow.model.harvest import BundleRequest
from fallow.model.settings import ClusterSettings
from fallow.model.settings import Site as SiteRules
from fallow.store import clusters
from fallow.store.home import Home

TAG = "fallow-0123abcd-00ff"
NOW = 1_800_000_000  # 09:00 on the cluster's clock, which is an hour ahead of UTC


def resources(*nodes, key="resource_id"):
    """Four for each node, which is given by its own properties."""
    return [
        {key: 4 * n + c + 1, "network_address": f"n{n + 1}", "cpuset": str(c), "cpu": 2 * n + c // 2}
        | {"state": "Alive", "type": "default", "besteffort": "YES", "drain": "NO", "available_upto": 2**31 - 1}
        | {name: value[c] if isinstance(value, list) else value for name, value in node.items()}
        for n, node in enumerate(nodes)
        for c in range(4)
    ]


def keyed(records, key):
    return json.dumps({str(record[key]): record for record in records}, indent=3) if records else ""


def job(number, state="Running", held=(), **fields):
    record = {"Job_Id": number, "state": state, "owner": "ann", "name": None, "queue": "default", "types": []}
    return record | {"assigned_resources": list(held), "startTime": NOW - 100 if held else 0, "message": ""} | fields


def bundle(number, state="Running", held=(), **fields):
    return job(number, state, held, owner="me", name=TAG, queue="besteffort", **fields)


class Site:
    """Answers each command with the reply whose key is the longest that it starts with."""

    def __init__(self, nodes=({},), jobs=(), replies=()):
        self.replies = {
            "date": "2027-01-15T09:00:00+0100\n",
            "id": "me\n",
            "oarnodes": keyed(resources(*nodes), "resource_id"),
            "oarstat": keyed(jobs, "Job_Id"),
            "oarsub": "[ADMISSION RULE] Set default walltime to 7200.\nOAR_JOB_ID=42\n",
        } | dict(replies)
        self.batches = []

    def perform(self, operations):
        self.batches.append([it.arguments for it in operations if isinstance(it, Run)])
        return [self._answer(" ".join(it.arguments)) if isinstance(it, Run) else Reply() for it in operations]

    def _answer(self, command):
        reply = self.replies.get(max((key for key in self.replies if command.startswith(key)), key=len, default=""), "")
        return reply if isinstance(reply, Reply) else Reply(reply.encode(), exit_code=0)


def oar(site, options="", **settings):
    scheduler = Oar(ClusterSettings(name="old", kind="oar", options=tuple(shlex.split(options)), **settings), site)
    scheduler.reads_gantt = True
    return scheduler


def launch(tag=TAG, **request):
    return Launch(tag, BundleRequest(**{"cores": 2, "time_s": 600, **request}), "/scratch", {})


def asked(scheduler, **request):
    scheduler.start(launch(**request))
    return scheduler.exchange.batches[-1][0]


def test_only_cores_that_are_alive_and_free_are_idle():
    nodes = [
        {},
        {"drain": "YES"},
        {"state": "Suspected"},
        {"state": "Absent"},
        {"state": "Absent", "available_upto": 0},
        {"state": "Absent", "available_upto": NOW - 1},
        {"besteffort": "NO"},
        {"type": "disk"},
    ]
    site = Site(nodes, [job(1, held=[1]), job(2, "Finishing", held=["2"])])
    assert [(it.idle_cores, it.is_asleep) for it in oar(site).poll([]).nodes] == [
        (2, False),
        *[(0, False)] * 2,
        (0, True),
        *[(0, False)] * 2,
    ]
    assert [it.idle_cores for it in oar(site, wake_nodes=True).poll([]).nodes] == [2, 0, 0, 4, 0, 0]


def test_holes_end_at_planned_jobs_and_the_chart_counts_from_the_clusters_clock():
    def planned(number, in_s, ids):
        fields = {"job_id": number, "state": "Waiting", "user": "bob", "queue_name": "default", "walltime": 7200}
        return fields | {"start_time": NOW + in_s, "resource_id": ids}

    chart = {"jobs": {"2": planned(2, 1000, [2, 3, 4]), "3": planned(3, 200, [5, 9, 10, 11, 12])}, "resources": []}
    jobs = [job(1, held=[1], message="R=1,W=1:0:0,J=B"), job(2, "Waiting"), job(3, "Waiting"), bundle(4, "Waiting")]
    site = Site([{}, {}, {}, {"available_upto": NOW + 600}], jobs, {"oarstat -J --gantt": json.dumps(chart)})
    view = oar(site).poll([])
    assert [(it.idle_cores, it.free_for_s) for it in view.nodes] == [(3, 870), (3, None), (4, 0), (4, 470)]
    assert [(it.cores, it.is_running, it.start_s, it.limit_s, it.nodes) for it in view.normal_jobs] == [
        (1, True, -100, 3600, ("n1",)),
        (3, False, 1000, 7200, ("n1",)),
        (5, False, 200, 7200, ("n2", "n3")),
    ]
    assert site.batches[1][0][-1].startswith("2027-01-15 09:00:00,")
    site.replies["oarstat -J --gantt"] = ""
    assert oar(site).poll([]).normal_jobs is None


@pytest.mark.parametrize(
    "kinds, fate",
    [
        ([], Fate.EXITED),
        (["WORKING_DIRECTORY"], Fate.EXITED),
        (["FRAG_JOB_REQUEST", "SEND_KILL_JOB"], Fate.CANCELLED),
        (["FRAG_JOB_REQUEST", "BESTEFFORT_KILL"], Fate.PREEMPTED),
        (["SWITCH_INTO_TERMINATE_STATE", "CHECKPOINT metasched"], Fate.PREEMPTED),
        (["CHECKPOINT sarko"], Fate.TIME_LIMIT),
        (["FRAG_JOB_REQUEST", "WALLTIME"], Fate.TIME_LIMIT),
        (["PING_CHECKER_NODE_SUSPECTED"], Fate.NODE_FAILED),
    ],
)
def test_events_tell_why_a_job_ended(kinds, fate):
    assert fate_of({"type": kind.split()[0], "description": f"User oar ({kind})"} for kind in kinds) is fate


def test_a_job_that_ended_is_found_by_its_tag_once_and_another_users_namesake_is_not_ours():
    ended = keyed([bundle(7, "Terminated", events=[{"type": "CHECKPOINT"}], exit_code=0)], "Job_Id")
    site = Site(jobs=[job(8, held=[1], name=TAG, queue="besteffort")], replies={"oarstat -J -f --sql": ended})
    scheduler = oar(site)
    for _ in range(2):
        (found,) = scheduler.poll([KnownJob(TAG, None)]).jobs
        assert (found.id, found.state, found.fate) == ("7", JobState.ENDED, Fate.PREEMPTED)
    assert len(site.batches) == 3


@pytest.mark.parametrize(
    "command, reply",
    [
        ("oarstat", Reply(exit_code=25, stderr="DB connection error, exiting.")),
        ("oarstat", Reply(error="oarstat gave no answer in 60s")),
        ("oarstat", '{\n   "1" : {\n      "state" : "Runn'),
        ("oarstat", '{"1": {"name": "no id"}}'),
        ("oarstat", '{"1": "Running"}'),
        ("oarnodes", ""),
    ],
)
def test_a_doubtful_answer_means_unknown(command, reply):
    with pytest.raises(ClusterUnavailable):
        oar(Site(replies={command: reply})).poll([])


def test_oar_3_names_its_fields_otherwise_and_tells_resources_and_events_apart():
    def record(number, state, **fields):
        return {"id": number, "state": state, "user": "ann", "name": None, "queue_name": "default"} | fields

    listed = [
        record(1, "Running", start_time=NOW - 5, message="R=2,W=600,J=P,Q=default"),
        record(2, "Waiting", start_time=0, message="R=4,W=7200,J=P,Q=default"),
        record(3, "Running", user="me", name=TAG, queue_name="besteffort"),
    ]
    held = {"1": [{"id": 1}, {"id": 2}], "3": [{"network_address": "n2", "cpuset": "3"}]}
    replies = {
        "oarnodes": json.dumps(resources({}, {}, key="id")),
        "oarstat -J -f": keyed(listed, "id"),
        "oarstat -J -p": json.dumps(held),
        "oarstat -J -f -j": keyed([record(4, "Error", user="me", name=f"{TAG}0", queue_name="besteffort")], "id"),
        "oarstat -J -e": json.dumps({"4": [{"type": "BESTEFFORT_KILL", "date": "2027-01-15 08:59:00"}]}),
    }
    site = Site(replies=replies)
    view = oar(site).poll([KnownJob(TAG, "3"), KnownJob(f"{TAG}0", "4")])
    assert [it.idle_cores for it in view.nodes] == [2, 3]
    assert [(it.id, it.state, it.fate, it.node) for it in view.jobs] == [
        ("3", JobState.RUNNING, None, "n2"),
        ("4", JobState.ENDED, Fate.PREEMPTED, None),
    ]
    assert [(it.cores, it.start_s, it.limit_s) for it in view.normal_jobs] == [(2, -5, 600), (4, None, 7200)]


@pytest.mark.parametrize(
    "reply, job_id, error, is_refused",
    [
        (Reply(b"OAR_JOB_ID=7\n", exit_code=9, stderr="Job is killed"), "7", "server does not answer", False),
        (Reply(b"OAR_JOB_ID=-5\n", exit_code=8, stderr="There are not enough resources"), None, "not enough", True),
        (Reply(b"OAR_JOB_ID=\n", exit_code=8), None, "OAR_JOB_ID=", True),
        (Reply(exit_code=248, stderr="ERROR : The queue no does not exist"), None, "queue no", True),
        (Reply(error="oarsub gave no answer in 60s"), None, "no answer", False),
    ],
)
def test_after_trouble_with_one_submission_the_rest_are_held_back(reply, job_id, error, is_refused):
    site = Site(replies={"oarsub": reply})
    first, second = oar(site).submit([launch(), launch(f"{TAG}0")])
    assert (first.job_id, first.is_refused, second.is_refused) == (job_id, is_refused, True) and error in first.error
    assert sum(command[0] == "oarsub" for batch in site.batches for command in batch) == 1


def test_any_number_of_bundles_takes_three_batches():
    site = Site()
    scheduler = oar(site)
    scheduler.poll([])
    assert {it.job_id for it in scheduler.submit([launch(f"{TAG}{n}") for n in range(20)])} == {"42"}
    assert list(map(len, site.batches[1:])) == [0, 1, 19]


def test_the_users_options_are_merged_with_fallows():
    site = Site(replies={"oarnodes -J --sql": keyed(resources({}), "resource_id")})
    options = "-p \"a = 1 OR b = 'x'\" --prop=c -tnight --project p -l core=2,walltime=0:8 --notify mail:me"
    assert asked(oar(site, options), cores=4, node="n1", avoid=("it's",))[2:-4] == [
        *("--type=besteffort", "--type=night", "--project=p", "--notify", "mail:me"),
        "--resource=/network_address=1/core=4,walltime=0:08:00",
        "--property=(a = 1 OR b = 'x') AND (c) AND network_address IN ('n1') AND network_address NOT IN ('it''s')"
        " AND state = 'Alive'",
        "--checkpoint=10",
    ]


def test_only_insisting_makes_a_job_that_is_not_best_effort():
    assert "--type=besteffort" in asked(oar(Site(), "-q default"))
    assert "--type=besteffort" in asked(oar(Site(), allow_non_preemptible=True))
    assert "--type=besteffort" not in asked(oar(Site(), "-q default", allow_non_preemptible=True))


def test_notice_covers_the_longest_checkpoint_and_is_added_to_the_walltime():
    scheduler = oar(Site())
    scheduler.saving_s = 57
    assert {"--checkpoint=60", "--resource=/network_address=1/resource_id=2,walltime=0:11:30"} < set(asked(scheduler))


@pytest.mark.parametrize(
    "wanted, task_cores, packs",
    [
        ("core=2", 2, True),
        ("/nodes=1/core=3", 3, True),
        ("cpu=1", 2, False),
        ("nodes=2", 4, False),
        ("core=9", 4, False),
    ],
)
def test_resources_are_what_one_task_needs(wanted, task_cores, packs):
    scheduler = oar(Site([{}, {}]), f"-l {wanted}")
    rules = scheduler.poll([]).rules
    assert (rules.task_cores, rules.packs_tasks) == (task_cores, packs)
    assert packs or f"--resource={wanted},walltime=0:10:40" in asked(scheduler, node="n1")


def test_memory_and_gpus_come_with_cores():
    scheduler = oar(Site([{"memnode": 4096, "gpu": [1, 1, 2, 2]}, {"mem": 192, "gpu": None}], [job(1, held=[1])]))
    first, second = scheduler.poll([]).nodes
    assert (first.free_memory_bytes, first.gpus, first.idle_gpus) == (3 << 30, 2, 1)
    assert (second.memory_bytes, second.gpus) == (None, 0)
    assert "resource_id=3," in " ".join(asked(scheduler, cores=1, memory_bytes=2500 << 20, node="n1"))
    assert "/gpu=2," in " ".join(asked(scheduler, cores=3, gpus=1))


@pytest.mark.parametrize(
    "options",
    ["-t idempotent", "-t deploy", "-n x", "--na=x", "--array 3", "-I", "-l 'core=1; x'", "-l walltime=0", "-p", "x"],
)
def test_options_that_would_break_a_bundle_are_refused(options):
    with pytest.raises(InputError):
        oar(Site(), options)


def test_a_refusal_of_oar_2_6_is_told_without_perls_warnings():
    warning = "Possible precedence problem between ! and pattern match (m//) at /usr/share/perl5/OAR/IO.pm line 1963.\n"
    words = "# There are not enough resources for your request\n# Error: please verify your job submission syntax.\n"
    submission = oar(Site(replies={"oarsub": Reply(exit_code=8, stderr=3 * warning + words)})).start(launch())
    assert (submission.error, submission.is_refused) == ("# There are not enough resources for your request", True)


def test_a_request_for_what_the_site_does_not_have_is_refused():
    with pytest.raises(InputError, match="no property 'licence'"):
        oar(Site(), "-l nodes=1/licence=1").discover()
    oar(Site(), "-l nodes=1/cpu=1/resource_id=1").discover()


@pytest.mark.parametrize(("key", "value"), [("resources", "nodes=1/licence=1"), ("properties", "rack = 9")])
def test_what_the_site_refuses_of_a_jdl_is_named_by_its_line(home, monkeypatch, key, value):
    site = Site(replies={"oarnodes -J --sql": "{}"})
    monkeypatch.setattr("fallow.api.campaigns.jdl.open_scheduler", lambda settings: Oar(settings, site))
    Home.find().prepare()
    clusters.write(Home.find(), "old", {"kind": "oar"})
    text = json.dumps({"name": "n", "nb_jobs": 1, "exec_file": "true", "clusters": {"old": {key: value}}}, indent=1)

    with pytest.raises(InputError, match=f"^j:7: {key}: "):
        translated(Home.find(), {"jdl": Jdl(text, "j", "/", print)}, SiteRules(), print).__enter__()


@pytest.mark.parametrize(
    ("wanted", "cores", "is_left_to_oar"),
    [("core=1", 1, False), ("nodes=1/core=3", 3, False), ("core=6", 4, True), ("nodes=1", 4, True), ("cpu=1", 2, True)],
)
def test_a_jdls_tasks_get_the_cores_that_their_resources_come_to(home, monkeypatch, wanted, cores, is_left_to_oar):
    monkeypatch.setattr("fallow.api.campaigns.jdl.open_scheduler", lambda settings: Oar(settings, Site()))
    Home.find().prepare()
    clusters.write(Home.find(), "old", {"kind": "oar"})
    keys = {"name": "n", "nb_jobs": 1, "exec_file": "true", "clusters": {"old": {"resources": wanted}}}

    with translated(Home.find(), {"jdl": Jdl(json.dumps(keys), "j", "/", print)}, SiteRules(), print) as given:
        own = given["on"]["old"]

    assert (own["cores"], own.get("options")) == (cores, (f"--resource={wanted}",) if is_left_to_oar else None)


@pytest.mark.parametrize(
    ("devices", "visible"),
    [(("3", "1", "3"), "1,3"), (("/dev/nvidia3", "/dev/nvidiactl,/dev/nvidia1"), "1,3"), (("/dev/dri/card1", ""), "")],
)
def test_a_bundle_finds_its_gpus_by_number_or_by_device_file(tmp_path, devices, visible):
    (tmp_path / "resources").write_text("".join(f" gpu = '9' , gpudevice = '{it}' , cpuset = '7'\n" for it in devices))
    for name, text in (("python", 'printf %s "$CUDA_VISIBLE_DEVICES"'), ("nvidia-smi", "seq -f 'GPU %g' 4")):
        (tmp_path / name).write_text(f"#!/bin/sh\n{text}\n")
        (tmp_path / name).chmod(0o700)
    bundle = Launch(TAG, BundleRequest(cores=2, time_s=600, gpus=2), str(tmp_path), {})
    (tmp_path / "bundles" / TAG).mkdir(parents=True)
    script = oar(Site([{"gpu": [1, 1, 2, 2]}]), python=str(tmp_path / "python")).job_script(bundle)
    environment = {"PATH": f"{tmp_path}:/usr/bin:/bin", "OAR_RESOURCE_PROPERTIES_FILE": str(tmp_path / "resources")}
    subprocess.run(["/bin/sh", "-c", script], env=environment, check=True)
    assert (tmp_path / "bundles" / TAG / "log").read_text() == visible
