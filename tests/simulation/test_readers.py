import gzip
import json
from math import inf
from pathlib import Path

import pytest

from fallow.formats.slurm.sacct import SacctOptions
from fallow.formats.workloads import read_platform, read_workload
from fallow.simulation import simulate
from simulation.support import fallow, refusal, shared_file, swf, write

TAIL = "-1 1 -1 -1 -1 -1 -1 -1 -1"
SWF = f"""; MaxNodes: 4
3 500 -1 10 2 -1 -1 -1 -1 {TAIL}
1 400 -1 10 1 -1 -1 3 20 {TAIL}

2 450 -1 0 1 -1 -1 1 20 {TAIL}
4 510 -1 10 -1 -1 -1 -1 20 {TAIL}
5 520 -1 10 5 -1 -1 5 20 {TAIL}
6 530 -1 10 1 -1 -1 1 20 {TAIL}
"""


@pytest.mark.parametrize(
    "encode",
    [str.encode, lambda text: gzip.compress(text.encode()), lambda text: text.replace("\n", "\r\n").encode("utf-16")],
)
def test_swf_as_the_archive_has_it(encode):
    Path("log").write_bytes(encode(SWF))

    outcome = simulate("log")

    runs = [(run.job.id, run.start_s, run.job.cores, run.job.requested_s) for run in outcome.schedule.runs]
    assert runs == [("1", 400, 3, 20), ("3", 500, 2, 10), ("6", 530, 1, 20)]
    assert outcome.result["skipped"] == {"no run time": 1, "no cores": 1, "larger than the platform": 1}


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (f"7 600 -1 ten 1 -1 -1 1 20 {TAIL}", "field 4 (run time) is 'ten'"),
        (f"7 nan -1 1 1 -1 -1 1 20 {TAIL}", "field 2 (submit time) is 'nan'"),
        (f"7 600 -1 1 1 -1 -1 1.5 20 {TAIL}", "field 8 (requested processors)"),
        (f"7 600 10 1 -1 -1 1 20 {TAIL}", "the line has 17 fields, and an SWF job has 18"),
        (f"7 1e300 -1e300 1 1 -1 -1 1 20 {TAIL}", "field 2 (submit time) is '1e300'"),
        (f"7 600 -1 1 1 -1 -1 1 20 {TAIL} 8 610", "the line has 20 fields"),
    ],
)
def test_a_bad_swf_line_is_named(line, message):
    assert f"log.swf:9: {message}" in refusal(write("log.swf", SWF + line))


def test_repeated_swf_lines_are_noted_but_a_reused_number_is_not():
    reused = f"3 900 -1 10 2 -1 -1 -1 -1 {TAIL}\n"

    assert "lists 6 jobs more than once, from job 1 on" in simulate(write("log.swf", 2 * SWF)).result["notes"][0]
    assert "more than once" not in str(simulate(write("log.swf", SWF + reused)).result["notes"])


def test_a_log_without_a_size_gets_one_and_says_so():
    result = simulate(write("log.swf", f"1 0 0 10 3 -1 -1 3 20 {TAIL}\n2 0 5 10 4 -1 -1 4 20 {TAIL}\n")).result

    assert result["platform"]["cores"] == 7
    assert "platform.nodes" in result["notes"][0]


@pytest.mark.parametrize(
    ("name", "jobs", "skipped"),
    [("NASA-iPSC-1993-3.1-cln", 18066, 173), ("lublin_256", 10000, 0), ("KTH-SP2-1996-2", 28481, 8)],
)
def test_the_archives_logs(name, jobs, skipped):
    result = simulate(shared_file(f"traces/{name}.swf.gz")).result

    assert (result["jobs"], result["skipped_jobs"]) == (jobs, skipped)


# ruff: noqa: E501 - rows of a dump read best on one line
HEADER = ["JobID", "JobName", "State", "Submit", "Start", "End", "Timelimit", "AllocTRES", "NodeList"]
ROWS = [
    ["7_1", "a", "COMPLETED", "2024-03-13T10:00:00", "2024-03-13T10:01:00", "2024-03-13T11:01:00", "1-00:00:00", "cpu=4,mem=8G", "n[1,3]"],
    ["7_1.batch", "batch", "COMPLETED", "2024-03-13T10:01:00", "2024-03-13T10:01:00", "2024-03-13T11:01:00", "", "cpu=4", "n1"],
    ["8", "b", "CANCELLED by 5", "2024-03-13T10:05:00", "None", "2024-03-13T10:06:00", "30:00", "", "None assigned"],
    ["9", "c", "RUNNING", "2024-03-13T10:10:00", "2024-03-13T10:10:00", "Unknown", "01:00:00", "cpu=1", "n2"],
    ["10", "d", "FAILED", "2024-03-13T10:20:00", "2024-03-13T10:30:00", "2024-03-13T10:40:00", "UNLIMITED", "cpu=2,gres/gpu=1,gres/gpu:a100=1", "n2"],
]  # fmt: skip
EXPECTED = [("7_1", 0, 60, 3600, 86400, 4, 0, "n[1,3]"), ("10", 1200, 1800, 600, inf, 2, 1, "n2")]


def dump(separator="|", rows=(HEADER, *ROWS), end=""):
    return "".join(separator.join(row) + end + "\n" for row in rows)


def in_columns():
    return dump(" ", [[cell.rjust(34) for cell in row] for row in [HEADER, ["-" * 34] * len(HEADER), *ROWS]])


def jobs_in(text, **options):
    jobs = read_workload(write("dump", text), SacctOptions(**options)).jobs
    assert [job.flaw for job in jobs if job.flaw] == ["never started", "still running"]
    return [(j.id, j.submit_s, j.start_s, j.run_s, j.requested_s, j.cores, j.gpus, j.nodes) for j in jobs if not j.flaw]


@pytest.mark.parametrize(
    "text",
    [
        *map(dump, ["|", ";", ",", "\t", "☃", "^|^"]),
        dump(end="|"),
        dump(rows=[row[::-1] for row in (HEADER, *ROWS)]),
        dump(",", [[f'"{cell}"' for cell in row] for row in (HEADER, *ROWS)]),
        dump() + dump(),
        "$ sacct -P -o JobID,State,Submit\n" + dump(),
        dump().replace("|a|", "|cat x | wc|"),
        dump().replace("|a|", "|two\nlines|"),
        dump(end="|").replace("|a|", "|cat x | wc|"),
        dump(end="|").replace("NodeList|", "NodeList|Comment").replace("|a|", "|cat x | wc|"),
        dump(rows=[[row[1], row[0], *row[2:]] for row in (HEADER, *ROWS)]).replace("\nd|", "\n# note\n#4 try|"),
        "# note\n" * 30 + dump() + "#11|e|||||||\n",
        dump().replace("13T", "13 "),
        dump().replace("2024-03-13T", "13/03/2024 "),
        dump().replace("2024-03-13T", "03/13/24-"),
        dump().replace("2024-03-13T10:00:00", "1710324000"),
        dump() + "Total||||||||\n",
        in_columns(),
        in_columns().replace("7_1.batch", "     7_1+").replace("1-00:00:00", " 1-00:00:+"),
        dump().replace("\n8|", "\n8_[1-10+|"),
        dump().replace("\n8|", "\n8_[1,3,...]|"),
    ],
    ids=range(26),
)
def test_sacct_dumps_as_people_make_them(text):
    assert jobs_in(text) == EXPECTED


@pytest.mark.parametrize("separator", ["|", "☃", ";"])
def test_a_dump_with_no_header_needs_its_columns(separator):
    assert jobs_in(dump(separator, ROWS), columns=tuple(HEADER)) == EXPECTED
    assert "--columns" in refusal("dump")


def test_a_name_may_hold_the_separator_in_a_dump_with_no_header():
    assert jobs_in(dump(rows=ROWS, end="|").replace("|a|", "|x|y|"), columns=tuple(HEADER)) == EXPECTED


def test_an_id_that_sacct_cut_short_never_turns_a_step_into_a_job():
    header, times = "JobID|NCPUS|Submit|Start|End", "4|1710324000|1710324060|1710324540"
    job, step = f"12345678_100|{times}", f"12345678_10+|{times}"

    assert "dump:3: sacct cut the job id '12345678_10+' short" in refusal(write("dump", f"{header}\n{job}\n{step}\n"))
    with_raw = write("dump", f"{header}|JobIDRaw\n{job}|71\n{step}|71.batch\n{step}|72\n{step}|73\n")
    assert [job.id for job in read_workload(with_raw).jobs] == ["12345678_100", "72", "73"]


@pytest.mark.parametrize(
    ("start", "end", "elapsed", "run_s"),
    [
        ("1:01", "1:01", "0:00:40", 40),
        ("1:01", "1:03", "0:01:10", 70),
        # Across a change of the clocks, and suspended for a while.
        ("1:30", "3:30", "1:00:20", 3620),
        ("1:01", "1:11", "0:05:00", 600),
    ],
)
def test_elapsed_gives_back_the_seconds_that_a_spreadsheet_dropped(start, end, elapsed, run_s):
    row = f"1,2,3/31/2024 1:00,3/31/2024 {start},3/31/2024 {end},{elapsed}"

    assert read_workload(write("dump", f"JobID,NCPUS,Submit,Start,End,Elapsed\n{row}\n")).jobs[0].run_s == run_s


def test_an_ambiguous_date_is_never_guessed():
    text = dump().replace("2024-03-13T", "04/03/2024 ")

    assert "dump:2: the date '04/03/2024 10:00:00' could have the day or the month first" in refusal(
        write("dump", text)
    )
    assert jobs_in(text, time_format="%d/%m/%Y %H:%M:%S") == EXPECTED


def test_a_change_of_the_clocks_does_not_stretch_a_job():
    row = "1|1|2024-03-31T01:30:00|2024-03-31T01:30:00|2024-03-31T03:30:00"

    with_elapsed = simulate(write("a", f"JobID|NCPUS|Submit|Start|End|Elapsed\n{row}|01:00:00\n"))
    with_zone = simulate(write("b", f"JobID|NCPUS|Submit|Start|End\n{row}\n"), {"workload.timezone": "Europe/Paris"})

    assert with_elapsed.result["makespan_s"] == with_zone.result["makespan_s"] == 3600


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "JobID|JobName|Partition|AllocCPUS|State\n1|a|p|1|COMPLETED\n",
            "dump:1: the dump lacks the columns Submit, Start, End; make it with: SLURM_TIME_FORMAT=%s sacct --allusers",
        ),
        (dump().replace("2024-03-13T10:20:00", "Ystday 10:20"), "dump:6: 'Ystday 10:20' is not a date"),
        (dump().replace("UNLIMITED", "soon"), "dump:6: 'soon' is not a duration"),
        (dump() + "11|e|COMPLETED\n", "dump:7: the line has 3 fields"),
        (dump().replace("2024-03-13T10:20:00", "45364.430555"), "dump:6: '45364.430555' is a spreadsheet's day"),
        (dump().replace("cpu=2,", "cpu=1E+99,"), "more than 100,000,000 cores"),
        (dump().replace("cpu=4,mem=8G", "billing=4+"), "dump:2: sacct cut the resources 'billing=4+' short"),
        (dump(rows=[HEADER]), "holds no job"),
        ("", "the file is empty"),
        ('{"meta": {}, "jobs": []}', "dump text instead"),
    ],
)
def test_a_bad_dump_is_explained(text, message):
    assert message in refusal(write("dump", text))


@pytest.mark.parametrize(
    ("name", "columns", "records"),
    [
        ("slurm2sql-wide", None, 2),
        ("sonar-noheader", "JobID,JobIDRaw,User,Account,State,Start,End,AveCPU,AveDiskRead,AveDiskWrite,AveRSS,AveVMSize,ElapsedRaw,ExitCode,Layout,MaxRSS,MaxVMSize,MinCPU,ReqCPUS,ReqMem,ReqNodes,Reservation,Submit,Suspended,SystemCPU,TimelimitRaw,UserCPU,NodeList,Partition,AllocTRES,Priority,JobName", 29),
        ("hb-jobinfo-snowman", "JobID,JobName,User,Partition,NodeList,NNodes,NCPUs,NTasks,State,Submit,Start,End,Timelimit,Elapsed" + ",Other" * 23, 100),
    ],
)  # fmt: skip
@pytest.mark.parametrize("policy", ["easy", "recorded"])
def test_every_job_of_a_real_dump_is_simulated_or_counted(name, columns, records, policy):
    settings = {"scheduler.policy": policy} | ({"workload.columns": columns} if columns else {})

    result = simulate(shared_file(f"accounting/{name}.txt"), settings).result

    assert result["jobs"] + result["skipped_jobs"] == records
    assert result["jobs"] >= records / 2


def batsim(*jobs, **profiles):
    profiles = {"ten": {"type": "delay", "delay": 10}} | profiles
    entries = [{"subtime": 0, "res": 1, "profile": "ten"} | job for job in jobs]
    return write("w", json.dumps({"nb_res": 1, "jobs": entries, "profiles": profiles}, indent=1))


def test_batsim_files_keep_batsims_meaning():
    thrice = {"type": "composed", "seq": ["ten"], "repeat": 3, "ret": 1}
    workload = batsim(
        {"id": 9, "walltime": 10}, {"id": 2, "profile": "thrice"}, {"id": 10, "walltime": -1}, thrice=thrice
    )

    runs = [(run.job.id, run.end_s, run.state) for run in simulate(workload).schedule.runs]

    assert runs == [
        ("10", 10, "COMPLETED_SUCCESSFULLY"),
        ("2", 40, "COMPLETED_FAILED"),
        ("9", 50, "COMPLETED_WALLTIME_REACHED"),
    ]
    assert simulate(workload, {"scheduler.policy": "batsched-easy"}).result["skipped_jobs"] == 2


@pytest.mark.parametrize(
    ("job", "message"),
    [
        ({"id": 2, "profile": "tne"}, "unknown profile 'tne'; did you mean 'ten'?"),
        ({"id": 2, "res": "1"}, 'job 2 has res = "1"'),
        ({"id": 1}, "job 1 is listed twice"),
        ({"id": 2, "profile": "mpi"}, "profile 'mpi' has the type 'mpi', which is not simulated"),
        ({"id": 2, "profile": "loop"}, "profile 'loop' contains itself"),
    ],
)
def test_a_bad_batsim_job_is_named_by_line(job, message):
    assert f"w:10: {message}" in refusal(
        batsim({"id": 1}, job, mpi={"type": "mpi"}, loop={"type": "composed", "seq": ["loop"]})
    )


def test_a_simgrid_platform_has_its_compute_hosts_in_string_order():
    xml = """<?xml version='1.0'?><!DOCTYPE platform SYSTEM "simgrid.dtd"><platform><zone>
        <cluster prefix="a" suffix="" radical="1-2,10"/><host id="master_host"/>
        <host id="disk"><prop id="role" value="storage"/></host></zone></platform>"""

    assert [node.name for node in read_platform(write("p", xml))[0].nodes] == ["a1", "a10", "a2"]
    resized = simulate(batsim({"id": 1}), {"platform": {"file": "p", "nodes": 2, "cores_per_node": 4}})
    assert resized.result["platform"] == {"nodes": 2, "cores": 8}
    assert "entity" in refusal(batsim({"id": 1}), {"platform.file": write("p", '<!DOCTYPE p [<!ENTITY a "b">]><p/>')})


@pytest.mark.parametrize("target", ["out.swf", "out.json.gz", "out.sacct"])
def test_a_converted_workload_gives_the_same_schedule(target):
    log = swf(3, *[(number // 4, 1 + number % 3, 20 + number, 25) for number in range(12)])

    assert fallow("convert", log, target).returncode == 0

    def times(source):
        return [
            (int(run.job.id), run.start_s, run.end_s) for run in simulate(source, {"platform.nodes": 3}).schedule.runs
        ]

    assert times(target) == times(log)
    assert "exists" in fallow("convert", log, target).stderr


def test_a_generated_file_holds_what_the_scenario_would_draw():
    assert fallow("generate", "g.swf", "--jobs", 50, "--seed", 3, "--run-time", "uniform(1m, 5m)").returncode == 0

    assert (
        simulate("g.swf").result
        == simulate({"seed": 3, "generator": {"jobs": 50, "run_time": "uniform(1m, 5m)"}}).result
    )
