"""A command that is only a program and its words needs no shell, whose start takes as long as a short program's."""

import os
import re
from typing import List

from .environment import Environment

_WORD = r'(?:[\w./@%+,:=-]+|"\$\{FALLOW_(?:VALUE|OUTPUT)_\d+\}")'
_PLAIN = re.compile(rf"[\w./+-]+(?: +{_WORD})*", re.ASCII)
# What a shell does itself, though there may be a program of the same name.
_OWN_WORDS = frozenset(
    re.findall(
        r"\S+",
        """. alias bg break builtin case cd command continue declare do done echo elif else enable esac eval exec exit
        export false fc fg fi for function getopts hash help history if in jobs kill let local logout printf pwd read
        readonly return select set shift source test then time times trap true type typeset ulimit umask unalias unset
        until wait while""",
    )
)


def without_a_shell(script: str, environment: Environment, folder: bytes) -> List[str]:
    """The program's path and its arguments, its own name first. Empty if the command is better left to the shell."""
    # Only with posix_spawn does a failure to start come back, so that the shell can be tried after all.
    if not _PLAIN.fullmatch(script) or not hasattr(os, "posix_spawn"):
        return []
    words = script.split()
    name = words[0].encode()
    if words[0] in _OWN_WORDS or b"BASH_FUNC_%s%%%%" % name in environment or b"PATH" not in environment:
        return []
    for place in [b""] if b"/" in name else environment[b"PATH"].split(b":"):
        path = os.path.join(place or b".", name) if b"/" not in name else name
        whole = os.path.join(folder, path)
        if os.access(whole, os.X_OK) and os.path.isfile(whole):
            return [os.fsdecode(path), *(_value_of(word, environment) for word in words)]
    return []


def _value_of(word: str, environment: Environment) -> str:
    return environment.get(word[3:-2].encode(), b"").decode("utf-8", "surrogateescape") if word[0] == '"' else word
