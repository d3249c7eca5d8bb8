"""Against a real sshd: another user and folder, banners, tcsh, and a cable that gets cut."""

import hashlib
import os
import random
import signal
import subprocess

import pytest

from support.user import need_the_test_bed, send, until

pytestmark = pytest.mark.ssh


def gated(far):
    """Waits for the file `go` over there."""
    return f"echo {{}} >>{far.folder}/starts; until [ -e {far.folder}/go ]; do sleep 0.1; done; echo {{}}"


def why(user):
    return user.json("status", "c")["why"]


@pytest.mark.slurm
def test_slurm_is_checked_and_driven_through_one_connection(far):
    need_the_test_bed()
    user = far.user
    far.add_slurm()
    findings = {it["topic"]: it for it in user.json("cluster", "check", "remote")["findings"]}
    assert "you are fallowremote" in findings["ssh"]["text"]
    assert far.folder in findings["folder"]["text"]

    command = 'echo {} $(id -un) $FROM_PROFILE "$SECRET" $GIVEN ${SLURM_JOB_ID:+job}; seq 1000 >&2'
    done = user.fallow("run", command, "--range", "1-300", "--name", "c", "--env", "GIVEN=1", env={"SECRET": "x"})

    assert "run in an empty one" in done.said
    assert far.cable.connections == 1
    far.cable.unplug()
    assert {(it["state"], it["cluster"], it["attempts"]) for it in user.json("tasks", "c")} == {("done", "remote", 1)}
    assert user.fallow("logs", "c", 7).stdout == b"7 fallowremote yes  1 job\n"
    assert user.fallow("logs", "c", 300, "--stderr").stdout.split() == [b"%d" % n for n in range(1, 1001)]
    far.cable.plug_in()
    user.fallow("remove", "c")
    assert far.shell(f"ls {far.folder}/*/output") == ""


def test_inputs_and_results_cross_whole_though_the_cable_is_cut_both_ways(far):
    user = far.user
    far.add_workstation()
    names = ["in/a b.dat", "in/it's $(é)!.dat"]
    (user.folder / "in").mkdir()
    contents = {name: random.Random(name).randbytes(3_000_000) for name in names}
    for name, content in contents.items():
        (user.folder / name).write_bytes(content)
    (user.folder / "bin").mkdir()
    (user.folder / "bin/work").write_text(
        '#!/bin/sh\nmkdir "$2"; cat "$1" "$1" >"$2/twice"; cat "$1" >&2; md5sum <"$1"'
    )
    (user.folder / "bin/work").chmod(0o755)
    far.cable.bytes_left = {"up": 2_000_000, "down": 5_000_000}

    declared = ("--input", "bin", "--input", "{}", "--output", "out/{/.}", "--stdout", "../sums/{/.}")
    user.fallow("run", "bin/work {} {output}", "--name", "c", *declared, stdin="\n".join(names).encode())

    assert far.cable.cuts == 2
    assert user.attempts() == {1: 1, 2: 1}
    for task, (name, content) in enumerate(contents.items(), start=1):
        stem = name[3:-4]
        assert (user.folder / "out" / stem / "twice").read_bytes() == 2 * content
        assert user.lines(f"../sums/{stem}") == [f"{hashlib.md5(content).hexdigest()}  -"]
        assert user.fallow("logs", "c", task).stdout.startswith(hashlib.md5(content).hexdigest().encode())
        assert user.fallow("logs", "c", task, "--stderr").stdout == content
    assert len(os.listdir(user.folder / "out")) == 2


def test_a_folder_of_its_own_there_and_results_that_exist_here(far):
    user = far.user
    far.add_workstation()
    (user.folder / "2.txt").write_text("kept\n")
    there = ("--on", f"desk:folder=~/{os.path.basename(far.folder)}/run", "--on", "desk:prologue=mkdir run")
    user.fallow("run", "echo {} $PWD", "--range", "1-2", "--stdout", "{}.txt", "--skip-existing", "--name", "c", *there)

    assert (user.lines("1.txt"), user.lines("2.txt")) == ([f"1 {far.folder}/run"], ["kept"])
    assert user.attempts() == {1: 1, 2: 0}


def test_a_closed_laptop_loses_nothing(far):
    user = far.user
    far.add_workstation()
    user.fallow("submit", gated(far), "--range", "1-4", "--name", "c", "--stdout", "out/{}")
    until(lambda: user.counts()["running"] == 4)

    far.cable.unplug()
    until(lambda: any("far cannot be reached" in it["message"] for it in user.json("events", "c")))
    send(user.drivers(), signal.SIGKILL)
    far.shell(f"touch {far.folder}/go")
    far.cable.plug_in()

    assert user.json("wait", "c")["tasks"]["done"] == 4
    assert [user.lines(f"out/{task}") for task in "1234"] == [["1"], ["2"], ["3"], ["4"]]
    assert sorted(far.shell(f"cat {far.folder}/starts").split()) == ["1", "2", "3", "4"]


def test_a_campaign_out_of_reach_can_be_cancelled(far):
    user = far.user
    far.add_workstation()
    user.fallow("submit", gated(far), "--range", "1-2", "--name", "c")
    until(lambda: user.counts()["running"] == 2)
    far.cable.unplug()

    user.fallow("cancel", "c")

    until(lambda: user.counts()["cancelled"] == 2 and not user.drivers())


def test_after_a_refused_login_the_driver_stops_trying_until_the_user_logs_in(far):
    user = far.user
    far.add_workstation()
    user.fallow("cluster", "logout", "desk")
    far.configure(IdentityFile=far.bed / "locked_key")
    user.shim("askpass", "echo asked >>asked; echo open sesame")
    user.env |= {"SSH_ASKPASS": str(user.folder.parent / "bin/askpass"), "SSH_ASKPASS_REQUIRE": "force"}
    far.cable.connections = 0

    user.fallow("submit", "echo {}", "--range", "1-3", "--name", "c")
    until(lambda: "has stopped trying; run `fallow cluster login desk`" in why(user))
    send(user.drivers(), signal.SIGKILL)
    until(lambda: not user.drivers())
    user.fallow("tick")
    assert (far.cable.connections, user.lines("asked")) == (1, [])

    user.fallow("cluster", "login", "desk")
    assert user.json("wait", "c")["tasks"]["done"] == 3
    assert (far.cable.connections, user.lines("asked")) == (2, ["asked"])


def test_a_server_with_a_second_factor_and_one_session_a_connection_sees_one_failed_login(far):
    user = far.user
    far.cable.sshd_address = "127.0.0.2"
    far.configure(IdentityFile=far.bed / "locked_key", LogLevel="QUIET", RemoteCommand="tmux", SessionType="none")
    user.shim("askpass", "echo open sesame")
    user.env |= {"SSH_ASKPASS": str(user.folder.parent / "bin/askpass"), "SSH_ASKPASS_REQUIRE": "force"}
    far.add_workstation()
    far.cable.connections = 0

    for name in ("c", "d"):
        assert user.json("run", "echo {}", "--range", "1-3", "--name", name)["tasks"]["done"] == 3

    assert far.cable.connections == 1


def test_the_users_own_shared_connection_is_used_and_left_open(far):
    user = far.user
    socket = f"/tmp/fallow-test-{os.getpid()}"
    far.configure(ControlPath=socket)
    master = subprocess.Popen(["ssh", "-MN", "far"], env=user.env, stderr=subprocess.DEVNULL)
    until(lambda: os.path.exists(socket))
    far.configure(ControlPath=socket, IdentityFile=far.bed / "wrong_key")

    far.add_workstation()
    assert user.json("cluster", "login", "desk")["reused"]
    user.fallow("run", "echo {}", "--range", "1-2")

    assert not user.json("cluster", "logout", "desk")["closed"]
    assert (far.cable.connections, master.poll()) == (1, None)
    master.terminate()
    master.wait()


@pytest.mark.parametrize("words", ["is not known", "has changed"])
def test_a_host_key_that_ssh_does_not_trust_is_refused(far, words):
    known_hosts = far.user.folder / "known_hosts"
    text = "" if words == "is not known" else "far " + (far.bed / "wrong_key.pub").read_text()
    known_hosts.write_text(text)
    far.configure(UserKnownHostsFile=known_hosts)

    assert f"the host key of far {words}" in far.add_workstation(status=2).said
    assert known_hosts.read_text() == text


def test_a_workflows_files_go_to_and_fro(far):
    user = far.user
    far.add_workstation()
    (user.folder / "seed").write_text("7\n")
    (user.folder / "flow.toml").write_text("""
[[task]]
name = "double"
run = "cat seed seed >pair"
inputs = ["seed"]
outputs = ["pair"]

[[task]]
name = "count"
run = "(id -un; wc -l <pair) >count"
inputs = ["pair"]
outputs = ["count"]
""")
    user.fallow("flow", "run", "flow.toml", "--cluster", "desk", "--name", "c")

    assert (user.lines("pair"), user.lines("count")) == (["7", "7"], ["fallowremote", "2"])
    assert user.json("flow", "run", "flow.toml", "--cluster", "desk", "--name", "c")["tasks"]["done"] == 2
    assert user.attempts() == {1: 1, 2: 1}
