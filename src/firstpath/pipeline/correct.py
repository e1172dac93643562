"""Each range's predicted error, without locating anything."""

from typing import Any

import numpy as np

from firstpath.core.errors import FirstpathError
from firstpath.core.types import Array, Progress, Recording, no_progress
from firstpath.formats.read import read_ranges
from firstpath.models.guide import predict
from firstpath.models.load import ModelChoice, choose_model
from firstpath.models.protocols import RangeModel
from firstpath.pipeline.locate import BLOCK_ROWS, cut_between_rounds
from firstpath.pipeline.rounds import screen


def correct(ranges: Any, model: ModelChoice = None, progress: Progress = no_progress) -> dict[str, Array]:
    """`predicted_error` (the median; subtract it from the range) and `error_sd`, in metres, in the input's order.

    Failed and repeated ranges get NaN.
    """
    chosen = choose_model(model)
    if not isinstance(chosen, RangeModel):
        raise FirstpathError("this model gives positions, not range errors: use it with `locate`")
    ranges, rows, _ = screen((ranges if isinstance(ranges, Recording) else read_ranges(ranges)).ranges, None)
    rows = np.arange(len(ranges)) if rows is None else rows
    error, deviation = np.full((2, len(ranges)), np.nan)
    run, time, start = chosen.start(None), ranges.time[rows], 0
    while start < len(rows):
        end = cut_between_rounds(time, start + BLOCK_ROWS // 4)
        errors = predict(run, ranges.take(rows[start:end]))
        error[rows[start:end]], deviation[rows[start:end]] = errors.median(), errors.deviation()
        progress(end / len(rows))
        start = end
    return {"predicted_error": error.round(5), "error_sd": deviation.round(5)}
