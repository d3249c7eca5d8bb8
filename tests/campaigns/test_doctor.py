"""`fallow doctor`, and the question of whether this is a login node."""

import os
import sys

import pytest

from fallow.api.doctor import machine
from fallow.api.doctor.state import file_system_findings
from fallow.clusters import presence
from fallow.runner import records


@pytest.fixture
def alone(newcomer, monkeypatch):
    """A user whose machine has no scheduler that answers, in this process too."""
    newcomer.shim("scontrol", "exit 1")
    newcomer.shim("oarstat", "exit 25")
    monkeypatch.setenv("PATH", newcomer.env["PATH"])
    for name in ("FALLOW_LOGIN_NODE", "SLURM_JOB_ID", "OAR_JOB_ID"):
        monkeypatch.delenv(name, raising=False)
    return newcomer


def problems(document):
    found = ((section["name"], it) for section in document["sections"] for it in section["findings"])
    return {(name, it["topic"]): it["text"] for name, it in found if it["level"] == "problem"}


def test_a_newcomer_is_told_that_all_is_well_and_nothing_is_stored(alone):
    document = alone.json("doctor")
    assert document["ok"] and not alone.home.exists()
    assert [it["name"] for it in document["sections"]] == ["state", "machine", "deadlines", "cluster local"]


def test_a_scheduler_that_hangs_and_a_bad_cluster_file_hide_nothing_else(alone):
    alone.on_local()
    (alone.home / "clusters/big.toml").write_text('kind = "slurm"\n')
    (alone.home / "clusters/typo.toml").write_text('kind = "slurm"\ncycel = "1s"\n')
    alone.shim("scontrol", '[ "$1" = ping ] || exec sleep 600')
    found = problems(alone.json("doctor", "--timeout", "3s", status=1))
    assert found.keys() == {("cluster big", "cluster"), ("cluster typo", "cluster")}
    assert "no answer in 3s" in found["cluster big", "cluster"] and "typo.toml:2" in found["cluster typo", "cluster"]
    alone.assert_nothing_is_left()
    assert "did you mean 'big'" in alone.fallow("doctor", "--cluster", "bog", status=2).said


def test_newer_state_and_a_stopped_site_are_problems_and_nothing_is_touched(alone):
    alone.home.mkdir()
    (alone.home / "identity").write_bytes(records.encode({"k": "home", "format": 999}))
    alone.site.write_text('[limits]\nstop = "repairs"\n')
    text = alone.fallow("doctor", status=1).stdout.decode()
    assert "newer fallow" in text and "stopped fallow: repairs" in text and "2 problems" in text
    assert os.listdir(alone.home) == ["identity"]


@pytest.mark.parametrize(
    "kind, options, warning",
    [
        ("nfs4", "rw,vers=4.2,hard,proto=tcp,timeo=600,sec=sys", None),
        ("lustre", "rw,flock,lazystatfs", None),
        ("nfs", "rw,vers=3,acregmin=600,acregmax=600,acdirmin=600,acdirmax=600,hard", "settle=630s"),
        ("nfs4", "rw,soft,sec=sys", "`hard`"),
        ("nfs4", "rw,hard,sec=krb5p", "Kerberos"),
        ("tmpfs", "rw", "reboot"),
    ],
)
def test_a_mount_that_breaks_an_assumption_is_named(kind, options, warning):
    texts = [it.text for it in file_system_findings(kind, options.split(",")) if it.level == "warning"]
    assert [warning in text for text in texts] == [True] * bool(warning)


@pytest.mark.parametrize(
    "rules, level",
    [
        ("KillUserProcesses=no", "ok"),
        ("KillUserProcesses=yes", "warning"),
        ("KillUserProcesses=yes KillExcludeUsers=ann", "ok"),
        ("KillUserProcesses=no KillOnlyUsers=ann", "warning"),
    ],
)
def test_a_login_manager_that_kills_at_logout_is_noticed(alone, monkeypatch, rules, level):
    monkeypatch.setenv("LOGNAME", "ann")
    alone.shim("loginctl", f"printf '%s\\n' {rules}")
    assert machine.logout_findings()[0].level == level


def test_a_client_that_is_slow_for_want_of_a_core_is_waited_for_and_one_that_hangs_is_not(alone, caplog):
    spin = "import time\nend = time.monotonic() + 0.8\nwhile time.monotonic() < end: pass"
    alone.shim("scontrol", f"{sys.executable} -IS -c '{spin}'; echo 'Slurmctld(primary) at head is UP'")
    assert presence.scheduler_of_login_node() == "Slurm"
    alone.shim("scontrol", "exec sleep 600")
    assert presence.scheduler_of_login_node() is None and "Slurm is installed but does not answer" in caplog.text


def test_the_shell_of_salloc_is_still_on_the_login_node(alone, monkeypatch):
    alone.shim("scontrol", "echo 'Slurmctld(primary) at a is DOWN'; echo 'Slurmctld(backup) at b is UP'; exit 1")
    monkeypatch.setenv("SLURM_JOB_ID", "7")
    monkeypatch.setenv("SLURM_SUBMIT_HOST", "login1")
    monkeypatch.delenv("SLURMD_NODENAME", raising=False)
    assert presence.scheduler_of_login_node() == "Slurm"
    monkeypatch.setenv("SLURMD_NODENAME", "n1")
    assert presence.scheduler_of_login_node() is None
