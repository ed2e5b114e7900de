"""Outlier rules: by distance from the center, and by residuals under a factor model."""

import math
from typing import Any

import numpy as np
from scipy import sparse, special

OUTLIER_FACTOR = 10  # An outlier row is this many times as distant as the 90th percentile.
MIN_CLUSTER_SIZE = 30  # This many distant rows, close to each other, are a cluster and are kept.
CENTER_SAMPLE_SIZE = 15  # The rows whose median is the center.

# The probability that Gaussian data has any entry, or any row, flagged under a factor model.
FAMILY_WISE_ALPHA = 0.001
MAX_OUTLIER_ROW_FRACTION = 0.1
# A row is an outlier if more than this fraction of its entries are, and more than
# MIN_OUTLIER_ENTRY_LIMIT of them.
MAX_OUTLIER_ENTRY_FRACTION = 0.25
MIN_OUTLIER_ENTRY_LIMIT = 2
HUBER_THRESHOLD = 3.0  # Residuals are winsorized at this many standard deviations.
# In noiseless data, a residual below this fraction of its column's scale is due to curvature.
MIN_OUTLIER_RESIDUAL = 0.01
MAX_ROW_VARIANCE_RATIO = 3  # An inlier row's noise variance, relative to the median row's.


def find_outlier_rows(values: Any) -> np.ndarray:
    """Return a boolean mask of the outlier rows of `values`, which is dense or sparse.

    A row is an outlier if its distance from the center exceeds `OUTLIER_FACTOR` (10) times the 90th
    percentile of those distances. A cluster of `MIN_CLUSTER_SIZE` (30) or more such rows is kept.
    """
    distances = compute_center_distances(values, compute_robust_center(values))
    max_distance = compute_outlier_distance(distances)
    is_outlier = (distances > max_distance) & (max_distance > 0)
    if is_outlier.sum() >= MIN_CLUSTER_SIZE:
        distant_rows = values[is_outlier]
        distances = compute_center_distances(distant_rows, compute_robust_center(distant_rows))
        is_in_cluster = distances <= max_distance
        # Duplicates of the cluster's center, at distance 0, do not count towards its size.
        if np.count_nonzero(distances[is_in_cluster]) >= MIN_CLUSTER_SIZE - 1:
            is_outlier[is_outlier] = ~is_in_cluster
    return is_outlier


def compute_robust_center(values: Any) -> np.ndarray | None:
    """Return the column medians of a few evenly spaced rows, or None if `values` is sparse."""
    if sparse.issparse(values):
        return None
    sorted_sample = np.sort(values[:: math.ceil(len(values) / CENTER_SAMPLE_SIZE)], axis=0)
    return sorted_sample[len(sorted_sample) // 2]


def compute_center_distances(values: Any, center: np.ndarray | None) -> np.ndarray:
    """Return each row's Euclidean distance from `center`, or from the origin if that is None."""
    offsets = values if center is None else values - center
    if sparse.issparse(offsets):
        return np.sqrt((offsets * offsets).sum(axis=1))
    with np.errstate(over="ignore"):  # An overflow gives an infinite distance, and so an outlier.
        return np.sqrt(np.einsum("ij,ij->i", offsets, offsets))


def compute_outlier_distance(distances: np.ndarray) -> float:
    """Return `OUTLIER_FACTOR` times the 90th percentile of `distances`."""
    index = len(distances) * 9 // 10 - 1
    return OUTLIER_FACTOR * np.partition(distances, index)[index]


def compute_z_threshold(n_entries: int) -> float:
    """Return the two-sided Bonferroni threshold for `n_entries` standard normal residuals."""
    return -special.ndtri(FAMILY_WISE_ALPHA / n_entries / 2)


def compute_outlier_entry_limit(n_columns: int) -> float:
    """Return the number of outlier entries above which a row of `n_columns` is an outlier."""
    return max(MAX_OUTLIER_ENTRY_FRACTION * n_columns, MIN_OUTLIER_ENTRY_LIMIT)


def winsorize_residuals(
    residuals: np.ndarray,
    *,
    is_testable: np.ndarray,
    residual_variances: np.ndarray,
    row_precisions: np.ndarray,
    noise_std: np.ndarray,
) -> np.ndarray:
    """Clip the `is_testable` entries of `residuals` at `HUBER_THRESHOLD` standard deviations.

    Otherwise entries just below the outlier threshold would inflate the noise and mask the
    outliers. `residuals` are in units of `noise_std`, and entry (i, j) has the variance
    ``residual_variances[j] / row_precisions[i]``.
    """
    bounds = np.outer(HUBER_THRESHOLD / np.sqrt(row_precisions), np.sqrt(residual_variances))
    np.maximum(bounds, MIN_OUTLIER_RESIDUAL / noise_std, out=bounds)
    np.copyto(bounds, np.inf, where=~is_testable)
    magnitudes = np.minimum(abs(residuals), bounds, out=bounds)
    return np.copysign(magnitudes, residuals, out=magnitudes)


def compute_z_scores(
    residuals: np.ndarray,
    *,
    excluded_indices: tuple[np.ndarray, ...],
    residual_variances: np.ndarray,
    row_precisions: np.ndarray,
    noise_std: np.ndarray,
) -> np.ndarray:
    """Return the absolute z-scores of `residuals`. The arguments are as in `winsorize_residuals`.

    `excluded_indices` has the rows and columns of the entries that were not used to fit their row's
    scores. Their residuals have the variance ``1 / residual_variances``.
    """
    excluded_rows, excluded_columns = excluded_indices
    z_scores = abs(residuals)
    z_scores *= z_scores > MIN_OUTLIER_RESIDUAL / noise_std
    z_scores *= np.outer(np.sqrt(row_precisions), residual_variances**-0.5)
    z_scores[excluded_rows, excluded_columns] *= residual_variances[excluded_columns]
    return z_scores


def update_outlier_entries(
    z_scores: np.ndarray, is_outlier: np.ndarray, z_threshold: float
) -> np.ndarray:
    """Return the next iteration's mask of cellwise outliers, given the current `is_outlier`.

    An outlier biases all the residuals of its row. So an entry is added only if its z-score is over
    half the largest among the row's unflagged entries.
    """
    row_maxima = z_scores.max(axis=1, where=~is_outlier, initial=0, keepdims=True)
    return (z_scores > z_threshold) & (is_outlier | (z_scores > row_maxima / 2))


def find_inlier_rows(
    z_scores: np.ndarray,
    *,
    is_outlier_entry: np.ndarray,
    scores: np.ndarray,
    factor_variances: np.ndarray,
    row_precisions: np.ndarray,
) -> np.ndarray:
    """Return a boolean mask of the rows that a factor model keeps.

    A row is an outlier if over a quarter of its entries are, if it is far noisier than the median
    row, or if it alone determines a factor. At most `MAX_OUTLIER_ROW_FRACTION` of the rows are.

    Parameters
    ----------
    z_scores : ndarray of shape (n_rows, n_columns)
        From `compute_z_scores`, with 0 for the entries that `is_outlier_entry` marks.
    scores : ndarray of shape (n_rows, n_factors)
    factor_variances : ndarray of shape (n_factors,)
        The principal variances, in units of the noise.
    row_precisions : ndarray of shape (n_rows,)
    """
    n_rows, n_columns = z_scores.shape
    row_alpha = FAMILY_WISE_ALPHA / n_rows

    # Each of the three ratios exceeds 1 for an outlier.
    entry_ratios = is_outlier_entry.sum(axis=1) / compute_outlier_entry_limit(n_columns)

    sums_of_squares = np.vecdot(z_scores, z_scores) / row_precisions
    typical_sum = max(np.median(sums_of_squares), n_columns / 2)
    chi_squared = special.chdtri(n_columns, row_alpha)
    max_sum = MAX_ROW_VARIANCE_RATIO * typical_sum * chi_squared / n_columns
    noise_ratios = sums_of_squares / max_sum

    squared_scores = scores**2 * factor_variances / (factor_variances - 1).clip(0.1)
    score_alpha = row_alpha / max(len(factor_variances), 1)
    max_squared_score = max(special.chdtri(1, score_alpha), n_rows / 6)
    leverage_ratios = squared_scores.max(axis=1, initial=0) / max_squared_score

    ratios = np.maximum.reduce([entry_ratios, noise_ratios, leverage_ratios])
    return ratios <= max(1, np.quantile(ratios, 1 - MAX_OUTLIER_ROW_FRACTION))
