"""JSON, with errors that name the line."""

import json
import re
from collections.abc import Callable
from typing import Any

from fallow.formats.nesting import is_too_deep, too_deep
from fallow.formats.typing_slips import remedy_for_characters
from fallow.model.errors import InputError

_REMEDY = "check the quotes, brackets and commas; no comma may come before a closing bracket"


def parse_json(
    text: str, name: str, *, strict: bool = True, remedy: str = "", warn: Callable[[str], None] | None = None
) -> Any:
    """Unless `strict`, strings may hold line breaks and tabs.

    A key with two values is refused. With `warn`, the last value holds, and the first such key gets a warning.
    """
    repeated: list[str] = []

    def as_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        entry = dict(pairs)
        if len(entry) < len(pairs) and not repeated:
            repeated.extend(key for key, value in pairs if value is not entry[key] and value != entry[key])
        return entry

    try:
        document = json.loads(text, strict=strict, object_pairs_hook=as_object)
    except json.JSONDecodeError as error:
        remedy = remedy or _remedy_at(text[error.pos : error.pos + 3])
        raise InputError(f"not valid JSON: {error.msg}", remedy, path=name, line=error.lineno) from None
    except ValueError:
        raise InputError("a number has thousands of digits", "check that this is the right file", path=name) from None
    except RecursionError:
        raise too_deep(name) from None
    if is_too_deep(document):
        raise too_deep(name)
    if repeated:
        cause, line = f"{repeated[0]!r} has two values in one object", _line_of_repeat(text, repeated[0])
        if warn is None:
            raise InputError(cause, remedy or "remove or rename one", path=name, line=line)
        warn(str(InputError(cause, "the last one holds", path=name, line=line)))
    return document


def _remedy_at(text: str) -> str:
    if text.startswith(("//", "/*", "#")):
        return "remove the comment, since JSON has none"
    if text.startswith(("'", "Tru", "Fal", "Non")):
        return "write double quotes, true, false and null, as json.dump does"
    return remedy_for_characters(text) or _REMEDY


def _line_of_repeat(text: str, key: str) -> int | None:
    """Of the first that stands a second time in its object."""
    has_key = [False]
    for token in re.finditer(r'[{}]|("(?:[^"\\]++|\\.)*+")(\s*+:)?', text, re.DOTALL):
        if token[0] == "{":
            has_key.append(False)
        elif token[0] == "}":
            has_key.pop()
        elif token[2] and json.loads(token[1], strict=False) == key:
            if has_key[-1]:
                return text.count("\n", 0, token.start()) + 1
            has_key[-1] = True
    return None
