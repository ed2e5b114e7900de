"""Noise matching: measure each group's noise, and add noise to the cleaner groups.

Counts are thinned to a common library size, and normal noise is added until the noise eigenvalues
hold the same fraction of the variance in every group.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from idbayes.linalg.eigenvalue_shrinkage import (
    MIN_NOISE_FRACTION,
    fit_noise_spectrum,
)
from idbayes.linalg.pearson_residuals import compute_pearson_residuals, is_count_data
from idbayes.manifold.subsampling import get_max_row_count
from idbayes.studies.samples import GroupSample
from idbayes.validation.arrays import argsort_rows_by_value, to_dense_floats
from idbayes.validation.resources import Resources, track_progress

# The flatness of a noise floor whose level falls by 40% from end to end.
MIN_FLOOR_FLATNESS = 0.85
# By sampling error alone, the noise fractions of two groups differ by less than this, relatively.
NOISE_FRACTION_TOLERANCE = 0.05
MAX_NOISE_FRACTION = 0.99  # Keeps the noise-to-signal ratio finite.
MAX_COUNT_CHECK_ROWS = 300  # The subsample from which a group is recognized as counts.
# Iterations of the secant method. The noise-to-signal ratio is nearly linear in the added variance.
SECANT_ITERATIONS = 2
MAX_SECANT_FACTOR = 4  # One iteration changes the added variance by at most this factor.


@dataclass(frozen=True, eq=False, kw_only=True)
class NoiseLevel:
    """A summary of the noise eigenvalues of one group.

    Attributes
    ----------
    fraction : float
        Their fraction of `total_variance`.
    flatness : float
        1 if they follow the Marchenko-Pastur distribution, and 0 if their level halves.
    has_signal : bool
        Whether any principal component is significantly above them.
    unique_variances : ndarray
        Each column's variance that it shares with no other column.
    total_variance : float
    """

    fraction: float
    flatness: float
    has_signal: bool
    unique_variances: np.ndarray
    total_variance: float

    @property
    def has_noise_floor(self) -> bool:
        is_flat = self.flatness > MIN_FLOOR_FLATNESS
        return self.has_signal and is_flat and self.fraction > MIN_NOISE_FRACTION

    @property
    def noise_to_signal_ratio(self) -> float:
        return self.fraction / (1 - self.fraction)

    @property
    def relative_unique_variances(self) -> np.ndarray:
        """`unique_variances` divided by the variance of the signal."""
        return self.unique_variances / (self.total_variance * (1 - self.fraction))


@dataclass(frozen=True, eq=False, kw_only=True)
class NoiseAdjustment:
    """The random transformation that gives one group the matched noise.

    Attributes
    ----------
    sample : GroupSample
    matched_size : int
        The number of points from which a noise spectrum is fitted.
    keep_probability : float or None
        The probability of the binomial thinning of counts. None if the data is not counts.
    added_variance : float or ndarray
        The variance of the added normal noise, for all columns or for each.
    is_isotropic : bool
        Whether the noise is assumed to have the same variance in every column.
    """

    sample: GroupSample
    matched_size: int
    keep_probability: float | None = None
    added_variance: np.ndarray | float = 0.0
    is_isotropic: bool = False

    @property
    def is_counts(self) -> bool:
        return self.keep_probability is not None

    @property
    def is_random(self) -> bool:
        """Whether `transform_rows` depends on the generator."""
        is_thinned = self.keep_probability is not None and self.keep_probability < 1
        return is_thinned or bool(np.any(self.added_variance))

    def transform_rows(self, values: Any, rng: np.random.Generator) -> np.ndarray:
        """Return dense or sparse `values` with the matched noise. Counts become residuals."""
        if self.keep_probability is None:
            rows = to_dense_floats(values)
        else:
            counts = sparse.csr_array(values, dtype=np.int64, copy=True)
            counts.data = rng.binomial(counts.data, self.keep_probability)
            rows = compute_pearson_residuals(counts)
        if np.any(self.added_variance):
            rows = rows + np.sqrt(self.added_variance) * rng.standard_normal(rows.shape)
        return rows

    def measure_noise(self) -> NoiseLevel:
        """Return the noise level of `matched_size` transformed points, chosen with a fixed seed."""
        rng = np.random.default_rng(0)
        values, value_order = read_coordinates_with_order(self.sample)
        subsample_indices = rng.permutation(value_order)[: self.matched_size]
        rows = self.transform_rows(values[subsample_indices], rng)
        spectrum = fit_noise_spectrum(rows, self.is_isotropic)
        total_variance = float(rows.var(axis=0).sum())
        if spectrum is None:  # There are too few rows or columns to show a noise floor.
            return NoiseLevel(
                fraction=0.0,
                flatness=0.0,
                has_signal=True,
                unique_variances=np.zeros(rows.shape[1]),
                total_variance=total_variance,
            )
        return NoiseLevel(
            fraction=min(spectrum.noise_fraction, MAX_NOISE_FRACTION),
            flatness=spectrum.flatness,
            has_signal=spectrum.has_signal,
            unique_variances=spectrum.noise**2,
            total_variance=total_variance,
        )


class NoiseMeasurement(NamedTuple):
    """A group's adjustment before any noise is added, and its noise level under that."""

    adjustment: NoiseAdjustment
    level: NoiseLevel


def measure_group_noise(
    samples: Sequence[GroupSample], *, has_shared_columns: bool, resources: Resources
) -> list[NoiseMeasurement]:
    """Measure the noise of each of `samples`. Counts of shared columns are first thinned.

    If the columns of any group are uncorrelated, as principal scores are, only their variances can
    show the noise. Every group is then measured with isotropic noise.
    """
    adjustments = _build_initial_adjustments(samples, has_shared_columns)
    measurements = []
    for adjustment in track_progress(resources, adjustments, len(samples), "Measuring noise"):
        level = adjustment.measure_noise()
        if not level.has_signal:
            break
        measurements.append(NoiseMeasurement(adjustment, level))
    else:
        return measurements

    adjustments = [replace(adjustment, is_isotropic=True) for adjustment in adjustments]
    return [
        NoiseMeasurement(adjustment, adjustment.measure_noise())
        for adjustment in track_progress(resources, adjustments, len(samples), "Measuring noise")
    ]


def match_noise_level(
    measurement: NoiseMeasurement, target: NoiseLevel, *, has_shared_columns: bool
) -> NoiseAdjustment:
    """Return the adjustment that raises the noise fraction of `measurement` to that of `target`."""
    adjustment, level = measurement
    column_weights = _compute_column_weights(measurement, target, has_shared_columns)
    required_increase = target.noise_to_signal_ratio - level.noise_to_signal_ratio
    added_variance = required_increase * (1 - level.fraction) * level.total_variance

    if required_increase > NOISE_FRACTION_TOLERANCE * target.noise_to_signal_ratio:
        for _ in range(SECANT_ITERATIONS):
            candidate = replace(adjustment, added_variance=added_variance * column_weights)
            increase = candidate.measure_noise().noise_to_signal_ratio - level.noise_to_signal_ratio
            increase = np.clip(
                increase,
                required_increase / MAX_SECANT_FACTOR,
                required_increase * MAX_SECANT_FACTOR,
            )
            added_variance *= required_increase / increase
    return replace(adjustment, added_variance=added_variance * column_weights)


def read_coordinates_with_order(sample: GroupSample) -> tuple[Any, np.ndarray]:
    """Return the dense or sparse coordinates of `sample`, and the indices that sort them by value.

    Random draws are assigned in that order, so that no result depends on the order of the rows.
    """
    points = sample.get_points()
    values = points.coordinates(points.positions)
    return values, argsort_rows_by_value(values)


def _build_initial_adjustments(
    samples: Sequence[GroupSample], has_shared_columns: bool
) -> list[NoiseAdjustment]:
    """Return an adjustment without added noise for each of `samples`.

    Each matched size is limited to the compute budget. If the sizes were equal, they stay equal.
    """
    sizes = []
    for sample in samples:
        points = sample.get_points()
        max_row_count = get_max_row_count(points.n_columns or 1)
        sizes.append(min(sample.matched_size, len(points.positions), max_row_count))
    if len({sample.matched_size for sample in samples}) == 1:
        sizes = [min(sizes)] * len(samples)

    keep_probabilities: list[float | None] = [None] * len(samples)
    log_library_sizes = _compute_mean_log_library_sizes(samples)
    if log_library_sizes is not None and has_shared_columns:
        keep_probabilities = np.exp(log_library_sizes.min() - log_library_sizes).tolist()
    elif log_library_sizes is not None:
        keep_probabilities = [1.0] * len(samples)
    return [
        NoiseAdjustment(sample=sample, matched_size=size, keep_probability=probability)
        for sample, size, probability in zip(samples, sizes, keep_probabilities, strict=True)
    ]


def _compute_mean_log_library_sizes(samples: Sequence[GroupSample]) -> np.ndarray | None:
    """Return each sample's mean of log(1 + row total), or None unless all of them are counts."""
    means = []
    for sample in samples:
        values, value_order = read_coordinates_with_order(sample)
        stride = len(value_order) // MAX_COUNT_CHECK_ROWS + 1
        if not is_count_data(to_dense_floats(values[value_order[::stride]])):
            return None
        means.append(np.log1p(values.sum(axis=1, dtype=float)).mean())
    return np.array(means)


def _compute_column_weights(
    measurement: NoiseMeasurement, target: NoiseLevel, has_shared_columns: bool
) -> np.ndarray | float:
    """Return each column's fraction of the added variance, as a scalar if all are equal.

    With shared columns, noise goes to the columns in which `target` has more. Otherwise it is
    proportional to the group's own noise.
    """
    adjustment, level = measurement
    if adjustment.is_counts or (level.fraction == 0 and not has_shared_columns):
        return 1 / len(level.unique_variances)
    weights = level.unique_variances
    if has_shared_columns:
        deficits = (target.relative_unique_variances - level.relative_unique_variances).clip(0)
        weights = deficits + MIN_NOISE_FRACTION * target.relative_unique_variances
    return weights / weights.sum()
