"""`ScalarModel`: a model with a single dimension d, which is sampled exactly on a grid."""

import math

import numpy as np
import xarray as xr

from idbayes.core import grid, schema
from idbayes.core.likelihood import Likelihood
from idbayes.core.model import Draws, Estimate, Model, SampleOptions
from idbayes.core.priors import Prior
from idbayes.diagnostics import Diagnostic
from idbayes.exceptions import IDBayesWarning, warn
from idbayes.typing import Tensor, Variable
from idbayes.validation.parameters import get_interval_levels


class ScalarModel(Model):
    """A model whose draws are exact and independent, and which needs no compilation."""

    likelihood: Likelihood
    w: float

    def estimate(self, ci_prob: float = 0.95) -> Estimate:
        """Return the posterior median and equal-tailed interval, with no Monte Carlo error."""
        posterior = build_posterior_grid(self.likelihood, self.w, self.prior)
        median, lower, upper = posterior.compute_quantile(
            [0.5, *get_interval_levels(ci_prob)]
        ).tolist()
        return Estimate(d=median, lower=lower, upper=upper)

    def observe(self, d: Tensor, *, name: str | None = None) -> Variable:
        """Add this data's calibrated likelihood to the current PyMC model, under your own `d`.

        Parameters
        ----------
        d : TensorVariable
            Any positive expression. It replaces `prior`.
        name : str, optional
            The name of the observed variable: by default "mu" or "k_inner". Several likelihoods
            in one model each need their own.

        Returns
        -------
        TensorVariable
            The observed variable.
        """
        from idbayes.core.calibration import observe_in_user_model

        if name is None:
            name = self.likelihood.name
        return observe_in_user_model(self.likelihood, d, self.w, name)

    def _build_model(self) -> None:
        from idbayes.core.calibration import observe_weighted

        observe_weighted(self.likelihood, self.prior.to_pymc())

    def _sample_posterior(self, options: SampleOptions) -> Draws:
        return sample_from_grid(build_posterior_grid(self.likelihood, self.w, self.prior), options)

    def _compute_log_likelihood(self, fit: xr.DataTree) -> xr.Dataset:
        log_likelihood = schema.build_pointwise_log_likelihood(
            fit, schema.get_draws(fit, "d"), self.likelihood.compute_pointwise
        )
        informative_indices = self.likelihood.informative_indices
        if len(informative_indices) == self.rows.n_points:
            return log_likelihood
        return log_likelihood.isel(point=informative_indices)

    def _compute_log_prior(self, fit: xr.DataTree) -> xr.Dataset:
        return compute_log_prior(fit, self.prior)


def build_posterior_grid(likelihood: Likelihood, w: float, prior: Prior) -> grid.Grid:
    """Tabulate the posterior of d, with `likelihood` raised to the power `w`."""
    return grid.refine_grid(
        lambda d: w * likelihood.compute_total(d) + prior.log_density(d), prior.support_point
    )


def add_likelihood_interval(d: float, likelihood: Likelihood, w: float, ci_prob: float) -> Estimate:
    """Return the point estimate `d` with a confidence interval of probability `ci_prob`.

    The bounds are quantiles of `likelihood` to the power `w`, as a density of log d. The interval
    is exact where d is a scale parameter.
    """
    levels = get_interval_levels(ci_prob)
    distribution = grid.refine_grid(lambda x: w * likelihood.compute_total(x) - np.log(x))
    lower, upper = distribution.compute_quantile(levels).tolist()
    return Estimate(d=float(d), lower=lower, upper=upper)


def sample_from_grid(posterior: grid.Grid, options: SampleOptions) -> Draws:
    """Return independent draws of d from `posterior`, by inverting its CDF."""
    d = posterior.compute_quantile(options.rng.random(options.shape))
    return Draws(
        posterior={"d": ((), d)}, sample_stats={"lp": ((), posterior.interpolate_log_density(d))}
    )


def compute_log_prior(fit: xr.DataTree, prior: Prior, name: str = "d") -> xr.Dataset:
    """Return the log density of `prior` at the draws of the posterior variable `name`."""
    draws = schema.get_group(fit, "posterior")[name]
    return schema.build_draw_dataset(fit, {name: (draws.dims[2:], prior.log_density(draws.values))})


class TooFewPointsWarning(IDBayesWarning):
    """The dimension is too high to be estimated without bias from this number of points."""


def compute_max_reliable_dimension(n_points: int) -> float:
    """Return the dimension above which TwoNN's bias exceeds about 10%, on simulated cubes."""
    return 1 + 0.55 * math.log2(n_points)


def warn_if_too_few_points(d: float, n_points: int) -> None:
    """Issue a `TooFewPointsWarning` if the estimate `d` is too high for `n_points`."""
    if d > compute_max_reliable_dimension(n_points):
        message = (
            f"{n_points:,} points are too few for a dimension near {d:.3g}: the estimate is "
            "probably biased by more than its interval shows. The lack of points lowers it, and "
            "any noise raises it. Debiased corrects for both."
        )
        values = {"d": d, "n_points": n_points}
        warn(Diagnostic("too_few_points", message, values), TooFewPointsWarning)
