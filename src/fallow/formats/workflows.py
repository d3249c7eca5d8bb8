"""Reads a workflow in whichever format its content shows."""

import os
import re

from fallow.formats.dax import read_dax
from fallow.formats.text import Source, display_name, open_text
from fallow.formats.wfformat import read_wfformat
from fallow.model.errors import InputError
from fallow.model.workflow import Workflow

MAX_WORKFLOW_CHARS = 1_000_000_000


def read_workflow(path: Source) -> Workflow:
    name = display_name(path)
    with open_text(path) as stream:
        text = stream.read(1 << 16)
        if "\0" in text:
            raise InputError("the file holds a NUL byte", "give a text file", path=name, line=1)
        text += stream.read(MAX_WORKFLOW_CHARS)
        if stream.read(1):
            raise InputError(f"the file is longer than {MAX_WORKFLOW_CHARS:,} characters", "split it", path=name)
    default_name = os.path.basename(name).partition(".")[0] or "workflow"
    if re.match(r"\s*\{", text):
        return read_wfformat(text.rstrip("\x1a"), name, default_name)
    if re.match(r"\s*<", text):
        return read_dax(text, name, default_name)
    raise InputError("this is not a workflow", "give WfFormat or DAX", path=name, line=1)
