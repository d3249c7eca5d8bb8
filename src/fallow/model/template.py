"""Placeholders in commands and file names.

A command is rewritten once, so that each placeholder names a variable, quoted as its place demands. The values travel
in the environment and are never part of the text that the shell reads.
"""

import os
import re
import shlex
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from fallow.model.errors import InputError, nearest

Quoting = Literal["bare", "double", "single", "document", "arithmetic"]
Row = Sequence[str]

_BRACES = re.compile(r"\{([^{}\n]{0,200})\}")
_DOCUMENT = re.compile(r"""<<(-?)[ \t]*((?:'[^']*'|"[^"]*"|\\.|[^\s;&|<>()'"\\])+)""")
_EDITS: dict[str, Callable[[str], str]] = {
    "": str,
    "/.": lambda value: os.path.splitext(os.path.basename(value.rstrip("/")))[0],
    "/": lambda value: os.path.basename(value.rstrip("/")),
    ".": lambda value: os.path.splitext(value)[0],
}
# What awk programs put alone in braces; no slip for a column.
_AWK_WORDS = ("print", "next", "exit", "getline")


@dataclass(frozen=True)
class Value:
    """A cell of the task's row, perhaps without its folder or extension."""

    column: int
    edit: str = ""

    def of(self, row: Row) -> str:
        return _EDITS[self.edit](row[self.column])


@dataclass(frozen=True)
class Output:
    number: int  # from 1


def names_in(text: str) -> list[str]:
    """What stands in braces, less any edit: the columns that `text` may be asking for."""
    inner = (match[1] for match in _BRACES.finditer(text) if text[match.start() - 1 : match.start()] != "$")
    return [re.sub(r"(?:/\.|/|\.)$", "", name) for name in inner]


def _resolve(inner: str, columns: Sequence[str], outputs: int) -> Value | Output | None:
    for edit in _EDITS:
        if inner.endswith(edit) and (name := inner.removesuffix(edit)) in columns:
            return Value(columns.index(name), edit)
    known = [column for column in columns if column]
    if outputs:
        if numbered := re.fullmatch(r"output([1-9]\d*)?", inner):
            if int(numbered[1] or 1) > outputs:
                raise InputError(f"{{{inner}}} has no --output", "give one --output for each")
            return Output(int(numbered[1] or 1))
        known.append("output")
    name = inner.rstrip("/.").strip()
    if re.fullmatch(r"[\w .-]+", name) and name not in _AWK_WORDS and not name.isdigit():
        swapped = (column for column in known if len(name) > 2 and sorted(column.casefold()) == sorted(name.casefold()))
        with_unit = (column for column in known if re.split(r" ?[(\[]", column)[0].casefold() == name.casefold())
        if match := nearest(name, known, cutoff=0.74) or next(swapped, None) or next(with_unit, None):
            raise InputError(f"{{{inner}}} names no column", f"did you mean {{{match}}}?")
    return None


class PathTemplate:
    """A file name with placeholders. No shell reads it."""

    def __init__(self, text: str, columns: Sequence[str]) -> None:
        self.text = text
        self._parts: list[str | Value] = []
        for position, part in enumerate(_BRACES.split(os.path.expanduser(text))):
            found = _resolve(part, columns, 0) if position % 2 else part
            if found is None:
                known = ", ".join(f"{{{column}}}" for column in columns)
                raise InputError(f"{{{part}}} in {text!r} names no column", f"use {known}")
            assert not isinstance(found, Output)
            self._parts.append(found)
        self.values = [part for part in self._parts if isinstance(part, Value)]

    def of(self, row: Row) -> str:
        return "".join([part if isinstance(part, str) else part.of(row) for part in self._parts])


class CommandTemplate:
    def __init__(self, command: str, columns: Sequence[str], outputs: int = 0) -> None:
        self._parts = list(_Scanner(command, lambda inner: _resolve(inner, columns, outputs)).parts())
        holes = [part for part in self._parts if not isinstance(part, str)]
        self.values = list(dict.fromkeys(hole for hole, _ in holes if isinstance(hole, Value)))
        literal = "".join(part if isinstance(part, str) else " " for part in self._parts)
        self.unknown_names = [name for name in names_in(literal) if name.isidentifier() and name not in _AWK_WORDS]
        self.outputs_used = {hole.number for hole, _ in holes if isinstance(hole, Output)}
        # Some shells run what they find in an arithmetic expression, so these must be checked to be numbers.
        self.numbers = [hole for hole, quoting in holes if isinstance(hole, Value) and quoting == "arithmetic"]

    def script(self) -> str:
        """The command with `FALLOW_VALUE_n` for the nth of `values`, and `FALLOW_OUTPUT_n`."""

        def variable(hole: Value | Output, quoting: Quoting) -> str:
            name = f"VALUE_{self.values.index(hole) + 1}" if isinstance(hole, Value) else f"OUTPUT_{hole.number}"
            return _as_one_word(f"${{FALLOW_{name}}}", quoting)

        return "".join(part if isinstance(part, str) else variable(*part) for part in self._parts)

    def spelled_out(self, row: Row, outputs: Sequence[str]) -> str:
        """A command that does the same with the values written in, for people to read."""

        def quoted(hole: Value | Output, quoting: Quoting) -> str:
            text = hole.of(row) if isinstance(hole, Value) else outputs[hole.number - 1]
            if quoting == "bare":
                return shlex.quote(text)
            if quoting == "single":
                return text.replace("'", "'\\''")
            return re.sub(r'([$`"\\])' if quoting == "double" else r"([$`\\])", r"\\\1", text)

        return "".join(part if isinstance(part, str) else quoted(*part) for part in self._parts)


def with_expansions(script: str, expansions: Mapping[str, str]) -> str:
    """Put a shell expansion such as `${HOME}` for each `{NAME}`, so that it takes effect wherever that stood."""
    names, texts = list(expansions), list(expansions.values())
    if not any(name in expansions for name in names_in(script)):
        return script

    def written(hole: Value | Output, quoting: Quoting) -> str:
        assert isinstance(hole, Value)
        return _as_one_word(texts[hole.column], quoting)

    parts = _Scanner(script, lambda name: Value(names.index(name)) if name in expansions else None).parts()
    return "".join(part if isinstance(part, str) else written(*part) for part in parts)


def _as_one_word(expansion: str, quoting: Quoting) -> str:
    return {"bare": '"%s"', "single": "'\"%s\"'"}.get(quoting, "%s") % expansion


@dataclass
class _Context:
    quoting: Quoting | Literal["literal"]
    closer: str = ""
    depth: int = 0  # of open parentheses


@dataclass
class _Scanner:
    """Follows the shell's quoting just far enough to know what kind of place each placeholder stands in."""

    text: str
    resolve: Callable[[str], Value | Output | None]
    stack: list[_Context] = field(default_factory=lambda: [_Context("bare")])
    documents: list[tuple[str, bool]] = field(default_factory=list)  # end words, and whether each is quoted

    def parts(self) -> Iterator[str | tuple[Value | Output, Quoting]]:
        at = 0
        while at < len(self.text):
            context = self.stack[-1]
            braces = _BRACES.match(self.text, at)
            if braces and self.text[at - 1 : at] != "$" and (hole := self.resolve(braces[1])):
                if context.quoting == "literal":
                    raise InputError(f"{braces[0]} is in a quoted here-document", "take the quotes off its end word")
                yield hole, context.quoting
                at = braces.end()
            elif self.text.startswith("\\{", at) and context.quoting in ("double", "document"):
                # This backslash is literal; left single, it would escape the dollar that may come next.
                yield "\\\\"
                at += 1
            else:
                end = self._advance(at, context)
                yield self.text[at:end]
                at = end
        if any(context.closer in ("'", '"', "`") for context in self.stack):
            raise InputError("the command has a quote that is not closed", "close it")

    def _advance(self, at: int, context: _Context) -> int:
        """Where the token at `at` ends. Opens and closes contexts on the way."""
        text, char = self.text, self.text[at]
        if context.quoting in ("document", "literal"):
            if text[at - 1] == "\n" and text[at:].partition("\n")[0].lstrip("\t") == context.closer:
                self.stack.pop()
                return at + len(text[at:].partition("\n")[0])
        elif context.closer and not context.depth and text.startswith(context.closer, at):
            self.stack.pop()
            return at + len(context.closer)
        if context.quoting in ("single", "literal"):
            return at + 1
        if char == "\\":
            return at + 2
        openers: list[tuple[str, Quoting, str]] = [("$((", "arithmetic", "))"), ("$(", "bare", ")"), ("`", "bare", "`")]
        if context.quoting == "bare":
            openers += [("'", "single", "'"), ('"', "double", '"'), ("((", "arithmetic", "))")]
        for opener, quoting, closer in openers:
            if text.startswith(opener, at) and (opener != "((" or "))" in text[at:]):
                self.stack.append(_Context(quoting, closer))
                return at + len(opener)
        if context.quoting in ("bare", "arithmetic") and char in "()":
            context.depth = max(0, context.depth + (1 if char == "(" else -1))
        if context.quoting == "bare":
            return self._advance_bare(at)
        return at + 1

    def _advance_bare(self, at: int) -> int:
        text, char = self.text, self.text[at]
        if char == "#" and (at == 0 or text[at - 1] in " \t\n;&|("):
            return at + len(text[at:].partition("\n")[0])
        if text.startswith("<<<", at):
            return at + 3
        if document := _DOCUMENT.match(text, at):
            word = re.sub(r"""['"\\]""", "", document[2])
            self.documents.append((word, word != document[2]))
            return document.end()
        if char == "\n" and self.documents:
            word, is_quoted = self.documents.pop(0)
            self.stack.append(_Context("literal" if is_quoted else "document", word))
        return at + 1
