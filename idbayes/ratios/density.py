"""The distribution of mu = r_n2 / r_n1, for which mu^-d ~ Beta(n1, n2 - n1) (Denti et al. 2022).

A function with an `xp` parameter serves both NumPy and PyTensor: pass `pytensor.tensor` as `xp`.
`log_volume_ratio` is d * log(mu), the log of the outer ball's volume over the inner ball's.
"""

from types import SimpleNamespace
from typing import Any

import numpy as np
from scipy import special

NUMPY_OPERATIONS = SimpleNamespace(
    log=np.log,
    exp=np.exp,
    expm1=np.expm1,
    maximum=np.maximum,
    gammaln=special.gammaln,
    betainc=special.betainc,
)

# The lower bound on log mu. Rounded data gives ratios of exactly 1, where the density can be zero
# for every d. Just above 1 the density still depends on d, so ties are evaluated there.
TIE_TOLERANCE = 1e-12
# The survival function follows its asymptote below a probability of about exp(-600), before it
# would underflow.
ASYMPTOTE_NEGATIVE_LOG_SURVIVAL = 600.0


def compute_log_density(log_mu: Any, d: Any, n1: Any, n2: Any, xp: Any = NUMPY_OPERATIONS) -> Any:
    """Return the log density of mu (not of log mu), at `log_mu`."""
    log_beta = xp.gammaln(n1) + xp.gammaln(n2 - n1) - xp.gammaln(n2)
    positive_log_mu = xp.maximum(log_mu, TIE_TOLERANCE)
    log_kernel = compute_log_kernel(d * positive_log_mu, n1, n2, xp)
    return log_kernel - xp.log(positive_log_mu) - log_mu - log_beta


def compute_log_kernel(log_volume_ratio: Any, n1: Any, n2: Any, xp: Any = NUMPY_OPERATIONS) -> Any:
    """Return the terms of the log density that depend on d."""
    log_shell_fraction = xp.log(-xp.expm1(-log_volume_ratio))
    return xp.log(log_volume_ratio) - n1 * log_volume_ratio + (n2 - n1 - 1) * log_shell_fraction


def compute_cdf(log_mu: Any, d: Any, n1: Any, n2: Any, xp: Any = NUMPY_OPERATIONS) -> Any:
    """Return the probability of a ratio below exp(`log_mu`)."""
    return xp.betainc(n2 - n1, n1, -xp.expm1(-d * log_mu))


def compute_log_survival(log_mu: Any, d: Any, n1: Any, n2: Any, xp: Any = NUMPY_OPERATIONS) -> Any:
    """Return the log probability of a ratio above exp(`log_mu`).

    The far tail follows its linear asymptote, so that a sampler which starts at much too high a d
    still has a finite gradient.
    """
    log_volume_ratio = d * log_mu
    asymptote_start = ASYMPTOTE_NEGATIVE_LOG_SURVIVAL / n1 + xp.log(n2 / n1)
    excess = xp.maximum(log_volume_ratio - asymptote_start, 0)
    return xp.log(xp.betainc(n1, n2 - n1, xp.exp(excess - log_volume_ratio))) - n1 * excess


def compute_score(log_volume_ratio: np.ndarray, n1: int, n2: int) -> np.ndarray:
    """Return the derivative of the log density with respect to log d."""
    return 1 - n1 * log_volume_ratio + (n2 - n1 - 1) / special.exprel(log_volume_ratio)


def compute_censored_score(log_volume_ratio: np.ndarray, n1: int, n2: int) -> np.ndarray:
    """Return the derivative of the log survival function with respect to log d."""
    log_density = compute_log_density(log_volume_ratio, 1, n1, n2) + log_volume_ratio
    log_hazard = log_density - compute_log_survival(log_volume_ratio, 1, n1, n2)
    return -log_volume_ratio * np.exp(log_hazard)
