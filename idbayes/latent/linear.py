"""Linear measures of dimension: the components above the noise, and the participation ratio."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from idbayes.core.model import Estimate
from idbayes.latent.factor_count import UniformCountPrior
from idbayes.latent.factor_fitting import FactorProblem
from idbayes.linalg.factor_analysis import FactorFit
from idbayes.linalg.noise_edge import KNOWN_NOISE_THRESHOLD_QUANTILE, compute_noise_threshold
from idbayes.linalg.pca import compute_principal_variances
from idbayes.preprocessing.options import FACTOR_STEPS, PreprocessOptions
from idbayes.preprocessing.pipeline import Preprocessor
from idbayes.typing import Data
from idbayes.validation.arrays import check_finite
from idbayes.validation.parameters import get_interval_levels
from idbayes.validation.progress import show_progress

# An isotropic noise floor of at most MAX_SHORT_FLOOR_LENGTH components counts as noise only if the
# last factor has MIN_SHORT_FLOOR_EIGENGAP times its variance.
MAX_SHORT_FLOOR_LENGTH = 3
MIN_SHORT_FLOOR_EIGENGAP = 25
# A variance below this fraction of the largest is rounding error.
RANK_TOLERANCE = 1e-10
# The half-width of the effective rank's interval is clipped here, on the log scale.
MAX_LOG_HALF_WIDTH = 50

# These functions keep no reference to their input, so they need no copy of it.
ESTIMATED_NOISE_STEPS = replace(FACTOR_STEPS, copy_input=False)
RAW_VALUE_STEPS = replace(ESTIMATED_NOISE_STEPS, counts=False, drop_derived_columns=False)


class Spectrum(NamedTuple):
    """The principal variances, and their division into signal and noise.

    Attributes
    ----------
    variances : ndarray
        In descending order.
    dimension : int
        The number of them that are signal.
    noise : float
        The root mean square of the columns' noise. It is 0 if there is no noise floor.
    edge : float
        The largest principal variance that this noise would give.
    outliers : Index
        The labels of the outlier rows, which are excluded.
    """

    variances: np.ndarray
    dimension: int
    noise: float
    edge: float
    outliers: pd.Index


class LinearFit(NamedTuple):
    """A factor model of the rows `values`, which have these `labels`.

    `factor_fit` is None if no column varies. `factor_count` is 0 unless the factors are separated
    from a noise floor.
    """

    values: np.ndarray
    labels: pd.Index
    factor_fit: FactorFit | None
    factor_count: int


@show_progress("Counting factors")
def pca_dimension(X: Data, *, noise: float | None = None, counts: bool | None = None) -> int:
    """Return the dimension of the linear subspace that contains the data, up to noise.

    It is the number of `Factors`, so the columns may differ in scale and noise, and may have
    missing values. If no component is above the others, as in isotropic data, none can be dropped,
    and it is the number of columns. The intrinsic dimension is lower than this if the data is
    curved. `highdim.noise_spectrum` returns the underlying variances.

    Parameters
    ----------
    X : array-like
        A row for each point.
    noise : float, optional
        The standard deviation of the noise in every column, if known. A component then counts if
        its variance exceeds the largest that this noise would give. 0 gives the rank.
    counts : bool, optional
        As in `Factors`.

    Returns
    -------
    int
        The number of principal components above the noise.

    References
    ----------
    The upper edge of the noise eigenvalues is that of :cite:t:`johnstone2001`.

    Examples
    --------
    >>> import idbayes as idb
    >>> idb.pca_dimension(idb.datasets.cube(200, d=4, noise=0.02, n_columns=500, random_seed=0).X)
    4
    """
    fit = _fit_linear_model(X, noise, counts)
    if noise is None and fit.factor_count > 0:
        return fit.factor_count
    return _compute_spectrum(fit, noise).dimension


def noise_spectrum(X: Data, *, noise: float | None = None, counts: bool | None = None) -> Spectrum:
    """Return the variances, noise level, noise edge and outliers behind `pca_dimension`.

    Parameters
    ----------
    X : array-like
        A row for each point.
    noise : float, optional
        As in `pca_dimension`.
    counts : bool, optional
        As in `Factors`.

    Returns
    -------
    Spectrum
        The principal variances, and their division into signal and noise.

    Examples
    --------
    >>> import idbayes as idb
    >>> X = idb.datasets.cube(200, d=4, noise=0.02, n_columns=50, random_seed=0).X
    >>> idb.highdim.noise_spectrum(X).dimension
    4
    """
    return _compute_spectrum(_fit_linear_model(X, noise, counts), noise)


def effective_rank(
    X: Data, *, ci_prob: float = 0.95, representation: str | None = None
) -> Estimate:
    """Return the participation ratio, corrected for the sample size, with its interval.

    It is the squared sum of the principal variances divided by the sum of their squares. That is
    the number of columns for isotropic data, and falls towards 1 as an embedding collapses. The
    plug-in ratio is biased far downward unless there are many rows. Here the numerator and the
    denominator are unbiased U-statistics, and the interval is the jackknife's. It includes the
    noise, and depends on the column scales.

    Parameters
    ----------
    X : array-like
        A row for each point, without missing values.
    ci_prob : float
        The coverage probability of the interval.
    representation : str, optional
        As in `prepare`.

    Returns
    -------
    Estimate
        The effective rank as `d`, with `lower` and `upper`.

    Examples
    --------
    >>> import idbayes as idb, numpy as np
    >>> idb.effective_rank(np.random.default_rng(0).normal(size=(256, 768))).d > 750
    True
    """
    levels = [0.5, *get_interval_levels(ci_prob)]
    rows = sample_complete_rows(X, representation)
    if rows.size == 0:
        return Estimate(d=0.0, lower=0.0, upper=0.0)
    row_count, column_count = rows.shape
    unclipped_ratio, leave_one_out = _jackknife_inverse_ratio(rows)
    inverse_ratio = float(np.clip(unclipped_ratio, 1 / column_count, 1))

    squared_deviations = (leave_one_out - leave_one_out.mean()) ** 2 + 1e-100
    relative_error = np.sqrt((row_count - 1) * squared_deviations.mean()) / inverse_ratio
    # A few rows may dominate that error, so it has Satterthwaite's degrees of freedom.
    satterthwaite_freedom = (
        2 * row_count * squared_deviations.mean() ** 2 / (squared_deviations.var() + 1e-300)
    )
    t_quantiles = special.stdtrit(min(row_count - 1, satterthwaite_freedom), levels)
    log_offsets = np.minimum(t_quantiles * relative_error, MAX_LOG_HALF_WIDTH)
    d, lower, upper = (np.exp(log_offsets) / inverse_ratio).clip(1, column_count).tolist()
    return Estimate(d=d, lower=lower, upper=upper)


def sample_complete_rows(X: Data, representation: str | None = None) -> np.ndarray:
    """Return a sample of the rows of `X`, centered and scaled to a maximum magnitude of 1.

    Constant columns are dropped, and a missing value raises an error.
    """
    options = PreprocessOptions(representation=representation)
    training = Preprocessor.fit(X, options, RAW_VALUE_STEPS).training
    if training.values.size == 0:
        return training.values
    check_finite(training.values, training.labels, training.columns)
    centered = training.values - training.values.mean(axis=0)
    return centered / abs(centered).max()


def _fit_linear_model(X: Data, noise: float | None, counts: bool | None) -> LinearFit:
    """Preprocess `X` and count its factors. A known `noise` applies to the untransformed values."""
    if noise is None:
        steps = replace(ESTIMATED_NOISE_STEPS, counts=counts)
    elif 0 <= noise < np.inf:
        steps = RAW_VALUE_STEPS
    else:
        raise ValueError(f"noise must be a finite standard deviation of at least 0; got {noise!r}.")
    preprocessor = Preprocessor.fit(X, PreprocessOptions(), steps)
    values = preprocessor.training.values
    labels = preprocessor.training.labels
    if values.size == 0:
        return LinearFit(values=values, labels=labels, factor_fit=None, factor_count=0)

    problem = FactorProblem(values, is_robust=preprocessor.count_model is None)
    solution = problem.solve(noise=None)
    factor_count = problem.build_count_model(solution, UniformCountPrior()).median
    if factor_count == 0 and not solution.is_isotropic:
        # The columns are uncorrelated, but those of low variance may still be an isotropic floor.
        isotropic = problem.solve(noise="equal")
        if isotropic.fit.deviance < solution.fit.deviance + problem.bic_noise_penalty:
            solution = isotropic
            factor_count = problem.build_count_model(solution, UniformCountPrior()).median

    floor_length = problem.column_count - factor_count
    has_short_floor = solution.is_isotropic and floor_length <= MAX_SHORT_FLOOR_LENGTH
    if has_short_floor and solution.fit.spectrum[factor_count - 1] < MIN_SHORT_FLOOR_EIGENGAP:
        factor_count = 0
    return LinearFit(
        values=values, labels=labels, factor_fit=solution.fit, factor_count=factor_count
    )


def _compute_spectrum(fit: LinearFit, noise: float | None) -> Spectrum:
    """Compute the principal variances of the inlier rows, with missing values imputed."""
    factor_fit = fit.factor_fit
    if factor_fit is None:
        return Spectrum(
            variances=np.zeros(1), dimension=0, noise=0.0, edge=0.0, outliers=fit.labels[:0]
        )
    inliers = np.where(factor_fit.is_outlier_entry, np.nan, fit.values)[factor_fit.is_inlier_row]
    rows = factor_fit.impute_missing(inliers, np.random.default_rng(0)) - factor_fit.mean
    n, p = rows.shape
    scale = abs(rows).max()  # Dividing by it keeps the squares within the floating-point range.
    variances = compute_principal_variances(rows / scale)
    rank = int((variances > RANK_TOLERANCE * variances[0]).sum())

    if noise is None:
        dimension = fit.factor_count
        if dimension == 0:
            is_rank_deficient = rank < min(n - 1, p)
            dimension = rank if is_rank_deficient else p
        noise_std = np.sqrt(np.mean((factor_fit.noise / scale) ** 2)) if dimension < rank else 0.0
    else:
        noise_std = noise / scale
        threshold = noise_std**2 * compute_noise_threshold(n - 1, p, KNOWN_NOISE_THRESHOLD_QUANTILE)
        dimension = min(rank, int((variances > threshold).sum()))

    unit_noise_edge = compute_noise_threshold(
        max(n - 1 - dimension, 1), p - dimension, KNOWN_NOISE_THRESHOLD_QUANTILE
    )
    with np.errstate(over="ignore"):
        return Spectrum(
            variances=variances * scale * scale,
            dimension=dimension,
            noise=float(noise_std * scale),
            edge=float((noise_std * scale) ** 2 * unit_noise_edge),
            outliers=fit.labels[~factor_fit.is_inlier_row],
        )


def _jackknife_inverse_ratio(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the inverse participation ratio of centered `rows`, and its leave-one-out values.

    With the scatter matrix ``S = rows.T @ rows``, the ratio needs three sums. Each is updated in
    closed form for the removal of a row `x`, which also shifts the mean of the other rows.
    """
    n, p = rows.shape
    squared_norms = (rows**2).sum(axis=1)
    if n < p:  # Both branches compute x @ S @ x for each row.
        quadratic_forms = ((rows @ rows.T) ** 2).sum(axis=1)
    else:
        quadratic_forms = (rows @ (rows.T @ rows) * rows).sum(axis=1)
    trace = squared_norms.sum()
    trace_of_square = quadratic_forms.sum()
    fourth_power_sum = squared_norms @ squared_norms
    estimate = _estimate_inverse_ratio(n, trace, trace_of_square, fourth_power_sum)

    m = n - 1
    norm_weighted_products = rows @ (squared_norms @ rows)
    shifted_fourth_power_sums = (
        fourth_power_sum
        + 4 * norm_weighted_products / m
        + (4 * quadratic_forms + 2 * squared_norms * trace) / m**2
    )
    leave_one_out = _estimate_inverse_ratio(
        m,
        trace=trace - n / m * squared_norms,
        trace_of_square=(
            trace_of_square - 2 * n / m * quadratic_forms + (n / m * squared_norms) ** 2
        ),
        fourth_power_sum=shifted_fourth_power_sums + squared_norms**2 * (n - n**4) / m**4,
    )
    return estimate, leave_one_out


def _estimate_inverse_ratio(
    n: int, trace: np.ndarray, trace_of_square: np.ndarray, fourth_power_sum: np.ndarray
) -> np.ndarray:
    """Return the ratio of the U-statistics for ``tr(C @ C)`` and ``tr(C)**2`` of a covariance C.

    The arguments describe `n` centered rows: the traces of their scatter matrix and of its square,
    and the sum of the fourth powers of their norms.
    """
    kurtosis_term = n * (n - 1) * fourth_power_sum
    numerator = (n - 1) * (n - 2) * trace_of_square + trace**2 - kurtosis_term
    denominator = 2 * trace_of_square + (n * n - 3 * n + 1) * trace**2 - kurtosis_term
    return numerator / (denominator + 1e-300)
