"""The conditional distribution of one point's label, given all the other labels.

It gives both the Gibbs update of the labels and each point's log likelihood with its own label
marginalized.
"""

import math
from collections.abc import Callable, Iterator

import numpy as np
from numba import njit

from idbayes.mixtures.sampler.compilation import compile_entry_point, compile_subroutine
from idbayes.mixtures.sampler.parameters import update_growth_exponents
from idbayes.mixtures.sampler.state import (
    GROWTH,
    RATIO,
    State,
    Target,
    build_state,
    count_occupied_components,
    relabel_point,
    set_alpha,
)

# The rows of the table that `_write_label_offsets` computes, for a point that...
JOINS = 0  # moves to the component.
STAYS = 1  # is already in the component.
JOINS_FROM_SINGLETON = 2  # moves to the component, and leaves its own component empty.
OFFSET_ROW_COUNT = 3

# A label is skipped if its log probability, relative to the most probable label, is below this.
MIN_RELATIVE_LOG_PROBABILITY = -25.0
MAX_EXPONENT = 700.0  # The exponential overflows in float64 above about 709.
MIN_WEIGHT = 1e-300  # Added to mixture weights, so that their logarithm is finite.


@compile_subroutine
def update_labels(target: Target, state: State, rng: np.random.Generator) -> int:
    """Run one Gibbs sweep over the points, and return the number of labels that changed."""
    n_components = target.n_components
    exposures = target.exposures
    label_log_likelihood = target.label_log_likelihood
    z = state.z
    sizes = state.sizes
    label_couplings = state.label_couplings
    rates = state.rates.T.copy()
    offsets = np.empty((OFFSET_ROW_COUNT, n_components))
    scores = np.empty(n_components)
    changed_count = 0

    _write_label_offsets(target, state, offsets)
    for point in range(len(z)):
        label = np.int64(z[point])
        is_singleton = sizes[label] == 1
        _write_label_scores(
            point, label, is_singleton, offsets, label_couplings, rates, exposures, scores
        )
        if len(label_log_likelihood):
            for k in range(n_components):
                scores[k] += label_log_likelihood[point, k]

        # If every other score is below `threshold`, the other labels have a total probability
        # below `quantile`, so the label cannot change. Most points then need no exponential.
        quantile = 1 - rng.random()
        threshold = scores[label] + math.log(quantile / n_components)
        candidate_count = 0
        for k in range(n_components):
            candidate_count += scores[k] >= threshold
        new_label = _select_label(scores, label, quantile) if candidate_count > 1 else label
        if new_label != label:
            relabel_point(target, state, point, new_label)
            _write_label_offsets(target, state, offsets)
            changed_count += 1
    return changed_count


def compute_marginal_log_likelihood(
    prior: Target,
    log_mu: np.ndarray,
    *,
    z: np.ndarray,
    d: np.ndarray,
    alpha: np.ndarray,
    weights: np.ndarray,
) -> np.ndarray:
    """Return the log density of each point's ratio, with that point's label marginalized.

    Parameters
    ----------
    prior : Target
        The prior of the labels: a target from `build_label_target`.
    log_mu : ndarray of shape (n_points,)
        The log of each point's distance ratio.
    z : ndarray of shape (chain, draw, n_points)
    d : ndarray of shape (chain, draw, n_components)
    alpha : ndarray of shape (chain, draw)
        Posterior draws of the labels, the dimensions and the concentration.
    weights : ndarray of shape (chain, draw, n_points or 1, n_components or 1)
        Factors that multiply each label's prior probability.

    Returns
    -------
    ndarray of shape (chain, draw, n_points)
    """
    log_likelihood = np.empty(z.shape)
    for index, state, log_weights in _iterate_draws(prior, z, alpha, weights):
        state.rates[:, RATIO] = d[index]
        _write_ratio_log_likelihood(prior, state, log_mu, log_weights, log_likelihood[index])
    return log_likelihood


def marginalize_label_log_likelihood(
    prior: Target,
    compute_label_log_likelihood: Callable[[tuple[int, ...]], np.ndarray],
    *,
    z: np.ndarray,
    alpha: np.ndarray,
    weights: np.ndarray,
) -> np.ndarray:
    """Like `compute_marginal_log_likelihood`, for any pointwise likelihood.

    `compute_label_log_likelihood` maps the index (chain, draw) to `Target.label_log_likelihood`.
    """
    log_likelihood = np.empty(z.shape)
    for index, state, log_weights in _iterate_draws(prior, z, alpha, weights):
        target = prior._replace(label_log_likelihood=compute_label_log_likelihood(index))
        _write_tabulated_log_likelihood(target, state, log_weights, log_likelihood[index])
    return log_likelihood


def _iterate_draws(
    prior: Target, z: np.ndarray, alpha: np.ndarray, weights: np.ndarray
) -> Iterator[tuple[tuple[int, ...], State, np.ndarray]]:
    """Yield each draw's index, one reused state with its labels and alpha, and its log weights."""
    state = build_state(prior, z[0, 0], alpha[0, 0])
    rng = np.random.default_rng(0)  # Fits do not store the growth exponents, so they are redrawn.
    weight_shape = (z.shape[-1], prior.n_components)
    for index in np.ndindex(alpha.shape):
        if alpha[index] != state.alpha[0]:
            set_alpha(prior, state, float(alpha[index]))
        _set_labels(prior, state, z[index].astype(np.int8), rng)
        yield index, state, np.broadcast_to(np.log(weights[index] + MIN_WEIGHT), weight_shape)


@compile_entry_point
def _set_labels(prior: Target, state: State, z: np.ndarray, rng: np.random.Generator) -> None:
    """Set the labels of `state` to `z`, and draw the growth exponents given them."""
    for point in range(len(z)):
        if z[point] != state.z[point]:
            relabel_point(prior, state, point, np.int64(z[point]))
    update_growth_exponents(prior, state, rng)


@compile_entry_point
def _write_tabulated_log_likelihood(
    target: Target, state: State, log_weights: np.ndarray, out: np.ndarray
) -> None:
    """Write to `out` each point's `target.label_log_likelihood`, with its label marginalized."""
    n_components = target.n_components
    exposures = target.exposures
    label_log_likelihood = target.label_log_likelihood
    z = state.z
    sizes = state.sizes
    label_couplings = state.label_couplings
    rates = state.rates.T.copy()
    offsets = np.empty((OFFSET_ROW_COUNT, n_components))
    scores = np.empty(n_components)

    _write_label_offsets(target, state, offsets)
    for point in range(len(z)):
        label = z[point]
        is_singleton = sizes[label] == 1
        _write_label_scores(
            point, label, is_singleton, offsets, label_couplings, rates, exposures, scores
        )
        for k in range(n_components):
            scores[k] += log_weights[point, k]
        log_normalizer = _compute_log_sum_exp(scores)
        for k in range(n_components):
            scores[k] += label_log_likelihood[point, k] - log_normalizer
        out[point] = _compute_log_sum_exp(scores)


@compile_subroutine
def _compute_log_sum_exp(values: np.ndarray) -> float:
    max_value = -math.inf
    for value in values:
        max_value = max(max_value, value)
    total = 0.0
    for value in values:
        total += math.exp(value - max_value)
    return max_value + math.log(total)


@compile_entry_point
def _write_ratio_log_likelihood(
    prior: Target, state: State, log_mu: np.ndarray, log_weights: np.ndarray, out: np.ndarray
) -> None:
    """Write to `out` the log density of each point's ratio, with its label marginalized."""
    z = state.z
    n_components = prior.n_components
    exposures = prior.exposures
    sizes = state.sizes
    label_couplings = state.label_couplings
    rates = state.rates.T.copy()
    offsets = np.empty((OFFSET_ROW_COUNT, n_components))
    scores = np.empty(n_components)

    _write_label_offsets(prior, state, offsets)
    for point in range(len(z)):
        label = z[point]
        is_singleton = sizes[label] == 1
        _write_label_scores(
            point, label, is_singleton, offsets, label_couplings, rates, exposures, scores
        )
        max_score = -math.inf
        for k in range(n_components):
            scores[k] += log_weights[point, k]
            max_score = max(max_score, scores[k])

        # The Pareto density is d * exp(-d * log_mu) / mu. Its exponent under the current label is
        # factored out of the sum, to prevent underflow.
        current_exponent = rates[RATIO, label] * log_mu[point]
        normalizer = 0.0
        density = 0.0
        for k in range(n_components):
            score = scores[k] - max_score
            if max(score, score + current_exponent) > MIN_RELATIVE_LOG_PROBABILITY or k == label:
                d = rates[RATIO, k]
                exponent = score + current_exponent - d * log_mu[point]
                normalizer += math.exp(score)
                density += d * math.exp(min(exponent, MAX_EXPONENT))
        out[point] = math.log(density / normalizer) - current_exponent - log_mu[point]


@compile_subroutine
def _write_label_offsets(target: Target, state: State, offsets: np.ndarray) -> None:
    """Write to `offsets` the part of each label's log probability that all the points share.

    `offsets` has a column for each component, and the rows `JOINS`, `STAYS` and
    `JOINS_FROM_SINGLETON`.
    """
    n_points = len(state.z)
    size_log_prior = state.size_log_prior
    occupancy_log_prior = state.occupancy_log_prior
    occupied_count = count_occupied_components(state.sizes)
    # The change in log prior from occupying one more component, and from the last one occupied.
    next_increment = occupancy_log_prior[occupied_count + 1] - occupancy_log_prior[occupied_count]
    last_increment = occupancy_log_prior[occupied_count] - occupancy_log_prior[occupied_count - 1]
    for k in range(target.n_components):
        size = state.sizes[k]
        log_rates = target.event_counts[RATIO] * math.log(state.rates[k, RATIO])
        log_rates += target.event_counts[GROWTH] * math.log(state.rates[k, GROWTH])
        join_offset = log_rates + size_log_prior[min(size + 1, n_points)] - size_log_prior[size]
        offsets[JOINS, k] = join_offset
        offsets[JOINS_FROM_SINGLETON, k] = join_offset
        offsets[STAYS, k] = log_rates + size_log_prior[size] - size_log_prior[max(size - 1, 0)]
        if size == 0:
            offsets[JOINS, k] += next_increment
            offsets[JOINS_FROM_SINGLETON, k] += last_increment
        elif size == 1:
            offsets[STAYS, k] += last_increment


@njit(inline="always")
def _write_label_scores(
    point: int,
    label: np.integer,
    is_singleton: bool,
    offsets: np.ndarray,
    label_couplings: np.ndarray,
    rates: np.ndarray,
    exposures: np.ndarray,
    scores: np.ndarray,
) -> None:
    """Write to `scores` the conditional log probability of each label, up to a constant.

    Parameters
    ----------
    point, label : int
        The point's index and its current label.
    is_singleton : bool
        Whether it is the only point with that label.
    offsets : ndarray
        From `_write_label_offsets`.
    label_couplings, exposures : ndarray
        As in `State` and `Target`.
    rates : ndarray of shape (2, n_components)
        The transpose of `State.rates`, so that the loop is vectorized.
    scores : ndarray of shape (n_components,)
        The output.
    """
    join_row = JOINS_FROM_SINGLETON if is_singleton else JOINS
    ratio_exposure = exposures[point, RATIO]
    growth_exposure = exposures[point, GROWTH]
    for k in range(len(scores)):
        exponent = rates[RATIO, k] * ratio_exposure + rates[GROWTH, k] * growth_exposure
        scores[k] = offsets[join_row, k] + label_couplings[point, k] - exponent
    scores[label] += offsets[STAYS, label] - offsets[join_row, label]


@compile_subroutine
def _select_label(scores: np.ndarray, current_label: np.integer, quantile: float) -> int:
    """Return the label at `quantile` of softmax(`scores`), with `current_label` ordered last.

    `scores` is overwritten.
    """
    max_score = -math.inf
    for score in scores:
        max_score = max(max_score, score)
    normalizer = 0.0
    for k in range(len(scores)):
        scores[k] = math.exp(scores[k] - max_score)
        normalizer += scores[k]
    remaining_mass = quantile * normalizer
    for k in range(len(scores)):
        if k != current_label:
            remaining_mass -= scores[k]
        if remaining_mass < 0:
            return k
    return int(current_label)
