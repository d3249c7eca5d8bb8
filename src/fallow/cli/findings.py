"""How `fallow doctor` and `fallow cluster check` print what they found."""

import shutil
import sys
import textwrap
from collections.abc import Iterable
from typing import TYPE_CHECKING

from fallow.cli.output import show

if TYPE_CHECKING:
    from fallow.clusters.base import Finding


def show_findings(findings: Iterable["Finding"], indent: str = "") -> None:
    """One line each, which is wrapped only on a terminal."""
    for finding in findings:
        head = f"{indent}{finding.level:<8} {finding.topic:<12} "
        width = max(30, shutil.get_terminal_size().columns - len(head)) if sys.stdout.isatty() else sys.maxsize
        lines = textwrap.wrap(finding.text, width, break_long_words=False, break_on_hyphens=False)
        show(head + f"\n{' ' * len(head)}".join(lines))
