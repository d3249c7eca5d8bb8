"""Check a policy's parameters against its constructor."""

import inspect
import math
import tomllib
import typing
from collections.abc import Mapping
from typing import Any

import msgspec

from fallow.model.errors import InputError, unknown_name
from fallow.model.settings import as_switch
from fallow.model.units import parse_duration_s

_IN_WORDS: dict[object, str] = {float: "a number", int: "a whole number", str: "text"}


def parameter_names(factory: Any) -> dict[str, str]:
    """The constructor's name for each parameter, by the key that users write."""
    return {
        name if name.endswith("_per_s") else name.removesuffix("_s"): name
        for name, parameter in inspect.signature(factory).parameters.items()
        if parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY)
    }


def arguments_for(factory: Any, parameters: Mapping[str, Any]) -> dict[str, Any]:
    """Each value in the type that the constructor declares, or else in that of its default."""
    if not parameters:
        return {}
    declared, by_key = inspect.signature(factory).parameters, parameter_names(factory)
    takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in declared.values())
    try:
        hints = typing.get_type_hints(factory) | typing.get_type_hints(factory.__init__)
    except (NameError, TypeError):
        hints = {}
    arguments = {}
    for key, value in parameters.items():
        name = by_key.get(key, key)
        if name not in by_key.values():
            if not takes_any:
                raise unknown_name("parameter", key, by_key, "" if by_key else "this policy takes none")
            arguments[key] = _parsed(value)
            continue
        default = declared[name].default
        kind = hints.get(name) or {bool: bool, int: float, float: float, str: str}.get(type(default), Any)
        try:
            given = parse_duration_s(str(value)) if name != key else value
            arguments[name] = _converted(given, kind) if name in hints or kind is not float else _number(given)
        except InputError as error:
            raise InputError(f"{key}: {error.cause}", error.remedy) from None
    return arguments


def _number(value: Any) -> float:
    """An undeclared number stays whole if it was written so."""
    number: float = _converted(value, float)
    return int(number) if isinstance(_parsed(value), int) else number


def _converted(value: Any, kind: Any) -> Any:
    if kind is bool:
        return as_switch(value)
    if kind is str and isinstance(value, str):
        return value
    for candidate in (_parsed(value), value):
        try:
            converted = msgspec.convert(candidate, kind, strict=False)
        except (msgspec.ValidationError, TypeError):
            continue
        if not isinstance(converted, float) or math.isfinite(converted):
            return converted
    wanted = next((_IN_WORDS[it] for it in (kind, *typing.get_args(kind)[:1]) if it in _IN_WORDS), "")
    if typing.get_origin(kind) in (list, tuple):
        raise InputError(f"{value!r} is not such a list", "write it like [10, 20, 30]")
    raise InputError(f"{value!r} is not {wanted or f'of the type {kind}'}", "give one")


def _parsed(value: Any) -> Any:
    if not isinstance(value, str) or "\n" in value:
        return value
    try:
        parsed = tomllib.loads(f"value = {value}")["value"]
    except (ValueError, RecursionError):
        return value
    return parsed if isinstance(parsed, str | int | float | list | dict) else value
