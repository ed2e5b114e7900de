"""The neighborhood prior: what the positions of the points imply about their labels z.

The default prior and the published one have the same form, so that one sampler and one PyMC
distribution serve both. Up to a constant, the log density is

    sum over i, j of coupling_weights[i, j] * (z[i] == z[neighbors[i, j]])
    + sum over components k of size_log_prior[N_k] + the log evidence of k's growth statistics,

where N_k is the number of points in component k.
"""

import math
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np
import scipy  # Its subpackages load on first use.
from scipy import sparse, special

from idbayes.preprocessing.neighbors import Neighbors
from idbayes.ratios.calibration import compute_ratio_weight
from idbayes.ratios.density import NUMPY_OPERATIONS, TIE_TOLERANCE
from idbayes.ratios.likelihood import RatioLikelihood
from idbayes.validation.labels import RowMapping
from idbayes.validation.parameters import check_count, check_positive

# `benchmarks/hidalgo_defaults.py` varies each of the next five constants. Each lies on a plateau
# of equal accuracy.
MAX_DEFAULT_Q = 20
DEFAULT_COUPLING = 4.5
# The relative weight of a neighbor that is not mutual. The points of a sparse manifold have
# neighbors in a nearby dense one, but not the reverse.
NON_MUTUAL_NEIGHBOR_WEIGHT = 0.1
# The exponent of the growth statistics' likelihood.
GROWTH_WEIGHT = 0.8
# Subtracted from the log density for each occupied component, to suppress very small ones.
COMPONENT_PENALTY = 10.0

MIN_DEFAULT_Q = 8
PUBLISHED_Q = 3  # The number of neighbors in Allegra et al. (2020).
GROWTH_PRIOR_RATE = 0.1  # The growth exponents have an Exponential prior with a mean of 10.
MAX_COMPONENTS = 100  # Labels are stored as int8.


@dataclass(frozen=True, eq=False)
class NeighborhoodPrior:
    """The arrays that define the log density in this module's docstring.

    Attributes
    ----------
    neighbors : ndarray of shape (n_points, q)
        The indices of each point's nearest neighbors.
    coupling_weights : ndarray of shape (n_points, q)
        The log density that a point gains by having the same label as each neighbor.
    size_log_prior : ndarray of shape (n_points + 1,)
        The term for a component of each size.
    growth : ndarray of shape (n_points,)
        Each point's growth statistic. It is distributed as the sum of `growth_order` exponential
        variables, whose rate (the growth exponent) is about the local dimension.
    growth_order : int
    growth_weight : float
        The exponent of the growth statistics' likelihood. With 0, they do not affect the labels.
    """

    neighbors: np.ndarray
    coupling_weights: np.ndarray
    size_log_prior: np.ndarray
    growth: np.ndarray
    growth_order: int
    growth_weight: float

    @property
    def n_points(self) -> int:
        return len(self.neighbors)

    @property
    def is_disabled(self) -> bool:
        """Whether the log density is the same for all labels, as it is with ``xi=0.5``."""
        return not (self.coupling_weights.any() or self.size_log_prior.any() or self.growth_weight)

    def remove_growth_statistics(self) -> NeighborhoodPrior:
        """Return this prior with its couplings and its size term alone."""
        return replace(self, growth=np.zeros(self.n_points), growth_order=0, growth_weight=0)

    def expand_to_rows(self, rows: RowMapping) -> NeighborhoodPrior:
        """Return this default prior, without growth statistics, on a label for each input row.

        A row has the neighbors of its point. A row with no point is coupled to no other row.
        """
        row_count = len(rows.labels)
        return NeighborhoodPrior(
            neighbors=rows.expand_to_rows(rows.row_of_point[self.neighbors], 0),
            coupling_weights=rows.expand_to_rows(self.coupling_weights, 0),
            size_log_prior=_compute_default_size_log_prior(row_count),
            growth=np.zeros(row_count),
            growth_order=0,
            growth_weight=0,
        )

    def build_graph(self) -> sparse.csr_array:
        """Return the symmetric matrix of couplings, which adds the two directions of each edge."""
        n_points, q = self.neighbors.shape
        rows = np.repeat(np.arange(n_points), q)
        directed = sparse.csr_array(
            (self.coupling_weights.ravel(), (rows, self.neighbors.ravel())),
            shape=(n_points, n_points),
        )
        return directed + directed.T


def build_neighborhood_priors(
    neighbors: Neighbors, *, q: int | None, xi: float | None, coupling: float | None
) -> tuple[NeighborhoodPrior, NeighborhoodPrior]:
    """Validate `q`, `xi` and `coupling`, which are as in `Hidalgo`, and build the priors.

    Returns
    -------
    model_prior : NeighborhoodPrior
        The published prior if `xi` is given, and otherwise the default prior.
    default_prior : NeighborhoodPrior
        A default prior, from which any model takes its initial labels and its likelihood power.
    """
    if neighbors.has_centers:
        raise ValueError(
            "A mixture requires the neighbors of every point, but this Neighbors has them only for "
            "a sample of centers. Search again without centers=, on a random subset of the rows if "
            "there are too many."
        )
    if xi is not None and coupling is not None:
        raise ValueError(
            "Pass xi for the published neighborhood prior or coupling for the default one, not "
            f"both; got xi={xi!r} and coupling={coupling!r}."
        )
    if xi is not None and not (isinstance(xi, Real) and 0.5 <= xi < 1):
        raise ValueError(
            "xi must be at least 0.5, which disables the neighborhood prior, and below 1; "
            f"got {xi!r}."
        )

    default_q = min(compute_default_q(neighbors.n_points), neighbors.max_k)
    if xi is None:
        q = default_q if q is None else check_count("q", q, 2)
        table = neighbors.table(q)
        coupling = DEFAULT_COUPLING if coupling is None else check_positive("coupling", coupling)
        default_prior = build_default_prior(table.distances, np.array(table.indices), coupling)
        return default_prior, default_prior

    q = min(PUBLISHED_Q, default_q) if q is None else check_count("q", q)
    published_indices = np.array(neighbors.table(q).indices)
    table = neighbors.table(default_q)
    published_prior = build_published_prior(table.distances, published_indices, xi)
    default_prior = build_default_prior(table.distances, table.indices, DEFAULT_COUPLING)
    return published_prior, default_prior


def compute_default_q(n_points: int) -> int:
    """Return about sqrt(`n_points`) neighbors, so that a neighborhood fits in a small manifold."""
    return min(MAX_DEFAULT_Q, max(round(math.sqrt(n_points)), MIN_DEFAULT_Q), n_points - 1)


def build_default_prior(
    distances: np.ndarray, neighbors: np.ndarray, coupling: float
) -> NeighborhoodPrior:
    """Return the default prior, which favors mutual neighbors and uses the growth statistics.

    Parameters
    ----------
    distances, neighbors : ndarray of shape (n_points, q)
        The distances to each point's nearest neighbors, and their indices.
    coupling : float
        The sum of each point's coupling weights.
    """
    n_points, q = neighbors.shape
    points = np.arange(n_points, dtype=np.int64)[:, None]
    edge_ids = points * n_points + neighbors
    reversed_edge_ids = neighbors * np.int64(n_points) + points
    is_mutual = np.isin(reversed_edge_ids, edge_ids)
    relative_weights = np.where(is_mutual, 1.0, NON_MUTUAL_NEIGHBOR_WEIGHT)
    # Every point has the same total, so that an outlier is coupled as strongly as any other point.
    coupling_weights = coupling * relative_weights / relative_weights.sum(axis=1, keepdims=True)

    # All the neighbors of a point just off a dense manifold are about equally far, as if its
    # dimension were very high. So that such points do not form their own component, the growth
    # statistic is clipped at the smallest mean over a neighborhood.
    growth = _compute_growth_statistics(distances)
    growth = np.maximum(growth, growth[neighbors].mean(axis=1).min())
    return NeighborhoodPrior(
        neighbors=neighbors,
        coupling_weights=coupling_weights,
        size_log_prior=_compute_default_size_log_prior(n_points),
        growth=growth,
        growth_order=q - 2,
        growth_weight=GROWTH_WEIGHT,
    )


def build_published_prior(
    distances: np.ndarray, neighbors: np.ndarray, xi: float
) -> NeighborhoodPrior:
    """Return the prior of Allegra et al. (2020), times the constant C(n - 1, q)^n.

    Each point contributes xi^s (1 - xi)^(q - s) / Z(N), where s of its q neighbors have its label
    and N is the size of its component.

    Parameters
    ----------
    distances : ndarray of shape (n_points, k)
        Neighbor distances for the growth statistics, which only the posterior summaries use.
    neighbors : ndarray of shape (n_points, q)
        The indices of each point's nearest neighbors.
    xi : float
        The probability that a neighbor has the same label as the point.
    """
    n_points, q = neighbors.shape
    log_odds = float(special.logit(xi))
    size_log_prior = np.zeros(n_points + 1)
    if log_odds != 0:
        sizes = np.arange(1, n_points + 1)
        same_label_counts = np.arange(q + 1)[:, None]
        log_combinations = _compute_log_binomial(sizes - 1, same_label_counts)
        log_combinations += _compute_log_binomial(n_points - sizes, q - same_label_counts)
        log_normalizer = special.logsumexp(log_combinations + same_label_counts * log_odds, axis=0)
        log_normalizer -= _compute_log_binomial(n_points - 1, q)
        size_log_prior[1:] = -sizes * log_normalizer
    return NeighborhoodPrior(
        neighbors=neighbors,
        coupling_weights=np.full((n_points, q), log_odds),
        size_log_prior=size_log_prior,
        growth=_compute_growth_statistics(distances),
        growth_order=distances.shape[1] - 2,
        growth_weight=0,
    )


def compute_growth_log_evidence(event_count: Any, exposure: Any, xp: Any = NUMPY_OPERATIONS) -> Any:
    """Return the log marginal likelihood of a component's growth statistics.

    It is the integral of ``e ** event_count * exp(-e * exposure)`` over the prior of the growth
    exponent e. The arguments are arrays, or tensors if `xp` is `pytensor.tensor`.
    """
    shape = 1 + event_count
    rate = GROWTH_PRIOR_RATE + exposure
    return math.log(GROWTH_PRIOR_RATE) + xp.gammaln(shape) - shape * xp.log(rate)


def compute_likelihood_power(
    likelihood: RatioLikelihood, neighbors: Neighbors, default_prior: NeighborhoodPrior
) -> float:
    """Return the exponent that calibrates `likelihood` for the dependence between neighbors.

    The components account for differences in dimension, so each ratio is scored against a local
    dimension. That comes from the growth statistics of the point's neighbors in `default_prior`,
    which do not involve the ratio itself.
    """
    if default_prior.growth_order == 0:
        return compute_ratio_weight(likelihood, neighbors)
    weights = default_prior.coupling_weights
    neighbor_growth = default_prior.growth[default_prior.neighbors]
    mean_growth = (weights * neighbor_growth).sum(axis=1) / weights.sum(axis=1)
    return compute_ratio_weight(likelihood, neighbors, 1 / (mean_growth + TIE_TOLERANCE))


def check_component_count(name: str, value: int) -> int:
    """Return `value`, the argument called `name`, if it is between 1 and `MAX_COMPONENTS`."""
    if check_count(name, value) > MAX_COMPONENTS:
        raise ValueError(f"{name} can be at most {MAX_COMPONENTS}; got {value}.")
    return int(value)


def _compute_default_size_log_prior(n_points: int) -> np.ndarray:
    """Return `NeighborhoodPrior.size_log_prior` of the default prior.

    Dirichlet weights favor merging two components by a term of order N log N, which exceeds any
    evidence from their ratios. The published normalizer Z(N) overcompensates, and so favors
    splitting. The term -N log(N / n_points) cancels it.
    """
    sizes = np.arange(n_points + 1)
    size_log_prior = -special.xlogy(sizes, sizes / n_points)
    size_log_prior[1:] -= COMPONENT_PENALTY
    return size_log_prior


def _compute_growth_statistics(distances: np.ndarray) -> np.ndarray:
    """Return each point's sum of log(r_k / r_j) for 2 <= j < k, where r is its row of `distances`.

    The sum is independent of the ratio r_2 / r_1.
    """
    return np.log(distances[:, -1:] / distances[:, 1:-1]).sum(axis=1)


def _compute_log_binomial(n: np.ndarray | int, k: np.ndarray | int) -> np.ndarray:
    """Return the log of the binomial coefficient C(`n`, `k`), which is -inf for k > n."""
    return scipy.stats.binom.logpmf(k, n, 0.5) + n * math.log(2)
