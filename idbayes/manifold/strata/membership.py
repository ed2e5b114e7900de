"""Which stratum each point belongs to, by classification EM and a prior on neighboring labels."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import log_softmax, softmax

from idbayes.manifold.strata.density import MIN_COMPONENT_POINTS, StratumDensity

# The relative weight of a neighbor that is not mutual. The points of a sparse manifold have
# neighbors in a nearby dense one, but not the reverse.
NON_MUTUAL_NEIGHBOR_WEIGHT = 0.1
# The log odds that a point gains for a label that all its neighbors have.
NEIGHBOR_COUPLING = 1.5
MEAN_FIELD_ITERATIONS = 2
# The densities are approximate, so no point's log odds against a stratum exceed this.
MAX_LOG_ODDS = 15.0
MAX_EM_ITERATIONS = 12
# The iteration stops once this fraction of the smallest stratum's size, or less, changes label.
MAX_CHANGED_FRACTION = 0.03
# Each iteration draws new neighborhoods, and the last few are averaged to reduce their variance.
AVERAGED_ITERATION_COUNT = 3


class Membership(NamedTuple):
    """The strata of a sample of points. Each array has a row per point and a column per stratum.

    Attributes
    ----------
    log_likelihood : ndarray
        The normalized log intensity of each stratum, with the point itself left out.
    log_posterior : ndarray
        The same, combined with the labels of the point's neighbors.
    densities : tuple of tuple of StratumDensity
        Each stratum's density, in each of the iterations that `log_likelihood` averages.
    """

    log_likelihood: np.ndarray
    log_posterior: np.ndarray
    densities: tuple[tuple[StratumDensity, ...], ...]

    @property
    def labels(self) -> np.ndarray:
        return self.log_posterior.argmax(axis=1)

    def reorder(self, order: Sequence[int]) -> Membership:
        """Return the membership with the strata in this `order`."""
        return Membership(
            log_likelihood=self.log_likelihood[:, order],
            log_posterior=self.log_posterior[:, order],
            densities=tuple(tuple(each[index] for index in order) for each in self.densities),
        )


def compute_neighbor_weights(neighbors: np.ndarray) -> np.ndarray:
    """Return a weight for each entry of the table `neighbors`, such that each row sums to 1."""
    point_count = len(neighbors)
    points = np.arange(point_count, dtype=np.int64)[:, None]
    edge_ids = points * point_count + neighbors
    reversed_edge_ids = neighbors * np.int64(point_count) + points
    weights = np.where(np.isin(reversed_edge_ids, edge_ids), 1.0, NON_MUTUAL_NEIGHBOR_WEIGHT)
    return weights / weights.sum(axis=1, keepdims=True)


def build_averaging_graph(neighbors: np.ndarray) -> sparse.csr_array:
    """Return the matrix that averages a value over each point's `neighbors`."""
    point_count, neighbor_count = neighbors.shape
    rows = np.repeat(np.arange(point_count), neighbor_count)
    weights = compute_neighbor_weights(neighbors).ravel()
    return sparse.csr_array((weights, (rows, neighbors.ravel())), (point_count, point_count))


def smooth_membership(log_likelihood: np.ndarray, graph: sparse.csr_array) -> np.ndarray:
    """Return the mean-field log posterior of the labels, under a Potts prior on `graph`."""
    log_posterior = log_likelihood
    for _ in range(MEAN_FIELD_ITERATIONS):
        neighbor_probabilities = graph @ softmax(log_posterior, axis=1)
        log_posterior = log_likelihood + NEIGHBOR_COUPLING * neighbor_probabilities
    return log_softmax(log_posterior, axis=1)


def normalize_log_densities(log_densities: Sequence[np.ndarray]) -> np.ndarray:
    """Return each point's log probability of each stratum, given each stratum's log intensities."""
    return log_softmax(np.column_stack(log_densities), axis=1).clip(-MAX_LOG_ODDS)


def fit_membership(
    scores: np.ndarray,
    graph: sparse.csr_array,
    initial_labels: np.ndarray,
    dimensions: Sequence[int],
    rng: np.random.Generator,
) -> Membership:
    """Alternate between fitting each stratum's density and reassigning the points.

    Parameters
    ----------
    scores : ndarray of shape (n_points, n_axes)
    graph : sparse array
        From `build_averaging_graph`.
    initial_labels : ndarray of shape (n_points,)
        Indices into `dimensions`. Each stratum needs `MIN_COMPONENT_POINTS` points, and the
        iteration stops if one shrinks below that.
    dimensions : sequence of int
        Each stratum's approximate dimension, which sets the size of its neighborhoods.
    rng : Generator
    """
    labels = initial_labels
    densities: list[tuple[StratumDensity, ...]] = []
    log_likelihoods: list[np.ndarray] = []
    for _ in range(MAX_EM_ITERATIONS):
        fitted = tuple(
            StratumDensity.fit(scores, np.flatnonzero(labels == label), d, rng)
            for label, d in enumerate(dimensions)
        )
        log_densities = [each.compute_log_density(scores, is_training=True) for each in fitted]
        densities = [*densities, fitted][-AVERAGED_ITERATION_COUNT:]
        log_likelihoods.append(normalize_log_densities(log_densities))
        previous_labels = labels
        # The neighbors' labels are left out here: they would erode a stratum nested in another.
        labels = log_likelihoods[-1].argmax(axis=1)
        min_size = np.bincount(labels, minlength=len(dimensions)).min()
        changed_count = np.count_nonzero(labels != previous_labels)
        if min_size < MIN_COMPONENT_POINTS or changed_count <= MAX_CHANGED_FRACTION * min_size:
            break
    log_likelihood = np.mean(log_likelihoods[-AVERAGED_ITERATION_COUNT:], axis=0)
    return Membership(
        log_likelihood=log_likelihood,
        log_posterior=smooth_membership(log_likelihood, graph),
        densities=tuple(densities),
    )
