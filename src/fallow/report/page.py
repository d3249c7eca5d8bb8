"""Self-contained HTML pages. All text is escaped here, and nowhere else."""

import base64
from collections.abc import Mapping, Sequence
from html import escape

_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1c2430; background: #fff; max-width: 1150px; margin: 2rem auto;
       padding: 0 1rem; }
h1 { font-size: 1.6rem; overflow-wrap: anywhere; }
h2 { font-size: 1.15rem; margin: 2.2rem 0 .3rem; }
p { color: #4a5566; margin: .3rem 0 .6rem; overflow-wrap: anywhere; }
img { width: 100%; height: auto; }
.table { overflow-x: auto; }
table { border-collapse: collapse; font-size: 14px; font-variant-numeric: tabular-nums; }
th, td { text-align: left; vertical-align: top; padding: .25rem 1.1rem .25rem 0; border-bottom: 1px solid #e3e7ed; }
thead th { border-bottom: 2px solid #1c2430; }
tbody th { font-weight: 500; color: #4a5566; white-space: nowrap; }
"""


class Page:
    def __init__(self, title: str) -> None:
        self._title = escape(title)
        self._parts: list[str] = []

    def heading(self, text: str) -> None:
        self._parts.append(f"<h2>{escape(text)}</h2>")

    def paragraph(self, text: str) -> None:
        self._parts.append(f"<p>{escape(text)}</p>")

    def table(self, header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
        """Each row's first cell names it. The header may be empty."""
        rows = [[cell.replace(" ± ", "\N{NO-BREAK SPACE}±\N{NO-BREAK SPACE}") for cell in row] for row in rows]
        head = "".join(f'<th scope="col">{escape(cell)}</th>' for cell in header)
        body = "\n".join(
            f'<tr><th scope="row">{escape(name)}</th>{"".join(f"<td>{escape(cell)}</td>" for cell in cells)}</tr>'
            for name, *cells in rows
        )
        head = f"<thead><tr>{head}</tr></thead>" if head else ""
        self._parts.append(f'<div class="table"><table>{head}<tbody>\n{body}\n</tbody></table></div>')

    def image(self, png: bytes, description: str) -> None:
        self._parts.append(
            f'<img alt="{escape(description)}" src="data:image/png;base64,{base64.b64encode(png).decode()}">'
        )

    def html(self) -> str:
        return (
            '<!doctype html>\n<html lang="en">\n<head>\n<meta charset="utf-8">\n'
            '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
            f"<title>{self._title}</title>\n<style>{_STYLE}</style>\n</head>\n<body>\n<h1>{self._title}</h1>\n"
            + "\n".join(self._parts)
            + "\n</body>\n</html>\n"
        )


def side_by_side(tables: Sequence[Mapping[str, str]]) -> list[list[str]]:
    return [[key, *(table.get(key, "-") for table in tables)] for key in all_keys(tables)]


def all_keys(tables: Sequence[Mapping[str, str]]) -> list[str]:
    """Those of all tables, each after the one that it follows in its own."""
    keys: list[str] = []
    for table in tables:
        position = 0
        for key in table:
            if key not in keys:
                keys.insert(position, key)
            position = keys.index(key) + 1
    return keys
