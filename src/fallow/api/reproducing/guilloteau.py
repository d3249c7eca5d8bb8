"""The experiment of Guilloteau, Richard, Robu and Rutten (ICSTCC 2021): two campaigns that share a file server."""

import tomllib
from collections.abc import Mapping, Sequence
from importlib import resources
from typing import NamedTuple

from fallow.api.reproducing.publications import Given
from fallow.api.simulating.simulations import Outcome, simulate
from fallow.report.reproduction import (
    OURS,
    PUBLISHED,
    Claim,
    Column,
    Panel,
    Plot,
    Reproduction,
    Row,
    Table,
    draw_panels,
)

SCENARIO = tomllib.loads(resources.files("fallow.sim").joinpath("example_files/file_server.toml").read_text())
# The slides give three phases and no levels.
_OTHERS = {"file_server.background": [["10m", 1.5], ["20m", 0.5], ["30m", 0]]}
_SOURCE = 'the slide "Comparison"'


class Figures(NamedTuple):
    above: float
    a_third_above: float
    two_thirds_above: float
    usage: float
    usage_with_others: float


_COLUMNS = (
    Column("share_above_reference", "Load > 3"),
    Column("share_a_third_above", "Load > 4"),
    Column("share_two_thirds_above", "Load > 5"),
    Column("usage", "Usage"),
    Column("usage_with_others", "With others"),
)
# The slides call the tap "Original".
_PUBLISHED = {
    "tap": Figures(0.8049, 0.7561, 0.6098, 0.637, 0.738),
    "scan": Figures(0.1786, 0.0714, 0.0357, 0.138, 0.161),
    "mpc": Figures(0.8902, 0.8415, 0.5976, 0.282, 0.445),
    "simple": Figures(0.2593, 0.1111, 0.0740, 0.174, 0.230),
    "biphasic": Figures(0.37, 0.10, 0.07, 0.196, 0.258),
}
STRATEGIES = tuple(_PUBLISHED)
_DIFFERENCES = (
    "The slides measured a real NFS server, and these are simulated on a model of one: 8 threads of 18.6 MB/s, whose"
    " load is averaged as Linux does it. The figures do not match the published ones, and only their order compares.",
    "The slides do not define usage. Here it is the tasks' computing time over all core time, and a mean load of 3"
    " allows 30.4%. Theirs rises with other users, so it seems to count their jobs, and perhaps the writes.",
    "The slides do not say whether the overload was measured with other users. Here it is without. Nor do they give"
    " those users' load: here they keep 1.5 threads busy from minute 10, and 0.5 from minute 20 to 30.",
    "The slides give no gains, and only the names of scan and mpc. Tasks here vary in length by 20%.",
)


def alone_and_with_others(controller: str) -> tuple[Outcome, Outcome]:
    chosen = {"harvest.controller": controller}
    return simulate(SCENARIO, chosen), simulate(SCENARIO, chosen | _OTHERS)


def overload_of(outcome: Outcome) -> tuple[float, float, float]:
    """The shares of the time above the reference, by a third, and by two thirds."""
    server = outcome.result["file_server"]
    return server["share_above_reference"], server["share_a_third_above"], server["share_two_thirds_above"]


def reproduce(given: Given) -> Reproduction:
    runs = {name: alone_and_with_others(name) for name in given.each((*STRATEGIES, "auto"))}
    ours = {
        name: Figures(*overload_of(both[0]), *(outcome.result["harvest"]["usage"] for outcome in both))
        for name, both in runs.items()
    }
    rows = [
        Row(name, by, its[name]) for name in ours for by, its in ((PUBLISHED, _PUBLISHED), (OURS, ours)) if name in its
    ]
    title = "Time overloaded and cluster usage, with 2,000 tasks on 100 nodes and a reference of 3"
    panels = [_panels(name, both) for name, both in runs.items()]
    plot = Plot(
        "load", "The file server's load", lambda: draw_panels(panels, "Time (minutes)", "Load", has_one_scale=True)
    )
    return Reproduction([Table(title, _COLUMNS, rows, _SOURCE)], _claims(ours), list(_DIFFERENCES), [plot])


def _claims(ours: Mapping[str, Figures]) -> list[Claim]:
    def listed(names: Sequence[str], figure: str) -> str:
        return ", ".join(f"{name} {getattr(ours[name], figure):.1%}" for name in names)

    calmest = sorted(STRATEGIES, key=lambda name: ours[name].a_third_above)
    busiest = sorted(calmest[:3], key=lambda name: -ours[name].usage)
    return [
        Claim(
            "biphasic is among the three that regulate the load best",
            _SOURCE,
            "biphasic" in calmest[:3],
            f"Time above a load of 4: {listed(calmest, 'a_third_above')}.",
        ),
        Claim(
            "of those three, biphasic uses the cluster most, and so more than simple control",
            _SOURCE,
            busiest[0] == "biphasic",
            f"Usage: {listed(busiest, 'usage')}.",
        ),
    ]


def _panels(name: str, runs: Sequence[Outcome]) -> list[Panel]:
    panels = []
    for title, outcome in zip((name, f"{name}, with other users"), runs, strict=True):
        times_s, loads, others = zip(*outcome.loads or (), strict=True)
        lines = {"Load": loads} | ({"Others' busy threads": others} if any(others) else {})
        panels.append(Panel(title, [it / 60 for it in times_s], lines, outcome.result["file_server"]["reference"]))
    return panels
