"""Text that cannot drive a terminal."""

import re

# Control characters, marks that reorder or break a line, and undecodable bytes.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """`text` with these spelled out. Tabs and line feeds stay."""
    return _UNPRINTABLE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def one_line(text: str) -> str:
    """For a table's cell, where a line feed could forge a row."""
    return printable(text).replace("\n", "\\n").replace("\t", "\\t")
