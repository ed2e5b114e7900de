"""A fast search for small groups, which come by the hundred, without the checks of `Neighbors`."""

from typing import Any, NamedTuple

import numpy as np

from idbayes.neighbors.indexes import MemoryIndex
from idbayes.neighbors.metrics import Metric
from idbayes.neighbors.table import NeighborTable
from idbayes.preprocessing.autocorrelation import MIN_THINNED_ROWS
from idbayes.preprocessing.construction import SearchResult
from idbayes.preprocessing.near_duplicates import NEAR_DUPLICATE_RATIO
from idbayes.preprocessing.rows import PreprocessedRows
from idbayes.studies.estimand import NeighborOrders
from idbayes.studies.size_matching import (
    average_over_subsamples,
    build_search_result,
    compute_required_neighbor_count,
)
from idbayes.validation.arrays import is_dense_in_memory
from idbayes.validation.labels import RowMapping
from idbayes.validation.resources import Resources

# A group with fewer rows is small: thinning would not leave it enough points.
SMALL_GROUP_ROW_LIMIT = 3 * MIN_THINNED_ROWS
# The most points, in units of sqrt(n), whose nearest neighbor may be an adjacent row. The bias
# grows with their fraction, and the standard error falls as 1 / sqrt(n). In autoregressions, the
# bias stays inside the interval up to this value.
MAX_SEQUENTIAL_NEIGHBORS = 4.5
# A point cloud's diameter is estimated from this many pairs of its first and last rows.
DIAMETER_PAIR_COUNT = 8


class PointCloud(NamedTuple):
    """Points transformed for `metric`, with the members of `Neighbors` that studies use."""

    values: Any  # A dense or sparse matrix.
    rows: RowMapping
    metric: Metric

    @property
    def n_pool(self) -> int:
        return self.values.shape[0]

    @property
    def n_columns(self) -> int:
        return self.values.shape[1]

    @property
    def positions(self) -> np.ndarray:
        return np.arange(self.n_pool)

    def coordinates(self, positions: np.ndarray) -> Any:
        return self.values[positions]


class PointCloudSearch(NamedTuple):
    """The matched neighbors of a point cloud, and whether its rows appear to be a sequence."""

    result: SearchResult
    has_sequential_neighbors: bool


def is_small_group(rows: PreprocessedRows) -> bool:
    """Return whether `rows` are few, dense and in memory, with no time index or closed curve."""
    is_small = is_dense_in_memory(rows.values) and len(rows.values) < SMALL_GROUP_ROW_LIMIT
    return is_small and rows.time_index is None and not rows.is_on_closed_curve.any()


def search_point_cloud(
    cloud: PointCloud, *, matched_size: int, orders: NeighborOrders, resources: Resources
) -> PointCloudSearch | None:
    """Find each point's nearest neighbors within a subsample of `matched_size` points.

    Return None if `cloud` may contain near-duplicates, which require `Neighbors` to merge them.
    """
    k = compute_required_neighbor_count(cloud.n_pool, matched_size, orders[1])
    table = MemoryIndex(cloud.values, cloud.metric, resources).query(k)

    first_rows = cloud.values[:DIAMETER_PAIR_COUNT]
    last_rows = cloud.values[-DIAMETER_PAIR_COUNT:][::-1]
    diameter = cloud.metric.convert_distances(
        cloud.metric.compute_paired_distances(first_rows, last_rows)
    ).max()
    are_points_distinct = table.distances[:, 0].min() > NEAR_DUPLICATE_RATIO * diameter
    if not are_points_distinct:
        return None

    matched_table = average_over_subsamples(
        [table], pool_size=cloud.n_pool, matched_size=matched_size, orders=orders
    )
    return PointCloudSearch(
        result=build_search_result(matched_table, cloud.rows, cloud.n_pool, cloud.positions),
        has_sequential_neighbors=has_sequential_neighbors(table),
    )


def has_sequential_neighbors(table: NeighborTable) -> bool:
    """Return whether so many nearest neighbors are adjacent rows that the estimate is biased."""
    point_count = len(table.indices)
    row_offsets = table.indices[:, 0] - np.arange(point_count)
    adjacent_count = np.count_nonzero(abs(row_offsets) == 1)
    return bool(adjacent_count > MAX_SEQUENTIAL_NEIGHBORS * point_count**0.5)
