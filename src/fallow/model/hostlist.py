"""Slurm's node lists, such as `n[01-03,07],gpu1`."""

import itertools
import math
import re

from fallow.model.errors import InputError
from fallow.model.limits import MAX_NODE_NAME_CHARS, MAX_NODES


def expand_hostlist(text: str) -> list[str]:
    """Every name in the list, in order. Zero padding is kept, and a name may have several bracket groups."""
    if not re.fullmatch(r"(?:[^\[\]]|\[\d{1,18}(?:-\d{1,18})?(?:,\d{1,18}(?:-\d{1,18})?)*\])*", text):
        raise InputError(f"{text[:80]!r} is not a node list", 'write it like "n[01-04,07],gpu1"')
    names: list[str] = []
    for pattern in re.findall(r"(?:[^,\[\s]|\[[^\]]*\])+", text):
        pieces = re.split(r"\[([^\]]*)\]", pattern)
        groups = [[_span(part) for part in group.split(",")] for group in pieces[1::2]]
        if sum(map(len, pieces[::2])) + sum(max(map(_longest, group)) for group in groups) > MAX_NODE_NAME_CHARS:
            cause = f"the node list {text[:80]!r} has a name of more than {MAX_NODE_NAME_CHARS} characters"
            raise InputError(cause, "put commas between the names")
        if len(names) + math.prod(sum(len(span) for span, _ in group) for group in groups) > MAX_NODES:
            raise InputError(f"the node list {text[:80]!r} has more than {MAX_NODES:,} names", "check its ranges")
        choices = [[piece] for piece in pieces]
        choices[1::2] = [[f"{number:0{width}}" for span, width in group for number in span] for group in groups]
        names.extend(map("".join, itertools.product(*choices)))
    return names


def _longest(span: tuple[range, int]) -> int:
    return max(len(str(span[0][-1])), span[1])


def _span(part: str) -> tuple[range, int]:
    first, _, last = part.partition("-")
    if int(last or first) < int(first):
        raise InputError(f"the node range {part!r} runs backwards", "put the smaller number first")
    return range(int(first), int(last or first) + 1), len(first)
