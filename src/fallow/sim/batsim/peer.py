"""The ZeroMQ connection to an external scheduler, and the checks on the form of its replies."""

import json
import re
import time
from typing import Any, NamedTuple
from uuid import uuid4

from fallow.model.cores import CoreSet
from fallow.model.errors import InputError
from fallow.model.limits import MAX_TIME_S
from fallow.model.units import format_duration

# Schedulers print times with six decimals, so what they echo may lie just before what they were told.
_ROUNDING_S = 1e-6
# In Batsim a message takes some time, so no job starts at exactly 0, and pybatsim's schedulers insist on that.
_JUST_AFTER_ZERO_S = 1e-20
# A last reply may be noticed after the end of its connection.
_LAST_WORDS_MS = 500
_REMEDY = "mend the scheduler, which must speak Batsim's 4.x JSON protocol"
_MAX_MESSAGE_BYTES = 1 << 30


class Event(NamedTuple):
    timestamp: float
    type: str
    data: dict[str, Any]

    def field(self, key: str, kind: Any, default: Any = None) -> Any:
        if not isinstance(value := self.data.get(key, default), kind) or isinstance(value, bool):
            raise InputError(f"has {key} = {json.dumps(value)[:60]}" if key in self.data else f"has no {key}")
        return value

    def hosts(self, key: str, count: int) -> CoreSet:
        """A set such as `0-3 7`, of hosts below `count`."""
        text = self.field(key, str)
        parts = [re.fullmatch(r"([0-9]{1,9})(?:-([0-9]{1,9}))?", part) for part in text.replace(",", " ").split()]
        spans = [(int(part[1]), int(part[2] or part[1]) + 1) for part in parts if part]
        if not spans or len(spans) < len(parts) or not all(first < stop <= count for first, stop in spans):
            raise InputError(f"has {key} = {text[:60]!r}, which is not a set of hosts from 0 to {count - 1}")
        return CoreSet.of_spans(spans)


class Peer:
    def __init__(self, endpoint: str, timeout_s: float) -> None:
        self._endpoint, self._timeout_s = endpoint, timeout_s
        self._socket: Any = None
        # Real time.
        self.waited_s = 0.0

    def fault(self, now_s: float, what: str, remedy: str = "") -> InputError:
        return InputError(f"at {now_s:.15g} s the scheduler {what}", remedy or _REMEDY, path=self._endpoint)

    def ask(self, now_s: float, events: list[Event]) -> tuple[float, list[Event]]:
        """When the scheduler has finished deciding, and what it decided."""
        is_first = self._socket is None
        if is_first:
            self._connect()
        earliest_s = 0.0 if is_first else _JUST_AFTER_ZERO_S
        listed = [event._asdict() | {"timestamp": max(event.timestamp, earliest_s)} for event in events]
        self._socket.send_string(json.dumps({"now": max(now_s, earliest_s), "events": listed}))
        asked_s = time.monotonic()
        ready = dict(self._poller.poll(int(min(self._timeout_s * 1000, 2**31 - 1))))
        if ready and self._socket not in ready and not self._socket.poll(_LAST_WORDS_MS):
            raise self.fault(now_s, f"hung up instead of answering {events[-1].type}", "see its own output for why")
        if not ready:
            remedy = "start it at this address" if is_first else "see whether it is stuck"
            what = f"gave no answer to {events[-1].type} within {format_duration(self._timeout_s)}"
            raise self.fault(now_s, what, f"{remedy}, or raise protocol.timeout")
        self.waited_s += time.monotonic() - asked_s
        return self._checked(now_s, b"".join(self._socket.recv_multipart()))

    def close(self) -> None:
        if self._socket is not None and not self._socket.closed:
            self._socket.disable_monitor()
            self._hang_ups.close(linger=0)
            self._socket.close()

    def _connect(self) -> None:
        import zmq

        self._socket = zmq.Context.instance().socket(zmq.REQ)
        self._socket.setsockopt(zmq.LINGER, 0)
        self._socket.setsockopt(zmq.MAXMSGSIZE, _MAX_MESSAGE_BYTES)
        self._hang_ups = self._socket.get_monitor_socket(zmq.EVENT_DISCONNECTED, f"inproc://{uuid4()}")
        self._poller = zmq.Poller()
        for socket in (self._socket, self._hang_ups):
            self._poller.register(socket, zmq.POLLIN)
        try:
            self._socket.connect(self._endpoint)
        except zmq.ZMQError:
            remedy = "write it like tcp://localhost:28000"
            raise InputError("this is not an address to connect to", remedy, path=self._endpoint) from None

    def _checked(self, asked_s: float, reply: bytes) -> tuple[float, list[Event]]:
        try:
            message = json.loads(reply.rstrip(b"\0"))
            now_s = message["now"]
            events = [Event(it["timestamp"], it["type"], it.get("data", {})) for it in message["events"]]
        except (ValueError, RecursionError, KeyError, TypeError):
            what = f"sent {reply[:80].decode(errors='replace')!r}, which is not JSON with now and events"
            raise self.fault(asked_s, what) from None
        last_s, checked = asked_s, []
        for event in (*events, Event(now_s, "now", {})):
            if not isinstance(event.type, str) or not isinstance(event.data, dict):
                raise self.fault(asked_s, f"sent an event whose type or data is malformed: {event.type!r:.60}")
            if type(event.timestamp) not in (int, float) or not last_s - _ROUNDING_S <= event.timestamp < MAX_TIME_S:
                what = f"gave {event.type[:40]} the time {event.timestamp!r:.40}, after {last_s:.15g}"
                raise self.fault(asked_s, what, "keep times in order, from the request's now to the reply's")
            if event.timestamp > _JUST_AFTER_ZERO_S:
                last_s = max(last_s, float(event.timestamp))
            checked.append(event._replace(timestamp=last_s))
        return last_s, checked[:-1]
