"""Overdispersion: the variance of the points' scores in excess of what the model predicts."""

from typing import Any

import numpy as np

# An excess of variance below this many standard errors is treated as sampling error.
SOFT_THRESHOLD_STANDARD_ERRORS = 1.5


def apply_soft_threshold(excess: Any, standard_error: Any) -> Any:
    """Shrink `excess` to zero below 1.5 times `standard_error`, and very little far above it.

    This is the non-negative garrote. Both arguments are floats or arrays, and broadcast.
    """
    threshold = SOFT_THRESHOLD_STANDARD_ERRORS * standard_error
    return np.maximum(excess - threshold**2 / np.maximum(excess, threshold), 0.0)


def compute_overlap_variance(k: float, n_points: Any) -> Any:
    """Return what the overlap of balls of `k` points adds to the variance of a mean squared score.

    On a line, which is the worst case, the squared correlations of scores sum to about k / 5.
    """
    return 2 * k / (5 * n_points)
