"""XML as a stream of elements, with errors that name the line. Entities are refused, since they can blow up."""

import re
from collections.abc import Callable, Sequence
from xml.parsers import expat

from fallow.formats.nesting import too_deep
from fallow.model.errors import InputError
from fallow.model.limits import MAX_NESTING, MAX_TAG_BYTES

_PIECE_BYTES = 1 << 20


def walk_xml(
    text: str,
    path: str,
    visit: Callable[[str, dict[str, str], Sequence[str], int], None],
    take_text: Callable[[str], None] | None = None,
) -> None:
    """Call `visit` with each element's tag, its attributes, the tags around it (outermost first) and its line."""
    open_tags: list[str] = []
    parser = expat.ParserCreate("utf-8")
    body = _as_utf8(text.lstrip())
    lines_skipped = text.count("\n", 0, len(text) - len(text.lstrip()))

    def start(tag: str, attributes: dict[str, str]) -> None:
        if len(open_tags) >= MAX_NESTING:
            raise too_deep()
        local_tag = tag.rpartition(":")[2]
        visit(local_tag, attributes, open_tags, parser.CurrentLineNumber + lines_skipped)
        open_tags.append(local_tag)

    def refuse_declaration(*_: object) -> None:
        raise InputError("the file declares an XML entity or a default attribute", "write its value out in full")

    parser.StartElementHandler = start
    parser.EndElementHandler = lambda tag: open_tags.pop()
    parser.buffer_text = True
    parser.CharacterDataHandler = take_text
    parser.EntityDeclHandler = parser.AttlistDeclHandler = refuse_declaration
    try:
        # expat reads an unfinished tag again with each piece, which takes time by the square of its length.
        parsed_bytes = 0
        for offset in range(0, len(body), _PIECE_BYTES):
            parser.Parse(body[offset : offset + _PIECE_BYTES], False)
            parsed_bytes = max(parsed_bytes, parser.CurrentByteIndex)
            if offset - parsed_bytes > MAX_TAG_BYTES:
                raise InputError(f"a tag or comment is longer than {MAX_TAG_BYTES:,} bytes", "check that it is closed")
        parser.Parse(b"", True)
    except expat.ExpatError as error:
        cause = f"not valid XML: {expat.ErrorString(error.code)}"
        raise InputError(cause, "mend it there", path=path, line=error.lineno + lines_skipped) from None
    except InputError as error:
        raise error.at(path, parser.CurrentLineNumber + lines_skipped) from None


def _as_utf8(text: str) -> bytes:
    """Bytes that are not UTF-8 mean what the declaration says. If it says nothing, expat will name their line."""
    try:
        return text.encode()
    except UnicodeEncodeError:
        data = text.encode(errors="surrogateescape")
    declared = re.match(r"""<\?xml[^>]*encoding\s*=\s*["']([\w.-]+)""", text[:200])
    try:
        return data.decode(declared[1]).encode() if declared else data
    except (LookupError, UnicodeError):
        return data
