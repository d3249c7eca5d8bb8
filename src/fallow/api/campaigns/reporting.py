"""Draw the report on a live campaign."""

import os
from array import array
from collections import defaultdict
from datetime import datetime
from pathlib import Path

import numpy as np

from fallow.api.campaigns import history, watching
from fallow.api.simulating.reports import check_plot_format, page_and_plots
from fallow.model.campaign import Outcome
from fallow.model.errors import InputError
from fallow.report.campaign_document import write_campaign_document
from fallow.report.drawing import zoomed
from fallow.report.harvested import FAILED, USEFUL, WASTED, Control, Harvested, Work

# Any other outcome is an interruption, which wastes what no checkpoint saved.
_KINDS: dict[str, int] = {
    Outcome.DONE: USEFUL,
    **dict.fromkeys((Outcome.FAILED, Outcome.TIMEOUT, Outcome.MEMORY), FAILED),
}


def report_campaign(
    name: str,
    *,
    out: str | os.PathLike[str] | None = None,
    plot_format: str = "png",
    from_s: float | None = None,
    length_s: float | None = None,
) -> Path:
    """Write one page on a campaign as it stands, with its plots in a folder beside it, and return its path.

    The arguments are those of `report`. `out` is by default `NAME-report.html`, and times count from the first record.
    """
    check_plot_format(plot_format)
    status, cycles = watching.status(name), history.cycles(name)
    numbers, nodes = array("d"), []
    for it in history.attempts(name):
        place, saved_s = it.cluster if it.node is None else f"{it.cluster}/{it.node}", min(it.saved_s, it.run_s)
        if saved_s:
            numbers.extend((it.started, it.started + saved_s, it.cores, USEFUL))
            nodes.append(place)
        numbers.extend((it.started + saved_s, it.started + it.run_s, it.cores, _KINDS.get(it.outcome, WASTED)))
        nodes.append(place)
    work = Work.of(numbers)
    times_s = np.concatenate([work.start_s, work.end_s, [cycle.time for cycle in cycles]])
    if not times_s.size:
        raise InputError(f"the campaign {name!r} has run nothing yet", f"see why with fallow status {name}")
    origin_s, span_s = float(times_s.min()), float(np.ptp(times_s))
    rows = defaultdict(list)
    for cycle in cycles:
        free_cores = cycle.total_cores - cycle.normal_cores
        rows[cycle.cluster].append((cycle.time - origin_s, cycle.reference, cycle.output, cycle.input, free_cores))
    controls, free_times_s, free_changes = [], [np.zeros(0)], [np.zeros(0)]
    for cluster, values in rows.items():
        cycle_times_s, reference, output, applied, free = np.array(values, dtype=float).T
        controllers = dict.fromkeys(cycle.controller for cycle in cycles if cycle.cluster == cluster)
        controls.append(Control(f"{cluster}: {', then '.join(controllers)}", cycle_times_s, reference, output, applied))
        free_times_s.append(cycle_times_s)
        free_changes.append(np.diff(free, prepend=0))
    work = Work(work.start_s - origin_s, work.end_s - origin_s, work.cores, work.kind)
    harvest = Harvested(name, work, controls, np.concatenate(free_times_s), np.concatenate(free_changes))
    began = datetime.fromtimestamp(origin_s).astimezone().strftime("%Y-%m-%d %H:%M:%S %Z")
    paths = page_and_plots(Path(out or f"{name}-report.html"))
    write_campaign_document(status, harvest, nodes, zoomed(0, span_s, from_s, length_s), began, paths, plot_format)
    return paths[0]
