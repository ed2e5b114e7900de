"""Metropolis-Hastings moves that relabel many points at once, to split and merge components.

Each move exchanges two labels, a and b, within a set of points, and returns the number of
proposals that it accepted.
"""

import math
from typing import NamedTuple

import numpy as np

from idbayes.mixtures.neighborhood_prior import GROWTH_PRIOR_RATE
from idbayes.mixtures.sampler.compilation import compile_subroutine
from idbayes.mixtures.sampler.parameters import compute_log_importance_weight, propose_d
from idbayes.mixtures.sampler.state import (
    GROWTH,
    RATIO,
    State,
    Target,
    count_occupied_components,
    relabel_point,
)

# `swap_labels_in_blocks` stops once it has visited more than this fraction of the points.
BLOCK_VISIT_FRACTION = 0.1
# The probability that `reallocate_components` proposes to leave one of its components empty.
MERGE_PROPOSAL_PROBABILITY = 0.5


class Blocks(NamedTuple):
    """Fixed sets of points. Block j is ``point_order[bounds[j, 0]:bounds[j, 1]]``."""

    point_order: np.ndarray
    bounds: np.ndarray


@compile_subroutine
def swap_labels_in_blocks(
    target: Target, state: State, blocks: Blocks, rng: np.random.Generator
) -> int:
    """Propose to exchange two labels within random blocks.

    If label b is unused, the exchange splits component a. The reverse exchange is a merge.
    """
    z = state.z
    n_points = len(z)
    point_buffer = np.empty(n_points, np.int64)
    mask_buffer = np.zeros(n_points, np.bool_)
    accepted_count = 0
    visited_count = 0
    while visited_count <= BLOCK_VISIT_FRACTION * n_points:
        block = int(rng.random() * len(blocks.bounds))
        block_points = blocks.point_order[blocks.bounds[block, 0] : blocks.bounds[block, 1]]
        label_a = np.int64(z[block_points[int(rng.random() * len(block_points))]])
        label_b = _sample_other_label(label_a, target.n_components, rng)
        point_count = 0
        for point in block_points:
            if z[point] == label_a or z[point] == label_b:
                point_buffer[point_count] = point
                point_count += 1
        points = point_buffer[:point_count]
        log_ratio = _compute_coupling_change(target, state, points, label_a, label_b, mask_buffer)
        accepted_count += _attempt_swap(target, state, points, label_a, label_b, log_ratio, rng)
        visited_count += len(block_points)
    return accepted_count


@compile_subroutine
def flip_clusters(target: Target, state: State, rng: np.random.Generator) -> int:
    """Run a Swendsen-Wang update, which proposes a new label for each cluster of bonded points.

    An edge between points with the same label is a bond with probability 1 - exp(-coupling).
    """
    z = state.z
    n_points = len(z)
    edge_neighbors = target.edge_neighbors
    queue = np.empty(n_points, np.int64)
    is_visited = np.zeros(n_points, np.bool_)
    accepted_count = 0
    for seed_point in range(n_points):
        if is_visited[seed_point]:
            continue

        # A breadth-first search, which leaves the cluster in queue[:cluster_size].
        label_a = np.int64(z[seed_point])
        queue[0] = seed_point
        is_visited[seed_point] = True
        queue_head = 0
        cluster_size = 1
        while queue_head < cluster_size:
            point = queue[queue_head]
            queue_head += 1
            for edge in range(target.edge_offsets[point], target.edge_offsets[point + 1]):
                neighbor = edge_neighbors[edge]
                if is_visited[neighbor] or z[neighbor] != label_a:
                    continue
                if -math.log(rng.random()) < target.couplings[edge]:
                    queue[cluster_size] = neighbor
                    is_visited[neighbor] = True
                    cluster_size += 1

        if cluster_size > 1:  # The Gibbs sweep updates single points.
            label_b = _sample_other_label(label_a, target.n_components, rng)
            points = queue[:cluster_size]
            # The bond probabilities cancel the couplings in the acceptance ratio.
            accepted_count += _attempt_swap(target, state, points, label_a, label_b, 0.0, rng)
    return accepted_count


@compile_subroutine
def reallocate_components(target: Target, state: State, rng: np.random.Generator) -> int:
    """Propose to divide the points of two components between them at random.

    This splits and merges components in a model that has no neighbor graph.
    """
    z = state.z
    n_points = len(z)
    label_a = int(rng.random() * target.n_components)
    label_b = _sample_other_label(label_a, target.n_components, rng)
    total_size = state.sizes[label_a] + state.sizes[label_b]
    new_size_a = int(rng.random() * (total_size + 1))
    if rng.random() < MERGE_PROPOSAL_PROBABILITY:
        new_size_a = total_size if rng.random() < 0.5 else 0
    log_ratio = _compute_allocation_log_probability(state.sizes[label_a], total_size)
    log_ratio -= _compute_allocation_log_probability(new_size_a, total_size)

    # Selection sampling of `new_size_a` of the points. Those whose label changes are recorded.
    point_buffer = np.empty(total_size, np.int64)
    point_count = 0
    unassigned_count = total_size
    remaining_size_a = new_size_a
    for point in range(n_points):
        if z[point] == label_a or z[point] == label_b:
            is_assigned_to_a = rng.random() * unassigned_count < remaining_size_a
            unassigned_count -= 1
            if is_assigned_to_a:
                remaining_size_a -= 1
            if is_assigned_to_a != (z[point] == label_a):
                point_buffer[point_count] = point
                point_count += 1

    points = point_buffer[:point_count]
    mask_buffer = np.zeros(n_points, np.bool_)
    log_ratio += _compute_coupling_change(target, state, points, label_a, label_b, mask_buffer)
    return int(_attempt_swap(target, state, points, label_a, label_b, log_ratio, rng))


@compile_subroutine
def _compute_allocation_log_probability(size_a: int, total_size: int) -> float:
    """Return the log probability of proposing one given subset of `size_a` points for label a.

    The constant log(`total_size`!) is omitted.
    """
    size_probability = (1 - MERGE_PROPOSAL_PROBABILITY) / (total_size + 1)
    if size_a == 0:
        size_probability += MERGE_PROPOSAL_PROBABILITY / 2
    if size_a == total_size:
        size_probability += MERGE_PROPOSAL_PROBABILITY / 2
    size_b = total_size - size_a
    return math.log(size_probability) + math.lgamma(size_a + 1) + math.lgamma(size_b + 1)


@compile_subroutine
def _sample_other_label(label: int, n_components: int, rng: np.random.Generator) -> int:
    """Return a uniformly random label other than `label`."""
    return (label + 1 + int(rng.random() * (n_components - 1))) % n_components


@compile_subroutine
def _compute_coupling_change(
    target: Target,
    state: State,
    points: np.ndarray,
    label_a: int,
    label_b: int,
    mask_buffer: np.ndarray,
) -> float:
    """Return the change in the total coupling if `points` exchange `label_a` and `label_b`.

    Only the edges that leave the set contribute. `mask_buffer` is a boolean array with an entry
    for each point of the data, which is all False before and after the call.
    """
    z = state.z
    edge_neighbors = target.edge_neighbors
    for point in points:
        mask_buffer[point] = True
    change = 0.0
    for point in points:
        old_label = z[point]
        new_label = label_a + label_b - old_label
        for edge in range(target.edge_offsets[point], target.edge_offsets[point + 1]):
            neighbor = edge_neighbors[edge]
            if not mask_buffer[neighbor]:
                sign = int(z[neighbor] == new_label) - int(z[neighbor] == old_label)
                change += target.couplings[edge] * sign
    for point in points:
        mask_buffer[point] = False
    return change


@compile_subroutine
def _attempt_swap(
    target: Target,
    state: State,
    points: np.ndarray,
    label_a: int,
    label_b: int,
    log_ratio: float,
    rng: np.random.Generator,
) -> bool:
    """Propose that `points` exchange two labels, with a new d for both components.

    The growth exponents are integrated out, so they must be redrawn before the next Gibbs sweep.

    Parameters
    ----------
    points : ndarray
        The indices of points whose labels are all `label_a` or `label_b`.
    log_ratio : float
        The terms of the log acceptance ratio that come from the couplings and from the
        probability of selecting `points`.

    Returns
    -------
    bool
        Whether the proposal was accepted, in which case `state` has been updated.
    """
    z = state.z
    exposures = target.exposures
    label_log_likelihood = target.label_log_likelihood

    # The net transfer from component a to component b.
    moved_count = 0
    moved_ratio_exposure = 0.0
    moved_growth_exposure = 0.0
    for point in points:
        direction = 1 if z[point] == label_a else -1
        moved_count += direction
        moved_ratio_exposure += direction * exposures[point, RATIO]
        moved_growth_exposure += direction * exposures[point, GROWTH]
        if len(label_log_likelihood):
            difference = label_log_likelihood[point, label_b] - label_log_likelihood[point, label_a]
            log_ratio += direction * difference

    old_occupied_count = count_occupied_components(state.sizes)
    new_occupied_count = old_occupied_count
    new_d_a = 0.0
    new_d_b = 0.0
    for label, sign in ((label_a, -1), (label_b, 1)):
        size = state.sizes[label]
        ratio_exposure = state.exposure_totals[label, RATIO]
        growth_exposure = state.exposure_totals[label, GROWTH]
        log_ratio -= _compute_component_log_weight(
            target, state, size, ratio_exposure, growth_exposure, state.rates[label, RATIO]
        )

        new_size = size + sign * moved_count
        new_ratio_exposure = max(ratio_exposure + sign * moved_ratio_exposure, 0.0)
        new_growth_exposure = max(growth_exposure + sign * moved_growth_exposure, 0.0)
        new_event_count = target.event_counts[RATIO] * new_size
        new_d = propose_d(target.d_prior, new_event_count, new_ratio_exposure, rng)
        log_ratio += _compute_component_log_weight(
            target, state, new_size, new_ratio_exposure, new_growth_exposure, new_d
        )
        new_occupied_count += int(new_size > 0) - int(size > 0)
        if label == label_a:
            new_d_a = new_d
        else:
            new_d_b = new_d
    occupancy_log_prior = state.occupancy_log_prior
    log_ratio += occupancy_log_prior[new_occupied_count] - occupancy_log_prior[old_occupied_count]

    is_accepted = math.log(rng.random()) < log_ratio
    if is_accepted:
        for point in points:
            relabel_point(target, state, np.int64(point), label_a + label_b - z[point])
        state.rates[label_a, RATIO] = new_d_a
        state.rates[label_b, RATIO] = new_d_b
    return is_accepted


@compile_subroutine
def _compute_component_log_weight(
    target: Target,
    state: State,
    size: int,
    ratio_exposure: float,
    growth_exposure: float,
    d: float,
) -> float:
    """Return one component's term in the log acceptance ratio, up to a constant.

    It is the sum of the log prior of `size`, the log marginal likelihood of the growth statistics
    and the log importance weight of `d`.
    """
    shape = 1 + target.event_counts[GROWTH] * size
    growth_term = math.lgamma(shape) - shape * math.log(GROWTH_PRIOR_RATE + growth_exposure)
    event_count = target.event_counts[RATIO] * size
    ratio_term = compute_log_importance_weight(target.d_prior, event_count, ratio_exposure, d)
    return state.size_log_prior[size] + growth_term + ratio_term
