"""Which sensor watches a cluster's file server, as users write it: `latency:/scratch`, `loadavg:nfs1`, ..."""

import re
from urllib.parse import unquote, urlsplit

from msgspec import Struct

from fallow.model.errors import InputError, unknown_name

# What follows the colon, for each kind. Brackets: it may be left out.
SENSOR_KINDS = {
    "latency": "FOLDER",
    "loadavg": "[HOST]",
    "pressure": "[HOST]",
    "prometheus": "URL",
    "command": "COMMAND",
    "none": "",
}
# A probe may be this many times slower than at its best; so many percent of the time may be stalled.
DEFAULT_REFERENCES = {"latency": 2.0, "pressure": 20.0}
_METRIC = re.compile(r'\s*[\w:]+\s*(\{(\s*\w+\s*=\s*"([^"\\]|\\.)*"\s*(,|(?=\})))*\s*\})?\s*')


class SensorChoice(Struct, frozen=True, kw_only=True):
    kind: str
    target: str
    reference: float
    lag_s: float | None = None  # None: as is usual for the kind
    cluster_host: str = ""  # where the cluster's folders are, if that is not here
    python: str = ""  # there
    cycle_s: float = 30.0
    is_read_once: bool = False  # by a driver that runs a single cycle


def split_sensor(text: str) -> tuple[str, str]:
    """Its kind and its target."""
    kind, _, target = text.partition(":")
    if kind not in SENSOR_KINDS:
        raise unknown_name("sensor", kind, SENSOR_KINDS)
    form = SENSOR_KINDS[kind]
    if bool(target.strip()) != bool(form) and not form.startswith("["):
        raise InputError(f"{text!r} is not a whole sensor", f"write {kind}{form and ':'}{form}")
    if kind == "prometheus":
        _check_metric(target)
    if kind == "latency" and not target.startswith(("/", "~")):
        raise InputError(f"{target!r} is not a full path", "start it with /")
    return kind, target


def _check_metric(target: str) -> None:
    try:
        url = urlsplit(target)
        is_whole = url.scheme in ("http", "https") and url.hostname and url.port != 0
    except ValueError:
        is_whole = False
    if not is_whole or not (url.fragment or "query=" in url.query):
        remedy = "write it like http://nfs1:9100/metrics#node_load1 or http://host:9090/api/v1/query?query=..."
        raise InputError(f"{target!r} names no metric", remedy)
    if url.username is not None:
        raise InputError("a prometheus sensor cannot log in", "fetch the number with a command: sensor")
    if url.fragment and not _METRIC.fullmatch(unquote(url.fragment)):
        remedy = 'write name or name{label="value"}, and anything more as a query'
        raise InputError(f"{url.fragment!r} does not select a metric on a page", remedy)


def reference_of(text: str, reference: float | None) -> float:
    kind = split_sensor(text)[0]
    reference = reference or DEFAULT_REFERENCES.get(kind)
    if reference is None:
        remedy = "set sensor_reference to the level not to exceed; `fallow identify --protect` helps to choose"
        raise InputError(f"a {kind} sensor needs a reference", remedy)
    if kind == "latency" and reference <= 1:
        raise InputError(f"no write can stay within {reference:g} times its best", "give sensor_reference above 1")
    return reference
