from pathlib import Path

import pytest
from pytest import approx

from fallow.simulation import simulate
from simulation.batsim_support import (
    CLUSTER,
    REFERENCE,
    assert_same_table,
    delay,
    homogeneous,
    platform,
    rows,
    workload,
)
from simulation.support import fallow, refusal, shared_file, swf, write

HOSTS = "".join(f'<host id="{name}" speed="1Gf"/>' for name in "abc")
ROUTE = HOSTS + '<link id="l" bandwidth="1MBps"/><route src="a" dst="b" {}><link_ctn id="l" {}/></route>'
ONE_WAY = {"type": "parallel", "cpu": [0, 0], "com": [0, 1e8, 0, 0]}
WATTS = '<prop id="wattage_per_state" value="100:120:200,10:10,50:50,150:150"/><prop id="sleep_pstates" value="1:2:3"/>'
POWERED = CLUSTER.format("").replace("1Gf", "1Gf,1f,0.5f,0.1f").replace("/>", f">{WATTS}</cluster>")


def runs(source, platform_file, settings=None):
    settings = {"platform.file": str(platform_file), "scheduler.policy": "fcfs"} | (settings or {})
    return {run.job.id: run for run in simulate(source, settings).schedule.runs}


def ends(source, platform_file, settings=None):
    return [run.end_s for _, run in sorted(runs(source, platform_file, settings).items())]


@pytest.mark.parametrize("case", ["ptask_cluster", "ptask_busy", "ptask_racks"])
def test_parallel_tasks_under_contention_end_when_they_do_in_batsim(case):
    folder = REFERENCE / case if (REFERENCE / case).exists() else shared_file(f"reference/{case}")
    ours = runs(folder / "workload.json", folder / "platform.xml")
    for row in rows(folder / "fcfs.csv"):
        run = ours[row["job_id"]]
        assert (run.end_s, str(run.cores)) == (approx(float(row["finish"]), abs=1e-5), row["hosts"])


@pytest.mark.parametrize(
    ("jobs", "hosts", "makespan_s", "kills", "joules"),
    [
        ("various_profile_types", "small_platform", 52.014264, 1, None),
        ("various_profile_types", "cluster_energy_128", 33.6896, 0, 409_919.171817),
        ("tuto_stencil", "cluster512_pfs", 3792.768763, 0, None),
        # Batsim's figures are not known for these. The first is 1 Gflop at 48.492 Mflop/s.
        ("smpi_compute_only", "small_platform", 20.622, 0, None),
        ("smpi_mixed_comp_comm", "cluster512_pfs", 10 + 4 * 8, 0, None),
        ("smpi_collectives", "cluster512_pfs", 1 + 2**31 / 125e6, 0, None),
    ],
)
def test_batsims_own_files_give_its_makespans(jobs, hosts, makespan_s, kills, joules):
    settings = {"platform.file": str(shared_file(f"batsim/{hosts}.xml")), "scheduler.policy": "fcfs"}
    outcome = simulate(shared_file(f"batsim/test_{jobs}.json"), settings)
    assert outcome.result["makespan_s"] == approx(makespan_s, rel=0.01)
    assert sum("WALLTIME" in run.state for run in outcome.schedule.runs) == kills
    assert outcome.result.get("energy", {}).get("joules", 0) == approx(joules or 0, rel=0.001)


@pytest.mark.parametrize(
    ("attributes", "end_s"),
    [
        ("", 1),
        ('sharing_policy="SHARED"', 2),
        ('limiter_link="50MBps"', 4),
        ('bb_bw="800Mbps" bb_lat="1ms"', 4.001),
        ('bb_bw="50MBps" bb_sharing_policy="FATPIPE"', 2),
    ],
)
def test_two_jobs_share_a_clusters_links_as_it_says(attributes, end_s):
    jobs = workload({"res": 2}, {"res": 2}, p=homogeneous(0, 1e8))
    assert ends(jobs, platform(CLUSTER.format(attributes))) == approx([end_s] * 2)


@pytest.mark.parametrize(
    ("com", "attributes", "end_s"),
    [([3e8], "", 0.001), ([3e8, 0, 0, 0], "", 3), ([3e8, 0, 0, 0], 'loopback_bw="30MBps" loopback_lat="1ms"', 10.001)],
)
def test_what_a_host_sends_to_itself_counts_unless_it_is_alone(com, attributes, end_s):
    hosts = round(len(com) ** 0.5)
    jobs = workload({"res": hosts}, p={"type": "parallel", "cpu": [1e6] * hosts, "com": com})
    assert ends(jobs, platform(CLUSTER.format(attributes))) == approx([end_s])


def test_a_long_route_is_limited_by_the_tcp_window():
    hosts = platform(CLUSTER.format('bb_bw="1GBps" bb_lat="100ms"'))
    assert ends(workload({"res": 2}, p=ONE_WAY), hosts) == approx([0.1 + 1e8 / (2**22 / 0.2)])


def test_a_floyd_zone_chains_its_routes_and_a_full_one_does_not():
    body = HOSTS + '<router id="r"/><link id="x" bandwidth="1GBps" latency="1ms"/><link id="y" bandwidth="50MBps"/>'
    body += '<route src="a" dst="r"><link_ctn id="x"/></route><route src="b" dst="r"><link_ctn id="y"/></route>'
    jobs = workload({"res": 2}, p=ONE_WAY)
    assert ends(jobs, platform(body, "Floyd")) == approx([2.001])
    assert "p.xml: there is no route from a to b" in refusal(jobs, {"platform.file": platform(body)})


def test_staging_and_transfers_share_the_storages_link():
    storage = '<host id="{}" speed="0f"><prop id="role" value="storage"/></host>'
    body = HOSTS + storage.format("pfs") + storage.format("tape") + '<link id="x" bandwidth="100MBps"/>'
    body += "".join(f'<route src="{name}" dst="pfs"><link_ctn id="x"/></route>' for name in ("a", "tape"))
    reading = {"type": "parallel_homogeneous_pfs", "bytes_to_read": 1e8}
    staging = {"type": "data_staging", "nb_bytes": 3e8, "from": "tape", "to": "pfs"}
    assert ends(workload({}, {"profile": "s"}, p=reading, s=staging), platform(body)) == approx([2, 4])


def test_a_sequence_stops_at_a_failing_step_and_at_its_walltime():
    profiles = {"p": {"type": "composed", "seq": ["go", "bad", "go"], "repeat": 5}, "bad": delay(2) | {"ret": 3}}
    done = runs(workload({"res": 2}, {"res": 2, "walltime": 3}, go=ONE_WAY, **profiles), platform())
    assert [(done[it].end_s, done[it].state) for it in "12"] == [
        (3, "COMPLETED_FAILED"),
        (3, "COMPLETED_WALLTIME_REACHED"),
    ]


def test_a_failure_restarts_a_parallel_task_and_a_campaign_harvests_beside_it():
    jobs = workload({"res": 2}, p=homogeneous(0, 1e10))
    scenario = {"workload": {"file": jobs}, "platform": {"file": platform()}}
    scenario |= {"failure": [{"nodes": 1, "at": "30s", "length": "10s"}]}
    outcome = simulate(scenario | {"campaign": [{"name": "c", "tasks": "endless", "duration": "10s"}]})
    assert [(run.start_s, run.end_s) for run in outcome.schedule.runs] == [(0, 30), (30, 130)]
    assert outcome.result["harvest"]["tasks_done"] > 0


def test_a_host_that_waits_for_the_network_draws_less_and_a_sleeping_one_boots_first():
    jobs = workload({"res": 2}, {"res": 4, "subtime": 100}, p=homogeneous(1e9, 2e8))
    settings = {"platform.file": platform(POWERED), "power": {"policy": "opportunistic", "idle": "0s"}}
    outcome = simulate(jobs, settings, out="out", out_format="batsim")
    first, second = outcome.schedule.runs
    assert (first.end_s, first.energy_j, second.start_s, second.end_s) == approx((2, 2 * 2 * 160, 110, 116))
    asleep_j = 4 * 2 * 50 + (2 * 98 + 2 * 96) * 10 + 4 * 10 * 150
    assert outcome.result["energy"]["joules"] == approx(640 + asleep_j + 4 * 6 * (120 + 80 / 6))
    changes = [tuple(row.values()) for row in rows("out/out_pstate_changes.csv")]
    assert changes[:3] == [("0", "0-3", "0"), ("0", "2-3", "-2"), ("2", "2-3", "1")]


def test_batsims_files_are_those_that_batsim_wrote():
    folder = REFERENCE / "energy_fcfs"
    flags = ("--platform", str(folder / "platform.xml"), "--scheduler", "fcfs", "--out", "out")
    assert fallow("simulate", str(folder / "workload.json"), *flags, "--format", "batsim").returncode == 0
    assert_same_table("out/out_schedule.csv", folder / "totals.csv")
    assert_same_table("out/out_pstate_changes.csv", folder / "out_pstate_changes.csv")
    # Batsim's messages take nanoseconds, so an end and the starts that follow it are instants of their own there.
    assert_same_table("out/out_consumed_energy.csv", folder / "out_consumed_energy.csv", but="epower")
    last_of_each_time = {row["time"]: row for row in rows(folder / "out_machine_states.csv")}
    assert rows("out/out_machine_states.csv") == list(last_of_each_time.values())
    simulate(swf(1, (0, 1, 1, 1)), out="out")
    assert not list(Path("out").glob("out_*"))


def trace(*ranks):
    for rank, actions in enumerate(ranks):
        write(f"{rank}.txt", "".join(f"{rank} {action}\n" for action in ["init", *actions.split(";"), "finalize"]))
    write("traces.txt", "".join(f"{rank}.txt\n" for rank in range(len(ranks))))
    return workload({"res": min(4, len(ranks))}, p={"type": "smpi", "trace": "traces.txt"})


@pytest.mark.parametrize(
    ("ranks", "end_s"),
    [
        (["send 1 0 1e8;compute 1e9", "compute 2e9;recv 0 0 1e8"], 4),
        (["isend 1 7 1e8 1;compute 3e9;wait 0 1 7", "irecv 0 7 1e8 1;waitall"], 4),
        (["send 1 0 100;recv 1 0 100", "send 0 0 100;recv 0 0 100;sleep 1"], 1.000001),
        (["compute 1e9"] * 8, 2),
        (["compute 5e9;barrier", "barrier;compute 1e9", "barrier"], 6),
        (["bcast 1e8 2"] * 4, 2),
        (["reduce 1e8 1e9 1"] * 4, 4),
        (["allreduce 1e8 0"] * 4, 5),
        (["alltoall 1e8 1e8"] * 4, 3),
        (["gather 1e8 1e8 3"] * 4, 3),
        (["scatterv 0 1e8 3e8 0 0"] * 3, 4),
        (["allgatherv 1e8 1e8 1e8 0 0"] * 2, 8),
    ],
)
def test_an_mpi_trace_takes_what_its_messages_and_flops_do(ranks, end_s):
    assert ends(trace(*ranks), platform()) == approx([end_s])


def test_each_rank_replays_only_its_own_lines():
    jobs = trace("compute 1e9", "compute 2e9")
    write("both.txt", Path("0.txt").read_text() + Path("1.txt").read_text())
    write("traces.txt", "both.txt\nboth.txt\n")
    assert ends(jobs, platform()) == approx([2])

    for listed, complaint in (
        ("1.txt\n0.txt\n", "1.txt:1: the line begins with '1', but this file is listed for rank 0"),
        ("both.txt\n", "both.txt:4: the line begins with '1'"),
        ("0.txt\n0.txt\n", "0.txt: rank 1 has no line here"),
    ):
        write("traces.txt", listed)
        assert complaint in refusal(jobs, {"platform.file": platform()})


def test_a_usage_trace_draws_what_its_share_of_the_cores_does():
    write("0.txt", "0 m_usage 1.0 1e9\n0 m_usage 0.5 2e9\n0 m_usage 0.0 1e9\n")
    jobs = workload({}, p={"type": "usage_trace", "trace": write("traces.txt", "0.txt\n")})
    (run,) = runs(jobs, platform(POWERED.replace("<cluster", '<cluster core="4"'))).values()
    assert (run.end_s, run.energy_j) == approx((4, 200 + 2 * 160 + 140))


@pytest.mark.parametrize(
    ("ranks", "complaint"),
    [
        (["recv 1 0 1", "compute 1e9"], "traces.txt: at 1 s the ranks of job 1 wait for each other"),
        (["send 2 0 1", "barrier"], "0.txt:2: there is no rank 2"),
        (["barier"], "0.txt:2: unknown action 'barier'; did you mean 'barrier'?"),
        (["sendRecv 1 0 1 0"], "0.txt:2: sendrecv is not simulated; write it as isend"),
        (["compute nan"], "0.txt:2: 'nan' is not a number"),
    ],
)
def test_a_bad_trace_is_refused(ranks, complaint):
    assert complaint in refusal(trace(*ranks), {"platform.file": platform()})


@pytest.mark.parametrize(
    ("body", "complaint"),
    [
        (CLUSTER.format('topology="TORUS" topo_parameters="2,3"'), "p.xml:3: the TORUS is for 6 hosts"),
        (CLUSTER.format('topology="FAT_TREE" topo_parameters="2;4;1;1"'), "do not describe a FAT_TREE"),
        (CLUSTER.format('topology="RING" topo_parameters="4"'), "p.xml:3: unknown topology 'RING'"),
        (CLUSTER.format('bb_bw="1GB"'), "p.xml:3: the bandwidth '1GB' is malformed"),
        (HOSTS + '\n<route src="a" dst="b"><link_ctn id="x"/></route>', "p.xml:4: unknown link 'x'"),
        (HOSTS + '\n<host id="a" speed="1f"/>', "p.xml:4: the name 'a' is used twice"),
        (CLUSTER.format('cores="4"'), "p.xml:3: the attribute cores is not simulated"),
        (POWERED.replace("<cluster", '<cluster pstate="1"'), "p.xml: n0 starts in pstate 1, in which it does not"),
        (HOSTS.replace("1Gf", "0f,1Gf"), "p.xml: a starts in pstate 0, in which it does not compute"),
        (ROUTE.format('symmetrical="true"', ""), "p.xml:3: symmetrical is 'true'; write YES or NO"),
        (ROUTE.format("", 'direction="back"'), "p.xml:3: direction is 'back'"),
        (ROUTE.format("", 'share="2"'), "p.xml:3: the attribute share is not simulated"),
        (ROUTE.format("", "").replace("</route>", "<hop/></route>"), "p.xml:3: <hop> is not simulated"),
        (POWERED.replace("prop id", "prop name"), "p.xml:3: <prop> has no id"),
        (CLUSTER.format("").replace("speed", "power"), "call it speed"),
        (HOSTS + '<bypassRoute src="a" dst="b"/>', "<bypassRoute> is not simulated"),
    ],
)
def test_what_a_platform_lacks_is_named(body, complaint):
    assert complaint in refusal(workload({"res": 2}, p=ONE_WAY), {"platform.file": platform(body)})


def test_delays_run_on_a_platform_whose_network_is_not_simulated():
    result = simulate(workload({}, p=delay(5)), {"platform.file": platform(HOSTS, "Vivaldi")}).result
    assert result["makespan_s"] == 5 and "'Vivaldi' is not simulated" in result["notes"][0]


def test_keys_and_properties_that_have_no_effect_are_noted():
    jobs = workload({"wall_time": 1, "mine": 0}, p={"type": "composed", "seq": ["d"], "repeats": 3}, d=delay(2))
    hosts = """<prop id="wattage_per_state" value="1:2"/>
        <host id="a" speed="1f"><prop id="wattage_per_states" value="1:2"/><prop id="rack" value="7"/></host>
        <link id="l" bandwidth="1MBps"><prop id="wattage_range" value="1:2"/></link>"""
    result = simulate(jobs, {"platform.file": platform(hosts)}).result

    assert result["makespan_s"] == 2
    words = ["'repeats'", "'wall_time'", "p.xml:2: the hosts of a zone", "p.xml:4: the property", "energy of links"]
    assert [word in note for word, note in zip(words, result["notes"], strict=True)] == [True] * 5


def test_disks_and_missing_routes_do_not_stop_jobs_that_only_compute():
    hosts = platform(HOSTS + '<host id="d" speed="2Gf"><disk id="x" read_bw="1MBps" write_bw="1MBps"/></host>', "None")
    settings = {"platform.file": hosts, "scheduler.placement": "local"}
    result = simulate(workload({"res": 4}, p=homogeneous(1e9, 0)), settings).result
    assert (result["makespan_s"], result["notes"]) == (1, ["p.xml:3: <disk> is not simulated, since no job uses it."])


def test_a_parallel_task_needs_a_platform_and_its_own_number_of_hosts():
    jobs = workload({"res": 3}, p=ONE_WAY)
    assert "give --platform a SimGrid file" in refusal(jobs)
    assert "job 1: its parallel task is for 2 hosts, but it has 3" in refusal(jobs, {"platform.file": platform()})


@pytest.mark.parametrize(("placement", "cores"), [("first-fit", "0 2-3"), ("contiguous", "2-4"), ("local", "4-6")])
def test_a_placement_chooses_the_cores_and_not_the_time(placement, cores):
    log = swf(8, (0, 1, 5, 5), (0, 1, 50, 50), (10, 3, 5, 5), (10, 4, 5, 5))
    settings = {"scheduler.placement": placement, "platform.nodes_per_switch": 4}
    if placement == "local":
        log = swf(8, (0, 1, 50, 50), (0, 1, 50, 50), (10, 3, 5, 5), (10, 3, 5, 5))
    done = {run.job.id: run for run in simulate(log, settings).schedule.runs}
    assert (str(done["3"].cores), done["3"].start_s, done["4"].start_s) == (cores, 10, 10)


def test_a_local_placement_spares_a_job_the_link_between_clusters():
    body = "".join(CLUSTER.format("").replace('"c"', f'"{it}"').replace('"n"', f'"{it}"') for it in "ab")
    body += '<link id="x" bandwidth="10MBps"/><zoneRoute src="a" dst="b" gw_src="aa_router" gw_dst="bb_router">'
    hosts = platform(body + '<link_ctn id="x"/></zoneRoute>')
    jobs = workload({"res": 3, "profile": "d"}, {"res": 2}, p=ONE_WAY, d=delay(20))
    assert ends(jobs, hosts) == approx([20, 10])
    assert ends(jobs, hosts, {"scheduler.placement": "local"}) == approx([20, 1])


def test_cabinets_and_host_links_meet_at_their_zones_backbone():
    body = '<cabinet id="1" prefix="a" suffix="" radical="0-1" speed="1Gf" bw="100MBps" lat="1ms"/>'
    body += '<cabinet id="2" prefix="master_host" suffix="" radical="0" speed="1Gf" bw="100MBps" lat="0s"/>'
    body += '<host id="b" speed="1Gf"/><link id="l" bandwidth="50MBps" latency="5ms" sharing_policy="SPLITDUPLEX"/>'
    body += '<host_link id="b" up="l_UP" down="l_DOWN"/><backbone id="bb" bandwidth="1GBps" latency="2ms"/>'
    (run,) = runs(workload({"res": 3}, {"res": 4}, p=homogeneous(0, 1e8)), platform(body, "Cluster")).values()
    assert run.end_s == approx(0.008 + 2e8 / 50e6)


def shaped(topology, parameters):
    cluster = CLUSTER.format(f'topology="{topology}" topo_parameters="{parameters}"')
    return platform(cluster.replace("0-3", "10-25").replace('"0s"', '"1ms"'))


@pytest.mark.parametrize(
    ("topology", "parameters", "end_s"),
    [("TORUS", "4,2,2", 4.004), ("FAT_TREE", "3;4,2,2;1,2,2;3,1,2", 6.006), ("DRAGONFLY", "2,2;2,1;2,3;2", 10.007)],
)
def test_a_clusters_topology_loads_the_links_that_simgrid_does(topology, parameters, end_s):
    """The times are those of the busiest link and the longest route among SimGrid 3.32's own routes."""
    com = [1e8 * (i != j and (3 * i + j * j) % 5 == 0) for i in range(16) for j in range(16)]
    jobs = workload({"res": 16}, p={"type": "parallel", "cpu": [0] * 16, "com": com})
    assert ends(jobs, shaped(topology, parameters)) == approx([end_s])


def test_a_local_placement_keeps_a_job_under_one_switch_of_a_fat_tree():
    jobs = workload({"res": 3}, {"res": 2}, p=delay(1))
    assert str(runs(jobs, shaped("FAT_TREE", "2;4,4;1,2;1,1"), {"scheduler.placement": "local"})["2"].cores) == "4-5"
