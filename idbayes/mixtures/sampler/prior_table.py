"""A prior on a positive number, tabulated so that compiled code can evaluate and sample it."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from idbayes.mixtures.sampler.compilation import compile_subroutine

# The range and the resolution of the table.
MIN_TABULATED_VALUE = 1e-8
MAX_TABULATED_VALUE = 1e5
NODE_COUNT = 2**14
# Replaces a log density of -inf, so that differences and interpolation do not give NaN.
MIN_LOG_DENSITY = -1e300


class PriorTable(NamedTuple):
    """The prior of a positive number x, on an evenly spaced grid of log(x).

    Attributes
    ----------
    log_density : ndarray of shape (NODE_COUNT,)
        The log density of log(x) at each node. The density integrates to ``1 - point_mass``.
    cdf : ndarray of shape (NODE_COUNT,)
        The distribution function of the continuous part at each node.
    first_node, node_spacing : float
        Node j is at ``log(x) = first_node + j * node_spacing``.
    upper : float
        The upper bound of x.
    point_mass : float
        The probability that x equals `upper`.
    gamma_shape, gamma_rate : float
        A Gamma approximation of the prior, which is used only for proposals.
    """

    log_density: np.ndarray
    cdf: np.ndarray
    first_node: float
    node_spacing: float
    upper: float
    point_mass: float
    gamma_shape: float
    gamma_rate: float


def tabulate_prior(
    log_density: Callable[[np.ndarray], np.ndarray],
    upper: float | None = None,
    point_mass: float = 0.0,
) -> PriorTable:
    """Tabulate a prior over the range in which its density is positive.

    Parameters
    ----------
    log_density : callable
        The log density of x, up to a constant, as a function of an array of values of x.
    upper : float, optional
        The value at which to truncate the prior. By default, `MAX_TABULATED_VALUE`.
    point_mass : float
        The probability that x equals `upper`.
    """
    upper = MAX_TABULATED_VALUE if upper is None else float(upper)
    search_nodes = np.linspace(math.log(MIN_TABULATED_VALUE), math.log(upper), NODE_COUNT)
    support = search_nodes[np.isfinite(log_density(np.exp(search_nodes)))]
    if len(support) < 2:
        raise ValueError(f"The prior has no mass between {MIN_TABULATED_VALUE:g} and {upper:g}.")
    nodes, spacing = np.linspace(support[0], support[-1], NODE_COUNT, retstep=True)

    # The log Jacobian of the change of variable from x to log(x) is log(x).
    log_values = log_density(np.exp(nodes)) + nodes
    log_values = np.nan_to_num(log_values, nan=MIN_LOG_DENSITY, neginf=MIN_LOG_DENSITY)
    log_values -= log_values.max()
    interval_masses = (np.exp(log_values[1:]) + np.exp(log_values[:-1])) / 2
    log_values += math.log((1 - point_mass) / (interval_masses.sum() * spacing))
    interval_masses /= interval_masses.sum()

    # The logarithm of a Gamma variable has a variance of about 1 / shape.
    midpoints = nodes[1:] - spacing / 2
    log_mean = interval_masses @ midpoints
    log_variance = interval_masses @ (midpoints - log_mean) ** 2 + spacing**2
    gamma_shape = 1 / log_variance
    return PriorTable(
        log_density=log_values,
        cdf=np.append(0, interval_masses.cumsum()),
        first_node=nodes[0],
        node_spacing=spacing,
        upper=upper,
        point_mass=float(point_mass),
        gamma_shape=gamma_shape,
        gamma_rate=gamma_shape / math.exp(log_mean),
    )


# Compiled code needs a table of the same type even for a parameter that it does not sample.
PLACEHOLDER_PRIOR = tabulate_prior(np.zeros_like)


def compute_prior_median(prior: PriorTable) -> float:
    """Return the median of the continuous part of `prior`, to the resolution of its grid."""
    return math.exp(prior.first_node + prior.node_spacing * np.searchsorted(prior.cdf, 0.5))


@compile_subroutine
def evaluate_log_prior(prior: PriorTable, value: float) -> float:
    """Return the log density of log(`value`), or the log of the point mass at `prior.upper`."""
    if prior.point_mass > 0 and value == prior.upper:
        return math.log(prior.point_mass)
    position = (math.log(value) - prior.first_node) / prior.node_spacing
    if not 0 <= position < NODE_COUNT - 1:
        return -math.inf
    node = int(position)
    left_value = prior.log_density[node]
    right_value = prior.log_density[node + 1]
    return left_value + (position - node) * (right_value - left_value)


@compile_subroutine
def sample_prior(prior: PriorTable, rng: np.random.Generator) -> float:
    """Return one draw from `prior`, by inverse transform sampling."""
    if rng.random() < prior.point_mass:
        return prior.upper
    quantile = rng.random()
    # A binary search, because np.searchsorted takes a second to compile.
    low = 0
    high = NODE_COUNT - 1
    while high - low > 1:
        middle = (low + high) // 2
        if prior.cdf[middle] <= quantile:
            low = middle
        else:
            high = middle
    return math.exp(prior.first_node + (low + rng.random()) * prior.node_spacing)
