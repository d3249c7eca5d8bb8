"""One number from Prometheus: a query's result, or a metric on an exporter's page."""

import http.client
import json
import re
import time
import urllib.request
from urllib.parse import quote, unquote, urldefrag

from fallow.live.sensors.sources import SensorFailure, as_load

_MOST_BYTES, _PIECE_BYTES = 16 << 20, 1 << 16
_SAMPLE = re.compile(r'([\w:]+)(\{(?:[^"}]|"(?:[^"\\]|\\.)*")*\})?[ \t]*(\S*)')
_LABEL = re.compile(r'(\w+)\s*=\s*"((?:[^"\\]|\\.)*)"')


def fetch(url: str, timeout_s: float) -> str:
    """The value, as text. Of several series, the highest."""
    page, metric = urldefrag(url)
    try:
        with urllib.request.urlopen(quote(page, safe="%/:=&?[]@+"), timeout=timeout_s) as reply:
            text = _whole_body(reply, timeout_s).decode(errors="replace")
    except (OSError, ValueError, http.client.HTTPException) as error:
        raise SensorFailure(f"it cannot be fetched: {getattr(error, 'reason', error)}") from None
    values = _on_page(text, unquote(metric)) if metric else _in_result(text)
    if not values:
        # Prometheus drops a series that has gone stale.
        raise SensorFailure(f"the page has no {metric}" if metric else "the query matches no series")
    return max(values, key=as_load)


def _whole_body(reply: http.client.HTTPResponse, timeout_s: float) -> bytearray:
    """A part of a page could end in a part of a number, or lack the highest series."""
    body, due_s = bytearray(), time.monotonic() + timeout_s
    while piece := reply.read1(_PIECE_BYTES):
        body += piece
        if len(body) > _MOST_BYTES:
            raise SensorFailure(f"its page is larger than {_MOST_BYTES >> 20} MiB")
        if time.monotonic() > due_s:
            raise SensorFailure(f"its page did not end within {timeout_s:.0f}s")
    if reply.length:
        raise SensorFailure("its page was cut short")
    return body


def _on_page(text: str, metric: str) -> list[str]:
    name, wanted = metric.partition("{")[0].strip(), set(_LABEL.findall(metric))
    samples = (_SAMPLE.match(line) for line in text.splitlines() if line.startswith(name))
    return [it[3] for it in samples if it and it[1] == name and wanted <= set(_LABEL.findall(it[2] or ""))]


def _in_result(text: str) -> list[str]:
    try:
        data = json.loads(text)["data"]
        if data["resultType"] == "scalar":
            return [str(data["result"][1])]
        return [str(series["value"][1]) for series in data["result"]]
    except (ValueError, LookupError, TypeError, RecursionError):
        raise SensorFailure("its answer is not the result of an instant query") from None
