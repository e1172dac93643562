"""Tables with several links in a row, as anchor1,range1,anchor2,range2, which is also how ROS exports a list."""

import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache

import numpy as np
import pyarrow as pa

from firstpath.formats.arrays import to_arrow
from firstpath.formats.tables.cells import as_text, joined
from firstpath.formats.tables.names import RANGES, find_columns, meaning
from firstpath.formats.tables.table import NUMBER, Cells, Table


@lru_cache(256)
def link_groups(names: tuple[str, ...]) -> dict[str, list[int]]:
    """Each column that every link has, by its name without the number, with its place for each link."""
    groups: dict[str, dict[str, int]] = defaultdict(dict)
    for place, name in enumerate(names):
        if (parts := re.fullmatch(r"(\D*)(\d+)(\D*)", name)) and meaning(parts[1] + parts[3], RANGES):
            groups[parts[2]][parts[1] + parts[3]] = place
    links = [group for group in groups.values() if find_columns(tuple(group), RANGES).keys() >= {"anchor", "range"}]
    shared = [name for name in links[0] if all(name in link for link in links)] if len(links) > 1 else []
    whole = find_columns(tuple(shared), RANGES).keys() >= {"anchor", "range"}
    return {name: [link[name] for link in links] for name in shared} if whole else {}


def stacked(table: Table) -> Table:
    """With a row for each link. An id that stands beside the links is their tag's."""
    groups = link_groups(table.names)
    count = len(next(iter(groups.values())))
    outer = {name: [place] * count for place, name in enumerate(table.names) if not re.search(r"\d", name)}
    roles, taken = find_columns(tuple(outer), RANGES), find_columns(tuple(groups), RANGES)
    names = list(outer)
    for role in roles.keys() & taken.keys():
        names[roles[role].place] = "tag" if role == "anchor" and "tag" not in roles else ""
    places = [*outer.values(), *groups.values()]

    def load(types: Mapping[int, pa.DataType]) -> Cells:
        loaded = table.load({place: kind for index, kind in types.items() for place in places[index]})
        rows, columns = len(next(iter(loaded.columns.values()))), {}
        order = to_arrow(np.arange(rows * count).reshape(count, rows).T.ravel())
        for index in types:
            parts = [loaded.columns[place] for place in places[index]]
            parts = parts if {part.type for part in parts} == {NUMBER} else list(map(as_text, parts))
            columns[index] = pa.concat_arrays(list(map(joined, parts))).take(order)
        return Cells(columns, np.repeat(loaded.lines[:rows], count), loaded.garbled)

    return replace(table, names=(*names, *groups), load=load, head=())
