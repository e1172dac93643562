"""The rows of a long ranges table with all their columns, for writing them out again."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from firstpath.core.types import Array
from firstpath.formats import cells
from firstpath.formats.arrays import is_text, list_array, to_arrow
from firstpath.formats.columns import naming, number_marks, open_source
from firstpath.formats.formulas import unguard
from firstpath.formats.headers import RANGE_ROLES, find_columns
from firstpath.formats.read import is_long_header
from firstpath.formats.sources import Skips


def source_rows(source: object, typed: bool) -> Iterator[tuple[pa.Table, Array]]:
    """Yield blocks of rows, and which rows are not empty. With `typed`, known number columns are not left as text."""
    with naming(source, "ranges"):
        table = open_source(source, is_long_header)
        assert table is not None
        roles = find_columns(table.names, RANGE_ROLES)
        wanted = [index for index, name in enumerate(table.names) if name]
        marks: dict[int, str] = {}
        for block in table.blocks(wanted, Skips()):
            if not marks and len(block.lines):
                marks = number_marks(table, block, roles)
                time = roles["time"].index if "time" in roles else -1
                if time in marks and np.isnan(cells.numbers(block.columns[time], marks[time])).mean() > 0.5:
                    del marks[time]  # dates stay as they are
            filled = ~np.logical_and.reduce([cells.is_blank(column) for column in block.columns.values()])
            columns = []
            for index, column in block.columns.items():
                if is_text(column.type) and index in marks and (typed or marks[index] == ","):
                    column = to_arrow(cells.numbers(column, marks[index]))
                elif is_text(column.type) and typed and "cir" in roles and index == roles["cir"].index:
                    column = list_array(cells.cirs(column))
                elif table.separator:
                    column = unguard(column)
                columns.append(column)
            yield pa.Table.from_arrays(columns, names=[table.names[index] for index in wanted]), filled
