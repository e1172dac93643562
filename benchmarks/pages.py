"""Putting a benchmark's tables into the manual, so that none is copied by hand."""

import re
from pathlib import Path

ROOT = Path(__file__).parent.parent


def write_table(name: str, lines: list[str]) -> None:
    """Replace what stands between `<!-- name -->` and `<!-- end -->`, on every page that has them."""
    marked = re.compile(rf"(?<=<!-- {re.escape(name)} -->\n).*?(?=<!-- end -->)", re.DOTALL)
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        if marked.search(text := page.read_text()):
            page.write_text(marked.sub(lambda _: "\n".join(lines) + "\n", text, count=1))
