"""Keeping text in a CSV file from running as a spreadsheet formula, by a leading apostrophe that readers remove."""

import pyarrow as pa
import pyarrow.compute as pc

_FORMULA = r"'*[\t\r]*[=+\-@]"
_SIGNED_NUMBER = r"^[+-][\d.,]*([eE][+-]?\d+)?$"


def guard(cells: pa.Array) -> pa.Array:
    guarded = pc.replace_substring_regex(cells, f"^({_FORMULA})", r"'\1", max_replacements=1)
    return pc.if_else(pc.match_substring_regex(cells, _SIGNED_NUMBER), cells, guarded)


def unguard(cells: pa.Array) -> pa.Array:
    return pc.replace_substring_regex(cells, f"^'({_FORMULA})", r"\1", max_replacements=1)
