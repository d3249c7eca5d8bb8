"""What the readers cost, and how soon input past a limit is refused: python benchmarks/readers.py [growth] [refusals]

Each figure comes from a process of its own. Times are processor times.
"""

# ruff: noqa: E501 - a case reads best on one line

import gzip
import importlib
import json
import os
import resource
import shlex
import subprocess
import sys
import time
from collections.abc import Callable, Iterable
from pathlib import Path

from common import FALLOW, main, scratch

MEMORY_CAP_BYTES, TIME_CAP_S = 2 << 30, 60


def _lines(head: str, line: str, tail: str = "") -> Callable[[int], str]:
    """`#` in `line` is its number, and `@` the one before."""
    return lambda count: head + "".join(line.replace("#", str(n + 1)).replace("@", str(n)) for n in range(count)) + tail


def _batsim(count: int) -> str:
    jobs = [{"id": n, "subtime": n, "res": 1, "profile": str(n)} for n in range(count)]
    return json.dumps({"jobs": jobs, "profiles": {str(n): {"type": "delay", "delay": n} for n in range(count)}})


def _wfformat(count: int) -> str:
    tasks = [{"id": f"t{n}", "inputFiles": [f"f{n // 2 - 1}"], "outputFiles": [f"f{n}"]} for n in range(count)]
    return json.dumps({"schemaVersion": "1.5", "workflow": {"specification": {"tasks": tasks}}})


def _jdl(count: int) -> str:
    return json.dumps(
        {"name": "n", "exec_file": "x", "clusters": {"a": {}}, "params": [f"{n} a" for n in range(count)]}
    )


def _fan_out(count: int) -> str:
    step = f'[[task]]\nrange = "1-{count // 2}"\nrun = "x {{}}"\n'
    last = '[[task]]\nname = "c"\nrun = "x"\ninputs = "b/*"\n'
    return f'{step}name = "a"\noutputs = "a/{{}}"\n{step}name = "b"\ninputs = "a/{{}}"\noutputs = "b/{{}}"\n{last}'


def _trace(count: int) -> str:
    Path("rank").write_text(_lines("", "0 compute #\n")(count))
    return "rank\n"


def _drain(rows: Iterable[object]) -> None:
    for _ in rows:
        pass


_WORKLOAD = "workloads", lambda it, path: it.read_workload(path)
_PLATFORM = "workloads", lambda it, path: it.read_platform(path)
_WORKFLOW = "flows.reading", lambda it, path: it.read_workflow(path)
_SACCT = (
    "JobID|User|State|Submit|Start|End|Timelimit|AllocTRES|NodeList\n",
    "#|u|COMPLETED|1700#|1800#|1900#|10:00|cpu=4|n1\n",
)
_DAX_JOB = '<job id="#" runtime="1"><uses file="@" link="input"/><uses file="#" link="output" size="1"/></job>\n'
_DAX_LINK = '<job id="#"><uses file="f" link="inout"/></job><child ref="#"><parent ref="@"/></child>\n'
_HOST = (
    '<host id="#" speed="1Gf"/><link id="l#" bandwidth="1GBps"/><route src="#" dst="1"><link_ctn id="l#"/></route>\n'
)
# The usual count of rows, what writes so many, and the module of fallow.formats that reads them, with the call.
READERS = {
    "parameters": (100_000, _lines("", "data/#.fa\n"), "parameters", lambda it, path: _drain(it.from_lines(path).rows)),
    "table": (30_000, _lines("a,b\n", "0.#,x#\n"), "tables", lambda it, path: _drain(it.from_table(path, ["a"]).rows)),
    "JDL": (30_000, _jdl, "jdl", lambda it, path: _drain(it.with_unique_names(*it.Jdl.from_file(path, print).lines()))),
    "SWF": (50_000, _lines("", "# # 0 10 1 -1 -1 1 20 -1 1 1 1 -1 1 -1 -1 -1\n"), *_WORKLOAD),
    "sacct": (10_000, _lines(*_SACCT), *_WORKLOAD),
    "Batsim JSON": (10_000, _batsim, *_WORKLOAD),
    "sinfo": (5_000, _lines("", "n#|all|32|128000|gpu:2\n"), *_PLATFORM),
    "SimGrid XML": (3_000, _lines('<platform><zone id="z">', _HOST, "</zone></platform>"), *_PLATFORM),
    "MPI trace": (30_000, _trace, "batsim.mpi_traces", lambda it, path: it.read_trace(Path(path))),
    "WfFormat": (10_000, _wfformat, *_WORKFLOW),
    "DAX": (10_000, _lines("<adag>", _DAX_JOB, "</adag>"), *_WORKFLOW),
    "reused names": (10_000, _lines('<adag><job id="0"/>', _DAX_LINK, "</adag>"), *_WORKFLOW),
    "workflow TOML": (2_000, _lines("", '[[task]]\nname = "#"\nrun = "x"\ninputs = "@"\noutputs = "#"\n'), *_WORKFLOW),
    "fan-out": (4_000, _fan_out, *_WORKFLOW),
    "scenario": (
        2_000,
        _lines("", '[[failure]]\nat = "#s"\nlength = "1h"\n'),
        "scenarios.scenario",
        lambda it, path: it.load_scenario(path),
    ),
    "durations": (50_000, _lines("", "#.5\n"), "durations", lambda it, path: it.read_durations(path)),
    "recording": (10_000, _lines("t,u,y\n", "#,1,0.#\n"), "recordings", lambda it, path: it.read_recording(path, {})),
    "tariff": (
        10_000,
        _lines("time_s,price\n", "#,0.#\n"),
        "tariffs",
        lambda it, path: it.read_tariff(path, "price", 0),
    ),
    "saved run": (
        50_000,
        _lines("a,b\n", "#,0-3\n"),
        "run_folder",
        lambda it, p: _drain(it.read_columns(Path(p), ["a"])),
    ),
}


def _memory_kb(key: str) -> int:
    return int(Path("/proc/self/status").read_text().partition(f"{key}:")[2].split()[0])


def _read(name: str) -> None:
    """Prints the time, and the growth of the peak memory in MB."""
    _, _, module, read = READERS[name]
    reader = importlib.import_module(f"fallow.formats.{module}")
    started_s, before_kb = time.process_time(), _memory_kb("VmHWM")
    read(reader, "input")
    print(time.process_time() - started_s, (_memory_kb("VmHWM") - before_kb) / 1000)


def growth() -> None:
    """each reader at its usual size and at ten times that; ratios near 10 are in step"""
    with scratch():
        for name, (count, text_of, _, _) in READERS.items():
            figures = []
            for size in (count, 10 * count):
                Path("input").write_text(text_of(size))
                figures += map(float, subprocess.check_output([sys.executable, __file__, "--read", name]).split())
            usual_s, usual_mb, large_s, large_mb = figures
            memory = "under 3 MB" if large_mb < 3 else f"{large_mb:.0f} MB, x{large_mb / max(usual_mb, 0.1):.1f}"
            print(
                f"  {name:<14} {10 * count:>9,} rows: {large_s:5.2f} s, x{large_s / usual_s:4.1f}; {memory}", flush=True
            )


def _write_excesses() -> None:
    def packed(name: str, head: str, repeated: str) -> None:
        member = gzip.compress(repeated.encode() * (10_000_000 // len(repeated)))
        Path(name).write_bytes(gzip.compress(head.encode()) + member * 1000)

    packed("lines.gz", "a\n", "1\n")
    packed("blank.gz", "; MaxProcs: 1\n", "\n")
    packed("jobs.gz", "", "1 0 0 10 1 -1 -1 1 20 -1 1 1 1 -1 1 -1 -1 -1\n")
    packed("json.gz", '{"jobs": [', "{},")
    for name, head, repeated, size_bytes in (("line", '{"a": "', "x", 10**9), ("lines", "", "1\n", 202_000_000)):
        with open(name, "w") as file:
            file.write(head)
            file.writelines(repeated * (10**6 // len(repeated)) for _ in range(size_bytes // 10**6))
    entities = "".join(f'<!ENTITY e{n} "{f"&e{n - 1};" * 10}">' for n in range(1, 12))
    step, many = '[[task]]\nrun = "x {}"\n', 10**12
    one_job = {"nb_res": 2, "jobs": [{"id": 1, "subtime": 0, "res": 2, "profile": "a"}]}
    talk = {"type": "parallel_homogeneous", "cpu": 1, "com": 1}
    texts = {
        "entities.xml": f'<!DOCTYPE adag [<!ENTITY e0 "x">{entities}]><adag><job id="&e11;"/></adag>',
        "comment.xml": "<adag><!--" + "x" * 100_000_000,
        "deep.xml": "<adag>" + "<a>" * 10**6,
        "deep.json": '{"a":' * 10**6,
        "deep.toml": "a = " + "[" * 10**5,
        "dotted.toml": "a." * 400_000 + "a = 1\n",
        "radical.xml": f'<platform><cluster id="c" radical="0-{many}" speed="1Gf"/></platform>',
        "hostlist": "n[1-1000000]x[1-1000000]|all|4|8000|(null)\n",
        "fan.toml": f'{step}name = "a"\nrange = "1-50000000"\n',
        "pairs.toml": f'{step}name = "a"\nrange = "1-9999"\noutputs = "o{{}}"\n{step}name = "b"\nrange = "1-9999"\ninputs = "o*"\n',
        "one.toml": '[[task]]\nname = "a"\nrun = "x"\n',
        "one.swf": "1 0 0 10 1 -1 -1 1 20 -1 1 1 1 -1 1 -1 -1 -1\n",
        "repeats.json": json.dumps(one_job | {"profiles": {"a": {"type": "composed", "seq": ["b"], "repeat": many - 1}, "b": talk}}),
        "jdl.json": json.dumps({"name": "n", "nb_jobs": many, "clusters": {"local": {"exec_file": "x"}}}),
    }  # fmt: skip
    for name, text in texts.items():
        Path(name).write_text(text)


# Each of these takes a file, whatever it is.
_READING = (
    "submit x --params", "submit x --table", "submit --jdl", "submit --file", "simulate", "simulate one.swf --platform",
    "flow show", "identify", "simulate one.swf --set campaign.tasks=1 --set campaign.durations=",
)  # fmt: skip
_TERA = 10**12
EXCESSES = (
    *(f"{command} {name}".replace("= ", "=") for command in _READING for name in ("/dev/zero", "line", "lines.gz")),
    *(f"{command} lines" for command in ("submit x --params", "simulate", "identify")),
    "submit x --params - <numbers",
    *(f"simulate {name}" for name in ("blank.gz", "jobs.gz", "json.gz", "deep.json", "deep.toml", "dotted.toml", "repeats.json")),
    *(f"flow show {name}" for name in ("entities.xml", "comment.xml", "deep.xml", "deep.json", "fan.toml", "pairs.toml")),
    *(f"simulate one.swf --platform {name}" for name in ("entities.xml", "deep.xml", "radical.xml", "hostlist")),
    *(f"simulate one.swf --set {key}={_TERA}" for key in ("platform.nodes", "platform.cores_per_node", "campaign.tasks")),
    f"simulate one.swf --set failure.at=1s --set failure.nodes=0-{_TERA}",
    f"submit x --range 1-{_TERA}",
    "submit x --product a=1..1000000 --product b=1..1000000",
    "submit --jdl jdl.json",
    f"sweep one.swf --vary scheduler.policy=fcfs,easy --seeds {_TERA}",
    f"generate out.swf --jobs {_TERA}",
    *(f"flow simulate one.toml {flag} {_TERA}" for flag in ("--nodes", "--cores", "--count")),
)  # fmt: skip


def _cap() -> None:
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY_CAP_BYTES, MEMORY_CAP_BYTES))
    resource.setrlimit(resource.RLIMIT_CPU, (TIME_CAP_S, TIME_CAP_S))


def refusals() -> None:
    """commands given more than a limit allows, under `ulimit -v` of 2 GiB; writes 1.4 GB of files"""
    with scratch():
        # In a child, since a peak of memory is inherited.
        subprocess.run([sys.executable, __file__, "--write"], check=True)
        for words in ("--version", *EXCESSES):
            pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
            command = [*FALLOW, *shlex.split(words.removesuffix("<numbers"))]
            if words.endswith("<numbers"):
                command = ["sh", "-c", f'seq {_TERA} | "$@"', "sh", *command]
            with subprocess.Popen(command, text=True, preexec_fn=_cap, **pipes) as process:
                said = process.stderr.read().strip().rpartition("\n")[2]
                _, status, usage = os.wait4(process.pid, 0)
            cost = f"{usage.ru_utime + usage.ru_stime:4.1f} s, {usage.ru_maxrss / 1000:3.0f} MB"
            print(f"  exit {os.waitstatus_to_exitcode(status)}, {cost}: {words}\n      {said[:150]}", flush=True)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--read"]:
        _read(sys.argv[2])
    elif sys.argv[1:] == ["--write"]:
        _write_excesses()
    else:
        main([growth, refusals])
