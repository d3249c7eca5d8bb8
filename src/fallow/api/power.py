"""Apply a power policy to a real cluster, or advise on it."""

import contextlib
import fcntl
import logging
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any

from fallow.clusters.exchange import LocalExchange
from fallow.clusters.oar import client as oar_client
from fallow.clusters.oar.power import OAR_CONF, OarPower, SiteCommands
from fallow.clusters.power_switch import PowerSwitch, SwitchRefused
from fallow.clusters.presence import SCHEDULERS, presence_of
from fallow.clusters.slurm import client as slurm_client
from fallow.clusters.slurm.power import SlurmPower
from fallow.formats.scenarios.power_sections import PowerSection
from fallow.formats.scenarios.power_settings import power_policy_of, powered_nodes
from fallow.formats.scenarios.scenario import Scenario, load_scenario
from fallow.formats.text import Source
from fallow.live.power.keeper import Event, Keeper, Limits
from fallow.model.cluster import ClusterUnavailable
from fallow.model.errors import FallowError, InputError, unknown_name
from fallow.model.settings import ClusterSettings
from fallow.policies.power import BUILT_IN_POLICIES, DEFAULT_POLICY
from fallow.policies.power.guarded import Guarded
from fallow.policies.power.observation import PowerPolicy
from fallow.store import files
from fallow.store import power as stored
from fallow.store.home import Home

log = logging.getLogger("fallow")

_SHORTEST_NAP_S = 1.0
_LONGEST_BACK_OFF_S = 300.0
# How long the guard of a process that has just died may take to let go.
_LOCK_PATIENCE_S = 10.0
# Its input closes when the process that started it ends, however it does.
_GUARD = 'read -r word; [ "$word" = done ] || exec "$@"'


@dataclass(frozen=True)
class Target:
    """The cluster of this host. `kind` is slurm or oar; by default whichever answers."""

    kind: str | None = None
    partition: str = ""
    sleep_command: str = ""
    wake_command: str = ""


def run_power(
    source: Source | None,
    settings: Mapping[str, Any],
    target: Target,
    limits: Limits,
    *,
    cycle_s: float = 30.0,
    length_s: float | None = None,
    tell: Callable[[Event], None] = lambda event: None,
) -> dict[str, Any]:
    """Run for `length_s`, or until interrupted; zero is one cycle. Nothing is changed unless `limits.applies`.

    `source` is a scenario, of which the power sections are read. Returns what `fallow power run --json` prints.
    """
    scenario = _power_scenario(source, settings)
    kind, home, events = _kind_of(target), Home.find(), list[Event]()
    limits = replace(limits, lease_s=max(limits.lease_s, 4 * cycle_s))

    def note(event: Event) -> None:
        if length_s is not None:
            events.append(event)
        tell(event)

    with _sole_operator(home, kind) if limits.applies else contextlib.nullcontext():
        switch = _switch(kind, target, home)
        _check(switch, limits)
        keeper = Keeper(switch, lambda: _policy(scenario), lambda it: powered_nodes(scenario, it), limits, note)
        with _guarded(switch, kind) if limits.applies else contextlib.nullcontext():
            _loop(keeper, cycle_s, length_s)
    return {
        "policy": scenario.section(PowerSection).policy,
        "applied": limits.applies,
        "events": [asdict(event) for event in events],
        "nodes": {
            "total": len(keeper.nodes),
            "idle": sum(node.state == "on" and node.free_cores == node.cores for node in keeper.nodes),
            "asleep": sum(node.state in ("off", "halting") for node in keeper.nodes),
        },
        "lost": sorted(keeper.lost),
        "left_alone": {node.name: node.barred for node in keeper.nodes if node.barred},
    }


def release_power(target: Target) -> None:
    """End the holds of a `run_power` that is gone."""
    kind, home = _kind_of(target), Home.find()
    with _sole_operator(home, kind):
        _switch(kind, target, home).release()


def _power_scenario(source: Source | None, settings: Mapping[str, Any]) -> Scenario:
    scenario = load_scenario(source or {"power": {}}, settings)
    if scenario.has("node_power") and not scenario.has("power"):
        scenario = load_scenario(source or {}, {**settings, "power.policy": DEFAULT_POLICY})
    if not scenario.has("power"):
        raise InputError("this has no [power] section", "add one, or give --policy", path=str(source))
    notes: list[str] = []
    power_policy_of(scenario, notes)
    section = scenario.section(PowerSection)
    if section.bundles != "keep" or (section.bundles_below_price, section.bundles_below_carbon) != (None, None):
        notes.append(
            "The rule for bundles is ignored: a node that runs one is busy, and the site's file sets wake_nodes."
        )
    for note in notes:
        log.info("Note: %s", note)
    return scenario


def _policy(scenario: Scenario) -> PowerPolicy:
    policy, name = power_policy_of(scenario, []), scenario.section(PowerSection).policy
    return policy if name in BUILT_IN_POLICIES else Guarded(policy, name)


def _kind_of(target: Target) -> str:
    kind = target.kind or next((it.lower() for it in SCHEDULERS if presence_of(it) == "answers"), "")
    if not kind:
        raise InputError("neither Slurm nor OAR answers on this host", "run this where one does, or give --kind")
    if kind not in ("slurm", "oar"):
        raise unknown_name("kind", kind, ("slurm", "oar")).at("--kind")
    if kind == "oar" and target.partition:
        raise InputError("OAR has no partitions", "leave nodes out with --exclude", path="--partition")
    if kind == "slurm" and (target.sleep_command or target.wake_command):
        raise InputError("Slurm runs its own SuspendProgram and ResumeProgram", "remove the sleep and wake commands")
    return kind


def _switch(kind: str, target: Target, home: Home) -> PowerSwitch:
    settings = ClusterSettings(name="power", kind=kind)
    if kind == "slurm":
        return SlurmPower(slurm_client.Client(settings, LocalExchange()), target.partition)
    return OarPower(
        oar_client.Client(settings, LocalExchange()),
        SiteCommands(target.sleep_command, target.wake_command).or_those_of(OAR_CONF),
        stored.read_drained(home),
        partial(stored.write_drained, home),
    )


def _check(switch: PowerSwitch, limits: Limits) -> None:
    names = [node.name for node in switch.look().nodes]
    for name in set(limits.excluded).difference(names):
        raise unknown_name("node", name, names).at("--exclude")
    try:
        warnings = switch.check()
    except InputError as error:
        if limits.applies:
            raise
        warnings = [f"--apply would be refused: {error}"]
    for warning in warnings:
        log.warning(warning)


def _loop(keeper: Keeper, cycle_s: float, length_s: float | None) -> None:
    # Unix time to begin with, and then a clock that nobody sets.
    offset_s = time.time() - time.monotonic()
    end_s, failures = time.time() + (float("inf") if length_s is None else length_s), 0
    while True:
        now_s = time.monotonic() + offset_s
        try:
            next_s, failures = min(keeper.cycle(now_s), now_s + cycle_s), 0
        except (ClusterUnavailable, SwitchRefused) as error:
            if isinstance(error, SwitchRefused) and not keeper.has_acted:
                raise FallowError(f"{error}; --apply needs an operator's rights") from None
            if length_s == 0:
                raise
            failures += 1
            next_s = now_s + min(_LONGEST_BACK_OFF_S, cycle_s * 2 ** min(failures - 1, 10))
            log.warning("%s; trying again", error)
        if now_s >= end_s - 0.01:
            return
        time.sleep(max(min(_SHORTEST_NAP_S, cycle_s), min(next_s, end_s) - time.monotonic() - offset_s))


@contextlib.contextmanager
def _sole_operator(home: Home, kind: str) -> Iterator[None]:
    home.prepare()
    files.make_folder(stored.folder(home))
    with (stored.folder(home) / f"{kind}.lock").open("w") as lock:
        deadline_s = time.monotonic() + _LOCK_PATIENCE_S
        while True:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                if time.monotonic() > deadline_s:
                    raise FallowError("another fallow power run is switching these nodes; stop it first") from None
            except OSError as error:
                # Lustre mounted with noflock, or NFS without its lock manager.
                cause = f"{lock.name} cannot be locked ({error.strerror}), so two runs could switch the same nodes"
                raise FallowError(f"{cause}; set FALLOW_HOME to a folder on a local disk") from None
            time.sleep(0.2)
        yield


@contextlib.contextmanager
def _guarded(switch: PowerSwitch, kind: str) -> Iterator[None]:
    """No hold outlives this, even if the process is killed."""
    switch.release()
    release = [sys.executable, "-P", "-m", "fallow", "power", "release", "--kind", kind]
    guard = subprocess.Popen(
        ["/bin/sh", "-c", _GUARD, "sh", *release],
        stdin=subprocess.PIPE,
        start_new_session=True,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )
    try:
        yield
    finally:
        try:
            switch.release()
            guard.communicate(b"done\n")
        except FallowError as error:
            log.warning("%s; if nodes stay held, run: fallow power release", error)
