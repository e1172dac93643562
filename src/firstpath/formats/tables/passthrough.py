"""The rows of a long ranges table with all their columns, for writing them out again."""

import numpy as np
import pyarrow as pa

from firstpath.core.types import Array
from firstpath.formats.arrays import is_text, list_array, to_arrow
from firstpath.formats.formulas import unguard
from firstpath.formats.tables import cells
from firstpath.formats.tables.names import RANGES, find_columns
from firstpath.formats.tables.parse import number_marks
from firstpath.formats.tables.table import TEXT, Table


def all_rows(table: Table, typed: bool) -> tuple[pa.Table, Array]:
    """The rows, and which of them are not empty. With `typed`, known number columns are not left as text."""
    roles = find_columns(table.names, RANGES)
    loaded = table.load({place: TEXT for place, name in enumerate(table.names) if name})
    marks, columns = number_marks(table, loaded, roles), []
    for place, column in loaded.columns.items():
        if is_text(column.type) and place in marks and (typed or marks[place] == ","):
            numbers = cells.numbers(column, marks[place])
            dates = "time" in roles and place == roles["time"].place and np.isnan(numbers).mean() > 0.5
            column = column if dates else to_arrow(numbers)
        elif is_text(column.type) and typed and "cir" in roles and place == roles["cir"].place:
            column = list_array(cells.cirs(column))
        elif table.separator:
            column = unguard(column)
        columns.append(column)
    simple = [column for column in loaded.columns.values() if not pa.types.is_nested(column.type)]
    filled = ~np.logical_and.reduce([cells.is_blank(column) for column in simple])
    return pa.Table.from_arrays(columns, names=[table.names[place] for place in loaded.columns]), filled
