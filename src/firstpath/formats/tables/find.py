"""Finding the table in a source, and saying what would mend one that cannot be used."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import pyarrow as pa

from firstpath.core.errors import FirstpathError
from firstpath.core.text import listing, printable
from firstpath.formats.options import Naming
from firstpath.formats.pattern import LinePattern
from firstpath.formats.tables import split
from firstpath.formats.tables.documents import DOCUMENTS, as_columns, load_document
from firstpath.formats.tables.names import RANGES, SOME, WHOLE, Kind, find_columns, meaning, place_of, renamed, role_of
from firstpath.formats.tables.table import TEXT, Table, memory_table, parquet_table

Rank = Callable[[tuple[str, ...]], int]
_TUM = ("time_s", "x", "y", "z", "qx", "qy", "qz", "qw")


@contextmanager
def about(source: object, kind: Kind) -> Iterator[None]:
    """Start each message with the file's name, or with the table's for data in memory."""
    name = kind.name if not isinstance(source, str | PathLike) else "standard input" if str(source) == "-" else source
    try:
        yield
    except FirstpathError as error:
        error.args = (f"{name}: {error}",)
        raise
    except (pa.ArrowException, OSError, UnicodeError) as error:
        if isinstance(error, MemoryError):
            raise
        cause = getattr(error, "strerror", None) or f"damaged or not a table ({str(error).splitlines()[0][:120]})"
        raise FirstpathError(f"{name}: {cause}") from error


def rank_as(kind: Kind, names: tuple[str, ...]) -> int:
    roles = find_columns(names, kind).keys()
    return WHOLE if roles >= set(kind.needed) and len(roles) > 1 else SOME * bool(roles)


def find_table(source: Any, pages: Mapping[str, bytes] | None, kind: Kind, naming: Naming, rank: Rank) -> Table:
    """The table that ranks best, under the user's names. `pages` is a file's decoded content."""
    if pages is None:
        tables = {"": memory_table(as_columns(source, kind))}
    else:
        chosen = {name: data for name, data in pages.items() if name in naming.topics or not naming.topics}
        if not chosen:
            sheets = "this is neither a bag nor a workbook" if "" in pages else f"it has {listing(list(pages))}"
            raise FirstpathError(f"there is no sheet or topic {naming.topics[0]}: {sheets}")
        suffix = Path(str(source).lower().removesuffix(".gz")).suffix
        tables = {name: _split(data, suffix, kind, naming, rank) for name, data in chosen.items()}
    ranks = {name: rank(renamed(table.names, naming.columns)) for name, table in tables.items()}
    best = [name for name in tables if ranks[name] == max(ranks.values())]
    if len(best) > 1 and ranks[best[0]] > SOME:
        raise FirstpathError(f"the sheets {listing(best)} all fit: choose with {option('sheet', kind)}{best[0]}")
    table = tables[best[0]]
    for ours, theirs in naming.columns if table.names else ():
        if theirs and place_of(theirs, table.names) is None:
            raise refusal(table, kind, f"--columns names {theirs}, but there is no such column")
        if not role_of(ours) and (
            kind is not RANGES or "range" in find_columns(renamed(table.names, naming.columns), kind)
        ):
            raise refusal(table, kind, f"--columns takes OURS=THEIRS, and ours are {listing(list(kind.roles), 30)}")
    return replace(table, names=renamed(table.names, naming.columns), one_tag=("tag", "") in naming.columns)


def _split(data: bytes, suffix: str, kind: Kind, naming: Naming, rank: Rank) -> Table:
    if data.startswith(b"PAR1"):
        return parquet_table(data)
    if naming.pattern:
        return split.pattern_table(data, LinePattern(naming.pattern))
    if (table := split.json_lines_table(data)) and re.search(rb"\}\W*[\r\n]\s*\S", data):  # one object is a document
        return table
    # Loggers also give the name .json to whatever a board prints.
    if suffix in DOCUMENTS[kind is RANGES :] or re.match(rb'\s*(\{\s*"|\[\s*[{\["])', data):
        return memory_table(as_columns(load_document(data, suffix if suffix in DOCUMENTS else ".json"), kind))
    table = split.delimited_table(data, naming.header, lambda names: rank(renamed(names, naming.columns)))
    if "qw" in kind.roles and not table.names and table.separator == " " and len(table.head[-1]) == len(_TUM):
        return split.delimited_table(data, _TUM, rank)
    return table


def option(name: str, kind: Kind) -> str:
    """An option as it is written for this kind of table, up to its value."""
    return f"--{name} " + f"{kind.name}:" * (kind.name != RANGES.name)


def refusal(table: Table, kind: Kind, message: str) -> FirstpathError:
    """An error whose notes are the table's first rows as they were understood."""
    head = table.head
    if not head and table.names:
        columns = table.load(dict.fromkeys(range(len(table.names)), TEXT)).columns.values()
        head = list(zip(*(map(str, column[:3].to_pylist()) for column in columns), strict=True))
    names = [
        f"{name} ({found[0]})" if (found := meaning(name, kind)) and found[0] != name else name for name in table.names
    ]
    error = FirstpathError(message)
    for row in [names, *head][not names : 4]:
        error.add_note(printable(f"  | {' | '.join(cell[:40] for cell in row[:40])}"[:160]))
    return error


def why_unfit(table: Table, kind: Kind, needed: Sequence[str], naming: Naming) -> FirstpathError:
    """The refusal of a table that lacks some of the `needed` columns."""
    missing = [role for role in needed if role not in find_columns(table.names, kind)]
    row = table.head[-1] if table.head else ()
    if table.names:
        spare = [name for name in table.names if name and not meaning(name, kind)]
        mends = ",".join(f"{role}={_likely(role, spare)}" for role in missing)
        message = f"there is no column {' or '.join(missing)}: name yours with {option('columns', kind)}{mends}"
        message += ", or give --anchors if each anchor has a column" * (len(missing) > 1 and kind is RANGES)
    elif not row:
        message = "the file is empty"
    elif naming.header:
        message = f"--header names {len(naming.header)} columns, but no line has that many values"
    elif any("\0" in cell or "\\x" in cell for line in table.head for cell in line):
        message = "this is neither text nor a known device's frames; text in UTF-16 needs its byte-order mark"
    elif all(re.fullmatch(r"(?i)(0x)?[0-9a-f]{2}", word) for word in " ".join(row).split()) and len(row) > 8:
        message = "this looks like a hex dump: save the board's own bytes"
    elif len(row) > 1 and any(map(split.NUMBER_CELL.fullmatch, row)):
        examples = [form for form in kind.arrays if form.count(",") == len(row) - 1] or [",".join(needed)]
        wide = ", or by the anchors' ids if each has a column" * (kind is RANGES)
        message = (
            f"the header is missing: name the {len(row)} columns, as in {option('header', kind)}{examples[0]}{wide}"
        )
    else:
        fields = " ".join(f"{{{role}}}" for role in needed)
        known = " nor a known device's log (see --format)" if kind is RANGES else " nor JSON, YAML or TOML"
        message = f"this is neither a table{known}: describe its lines, as in {option('pattern', kind)}'{fields}'"
    return refusal(table, kind, message)


def _likely(role: str, names: Sequence[str]) -> str:
    stems = {"range": "rang|dis|^[rd]($|_)", "anchor": "anc|id|mac|node|addr", "time": "tim|stamp"}
    return next((name for name in names if re.search(stems.get(role, role), name, re.IGNORECASE)), "NAME")
