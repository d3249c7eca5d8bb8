"""What word processors and web pages leave in text that a program must read."""

import re

# Marks of no width, as web pages leave them.
INVISIBLE = re.compile("[\u200b\u200e\u200f\u2060\ufeff]")


def remedy_for_characters(text: str) -> str:
    """Empty if `text` has nothing of the kind."""
    if space := re.search(r"[^\S \t\n]", text) or INVISIBLE.search(text):
        return f"replace the invisible character U+{ord(space[0]):04X} with a plain space"
    if re.search("[\u2018-\u201f«»]", text):
        return 'replace the curly quotes with straight ones: "'
    return "remove the lines of backticks around the text" if text.startswith("```") else ""
