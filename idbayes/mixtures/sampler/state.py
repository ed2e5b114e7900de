"""The posterior to sample (`Target`) and the state of one chain (`State`)."""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import gammaln

from idbayes.mixtures.neighborhood_prior import NeighborhoodPrior
from idbayes.mixtures.sampler.compilation import compile_subroutine
from idbayes.mixtures.sampler.prior_table import (
    PLACEHOLDER_PRIOR,
    PriorTable,
    compute_prior_median,
)

# The indices of a component's two rates: the dimension d, which the distance ratios inform, and
# the growth exponent, which the farther neighbors inform.
RATIO = 0
GROWTH = 1


class Target(NamedTuple):
    """A mixture's posterior, with the mixture weights integrated out.

    For each rate r (`RATIO` or `GROWTH`) of its component, point i contributes the factor
    ``rate ** event_counts[r] * exp(-rate * exposures[i, r])``.

    Attributes
    ----------
    edge_offsets, edge_neighbors, couplings : ndarray
        The symmetric neighbor graph, as the `indptr`, `indices` and `data` of a CSR matrix. An
        edge adds its coupling to the log density if its two points have the same label.
    size_log_prior : ndarray of shape (n_points + 1,)
        The neighborhood prior's term for a component of each size.
    event_counts : ndarray of shape (2,)
    exposures : ndarray of shape (n_points, 2)
    label_log_likelihood : ndarray of shape (n_points, n_components) or (0, n_components)
        An additional log likelihood of each label for each point. It has no rows if there is none.
    n_components : int
    is_dirichlet_process : bool
        Whether the weights follow a Dirichlet process, rather than a finite Dirichlet distribution.
    is_alpha_sampled : bool
        Whether the concentration alpha is sampled under `alpha_prior`, rather than fixed.
    d_prior, alpha_prior : PriorTable
    """

    edge_offsets: np.ndarray
    edge_neighbors: np.ndarray
    couplings: np.ndarray
    size_log_prior: np.ndarray
    event_counts: np.ndarray
    exposures: np.ndarray
    label_log_likelihood: np.ndarray
    n_components: int
    is_dirichlet_process: bool
    is_alpha_sampled: bool
    d_prior: PriorTable
    alpha_prior: PriorTable


class State(NamedTuple):
    """The parameters of one chain, and the running totals that make an update cheap.

    The updates modify the arrays in place.

    Attributes
    ----------
    z : int8 ndarray of shape (n_points,)
        Each point's label.
    rates : ndarray of shape (n_components, 2)
        Each component's dimension and growth exponent.
    alpha : ndarray of shape (1,)
        The concentration, in an array so that it is mutable.
    sizes : ndarray of shape (n_components,)
        The number of points with each label.
    exposure_totals : ndarray of shape (n_components, 2)
        The sum of `Target.exposures` over the points with each label.
    label_couplings : ndarray of shape (n_points, n_components)
        The total coupling of each point to its neighbors with each label.
    size_log_prior : ndarray of shape (n_points + 1,)
        `Target.size_log_prior` plus the term that the weights give a component of each size.
    occupancy_log_prior : ndarray of shape (n_components + 2,)
        The Dirichlet process's term for each number of occupied components, or zeros.
    """

    z: np.ndarray
    rates: np.ndarray
    alpha: np.ndarray
    sizes: np.ndarray
    exposure_totals: np.ndarray
    label_couplings: np.ndarray
    size_log_prior: np.ndarray
    occupancy_log_prior: np.ndarray


def build_target(
    neighborhood: NeighborhoodPrior,
    log_mu: np.ndarray,
    likelihood_power: float,
    *,
    n_components: int,
    is_dirichlet_process: bool,
    d_prior: PriorTable,
    alpha_prior: PriorTable | None = None,
) -> Target:
    """Return the posterior of a mixture in the form that the compiled updates read.

    Parameters
    ----------
    neighborhood : NeighborhoodPrior
    log_mu : ndarray of shape (n_points,)
        The log of each point's distance ratio.
    likelihood_power : float
        The exponent of the ratios' likelihood. With 0, the target is the prior.
    n_components, is_dirichlet_process, d_prior
        As in `Target`.
    alpha_prior : PriorTable, optional
        The prior of the concentration. By default, the concentration is fixed.
    """
    label_target = build_label_target(neighborhood, n_components, is_dirichlet_process)
    target = add_ratio_likelihood(label_target, log_mu, likelihood_power, d_prior)
    if alpha_prior is None:
        return target
    return target._replace(is_alpha_sampled=True, alpha_prior=alpha_prior)


def build_label_target(
    neighborhood: NeighborhoodPrior, n_components: int, is_dirichlet_process: bool
) -> Target:
    """Return the prior of the labels at a fixed concentration, as a target with no likelihood."""
    graph = neighborhood.build_graph()
    growth_event_count = neighborhood.growth_weight * neighborhood.growth_order
    growth_exposures = neighborhood.growth_weight * neighborhood.growth
    return Target(
        edge_offsets=graph.indptr.astype(np.int64),
        edge_neighbors=graph.indices.astype(np.int32),
        couplings=graph.data.astype(float),
        size_log_prior=np.array(neighborhood.size_log_prior),
        event_counts=np.array([0, growth_event_count], dtype=float),
        exposures=np.column_stack([np.zeros(neighborhood.n_points), growth_exposures]),
        label_log_likelihood=np.zeros((0, n_components)),
        n_components=n_components,
        is_dirichlet_process=is_dirichlet_process,
        is_alpha_sampled=False,
        d_prior=PLACEHOLDER_PRIOR,
        alpha_prior=PLACEHOLDER_PRIOR,
    )


def add_ratio_likelihood(
    target: Target, log_mu: np.ndarray, likelihood_power: float, d_prior: PriorTable
) -> Target:
    """Return `target` times the ratios' likelihood. The arguments are as in `build_target`."""
    return target._replace(
        event_counts=np.array([likelihood_power, target.event_counts[GROWTH]], dtype=float),
        exposures=np.column_stack([likelihood_power * log_mu, target.exposures[:, GROWTH]]),
        d_prior=d_prior,
    )


def build_state(target: Target, z: np.ndarray, alpha: float) -> State:
    """Return the state with the labels `z` and the concentration `alpha`.

    The rates are set to the prior median of d until they are first sampled.
    """
    n_points = len(z)
    n_components = target.n_components
    edge_sources = np.repeat(np.arange(n_points), np.diff(target.edge_offsets))
    label_couplings = np.bincount(
        edge_sources * n_components + z[target.edge_neighbors],
        weights=target.couplings,
        minlength=n_points * n_components,
    )
    exposure_totals = [
        np.bincount(z, weights=exposures, minlength=n_components)
        for exposures in target.exposures.T
    ]
    state = State(
        z=z.astype(np.int8),
        rates=np.full((n_components, 2), compute_prior_median(target.d_prior)),
        alpha=np.empty(1),
        sizes=np.bincount(z, minlength=n_components),
        exposure_totals=np.column_stack(exposure_totals),
        label_couplings=label_couplings.astype(float).reshape(n_points, n_components),
        size_log_prior=np.empty(n_points + 1),
        occupancy_log_prior=np.zeros(n_components + 2),
    )
    set_alpha(target, state, alpha)
    return state


def set_alpha(target: Target, state: State, alpha: float) -> None:
    """Set the concentration, and recompute the log prior tables that depend on it."""
    sizes = np.arange(len(state.size_log_prior))
    if target.is_dirichlet_process:
        state.size_log_prior[:] = target.size_log_prior + gammaln(np.maximum(sizes, 1))
        set_process_alpha(state, float(alpha))
    else:
        state.size_log_prior[:] = target.size_log_prior + gammaln(sizes + alpha) - gammaln(alpha)
        state.alpha[0] = alpha


@compile_subroutine
def set_process_alpha(state: State, alpha: float) -> None:
    """Set the concentration of a Dirichlet process, and recompute `occupancy_log_prior`."""
    state.alpha[0] = alpha
    n_components = len(state.sizes)
    for occupied_count in range(n_components + 1):
        # The clusters take distinct labels uniformly at random.
        log_labelling = math.lgamma(n_components - occupied_count + 1)
        state.occupancy_log_prior[occupied_count] = occupied_count * math.log(alpha) + log_labelling


@compile_subroutine
def count_occupied_components(sizes: np.ndarray) -> int:
    """Return the number of components that have at least one point."""
    occupied_count = 0
    for size in sizes:
        occupied_count += size > 0
    return occupied_count


@compile_subroutine
def relabel_point(target: Target, state: State, point: int, new_label: int) -> None:
    """Set the label of `point` to `new_label`, and update the running totals of `state`."""
    old_label = state.z[point]
    state.z[point] = new_label
    state.sizes[old_label] -= 1
    state.sizes[new_label] += 1
    for rate_index in range(2):
        exposure = target.exposures[point, rate_index]
        remainder = state.exposure_totals[old_label, rate_index] - exposure
        # Rounding error must not make a total negative.
        state.exposure_totals[old_label, rate_index] = max(remainder, 0.0)
        state.exposure_totals[new_label, rate_index] += exposure
    for edge in range(target.edge_offsets[point], target.edge_offsets[point + 1]):
        neighbor = target.edge_neighbors[edge]
        state.label_couplings[neighbor, old_label] -= target.couplings[edge]
        state.label_couplings[neighbor, new_label] += target.couplings[edge]
