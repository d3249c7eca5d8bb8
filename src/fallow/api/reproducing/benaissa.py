"""Benaissa's report (2020) has no experiment. These test the one figure that it quotes, and what it suggests."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product
from random import Random
from statistics import fmean, geometric_mean
from typing import Any, NamedTuple

from fallow.api.flows.simulating import simulate_world, workflow_of
from fallow.api.reproducing.publications import SOURCES, Given
from fallow.api.reproducing.windows import MOST_HARVESTED_CORES, harvested, owning_up, windows_of
from fallow.model.flow_run import FlowWorld
from fallow.model.workflow import FlowTask, Workflow, build_workflow
from fallow.policies.workflow.choice import FlowPolicyOptions
from fallow.report.reproduction import OURS, PUBLISHED, Claim, Column, Reproduction, Row, Table
from fallow.sim.flows.stream import FlowStream

BANDWIDTH_BYTES_PER_S = 125e6
STREAM_WORLD = FlowWorld(16, 8, BANDWIDTH_BYTES_PER_S, run_time_spread=0.2)
ELASTIC_FIGURES = {
    "node_s": "Node time",
    "makespan_s": "Makespan",
    "mean_response_s": "Mean response",
    "moved_bytes": "Bytes moved",
}
_WORLD = FlowWorld(4, 8, BANDWIDTH_BYTES_PER_S)
_PUBLISHED_GAIN = 0.08
# Each task is a job, so short ones get fewer days.
_DAYS_BY_LENGTH = {"1m": 1, "10m": 2, "1h": 7}
_CONTROLLERS = ("tap", "cigri", "queue-pi", "auto")
_SNAPSHOT_S, _STARTUP_S = 30.0, 60.0


def reproduce(given: Given) -> Reproduction:
    workflows = [workflow_of(path) for path in given.workflows] or [
        layered_workflow(layers, width) for layers, width in ((4, 40), (8, 16), (12, 6))
    ]
    stream = FlowStream(count=max(12, len(workflows)), mean_gap_s=100)
    # The quickest first, so that a workflow too wide for the nodes is refused at once.
    batches = _batches(workflows, stream)
    # The two experiments on workflows that follow count as a run each.
    runs = len(_DAYS_BY_LENGTH) * max(1, len(given.traces)) * len(_CONTROLLERS) + 2
    found = queue_pi(replace(given, on_progress=lambda done, _: given.on_progress(done, runs))) + batches
    given.on_progress(runs - 2, runs)
    found += _locality(workflows)
    given.on_progress(runs - 1, runs)
    found += _loops(workflows, stream)
    found.differences.append("The report measures nothing on workflows. The platforms and the arrivals are fallow's.")
    if not given.workflows:
        found.differences.append(
            "No workflow was given, so three are generated. For real ones, add --workflow FILE, once for each."
            f" {SOURCES['workflow']}"
        )
    return found


def queue_pi(given: Given) -> Reproduction:
    cases = [
        (window, length)
        for length, days in _DAYS_BY_LENGTH.items()
        for window in windows_of(given.traces, days, MOST_HARVESTED_CORES)
    ]
    rows, gains = [Row("Unknown tasks", PUBLISHED, [*[None] * len(_CONTROLLERS), _PUBLISHED_GAIN])], []
    runs = given.each(list(product(cases, _CONTROLLERS)))
    usages = (harvested(window, name, length)["usage"] for (window, length), name in runs)
    for window, length in cases:
        usage = {name: next(usages) for name in _CONTROLLERS}
        gains.append(usage["queue-pi"] / usage["tap"] - 1 if usage["tap"] else 0.0)
        rows.append(Row(f"{length} tasks, {window.name}", OURS, [*usage.values(), gains[-1]]))
    columns = [*(Column(name, name) for name in _CONTROLLERS), Column("gain", "PI over tap", "{:+.1%}")]
    found = Reproduction([Table("The tasks' usage of the cluster", columns, rows, "section 5.2")])
    reached = sum(gain >= _PUBLISHED_GAIN for gain in gains)
    evidence = (
        f"It gains that much in {reached} of these {len(gains)} cases: from {min(gains):+.0%} to {max(gains):+.0%}."
    )
    claim = "a PI on the queue gains 8% in usage over CiGri's tap"
    found.claims.append(Claim(claim, "section 5.2", 2 * reached > len(gains), evidence))
    found.differences.append(
        "The report takes the 8% from Stahl and others (2018), and gives no workload. It is read here as relative to"
        " the tasks' usage under the tap of the papers. cigri is the tap that CiGri 3.2.1 ships. The cluster starts"
        " each window empty."
    )
    return owning_up(found, given.traces)


def layered_workflow(layers: int, width: int) -> Workflow:
    """Each task reads the files of one to three tasks from anywhere in the layer before."""
    draws, tasks = Random(1), []
    for layer, place in product(range(layers), range(width)):
        name = f"t{layer}_{place}"
        inputs = tuple(f"t{layer - 1}_{it}" for it in draws.sample(range(width), draws.randint(1, 3)) if layer)
        sizes = (round(draws.lognormvariate(16, 1)),)
        tasks.append(
            FlowTask(name, time_s=draws.uniform(1, 20), inputs=inputs, outputs=(name,), output_sizes_bytes=sizes)
        )
    return build_workflow(f"{layers} layers of {width}", tasks)


def _batches(workflows: Sequence[Workflow], stream: FlowStream) -> Reproduction:
    policies = {
        "A snapshot when the batch ends": FlowPolicyOptions("batch"),
        f"A snapshot every {_SNAPSHOT_S:.0f} s": FlowPolicyOptions("batch", period_s=_SNAPSHOT_S),
        "No batches: Graham's list": FlowPolicyOptions("list"),
    }
    results = {name: simulate_world(workflows, _WORLD, options, stream) for name, options in policies.items()}
    columns = [Column(key, f"{ELASTIC_FIGURES[key]}, s", "{:,.0f}") for key in ("makespan_s", "mean_response_s")]
    rows = [Row(name, OURS, [result[column.key] for column in columns]) for name, result in results.items()]
    late_s, early_s, _ = (result["mean_response_s"] for result in results.values())
    evidence = f"The mean response goes from {late_s:,.0f} s to {early_s:,.0f} s."
    return Reproduction(
        [Table(f"Shmoys's batches: {stream.count} workflows arrive on 4 nodes of 8 cores", columns, rows)],
        [Claim("a snapshot before the batch has ended may do better", "section 5.1", early_s < late_s, evidence)],
    )


class OverHeft(NamedTuple):
    makespans: list[float]  # locality's over heft's, for each workflow
    moved_bytes: float
    heft_moved_bytes: float


def locality_over_heft(workflows: Sequence[Workflow], world: FlowWorld) -> OverHeft:
    ours, theirs = (
        [simulate_world(workflow, world, FlowPolicyOptions(name)) for workflow in workflows]
        for name in ("locality", "heft")
    )
    makespans = [_ratio(one, other, "makespan_s") for one, other in zip(ours, theirs, strict=True)]
    return OverHeft(makespans, *(sum(result["moved_bytes"] for result in results) for results in (ours, theirs)))


def _ratio(ours: dict[str, Any], theirs: dict[str, Any], key: str) -> float:
    return float(ours[key] / theirs[key]) if theirs[key] else 1.0


def _locality(workflows: Sequence[Workflow]) -> Reproduction:
    makespans, ours, theirs = locality_over_heft(workflows, _WORLD)
    columns = (
        Column("makespan_over_heft", "Makespan over heft's", "{:.3f}"),
        Column("moved_mb", "MB moved", "{:,.0f}"),
    )
    rows = [Row("heft", OURS, (1, theirs / 1e6)), Row("locality", OURS, (geometric_mean(makespans), ours / 1e6))]
    evidence = f"locality moves {ours / 1e6:,.0f} MB, and heft {theirs / 1e6:,.0f} MB."
    return Reproduction(
        [Table("Croubois's grouping: each workflow alone on 4 nodes of 8 cores, at 125 MB/s", columns, rows)],
        [Claim("grouping tasks with their data cuts communication", "section 5.3", ours < theirs, evidence)],
    )


@dataclass
class ElasticOverFixed:
    """Compares an elastic platform with a fixed one of its peak size, which is simulated once for all that share it."""

    workflows: Sequence[Workflow]
    stream: FlowStream

    def __post_init__(self) -> None:
        self._fixed: dict[tuple[int, int], dict[str, Any]] = {}

    def ratios(self, loops: str, startup_s: float, seeds: Sequence[int]) -> dict[str, float]:
        """Each of `ELASTIC_FIGURES`, as a mean over the seeds."""
        pairs = []
        for seed in seeds:
            world, options = replace(STREAM_WORLD, seed=seed), FlowPolicyOptions(is_elastic=True, loops=loops)
            ours = simulate_world(self.workflows, replace(world, startup_s=startup_s), options, self.stream)
            if (key := (ours["peak_nodes"], seed)) not in self._fixed:
                self._fixed[key] = simulate_world(self.workflows, replace(world, nodes=key[0]), None, self.stream)
            pairs.append((ours, self._fixed[key]))
        return {key: fmean(_ratio(*pair, key) for pair in pairs) for key in ELASTIC_FIGURES}


def _loops(workflows: Sequence[Workflow], stream: FlowStream) -> Reproduction:
    compared = ElasticOverFixed(workflows, stream)
    separate, merged = (compared.ratios(loops, _STARTUP_S, [1]) for loops in ("separate", "merged"))
    columns = [Column(key.rpartition("_")[0], heading, "{:.3f}") for key, heading in ELASTIC_FIGURES.items()]
    rows = [Row("Separate loops", OURS, list(separate.values())), Row("One loop", OURS, list(merged.values()))]
    held, response = (_ratio(merged, separate, key) for key in ("node_s", "mean_response_s"))
    title = f"Up to 16 elastic nodes that start in {_STARTUP_S:.0f} s, over a fixed platform of their peak size"
    claim = Claim(
        "one loop for scheduling and allocation may be more efficient than two",
        "section 5.3",
        held < 1 and response <= 1,
        f"Its node time differs by {held - 1:+.1%}, and its mean response by {response - 1:+.1%}.",
    )
    return Reproduction([Table(title, columns, rows)], [claim])
