"""The workflow schedulers against their targets. Exits with 1 if one is missed."""

import argparse
import itertools
import json
import sys
import tempfile
from pathlib import Path
from statistics import geometric_mean

from fallow.api.flows.simulating import workflow_of
from fallow.api.reproducing.benaissa import (
    BANDWIDTH_BYTES_PER_S,
    ElasticOverFixed,
    layered_workflow,
    locality_over_heft,
)
from fallow.model.flow_run import FlowWorld
from fallow.policies.workflow.choice import FlowPolicyOptions
from fallow.sim.flows.stream import FlowStream
from yardstick import cost_of, yardstick_s

SHAPES = ((4, 8), (2, 8), (4, 4), (8, 4), (8, 8), (16, 1))
STREAMS = {
    "bursts of 10 an hour": FlowStream(count=30, mean_gap_s=3600, burst=10),
    "bursts of 3 in 5 minutes": FlowStream(count=30, mean_gap_s=300, burst=3),
}
STARTUPS_S = (0, 60)
SEEDS = (1, 2, 3)
LAYERS, LAYER_TASKS = 100, 1000


def locality(instances: list[Path]) -> bool:
    """locality over heft. Targets: makespan at most 1 on geometric mean, bytes at most 0.5 summed."""
    workflows, is_met = [workflow_of(path) for path in instances], True
    for nodes, cores in SHAPES:
        times, *moved = locality_over_heft(workflows, FlowWorld(nodes, cores, BANDWIDTH_BYTES_PER_S))
        is_met &= geometric_mean(times) <= 1 and moved[0] <= moved[1] / 2
        print(
            f"  {nodes:2} x {cores} cores: makespan {geometric_mean(times):.3f} ({min(times):.3f} to {max(times):.3f}),"
            f" bytes {moved[0] / moved[1]:.2f} ({moved[0] / 1e9:.1f} of {moved[1] / 1e9:.1f} GB)",
            flush=True,
        )
    return is_met


def elastic(instances: list[Path]) -> bool:
    """Elastic over fixed at its peak size. Targets, for the default: node time at most 0.6, makespan at most 1.1."""
    workflows, is_met = [workflow_of(path) for path in instances], True
    for name, stream in STREAMS.items():
        compared = ElasticOverFixed(workflows, stream)
        for startup_s, loops in itertools.product(STARTUPS_S, ("merged", "separate")):
            ratios = compared.ratios(loops, startup_s, SEEDS)
            if loops == FlowPolicyOptions().loops:
                is_met &= ratios["node_s"] <= 0.6 and ratios["makespan_s"] <= 1.1
            figures = ", ".join(f"{key} {ratio:.3f}" for key, ratio in ratios.items())
            print(f"  {name}, start-up {startup_s:2} s, {loops:8}: {figures}", flush=True)
    return is_met


def scale(_: list[Path]) -> bool:
    """100,000 tasks read, planned and simulated on 32 nodes of 8 cores. Target: 20 yardsticks."""
    is_met = True
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "layers.json")
        path.write_text(json.dumps(layered_graph()))
        command = [sys.executable, "-m", "fallow", "flow", "simulate", str(path), "--json"]
        command += ["--nodes", "32", "--cores", "8", "--bandwidth", "125MB/s", "--scheduler"]
        for scheduler in ("list", "batch", "heft", "locality", "locality --elastic"):
            unit_s, cost = yardstick_s(), cost_of(command + scheduler.split())
            is_met &= cost.cpu_s <= 20 * unit_s
            print(f"  {scheduler:19}{cost.cpu_s / unit_s:5.1f} yardsticks, {cost.peak_bytes / 1e6:.0f} MB", flush=True)
    return is_met


def layered_graph() -> dict:
    """In WfFormat 1.5."""
    tasks, files, runs = [], [], []
    for task in layered_workflow(LAYERS, LAYER_TASKS).tasks:
        tasks.append({"id": task.name, "parents": task.inputs, "inputFiles": task.inputs, "outputFiles": task.outputs})
        files.append({"id": task.name, "sizeInBytes": task.output_sizes_bytes[0]})
        runs.append({"id": task.name, "runtimeInSeconds": task.time_s})
    workflow = {"specification": {"tasks": tasks, "files": files}, "execution": {"tasks": runs}}
    return {"name": "layers", "schemaVersion": "1.5", "workflow": workflow}


def main() -> int:
    cases = {case.__name__: case for case in (locality, elastic, scale)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"of {', '.join(cases)}; default: all")
    default_folder = Path(__file__).resolve().parents[2] / "shared" / "data" / "workflows"
    parser.add_argument("--instances", type=Path, default=default_folder, help="a folder of WfFormat and DAX files")
    options = parser.parse_args()
    instances = sorted(options.instances.glob("*"))
    is_met = True
    for name in options.cases or cases:
        if name not in cases or (not instances and name != "scale"):
            parser.error(f"{name} is not a case, or {options.instances} holds no workflow")
        print(f"{name}: {cases[name].__doc__}", flush=True)
        is_met &= cases[name](instances)
    return 0 if is_met else 1


if __name__ == "__main__":
    sys.exit(main())
