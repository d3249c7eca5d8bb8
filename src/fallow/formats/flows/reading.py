"""Reads a workflow in whichever format its content shows."""

import os
import re

from fallow.formats.flows.dax import read_dax
from fallow.formats.flows.fan_out import expand
from fallow.formats.flows.steps import Flow, flow_in
from fallow.formats.flows.wfformat import read_wfformat
from fallow.formats.text import Source, display_name, open_text, refuse_undecoded, rest_as_text
from fallow.formats.toml import parse_toml
from fallow.model.errors import InputError
from fallow.model.limits import MAX_DOCUMENT_BYTES, MAX_TOML_BYTES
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
        head = stream.read(1 << 16)
        mark = head.lstrip()[:1]
        text = rest_as_text(stream, path, MAX_DOCUMENT_BYTES if mark in ("{", "/", "<") else MAX_TOML_BYTES, head)
    default_name = os.path.basename(name).partition(".")[0] or "workflow"
    if mark in ("{", "/"):  # which begins a comment, for the error to point at
        return read_wfformat(text, name, default_name)
    if mark == "<":
        return read_dax(text, name, default_name)
    if not re.search(r"(?m)^[ \t]*(?:\[|[\w\"'.-]+[ \t]*=)", text):
        raise InputError("this is not a workflow", "give WfFormat, DAX, or TOML with [[task]]", path=name, line=1)
    refuse_undecoded(text, name)
    return flow_in(parse_toml(text, name))
