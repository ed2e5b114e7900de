"""`CenterIndex`: the neighbors of a sample of query points, among all the rows."""

from dataclasses import dataclass

import numpy as np

from idbayes.neighbors.indexes import StreamedIndex
from idbayes.neighbors.table import NeighborTable


@dataclass(frozen=True, eq=False)
class CenterIndex:
    """An index whose queries are numbered among the centers, and their neighbors in the pool.

    The pool is too large to clear of near-duplicates, so they are dropped from each result instead.

    Attributes
    ----------
    pool : StreamedIndex
        All the rows.
    positions : ndarray
        The index of each center in `pool`.
    tolerance : float
        Rows within this distance of each other count once.
    """

    pool: StreamedIndex
    positions: np.ndarray
    tolerance: float = 0.0

    @property
    def n_points(self) -> int:
        return len(self.positions)

    @property
    def max_k(self) -> int:
        return self.pool.max_k

    def query(self, k: int, rows: np.ndarray | None = None) -> NeighborTable:
        """Return the `k` nearest distinct rows to the centers `rows`, or to every center."""
        positions = self.positions if rows is None else self.positions[rows]
        table = NeighborTable.from_shape(len(positions), k)
        incomplete = np.arange(len(positions))
        search_k = k
        while len(incomplete):
            search_k = min(2 * search_k + 8 if self.tolerance else k, self.max_k)
            candidates = self.pool.query(search_k, positions[incomplete])
            table.set_rows(incomplete, self._drop_near_duplicates(candidates).truncate_columns(k))
            is_exhausted = np.isinf(candidates.distances[:, -1]) | (search_k == self.max_k)
            incomplete = incomplete[np.isinf(table.distances[incomplete, -1]) & ~is_exhausted]
        return table

    def _drop_near_duplicates(self, table: NeighborTable) -> NeighborTable:
        if not self.tolerance:
            return table
        is_duplicate = table.distances <= self.tolerance
        # Two neighbors can be duplicates only if they are equally far from the center.
        with np.errstate(invalid="ignore"):
            rows, ranks = np.nonzero(np.diff(table.distances) <= self.tolerance)
        if len(rows):
            pairs = np.concatenate([table.indices[rows, ranks], table.indices[rows, ranks + 1]])
            points = self.pool.read_points(pairs)
            metric = self.pool.metric
            distances = metric.convert_distances(
                metric.compute_paired_distances(points[: len(rows)], points[len(rows) :])
            )
            is_duplicate[rows, ranks + 1] |= distances <= self.tolerance
        return table.remove_entries(is_duplicate)
