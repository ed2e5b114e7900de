"""The summary statistics of a data set, which are the input of the neural posterior estimator.

Each of two normalizations gives eight spectra: one of PCA, three of local PCA and four tangent
spectra. For each candidate dimension, the network gets their eigengaps and their next values. It
also gets classical estimates of d, and features of a factor model.

The shipped networks were trained on exactly these statistics. Any change requires retraining.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from idbayes.linalg.factor_analysis import FactorFit
from idbayes.linalg.noise_edge import compute_noise_edge
from idbayes.linalg.pca import MIN_RELATIVE_EIGENVALUE, compute_numerical_rank
from idbayes.linalg.pearson_residuals import compute_pearson_residuals, is_count_data
from idbayes.manifold.constraints import compute_max_dimension
from idbayes.manifold.local_geometry import NeighborhoodSummary, summarize_neighborhoods
from idbayes.manifold.normalization import (
    ColumnRanges,
    NormalizedData,
    normalize_by_noise,
    normalize_by_range,
)
from idbayes.manifold.tangents import SPECTRUM_LENGTH, compute_tangent_spectra
from idbayes.preprocessing.scaling import CONSTANT_COLUMN_TOLERANCE
from idbayes.validation.resources import Resources, make_batches, run_in_parallel

# Every integer up to this is a candidate. So is the position of PCA's largest eigengap above it.
N_FIXED_CANDIDATES = 48
COUNT_TEST_SAMPLE_SIZE = 300
# A rank above this fraction of the number of rows is limited by the rows, and does not bound d.
MAX_RANK_FRACTION = 0.8


class Summaries(NamedTuple):
    """The summaries of one data set or, with a leading axis on each field, of several.

    Attributes
    ----------
    log_estimates : ndarray
        Classical estimates of log d.
    auxiliary_features : ndarray
        Other statistics of the whole data set.
    candidate_features : ndarray
        A row of statistics for each of the `candidates`.
    candidates : ndarray
        The integers that d may be.
    max_d : int
        An upper bound on d.
    """

    log_estimates: np.ndarray
    auxiliary_features: np.ndarray
    candidate_features: np.ndarray
    candidates: np.ndarray
    max_d: int


def compute_summaries(
    rows: np.ndarray,
    *,
    resources: Resources | None = None,
    concurrent_task: Callable[[], None] = lambda: None,
) -> Summaries:
    """Return the summaries of `rows`.

    `resources` limits the threads. `concurrent_task` runs on the first of them that is free.
    """
    rows = drop_constant_columns(rows)
    ranges = ColumnRanges.from_rows(rows)
    rows = rows[argsort_by_centroid_distance(rows, ranges.widths)]
    n_rows, n_columns = rows.shape

    is_counts = is_count_data(rows[:: n_rows // COUNT_TEST_SAMPLE_SIZE + 1])
    if is_counts:
        ranges = ColumnRanges._make(np.sqrt(ranges))
        scaled = ranges.scale_in_place(np.sqrt(rows))
        log_library_size_std = np.log1p(rows.sum(axis=1)).std()
    else:
        scaled = ranges.scale_in_place(rows.copy())
        log_library_size_std = 0.0

    def summarize_by_range() -> _Geometry:
        return _Geometry.from_data(normalize_by_range(scaled, ranges.widths))

    def summarize_by_noise() -> _Geometry:
        if not is_counts:
            return _Geometry.from_data(normalize_by_noise(scaled))
        residuals = compute_pearson_residuals(rows)
        scaled_residuals = ColumnRanges.from_rows(residuals).scale_in_place(residuals)
        return _Geometry.from_data(normalize_by_noise(scaled_residuals))

    by_noise, by_range, _ = run_in_parallel(
        summarize_by_noise, summarize_by_range, concurrent_task, resources=resources
    )
    rank = max(
        compute_numerical_rank(by_range.data.variances),
        compute_numerical_rank(by_noise.data.variances),
    )
    max_d = n_columns if rank > MAX_RANK_FRACTION * n_rows else compute_max_dimension(scaled, rank)
    last_candidate = _find_largest_eigengap(by_noise.data, max_d)
    candidates = np.append(np.arange(1, N_FIXED_CANDIDATES + 1), last_candidate)
    factor_counts, noise_features = _summarize_factor_model(by_noise.data.factor_fit, n_rows)

    log_estimates = [
        by_range.log_estimates,
        by_noise.log_estimates,
        np.log([max_d, *np.maximum(factor_counts, 0.5)]),
    ]
    auxiliary_features = [
        by_range.neighborhoods.auxiliary_features,
        by_noise.neighborhoods.auxiliary_features,
        noise_features,
        np.log([n_rows, n_columns, rank]),
        is_counts,
        log_library_size_std,
        _summarize_columns(rows),
    ]
    special_dimensions = [1, max_d, max_d - 1, n_columns, *factor_counts]
    candidate_features = [
        by_range.compute_candidate_features(candidates),
        by_noise.compute_candidate_features(candidates),
        np.log(candidates),
        np.equal.outer(special_dimensions, candidates),
    ]
    return Summaries(
        log_estimates=np.hstack(log_estimates),
        auxiliary_features=np.hstack(auxiliary_features),
        candidate_features=np.vstack(candidate_features).T,
        candidates=candidates,
        max_d=max_d,
    )


def drop_constant_columns(
    rows: np.ndarray, tolerance: float = CONSTANT_COLUMN_TOLERANCE
) -> np.ndarray:
    """Return the columns of `rows` whose range exceeds `tolerance` times the largest range."""
    ranges = np.subtract(rows.max(axis=0), rows.min(axis=0), dtype=float)
    is_varying = ranges > tolerance * ranges.max()
    return rows if is_varying.all() else rows.compress(is_varying, axis=1)


def argsort_by_centroid_distance(rows: np.ndarray, column_scales: np.ndarray | float) -> np.ndarray:
    """Return the indices that sort `rows` by distance from their mean, in `column_scales`.

    Centers that are evenly spaced in this order do not depend on the order of the input, and have
    the right fraction of points near the boundary.
    """
    centroid = rows.mean(axis=0)
    distances = [
        np.linalg.norm((rows[batch] - centroid) / column_scales, axis=1)
        for batch in make_batches(len(rows), 2**16 / rows.shape[1])
    ]
    return np.argsort(np.concatenate(distances), kind="stable")


def _find_largest_eigengap(data: NormalizedData, max_d: int) -> int:
    """Return the dimension above `N_FIXED_CANDIDATES` after which the variance drops the most.

    The end of the spectrum is an eigengap too, unless the number of rows causes it.
    """
    variances = np.append(data.variances, 0)[: min(max_d + 1, len(data.scores) * 2 // 3)]
    log_variances = np.log(variances + MIN_RELATIVE_EIGENVALUE * variances[0])
    eigengaps = -np.diff(log_variances)[N_FIXED_CANDIDATES:]
    offset = int(eigengaps.argmax()) if len(eigengaps) else 0
    return N_FIXED_CANDIDATES + 1 + offset


class _Geometry(NamedTuple):
    """One normalization of the data, with its local statistics."""

    data: NormalizedData
    neighborhoods: NeighborhoodSummary
    tangent_spectra: np.ndarray

    @classmethod
    def from_data(cls, data: NormalizedData) -> _Geometry:
        neighborhoods = summarize_neighborhoods(data.scores)
        tangent_spectra = compute_tangent_spectra(data.scores, neighborhoods.large_neighborhoods)
        return cls(data, neighborhoods, tangent_spectra)

    @property
    def log_estimates(self) -> np.ndarray:
        """The local estimates of log d, and the log of the participation ratio."""
        variances = self.data.variances
        participation_ratio = variances.sum() ** 2 / (variances**2).sum()
        return np.append(self.neighborhoods.log_estimates, np.log(participation_ratio))

    def compute_candidate_features(self, candidates: np.ndarray) -> np.ndarray:
        """Return the features of all the spectra, with a column for each of the `candidates`."""
        spectra = np.vstack([self.neighborhoods.local_spectra, self.tangent_spectra])
        padding = max(candidates[-1] + 1 - SPECTRUM_LENGTH, 0)
        spectra = np.pad(spectra, [(0, 0), (0, padding)], constant_values=np.nan)
        local_features = _compute_eigengap_features(spectra, candidates)
        return np.vstack([local_features, _compute_pca_features(self.data, candidates)])


def _compute_eigengap_features(log_spectra: np.ndarray, candidates: np.ndarray) -> np.ndarray:
    """Return each spectrum's drop after each candidate, then its next value. NaN gives 0."""
    last_values = log_spectra[:, candidates - 1]
    next_values = log_spectra[:, candidates]
    eigengaps = np.log1p(50 * (last_values - next_values).clip(0))
    return np.nan_to_num(np.vstack([eigengaps, np.arcsinh(next_values / 3)]))


def _compute_pca_features(data: NormalizedData, candidates: np.ndarray) -> np.ndarray:
    """Return the eigengap features of global PCA, and how each candidate's axis differs from noise.

    Noise has Gaussian scores, loads on all the columns, and ends at the Marchenko-Pastur edge.
    """
    n_rows, n_axes = data.scores.shape
    variances = np.append(data.variances, np.zeros(candidates[-1] + 1))
    variances += MIN_RELATIVE_EIGENVALUE * data.variances[0]
    eigengap_features = _compute_eigengap_features(
        np.log(variances / variances[0])[None], candidates
    )

    noise_axis_counts = np.maximum(data.n_columns - candidates, 1)
    noise_variances = variances[::-1].cumsum()[::-1][candidates] / noise_axis_counts
    noise_edges = np.array([compute_noise_edge(n_rows, count)[0] for count in noise_axis_counts])
    log_edge_ratios = np.log(variances[candidates] / noise_variances / noise_edges)

    axis_indices = candidates[candidates <= n_axes] - 1
    squares = data.scores[:, axis_indices] ** 2
    kurtosis = (squares * squares).mean(axis=0) / squares.mean(axis=0) ** 2
    column_fractions = data.count_effective_columns(axis_indices) / data.n_columns
    axis_features = np.log([kurtosis / 3, column_fractions])
    axis_features = np.pad(axis_features, [(0, 0), (0, len(candidates) - len(axis_indices))])
    return np.vstack(
        [eigengap_features, np.arcsinh(8 * log_edge_ratios), np.arcsinh(4 * axis_features)]
    )


def _summarize_columns(rows: np.ndarray) -> np.ndarray:
    """Return features of the fraction of entries at their column's bounds, and of the skewness."""
    minima = rows.min(axis=0)
    maxima = rows.max(axis=0)
    n_at_bounds = np.count_nonzero((rows == minima) | (rows == maxima))
    saturated_fraction = n_at_bounds / rows.size - 2 / len(rows)
    scaled = rows - rows.mean(axis=0)
    scaled /= maxima - minima
    variances = np.einsum("ij,ij->j", scaled, scaled) / len(rows)
    third_moments = np.einsum("ij,ij,ij->j", scaled, scaled, scaled) / len(rows)
    skewness_quantiles = np.quantile(abs(third_moments) / variances**1.5, [0.2, 0.8])
    return np.array([np.sqrt(abs(saturated_fraction)), *np.log1p(skewness_quantiles)])


def _summarize_factor_model(factor_fit: FactorFit, n_rows: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the counts of all factors and of those stronger than the noise, and noise features."""
    n_columns, n_factors = factor_fit.loadings.shape
    is_strong = factor_fit.spectrum[:n_factors] > 2 * (1 + n_columns / n_rows)
    uniquenesses = (factor_fit.noise / factor_fit.column_std) ** 2
    quantiles = np.quantile(uniquenesses, [0.1, 0.5, 0.9])
    features = np.hstack([quantiles, np.log(quantiles + 1e-5), np.log(factor_fit.noise).std()])
    return np.array([n_factors, int(is_strong.sum())]), features
