"""The number of lattice sites in a Manhattan ball, for real d (Macocco et al. 2023).

A function with an `xp` parameter serves both NumPy and PyTensor: pass `pytensor.tensor` as `xp`.
In both cases the radii are NumPy integers, and broadcast with d.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from types import SimpleNamespace
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from idbayes.binomial.density import BallVolumeRatio

NUMPY_OPERATIONS = SimpleNamespace(
    arcsinh=np.arcsinh,
    expm1=np.expm1,
    gammaln=special.gammaln,
    log=np.log,
    logsumexp=np.logaddexp.reduce,
    where=np.where,
)
# Above this radius the saddle point approximation is used, whose error in d is 1 part in 10,000.
MAX_EXACT_RADIUS = 128
# Represents the log of a zero coefficient, because -inf would give NaN gradients.
LOG_ZERO = -1e30
# The bracket in log d for root finding. It contains the range of the grid sampler.
MIN_LOG_DIMENSION = -10
MAX_LOG_DIMENSION = 14


def compute_log_volume(radius: ArrayLike, d: Any, xp: Any = NUMPY_OPERATIONS) -> Any:
    """Return log V(`radius`, `d`), where V counts the sites in a ball, including its center."""
    radius = np.asarray(radius)
    is_exact = radius <= MAX_EXACT_RADIUS
    if not is_exact.any():
        return _approximate_log_volume(radius, d, xp)
    powers = np.arange(radius[is_exact].max() + 1)
    log_coefficients = _build_log_coefficients()[np.where(is_exact, radius, 0), : len(powers)]
    log_polynomial = xp.logsumexp(xp.log(d)[..., None] * powers + log_coefficients, axis=-1)
    if is_exact.all():
        return log_polynomial
    return xp.where(is_exact, log_polynomial, _approximate_log_volume(radius, d, xp))


def compute_log_volume_ratio(
    inner_radius: ArrayLike,
    radius: ArrayLike,
    d: Any,
    *,
    distinct: bool = False,
    xp: Any = NUMPY_OPERATIONS,
) -> Any:
    """Return the log of the fraction of the outer ball's sites that are in the inner ball.

    If the points are `distinct`, no other point can be at the center, so its site is excluded.
    """
    log_inner = compute_log_volume(inner_radius, d, xp)
    log_outer = compute_log_volume(radius, d, xp)
    if distinct:
        return log_inner - log_outer + xp.log(xp.expm1(-log_inner) / xp.expm1(-log_outer))
    return log_inner - log_outer


@cache
def _build_log_coefficients() -> np.ndarray:
    """Return the log coefficients of the polynomial V(t, d) in d, with a row for each radius t.

    They follow from (t + 1) V(t + 1) = (2d + 1) V(t) + t V(t - 1). All are positive, so there is
    no cancellation, unlike in the usual sum of binomial coefficients.
    """
    coefficients = np.zeros((MAX_EXACT_RADIUS + 1, MAX_EXACT_RADIUS + 1))
    coefficients[0, 0] = 1
    for t in range(MAX_EXACT_RADIUS):
        times_d = np.roll(coefficients[t], 1)
        coefficients[t + 1] = (2 * times_d + coefficients[t] + t * coefficients[t - 1]) / (t + 1)
    return np.log(coefficients, out=np.full(coefficients.shape, LOG_ZERO), where=coefficients > 0)


def _approximate_log_volume(radius: np.ndarray, d: Any, xp: Any) -> Any:
    """Return the saddle point approximation of log V, for a large `radius` t and any `d`.

    V is the coefficient of x^t in (1 + x)^d / (1 - x)^(d + 1).
    """
    a = radius + 0.5
    b = d + 0.5
    exponent = a * xp.arcsinh(b / a) + b * xp.arcsinh(a / b) - xp.log(4 * (a * a + b * b)) / 4
    # The exact factorial replaces Stirling's approximation, which is poor at small d.
    return exponent + b * xp.log(b) - b - xp.gammaln(d + 1)


@dataclass(frozen=True)
class LatticeVolumeRatio:
    """The `VolumeRatio` on a lattice: a ratio of site counts.

    All distances are multiples of `step`. If `distinct`, the center's site is excluded.
    """

    radius: int
    inner_radius: int
    step: int = 1
    distinct: bool = False
    inner_size_parameters: ClassVar[str] = "inner_radius or radius"

    @property
    def constants(self) -> dict[str, Any]:
        return {name: int(value) for name, value in vars(self).items()}

    def compute_log_p(self, d: Any, xp: Any = NUMPY_OPERATIONS) -> Any:
        inner_steps = self.inner_radius // self.step
        outer_steps = self.radius // self.step
        return compute_log_volume_ratio(inner_steps, outer_steps, d, distinct=self.distinct, xp=xp)

    def solve_dimension(self, log_p: float) -> float:
        from scipy.optimize import brentq

        def compute_residual(log_d: float) -> float:
            return self.compute_log_p(np.exp(log_d)) - log_p

        return float(np.exp(brentq(compute_residual, MIN_LOG_DIMENSION, MAX_LOG_DIMENSION)))


def restore_volume_ratio(
    get_constant: Callable[[str], Any],
) -> BallVolumeRatio | LatticeVolumeRatio | None:
    """Return the volume ratio that a fit records, or None if it records none.

    `get_constant` maps a name to the fit's constant, or to None if the fit lacks it.
    """
    tau = get_constant("tau")
    if tau is not None:
        return BallVolumeRatio(tau)
    radius = get_constant("radius")
    inner_radius = get_constant("inner_radius")
    if radius is None or inner_radius is None:
        return None
    step = get_constant("step")
    return LatticeVolumeRatio(
        radius=int(radius),
        inner_radius=int(inner_radius),
        step=1 if step is None else int(step),
        distinct=bool(get_constant("distinct")),
    )
