"""Columns of cells, typed or as text, to numbers, ids and CIRs."""

import re
from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from firstpath.core.errors import FirstpathError
from firstpath.core.limits import MAX_CIR_TAPS, MAX_ID_LENGTH, check_padding
from firstpath.core.text import normal_id
from firstpath.core.types import Array
from firstpath.formats.arrays import is_list, is_text, text_array, to_flags, to_numpy
from firstpath.formats.formulas import unguard

_NUMBER = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"
_EITHER = r"[+-]?[1-9]\d{0,2}[.,]\d{3}"  # 1,234: a decimal mark or a thousands mark


def as_text(cells: pa.Array) -> pa.Array:
    """Trimmed text; null becomes empty."""
    if pa.types.is_nested(cells.type):
        return text_array(["" if cell is None else str(cell) for cell in cells.to_pylist()])
    return pc.utf8_trim_whitespace(pc.coalesce(cells.cast(pa.string()), text_array([""])[0]))


def is_blank(cells: pa.Array) -> Array:
    if not is_text(cells.type):
        return to_flags(pc.is_null(cells))
    return to_numpy(pc.binary_length(as_text(cells)), np.int32) == 0


def decimal_marks(columns: Mapping[int, pa.Array], usual: str) -> dict[int, str]:
    """Each number column's decimal mark, from a sample of cells. `usual` is what the separator suggests."""
    texts = {index: as_text(cells) for index, cells in columns.items() if is_text(cells.type)}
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
    if is_text(cells.type):
        cells = _parse_numbers(cells.cast(pa.string()), mark)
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


class Ids:
    """Numbers the ids of one column, block by block, in order of appearance."""

    def __init__(self, what: str, limit: int, guarded: bool = False) -> None:
        self._what, self._limit, self._guarded = what, limit, guarded
        self._codes: dict[str, int] = {}

    def encode(self, cells: pa.Array) -> Array:
        """(n,) int32, -1 where a cell is blank."""
        coded = (cells if is_text(cells.type) else as_text(cells)).dictionary_encode(null_encoding="encode")
        names = as_text(coded.dictionary)
        codes = [self.code(name) for name in (unguard(names) if self._guarded else names).to_pylist()]
        return np.array(codes, np.int32)[to_numpy(coded.indices, np.int32)]

    def code(self, name: str) -> int:
        name = normal_id(name)
        if len(name) > MAX_ID_LENGTH:
            raise FirstpathError(f"the id {name[:20]!r}... is longer than {MAX_ID_LENGTH} characters")
        code = self._codes.setdefault(name, len(self._codes)) if name else -1
        if code >= self._limit:
            raise FirstpathError(f"there are more than {self._limit:,} {self._what}")
        return code

    def used(self, codes: Array) -> tuple[Array, tuple[str, ...]]:
        """Renumber the codes without the ids that only skipped rows had."""
        present = np.zeros(len(self._codes) + 1, bool)  # the last stands for blank cells
        present[codes] = True
        names = tuple(name for name, keep in zip(self._codes, present, strict=False) if keep)
        renumbered = np.append(np.cumsum(present[:-1]) - 1, -1).astype(np.int32)
        return codes if len(names) == len(self._codes) else renumbered[codes], names


def cirs(cells: pa.Array) -> Array:
    """(n, taps) float32 from lists, or from text such as "[3, 5, 9]" or "3 5 9". Short rows end in NaN."""
    if not is_list(cells.type):
        text = pc.utf8_trim(as_text(cells), "[](){} ")
        if pc.match_substring(text, ",").true_count:
            decimal = pc.match_substring_regex(text, r"\d,\d+[ ;]+-?\d|\d[ ;]+-?\d+,\d")
            text = pc.if_else(decimal, pc.replace_substring(text, ",", "."), pc.replace_substring(text, ",", " "))
        for separator in ";|":
            text = pc.replace_substring(text, separator, " ")
        cells = pc.ascii_split_whitespace(text)
    lengths = to_numpy(pc.list_value_length(cells), np.int64, 0)
    if lengths.max(initial=0) > MAX_CIR_TAPS:
        raise FirstpathError(f"a CIR has {lengths.max():,} taps; the limit is {MAX_CIR_TAPS:,}")
    check_padding(len(cells), int(lengths.max(initial=0)), int(lengths.sum()))
    taps = np.full((len(cells), lengths.max(initial=0)), np.nan, np.float32)
    with np.errstate(over="ignore"):
        taps[np.arange(taps.shape[1]) < lengths[:, None]] = numbers(cells.flatten())
    return taps
