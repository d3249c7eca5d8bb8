"""Recognise workloads and platforms by their content, and write a workload in any format."""

import gzip
import io
import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path

from fallow.formats.batsim.simgrid import read_simgrid
from fallow.formats.batsim.workload import batsim_lines, read_batsim
from fallow.formats.slurm.sacct import SacctOptions, read_sacct, sacct_lines
from fallow.formats.slurm.sinfo import read_sinfo
from fallow.formats.swf import read_swf, swf_lines
from fallow.formats.text import Source, display_name, open_text, rest_as_lines, rest_as_text
from fallow.formats.writing import replacing
from fallow.model.errors import InputError
from fallow.model.jobs import Workload
from fallow.model.limits import MAX_DOCUMENT_BYTES, MAX_LOG_LINES
from fallow.model.platform import Platform

WRITERS: dict[str, Callable[[Workload], Iterator[str]]] = {
    "swf": swf_lines,
    "batsim": batsim_lines,
    "sacct": sacct_lines,
}
_FORMAT_BY_SUFFIX = {".swf": "swf", ".json": "batsim", ".sacct": "sacct"}
_HEAD_CHARS = 1 << 16
_SCENARIO_LINE = re.compile(r"""\[++[\w. "'-]++\]*+\s*+(#.*)?$|(?!sep=.$)[\w."' -]+=""")
_SWF_LINE = re.compile(r"(-?[\d.]+\s+){2}\S+(\s|$)|-?\d+\s+\S+(\s+-?[\d.]+){3}")
_TIME_OF_DAY = re.compile(r"\d:\d\d")


def is_scenario(path: Source) -> bool:
    """A pipe can be read only once, and is taken for a workload."""
    if not os.path.isfile(path):
        return False
    with open_text(path) as text:
        first = _first_line(text.read(_HEAD_CHARS))
    return bool(_SCENARIO_LINE.match(first)) or (os.fspath(path).endswith(".toml") and not _looks_like_workload(first))


def read_workload(path: Source, options: SacctOptions = SacctOptions()) -> Workload:  # noqa: B008 - frozen
    name = display_name(path)
    with open_text(path) as text:
        head = text.read(_HEAD_CHARS)
        first = _first_line(head)
        if not first:
            raise InputError("the file is empty", "give an SWF log, a sacct dump or a Batsim workload", path=name)
        if first.startswith("<"):
            if re.match("(?i)<(?:!doctype )?html", first):
                raise InputError("this is a web page, not a workload", "download the file itself", path=name, line=1)
            raise InputError(
                "this is XML, not a workload", "give a SimGrid platform with --platform", path=name, line=1
            )
        if first.startswith(("{", "//", "/*")):
            workload = read_batsim(rest_as_text(text, path, MAX_DOCUMENT_BYTES, head), name)
        elif _is_swf(first, head, options):
            workload = read_swf(rest_as_lines(text, path, MAX_LOG_LINES, head), name)
        else:
            workload = read_sacct(rest_as_lines(text, path, MAX_LOG_LINES, head), name, options)
    return workload


def read_platform(path: Source) -> tuple[Platform, list[str]]:
    """From a SimGrid file or the output of `sinfo`, with notes for the user."""
    name = display_name(path)
    with open_text(path) as text:
        head = text.read(_HEAD_CHARS)
        if head.lstrip().startswith("<"):
            return read_simgrid(rest_as_text(text, path, MAX_DOCUMENT_BYTES, head), name)
        return read_sinfo(rest_as_lines(text, path, MAX_LOG_LINES, head), name), []


def format_named_by(path: Path) -> str | None:
    return _FORMAT_BY_SUFFIX.get(Path(path.name.removesuffix(".gz")).suffix.lower())


def write_workload(workload: Workload, path: Path, format_name: str) -> None:
    """A name that ends in `.gz` is compressed."""
    lines = (f"{line}\n" for line in WRITERS[format_name](workload))
    with replacing(path) as file:
        if path.suffix != ".gz":
            file.writelines(lines)
            return
        with (
            gzip.GzipFile("", "wb", compresslevel=6, fileobj=file.buffer, mtime=0) as packed,
            io.TextIOWrapper(packed, encoding="utf-8", errors="backslashreplace") as text,
        ):
            text.writelines(lines)


def _first_line(head: str) -> str:
    return next((line for line in map(str.strip, head.split("\n")) if line and not line.startswith("#")), "")


def _looks_like_workload(first: str) -> bool:
    return first.startswith(("{", ";")) or "|" in first or bool(_SWF_LINE.match(first))


def _is_swf(first: str, head: str, options: SacctOptions) -> bool:
    if first.startswith(";") and not re.match(r";+$|;JobID", first):
        return True
    if options.columns or "|" in first or _TIME_OF_DAY.search(first):
        return False
    return bool(_SWF_LINE.match(first) or re.search(r"^; *\w+:|^[ \t]*\d+([ \t,;]+-?[\d.]+){17}", head, re.MULTILINE))
