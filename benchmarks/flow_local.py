"""Workflows on this machine, which should be otherwise quiet, against make and Snakemake.

Usage: python benchmarks/flow_local.py [CASE]...
Snakemake is installed into a venv of its own: a temporary one, or the one that SNAKEMAKE_VENV names.
"""

import json
import os
import random
import statistics
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from common import FALLOW, fallow, main, output_of, scratch, wall_s

# For each task, the tasks of the layer above whose files it reads.
Graph = dict[str, list[str]]
SHAPES = ((10, 100), (100, 10))
PARENTS, ROUNDS = 3, 5


def layered(layers: int, width: int) -> Graph:
    chance = random.Random(1)
    return {
        f"t{layer}_{place}": [f"t{layer - 1}_{above}" for above in chance.sample(range(width), PARENTS) if layer]
        for layer in range(layers)
        for place in range(width)
    }


def timed(graph: Graph, name: str, text: str, run: Callable[[], object]) -> float:
    """Every tool gets the same tasks: each touches its file, once its parents have touched theirs."""
    with scratch() as folder:
        (folder / name).write_text(text)
        if name == "flow.toml":
            # Like the others, it should not give way to whatever else the machine is doing.
            output_of(*FALLOW, "cluster", "set", "local", "polite=false")
        took_s = wall_s(run)
        made_ns = {task: (folder / task).stat().st_mtime_ns for task in graph}
        assert all(made_ns[parent] <= made_ns[task] for task, parents in graph.items() for parent in parents)
    return took_s


def fallow_s(graph: Graph) -> float:
    text = "".join(
        f'[[task]]\nname = "{task}"\nrun = "touch {task}"\ninputs = {json.dumps(parents)}\noutputs = ["{task}"]\n'
        for task, parents in graph.items()
    )
    return timed(
        graph, "flow.toml", text, lambda: fallow("flow", "run", "flow.toml", "--cluster", "local", "--slots", 2)
    )


def make_s(graph: Graph) -> float:
    rules = "".join(f"{task}: {' '.join(parents)}\n\ttouch {task}\n" for task, parents in graph.items())
    return timed(graph, "Makefile", f"all: {' '.join(graph)}\n{rules}", lambda: output_of("make", "-j2"))


def snakemake_s(graph: Graph, program: Path) -> float:
    text = (
        f"PARENTS = {graph!r}\n"
        "rule all:\n    input: list(PARENTS)\n"
        'rule task:\n    input: lambda wildcards: PARENTS[f"t{wildcards.place}"]\n'
        '    output: "t{place}"\n    shell: "touch {output}"\n'
    )
    return timed(graph, "Snakefile", text, lambda: output_of(program, "--cores", 2, "--quiet", "all"))


def make() -> None:
    """1,000 empty tasks in layers, on 2 cores, against make -j2; rounds alternate"""
    for layers, width in SHAPES:
        graph = layered(layers, width)
        pairs = [(fallow_s(graph), make_s(graph)) for _ in range(ROUNDS)]
        ratios = [ours / theirs for ours, theirs in pairs]
        ours_s, theirs_s = map(statistics.median, zip(*pairs, strict=True))
        print(
            f"  {layers} layers of {width}: fallow {ours_s:.2f} s, make {theirs_s:.2f} s: "
            f"{statistics.median(ratios):.2f} times as long ({min(ratios):.2f} to {max(ratios):.2f})",
            flush=True,
        )


def snakemake() -> None:
    """10 layers of 100 against Snakemake, which runs once, between two runs of fallow"""
    with tempfile.TemporaryDirectory() as temporary:
        venv = Path(os.environ.get("SNAKEMAKE_VENV", temporary)).resolve()
        program = venv / "bin" / "snakemake"
        if not program.exists():
            output_of(sys.executable, "-m", "venv", venv)
            output_of(venv / "bin" / "pip", "install", "snakemake")
        version = output_of(program, "--version").strip()
        graph = layered(*SHAPES[0])
        before_s, theirs_s, after_s = fallow_s(graph), snakemake_s(graph, program), fallow_s(graph)
    ours_s = (before_s + after_s) / 2
    print(f"  fallow {ours_s:.2f} s, Snakemake {version} {theirs_s:.1f} s: {theirs_s / ours_s:.1f} times faster")


if __name__ == "__main__":
    main([make, snakemake])
