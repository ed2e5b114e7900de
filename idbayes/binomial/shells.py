"""Counts in nested shells: one likelihood over all neighbor orders, in which d varies with radius.

Of a point's neighbors within a radius r, a fraction (r' / r)^d lies within the next smaller radius
r', where d is the dimension in the shell between them. Given the outer counts, the shells are
independent. This is the distribution of the ratios r_(j+1) / r_j, binned by radius.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from idbayes.binomial import density
from idbayes.binomial.balls import DISTANCE_RTOL
from idbayes.binomial.calibration import compute_variance_inflation
from idbayes.preprocessing.neighbors import Neighbors, get_half_period
from idbayes.preprocessing.rounding import check_distance_ties

# By default, the largest neighbor order of a curve is at most this fraction of the points.
MAX_CURVE_ORDER_FRACTION = 1 / 8
# The mean neighbor count grows by this factor from shell to shell. Thinner shells would add 1%
# more information.
SHELL_GROWTH_FACTOR = np.sqrt(2)
# The mean neighbor count at the innermost edge. Closer pairs are few, and often near-duplicates.
INNERMOST_NEIGHBOR_COUNT = 0.25
# At the outermost edge, this fraction of the points has all its neighbors in the table.
COMPLETE_BALL_FRACTION = 0.75
MIN_SHELL_COUNT = 4


@dataclass(frozen=True, eq=False)
class ShellCounts:
    """Each point's counts at the inner and the outer edge of each shell.

    Attributes
    ----------
    edges : ndarray of shape (n_shells + 1,)
        The radii that bound the shells, in ascending order.
    k_inner, k_outer : ndarray of shape (n_points, n_shells)
        The counts. Both are 0 where the outer ball holds more neighbors than were searched for.
    """

    edges: np.ndarray
    k_inner: np.ndarray
    k_outer: np.ndarray

    @classmethod
    def from_neighbors(cls, neighbors: Neighbors, max_order: int) -> ShellCounts:
        """Choose the edges, and count each point's first `max_order` neighbors within them."""
        distances = neighbors.table(max_order).distances
        check_distance_ties(distances)
        edges = _select_shell_edges(distances, get_half_period(neighbors))
        if len(edges) - 1 < MIN_SHELL_COUNT:
            raise ValueError(
                f"The neighbors span too few radii for a curve: max_order={max_order} gives "
                f"{len(edges) - 1} shells, but at least {MIN_SHELL_COUNT} are required. Use more "
                "points, or TwoNN."
            )
        counts = np.column_stack([np.count_nonzero(distances <= edge, axis=1) for edge in edges])
        is_complete = distances[:, -1:] > edges[1:]
        return cls(
            edges=edges, k_inner=counts[:, :-1] * is_complete, k_outer=counts[:, 1:] * is_complete
        )

    @property
    def radius(self) -> np.ndarray:
        """The geometric midpoint of each shell."""
        return np.sqrt(self.edges[:-1]) * np.sqrt(self.edges[1:])

    @property
    def neighbor_count(self) -> np.ndarray:
        """The approximate mean number of neighbors within each shell's outer edge."""
        return INNERMOST_NEIGHBOR_COUNT * SHELL_GROWTH_FACTOR ** np.arange(1, len(self.edges))

    @property
    def log_tau(self) -> np.ndarray:
        """The log of each shell's inner radius over its outer radius."""
        return np.log(self.edges[:-1] / self.edges[1:])

    @property
    def estimates(self) -> np.ndarray:
        """The dimension that each shell gives on its own."""
        return np.log(self._inner_fractions) / self.log_tau

    @property
    def constants(self) -> dict[str, Any]:
        """The values, besides the observations, that summaries of the fit need."""
        return {
            "k_outer": (("point", "shell"), self.k_outer.copy()),
            "radius": (("shell",), self.edges[1:]),
            "inner_radius": (("shell",), self.edges[:-1]),
        }

    def compute_weights(self, n_pool: int) -> np.ndarray:
        """Return each shell's calibration weight, if the neighbors are among `n_pool` points.

        Each weight is first computed as for counts in balls of one radius. An atypical point
        deviates in many shells at once, so the weights are then scaled to match the variance of
        the total score.
        """
        _, outer_totals = self._totals
        p = self._inner_fractions
        scores = self.k_inner - p * self.k_outer
        model_variances = outer_totals * p * (1 - p)
        shell_inflations = [
            compute_variance_inflation(
                scores[:, shell],
                model_variance=model_variances[shell],
                k_outer=self.k_outer[:, shell],
                n_points=n_pool,
            )
            for shell in range(len(p))
        ]
        w = 1 / np.array(shell_inflations)

        relative_w = w / w.max()
        total_inflation = compute_variance_inflation(
            scores @ relative_w,
            model_variance=model_variances @ relative_w**2,
            k_outer=self.k_outer[:, -1],
            n_points=n_pool,
        )
        weighted_information = model_variances @ w
        total_score_variance = total_inflation * (model_variances @ w**2)
        return w * min(1, weighted_information / total_score_variance)

    def compute_total(self, d: np.ndarray, w: np.ndarray) -> np.ndarray:
        """Return the log likelihood of each curve `d`, up to a constant, with shell weights `w`."""
        weighted_inner, weighted_outer = w * self._totals
        return density.sum_log_kernel(weighted_inner, weighted_outer, d * self.log_tau)

    def compute_pointwise(self, d: np.ndarray) -> np.ndarray:
        """Return log likelihoods of shape (n_draws, n_points), for `d` of (n_draws, n_shells)."""
        log_kernel = density.sum_log_kernel(self.k_inner, self.k_outer, d * self.log_tau)
        return log_kernel + self._log_coefficients

    @cached_property
    def _totals(self) -> np.ndarray:
        """The inner counts and the outer counts, as two rows, summed over the points."""
        return np.array([self.k_inner.sum(axis=0), self.k_outer.sum(axis=0)])

    @property
    def _inner_fractions(self) -> np.ndarray:
        """Each shell's inner over outer total, smoothed to lie strictly between 0 and 1."""
        inner_totals, outer_totals = self._totals
        return (inner_totals + 0.5) / (outer_totals + 1)

    @cached_property
    def _log_coefficients(self) -> np.ndarray:
        """Each point's log binomial coefficient, summed over the shells."""
        return density.compute_log_coefficient(self.k_inner, self.k_outer).sum(axis=1)


def _select_shell_edges(distances: np.ndarray, half_period: float) -> np.ndarray:
    """Return radii, below `half_period`, at which the mean count grows by `SHELL_GROWTH_FACTOR`."""
    max_radius = min(np.quantile(distances[:, -1], 1 - COMPLETE_BALL_FRACTION), half_period)
    sorted_distances = np.sort(distances[distances < max_radius])
    mean_count = max(len(sorted_distances) / len(distances), 1)
    shell_count = int(np.log(mean_count / INNERMOST_NEIGHBOR_COUNT) / np.log(SHELL_GROWTH_FACTOR))
    count_divisors = SHELL_GROWTH_FACTOR ** np.arange(shell_count, 0, -1)
    ranks = (len(sorted_distances) / count_divisors).astype(int)
    # Each edge is offset from an observed distance, so that rounding error cannot put the two
    # directions of one pair on different sides of it.
    inner_edges = sorted_distances[ranks] * (1 + DISTANCE_RTOL)
    return np.unique(np.append(inner_edges, max_radius * (1 - DISTANCE_RTOL)))
