"""Whether the state folder can be trusted with accepted work."""

import os
import re
from pathlib import Path

from fallow.api.campaigns import watching
from fallow.clusters.base import Finding, Level
from fallow.live.manner import NETWORK_SETTLE_S, is_local_file_system
from fallow.model.errors import InputError
from fallow.model.units import counted, format_duration, format_size
from fallow.runner.machine import mount_of
from fallow.runner.records import FORMAT_VERSION
from fallow.store import files, lease
from fallow.store.home import Home

_ELSEWHERE = "set FALLOW_HOME to another folder"
# The second is about what the results of a million tasks take.
_LEAST_BYTES, _AMPLE_BYTES = 10**7, 10**9


def state_findings(home: Home) -> list[Finding]:
    """Leaves nothing behind, and does not make the folder."""
    there = next(path for path in (home.state, *home.state.parents) if os.path.lexists(path))
    try:
        identity = files.read_record(home.state / "identity")
    except InputError as error:
        return [Finding("problem", "format", str(error))]
    if not there.is_dir() or not os.access(there, os.W_OK | os.X_OK):
        return [Finding("problem", "folder", f"you cannot write {home.state}; {_ELSEWHERE}")]
    findings = [_folder(home, there), *file_system_findings(*mount_of(str(there))), _space(there, bool(identity))]
    if identity:
        findings += [Finding("ok", "format", f"version {identity['format']}; this fallow writes {FORMAT_VERSION}")]
        findings += [_driver(home)]
    return findings


def _folder(home: Home, there: Path) -> Finding:
    if there != home.state:
        return Finding("ok", "folder", f"{home.state} will be made when it is first needed")
    if there.stat().st_mode & 0o022:
        return Finding("warning", "folder", f"others can write {there}, and so run commands as you; chmod it to 700")
    return Finding("ok", "folder", str(there))


def file_system_findings(kind: str, options: list[str]) -> list[Finding]:
    def warning(text: str) -> Finding:
        return Finding("warning", "file system", text)

    if kind in ("tmpfs", "ramfs"):
        return [warning(f"{kind} is in memory, so a reboot loses every campaign; {_ELSEWHERE}")]
    if is_local_file_system(kind):
        return [Finding("ok", "file system", f"{kind}, a local disk: a cluster whose nodes lack it needs a `folder`")]
    settle = format_duration(NETWORK_SETTLE_S)
    findings = [Finding("ok", "file system", f"{kind}, taken to be shared: receipts get {settle} to show")]
    cached_s = max((int(it[1]) for it in map(re.compile(r"ac\w+max=(\d+)").fullmatch, options) if it), default=0)
    if cached_s >= NETWORK_SETTLE_S:
        text = f"attributes are cached for {cached_s}s, so finished tasks may run again"
        findings.append(warning(f"{text}; set settle={cached_s + 30}s for each cluster, and FALLOW_PATIENCE to that"))
    if "nocto" in options:
        findings.append(warning("with `nocto`, other hosts' writes show late; use fallow from one login node only"))
    if kind == "lustre" and not {"flock", "localflock"} & set(options):
        findings.append(
            warning("it has no locks, so `fallow tasks` indexes the results anew each time; ask for `flock`")
        )
    if {"soft", "softerr"} & set(options):
        findings.append(warning(f"a `soft` mount fails writes if the server is slow; ask for `hard`, or {_ELSEWHERE}"))
    if kind == "afs" or any(option.startswith("sec=krb5") for option in options):
        findings.append(warning(f"the driver loses it when your Kerberos ticket ends; renew that, or {_ELSEWHERE}"))
    return findings


def _space(folder: Path, is_ours: bool) -> Finding:
    if is_ours:
        try:
            # A quota does not show in the free space.
            files.try_writing(folder)
        except OSError as error:
            return Finding("problem", "space", f"a small file cannot be written ({error.strerror}); make room")
    room = os.statvfs(folder)
    free_bytes = room.f_bavail * room.f_frsize
    text = f"{format_size(free_bytes)} free"
    if free_bytes >= _AMPLE_BYTES or not room.f_blocks:
        return Finding("ok", "space", text)
    level: Level = "problem" if free_bytes < _LEAST_BYTES else "warning"
    return Finding(level, "space", f"only {text}, and work holds when it is full; make room, or {_ELSEWHERE}")


def _driver(home: Home) -> Finding:
    if (holder := lease.holder(home)) is not None:
        return Finding("ok", "driver", f"{holder} drives")
    if waiting := sum(status.state in ("running", "waiting") for status in watching.statuses_in(home)):
        text = f"none runs for {counted(waiting, 'unfinished campaign')}; unless cron ticks, run `fallow driver start`"
        return Finding("warning", "driver", text)
    return Finding("ok", "driver", "none runs, and no work waits for one")
