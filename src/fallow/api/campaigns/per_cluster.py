"""What a campaign does differently on one cluster: `--on CLUSTER:KEY=VALUE`, or `[on.CLUSTER]` in its file."""

import os
import zlib
from collections.abc import Mapping
from typing import Any

from msgspec.structs import replace

from fallow.model.campaign import ClusterRecipe, ClusterTerms, Recipe, Terms, cluster_name, settings_of, with_settings
from fallow.model.errors import InputError, unknown_name
from fallow.model.settings import (
    CLUSTER_KEYS,
    Parser,
    as_environment,
    as_period_s,
    as_text,
    parse_setting,
    whole_number,
)

# By cluster, then by field. None puts a field back to the campaign's own value.
Overrides = dict[str, dict[str, Any]]

_RECIPE_KEYS: dict[str, tuple[str, Parser]] = {
    **{key: (key, as_text) for key in ("command", "folder", "setup", "prologue", "epilogue", "shell")},
    **{key: (f"{key}_s", as_period_s) for key in ("prologue_time", "epilogue_time")},
    "env": ("env", as_environment),
}
_TERM_KEYS: dict[str, tuple[str, Parser]] = {
    **{key: (key, whole_number(1)) for key in ("cores", "slots")},
    "gpus": ("gpus", whole_number(0)),
    "time": ("time_s", as_period_s),
}
# These say which cluster it is, or how it is reached and driven, and not what a campaign's jobs ask of it.
_NOT_PER_CAMPAIGN = (
    "kind",
    "ssh",
    "folder",
    "python",
    "slurm_conf",
    "commands",
    "cores",
    "gpus",
    "controller",
    "driver",
)
_SETTING_KEYS = {
    key: entry for key, entry in CLUSTER_KEYS.items() if key not in _NOT_PER_CAMPAIGN and not key.startswith("driver_")
}
_KEYS = _RECIPE_KEYS | _TERM_KEYS | _SETTING_KEYS


def as_overrides(value: object) -> Overrides:
    if not isinstance(value, Mapping) or not all(isinstance(it, Mapping) for it in value.values()):
        raise InputError("this is not a table of clusters", 'write [on.NAME], and under it keys like folder = "..."')
    return {name: dict(_checked(key, it) for key, it in table.items()) for name, table in value.items()}


def _checked(key: str, value: object) -> tuple[str, Any]:
    if key not in _KEYS:
        raise unknown_name("key", key, _KEYS)
    if value == "":
        return key if key in _SETTING_KEYS else _KEYS[key][0], None
    field, parsed = parse_setting(key, os.fspath(value) if isinstance(value, os.PathLike) else value, _KEYS)
    # Settings are kept as they would stand in the cluster's file.
    return (key, str(value) if isinstance(parsed, float) else parsed) if key in _SETTING_KEYS else (field, parsed)


def _part(fields: Mapping[str, Any], keys: Mapping[str, tuple[str, Parser]]) -> dict[str, Any]:
    return {field: fields[field] for field, _ in keys.values() if field in fields}


def amend_terms(terms: Terms, overrides: Overrides, before: Terms | None) -> Terms:
    """`terms` names its clusters plainly. They keep the settings that they had in `before`."""
    names = list(map(cluster_name, terms.all_clusters))
    for name in overrides.keys() - set(names):
        raise InputError(f"the campaign does not run on {name!r}", f"name one of {', '.join(names)}", path="--on")
    earlier = {cluster_name(place): settings_of(place) for place in (before.all_clusters if before else ())}

    def placed(place: str) -> str:
        name = cluster_name(place)
        given = {key: value for key, value in overrides.get(name, {}).items() if key in _SETTING_KEYS}
        return with_settings(place, {key: it for key, it in (earlier.get(name, {}) | given).items() if it is not None})

    by_cluster = dict(terms.by_cluster)
    for name, fields in overrides.items():
        changes = _part(fields, _TERM_KEYS)
        if "prologue" in fields:
            script = fields["prologue"]
            changes["prologue_id"] = script and f"{name}/{zlib.crc32(os.fsencode(script)):08x}"
        if "epilogue" in fields:
            changes["has_epilogue"] = bool(fields["epilogue"])
        by_cluster[name] = replace(by_cluster.get(name, ClusterTerms()), **changes)
    return replace(
        terms,
        clusters=tuple(map(placed, terms.clusters)),
        fallback=terms.fallback and placed(terms.fallback),
        by_cluster={name: own for name, own in by_cluster.items() if own != ClusterTerms()},
    )


def amend_recipe(recipe: Recipe, overrides: Overrides) -> Recipe:
    by_cluster = dict(recipe.by_cluster)
    for name, fields in overrides.items():
        own, changes = by_cluster.get(name, ClusterRecipe()), _part(fields, _RECIPE_KEYS)
        if changes.get("env"):
            changes["env"] = (own.env or {}) | changes["env"]
        if changes.get("command") is not None and not changes["command"].strip():
            raise InputError(f"the command for {name} is empty", "give one, or leave the key out", path="--on")
        by_cluster[name] = replace(own, **changes)
    return replace(recipe, by_cluster={name: own for name, own in by_cluster.items() if own != ClusterRecipe()})
