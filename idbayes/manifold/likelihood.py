"""Debiased's likelihood of d, and the posterior that follows from it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.special import logsumexp

from idbayes.core.grid import NEGLIGIBLE_LOG_DENSITY
from idbayes.core.priors import Prior

MIN_GRID_D = 0.02
MAX_GRID_D = 20_000
# The narrowest component spans several of these grid points.
LOG_D_GRID = np.linspace(np.log(MIN_GRID_D), np.log(MAX_GRID_D), 14_000)
DISCRETE_WIDTH = 0.05  # A component of this width in d has no density at any other integer.
MAX_LOG_WEIGHT_CORRECTION = 30
MIN_LOG_MASS = -200  # Relative to the largest. Smaller masses are set to 0, as underflow is slow.
MIN_LOG_SUMMAND = -50  # Relative to the largest. Smaller terms do not change a float64 sum.


class Likelihood(NamedTuple):
    """A mixture of normal distributions of log d.

    The components are, in order: one for each candidate integer, a few for a continuous d, and a
    broad one. For several data sets, each field and each argument `d` has a leading axis.

    Attributes
    ----------
    log_d : float
        The networks' point estimate, which PyMC treats as the observation.
    candidates : ndarray
        The integers 1, 2, 3, ..., and lastly one that may be larger.
    weights, centers, widths : ndarray
        Each component's weight, and its mean and standard deviation in log d.
    p_no_single_dimension : float
        The probability of several manifolds or of none. It adds weight to the broad component.
    p_several_manifolds : float
        The probability of several manifolds.
    out_of_distribution_score : float
        Above 1 if the data is unlike the simulations. It then adds weight to the broad component.
    """

    log_d: Any
    candidates: np.ndarray
    weights: np.ndarray
    centers: np.ndarray
    widths: np.ndarray
    p_no_single_dimension: float
    p_several_manifolds: float
    out_of_distribution_score: float

    @property
    def has_single_manifold(self) -> bool:
        """Whether the broad component has less than half of the weight."""
        return bool(self.weights[-1] < 0.5)

    def compute_log_terms(self, d: Any, xp: Any = np) -> Any:
        """Return each component's weighted log density at `d`, along a new last axis.

        `xp` is `numpy` for arrays, or `pymc.math` for tensors.
        """
        z = (xp.log(d)[..., None] - self.centers) / self.widths
        with np.errstate(divide="ignore"):
            return xp.log(self.weights / self.widths / np.sqrt(2 * np.pi)) - z**2 / 2

    def compute_log_likelihood(self, d: np.ndarray) -> np.ndarray:
        """Return the log likelihood at each value of `d`."""
        return _sum_log_terms(self.compute_log_terms(d))

    def observe(self, d: Any, name: str, dims: str | None = None) -> Any:
        """Add the observed variable `name` to the current PyMC model, given the tensor `d`."""
        import pymc as pm

        has_weight = np.atleast_2d(self.weights).any(axis=0)
        log_d = pm.math.log(d.astype("float64"))
        return pm.NormalMixture(
            name,
            w=self.weights[..., has_weight],
            mu=(log_d + self.log_d)[..., None] - self.centers[..., has_weight],
            sigma=self.widths[..., has_weight],
            observed=self.log_d,
            dims=dims,
        )

    def select_dimension(self, d_uncapped: Any, quantile: Any, max_d: Any, xp: Any = np) -> Any:
        """Return d, given `d_uncapped` and a uniform `quantile` that selects the component.

        It is the component's integer, or `d_uncapped` for the others, and is at most `max_d`.
        `xp` is as in `compute_log_terms`.
        """
        log_terms = self.compute_log_terms(d_uncapped, xp)
        masses = xp.exp(log_terms - log_terms.max(axis=-1, keepdims=True))
        threshold = quantile * masses.sum(axis=-1)
        component = (masses.cumsum(axis=-1) < threshold[..., None]).sum(axis=-1)
        n_candidates = self.candidates.shape[-1]
        last_candidate = self.candidates[..., -1] * 1.0
        integer_d = xp.where(component < n_candidates - 1, component + 1.0, last_candidate)
        return xp.minimum(xp.where(component < n_candidates, integer_d, d_uncapped), max_d)

    def to_discrete(self) -> Likelihood:
        """Return the likelihood for an integer-valued d, with no overlap between the integers."""
        widths = np.append(DISCRETE_WIDTH / self.candidates, self.widths[len(self.candidates) :])
        narrowed = self._replace(widths=widths)
        return narrowed.scale_integer_weights(DISCRETE_WIDTH * np.sqrt(2 * np.pi))

    def scale_integer_weights(self, factors: np.ndarray | float) -> Likelihood:
        """Multiply the weights of the integer components by `factors`, and renormalize."""
        integer_weights, other_weights = np.split(self.weights, [len(self.candidates)])
        weights = np.append(factors * integer_weights, other_weights)
        return self._replace(weights=weights / weights.sum())


@dataclass(frozen=True, eq=False)
class Posterior:
    """The joint posterior of `d_uncapped` and the component, on a grid. The two determine d."""

    network_likelihood: Likelihood
    prior: Prior
    max_d: int

    def check_prior_support(self) -> None:
        """Raise ValueError unless the prior supports d <= `max_d`.

        Mass above `max_d` moves to `max_d`. So a prior with any such mass must support that value.
        """
        is_above = self._grid > self.max_d
        min_log_mass = self._log_prior_masses.max() - NEGLIGIBLE_LOG_DENSITY
        has_mass_below = self._log_prior_masses[~is_above].max() > min_log_mass
        has_mass_above = np.isfinite(self._log_prior_masses[is_above]).any()
        excludes_max_d = np.isinf(self.prior.log_density(np.array([self.max_d], float))[0])
        if not has_mass_below or (has_mass_above and excludes_max_d):
            raise ValueError(
                f"The prior gives no weight to d <= {self.max_d}, the largest dimension that this "
                f"data allows, or has weight above {self.max_d} and none at it. Pass a prior whose "
                f"support includes {self.max_d}."
            )

    def transform_uniform_draws(self, uniforms: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return draws of d and of `d_uncapped`, given `uniforms` of shape (2, ...)."""
        cdf = self._masses.sum(axis=1).cumsum()
        d_uncapped = self._grid[np.searchsorted(cdf / cdf[-1], uniforms[0], "right")]
        return self.likelihood.select_dimension(d_uncapped, uniforms[1], self.max_d), d_uncapped

    def compute_quantiles(self, levels: list[float]) -> np.ndarray:
        """Return the quantiles of d at the probabilities `levels`."""
        values, probabilities = self.d_distribution
        return values[np.searchsorted(probabilities.cumsum(), levels)]

    @cached_property
    def d_distribution(self) -> tuple[np.ndarray, np.ndarray]:
        """The values that d can take, in ascending order, and their probabilities."""
        candidates = self.network_likelihood.candidates
        integer_masses, continuous_masses = np.split(self._masses, [len(candidates)], axis=1)
        values = np.minimum(np.append(candidates, self._grid), self.max_d)
        masses = np.append(integer_masses.sum(axis=0), continuous_masses.sum(axis=1))
        return np.sort(values), masses[np.argsort(values)] / masses.sum()

    @cached_property
    def likelihood(self) -> Likelihood:
        """`network_likelihood`, reweighted so that each integer gets the prior density at it.

        Without the correction, an integer would get the prior's mean over its component's width,
        and so could have mass outside the prior's support.
        """
        likelihood = self.network_likelihood
        if self.prior.is_discrete:
            return likelihood.to_discrete()
        candidates = likelihood.candidates.astype(float)
        centers = likelihood.centers[: len(candidates), None]
        widths = likelihood.widths[: len(candidates), None]
        log_kernels = ((LOG_D_GRID - centers) / widths) ** 2 / -2
        log_integrals = [_sum_log_terms(self._log_prior_masses + row) for row in log_kernels]
        log_mean_prior = log_integrals - np.log(_exponentiate_masses(log_kernels).sum(axis=1))
        with np.errstate(invalid="ignore"):
            log_factors = self.prior.log_density(candidates) + np.log(candidates) - log_mean_prior
        log_factors = np.nan_to_num(log_factors, nan=-np.inf).clip(max=MAX_LOG_WEIGHT_CORRECTION)
        return likelihood.scale_integer_weights(np.exp(log_factors))

    @cached_property
    def _grid(self) -> np.ndarray:
        return np.arange(1.0, MAX_GRID_D) if self.prior.is_discrete else np.exp(LOG_D_GRID)

    @cached_property
    def _log_prior_masses(self) -> np.ndarray:
        log_jacobian = 0 if self.prior.is_discrete else LOG_D_GRID
        return self.prior.log_density(self._grid) + log_jacobian

    @cached_property
    def _masses(self) -> np.ndarray:
        """The unnormalized posterior, with a row for each grid point and a column per component."""
        log_masses = self.likelihood.compute_log_terms(self._grid) + self._log_prior_masses[:, None]
        return _exponentiate_masses(log_masses - log_masses.max())


def _exponentiate_masses(log_masses: np.ndarray) -> np.ndarray:
    """Return exp(`log_masses`), with 0 below `MIN_LOG_MASS`."""
    return np.exp(log_masses, out=np.zeros(log_masses.shape), where=log_masses > MIN_LOG_MASS)


def _sum_log_terms(log_terms: np.ndarray) -> np.ndarray:
    """Return `logsumexp` along the last axis, skipping the indices that are negligible throughout.

    Most are, and passing them to SciPy would make `Debiased` a third slower on small data.
    """
    is_negligible = log_terms < log_terms.max(axis=-1, keepdims=True) + MIN_LOG_SUMMAND
    is_skipped = is_negligible.reshape(-1, log_terms.shape[-1]).all(axis=0)
    return logsumexp(log_terms.compress(~is_skipped, axis=-1), axis=-1)
