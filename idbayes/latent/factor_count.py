"""The posterior of the number of factors whose variance exceeds that of the noise.

If the signal-to-noise variance ratio along a principal component is t, a sample of n rows and p
columns has an eigenvalue near (1 + t)(1 + p / nt), with a known standard error (Baik and
Silverstein 2006; Paul 2007). The threshold is that eigenvalue at t = 1, or the upper edge of the
noise eigenvalues if that is higher. A component's margin is the number of standard errors by which
its eigenvalue exceeds the threshold. With d factors, the true margins are half-normal: positive for
the first d components and negative for the others. The observed margins are then skew-normal.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike
from scipy import special

from idbayes.core import schema
from idbayes.core.model import Draws, SampleOptions
from idbayes.core.priors import Prior
from idbayes.linalg.factor_analysis import FactorFit
from idbayes.linalg.noise_edge import FACTOR_THRESHOLD_QUANTILE, TRACY_WIDOM_STD, compute_noise_edge
from idbayes.typing import Distribution

# The posterior also covers this many components after those above the noise edge.
EXTRA_COMPONENT_COUNT = 3
# The scale of the half-normal prior on a true margin, in standard errors.
MARGIN_PRIOR_SCALE = 100.0
# An observed margin adds an error of variance 1 to the true margin.
OBSERVED_MARGIN_SCALE = np.hypot(1, MARGIN_PRIOR_SCALE)
MAX_ABSOLUTE_MARGIN = 25.0


@dataclass(frozen=True)
class UniformCountPrior(Prior):
    """The prior under which every number of factors is equally probable."""

    description = "Uniform on whole numbers"  # Saved fits hold this text, and it seeds the draws.
    support_point = 1.0

    def log_density(self, d: np.ndarray) -> np.ndarray:
        return np.zeros(np.shape(d))

    def dist(self) -> Distribution:
        import pymc as pm

        return pm.DiscreteUniform.dist(0, 10**6)


@dataclass(frozen=True, eq=False)
class FactorCountModel:
    """The model of the number of factors `d`. Variances are in units of the noise variance.

    Attributes
    ----------
    eigenvalues : ndarray
        The variance along each principal component, in descending order.
    noise_edge : float
        The 99% quantile of the largest eigenvalue of pure noise.
    threshold : float
        The eigenvalue above which a component is a factor.
    margins : ndarray
        The excess of each leading eigenvalue over `threshold`, in standard errors.
    prior : Prior
    """

    eigenvalues: np.ndarray
    noise_edge: float
    threshold: float
    margins: np.ndarray
    prior: Prior

    @classmethod
    def from_factor_fit(
        cls, fit: FactorFit, *, row_count: int, max_factors: int, prior: Prior
    ) -> FactorCountModel:
        """Compute up to `max_factors` margins from a `fit` to `row_count` rows."""
        n = row_count
        p, k = fit.loadings.shape
        # Missing values inflate the noise by this factor. Imputation shrinks the eigenvalues after
        # the first k towards 1, which is undone here.
        inflation = 1 / fit.used_fraction
        eigenvalues = np.append(fit.spectrum[:k], 1 + inflation * (fit.spectrum[k:] - 1))
        edge_center, edge_scale = compute_noise_edge(n - 1, p)
        noise_edge = 1 + inflation * (edge_center + FACTOR_THRESHOLD_QUANTILE * edge_scale - 1)
        t = max(1, inflation * np.sqrt(p / n))  # The lowest signal-to-noise ratio of a factor.
        threshold = max(1 + t + inflation * p / n * (1 + inflation / t), noise_edge)

        # The noise variances are estimates too. Their error matters most for a component that is
        # concentrated on a few columns, as its inverse participation ratio measures.
        squared_loadings = (fit.loadings / fit.noise[:, None]) ** 2
        concentrations = np.zeros(len(eigenvalues))
        concentrations[:k] = (squared_loadings**2).sum(axis=0) / squared_loadings.sum(axis=0) ** 2
        sampling_variance = 2 / n * (t + inflation) ** 2 * (1 - inflation**2 * p / n / t**2)
        edge_variance = (TRACY_WIDOM_STD * inflation * edge_scale) ** 2
        standard_errors = np.sqrt(sampling_variance * (1 + 8 * concentrations) + edge_variance)

        margin_count = min(k + EXTRA_COMPONENT_COUNT, max_factors)
        margins = ((eigenvalues - threshold) / standard_errors)[:margin_count]
        return cls(
            eigenvalues=eigenvalues,
            noise_edge=noise_edge,
            threshold=threshold,
            margins=margins.clip(-MAX_ABSOLUTE_MARGIN, MAX_ABSOLUTE_MARGIN),
            prior=prior,
        )

    @property
    def observed(self) -> schema.Variables:
        return {"margin": (("axis",), self.margins.copy())}

    @property
    def coords(self) -> dict[str, Any]:
        return {"axis": np.arange(1, len(self.margins) + 1)}

    @property
    def median(self) -> int:
        """The posterior median of `d`."""
        return int(self.compute_quantiles(0.5))

    def compute_quantiles(self, levels: ArrayLike) -> np.ndarray:
        """Return the posterior quantiles of `d` at the probabilities `levels`."""
        cdf = special.softmax(self._log_posterior).cumsum()
        return np.searchsorted(cdf / cdf[-1], np.asarray(levels), side="right")

    def build_model(self) -> None:
        """Add the prior and the likelihood to the current PyMC model."""
        import pymc as pm

        d = pm.Categorical("d", special.softmax(self._log_prior))
        is_factor = np.arange(len(self.margins)) < d
        pm.SkewNormal(
            "margin",
            alpha=pm.math.where(is_factor, MARGIN_PRIOR_SCALE, -MARGIN_PRIOR_SCALE),
            sigma=OBSERVED_MARGIN_SCALE,
            observed=self.margins,
            dims="axis",
        )

    def sample_posterior(self, options: SampleOptions) -> Draws:
        """Return exact draws of `d`, by inverting its posterior CDF."""
        d = self.compute_quantiles(options.rng.random(options.shape))
        return Draws(posterior={"d": ((), d)}, sample_stats={"lp": ((), self._log_posterior[d])})

    def compute_log_likelihood(self, fit: xr.DataTree) -> xr.Dataset:
        log_densities = self._margin_log_densities[schema.get_draws(fit, "d")]
        return schema.build_draw_dataset(fit, {"margin": (("axis",), log_densities)})

    def compute_log_prior(self, fit: xr.DataTree) -> xr.Dataset:
        log_densities = self._log_prior[schema.get_draws(fit, "d")]
        return schema.build_draw_dataset(fit, {"d": ((), log_densities)})

    @property
    def _margin_log_densities(self) -> np.ndarray:
        """The skew-normal log density of each margin, up to a constant, with a row for each `d`."""
        margin_count = len(self.margins)
        z = self.margins / OBSERVED_MARGIN_SCALE
        is_factor = np.arange(margin_count) < np.arange(margin_count + 1)[:, None]
        skew = np.where(is_factor, MARGIN_PRIOR_SCALE, -MARGIN_PRIOR_SCALE)
        return special.log_ndtr(skew * z) - z**2 / 2

    @property
    def _log_prior(self) -> np.ndarray:
        """The log prior of each `d` from 0 to the number of margins, up to a constant."""
        log_densities = self.prior.log_density(np.arange(len(self.margins) + 1.0))
        if not np.isfinite(log_densities).any():
            raise ValueError(
                f"prior has zero density at every integer from 0 to {len(self.margins)}, the "
                "maximum number of factors for this data. Use a prior that covers that range."
            )
        return np.where(np.isfinite(log_densities), log_densities, -np.inf)

    @property
    def _log_posterior(self) -> np.ndarray:
        return self._margin_log_densities.sum(axis=1) + self._log_prior
