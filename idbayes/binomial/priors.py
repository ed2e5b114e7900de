"""The conjugate Beta prior on tau^d, and the choice between it and a prior on d."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from idbayes.binomial.density import compute_log_kernel
from idbayes.core.priors import Prior, parse_prior
from idbayes.typing import Distribution, Variable

UNIFORM_BETA_SHAPES = (1.0, 1.0)


class Moments(NamedTuple):
    """The posterior mean and variance of d."""

    mean: float
    variance: float


def compute_beta_moments(a: float, b: float, tau: float) -> Moments:
    """Return the moments of d if tau^d ~ Beta(a, b)."""
    mean = (special.digamma(a) - special.digamma(a + b)) / np.log(tau)
    variance = (special.polygamma(1, a) - special.polygamma(1, a + b)) / np.log(tau) ** 2
    return Moments(mean=float(mean), variance=float(variance))


@dataclass(frozen=True)
class BetaPrior(Prior):
    """The conjugate prior tau^d ~ Beta(a, b), as a density of d."""

    a: float
    b: float
    tau: float

    @property
    def description(self) -> str:
        return f"tau^d ~ Beta({self.a:g}, {self.b:g})"

    @property
    def support_point(self) -> float:
        return compute_beta_moments(self.a, self.b, self.tau).mean

    def log_density(self, d: np.ndarray) -> np.ndarray:
        return compute_log_kernel(self.a, self.a + self.b - 1, d * np.log(self.tau))

    def dist(self) -> Distribution:
        import pymc as pm

        if self.b == 1:
            return pm.Exponential.dist(-self.a * np.log(self.tau))

        def build_dimension(a: Variable, b: Variable, log_tau: Variable, size: Any) -> Variable:
            return pm.math.log(pm.Beta.dist(a, b, size=size)) / log_tau

        # PyTensor could store a Python float as a float32.
        return pm.CustomDist.dist(
            np.float64(self.a), np.float64(self.b), np.log(self.tau), dist=build_dimension
        )

    def to_pymc(self, name: str = "d", dims: str | None = None) -> Variable:
        import pymc as pm

        # PyMC cannot infer that a CustomDist is positive.
        log_transform = pm.distributions.transforms.log
        return pm.modelcontext(None).register_rv(self.dist(), name, default_transform=log_transform)


@dataclass(frozen=True)
class PriorChoice:
    """A prior on d, or else the shapes of a Beta prior on tau^d, whose tau is not yet known."""

    dimension_prior: Prior | None = None
    beta_shapes: tuple[float, float] = UNIFORM_BETA_SHAPES

    @classmethod
    def from_arguments(cls, prior: Distribution | None, beta_prior: Any) -> PriorChoice:
        """Validate the user's `prior` and `beta_prior`, of which at most one may be given."""
        if prior is not None and beta_prior is not None:
            raise ValueError("Pass prior (on d) or beta_prior (on tau^d), not both.")
        if prior is not None:
            dimension_prior = parse_prior(prior)
            if getattr(prior.owner.op, "name", None) == "beta":
                raise ValueError(
                    "prior applies to d itself, which a Beta distribution would restrict to below "
                    "1. For the conjugate prior on tau^d, pass beta_prior=(a, b)."
                )
            return cls(dimension_prior=dimension_prior)
        if beta_prior is None:
            return cls()
        shapes = np.asarray(beta_prior)
        is_numeric_pair = shapes.shape == (2,) and shapes.dtype.kind in "iuf"
        if not is_numeric_pair or not (np.isfinite(shapes) & (shapes > 0)).all():
            raise ValueError(f"beta_prior must be two positive numbers (a, b); got {beta_prior!r}.")
        return cls(beta_shapes=(float(shapes[0]), float(shapes[1])))

    def build_prior(self, tau: float) -> Prior:
        """Return the prior on d, for the ratio of radii `tau`."""
        if self.dimension_prior is not None:
            return self.dimension_prior
        a, b = self.beta_shapes
        return BetaPrior(a=a, b=b, tau=tau)


DEFAULT_PRIOR_CHOICE = PriorChoice()
