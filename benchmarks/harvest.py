"""Harvest controllers on 30-day windows of real logs: their yield, a mixed campaign, and the simulator's speed."""

import argparse
import math
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any

import tomli_w

from fallow.api.reproducing.windows import endless, harvesting, window_of
from fallow.formats.scenarios.scenario import parse_settings
from fallow.simulation import simulate
from yardstick import cost_of, yardstick_s

LOGS = {
    "KTH": "KTH-SP2-1996-2.1-cln.swf.gz",
    "SDSC": "SDSC-SP2-1998-4.2-cln.swf.gz",
    "HPC2N": "HPC2N-2002-2.2-cln.swf.gz",
    "NASA": "NASA-iPSC-1993-3.1-cln.swf.gz",
    "Lublin": "lublin_256.swf.gz",
}
CONTROLLERS = "tap,cigri,queue-pi,usage-pi,feedforward,mpc,fill,auto"
MIXED = {"tasks": 6000, "duration": "lognormal(3m, 2)", "shortest": "2s", "longest": "6h"}
MOST_YARDSTICKS = 5


def scenario(traces: Path, window: str, controller: str, campaign: Mapping[str, Any]) -> dict[str, Any]:
    """`window` is a log and its first day, as in KTH:100."""
    log, _, day = window.partition(":")
    return harvesting(window_of(traces / LOGS[log], int(day), 30), controller, campaign)


def table(options: argparse.Namespace) -> bool:
    for length in options.lengths:
        print(f"\n| {length}: useful / wasted / net | {' | '.join(options.windows)} |")
        print("|---" * (1 + len(options.windows)) + "|")
        for controller in options.controllers:
            cells = []
            for window in options.windows:
                given = scenario(options.traces, window, controller, endless(length))
                harvest = simulate(given, parse_settings(options.set)).result["harvest"]
                cells.append(" / ".join(f"{100 * harvest[f'{it}_share']:.1f}" for it in ("useful", "wasted", "net")))
            print(f"| `{controller}` | {' | '.join(cells)} |", flush=True)
    return True


def mixed(options: argparse.Namespace) -> bool:
    print("| Window | `fill` wastes, core-hours | `auto` | Ratio | `fill` ends, hours | `auto` |\n" + "|---" * 6 + "|")
    waste_ratios, end_ratios = [], []
    for window in options.windows:
        wasted_h, ends_h = [], []
        for controller in ("fill", "auto"):
            given = scenario(options.traces, window, controller, MIXED)
            harvest = simulate(given, parse_settings(options.set)).result["harvest"]
            wasted_h.append(harvest["wasted_core_s"] / 3600)
            ends_h.append(harvest["last_task_end_s"] / 3600 if harvest["tasks_done"] == MIXED["tasks"] else math.inf)
        waste_ratios.append(wasted_h[1] / wasted_h[0])
        end_ratios.append(ends_h[1] / ends_h[0])
        cells = [*(f"{it:,.0f}" for it in wasted_h), f"{waste_ratios[-1]:.2f}", *(f"{it:.1f}" for it in ends_h)]
        print(f"| {window} | {' | '.join(cells)} |", flush=True)
    waste_ratio, end_ratio = geometric_mean(waste_ratios), geometric_mean(end_ratios)
    print(f"Geometric means: waste {waste_ratio:.2f} of fill's (target 0.67), end {end_ratio:.2f} (target 1)")
    return waste_ratio <= 2 / 3 and end_ratio <= 1


def speed(options: argparse.Namespace) -> bool:
    is_met = True
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "scenario.toml")
        for window in options.windows:
            for controller in options.controllers:
                file.write_text(tomli_w.dumps(scenario(options.traces, window, controller, endless("10m"))))
                command = [sys.executable, "-m", "fallow", "simulate", str(file), "--json"]
                # A yardstick just before each run meets the same load on the machine.
                pairs = [(yardstick_s(), cost_of(command)) for _ in range(options.repeats)]
                ratios = sorted(cost.cpu_s / unit_s for unit_s, cost in pairs)
                is_met &= median(ratios) <= MOST_YARDSTICKS
                print(
                    f"{window:10}{controller:12}{median(ratios):5.2f} yardsticks ({ratios[0]:.2f} to {ratios[-1]:.2f};"
                    f" target {MOST_YARDSTICKS}), {max(cost.peak_bytes for _, cost in pairs) / 1e6:.0f} MB",
                    flush=True,
                )
    return is_met


def main() -> int:
    def words(text: str) -> list[str]:
        return text.split(",")

    measures = {"table": table, "mixed": mixed, "speed": speed}
    parser = argparse.ArgumentParser(description=__doc__)
    default_traces = Path(__file__).resolve().parents[2] / "shared" / "data" / "traces"
    parser.add_argument("measure", choices=measures)
    parser.add_argument("--traces", type=Path, default=default_traces, help="logs of the Parallel Workloads Archive")
    parser.add_argument("--windows", type=words, default="KTH:100,KTH:160,SDSC:100,SDSC:380", metavar="LOG:DAY,...")
    parser.add_argument("--lengths", type=words, default="1h,10m,1m", help="of the tasks, for the table")
    parser.add_argument("--controllers", type=words, default=CONTROLLERS)
    parser.add_argument("--set", action="append", default=[], metavar="SECTION.KEY=VALUE")
    parser.add_argument("--repeats", type=int, default=3, help="of each timed run")
    options = parser.parse_args()
    options.traces = options.traces.resolve()
    return 0 if measures[options.measure](options) else 1


if __name__ == "__main__":
    sys.exit(main())
