"""The errors that users see. The command line prints them without a traceback."""

import os
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

_LONGEST_PART_CHARS = 2000
_LONGEST_COMPARED_CHARS, _MOST_COMPARED = 200, 2000


class FallowError(Exception):
    """Something went wrong that the user can act on."""


class InputError(FallowError):
    """Bad input: where it is, what is wrong with it, and what to do."""

    def __init__(
        self, cause: str, remedy: str = "", *, path: str | os.PathLike[str] | None = None, line: int | None = None
    ) -> None:
        super().__init__(cause)
        self.cause = cause
        self.remedy = remedy
        self.path = None if path is None else os.fspath(path)
        self.line = line

    def at(self, path: str | os.PathLike[str] | None, line: int | None = None) -> "InputError":
        """The same error, placed in a file or at a flag unless it already has a place."""
        if self.path is not None:
            return self
        return InputError(self.cause, self.remedy, path=path, line=line)

    def __str__(self) -> str:
        place = "" if self.path is None else f"{self.path}: " if self.line is None else f"{self.path}:{self.line}: "
        return _shortened(place) + _shortened(self.cause) + (f"; {_shortened(self.remedy)}" if self.remedy else "")


def _shortened(text: str) -> str:
    """A message may quote a value of any length."""
    return text if len(text) <= _LONGEST_PART_CHARS else f"{text[:300]} ... {text[-300:]}"


class UnknownName(InputError):
    """There is no such campaign, task, cluster or other named thing."""


@contextmanager
def placed_at(path: str | os.PathLike[str] | None, line: int | None = None) -> Iterator[None]:
    """Bad input that has no place yet is placed in this file, or at this flag."""
    try:
        yield
    except InputError as error:
        raise error.at(path, line) from None


def nearest(name: str, known: Iterable[str], cutoff: float = 0.6) -> str | None:
    """The known name that `name` is most likely a slip for, whatever its letter case."""
    import difflib

    if len(name) > _LONGEST_COMPARED_CHARS:
        return None
    by_folded = {candidate.casefold(): candidate for candidate in known}
    # Comparing is slow, so among very many names only the neighbours in the alphabet are.
    ordered = sorted(by_folded)
    first = max(0, min(bisect_left(ordered, name.casefold()) - _MOST_COMPARED // 2, len(ordered) - _MOST_COMPARED))
    matches = difflib.get_close_matches(name.casefold(), ordered[first : first + _MOST_COMPARED], n=1, cutoff=cutoff)
    return by_folded[matches[0]] if matches else None


def unknown_name(what: str, name: str, known: Iterable[str], otherwise: str = "") -> InputError:
    """The error for a name that is not among `known`, with the nearest right one."""
    names = sorted(known)
    if match := nearest(name, names):
        remedy = f"did you mean {match!r}?"
    elif names:
        remedy = "choose from " + ", ".join(names[:40]) + (f", or {otherwise}" if otherwise else "")
    else:
        remedy = otherwise
    return UnknownName(f"unknown {what} {name!r}", remedy)
