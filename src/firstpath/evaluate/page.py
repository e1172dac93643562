"""One self-contained HTML page from text, tables and figures. All text is escaped."""

import base64
import math
from collections.abc import Iterable, Sequence
from html import escape

from matplotlib.figure import Figure

from firstpath.core.files import PathLike, atomic_path
from firstpath.formats.figures import image_bytes

_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #1c2330; background: #fff; max-width: 62rem; margin: 0 auto;
       padding: 1rem; overflow-wrap: anywhere }
h2 { margin-top: 2.2rem; border-bottom: 1px solid #d8dde6 }
img { max-width: 100% }
figure { margin: 1rem 0 }
figcaption { color: #566074; font-size: .9rem }
.table { overflow-x: auto }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; overflow-wrap: normal }
th, td { padding: .25rem .7rem; text-align: right; border-bottom: 1px solid #e6e9ef }
th:first-child, td:first-child { text-align: left }
"""
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"


class Page:
    """Add parts in reading order, then `write`."""

    def __init__(self, title: str) -> None:
        self._title = escape(title)
        self._parts: list[str] = []

    def heading(self, text: str) -> None:
        self._parts.append(f"<h2>{escape(text)}</h2>")

    def text(self, text: str) -> None:
        self._parts.append(f"<p>{escape(text)}</p>")

    def table(self, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
        """Floats get three decimals; None and NaN show as a dash."""
        body = "".join(_row("td", row) for row in rows)
        self._parts.append(f'<div class="table"><table>{_row("th", header)}{body}</table></div>')

    def figure(self, figure: Figure, caption: str) -> None:
        data = base64.b64encode(image_bytes(figure)).decode()
        image = f'<img alt="{escape(caption)}" src="data:image/png;base64,{data}">'
        self._parts.append(f"<figure>{image}<figcaption>{escape(caption)}</figcaption></figure>")

    def html(self) -> str:
        head = (
            '<!doctype html><html lang="en"><meta charset="utf-8">'
            '<meta name="viewport" content="width=device-width, initial-scale=1">'
            f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">'
            f"<title>{self._title}</title><style>{_STYLE}</style><h1>{self._title}</h1>"
        )
        return "\n".join([head, *self._parts, "</html>\n"])

    def write(self, path: PathLike) -> None:
        with atomic_path(path) as temporary:
            temporary.write_text(self.html(), encoding="utf-8", errors="backslashreplace")


def _row(kind: str, cells: Sequence[object]) -> str:
    return "<tr>" + "".join(f"<{kind}>{escape(_cell_text(cell))}</{kind}>" for cell in cells) + "</tr>"


def _cell_text(cell: object) -> str:
    if cell is None or (isinstance(cell, float) and math.isnan(cell)):
        return "-"
    return f"{cell:.3f}" if isinstance(cell, float) else str(cell)
