"""The file server's experiment of `fallow identify`, on a real file system."""

import contextlib
import math
import shlex
from collections.abc import Callable
from dataclasses import dataclass
from statistics import StatisticsError, linear_regression

from fallow.api.campaigns.protection import probed_folder
from fallow.clusters.kinds import open_scheduler
from fallow.control.plants import FirstOrder
from fallow.formats.site import read_site, site_file
from fallow.live.sensors import ramp
from fallow.live.sensors.sensor import Sensor, lag_of
from fallow.model.errors import FallowError, InputError, placed_at
from fallow.model.sensor import SensorChoice, split_sensor
from fallow.model.settings import as_sensor
from fallow.model.units import format_duration, format_size
from fallow.report.slowdown import Level, Slowdown, ninth_decile
from fallow.store import clusters
from fallow.store.home import Home

_MOST_STAIRS, _LEAST_HOLD_S = 16, 3.0
# A stair that reaches less than this share of its rate has found what this host can write.
_REACHED_SHARE = 0.8


@dataclass(frozen=True)
class Ramp:
    folder: str
    cluster: str
    choice: SensorChoice
    hold_s: float
    most_slowdown: float
    cycle_s: float  # the cluster's

    def describe(self) -> str:
        return (
            f"This writes to {self.folder} from this host, at {format_size(ramp.FIRST_BYTES_PER_S)}/s and then half as"
            f" fast again every {format_duration(self.hold_s)}, until writes are {self.most_slowdown:g} times as slow."
            f" Other users will notice the last stairs. It takes {format_size(ramp.WRITERS * ramp.WRITER_FILE_BYTES)}"
            f" and at most {format_duration(_MOST_STAIRS * self.hold_s)}."
        )

    def advice(self, slowdown: Slowdown) -> str:
        """How to use what was found."""
        kind, target, rest = self.choice.kind, self.choice.target, slowdown.levels[0]
        if kind != "latency" and slowdown.reference <= rest.load:
            return "The sensor's load did not rise with the traffic, so it gives no reference; try another."
        # A probe's reference is the slowdown itself.
        reference = self.most_slowdown if kind == "latency" else slowdown.reference
        sensor = shlex.quote(f"{kind}:{target}" if target else kind)
        lag = "" if self.choice.lag_s is None else f" sensor_lag={self.choice.lag_s:g}s"
        return f"To use it: fallow cluster set {self.cluster} sensor={sensor} sensor_reference={reference:.3g}{lag}"


def plan_ramp(folder: str, cluster: str, sensor: str | None, most_slowdown: float, hold_cycles: int | None) -> Ramp:
    """Against `sensor`, or else the cluster's, or else a probe of the folder."""
    if hold_cycles is not None and hold_cycles < 1:
        raise InputError(f"a stair cannot last {hold_cycles} cycles", "give 1 or more", path="--hold")
    settings = clusters.read(Home.find(), cluster, read_site(site_file()))
    if settings.ssh:
        raise InputError("this writes from the host that it runs on", f"run it on {settings.ssh}", path="--protect")
    text, folder = sensor or settings.sensor, probed_folder(folder)
    with placed_at("--sensor"):
        kind, target = split_sensor(as_sensor(f"latency:{folder}" if text in ("", "none") else text))
    lag_s = None if sensor else settings.sensor_lag_s
    choice = SensorChoice(kind=kind, target=target, reference=most_slowdown, lag_s=lag_s, cycle_s=1.0)
    cycle_s = settings.cycle_s or open_scheduler(settings).default_cycle_s
    hold_s = max(_LEAST_HOLD_S, lag_of(choice)) if hold_cycles is None else hold_cycles * cycle_s
    return Ramp(folder, cluster, choice, hold_s, most_slowdown, cycle_s)


def run_ramp(plan: Ramp, on_level: Callable[[Level], None]) -> Slowdown:
    levels: list[Level] = []
    with (
        contextlib.closing(Sensor(plan.choice)) as sensor,
        contextlib.closing(ramp.climb(plan.folder, sensor, plan.hold_s)) as stairs,
    ):
        try:
            for stair in stairs:
                levels.append(Level(stair.load, stair.bytes_per_s, *map(ninth_decile, (stair.writes_s, stair.reads_s))))
                on_level(levels[-1])
                found = Slowdown(levels, plan.most_slowdown, sensor.unit)
                is_full = stair.bytes_per_s < _REACHED_SHARE * stair.wanted_bytes_per_s
                if found.is_reached or is_full or len(levels) == _MOST_STAIRS:
                    break
        except OSError as error:
            raise FallowError(f"{plan.folder} cannot be written ({error.strerror})") from None
    return found


def load_model(plan: Ramp, slowdown: Slowdown, task_bytes: int) -> FirstOrder | None:
    """Of the load against tasks of this size per cycle. None if the load did not rise with the traffic."""
    try:
        slope = linear_regression([it.bytes_per_s for it in slowdown.levels], [it.load for it in slowdown.levels]).slope
    except StatisticsError:
        return None
    a = math.exp(-plan.cycle_s / lag_s) if (lag_s := lag_of(plan.choice)) else 0.0
    return FirstOrder(a, (1 - a) * slope * task_bytes / plan.cycle_s, plan.cycle_s, 1) if slope > 0 else None
