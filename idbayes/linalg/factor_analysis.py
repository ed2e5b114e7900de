"""Factor analysis with a noise variance for each column, missing values and outliers.

The fit alternates between two steps. It divides the columns by their noise and keeps the principal
axes whose variance exceeds the edge of white noise. It then estimates the noise from the residuals.
The fixed point is the maximum-likelihood solution. Missing values and cellwise outliers are imputed
from the rest of their row.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from idbayes.linalg import outliers
from idbayes.linalg.factor_scores import compute_residual_variances, solve_factor_scores
from idbayes.linalg.noise_edge import FACTOR_THRESHOLD_QUANTILE, compute_noise_threshold
from idbayes.linalg.pca import compute_principal_axes

MAX_ITERATIONS = 40
MAX_ITERATIONS_TIMES_FACTORS = 1000  # The compute budget, which binds with many factors.
LOG_NOISE_TOLERANCE = 0.02  # Convergence: the largest update of a log noise variance.
MAX_CHANGED_FLAG_FRACTION = 0.2  # Convergence: the fraction of outlier flags that may change.
MIN_NOISE_VARIANCE = 1e-10  # Relative to the column's. Eigenvalues are inaccurate below it.
NOISE_DAMPING = 0.1  # Slows the decrease of a column's noise if a factor loads on it alone.
ROW_NOISE_PRIOR_WEIGHT = 50  # In entries: the weight of the prior that all rows are equally noisy.
MIN_ROW_RESIDUAL_VARIANCE = 0.05
MAX_STANDARDIZED_VALUE = 1e6
NORMAL_INTERDECILE_RANGE = 2.56  # In standard deviations.
MAX_OUTLIER_PASSES = 10  # For new rows. Each pass can flag entries half as large as the last.


class FactorFit(NamedTuple):
    """The model ``row = mean + loadings @ scores + noise * e``, for standard normal scores and e.

    Attributes
    ----------
    mean, noise : ndarray of shape (n_columns,)
        Each column's mean, and the standard deviation of its noise.
    loadings : ndarray of shape (n_columns, n_factors)
    spectrum : ndarray
        The principal variances, in units of the noise.
    is_outlier_entry : ndarray of shape (n_rows, n_columns)
        The boolean mask of the cellwise outliers.
    is_inlier_row : ndarray of shape (n_rows,)
        The boolean mask of the rows that are not outliers.
    used_fraction : float
        The fraction of the entries that were used: neither missing nor outliers.
    column_scales : ndarray of shape (n_columns,)
        Each column's robust standard deviation.
    is_testable_column : ndarray of shape (n_columns,)
        False for the columns that cannot have outliers, such as binary ones.
    """

    mean: np.ndarray
    loadings: np.ndarray
    noise: np.ndarray
    spectrum: np.ndarray
    is_outlier_entry: np.ndarray
    is_inlier_row: np.ndarray
    used_fraction: float
    column_scales: np.ndarray
    is_testable_column: np.ndarray

    def compute_scores(
        self, rows: np.ndarray, rng: np.random.Generator | None = None
    ) -> np.ndarray:
        """Return each row's posterior mean scores or, with `rng`, a draw. NaN is missing."""
        is_observed = ~np.isnan(rows)
        whitened = np.where(is_observed, (rows - self.mean) / self.noise, 0)
        return solve_factor_scores(whitened, is_observed, self.loadings / self.noise[:, None], rng)

    def impute_missing(self, rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Return `rows` with each NaN imputed by a posterior predictive draw.

        Imputing the posterior mean would make incomplete rows less noisy than complete ones.
        """
        signal = self.compute_scores(rows, rng) @ self.loadings.T
        draws = signal + self.noise * rng.normal(size=rows.shape)
        return np.where(np.isnan(rows), self.mean + draws, rows)

    def find_outlier_entries(self, rows: np.ndarray) -> np.ndarray:
        """Return a boolean mask of the cellwise outliers of new `rows`, by the rule of the fit."""
        is_observed = ~np.isnan(rows)
        is_testable = is_observed & self.is_testable_column
        loadings = self.loadings / self.noise[:, None]
        whitened = np.where(is_observed, (rows - self.mean) / self.noise, 0)
        residual_variances = compute_residual_variances(loadings, np.ones(len(loadings)))
        z_threshold = outliers.compute_z_threshold(self.is_outlier_entry.size)

        is_outlier = is_testable & (abs(rows - self.mean) > z_threshold * self.column_scales)
        for _ in range(MAX_OUTLIER_PASSES):
            is_used = is_observed & ~is_outlier
            scores = solve_factor_scores(whitened * is_used, is_used, loadings)
            residuals = whitened - scores @ loadings.T
            inlier_squares = (np.where(is_used, residuals, 0) ** 2).sum(axis=1)
            z_scores = outliers.compute_z_scores(
                residuals,
                excluded_indices=np.nonzero(~is_used),
                residual_variances=residual_variances,
                row_precisions=_estimate_row_precisions(
                    inlier_squares, is_used @ residual_variances
                ),
                noise_std=self.noise / self.column_scales,
            )
            previous = is_outlier
            is_outlier = outliers.update_outlier_entries(
                z_scores * is_testable, previous, z_threshold
            )
            if np.array_equal(is_outlier, previous):
                break
        return is_outlier

    @property
    def column_std(self) -> np.ndarray:
        """Each column's standard deviation under the model."""
        return np.hypot(np.linalg.norm(self.loadings, axis=1), self.noise)

    @property
    def deviance(self) -> float:
        """The deviance: minus twice the mean log likelihood of a row, up to a constant."""
        factor_variances, noise_variances = np.split(self.spectrum, [self.loadings.shape[1]])
        factor_terms = (np.log(factor_variances) + 1).sum()
        return float(2 * np.log(self.noise).sum() + factor_terms + noise_variances.sum())


def get_max_identified_factors(n_columns: int) -> int:
    """Return Ledermann's bound: with more factors, the parameters outnumber the covariances."""
    return int((2 * n_columns + 1 - np.sqrt(8 * n_columns + 1)) / 2)


def fit_factor_model(
    values: np.ndarray,
    max_factors: int,
    *,
    fix_factor_count: bool = False,
    isotropic_noise: bool = False,
    robust: bool = False,
    n_rows: int | None = None,
    max_iterations: int = MAX_ITERATIONS,
) -> FactorFit:
    """Fit a factor model, and select its number of factors.

    Parameters
    ----------
    values : ndarray of shape (n_rows, n_columns)
        No column may be constant. NaN is a missing value.
    max_factors : int
        The largest number of factors to keep.
    fix_factor_count : bool
        Whether to keep `max_factors` factors, whatever their variances.
    isotropic_noise : bool
        Whether the noise is isotropic: one variance for all the columns.
    robust : bool
        Whether to detect and exclude cellwise outliers and outlier rows.
    n_rows : int, optional
        The sample size, if `values` are synthetic rows that only reproduce a covariance matrix.
    max_iterations : int
        The maximum number of iterations.
    """
    fitter = _FactorFitter(
        values, isotropic_noise=isotropic_noise, robust=robust, sample_size=n_rows
    )
    n_factors = 0
    for iteration in range(max_iterations):
        previous_n_factors = n_factors
        n_factors = fitter.update_loadings(max_factors, fix_factor_count=fix_factor_count)
        squared_residuals, changed_flag_fraction = fitter.update_residuals()
        noise_ratios = fitter.update_noise(squared_residuals)
        if _has_converged(n_factors, previous_n_factors, noise_ratios, changed_flag_fraction):
            break
        if iteration * n_factors > MAX_ITERATIONS_TIMES_FACTORS:
            break
    return fitter.build_fit()


class _FactorFitter:
    """The state of `fit_factor_model`, in columns standardized by `center` and `scale`.

    An iteration calls `update_loadings`, `update_residuals` and `update_noise`, in that order.
    """

    def __init__(
        self, values: np.ndarray, *, isotropic_noise: bool, robust: bool, sample_size: int | None
    ) -> None:
        self.isotropic_noise = isotropic_noise
        self.robust = robust
        self.fixed_sample_size = sample_size

        self.center, self.scale, self.is_testable_column = _estimate_location_and_scale(values)
        self.is_observed = ~np.isnan(values)
        self.values = (values - self.center) / self.scale
        self.values[~self.is_observed] = 0
        self.values.clip(-MAX_STANDARDIZED_VALUE, MAX_STANDARDIZED_VALUE, out=self.values)

        self.z_threshold = outliers.compute_z_threshold(values.size)
        self.is_testable = self.is_observed & self.is_testable_column & robust
        self.is_outlier_entry = self.is_testable & (abs(self.values) > self.z_threshold)
        self.is_inlier_row = np.ones(len(values), dtype=bool)
        self.row_precisions = np.ones(len(values))
        self.imputed = np.where(self.is_outlier_entry, 0, self.values)
        variances = self.imputed.var(axis=0) / self.is_observed.mean(axis=0)
        self.noise_variances = self._pool_noise(variances + MIN_NOISE_VARIANCE)

    def update_loadings(self, max_factors: int, *, fix_factor_count: bool) -> int:
        """Fit weighted PCA to the imputed rows in units of the noise. Return the factor count."""
        is_inlier = self.is_inlier_row
        n_inliers = is_inlier.sum()
        self.is_used = self.is_observed & ~self.is_outlier_entry
        self.excluded = sparse.csr_array(~self.is_used, dtype=float)
        self.used_fractions = np.maximum(n_inliers - is_inlier @ self.excluded, 1) / n_inliers
        self.row_weights = self.row_precisions * is_inlier / (self.row_precisions @ is_inlier)
        self.sample_size = self.fixed_sample_size or int(n_inliers)
        self.mean = self.row_weights @ self.imputed
        self.noise_std = np.sqrt(self.noise_variances)

        weighted = self._whiten_rows(self.imputed)
        weighted *= np.sqrt(self.row_weights)[:, None]
        eigenvalues, axes = compute_principal_axes(weighted, max_factors)
        # Imputed entries have no noise, so their noise variance is added back.
        n = self.sample_size
        used_fraction = self.used_fractions.mean()
        self.spectrum = eigenvalues.clip(1e-12) * n / (n - 1) + 1 - used_fraction

        if fix_factor_count:
            n_factors = max_factors
        else:
            edge = compute_noise_threshold(n - 1, len(self.mean), FACTOR_THRESHOLD_QUANTILE)
            threshold = 1 + (edge - 1) * used_fraction
            n_factors = int((self.spectrum[:max_factors] > threshold).sum())
        self.loadings = axes[:, :n_factors] * np.sqrt((self.spectrum[:n_factors] - 1).clip(1e-6))
        self.residual_variances = compute_residual_variances(self.loadings, self.used_fractions)
        return n_factors

    def update_residuals(self) -> tuple[np.ndarray, float]:
        """Fit the scores, and update the imputed values, outlier flags and row precisions.

        Returns the squared winsorized residuals, with 0 for excluded entries, and the fraction of
        the outlier flags that changed.
        """
        has_excluded_entries = self.excluded.nnz > 0
        residuals = self._whiten_rows(self.values)
        used_values = residuals * self.is_used if has_excluded_entries else residuals
        scores = solve_factor_scores(used_values, self.is_used, self.loadings)
        residuals -= scores @ self.loadings.T
        row_variances = _compute_row_residual_variances(scores, self.row_weights)

        winsorized = residuals
        changed_flag_fraction = 0.0
        if self.robust:
            winsorized = outliers.winsorize_residuals(
                residuals,
                is_testable=self.is_testable,
                residual_variances=self.residual_variances,
                row_precisions=self.row_precisions,
                noise_std=self.noise_std,
            )
            changed_flag_fraction = self._update_outliers(residuals, scores, row_variances)
        if self.robust or has_excluded_entries:
            self.imputed = self.values - self.noise_std * (residuals - winsorized * self.is_used)

        squared_residuals = winsorized**2
        squared_residuals[self.excluded.nonzero()] = 0
        if self.fixed_sample_size is None:
            expected_sums = self.residual_variances.sum() - self.excluded @ self.residual_variances
            observed_sums = squared_residuals.sum(axis=1) / row_variances
            self.row_precisions = _estimate_row_precisions(observed_sums, expected_sums)
            self.row_precisions /= self.row_precisions[self.is_inlier_row].mean()
        return squared_residuals, changed_flag_fraction

    def update_noise(self, squared_residuals: np.ndarray) -> np.ndarray:
        """Update the next iteration's noise variances. Return their ratios to the current ones."""
        n = self.sample_size
        degrees_of_freedom = max(n - 1 - self.loadings.shape[1] / self.used_fractions.mean(), 1)
        weights = self.row_precisions * self.is_inlier_row
        column_weights = (weights.sum() - weights @ self.excluded).clip(0) + 1e-9
        mean_squares = weights @ squared_residuals / column_weights * n / degrees_of_freedom

        damping = NOISE_DAMPING * (1 - self.residual_variances)
        ratios = (mean_squares + damping) / (self.residual_variances + damping)
        variances = self._pool_noise((self.noise_variances * ratios).clip(MIN_NOISE_VARIANCE))
        ratios = variances / self.noise_variances
        self.noise_variances = self.noise_variances * ratios
        return ratios

    def build_fit(self) -> FactorFit:
        """Return the model of the last `update_loadings`, in the units of the input."""
        noise_std = self.noise_std * self.scale
        return FactorFit(
            mean=self.center + self.scale * self.mean,
            loadings=self.loadings * noise_std[:, None],
            noise=noise_std,
            spectrum=self.spectrum,
            is_outlier_entry=self.is_outlier_entry & self.is_inlier_row[:, None],
            is_inlier_row=self.is_inlier_row,
            used_fraction=self.used_fractions.mean(),
            column_scales=self.scale,
            is_testable_column=self.is_testable_column,
        )

    def _update_outliers(
        self, residuals: np.ndarray, scores: np.ndarray, row_variances: np.ndarray
    ) -> float:
        """Flag the cellwise outliers and outlier rows. Return the fraction of flags changed."""
        z_scores = outliers.compute_z_scores(
            residuals,
            excluded_indices=self.excluded.nonzero(),
            residual_variances=self.residual_variances,
            row_precisions=self.row_precisions / row_variances,
            noise_std=self.noise_std,
        )
        is_outlier_entry = self.is_testable & outliers.update_outlier_entries(
            z_scores * self.is_observed, self.is_outlier_entry, self.z_threshold
        )
        is_inlier_row = outliers.find_inlier_rows(
            z_scores * (self.is_testable & ~is_outlier_entry),
            is_outlier_entry=is_outlier_entry,
            scores=scores,
            factor_variances=self.spectrum[: scores.shape[1]],
            row_precisions=self.row_precisions,
        )
        n_changed = np.count_nonzero(self.is_outlier_entry != is_outlier_entry)
        n_changed += np.count_nonzero(self.is_inlier_row != is_inlier_row)
        n_flagged = np.count_nonzero(is_outlier_entry) + np.count_nonzero(~is_inlier_row)

        self.is_outlier_entry = is_outlier_entry
        self.is_inlier_row = is_inlier_row
        self.excluded = sparse.csr_array(~self.is_used | is_outlier_entry, dtype=float)
        return float(n_changed / (n_flagged + 1))

    def _whiten_rows(self, rows: np.ndarray) -> np.ndarray:
        centered = rows - self.mean
        return np.multiply(centered, 1 / self.noise_std, out=centered)

    def _pool_noise(self, variances: np.ndarray) -> np.ndarray:
        """With isotropic noise, replace `variances` by their mean in the units of the input."""
        if not self.isotropic_noise:
            return variances
        squared_scales = (self.scale / self.scale.max()) ** 2
        return (variances * squared_scales).mean() / squared_scales


def _has_converged(
    n_factors: int, previous_n_factors: int, noise_ratios: np.ndarray, changed_flag_fraction: float
) -> bool:
    """The tolerances grow with `n_factors`: without an eigengap the count is always approximate."""
    noise_tolerance = LOG_NOISE_TOLERANCE * max(1, n_factors / 20)
    return bool(
        np.quantile(abs(np.log(noise_ratios)), 0.95) < noise_tolerance
        and abs(n_factors - previous_n_factors) <= n_factors / 25
        and changed_flag_fraction < MAX_CHANGED_FLAG_FRACTION
    )


def _estimate_location_and_scale(values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each column's median, its robust standard deviation, and whether to test it.

    A binary or nearly constant column is not tested for outliers: its rare values are data.
    """
    observed_counts = (~np.isnan(values)).sum(axis=0)
    probabilities = np.array([[0], [0.1], [0.5], [0.9], [1]])
    indices = np.rint(probabilities * (observed_counts - 1)).astype(np.intp)
    quantiles = np.take_along_axis(np.sort(values, axis=0), indices, axis=0)
    minimum, lower_decile, median, upper_decile, maximum = quantiles

    has_decile_range = upper_decile > lower_decile
    decile_scale = (upper_decile - lower_decile) / NORMAL_INTERDECILE_RANGE
    off_median_fraction = ((values > median) | (values < median)).sum(axis=0) / observed_counts
    rare_value_scale = (maximum - minimum) * np.sqrt(off_median_fraction)
    scale = np.where(has_decile_range, decile_scale, rare_value_scale)
    has_interior_values = ((values > minimum) & (values < maximum)).any(axis=0)
    return median, scale, has_decile_range & has_interior_values


def _estimate_row_precisions(observed_sums: np.ndarray, expected_sums: np.ndarray) -> np.ndarray:
    """Return each row's relative noise precision from its sum of squared residuals."""
    return (expected_sums + ROW_NOISE_PRIOR_WEIGHT) / (observed_sums + ROW_NOISE_PRIOR_WEIGHT)


def _compute_row_residual_variances(scores: np.ndarray, row_weights: np.ndarray) -> np.ndarray:
    """Return the fraction of each row's noise variance that the mean and loadings do not absorb."""
    weighted = scores * np.sqrt(row_weights)[:, None]
    inverse = np.linalg.inv(weighted.T @ weighted + MIN_NOISE_VARIANCE * np.eye(scores.shape[1]))
    leverages = (weighted @ inverse * weighted).sum(axis=1)
    return (1 - row_weights - leverages).clip(MIN_ROW_RESIDUAL_VARIANCE)
