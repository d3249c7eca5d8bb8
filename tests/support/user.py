"""A user at a shell, with a state folder and a working folder of their own."""

import contextlib
import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
from collections import Counter
from pathlib import Path

import psutil
import pytest
from msgspec.structs import asdict

from fallow.api.campaigns.watching import status_in
from fallow.model.errors import FallowError
from fallow.store.home import Home
from support import oar
from support.waiting import ask_operator, until

FALLOW = [sys.executable, "-m", "fallow"]
# Waits for the file `go`, so that a test decides when tasks end.
GATED = "echo {} >>starts; until [ -e go ]; do sleep 0.2; done"


class User:
    def __init__(self, folder):
        self.folder = folder / "work"
        self.folder.mkdir()
        self.home = folder / "home"
        self.site = folder / "site.toml"
        self.cluster = "local"
        self.oar_nodes = []
        self.env = {**os.environ, "FALLOW_HOME": str(self.home), "FALLOW_SITE": str(self.site), "HOME": "/nonexistent"}
        self.env["FALLOW_TEST_OWNER"] = str(folder)

    def on_local(self, **settings):
        """Impolite by default: tests run side by side, and a polite runner would yield to them all."""
        return self._with_cluster("local", {"kind": "local", "polite": False, "cores": 4, **settings})

    def _with_cluster(self, name, settings):
        (self.home / "clusters").mkdir(parents=True, mode=0o700, exist_ok=True)
        self.home.chmod(0o700)
        path = self.home / "clusters" / f"{name}.toml"
        path.write_text("".join(f"{key} = {json.dumps(value)}\n" for key, value in settings.items()))
        path.chmod(0o600)
        return self

    def on_slurm(self, *arguments):
        self.cluster = "big"
        self.fallow("cluster", "add", "big", "--kind", "slurm", "--set", "cycle=2s", *arguments)
        return self

    def on_oar(self):
        """Without `cluster add`, whose questions to OAR would cost each test a second of processor time."""
        self.cluster = "old"
        options = ["-p", f"network_address IN ({', '.join(map(repr, self.oar_nodes))})"]
        return self._with_cluster("old", {"kind": "oar", "cycle": "3s", "options": options})

    def _command(self, arguments):
        starts = arguments[0] in ("run", "submit") and "--cluster" not in arguments and self.cluster
        return [*FALLOW, *map(str, arguments), *(["--cluster", self.cluster] if starts else [])]

    def fallow(self, *arguments, status=0, stdin=b"", env=None):
        done = subprocess.run(
            self._command(arguments),
            cwd=self.folder,
            env=self.env | (env or {}),
            input=stdin,
            capture_output=True,
            timeout=240,
        )
        done.said = done.stderr.decode()
        assert "Traceback" not in done.said, done.said
        assert status is None or done.returncode == status, (done.stdout, done.said)
        return done

    def start(self, *arguments):
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen(
            self._command(arguments), cwd=self.folder, env=self.env, start_new_session=True, **pipes
        )

    def json(self, *arguments, **options):
        return json.loads(self.fallow(*arguments, "--json", **options).stdout)

    def counts(self, name="c"):
        """Read in this process, since tests ask over and over."""
        try:
            return Counter(asdict(status_in(Home(self.home, self.home), name).tasks))
        except FallowError:
            return Counter()

    def attempts(self, name="c"):
        return {task["id"]: task["attempts"] for task in self.json("tasks", name)}

    def lines(self, name):
        path = self.folder / name
        return path.read_text().splitlines() if path.exists() else []

    def logs(self):
        """The driver's and its scheduler's."""
        found = [self.home / "driver" / "log"]
        if self.cluster == "big":
            found.append(Path(os.environ["SLURM_TESTBED_DIR"], "log", "slurmctld.out"))
        if self.oar_nodes:
            found.append(Path(os.environ["OAR_TESTBED_DIR"], "log", "oar.log"))
        return found

    def let_go(self):
        (self.folder / "go").touch()

    def shim(self, name, script):
        """Put a script in front of a command, which it can call as $REAL."""
        folder = self.folder.parent / "bin"
        folder.mkdir(exist_ok=True)
        (folder / name).write_text(
            f"#!/bin/sh\nREAL={shlex.quote(shutil.which(name) or 'false')}\ncd {self.folder}\n{script}\n"
        )
        (folder / name).chmod(0o755)
        self.env["PATH"] = f"{folder}:{os.environ['PATH']}"

    def processes(self, word=""):
        """Those that this user's commands started, wherever they are by now."""
        found = []
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error):
                line = " ".join(process.cmdline())
                # OAR passes no environment to a job.
                is_in_job = self.oar_nodes and f"{self.home}/" in line and process.uids().real == os.getuid()
                is_own = is_in_job or process.environ().get("FALLOW_TEST_OWNER") == self.env["FALLOW_TEST_OWNER"]
                if is_own and word in line:
                    found.append(process)
        return found

    def drivers(self):
        return self.processes("-m fallow")

    def runners(self):
        """Pairs of a keeper and its worker."""
        found = {it.pid: it for it in self.processes(".pyz") if it.name().startswith("python")}
        return [(found[it.ppid()], it) for it in found.values() if it.ppid() in found]

    def jobs(self):
        found = slurm("squeue", "-h", "--me", "-o", "%i").split() if self.cluster == "big" else []
        return found + [job["Job_Id"] for job in (oar.jobs_under(self.folder.parent) if self.oar_nodes else ())]

    def assert_nothing_is_left(self):
        until(lambda: not self.processes() and not self.jobs(), 40)

    def clean_up(self):
        for _ in range(3):
            send(self.processes(), signal.SIGKILL)
        if self.cluster == "big":
            slurm("scancel", "--me")
            until(lambda: not slurm("squeue", "-h", "--me"))
        if self.oar_nodes:
            oar.eventually(lambda: not oar.delete(oar.jobs_under(self.folder.parent)))
            self.oar_nodes = []


def send(processes, number):
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.send_signal(number)


def slurm(*arguments):
    return subprocess.run(arguments, check=True, capture_output=True, text=True, cwd="/tmp").stdout


def need_the_test_bed():
    if "SLURM_TESTBED_DIR" not in os.environ or os.geteuid() == 0:
        pytest.skip("needs the Slurm test bed and an unprivileged user: run `make test-clusters`")


def operator(request):
    """Have the test bed's operator do what needs root."""
    ask_operator(Path(os.environ["SLURM_TESTBED_DIR"]), request)
