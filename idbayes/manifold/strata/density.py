"""The density of a stratum: a mixture of local factor models, each with its own noise variance.

Each component is fitted to one neighborhood of the stratum's points, and has Student's t tails, so
that curvature and sparse regions cost little. A low-dimensional stratum has a much higher density
on itself than a stratum that crosses or surrounds it, and that decides each point's stratum.
"""

from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import logsumexp

from idbayes.linalg.pca import compute_eigenpairs

# A neighborhood has about this many points, plus as many again for each dimension.
POINTS_PER_DIMENSION = 20
OVERLAP = 1.5  # The mean number of neighborhoods that contain a point.
MIN_COMPONENT_POINTS = 12
DEGREES_OF_FREEDOM = 15
LLOYD_ITERATIONS = 2
MIN_RELATIVE_VARIANCE = 1e-7  # A smaller fraction of the leading variance is rounding error.
MIN_VARIANCE = 1e-14  # The scores have a variance of at most 1.
MAX_LEVERAGE = 0.8


class LocalFactorModel(NamedTuple):
    """One component. `whitening` has the `factor_count` signal axes first, then the noise axes."""

    mean: np.ndarray
    whitening: np.ndarray
    factor_count: int
    log_scale: float  # The log of the component's weight over its volume.
    member_indices: np.ndarray

    @classmethod
    def fit(cls, scores: np.ndarray, member_indices: np.ndarray, weight: float) -> LocalFactorModel:
        """Fit to the rows `member_indices` of `scores`, keeping the axes above the noise's edge."""
        members = scores[member_indices]
        point_count, axis_count = members.shape
        mean = members.mean(axis=0)
        centered = members - mean
        variances, axes = compute_eigenpairs(centered.T @ centered / (point_count - 1))
        variances = variances.clip(0) + MIN_RELATIVE_VARIANCE * variances[0] + MIN_VARIANCE

        ranks = np.arange(axis_count)
        remaining_axes = axis_count - ranks
        remaining_points = np.maximum(point_count - 1 - ranks, 1)
        tail_means = variances[::-1].cumsum()[::-1] / remaining_axes
        noise_edges = tail_means * (1 + np.sqrt(remaining_axes / remaining_points)) ** 2
        factor_count = int(np.argmax(variances <= noise_edges))
        noise_variance = tail_means[factor_count] * (point_count - 1)
        noise_variance /= remaining_points[factor_count]
        # The error of the fitted axes adds to a new point's residual.
        predictive_noise_variance = noise_variance * (1 + factor_count / point_count)
        variances = np.maximum(variances, noise_variance)
        variances[factor_count:] = predictive_noise_variance
        return cls(
            mean=mean,
            whitening=axes / np.sqrt(variances),
            factor_count=factor_count,
            log_scale=np.log(weight) - np.log(variances).sum() / 2,
            member_indices=member_indices,
        )

    def compute_log_density(self, scores: np.ndarray, *, is_training: bool) -> np.ndarray:
        """Return the weighted log density of each row, up to a constant that all components share.

        If `is_training`, `scores` is what was fitted, and each member gets its leave-one-out value.
        """
        signal, noise = np.hsplit((scores - self.mean) @ self.whitening, [self.factor_count])
        signal_distances = np.vecdot(signal, signal)
        noise_distances = np.vecdot(noise, noise)
        if is_training:
            members = self.member_indices
            leverages = ((signal_distances[members] + 1) / len(members)).clip(max=MAX_LEVERAGE)
            signal_distances[members] /= 1 - leverages
            noise_distances[members] /= (1 - leverages) ** 2
        exponent = (DEGREES_OF_FREEDOM + scores.shape[1]) / 2
        distances = signal_distances + noise_distances
        return self.log_scale - exponent * np.log1p(distances / DEGREES_OF_FREEDOM)


class StratumDensity(NamedTuple):
    """The intensity of one stratum's points: its density times its number of points."""

    components: tuple[LocalFactorModel, ...]

    @classmethod
    def fit(
        cls, scores: np.ndarray, member_indices: np.ndarray, d: int, rng: np.random.Generator
    ) -> StratumDensity:
        """Fit to the rows `member_indices` of `scores`, which lie near a manifold of dimension `d`.

        There must be at least `MIN_COMPONENT_POINTS` of them.
        """
        members = scores[member_indices]
        target_size = POINTS_PER_DIMENSION * (d + 1)
        center_count = max(round(OVERLAP * len(members) / target_size), 1)
        distances = cdist(find_centers(members, center_count, rng), members, "sqeuclidean")
        cell_sizes = np.bincount(distances.argmin(axis=0), minlength=len(distances))
        components = []
        for center_distances, cell_size in zip(distances, cell_sizes, strict=True):
            size = max(int(OVERLAP * cell_size), target_size // 2, MIN_COMPONENT_POINTS)
            nearest = np.argsort(center_distances)[:size]
            weight = max(int(cell_size), 1)
            components.append(LocalFactorModel.fit(scores, member_indices[nearest], weight))
        return cls(tuple(components))

    def compute_log_density(self, scores: np.ndarray, *, is_training: bool = False) -> np.ndarray:
        """Return the log intensity at each row. `is_training` is as in `LocalFactorModel`."""
        terms = [
            component.compute_log_density(scores, is_training=is_training)
            for component in self.components
        ]
        return logsumexp(terms, axis=0)


def find_centers(points: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Return up to `count` centers from a few iterations of k-means.

    The seeding favors distant points less than k-means++ does, since outliers need no center.
    """
    centers = points[[rng.integers(len(points))]]
    distances = cdist(centers, points)[0]
    for _ in range(count - 1):
        weights = np.sqrt(distances) + MIN_VARIANCE
        center = points[[rng.choice(len(points), p=weights / weights.sum())]]
        centers = np.vstack([centers, center])
        distances = np.minimum(distances, cdist(center, points)[0])
    for _ in range(LLOYD_ITERATIONS):
        cells = cdist(points, centers, "sqeuclidean").argmin(axis=1)
        is_member = np.unique(cells)[:, None] == cells
        centers = is_member @ points / is_member.sum(axis=1, keepdims=True)
    return centers
