"""The projection of rows onto their leading principal axes, which discards most of their noise."""

from typing import NamedTuple

import numpy as np

from idbayes.linalg.pca import compute_leading_axes, compute_numerical_rank

# Twice the largest dimension that the local network reports, so that a noise floor remains visible.
MAX_AXES = 24
NORM_CLIP_QUANTILE = 0.97  # Longer rows are shortened, so that no outlier determines an axis.
# The variance at this fraction of the spectrum's length stands for the noise floor.
NOISE_FLOOR_POSITION = 0.8
MIN_SHRUNK_VARIANCE_FRACTION = 0.15
MIN_AXES_FOR_SHRINKAGE = 6  # Fewer axes show no noise floor.


class Projection(NamedTuple):
    """A linear map to at most `MAX_AXES` principal scores, the first of which has unit variance.

    Attributes
    ----------
    mean : ndarray of shape (n_columns,)
    axes : ndarray of shape (n_columns, n_axes)
        The principal axes, divided by the standard deviation along the first.
    variances : ndarray of shape (n_axes,)
        The variance of each score.
    """

    mean: np.ndarray
    axes: np.ndarray
    variances: np.ndarray

    @classmethod
    def fit(cls, rows: np.ndarray) -> Projection:
        """Fit to `rows`, which are dense, finite and not all equal."""
        mean = rows.mean(axis=0)
        centered = rows - mean
        magnitude = abs(centered).max()
        centered /= magnitude
        norms = np.linalg.norm(centered, axis=1, keepdims=True) + 1e-300
        centered *= np.minimum(1, np.quantile(norms, NORM_CLIP_QUANTILE) / norms)
        axes = compute_leading_axes(centered, MAX_AXES)
        variances = ((centered @ axes) ** 2).mean(axis=0)
        rank = compute_numerical_rank(variances)
        return cls(
            mean=mean,
            axes=axes[:, :rank] / (magnitude * np.sqrt(variances[0])),
            variances=variances[:rank] / variances[0],
        )

    def transform(self, rows: np.ndarray) -> np.ndarray:
        """Return the scores of `rows`."""
        return (rows - self.mean) @ self.axes

    def compute_squared_residuals(self, rows: np.ndarray) -> np.ndarray:
        """Return each row's squared distance from the axes' span, in the units of the scores."""
        scaled = (rows - self.mean) * np.linalg.norm(self.axes[:, 0])
        scores = self.transform(rows)
        return (np.vecdot(scaled, scaled) - np.vecdot(scores, scores)).clip(0)

    def shrink_noise(self, scores: np.ndarray) -> np.ndarray:
        """Return `scores` with the noise floor subtracted from the variance along each axis.

        Neighbors are selected in these coordinates, so that noise does not decide who they are.
        """
        axis_count = len(self.variances)
        if axis_count < MIN_AXES_FOR_SHRINKAGE:
            return scores
        noise_floor = self.variances[int(NOISE_FLOOR_POSITION * axis_count)]
        signal_fraction = 1 - noise_floor / self.variances
        return scores * np.sqrt(signal_fraction.clip(MIN_SHRUNK_VARIANCE_FRACTION))
