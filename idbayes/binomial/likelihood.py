"""The likelihood of d given counts in two concentric balls."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np

from idbayes.binomial import density
from idbayes.binomial.density import VolumeRatio
from idbayes.binomial.priors import BetaPrior, Moments, compute_beta_moments
from idbayes.core.grid import MAX_GRID_DIMENSION, MIN_GRID_DIMENSION
from idbayes.core.priors import Prior
from idbayes.core.scalar_model import build_posterior_grid
from idbayes.typing import Tensor, Variable

# The width in log d of the central difference that gives the Fisher information.
LOG_D_DIFFERENCE_WIDTH = 0.01


@dataclass(frozen=True, eq=False)
class CountLikelihood:
    """The `Likelihood` of k_inner ~ Binomial(k_outer, volume ratio).

    Attributes
    ----------
    observed : ndarray
        The number of points in each center's inner ball, k_inner.
    k_outer : ndarray
        The number of points in each center's outer ball.
    volume_ratio : VolumeRatio
        The binomial probability, as a function of d.
    extra_constants : mapping
        Further values to record in the fit's `constant_data`.
    """

    observed: np.ndarray
    k_outer: np.ndarray
    volume_ratio: VolumeRatio
    extra_constants: Mapping[str, Any] = field(default_factory=dict)
    name: ClassVar[str] = "k_inner"

    @property
    def constants(self) -> dict[str, Any]:
        """The outer counts, the volume ratio's parameters and `extra_constants`."""
        return {
            "k_outer": (("point",), self.k_outer.copy()),
            **self.volume_ratio.constants,
            **self.extra_constants,
        }

    @property
    def informative_indices(self) -> np.ndarray:
        """The indices of the centers whose outer ball is not empty."""
        return np.flatnonzero(self.k_outer)

    def compute_pointwise(self, d: np.ndarray) -> np.ndarray:
        """Return log likelihoods of shape (n_draws, n_points), for `d` of shape (n_draws, 1)."""
        log_p = self.volume_ratio.compute_log_p(d[:, 0])[:, None]
        log_kernel = density.compute_log_kernel(self.observed, self.k_outer, log_p)
        return log_kernel + density.compute_log_coefficient(self.observed, self.k_outer)

    def compute_total(self, d: np.ndarray) -> np.ndarray:
        """Return the total log likelihood, up to a constant, at each element of `d`."""
        log_p = self.volume_ratio.compute_log_p(d)
        return density.compute_log_kernel(self.observed.sum(), self.k_outer.sum(), log_p)

    def observe(self, d: Tensor, name: str, dims: str | None) -> Variable:
        """Add the counts of the non-empty balls to the current PyMC model, as `name`."""
        import pymc as pm
        import pytensor.tensor as pt

        model = pm.modelcontext(None)
        indices = self.informative_indices
        if dims is not None and len(indices) < len(self.k_outer):
            dims = "ball"
            model.add_coord(dims, [model.coords["point"][index] for index in indices])
        dimension = pt.as_tensor(d).astype("float64")
        if dimension.ndim > 0:
            dimension = dimension[indices]
        p = pt.exp(self.volume_ratio.compute_log_p(dimension, pt))
        return pm.Binomial(
            name, n=self.k_outer[indices], p=p, observed=self.observed[indices], dims=dims
        )

    def find_validation_error(self) -> str | None:
        """Return the reason why the counts give no finite, positive estimate, or else None."""
        inner_total = self.observed.sum()
        outer_total = self.k_outer.sum()
        parameters = self.volume_ratio.inner_size_parameters
        if outer_total == 0:
            return "Every outer ball is empty. Use a larger radius."
        if inner_total == 0:
            return f"Every inner ball is empty. Use a larger {parameters}."
        inner_fraction = inner_total / outer_total
        dimension_bounds = np.array([MIN_GRID_DIMENSION, MAX_GRID_DIMENSION])
        max_log_p, min_log_p = self.volume_ratio.compute_log_p(dimension_bounds)
        if np.log(inner_fraction) >= max_log_p:
            return (
                f"The inner balls already hold {inner_fraction:.0%} of the outer balls' points, so "
                "the count does not grow with the radius at this scale. Use smaller radii, or "
                "larger ones if the points form tight clusters."
            )
        if np.log(inner_fraction) <= min_log_p:
            return f"The inner balls are nearly empty. Use a larger {parameters}."
        return None

    @property
    def is_valid(self) -> bool:
        """Whether the counts give a finite, positive estimate."""
        return self.find_validation_error() is None

    def check_counts(self, message_prefix: str = "") -> None:
        """Raise a ValueError unless the counts give a finite, positive estimate."""
        message = self.find_validation_error()
        if message is not None:
            raise ValueError(message_prefix + message)

    def compute_mle(self) -> float:
        """Return the maximum likelihood estimate: the d whose volume ratio is the count ratio."""
        return self.volume_ratio.solve_dimension(np.log(self.observed.sum() / self.k_outer.sum()))

    def compute_relative_error(self, w: float) -> float:
        """Return the standard error of log d, from the Fisher information times the weight `w`."""
        inner_total = self.observed.sum()
        log_p_error = np.sqrt((1 - inner_total / self.k_outer.sum()) / (w * inner_total))
        offsets = np.array([-0.5, 0.5]) * LOG_D_DIFFERENCE_WIDTH
        log_p_below, log_p_above = self.volume_ratio.compute_log_p(
            self.compute_mle() * np.exp(offsets)
        )
        return float(log_p_error * LOG_D_DIFFERENCE_WIDTH / (log_p_below - log_p_above))

    def compute_moments(self, w: float, prior: Prior) -> Moments:
        """Return the posterior moments: in closed form for a `BetaPrior`, or else from the grid."""
        if isinstance(prior, BetaPrior):
            inner_total = self.observed.sum()
            a = prior.a + w * inner_total
            b = prior.b + w * (self.k_outer.sum() - inner_total)
            return compute_beta_moments(a, b, prior.tau)
        posterior = build_posterior_grid(self, w, prior)
        d = np.exp(posterior.log_d)
        probabilities = np.gradient(posterior.cdf)
        mean = np.average(d, weights=probabilities)
        variance = np.average((d - mean) ** 2, weights=probabilities)
        return Moments(mean=float(mean), variance=float(variance))
