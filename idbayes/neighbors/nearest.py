"""Select and run the fastest exact search algorithm for points that are in memory."""

from collections.abc import Callable, Iterable
from dataclasses import replace

import numpy as np
from scipy import sparse
from scipy.spatial import cKDTree

from idbayes.linalg.rough_dimension import estimate_rough_dimension
from idbayes.neighbors.gram import is_gram_search_faster, search_gram_matrix
from idbayes.neighbors.metrics import Metric, Rows
from idbayes.neighbors.product import ProductSearch, compute_rounding_factor
from idbayes.neighbors.table import NeighborTable
from idbayes.validation.resources import Resources, make_batches, run_tasks

# Data whose largest absolute value is outside this range is rescaled, so that its squares neither
# underflow nor overflow.
MIN_UNSCALED_MAGNITUDE = 2.0**-60
MAX_UNSCALED_MAGNITUDE = 2.0**60

MAX_TREE_BATCH_QUERIES = 2048
MAX_TREE_BATCH_ENTRIES = 2**18
MAX_BRUTE_FORCE_BATCH_ENTRIES = 2**20

# The cost model of `is_tree_faster`, in microseconds. Only the orders of magnitude matter.
PRODUCT_COST_PER_PAIR = 1e-3
PRODUCT_COST_PER_PAIR_COLUMN = 5e-5
BRUTE_FORCE_COST_PER_PAIR = 5e-3
BRUTE_FORCE_COST_PER_PAIR_COLUMN = 7e-4
TREE_BUILD_COST_PER_POINT = 0.3
TREE_BUILD_COST_PER_ENTRY = 0.015
# A tree query costs TREE_QUERY_COST * k**TREE_QUERY_K_EXPONENT * base**d at intrinsic dimension d.
TREE_QUERY_COST = 0.3
TREE_QUERY_K_EXPONENT = 0.75
MIN_TREE_QUERY_BASE = 1.7

# The intrinsic dimension is estimated on a subsample only if a scan of all pairs would cost more
# than this, and more than this multiple of the estimate's cost, and if a tree could be faster at
# this dimension.
MIN_SCAN_COST_FOR_ESTIMATE = 5e5
MIN_SCAN_TO_ESTIMATE_COST_RATIO = 10
MIN_USEFUL_TREE_DIMENSION = 1.5
SUBSAMPLE_QUERIES = 32
SUBSAMPLE_POINTS = 2048
SUBSAMPLE_NEIGHBORS = 16


def find_nearest_neighbors(
    queries: Rows,
    points: Rows,
    k: int,
    metric: Metric,
    resources: Resources,
    max_distances: np.ndarray | None = None,
) -> NeighborTable:
    """Return the `k` nearest of `points` to each of `queries`, or all the points if fewer.

    Parameters
    ----------
    queries, points : ndarray or sparse array
        Rows that `metric` has transformed. Pass the same object twice to search all pairs, which
        is faster. Each point is then its own neighbor.
    k : int
    metric : Metric
    resources : Resources
    max_distances : ndarray of shape (n_queries,), optional
        Neighbors beyond a query's maximum distance may be omitted.

    Returns
    -------
    NeighborTable
        Its distances are those between the transformed rows.
    """
    k = min(k, points.shape[0])
    if sparse.issparse(points):
        return _search_sparse(queries, points, k, metric, resources)
    if metric.p is None:
        return _search_brute_force(queries, points, k, metric, resources)
    if max_distances is None:
        max_distances = np.full(len(queries), np.inf)

    arrays = [points] if queries is points else [points, queries]
    magnitude = max(max(float(array.max()), -float(array.min())) for array in arrays)
    if magnitude != 0 and not MIN_UNSCALED_MAGNITUDE < magnitude < MAX_UNSCALED_MAGNITUDE:
        # Scaling by a power of two is exact.
        exponent = int(np.frexp(magnitude)[1])
        scaled_points = np.ldexp(points, -exponent, dtype=float)
        scaled_queries = scaled_points
        if queries is not points:
            scaled_queries = np.ldexp(queries, -exponent, dtype=float)
        if metric.period is not None:
            metric = replace(metric, period=np.ldexp(metric.period, -exponent))
        table = find_nearest_neighbors(
            scaled_queries, scaled_points, k, metric, resources, np.ldexp(max_distances, -exponent)
        )
        return NeighborTable(np.ldexp(table.distances, exponent), table.indices)

    if is_tree_faster(queries, points, k, metric):
        return _search_tree(queries, points, k, metric, resources)
    if metric.is_euclidean:
        return _search_matrix_products(
            queries, points, k, metric, resources, max_distances=max_distances, magnitude=magnitude
        )
    return _search_brute_force(queries, points, k, metric, resources)


def find_nearest_indices(query_batches: Iterable[Rows], points: Rows, metric: Metric) -> np.ndarray:
    """Return the index of the nearest of `points` to each row of `query_batches`."""
    resources = Resources.from_options(progressbar=False)
    indices = [
        find_nearest_neighbors(queries, points, 1, metric, resources).indices[:, 0]
        for queries in query_batches
    ]
    return np.concatenate(indices)


def is_tree_faster(queries: np.ndarray, points: np.ndarray, k: int, metric: Metric) -> bool:
    """Return whether a k-d tree is expected to be faster than a scan of all pairs.

    A periodic metric always uses the tree, and a metric that is not a norm never does.
    """
    if metric.period is not None:
        return True
    if metric.p is None:
        return False
    n_points, n_columns = points.shape
    if metric.is_euclidean:
        pair_cost = PRODUCT_COST_PER_PAIR + PRODUCT_COST_PER_PAIR_COLUMN * n_columns
    else:
        pair_cost = BRUTE_FORCE_COST_PER_PAIR + BRUTE_FORCE_COST_PER_PAIR_COLUMN * n_columns
    if queries is points:
        pair_cost /= 2
    scan_cost = len(queries) * (k + n_points * pair_cost)
    build_cost = n_points * (TREE_BUILD_COST_PER_POINT + TREE_BUILD_COST_PER_ENTRY * n_columns)
    query_budget = (scan_cost - build_cost) / len(queries)
    if query_budget <= 0:
        return False

    # The leaves that a query visits grow exponentially with the intrinsic dimension. The base is
    # larger with more columns, because the tree's axes are then less aligned with the manifold.
    base = max(MIN_TREE_QUERY_BASE, np.sqrt(n_columns) / 2)
    min_query_cost = TREE_QUERY_COST * k**TREE_QUERY_K_EXPONENT
    max_tree_dimension = np.log(query_budget / min_query_cost) / np.log(base)
    if n_columns <= max_tree_dimension:
        return True

    estimate_cost = (
        SUBSAMPLE_QUERIES * SUBSAMPLE_POINTS * BRUTE_FORCE_COST_PER_PAIR_COLUMN * n_columns
    )
    min_scan_cost = max(MIN_SCAN_COST_FOR_ESTIMATE, MIN_SCAN_TO_ESTIMATE_COST_RATIO * estimate_cost)
    if scan_cost <= min_scan_cost or max_tree_dimension <= MIN_USEFUL_TREE_DIMENSION:
        return False
    return _estimate_subsample_dimension(points, metric) <= max_tree_dimension


def search_distance_matrix(
    compute_distances: Callable[[slice], np.ndarray],
    shape: tuple[int, int],
    k: int,
    resources: Resources,
) -> NeighborTable:
    """Return the `k` smallest entries in each row of a distance matrix of the given `shape`.

    `compute_distances` returns a slice of the matrix's rows, so the whole is never in memory.
    """
    n_queries, n_points = shape
    table = NeighborTable.from_shape(n_queries, k)

    def select_neighbors(batch: slice) -> None:
        distances = compute_distances(batch)
        indices = np.broadcast_to(np.arange(n_points), distances.shape)
        table.set_rows(batch, NeighborTable(distances, indices).select_nearest(k))

    # Each entry has an 8-byte distance and an 8-byte index.
    batch_entries = min(MAX_BRUTE_FORCE_BATCH_ENTRIES, resources.batch_bytes / 16)
    run_tasks(resources, select_neighbors, make_batches(n_queries, batch_entries / n_points))
    return table


def _estimate_subsample_dimension(points: np.ndarray, metric: Metric) -> float:
    """Return a rough intrinsic dimension of a subsample of `points`. Duplicates may give NaN."""
    sample = points[np.random.default_rng(0).permutation(len(points))[:SUBSAMPLE_POINTS]]
    outer_order = min(SUBSAMPLE_NEIGHBORS, len(sample) - 1)
    inner_order = (outer_order + 1) // 2
    # Column 0 of the table is each query itself.
    table = _search_brute_force(
        sample[:SUBSAMPLE_QUERIES], sample, outer_order + 1, metric, Resources()
    )
    with np.errstate(divide="ignore", invalid="ignore"):
        ratios = table.distances[:, outer_order] / table.distances[:, inner_order]
        return float(estimate_rough_dimension(np.median(ratios), inner_order, outer_order))


def _search_tree(
    queries: np.ndarray, points: np.ndarray, k: int, metric: Metric, resources: Resources
) -> NeighborTable:
    """Search with a k-d tree. The arguments are as in `find_nearest_neighbors`."""
    tree = cKDTree(points, balanced_tree=False, boxsize=metric.period)
    # In the tree's order, consecutive queries visit the same nodes, which stay in the CPU cache.
    query_order = tree.indices if queries is points else np.arange(len(queries))
    table = NeighborTable.from_shape(len(queries), k)

    def query_batch(batch: slice) -> None:
        rows = query_order[batch]
        distances, indices = tree.query(queries[rows], range(1, k + 1), p=metric.p)
        table.set_rows(rows, NeighborTable(distances, indices))

    batch_size = min(MAX_TREE_BATCH_QUERIES, MAX_TREE_BATCH_ENTRIES / k)
    run_tasks(resources, query_batch, make_batches(len(queries), batch_size))
    return table


def _search_matrix_products(
    queries: np.ndarray,
    points: np.ndarray,
    k: int,
    metric: Metric,
    resources: Resources,
    *,
    max_distances: np.ndarray,
    magnitude: float,
) -> NeighborTable:
    """Run up to three Euclidean searches, each for the queries that the last did not verify.

    The first uses the Gram matrix or float32 products, the second float64 products, and the third
    brute force. `magnitude` is as in `ProductSearch`.
    """
    n_queries = len(queries)
    table = NeighborTable.from_shape(n_queries, k)
    pending_rows = np.arange(n_queries)
    for dtype in (np.float32, np.float64):
        if 2 * len(pending_rows) > n_queries:
            # Searching for all the queries is cheaper than for most, because it uses symmetry.
            pending_rows = np.arange(n_queries)
            pending_queries = queries
        else:
            pending_queries = queries[pending_rows]
        if dtype is np.float32 and is_gram_search_faster(len(pending_rows), points, k, resources):
            result, is_verified = search_gram_matrix(pending_queries, points, k, resources)
        else:
            search = ProductSearch(
                queries=pending_queries,
                points=points,
                magnitude=magnitude,
                dtype=dtype,
                resources=resources,
            )
            result, is_verified = search.find_neighbors(k, max_distances[pending_rows])
        table.set_rows(pending_rows, result)
        pending_rows = pending_rows[~is_verified]
        if len(pending_rows) == 0:
            return table
    result = _search_brute_force(queries[pending_rows], points, k, metric, resources)
    table.set_rows(pending_rows, result)
    return table


def _search_brute_force(
    queries: np.ndarray, points: np.ndarray, k: int, metric: Metric, resources: Resources
) -> NeighborTable:
    """Compute every distance. The arguments are as in `find_nearest_neighbors`."""
    points = points.astype(float, copy=False)
    return search_distance_matrix(
        lambda batch: metric.compute_pairwise_distances(queries[batch], points),
        shape=(len(queries), len(points)),
        k=k,
        resources=resources,
    )


def _search_sparse(
    queries: sparse.csr_array,
    points: sparse.csr_array,
    k: int,
    metric: Metric,
    resources: Resources,
) -> NeighborTable:
    """Search sparse rows under the Euclidean or the Manhattan norm, without making them dense."""
    shape = (queries.shape[0], points.shape[0])
    if not metric.is_euclidean:
        from sklearn.metrics.pairwise import manhattan_distances

        return search_distance_matrix(
            lambda batch: manhattan_distances(queries[batch], points), shape, k, resources
        )

    point_squared_norms = (points * points).sum(axis=1)
    transposed_points = points.T.tocsr()
    rounding_factor = compute_rounding_factor(points.shape[1], np.float64)

    def compute_candidate_distances(batch: slice) -> np.ndarray:
        """Return the exact distance of each possible neighbor, and infinity for other points."""
        batch_queries = queries[batch]
        norm_sums = (batch_queries * batch_queries).sum(axis=1)[:, None] + point_squared_norms
        squares = norm_sums - 2 * (batch_queries @ transposed_points).toarray()
        max_errors = rounding_factor * norm_sums
        kth_upper_bounds = np.partition(squares + max_errors, k - 1, axis=1)[:, k - 1 : k]
        rows, columns = np.nonzero(squares - max_errors <= kth_upper_bounds)
        distances = np.full(squares.shape, np.inf)
        distances[rows, columns] = metric.compute_paired_distances(
            batch_queries[rows], points[columns]
        )
        return distances

    return search_distance_matrix(compute_candidate_distances, shape, k, resources)
