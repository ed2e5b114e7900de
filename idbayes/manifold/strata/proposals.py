"""Initial labels for the strata, which classification EM then refines and the networks test."""

from collections.abc import Iterator

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.special import expit

from idbayes.linalg.pca import compute_eigenpairs
from idbayes.manifold.strata.density import DEGREES_OF_FREEDOM, MAX_LEVERAGE, MIN_RELATIVE_VARIANCE
from idbayes.manifold.strata.local_network import CLASS_COUNT
from idbayes.manifold.strata.projection import MIN_AXES_FOR_SHRINKAGE, Projection

# The anchors' probabilities spread over the neighbor graph by a random walk with restarts.
DIFFUSION_STEPS = 8
RESTART_PROBABILITY = 0.15
MAX_PROPOSED_STRATA = 6
# Smaller connected parts of the graph are taken together, since each would give a poor estimate.
MIN_PART_POINTS = 100
MIN_PART_FRACTION = 0.08
DENSEST_FRACTION = 0.2  # Of a stratum's points, the initial guess at a stratum nested in it.
CENTRAL_FRACTION = 0.15
SPACING_NEIGHBORS = slice(2, 8)  # The neighbors whose mean distance measures a point's density.
SUBSPACE_EM_ITERATIONS = 25
MIN_SUBSPACE_POINTS = 30


def propose_from_anchors(
    anchors: np.ndarray, anchor_probabilities: np.ndarray, graph: sparse.csr_array, min_size: int
) -> tuple[np.ndarray, list[int]]:
    """Label each point with the likeliest class of the anchors around it.

    Each large connected part of the graph gets labels of its own, so that it is then read alone.
    The anchors' largest neighborhoods span several parts, and can hide their difference.

    Returns
    -------
    labels : ndarray of shape (n_points,)
    classes : list of int
        The network's class for each label. Each has at least `min_size` points, or is the largest.
    """
    sources = np.zeros((graph.shape[0], CLASS_COUNT))
    sources[anchors] = anchor_probabilities
    probabilities = sources
    for _ in range(DIFFUSION_STEPS):
        probabilities = (1 - RESTART_PROBABILITY) * (graph @ probabilities)
        probabilities += RESTART_PROBABILITY * sources
    point_classes = probabilities.argmax(axis=1)

    _, parts = connected_components(graph, directed=False)
    min_part_size = max(MIN_PART_POINTS, MIN_PART_FRACTION * len(parts))
    parts = np.where(np.bincount(parts)[parts] >= min_part_size, parts + 1, 0)
    group_of_point = parts * CLASS_COUNT + point_classes
    sizes = np.bincount(group_of_point)
    largest_groups = np.argsort(-sizes, kind="stable")[:MAX_PROPOSED_STRATA]
    groups = largest_groups[sizes[largest_groups] >= min(min_size, int(sizes.max()))]
    group_parts, classes = np.divmod(groups, CLASS_COUNT)
    # A point takes the likeliest of the proposed classes, in its own part if that has any.
    preferences = probabilities[:, classes] + (parts[:, None] == group_parts)
    preferences[group_of_point[:, None] == groups] = np.inf
    return preferences.argmax(axis=1), classes.tolist()


def propose_nested_subsets(
    scores: np.ndarray, projection: Projection, neighbor_distances: np.ndarray
) -> Iterator[np.ndarray]:
    """Yield masks of the points that may form a stratum of lower dimension inside the others.

    Such a stratum lies in every neighborhood of the one around it, so the network can miss it. Its
    points are denser than the rest, and they usually span a smaller linear subspace.
    """
    spacings = neighbor_distances[:, SPACING_NEIGHBORS].mean(axis=1)
    yield spacings < np.quantile(spacings, DENSEST_FRACTION)
    whitened = projection.shrink_noise(scores) / np.sqrt(projection.variances)
    squared_radii = np.vecdot(whitened, whitened)
    yield _fit_two_subspaces(scores, squared_radii < np.quantile(squared_radii, CENTRAL_FRACTION))


def _fit_two_subspaces(scores: np.ndarray, initial_mask: np.ndarray) -> np.ndarray:
    """Fit two multivariate t distributions by EM, and return the mask of the first one's points."""
    weights = initial_mask.astype(float)
    for _ in range(SUBSPACE_EM_ITERATIONS):
        if min(weights.sum(), len(weights) - weights.sum()) < MIN_SUBSPACE_POINTS:
            break
        first = _compute_weighted_log_density(scores, weights)
        second = _compute_weighted_log_density(scores, 1 - weights)
        weights = expit(first - second)
    return weights > 0.5


def _compute_weighted_log_density(scores: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the leave-one-out log intensity of a t distribution with the weighted covariance."""
    size = weights.sum()
    axis_count = scores.shape[1]
    centered = scores - weights @ scores / size
    variances, axes = compute_eigenpairs((centered.T * weights) @ centered / size)
    variances = variances.clip(0) + MIN_RELATIVE_VARIANCE * variances[0]
    if axis_count >= MIN_AXES_FOR_SHRINKAGE:
        # The smallest sample variances of noise are too low.
        variances = variances.clip(np.median(variances[axis_count // 2 :]))
    whitened = centered @ (axes / np.sqrt(variances))
    distances = np.vecdot(whitened, whitened)
    distances /= 1 - (weights * distances / size).clip(max=MAX_LEVERAGE)
    log_kernel = -(DEGREES_OF_FREEDOM + axis_count) / 2 * np.log1p(distances / DEGREES_OF_FREEDOM)
    return np.log(size) - np.log(variances).sum() / 2 + log_kernel
