"""Columns of cells, typed or as text, to numbers, ids and CIRs."""

import re
from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from firstpath.core.errors import FirstpathError
from firstpath.core.limits import MAX_CIR_TAPS, MAX_ID_LENGTH, check_padding
from firstpath.core.text import normal_id
from firstpath.core.types import Array, encode_ids
from firstpath.formats.arrays import is_list, is_text, text_array, to_arrow, to_numpy
from firstpath.formats.formulas import unguard

CIR_BLOCK = 2048  # rows converted at a time, which bounds memory
_NUMBER = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"
_EITHER = r"[+-]?[1-9]\d{0,2}[.,]\d{3}"  # 1,234: a decimal mark or a thousands mark


def joined(cells: pa.Array | pa.ChunkedArray) -> pa.Array:
    return cells.combine_chunks() if isinstance(cells, pa.ChunkedArray) else cells


def as_text(cells: pa.Array) -> pa.Array:
    """Trimmed text; null becomes empty."""
    if pa.types.is_nested(cells.type):
        return text_array(["" if cell is None else str(cell) for cell in cells.to_pylist()])
    return pc.utf8_trim_whitespace(pc.coalesce(joined(cells).cast(pa.string()), text_array([""])[0]))


def is_blank(cells: pa.Array) -> Array:
    return to_numpy(pc.binary_length(as_text(cells)), np.int32) == 0


def decimal_marks(columns: Mapping[int, pa.Array], usual: str) -> dict[int, str]:
    """Each number column's decimal mark, by a sample of cells. `usual` is what the separator suggests."""
    texts = {
        index: as_text(cells.take(to_arrow(np.arange(0, len(cells), len(cells) * len(columns) // 20_000 + 1))))
        for index, cells in columns.items()
        if is_text(cells.type)
    }
    if not any(pc.match_substring(cells, ",").true_count for cells in texts.values()):
        return dict.fromkeys(columns, ".")
    samples = {index: cells.to_pylist() for index, cells in texts.items()}
    shown = {index: {_shown_mark(cell) for cell in cells} - {""} for index, cells in samples.items()}
    in_table = set().union(*shown.values())
    marks = dict.fromkeys(columns, "." if "." in in_table else ",")
    for index, cells in samples.items():
        doubtful = next((cell for cell in cells if re.fullmatch(_EITHER, cell)), None)
        if len(shown[index]) == 1:
            (marks[index],) = shown[index]
        elif doubtful and (in_table or {usual}) != {doubtful[-4]}:
            raise FirstpathError(f"{doubtful} may hold a decimal or a thousands mark: save numbers like 1234.5")
    return marks


def _shown_mark(cell: str) -> str:
    """The decimal mark that this cell proves, if any."""
    found = re.fullmatch(r"[^A-Za-z:]*([.,])\d+(?:[eE][+-]?\d+)?", cell)
    return found[1] if found and cell.count(found[1]) == 1 and not re.fullmatch(_EITHER, cell) else ""


def numbers(cells: pa.Array, mark: str = ".") -> Array:
    """(n,) float64, NaN where a cell holds no finite number."""
    if pa.types.is_nested(cells.type) or pa.types.is_temporal(cells.type):
        return np.full(len(cells), np.nan)
    if not pa.types.is_primitive(cells.type):
        cells = _parse_numbers(joined(cells).cast(pa.string()), mark)
    values = to_numpy(cells)
    values[np.isinf(values)] = np.nan
    return values


def _parse_numbers(cells: pa.Array, mark: str) -> pa.Array:
    if mark == ".":
        try:
            cells.slice(0, 64).cast(pa.float64())  # failing on a whole column of text is slow
            return cells.cast(pa.float64())
        except pa.ArrowInvalid:
            pass
    plain = pc.match_substring_regex(cells, _NUMBER.replace(r"\.", f"[{mark}]"))
    odd = pc.and_not(pc.is_valid(cells), pc.coalesce(plain, pc.is_null(cells)))
    tidy = pc.replace_substring(cells, ",", ".") if mark == "," else cells
    return pc.replace_with_mask(tidy, odd, _tidy_numbers(cells.filter(odd), mark)).cast(pa.float64())


def _tidy_numbers(cells: pa.Array, mark: str) -> pa.Array:
    """Plain spellings of numbers with spaces, thousands marks or a typographic minus; null for all else."""
    cells = pc.replace_substring(as_text(pc.utf8_normalize(cells, "NFKC")), "\u2212", "-")
    cells = pc.replace_substring_regex(cells, r"^\(([\d.,]+)\)$|^([\d.,]+)-$", r"-\1\2")  # as accountants write
    thousands = "[ '\u2019%s]" % ("," if mark == "." else ".")
    grouped = pc.match_substring_regex(cells, rf"^[+-]?[1-9]\d{{0,2}}({thousands}\d{{3}})+([{mark}]\d*)?$")
    cells = pc.replace_substring(pc.if_else(grouped, pc.replace_substring_regex(cells, thousands, ""), cells), ",", ".")
    for word, digit in (("true", "1"), ("false", "0")):
        cells = pc.replace_substring_regex(cells, f"(?i)^{word}$", digit)
    return pc.if_else(pc.match_substring_regex(cells, _NUMBER), cells, pa.nulls(len(cells), pa.string()))


def ids(cells: pa.Array, guarded: bool = False) -> tuple[Array, tuple[str, ...]]:
    """(n,) int32 codes, -1 where a cell is blank, and the ids that they stand for."""
    cells = joined(cells)
    if len(cells) < 64:  # Arrow's fixed costs would outweigh the rest of a live update
        indices, names = np.arange(len(cells)), (cells if is_text(cells.type) else as_text(cells)).to_pylist()
    else:
        coded = cells if pa.types.is_dictionary(cells.type) else as_text(cells).dictionary_encode()
        indices, names = to_numpy(coded.indices, np.int32, -1), as_text(coded.dictionary).to_pylist()
    names = [normal_id((name or "").strip()) for name in names]
    if all(name.endswith(".0") and name[:-2].isdecimal() for name in names if name):  # as pandas writes beside blanks
        names = [name[:-2] for name in names]
    names = unguard(text_array(names)).to_pylist() if guarded and any("'" in name for name in names) else names
    if len(longest := max(names, key=len, default="")) > MAX_ID_LENGTH:
        raise FirstpathError(f"the id {longest[:20]!r}... is longer than {MAX_ID_LENGTH} characters")
    codes, distinct = encode_ids(["", *names, ""])
    unchanged = len(distinct) > len(names) and indices.dtype == np.int32
    return indices if unchanged else (codes[1:] - 1)[indices], distinct[1:]


def in_use(codes: Array, names: tuple[str, ...]) -> tuple[Array, tuple[str, ...]]:
    """Renumber codes in their order of appearance, without the ids that no row has."""
    seen = [code for code in dict.fromkeys(codes[:512].tolist()) if code >= 0]
    if len(seen) < len(names):
        seen = [code for code in pc.unique(to_arrow(codes)).to_pylist() if code >= 0]
    if seen == list(range(len(names))):
        return codes, names
    renumbered = np.full(len(names) + 1, -1, np.int32)
    renumbered[seen] = np.arange(len(seen))
    return renumbered[codes], tuple(names[code] for code in seen)


def cirs(cells: pa.Array) -> Array:
    """(n, taps) float32 from lists, or from text such as "[3, 5, 9]" or "3 5 9". Short rows end in NaN."""
    blocks = [_taps(joined(cells[start : start + CIR_BLOCK])) for start in range(0, len(cells), CIR_BLOCK)]
    width = max((lengths.max() for lengths, _ in blocks), default=0)
    if width > MAX_CIR_TAPS:
        raise FirstpathError(f"a CIR has {width:,} taps; the limit is {MAX_CIR_TAPS:,}")
    check_padding(len(cells), int(width), sum(len(values) for _, values in blocks))
    taps = np.full((len(cells), width), np.nan, np.float32)
    for index, (lengths, values) in enumerate(blocks):
        taps[index * CIR_BLOCK :][: len(lengths)][np.arange(width) < lengths[:, None]] = values
    return taps


def _taps(cells: pa.Array) -> tuple[Array, Array]:
    """How many taps each row has, and all of them end to end."""
    if not is_list(cells.type):
        text = pc.utf8_trim(as_text(cells), "[](){} ")
        if pc.match_substring(text, ",").true_count:
            decimal = pc.match_substring_regex(text, r"\d,\d+[ ;]+-?\d|\d[ ;]+-?\d+,\d")
            text = pc.if_else(decimal, pc.replace_substring(text, ",", "."), pc.replace_substring(text, ",", " "))
        for separator in ";|":
            text = pc.replace_substring(text, separator, " ")
        cells = pc.ascii_split_whitespace(text)
    with np.errstate(over="ignore"):
        return to_numpy(pc.list_value_length(cells), np.int64, 0), numbers(cells.flatten()).astype(np.float32)
