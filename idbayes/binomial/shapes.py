"""The functional forms of a curve of d against radius, and the priors of their parameters.

A function with an `xp` parameter serves both NumPy and PyTensor: pass `pytensor.tensor` as `xp`.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from idbayes.binomial.shells import ShellCounts
from idbayes.core.plateau import build_matern_covariance
from idbayes.typing import Variable

SHAPES = ("constant", "noise", "bend", "both", "smooth")
# The depth of the noise recurrence, for an error of at most 2% in up to a hundred columns.
RECURRENCE_STEPS = 8


class ParameterPrior(NamedTuple):
    """A normal prior, or a log-normal one if `is_positive`. `size` is None for a scalar."""

    mu: float
    sigma: float
    is_positive: bool = False
    size: int | None = None

    @property
    def column_count(self) -> int:
        """The number of columns that the parameter takes in a particle."""
        return 1 if self.size is None else self.size

    def to_pymc(self, name: str) -> Variable:
        """Add the parameter to the current PyMC model. A vector has one entry for each shell."""
        import pymc as pm

        distribution = pm.LogNormal if self.is_positive else pm.Normal
        dims = None if self.size is None else "shell"
        return distribution(name, self.mu, self.sigma, dims=dims)

    def log_density(self, values: np.ndarray) -> np.ndarray:
        """Return the log density of `values`, up to a constant, summed over the last axis."""
        unconstrained = np.log(values) if self.is_positive else values
        negative_terms = ((unconstrained - self.mu) / self.sigma) ** 2 / 2
        if self.is_positive:
            negative_terms += unconstrained  # The Jacobian of the logarithm.
        return -negative_terms.sum(axis=-1)


def build_parameter_priors(
    shape: str, shells: ShellCounts, n_columns: int | None
) -> dict[str, ParameterPrior]:
    """Return the prior of each parameter of `shape` other than d, by its name in the fit."""
    priors = {}
    if shape in ("noise", "both"):
        log_min_radius = float(np.log(shells.edges[0]))
        priors["noise"] = ParameterPrior(mu=log_min_radius - 0.5, sigma=1.5, is_positive=True)
        if n_columns is None:
            priors["noise_dimensions"] = ParameterPrior(mu=2.5, sigma=1.5, is_positive=True)
        else:  # Noise often spans most of the columns.
            log_median = float(np.log(n_columns / 2))
            priors["noise_dimensions"] = ParameterPrior(mu=log_median, sigma=1.0, is_positive=True)
    if shape in ("bend", "both"):
        priors["slope"] = ParameterPrior(mu=-0.15, sigma=0.2)
        priors["bend"] = ParameterPrior(mu=0, sigma=0.5)
        priors["bend_power"] = ParameterPrior(mu=1.5, sigma=0.5, is_positive=True)
    if shape == "smooth":  # "wiggles" are the whitened coefficients of the Gaussian process.
        priors["wiggles"] = ParameterPrior(mu=0, sigma=1, size=len(shells.radius))
    return priors


def compute_parametric_curve(
    parameters: Mapping[str, Any], radius: Any, max_radius: float, xp: Any = np
) -> Any:
    """Return the apparent dimension at each `radius`.

    Parameters
    ----------
    parameters : mapping
        "d", and optionally the noise term's "noise" and "noise_dimensions", and the curvature
        term's "slope", "bend" and "bend_power". Each broadcasts with `radius`.
    radius : float or array
        The radii.
    max_radius : float
        The radius at which the curvature term multiplies d by exp(slope + bend).
    """
    has_noise = "noise" in parameters
    d = parameters["d"] + 0 * radius  # Broadcasts d, in NumPy and in PyTensor.
    if has_noise:
        m = parameters["noise_dimensions"]
        u = m / 2 * (radius / parameters["noise"]) ** 2
    if "bend" in parameters:
        relative_radius = radius / max_radius
        if has_noise:  # Curvature affects only the component of a distance along the manifold.
            saddle_at_max_radius = _solve_saddle_point(
                parameters["d"], m, u / relative_radius**2, xp
            )
            saddle_at_radius = _solve_saddle_point(d, m, u, xp)
            relative_radius = relative_radius * xp.sqrt(saddle_at_max_radius / saddle_at_radius)
        linear_term = parameters["slope"] * relative_radius
        power_term = parameters["bend"] * relative_radius ** parameters["bend_power"]
        d = d * xp.exp(linear_term + power_term)
    if has_noise:
        return _compute_noisy_dimension(d, m, u, xp)
    return d


def compute_smooth_curve(
    parameters: Mapping[str, Any], neighbor_count: np.ndarray, xp: Any = np
) -> Any:
    """Return the dimension in each shell: a Gaussian process whose geometric mean is "d"."""
    cholesky_factor = np.linalg.cholesky(build_matern_covariance(neighbor_count))
    centered_factor = cholesky_factor - cholesky_factor.mean(axis=0)
    return parameters["d"] * xp.exp(parameters["wiggles"] @ centered_factor.T)


def _compute_noisy_dimension(d: Any, m: Any, u: Any, xp: Any) -> Any:
    """Return the apparent dimension y of a linear manifold with Gaussian noise in `m` directions.

    The noise adds 2 sigma^2 chi^2_m to every squared distance, and `u` is r^2 / (2 sigma^2). As u
    grows, y falls from `d` + `m` to `d`. The volume of a ball is a Kummer function, whose
    contiguous relations give y(m) = d + m y(m + 2) / (u + y(m + 2)). That recurrence becomes
    insensitive to its initial value within a few steps.
    """
    initial_m = m + 2 * RECURRENCE_STEPS
    # The initial value is the saddle point approximation, to second order.
    discriminant_root = 2 * _solve_saddle_point(d, initial_m, u, xp) + u - d - initial_m
    y = _solve_saddle_point(d, initial_m, u - 2 * u / discriminant_root, xp)
    for step in reversed(range(RECURRENCE_STEPS)):
        y = d + (m + 2 * step) * y / (u + y)
    return y


def _solve_saddle_point(d: Any, m: Any, u: Any, xp: Any) -> Any:
    """Return the positive root of y = d + m y / (u + y)."""
    half_coefficient = (u + d - m) / 2
    return d + d * m / (xp.sqrt(half_coefficient * half_coefficient + d * m) + half_coefficient)
