"""Balls that end at a neighbor, and the largest neighbor order at which the density is constant."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import chdtri

from idbayes.neighbors.table import NeighborTable
from idbayes.preprocessing.neighbors import Neighbors, get_half_period
from idbayes.validation.resources import make_batches

# The smallest neighborhood that Di Noia et al. (2024) test.
MIN_K = 3
# Two computations of one distance differ by less than this relative rounding error.
DISTANCE_RTOL = 1e-9
# The batch sizes for passes over the neighbor table, in entries and in rows.
BATCH_ENTRY_COUNT = 2**18
BATCH_ROW_COUNT = 4096
# To pool k*, the points are divided by density into at most this many strata, of at least this
# size, and this many geometrically spaced values of k are tried.
MAX_STRATUM_COUNT = 10
MIN_STRATUM_SIZE = 200
POOLED_K_CANDIDATE_COUNT = 40
# A neighborhood is not halved below this size, since fewer neighbors reconstruct a point poorly.
MIN_HALVED_K = 20


@dataclass(frozen=True, eq=False)
class NeighborBalls:
    """Each point's ball out to its `k`-th neighbor, which sets the radius and is not counted."""

    neighbors: Neighbors
    k: np.ndarray

    @property
    def k_outer(self) -> np.ndarray:
        """The number of binomial trials in each ball."""
        return self.k - 1

    @cached_property
    def radius(self) -> np.ndarray:
        """Each point's distance to its `k`-th neighbor."""
        return self._table.distances[np.arange(len(self.k)), self.k - 1]

    def count_inner(self, tau: float) -> np.ndarray:
        """Return the number of neighbors within `tau` times each ball's radius."""
        return np.count_nonzero(self._table.distances < tau * self.radius[:, None], axis=1)

    def compute_pair_correlation(self, tau: float) -> float:
        """Return the correlation between the trials of a pair of points in each other's balls."""
        table = self._table
        p = self.count_inner(tau).sum() / self.k_outer.sum()
        pool_radii = np.zeros(self.neighbors.n_pool)  # A point that is not a center has no ball.
        pool_radii[self.neighbors.positions] = self.radius
        cross_product = 0.0
        sum_of_squares = 0.0
        for batch in make_batches(len(self.k), BATCH_ENTRY_COUNT / table.k):
            distances, indices = table.select_rows(batch)
            center_residuals = _compute_trial_residuals(distances, self.radius[batch, None], tau, p)
            neighbor_residuals = _compute_trial_residuals(distances, pool_radii[indices], tau, p)
            cross_product += np.vdot(center_residuals, neighbor_residuals)
            sum_of_squares += np.vdot(center_residuals, center_residuals)
        return float(cross_product / sum_of_squares)

    @property
    def _table(self) -> NeighborTable:
        return self.neighbors.table(self.k.max())


def _compute_trial_residuals(
    distances: np.ndarray, radius: np.ndarray, tau: float, p: float
) -> np.ndarray:
    """Return 1 - `p` inside the inner ball, -`p` in the rest of the outer ball, and 0 outside."""
    # The tolerance excludes the neighbor that sets the radius, from either end of the pair.
    is_trial = distances < radius * (1 - DISTANCE_RTOL)
    return (distances < tau * radius) - p * is_trial


def limit_k_to_half_period(neighbors: Neighbors, k: int) -> np.ndarray:
    """Return `k` for each point, reduced where the ball would wrap around a torus.

    The volume of a ball that wraps is not proportional to r^d.
    """
    half_period = get_half_period(neighbors)
    if np.isinf(half_period):
        return np.full(neighbors.n_points, k)
    counts = np.count_nonzero(neighbors.table(k).distances <= half_period, axis=1)
    return counts.clip(min=min(MIN_K, k))


def compute_critical_dimensions(table: NeighborTable, alpha: float) -> np.ndarray:
    """Return, for each point and k = 3, 4, ..., the d above which some test up to k rejects.

    The likelihood ratio test at k compares the volume V = r_k^d at a point with V' at its
    (k+1)-th neighbor. Its statistic, -2k log(4 V V' / (V + V')^2), equals
    4k log cosh(d log(r_k / r_k') / 2), and is chi-square with one degree of freedom. Solving for
    d at the level `alpha` serves all of ABIDE's iterations, and no volume can overflow.
    """
    k = np.arange(MIN_K, table.k)
    max_log_volume_ratio = 2 * np.arccosh(np.exp(chdtri(1, alpha) / (4 * k)))
    critical_dimensions = np.empty((len(table.distances), len(k)), dtype=np.float32)
    for start in range(0, len(critical_dimensions), BATCH_ROW_COUNT):
        batch = slice(start, start + BATCH_ROW_COUNT)
        center_radii = table.distances[batch, MIN_K - 1 : -1]
        neighbor_radii = table.distances[table.indices[batch, MIN_K:], k - 1]
        log_radius_ratio = np.abs(np.log(center_radii / neighbor_radii))
        with np.errstate(divide="ignore", over="ignore"):
            dimensions = max_log_volume_ratio / log_radius_ratio
            critical_dimensions[batch] = np.minimum.accumulate(dimensions, axis=1)
    return critical_dimensions


def select_k_star(critical_dimensions: np.ndarray, d: float) -> np.ndarray:
    """Return the first k at which each point's test rejects in dimension `d`, or the last k."""
    return MIN_K + np.count_nonzero(critical_dimensions[:, :-1] >= d, axis=1)


def pool_k_star(distances: np.ndarray, k_star: np.ndarray, *, use_mean: bool = False) -> np.ndarray:
    """Give each point the largest k that the median k* of the points of similar density reaches.

    A point's own k* depends on the spacing of its neighbors, which the counts also measure, so
    counting within it is biased. Here a point affects its k only through r_k and the distances
    beyond it. Given those, its k - 1 nearer neighbors are still uniform in the ball, so the count
    is binomial.

    Parameters
    ----------
    distances : ndarray of shape (n_points, n_neighbors)
        The neighbor distances. At each k, the points are stratified by r_k.
    k_star : ndarray of shape (n_points,)
        Each point's own k*.
    use_mean : bool
        Use a stratum's mean k* in place of its median.
    """
    stratum_count = np.clip(len(k_star) // MIN_STRATUM_SIZE, 1, MAX_STRATUM_COUNT)
    stratum_levels = np.arange(1, stratum_count) / stratum_count
    candidates = np.geomspace(MIN_K, k_star.max(), POOLED_K_CANDIDATE_COUNT).round().astype(int)
    pooled_k = np.full(len(k_star), MIN_K)
    for k in np.unique(candidates):
        radius = distances[:, k - 1]
        # The tolerance keeps radii that differ only by rounding error in one stratum.
        edges = np.quantile(radius, stratum_levels) * (1 + DISTANCE_RTOL)
        stratum = np.searchsorted(edges, radius)
        margins = k_star - (k - 0.5)
        if not use_mean:
            margins = np.sign(margins)
        stratum_reaches_k = np.bincount(stratum, margins) >= 0
        pooled_k[stratum_reaches_k[stratum]] = k
    return pooled_k


def trim_k_star(distances: np.ndarray, k_star: np.ndarray) -> np.ndarray:
    """Reduce each k* to the neighbors that reliably lie in the point's local neighborhood.

    The test rejects only after a ball has extended well into another part of the manifold, and
    for some points much later. That barely changes a count, but one such edge folds an embedding.
    So k* is limited to its pooled value, and large neighborhoods are halved.
    """
    # With the median, sparse regions would be poorly connected.
    pooled_k = pool_k_star(distances, k_star, use_mean=True)
    halved_k = np.maximum(pooled_k // 2, np.minimum(pooled_k, MIN_HALVED_K))
    return np.minimum(k_star, halved_k)
