"""Whatever a parser is given, it reads it or refuses it with a message. tests/fuzz goes on from here."""

import gzip
from random import Random

import pytest

from support.parsers import PARSERS, mutated

FILE_PARSERS = [name for name, parser in PARSERS.items() if parser.takes_a_file]
SAVED_AS = [
    lambda text: text.encode("utf-8-sig"),
    lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    lambda text: text.replace("\n", "\r").encode("utf-16-be"),
    lambda text: gzip.compress(text.encode()),
    lambda text: (text + "\n\n\x1a").encode(),
]


@pytest.mark.parametrize("name", PARSERS)
def test_a_damaged_input_is_read_or_refused(name, tmp_path):
    parser, random = PARSERS[name], Random(name)
    assert all(parser.outcome(sample.encode(), tmp_path) for sample in parser.samples)

    damaged = (mutated(random.choice(parser.samples), random).encode() for _ in range(150))
    outcomes = [parser.outcome(data, tmp_path) for data in damaged if parser.stays_in_its_folder(data)]

    assert len({repr(it) for it in outcomes}) > 1


@pytest.mark.parametrize("name", FILE_PARSERS)
def test_how_a_file_was_saved_makes_no_difference(name, tmp_path):
    parser = PARSERS[name]
    for sample in parser.samples:
        clean = parser.outcome(sample.encode(), tmp_path)

        assert [parser.outcome(save(sample), tmp_path) for save in SAVED_AS] == [clean] * len(SAVED_AS)
