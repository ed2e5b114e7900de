"""Imputation of missing values that neither adds nor removes a dimension.

Imputing the mean would make a row less noisy than the others. So each missing value is drawn from
a factor model, given the rest of its row. That model is linear, and for a curved manifold in few
columns its draws lie off the manifold. The complete rows show whether they do.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy.spatial.distance import cdist

from idbayes.exceptions import format_items
from idbayes.linalg.factor_analysis import FactorFit, fit_factor_model
from idbayes.neighbors.row_hashing import find_first_duplicates, hash_rows
from idbayes.validation.arrays import has_missing_values

MAX_MISSING_FRACTION = 0.5  # A row or a column that lacks more of its entries is not imputed.
MAX_LEVEL_FRACTION = 0.9  # A column with more distinct values per row is not rounded.
MIN_ROWS_PER_FACTOR = 3

# The test for off-manifold imputation.
MIN_COMPLETE_ROWS = 60
MAX_TESTED_ROWS = 1000
MAX_PREDICTIVE_STD_RATIO = 1.03  # Of imputed rows to complete ones.
Z_THRESHOLD = 3
NUGGET = 1e-4  # Offsets below a hundredth of the data's range have no effect.


@dataclass(frozen=True, eq=False)
class Imputer:
    """Imputes new rows from the training rows' factor model, which is fitted on first use.

    Attributes
    ----------
    training_values : ndarray
        The training rows, after their own imputation.
    is_missing : ndarray or None
        The mask of the entries of `training_values` that were imputed.
    """

    training_values: np.ndarray
    is_missing: np.ndarray | None

    def transform(self, values: np.ndarray) -> np.ndarray:
        """Return `values` without NaN. A training row gets the values that it got in the fit."""
        is_incomplete = np.isnan(values).any(axis=1)
        rows = values[is_incomplete].astype(float)
        imputed = _draw_missing_values(
            rows, self.training_values, self._factor_fit, np.random.default_rng(0)
        )
        if self.is_missing is not None:
            was_incomplete = self.is_missing.any(axis=1)
            known_rows = self.training_values[was_incomplete]
            matches = _match_rows(
                rows, np.where(self.is_missing[was_incomplete], np.nan, known_rows)
            )
            imputed[matches >= 0] = known_rows[matches[matches >= 0]]
        result = values.astype(float)
        result[is_incomplete] = imputed
        return result

    @cached_property
    def _factor_fit(self) -> FactorFit | None:
        return _fit_varying_columns(self.training_values)


def impute_missing_values(
    values: np.ndarray, columns: pd.Index | None, rng: np.random.Generator
) -> np.ndarray:
    """Return `values` with each NaN drawn from their factor model. `columns` is for errors."""
    empty_indices = np.flatnonzero(np.isnan(values).all(axis=0))
    if len(empty_indices):
        names = empty_indices if columns is None else columns[empty_indices]
        raise ValueError(
            f"Columns {format_items(names)} have no values in one of the groups, so the groups "
            "cannot be compared on them. Drop those columns."
        )
    return _draw_missing_values(values, values, _fit_varying_columns(values), rng)


def impute_medians(values: Any) -> Any:
    """Replace each NaN by its column's median, for the checks that precede the imputation."""
    if not has_missing_values(values):
        return values
    is_missing = np.isnan(values)
    middle_ranks = (~is_missing).sum(axis=0) // 2
    medians = np.sort(values, axis=0)[middle_ranks, np.arange(values.shape[1])]
    return np.where(is_missing, np.nan_to_num(medians), values)


def is_imputation_off_manifold(values: np.ndarray, is_missing: np.ndarray) -> bool:
    """Return whether imputed rows lie off the manifold of the complete rows of `values`.

    Incomplete rows may be unusual in themselves, so the test masks and imputes complete rows. A
    Gaussian process through the other complete rows has a low predictive variance only on their
    manifold. With a wide kernel it learns smooth constraints, such as a sphere's, that distances
    alone would miss. The result is False if there are too few complete rows for the test.
    """
    rng = np.random.default_rng(0)
    is_incomplete = is_missing.any(axis=1)
    scaled = (values - values[0]) / (np.ptp(values, axis=0) + 1e-300)
    complete_rows = rng.permutation(scaled[~is_incomplete])[:MAX_TESTED_ROWS]
    if len(complete_rows) < MIN_COMPLETE_ROWS:
        return False
    test_rows, reference_rows = np.split(complete_rows, [len(complete_rows) // 3])
    masked_rows = np.where(rng.choice(is_missing[is_incomplete], len(test_rows)), np.nan, test_rows)
    imputed_rows = impute_missing_values(np.vstack([masked_rows, reference_rows]), None, rng)

    squared_distances = cdist(reference_rows, reference_rows, "sqeuclidean")
    bandwidth = 2 * squared_distances.mean() + 1e-300
    kernel = np.exp(-squared_distances / bandwidth) + NUGGET * np.eye(len(reference_rows))
    precision = np.linalg.inv(kernel)

    def compute_log_predictive_std(rows: np.ndarray) -> np.ndarray:
        covariances = np.exp(-cdist(rows, reference_rows, "sqeuclidean") / bandwidth)
        return np.log(1 + NUGGET - (covariances @ precision * covariances).sum(axis=1)) / 2

    log_ratios = compute_log_predictive_std(imputed_rows[: len(test_rows)])
    log_ratios -= compute_log_predictive_std(test_rows)
    significant_log_ratio = Z_THRESHOLD * log_ratios.std() / math.sqrt(len(log_ratios))
    return bool(log_ratios.mean() > max(np.log(MAX_PREDICTIVE_STD_RATIO), significant_log_ratio))


def _find_varying_columns(values: np.ndarray) -> np.ndarray:
    return np.fmax.reduce(values) > np.fmin.reduce(values)


def _fit_varying_columns(values: np.ndarray) -> FactorFit | None:
    is_varying = _find_varying_columns(values)
    if not is_varying.any():
        return None
    max_factors = min(is_varying.sum() - 1, len(values) // MIN_ROWS_PER_FACTOR)
    return fit_factor_model(values[:, is_varying].astype(float), max_factors)


def _draw_missing_values(
    values: np.ndarray, reference: np.ndarray, fit: FactorFit | None, rng: np.random.Generator
) -> np.ndarray:
    """Impute `values` from `fit`, the factor model of the varying columns of `reference`.

    In a column of `reference` that is rounded, the draws are rounded to its levels.
    """
    is_missing = np.isnan(values)
    is_varying = _find_varying_columns(reference)
    result = np.where(is_missing, np.fmin.reduce(reference), values).astype(float)
    if fit is not None:
        result[:, is_varying] = fit.impute_missing(values[:, is_varying].astype(float), rng)
    for index in np.flatnonzero(is_missing.any(axis=0) & is_varying):
        observed = reference[~np.isnan(reference[:, index]), index]
        levels = np.unique(observed)
        if len(levels) < MAX_LEVEL_FRACTION * len(observed):
            rows = is_missing[:, index]
            midpoints = (levels[1:] + levels[:-1]) / 2
            result[rows, index] = levels[np.searchsorted(midpoints, result[rows, index])]
    return result


def _match_rows(rows: np.ndarray, references: np.ndarray) -> np.ndarray:
    """Return the index of the first equal row of `references` for each row, or -1. NaN is equal."""
    stacked = np.nan_to_num(np.vstack([references, rows]), nan=np.inf)
    first_rows = find_first_duplicates(stacked, hash_rows(stacked))[len(references) :]
    return np.where(first_rows < len(references), first_rows, -1)
