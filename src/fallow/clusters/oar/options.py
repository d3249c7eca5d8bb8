"""The user's own `oarsub` options: merged with fallow's where OAR takes only one, and otherwise passed on."""

import re

from fallow.model.errors import InputError
from fallow.model.settings import ClusterSettings

_LONG_BY_SHORT = {
    "-a": "--anterior",
    "-C": "--connect",
    "-d": "--directory",
    "-E": "--stderr",
    "-I": "--interactive",
    "-l": "--resource",
    "-n": "--name",
    "-O": "--stdout",
    "-p": "--property",
    "-q": "--queue",
    "-r": "--reservation",
    "-S": "--scanscript",
    "-t": "--type",
}
_READ = ("--resource", "--property", "--queue", "--type", "--project")
_REFUSED = {
    "--name": "fallow finds its jobs again by their names",
    **dict.fromkeys(("--array", "--array-param-file", "--resubmit"), "a bundle is one new job"),
    **dict.fromkeys(("--interactive", "--connect", "--reservation", "--hold"), "a bundle runs as soon as it can"),
    **dict.fromkeys(("--directory", "--stdout", "--stderr", "--scanscript"), "fallow writes the job script"),
    **dict.fromkeys(("--checkpoint", "--signal"), "fallow asks for notice itself, and `--checkpoint` passes it on"),
}
_REFUSED_TYPES = {
    "idempotent": "OAR would run a preempted bundle again, besides fallow's own retries",
    **dict.fromkeys(("deploy", "cosystem", "noop"), "such a job runs nothing on its nodes"),
}
_LEVEL = r"\w+=(?:[1-9]\d*|ALL|BEST|BESTHALF)"
_GROUP = rf"(?:\{{[^{{}}]+\}})?/?{_LEVEL}(?:/{_LEVEL})*"
_NODE_LEVELS = ("nodes", "host", "network_address")


class OarsubOptions:
    def __init__(self, settings: ClusterSettings) -> None:
        self.queue, self.project = settings.partition, settings.account
        self.properties: list[str] = []
        self.types: list[str] = []
        self.resources = ""  # what one task needs, without the walltime
        self.max_walltime_s = settings.max_time_s
        self.passed_on: list[str] = []
        self._read(list(settings.options))
        is_normal = settings.allow_non_preemptible and self.queue not in ("", "besteffort")
        self.is_best_effort = not is_normal or "besteffort" in self.types

    def _read(self, words: list[str]) -> None:
        while words:
            word = words.pop(0)
            if not re.match(r"--?[A-Za-z]", word):
                raise InputError(f"{word!r} is not an oarsub option", "write it like --oarsub=\"-p 'memnode > 64000'\"")
            short = _LONG_BY_SHORT.get(word[:2], word[:2])
            name, _, value = word.partition("=") if word.startswith("--") else (short, "", word[2:])
            # oarsub also takes the beginning of an option's name.
            name = min((it for it in (*_READ, *_REFUSED) if it.startswith(name)), key=len, default=name)
            if name in _REFUSED:
                raise InputError(f"oarsub's {name} cannot be passed on: {_REFUSED[name]}", "leave it out")
            rest = [words.pop(0)] if not value and words and not words[0].startswith("-") else []
            if name not in _READ:
                self.passed_on += [word, *rest]
            elif value := "".join([value, *rest]).strip():
                self._take(name, value)
            elif not rest and "=" not in word:
                raise InputError(f"oarsub's {name} has no value", "give one, or leave it out")

    def _take(self, name: str, value: str) -> None:
        if name == "--queue":
            self.queue = value
        elif name == "--project":
            self.project = value
        elif name == "--property":
            self.properties.append(value)
        elif name == "--resource":
            self._take_resources(value)
        elif why := _REFUSED_TYPES.get(value.partition("=")[0]):
            raise InputError(f"jobs of type {value} cannot be bundles: {why}", "leave it out")
        else:
            self.types.append(value)

    def _take_resources(self, text: str) -> None:
        rest = text
        if walltime := re.search(r"(?:^|,)\s*walltime\s*=\s*(\d+(?::\d+){0,2})$", text):
            parts = zip(map(int, walltime[1].split(":")), (3600, 60, 1), strict=False)
            walltime_s = sum(part * unit_s for part, unit_s in parts)
            self.max_walltime_s = min(walltime_s, self.max_walltime_s or walltime_s)
            rest = text[: walltime.start()]
        rest = re.sub(r"(\{[^{}]*\})|\s+", lambda match: match[1] or "", rest)
        if self.max_walltime_s == 0 or (rest and not re.fullmatch(rf"{_GROUP}(?:[+,]{_GROUP})*", rest)):
            raise InputError(f"{text!r} is not a request for resources", "write it like /nodes=1/core=4,walltime=2:00")
        self.resources = rest or self.resources

    @property
    def where(self) -> str:
        """The user's condition on resources, as SQL."""
        return " AND ".join(f"({condition})" for condition in self.properties)

    @property
    def levels(self) -> list[tuple[str, int | None]]:
        """The hierarchy of the first group of resources, with None for a count that OAR decides."""
        pairs = re.findall(r"(\w+)=(\w+)", re.split("[+,]", re.sub(r"\{[^{}]*\}", "", self.resources))[0])
        return [
            ("network_address" if name in _NODE_LEVELS else name, int(count) if count.isdecimal() else None)
            for name, count in pairs
        ]

    @property
    def plain_cores(self) -> tuple[str, int] | None:
        """The unit and the count, if the resources are just cores. A bundle can ask for a multiple of those."""
        match = re.fullmatch(rf"/?(?:(?:{'|'.join(_NODE_LEVELS)})=1/)?(core|thread|resource_id)=(\d+)", self.resources)
        return (match[1], int(match[2])) if match else None

    def target(self) -> list[str]:
        """The options that say where a job goes and who pays."""
        types = dict.fromkeys([*(["besteffort"] if self.is_best_effort else []), *self.types])
        named = [f"--{name}={value}" for name, value in (("queue", self.queue), ("project", self.project)) if value]
        return [*(f"--type={it}" for it in types), *named, *self.passed_on]
