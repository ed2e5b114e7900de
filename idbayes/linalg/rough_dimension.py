"""Inexpensive point estimates of the intrinsic dimension, as functions of neighbor distances.

They serve as initial values and in heuristics. They have no interval, and are never reported as
the result of an analysis.
"""

from typing import Any

import numpy as np
from scipy import special

# Lower bounds on the denominators, which keep the estimates finite if the distances are tied.
MIN_LOG_MEDIAN_RATIO = 1e-12
MIN_MEAN_LOG_RATIO_SUM = 1e-3


def estimate_rough_dimension(median_ratio: Any, n1: int, n2: int) -> Any:
    """Return the dimension d at which `median_ratio` is the median of r_n2 / r_n1.

    The estimate inverts (r_n2 / r_n1)^-d ~ Beta(n1, n2 - n1), and is robust to outliers.

    Parameters
    ----------
    median_ratio : float or ndarray
        The observed median of the ratios. An array gives one estimate for each element.
    n1, n2 : int
        The orders of the inner and the outer neighbor.
    """
    unit_log_median = -np.log(special.betaincinv(n1, n2 - n1, 0.5))
    return unit_log_median / np.maximum(np.log(median_ratio), MIN_LOG_MEDIAN_RATIO)


def estimate_levina_bickel_dimension(distances: np.ndarray) -> float:
    """Return the Levina-Bickel estimate, pooled over the points. With two columns it is TwoNN's.

    Parameters
    ----------
    distances : ndarray of shape (n_points, k)
        Each point's positive distances to its k nearest neighbors, in ascending order.
    """
    inner_distances = distances[:, :-1]
    log_ratio_sums = np.log(distances[:, -1:] / inner_distances).sum(axis=1)
    return float(inner_distances.shape[1] / max(log_ratio_sums.mean(), MIN_MEAN_LOG_RATIO_SUM))
