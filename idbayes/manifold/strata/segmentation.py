"""Divide a sample of points into candidate strata, whose dimensions differ to the local network.

Labels are proposed from the network's anchors, and refined by each stratum's density. The network
then reads each stratum on its own, and those that it cannot tell apart are merged. Last, each
stratum is searched for another that is nested in it.
"""

from dataclasses import dataclass
from itertools import combinations
from operator import itemgetter
from typing import NamedTuple

import numpy as np
from scipy import sparse

from idbayes.manifold.normalization import select_evenly_spaced_indices
from idbayes.manifold.strata.density import StratumDensity
from idbayes.manifold.strata.local_network import MAX_LOCAL_DIMENSION, estimate_local_posterior
from idbayes.manifold.strata.membership import Membership, build_averaging_graph, fit_membership
from idbayes.manifold.strata.projection import Projection
from idbayes.manifold.strata.proposals import (
    MAX_PROPOSED_STRATA,
    propose_from_anchors,
    propose_nested_subsets,
)
from idbayes.neighbors.indexes import find_nearest_rows
from idbayes.validation.resources import Resources

NEIGHBOR_COUNT = 15
ANCHOR_COUNT = 320
POOLED_ANCHOR_COUNT = 32
# A smaller set is a fragment, such as an edge or a clump. The network saw none with fewer points.
MIN_STRATUM_POINTS = 50
MIN_STRATUM_FRACTION = 0.05
MIN_PROPOSAL_FRACTION = 0.5  # Of the smallest stratum's size. EM can enlarge a proposal.
# Strata are merged if their dimensions, drawn from their posteriors, agree with this probability.
MIN_AGREEMENT_TO_MERGE = 0.15
# A stratum whose points belong to another with a higher mean probability overlaps it. It must then
# raise the leave-one-out log likelihood by `MIN_SPLIT_GAIN` for each of its points.
MAX_DISTINCT_OVERLAP = 0.04
MIN_SPLIT_GAIN = 0.15
# A stratum is read from the points that belong to it with this probability, because a few foreign
# points raise its dimension. At most `MAX_EXCLUDED_FRACTION` of its points are left out.
MIN_CORE_PROBABILITY = 0.8
MAX_EXCLUDED_FRACTION = 0.25


class Candidate(NamedTuple):
    """A candidate stratum: its most certain points, and the network's class probabilities."""

    core_indices: np.ndarray
    probabilities: np.ndarray

    @property
    def approximate_dimension(self) -> int:
        likeliest_class = int(self.probabilities.argmax())
        return MAX_LOCAL_DIMENSION if likeliest_class == 0 else likeliest_class


class Segmentation(NamedTuple):
    """The candidate strata, and the points' membership in them."""

    candidates: list[Candidate]
    membership: Membership


@dataclass(frozen=True, eq=False)
class Segmenter:
    """A sample of points, with its projection and its neighbor graph."""

    values: np.ndarray
    projection: Projection
    scores: np.ndarray
    neighbor_distances: np.ndarray
    graph: sparse.csr_array
    rng: np.random.Generator
    resources: Resources

    @classmethod
    def from_values(
        cls, values: np.ndarray, rng: np.random.Generator, resources: Resources
    ) -> Segmenter:
        """`values` has at least `MIN_STRATUM_POINTS` rows, and no missing entry."""
        projection = Projection.fit(values)
        scores = projection.transform(values)
        table = find_nearest_rows(
            projection.shrink_noise(scores), NEIGHBOR_COUNT, resources=resources
        )
        return cls(
            values=values,
            projection=projection,
            scores=scores,
            neighbor_distances=table.distances,
            graph=build_averaging_graph(table.indices),
            rng=rng,
            resources=resources,
        )

    @property
    def min_stratum_size(self) -> int:
        return max(MIN_STRATUM_POINTS, int(MIN_STRATUM_FRACTION * len(self.values)))

    def segment(self) -> Segmentation:
        """Return the candidate strata of the sample."""
        anchors = select_evenly_spaced_indices(len(self.values), ANCHOR_COUNT)
        posterior = estimate_local_posterior(self.scores, self.projection, anchors, self.resources)
        min_size = int(MIN_PROPOSAL_FRACTION * self.min_stratum_size)
        labels, classes = propose_from_anchors(anchors, posterior.by_anchor, self.graph, min_size)
        dimensions = [MAX_LOCAL_DIMENSION if each == 0 else each for each in classes]
        segmentation = self.refine_labels(labels, dimensions)

        labels = segmentation.membership.labels
        dimensions = [candidate.approximate_dimension for candidate in segmentation.candidates]
        for label, candidate in enumerate(segmentation.candidates):
            members = np.flatnonzero(labels == label)
            nested = self._split_nested(members, int(candidate.probabilities.argmax()))
            if nested is not None and len(dimensions) < MAX_PROPOSED_STRATA:
                is_inner, inner_dimension = nested
                labels[members[is_inner]] = len(dimensions)
                dimensions.append(inner_dimension)
        if len(dimensions) == len(segmentation.candidates):
            return segmentation
        return self.refine_labels(labels, dimensions)

    def refine_labels(self, labels: np.ndarray, dimensions: list[int]) -> Segmentation:
        """Refine `labels`, and merge small strata, fragments and strata of one dimension."""
        while True:
            membership, dimensions = self.fit_large_strata(labels, dimensions)
            candidates = self._read_candidates(membership)
            merged_labels = _merge_agreeing(candidates)
            if len(set(merged_labels)) == len(candidates):
                dimensions = [candidate.approximate_dimension for candidate in candidates]
                merged_labels = self._merge_fragment(membership, dimensions)
            if len(set(merged_labels)) == len(candidates):
                return Segmentation(candidates, membership)
            representatives, labels = np.unique(merged_labels, return_inverse=True)
            labels = labels[membership.labels]
            dimensions = [candidates[index].approximate_dimension for index in representatives]

    def fit_large_strata(
        self, labels: np.ndarray, dimensions: list[int]
    ) -> tuple[Membership, list[int]]:
        """Fit the membership, and repeat without the smallest stratum while that is too small."""
        while True:
            membership = fit_membership(self.scores, self.graph, labels, dimensions, self.rng)
            sizes = np.bincount(membership.labels, minlength=len(dimensions))
            if sizes.min() >= self.min_stratum_size or len(dimensions) == 1:
                return membership, dimensions
            kept = np.delete(np.arange(len(sizes)), sizes.argmin())
            labels = membership.log_posterior[:, kept].argmax(axis=1)
            dimensions = [dimensions[index] for index in kept]

    def _read_candidates(self, membership: Membership) -> list[Candidate]:
        """Apply the network to each stratum, among its own points alone."""
        candidates = []
        for label, log_probabilities in enumerate(membership.log_posterior.T):
            members = np.flatnonzero(membership.labels == label)
            probabilities = np.exp(log_probabilities[members])
            threshold = min(MIN_CORE_PROBABILITY, np.quantile(probabilities, MAX_EXCLUDED_FRACTION))
            core_indices = members[probabilities >= threshold]
            classes = estimate_class_probabilities(self.values[core_indices], self.resources)
            candidates.append(Candidate(core_indices, classes))
        return candidates

    def _split_nested(self, members: np.ndarray, d: int) -> tuple[np.ndarray, int] | None:
        """Look for a stratum of lower dimension among `members`, whose network class is `d`.

        Return the mask of its points and its dimension, or None. Any thin slice of a noisy manifold
        looks like one of lower dimension, so the split must also predict the points better.
        """
        if d < 2 or len(members) < 2 * self.min_stratum_size:
            return None
        part = Segmenter.from_values(self.values[members], self.rng, self.resources)
        splits = []
        for mask in propose_nested_subsets(part.scores, part.projection, part.neighbor_distances):
            labels = np.where(mask, 0, 1)
            if np.bincount(labels, minlength=2).min() < MIN_PROPOSAL_FRACTION * MIN_STRATUM_POINTS:
                continue
            membership = fit_membership(part.scores, part.graph, labels, [d - 1, d], self.rng)
            if np.bincount(membership.labels, minlength=2).min() >= self.min_stratum_size:
                is_inner = membership.labels == 0
                gain = part._compute_split_gain(is_inner, ~is_inner, (d - 1, d))
                splits.append((gain, membership))
        for gain, membership in sorted(splits, key=itemgetter(0), reverse=True):
            if gain < MIN_SPLIT_GAIN:
                break
            inner, outer = part._read_candidates(membership)
            is_lower = inner.approximate_dimension < outer.approximate_dimension
            if is_lower and inner.probabilities @ outer.probabilities < MIN_AGREEMENT_TO_MERGE:
                return membership.labels == 0, inner.approximate_dimension
        return None

    def _compute_split_gain(
        self, is_inner: np.ndarray, is_outer: np.ndarray, dimensions: tuple[int, int]
    ) -> float:
        """Return the leave-one-out log likelihood of two strata, less that of their union as one.

        The gain is divided by the size of the inner stratum. `dimensions` has the inner one first.
        """

        def compute_log_density(mask: np.ndarray, d: int) -> np.ndarray:
            density = StratumDensity.fit(self.scores, np.flatnonzero(mask), d, self.rng)
            return density.compute_log_density(self.scores, is_training=True)

        is_either = is_inner | is_outer
        inner = compute_log_density(is_inner, dimensions[0])
        outer = compute_log_density(is_outer, dimensions[1])
        union = compute_log_density(is_either, max(dimensions))
        return float((np.logaddexp(inner, outer) - union)[is_either].sum() / is_inner.sum())

    def _merge_fragment(self, membership: Membership, dimensions: list[int]) -> np.ndarray:
        """Return each stratum's label after the smallest fragment, if any, joins its neighbor.

        The edge or the tapered end of a noisy manifold can look like one of lower dimension. Such a
        fragment overlaps its neighbor, and modeling it apart does not predict the points better.
        """
        labels = membership.labels
        merged_labels = np.arange(len(dimensions))
        for label in np.argsort(np.bincount(labels))[:-1]:
            is_inner = labels == label
            overlaps = np.exp(membership.log_likelihood[is_inner]).mean(axis=0)
            overlaps[label] = 0
            neighbor = overlaps.argmax()
            if overlaps[neighbor] <= MAX_DISTINCT_OVERLAP:
                continue
            both_dimensions = (dimensions[label], dimensions[neighbor])
            gain = self._compute_split_gain(is_inner, labels == neighbor, both_dimensions)
            if gain < MIN_SPLIT_GAIN:
                merged_labels[label] = neighbor
                break
        return merged_labels


def estimate_class_probabilities(rows: np.ndarray, resources: Resources) -> np.ndarray:
    """Return the local network's posterior for `rows`, taken as one stratum."""
    projection = Projection.fit(rows)
    anchors = select_evenly_spaced_indices(len(rows), POOLED_ANCHOR_COUNT)
    scores = projection.transform(rows)
    return estimate_local_posterior(scores, projection, anchors, resources).pooled


def _merge_agreeing(candidates: list[Candidate]) -> np.ndarray:
    """Return, for each candidate, the index of the candidate that it merges into.

    The network cannot compare dimensions in its class 0, so that class counts as no agreement.
    """
    merged_labels = np.arange(len(candidates))
    sizes = {index: len(each.core_indices) for index, each in enumerate(candidates)}
    probabilities = {index: each.probabilities[1:] for index, each in enumerate(candidates)}
    while len(sizes) > 1:
        agreements = {
            pair: probabilities[pair[0]] @ probabilities[pair[1]] for pair in combinations(sizes, 2)
        }
        pair = max(agreements, key=agreements.__getitem__)
        if agreements[pair] < MIN_AGREEMENT_TO_MERGE:
            break
        absorbed, kept = sorted(pair, key=sizes.__getitem__)
        weights = [sizes[kept], sizes[absorbed]]
        both = [probabilities[kept], probabilities.pop(absorbed)]
        probabilities[kept] = np.average(both, axis=0, weights=weights)
        sizes[kept] += sizes.pop(absorbed)
        merged_labels[merged_labels == absorbed] = kept
    return merged_labels
