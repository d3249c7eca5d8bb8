"""Every parser that fallow has of its own, with sound samples. The property tests and the fuzzer both go by these."""

# ruff: noqa: E501 - a sample's lines are as long as its format has them

import json
import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from fallow.api.campaigns.options import CampaignOptions
from fallow.api.simulating.sweeps import parse_grid
from fallow.clusters.oar import replies as oar
from fallow.clusters.slurm import replies as slurm
from fallow.formats.batsim.mpi_traces import read_trace
from fallow.formats.durations import read_durations
from fallow.formats.flows.reading import read_workflow
from fallow.formats.jdl import Jdl, parse_resources, with_macros
from fallow.formats.parameters import from_lines, from_product, from_range
from fallow.formats.recordings import read_recording
from fallow.formats.run_folder import read_columns
from fallow.formats.scenarios.scenario import load_scenario, parse_settings
from fallow.formats.site import read_site
from fallow.formats.slurm.sacct import SacctOptions
from fallow.formats.slurm.sinfo import read_events
from fallow.formats.tables import from_table
from fallow.formats.tariffs import read_tariff
from fallow.formats.workloads import read_platform, read_workload
from fallow.model import units
from fallow.model.cluster import ClusterUnavailable
from fallow.model.distributions import parse_distribution
from fallow.model.errors import InputError
from fallow.model.hostlist import expand_hostlist
from fallow.model.moments import parse_deadline
from fallow.model.sensor import split_sensor
from fallow.model.template import CommandTemplate, PathTemplate

# What tends to upset a parser, for mutations to put in.
TOKENS = [
    *"\n\t \"'\\,;|#=:.-+[]{}()<>&$`%*?_0159eExT\0\x1b\x1a\ufeff\u2028²٣é",
    *("-1", "0", "1e999", "nan", "inf", "1e-320", "999999999999", "9" * 400, "9" * 5000, "0x" + "f" * 5000, "1.5"),
    *("null", "true", "[]", "{}", '""', "[[1]]", '{"a": 1}', "\\u0000", "\\ud800", "..", "{a}", "$((", "<<E\n"),
    *("0001-01-01T00:00:00", "9999-12-31T23:59:59", "2024-03-13", "01:30:00", "+23:59", "UNLIMITED", "sep=", "Total"),
]
# Some files name others, and a mutation must not send the reader out of its folder.
_LEAVES_THE_FOLDER = re.compile(rb"""["'@]/(?!>)|\.\./|~|\\u002[ef]""", re.IGNORECASE)


def mutated(text, random):
    """A word or a mark is replaced, removed, doubled or moved, or a token is put in."""
    pieces = re.findall(r'"\w*"|[\w.]+|.', text, re.DOTALL)
    for _ in range(random.choice((1, 1, 2, 3))):
        at, token = random.randrange(len(pieces)), random.choice(TOKENS)
        pieces[at] = random.choice((token, token, "", pieces[at] * 2, pieces[at] + token, random.choice(pieces)))
    return "".join(pieces)


@dataclass(frozen=True)
class Parser:
    read: Callable
    samples: list[str]
    takes_a_file: bool = True
    opens_others: bool = False

    def stays_in_its_folder(self, data: bytes) -> bool:
        return not (self.opens_others and _LEAVES_THE_FOLDER.search(data.replace(b"\0", b"")))

    def outcome(self, data: bytes, folder: Path):
        """What it read, or None for a refusal. Anything else that it raises is a fault."""
        try:
            if not self.takes_a_file:
                return [self.read(data.decode(errors="surrogateescape"))]
            (folder / "input").write_bytes(data)
            return [self.read(folder / "input")]
        except (InputError, ClusterUnavailable) as error:
            assert str(error)
            return None


def _rows(parameters):
    rows = [list(row) for _, row in zip(range(100), (row for _, row in parameters.rows), strict=False)]
    assert all(len(row) == len(parameters.columns) for row in rows)
    return parameters.columns, rows


def _workload(path, **options):
    workload = read_workload(path, SacctOptions(**options))
    for job in workload.jobs:
        assert job.submit_s >= 0 and math.isfinite(job.submit_s + job.run_s) and not math.isnan(job.requested_s)
    return workload.cores, workload.jobs


def _workflow(path):
    workflow = read_workflow(path)
    place = {task: position for position, task in enumerate(workflow.order)}
    assert all(place[parent] < place[task] for task, parents in enumerate(workflow.parents) for parent in parents)
    return workflow.tasks, workflow.parents


def _jdl(path):
    jdl = Jdl.from_file(path, lambda warning: None)
    clusters = [jdl.cluster(name) for name in jdl.cluster_names]
    lines = list(zip(range(100), jdl.lines()[0], strict=False))
    return lines, [(it, parse_resources(it.resources), with_macros(it.exec_file, 1)) for it in clusters]


def _trace(path):
    path.with_name("listing").write_text(f"{path.name}\n" * 2)
    return read_trace(path.with_name("listing"))


def _command(text):
    template = CommandTemplate(text, ("a", "seed", ""), outputs=1)
    return template.script(), template.spelled_out(("x y", "'", "$z"), ("out",))


_SWF = "; MaxProcs: 64\n1 0 5 100 4 -1 -1 4 200 -1 1 3 1 -1 1 -1 -1 -1\n2 12 0 36 8 -1 -1 8 72 -1 2 4 1 -1 2 -1 -1 -1\n"
_SACCT_HEADER = "JobID|JobName|State|Submit|Start|End|Elapsed|Timelimit|AllocTRES|ReqMem|AllocGRES|NodeList"
_SACCT = """7_1|a|COMPLETED|2024-03-13T10:00:00|2024-03-13T10:01:00|2024-03-13T11:01:00|01:00:00|1-00:00:00|cpu=4,mem=8G|2Gc|gpu:2|n[1,3]
8|b|CANCELLED by 5|2024-03-13T10:05:00|None|2024-03-13T10:06:00|00:00:00|30:00||||None assigned
"""
_BATSIM = {
    "nb_res": 4,
    "jobs": [{"id": name, "subtime": 1.5, "res": 2, "profile": name, "walltime": 9} for name in "spfr"],
    "profiles": {
        "a": {"type": "delay", "delay": 10, "ret": 0},
        "s": {"type": "composed", "seq": ["a", "h"], "repeat": 3},
        "h": {"type": "parallel_homogeneous", "cpu": 1e9, "com": 0},
        "p": {"type": "parallel", "cpu": [1, 2], "com": [0, 1, 1, 0]},
        "f": {"type": "parallel_homogeneous_pfs", "bytes_to_read": 1, "storage": "pfs"},
        "r": {"type": "recv", "regex": "a.*", "success": "a", "polltime": 0.1},
    },
}
_SIMGRID = """<?xml version="1.0"?><platform version="4.1"><zone id="z" routing="Full">
<host id="h" speed="1Gf,1f,2f,3f" pstate="0" core="1"><prop id="wattage_per_state" value="95:190,9:9,8:8,7:7"/><prop id="sleep_pstates" value="1:2:3"/></host>
<router id="r"/><link id="l" bandwidth="1MBps" latency="5us"/><route src="h" dst="r"><link_ctn id="l"/></route>
<cluster id="c" prefix="n" suffix="" radical="0-1,5" speed="1Gf" bw="125MBps" lat="50us" bb_bw="1GBps"/>
</zone></platform>
"""
_TOPOLOGY = '<platform><cluster id="c" prefix="n" radical="0-3" speed="1f" bw="1Bps" topology="{}" topo_parameters="{}"/></platform>'
_DAX = """<adag name="t"><job id="a" name="a" runtime="1.5"><uses file="f" link="output" size="1000"/></job>
<job id="b"><profile key="cores">2</profile><uses file="f" link="input"/></job>
<child ref="b"><parent ref="a"/></child></adag>
"""
_WFFORMAT = {
    "schemaVersion": "1.5",
    "workflow": {
        "specification": {
            "tasks": [{"id": "a", "children": ["b"], "outputFiles": ["f"]}, {"id": "b", "inputFiles": ["f"]}],
            "files": [{"id": "f", "sizeInBytes": 1000}],
        },
        "execution": {"tasks": [{"id": "a", "runtimeInSeconds": 1.5, "coreCount": 2, "command": {"program": "x"}}]},
    },
}
_OLD_WFFORMAT = {"workflow": {"tasks": [{"name": "a", "runtime": 1, "files": [{"name": "f", "link": "output", "size": 1}]}, {"name": "b", "parents": ["a"]}]}}  # fmt: skip
_FLOW = """[[task]]
name = "fit"
run = "x {a} {input} >{output}"
product = { a = [1, 2], b = "1..2" }
inputs = ["data"]
outputs = ["out/{a}-{b}.txt"]
cores = 2
time = "10m"
[[task]]
name = "plot"
run = "y {inputs}"
inputs = ["out/*.txt"]
after = ["fit"]
"""
_SCENARIO = """seed = 2
[platform]
nodes = 4
[generator]
cores = "2^uniform(0, 2)"
[scheduler]
priorities = { a = 1 }
[[campaign]]
tasks = "endless"
duration = "30s"
spread = 0.2
write = "1MB"
[file_server]
background = [["20m", 1.5]]
thread_rate = "1MB/s"
[[node_power]]
idle = "95W"
"""
_JDL = {"name": "n", "params": ["a 1", 2], "clusters": {"big": {"exec_file": "{HOME}/run {CAMPAIGN_ID}", "walltime": "0:10:00", "max_jobs": 3, "resources": "gpu=1/core=2", "prologue": ["a"]}}}  # fmt: skip
_OAR_JOBS = {"5": {"Job_Id": 5, "state": "Error", "types": ["besteffort"], "message": "R=2,W=1:0:0", "assigned_resources": [1], "events": [{"type": "WALLTIME"}]}}  # fmt: skip


def _of_text(read, *samples):
    return Parser(read, list(samples), takes_a_file=False)


PARSERS = {
    "lines": Parser(lambda path: _rows(from_lines(path)), ["a b\n\né\n"]),
    "table": Parser(
        lambda path: _rows(from_table(path, ["a", "seed", ""], decimal_comma="convert")),
        ['Title\na;seed;note\n0,5;1;"x;\n""y"""\n2;7;z\n', 'sep=,\na, seed\n1, " 2 "\n3, 4\n', '# a seed\n1  "x y"\n\n2 3\n'],
    ),
    "durations": Parser(read_durations, ["time (min)\n90\n1,5\n10m # long\n01:30:00\n"]),
    "recording": Parser(lambda path: read_recording(path, {}), ["time (min);u;y\n0;1;0,5\n1;2;NA\n2;2;1.500,5\n"]),
    "tariff": Parser(lambda path: read_tariff(path, "price", 0), ["time,price\n1h,2\n2024-03-13T12:30:00+01:00,-0.5\n", "date;time;price (ct/kWh)\n14.03.2024;06:00;1,5\n13.03.2024;22:00;2\n", "hour price\n20240313 1\n"]),
    "swf": Parser(_workload, [_SWF, "Title\n" + _SWF.replace(" ", ",")]),
    "sacct": Parser(
        _workload,
        [
            f"{_SACCT_HEADER}\n{_SACCT}",
            f"{_SACCT_HEADER}\n{_SACCT}".replace("|", ",").replace("2024-03-13T", "13/03/2024 "),
            "JobID NCPUS     Submit      Start Elapsed\n----- ----- ---------- ---------- -------\n    1    2K 1710324000 1710324060   10:00\n",
        ],
    ),
    "headless sacct": Parser(lambda path: _workload(path, columns=_SACCT_HEADER.split("|"), timezone="UTC"), [_SACCT]),
    "sinfo": Parser(lambda path: read_platform(path)[0].nodes, ["NODELIST|PARTITION|CPUS|MEMORY|GRES\nn[1-2]|a*|4|8000|gpu:a:2(S:0)\n"]),
    "events": Parser(lambda path: read_events(path, SacctOptions()), ["NodeName|Start|End|State|Reason\nn[1-2]|2024-03-13T10:00:00|Unknown|DOWN|x\n"]),
    "batsim": Parser(_workload, [json.dumps(_BATSIM)], opens_others=True),
    "simgrid": Parser(
        lambda path: read_platform(path)[0].nodes,
        [_SIMGRID, *(_TOPOLOGY.format(*it) for it in (("TORUS", "2,2"), ("FAT_TREE", "2;2,2;1,2;1,1"), ("DRAGONFLY", "1,1;1,1;2,1;2")))],
    ),
    "mpi trace": Parser(_trace, ["0 init\n0 compute 1e6\n0 isend 1 1 100 6\n0 wait 0 1 1\n1 gatherv 1 1 1 0 0\n"]),
    "dax": Parser(_workflow, [_DAX], opens_others=True),
    "wfformat": Parser(_workflow, [json.dumps(_WFFORMAT), json.dumps(_OLD_WFFORMAT)], opens_others=True),
    "flow": Parser(_workflow, [_FLOW], opens_others=True),
    "scenario": Parser(lambda path: load_scenario(path).resolved(), [_SCENARIO]),
    "campaign": Parser(
        lambda path: CampaignOptions.from_file(path).checked(),
        ['command = "x {}"\nparams = "p"\ncores = 2\nweight = 0.5\nmemory = "1G"\ncheckpoint = "USR1"\nenv = { A = 3.10 }\n[on.big]\ncores = 1\n'],
    ),
    "site": Parser(lambda path: read_site(str(path)), ['[limits]\nmax_running_tasks = 10\nstop = "why"\n[defaults]\ncycle = "5s"\noptions = "-a b"\n']),
    "jdl": Parser(_jdl, ["/* note */\n" + json.dumps(_JDL), '{"name": 1, "nb_jobs": 3, "exec_file": "x", "clusters": {"a": {}}}'], opens_others=True),
    "saved table": Parser(lambda path: list(read_columns(path, ["b"])), ['a,b\n"x\ny",2\n']),
    "command": _of_text(_command, "x {a} '{seed}' \"$(y {/.})\" $(({a} + 1)) >{output} <<E\n{}\nE\n"),
    "path": _of_text(lambda text: PathTemplate(text, ("a", "")).of(("x", "y/z.txt")), "out/{a}/{/.}.tsv"),
    "range": _of_text(lambda text: _rows(from_range(text)), "001-250:5, 300..301,-4"),
    "list": Parser(lambda text: _rows(from_product({"a": text.lstrip("@")})), ["x,y", "1..10:2"], takes_a_file=False),
    "node list": _of_text(expand_hostlist, "n[01-03,07]x[1-2],gpu1"),
    "duration": _of_text(units.parse_duration_s, "1h 30.5m", "1-12:00:00"),
    "size": _of_text(units.parse_size_bytes, "2.5GiB"),
    "rate": _of_text(units.parse_rate_bytes_per_s, "125MB/s"),
    "power": _of_text(units.parse_power_w, "1.2kW"),
    "energy": _of_text(units.parse_energy_j, "1.5MWh"),
    "deadline": _of_text(lambda text: parse_deadline(text, 1e9), "06:00", "2027-03-01 06:00+01:00"),
    "distribution": _of_text(lambda text: parse_distribution(text, of_durations=True), "2^lognormal(10m, 0.5)"),
    "setting": _of_text(lambda text: load_scenario({}, parse_settings([text])).resolved(), 'failure.1.at="1h"', "seed=1"),
    "grid": _of_text(lambda text: parse_grid([text]), 'a.b=1,[2,3],"x,y"'),
    "sensor": _of_text(split_sensor, "loadavg:server"),
    "slurm's nodes": _of_text(slurm.parse_nodes, "n1|1/3/0/4|mixed|8000|100|gpu:2|gpu:0|1-00:00:00|up|a,b|\n"),
    "slurm's chart": _of_text(lambda text: slurm.parse_gantt(text, {"n1"}, 0), "5|ann|4|RUNNING|1000|1:00:00|n[1-2]||x\n"),
    "oar's nodes": _of_text(oar.parse_resources, '{"1": {"resource_id": 1, "state": "Alive", "network_address": "n", "available_upto": "9"}}'),
    "oar's jobs": _of_text(oar.parse_jobs, json.dumps(_OAR_JOBS)),
}  # fmt: skip
