"""How far a survey's anchors may be from where it puts them."""

import numpy as np

from firstpath.calibrate import shapes
from firstpath.calibrate.bias import SLOPE
from firstpath.calibrate.layouts import Problem
from firstpath.calibrate.positions import Fit
from firstpath.core.types import Array


def deviations_of(problem: Problem, fit: Fit, noise: float, linked: Array) -> Array:
    """(anchors, 3) m, with the effect of an elevation bias that is nil, or twice the usual."""
    level = fit.parameters.copy()
    level[-1, SLOPE] = 0.0
    change = (problem.adjust(fit.spots, level, noise).parameters - level).ravel()
    covariance = problem.covariance(fit, noise)
    covariance += np.outer(change, change)
    index, fixed = np.arange(len(linked))[:, None] * 4, problem.evidence.fixed
    across = (index + np.arange(2)).ravel()
    flat = shapes.shape_deviations(fit.parameters[:-1, :2], covariance[np.ix_(across, across)], fixed, linked)
    # Antenna patterns and walls mimic a shift that no residual shows; it is taken to be as large as what they do show.
    unseen = max(noise, float(np.mean(np.minimum(fit.errors(), 1.0))) if len(fit.spots) else 0.0)
    deviations = np.hypot(np.column_stack([flat, np.sqrt(covariance[index + 2, index + 2])]), unseen)
    return deviations * (problem.prior(fit.parameters)[1][:-1, :3] > 0)
