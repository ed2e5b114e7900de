"""The standardized sample of rows on which `select_variables` runs its regressions."""

import numpy as np

from idbayes.latent.polynomial_regression import ColumnRegressor
from idbayes.preprocessing.prepared_data import Prepared
from idbayes.validation.arrays import to_dense_floats

MIN_ROW_COUNT = 30
MAX_COLUMN_COUNT = 30_000
# A column's scale is computed after winsorizing it at half its central range beyond these.
CENTRAL_RANGE_QUANTILES = (0.02, 0.98)
# Standardized values are clipped at this many standard deviations.
MAX_STANDARDIZED_VALUE = 5
# A row is dropped if it is beyond this many standard deviations in over half of the columns, and in
# more than MAX_EXTREME_ENTRIES of them. It would otherwise appear as a dependence between them.
EXTREME_Z_THRESHOLD = 3
MAX_EXTREME_ENTRIES = 2


def build_regressor(data: Prepared, max_points: int, rng: np.random.Generator) -> ColumnRegressor:
    """Return the regressor of a random sample of at most `max_points` of the points of `data`.

    The points exclude duplicates and autocorrelated rows, which would leak a left-out row into its
    own regression. Their values are the input's, since rounding does not harm a regression.
    """
    metric = data.neighbors.metric
    if data.table.values is None or metric is None:
        raise ValueError(
            "select_variables requires the columns of the data, but X holds only neighbors or "
            "distances. Pass the data itself."
        )
    column_count = data.training.table.column_count
    if column_count > MAX_COLUMN_COUNT:
        raise ValueError(
            f"X has {column_count:,} columns, but select_variables takes at most "
            f"{MAX_COLUMN_COUNT:,}. Keep the columns of highest variance."
        )
    values = _read_imputed_points(data)

    standardized = _standardize_robustly(values)
    is_periodic = np.zeros(column_count, dtype=bool)
    if metric.period is not None:
        is_periodic = metric.period > 0
        periods = metric.period[is_periodic]
        standardized[:, is_periodic] = 2 * np.pi * values[:, is_periodic] / periods

    extreme_counts = (abs(standardized) > EXTREME_Z_THRESHOLD)[:, ~is_periodic].sum(axis=1)
    max_extreme_count = max(MAX_EXTREME_ENTRIES, (~is_periodic).sum() / 2)
    inlier_indices = np.flatnonzero(extreme_counts <= max_extreme_count)
    if len(inlier_indices) < MIN_ROW_COUNT:
        raise ValueError(
            f"X has {len(inlier_indices)} distinct rows that are not outliers, but "
            f"select_variables requires at least {MIN_ROW_COUNT}."
        )
    sample_indices = rng.permutation(inlier_indices)[:max_points]
    return ColumnRegressor(np.ascontiguousarray(standardized[sample_indices].T), is_periodic)


def _read_imputed_points(data: Prepared) -> np.ndarray:
    """Return the points of `data` in the input's units, with their missing values imputed."""
    values = to_dense_floats(data.read_raw_points().values)
    if data.training.is_missing is None:
        return values
    imputed = data.training.values[data.neighbors.rows.row_of_point]
    if data.preprocessor.column_scale is not None:
        imputed = imputed * data.preprocessor.column_scale
    return np.where(np.isnan(values), imputed, values)


def _standardize_robustly(values: np.ndarray) -> np.ndarray:
    """Winsorize and standardize each column, so that a few outliers do not set its scale."""
    low, high = np.quantile(values, CENTRAL_RANGE_QUANTILES, axis=0)
    central_range = np.where(high > low, high - low, np.ptp(values, axis=0) + 1e-300)
    winsorized = ((values - low) / central_range).clip(-0.5, 1.5)
    winsorized -= winsorized.mean(axis=0)
    standardized = winsorized / (winsorized.std(axis=0) + 1e-300)
    return standardized.clip(-MAX_STANDARDIZED_VALUE, MAX_STANDARDIZED_VALUE)
