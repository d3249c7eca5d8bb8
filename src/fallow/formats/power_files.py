"""A simulation's files on power: the nodes' states over time, and samples of the cluster's unresponsiveness."""

from pathlib import Path

from fallow.formats.writing import plain_number, replacing
from fallow.model.power import STATES
from fallow.model.power_record import PowerRecord

POWER_FILE = "power.csv"
HORIZON_FILE = "horizon.csv"


def write_power_files(folder: Path, record: PowerRecord) -> None:
    """A row of power.csv holds until the next. The last marks the end, and repeats the one before."""
    nodes, before, cells = len(record.nodes.platform.nodes), "", ""
    with replacing(folder / POWER_FILE) as file:
        file.write(",".join(("time_s", "power_w", *STATES, "switches")) + "\n")
        for it in record.readings:
            idle = nodes - it.computing - it.switching_on - it.switching_off - it.off
            cells = (
                f"{it.power_w:.10g},{it.computing},{idle},{it.switching_on},{it.switching_off},{it.off},{it.switches}"
            )
            if cells != before:
                file.write(f"{it.time_s:.6f},{cells}\n")
            before = cells
        if cells:
            file.write(f"{record.end_s:.6f},{cells}\n")
    with replacing(folder / HORIZON_FILE) as file:
        file.write("time_s,horizon_s\n")
        file.writelines(f"{plain_number(time_s)},{horizon_s:.3f}\n" for time_s, horizon_s in record.horizons_s)
