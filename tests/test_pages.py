"""The benchmarks' tables go into the manual without disturbing it."""

import importlib.util
from pathlib import Path


def test_a_table_replaces_only_what_is_between_its_marks(tmp_path):
    spec = importlib.util.spec_from_file_location("pages", Path(__file__).parent.parent / "benchmarks" / "pages.py")
    spec.loader.exec_module(pages := importlib.util.module_from_spec(spec))
    pages.ROOT, page = tmp_path, tmp_path / "README.md"
    page.write_text(text := "<!-- a -->\n<!-- end -->\nProse.\n<!-- b -->\n<!-- end -->\n")
    for row in "| 1 |", r"| \2 |":
        pages.write_table("a", [row])
        assert page.read_text() == text.replace("a -->\n", f"a -->\n{row}\n")
