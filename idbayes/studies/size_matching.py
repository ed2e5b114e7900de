"""Size matching: neighbors within a subsample, so that groups of unequal size share a scale.

A single random subsample would add its sampling error to the estimate. So the ratios of one
subsample are raised to the power that makes their mean logarithm equal to the mean over all
subsamples. That one subsample is selected in order of neighbor distance, so the result depends on
neither a seed nor the order of the rows.
"""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache

import numpy as np
from scipy.special import gammaln

from idbayes.neighbors.indexes import TableIndex
from idbayes.neighbors.table import NeighborTable
from idbayes.preprocessing.construction import SearchResult
from idbayes.preprocessing.neighbors import Neighbors
from idbayes.studies.estimand import NeighborOrders
from idbayes.validation.labels import RowMapping

# A group is searched in batches if it exceeds both MAX_UNBATCHED_POINTS points and
# MAX_UNBATCHED_SIZE_RATIO times the matched size. This bounds the width of the neighbor table.
MAX_UNBATCHED_POINTS = 2000
MAX_UNBATCHED_SIZE_RATIO = 4


def search_at_matched_size(
    neighbors: Neighbors, matched_size: int, orders: NeighborOrders
) -> SearchResult:
    """Find each point's nearest neighbors within a subsample of `matched_size` points.

    Parameters
    ----------
    neighbors : Neighbors
        The group's points. If it has centers and is large, they are sampled again from one batch.
    matched_size : int
        The number of points in a subsample.
    orders : tuple of int
        The neighbor orders whose mean log ratio is averaged over all subsamples.

    Returns
    -------
    SearchResult
        A neighbor table with `orders[1]` columns.
    """
    pool_size = neighbors.n_pool
    outer_order = orders[1]
    required_k = compute_required_neighbor_count(pool_size, matched_size, outer_order)
    if matched_size < pool_size and neighbors.max_k < required_k:
        raise ValueError(
            f"A neighbor table cannot be matched to {matched_size} points, because that requires "
            f"{required_k} neighbors and it has {neighbors.max_k}. Pass X itself, or match=False."
        )

    max_batch_size = max(MAX_UNBATCHED_POINTS, MAX_UNBATCHED_SIZE_RATIO * matched_size)
    batch_count = math.ceil(pool_size / max_batch_size)
    batch_size = math.ceil(pool_size / batch_count)
    k = compute_required_neighbor_count(batch_size, matched_size, outer_order)
    rng = np.random.default_rng(0)
    if batch_size < pool_size and neighbors.has_centers:
        batch_indices = np.sort(rng.permutation(pool_size)[:batch_size])
        neighbors = neighbors.subset(batch_indices, k=k)

    can_search_subsets = neighbors.max_k == pool_size - 1
    if batch_size < neighbors.n_pool and can_search_subsets:
        permutation = rng.permutation(_argsort_by_neighbor_distance(neighbors.table(2)))
        table = search_in_batches(
            lambda indices: neighbors.subset(indices, k=k).table(k), permutation, batch_size
        )
    else:
        batch_size = neighbors.n_pool
        k = compute_required_neighbor_count(batch_size, matched_size, outer_order)
        table = neighbors.query(k)
    table = average_over_subsamples(
        [table], pool_size=batch_size, matched_size=matched_size, orders=orders
    )
    return build_search_result(table, neighbors.rows, neighbors.n_pool, neighbors.positions)


def build_search_result(
    table: NeighborTable, rows: RowMapping, pool_size: int, pool_indices: np.ndarray
) -> SearchResult:
    """Wrap a final `table`, whose rows belong to the points `pool_indices` of the pool."""
    return SearchResult(TableIndex(table), table, rows, n_pool=pool_size, centers=pool_indices)


def compute_required_neighbor_count(pool_size: int, matched_size: int, k: int) -> int:
    """Return how many neighbors among `pool_size` points include the `k` nearest in a subsample.

    The subsample has `matched_size` points. The count is sufficient with a probability of 99.5%.
    """
    if matched_size >= pool_size:
        return k
    padded_k = k + 2.5 * k**0.5 + 2
    return min(int(padded_k * pool_size / matched_size), pool_size - 1)


def search_in_batches(
    search: Callable[[np.ndarray], NeighborTable], permutation: np.ndarray, batch_size: int
) -> NeighborTable:
    """Split the points into batches of `batch_size`, and search each batch separately.

    Parameters
    ----------
    search : callable
        Takes the sorted point indices of a batch, and returns its neighbor table.
    permutation : ndarray
        The order in which points are assigned. The last batch is padded with the first points.
    batch_size : int

    Returns
    -------
    NeighborTable
        A row for each point. A point that is in two batches keeps the result of the first.
    """
    point_count = len(permutation)
    padding = permutation[: -point_count % batch_size]
    batches = np.sort(np.append(permutation, padding).reshape(-1, batch_size))
    tables = [search(batch) for batch in batches]
    combined = NeighborTable.from_shape(point_count, tables[0].k)
    for batch, table in zip(batches[::-1], tables[::-1], strict=True):
        combined.set_rows(batch, NeighborTable(table.distances, batch[table.indices]))
    return combined


def average_over_subsamples(
    tables: Sequence[NeighborTable], *, pool_size: int, matched_size: int, orders: NeighborOrders
) -> NeighborTable:
    """Convert tables of neighbors among `pool_size` points to one among `matched_size` points.

    The neighbors are those of one subsample of `tables[0]`. Their distances are rescaled so that
    the mean log ratio at `orders` equals its expectation over all subsamples and all `tables`.
    """
    first_table = tables[0]
    if matched_size >= pool_size and len(tables) == 1:
        return first_table

    n1, n2 = orders
    inner_probabilities = compute_rank_probabilities(pool_size, matched_size, n1, first_table.k)
    outer_probabilities = compute_rank_probabilities(pool_size, matched_size, n2, first_table.k)
    rank_weights = outer_probabilities - inner_probabilities
    expected_log_ratio = np.mean(
        [np.log(table.distances).mean(axis=0) @ rank_weights for table in tables]
    )

    subsample = first_table
    if matched_size < pool_size:
        subsample = _subsample_neighbors(first_table, matched_size / pool_size, n2)
    outer_distances = subsample.distances[:, -1:]
    relative_distances = subsample.distances / outer_distances
    observed_log_ratio = -np.log(relative_distances[:, n1 - 1]).mean()
    exponent = expected_log_ratio / observed_log_ratio
    return NeighborTable(outer_distances * relative_distances**exponent, subsample.indices)


@lru_cache(1024)
def compute_rank_probabilities(
    pool_size: int, matched_size: int, order: int, max_rank: int
) -> np.ndarray:
    """Return the distribution of the rank, in the pool, of neighbor `order` in a subsample.

    Entry i is the probability of rank i + 1, and the last entry includes the ranks above
    `max_rank`. The rank minus `order` follows
    ``scipy.stats.nhypergeom(pool_size - 1, pool_size - matched_size, order)``. The closed form is
    used because a study at a scale does not otherwise import `scipy.stats`, which is slow to load.
    """
    ranks = np.arange(1, max_rank + 1)
    log_nearer_choices = _compute_log_binomial(ranks - 1, order - 1)
    log_farther_choices = _compute_log_binomial(pool_size - 1 - ranks, matched_size - 1 - order)
    log_all_choices = _compute_log_binomial(pool_size - 1, matched_size - 1)
    probabilities = np.exp(log_nearer_choices + log_farther_choices - log_all_choices)
    probabilities[-1] += 1 - probabilities.sum()
    return probabilities


def _compute_log_binomial(n: np.ndarray | int, k: int) -> np.ndarray:
    """Return the logarithm of `n` choose `k`, which is -inf where `n` is below `k`."""
    return gammaln(n + 1) - gammaln(k + 1) - gammaln(np.maximum(n - k + 1, 0))


def _argsort_by_neighbor_distance(table: NeighborTable) -> np.ndarray:
    """Return an ordering of the points that does not depend on the order of the rows."""
    return np.argsort(table.distances[:, 0] + table.distances[:, 1], kind="stable")


def _subsample_neighbors(table: NeighborTable, keep_probability: float, k: int) -> NeighborTable:
    """Keep each neighbor of each point with `keep_probability`, until the point has `k`."""
    rank_steps = np.empty((len(table.indices), k), np.intp)
    rng = np.random.default_rng(0)
    point_order = _argsort_by_neighbor_distance(table)
    rank_steps[point_order] = rng.geometric(keep_probability, rank_steps.shape)
    column_indices = rank_steps.cumsum(axis=1) - 1
    max_column_indices = np.arange(table.k - k, table.k)
    return table.take_columns(np.minimum(column_indices, max_column_indices))
