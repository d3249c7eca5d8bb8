"""The file server's figures in docs/figures.md. All are simulated, so any machine gives the same."""

import random
from typing import Any

from msgspec.structs import replace

from common import main
from fallow.api.reproducing.guilloteau import SCENARIO as PAPER
from fallow.api.reproducing.guilloteau import STRATEGIES, alone_and_with_others, overload_of
from fallow.model.harvest import HarvestDecision, HarvestObservation, Pace
from fallow.model.units import parse_rate_bytes_per_s, parse_size_bytes
from fallow.policies.harvest.auto import Auto
from fallow.simulation import Outcome, simulate

LAWS = ("load-pi", "load-pid", "load-rst", "load-adaptive", "load-model-free")


def limit_of(scenario: dict[str, Any]) -> float:
    """The usage at which either the cores are full or the load stands at the reference."""
    server, cores = scenario["file_server"], scenario["platform"]["nodes"]
    compute_s = sum(it["tasks"] * float(it["duration"].removesuffix("s")) for it in scenario["campaign"])
    size_bytes = sum(it["tasks"] * parse_size_bytes(it["write"]) for it in scenario["campaign"])
    thread_s = size_bytes / parse_rate_bytes_per_s(server["thread_rate"])
    return compute_s / cores / max(thread_s / server["reference"], (compute_s + thread_s) / cores)


def cells(outcome: Outcome) -> str:
    shares = overload_of(outcome)
    return f"{outcome.result['harvest']['usage']:.1%} | " + " / ".join(f"{100 * share:.1f}" for share in shares)


def paper() -> None:
    """usage, and percent of the time above the reference, by a third and by two thirds; alone, then with others"""
    for name in (*STRATEGIES, *LAWS, "auto"):
        print(f"| `{name}` | {' | '.join(map(cells, alone_and_with_others(name)))} |", flush=True)


class _Fixed:
    """Keeps so many tasks of each campaign running."""

    def __init__(self, tasks: dict[str, int]) -> None:
        self._fill, self._pace = Auto(), {name: Pace(most_running=count) for name, count in tasks.items()}

    def step(self, seen: HarvestObservation) -> HarvestDecision:
        return replace(self._fill.step(replace(seen, file_server=None)), pace=self._pace)


def fixed() -> None:
    """fixed numbers of running tasks, split so that both campaigns end together"""
    for heavy, light in ((14, 12), (15, 13), (16, 14), (17, 15)):
        outcome = simulate(PAPER, controller=_Fixed({"heavy": heavy, "light": light}))
        print(f"  {heavy} heavy and {light} light: {cells(outcome)}")


def seeds() -> None:
    """the paper's experiment under auto: with no spread, and then over 40 seeds"""
    print(" ", cells(simulate(PAPER, {"campaign.1.spread": 0, "campaign.2.spread": 0})))
    results = [simulate(PAPER, {"seed": seed}).result for seed in (*range(1, 21), *range(501, 521))]
    for section, key in (("harvest", "usage"), ("file_server", "share_above_reference"), ("file_server", "max_load")):
        values = sorted(result[section][key] for result in results)
        print(f"  {key}: {values[0]:.3f} to {values[-1]:.3f}")
    print(f"  above for more than 5%: {sum(it['file_server']['share_above_reference'] > 0.05 for it in results)}")


def _against_the_limit(scenario: dict[str, Any]) -> tuple[float, float, float]:
    """The share of the limit, the share of the time above the reference, and the highest load over the reference."""
    result = simulate(scenario).result
    server = result["file_server"]
    peak = server["max_load"] / server["reference"]
    return result["harvest"]["usage"] / limit_of(scenario), server["share_above_reference"], peak


def speeds() -> None:
    """the paper's experiment under auto, on servers four times faster and slower"""
    for rate in ("74.4MB/s", "4.65MB/s"):
        share, above, _ = _against_the_limit(PAPER | {"file_server": PAPER["file_server"] | {"thread_rate": rate}})
        print(f"  {rate}: {share:.0%} of the limit, {above:.1%} of the time above")


def drawn() -> None:
    """auto on 100 drawn scenarios of about an hour each"""
    _draw(random.Random(2), range(100))


def held_out() -> None:
    """100 more, on which auto was not tuned"""
    _draw(random.Random(7001), range(7001, 7101))


def _draw(draw: random.Random, scenario_seeds: range) -> None:
    figures = []
    for seed in scenario_seeds:
        rate, reference = draw.choice([4.65, 10, 18.6, 40, 74.4]), draw.choice([2, 3, 4, 6])
        length_s, size = draw.choice([10, 30, 60, 120]), draw.choice([20, 50, 100, 200, 400])
        tasks = max(200, min(4000, int(3000 * min(reference * rate / size, 50 / (length_s + size / rate)))))
        heavy = {"tasks": tasks, "duration": f"{length_s}s", "write": f"{size}MB", "spread": draw.choice([0, 0.1, 0.2])}
        scenario = {
            "seed": seed,
            "platform": {"nodes": 100},
            "harvest": {"cycle": draw.choice(["10s", "30s", "60s"])},
            "campaign": [heavy, heavy | {"write": f"{size // 10}MB"}][: draw.choice([1, 2])],
            "file_server": {"reference": reference, "threads": draw.choice([8, 16]), "thread_rate": f"{rate}MB/s"},
        }
        share, above, peak = _against_the_limit(scenario)
        figures.append((share, above, peak))
        if share < 0.8 or above > 0.1:
            print(f"  missed: {share:.1%} of the limit, {above:.1%} above:", scenario, flush=True)
    shares, aboves, peaks = map(sorted, zip(*figures, strict=True))
    print(f"  of the limit: least {shares[0]:.0%}, median {shares[50]:.0%}")
    print(f"  above the reference: median {aboves[50]:.1%}, most {aboves[-1]:.1%}")
    print(f"  highest load: {peaks[-1]:.2f} times the reference")


_ENDLESS = {"campaign.1.tasks": "endless", "campaign.2.tasks": "endless", "workload.length": "70m"}


def others() -> None:
    """others keep 1.5 threads busy from minute 20 to minute 40"""
    rows = list(simulate(PAPER, _ENDLESS | {"file_server.background": [["20m", 1.5], ["40m", 0]]}).loads or ())
    under_s = next(row.time_s for row in rows if row.time_s > 1260 and row.load <= 3) - 1200
    later = [row.load > 3 for row in rows if 1440 <= row.time_s <= 2400]
    back_s = next(row.time_s for row in rows if row.time_s > 2490 and row.load > 2.4) - 2400
    print(
        f"  under the reference after {under_s:.0f} s, and above it {sum(later) / len(later):.1%} of minutes 24 to 40"
    )
    print(f"  back at 80% of it {back_s:.0f} s after they leave")


def two_users() -> None:
    """a second fallow comes at once, or later; shares count from then"""
    for start in ("0s", "45s", "10m"):
        for spread in (0, 0.2):
            settings = {"file_server.rivals": [start], "campaign.1.spread": spread, "campaign.2.spread": spread}
            server = simulate(PAPER, _ENDLESS | settings).result["file_server"]
            shares = " and ".join(f"{share:.0%}" for share in server["user_shares"])
            load = f"mean load {server['mean_load']:.2f}, above {server['share_above_reference']:.1%}"
            print(f"  from {start}, spread {spread}: {shares}, {load}")


if __name__ == "__main__":
    main([paper, fixed, seeds, speeds, drawn, held_out, others, two_users])
