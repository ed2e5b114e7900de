"""Two normalizations of the rows, both invariant to the scaling of correlated columns.

Range normalization divides each column by its range, and preserves the shape of images and closed
surfaces. Noise normalization divides each column by its noise under a factor model, and partly
whitens the principal axes. It reveals low-variance directions, and those masked by noise.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from idbayes.linalg.column_noise import get_max_factor_count
from idbayes.linalg.factor_analysis import FactorFit, fit_factor_model
from idbayes.linalg.pca import MIN_RELATIVE_EIGENVALUE, RobustPCA
from idbayes.validation.resources import make_batches

# The shipped networks were trained with these values. Changing one requires retraining.
MAX_AXES = 400
ROW_NORM_CLIP_QUANTILE = 0.97
MAX_SCALED_VALUE = 2  # In ranges from the column's median.
TRIMMED_ROW_COUNT = 2  # The rows at each end of a column that its range ignores.
MIN_TRIMMED_RANGE_FRACTION = 1e-3  # Below this fraction of the full range, the full one is used.

MAX_REFERENCE_COLUMNS = 1000  # The columns that all the others are correlated with.
MIN_CORRELATION = 0.15  # Two columns are linked if their correlation exceeds both of these.
MIN_CORRELATION_Z_SCORE = 5.5

MAX_FACTORS = 64
# A column's noise is at least this fraction of its range. Otherwise a column that the factors fit
# exactly would dominate the others.
MIN_NOISE_STD = 0.003
NOISE_SAMPLE_ENTRIES = 2**18
MIN_NOISE_SAMPLE_ROWS = 1000
MIN_SIGNAL_FRACTION = 0.1  # The fraction of its variance that a noise axis keeps.


class NormalizedData(NamedTuple):
    """The principal components of normalized rows.

    Attributes
    ----------
    scores : ndarray
        The coordinates along up to `MAX_AXES` leading axes.
    variances : ndarray
        The variances along all the axes.
    pca : RobustPCA
    factor_fit : FactorFit or None
        The factor model, for noise normalization.
    """

    scores: np.ndarray
    variances: np.ndarray
    pca: RobustPCA
    factor_fit: FactorFit | None = None

    @property
    def n_columns(self) -> int:
        return self.pca.clipped_rows.shape[1]

    def count_effective_columns(self, axis_indices: np.ndarray) -> np.ndarray:
        """Return the participation ratio of the columns in each axis at `axis_indices`."""
        return 1 / (self.pca.compute_axes(axis_indices) ** 4).sum(axis=0)


def select_evenly_spaced_indices(n: int, size: int) -> np.ndarray:
    """Return the midpoints of `size` equal intervals of range(n), or range(n) if `size` >= `n`."""
    size = min(size, n)
    return ((np.arange(size) + 0.5) * n / size).astype(np.intp)


class ColumnRanges(NamedTuple):
    """Order statistics of each column. The trimmed ones ignore `TRIMMED_ROW_COUNT` rows."""

    minimum: np.ndarray
    trimmed_minimum: np.ndarray
    median: np.ndarray
    trimmed_maximum: np.ndarray
    maximum: np.ndarray

    @classmethod
    def from_rows(cls, rows: np.ndarray) -> ColumnRanges:
        columns = np.array(rows.T, order="C")
        columns.sort()
        ranks = [0, TRIMMED_ROW_COUNT, len(rows) // 2, -1 - TRIMMED_ROW_COUNT, -1]
        return cls._make(columns[:, ranks].T)

    @property
    def widths(self) -> np.ndarray:
        """Each column's trimmed range, or its full range if the trimmed one is nearly 0."""
        trimmed = self.trimmed_maximum - self.trimmed_minimum
        full = self.maximum - self.minimum
        return np.where(trimmed > MIN_TRIMMED_RANGE_FRACTION * full, trimmed, full) + 1e-300

    def scale_in_place(self, rows: np.ndarray) -> np.ndarray:
        """Subtract the medians from `rows`, divide them by `widths`, and return them."""
        rows -= self.median
        rows /= self.widths
        return rows


def normalize_by_range(scaled: np.ndarray, widths: np.ndarray) -> NormalizedData:
    """Return the range normalization of `scaled`, whose columns were divided by their `widths`.

    Uncorrelated groups of columns get back their relative scales, because a low-variance group may
    be noise.
    """
    group_ids = _group_correlated_columns(scaled)
    group_scales = np.zeros(group_ids.max() + 1)
    np.maximum.at(group_scales, group_ids, widths / widths.max())
    rows = scaled.clip(-MAX_SCALED_VALUE, MAX_SCALED_VALUE)
    rows *= group_scales[group_ids]
    return _fit_principal_components(rows)


def normalize_by_noise(scaled: np.ndarray) -> NormalizedData:
    """Return the noise normalization of `scaled`, whose columns were divided by their ranges.

    Each principal axis is scaled to the square root of its standard deviation, and shrunk by the
    fraction of its variance that noise could explain.
    """
    n_rows, n_columns = scaled.shape
    rows = scaled.clip(-MAX_SCALED_VALUE, MAX_SCALED_VALUE)
    sample_size = max(MIN_NOISE_SAMPLE_ROWS, NOISE_SAMPLE_ENTRIES // n_columns)
    sample = rows[select_evenly_spaced_indices(n_rows, sample_size)]
    sample[0] += 1e-9  # A nearly constant column may be exactly constant in the sample.
    max_factors = get_max_factor_count(
        len(sample), n_columns, max_factors=MAX_FACTORS, rows_per_factor=4
    )
    max_iterations = int(np.clip(600 // n_columns, 3, 20))
    factor_fit = fit_factor_model(sample, max_factors, max_iterations=max_iterations)

    column_scales = np.hypot(factor_fit.noise, MIN_NOISE_STD)
    normalized = _fit_principal_components(rows / column_scales)
    variances = normalized.variances[: normalized.scores.shape[1]]
    noise_variance = max(np.mean((factor_fit.noise / column_scales) ** 2), 1e-4)
    noise_edge = noise_variance * (1 + np.sqrt(n_columns / n_rows)) ** 2
    signal_fractions = (1 - noise_edge / variances).clip(MIN_SIGNAL_FRACTION)
    scores = normalized.scores * np.sqrt(signal_fractions) / (variances + noise_variance) ** 0.25
    return normalized._replace(scores=scores, factor_fit=factor_fit)


def _group_correlated_columns(scaled: np.ndarray) -> np.ndarray:
    """Return each column's connected component in the graph of significant correlations."""
    from scipy.sparse.csgraph import connected_components

    n_rows, n_columns = scaled.shape
    standardized = np.subtract(scaled, scaled.mean(axis=0), out=np.empty(scaled.shape, np.float32))
    standardized /= np.sqrt(np.einsum("ij,ij->j", standardized, standardized) / n_rows) + 1e-20
    standardized.clip(-4, 4, out=standardized)
    min_product = n_rows * max(MIN_CORRELATION_Z_SCORE / np.sqrt(n_rows), MIN_CORRELATION)

    reference_indices = select_evenly_spaced_indices(n_columns, MAX_REFERENCE_COLUMNS)
    references = standardized.take(reference_indices, axis=1)
    is_linked = abs(references.T @ references) > min_product
    _, reference_group_ids = connected_components(sparse.csr_array(is_linked), directed=False)

    # Any other column joins its most correlated reference, or is a group by itself.
    group_ids = np.arange(n_columns) + len(reference_indices)
    group_ids[reference_indices] = reference_group_ids
    other_indices = np.setdiff1d(np.arange(n_columns), reference_indices)
    for batch in make_batches(len(other_indices), 4096):
        indices = other_indices[batch]
        products = abs(standardized.take(indices, axis=1).T @ references)
        has_link = products.max(axis=1) > min_product
        group_ids[indices[has_link]] = reference_group_ids[products.argmax(axis=1)[has_link]]
    return group_ids


def _fit_principal_components(rows: np.ndarray) -> NormalizedData:
    """Center `rows` and fit a robust PCA. `rows` is overwritten."""
    rows -= rows.mean(axis=0)
    pca = RobustPCA.fit(rows, max_axes=MAX_AXES, clip_quantile=ROW_NORM_CLIP_QUANTILE)
    min_eigenvalue = MIN_RELATIVE_EIGENVALUE * pca.eigenvalues[0] / 10
    variances = pca.eigenvalues.clip(min_eigenvalue) / len(rows)
    return NormalizedData(scores=pca.scores, variances=variances, pca=pca)
