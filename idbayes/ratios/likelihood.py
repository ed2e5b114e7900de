"""The likelihood of d given observed distance ratios, and the checks of its assumptions."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np

from idbayes.diagnostics import Diagnostic, Remedy
from idbayes.exceptions import DataError
from idbayes.linalg.rough_dimension import estimate_rough_dimension
from idbayes.preprocessing.neighbors import Neighbors
from idbayes.preprocessing.rounding import check_distance_ties
from idbayes.ratios import density
from idbayes.typing import Tensor, Variable

# At most this fraction of the ratios may be censored or discarded.
MAX_TRIM_FRACTION = 0.5
# Keeps the rounding error of a fraction times a count from changing the rounded product.
COUNT_ROUNDING_TOLERANCE = 1e-9
# The relative step in d of the finite difference that gives the curvature.
FINITE_DIFFERENCE_STEP = 1e-5
# Newton's method stops after this many iterations, or when its step in log d is this small.
MAX_NEWTON_ITERATIONS = 100
NEWTON_TOLERANCE = 1e-8
# The relative width of the bins of log mu. Binning at this width moves d by 1 part in 100,000.
RELATIVE_BIN_WIDTH = 0.01
# An estimate is implausible for a random sample if it exceeds this multiple of the number of
# columns by more than this many standard errors.
MAX_DIMENSION_PER_COLUMN = 2
REGULAR_SPACING_STANDARD_ERRORS = 10


class Scores(NamedTuple):
    """Each point's score, at the dimensions for which the scores of each group sum to 0."""

    values: np.ndarray  # The derivative of each point's log likelihood with respect to log d.
    slopes: np.ndarray  # The derivative of `values` with respect to log mu.
    curvature: np.ndarray  # Minus the derivative of `values` with respect to log d.
    d: np.ndarray  # Each point's fitted dimension.


@dataclass(frozen=True, eq=False)
class RatioLikelihood:
    """The `Likelihood` of the `observed` ratios r_n2 / r_n1, right-censored at `upper`."""

    observed: np.ndarray
    n1: int
    n2: int
    upper: float = np.inf
    name: ClassVar[str] = "mu"

    @classmethod
    def from_neighbors(
        cls, neighbors: Neighbors, n1: int, n2: int, trim: float = 0.0
    ) -> RatioLikelihood:
        """Compute and validate the ratios, and censor the largest fraction `trim` of them."""
        if not 0 <= trim <= MAX_TRIM_FRACTION:
            raise ValueError(
                f"trim is the fraction of the ratios to censor, from 0 to {MAX_TRIM_FRACTION}; got "
                f"{trim!r}."
            )
        distances = neighbors.table(n2).distances
        check_distance_ties(distances, n1)
        mu = distances[:, n2 - 1] / distances[:, n1 - 1]
        n_trimmed = int(np.ceil(trim * len(mu) - COUNT_ROUNDING_TOLERANCE))
        upper = float(np.partition(mu, -n_trimmed)[-n_trimmed]) if n_trimmed else np.inf
        likelihood = cls(observed=np.minimum(mu, upper), n1=n1, n2=n2, upper=upper)
        check_irregular_spacing(
            likelihood.rough_d, n_shells=len(mu) * (n2 - n1), n_columns=neighbors.n_columns
        )
        return likelihood

    @property
    def constants(self) -> dict[str, float]:
        """The orders, and the censoring threshold if there is one."""
        constants: dict[str, float] = {"n1": self.n1, "n2": self.n2}
        if self.n_censored:
            constants["mu_upper"] = self.upper
        return constants

    @property
    def informative_indices(self) -> np.ndarray:
        """The indices of all the points, since every ratio depends on d."""
        return np.arange(len(self.observed))

    @cached_property
    def n_censored(self) -> int:
        """The number of ratios that are known only to be at least `upper`."""
        return int((self.observed >= self.upper).sum())

    @cached_property
    def rough_d(self) -> float:
        """The dimension at which the model's median ratio equals the observed median."""
        return float(estimate_rough_dimension(np.median(self.observed), self.n1, self.n2))

    def compute_pointwise(self, d: np.ndarray) -> np.ndarray:
        """Return the log likelihood of each point, for each row of `d`.

        `d` has one column. If no ratio is censored, it may instead have one for each point.
        """
        log_likelihood = density.compute_log_density(np.log(self.observed), d, self.n1, self.n2)
        if self.n_censored:
            log_likelihood[:, self.observed >= self.upper] = self._compute_log_survival(d)
        return log_likelihood

    def compute_total(self, d: np.ndarray) -> np.ndarray:
        """Return the total log likelihood, up to a constant, at each element of the vector `d`."""
        bin_means, bin_counts = self._log_mu_histogram
        total = density.compute_log_density(bin_means, d[:, None], self.n1, self.n2) @ bin_counts
        if self.n_censored:
            total += self.n_censored * self._compute_log_survival(d)
        return total

    def observe(self, d: Tensor, name: str, dims: str | None) -> Variable:
        """Add the ratios to the current PyMC model, as the observed variable `name`."""
        import pymc as pm

        from idbayes.ratios.distributions import GeneralizedRatio

        if not self.n_censored:
            return GeneralizedRatio(
                name, d, n1=self.n1, n2=self.n2, observed=self.observed, dims=dims
            )
        return pm.Censored(
            name,
            GeneralizedRatio.dist(d, n1=self.n1, n2=self.n2),
            lower=None,
            upper=np.float64(self.upper),
            observed=self.observed,
            dims=dims,
        )

    def compute_mle(self) -> float:
        """Return the maximum likelihood estimate of d."""
        n_points = len(self.observed)
        scores = self.compute_scores(
            np.full(n_points, self.rough_d), np.zeros(n_points, dtype=np.intp)
        )
        return float(scores.d[0])

    def compute_scores(self, d: np.ndarray, group: np.ndarray) -> Scores:
        """Return the scores, after scaling each group's dimensions to maximize its likelihood.

        The log likelihood is concave in the log of the scale factor, so Newton's method applies.

        Parameters
        ----------
        d : ndarray
            Each point's initial dimension.
        group : ndarray
            Each point's group index.
        """
        log_mu = np.maximum(np.log(self.observed), density.TIE_TOLERANCE)
        is_censored = self.observed >= self.upper
        for _ in range(MAX_NEWTON_ITERATIONS):
            log_volume_ratio = d * log_mu
            values = self._compute_score_values(log_volume_ratio, is_censored)
            shifted_values = self._compute_score_values(
                log_volume_ratio * (1 + FINITE_DIFFERENCE_STEP), is_censored
            )
            curvature = (values - shifted_values) / FINITE_DIFFERENCE_STEP
            newton_step = np.bincount(group, values) / np.bincount(group, curvature)
            if abs(newton_step).max() < NEWTON_TOLERANCE:
                break
            d = d * np.exp(np.clip(newton_step, -1, 1))[group]
        slopes = np.where(is_censored, 0.0, -curvature / log_mu)
        return Scores(values=values, slopes=slopes, curvature=curvature, d=d)

    def _compute_score_values(
        self, log_volume_ratio: np.ndarray, is_censored: np.ndarray
    ) -> np.ndarray:
        """Return each point's score, given its `log_volume_ratio`, d * log(mu)."""
        values = density.compute_score(log_volume_ratio, self.n1, self.n2)
        values[is_censored] = density.compute_censored_score(
            log_volume_ratio[is_censored], self.n1, self.n2
        )
        return values

    @cached_property
    def _log_mu_histogram(self) -> tuple[np.ndarray, np.ndarray]:
        """The mean and the count of the uncensored log mu in each non-empty bin.

        With these, the cost of the total log likelihood does not grow with the number of points.
        """
        log_mu = np.log(self.observed[self.observed < self.upper])
        if self.n2 - self.n1 == 1:  # The log density is linear in log mu: the mean is sufficient.
            return log_mu.mean(keepdims=True), np.array([len(log_mu)], dtype=float)
        relative_log_mu = np.maximum(log_mu, density.TIE_TOLERANCE) / density.TIE_TOLERANCE
        bin_indices = (np.log(relative_log_mu) / RELATIVE_BIN_WIDTH).astype(np.intp)
        counts = np.bincount(bin_indices)
        sums = np.bincount(bin_indices, log_mu)
        is_occupied = counts > 0
        return sums[is_occupied] / counts[is_occupied], counts[is_occupied].astype(float)

    def _compute_log_survival(self, d: Any) -> np.ndarray:
        """Return the log likelihood of one censored ratio."""
        return density.compute_log_survival(np.log(self.upper), d, self.n1, self.n2)


def check_irregular_spacing(rough_d: float, n_shells: int, n_columns: int | None) -> None:
    """Raise a DataError if the points are too regularly spaced to be a random sample.

    Parameters
    ----------
    rough_d : float
        The estimated dimension, which regular spacing inflates.
    n_shells : int
        The number of ratios times n2 - n1. The relative error of `rough_d` is 1 / sqrt(n_shells).
    n_columns : int or None
        The number of columns. If it is unknown, nothing is checked.
    """
    if n_columns is None:
        return
    margin = 1 + REGULAR_SPACING_STANDARD_ERRORS / n_shells**0.5
    if rough_d > MAX_DIMENSION_PER_COLUMN * n_columns * margin:
        diagnostic = Diagnostic(
            kind="regular_spacing",
            message=(
                f"The ratios imply a dimension near {rough_d:.3g} in data with {n_columns} "
                "columns: the points are spaced more evenly than a random sample, as on a grid or "
                "a shuffled trajectory with equal steps."
            ),
            values={"d": rough_d, "n_columns": n_columns},
            remedy=Remedy(
                python=(
                    "Pass a trajectory's time index as order= to Neighbors, use a random tenth of "
                    "the rows, or use dither(X) for a grid."
                ),
                command=(
                    "Pass a trajectory's time column as --order, or use a random tenth of the rows."
                ),
            ),
        )
        raise DataError(diagnostic)
