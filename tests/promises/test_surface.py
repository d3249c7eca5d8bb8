"""What was promised stays, and what is public is whole and spoken in one way."""

import inspect
import re
import typing
from collections import defaultdict

import pytest

from promises import surface

# Their flags are CiGri's, and a shell reads the script.
WITHOUT_JSON = re.compile(r"fallow (cigri .*|completion|driver run)")


@pytest.mark.parametrize("kind", surface.SURFACES)
def test_every_pinned_line_still_holds(kind):
    assert (surface.PINS / f"{kind}.txt").read_text()
    assert surface.broken_promises(kind) == []


def annotations_of(thing):
    if isinstance(thing, property):
        return annotations_of(thing.fget)
    if inspect.isroutine(thing):
        return [*(it.annotation for it in surface.public_parameters(thing)), inspect.signature(thing).return_annotation]
    return [thing]


def classes_in(annotation):
    for inner in annotation if isinstance(annotation, list) else typing.get_args(annotation):
        yield from classes_in(inner)
    if inspect.isclass(annotation) and annotation.__module__.startswith("fallow"):
        yield annotation


def test_no_public_signature_needs_a_private_type():
    public = dict(surface.public_objects())
    needed = {}
    for name, thing in public.items():
        if not inspect.isclass(thing):
            needed[name] = annotations_of(thing)
            continue
        needed |= {f"{name}.{member}": annotations_of(it) for member, it in surface.public_members(thing).items()}
        if surface.is_made_by_users(thing):
            needed[name] = [it.annotation for it in surface.public_parameters(thing)]

    assert {
        (name, it) for name, found in needed.items() for it in classes_in(found) if it not in public.values()
    } == set()


def test_every_public_name_says_what_it_is():
    def has_docstring(thing):
        return thing.__doc__ and not thing.__doc__.startswith(f"{thing.__name__}(")

    assert [name for name, thing in surface.public_objects() if not has_docstring(thing)] == []


def test_every_command_has_json():
    commands = [(words, it) for words, it in surface.leaf_commands() if not WITHOUT_JSON.fullmatch(words)]

    assert [words for words, it in commands if not any("--json" in option.opts for option in it.params)] == []


def test_a_flag_takes_the_same_kind_of_value_in_every_command():
    kinds = defaultdict(set)
    for words, command in surface.leaf_commands():
        for option in () if " cigri " in words else surface.options_of(command):
            kind = "switch" if option.is_flag else option.metavar
            # A path may be a file or a folder, and each command has its own choices and keys.
            kinds[option.opts[0]].add(kind and re.sub(r"^(FILE|DIR)$", "PATH", re.sub(r".*[|=].*|NAMES", "NAME", kind)))

    assert {flag: found for flag, found in kinds.items() if len(found) > 1 or None in found} == {
        "--cores": {"N", "LAW"},  # `generate` draws it
        "--deadline": {"WHEN", "DURATION"},  # a simulation has no time of day
        "--nodes": {"N", "NAME"},  # on a real cluster they may also be listed
        "--size": {"COLUMN", "N"},  # each task's, or the one program's
        "--socket": {"ADDRESS", "PATH"},  # ZeroMQ's, or Unix's
    }
