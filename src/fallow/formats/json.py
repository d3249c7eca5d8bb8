"""JSON, with errors that name the line."""

import json
from typing import Any

from fallow.formats.nesting import is_too_deep, too_deep
from fallow.model.errors import InputError

_REMEDY = "check the quotes, brackets and commas; no comma may come before a closing bracket"


def parse_json(text: str, name: str, *, strict: bool = True, remedy: str = _REMEDY) -> Any:
    """Unless `strict`, strings may hold line breaks and tabs."""
    try:
        document = json.loads(text, strict=strict)
    except json.JSONDecodeError as error:
        raise InputError(f"not valid JSON: {error.msg}", remedy, path=name, line=error.lineno) from None
    except ValueError:
        raise InputError("a number has thousands of digits", "check that this is the right file", path=name) from None
    except RecursionError:
        raise too_deep(name) from None
    if is_too_deep(document):
        raise too_deep(name)
    return document
