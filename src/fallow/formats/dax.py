"""Pegasus DAX, versions 2 and 3."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from fallow.formats.xml import walk_xml
from fallow.model.errors import InputError
from fallow.model.workflow import FlowTask, Workflow, build_workflow

_JOB_TAGS = ("job", "dag", "dax")
_LARGEST = 1e18


@dataclass
class _Job:
    name: str
    step: str
    line: int
    time_s: float | None = None
    cores: int = 1
    inputs: list[str] = field(default_factory=list)
    sizes_bytes: dict[str, int | None] = field(default_factory=dict)  # Of its outputs.


def read_dax(text: str, path: str, default_name: str) -> Workflow:
    reader = _Reader()
    walk_xml(text, path, reader.visit, reader.take_text)
    known = {job.name for job in reader.jobs}
    for name, line in reader.references.items():
        if name not in known:
            raise InputError(
                f"a dependency names the unknown job {name!r}", "add it, or remove the dependency", path=path, line=line
            )
    tasks = [
        FlowTask(
            job.name,
            cores=job.cores,
            time_s=job.time_s,
            after=tuple(reader.parents.get(job.name, ())),
            inputs=tuple(job.inputs),
            outputs=tuple(job.sizes_bytes),
            output_sizes_bytes=tuple(job.sizes_bytes.values()),
            step=job.step,
            line=job.line,
        )
        for job in reader.jobs
    ]
    # The name inside is nearly always "test".
    return build_workflow(default_name, tasks, path, reuses_file_names=True)


class _Reader:
    def __init__(self) -> None:
        self.jobs: list[_Job] = []
        self.parents: dict[str, list[str]] = {}
        self.references: dict[str, int] = {}  # The line on which an edge first names each job.
        self._child = ""
        self._profile_key = ""

    def visit(self, tag: str, attributes: dict[str, str], around: Sequence[str], line: int) -> None:
        self._profile_key = ""
        if not around:
            if tag != "adag":
                raise InputError(f"this XML starts with <{tag}>, not with a DAX's <adag>", "give WfFormat, DAX or TOML")
        elif tag in _JOB_TAGS and len(around) == 1:
            self.jobs.append(_Job(_required(tag, attributes, "id"), attributes.get("name", ""), line))
            for key in ("runtime", "cores"):
                self._set(key, attributes.get(key))
        elif tag == "uses" and around[-1] in _JOB_TAGS and self.jobs:
            name, link = attributes.get("name") or _required(tag, attributes, "file"), attributes.get("link")
            if link in ("input", "inout"):
                self.jobs[-1].inputs.append(name)
            if link in ("output", "inout"):
                size = _amount("size", attributes.get("size"))
                self.jobs[-1].sizes_bytes[name] = None if size is None else round(size)
        elif tag == "profile" and around[-1] in _JOB_TAGS and self.jobs:
            self._profile_key = attributes.get("key", "")
        elif tag == "child" or (tag == "parent" and around[-1] == "child"):
            name = _required(tag, attributes, "ref")
            self.references.setdefault(name, line)
            if tag == "child":
                self._child = name
            else:
                self.parents.setdefault(self._child, []).append(name)

    def take_text(self, text: str) -> None:
        """DAX 3 gives run times and cores as the text of a <profile>."""
        if self._profile_key and text.strip():
            self._set(self._profile_key, text)
            self._profile_key = ""

    def _set(self, key: str, text: str | None) -> None:
        if key == "runtime":
            self.jobs[-1].time_s = _amount(key, text)
        elif key == "cores":
            self.jobs[-1].cores = max(1, math.ceil(_amount(key, text) or 1))


def _required(tag: str, attributes: dict[str, str], key: str) -> str:
    if not attributes.get(key):
        raise InputError(f"<{tag}> has no {key}", f'add {key}="..."')
    return attributes[key]


def _amount(key: str, text: str | None) -> float | None:
    if text is None:
        return None
    try:
        amount = float(text)
    except ValueError:
        amount = math.nan
    if not 0 <= amount <= _LARGEST:
        raise InputError(f"{key} is {text[:40]!r}", "write a number from 0 to 10^18")
    return amount
