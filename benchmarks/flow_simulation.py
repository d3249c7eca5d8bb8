"""The workflow schedulers against their targets. Exits with 1 if one is missed."""

import argparse
import itertools
import json
import random
import sys
import tempfile
from dataclasses import replace
from pathlib import Path
from statistics import geometric_mean, mean

from fallow.api.flows.simulating import simulate_world, workflow_of
from fallow.model.flow_run import FlowWorld
from fallow.policies.workflow.choice import FlowPolicyOptions
from fallow.sim.flows.stream import FlowStream
from yardstick import cost_of, yardstick_s

BANDWIDTH_BYTES_PER_S = 125e6
SHAPES = ((4, 8), (2, 8), (4, 4), (8, 4), (8, 8), (16, 1))
STREAMS = {
    "bursts of 10 an hour": FlowStream(count=30, mean_gap_s=3600, burst=10),
    "bursts of 3 in 5 minutes": FlowStream(count=30, mean_gap_s=300, burst=3),
}
STREAM_WORLD = FlowWorld(16, 8, BANDWIDTH_BYTES_PER_S, run_time_spread=0.2)
STARTUPS_S = (0, 60)
SEEDS = (1, 2, 3)
LAYERS, LAYER_TASKS = 100, 1000


def locality(instances: list[Path]) -> bool:
    """locality over heft. Targets: makespan at most 1 on geometric mean, bytes at most 0.5 summed."""
    workflows, is_met = [workflow_of(path) for path in instances], True
    for nodes, cores in SHAPES:
        world = FlowWorld(nodes, cores, BANDWIDTH_BYTES_PER_S)
        ours, theirs = (
            [simulate_world(w, world, FlowPolicyOptions(name)) for w in workflows] for name in ("locality", "heft")
        )
        times = [one["makespan_s"] / other["makespan_s"] for one, other in zip(ours, theirs, strict=True)]
        moved = [sum(result["moved_bytes"] for result in results) for results in (ours, theirs)]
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
    fixed = {}
    for (name, stream), startup_s in itertools.product(STREAMS.items(), STARTUPS_S):
        for loops in ("merged", "separate"):
            pairs = []
            for seed in SEEDS:
                world = replace(STREAM_WORLD, startup_s=startup_s, seed=seed)
                ours = simulate_world(workflows, world, FlowPolicyOptions(is_elastic=True, loops=loops), stream)
                if (key := (ours["peak_nodes"], seed, name)) not in fixed:
                    fixed[key] = simulate_world(workflows, replace(world, nodes=key[0]), FlowPolicyOptions(), stream)
                pairs.append((ours, fixed[key]))
            keys = ("node_s", "makespan_s", "mean_response_s", "moved_bytes")
            ratios = {key: mean(ours[key] / theirs[key] for ours, theirs in pairs) for key in keys}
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
    """In WfFormat 1.5. Each task reads one to three files from anywhere in the layer before."""
    draws, tasks, files, runs = random.Random(1), [], [], []
    for layer in range(LAYERS):
        for place in range(LAYER_TASKS):
            name = f"t{layer}_{place}"
            parents = [f"t{layer - 1}_{n}" for n in draws.sample(range(LAYER_TASKS), draws.randint(1, 3)) if layer]
            tasks.append({"id": name, "parents": parents, "inputFiles": parents, "outputFiles": [name]})
            files.append({"id": name, "sizeInBytes": round(draws.lognormvariate(16, 1))})
            runs.append({"id": name, "runtimeInSeconds": draws.uniform(1, 20)})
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
