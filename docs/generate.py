"""Write reference/commands.md from the command line's own help, and reference/python.md from the docstrings."""

import ast
import importlib
import inspect
import itertools
import re
import runpy
import textwrap
from pathlib import Path

import typer

from fallow.cli.commands import app

HERE = Path(__file__).parent
PROMISES = runpy.run_path(str(HERE.parent / "tests" / "promises" / "surface.py"))
MODULES = PROMISES["MODULES"]
NOTE = "<!-- Written by `make docs`. Edit the help and the docstrings, not this page. -->"
# With fewer flags in common, a link to another command is more trouble than their rows.
FEWEST_SHARED_FLAGS = 6


def prose(text):
    """Help and docstrings are plain text, except within backquotes."""
    pieces = re.split(r"(`[^`]*`)", " ".join(text.split()))
    return "".join(it if it.startswith("`") else re.sub(r"([\\*<\[$])", r"\\\1", it) for it in pieces)


def paragraphs(text):
    return [textwrap.fill(prose(it), 120, break_on_hyphens=False, break_long_words=False) for it in text.split("\n\n")]


def table(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(cell.replace("|", "\\|") for cell in line) + " |" for line in lines)


def link(title):
    return f"[`{title.removeprefix('fallow ')}`](#{title.lower().replace(' ', '-').replace('.', '')})"


def leaves(command, title):
    if not hasattr(command, "list_commands"):
        yield title, command
        return
    for name in command.list_commands(None):
        if not (inner := command.get_command(None, name)).hidden:
            yield from leaves(inner, f"{title} {name}")


def value_word(parameter):
    choices = "|".join(str(getattr(it, "value", it)) for it in getattr(parameter.type, "choices", ()))
    word = parameter.metavar or choices or parameter.name.upper()
    return re.sub(r"^\[(.*)\](\.\.\.)?$", r"\1\2", word)


def parameter_row(parameter):
    if parameter.param_type_name == "argument":
        written = value_word(parameter)
    else:
        written = ", ".join(parameter.opts) + ("" if parameter.is_flag else f" {value_word(parameter)}")
    default = parameter.show_default if isinstance(parameter.show_default, str) else parameter.default
    has_default = parameter.show_default and isinstance(default, str | int | float | Path) and default is not False
    return f"`{written}`", prose(parameter.help or "") + (
        f" Default: `{default}`." if has_default and str(default) else ""
    )


def command_section(title, command, rows_by_title):
    shown = [it for it in command.params if not it.hidden]
    arguments = [it for it in shown if it.param_type_name == "argument"]
    words = [value_word(it) if it.required else f"[{value_word(it)}]" for it in arguments]
    options = [it for it in shown if it not in arguments]
    takes_json = any(it.opts == ["--json"] and it.help.startswith("Print one JSON") for it in options)
    rows = [parameter_row(it) for it in options if not (takes_json and it.opts == ["--json"])]
    usage = " ".join([title, *words, *["[FLAGS]"] * bool(rows), *["[--json]"] * takes_json])
    if words and words[-1].startswith("[--"):
        usage = f"{title} [FLAGS] {words[-1].strip('[]')}"
    like = max(rows_by_title, key=lambda other: len(set(rows) & rows_by_title[other]), default=None)
    shared = [row for row in rows if row in rows_by_title.get(like, ())]
    shared = shared if len(shared) >= FEWEST_SHARED_FLAGS else []
    own = [row for row in rows if row not in shared]
    rows_by_title[title] = set(own)
    yield f"## {title}"
    yield f"```text\n{usage}\n```"
    yield from paragraphs(inspect.cleandoc(command.help or ""))
    if own := [row for row in map(parameter_row, arguments) if row[1]] + own:
        yield table(["Argument", "Meaning"], own)
    if shared:
        names = ", ".join(f"`{re.split('[ ,`]', written)[1]}`" for written, _ in shared)
        yield textwrap.fill(f"As for {link(like)}: {names}.", 120, break_on_hyphens=False)


def commands_page():
    top = typer.main.get_command(app)
    panels, sections, rows_by_title = {}, [], {}
    for name in top.list_commands(None):
        if (command := top.get_command(None, name)).hidden:
            continue
        for title, leaf in leaves(command, f"fallow {name}"):
            panels.setdefault(str(command.rich_help_panel), []).append(link(title))
            sections += command_section(title, leaf, rows_by_title)
    head = "`--help` prints the same for each. [Outputs](outputs.md) has the exit statuses and the JSON documents."
    index = table(["For", "Commands"], [(panel, ", ".join(links)) for panel, links in panels.items()])
    return "\n\n".join(["# Commands", NOTE, head, index, *sections]) + "\n"


def definition(thing):
    source = textwrap.dedent(inspect.getsource(thing))
    return ast.parse(source).body[0], source.splitlines()


def signature(function):
    """Without types, which the docstrings tell where they matter and an editor shows."""
    arguments = function.args
    for argument in ast.walk(arguments):
        if isinstance(argument, ast.arg):
            argument.annotation = None
    arguments.args = [it for it in arguments.args if it.arg not in ("self", "cls")]
    returned = ast.unparse(function.returns).replace("'", "") if function.returns else "None"
    is_property = any("property" in ast.unparse(it) for it in function.decorator_list)
    if is_property:
        return f"{function.name}: {returned}"
    return f"{function.name}({ast.unparse(arguments)})" + ("" if returned == "None" else f" -> {returned}")


def comments_above(statement, lines):
    above = itertools.takewhile(lambda line: line.lstrip().startswith("# "), reversed(lines[: statement.lineno - 1]))
    return [line.strip() for line in above][::-1]


def members(node, lines):
    """The name and the lines of each field, attribute declared by the constructor, and method."""
    for statement in node.body:
        if isinstance(statement, ast.AnnAssign):
            name = ast.unparse(statement.target).removeprefix("self.")
            written = f"{name}: {ast.unparse(statement.annotation)}"
            if isinstance(node, ast.ClassDef) and isinstance(statement.value, ast.Constant):
                written += f" = {ast.unparse(statement.value)}"
            beside = re.search(r"  # (?!noqa|type:).*", lines[statement.end_lineno - 1])
            yield name, [*comments_above(statement, lines), written + (beside[0] if beside else "")]
        elif isinstance(statement, ast.FunctionDef) and statement.name == "__init__":
            yield from members(statement, lines)
        elif isinstance(statement, ast.FunctionDef):
            text = " ".join((ast.get_docstring(statement) or "").split())
            explained = textwrap.wrap(text, 116, initial_indent="    # ", subsequent_indent="    # ")
            yield statement.name, [signature(statement), *explained]


def class_section(name, thing):
    node, lines = definition(thing)
    yield f"### {name}"
    yield from paragraphs(ast.get_docstring(node) or "")
    found = dict(members(node, lines))
    # Its fields are promised as the keywords of its constructor.
    promised = [*PROMISES["public_members"](thing), *(thing.__annotations__ if name == "CampaignOptions" else ())]
    in_order = [*(key for key in promised if key not in found), *(key for key in found if key in promised)]
    if shown := [line for key in in_order for line in found.get(key, [key])]:
        yield "\n".join(["```text", *shown, "```"])


def function_item(function):
    text = textwrap.fill(prose(ast.get_docstring(function) or ""), 118, break_on_hyphens=False, break_long_words=False)
    return f"- `{signature(function)}`<br>\n{textwrap.indent(text, '  ')}"


def python_page():
    head = (
        "The names on this page are [promised](../architecture.md#compatibility). Every other one is private.\n"
        "To import them, install fallow with `pip` into your program's environment; `pipx` keeps it apart.\n"
        "A policy in a file needs no such care, since fallow loads it."
    )
    parts, seen = ["# Python API", NOTE, head, ", ".join(map(link, MODULES))], set()
    for module in map(importlib.import_module, MODULES):
        things = {name: getattr(module, name) for name in module.__all__}
        functions = [definition(it)[0] for it in things.values() if inspect.isfunction(it)]
        parts += [f"## {module.__name__}", paragraphs(module.__doc__)[0]]
        parts.append("\n".join(map(function_item, functions)))
        if again := [link(name) for name, it in things.items() if it in seen]:
            parts.append(f"It also has {', '.join(again)}.")
        for name, thing in things.items():
            if inspect.isclass(thing) and thing not in seen:
                seen.add(thing)
                parts += class_section(name, thing)
    return "\n\n".join(filter(None, parts)) + "\n"


PAGES = {HERE / "reference" / "commands.md": commands_page, HERE / "reference" / "python.md": python_page}

if __name__ == "__main__":
    for path, text_of in PAGES.items():
        path.write_text(text_of(), encoding="utf-8")
