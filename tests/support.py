"""Constants and functions that several test modules share."""

import runpy
from pathlib import Path

import arviz as az
import numpy as np
import pymc as pm

ROOT = Path(__file__).parents[1]
INTERPRETED_MODE = "FAST_COMPILE"  # The PyTensor mode that evaluates a graph without compiling it.
# A correct sampler exceeds this many Monte Carlo standard errors with a probability of 6e-5.
MAX_STANDARD_ERRORS = 4


def load_reference_model(name):
    """Execute the reference implementation `models/{name}.py`, and return its namespace."""
    return runpy.run_path(str(ROOT / "models" / f"{name}.py"))


def sample_with_nuts(model, draws=500, **kwargs):
    """Return two seeded chains from PyMC's own NUTS, sampled in this process."""
    return pm.sample(
        draws,
        tune=400,
        chains=2,
        cores=1,
        model=model,
        nuts_sampler="pymc",
        random_seed=1,
        quiet=True,
        compute_convergence_checks=False,
        **kwargs,
    )


def has_equal_moments(first_fit, second_fit, name="d"):
    """Return whether the variable `name` has the same mean and sd in both fits.

    The tolerance is `MAX_STANDARD_ERRORS` Monte Carlo standard errors of each difference.
    """
    first_summary = az.summary(first_fit, var_names=[name], round_to="none")
    second_summary = az.summary(second_fit, var_names=[name], round_to="none")
    second_summary.index = first_summary.index
    for statistic in "mean", "sd":
        difference = first_summary[statistic] - second_summary[statistic]
        error_column = f"mcse_{statistic}"
        standard_error = np.hypot(first_summary[error_column], second_summary[error_column])
        if not (abs(difference) < MAX_STANDARD_ERRORS * standard_error).all():
            return False
    return True
