"""Maximum-likelihood factor analysis of preprocessed rows, and the choice of its noise model."""

from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np
from scipy import special

from idbayes.core.priors import Prior
from idbayes.latent.factor_count import FactorCountModel
from idbayes.linalg.factor_analysis import FactorFit, fit_factor_model, get_max_identified_factors
from idbayes.preprocessing.imputation import impute_medians

type NoiseKind = Literal["unequal", "equal"]

# Columns are principal scores if the probability that independent columns would be as weakly
# correlated is below this level. The test uses at most MAX_TESTED_COLUMNS of them.
PRINCIPAL_SCORES_ALPHA = 1e-6
MAX_TESTED_COLUMNS = 300
MIN_ROWS_PER_FACTOR = 2


class FactorSolution(NamedTuple):
    """A `fit`, and whether its noise has one variance for all the columns."""

    fit: FactorFit
    is_isotropic: bool


@dataclass(frozen=True, eq=False)
class FactorProblem:
    """The rows to which factor models are fitted.

    Attributes
    ----------
    values : ndarray of shape (n_rows, n_columns)
        No column is constant. NaN is a missing value.
    is_robust : bool
        Whether a fit detects and excludes outliers. That is wrong for count residuals, whose large
        values are not errors, and for synthetic rows.
    covariance_row_count : int or None
        The sample size, if `values` are synthetic rows that only reproduce a covariance matrix.
    """

    values: np.ndarray
    is_robust: bool
    covariance_row_count: int | None = None

    @property
    def row_count(self) -> int:
        if self.covariance_row_count is None:
            return len(self.values)
        return self.covariance_row_count

    @property
    def column_count(self) -> int:
        return self.values.shape[1]

    @property
    def bic_noise_penalty(self) -> float:
        """The BIC penalty per row for a noise variance in each column, on the deviance scale."""
        return self.column_count * np.log(self.row_count) / self.row_count

    def get_max_factors(self, *, is_isotropic: bool) -> int:
        """Return the largest number of factors that the rows and columns can identify."""
        if is_isotropic:
            column_limit = self.column_count - 1
        else:
            column_limit = get_max_identified_factors(self.column_count)
        return min(column_limit, self.row_count // MIN_ROWS_PER_FACTOR)

    def solve(self, noise: NoiseKind | None) -> FactorSolution:
        """Fit the factors above the noise edge. If `noise` is None, also select the noise model.

        Unequal noise is invariant to the column scales, so it is the default. There are two
        exceptions. Principal scores are uncorrelated by construction, so they have factors only
        under isotropic noise. And if unequal noise reaches its limit on the number of factors, the
        two models are compared by BIC.
        """
        if noise is not None:
            return self._fit_solution(is_isotropic=noise == "equal")
        if _is_principal_scores(self.values):
            return self._fit_solution(is_isotropic=True)
        unequal = self._fit_solution(is_isotropic=False)
        if unequal.fit.loadings.shape[1] < get_max_identified_factors(self.column_count):
            return unequal
        isotropic = self._fit_solution(is_isotropic=True)
        if isotropic.fit.deviance < unequal.fit.deviance - self.bic_noise_penalty:
            return isotropic
        return unequal

    def fit_fixed_count(self, factor_count: int, *, is_isotropic: bool) -> FactorFit:
        """Fit exactly `factor_count` factors. It detects no outliers: call `remove_outliers`."""
        return fit_factor_model(
            self.values,
            factor_count,
            fix_factor_count=True,
            isotropic_noise=is_isotropic,
            n_rows=self.covariance_row_count,
        )

    def remove_outliers(self, fit: FactorFit) -> FactorProblem:
        """Return the problem without the outlier rows of `fit`, and with NaN at outlier entries.

        It keeps only the columns that `find_varying_columns` marks.
        """
        inliers = np.where(fit.is_outlier_entry, np.nan, self.values)[fit.is_inlier_row]
        return replace(self, values=inliers.compress(self.find_varying_columns(fit), axis=1))

    def find_varying_columns(self, fit: FactorFit) -> np.ndarray:
        """Return a mask of the columns that still vary without the outliers of `fit`."""
        is_inlier = fit.is_inlier_row[:, None] & ~fit.is_outlier_entry
        if is_inlier.all():
            return np.ones(self.column_count, dtype=bool)
        maxima = np.fmax.reduce(self.values, where=is_inlier, initial=-np.inf)
        minima = np.fmin.reduce(self.values, where=is_inlier, initial=np.inf)
        return maxima > minima

    def build_count_model(self, solution: FactorSolution, prior: Prior) -> FactorCountModel:
        """Return the model of the number of factors, given the eigenvalues of `solution`."""
        outlier_row_count = int((~solution.fit.is_inlier_row).sum())
        return FactorCountModel.from_factor_fit(
            solution.fit,
            row_count=self.row_count - outlier_row_count,
            max_factors=self.get_max_factors(is_isotropic=solution.is_isotropic),
            prior=prior,
        )

    def _fit_solution(self, *, is_isotropic: bool) -> FactorSolution:
        fit = fit_factor_model(
            self.values,
            self.get_max_factors(is_isotropic=is_isotropic),
            isotropic_noise=is_isotropic,
            robust=self.is_robust,
            n_rows=self.covariance_row_count,
        )
        return FactorSolution(fit, is_isotropic)


def check_noise_kind(noise: NoiseKind | None) -> None:
    if noise not in (None, "unequal", "equal"):
        raise ValueError(f'noise must be "unequal", "equal" or None; got {noise!r}.')


def _is_principal_scores(values: np.ndarray) -> bool:
    """Return whether the correlations are significantly smaller than those of independent columns.

    For independent columns, n times the sum of the squared correlations is chi-squared.
    """
    sample = impute_medians(values[:, :MAX_TESTED_COLUMNS])
    row_count, column_count = sample.shape
    if column_count < 2:
        return False
    correlations = np.corrcoef(sample / abs(sample).max(axis=0), rowvar=False)
    statistic = row_count * ((correlations**2).sum() - column_count) / 2
    pair_count = column_count * (column_count - 1) / 2
    return bool(special.chdtr(pair_count, max(statistic, 0)) < PRINCIPAL_SCORES_ALPHA)
