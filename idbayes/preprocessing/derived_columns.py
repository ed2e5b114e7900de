"""Columns that are exact linear functions of others, such as copies, totals and means.

A derived column repeats the noise of its sources, and so makes that noise look like a variable.
Noise-free data that is embedded linearly in more columns has exact relations too, and dropping its
columns would only shear it. The two differ in the columns that remain: in the first case they are
a few factors plus independent noise.
"""

from typing import NamedTuple

import numpy as np
import scipy  # Its subpackages load on first use.

from idbayes.linalg.factor_analysis import fit_factor_model, get_max_identified_factors

MIN_COLUMNS = 5
MAX_COLUMNS = 300  # The cost grows as the cube of the column count.
MIN_ROWS_PER_COLUMN = 2
# An eigenvalue of the correlation matrix below this is an exact relation, even in float32.
EIGENVALUE_TOLERANCE = 1e-9
RESIDUAL_TOLERANCE = 1e-3  # The largest residual of a relation, in standard deviations.
MAX_DERIVED_PER_SOURCE = 3  # With more derived columns per remaining one, none is dropped.

# The conditions on the remaining columns. Randomly embedded noise-free data meets them in under 1%
# of the cases in tests/preprocessing/test_derived_columns.py.
MIN_FACTOR_EIGENVALUE = 2.5  # The largest eigenvalue of their correlation matrix.
# Their smallest eigenvalue in units of the noise, over the lower Marchenko-Pastur edge.
MIN_LOWER_EDGE_FRACTION = 0.8


class DerivedColumns(NamedTuple):
    """``values[:, is_derived] = values[:, ~is_derived] @ coefficients + intercepts``."""

    is_derived: np.ndarray
    coefficients: np.ndarray
    intercepts: np.ndarray

    def restore_columns(self, source_values: np.ndarray) -> np.ndarray:
        """Return all the columns, given the values of those that are not derived."""
        values = np.empty((len(source_values), len(self.is_derived)))
        values[:, ~self.is_derived] = source_values
        values[:, self.is_derived] = source_values @ self.coefficients + self.intercepts
        return values


def find_derived_columns(values: np.ndarray, max_derived_fraction: float) -> DerivedColumns | None:
    """Return the derived columns that should be dropped, or None if there are none.

    Parameters
    ----------
    values : ndarray of shape (n_rows, n_columns)
        Only the rows without NaN are examined.
    max_derived_fraction : float
        Up to this fraction of the columns are dropped even if the others show no noise.
    """
    column_count = values.shape[1]
    if not MIN_COLUMNS <= column_count < MAX_COLUMNS:
        return None
    if np.isnan(values.min()):
        values = values[~np.isnan(values).any(axis=1)]
    if len(values) <= MIN_ROWS_PER_COLUMN * column_count:
        return None
    # Most data has full rank, which a few rows are enough to show.
    if _has_full_rank(_sample_standardized(values, MIN_ROWS_PER_COLUMN * column_count + 20)[0]):
        return None

    sample, column_indices = _sample_standardized(values, 5 * column_count + 500)
    eigenvalues, eigenvectors = np.linalg.eigh(sample.T @ sample / len(sample))
    null_space = eigenvectors[:, eigenvalues < EIGENVALUE_TOLERANCE]
    derived_count = null_space.shape[1]
    if not 0 < derived_count <= MAX_DERIVED_PER_SOURCE * (sample.shape[1] - derived_count):
        return None
    candidates = [_select_by_leverage(null_space), _select_last(null_space)]
    for indices in candidates:
        if _has_independent_noise(np.delete(sample, indices, axis=1)):
            return _fit_relations(values, column_indices[indices])
    if derived_count <= max_derived_fraction * column_count:
        return _fit_relations(values, column_indices[candidates[0]])
    return None


def _sample_standardized(values: np.ndarray, sample_size: int) -> tuple[np.ndarray, np.ndarray]:
    """Return evenly spaced rows of the standardized varying columns, and the columns' indices."""
    indices = np.linspace(0, len(values) - 1, min(sample_size, len(values))).astype(np.intp)
    sample = values[indices].astype(float)
    ranges = np.ptp(sample, axis=0)
    column_indices = np.flatnonzero(ranges > 0)
    # Dividing by the range first keeps the squares from overflowing.
    sample = (sample - sample[0])[:, column_indices] / ranges[column_indices]
    sample -= sample.mean(axis=0)
    return sample / sample.std(axis=0), column_indices


def _has_full_rank(standardized: np.ndarray) -> bool:
    correlations = standardized.T @ standardized / len(standardized)
    try:
        np.linalg.cholesky(correlations - EIGENVALUE_TOLERANCE * np.eye(len(correlations)))
    except np.linalg.LinAlgError:
        return False
    return True


def _select_by_leverage(null_space: np.ndarray) -> np.ndarray:
    """Return the column with the largest weight in each relation, as a total or a mean has.

    Of two copies, which have equal weights, the later one is selected.
    """
    tie_breakers = 1 + 1e-6 * np.arange(len(null_space))
    _, pivots = scipy.linalg.qr(null_space.T * tie_breakers, mode="r", pivoting=True)
    return np.sort(pivots[: null_space.shape[1]])


def _select_last(null_space: np.ndarray) -> np.ndarray:
    """Return the last column of each relation, since derived columns are usually appended."""
    remaining = null_space.copy()
    indices = []
    for index in reversed(range(len(null_space))):
        weights = remaining[index]
        norm = np.linalg.norm(weights)
        if norm > RESIDUAL_TOLERANCE:
            indices.append(index)
            remaining -= np.outer(remaining @ weights, weights) / norm**2
    return np.sort(indices)


def _has_independent_noise(sample: np.ndarray) -> bool:
    """Return whether `sample` is a few clear factors plus noise that is independent by column."""
    row_count, column_count = sample.shape
    max_factors = min(get_max_identified_factors(column_count), column_count // 2)
    correlations = sample.T @ sample / row_count
    if max_factors < 2 or np.linalg.eigvalsh(correlations)[-1] < MIN_FACTOR_EIGENVALUE:
        return False
    fit = fit_factor_model(sample, max_factors)
    lower_edge = (1 - np.sqrt(column_count / row_count)) ** 2
    return bool(
        0 < fit.loadings.shape[1] < max_factors
        and fit.spectrum[-1] > MIN_LOWER_EDGE_FRACTION * lower_edge
    )


def _fit_relations(values: np.ndarray, indices: np.ndarray) -> DerivedColumns | None:
    """Regress the columns at `indices` on the others, and keep the relations that every row obeys.

    A relation in a sample of the rows may be an accident, if its columns are nearly constant.
    """
    means = values.mean(axis=0, dtype=float)
    ranges = np.ptp(values, axis=0).astype(float)
    ranges[ranges == 0] = 1
    scaled = (values - means) / ranges
    is_derived = np.zeros(values.shape[1], dtype=bool)
    is_derived[indices] = True
    while is_derived.any():
        sources = scaled[:, ~is_derived]
        targets = scaled[:, is_derived]
        coefficients = np.linalg.lstsq(sources.T @ sources, sources.T @ targets)[0]
        max_residuals = abs(targets - sources @ coefficients).max(axis=0)
        is_exact = max_residuals <= RESIDUAL_TOLERANCE * targets.std(axis=0)
        if is_exact.all():
            coefficients *= ranges[is_derived] / ranges[~is_derived, None]
            intercepts = means[is_derived] - means[~is_derived] @ coefficients
            return DerivedColumns(is_derived, coefficients, intercepts)
        is_derived[is_derived] = is_exact
    return None
