"""Debiased: the dimension of the manifold, by neural posterior estimation."""

from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from idbayes.core import schema
from idbayes.core.model import Draws, Estimate, Model, SampleOptions
from idbayes.core.priors import parse_prior
from idbayes.core.scalar_model import compute_log_prior
from idbayes.diagnostics import Diagnostic
from idbayes.exceptions import warn
from idbayes.manifold.estimation import estimate_from_sample
from idbayes.manifold.likelihood import Likelihood, Posterior
from idbayes.manifold.spectrum import CurvedSpectrum, fit_curved_spectrum
from idbayes.manifold.subsampling import select_manifold_sample
from idbayes.neighbors.metrics import MetricName
from idbayes.typing import Data, Distribution, Period, Tensor, Variable
from idbayes.validation.parameters import get_interval_levels
from idbayes.validation.progress import show_progress

MIN_LISTED_PROBABILITY = 1e-4  # `probabilities` omits the integers below it.


class Debiased(Model):
    """A posterior for the manifold's dimension, corrected for noise and high-dimensional bias.

    This is neural posterior estimation, a form of simulation-based inference. Networks, trained on
    simulated data of known dimension, take the spectra of two normalizations of the data: with each
    column divided by its range, and by its noise. Dividing their posterior by the simulator's prior
    on d gives the likelihood, a mixture with a component for each integer and a few continuous
    ones::

        log_reading ~ sum over c of weight[c] Normal(log(d_uncapped) + offset[c], width[c])

    d is the component's integer, or else `d_uncapped`, and is at most `max_d`: the number of
    columns, less one for each linear or quadratic equation that the rows satisfy exactly. So the
    posterior can be concentrated on an integer, fractional, bimodal or broad. It is broad for data
    with no single dimension. The draws are exact. There is one observation, which is too few for
    LOO, so `compare` does not take these fits.

    The result is invariant to the scaling of correlated columns. A column that is correlated with
    no other counts as a dimension, unless it resembles a noise floor beside columns of much higher
    variance.

    Parameters
    ----------
    X : array-like or Neighbors
        At least 100 distinct points, with coordinates.
    prior : PyMC distribution, optional
        Any positive ``pm.X.dist(...)``, continuous or discrete. By default,
        LogNormal(2, 1.5). Its mass above `max_d` moves to `max_d`.
    metric, period : optional
        As in `Neighbors`. The metric must be a norm or an angle.

    Attributes
    ----------
    max_d : int
        The upper bound on d.
    gapless : float
        The probability that the data has no single dimension.
    noise : float or None
        The standard deviation, per column, of the residuals from d curved coordinates.
    spectrum : CurvedSpectrum
        The residual variance after each number of coordinates, for `plot_spectrum`.
    unfamiliar : bool
        Whether the data is out of distribution for the networks.

    References
    ----------
    This model is this project's own. :cite:t:`cranmer2020` review simulation-based inference, and
    the summaries include the estimator of :cite:t:`levina2004`.

    Examples
    --------
    >>> import idbayes as idb
    >>> d, lower, upper = idb.Debiased(idb.datasets.sphere(2000, d=30, random_seed=0).X).estimate()
    >>> lower <= 30 <= upper
    True
    """

    likelihood: Likelihood
    spectrum: CurvedSpectrum
    max_d: int

    @show_progress("Debiased")
    def __init__(
        self,
        X: Data,
        *,
        prior: Distribution | None = None,
        metric: MetricName | None = None,
        period: Period | None = None,
    ) -> None:
        parsed_prior = parse_prior(prior, allow_discrete=True)
        sample = select_manifold_sample(X, metric=metric, period=period)

        # Every fit stores `noise`, which needs the spectrum. So it is computed here, in parallel
        # with the summaries, and the model need not keep the sample.
        def set_spectrum() -> None:
            self._set_fields(spectrum=fit_curved_spectrum(sample.values))

        likelihood, max_d = estimate_from_sample(
            sample.values, sample.neighbors.resources, concurrent_task=set_spectrum
        )
        self._set_fields(
            likelihood=likelihood,
            max_d=max_d,
            prior=parsed_prior,
            rows=sample.neighbors.rows,
            settings={},
        )
        self._posterior.check_prior_support()
        if self.unfamiliar:
            warn(
                Diagnostic(
                    kind="out_of_distribution",
                    message=(
                        "This data is unlike the simulated manifolds that Debiased was trained on, "
                        "so its interval is widened and is only approximate."
                    ),
                    values={"out_of_distribution_score": likelihood.out_of_distribution_score},
                )
            )

    @property
    def unfamiliar(self) -> bool:
        return self.likelihood.out_of_distribution_score > 1

    @property
    def gapless(self) -> float:
        return self.likelihood.p_no_single_dimension

    @property
    def shows_a_manifold(self) -> bool:
        """Whether a single manifold, of a kind that was simulated, has a probability above 0.5."""
        return self.likelihood.has_single_manifold

    @property
    def noise(self) -> float | None:
        return self.spectrum.noise(self.estimate().d)

    def estimate(self, ci_prob: float = 0.95) -> Estimate:
        """Return the posterior median and equal-tailed interval, with no Monte Carlo error."""
        levels = [0.5, *get_interval_levels(ci_prob)]
        median, lower, upper = self._posterior.compute_quantiles(levels).tolist()
        return Estimate(d=median, lower=lower, upper=upper)

    def probabilities(self) -> pd.Series:
        """Return the posterior probability of each integer, in descending order of probability.

        A fractional d counts towards the nearest integer.
        """
        values, masses = self._posterior.d_distribution
        by_integer = pd.Series(np.bincount(values.round().astype(int), masses), name="probability")
        by_integer = by_integer[by_integer > MIN_LISTED_PROBABILITY]
        return by_integer.sort_values(ascending=False).rename_axis("d")

    def observe(self, d: Tensor, *, name: str = "log_reading") -> Variable:
        """Add this data's likelihood to the current PyMC model, under your own `d`.

        `d` is any positive expression, and replaces `prior`. If it is continuous, each integer's
        component has a width of at least 0.35, so that NUTS can move between them, and `max_d` is
        not applied. It then has the posterior of `d_uncapped`. For several data sets in one model,
        give each a different `name`. Returns the observed variable.
        """
        import pytensor.tensor as pt

        d_tensor = pt.as_tensor(d)
        is_integer = d_tensor.dtype.startswith("int")
        likelihood = self.likelihood.to_discrete() if is_integer else self.likelihood
        return likelihood.observe(d_tensor, name)

    def _build_model(self) -> None:
        import pymc as pm

        likelihood = self._posterior.likelihood
        d_uncapped = self.prior.to_pymc("d_uncapped")
        likelihood.observe(d_uncapped, "log_reading")
        # The component is marginalized for NUTS, and recovered from a uniform variable.
        quantile = pm.Uniform("component_quantile")
        pm.Deterministic(
            "d", likelihood.select_dimension(d_uncapped, quantile, self.max_d, pm.math)
        )

    def _sample_posterior(self, options: SampleOptions) -> Draws:
        d, d_uncapped = self._posterior.transform_uniform_draws(
            options.rng.random((2, *options.shape))
        )
        log_likelihood = self._posterior.likelihood.compute_log_likelihood(d_uncapped)
        log_density = log_likelihood + self.prior.log_density(d_uncapped)
        return Draws(
            posterior={"d": ((), d), "d_uncapped": ((), d_uncapped)},
            sample_stats={"lp": ((), log_density)},
        )

    def _compute_log_likelihood(self, fit: xr.DataTree) -> xr.Dataset:
        values = self._posterior.likelihood.compute_log_likelihood(
            schema.get_draws(fit, "d_uncapped")
        )
        return schema.build_draw_dataset(fit, {"log_reading": ((), values)})

    def _compute_log_prior(self, fit: xr.DataTree) -> xr.Dataset:
        return compute_log_prior(fit, self.prior, "d_uncapped")

    @property
    def _size_description(self) -> str:
        return f"{super()._size_description}, max_d={self.max_d}"

    @property
    def _observed(self) -> schema.Variables:
        return {"log_reading": self.likelihood.log_d}

    @property
    def _constants(self) -> schema.Variables:
        noise = self.noise
        return {
            "gapless": self.gapless,
            "novelty": self.likelihood.out_of_distribution_score,
            "noise": np.nan if noise is None else noise,
            "max_d": self.max_d,
        }

    @cached_property
    def _posterior(self) -> Posterior:
        return Posterior(self.likelihood, self.prior, self.max_d)

    def __getstate__(self) -> dict[str, Any]:
        state = vars(self).copy()
        state.pop("_posterior", None)  # The cached grid is large.
        return state
