"""The clusters that the user has added: a TOML file each."""

import contextlib
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from fallow.formats.site import read_settings, read_site_or_stop
from fallow.formats.toml import read_toml
from fallow.model.campaign import LOCAL, cluster_name, settings_of
from fallow.model.errors import InputError, unknown_name
from fallow.model.settings import CLUSTER_KEYS, ClusterSettings, Site, parse_setting
from fallow.store import files
from fallow.store.home import Home


def check_cluster_name(name: str) -> str:
    if not re.fullmatch(r"\w[\w.+-]{0,63}", name):
        raise InputError(f"{name!r} cannot name a cluster", "use up to 64 letters, digits, dots and dashes")
    return name


def names(home: Home) -> list[str]:
    added = {name.removesuffix(".toml") for name in files.list_folder(home.clusters) if name.endswith(".toml")}
    return [LOCAL, *sorted(added - {LOCAL})]


def path_of(home: Home, name: str) -> Path:
    if name not in (known := names(home)):
        raise unknown_name("cluster", name, known, "add it with `fallow cluster add`")
    return home.clusters / f"{name}.toml"


def read_written(home: Home, name: str) -> dict[str, Any]:
    """The keys and values as they stand in the file."""
    path = path_of(home, name)
    return read_toml(path).data if path.exists() else {"kind": LOCAL}


def read(home: Home, place: str, site: Site) -> ClusterSettings:
    """`place` is a cluster's name, perhaps with a campaign's own settings. Its options add to the cluster's."""
    name = cluster_name(place)
    path = path_of(home, name)
    fields: dict[str, Any] = read_settings(read_toml(path), CLUSTER_KEYS) if path.exists() else {"kind": LOCAL}
    site = remote_site(home, name) if fields.get("ssh") else site
    for field, value in (parse_setting(*item, CLUSTER_KEYS) for item in settings_of(place).items()):
        fields[field] = (*fields.get(field, site.defaults.get(field, ())), *value) if field == "options" else value
    if "kind" not in fields:
        raise InputError("the cluster has no kind", 'add kind = "slurm"', path=path)
    return under_site(name, fields, site)


def keep_remote_site(home: Home, name: str, content: bytes) -> None:
    """A copy of a remote cluster's site file, which holds while the cluster cannot be reached."""
    path = _site_copy(home, name)
    with contextlib.suppress(OSError):
        if content != (path.read_bytes() if path.exists() else b""):
            files.make_folder(path.parent)
            files.replace_whole(path, content)


def remote_site(home: Home, name: str) -> Site:
    site = read_site_or_stop(str(_site_copy(home, name)))
    # Another machine has no say in what this one runs or connects to.
    defaults = {field: value for field, value in site.defaults.items() if field not in ("controller", "driver", "ssh")}
    return replace(site, defaults=defaults)


def _site_copy(home: Home, name: str) -> Path:
    return home.state / "sites" / f"{name}.toml"


def under_site(name: str, fields: Mapping[str, Any], site: Site) -> ClusterSettings:
    """The user's settings over the site's defaults, and under its ceilings."""
    if fields["kind"] == LOCAL:
        return ClusterSettings(name=name, **fields)
    # A reference means nothing for another sensor than the site's.
    defaults = {key: it for key, it in site.defaults.items() if not ("sensor" in fields and key.startswith("sensor"))}
    settings = ClusterSettings(name=name, **{**defaults, **fields})
    return replace(
        settings,
        max_jobs=min(settings.max_jobs, site.max_jobs or settings.max_jobs),
        max_waiting_jobs=min(settings.max_waiting_jobs, site.max_waiting_jobs or settings.max_waiting_jobs),
    )


def write(home: Home, name: str, written: Mapping[str, Any]) -> None:
    import tomli_w

    files.replace_whole(home.clusters / f"{name}.toml", tomli_w.dumps(written).encode())
