"""The reference pages keep up with the product."""

import re
import runpy

import pytest

from fallow.formats.scenarios.sections import LISTS, TABLES
from fallow.formats.scenarios.values import keys_of
from fallow.model.settings import CLUSTER_KEYS
from support.manual import TOP

GENERATED = runpy.run_path(str(TOP / "docs" / "generate.py"))["PAGES"]


def words_in_code(*pages):
    text = "\n".join((TOP / "docs" / page).read_text(encoding="utf-8") for page in pages)
    return set(re.findall(r"\w+", " ".join(re.findall(r"(?s)```.*?```|`[^`]+`", text))))


@pytest.mark.parametrize("path", GENERATED, ids=lambda path: path.name)
def test_a_generated_page_is_current(path):
    assert path.read_text(encoding="utf-8").splitlines() == GENERATED[path]().splitlines(), "run `make docs`"


def test_every_cluster_setting_is_described():
    assert CLUSTER_KEYS.keys() - words_in_code("reference/files.md") == set()


def test_every_key_of_a_scenario_is_described():
    keys = {key.name for section in (TABLES | LISTS).values() for key in keys_of(section).values()}

    assert (keys | TABLES.keys() | LISTS.keys()) - words_in_code(
        "reference/scenarios.md", "policies/power.md", "guides/batsim.md"
    ) == set()
