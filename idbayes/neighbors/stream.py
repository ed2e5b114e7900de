"""Search an array in one pass over batches of its rows, keeping the nearest neighbors so far."""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from idbayes.neighbors.metrics import Metric, Rows
from idbayes.neighbors.nearest import find_nearest_neighbors
from idbayes.neighbors.row_hashing import find_first_duplicates, hash_rows
from idbayes.neighbors.table import DISTANCE_RELATIVE_TOLERANCE, NeighborTable
from idbayes.validation.arrays import check_finite, is_on_disk, to_float_matrix
from idbayes.validation.resources import Resources, make_batches

# Batches are aligned with the storage's chunks, unless a chunk is over this many batches long.
MAX_CHUNK_TO_BATCH_RATIO = 4


class PointBatch(NamedTuple):
    """Rows that the metric has transformed, and their indices among all the searched points."""

    values: Rows
    point_indices: np.ndarray


class HashedNeighbors(NamedTuple):
    """Neighbors and the hashes of their rows, which identify duplicates in different batches."""

    table: NeighborTable
    hashes: np.ndarray

    def select_rows(self, rows: np.ndarray) -> HashedNeighbors:
        """Return the neighbors of the queries `rows`."""
        return HashedNeighbors(self.table.select_rows(rows), self.hashes[rows])

    def take_columns(self, columns: np.ndarray) -> HashedNeighbors:
        """Return from each row i the entries ``columns[i]``."""
        hashes = np.take_along_axis(self.hashes, columns, axis=1)
        return HashedNeighbors(self.table.take_columns(columns), hashes)


def make_row_batches(values: Any, resources: Resources) -> list[slice]:
    """Divide the rows of `values`, which may be on disk, into batches within the memory budget."""
    if sparse.issparse(values):
        return [slice(0, values.shape[0])]
    row_bytes = 8 * math.prod(values.shape[1:])
    batch_rows = max(1, resources.batch_bytes // row_bytes)
    chunk_shape = getattr(values, "chunks", None)
    chunk_rows = chunk_shape[0] if chunk_shape else 1
    # A Dask array gives a tuple of the lengths of all its chunks, and is not aligned.
    if isinstance(chunk_rows, int) and chunk_rows <= MAX_CHUNK_TO_BATCH_RATIO * batch_rows:
        batch_rows = max(1, batch_rows // chunk_rows) * chunk_rows
    return make_batches(values.shape[0], batch_rows)


def transform_batch(rows: Any, labels: pd.Index, metric: Metric) -> Rows:
    """Validate `rows` as read from storage, and transform them for `metric`.

    `labels` identify the rows in error messages.
    """
    if not sparse.issparse(rows):
        rows = to_float_matrix(rows)
        check_finite(rows, labels)
    return metric.transform_rows(rows, labels)


def read_rows(values: Any, rows: np.ndarray, resources: Resources) -> Rows:
    """Return ``values[rows]`` in memory. The indices `rows` may repeat and be in any order.

    An HDF5 or Zarr array is read only by slices, each of which lies within one batch.
    """
    if not is_on_disk(values) or isinstance(values, np.memmap):
        return values[rows]
    unique_rows, inverse_indices = np.unique(rows, return_inverse=True)
    if is_dask_array(values):
        return values[unique_rows].compute()[inverse_indices]
    batch_stops = [batch.stop for batch in make_row_batches(values, resources)]
    parts = []
    for batch_rows in np.split(unique_rows, np.searchsorted(unique_rows, batch_stops)):
        if len(batch_rows):
            start = int(batch_rows[0])
            stop = int(batch_rows[-1]) + 1
            parts.append(values[start:stop][batch_rows - start])
    return np.concatenate(parts)[inverse_indices]


def is_dask_array(values: Any) -> bool:
    """Return whether `values` is a Dask collection, without importing Dask."""
    return hasattr(values, "__dask_graph__")


def locate_included_rows(
    included_rows: np.ndarray | None, start: int, stop: int
) -> tuple[np.ndarray | slice, range]:
    """Find which of the stored rows from `start` up to `stop` are searched.

    `included_rows` holds the sorted indices of the stored rows that are searched. None means all.

    Returns
    -------
    selection : ndarray or slice
        Selects the searched rows from ``values[start:stop]``.
    point_indices : range
        Their indices among all the searched rows.
    """
    if included_rows is None:
        return slice(None), range(start, stop)
    first_point, stop_point = np.searchsorted(included_rows, [start, stop])
    return included_rows[first_point:stop_point] - start, range(first_point, stop_point)


def search_batches(
    queries: Rows, batches: Iterable[PointBatch], k: int, metric: Metric, resources: Resources
) -> HashedNeighbors:
    """Return the `k` nearest distinct points in `batches` to each of `queries`."""
    n_queries = queries.shape[0]
    best = HashedNeighbors(
        table=NeighborTable.from_shape(n_queries, k),
        hashes=np.zeros((n_queries, k), dtype=np.uint64),
    )
    for batch in batches:
        # Only a point nearer than a query's current k-th neighbor can change its result.
        max_distances = best.table.distances[:, -1].copy()
        new = _search_batch(queries, batch, k, metric, resources, max_distances)
        changed_rows = np.flatnonzero(new.table.distances[:, 0] < max_distances)
        merged = merge_neighbors(best.select_rows(changed_rows), new.select_rows(changed_rows), k)
        best.table.set_rows(changed_rows, merged.table)
        best.hashes[changed_rows] = merged.hashes
    return best


def merge_neighbors(first: HashedNeighbors, second: HashedNeighbors, k: int) -> HashedNeighbors:
    """Return the `k` nearest distinct neighbors of both. Of duplicates, the first is kept."""
    combined = HashedNeighbors(
        table=first.table.append_columns(second.table),
        hashes=np.hstack([first.hashes, second.hashes]),
    )
    # Sorting by hash and then by index puts each duplicate directly after an earlier one.
    is_empty = np.isinf(combined.table.distances)
    hash_order = np.lexsort((combined.table.indices, combined.hashes, is_empty), axis=1)
    combined = combined.take_columns(hash_order)
    distances = combined.table.distances
    has_equal_distance = np.isclose(
        distances[:, 1:], distances[:, :-1], rtol=DISTANCE_RELATIVE_TOLERANCE, atol=0
    )
    has_equal_hash = combined.hashes[:, 1:] == combined.hashes[:, :-1]
    distances[:, 1:][has_equal_distance & has_equal_hash] = np.inf
    return combined.take_columns(np.argsort(distances, axis=1, kind="stable")[:, :k])


def _search_batch(
    queries: Rows,
    batch: PointBatch,
    k: int,
    metric: Metric,
    resources: Resources,
    max_distances: np.ndarray,
) -> HashedNeighbors:
    """Search the distinct rows of `batch`. The other arguments are `find_nearest_neighbors`'s."""
    points, point_indices = batch
    hashes = hash_rows(points)
    distinct_rows = np.flatnonzero(find_first_duplicates(points, hashes) == np.arange(len(hashes)))
    if len(distinct_rows) < len(hashes):
        points = points[distinct_rows]
        point_indices = point_indices[distinct_rows]
        hashes = hashes[distinct_rows]
    distances, indices = find_nearest_neighbors(
        queries, points, k, metric, resources, max_distances
    )
    return HashedNeighbors(NeighborTable(distances, point_indices[indices]), hashes[indices])
