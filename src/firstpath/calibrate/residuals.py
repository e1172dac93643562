"""What the fixes' own residuals say of each anchor. A difference blames two, so the pairs are compared."""

import numpy as np

from firstpath.calibrate.suspects import GOOD_FIT, stands_out
from firstpath.core.tracks import group_rows
from firstpath.core.types import Array

LEAST_ROWS = 5  # of a link or a pair


def rejected_shares(rows: Array, anchors: int) -> Array:
    """(anchors,) shares of sampled rows that were rejected, put down to the fewest anchors that account for them.

    The anchor with most rejected rows keeps them, and the others are judged without its pairs. NaN with too few rows.
    """
    rows, shares = rows[np.isfinite(rows["residual"])], np.full(anchors, np.nan)
    ends = np.column_stack([rows["anchor"], np.where(rows["reference"] < 0, anchors, rows["reference"])])
    while True:
        counts, refused = (
            np.bincount(ends.ravel(), np.repeat(w, 2), anchors + 1)[:-1] for w in (ends[:, 0] >= 0, rows["rejected"])
        )
        found = np.where(counts >= LEAST_ROWS, refused / np.maximum(counts, 1), np.nan)
        if (ends[:, 1] == anchors).all() or not np.nansum(found):
            return np.fmax(shares, found)
        worst = np.nanargmax(found * refused)
        others = (ends != worst).all(axis=1)
        shares[worst], rows, ends = found[worst], rows[others], ends[others]


def steady_offsets(rows: Array, anchors: int) -> dict[int, float]:
    """The few anchors whose sampled residuals stand out from the median anchor's, and by how many metres.

    The offsets b minimise sum((b_anchor - b_reference - the link's median residual)^2). A range's reference has b = 0.
    """
    rows = rows[np.isfinite(rows["residual"])]
    keys = rows["anchor"].astype(np.int64) * (anchors + 1) + rows["reference"] + 1
    links = [rows[own] for _, own in group_rows(keys) if len(own) >= LEAST_ROWS]
    if not links:
        return {}
    ends = np.array([(link["anchor"][0], link["reference"][0]) for link in links])
    medians = np.array([np.median(link["residual"]) for link in links])
    scatters = np.array(
        [np.median(np.abs(link["residual"] - middle)) for link, middle in zip(links, medians, strict=True)]
    )
    heard = np.unique(ends[ends >= 0])
    design = (ends[:, :1] == heard) * 1.0 - (ends[:, 1:] == heard)
    offsets = np.linalg.lstsq(design, medians)[0]
    offsets -= np.median(offsets)
    far = stands_out(offsets, scatters @ np.abs(design) / np.abs(design).sum(axis=0))
    if far.sum() > len(heard) / 4 or np.median(np.abs(offsets)) > GOOD_FIT:
        return {}  # then it is the fixes that are wrong
    return dict(zip(heard[far].tolist(), offsets[far].tolist(), strict=True))
