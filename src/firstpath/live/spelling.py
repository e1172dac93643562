"""Spelling a stream's hex ids as the site does."""

from collections.abc import Sequence

from firstpath.core.limits import MAX_ANCHORS
from firstpath.core.text import match_ids


class Speller:
    """Judges by all the ids heard so far, as a log's reader does, since one batch may hold too few."""

    def __init__(self) -> None:
        self._known: Sequence[str] = ()
        self._spelt: dict[str, str] = {}

    def __call__(self, ids: Sequence[str], known: Sequence[str]) -> tuple[str, ...]:
        if known is not self._known or len(self._spelt) > 2 * MAX_ANCHORS:
            self._known, self._spelt = known, {}
        if not self._spelt.keys() >= set(ids):
            heard = list({*self._spelt, *ids})
            self._spelt = dict(zip(heard, match_ids(heard, known), strict=True))
        return tuple(map(self._spelt.__getitem__, ids))
