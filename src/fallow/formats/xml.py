"""XML as a stream of elements, with errors that name the line. Entities are refused, since they can blow up."""

from collections.abc import Callable, Sequence
from xml.parsers import expat

from fallow.model.errors import InputError


def walk_xml(
    text: str,
    path: str,
    visit: Callable[[str, dict[str, str], Sequence[str], int], None],
    take_text: Callable[[str], None] | None = None,
) -> None:
    """Call `visit` with each element's tag, its attributes, the tags around it (outermost first) and its line."""
    open_tags: list[str] = []
    parser = expat.ParserCreate()
    body = text.lstrip()
    lines_skipped = text.count("\n", 0, len(text) - len(body))

    def start(tag: str, attributes: dict[str, str]) -> None:
        local_tag = tag.rpartition(":")[2]
        visit(local_tag, attributes, open_tags, parser.CurrentLineNumber + lines_skipped)
        open_tags.append(local_tag)

    def refuse_entity(*_: object) -> None:
        raise InputError("the file declares an XML entity", "write its value out in full")

    parser.StartElementHandler = start
    parser.EndElementHandler = lambda tag: open_tags.pop()
    parser.buffer_text = True
    parser.CharacterDataHandler = take_text
    parser.EntityDeclHandler = refuse_entity
    try:
        parser.Parse(body.rstrip("\x1a").encode(errors="replace").decode(), True)
    except expat.ExpatError as error:
        cause = f"not valid XML: {expat.ErrorString(error.code)}"
        raise InputError(cause, "mend it there", path=path, line=error.lineno + lines_skipped) from None
    except InputError as error:
        raise error.at(path, parser.CurrentLineNumber + lines_skipped) from None
