"""Small Batsim workloads and SimGrid platforms, and a scheduler that is played by a function."""

import csv
import json
import threading
from contextlib import contextmanager
from pathlib import Path

import pytest
import zmq

from simulation.support import write

REFERENCE = Path(__file__).parent / "reference"
CLUSTER = '<cluster id="c" prefix="n" suffix="" radical="0-3" speed="1Gf" bw="100MBps" lat="0s" {}/>'


def platform(body=None, routing="Full"):
    body = CLUSTER.format("") if body is None else body
    return write("p.xml", f'<platform version="4.1">\n<zone id="z" routing="{routing}">\n{body}\n</zone></platform>')


def workload(*jobs, **profiles):
    """Ids count from 1. A job has one host and the profile `p`, unless it says otherwise."""
    entries = [{"id": number, "subtime": 0, "res": 1, "profile": "p"} | job for number, job in enumerate(jobs, 1)]
    return write("w.json", json.dumps({"nb_res": 4, "jobs": entries, "profiles": profiles}))


def delay(seconds):
    return {"type": "delay", "delay": seconds}


def homogeneous(cpu, com):
    return {"type": "parallel_homogeneous", "cpu": cpu, "com": com}


def rows(path):
    return list(csv.DictReader(Path(path).read_text().splitlines()))


def assert_same_table(ours, theirs, but="batsim_version"):
    """In their columns, with numbers equal to a millionth."""

    def value(cell):
        try:
            return float(cell)
        except ValueError:
            return cell

    for our, their in zip(rows(ours), rows(theirs), strict=True):
        their.pop(but, None)
        assert {key: value(our[key]) for key in their} == pytest.approx({key: value(it) for key, it in their.items()})


def event(at_s, kind, /, **data):
    return {"timestamp": at_s, "type": kind, "data": data}


@contextmanager
def scheduler(decide):
    """Gives the settings that reach it, and the events that it heard. `decide` maps each to a list, or to raw bytes."""
    heard, stop = [], threading.Event()
    socket = zmq.Context.instance().socket(zmq.REP)
    socket.bind("tcp://127.0.0.1:*")

    def serve():
        while not stop.is_set():
            if not socket.poll(10):
                continue
            request = socket.recv_json()
            heard.extend(request["events"])
            replies = [decide(it["type"], it["data"], request["now"]) or [] for it in request["events"]]
            if raw := next((reply for reply in replies if isinstance(reply, bytes)), None):
                socket.send(raw)
                continue
            events = [it for reply in replies for it in reply]
            socket.send_json({"now": max([request["now"], *(it["timestamp"] for it in events)]), "events": events})

    address, thread = socket.last_endpoint.decode(), threading.Thread(target=serve)
    thread.start()
    try:
        yield {"protocol.socket": address}, heard
    finally:
        stop.set()
        thread.join()
        socket.close(linger=0)
