"""The live loop on a pretend scheduler, and reading Slurm's answers."""

from msgspec.structs import replace

from fallow.clusters.power_switch import PoweredNode, PowerSwitch, PowerView
from fallow.clusters.slurm.power import parse_view
from fallow.live.power.keeper import Keeper, Limits
from fallow.model.cluster import NormalJob
from fallow.model.node_masks import NodeMasks
from fallow.model.power import TAURUS
from fallow.policies.power.auto import Auto
from fallow.policies.power.budget import Budget
from fallow.policies.power.inertial import Inertial
from fallow.policies.power.opportunistic import Opportunistic
from fallow.policies.power.proportional import Proportional


class Pretend(PowerSwitch):
    """Nodes of four cores. A switch lasts until `settle`."""

    def __init__(self, count=4):
        self.nodes = {f"n{number}": PoweredNode(f"n{number}", 4, 4, "on") for number in range(1, count + 1)}
        self.jobs, self.held, self.events = [], set(), []

    def keeper(self, policy, **limits):
        def figures(platform):
            return NodeMasks(platform, [TAURUS] * len(platform.nodes))

        return Keeper(self, lambda: policy, figures, Limits(**{"applies": True, **limits}), self.events.append)

    def change(self, *names, **fields):
        self.nodes |= {name: replace(self.nodes[name], **fields) for name in names}

    def names(self, *states):
        return [name for name, node in self.nodes.items() if node.state in states]

    def settle(self):
        self.change(*self.names("halting"), state="off")
        self.change(*self.names("booting"), state="on")

    def run(self, name, limit_s=10_000):
        self.change(name, free_cores=0)
        self.jobs.append(NormalJob(name, "ann", 4, True, 0.0, limit_s, (name,)))

    def submit(self, cores, start_s=None):
        self.jobs.append(NormalJob(f"waiting{len(self.jobs)}", "bob", cores, False, start_s, 600))

    def check(self):
        return []

    def look(self):
        return PowerView(list(self.nodes.values()), self.jobs)

    def switch_off(self, names):
        self.change(*names, state="halting")

    def switch_on(self, names):
        assert set(names) <= set(self.names("off"))
        self.change(*names, state="booting")

    def hold(self, names, lease_s):
        self.held = set(names)

    def release(self):
        self.held = set()


def test_only_idle_nodes_that_nobody_has_barred_are_switched_off():
    cluster = Pretend(5)
    cluster.change("n1", free_cores=3)
    cluster.change("n2", barred="drain", is_out_of_service=True)
    cluster.change("n3", barred="reserved")
    keeper = cluster.keeper(Opportunistic(idle_s=60), excluded={"n4"})
    assert keeper.cycle(1000) == 1060 and not cluster.names("halting")
    keeper.cycle(1060)
    assert cluster.names("halting") == ["n5"]


def test_a_job_between_two_looks_restarts_the_idle_time():
    cluster = Pretend(1)
    keeper = cluster.keeper(Opportunistic(idle_s=60))
    keeper.cycle(1000)
    cluster.change("n1", idle_for_s=10)
    assert keeper.cycle(1060) == 1110


def test_advice_changes_nothing_and_is_given_once():
    cluster = Pretend()
    keeper = cluster.keeper(Proportional(share=0.5), applies=False)
    for now_s in (0, 30, 60):
        keeper.cycle(now_s)
    assert [(it.action, it.nodes) for it in cluster.events] == [("hold", ("n3", "n4")), ("switch off", ("n3", "n4"))]
    assert len(cluster.names("on")) == 4 and not cluster.held


def test_few_nodes_switch_at_once_and_one_that_gets_a_job_meanwhile_is_spared():
    cluster = Pretend(5)
    keeper = cluster.keeper(Opportunistic(idle_s=0), most_switching=2)
    keeper.cycle(0)
    keeper.cycle(30)
    assert cluster.names("halting") == ["n4", "n5"]
    cluster.settle()
    cluster.run("n3")
    keeper.cycle(60)
    assert cluster.names("halting") == ["n1", "n2"]


def test_auto_wakes_ahead_and_a_node_that_does_not_come_back_is_reported_once():
    cluster = Pretend(2)
    cluster.change("n2", state="off")
    cluster.run("n1", limit_s=100)
    cluster.submit(8, start_s=100)
    keeper = cluster.keeper(Auto(), boot_timeout_s=300)
    for now_s in (0, 200, 400, 600):
        keeper.cycle(now_s)
        cluster.change("n2", state="off")
    cluster.change("n2", state="on")
    keeper.cycle(700)
    assert [(it.time, it.action) for it in cluster.events] == [(0, "switch on"), (400, "lost"), (700, "back")]


def test_auto_wakes_for_the_end_of_a_job_and_not_a_padded_minute_later():
    cluster = Pretend(2)
    cluster.change("n2", state="off")
    cluster.run("n1", limit_s=150)
    cluster.submit(8, start_s=210)
    cluster.keeper(Auto()).cycle(0)
    assert cluster.names("booting") == ["n2"]


def test_held_nodes_are_opened_for_a_job_that_needs_them():
    cluster = Pretend()
    keeper = cluster.keeper(Proportional(share=0.5))
    keeper.cycle(0)
    assert cluster.held == {"n3", "n4"}
    cluster.submit(12)
    keeper.cycle(30)
    assert cluster.held == {"n4"}
    # It fits, and still waits: it must have asked for that very node.
    keeper.cycle(400)
    assert not cluster.held


def test_inertial_forgets_a_job_that_was_cancelled():
    cluster = Pretend()
    cluster.submit(4)
    cluster.submit(4)
    policy = Inertial(period_s=60)
    keeper = cluster.keeper(policy)
    keeper.cycle(0)
    cluster.jobs.pop()
    for now_s in (61, 122, 183, 244):
        keeper.cycle(now_s)
    assert policy._queued_core_s == 4 * 600


def test_a_budget_opens_nodes_only_for_a_job_that_it_can_pay_for():
    cluster = Pretend(2)
    keeper = cluster.keeper(Budget(energy="0.3kWh", length_s=3600, rule="cap"))
    cluster.submit(8)
    keeper.cycle(0)
    assert cluster.held == {"n1", "n2"} == set(cluster.names("halting"))
    cluster.settle()
    cluster.submit(4)
    keeper.cycle(30)
    assert cluster.held == {"n2"}
    keeper.cycle(3600)
    assert not cluster.held


def test_slurms_states_reservations_and_exclusions_are_understood():
    states = ["IDLE", "MIXED", "IDLE+DRAIN", "IDLE+POWERED_DOWN+RESERVED", "IDLE+POWER_DOWN", "IDLE", "IDLE", "IDLE"]
    nodes = [
        f"NodeName=n{n} CPUAlloc=0 CPUTot=8 State={it} Partitions=p LastBusyTime=940" for n, it in enumerate(states)
    ]
    nodes[2] += " Reason=was State=IDLE"
    nodes.append(
        "NodeName=n8 CPUTot=8 State=DOWN+POWERED_DOWN+NOT_RESPONDING Partitions=p Reason=ResumeTimeout reached"
    )
    reservations = "\n".join(
        f"ReservationName={name} StartTime={start} Nodes={node}"
        for name, start, node in (("fallow-power", 900, "n3"), ("soon", 1300, "n5"), ("later", 90_000, "n6"))
    )
    jobs = "None|1|OK|1|ann|2|CONFIGURING|990|5:00|n1||a\nDependency|1|OK|2|ann|8|PENDING|N/A|5:00||(null)|b\n"
    jobs += "Resources|1|OK|3|bob|8|PENDING|1290|5:00||n0|c|PENDING|\n"
    view = parse_view("SuspendExcNodes = n[7]:1", "\n".join(nodes), reservations, jobs, set(), 1000)
    assert [(it.state, it.free_cores, it.barred) for it in view.nodes] == [
        *(("on", 8, ""), ("on", 7, ""), ("on", 8, "drain"), ("off", 8, ""), ("halting", 8, "")),
        *(("on", 8, "reserved"), ("on", 8, ""), ("on", 8, "excluded by slurm.conf"), ("off", 8, "down")),
    ]
    assert view.nodes[0].idle_for_s == 60 and view.nodes[8].has_failed_to_boot
    assert [(it.id, it.is_running, it.start_s) for it in view.jobs] == [("1", True, -10), ("3", False, 290)]


def test_a_slurm_job_that_asks_for_nodes_counts_as_enough_cores_to_open_them():
    nodes = "\n".join(f"NodeName=n{n} CPUTot=8 State=IDLE Partitions=p" for n in range(4))
    asked = ((4, "NO", 4), (4, "OK", 4), (2, "OK", 16), (1, "OK", 2))
    jobs = "".join(f"Resources|{n}|{sharing}|7|ann|{cpus}|PENDING|N/A|5:00||(null)|a\n" for n, sharing, cpus in asked)
    assert [job.cores for job in parse_view("", nodes, "", jobs, set(), 1000).jobs] == [32, 25, 16, 2]


def test_from_slurm_26_05_a_job_that_does_not_oversubscribe_need_not_be_exclusive():
    nodes = "\n".join(f"NodeName=n{n} CPUTot=8 State=IDLE Partitions=p" for n in range(4))
    jobs = "".join(f"Resources|2|NO|{job}|ann|2|PENDING|N/A|5:00||(null)|a\n" for job in (2, 3))
    assert [job.cores for job in parse_view("", nodes, "", jobs, set(), 1000, "2|NODE|\n3|NO|\n").jobs] == [16, 9]
