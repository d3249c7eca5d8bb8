"""The agent and its wire, behind a stand-in for ssh that needs no root."""

import os
import shutil

import pytest

from fallow.clusters.exchange import LocalExchange, MakeFolder, Put, Read, Remove, Run, Write
from fallow.clusters.ssh import client, session
from fallow.clusters.ssh.exchange import Call, Fetch, Send, SshExchange
from fallow.live.remote.trip import Extend, Trip, travel
from fallow.model.cluster import ClusterUnavailable, LoginNeeded
from fallow.model.errors import InputError
from fallow.model.settings import ClusterSettings, as_host
from fallow.runner import wire

STAND_IN = 'for last; do :; done; printf "A banner\\0\\377"; exec sh -c "$last"'


@pytest.fixture
def connect(tmp_path, home, monkeypatch):
    """Opens an exchange through a script that stands for ssh. Its starts are the lines of `calls`."""
    (tmp_path / "bin").mkdir()
    monkeypatch.setenv("PATH", f"{tmp_path}/bin:{os.environ['PATH']}")
    monkeypatch.setenv("SHELL", "/bin/true")
    client._config.cache_clear()

    def connect(script=STAND_IN, python=""):
        (tmp_path / "bin/ssh").write_text(f'#!/bin/sh\n[ "$1" != -G ] || exit\necho >>{tmp_path}/calls\n{script}\n')
        (tmp_path / "bin/ssh").chmod(0o755)
        return SshExchange(ClusterSettings(name="big", kind="slurm", ssh="far", python=python))

    return connect


def test_operations_mean_the_same_as_on_this_machine(connect, tmp_path):
    folder = f"{tmp_path}/a b/é'\udcff"
    operations = [
        MakeFolder(folder),
        Put(f"{folder}/big", bytes(100_000)),
        Remove(f"{folder}/big"),
        Put(f"{folder}/big", bytes(100_000)),
        Write(f"{folder}/big", 99_999, b"\r\n\0"),
        Read(f"{folder}/big", -4),
        Read(f"{folder}/none"),
        Run(["sh", "-c", 'cat; echo "$0$X" >&2; exit 3', "$(x)"], stdin=b"\xff", environment={"X": "!"}),
        Run(["no-such-program"]),
        Run(["sleep", "9"], timeout_s=0.05),
        Remove(folder),
    ]

    assert [vars(it) for it in connect().perform(operations)] == [
        {**vars(it), "value": None, "is_full": False} for it in LocalExchange().perform(operations)
    ]


@pytest.mark.parametrize("python", ["", pytest.param("old", marks=pytest.mark.old_python)])
def test_a_folder_goes_there_and_back_and_is_not_sent_twice(connect, tmp_path, python):
    if python and not (python := os.environ.get("FALLOW_TEST_OLD_PYTHON") or ""):
        pytest.skip("needs Python 3.6, named by FALLOW_TEST_OLD_PYTHON")
    source = tmp_path / "source"
    (source / "empty").mkdir(parents=True)
    (source / "é\n\udcff").write_bytes(content := os.urandom(3_000_000))
    (source / "run").write_text("")
    (source / "run").chmod(0o755)
    (source / "link").symlink_to("é\n\udcff")
    exchange, there = connect(f"export LC_ALL=C; {STAND_IN}", python), f"{tmp_path}/thére/copy"

    replies = exchange.carry([Send(str(source), there), Fetch(there, f"{tmp_path}/back")])

    assert [reply.error for reply in replies] == ["", ""]
    assert sorted(os.listdir(tmp_path / "back")) == sorted(os.listdir(source))
    assert (tmp_path / "back/link").read_bytes() == content and os.access(tmp_path / "back/run", os.X_OK)
    assert exchange.call("stamps", paths=[there]) == [wire.stamp(str(source))]
    (source / "run").write_text("changed")
    assert exchange.call("stamps", paths=[there]) != [wire.stamp(str(source))]
    assert exchange.look_around().host == os.uname().nodename


@pytest.mark.parametrize("names", [["..", "escaped"], ["/tmp"], ["a/../../escaped"]])
def test_names_from_the_other_side_cannot_lead_outside(tmp_path, names):
    frames = [({"part": "file", "names": names, "mode": 0o644, "time_ns": 0}, b""), ({"part": "data"}, b"x"), ({}, b"")]

    assert "leads outside" in wire.unpack(iter(frames), f"{tmp_path}/target")["error"]
    assert os.listdir(tmp_path) == []


@pytest.mark.parametrize("tasks", [1, 200])
def test_a_trip_takes_three_round_trips_for_any_number_of_tasks(connect, tmp_path, monkeypatch, tasks):
    exchange, conversations, converse = connect(), [], session.Session.converse
    monkeypatch.setattr(session.Session, "converse", lambda *it: conversations.append(1) or converse(*it))
    (tmp_path / "input").write_text("x")
    trip = Trip([Call("place_folder", {"path": f"{tmp_path}/there/folder", "chosen": None, "candidates": []})])
    for task in range(tasks):
        there = f"{tmp_path}/there/folder/{task}"
        trip.inputs.append(Send(f"{tmp_path}/input", there))
        trip.writes.append(Write(f"{there}.orders", 0, b"go"))
        trip.errands += [Fetch(there, f"{tmp_path}/results/{task}"), Extend(there, f"{tmp_path}/output/{task}", 1)]

    back = travel(exchange, trip)

    assert not any(reply.error for reply in back.replies.values())
    assert len(os.listdir(tmp_path / "results")) == len(os.listdir(tmp_path / "output")) == tasks
    assert (len(conversations), (tmp_path / "calls").read_text()) == (3, "\n")


def test_orders_are_held_back_if_an_input_cannot_be_put_down(connect, tmp_path):
    (tmp_path / "file").write_text("x")
    send = Send(f"{tmp_path}/file", f"{tmp_path}/file/below")

    back = travel(connect(), Trip(inputs=[send], writes=[Write(f"{tmp_path}/orders", 0, b"go")]))

    assert "an input cannot be sent" in back.trouble
    assert not (tmp_path / "orders").exists()


def test_a_connection_that_goes_silent_is_given_up(connect, monkeypatch):
    monkeypatch.setattr(session, "SILENCE_S", 0.2)

    with pytest.raises(ClusterUnavailable, match="no answer in"):
        connect("exec sleep 60").look_around()


def test_a_refused_login_is_tried_once(connect, tmp_path):
    for _ in range(3):
        exchange = connect("echo 'me@far: Permission denied (keyboard-interactive).' >&2; exit 255")
        with pytest.raises(LoginNeeded, match="run `fallow cluster login big`"):
            exchange.look_around()

    assert (tmp_path / "calls").read_text() == "\n"
    client.Ssh("far").allow_another_try()
    assert connect().look_around()


def test_an_old_ssh_is_given_no_option_that_it_does_not_know(connect):
    refuse = "echo 'command-line: line 0: Bad configuration option: remotecommand' >&2; exit 255"
    assert connect(f'case "$*" in *RemoteCommand* | *SessionType*) {refuse};; esac; {STAND_IN}').look_around()


def test_submissions_behind_one_that_stalled_are_not_tried(connect):
    for exchange, series in ((LocalExchange(), "here"), (connect(), "there")):
        commands = [Run(["sh", "-c", script], series=series) for script in ("exit 1", "exit 0")]
        commands += [Run(["sleep", "9"], timeout_s=0.05, series=series), Run(["true"], series=series), Run(["true"])]
        assert [it.was_skipped for it in exchange.perform(commands)] == [False, False, False, True, False]


def test_without_ssh_the_error_says_so(connect, tmp_path, monkeypatch):
    exchange = connect()
    shutil.rmtree(tmp_path / "bin")
    monkeypatch.setenv("PATH", str(tmp_path))

    with pytest.raises(ClusterUnavailable, match="install OpenSSH"):
        exchange.look_around()


@pytest.mark.parametrize("host", ["-oProxyCommand=x", "a b", "me@-x", "$(x)", "far;x", ""])
def test_a_host_is_never_an_option_or_shell(host):
    with pytest.raises(InputError):
        as_host(host)
