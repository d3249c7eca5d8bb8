"""CiGri's campaign descriptions (JDL), read as CiGri 3 reads them."""

import json
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from fallow.formats.json import parse_json
from fallow.formats.text import Source, display_name, numbered_lines, read_text
from fallow.model.errors import InputError, nearest
from fallow.model.limits import MAX_JDL_BYTES, MAX_TASKS
from fallow.model.settings import as_switch, as_text, whole_number
from fallow.model.template import with_expansions

_MOST_NAME_CHARS = 255
_MOST_UNKNOWN_KEYS = 20  # that get a warning
_TOP_KEYS = ("name", "clusters", "params", "nb_jobs", "param_file", "jobs_type")
# What Ruby's reader takes and Python's does not: comments, and a backslash before any character.
_STRING_OR_COMMENT = re.compile(r'"[^"\\]*+(?:\\.[^"\\]*+)*+"?|//[^\n]*|/\*.*?(?:\*/|\Z)', re.DOTALL)
_ESCAPE = re.compile(r'(\\["\\/bfnrtu])|\\')
_HOME = re.compile(r"~|\$?\{HOME\}")
# Older files protect variables from a shell that CiGri no longer puts in between.
_PROTECTED_VARIABLE = re.compile(r"(?<!\\)\\++(?=\$[A-Za-z_{])")
# Without a home, `rm -rf ~/x` must fail, and not mean /x.
_EXPANSIONS = {"HOME": "${HOME:?}", "OAR_JOB_ID": "${OAR_JOB_ID:-${SLURM_JOB_ID:-$FALLOW_BUNDLE}}"}

Line = tuple[int | None, str]


@dataclass(frozen=True)
class Resources:
    """What one task holds on one node."""

    cores: int | None = 1  # None: all of the node's
    gpus: int = 0


@dataclass(frozen=True, kw_only=True)
class JdlCluster:
    exec_file: str
    exec_directory: str | None = None
    resources: str = "core=1"
    walltime: float = 3600.0  # in seconds, as are the other two
    prologue: str = ""
    epilogue: str = ""
    prologue_walltime: float | None = None
    epilogue_walltime: float | None = None
    properties: str = ""
    project: str = ""
    cluster_job_type: str = ""
    type: str = "best-effort"
    test_mode: bool = False
    max_jobs: int | None = None


def with_macros(script: str, campaign_number: int) -> str:
    """The home folder and the job are left to the shell, since each cluster has its own."""
    script = re.sub(r"(?<!\$)\{CAMPAIGN_ID\}", str(campaign_number), _PROTECTED_VARIABLE.sub("", script))
    return with_expansions(script.replace("~", "{HOME}"), _EXPANSIONS)


def _as_walltime_s(value: object) -> float:
    """OAR's spelling, in which a bare number is hours."""
    match = re.fullmatch(r"(\d{1,6})(?::(\d{1,6})(?::(\d{1,9}))?)?", str(value).strip(), re.ASCII)
    walltime_s = 3600 * int(match[1]) + 60 * int(match[2] or 0) + int(match[3] or 0) if match else 0
    if not 0 < walltime_s <= 1e9:
        raise InputError(f"{value!r} is not a length of time", 'write hours, minutes and seconds, like "00:10:00"')
    return float(walltime_s)


def parse_resources(value: str) -> Resources:
    """What `oarsub -l` would give, for clusters that are not OAR's."""
    counts: dict[str, int | None] = {}
    for level in filter(None, value.replace(" ", "").lower().split("/")):
        match = re.fullmatch(r"(\w+)=([1-9]\d{0,5}|all|best)", level, re.ASCII)
        if not match:
            raise InputError(f"{value!r} cannot be honoured", 'write it like "core=4", "nodes=1" or "nodes=1/gpu=1"')
        aliases = {"nodes": "host", "network_address": "host", "resource_id": "core", "gpudevice": "gpu"}
        counts[aliases.get(match[1], match[1])] = int(match[2]) if match[2].isdigit() else None
    is_whole_node = counts.keys() == {"host"}
    if counts.pop("host", 1) != 1:
        raise InputError(f"{value!r} asks for several nodes, and a task has one", 'ask for "nodes=1" or "core=N"')
    if counts.get("cpu") == 1 and counts.get("core"):
        del counts["cpu"]
    if other := next((name for name in counts if name not in ("core", "gpu")), None):
        raise InputError(f"fallow counts cores and GPUs, not {other!r}", 'give the number of cores, like "core=8"')
    gpus = counts.get("gpu", 0)
    if gpus is None:
        raise InputError(f"{value!r} gives no number of GPUs", 'give one, like "gpu=1"')
    cores = None if is_whole_node else counts.get("core", 1)
    # In gpu=2/core=4, each of the GPUs comes with four cores.
    return Resources(cores and cores * (gpus if list(counts) == ["gpu", "core"] else 1), gpus)


def _as_script(value: object) -> str:
    return "\n".join(map(as_text, value if isinstance(value, list) else [value]))


def _as_word(value: object) -> str:
    return as_text(str(value) if type(value) is int else value).strip()


_CLUSTER_KEYS: dict[str, Callable[[Any], Any]] = {
    **dict.fromkeys(("exec_file", "exec_directory", "properties", "project", "cluster_job_type", "type"), _as_word),
    **dict.fromkeys(("walltime", "prologue_walltime", "epilogue_walltime"), _as_walltime_s),
    **dict.fromkeys(("prologue", "epilogue"), _as_script),
    "resources": _as_word,
    "test_mode": as_switch,
    "max_jobs": whole_number(1),
}
_GATHERING = "CiGri never gathers output either; `fallow logs` shows what tasks print"
# With why, for a value that asks for something.
_KEYS_WITHOUT_EFFECT = {
    **dict.fromkeys(("output_gathering_method", "output_file", "output_destination"), _GATHERING),
    "checkpointing_type": "CiGri ignores it too; --checkpoint SIGNAL gives tasks notice of a preemption",
}
# Bundles always run tasks back to back and side by side.
_GROUPING_KEYS = ("temporal_grouping", "dimensional_grouping")


def parse_ruby_json(text: str, name: str, warn: Callable[[str], None] | None = None) -> Any:
    def strict(match: re.Match[str]) -> str:
        token = match[0]
        if token[0] == '"':
            return _ESCAPE.sub(r"\1", token) if "\\" in token else token
        return " " + "\n" * token.count("\n")

    parsed = parse_json(_STRING_OR_COMMENT.sub(strict, text.strip("\ufeff\x1a")), name, strict=False, warn=warn)
    try:
        json.dumps(parsed, ensure_ascii=False).encode(errors="surrogateescape")
    except UnicodeEncodeError as error:
        cause = f"{error.object[error.start]!a} is half of a character"
        raise InputError(cause, "write both halves, or the character itself", path=name) from None
    return parsed


def parameter_lines(values: object) -> list[Line]:
    """A JSON array of lines, as in `params`."""
    if not isinstance(values, list) or not all(type(it) in (str, int, float) for it in values):
        raise InputError("the tasks are not an array of lines", 'write them like ["first 1", "second 2"]')
    return [(None, line) for value in values if (line := str(value).strip())]


def with_unique_names(lines: Iterable[Line], path: str | None) -> Iterator[Line]:
    """Scripts name their files after a line's first word, so CiGri refuses one that comes twice."""
    seen: set[int] = set()
    for number, line in lines:
        word = line.split(None, 1)[0]
        if len(word) > _MOST_NAME_CHARS or hash(word) in seen:
            fault = "comes twice" if hash(word) in seen else f"is longer than {_MOST_NAME_CHARS} characters"
            remedy = "begin each line with a word of its own: it is the task's name"
            raise InputError(f"the first word {word[:60]!r} {fault}", remedy, path=path, line=number)
        seen.add(hash(word))
        yield number, line


class Jdl:
    def __init__(self, text: str, name: str, folder: str, warn: Callable[[str], None]) -> None:
        """`name` is for messages, and a relative `param_file` is looked for in `folder` first."""
        self._text, self._name, self._folder, self._warn = text, name, folder, warn
        self._warned: set[tuple[str, str]] = set()
        self._top = self._object(parse_ruby_json(text, name, warn), "the description")
        for key in ("name", "clusters"):
            if key not in self._top:
                raise InputError(f'there is no "{key}"', "add it: CiGri's descriptions need one", path=name)
        self.label: str = self._value(self._top, "name", _as_word)
        if (kind := str(self._top.get("jobs_type", "normal"))).lower() != "normal":
            raise self.error("jobs_type", InputError(f"{kind!r} is not supported, as in CiGri", 'write "normal"'))
        clusters = self._top["clusters"]
        if not isinstance(clusters, dict) or not clusters:
            raise self.error("clusters", InputError("no cluster is named", 'write it like {"big": {}}'))
        self._own = {name: self._object(keys or {}, name) for name, keys in clusters.items()}
        self._defaults = {key: value for key, value in self._top.items() if key not in _TOP_KEYS}
        self._report_keys_without_effect()

    @classmethod
    def from_file(cls, path: Source, warn: Callable[[str], None]) -> "Jdl":
        return cls(read_text(path, MAX_JDL_BYTES), display_name(path), os.path.dirname(os.path.abspath(path)), warn)

    @property
    def cluster_names(self) -> list[str]:
        return list(self._own)

    @property
    def without_tasks(self) -> dict[str, Any]:
        return {key: value for key, value in self._top.items() if key != "params"}

    def cluster(self, name: str) -> JdlCluster:
        """A cluster that the description does not name gets the settings of its top level."""
        keys = self._defaults | self._own.get(name, {})
        if not str(keys.get("exec_file", "")).strip():
            raise InputError(f'there is no "exec_file" for {name!r}', "give one there or at the top", path=self._name)
        for key in keys.keys() & _GROUPING_KEYS:
            self._value(keys, key, as_switch)
        return JdlCluster(**{key: self._value(keys, key, check) for key, check in _CLUSTER_KEYS.items() if key in keys})

    def lines(self) -> tuple[Iterable[Line], str]:
        """The tasks' parameter lines, and the name of the file that holds them."""
        given = [key for key in ("params", "nb_jobs", "param_file") if key in self._top]
        if not given:
            raise InputError("there are no tasks", 'give "params", "nb_jobs" or "param_file"', path=self._name)
        for key in given[1:]:
            self.warn(key, f'is not used, since "{given[0]}" gives the tasks')
        if given[0] == "params":
            return self._value(self._top, "params", parameter_lines), self._name
        if given[0] == "nb_jobs":
            count = self._value(self._top, "nb_jobs", whole_number(0, MAX_TASKS))
            return ((None, str(number)) for number in range(count)), self._name
        written = _PROTECTED_VARIABLE.sub("", self._value(self._top, "param_file", as_text))
        path = os.path.expandvars(_HOME.sub(lambda _: os.path.expanduser("~"), written))
        beside = os.path.join(self._folder, path)
        path = beside if os.path.exists(beside) else os.path.abspath(path)
        return self._lines_of(path), path

    def _lines_of(self, path: str) -> Iterator[Line]:
        has_warned = False
        for number, line in numbered_lines(path):
            if line.lstrip().startswith("#") and not has_warned:
                has_warned = True
                self._warn(f"{path}:{number}: a line that begins with # is a task too, as in CiGri")
            if line.strip():
                yield number, line.strip()

    def warn(self, key: str, text: str) -> None:
        if (key, text) not in self._warned:
            self._warned.add((key, text))
            self._warn(str(InputError(f'"{key}" {text}', path=self._name, line=self._line_of(key))))

    def _report_keys_without_effect(self) -> None:
        known = [*_CLUSTER_KEYS, *_KEYS_WITHOUT_EFFECT, *_GROUPING_KEYS]
        found = [item for keys in (self._defaults, *self._own.values()) for item in keys.items()]
        asking = dict.fromkeys(key for key, value in found if key not in known or str(value).lower() != "none")
        for key in list(asking)[: len(known) + _MOST_UNKNOWN_KEYS]:
            if key in _KEYS_WITHOUT_EFFECT:
                self.warn(key, f"has no effect: {_KEYS_WITHOUT_EFFECT[key]}")
            elif key in _TOP_KEYS:
                self.warn(key, "has no effect within a cluster; move it to the top")
            elif key not in known:
                match = nearest(key, [*known, *_TOP_KEYS], cutoff=0.75)
                self.warn(key, "is no key of CiGri's, and has no effect" + (f'; is it "{match}"?' if match else ""))

    def _object(self, value: object, what: str) -> dict[str, Any]:
        """As in CiGri, a JSON false or null counts as absent."""
        if not isinstance(value, dict):
            raise InputError(f"{what} is not an object", "write its keys between { and }", path=self._name)
        return {key.strip().lower(): it for key, it in value.items() if it is not None and it is not False}

    def _value(self, keys: Mapping[str, Any], key: str, check: Callable[[Any], Any]) -> Any:
        try:
            return check(keys[key])
        except InputError as error:
            raise self.error(key, error, keys[key]) from None

    def error(self, key: str, error: InputError, value: object = None) -> InputError:
        line = self._line_of(key, json.dumps(value, ensure_ascii=False)[:100]) or self._line_of(key)
        return InputError(f"{key}: {error.cause}", error.remedy, path=self._name, line=line)

    def _line_of(self, key: str, value: str = "") -> int | None:
        match = re.search(rf'"\s*{re.escape(key[:200])}\s*"\s*:\s*{re.escape(value)}', self._text, re.IGNORECASE)
        return self._text.count("\n", 0, match.start()) + 1 if match else None
