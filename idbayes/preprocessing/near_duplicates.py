"""Detection of rows that are equal up to rounding or jitter, and of replicate measurements.

A fixed tolerance would depend on the data's units. Instead, a point's j nearest neighbors are its
duplicates when the next one is a thousand times farther away, and that jump is significant: in d
dimensions a distance ratio t has probability t^(d j). Those p-values are screened at a low false
discovery rate, so that the close pairs in any large sample of a curve are kept.
"""

import math
from typing import NamedTuple

import numpy as np
import scipy  # Its subpackages load on first use.
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from idbayes.neighbors.indexes import NeighborIndex
from idbayes.neighbors.table import NeighborTable
from idbayes.validation.resources import make_batches

NEAR_DUPLICATE_RATIO = 1e-3  # The distance to a duplicate, over that to the next neighbor.
FALSE_DISCOVERY_RATE = 0.003
MIN_JITTER_PAIRS = 10  # This many significant pairs show the size of the jitter.
EXAMINED_NEIGHBORS = 24
MAX_EXAMINED_NEIGHBORS = 280  # A still larger group of close rows is a cluster.
SPACING_SAMPLE_SIZE = 32
MAX_SPACING_RANK = 64
CANDIDATE_BATCH_SIZE = 2**14

REPLICATE_RATIO = 0.3  # Like `NEAR_DUPLICATE_RATIO`, for replicates.
MAX_REPLICATES = 64
MAX_SCATTERED_REPLICATES = 8  # The same, if only some of the rows have replicates.
PROFILE_SAMPLE_SIZE = 250
FINE_PROFILE_SAMPLE_SIZE = 2000  # For the first octaves, which have few neighbors each.
# At a valley of the profile, the dimension is below this fraction of the peak on either side.
VALLEY_FRACTION = 0.55
# The same for a dip in its first octaves. The profile of a fractal fluctuates by less.
DIP_FRACTION = 0.85
DIP_OCTAVES = 5
# The fraction of replicates whose nearest neighbor must be in their own group.
MIN_CLOSED_FRACTION = 0.85


class ClosePairs(NamedTuple):
    """Pairs of a point and a close neighbor, with their distance and the p-value of its jump."""

    points: np.ndarray
    neighbors: np.ndarray
    distances: np.ndarray
    p_values: np.ndarray


def find_near_duplicate_groups(index: NeighborIndex, table: NeighborTable) -> np.ndarray:
    """Return, for each point, the first point of its group of near-duplicates."""
    rank = get_spacing_rank(index.n_points, index.max_k)
    sample = np.arange(0, index.n_points, index.n_points // SPACING_SAMPLE_SIZE + 1)
    spacing = np.median(_get_neighbors(index, table, rank, sample).distances[:, rank - 1])
    return _find_group_representatives(
        index.n_points, find_near_duplicate_pairs(index, table, spacing)
    )


def get_spacing_rank(point_count: int, max_k: int) -> int:
    """Return a neighbor rank whose distance is the spacing, even if every row has duplicates."""
    return min(max(2, point_count // 8), MAX_SPACING_RANK, max_k)


def find_near_duplicate_pairs(
    index: NeighborIndex, table: NeighborTable, spacing: float
) -> ClosePairs:
    """Return the pairs that are significantly closer than the typical `spacing` of the points."""
    max_distance = NEAR_DUPLICATE_RATIO * spacing
    candidates = np.flatnonzero(table.distances[:, 0] <= max_distance)
    if not len(candidates):
        return ClosePairs(candidates, candidates, np.empty(0), np.empty(0))
    parts = []
    for batch in make_batches(len(candidates), CANDIDATE_BATCH_SIZE):
        parts += _examine_candidates(index, table, candidates[batch], max_distance)
    pairs = ClosePairs._make(map(np.concatenate, zip(*parts, strict=True)))
    return _select_significant_pairs(pairs, index.n_points)


def find_replicate_groups(index: NeighborIndex, table: NeighborTable) -> np.ndarray:
    """Like `find_near_duplicate_groups`, for repeated measurements, which are less close.

    The estimated dimension falls where the neighbors pass from a row's own group to the next. That
    makes a valley in its profile if most rows have replicates, and a dip at its start if some do.
    A group with more members than there are groups is a cluster, and is not merged.
    """
    point_count = index.n_points
    all_points = np.arange(point_count)
    max_group_size = min(MAX_REPLICATES, math.isqrt(point_count))
    k = min(max(2 * max_group_size, EXAMINED_NEIGHBORS), index.max_k)
    sample = _get_neighbors(index, table, k, all_points[:: point_count // PROFILE_SAMPLE_SIZE + 1])
    dimensions = _estimate_dimension_by_octave(sample, table)
    peaks_before = np.maximum.accumulate(dimensions)
    peaks_after = np.maximum.accumulate(dimensions[::-1])[::-1]

    has_valley = (dimensions < VALLEY_FRACTION * np.minimum(peaks_before, peaks_after)).any()
    group_sizes = sample.scaled_log_ratios.argmax(axis=1) + 1
    if has_valley and np.median(group_sizes) < max_group_size:
        nearest = _get_neighbors(index, table, k, all_points)
        boundaries = sample.take_columns(np.column_stack([group_sizes - 1, group_sizes])).distances
        representatives = _group_within_radius(nearest, np.median(np.sqrt(boundaries).prod(axis=1)))
        # Even steps along a trajectory make a valley too, but its pieces are not closed groups.
        is_closed = representatives[nearest.indices[:, 0]] == representatives
        if is_closed.mean() > MIN_CLOSED_FRACTION:
            return representatives

    if not (dimensions < DIP_FRACTION * peaks_after)[:DIP_OCTAVES].any():
        return all_points
    nearest = _get_neighbors(index, table, min(EXAMINED_NEIGHBORS, k), all_points)
    max_distances = nearest.distances[:, :MAX_SCATTERED_REPLICATES][:, -1:]
    pairs = _find_close_pairs(nearest, all_points, max_distances, REPLICATE_RATIO)
    return _find_group_representatives(point_count, _select_significant_pairs(pairs, point_count))


def _get_neighbors(
    index: NeighborIndex, table: NeighborTable, k: int, points: np.ndarray
) -> NeighborTable:
    """Return `k` neighbors of `points`: from `table` if it has enough, or else from `index`."""
    if table.k >= k:
        return table.truncate_columns(k).select_rows(points)
    return index.query(k, None if len(points) == index.n_points else points)


def _estimate_dimension_by_octave(sample: NeighborTable, table: NeighborTable) -> np.ndarray:
    """Return an estimate for each octave of neighbor ranks. `table` has every point."""
    point_count = len(table.distances)
    stride = point_count // FINE_PROFILE_SAMPLE_SIZE + 1
    fine_sample = table.truncate_columns(sample.k).select_rows(slice(0, point_count, stride))
    shells = sample.scaled_log_ratios.mean(axis=0)
    shells[: fine_sample.k - 1] = fine_sample.scaled_log_ratios.mean(axis=0)
    octaves = np.log2(np.arange(1, sample.k)).astype(int)
    return np.bincount(octaves) / (np.bincount(octaves, shells) + 1e-12)


def _group_within_radius(table: NeighborTable, radius: float) -> np.ndarray:
    """Assign each point's later neighbors within `radius` to it, so touching groups stay apart."""
    representatives = np.arange(len(table.indices))
    for point, neighbors in enumerate(table.indices):
        if representatives[point] == point:
            is_unassigned = (neighbors > point) & (representatives[neighbors] == neighbors)
            representatives[neighbors[is_unassigned & (table.distances[point] <= radius)]] = point
    return representatives


def _select_significant_pairs(pairs: ClosePairs, point_count: int) -> ClosePairs:
    """Keep the pairs that pass the Benjamini-Hochberg procedure over all `point_count` points."""
    _, first_pairs = np.unique(pairs.points, return_index=True)
    p_values = np.ones(point_count)
    p_values[: len(first_pairs)] = np.nan_to_num(pairs.p_values[first_pairs], nan=1).clip(0, 1)
    is_discovery = np.zeros(point_count, dtype=bool)
    if p_values.min() <= FALSE_DISCOVERY_RATE:  # Otherwise scipy.stats need not be imported.
        is_discovery = scipy.stats.false_discovery_control(p_values) <= FALSE_DISCOVERY_RATE
    max_p_value = p_values[is_discovery].max(initial=0)
    is_significant = (pairs.p_values <= max_p_value) | (pairs.distances == 0)
    if is_significant.sum() >= MIN_JITTER_PAIRS:  # The jitter's size decides the uncertain pairs.
        is_significant |= pairs.distances <= 2 * np.median(pairs.distances[is_significant])
    return ClosePairs._make(column[is_significant] for column in pairs)


def _find_group_representatives(point_count: int, pairs: ClosePairs) -> np.ndarray:
    """Return, for each point, the first point of its connected component under `pairs`."""
    if not len(pairs.points):
        return np.arange(point_count)
    entries = np.ones(len(pairs.points))
    graph = coo_array((entries, (pairs.points, pairs.neighbors)), shape=(point_count, point_count))
    _, components = connected_components(graph, directed=False)
    _, first_points = np.unique(components, return_index=True)
    return first_points[components]


def _examine_candidates(
    index: NeighborIndex, table: NeighborTable, candidates: np.ndarray, max_distance: float
) -> list[ClosePairs]:
    """Find the candidates' close pairs, with more neighbors for those in a large group."""
    parts = []
    for k in EXAMINED_NEIGHBORS, MAX_EXAMINED_NEIGHBORS:
        k = min(k, index.max_k)
        nearest = table.select_rows(candidates) if table.k >= k else index.query(k, candidates)
        parts.append(_find_close_pairs(nearest, candidates, max_distance, NEAR_DUPLICATE_RATIO))
        candidates = candidates[nearest.distances[:, -1] <= max_distance]
        if not len(candidates) or k == index.max_k:
            break
    return parts


def _find_close_pairs(
    table: NeighborTable, points: np.ndarray, max_distance: float | np.ndarray, ratio: float
) -> ClosePairs:
    """Pair `points`, the rows of `table`, with their neighbors inside a jump of `ratio`.

    Other very close neighbors are included with a p-value of 1.
    """
    inner_counts, p_values = _test_distance_jumps(table.distances, max_distance, ratio)
    is_inner = np.arange(table.k) < inner_counts[:, None]
    close_fraction = min(10 * ratio, REPLICATE_RATIO)
    is_close = is_inner | (table.distances <= close_fraction * table.distances[:, -1:])
    return ClosePairs(
        points=points[np.nonzero(is_close)[0]],
        neighbors=table.indices[is_close],
        distances=table.distances[is_close],
        p_values=np.where(is_inner, p_values[:, None], 1)[is_close],
    )


def _test_distance_jumps(
    distances: np.ndarray, max_distance: float | np.ndarray, ratio: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return how many neighbors lie inside each row's outermost jump, and that jump's p-value."""
    k = distances.shape[1]
    rows = np.arange(len(distances))
    next_distances = np.column_stack([distances[:, 1:], distances[:, -1]])
    is_jump = (distances <= max_distance) & (distances <= ratio * next_distances)
    inner_counts = (is_jump * np.arange(1, k + 1)).max(axis=1)
    inner = distances[rows, inner_counts - 1]
    outer = next_distances[rows, inner_counts - 1]
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        # Times d, `jump` is exponential and `remainder` is Gamma, so their ratio is free of d.
        jump = inner_counts * np.log(outer / inner)
        remainder = np.log(distances[:, -1:] / np.maximum(distances, outer[:, None])).sum(axis=1)
        # The second bound holds because d is at least 1.
        p_values = np.fmin((1 + jump / remainder) ** (inner_counts + 1 - k), np.exp(-jump))
    return inner_counts, np.where(inner == 0, 0, p_values)
