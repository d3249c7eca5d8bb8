"""The user's folders for settings and state."""

import contextlib
import os
import zlib
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from fallow.model.errors import InputError
from fallow.runner import records
from fallow.store import files, versions

JOB_PREFIX = "fallow-"


def host_name() -> str:
    return os.uname().nodename


@dataclass(frozen=True)
class Home:
    state: Path
    config: Path

    @classmethod
    def find(cls) -> "Home":
        """The user's folders, unless a newer fallow has used them. Nothing is made until something is stored."""
        home = cls.locate()
        with contextlib.suppress(OSError):
            files.read_record(home.state / "identity")
        versions.refuse_newer(home.driver)
        versions.refuse_newer(home.requests)
        return home

    @classmethod
    def locate(cls) -> "Home":
        """`FALLOW_HOME`, or else the XDG folders, whatever is in them."""
        if folder := os.environ.get("FALLOW_HOME"):
            return cls(Path(os.path.abspath(folder)), Path(os.path.abspath(folder)))
        import platformdirs

        return cls(platformdirs.user_state_path("fallow"), platformdirs.user_config_path("fallow"))

    @property
    def campaigns(self) -> Path:
        return self.state / "campaigns"

    @property
    def requests(self) -> Path:
        return self.state / "requests"

    @property
    def driver(self) -> Path:
        return self.state / "driver"

    @property
    def clusters(self) -> Path:
        return self.config / "clusters"

    def prepare(self) -> None:
        """Make the folders, for their owner's eyes alone."""
        if not str(self.state).isprintable():
            raise InputError("the state folder's name is not plain text", "set FALLOW_HOME to another", path=self.state)
        try:
            files.make_folder(self.state)
            if not files.list_folder(self.state):
                with contextlib.suppress(PermissionError):
                    self.state.chmod(0o700)
            path = self.state / "identity"
            if (identity := files.read_record(path)) is None:
                files.create_whole(path, records.encode(records.header("home", id=files.unique_name())))
            elif identity["format"] < records.FORMAT_VERSION:
                # Before anything of the new format is written, so that an older fallow keeps out.
                files.replace_whole(path, records.encode(records.header("home", id=identity["id"])))
            for folder in (self.campaigns, self.requests, self.driver, self.clusters):
                files.make_folder(folder)
        except OSError as error:
            remedy = "set FALLOW_HOME to a folder that you can write and that has room"
            raise InputError(f"fallow cannot keep its state here ({error.strerror})", remedy, path=self.state) from None

    @cached_property
    def id(self) -> str:
        """Tells this home's jobs from those of the user's other homes, even copies of it."""
        identity = files.read_record(self.state / "identity") or {}
        return f"{zlib.crc32(os.fsencode(identity.get('id', '') + os.path.realpath(self.state))):08x}"

    @property
    def driver_bell(self) -> str:
        return f"{JOB_PREFIX}{self.id}-driver"

    def tag_prefix(self, cluster: str) -> str:
        """Two clusters may be two partitions of one scheduler, so each has a prefix of its own."""
        return f"{JOB_PREFIX}{zlib.crc32(f'{self.id}/{cluster}'.encode()):08x}-"
