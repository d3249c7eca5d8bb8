"""The file server's experiments of `fallow identify`, in simulation."""

import math
from collections.abc import Mapping
from functools import partial
from typing import Any

from fallow.api.identify.experiments import Experiments, Shape, bare_cluster
from fallow.api.simulating.simulations import ScenarioSource, simulate
from fallow.formats.recordings import Recorded
from fallow.formats.scenarios.scenario import Scenario, load_scenario
from fallow.formats.scenarios.sections import CampaignSection, FileServerSection, HarvestSection
from fallow.model.errors import InputError
from fallow.model.file_server import LOAD_SAMPLE_S
from fallow.model.units import format_size
from fallow.report.slowdown import Level, Slowdown, ninth_decile
from fallow.sim.building import build_simulation
from fallow.sim.file_server import FileServer, Transfer
from fallow.sim.generator import stream
from fallow.sim.tasks import Tasks

# The top stair keeps this share of the threads busy.
_TOP_SHARE, _LEAST_SPREAD = 0.6, 0.3
_BUSY_SHARES = (0.25, 0.5, 0.6, 0.7, 0.8, 0.85, 0.9, 0.93, 0.96)
_TRANSFERS_PER_LEVEL = 10_000


def simulate_load_experiments(
    source: ScenarioSource, settings: Mapping[str, Any] | None, shape: Shape, most_slowdown: float
) -> tuple[Experiments, Slowdown]:
    """On the scenario's file server, without other users: step the tasks of the first campaign that uses it, and
    time its transfers under rising random traffic.
    """
    scenario = load_scenario(source, settings)
    sections = scenario.sections(CampaignSection)
    number = next((number for number, it in enumerate(sections) if it.read_bytes or it.write_bytes), None)
    if number is None:
        error = InputError("no campaign uses the file server", 'give one a key such as write = "100MB"')
        raise scenario.placed(error, "file_server")
    data, server, campaign = scenario.resolved(), scenario.section(FileServerSection), sections[number]
    base, cores = bare_cluster(scenario, number)
    base["campaign"][0] |= {key: it for key, it in data["campaign"][number].items() if key in ("read", "write")}
    # Equal tasks would all write in step with the sampling of the load, which then counts them twice or not at all.
    base["campaign"][0]["spread"] = max(campaign.spread, _LEAST_SPREAD)
    base["file_server"] = {key: data["file_server"][key] for key in ("reference", "threads", "thread_rate")}
    base["harvest"]["start_delay"] = data["harvest"]["start_delay"]
    cycle_s, size_bytes = (
        scenario.section(HarvestSection).cycle_s,
        (campaign.read_bytes or 0) + (campaign.write_bytes or 0),
    )
    sample, transfer_s = Tasks(campaign, "sample", scenario.seed), size_bytes / server.thread_bytes_per_s
    task_s = sum(map(sample.left_s, range(1, 201))) / 200 + transfer_s
    top = _TOP_SHARE * cycle_s * min(server.threads / transfer_s, cores / campaign.cores / task_s)
    # A stair has to outlast the load average too.
    staircase = shape.staircase(top / max(shape.stairs, 1), (task_s + 100) / cycle_s)
    base["workload"] = {"length": f"{len(staircase.levels()) * staircase.hold * cycle_s:f}s"}
    outcome = simulate(base, controller=staircase)
    assert outcome.harvest is not None
    loads = [0.0, *(row.load for row in outcome.loads or ())]
    times_s, rows = zip(*outcome.harvest.cycles, strict=True)
    outputs: list[float | None] = [loads[math.floor(time_s / LOAD_SAMPLE_S)] for time_s in times_s]
    inputs = [row.input / campaign.cores for row in rows]
    note = f"Simulated with tasks that move {format_size(size_bytes)}: up to {max(staircase.levels()):.3g} a cycle."
    done = Experiments([Recorded("the load's staircase", {"input": inputs}, outputs, list(times_s))], cycle_s, [note])
    write_bytes, read_bytes = campaign.write_bytes or size_bytes, campaign.read_bytes or size_bytes
    bare = Scenario(None, {"platform": {"nodes": 1}, "file_server": base["file_server"], "seed": scenario.seed}, {})
    rest = Level(0.0, 0.0, write_bytes / server.thread_bytes_per_s, read_bytes / server.thread_bytes_per_s)
    return done, Slowdown([rest, *(_level(bare, it, write_bytes, read_bytes) for it in _BUSY_SHARES)], most_slowdown)


def _level(scenario: Scenario, busy_share: float, write_bytes: int, read_bytes: int) -> Level:
    """Writes and reads in turn, at random times, that keep this share of the threads busy."""
    simulation, random = build_simulation(scenario), stream(scenario.seed, "transfers")
    server = FileServer(simulation, scenario)
    bytes_per_s = busy_share * server.section.threads * server.section.thread_bytes_per_s
    transfers: list[Transfer] = []

    def ask(size_bytes: int) -> None:
        transfers.append(server.ask(0, size_bytes, lambda: None))

    time_s = 0.0
    for size_bytes in (write_bytes, read_bytes) * (_TRANSFERS_PER_LEVEL // 2):
        time_s += random.expovariate(2 * bytes_per_s / (write_bytes + read_bytes))
        simulation.at(time_s, partial(ask, size_bytes))
    simulation.run(time_s)
    write_s, read_s = (
        ninth_decile([it.start_s - it.asked_s + it.length_s for it in transfers[first::2] if it.start_s is not None])
        for first in (0, 1)
    )
    # A load average's mean is that of the busy threads.
    return Level(server.thread_s[0] / time_s, bytes_per_s, write_s, read_s)
