"""The calibration weight of counts in balls: w = model variance / true variance of the score.

The score is a sum over centers of s_i = k_inner - p k_outer, and s_i is a sum over the points j in
the outer ball of h_ij = [j is in the inner ball] - p. The model variance is sum h_ij^2. It omits
two terms of Hoeffding's decomposition:

- h_ij h_ji, since a pair of centers is counted from both ends. If all points share one radius,
  the two are equal, which doubles the variance exactly.
- The variance of E[s_i | x_i], which is zero where the density is uniform. It appears as
  overdispersion of the counts, and enters four times if every point is a center.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from idbayes.core.dispersion import apply_soft_threshold, compute_overlap_variance

# The relative step in log tau of the central difference in `compute_tau_selection_factor`.
LOG_TAU_STEP = 0.15


def binomial_weight(
    k_inner: ArrayLike, k_outer: ArrayLike, *, n: int | None = None, mutual: float | None = None
) -> float:
    """Return the power w to which a binomial likelihood of counts in balls should be raised.

    Parameters
    ----------
    k_inner, k_outer : array_like
        The number of other points in the inner and the outer ball of each center.
    n : int, optional
        The number of points, if only some of them are centers.
    mutual : float, optional
        The correlation between a pair's two trials, sum h_ij h_ji / sum h_ij^2. The default is
        exact if all centers share their radii, and slightly conservative at a fixed k.

    Returns
    -------
    float
        The weight, for `weight_likelihood`.

    Examples
    --------
    >>> import idbayes as idb
    >>> idb.binomial_weight([1, 2, 1, 2], [6, 8, 4, 6])  # Each pair is counted twice.
    0.5
    """
    k_inner = np.asarray(k_inner, dtype=float)
    k_outer = np.asarray(k_outer, dtype=float)
    if not 0 < k_inner.sum() < k_outer.sum():
        raise ValueError(
            "The inner balls must hold some, but not all, of the outer balls' points; got a sum of "
            f"{k_inner.sum():g} for k_inner and {k_outer.sum():g} for k_outer."
        )
    inflation = compute_variance_inflation(
        compute_scores(k_inner, k_outer),
        model_variance=compute_model_variance(k_inner, k_outer),
        k_outer=k_outer,
        n_points=len(k_outer) if n is None else n,
        pair_correlation=mutual,
    )
    return 1 / inflation


def compute_variance_inflation(
    scores: np.ndarray,
    *,
    model_variance: float,
    k_outer: np.ndarray,
    n_points: int,
    pair_correlation: float | None = None,
) -> float:
    """Return the true variance of the total score, divided by `model_variance`.

    Parameters
    ----------
    scores, k_outer : ndarray
        Each center's score and outer count.
    model_variance : float
        The variance of the total score if the trials were independent.
    n_points : int
        The number of points, including those that are not centers.
    pair_correlation : float, optional
        The correlation between a pair's two trials. By default, the probability that another
        point is also a center.
    """
    center_probability = (len(k_outer) - 1) / max(n_points - 1, 1)
    pair_term = center_probability if pair_correlation is None else max(pair_correlation, 0)

    overdispersion = scores @ scores / model_variance - 1
    # The sampling variance of the overdispersion is large if the centers or the pairs are few.
    center_variance = 2 * np.sum(k_outer**2.0) / k_outer.sum() ** 2.0
    pair_variance = 2 / model_variance
    overlap_variance = compute_overlap_variance(k_outer.mean(), n_points)
    standard_error = np.sqrt(center_variance + pair_variance + overlap_variance)
    excess = apply_soft_threshold(overdispersion, standard_error)
    return float(1 + pair_term + (1 + 3 * center_probability) * excess)


def compute_tau_selection_factor(
    count_inner: Callable[[float], np.ndarray], k_outer: np.ndarray, tau: float
) -> float:
    """Return the factor on the weight that accounts for having fitted `tau` to the data.

    `tau` is chosen so that the inner balls hold a fixed fraction of the points. If few points lie
    near the inner radius, as between two clusters, a small change in the counts then moves d
    further than the model predicts. The factor is the squared ratio of the observed to the
    predicted growth of the inner count, and is 1 unless that ratio is significantly below 1.

    Parameters
    ----------
    count_inner : callable
        Maps a value of tau to each center's inner count.
    k_outer : ndarray
        Each center's outer count.
    tau : float
        The fitted ratio of radii.
    """
    total_below = count_inner(tau ** (1 + LOG_TAU_STEP)).sum()
    total_at_tau = count_inner(tau).sum()
    total_above = count_inner(tau ** (1 - LOG_TAU_STEP)).sum()
    if not 0 < total_below <= total_at_tau < k_outer.sum():
        return 1.0
    observed_growth = np.log((total_above + 1) / total_below)
    predicted_growth = 2 * LOG_TAU_STEP * np.log(k_outer.sum() / total_at_tau)
    log_deficit = -np.log(observed_growth / predicted_growth)
    standard_error = np.sqrt(2 / (total_above + 1 - total_below))
    return float(np.exp(-2 * apply_soft_threshold(log_deficit, standard_error)))


def compute_scores(k_inner: np.ndarray, k_outer: np.ndarray) -> np.ndarray:
    """Return each center's inner count minus its expectation at the estimate."""
    return k_inner - k_outer * (k_inner.sum(axis=0) / k_outer.sum(axis=0))


def compute_model_variance(k_inner: np.ndarray, k_outer: np.ndarray) -> float:
    """Return the binomial variance of the total inner count, at the estimate."""
    return k_inner.sum() * (1 - k_inner.sum() / k_outer.sum())
