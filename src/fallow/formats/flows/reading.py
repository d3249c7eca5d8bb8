"""Reads a workflow in whichever format its content shows."""

import os
import re

from fallow.formats.flows.dax import read_dax
from fallow.formats.flows.fan_out import expand
from fallow.formats.flows.steps import Flow, flow_in
from fallow.formats.flows.wfformat import read_wfformat
from fallow.formats.text import Source, display_name, open_text
from fallow.formats.toml import parse_toml
from fallow.model.errors import InputError
from fallow.model.limits import MAX_DOCUMENT_BYTES
from fallow.model.workflow import Workflow


def read_workflow(path: Source) -> Workflow:
    found = read_graph_or_steps(path)
    return found if isinstance(found, Workflow) else expand(found).graph


def read_flow(path: Source) -> Flow:
    """A workflow that can be run."""
    found = read_graph_or_steps(path)
    if isinstance(found, Workflow):
        remedy = "give it to `fallow flow simulate`, or write the workflow in TOML"
        raise InputError("WfFormat and DAX do not say how to run their tasks here", remedy, path=found.path, line=1)
    return found


def read_graph_or_steps(path: Source) -> Workflow | Flow:
    """A recorded workflow is a graph at once, and the steps of a TOML file have yet to fan out."""
    name = display_name(path)
    with open_text(path) as stream:
        text = stream.read(1 << 16)
        if "\0" in text:
            raise InputError("the file holds a NUL byte", "give a text file", path=name, line=1)
        text += stream.read(MAX_DOCUMENT_BYTES)
        if stream.read(1):
            raise InputError(f"the file is longer than {MAX_DOCUMENT_BYTES:,} characters", "split it", path=name)
    default_name = os.path.basename(name).partition(".")[0] or "workflow"
    if re.match(r"\s*\{", text):
        return read_wfformat(text.rstrip("\x1a"), name, default_name)
    if re.match(r"\s*<", text):
        return read_dax(text, name, default_name)
    if not re.search(r"(?m)^\s*(?:\[|[\w\"'.-]+\s*=)", text):
        raise InputError("this is not a workflow", "give WfFormat, DAX, or TOML with [[task]]", path=name, line=1)
    if undecoded := re.search("[\udc80-\udcff]", text):
        line = text.count("\n", 0, undecoded.start()) + 1
        raise InputError("the line is not UTF-8 text", "save the file as UTF-8", path=name, line=line)
    return flow_in(parse_toml(enumerate(text.removesuffix("\n").split("\n"), start=1), name))
