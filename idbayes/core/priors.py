"""Priors on a positive scalar, for both the grid sampler and PyMC."""

import math
import pickle
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from idbayes.typing import Distribution, Variable


class Prior(ABC):
    """A prior that can be evaluated with NumPy and added to a PyMC model."""

    @property
    def is_discrete(self) -> bool:
        """Whether the prior is discrete, on the integers."""
        return False

    @property
    @abstractmethod
    def description(self) -> str:
        """The text that a fit records. It is also part of the seed of the draws."""

    @property
    @abstractmethod
    def support_point(self) -> float:
        """A point in the support."""

    @abstractmethod
    def log_density(self, d: np.ndarray) -> np.ndarray:
        """Return the log density at each element of `d`, up to a constant."""

    @abstractmethod
    def dist(self) -> Distribution:
        """Return the prior as a ``pm.X.dist(...)``."""

    def to_pymc(self, name: str = "d", dims: str | None = None) -> Variable:
        """Add the prior to the current PyMC model: a scalar, or a vector along `dims`."""
        import pymc as pm
        from pymc.distributions.shape_utils import change_dist_size

        model = pm.modelcontext(None)
        # Resizing makes a copy, so the user's object can serve any number of models.
        if dims is None:
            return model.register_rv(change_dist_size(self.dist(), ()), name)
        size = (len(model.coords[dims]),)
        return model.register_rv(change_dist_size(self.dist(), size), name, dims=(dims,))


@dataclass(frozen=True)
class LogNormalPrior(Prior):
    """log d ~ Normal(`mu`, `sigma`)."""

    mu: float
    sigma: float

    @property
    def description(self) -> str:
        return f"LogNormal({self.mu:g}, {self.sigma:g})"

    @property
    def support_point(self) -> float:
        return math.exp(self.mu)

    def log_density(self, d: np.ndarray) -> np.ndarray:
        z = (np.log(d) - self.mu) / self.sigma
        return -np.log(d * self.sigma * math.sqrt(2 * math.pi)) - z**2 / 2

    def dist(self) -> Distribution:
        import pymc as pm

        return pm.LogNormal.dist(self.mu, self.sigma)


@dataclass(frozen=True)
class GammaPrior(Prior):
    """d ~ Gamma(`shape`, `rate`)."""

    shape: float
    rate: float

    @property
    def description(self) -> str:
        return f"Gamma({self.shape:g}, {self.rate:g})"

    @property
    def support_point(self) -> float:
        return self.shape / self.rate

    def log_density(self, d: np.ndarray) -> np.ndarray:
        return (self.shape - 1) * np.log(d) - self.rate * d

    def dist(self) -> Distribution:
        import pymc as pm

        return pm.Gamma.dist(self.shape, self.rate)


@dataclass(frozen=True, eq=False)
class UserPrior(Prior):
    """A user's distribution, serialized by cloudpickle because a lambda may define it."""

    pickled_dist: bytes

    @cached_property
    def description(self) -> str:
        from idbayes.core.user_prior import describe_distribution

        return describe_distribution(self.dist())

    @cached_property
    def is_discrete(self) -> bool:
        return bool(self.dist().dtype.startswith("int"))

    @cached_property
    def support_point(self) -> float:
        _, support_point = self._density_function(np.ones(1))
        return float(support_point)

    def log_density(self, d: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):
            log_densities, _ = self._density_function(np.ravel(d))
        return log_densities.reshape(np.shape(d))

    def dist(self) -> Distribution:
        return pickle.loads(self.pickled_dist)

    def __getstate__(self) -> dict[str, bytes]:
        """Exclude the cached properties, one of which is a PyTensor function."""
        return {"pickled_dist": self.pickled_dist}

    @cached_property
    def _density_function(self) -> Callable[[np.ndarray], list[np.ndarray]]:
        from idbayes.core.user_prior import build_density_function

        return build_density_function(self.dist())


# 95% of the mass lies between 0.4 and 140, so the prior has little effect at any real dimension.
# Unlike a vague Gamma, it has almost no mass below 0.01, where predictive ratios overflow.
DEFAULT_PRIOR = LogNormalPrior(mu=2.0, sigma=1.5)


def parse_prior(dist: Any, default: Prior = DEFAULT_PRIOR, allow_discrete: bool = False) -> Prior:
    """Validate a user's `prior` argument, and return it as a `Prior`.

    Parameters
    ----------
    dist : PyMC distribution or None
        A scalar ``pm.X.dist(...)`` with no mass below zero.
    default : Prior
        The result if `dist` is None. PyMC is not imported in that case.
    allow_discrete : bool
        Whether a discrete distribution is allowed.
    """
    if dist is None:
        return default
    import cloudpickle

    from idbayes.core.user_prior import EXAMPLE_PRIOR, check_distribution

    check_distribution(dist)
    prior = UserPrior(cloudpickle.dumps(dist))
    if prior.is_discrete and not allow_discrete:
        raise ValueError(
            f"prior must be continuous for this model, such as {EXAMPLE_PRIOR}; got the discrete "
            f"{prior.description}. Debiased accepts a discrete prior."
        )
    min_exponent = 0 if prior.is_discrete else -9
    negative_values = -np.logspace(min_exponent, 3, 49)
    if np.isfinite(prior.log_density(negative_values)).any():
        raise ValueError(
            f"prior allows a negative dimension. Use a positive distribution, such as "
            f"{EXAMPLE_PRIOR} or pm.Truncated.dist(prior, lower=0)."
        )
    return prior
