"""Slurm sites that the test bed cannot be: their replies are written out here."""

import time

import pytest

from fallow import InputError
from fallow.clusters.base import KnownJob, Launch
from fallow.clusters.exchange import Reply
from fallow.clusters.slurm.options import SbatchOptions
from fallow.clusters.slurm.replies import count_gpus, is_refusal, parse_jobs
from fallow.clusters.slurm.scheduler import Slurm
from fallow.model.cluster import ClusterUnavailable, Fate, JobState, TaggedJob
from fallow.model.harvest import BundleRequest
from fallow.model.settings import ClusterSettings

TAG = "fallow-0123abcd-00ff"
CONFIG = "SelectTypeParameters = CR_CORE_MEMORY\nClusterName = here\n"
QOS_SITE = {
    "config": "PreemptType = preempt/qos\nPreemptMode = GANG,SUSPEND\nPreemptExemptTime = 00:10:00\n"
    "AccountingStorageType = accounting_storage/slurmdbd\n"
    "PriorityType = priority/multifactor\nPriorityWeightFairShare = 9000\n",
    "partition": "PartitionName=cpu AllowQos=ALL Default=YES State=UP Nodes=n[1-9] "
    "TRESBillingWeights=CPU=1.0,Mem=0.25G\n",
    "sacctmgr": "normal|preempt|cluster|00:00:00||1.000000||\npreempt||cluster|00:02:00||0.250000|1-00:00:00|40\n",
}


def node(name, state, idle=8, features="(null)"):
    return f"{name}|{8 - idle}/{idle}/0/8|{state}|8000|1000|gpu:a100:2(S:0)|gpu:a100:1(IDX:0)|2:00:00|up|{features}|\n"


class Site:
    """Answers each command with the first reply whose key is in it."""

    def __init__(self, **replies):
        self.replies = {"sinfo": node("n1", "idle"), "config": CONFIG} | replies
        self.commands = []

    def perform(self, operations):
        self.script = operations[-1].stdin.decode()
        self.commands += [" ".join(operation.arguments) for operation in operations]
        found = [
            next((it for key, it in self.replies.items() if key in command), "")
            for command in self.commands[-len(operations) :]
        ]
        return [it if isinstance(it, Reply) else Reply(it.encode(), exit_code=0) for it in found]


def slurm(site, **settings):
    return Slurm(ClusterSettings(name="big", kind="slurm", **settings), site)


def submit(scheduler, **request):
    return scheduler.start(Launch(TAG, BundleRequest(**{"cores": 2, "time_s": 600, **request}), "/scratch", {}))


def test_idle_does_not_mean_usable():
    states = [
        "idle",
        "mixed+completing",
        "idle+reserved",
        "idle+powered_down",
        "idle+drain",
        "idle+not_responding",
        "idle+newfangled",
    ]
    nodes = slurm(Site(sinfo="".join(node(f"n{n}", state) for n, state in enumerate(states)))).poll([]).nodes
    assert [it.idle_cores for it in nodes] == [8, 8, 0, 0, 0, 0, 0]
    assert [it.name for it in nodes if it.is_asleep] == ["n3"]
    assert (nodes[0].gpus, nodes[0].idle_gpus, nodes[0].free_memory_bytes) == (2, 1, 7000 << 20)


def test_what_is_kept_for_the_system_is_not_asked_for():
    details = {
        "show node": "NodeName=n1 CPUEfctv=7 CPUTot=8 RealMemory=8000 MemSpecLimit=500\n",
        "show partition": "PartitionName=low MaxCPUsPerNode=6 MaxMemPerNode=UNLIMITED\n",
    }
    (found,) = slurm(Site(**details), partition="low").poll([]).nodes
    assert (found.idle_cores, found.memory_bytes, found.free_memory_bytes) == (6, 7500 << 20, 6500 << 20)


def test_the_gantt_chart_leaves_out_bundles_and_is_unknown_where_jobs_are_private():
    rows = (
        f"5|ann|16|RUNNING|{time.time() - 100:.0f}|1:00:00|n[1-2]|(null)|a|b\n6|me|1|RUNNING|1|2:00|n1|(null)|{TAG}\n"
    )
    for config, expected in ((CONFIG, [("ann", 8, 3600, ("n1",))]), ("PrivateData = jobs\n", None)):
        scheduler = slurm(Site(**{"R,PD": rows, "config": config}))
        scheduler.reads_gantt = True
        jobs = scheduler.poll([]).normal_jobs
        assert (jobs and [(it.user, it.cores, it.limit_s, it.nodes) for it in jobs]) == expected


def test_a_planned_node_is_free_until_its_job_is_due_and_not_at_all_if_that_is_hidden():
    site = Site(
        sinfo=node("n1", "idle+planned") + node("n2", "idle+planned"),
        PENDING=f"{time.time() + 660:.0f}|n1\nN/A|(null)\n",
    )
    assert [it.free_for_s for it in slurm(site).poll([]).nodes] == [pytest.approx(600, abs=5), 0]


@pytest.mark.parametrize(
    "word, preempt_time, state, fate",
    [
        ("PENDING", "N/A", JobState.WAITING, None),
        ("INVENTED", "N/A", JobState.RUNNING, None),
        ("R", "N/A", JobState.RUNNING, None),
        ("RUNNING", "1798000000", JobState.RUNNING, Fate.PREEMPTED),
        ("COMPLETED", "1798000000", JobState.ENDED, Fate.PREEMPTED),
        ("CANCELLED+", "None", JobState.ENDED, Fate.CANCELLED),
        ("OUT_OF_MEMORY", "N/A", JobState.ENDED, Fate.OUT_OF_MEMORY),
    ],
)
def test_job_states(word, preempt_time, state, fate):
    (row,) = parse_jobs(
        f"my own job|1|RUNNING|n1|N/A|main|x|None|\n{TAG}|7|{word}|n1|{preempt_time}|p|q|Nodes down, drained|\n"
    )
    assert (row.job.id, row.job.state, row.job.fate) == ("7", state, fate)


@pytest.mark.parametrize(
    "replies",
    [{"squeue": f"{TAG}|7|RUNN"}, {"sinfo": "warning\n"}, {"squeue": Reply(exit_code=1, stderr="error: down")}],
)
def test_a_poll_in_doubt_is_unknown_and_not_empty(replies):
    with pytest.raises(ClusterUnavailable):
        slurm(Site(**replies)).poll([])


def test_a_job_sent_to_another_cluster_is_found_and_cancelled_there():
    site = Site(
        **{"sbatch": "42;other\n", "squeue --clusters=other": f"CLUSTER: other\n{TAG}|42|PENDING||N/A|p|q|Priority|\n"}
    )
    scheduler = slurm(site)
    (job,) = scheduler.poll([KnownJob(TAG, submit(scheduler).job_id)]).jobs
    assert job == TaggedJob(TAG, "42;other", JobState.WAITING, reason="Priority")
    scheduler.cancel([job])
    assert site.commands[-1] == "scancel --clusters=other --quiet 42"


@pytest.mark.parametrize(
    "reply, is_refused",
    [
        (
            Reply(
                exit_code=1,
                stderr="sbatch: error: Batch job submission failed: Socket timed out on send/recv operation",
            ),
            False,
        ),
        (Reply(error="sbatch gave no answer in 30s"), False),
        (Reply(b"hello\n", exit_code=0), False),
        (
            Reply(exit_code=1, stderr="sbatch: error: Batch job submission failed: Job violates accounting/QOS policy"),
            True,
        ),
    ],
)
def test_only_a_clear_refusal_means_that_no_job_exists(reply, is_refused):
    submission = submit(slurm(Site(sbatch=reply)))
    assert submission.error and (submission.job_id, submission.is_refused) == (None, is_refused)


@pytest.mark.parametrize(
    "words, is_refused",
    [
        ("Unable to contact slurm controller (receive failure)", False),
        ("Message receive failure", False),
        ("Protocol authentication error", False),
        ("Connection reset by peer", False),
        ("Connection timed out reading", False),
        ("Header lengths are longer than data received", False),
        ("Cannot unpack credential", False),
        ("Unable to contact slurm controller (connect failure)", True),
        ("Rate limit exceeded, please retry later", True),
        ("MaxJobCount limit reached", True),
        ("Requested time limit is invalid (missing or exceeds some limit)", True),
        ("Unspecified error", True),
    ],
)
def test_an_error_on_the_way_back_from_the_controller_is_no_refusal(words, is_refused):
    assert is_refusal(f"sbatch: error: Batch job submission failed: {words}\n") == is_refused


def test_in_a_federation_jobs_and_queries_keep_to_this_cluster():
    federation = "Federation: fed\nSelf:       here:10.0.0.1:6817 ID:1 FedState:ACTIVE Features:\nSibling:    there:"
    site = Site(federation=federation, sbatch="67108865;here\n")
    scheduler = slurm(site)
    scheduler.poll([])
    assert submit(scheduler).job_id == "67108865"
    firsts = {" ".join(command.split()[:2]) for command in site.commands if not command.startswith("scontrol")}
    assert firsts == {"sinfo --local", "squeue --local", "sbatch --clusters=here"}


@pytest.mark.parametrize("setting", ["OverSubscribe=EXCLUSIVE", "ExclusiveUser=YES", "Exclusive=NODE"])
def test_where_jobs_get_whole_nodes_a_node_in_use_has_nothing_to_give(setting):
    replies = {"sinfo": node("n1", "mixed", idle=7), "show partition": f"PartitionName=low {setting}\n"}
    view = slurm(Site(**replies), partition="low").poll([])
    assert view.rules.whole_nodes and view.nodes[0].idle_cores == 0


def test_a_partitions_memory_for_each_core_goes_before_the_clusters():
    replies = {
        "sinfo": node("n1", "mixed", idle=2),
        "config": CONFIG + "DefMemPerCPU = 900\n",
        "show partition": "PartitionName=low ExclusiveUser=NO OverSubscribe=NO DefMemPerCPU=200 MaxMemPerCPU=500\n",
    }
    view = slurm(Site(**replies), partition="low").poll([])
    assert (view.rules.memory_per_core_bytes, view.rules.whole_nodes) == (200 << 20, False)
    assert (view.nodes[0].memory_bytes, view.nodes[0].free_memory_bytes) == (4000 << 20, 1000 << 20)


def test_the_users_options_are_passed_on_and_heeded():
    site = Site(sinfo=node("n1", "idle", features="avx,ib") + node("n2", "idle", features="ib"), sbatch="1\n")
    scheduler = slurm(site, options=("-C", "avx&ib", "--mem-per-cpu=1G", "-t", "1-2"), qos="low", account="guest")
    assert [it.name for it in scheduler.poll([]).nodes] == ["n1"]
    submit(scheduler, memory_bytes=1 << 30, avoid=("n7",))
    assert site.commands[-1].endswith(" -C avx&ib --mem-per-cpu=1G -t 1-2")
    assert site.script.splitlines()[1] == "#SBATCH --exclude=n2,n7"
    assert "--qos=low --account=guest" in site.commands[-1] and "--mem=" not in site.commands[-1]
    assert scheduler.options.time_s == 26 * 3600
    with pytest.raises(InputError, match="by their names"):
        SbatchOptions(["-Jmine"])


def test_a_site_that_preempts_by_qos_is_discovered_with_its_limits():
    found = slurm(Site(**QOS_SITE)).discover()
    assert {key: found[key] for key in ("partition", "qos", "max_jobs", "max_time")} == {
        "partition": "cpu",
        "qos": "preempt",
        "max_jobs": 40,
        "max_time": "86400s",
    }
    with pytest.raises(InputError, match="no QOS may preempt normal"):
        slurm(Site(**QOS_SITE), qos="normal").discover()


def test_check_warns_of_what_is_neither_free_nor_harmless():
    findings = slurm(Site(**QOS_SITE), partition="cpu", qos="preempt").inspect()
    warnings = {finding.topic: finding.text for finding in findings if finding.level == "warning"}
    assert warnings.keys() == {"preemption", "exempt time", "billing", "fair share"}
    assert "suspended" in warnings["preemption"] and "UsageFactor 0.25" in warnings["billing"]
    assert "GraceTime is 2m" in next(finding.text for finding in findings if finding.topic == "grace time")


def test_a_kill_for_memory_is_read_from_the_jobs_log():
    scheduler = slurm(Site())
    for line in (
        "slurmstepd: error: Detected 1 oom_kill event in StepId=7.0",
        "slurmstepd: error: Exceeded job memory limit",
    ):
        assert scheduler.fate_in_log(line) is Fate.OUT_OF_MEMORY
    assert scheduler.fate_in_log("*** JOB 7 ON n1 CANCELLED ***") is None


def test_gpus_are_counted_by_type():
    assert [count_gpus("gpu:a100:4(S:0-1),gpu:t4:1,mps:200", kind) for kind in ("", "t4")] == [5, 1]
    assert count_gpus("gpu:(null):2(IDX:0,3)") == 2


def test_where_partitions_preempt_the_grace_time_is_the_partitions_whatever_the_qos_says():
    config = QOS_SITE["config"].replace("preempt/qos", "preempt/partition_prio")
    site = Site(**QOS_SITE | {"config": config, "partition": "PartitionName=cpu State=UP GraceTime=30\n"})
    findings = slurm(site, partition="cpu", qos="preempt").inspect()
    assert "GraceTime is 30s" in next(finding.text for finding in findings if finding.topic == "grace time")
