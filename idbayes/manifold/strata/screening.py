"""A quick test for more than one stratum, which spares `analyze` the full search on most data."""

import numpy as np
from scipy.spatial.distance import cdist

from idbayes.manifold.normalization import select_evenly_spaced_indices
from idbayes.manifold.strata.local_network import estimate_local_posterior
from idbayes.manifold.strata.projection import Projection
from idbayes.manifold.strata.proposals import SPACING_NEIGHBORS
from idbayes.validation.resources import Resources

CANDIDATE_COUNT = 400
ANCHOR_COUNT = 48
# Anchors lie at density ranks that are evenly spaced before they are raised to this power. That
# favors dense points, among which a small stratum of low dimension would be.
DENSITY_RANK_EXPONENT = 1.6
# There are signs of strata if this many anchors give a second class this mean probability.
# `training/calibrate_strata.py` measures the test's error rates.
DISSENTING_ANCHOR_COUNT = 3
MIN_DISSENTING_PROBABILITY = 0.35


def has_signs_of_strata(values: np.ndarray, resources: Resources) -> bool:
    """Return whether the rows of `values` may hold strata of different dimensions."""
    projection = Projection.fit(values)
    scores = projection.transform(values)
    anchors = _select_anchors(projection.shrink_noise(scores))
    probabilities = estimate_local_posterior(scores, projection, anchors, resources).by_anchor
    commonest_class = probabilities.sum(axis=0).argmax()
    dissenting = np.sort(np.delete(probabilities, commonest_class, axis=1), axis=0)
    highest_means = dissenting[-DISSENTING_ANCHOR_COUNT:].mean(axis=0)
    return bool(highest_means.max() > MIN_DISSENTING_PROBABILITY)


def _select_anchors(points: np.ndarray) -> np.ndarray:
    """Return the indices of up to `ANCHOR_COUNT` points that cover the range of densities."""
    candidates = select_evenly_spaced_indices(len(points), CANDIDATE_COUNT)
    # Each candidate's nearest point is itself.
    neighbor_count = SPACING_NEIGHBORS.stop + 1
    distances = np.partition(cdist(points[candidates], points), neighbor_count, axis=1)
    nearest_distances = np.sort(distances[:, :neighbor_count])[:, 1:]
    by_density = candidates[nearest_distances[:, SPACING_NEIGHBORS].mean(axis=1).argsort()]
    fractions = ((np.arange(ANCHOR_COUNT) + 0.5) / ANCHOR_COUNT) ** DENSITY_RANK_EXPONENT
    return by_density[np.unique((fractions * len(candidates)).astype(np.intp))]
