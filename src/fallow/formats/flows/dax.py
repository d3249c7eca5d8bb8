"""Pegasus DAX, versions 2 and 3."""

import contextlib
import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from fallow.formats.key_case import Spellings
from fallow.formats.xml import walk_xml
from fallow.model.errors import InputError
from fallow.model.workflow import FlowTask, Workflow, build_workflow

_JOB_TAGS = ("job", "dag", "dax")
_STREAM_LINKS = {"stdin": "input", "stdout": "output", "stderr": "output"}
_ATTRIBUTES = Spellings("id name runtime cores ref key file link size")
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
        self._output = ""  # What the last <uses> named, if the job writes it.
        self._text_key = ""  # What the text of the open <profile> or <metadata> gives.

    def visit(self, tag: str, attributes: dict[str, str], around: Sequence[str], line: int) -> None:
        self._text_key = ""
        tag, around, attributes = tag.lower(), [*map(str.lower, around)], _ATTRIBUTES.keys_in(attributes)
        if not around:
            if tag != "adag":
                raise InputError(f"this XML starts with <{tag}>, not with a DAX's <adag>", "give WfFormat, DAX or TOML")
        elif tag in _JOB_TAGS and len(around) == 1:
            self.jobs.append(_Job(_required(tag, attributes, "id"), attributes.get("name", ""), line))
            for key in ("runtime", "cores"):
                self._set(key, attributes.get(key))
        elif len(around) > 1 and around[1] in _JOB_TAGS:
            self._visit_in_job(tag, attributes, around[-1])
        elif tag == "child" or (tag == "parent" and around[-1] == "child"):
            name = _required(tag, attributes, "ref")
            self.references.setdefault(name, line)
            if tag == "child":
                self._child = name
            else:
                self.parents.setdefault(self._child, []).append(name)

    def _visit_in_job(self, tag: str, attributes: dict[str, str], parent: str) -> None:
        job, key = self.jobs[-1], attributes.get("key", "").lower()
        if tag in ("uses", *_STREAM_LINKS) and parent in _JOB_TAGS:
            name = attributes.get("name") or _required(tag, attributes, "file")
            link = _STREAM_LINKS.get(tag, attributes.get("link", "").strip().lower())
            if link in ("input", "inout"):
                job.inputs.append(name)
            self._output = name if link in ("output", "inout") else ""
            if self._output:
                job.sizes_bytes.setdefault(name, None)
                self._set("size", attributes.get("size"))
        elif tag in ("profile", "metadata"):
            of_job = parent in _JOB_TAGS and (key in ("runtime", "cores") or (key == "time" and job.time_s is None))
            of_output = (parent, key) == ("uses", "size") and self._output
            self._text_key = key if of_job or of_output else ""

    def take_text(self, text: str) -> None:
        if self._text_key == "time":
            # Pegasus's manual writes run times so, but the key is the author's own and may hold anything.
            with contextlib.suppress(InputError):
                self._set("runtime", text)
            self._text_key = ""
        elif self._text_key and text.strip():
            self._set(self._text_key, text)
            self._text_key = ""

    def _set(self, key: str, text: str | None) -> None:
        if (amount := _amount(key, text)) is None:
            return
        if key == "runtime":
            self.jobs[-1].time_s = amount
        elif key == "cores":
            self.jobs[-1].cores = max(1, math.ceil(amount))
        else:
            self.jobs[-1].sizes_bytes[self._output] = round(amount)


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
