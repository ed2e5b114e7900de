"""Updates of the dimensions, the growth exponents and the concentration, given the labels.

Given its points, a component's d has the likelihood ``d ** event_count * exp(-d * exposure)``.
"""

import math

import numpy as np

from idbayes.mixtures.neighborhood_prior import GROWTH_PRIOR_RATE
from idbayes.mixtures.sampler.compilation import compile_subroutine
from idbayes.mixtures.sampler.prior_table import PriorTable, evaluate_log_prior, sample_prior
from idbayes.mixtures.sampler.state import (
    GROWTH,
    RATIO,
    State,
    Target,
    count_occupied_components,
    set_process_alpha,
)

# The probability of proposing the upper bound of d, if the prior has a point mass there.
POINT_MASS_PROPOSAL_PROBABILITY = 0.5
# The width of a uniform random-walk proposal, in approximate posterior standard deviations.
RANDOM_WALK_WIDTH = 6
ALPHA_STEPS_PER_UPDATE = 3


@compile_subroutine
def propose_d(
    prior: PriorTable, event_count: float, exposure: float, rng: np.random.Generator
) -> float:
    """Draw d from a Gamma approximation of its conditional posterior.

    `compute_log_importance_weight` corrects for the approximation. A component without events
    draws from `prior` exactly.
    """
    if event_count == 0:
        return sample_prior(prior, rng)
    if prior.point_mass > 0 and rng.random() < POINT_MASS_PROPOSAL_PROBABILITY:
        return prior.upper
    return rng.standard_gamma(prior.gamma_shape + event_count) / (prior.gamma_rate + exposure)


@compile_subroutine
def compute_log_importance_weight(
    prior: PriorTable, event_count: float, exposure: float, d: float
) -> float:
    """Return the log of prior times likelihood at `d`, over the density of `propose_d`.

    Under a Gamma prior it does not depend on `d`, and equals the log marginal likelihood.
    """
    if event_count == 0:
        return 0.0
    shape = prior.gamma_shape + event_count
    rate = prior.gamma_rate + exposure
    log_proposal = shape * math.log(rate * d) - rate * d - math.lgamma(shape)
    if prior.point_mass > 0 and d == prior.upper:
        log_proposal = math.log(POINT_MASS_PROPOSAL_PROBABILITY)
    elif prior.point_mass > 0:
        log_proposal += math.log(1 - POINT_MASS_PROPOSAL_PROBABILITY)
    return _compute_d_log_posterior(prior, event_count, exposure, d) - log_proposal


@compile_subroutine
def update_d(target: Target, state: State, rng: np.random.Generator) -> None:
    """Update each component's d by an independence step and a random-walk Metropolis step."""
    prior = target.d_prior
    for k in range(target.n_components):
        event_count = target.event_counts[RATIO] * state.sizes[k]
        exposure = state.exposure_totals[k, RATIO]
        d = state.rates[k, RATIO]

        proposal = propose_d(prior, event_count, exposure, rng)
        log_ratio = compute_log_importance_weight(prior, event_count, exposure, proposal)
        log_ratio -= compute_log_importance_weight(prior, event_count, exposure, d)
        if math.log(rng.random()) < log_ratio:
            d = proposal

        # The random walk keeps the chain moving under a prior that no Gamma approximates.
        if event_count > 0 and d != prior.upper:
            proposal = _propose_random_walk(d, prior.gamma_shape + event_count, rng)
            log_ratio = _compute_d_log_posterior(prior, event_count, exposure, proposal)
            log_ratio -= _compute_d_log_posterior(prior, event_count, exposure, d)
            if math.log(rng.random()) < log_ratio:
                d = proposal
        state.rates[k, RATIO] = d


@compile_subroutine
def update_growth_exponents(target: Target, state: State, rng: np.random.Generator) -> None:
    """Draw each component's growth exponent from its conjugate Gamma posterior."""
    for k in range(target.n_components):
        shape = 1 + target.event_counts[GROWTH] * state.sizes[k]
        rate = GROWTH_PRIOR_RATE + state.exposure_totals[k, GROWTH]
        state.rates[k, GROWTH] = rng.standard_gamma(shape) / rate


@compile_subroutine
def update_alpha(target: Target, state: State, rng: np.random.Generator) -> None:
    """Update the concentration of a Dirichlet process by random-walk Metropolis steps."""
    prior = target.alpha_prior
    n_points = len(state.z)
    occupied_count = count_occupied_components(state.sizes)
    alpha = state.alpha[0]
    for _ in range(ALPHA_STEPS_PER_UPDATE):
        proposal = _propose_random_walk(alpha, prior.gamma_shape + occupied_count, rng)
        log_ratio = _compute_alpha_log_posterior(prior, occupied_count, n_points, proposal)
        log_ratio -= _compute_alpha_log_posterior(prior, occupied_count, n_points, alpha)
        if math.log(rng.random()) < log_ratio:
            alpha = proposal
    set_process_alpha(state, alpha)


@compile_subroutine
def _propose_random_walk(value: float, log_precision: float, rng: np.random.Generator) -> float:
    """Take a symmetric step in log(`value`), whose posterior precision is `log_precision`."""
    return value * math.exp((rng.random() - 0.5) * RANDOM_WALK_WIDTH / math.sqrt(log_precision))


@compile_subroutine
def _compute_d_log_posterior(
    prior: PriorTable, event_count: float, exposure: float, d: float
) -> float:
    """Return the conditional log density of log(`d`), up to a constant."""
    return evaluate_log_prior(prior, d) + event_count * math.log(d) - d * exposure


@compile_subroutine
def _compute_alpha_log_posterior(
    prior: PriorTable, occupied_count: int, n_points: int, alpha: float
) -> float:
    """Return the conditional log density of log(`alpha`), up to a constant."""
    log_likelihood = (
        occupied_count * math.log(alpha) + math.lgamma(alpha) - math.lgamma(alpha + n_points)
    )
    return evaluate_log_prior(prior, alpha) + log_likelihood
