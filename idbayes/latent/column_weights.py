"""The centering and the noise weights that `Embedding` applies to preprocessed rows."""

from typing import NamedTuple

import numpy as np

from idbayes.diagnostics import Diagnostic, Remedy
from idbayes.latent.factor_fitting import NoiseKind
from idbayes.latent.holdout import Holdout
from idbayes.linalg.column_noise import fit_column_noise, get_max_factor_count
from idbayes.preprocessing.scaling import compute_column_std

# The limits of the factor model that estimates each column's noise.
NOISE_FIT_ROW_COUNT = 400
NOISE_FIT_MAX_FACTORS = 24
NOISE_FIT_ROWS_PER_FACTOR = 8
NOISE_FIT_ITERATIONS = 3
# A column's noise is at least this fraction of its standard deviation, and of the median noise.
MIN_NOISE_FRACTION = 0.1

# By default the weights are validated on this many rows.
VALIDATION_ROW_COUNT = 1000
# With fewer columns than this, curvature is mistaken for a column's noise.
MIN_WEIGHTED_COLUMNS = 8
# The weights are used if they multiply the predicted variance by MIN_PREDICTION_RATIO, and the
# improvement exceeds Z_THRESHOLD standard errors.
MIN_PREDICTION_RATIO = 1.15
Z_THRESHOLD = 3


class ColumnWeights(NamedTuple):
    """The affine map ``(values - mean) / scale / noise_std`` into the units of the surface.

    Attributes
    ----------
    mean : ndarray of shape (n_columns,)
    scale : float
        The largest standard deviation of a column. It keeps the values near 1.
    noise_std : ndarray of shape (n_columns,), or None
        Each column's noise, with a root mean square of 1. None if the columns are not weighted.
    """

    mean: np.ndarray
    scale: float
    noise_std: np.ndarray | None = None

    @classmethod
    def fit(cls, rows: np.ndarray, noise: NoiseKind | None) -> tuple[ColumnWeights, np.ndarray]:
        """Return the map for `rows`, which are complete and shuffled, and the mapped rows.

        The columns are weighted if `noise` is "unequal", or if it is None and the weights improve
        the prediction of held-out entries.
        """
        max_std = float(compute_column_std(rows).max())
        weights = cls(mean=rows.mean(axis=0), scale=max_std if max_std > 0 else 1.0)
        rows = weights.transform(rows)
        if noise == "equal":
            return weights, rows
        noise_std = _estimate_noise_std(rows, validate=noise is None)
        if noise_std is None:
            return weights, rows
        return weights._replace(noise_std=noise_std), rows / noise_std

    @property
    def diagnostics(self) -> list[Diagnostic]:
        if self.noise_std is None:
            return []
        remedy = Remedy(python='Pass noise="equal" to keep the column scales.', command="")
        message = "Each column is divided by the standard deviation of its noise."
        return [Diagnostic("noise_weighting", message, {"noise_std": self.noise_std}, remedy)]

    def transform(self, values: np.ndarray) -> np.ndarray:
        return (values - self.mean) / self._divisors

    def inverse_transform(self, values: np.ndarray) -> np.ndarray:
        return self.mean + self._divisors * values

    @property
    def _divisors(self) -> np.ndarray | float:
        return self.scale if self.noise_std is None else self.scale * self.noise_std


def _estimate_noise_std(rows: np.ndarray, *, validate: bool) -> np.ndarray | None:
    """Return each column's relative noise under a factor model.

    Returns None if there are too few rows or columns for one factor or, with `validate`, if
    dividing by the noise does not improve the prediction of held-out entries.
    """
    sample = rows[:NOISE_FIT_ROW_COUNT]
    varying_count = int((np.ptp(sample, axis=0) > 0).sum())
    max_factor_count = get_max_factor_count(
        len(sample),
        varying_count,
        max_factors=NOISE_FIT_MAX_FACTORS,
        rows_per_factor=NOISE_FIT_ROWS_PER_FACTOR,
    )
    if max_factor_count < 1 or (validate and varying_count < MIN_WEIGHTED_COLUMNS):
        return None
    noise = fit_column_noise(
        sample,
        rows.std(axis=0),
        max_factors=NOISE_FIT_MAX_FACTORS,
        rows_per_factor=NOISE_FIT_ROWS_PER_FACTOR,
        min_noise_fraction=MIN_NOISE_FRACTION,
        max_iterations=NOISE_FIT_ITERATIONS,
    )
    noise_std = noise.std.clip(MIN_NOISE_FRACTION * np.median(noise.std[noise.is_fitted]))
    noise_std /= np.sqrt(np.mean(noise_std**2))
    max_components = max(noise.factor_fit.loadings.shape[1], 1)
    if validate and not _is_weighting_better(rows, noise_std, max_components):
        return None
    return noise_std


def _is_weighting_better(rows: np.ndarray, noise_std: np.ndarray, max_components: int) -> bool:
    """Return whether PCA predicts held-out entries better after dividing `rows` by `noise_std`.

    Both errors are in the units of `rows`, and each is at its own best number of components.
    """
    sample = rows[:VALIDATION_ROW_COUNT]
    unweighted = Holdout.from_rows(sample, max_components)
    weighted = Holdout.from_rows(sample / noise_std, max_components)
    unweighted_errors = _take_best_column(unweighted.compute_linear_prediction_errors())
    weighted_errors = _take_best_column(weighted.compute_linear_prediction_errors(noise_std))
    if unweighted_errors.mean() >= 1:  # PCA predicts no better than the column means.
        unweighted_errors = unweighted.baseline_errors

    improvements = unweighted_errors - weighted_errors
    standard_error = improvements.std() / np.sqrt(len(improvements))
    min_improvement = (MIN_PREDICTION_RATIO - 1) * (1 - unweighted_errors.mean())
    return improvements.mean() > max(min_improvement, Z_THRESHOLD * standard_error)


def _take_best_column(errors: np.ndarray) -> np.ndarray:
    return errors[:, errors.mean(axis=0).argmin()]
