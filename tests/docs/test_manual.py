"""The manual's examples work, and its links lead somewhere. `support.manual` says what each kind of block means."""

import re
import shlex
import shutil
import subprocess
import tomllib
from urllib.parse import unquote

import pytest
import typer

from fallow import CampaignOptions
from fallow.api.simulating.workloads import write_examples
from fallow.cli.commands import app
from fallow.formats.flows.fan_out import expand
from fallow.formats.flows.reading import read_flow
from fallow.formats.scenarios.scenario import load_scenario
from fallow.formats.site import read_site
from support.manual import TOP, first_missing, pages, play
from support.user import need_the_test_bed

PAGES = list(pages().values())
COMMANDS = typer.main.get_command(app)
BLOCKS = [block for page in PAGES for block in page.blocks]


def prepared(page, user):
    if page.path.parent.name != "tutorials" and page.path.parent != TOP:
        write_examples(user.folder)
    return user


@pytest.mark.parametrize("page", [it for it in PAGES if it.played(on_slurm=False)], ids=repr)
def test_a_page_runs_from_top_to_bottom(page, local):
    if not shutil.which("curl") and any("curl " in it.text for it in page.played(on_slurm=False)):
        pytest.skip("needs curl")
    play(page.played(on_slurm=False), prepared(page, local))


@pytest.mark.slurm
@pytest.mark.parametrize("page", [it for it in PAGES if it.played(on_slurm=True)], ids=repr)
def test_a_page_runs_on_slurm(page, newcomer):
    need_the_test_bed()
    newcomer.cluster = "big"
    play(page.played(on_slurm=True), prepared(page, newcomer))


def test_output_that_differs_from_the_page_is_noticed():
    said = "a: done\n  10 of 10   done\n"

    assert first_missing(["a: ...", "10 of 10 done"], said, varies=False) is None
    assert first_missing(["9 of 10 done"], said, varies=True) is None
    assert first_missing(["9 of 10 done"], said, varies=False) == "9 of 10 done"
    assert first_missing(["10 of 10 done", "a: done"], said, varies=True) == "a: done"


def fallow_commands(line):
    """The arguments of each call of fallow in a line of shell."""
    lexer = shlex.shlex(line.replace(" 2>", " >"), posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    calls = [[]]
    for word in lexer:
        if set(word) <= set("();<>|&") and word:
            calls.append([])
        elif calls[-1] or re.fullmatch(r"(.*/bin/)?fallow", word):
            calls[-1].append(word)
        elif word.startswith("grid") and line.startswith(word):
            calls[-1] += ["fallow", "cigri", word]
    return [call[1:] for call in calls if call[1:]]


def resolved(arguments):
    """The command that these arguments name, and the rest of them."""
    command = COMMANDS
    while hasattr(command, "get_command") and arguments and re.fullmatch(r"[a-z][a-z-]*", arguments[0]):
        command = command.get_command(None, arguments[0])
        assert command is not None, f"there is no command {arguments[0]!r}"
        arguments = arguments[1:]
    return command, arguments


@pytest.mark.parametrize("page", PAGES, ids=repr)
def test_commands_that_cannot_be_run_here_parse(page):
    for block in (it for it in page.blocks if it.language in ("sh", "cron") and not it.runs):
        if block.language == "sh":
            assert subprocess.run(["bash", "-n"], input=block.text, text=True).returncode == 0, block.place
        for arguments in (call for line, _ in block.commands() for call in fallow_commands(line)):
            command, rest = resolved(arguments)
            if not {"--help", "--version"} & set(rest):
                command.make_context(f"{block.place}: {shlex.join(arguments)}", rest)
    for span in (it for it in page.code_spans if re.match(r"fallow [a-z]", it)):
        command, rest = resolved(span.partition(" -- ")[0].split()[1:])
        flags = {word.partition("=")[0] for word in rest if re.match(r"--\w", word)}
        assert flags <= {"--help", *(flag for it in command.params for flag in it.opts)}, span


@pytest.mark.parametrize("block", [it for it in BLOCKS if it.language == "toml"], ids=lambda it: it.place)
def test_toml_is_accepted_by_its_reader(block, tmp_path):
    path, keys = tmp_path / "example.toml", tomllib.loads(block.text).keys()
    path.write_text(block.text)

    if "task" in keys:
        assert expand(read_flow(path)).graph.tasks
    elif "command" in keys:
        assert CampaignOptions.from_file(path).checked()
    elif keys & {"limits", "defaults"}:
        assert read_site(str(path)).path
    else:
        assert load_scenario(path).resolved().keys() >= keys


@pytest.mark.parametrize("page", PAGES, ids=repr)
def test_links_and_anchors_resolve(page):
    for link in (it for it in page.links if not it.startswith("https://")):
        file, _, anchor = unquote(link).partition("#")
        target = (page.path.parent / file).resolve() if file else page.path
        assert target.exists(), link
        assert not anchor or anchor in pages()[target].anchors, link


def test_the_readme_leads_to_every_page_and_every_picture_is_shown():
    def targets(page):
        return {(page.path.parent / link.partition("#")[0]).resolve() for link in page.links}

    assert set(pages()) - targets(PAGES[0]) == {TOP / "README.md"}
    assert set((TOP / "docs" / "images").iterdir()) <= set().union(*map(targets, PAGES))


def test_pages_that_the_code_names_exist():
    sources = [path for folder in ("src", "benchmarks", "tests") for path in (TOP / folder).rglob("*.py")]
    named = {name for path in sources for name in re.findall(r"docs/[\w/-]+\.md", path.read_text(encoding="utf-8"))}

    assert named and {name for name in named if not (TOP / name).exists()} == set()
