"""The manual's pages, and their examples played as a reader would type them.

| Fence | What is done with it |
|---|---|
| `console` | Each `$` command runs, and must succeed unless it ends in `# exits with N` |
| `sh run` | The same for each line |
| `sh`, `cron` | fallow's commands must parse |
| `python` | Runs. A `text` block right after it is its output |
| `toml` | Goes through the reader of its kind |

The lines shown as output must be printed in that order, perhaps among others. `...` stands for anything, and in a block
tagged `varies` a number stands for any number. A block that begins with `# NAME.EXT` is written to that file. Blocks
tagged `slurm` run on the test bed, after the page's first block. A tutorial starts in an empty folder, and any other
page in the one that `fallow examples` writes.
"""

import re
import shlex
import subprocess
import sys
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

from markdown_it import MarkdownIt

TOP = Path(__file__).parents[2]
_NUMBER = r"[-+]?\d[\d,]*(?:\.\d+)?"


@dataclass
class Block:
    place: str
    language: str
    tags: list[str]
    text: str
    output: str = ""

    @property
    def file_name(self):
        named = re.match(r"# ([\w/-]+\.\w+)\n", self.text)
        return named and named[1]

    @property
    def runs(self):
        return self.language == "console" or "run" in self.tags or (self.language == "python" and not self.file_name)

    def commands(self):
        """Pairs of a shell command and the lines shown as its output."""
        if self.file_name:
            return [(f"cat >{self.file_name} <<'END OF FILE'\n{self.text}END OF FILE", [])]
        if self.language == "python":
            return [(f"{shlex.quote(sys.executable)} -c {shlex.quote(self.text)}", self.output.splitlines())]
        found = []
        for line in self.text.replace("\\\n", " ").splitlines():
            if self.language != "console" or line.startswith("$ "):
                found += [(line.removeprefix("$ "), [])] if line.strip() else []
            else:
                found[-1][1].append(line)
        return found


class Page:
    def __init__(self, path):
        self.path, self.name = path, str(path.relative_to(TOP))
        self._tokens = MarkdownIt().enable("table").parse(path.read_text(encoding="utf-8"))

    def __repr__(self):
        return self.name

    @cached_property
    def blocks(self):
        found, last_line = [], None
        for token in (it for it in self._tokens if it.type == "fence"):
            language, *tags = token.info.split() or ["text"]
            if language == "text" and token.map[0] == last_line:
                found[-1].output = token.content
            found.append(Block(f"{self.name}:{token.map[0] + 1}", language, tags, token.content))
            last_line = token.map[1]
        return found

    def _inline(self, kind):
        return [child for token in self._tokens for child in token.children or () if child.type == kind]

    @property
    def code_spans(self):
        return [it.content for it in self._inline("code_inline")]

    @property
    def links(self):
        return [it.attrs["href"] for it in self._inline("link_open")] + [
            it.attrs["src"] for it in self._inline("image")
        ]

    @cached_property
    def anchors(self):
        """As GitHub makes them."""
        found = []
        for opening, heading in zip(self._tokens, self._tokens[1:], strict=False):
            if opening.type == "heading_open":
                words = "".join(child.content for child in heading.children)
                found.append(re.sub(r"[^\w -]", "", words.lower()).replace(" ", "-"))
        return {f"{it}-{found[:at].count(it)}" if it in found[:at] else it for at, it in enumerate(found)}

    def played(self, *, on_slurm):
        """The blocks of one run from top to bottom; none if nothing would run."""
        wanted = [it for it in self.blocks if it.runs and ("slurm" in it.tags) == on_slurm]
        if not wanted:
            return []
        first = next(it for it in self.blocks if it.runs)
        return [it for it in self.blocks if it in wanted or it.file_name or it is first]


@cache
def pages():
    return {path: Page(path) for path in [TOP / "README.md", *sorted((TOP / "docs").rglob("*.md"))]}


def play(blocks, user):
    """In one shell, so that `cd` and `export` hold for the commands that follow."""
    notes, programs = user.folder.parent / "said", user.folder.parent / "bin"
    notes.mkdir()
    programs.mkdir()
    (programs / "fallow").write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} -m fallow "$@"\n')
    (programs / "fallow").chmod(0o755)
    steps = [(block, *step) for block in blocks for step in block.commands()]
    script = ""
    for number, (_, command, _) in enumerate(steps):
        wanted = re.search(r"# exits with (\d+)$", command)
        script += f"{{ {command}\n}} >{notes}/{number} 2>&1; s=$?; [ $s = {wanted[1] if wanted else 0} ] || exit $s\n"
    env = user.env | {"PATH": f"{programs}:{Path(sys.executable).parent}:{user.env['PATH']}", "COLUMNS": "120"}
    end = notes / "end"
    done = subprocess.run(
        ["bash", "-c", f"{script}touch {end}"], cwd=user.folder, env=env, stdin=subprocess.DEVNULL, timeout=280
    )
    for number, (block, command, shown) in enumerate(steps):
        said = (notes / str(number)).read_text()
        context = f"{block.place}: {command}\n{said}"
        assert end.exists() or (notes / str(number + 1)).exists(), f"exit status {done.returncode} at {context}"
        assert "Traceback" not in said, context
        missing = first_missing(shown, said, varies="varies" in block.tags)
        assert missing is None, f"{missing!r} was not printed by {context}"


def first_missing(shown, said, *, varies):
    lines = (" ".join(line.split()) for line in said.splitlines())
    for line in (" ".join(it.split()) for it in shown):
        pieces = (re.split(_NUMBER, piece) if varies else [piece] for piece in line.split("..."))
        pattern = ".*".join(_NUMBER.join(map(re.escape, piece)) for piece in pieces)
        if line not in ("", "...") and not any(re.fullmatch(pattern, it) for it in lines):
            return line
    return None
