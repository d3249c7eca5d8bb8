"""A cluster's sensor, as the driver keeps it: chosen, started while there is work, and read once a cycle."""

import contextlib
from collections.abc import Iterable

from fallow.clusters.base import Finding
from fallow.engine.cluster import Cluster, Manner
from fallow.live.sensors.sensor import Sensor
from fallow.live.sensors.staleness import unless_stale
from fallow.model.campaign import Terms
from fallow.model.errors import InputError
from fallow.model.file_server import Reading
from fallow.model.sensor import DEFAULT_REFERENCES, SensorChoice, reference_of, split_sensor
from fallow.model.settings import ClusterSettings

_FIRST_READING_S, _CHECK_S = 4.0, 15.0


def choose_sensor(settings: ClusterSettings, protect: str | None, manner: Manner) -> SensorChoice | None:
    """The cluster's own, or else a probe of the folder that a campaign protects."""
    text = settings.sensor if settings.sensor not in ("", "none") else protect and f"latency:{protect}"
    if not text:
        return None
    kind, target = split_sensor(text)
    is_own = text == settings.sensor
    return SensorChoice(
        kind=kind,
        target=target,
        reference=reference_of(text, settings.sensor_reference) if is_own else DEFAULT_REFERENCES[kind],
        lag_s=settings.sensor_lag_s if is_own else None,
        cluster_host=settings.ssh,
        python=settings.python,
        cycle_s=manner.cycle_s,
        is_read_once=manner.is_driver_away,
    )


def check_sensor(settings: ClusterSettings, manner: Manner) -> list[Finding]:
    """Take one reading from the cluster's own sensor, if it has one."""
    try:
        choice = choose_sensor(settings, None, manner)
    except InputError as error:
        return [Finding("problem", "sensor", str(error))]
    if choice is None:
        return []
    with contextlib.closing(Sensor(choice)) as sensor:
        sensor.wait_for_first(_CHECK_S)
        reading = sensor.reading({}, 0.0, is_in_use=False)
    if reading.load is None:
        return [Finding("problem", "sensor", f"{reading.trouble}; mend it, or choose another with sensor=...")]
    level = f"the file server is at {reading.load:.3g}{reading.unit} (reference {reading.reference:.3g}{reading.unit})"
    return [Finding("ok", "sensor", level)]


class ServerWatch:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._sensor: Sensor | None = None
        self._trouble = ""

    @property
    def is_on(self) -> bool:
        return self._sensor is not None or bool(self._trouble)

    def choose(self, settings: ClusterSettings, users: Iterable[Terms]) -> None:
        """`users` are the terms of the campaigns that run there, the latest last."""
        protected = [terms.protect for terms in users]
        folder = next(filter(None, reversed(protected)), None)
        choice, self._trouble = None, ""
        try:
            choice = choose_sensor(settings, folder, self._cluster.manner) if protected else None
        except InputError as error:
            self._trouble = str(error)
        if choice != (self._sensor and self._sensor.choice):
            self.close()
            self._sensor = Sensor(choice) if choice else None
        self._cluster.watch_traffic(self.is_on)

    def wait_for_first(self) -> None:
        """For the background: a driver that runs a single cycle has only one chance of a reading."""
        if (sensor := self._sensor) is not None:
            sensor.wait_for_first(_FIRST_READING_S)

    def reading(self, now_s: float) -> Reading | None:
        if self._sensor is None:
            return Reading(load=None, reference=None, trouble=self._trouble) if self._trouble else None
        state, choice = self._cluster.state, self._sensor.choice
        if state.probed_folder != choice.target and choice.kind == "latency":
            state.probed_folder, state.baselines_ms = choice.target, {}
        is_in_use = self._cluster.moved_bytes > 0
        reading = self._sensor.reading(state.baselines_ms, now_s, is_in_use=is_in_use)
        reading, state.unmoved_load = unless_stale(choice.kind, reading, state.unmoved_load, now_s, is_in_use=is_in_use)
        return reading

    def close(self) -> None:
        if self._sensor is not None:
            self._sensor.close()
            self._sensor = None
