"""Pearson residuals of raw counts, which remove the library size and stabilize the variance.

Each count has a negative binomial distribution, whose mean is its row's library size times its
column's proportion (Lause, Berens and Kobak 2021). The residual is taken on the scale of the
shifted logarithm, on which multiplicative factors are linear. For small residuals the scales agree.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from idbayes.validation.arrays import to_dense_floats
from idbayes.validation.resources import make_batches

NEGATIVE_BINOMIAL_SHAPE = 10.0
PSEUDOCOUNT = 2.0  # Added to a count before its logarithm is taken.
MAX_COUNT_COLUMNS = 2000  # The most variable columns are kept, as is usual for genes.
MIN_NONZERO_FRACTION = 0.01  # A column with fewer nonzero entries is dropped.
# Regularizes the regression on the log library size. Variation with a smaller standard deviation
# may be caused by the factors themselves.
LOG_LIBRARY_SIZE_RIDGE_STD = 0.1
MAX_LOG_RATIO = 30  # Prevents overflow when residuals are converted back to counts.
BATCH_ENTRY_COUNT = 2**17  # This many entries fit in the processor's cache.

# The conditions of `is_count_data`.
MIN_COUNT_COLUMNS = 20
MAX_EXACT_INTEGER = 2**53  # Every larger float64 is an integer.
MAX_SATURATED_COLUMN_FRACTION = 0.1
MIN_MEDIAN_SKEWNESS = 0.3
MIN_MEDIAN_DISPERSION = 0.8  # The variance over the mean, which is 1 for Poisson counts.


def is_count_data(rows: np.ndarray) -> bool:
    """Return whether `rows` has many columns of skewed, nonnegative, unbounded integers.

    Ratings and pixels fail the test, because many of their columns share one maximum.
    """
    if (np.floor(rows) < rows).any():
        return False
    maxima = np.fmax.reduce(rows, initial=0)
    rows = rows.compress(maxima > 0, axis=1)
    maxima = maxima[maxima > 0]
    if len(maxima) < MIN_COUNT_COLUMNS or np.nanmin(rows) < 0 or maxima.max() > MAX_EXACT_INTEGER:
        return False
    means = np.nanmean(rows, axis=0)
    observed_counts = (~np.isnan(rows)).sum(axis=0)
    centered = np.nan_to_num(rows - means, copy=False)
    squares = centered**2
    variances = squares.sum(axis=0) / observed_counts
    third_moments = np.einsum("ij,ij->j", squares, centered) / observed_counts
    is_saturated = (maxima == maxima.max()).mean() > MAX_SATURATED_COLUMN_FRACTION
    is_skewed = np.median(third_moments / (variances**1.5 + 1e-12)) > MIN_MEDIAN_SKEWNESS
    is_dispersed = np.median(variances / means) > MIN_MEDIAN_DISPERSION
    return bool(is_skewed and is_dispersed and not is_saturated)


def compute_pearson_residuals(counts: Any) -> np.ndarray:
    """Fit a `CountModel` to dense or sparse `counts`, and return their residuals."""
    return CountModel.fit(counts).compute_residuals(counts)


class CountModel(NamedTuple):
    """The null model of a matrix of counts.

    Attributes
    ----------
    column_proportions : ndarray of shape (n_columns,)
        Each column's fraction of the total count.
    kept_columns : ndarray
        The indices of the columns for which residuals are computed.
    library_size_slopes : ndarray of shape (n_columns,)
        The slope of each column's residuals on the log library size, which is regressed out.
    """

    column_proportions: np.ndarray
    kept_columns: np.ndarray
    library_size_slopes: np.ndarray

    @classmethod
    def fit(cls, counts: Any) -> CountModel:
        """Fit to dense or sparse `counts`. Only one batch of rows is dense at a time."""
        n_rows, n_columns = counts.shape
        totals = np.zeros(n_columns)
        nonzero_counts = np.zeros(n_columns)
        observed_counts = np.zeros(n_columns)
        for batch in _iterate_dense_batches(counts):
            is_observed = ~np.isnan(batch)
            totals += batch.sum(axis=0, where=is_observed)
            nonzero_counts += (batch > 0).sum(axis=0)
            observed_counts += is_observed.sum(axis=0)
        means = totals / np.maximum(observed_counts, 1)
        common_columns = np.flatnonzero(nonzero_counts > MIN_NONZERO_FRACTION * n_rows)
        model = cls(means / means.sum(), common_columns, np.zeros(n_columns))

        sums = np.zeros(n_columns)
        sums_of_squares = np.zeros(n_columns)
        cross_products = np.zeros(n_columns)
        log_size_batches = []
        for batch in _iterate_dense_batches(counts):
            residuals, log_sizes = model._compute_batch_residuals(batch)
            residuals[np.isnan(residuals)] = 0
            sums[common_columns] += residuals.sum(axis=0)
            sums_of_squares[common_columns] += np.einsum("ij,ij->j", residuals, residuals)
            cross_products[common_columns] += log_sizes @ residuals
            log_size_batches.append(log_sizes)
        log_sizes = np.concatenate(log_size_batches)
        regularized_variance = log_sizes.var() + LOG_LIBRARY_SIZE_RIDGE_STD**2
        slopes = (cross_products - sums * log_sizes.mean()) / (n_rows * regularized_variance)
        most_variable = np.argsort(-sums_of_squares[common_columns])[:MAX_COUNT_COLUMNS]
        return cls(model.column_proportions, common_columns[np.sort(most_variable)], slopes)

    def compute_residuals(self, counts: Any) -> np.ndarray:
        """Return the residuals of dense or sparse `counts` in the kept columns."""
        batches = _iterate_dense_batches(counts)
        return np.vstack([self._compute_batch_residuals(batch)[0] for batch in batches])

    def compute_library_sizes(self, counts: np.ndarray) -> np.ndarray:
        """Return each row's library size: its total, scaled up for any missing values."""
        is_observed = ~np.isnan(counts)
        observed_proportions = is_observed @ self.column_proportions + 1e-12
        return counts.sum(axis=1, where=is_observed) / observed_proportions

    def compute_expected_counts(
        self, residuals: np.ndarray, library_sizes: np.ndarray
    ) -> np.ndarray:
        """Return the expected counts of every column, given `residuals` and `library_sizes`."""
        expected_counts = np.outer(library_sizes, self.column_proportions)
        means = expected_counts[:, self.kept_columns] + 1e-12
        trend = np.outer(np.log1p(library_sizes), self.library_size_slopes[self.kept_columns])
        log_ratios = (residuals + trend) * _compute_count_std(means) / (means + PSEUDOCOUNT)
        shifted_counts = (means + PSEUDOCOUNT) * np.exp(log_ratios.clip(max=MAX_LOG_RATIO))
        kept_counts = (shifted_counts - PSEUDOCOUNT).clip(1e-12)
        # The mean of a logarithm is below the logarithm of the mean, so each total is restored.
        corrections = means.sum(axis=1) / kept_counts.sum(axis=1)
        expected_counts[:, self.kept_columns] = kept_counts * corrections[:, None]
        return expected_counts

    def _compute_batch_residuals(self, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the residuals of dense `counts`, and their log library sizes."""
        library_sizes = self.compute_library_sizes(counts)
        log_sizes = np.log1p(library_sizes)
        means = np.outer(library_sizes, self.column_proportions[self.kept_columns]) + 1e-12
        shifted_means = means + PSEUDOCOUNT
        log_ratios = np.log((counts.take(self.kept_columns, axis=1) + PSEUDOCOUNT) / shifted_means)
        residuals = shifted_means * log_ratios / _compute_count_std(means)
        return residuals - np.outer(
            log_sizes, self.library_size_slopes[self.kept_columns]
        ), log_sizes


def _compute_count_std(means: np.ndarray) -> np.ndarray:
    return np.sqrt(means + means**2 / NEGATIVE_BINOMIAL_SHAPE)


def _iterate_dense_batches(counts: Any) -> Iterator[np.ndarray]:
    for batch in make_batches(counts.shape[0], BATCH_ENTRY_COUNT / counts.shape[1] + 8):
        yield to_dense_floats(counts[batch])
