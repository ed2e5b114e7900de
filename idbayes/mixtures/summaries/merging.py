"""Merge the components of a draw into manifolds of distinguishable dimension.

In a mixture of manifolds, components are merged if their dimensions round to the same integer.

At a scale, the labels were fitted to the ratios, so a test on the ratios alone would overstate any
difference. Two components are distinct only if both the ratios and the growth statistics differ
significantly.
"""

import math
from typing import NamedTuple

import numpy as np
import xarray as xr

from idbayes.core.schema import get_constant
from idbayes.mixtures.neighborhood_prior import NeighborhoodPrior
from idbayes.mixtures.summaries.draws import (
    LabelledDraws,
    get_log_ratios,
    get_neighborhood_prior,
)
from idbayes.mixtures.summaries.manifold_observations import find_manifold_observation

MAX_MERGED_DRAWS = 200
# A point is a core point if most of its coupling to this many nearest neighbors is to its own
# component.
CORE_NEIGHBOR_COUNT = 5
MIN_CORE_POINTS = 10  # The dimension of fewer points is not known to within a factor of two.
MIN_CORE_FRACTION = 0.5
# Boundaries and curvature alone change an estimate of log d by about this much.
MIN_LOG_DIMENSION_DIFFERENCE = math.log(1.1)
RATIO_Z_THRESHOLD = 1.645  # One-sided 95%, in the direction that the growth statistics give.
GROWTH_Z_THRESHOLD = 3.5  # Allows for the many partitions that the sampler has searched.
# The approximate ratio of the true to the nominal variance of a growth statistic of 20 neighbors.
GROWTH_VARIANCE_INFLATION = 2.5
TOTAL_EPSILON = 1e-9


class DimensionStatistics(NamedTuple):
    """The statistics on which components are compared. The mean of each is proportional to 1 / d.

    Attributes
    ----------
    values : list of ndarray of shape (n_points,)
        Each statistic's value at each point.
    information : ndarray of shape (n_statistics,)
        The Fisher information about log d in one point's value.
    z_thresholds : ndarray of shape (n_statistics,)
        The number of standard errors by which two distinct components must differ.
    """

    values: list[np.ndarray]
    information: np.ndarray
    z_thresholds: np.ndarray


def compute_manifold_labels(fit: xr.DataTree, draws: LabelledDraws, *, merge: bool) -> np.ndarray:
    """Return each point's manifold in about `MAX_MERGED_DRAWS` evenly spaced `draws` of `fit`.

    The result has the shape (draw, point), and each draw's manifolds are numbered consecutively
    from 0. If `merge` is False, each occupied component is a manifold.
    """
    n_components = draws.d.shape[-1]
    n_points = draws.z.shape[-1]
    thinned = draws.thin_draws(MAX_MERGED_DRAWS)
    label_draws = thinned.z.reshape(-1, n_points)
    if n_components == 1 or not merge:
        return np.array([_renumber_labels(z) for z in label_draws])
    if find_manifold_observation(fit) is not None:
        dimension_draws = np.rint(thinned.d).reshape(-1, n_components)
        dimension_ranks = [np.unique(d, return_inverse=True)[1] for d in dimension_draws]
        return np.array(
            [
                _renumber_labels(ranks[z]).astype(np.int8)
                for ranks, z in zip(dimension_ranks, label_draws, strict=True)
            ]
        )

    neighborhood = get_neighborhood_prior(fit)
    statistics = _get_dimension_statistics(fit, neighborhood)
    manifold_labels = np.empty(label_draws.shape, np.int8)
    for draw, z in enumerate(label_draws):
        sizes = np.bincount(z, minlength=n_components)
        totals = [
            np.bincount(z, weights=values, minlength=n_components) for values in statistics.values
        ]
        component_manifolds = merge_similar_components(
            sizes=sizes,
            core_counts=_count_core_points(z, sizes, neighborhood),
            totals=np.column_stack(totals),
            information=statistics.information,
            z_thresholds=statistics.z_thresholds,
        )
        manifold_labels[draw] = component_manifolds[z]
    return manifold_labels


def merge_similar_components(
    *,
    sizes: np.ndarray,
    core_counts: np.ndarray,
    totals: np.ndarray,
    information: np.ndarray,
    z_thresholds: np.ndarray,
) -> np.ndarray:
    """Merge the most similar pair of components that is not distinct, until no such pair remains.

    Parameters
    ----------
    sizes, core_counts : ndarray of shape (n_components,)
        The numbers of points and of core points in each component. A component with few core
        points is scattered along the boundaries of others, and is not distinct from any.
    totals : ndarray of shape (n_components, n_statistics)
        The sum of each statistic over each component.
    information, z_thresholds : ndarray of shape (n_statistics,)
        As in `DimensionStatistics`.

    Returns
    -------
    ndarray of shape (n_components,)
        Each component's manifold, numbered consecutively from 0.
    """
    sizes = sizes.copy()
    core_counts = core_counts.copy()
    totals = totals + TOTAL_EPSILON
    active = np.flatnonzero(sizes)
    manifold_ids = np.arange(len(sizes))
    manifold_ids[sizes == 0] = active[0]
    while len(active) > 1:
        differences, deviances = _compare_components(sizes[active], totals[active], information)
        is_lower = (differences > MIN_LOG_DIMENSION_DIFFERENCE).all(axis=-1)
        is_higher = (differences < -MIN_LOG_DIMENSION_DIFFERENCE).all(axis=-1)
        is_significant = (deviances > z_thresholds**2).all(axis=-1)
        min_core_counts = np.maximum(MIN_CORE_POINTS, MIN_CORE_FRACTION * sizes[active])
        has_core = core_counts[active] >= min_core_counts
        is_distinct = (is_lower | is_higher) & is_significant & np.outer(has_core, has_core)

        costs = np.where(is_distinct, np.inf, deviances.sum(axis=-1))
        np.fill_diagonal(costs, np.inf)
        if np.isinf(costs.min()):
            break
        row, column = divmod(int(costs.argmin()), len(active))
        kept = active[row]
        absorbed = active[column]
        manifold_ids[manifold_ids == absorbed] = kept
        for sums in (sizes, core_counts, totals):
            sums[kept] += sums[absorbed]
        active = active[active != absorbed]
    _, manifold_labels = np.unique(manifold_ids, return_inverse=True)
    return manifold_labels


def _compare_components(
    sizes: np.ndarray, totals: np.ndarray, information: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Compare every pair of components. The arguments are as in `merge_similar_components`.

    Returns
    -------
    differences : ndarray of shape (n_components, n_components, n_statistics)
        The difference between the log means of each statistic.
    deviances : ndarray of the same shape
        The likelihood-ratio statistic for the hypothesis that the two means are equal.
    """
    counts = sizes[:, None]
    log_means = np.log(totals / counts)
    pooled_counts = counts[:, None] + counts
    pooled_log_means = np.log((totals[:, None] + totals) / pooled_counts)
    separate_terms = counts * log_means
    log_ratios = pooled_counts * pooled_log_means - separate_terms[:, None] - separate_terms
    return log_means[:, None] - log_means, 2 * information * log_ratios


def _renumber_labels(z: np.ndarray) -> np.ndarray:
    """Number the labels that occur in `z` consecutively from 0, in linear time."""
    is_occupied = np.bincount(z) > 0
    return is_occupied.cumsum()[z] - 1


def _count_core_points(
    z: np.ndarray, sizes: np.ndarray, neighborhood: NeighborhoodPrior | None
) -> np.ndarray:
    """Return each component's number of core points. Without a neighborhood prior, all count."""
    if neighborhood is None or neighborhood.is_disabled:
        return sizes
    weights = neighborhood.coupling_weights[:, :CORE_NEIGHBOR_COUNT]
    has_same_label = z[neighborhood.neighbors[:, :CORE_NEIGHBOR_COUNT]] == z[:, None]
    is_core = np.where(has_same_label, weights, -weights).sum(axis=1) > 0
    return np.bincount(z[is_core], minlength=len(sizes))


def _get_dimension_statistics(
    fit: xr.DataTree, neighborhood: NeighborhoodPrior | None
) -> DimensionStatistics:
    """Return the log ratios and, if `neighborhood` has them, the growth statistics."""
    log_mu = get_log_ratios(fit)
    likelihood_power = get_constant(fit, "w", 1.0)
    if neighborhood is None or neighborhood.growth_order == 0:
        # The ratios are the only evidence, so they must meet the stricter threshold.
        return DimensionStatistics(
            values=[log_mu],
            information=np.array([likelihood_power]),
            z_thresholds=np.array([GROWTH_Z_THRESHOLD]),
        )
    growth_information = neighborhood.growth_order / GROWTH_VARIANCE_INFLATION
    return DimensionStatistics(
        values=[log_mu, neighborhood.growth],
        information=np.array([likelihood_power, growth_information]),
        z_thresholds=np.array([RATIO_Z_THRESHOLD, GROWTH_Z_THRESHOLD]),
    )
