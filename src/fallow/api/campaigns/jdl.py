"""From a CiGri description to the options of a campaign."""

import contextlib
import itertools
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from fallow.api.campaigns.drafting import Given, Warn
from fallow.clusters.kinds import open_scheduler
from fallow.clusters.oar.options import OarsubOptions
from fallow.formats.jdl import Jdl, JdlCluster, parse_resources, with_macros, with_unique_names
from fallow.formats.task_sources import SOURCES
from fallow.model.cluster import ClusterUnavailable
from fallow.model.errors import InputError
from fallow.model.settings import ClusterSettings, Site
from fallow.store import campaigns, cigri, clusters
from fallow.store.home import Home

_REQUEUE_CODES = (66, 67)
_TEST_PRIORITY = 100
_NOT_WITH_A_JDL = ("command", *SOURCES, "stdout", "output", "size", "size_of")
# A flag of the command line goes before what the description says of any cluster.
_FIELD_BY_FLAG = {"cores": "cores", "gpus": "gpus", "time": "time_s"}
_OARSUB_BY_KEY = {"properties": "--property", "cluster_job_type": "--type", "resources": "--resource"}
_GO_HOME = "cd ~ 2>/dev/null"


@contextlib.contextmanager
def translated(home: Home, given: Given, site: Site, warn: Warn, *, is_trial: bool = False) -> Iterator[Given]:
    """`given`, with its JDL turned into other options. The campaign's number is free again if the block refuses it."""
    if "jdl" not in given:
        yield given
        return
    for option in given.keys() & _NOT_WITH_A_JDL:
        flag = "a command" if option == "command" else f"--{option.replace('_', '-')}"
        raise InputError(f"the description gives the tasks, so {flag} cannot go with it", "leave it out", path="--jdl")
    jdl = given["jdl"] if isinstance(given["jdl"], Jdl) else Jdl.from_file(given["jdl"], warn)
    if given.get("name") in campaigns.names(home):
        number = campaigns.read_spec(home.campaigns / given["name"]).recipe.cigri_number
        if number is None:
            raise InputError(f"the campaign {given['name']!r} did not come from a JDL", "give another --name")
        yield _options(home, jdl, number, given, site)
    elif is_trial:
        yield _options(home, jdl, cigri.next_number(home), given, site)
    else:
        number = cigri.take_number(home, jdl.without_tasks)
        try:
            yield _options(home, jdl, number, given, site)
        except InputError:
            cigri.give_back(home, number)
            raise


def _options(home: Home, jdl: Jdl, number: int, given: Given, site: Site) -> Given:
    described = {name: jdl.cluster(name) for name in given.get("cluster") or _known_clusters(home, jdl)}
    overruled = {field for flag, field in _FIELD_BY_FLAG.items() if flag in given}
    on = {}
    for name, there in described.items():
        settings = clusters.read(home, name, site)
        fields = _scripts(jdl, there, number) | _scheduler_settings(jdl, there, settings)
        if "cores" not in given:
            fields = _with_resources(fields, jdl, there, settings)
        fields |= {"time_s": there.walltime, "slots": 1 if there.test_mode else there.max_jobs}
        on[name] = {field: it for field, it in fields.items() if field not in overruled}
    lines, path = jdl.lines()
    options: Given = {
        "command": next(iter(on.values()))["command"],
        "values": (line for _, line in with_unique_names(lines, path)),
        "cluster": tuple(described),
        "shell": "bash",
        "requeue_codes": _REQUEUE_CODES,
        "cigri_number": number,
        "names_to_try": _names_to_try(jdl.label, number),
    }
    if any(there.test_mode for there in described.values()):
        options["priority"] = _TEST_PRIORITY
    for name, fields in given.get("on", {}).items():
        on[name] = on.get(name, {}) | fields
    return options | given | {"on": on, "env": {"CIGRI_CAMPAIGN_ID": str(number), **given.get("env", {})}}


def _known_clusters(home: Home, jdl: Jdl) -> list[str]:
    added = clusters.names(home)
    known = [name for name in jdl.cluster_names if name in added]
    if not known:
        cause = f"fallow knows none of {', '.join(jdl.cluster_names[:10])}"
        remedy = f"run `fallow cluster add NAME --kind oar --ssh HOST` for each, or give --cluster {added[-1]}"
        raise jdl.error("clusters", InputError(cause, remedy))
    for name in jdl.cluster_names:
        if name not in added:
            jdl.warn(name, "is a cluster that fallow does not know, and is left out; `fallow cluster add` adds one")
    return known


def _names_to_try(label: str, number: int) -> Iterator[str]:
    """A label may be any text, and may have been used before."""
    stem = re.sub(r"[^\w.+ -]+", "_", label).lstrip(". -")[:45].rstrip() or "campaign"
    return itertools.chain([stem, f"{stem}-{number}"], (f"{stem}-{number}-{n}" for n in itertools.count(2)))


def _scripts(jdl: Jdl, there: JdlCluster, number: int) -> dict[str, Any]:
    """As under OAR, all starts in the home folder. The tasks' own may not exist until the prologue has run."""

    def expanded(key: str, script: str) -> str:
        try:
            return with_macros(script, number)
        except InputError as error:
            raise jdl.error(key, error, getattr(there, key)) from None

    lines = [_GO_HOME]
    if there.exec_directory:
        folder = re.sub(r'["`]|\$\(', r"\\\g<0>", there.exec_directory)
        lines.append(expanded("exec_directory", f'cd -- "{folder}" || exit'))
    fields: dict[str, Any] = {"command": "; ".join([*lines, expanded("exec_file", there.exec_file)])}
    for part in ("prologue", "epilogue"):
        if script := getattr(there, part).strip():
            fields[part] = f"{_GO_HOME}; {expanded(part, script)}"
            fields[f"{part}_time_s"] = getattr(there, f"{part}_walltime") or there.walltime
    return fields


def _scheduler_settings(jdl: Jdl, there: JdlCluster, settings: ClusterSettings) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    asked = [key for key in ("project", "properties", "cluster_job_type") if getattr(there, key)]
    for key in asked:
        if key == "project" and settings.kind != "local":
            fields["account"] = there.project
        elif settings.kind == "oar":
            fields = _with_oarsub_option(fields, jdl, there, key, settings)
        else:
            jdl.warn(key, f"has no effect on {settings.name}, which is not an OAR cluster")
    if not settings.allow_non_preemptible and settings.kind != "local":
        remedy = "for normal jobs, add a cluster with --allow-non-preemptible"
        if there.type.lower() not in ("best-effort", "besteffort"):
            jdl.warn("type", f"is {there.type}, but jobs on {settings.name} are best-effort; {remedy}")
        if there.test_mode:
            jdl.warn("test_mode", f"runs one task at a time on {settings.name}, but as a best-effort job; {remedy}")
    if "OAR_JOB_ID" in there.exec_file:
        jdl.warn("exec_file", "uses OAR_JOB_ID, which the tasks of a job share; $FALLOW_TASK tells them apart")
    return fields


def _with_oarsub_option(
    fields: dict[str, Any], jdl: Jdl, there: JdlCluster, key: str, settings: ClusterSettings
) -> dict[str, Any]:
    option = f"{_OARSUB_BY_KEY[key]}={getattr(there, key)}"
    options = (*fields.get("options", settings.options), option)
    try:
        alone = OarsubOptions(ClusterSettings(name=settings.name, kind="oar", options=(option,)))
        if alone.where or (alone.resources and not alone.plain_cores):
            # Asked now, while the key that the site refuses is known.
            with contextlib.suppress(ClusterUnavailable):
                open_scheduler(replace(settings, options=options)).discover()
    except InputError as error:
        raise jdl.error(key, error, getattr(there, key)) from None
    return fields | {"options": options}


def _with_resources(fields: dict[str, Any], jdl: Jdl, there: JdlCluster, settings: ClusterSettings) -> dict[str, Any]:
    if settings.kind == "oar":
        return _with_oar_resources(fields, jdl, there, settings)
    try:
        resources = parse_resources(there.resources)
    except InputError as error:
        raise jdl.error("resources", error, there.resources) from None
    return fields | {"cores": resources.cores or _usual_node_cores(jdl, settings), "gpus": resources.gpus}


def _with_oar_resources(
    fields: dict[str, Any], jdl: Jdl, there: JdlCluster, settings: ClusterSettings
) -> dict[str, Any]:
    """Each site has a hierarchy of its own, so all but some cores of one node is left to OAR."""
    asking = _with_oarsub_option(fields, jdl, there, "resources", settings)
    settings = replace(settings, options=asking["options"])
    _, cores = OarsubOptions(settings).plain_cores or ("", 0)
    packs_tasks = cores > 0
    if cores != 1:
        # The tasks' threads are set by their cores. Whatever is wrong with the cluster is told later.
        with contextlib.suppress(ClusterUnavailable):
            rules = open_scheduler(settings).poll([]).rules
            cores, packs_tasks = rules.task_cores, rules.packs_tasks
    return (fields if packs_tasks else asking) | {"cores": cores or 1, "gpus": 0}


def _usual_node_cores(jdl: Jdl, settings: ClusterSettings) -> int:
    try:
        sizes = Counter(node.cores for node in open_scheduler(settings).poll([]).nodes)
    except ClusterUnavailable as error:
        cause = f"the size of a node of {settings.name} is not known ({error})"
        raise jdl.error("resources", InputError(cause, "try again later, or give --cores")) from None
    return max(sizes, key=sizes.__getitem__, default=1)
