"""The dimension as a curve over scale, and the detection of a plateau in that curve.

Distance ratios, ball counts, lattices and graphs all use this one rule.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtri

# On a plateau, the largest d is at most this factor times the smallest.
PLATEAU_TOLERANCE = 1.1
# Two levels of d are distinct if they differ by more than this factor.
DISTINCT_LEVEL_FACTOR = PLATEAU_TOLERANCE**2
# A range is a plateau if it is within PLATEAU_TOLERANCE with more than this probability.
MIN_PLATEAU_PROBABILITY = 0.5
# A candidate range must span at least these factors in the radius and in the neighbor count.
MIN_RADIUS_FACTOR = 1.4
MIN_COUNT_FACTOR = 4
# A range is steep if d changes by more than this factor over it.
STEEP_CHANGE_FACTOR = 1.15
# A change of d is significant if it has more than this probability.
SIGNIFICANCE_PROBABILITY = 0.95
# Two ranges are tied if their mean changes of log d are within this factor.
TIED_CHANGE_FACTOR = 1.5
# The length scale of the Gaussian process prior on log d, in units of log(neighbor count).
LENGTH_SCALE = 3.0
# The prior variance of a constant added to log d, which leaves the curve's level free.
LEVEL_PRIOR_VARIANCE = 10
# The fraction of each estimate's variance that is added as independent noise.
NUGGET_FRACTION = 0.01
CURVE_DRAW_COUNT = 400


class Plateau(NamedTuple):
    """The scales with indices `first` to `last`, inclusive.

    `probability` is the posterior probability that d is within `PLATEAU_TOLERANCE` over them.
    """

    first: int
    last: int
    probability: float

    @property
    def is_probable(self) -> bool:
        """Whether `probability` exceeds `MIN_PLATEAU_PROBABILITY`."""
        return self.probability > MIN_PLATEAU_PROBABILITY


@dataclass(frozen=True, eq=False)
class ProfileCurve:
    """Posterior draws of the dimension at a sequence of scales.

    Attributes
    ----------
    radius : ndarray of shape (n_scales,)
        The radii, in ascending order.
    neighbor_count : ndarray of shape (n_scales,)
        The mean number of neighbors within each radius.
    log_d : ndarray of shape (n_draws, n_scales)
        The draws of log d.
    """

    radius: np.ndarray
    neighbor_count: np.ndarray
    log_d: np.ndarray

    @classmethod
    def from_estimates(
        cls, radius: np.ndarray, neighbor_count: np.ndarray, d: np.ndarray, log_d_error: np.ndarray
    ) -> ProfileCurve:
        """Fit a Gaussian process to estimates `d` from nested balls.

        `log_d_error` is the standard error of the logarithm of each estimate.
        """
        # The pairs in a smaller ball are among those of a larger one, so the errors correlate.
        smaller_count = np.minimum.outer(neighbor_count, neighbor_count)
        larger_count = np.maximum.outer(neighbor_count, neighbor_count)
        error_correlation = smaller_count / larger_count + NUGGET_FRACTION * np.eye(len(d))
        error_covariance = np.outer(log_d_error, log_d_error) * error_correlation
        prior_covariance = build_matern_covariance(neighbor_count) + LEVEL_PRIOR_VARIANCE
        gain = np.linalg.solve(prior_covariance + error_covariance, prior_covariance).T
        covariance = gain @ error_covariance
        log_d = np.random.default_rng(0).multivariate_normal(
            mean=gain @ np.log(d),
            cov=(covariance + covariance.T) / 2,
            size=CURVE_DRAW_COUNT,
            check_valid="ignore",
            method="eigh",
        )
        return cls(radius=radius, neighbor_count=neighbor_count, log_d=log_d)

    def find_most_stable_range(self, *, prefer_largest_scale: bool = True) -> Plateau:
        """Return the candidate range over which d changes least, even if it is no plateau.

        Noise can produce a plateau, so ranges within the noise are excluded. A manifold whose
        folds touch can produce one at too high a level, so only the lowest of distinct plateaus
        is eligible. On a constant slope the ranges tie, and sampling error would decide among
        them. `prefer_largest_scale` then selects the last tied range, and False the first.
        """
        ranges = self._exclude_noise_ranges(self._list_candidate_ranges())
        changes = np.array([self._compute_log_change(first, last) for first, last in ranges])
        probabilities = (changes < np.log(PLATEAU_TOLERANCE)).mean(axis=1)
        mean_changes = changes.mean(axis=1)

        log_levels = np.array([self.log_d[:, first : last + 1].mean() for first, last in ranges])
        lowest_log_level = log_levels[probabilities > MIN_PLATEAU_PROBABILITY].min(initial=np.inf)
        mean_changes[log_levels > lowest_log_level + np.log(DISTINCT_LEVEL_FACTOR)] = np.inf

        tied_indices = np.flatnonzero(mean_changes <= TIED_CHANGE_FACTOR * mean_changes.min())
        best_index = tied_indices[-1] if prefer_largest_scale else tied_indices[0]
        first, last = ranges[best_index]
        return Plateau(first=first, last=last, probability=float(probabilities[best_index]))

    def is_steep(self, scale_range: Plateau) -> bool:
        """Return whether d changes significantly more than `STEEP_CHANGE_FACTOR` over the range."""
        changes = self._compute_log_change(scale_range.first, scale_range.last)
        return bool((changes > np.log(STEEP_CHANGE_FACTOR)).mean() > SIGNIFICANCE_PROBABILITY)

    def find_plateau(self) -> Plateau | None:
        """Return the widest plateau that contains the most stable range, or None if none does."""
        stable_range = self.find_most_stable_range()
        is_too_short = self._min_end_indices[stable_range.first] > stable_range.last
        if not stable_range.is_probable or is_too_short:
            return None
        plateaus = []
        for first in range(stable_range.first + 1):
            for last in range(stable_range.last, len(self.radius)):
                is_constant = self._compute_log_change(first, last) < np.log(PLATEAU_TOLERANCE)
                candidate = Plateau(first=first, last=last, probability=float(is_constant.mean()))
                if candidate.is_probable:
                    plateaus.append(candidate)
        return max(plateaus, key=lambda each: (each.last - each.first, each.probability))

    @property
    def _min_end_indices(self) -> np.ndarray:
        """For each scale, the first index at which a range that starts there is long enough."""
        return np.maximum(
            np.searchsorted(self.radius, MIN_RADIUS_FACTOR * self.radius),
            np.searchsorted(self.neighbor_count, MIN_COUNT_FACTOR * self.neighbor_count),
        )

    def _list_candidate_ranges(self) -> list[tuple[int, int]]:
        """Return (first, last) of the shortest valid range from each scale, or the whole curve."""
        scale_count = len(self.radius)
        end_indices = self._min_end_indices
        end_indices = end_indices[end_indices < scale_count]
        if len(end_indices) == 0:
            return [(0, scale_count - 1)]
        return list(enumerate(end_indices.tolist()))

    def _exclude_noise_ranges(self, ranges: list[tuple[int, int]]) -> list[tuple[int, int]]:
        """Drop the ranges before the steepest decline of d, if that decline is due to noise.

        Noise causes a large decline that then slows. The decline due to a boundary accelerates.
        """
        d = np.exp(self.log_d)
        mean_d = d.mean(axis=0)
        if mean_d[0] < DISTINCT_LEVEL_FACTOR * mean_d.min():
            return ranges
        first, last = np.transpose(ranges)
        decline_rates = (d[:, first] - d[:, last]) / np.log(self.radius[last] / self.radius[first])
        lowest_index = mean_d[last].argmin()
        steepest_index = int(decline_rates[:, : lowest_index + 1].mean(axis=0).argmax())
        is_slowing = decline_rates[:, steepest_index] > decline_rates[:, lowest_index]
        if is_slowing.mean() > SIGNIFICANCE_PROBABILITY:
            return ranges[steepest_index:]
        return ranges

    def _compute_log_change(self, first: int, last: int) -> np.ndarray:
        """Return each draw's maximum minus minimum of log d, over scales `first` to `last`."""
        return np.ptp(self.log_d[:, first : last + 1], axis=1)


def find_profile_plateau(profile: pd.DataFrame, ci_prob: float) -> Plateau | None:
    """Return the plateau of a table from `scale_profile`, or None if it has none.

    `ci_prob` is the probability of the table's intervals, from `lower` to `upper`.
    """
    radius, d, lower, upper = profile[["radius", "d", "lower", "upper"]].to_numpy().T
    neighbor_count = profile["n2" if "n2" in profile else "k_outer"].to_numpy()
    log_d_error = np.log(upper / lower) / (2 * ndtri((1 + ci_prob) / 2))
    return ProfileCurve.from_estimates(radius, neighbor_count, d, log_d_error).find_plateau()


def has_noise_below_plateau(profile: pd.DataFrame, plateau: Plateau) -> bool:
    """Return whether `profile` has a distinctly higher d at scales below `plateau` than on it."""
    d = profile["d"].to_numpy()
    level = np.median(d[plateau.first : plateau.last + 1])
    return bool(d[: plateau.first + 1].max() > DISTINCT_LEVEL_FACTOR * level)


def build_matern_covariance(neighbor_count: np.ndarray) -> np.ndarray:
    """Return the prior covariance of log d: Matern 5/2 in log(`neighbor_count`), of variance 1."""
    log_count = np.log(neighbor_count)
    distance = np.sqrt(5) * np.abs(np.subtract.outer(log_count, log_count)) / LENGTH_SCALE
    return (1 + distance + distance**2 / 3) * np.exp(-distance)
