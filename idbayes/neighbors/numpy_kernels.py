"""The two inner loops of `ProductSearch` in NumPy, for searches too small to justify loading numba.

Each query has a list of candidates, which is one row of the arrays `bounds` (lower bounds on the
squared distances) and `indices`. Column 0 holds the largest bound of the list. The invariant is
that every point that was tested and is not in the list has a bound at least that large.
"""

import numpy as np

from idbayes.neighbors.table import NeighborTable
from idbayes.validation.resources import make_batches

# If a tile has more than this many new candidates for each entry of the lists, it is reduced by a
# partition first.
MAX_NEW_CANDIDATE_RATIO = 3
DIFFERENCE_BATCH_ENTRIES = 2**15  # A batch of this size stays in the CPU cache.


def update_candidates(
    bounds: np.ndarray,
    indices: np.ndarray,
    tile: np.ndarray,
    point_offset: int,
    is_transposed: bool,
) -> None:
    """Update the candidate lists, in place, with the smaller bounds in `tile`.

    Parameters
    ----------
    bounds, indices : ndarray of shape (n_queries, list_size)
        The candidate lists.
    tile : ndarray of shape (n_queries, n_points)
        The lower bound for each query and each of some consecutive points.
    point_offset : int
        The index of the first of those points.
    is_transposed : bool
        Whether `tile` has the shape (n_points, n_queries) instead.
    """
    if is_transposed:
        tile = tile.T
    list_size = bounds.shape[1]
    is_candidate = tile < bounds[:, :1]
    if np.count_nonzero(is_candidate) > MAX_NEW_CANDIDATE_RATIO * bounds.size:
        cutoffs = np.partition(tile, list_size - 1, axis=1)[:, list_size - 1 : list_size]
        is_candidate &= tile <= cutoffs

    # The new candidates are packed into a table whose shorter rows are padded.
    query_indices, point_indices = np.divmod(np.flatnonzero(is_candidate), tile.shape[1])
    candidate_counts = np.bincount(query_indices, minlength=len(tile))
    is_used = np.arange(candidate_counts.max()) < candidate_counts[:, None]
    new_bounds = np.full(is_used.shape, np.inf, np.float32)
    new_indices = np.full(is_used.shape, -1, np.int32)
    new_bounds[is_used] = tile[query_indices, point_indices]
    new_indices[is_used] = point_indices + point_offset

    combined = NeighborTable(bounds, indices).append_columns(NeighborTable(new_bounds, new_indices))
    # The partition is reversed, which moves the largest bound that is kept to column 0.
    kept_columns = np.argpartition(combined.distances, list_size - 1)[:, list_size - 1 :: -1]
    bounds[:], indices[:] = combined.take_columns(kept_columns)


def compute_squared_distances(
    queries: np.ndarray, points: np.ndarray, query_indices: np.ndarray, point_indices: np.ndarray
) -> np.ndarray:
    """Return the squared distance of each pair of a query and a point, by float64 subtraction."""
    squared_distances = np.empty(len(query_indices))
    for batch in make_batches(len(query_indices), DIFFERENCE_BATCH_ENTRIES / points.shape[1]):
        differences = points.take(point_indices[batch], axis=0).astype(float, copy=False)
        differences -= queries.take(query_indices[batch], axis=0)
        squared_distances[batch] = np.einsum("ij,ij->i", differences, differences)
    return squared_distances
