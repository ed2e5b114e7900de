"""Neighbor indexes over rows in memory, rows on disk, a distance matrix or a neighbor table."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Protocol

import numpy as np
import pandas as pd
from scipy import sparse

from idbayes.neighbors import stream
from idbayes.neighbors.metrics import Metric, Rows
from idbayes.neighbors.nearest import find_nearest_neighbors, search_distance_matrix
from idbayes.neighbors.row_hashing import find_first_duplicates, hash_rows
from idbayes.neighbors.table import DISTANCE_RELATIVE_TOLERANCE, NeighborTable
from idbayes.validation.resources import Resources, make_batches, track_progress

# Wider rows are first hashed on about PREHASH_COLUMNS columns, which distinguish most of them.
MAX_DIRECTLY_HASHED_COLUMNS = 64
PREHASH_COLUMNS = 32


class NeighborIndex(Protocol):
    """Points numbered from 0 to n - 1, and a search for their neighbors."""

    @property
    def n_points(self) -> int:
        """The number of points."""

    @property
    def max_k(self) -> int:
        """The maximum number of neighbors that `query` can return."""

    def query(self, k: int, rows: np.ndarray | None = None) -> NeighborTable:
        """Return the `k` nearest other points to each of the points `rows`, or to every point."""


class SubsettableIndex(NeighborIndex, Protocol):
    """An index whose queries and neighbors are the same set of points."""

    def select_points(self, rows: np.ndarray) -> SubsettableIndex:
        """Return an index of the points `rows`, which must be sorted, renumbered from 0."""

    def find_first_duplicates(self) -> np.ndarray:
        """Return, for each point, the first point known without a search to equal it exactly."""


@dataclass(frozen=True, eq=False)
class MemoryIndex:
    """An index of rows in memory. `values` have already been transformed for `metric`."""

    values: Rows
    metric: Metric
    resources: Resources

    @property
    def n_points(self) -> int:
        return self.values.shape[0]

    @property
    def max_k(self) -> int:
        return self.n_points - 1

    @property
    def n_columns(self) -> int:
        return self.values.shape[1]

    def read_points(self, rows: np.ndarray) -> Rows:
        """Return the transformed coordinates of the points `rows`."""
        return self.values[rows]

    def query(self, k: int, rows: np.ndarray | None = None) -> NeighborTable:
        queries = self.values if rows is None else self.values[rows]
        table = find_nearest_neighbors(queries, self.values, k + 1, self.metric, self.resources)
        distances, indices = table.remove_self(np.arange(self.n_points) if rows is None else rows)
        return NeighborTable(self.metric.convert_distances(distances), indices)

    def select_points(self, rows: np.ndarray) -> MemoryIndex:
        return replace(self, values=self.values[rows])

    def find_first_duplicates(self) -> np.ndarray:
        if sparse.issparse(self.values) or self.n_columns <= MAX_DIRECTLY_HASHED_COLUMNS:
            return find_first_duplicates(self.values, hash_rows(self.values))
        hashes = hash_rows(self.values[:, :: self.n_columns // PREHASH_COLUMNS])
        is_hash_shared = pd.Index(hashes).duplicated(keep=False)
        hashes[is_hash_shared] = hash_rows(self.values[is_hash_shared])
        return find_first_duplicates(self.values, hashes)


@dataclass(frozen=True, eq=False)
class StreamedIndex:
    """An index of rows that are read, validated and transformed one batch at a time.

    Exact duplicates count as one neighbor.

    Attributes
    ----------
    values : array-like
        The untransformed rows, in memory or on disk. Axes after the first are flattened.
    labels : Index
        The label of each row of `values`.
    metric : Metric
    resources : Resources
    included_rows : ndarray, optional
        The sorted indices of the rows of `values` that are points of the index. By default, all.
    """

    values: Any
    labels: pd.Index
    metric: Metric
    resources: Resources
    included_rows: np.ndarray | None = None

    @property
    def n_points(self) -> int:
        return self.values.shape[0] if self.included_rows is None else len(self.included_rows)

    @property
    def max_k(self) -> int:
        return self.n_points - 1

    @property
    def n_columns(self) -> int:
        return math.prod(self.values.shape[1:])

    def read_points(self, rows: np.ndarray) -> Rows:
        """Return the transformed coordinates of the points `rows`."""
        values = stream.read_rows(self.values, self._get_storage_indices(rows), self.resources)
        return stream.transform_batch(values, self.get_labels(rows), self.metric)

    def get_labels(self, rows: np.ndarray) -> pd.Index:
        """Return the labels of the points `rows`."""
        return self.labels[self._get_storage_indices(rows)]

    def query(self, k: int, rows: np.ndarray | None = None) -> NeighborTable:
        distances, indices = self.query_with_self(
            k, np.arange(self.n_points) if rows is None else rows
        )
        return NeighborTable(distances[:, 1:], indices[:, 1:])

    def query_with_self(self, k: int, rows: np.ndarray) -> NeighborTable:
        """Return the columns of `query`, after one that holds each point's first duplicate.

        A point with no earlier duplicate has itself in that column.
        """
        table = NeighborTable.from_shape(len(rows), k + 1)
        coordinate_bytes = 0 if sparse.issparse(self.values) else 4 * self.n_columns
        bytes_per_query = coordinate_bytes + 16 * k  # A neighbor has a distance and an index.
        for batch in make_batches(len(rows), self.resources.batch_bytes / bytes_per_query):
            distances, indices = self._search_points(self.read_points(rows[batch]), k + 1)
            table.set_rows(batch, NeighborTable(self.metric.convert_distances(distances), indices))
        return table

    def select_points(self, rows: np.ndarray) -> StreamedIndex:
        return replace(self, included_rows=self._get_storage_indices(rows))

    def find_first_duplicates(self) -> np.ndarray:
        hashes = np.concatenate([hash_rows(batch.values) for batch in self._iterate_batches()])
        return find_first_duplicates(_LazyRows(self), hashes)

    def _get_storage_indices(self, rows: np.ndarray) -> np.ndarray:
        """Return the indices in `values` of the points `rows`."""
        return rows if self.included_rows is None else self.included_rows[rows]

    def _search_points(self, queries: Rows, k: int) -> NeighborTable:
        """Return the `k` nearest distinct points to each of `queries`, in one pass."""
        if stream.is_dask_array(self.values):
            from idbayes.neighbors.dask_backend import search_dask_array

            return search_dask_array(
                queries,
                self.values,
                included_rows=self.included_rows,
                k=k,
                metric=self.metric,
                resources=self.resources,
            )
        # The iteration over the batches shows the progress, so the search of each does not.
        batches = self._iterate_batches()
        return stream.search_batches(
            queries, batches, k, self.metric, self.resources.disable_progressbar()
        ).table

    def _iterate_batches(self) -> Iterator[stream.PointBatch]:
        """Yield all the points in order, reading one batch of `values` at a time."""
        batches = stream.make_row_batches(self.values, self.resources)
        for batch in track_progress(self.resources, batches, len(batches)):
            selection, point_indices = stream.locate_included_rows(
                self.included_rows, batch.start, batch.stop
            )
            if len(point_indices) == 0:
                continue
            values = self.values[batch][selection]
            labels = self.labels[batch][selection]
            yield stream.PointBatch(
                values=stream.transform_batch(values, labels, self.metric),
                point_indices=np.arange(point_indices.start, point_indices.stop),
            )


@dataclass(frozen=True)
class _LazyRows:
    """The transformed rows of `index`, which are read only when they are subscripted."""

    index: StreamedIndex

    def __getitem__(self, rows: np.ndarray) -> Rows:
        return self.index.read_points(rows)


@dataclass(frozen=True, eq=False)
class MatrixIndex:
    """An index of points given by a square `matrix` of distances."""

    matrix: np.ndarray
    resources: Resources

    @property
    def n_points(self) -> int:
        return len(self.matrix)

    @property
    def max_k(self) -> int:
        return self.n_points - 1

    def query(self, k: int, rows: np.ndarray | None = None) -> NeighborTable:
        query_indices = np.arange(self.n_points) if rows is None else rows
        table = search_distance_matrix(
            lambda batch: self.matrix[query_indices[batch]].clip(0),
            shape=(len(query_indices), self.n_points),
            k=k + 1,
            resources=self.resources,
        )
        return table.remove_self(query_indices)

    def select_points(self, rows: np.ndarray) -> MatrixIndex:
        return replace(self, matrix=self.matrix[np.ix_(rows, rows)])

    def find_first_duplicates(self) -> np.ndarray:
        first_indices = np.arange(self.n_points)
        for point, distances in enumerate(self.matrix):
            earlier_duplicates = np.flatnonzero(distances[:point] <= 0)
            if len(earlier_duplicates):
                first_indices[point] = earlier_duplicates[0]
        return first_indices


@dataclass(frozen=True, eq=False)
class TableIndex:
    """An index of points given by a precomputed neighbor `table`, which limits `max_k`."""

    table: NeighborTable

    @property
    def n_points(self) -> int:
        return len(self.table.distances)

    @cached_property
    def max_k(self) -> int:
        return int(np.isfinite(self.table.distances).sum(axis=1).min())

    def query(self, k: int, rows: np.ndarray | None = None) -> NeighborTable:
        return self.table.truncate_columns(k).select_rows(slice(None) if rows is None else rows)

    def select_points(self, rows: np.ndarray) -> TableIndex:
        new_indices = np.full(self.n_points, -1)
        new_indices[rows] = np.arange(len(rows))
        table = NeighborTable(self.table.distances[rows], new_indices[self.table.indices[rows]])
        return TableIndex(table.remove_entries(table.indices < 0))

    def find_first_duplicates(self) -> np.ndarray:
        return np.arange(self.n_points)


def find_nearest_rows(
    rows: np.ndarray, k: int, resources: Resources | None = None
) -> NeighborTable:
    """Return the `k` nearest other rows to each of `rows`, by Euclidean distance.

    By default, `resources` are all those available, with no progress bar.
    """
    if resources is None:
        resources = Resources.from_options(progressbar=False)
    return MemoryIndex(rows, Metric("euclidean", p=2.0), resources).query(k)


def query_with_sorted_ties(
    index: NeighborIndex, k: int, rows: np.ndarray | None = None
) -> NeighborTable:
    """Return ``index.query(k, rows)``, with equidistant neighbors ordered by their indices.

    Otherwise their order would depend on `k` and on the scheduling of threads.
    """
    table, unresolved_rows = _sort_ties(index.query(min(k + 1, index.max_k), rows), k)
    # A tie for the k-th neighbor may extend beyond the table, so those rows are searched again for
    # more neighbors. Ties that extend beyond the second retry occur only on lattices.
    for retry_k in (k + 16, 4 * k + 256):
        if len(unresolved_rows) == 0:
            break
        query_indices = unresolved_rows if rows is None else rows[unresolved_rows]
        wider_table = index.query(min(retry_k, index.max_k), query_indices)
        retry_table, still_unresolved = _sort_ties(wider_table, k)
        table.set_rows(unresolved_rows, retry_table)
        unresolved_rows = unresolved_rows[still_unresolved]
    return table


def _sort_ties(table: NeighborTable, k: int) -> tuple[NeighborTable, np.ndarray]:
    """Order the equidistant neighbors in `table` by their indices.

    Returns
    -------
    sorted_table : NeighborTable
        The first `k` columns.
    unresolved_rows : ndarray
        The rows in which the k-th neighbor is tied with the last column of a wider `table`.
    """
    distances = table.distances
    is_farther = distances[:, 1:] > distances[:, :-1] * (1 + DISTANCE_RELATIVE_TOLERANCE)
    tied_rows = np.flatnonzero(~is_farther.all(axis=1))
    distance_ranks = np.cumulative_sum(is_farther[tied_rows], axis=1, include_initial=True)
    column_order = np.lexsort((table.indices[tied_rows], distance_ranks))[:, :k]
    indices = table.indices[:, :k].copy()
    indices[tied_rows] = np.take_along_axis(table.indices[tied_rows], column_order, axis=1)
    sorted_table = NeighborTable(distances[:, :k], indices)
    if table.k <= k:
        return sorted_table, np.empty(0, dtype=np.intp)
    is_tied_with_last = distance_ranks[:, k - 1] == distance_ranks[:, -1]
    return sorted_table, tied_rows[is_tied_with_last & np.isfinite(distances[tied_rows, -1])]
