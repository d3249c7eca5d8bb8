"""Run all the checks side by side, and give up on those that hang."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from dataclasses import dataclass
from functools import partial

from fallow.api.clusters.managing import check_cluster
from fallow.api.doctor import machine, state
from fallow.clusters.base import Finding, Level
from fallow.live.background import in_background
from fallow.model.errors import FallowError
from fallow.model.units import format_duration
from fallow.store import clusters
from fallow.store.home import Home


@dataclass(frozen=True)
class Section:
    name: str
    findings: list[Finding]

    @property
    def is_usable(self) -> bool:
        return all(finding.level != "problem" for finding in self.findings)


def examine(names: Sequence[str] = (), *, timeout_s: float, submits: bool = False) -> list[Section]:
    """This machine, and the clusters named or else all. No check may take longer than `timeout_s`.

    With `submits`, each cluster without a problem then runs one small job, which may wait as long again.
    """
    home, last_s = Home.locate(), time.monotonic() + timeout_s

    def finish(name: str, *checks: "tuple[str, Future[list[Finding]]]") -> Section:
        wait([future for _, future in checks], max(0.0, last_s - time.monotonic()))
        return Section(name, [finding for topic, future in checks for finding in _findings(topic, future, timeout_s)])

    def begin(topic: str, check: Callable[[], list[Finding]]) -> "tuple[str, Future[list[Finding]]]":
        return topic, in_background(check)

    here = [
        begin("site", machine.site_findings),
        begin("scheduler", machine.scheduler_findings),
        begin("logout", machine.logout_findings),
        begin("ssh", machine.ssh_findings),
    ]
    pacing = begin("deadlines", machine.deadline_findings)
    folder = finish("state", begin("folder", partial(state.state_findings, home)))
    # A state folder that hangs, or is of a newer format, must be left alone.
    can_list = not any(it.level == "problem" and it.topic in ("folder", "format") for it in folder.findings)
    names = list(dict.fromkeys(names or clusters.names(home))) if can_list else []
    for name in names:
        clusters.path_of(home, name)
    checks = {name: begin("cluster", partial(check_cluster, name, submits=False, may_prompt=False)) for name in names}
    sections = [folder, finish("machine", *here), finish("deadlines", pacing)]
    found = {name: finish(f"cluster {name}", check) for name, check in checks.items()}
    for name, section in found.items():
        if submits and section.is_usable:
            section = Section(section.name, check_cluster(name, timeout_s=timeout_s, may_prompt=False))
        sections.append(section)
    return sections


def _findings(topic: str, future: "Future[list[Finding]]", timeout_s: float) -> list[Finding]:
    if not future.done():
        level: Level = "problem" if topic in ("folder", "site", "cluster") else "warning"
        return [
            Finding(level, topic, f"no answer in {format_duration(timeout_s)}; if it is only slow, raise --timeout")
        ]
    try:
        return future.result()
    except FallowError as error:
        return [Finding("problem", topic, str(error))]
    except OSError as error:
        return [Finding("problem", topic, f"{error.filename or 'a file'}: {error.strerror}; check its permissions")]
