"""The mixture of the ratios as a PyMC model."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from idbayes.core.calibration import observe_weighted
from idbayes.core.priors import Prior
from idbayes.mixtures.density import MixtureDensity
from idbayes.mixtures.distributions import LabelStep  # noqa: F401  (It registers the step method.)
from idbayes.mixtures.label_prior import LabelPrior, add_labels
from idbayes.mixtures.sampler.starts import RatioStart
from idbayes.ratios.density import compute_log_density
from idbayes.ratios.distributions import GeneralizedRatio
from idbayes.typing import Variable


def add_mixture_variables(mixture: MixtureDensity) -> None:
    """Add the priors and the likelihood of `mixture` to the current PyMC model."""
    alpha = add_concentration(mixture.alpha)
    d = _add_dimensions(mixture)
    if mixture.neighborhood.is_disabled:
        _observe_with_marginalized_labels(mixture, alpha, d)
    else:
        _observe_with_labels(mixture, alpha, d)


def add_concentration(alpha: float | Prior) -> Variable:
    """Return the variable "alpha" if `alpha` is a prior, and otherwise its fixed value."""
    return alpha.to_pymc("alpha") if isinstance(alpha, Prior) else np.float64(alpha)


def _add_dimensions(mixture: MixtureDensity) -> Variable:
    """Add "d", each component's dimension, with its truncation and point mass."""
    if mixture.max_dimension is None:
        return mixture.d_prior.to_pymc("d", dims="component")
    upper = np.float64(mixture.max_dimension)
    untruncated = mixture.d_prior.dist()
    if not mixture.point_mass:
        return pm.Truncated("d", untruncated, lower=0, upper=upper, dims="component")
    d_below = pm.Truncated("d_below", untruncated, lower=0, upper=upper, dims="component")
    is_at_max = pm.Bernoulli("at_max", np.float64(mixture.point_mass), dims="component")
    return pm.Deterministic("d", pt.switch(is_at_max, upper, d_below), dims="component")


def _observe_with_labels(mixture: MixtureDensity, alpha: Variable, d: Variable) -> None:
    """Add the labels "z", with the weights integrated out, and the likelihood given them."""
    label_prior = LabelPrior(
        neighborhood=mixture.neighborhood,
        n_components=mixture.n_components,
        is_dirichlet_process=mixture.is_dirichlet_process,
        start=RatioStart(
            mixture.initialization_neighborhood, mixture.log_mu, mixture.likelihood_power
        ),
    )
    z = add_labels("z", label_prior, alpha, dims="point")
    pm.Deterministic("d_mean", d[z].mean())
    observe_weighted(mixture.likelihood, d[z])


def _observe_with_marginalized_labels(
    mixture: MixtureDensity, alpha: Variable, d: Variable
) -> None:
    """Add the weights "p", and the mixture likelihood, which has no discrete variable."""
    if mixture.is_dirichlet_process:
        log_p = _add_stick_breaking_log_weights(alpha, mixture.n_components)
    else:
        log_p = _add_dirichlet_log_weights(alpha, mixture.n_components)
    p = pm.Deterministic("p", pt.exp(log_p), dims="component")
    pm.Deterministic("d_mean", p @ d)
    mu = pm.Mixture(
        "mu", p, GeneralizedRatio.dist(d), observed=mixture.likelihood.observed, dims="point"
    )
    if mixture.likelihood_power != 1:
        # As in the model with labels, the power applies to a ratio's density given its component.
        likelihood_power = pm.modelcontext(None)["w"]
        log_densities = compute_log_density(pt.log(mu)[:, None], d, 1.0, 2.0, pt)
        tempered = pt.logsumexp(log_p + likelihood_power * log_densities, axis=1)
        untempered = pt.logsumexp(log_p + log_densities, axis=1)
        pm.Potential("mu_weight", (tempered - untempered).sum())


def _add_dirichlet_log_weights(alpha: Variable, n_components: int) -> Variable:
    """Return log weights with a Dirichlet(`alpha`) prior, which do not underflow at small `alpha`.

    Dirichlet weights are normalized Gamma(alpha) variables, and Gamma(alpha) is distributed as
    Gamma(alpha + 1) * exp(-Exponential(1) / alpha).
    """
    gammas = pm.Gamma("p_scale", alpha + 1, 1, shape=n_components)
    exponentials = pm.Exponential("p_depth", 1, shape=n_components)
    return pt.special.log_softmax(pt.log(gammas) - exponentials / alpha, axis=0)


def _add_stick_breaking_log_weights(alpha: Variable, n_components: int) -> Variable:
    """Return log weights with a stick-breaking prior, which do not underflow at small `alpha`.

    The fraction that remains after a Beta(1, alpha) break is exp(-Exponential(1) / alpha).
    """
    log_remainders = -pm.Exponential("p_depth", 1, shape=n_components - 1) / alpha
    log_break_fractions = pt.concatenate([pt.log1mexp(log_remainders), [0.0]])
    log_stick_lengths = pt.concatenate([[0.0], log_remainders.cumsum()])
    return log_break_fractions + log_stick_lengths
