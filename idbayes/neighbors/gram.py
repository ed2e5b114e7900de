"""Euclidean search among a few thousand points, from one Gram matrix of inner products.

For many neighbors, computing their distances by subtraction costs more than the whole matrix. A
distance derived from float64 inner products is accurate to twelve digits, unless it is small
relative to the query's distance from the center. Only those distances are recomputed by
subtraction. The error bound is that of `idbayes.neighbors.product`.
"""

import numpy as np

from idbayes.neighbors.numpy_kernels import compute_squared_distances
from idbayes.neighbors.product import compute_rounding_factor
from idbayes.neighbors.table import NeighborTable
from idbayes.validation.resources import Resources, limit_blas_threads, make_batches, run_tasks

# A squared distance is recomputed unless it exceeds this fraction of the query's squared distance
# from the center.
MIN_ACCURATE_SQUARED_DISTANCE_RATIO = 1e-3
# The approximate costs of one subtraction and of testing one candidate, in multiply-adds of a
# matrix product.
SUBTRACTION_COST = 160
CANDIDATE_TEST_COST = 6
CENTER_SAMPLE_SIZE = 7
FLOAT32_EXACT_INTEGER_LIMIT = 2**24
SELECTION_BATCH_ENTRIES = 2**17
INTEGER_CHECK_BATCH_ENTRIES = 2**16


def is_gram_search_faster(n_queries: int, points: np.ndarray, k: int, resources: Resources) -> bool:
    """Return whether the Gram matrix fits in memory and costs less than a `ProductSearch`."""
    n_points, n_columns = points.shape
    matrix_bytes = 8 * n_queries * n_points
    # For each query: the extra cost of float64 products, less that of the subtractions avoided.
    extra_cost = n_columns * (n_points / SUBTRACTION_COST - k)
    return matrix_bytes <= 2 * resources.batch_bytes and extra_cost < CANDIDATE_TEST_COST * n_points


def search_gram_matrix(
    queries: np.ndarray, points: np.ndarray, k: int, resources: Resources
) -> tuple[NeighborTable, np.ndarray]:
    """Find the `k` nearest of `points` to each of `queries`.

    Returns
    -------
    table : NeighborTable
    is_verified : ndarray of bool
        Whether each query's row is proven to be exact.
    """
    n_points, n_columns = points.shape
    products, query_half_norms, point_half_norms = _compute_products(queries, points, resources)
    # The column in which each query meets itself, or -1.
    self_columns = np.arange(len(queries)) if queries is points else np.full(len(queries), -1)
    index_mask = 2 ** n_points.bit_length() - 1
    rounding_factor = compute_rounding_factor(n_columns, np.float64)
    table = NeighborTable.from_shape(len(queries), k)
    is_verified = np.empty(len(queries), dtype=bool)

    def select_neighbors(batch: slice) -> None:
        half_norms = query_half_norms[batch]
        half_squares = point_half_norms - products[batch]
        half_squares += half_norms[:, None]

        # Positive floats sort as their bit patterns do. Storing each entry's column in its lowest
        # bits lets an in-place partition replace the slower argpartition.
        keys = half_squares.view(np.int64)
        keys &= ~index_mask
        keys |= np.arange(n_points)
        keys.partition(min(k, n_points - 1))
        indices = np.sort(keys[:, :k]) & index_mask

        neighbor_products = np.take_along_axis(products[batch], indices, axis=1)
        squares = 2 * (point_half_norms[indices] - neighbor_products + half_norms[:, None])
        is_inaccurate = squares <= 2 * MIN_ACCURATE_SQUARED_DISTANCE_RATIO * half_norms[:, None]
        rows, columns = np.nonzero(is_inaccurate & (indices != self_columns[batch, None]))
        squares[rows, columns] = compute_squared_distances(
            queries[batch], points, rows, indices[rows, columns]
        )
        neighbors = NeighborTable(np.sqrt(squares), indices)
        is_sorted = (np.diff(squares) >= 0).all()
        table.set_rows(batch, neighbors if is_sorted else neighbors.select_nearest(k))

        if k == n_points:
            is_verified[batch] = True
            return
        # A row is verified if its k-th distance is accurate, or is at most the lower bound of the
        # next nearest point, which the partition left in column k.
        kth_half_squares = squares.max(axis=1) / 2
        is_accurate = kth_half_squares > MIN_ACCURATE_SQUARED_DISTANCE_RATIO * half_norms
        next_bounds = half_squares[:, k] - rounding_factor * (3 * half_norms + 2 * kth_half_squares)
        is_verified[batch] = is_accurate | (kth_half_squares <= next_bounds)

    batches = make_batches(len(queries), SELECTION_BATCH_ENTRIES / n_points)
    run_tasks(resources, select_neighbors, batches)
    return table, is_verified


def _compute_products(
    queries: np.ndarray, points: np.ndarray, resources: Resources
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Center the rows, and return their inner products and half of their squared norms.

    Returns
    -------
    products : ndarray of shape (n_queries, n_points)
    query_half_norms : ndarray of shape (n_queries,)
    point_half_norms : ndarray of shape (n_points,)
    """
    # The center is a median that takes its values from the data, so integers stay integers.
    sorted_sample = np.sort(points[:: len(points) // CENTER_SAMPLE_SIZE + 1], axis=0)
    center = sorted_sample[len(sorted_sample) // 2]
    centered_points, point_half_norms = _center_rows(points, center)
    if queries is points:
        with limit_blas_threads(resources.n_jobs):
            products = centered_points @ centered_points.T
        # With norms from the diagonal, each point's distance from itself is exactly 0.
        half_norms = products.diagonal().astype(float) / 2
        return products, half_norms, half_norms
    centered_queries, query_half_norms = _center_rows(queries, center)
    with limit_blas_threads(resources.n_jobs):
        products = centered_queries @ centered_points.T
    return products, query_half_norms, point_half_norms


def _center_rows(rows: np.ndarray, center: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return ``rows - center``, and half of the squared norm of each of its rows.

    The result is float64, unless the input is float32 and holds integers small enough that their
    products are exact.
    """
    is_float32 = np.result_type(rows, center) == np.float32
    if is_float32 and _has_only_integers(center[None]) and _has_only_integers(rows):
        centered = rows - center
        squared_norms = np.vecdot(centered, centered)
        if squared_norms.max() < FLOAT32_EXACT_INTEGER_LIMIT:
            return centered, squared_norms.astype(float) / 2
    centered = np.subtract(rows, center, dtype=float)
    return centered, np.vecdot(centered, centered) / 2


def _has_only_integers(rows: np.ndarray) -> bool:
    """Return whether every value is an integer. It stops at the first batch with another value."""
    batches = make_batches(len(rows), INTEGER_CHECK_BATCH_ENTRIES / rows.shape[1])
    return all((np.rint(rows[batch]) == rows[batch]).all() for batch in batches)
