"""The limit on nesting. What lies deeper would overflow the stack of whatever copies or prints it."""

from typing import Any

from fallow.model.errors import InputError
from fallow.model.limits import MAX_NESTING


def too_deep(name: str | None = None, line: int | None = None) -> InputError:
    cause = f"this is nested more than {MAX_NESTING} deep"
    return InputError(cause, "check that this is the right file", path=name, line=line)


def is_too_deep(document: Any) -> bool:
    """For what JSON or TOML gave."""
    level: list[Any] = [[document]]
    for _ in range(MAX_NESTING + 1):
        level = [
            child
            for parent in level
            for child in (parent.values() if isinstance(parent, dict) else parent)
            if type(child) is dict or type(child) is list
        ]
    return bool(level)
