"""The neighbor table that every search returns."""

from typing import NamedTuple

import numpy as np

# Distances within this relative tolerance are equal: two searches may sum in different orders.
DISTANCE_RELATIVE_TOLERANCE = 1e-12
# `NeighborTable.select_nearest` partitions before it sorts if a row is over this many times k long.
MIN_PARTITION_WIDTH_RATIO = 4
# The sample from which `NeighborTable.sample_triangles` forms triangles.
MAX_TRIANGLE_POINTS = 500
MAX_TRIANGLE_NEIGHBORS = 8


class NeighborTable(NamedTuple):
    """The neighbors of some query points, in order of increasing distance.

    Attributes
    ----------
    distances : ndarray of shape (n_queries, k)
        The distance to each neighbor. It is infinite in an entry that holds no neighbor.
    indices : ndarray of shape (n_queries, k)
        Each neighbor's index among the searched points.
    """

    distances: np.ndarray
    indices: np.ndarray

    @classmethod
    def from_shape(cls, n_rows: int, k: int) -> NeighborTable:
        """Return a table of shape (`n_rows`, `k`) in which no entry holds a neighbor."""
        return cls(np.full((n_rows, k), np.inf), np.zeros((n_rows, k), dtype=np.intp))

    @property
    def k(self) -> int:
        """The number of neighbors in each row."""
        return self.distances.shape[1]

    @property
    def scaled_log_ratios(self) -> np.ndarray:
        """The values j log(r_(j+1) / r_j), where r_j is the distance to neighbor j.

        For independent points in d dimensions, each is exponential with the mean 1 / d.
        """
        return np.diff(np.log(self.distances)) * np.arange(1, self.k)

    def truncate_columns(self, k: int) -> NeighborTable:
        """Return a view of the first `k` columns."""
        return NeighborTable(self.distances[:, :k], self.indices[:, :k])

    def select_rows(self, rows: np.ndarray | slice) -> NeighborTable:
        """Return the rows that `rows` selects."""
        return NeighborTable(self.distances[rows], self.indices[rows])

    def set_rows(self, rows: np.ndarray | slice, other: NeighborTable) -> None:
        """Overwrite the first columns of `rows` with `other`, in place."""
        self.distances[rows, : other.k] = other.distances
        self.indices[rows, : other.k] = other.indices

    def take_columns(self, columns: np.ndarray) -> NeighborTable:
        """Return from each row i the entries ``columns[i]``, as `np.take_along_axis` does."""
        return NeighborTable(
            np.take_along_axis(self.distances, columns, axis=1),
            np.take_along_axis(self.indices, columns, axis=1),
        )

    def append_columns(self, other: NeighborTable) -> NeighborTable:
        """Return a table with these columns and then those of `other`. It is not sorted."""
        return NeighborTable(
            np.hstack([self.distances, other.distances]), np.hstack([self.indices, other.indices])
        )

    def select_nearest(self, k: int) -> NeighborTable:
        """Return the `k` nearest entries of each row, sorted. The rows may be in any order."""
        table = self
        if self.k > MIN_PARTITION_WIDTH_RATIO * k:
            table = self.take_columns(np.argpartition(self.distances, k - 1, axis=1)[:, :k])
        return table.take_columns(np.argsort(table.distances, axis=1)[:, :k])

    def remove_entries(self, is_removed: np.ndarray) -> NeighborTable:
        """Return a table of equal shape, with the entries `is_removed` emptied and moved last."""
        distances = np.where(is_removed, np.inf, self.distances)
        return NeighborTable(distances, self.indices).select_nearest(self.k)

    def remove_self(self, query_indices: np.ndarray) -> NeighborTable:
        """Return k - 1 columns, without the entry in which each query point found itself.

        `query_indices` holds each query's index among the searched points. A query with
        duplicates may have its entry in any column.
        """
        if np.array_equal(self.indices[:, 0], query_indices):
            return NeighborTable(self.distances[:, 1:], self.indices[:, 1:])
        return self.remove_entries(self.indices == query_indices[:, None]).truncate_columns(
            self.k - 1
        )

    def sample_triangles(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the side lengths AB, AC and BC of a sample of triangles.

        In each triangle, B is a neighbor of the point A, and C is a neighbor of both.
        """
        table = self.truncate_columns(MAX_TRIANGLE_NEIGHBORS)
        step = len(self.indices) // MAX_TRIANGLE_POINTS + 1
        sample = table.select_rows(slice(None, None, step))
        second_order_indices = table.indices[sample.indices]
        is_shared = second_order_indices[:, :, None, :] == sample.indices[:, None, :, None]
        a_rows, ab_columns, ac_columns, bc_columns = np.nonzero(is_shared)
        b_rows = sample.indices[a_rows, ab_columns]
        return (
            sample.distances[a_rows, ab_columns],
            sample.distances[a_rows, ac_columns],
            table.distances[b_rows, bc_columns],
        )
