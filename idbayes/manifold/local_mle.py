"""The Levina-Bickel estimate of the dimension at each point, smoothed over its neighbors.

Under a locally constant density, the spacings j log(r_(j+1) / r_j) are independent and exponential
with rate d (Levina and Bickel 2004). Each point's estimate is shrunk towards the mean of its
neighbors' estimates, by the fraction of their difference that sampling variance explains.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

from idbayes.neighbors.table import NeighborTable

CANDIDATE_NEIGHBOR_COUNTS = (16, 24, 32, 48, 64)
UNBIASED_NEIGHBOR_COUNT = 10  # The estimate from this many neighbors is assumed to have no bias.
SMOOTHING_NEIGHBOR_COUNT = 16
# A point whose squared deviation exceeds this many variances is shrunk less than the others.
OUTLIER_VARIANCE_RATIO = 4
CHI_SQUARED_MEDIAN = 0.455  # With one degree of freedom.


@dataclass(frozen=True, eq=False)
class SmoothedMLE:
    """The local estimates of the training points, and the variances that set their shrinkage.

    Attributes
    ----------
    n_neighbors : int
    log_estimates : ndarray
        The unsmoothed estimate of log d at each training point.
    mean_squared_error : float
        Of one such estimate: its sampling variance plus its squared bias.
    sampling_variance : float
        The variance of an estimate's deviation from its neighbors' mean, if d were constant.
    observed_variance : float
        The variance of that deviation in the training data.
    """

    n_neighbors: int
    log_estimates: np.ndarray
    mean_squared_error: float
    sampling_variance: float
    observed_variance: float

    @classmethod
    def fit(cls, table: NeighborTable, n_neighbors: int | None) -> SmoothedMLE:
        """Fit to the training points' `table`. By default `n_neighbors` minimizes the error."""
        spacings = _compute_spacings(table.distances)
        if n_neighbors is None:
            counts = sorted({min(count, table.k) for count in CANDIDATE_NEIGHBOR_COUNTS})
        else:
            counts = [n_neighbors]
        errors = [_estimate_mean_squared_error(spacings, count) for count in counts]
        best_index = int(np.argmin(errors))
        spacings = spacings[:, : counts[best_index] - 1]

        log_estimates = _estimate_log_d(spacings)
        # The estimates from odd and even spacings differ only by sampling error, which is as
        # correlated between neighbors as that of the full estimates.
        sampling_errors = (
            _estimate_log_d(spacings[:, ::2]) - _estimate_log_d(spacings[:, 1::2])
        ) / 2
        return cls(
            n_neighbors=counts[best_index],
            log_estimates=log_estimates,
            mean_squared_error=errors[best_index],
            sampling_variance=_compute_deviation_variance(sampling_errors, table),
            observed_variance=_compute_deviation_variance(log_estimates, table),
        )

    def estimate_smoothed(self, table: NeighborTable) -> np.ndarray:
        """Return the smoothed estimate of log d for each query, given its neighbors in `table`."""
        neighbor_means = _average_over_neighbors(self.log_estimates, table)
        deviations = self.estimate_unsmoothed(table) - neighbor_means
        min_variance = max(self.observed_variance, self.sampling_variance, 1e-12)
        variances = np.maximum(min_variance, deviations**2 / OUTLIER_VARIANCE_RATIO)
        # The square root preserves the true variance between points (Louis 1984), and their ranks.
        return neighbor_means + np.sqrt(1 - self.sampling_variance / variances) * deviations

    def estimate_unsmoothed(self, table: NeighborTable) -> np.ndarray:
        """Return the estimate of log d from each query's own distances in `table`."""
        return _estimate_log_d(_compute_spacings(table.distances[:, : self.n_neighbors]))


def _compute_spacings(distances: np.ndarray) -> np.ndarray:
    return np.diff(np.log(distances)) * np.arange(1, distances.shape[1])


def _estimate_log_d(spacings: np.ndarray) -> np.ndarray:
    """Return the unbiased estimate of log d from each row of `spacings`."""
    return special.digamma(spacings.shape[1]) - np.log(spacings.sum(axis=1) + 1e-9)


def _average_over_neighbors(values: np.ndarray, table: NeighborTable) -> np.ndarray:
    return values[table.indices[:, :SMOOTHING_NEIGHBOR_COUNT]].mean(axis=1)


def _compute_deviation_variance(values: np.ndarray, table: NeighborTable) -> float:
    """Return the mean squared deviation of the training points' `values` from their neighbors'."""
    return float(np.mean((values - _average_over_neighbors(values, table)) ** 2))


def _estimate_mean_squared_error(spacings: np.ndarray, n_neighbors: int) -> float:
    """Return the variance of log d from `n_neighbors`, plus its typical squared bias.

    The bias is measured against the estimate from at most `UNBIASED_NEIGHBOR_COUNT` neighbors.
    """
    n_inner = min(UNBIASED_NEIGHBOR_COUNT, n_neighbors // 2 + 1)
    variance, inner_variance = special.polygamma(1, [n_neighbors - 1, n_inner - 1])
    inner_estimates = _estimate_log_d(spacings[:, : n_inner - 1])
    differences = _estimate_log_d(spacings[:, : n_neighbors - 1]) - inner_estimates
    squared_bias = np.median(differences**2) / CHI_SQUARED_MEDIAN - (inner_variance - variance)
    return float(variance + max(squared_bias, np.mean(differences) ** 2))
