"""A host called `far`, which a user's ssh reaches through a cable that a test can watch and cut."""

import contextlib
import os
import shlex
import socket
import subprocess
import threading
from pathlib import Path

import pytest


class Cable:
    """Relays to the test bed's sshd."""

    def __init__(self, sshd_port):
        self.connections = 0
        self.cuts = 0
        self.sshd_address = "127.0.0.1"
        self.is_down = False
        self.bytes_left = {"up": None, "down": None}  # until it is cut, once
        self._sshd_port = sshd_port
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self._ends = []
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                near, _ = self._listener.accept()
                if self.is_down:
                    near.close()
                    continue
                self.connections += 1
                far = socket.create_connection((self.sshd_address, self._sshd_port))
                self._ends += [near, far]
                for way, ends in {"up": (near, far), "down": (far, near)}.items():
                    ends[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self._relay, args=(way, *ends), daemon=True).start()

    def _relay(self, way, source, sink):
        with contextlib.suppress(OSError), source:
            while data := source.recv(1 << 16):
                if self.bytes_left[way] is not None:
                    self.bytes_left[way] -= len(data)
                    if self.bytes_left[way] < 0:
                        self.bytes_left[way] = None
                        self.cuts += 1
                        self.cut()
                sink.sendall(data)
        with contextlib.suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)

    def cut(self):
        while self._ends:
            with contextlib.suppress(OSError, IndexError):
                self._ends.pop().shutdown(socket.SHUT_RDWR)

    def unplug(self):
        self.is_down = True
        self.cut()

    def plug_in(self):
        self.is_down = False

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        self.cut()


class Far:
    """Gives `user` an ssh config of their own. Everything over there goes into `folder`."""

    def __init__(self, user):
        if "FALLOW_TEST_SSH" not in os.environ:
            pytest.skip("needs the ssh test bed: run `make test-clusters`")
        self.bed = Path(os.environ["FALLOW_TEST_SSH"])
        self.user = user
        self.cable = Cable(int((self.bed / "port").read_text()))
        self.config = user.folder.parent / "ssh_config"
        self.configure()
        user.shim("ssh", f'exec $REAL -F {shlex.quote(str(self.config))} "$@"')
        # The two users share no folder.
        user.folder.chmod(0o700)
        self.folder = self.shell("mktemp -d $HOME/test.XXXXXX")

    def configure(self, **changes):
        options = {
            "HostName": "127.0.0.1",
            "Port": self.cable.port,
            "User": "fallowremote",
            "HostKeyAlias": "far",
            "IdentityFile": self.bed / "key",
            "IdentitiesOnly": "yes",
            "IdentityAgent": "none",
            "UserKnownHostsFile": self.bed / "known_hosts",
            # The default one takes a fifth of a second.
            "KexAlgorithms": "curve25519-sha256",
            **changes,
        }
        self.config.write_text("".join(f"{key} {value}\n" for key, value in options.items()))
        self._options = options

    def shell(self, script):
        """Run a script over there, past the cable. Returns what it printed."""
        options = {**self._options, "Port": (self.bed / "port").read_text().strip(), "ControlPath": "none"}
        options |= {"IdentityFile": self.bed / "key", "UserKnownHostsFile": self.bed / "known_hosts"}
        ssh = ["ssh", "-F", "none", *(f"-o{key}={value}" for key, value in options.items()), "far", "sh"]
        done = subprocess.run(ssh, input=script, capture_output=True, text=True, timeout=60)
        assert done.returncode == 0, done.stderr
        return done.stdout.partition("\n")[2].strip()

    def add(self, name, *arguments, **options):
        self.user.cluster = name
        return self.user.fallow(
            *("cluster", "add", name, "--ssh", "far", "--set", f"folder={self.folder}", *arguments), **options
        )

    def add_workstation(self, name="desk", cores=4, **options):
        settings = ("polite=false", f"cores={cores}", "cycle=1s")
        return self.add(name, "--kind", "local", *(word for it in settings for word in ("--set", it)), **options)

    def add_slurm(self, name="remote"):
        return self.add(name, "--set", "cycle=2s", "--set", f"slurm_conf={os.environ['SLURM_CONF']}")

    def clean_up(self):
        self.cable.close()
        self.configure()
        # Runners leave when their folder has gone.
        scancel = f"SLURM_CONF={os.environ['SLURM_CONF']} scancel --me; " if self.user.cluster == "remote" else ""
        self.shell(f"{scancel}rm -rf {self.folder} || rm -rf {self.folder}")
