"""Steady indices for the ids of a stream, whose every block numbers its own."""

import numpy as np

from firstpath.core.types import Array


class Roster:
    """An id keeps its index until it is forgotten. New ids take forgotten ones' places first."""

    def __init__(self, everyone: bool = False) -> None:
        """Without `everyone`, a block's id is enrolled only once it has a row."""
        self._everyone = everyone
        self.ids: tuple[str, ...] = ()  # by index; a forgotten id stays until its place is taken
        self.index: dict[str, int] = {}
        self.added: list[int] = []  # indices given out since the owner last emptied this
        self._free: list[int] = []
        self._block_ids: tuple[str, ...] | None = None
        self._lookup, self._complete = np.empty(0, np.int32), False

    def codes(self, column: Array, ids: tuple[str, ...]) -> Array:
        """A block's (n,) indices into its `ids`, as indices into ours."""
        if ids is not self._block_ids and ids != self._block_ids:
            found = [self.index.get(name, -1) for name in ids]
            self._block_ids, self._lookup, self._complete = ids, np.array(found, np.int32), -1 not in found
        codes = self._lookup.take(column)
        if self._complete or (not self._everyone and codes.min(initial=0) >= 0):
            return codes
        names = list(self.ids)
        for code in (np.flatnonzero(self._lookup < 0) if self._everyone else np.unique(column[codes < 0])).tolist():
            if not self._free:
                self._free.append(len(names))
                names.append("")
            self._lookup[code] = self.index[ids[code]] = index = self._free.pop()
            names[index] = ids[code]
            self.added.append(index)
        self.ids, self._complete = tuple(names), bool(self._lookup.min() >= 0)
        return self._lookup.take(column)

    def forget(self, ids: list[str]) -> list[int]:
        """Returns the indices that this frees."""
        freed = [self.index.pop(name) for name in ids if name in self.index]
        if freed:
            self._free += freed
            self._block_ids = None
        return freed


def with_room(state: Array, rows: int, fill: object = 0) -> Array:
    """An array of at least `rows` rows that begins with `state`. It doubles, so that growing one by one is cheap."""
    if rows <= len(state):
        return state
    added = np.full((max(rows - len(state), len(state)), *state.shape[1:]), fill, state.dtype)
    return np.concatenate([state, added])
