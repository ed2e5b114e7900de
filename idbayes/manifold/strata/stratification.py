"""`fit_strata`: the strata of prepared data, their dimensions, and each point's membership."""

from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
from scipy.spatial.distance import cosine
from scipy.special import logsumexp

from idbayes.manifold.normalization import select_evenly_spaced_indices
from idbayes.manifold.strata.coordinates import StrataCoordinates, impute_locally
from idbayes.manifold.strata.density import StratumDensity
from idbayes.manifold.strata.membership import Membership, normalize_log_densities
from idbayes.manifold.strata.projection import Projection
from idbayes.manifold.strata.screening import has_signs_of_strata
from idbayes.manifold.strata.segmentation import Segmenter
from idbayes.manifold.strata.stratum import Stratum
from idbayes.manifold.subsampling import (
    MIN_DEBIASED_POINTS,
    find_unmet_requirement,
    get_max_row_count,
)
from idbayes.preprocessing.neighbors import Neighbors
from idbayes.preprocessing.prepared_data import Prepared
from idbayes.validation.arrays import to_dense_floats
from idbayes.validation.resources import make_batches

MAX_SAMPLE_POINTS = 3000  # The size of the local network's largest simulations.
BATCH_ENTRY_COUNT = 2**21
# Two strata are merged if their posteriors of d have at least this cosine similarity. For sharp
# posteriors that is about the probability that they agree, and broad ones merge more readily.
MIN_SIMILARITY_TO_MERGE = 0.15
# A new point is off the strata if its log density is this far below every sampled point's, or its
# squared distance from the projection's subspace is this many times every sampled point's.
OUTLIER_LOG_DENSITY_MARGIN = 3.0
OUTLIER_RESIDUAL_RATIO = 1.5
MIN_RELATIVE_RESIDUAL = 1e-8  # Of the leading variance. A smaller residual is rounding error.


class PointMembership(NamedTuple):
    """Each point's log probability of each stratum, and whether it lies off all of them."""

    log_likelihood: np.ndarray
    is_outlier: np.ndarray


@dataclass(frozen=True, eq=False)
class StrataClassifier:
    """Assigns points that were not in the sample to the strata.

    `densities` is as in `Membership`. `min_log_density` and `max_residual` bound the inliers.
    """

    coordinates: StrataCoordinates
    projection: Projection
    densities: tuple[tuple[StratumDensity, ...], ...]
    min_log_density: float
    max_residual: float

    @classmethod
    def fit(
        cls, coordinates: StrataCoordinates, segmenter: Segmenter, membership: Membership
    ) -> StrataClassifier:
        log_densities = [
            density.compute_log_density(segmenter.scores, is_training=True)
            for density in membership.densities[-1]
        ]
        residuals = segmenter.projection.compute_squared_residuals(segmenter.values)
        return cls(
            coordinates=coordinates,
            projection=segmenter.projection,
            densities=membership.densities,
            min_log_density=logsumexp(log_densities, axis=0).min() - OUTLIER_LOG_DENSITY_MARGIN,
            max_residual=OUTLIER_RESIDUAL_RATIO * residuals.max() + MIN_RELATIVE_RESIDUAL,
        )

    def classify(self, points: Any) -> PointMembership:
        """Return the membership of `points`, which are as the metric sees them, without NaN."""
        point_count, column_count = points.shape
        log_likelihood = np.empty((point_count, len(self.densities[0])))
        is_outlier = np.empty(point_count, dtype=bool)
        for batch in make_batches(point_count, BATCH_ENTRY_COUNT / column_count):
            values = self.coordinates.transform(points[batch])
            scores = self.projection.transform(values)
            log_densities = [
                [density.compute_log_density(scores) for density in densities]
                for densities in self.densities
            ]
            normalized = [normalize_log_densities(each) for each in log_densities]
            log_likelihood[batch] = np.mean(normalized, axis=0)
            is_improbable = logsumexp(log_densities[-1], axis=0) < self.min_log_density
            is_distant = self.projection.compute_squared_residuals(values) > self.max_residual
            is_outlier[batch] = is_improbable | is_distant
        return PointMembership(log_likelihood, is_outlier)


@dataclass(frozen=True, eq=False)
class Stratification:
    """The strata of a data set.

    Attributes
    ----------
    strata : tuple of Stratum
        Those that show a manifold, by ascending dimension, and then at most one that shows none.
    log_membership : ndarray of shape (n_points, n_strata)
        Each point's log likelihood of each stratum, from the strata's densities with the point left
        out. It includes the strata's sizes, and not the labels of the point's neighbors.
    classifier : StrataClassifier
    """

    strata: tuple[Stratum, ...]
    log_membership: np.ndarray
    classifier: StrataClassifier


@dataclass(frozen=True, eq=False)
class StrataSample:
    """The points of `data` in which the strata are sought.

    Attributes
    ----------
    data : Prepared
    points : ndarray or sparse array
        All its points as the metric sees them, with any missing entries imputed locally.
    indices : ndarray
        The indices of the sampled points.
    values : ndarray
        Their coordinates.
    coordinates : StrataCoordinates
    """

    data: Prepared
    points: Any
    indices: np.ndarray
    values: np.ndarray
    coordinates: StrataCoordinates

    @classmethod
    def from_prepared(cls, data: Prepared) -> StrataSample:
        """`find_unmet_strata_requirement` must be None for the neighbors of `data`."""
        neighbors = data.neighbors
        assert neighbors.n_columns is not None
        size = min(MAX_SAMPLE_POINTS, get_max_row_count(neighbors.n_columns))
        indices = select_evenly_spaced_indices(neighbors.n_points, size)
        coordinates = StrataCoordinates.fit(data, indices)
        points = data.X
        is_missing = data.training.is_missing
        # The other metrics mix the columns, so that no coordinate is the missing one.
        if is_missing is not None and data.to_input_table().columns is data.columns:
            is_missing = is_missing[neighbors.rows.row_of_point]
            points = impute_locally(to_dense_floats(points), is_missing, np.random.default_rng(0))
        values = coordinates.transform(points[indices])
        return cls(data, points, indices, values, coordinates)

    def has_signs_of_strata(self) -> bool:
        """Return whether a quick test suggests that `fit_strata` would find more than one."""
        return has_signs_of_strata(self.values, self.data.neighbors.resources.disable_progressbar())


def find_unmet_strata_requirement(neighbors: Neighbors) -> str | None:
    """Return a phrase for what `fit_strata` needs and `neighbors` lacks, or None."""
    if neighbors.has_centers:
        return "the neighbors of every point, not of centers"
    return find_unmet_requirement(neighbors)


def fit_strata(sample: StrataSample) -> Stratification:
    """Find the strata in `sample`, and assign every point of its data to them."""
    resources = sample.data.neighbors.resources
    segmenter = Segmenter.from_values(sample.values, np.random.default_rng(0), resources)
    strata, membership = estimate_strata(segmenter)
    classifier = StrataClassifier.fit(sample.coordinates, segmenter, membership)
    point_count = sample.points.shape[0]
    log_membership = np.zeros((point_count, len(strata)))
    if len(strata) > 1:
        unsampled = np.delete(np.arange(point_count), sample.indices)
        log_membership[unsampled] = classifier.classify(sample.points[unsampled]).log_likelihood
        log_membership[sample.indices] = membership.log_likelihood
    return Stratification(strata, log_membership, classifier)


def estimate_strata(segmenter: Segmenter) -> tuple[tuple[Stratum, ...], Membership]:
    """Estimate each candidate's dimension, and merge candidates until their dimensions differ."""
    candidates, membership = segmenter.segment()
    while True:
        strata = [
            Stratum.fit(segmenter.values, *candidate, segmenter.resources)
            for candidate in candidates
        ]
        strata = _limit_small_strata(strata)
        merged_labels = _merge_agreeing(strata)
        representatives, labels = np.unique(merged_labels, return_inverse=True)
        if len(representatives) == len(strata):
            break
        dimensions = [candidates[index].approximate_dimension for index in representatives]
        candidates, membership = segmenter.refine_labels(labels[membership.labels], dimensions)

    keys = [(not stratum.shows_a_manifold, stratum.estimate().d) for stratum in strata]
    order = sorted(range(len(strata)), key=keys.__getitem__)
    return tuple(strata[index] for index in order), membership.reorder(order)


def _limit_small_strata(strata: list[Stratum]) -> list[Stratum]:
    """Limit each small stratum's `p_manifold` to the highest among the others.

    Any clump of a few dozen points spans few axes. It is evidence of a manifold only in data that
    is otherwise made of manifolds.
    """
    limited = []
    for stratum in strata:
        max_p_manifold = 1.0
        if len(stratum.core_indices) < MIN_DEBIASED_POINTS:
            others = [other.p_manifold for other in strata if other is not stratum]
            max_p_manifold = max(others, default=1.0)
        limited.append(replace(stratum, p_manifold=min(stratum.p_manifold, max_p_manifold)))
    return limited


def _merge_agreeing(strata: list[Stratum]) -> np.ndarray:
    """Return, for each stratum, the index of the largest stratum that it does not differ from."""
    merged_labels = np.arange(len(strata))
    by_size = np.argsort([-len(stratum.core_indices) for stratum in strata], kind="stable")
    for larger, smaller in combinations(by_size, 2):
        are_unmerged = merged_labels[larger] == larger and merged_labels[smaller] == smaller
        if are_unmerged and _has_same_dimension(strata[larger], strata[smaller]):
            merged_labels[smaller] = larger
    return merged_labels


def _has_same_dimension(first: Stratum, second: Stratum) -> bool:
    """Two strata that show no manifold count as one."""
    if not (first.shows_a_manifold or second.shows_a_manifold):
        return True
    distance = cosine(first.compute_probabilities(), second.compute_probabilities())
    return bool(1 - distance >= MIN_SIMILARITY_TO_MERGE)
