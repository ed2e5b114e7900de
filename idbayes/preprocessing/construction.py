"""Construction of a neighbor index, and the search itself, which neither merges nor thins rows."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from idbayes.diagnostics import Diagnostic, Remedy
from idbayes.exceptions import DataError
from idbayes.neighbors.indexes import (
    MatrixIndex,
    MemoryIndex,
    NeighborIndex,
    StreamedIndex,
    TableIndex,
    query_with_sorted_ties,
)
from idbayes.neighbors.metrics import Metric
from idbayes.neighbors.nearest import is_tree_faster
from idbayes.neighbors.table import NeighborTable
from idbayes.preprocessing.query_sample import CenterIndex
from idbayes.validation.arrays import MIN_POINTS, is_on_disk
from idbayes.validation.input_table import InputTable
from idbayes.validation.labels import RowMapping
from idbayes.validation.parameters import RandomSeed, check_count
from idbayes.validation.resources import Resources

BYTES_PER_NEIGHBOR = 48  # A distance and an index, in the table, a shortlist and a working copy.
BYTES_PER_ENTRY = 12  # The copies that a search makes of data in memory.
MAX_PAIR_OPERATIONS = 2e14  # Pairs of rows times columns: an hour or two on a laptop.
MIN_OPERATIONS_PER_PAIR = 32
CENTERS_REMEDY = "Pass centers=5000 to search from a sample of the points"


class SearchResult(NamedTuple):
    """A neighbor table, the index that can extend it, and the map from rows to its points.

    Attributes
    ----------
    neighbor_index : NeighborIndex
    table : NeighborTable
        A row for each point.
    rows : RowMapping
    n_pool : int
        The number of points among which neighbors are searched.
    centers : ndarray or None
        The index of each point in the pool, if the points are only a sample of it.
    diagnostics : tuple of Diagnostic
        Which rows were merged or thinned.
    """

    neighbor_index: NeighborIndex
    table: NeighborTable
    rows: RowMapping
    n_pool: int
    centers: np.ndarray | None = None
    diagnostics: tuple[Diagnostic, ...] = ()

    def with_diagnostic(self, diagnostic: Diagnostic) -> SearchResult:
        return self._replace(diagnostics=(*self.diagnostics, diagnostic))


def build_index(
    table: InputTable, metric: Metric, k: int, resources: Resources
) -> MemoryIndex | StreamedIndex:
    """Index every row of `table`. Raise if finding `k` neighbors of each is not feasible."""
    _check_search_cost(table, metric, k, resources)
    if is_on_disk(table.values):
        return StreamedIndex(table.values, table.labels, metric, resources)
    values = metric.transform_rows(table.values, table.labels)
    if values is table.values and not table.owns_values:
        values = values.copy()  # The table may grow after the caller has changed their array.
    elif not sparse.issparse(values):
        values = np.ascontiguousarray(values)
    return MemoryIndex(values, metric, resources)


def search_index(index: NeighborIndex, rows: RowMapping, k: int) -> SearchResult:
    """Find up to `k` neighbors of every point of `index`. `rows` maps the input rows to those."""
    return SearchResult(
        index, query_with_sorted_ties(index, min(k, index.max_k)), rows, index.n_points
    )


def select_centers(pool_size: int, centers: Any, random_seed: RandomSeed) -> np.ndarray:
    """Return the row indices that `centers` gives: those in it, or a sample of that size."""
    if np.ndim(centers) == 0:
        size = min(check_count("centers", centers, MIN_POINTS), pool_size)
        return np.sort(np.random.default_rng(random_seed).choice(pool_size, size, replace=False))
    indices = np.array(centers)
    if indices.ndim != 1 or indices.dtype.kind not in "iu" or not len(indices):
        raise ValueError("centers must be a number of points, or a list of row positions.")
    if indices.min() < 0 or indices.max() >= pool_size:
        raise ValueError(
            f"centers must be row positions from 0 to {pool_size - 1}; got {indices.min()} to "
            f"{indices.max()}."
        )
    return indices


def search_subset(search: SearchResult, positions: np.ndarray, k: int) -> SearchResult:
    """Search among only the points at `positions` in the pool of `search`."""
    index = search.neighbor_index
    if isinstance(index, CenterIndex):
        centers = np.linspace(0, len(positions) - 1, min(index.n_points, len(positions))).astype(
            np.intp
        )
        index = replace(index, pool=index.pool.select_points(positions), positions=centers)
        rows = RowMapping.from_labels(index.pool.get_labels(centers))
        return SearchResult(index, index.query(min(k, index.max_k)), rows, len(positions), centers)
    if not isinstance(index, MemoryIndex | StreamedIndex | MatrixIndex):
        raise ValueError(
            "Searching a subset of the points needs coordinates or a distance matrix, "
            "not a neighbor table."
        )
    rows = RowMapping.from_labels(search.rows.labels[search.rows.row_of_point[positions]])
    return search_index(index.select_points(positions), rows, k)


def join_searches(searches: Sequence[SearchResult]) -> SearchResult:
    """Return one table for separate `searches`, whose pools are numbered consecutively."""
    pool_size = 0
    indices = []
    centers = []
    for search in searches:
        indices.append(search.table.indices + pool_size)
        if search.centers is not None:
            centers.append(search.centers + pool_size)
        pool_size += search.n_pool
    distances = [search.table.distances for search in searches]
    table = NeighborTable(np.vstack(distances), np.vstack(indices))
    labels = searches[0].rows.labels.append([search.rows.labels for search in searches[1:]])
    return SearchResult(
        neighbor_index=TableIndex(table),
        table=table,
        rows=RowMapping.from_labels(labels),
        n_pool=int(pool_size),
        centers=np.concatenate(centers) if centers else None,
    )


def _check_search_cost(table: InputTable, metric: Metric, k: int, resources: Resources) -> None:
    row_count = table.row_count
    is_sparse = sparse.issparse(table.values)
    is_streamed = is_on_disk(table.values)
    entries_per_row = table.values.nnz / row_count if is_sparse else table.column_count
    bytes_per_row: float = BYTES_PER_NEIGHBOR * min(k + 4, row_count)
    if not is_streamed:
        bytes_per_row += BYTES_PER_ENTRY * entries_per_row
    job = f"Searching {row_count:,} x {table.column_count:,} from every row"
    resources.check_memory(row_count * bytes_per_row, job, CENTERS_REMEDY)

    pair_count = row_count * row_count / 2
    if pair_count * max(entries_per_row, MIN_OPERATIONS_PER_PAIR) <= MAX_PAIR_OPERATIONS:
        return
    if is_streamed or is_sparse or not is_tree_faster(table.values, table.values, k, metric):
        remedy = Remedy(
            python=f"{CENTERS_REMEDY}, or centers={row_count} to proceed.",
            command="Pass a smaller --max-points.",
        )
        message = f"{job} compares {pair_count:.1e} pairs, which would take hours."
        raise DataError(Diagnostic("search_too_long", message, {"pair_count": pair_count}, remedy))
