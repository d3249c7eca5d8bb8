"""The OAR test bed. A machine has only one, so tests share it: each takes one node, or all."""

import contextlib
import fcntl
import getpass
import json
import os
import subprocess
from pathlib import Path

import pytest

from support.waiting import ask_operator, until


def oar(*arguments):
    return subprocess.run(arguments, check=True, capture_output=True, text=True, cwd="/tmp").stdout


def operator(request):
    """Have the operator do what needs root: `stop [db]`, `start [db]`, or `nodesetting` with oarnodesetting's words."""
    with _locked("operator"):
        ask_operator(Path(os.environ["FALLOW_TEST_OAR"]), request)


def eventually(condition, timeout_s=180):
    """For conditions that ask OAR, at a fifth of a second of processor time each."""
    return until(condition, timeout_s, period_s=1.0)


def node_cores():
    return int(os.environ["OAR_TESTBED_CORES"])


def jobs(*flags):
    """The user's unfinished jobs, or those that the flags pick."""
    return list(json.loads(oar("oarstat", "-J", *(flags or ("-u", getpass.getuser()))) or "{}").values())


def jobs_under(folder):
    """Bundles, drivers and normal jobs alike name their test's folder."""
    return [job for job in jobs() if f"{folder}/" in job["command"]]


def delete(found):
    if found:
        subprocess.run(["oardel", *(str(job["Job_Id"]) for job in found)], capture_output=True, cwd="/tmp")
    return found


def normal_job(user, resources, command="true", nodes=None):
    where = " OR ".join(f"network_address = '{node}'" for node in nodes or user.oar_nodes)
    options = ("-l", resources, "-p", where, "-d", user.folder, "-O", "/dev/null", "-E", "/dev/null")
    return int(oar("oarsub", *options, f"{command} # {user.folder}").rpartition("OAR_JOB_ID=")[2])


def _locked(name, how=0):
    file = Path(os.environ["OAR_TESTBED_DIR"], "locks", name).open("w")  # noqa: SIM115 (closing it unlocks)
    try:
        fcntl.flock(file, fcntl.LOCK_EX | how)
    except BlockingIOError:
        file.close()
        return None
    return file


@contextlib.contextmanager
def nodes_taken(*, takes_all):
    if "FALLOW_TEST_OAR" not in os.environ or os.geteuid() == 0:
        pytest.skip("needs the OAR test bed and an unprivileged user: run `make test-clusters`")
    names = [f"node{number + 1}" for number in range(int(os.environ["OAR_TESTBED_NODES"]))]

    def any_free_one():
        return next(({name: lock} for name in names if (lock := _locked(name, fcntl.LOCK_NB))), None)

    # One at a time, or a test that waits for all would starve.
    with _locked("turn"):
        locks = {name: _locked(name) for name in names} if takes_all else until(any_free_one, 280)
    try:
        yield list(locks)
    finally:
        for lock in locks.values():
            lock.close()
