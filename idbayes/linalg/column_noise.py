"""Each column's noise level, from a factor model of a sample of the rows."""

from typing import NamedTuple

import numpy as np

from idbayes.linalg.factor_analysis import FactorFit, fit_factor_model, get_max_identified_factors


class ColumnNoise(NamedTuple):
    """The result of `fit_column_noise`.

    Attributes
    ----------
    std : ndarray of shape (n_columns,)
        The standard deviation of each column's noise.
    is_fitted : ndarray of shape (n_columns,)
        False for a column that is constant in the sample. All of its variance counts as noise.
    factor_fit : FactorFit
        The model of the columns that `is_fitted` marks.
    """

    std: np.ndarray
    is_fitted: np.ndarray
    factor_fit: FactorFit


def get_max_factor_count(
    n_rows: int, n_columns: int, *, max_factors: int, rows_per_factor: int
) -> int:
    """Return the most factors, up to `max_factors`, that a sample of this shape can identify."""
    return min(get_max_identified_factors(n_columns), n_rows // rows_per_factor, max_factors)


def fit_column_noise(
    sample: np.ndarray,
    column_std: np.ndarray,
    *,
    max_factors: int,
    rows_per_factor: int,
    min_noise_fraction: float,
    max_iterations: int,
) -> ColumnNoise:
    """Estimate each column's noise as the part that it does not share with other columns.

    Parameters
    ----------
    sample : ndarray
        The rows to fit.
    column_std : ndarray
        Each column's standard deviation in the full data set.
    max_factors, rows_per_factor : int
        The limits of `get_max_factor_count`.
    min_noise_fraction : float
        A column's noise is at least this fraction of its `column_std`.
    max_iterations : int
        The limit for `fit_factor_model`.
    """
    is_fitted = np.ptp(sample, axis=0) > 0
    max_factor_count = get_max_factor_count(
        len(sample), int(is_fitted.sum()), max_factors=max_factors, rows_per_factor=rows_per_factor
    )
    factor_fit = fit_factor_model(
        sample[:, is_fitted], max_factor_count, max_iterations=max_iterations
    )
    noise_std = column_std.copy()
    noise_std[is_fitted] = np.maximum(factor_fit.noise, min_noise_fraction * column_std[is_fitted])
    return ColumnNoise(std=noise_std, is_fitted=is_fitted, factor_fit=factor_fit)
