"""The distribution of an inner count, k_inner ~ Binomial(k_outer, tau^d) (Di Noia et al. 2024).

A function with an `xp` parameter serves both NumPy and PyTensor: pass `pytensor.tensor` as `xp`.
`log_p` is the log of the binomial probability, which is the inner over the outer ball's volume.
"""

from dataclasses import dataclass
from typing import Any, ClassVar, Protocol

import numpy as np
from scipy import special

# The root of log p = 2 (p - 1), at which the information p log^2(p) / (1 - p) about log d peaks.
OPTIMAL_VOLUME_RATIO = 0.2032
# Keeps log(1 - p) finite at p = 1.
LOG_EPSILON = 1e-300


def compute_optimal_tau(d: float) -> float:
    """Return the ratio of radii that minimizes the variance of the estimate in dimension `d`."""
    return float(OPTIMAL_VOLUME_RATIO ** (1 / d))


def compute_log_kernel(k_inner: Any, k_outer: Any, log_p: Any, xp: Any = np) -> Any:
    """Return the binomial log probability without its coefficient. The counts may be sums."""
    return k_inner * log_p + (k_outer - k_inner) * xp.log(-xp.expm1(log_p) + LOG_EPSILON)


def sum_log_kernel(k_inner: Any, k_outer: Any, log_p: Any, xp: Any = np) -> Any:
    """Return the log kernel summed over the last axis, by matrix products to save memory."""
    log_success = compute_log_kernel(1, 1, log_p, xp)
    log_failure = compute_log_kernel(0, 1, log_p, xp)
    return log_success @ k_inner.T + log_failure @ (k_outer - k_inner).T


def compute_log_coefficient(k_inner: Any, k_outer: Any, gammaln: Any = special.gammaln) -> Any:
    """Return the log of the binomial coefficient. For PyTensor, pass its `gammaln`."""
    return gammaln(k_outer + 1) - gammaln(k_inner + 1) - gammaln(k_outer - k_inner + 1)


class VolumeRatio(Protocol):
    """The inner ball's volume over the outer ball's, as a decreasing function of d."""

    # The parameters to increase if the inner balls are empty, as error messages name them.
    inner_size_parameters: ClassVar[str]

    @property
    def constants(self) -> dict[str, Any]:
        """The values from which a fit restores this object."""

    def compute_log_p(self, d: Any, xp: Any = np) -> Any:
        """Return the log of the volume ratio in dimension `d`."""

    def solve_dimension(self, log_p: float) -> float:
        """Return the dimension at which the log of the volume ratio is `log_p`."""


@dataclass(frozen=True)
class BallVolumeRatio:
    """The `VolumeRatio` in a continuous space: tau^d."""

    tau: float
    inner_size_parameters: ClassVar[str] = "tau, k or radius"

    @property
    def constants(self) -> dict[str, Any]:
        return {"tau": self.tau}

    def compute_log_p(self, d: Any, xp: Any = np) -> Any:
        return d * np.log(self.tau)

    def solve_dimension(self, log_p: float) -> float:
        return float(log_p / np.log(self.tau))
