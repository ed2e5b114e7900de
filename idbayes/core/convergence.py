"""Convergence diagnostics for Markov chains."""

import numpy as np

from idbayes.core.schema import Variables
from idbayes.diagnostics import Diagnostic
from idbayes.exceptions import warn

# A warning is issued above either of these values.
MAX_R_HAT = 1.1
MAX_DIVERGENT_FRACTION = 0.02
# R-hat is too noisy to check with fewer draws in each chain.
MIN_DRAWS_FOR_R_HAT = 100


def compute_r_hat(draws: np.ndarray, method: str = "rank") -> np.ndarray:
    """Return R-hat by ArviZ's `method`, for `draws` of shape (chains, draws, ...)."""
    from arviz_stats.base import array_stats

    with np.errstate(divide="ignore", invalid="ignore"):  # A point mass has zero variance.
        return array_stats.rhat(draws, chain_axis=0, draw_axis=1, method=method)


def warn_if_not_converged(posterior: Variables, divergent_fraction: float = 0.0) -> None:
    """Warn of divergences, and of the first variable whose R-hat exceeds `MAX_R_HAT`.

    Parameters
    ----------
    posterior : mapping
        From each variable's name to its dims and its draws, of shape (chains, draws, ...).
    divergent_fraction : float
        The fraction of the sampler's transitions that diverged.
    """
    if divergent_fraction > MAX_DIVERGENT_FRACTION:
        message = (
            f"{divergent_fraction:.0%} of the draws diverged, so the posterior may be biased. "
            "Increase tune."
        )
        warn(Diagnostic("divergences", message, {"divergent_fraction": divergent_fraction}))
    for name, (_, draws) in posterior.items():
        chain_count, draw_count = draws.shape[:2]
        if chain_count < 2 or draw_count < MIN_DRAWS_FOR_R_HAT:
            continue
        r_hat = compute_r_hat(draws)
        if (r_hat > MAX_R_HAT).any():
            message = (
                f"The chains disagree about {name} (R-hat above {MAX_R_HAT}), so the intervals "
                "are imprecise. Increase draws."
            )
            values = {"variable": name, "r_hat": float(np.nanmax(r_hat))}
            warn(Diagnostic("not_converged", message, values))
            return
