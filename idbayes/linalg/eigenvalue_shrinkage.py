"""Denoising by eigenvalue shrinkage, for estimating the dimension at a scale.

Noise in many columns adds far more to that dimension than the signal does. Once the rows and the
columns are divided by their noise levels, the noise eigenvalues follow the Marchenko-Pastur
distribution. This noise floor is subtracted from the variance along each principal axis. A spectrum
that keeps decaying to its last eigenvalue has no noise floor, and is not changed.
"""

import math
from typing import NamedTuple

import numpy as np

from idbayes.linalg.column_noise import fit_column_noise
from idbayes.linalg.factor_analysis import ROW_NOISE_PRIOR_WEIGHT
from idbayes.linalg.noise_edge import (
    FACTOR_THRESHOLD_QUANTILE,
    compute_marchenko_pastur_spectrum,
    compute_noise_threshold,
)
from idbayes.linalg.pca import compute_principal_axes

# The relative positions in the descending spectrum at which its level is compared.
UPPER_LEVEL_POSITION = 0.25
NOISE_LEVEL_POSITION = 0.9
MIN_AXES = 20  # Fewer eigenvalues cannot show the shape of a noise floor.
MIN_NOISE_FRACTION = 0.01  # A noise floor with less of the total variance is not removed.
MIN_OFF_MEDIAN_FRACTION = 0.03  # A column is excluded unless this many rows differ from its median.
MEDIAN_SAMPLE_SIZE = 50
NOISE_SAMPLE_SIZE = 1000
SIGNAL_THRESHOLD_QUANTILE = 2 * FACTOR_THRESHOLD_QUANTILE  # For the first eigenvalue.
MAX_FIRST_AXIS_SHRINKAGE = 0.99  # So that at least one axis remains.


class NoiseFloor(NamedTuple):
    """Data with its noise floor removed.

    Attributes
    ----------
    signal : ndarray
        Coordinates whose distances are those of the input rows without the noise.
    noise : ndarray
        The standard deviation of the removed noise in each column that was used.
    noise_fraction : float
        The fraction of the total variance that was removed.
    """

    signal: np.ndarray
    noise: np.ndarray
    noise_fraction: float


class NoiseSpectrum(NamedTuple):
    """The PCA of data whose rows and columns are divided by their noise levels.

    Attributes
    ----------
    centered : ndarray
        The centered rows, in the columns that are used.
    noise : ndarray
        The noise standard deviation of every input column, or 0 if it is excluded.
    row_noise : ndarray
        Each row's relative noise level.
    axes : ndarray
        The principal axes, as columns.
    levels : ndarray
        The principal variances divided by `expected_variances`. Constant for pure noise.
    expected_variances : ndarray
        The principal variances that unit noise would give.
    """

    centered: np.ndarray
    noise: np.ndarray
    row_noise: np.ndarray
    axes: np.ndarray
    levels: np.ndarray
    expected_variances: np.ndarray

    @classmethod
    def from_rows(cls, rows: np.ndarray, noise: np.ndarray, row_noise: np.ndarray) -> NoiseSpectrum:
        """Compute the spectrum of `rows`, which has a column for each positive `noise`."""
        short_side, long_side = sorted([len(rows) - 1, rows.shape[1]])
        centered = rows - rows.mean(axis=0)
        whitened = centered / noise[noise > 0] / row_noise[:, None]
        eigenvalues, axes = compute_principal_axes(whitened, short_side)
        expected_variances = compute_marchenko_pastur_spectrum(short_side, long_side)
        return cls(
            centered=centered,
            noise=noise,
            row_noise=row_noise,
            axes=axes,
            levels=eigenvalues[:short_side] / long_side / expected_variances,
            expected_variances=expected_variances,
        )

    def select_rows(self, indices: np.ndarray) -> NoiseSpectrum:
        """Return the spectrum of the rows at `indices`, with the same noise levels."""
        return NoiseSpectrum.from_rows(self.centered[indices], self.noise, self.row_noise[indices])

    @property
    def noise_level(self) -> float:
        """The variance of the noise floor, in units of `noise`."""
        return float(self.levels[int(NOISE_LEVEL_POSITION * len(self.levels))])

    @property
    def flatness(self) -> float:
        """1 if `levels` is constant, as for noise, down to 0 if it halves, as for signal."""
        upper_level = self.levels[int(UPPER_LEVEL_POSITION * len(self.levels))]
        level_ratio = min(upper_level, 2 * self.noise_level) / self.noise_level
        return float(1 - (level_ratio - 1) ** 2)

    @property
    def has_signal(self) -> bool:
        """Whether an axis exceeds the noise edge. If none does, every column is a dimension."""
        n, p = self.centered.shape
        first_variance = self.levels[0] * self.expected_variances[0] * max(n - 1, p) / n
        threshold = compute_noise_threshold(n, p, SIGNAL_THRESHOLD_QUANTILE)
        return bool(first_variance > self.noise_level * threshold)

    @property
    def noise_fraction(self) -> float:
        """The noise floor's fraction of the total variance."""
        unit = self.noise.max()  # Dividing by it keeps the squares within the float range.
        noise_variance = self.noise_level * ((self.noise / unit) ** 2).sum()
        return float(noise_variance / (self.centered / unit).var(axis=0).sum())

    def subtract_noise_level(self, fraction: float) -> np.ndarray:
        """Return the rows' coordinates with `fraction` of the noise floor removed on each axis."""
        return self._shrink_axes(fraction * self.noise_level / self.levels)

    def subtract_noise_edge(self, fraction: float) -> np.ndarray:
        """Return the rows' coordinates with `fraction` of the noise edge removed on each axis.

        The edge is the largest variance that the noise can give an axis, so no noise axis remains.
        """
        expected = self.expected_variances
        removed_fractions = fraction * self.noise_level / self.levels * expected[0] / expected
        removed_fractions[0] = min(removed_fractions[0], MAX_FIRST_AXIS_SHRINKAGE)
        return self._shrink_axes(removed_fractions)

    def _shrink_axes(self, removed_fractions: np.ndarray) -> np.ndarray:
        """Return the rows' coordinates with `removed_fractions` of each axis's variance removed."""
        noise_std = self.noise[self.noise > 0]
        is_kept = removed_fractions < 1
        axes = self.axes[:, is_kept]
        gains = np.sqrt(1 - removed_fractions[is_kept])
        # In the units of the input the axes are not orthogonal. This map restores the distances.
        to_input_units = np.linalg.qr(axes * noise_std[:, None], mode="r")
        return self.centered / noise_std @ axes * gains @ to_input_units.T


def fit_noise_floor(rows: np.ndarray) -> NoiseFloor | None:
    """Remove the noise floor from `rows`. Return None if they have none, or have no signal."""
    spectrum = fit_noise_spectrum(rows)
    if spectrum is None or not spectrum.has_signal:
        return None
    noise_fraction = spectrum.flatness * spectrum.noise_fraction
    if noise_fraction < MIN_NOISE_FRACTION:
        return None
    removed_std = np.sqrt(spectrum.flatness * spectrum.noise_level)
    return NoiseFloor(
        signal=spectrum.subtract_noise_level(spectrum.flatness),
        noise=spectrum.noise[spectrum.noise > 0] * removed_std,
        noise_fraction=noise_fraction,
    )


def fit_noise_spectrum(rows: np.ndarray, isotropic_noise: bool = False) -> NoiseSpectrum | None:
    """Fit the noise levels of `rows`, and return their spectrum.

    `isotropic_noise` gives every column one noise variance. Returns None below `MIN_AXES` axes.
    """
    # A nearly constant column, such as a rare gene, would give an axis determined by a single row.
    sorted_sample = np.sort(rows[:: len(rows) // MEDIAN_SAMPLE_SIZE + 1], axis=0)
    medians = sorted_sample[len(sorted_sample) // 2]
    is_used = (rows != medians).mean(axis=0) > MIN_OFF_MEDIAN_FRACTION
    rows = rows.compress(is_used, axis=1)
    if min(len(rows) - 1, rows.shape[1]) < MIN_AXES:
        return None
    unit = np.ptp(rows, axis=0).max()
    if isotropic_noise:
        return NoiseSpectrum.from_rows(rows, unit * is_used, np.ones(len(rows)))
    column_noise = np.zeros(len(is_used))
    column_noise[is_used], row_noise = _fit_column_and_row_noise((rows - rows.mean(axis=0)) / unit)
    return NoiseSpectrum.from_rows(rows, unit * column_noise, row_noise)


def _fit_column_and_row_noise(centered: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each column's noise standard deviation, and each row's relative noise level."""
    noise_std, is_fitted, factor_fit = fit_column_noise(
        centered[:: math.ceil(len(centered) / NOISE_SAMPLE_SIZE)],
        centered.std(axis=0),
        max_factors=64,
        rows_per_factor=4,
        min_noise_fraction=0.01,
        max_iterations=3,
    )
    rows = centered[:, is_fitted]
    residuals = (rows - factor_fit.compute_scores(rows) @ factor_fit.loadings.T) / noise_std[
        is_fitted
    ]
    sums_of_squares = np.einsum("ij,ij->i", residuals, residuals) + ROW_NOISE_PRIOR_WEIGHT
    return noise_std, np.sqrt(sums_of_squares / sums_of_squares.mean())
