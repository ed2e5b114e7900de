"""`Neighbors`: one exact neighbor search that every estimator reuses."""

from collections.abc import Sequence
from os import PathLike
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import sparse

from idbayes.diagnostics import Diagnostic, format_notes
from idbayes.exceptions import warn_each
from idbayes.neighbors.indexes import (
    MatrixIndex,
    MemoryIndex,
    StreamedIndex,
    TableIndex,
    query_with_sorted_ties,
)
from idbayes.neighbors.metrics import Metric, MetricName, choose_metric
from idbayes.neighbors.table import NeighborTable
from idbayes.preprocessing import construction, duplicates, serialization
from idbayes.preprocessing.autocorrelation import (
    Dependence,
    compute_time_index,
    thin_dependent_rows,
)
from idbayes.preprocessing.construction import SearchResult
from idbayes.preprocessing.query_sample import CenterIndex
from idbayes.typing import Data, Period, PerRow
from idbayes.validation.arrays import is_sorted
from idbayes.validation.containers import has_row_labels
from idbayes.validation.distances import (
    check_triangle_inequality,
    read_distance_matrix,
    read_neighbor_table,
)
from idbayes.validation.input_table import InputTable
from idbayes.validation.labels import RowMapping
from idbayes.validation.parameters import RandomSeed, check_count, check_orders
from idbayes.validation.reading import read_point_table
from idbayes.validation.resources import Resources, make_batches

type Measure = Literal["distance", "squared", "cosine", "similarity"]

DEFAULT_K = 16
DEFAULT_K_WITH_CENTERS = 64  # Another pass over large data is slow, and a wider table nearly free.
TRIANGLE_SAMPLE_SIZE = 500
TRIANGLE_NEIGHBOR_COUNT = 4
INDEPENDENT = Dependence()


class Neighbors:
    """Each point's exact nearest neighbors. Accepted wherever `X` is.

    Duplicate rows are merged, with one warning, because a distance of zero breaks every ratio.
    Rows that depend on their predecessors, as in a trajectory, are thinned, also with a warning.
    `distances`, `indices`, `ratios` and `counts` still have a row for each input row (or for each
    center). The table grows by itself when a model needs more than `k` neighbors.

    Parameters
    ----------
    X : array-like
        A row for each point: an array, table, AnnData, sparse matrix or image stack. Memory-mapped,
        Zarr, HDF5 and Dask arrays are read in batches. Posterior draws may be a DataTree, a Dataset
        or the result of `az.extract`.
    k : int, optional
        The number of neighbors to find at first: 16, or 64 with `centers`.
    metric : str or callable
        "euclidean", "manhattan", "chebyshev", "minkowski" (with `p`), "angular" (or "cosine"),
        "correlation", "haversine", "seuclidean", "mahalanobis", "canberra", "hamming", "jaccard",
        "jensenshannon", or a function of two rows.
    p : float, optional
        The order of the Minkowski metric.
    period : float, sequence or dict, optional
        The period of every column, of each column (None where there is none), or by column name.
    order, runs : array-like or str, optional
        Each row's time, and its run or chain, or the names of their columns. By default, the rows
        are one run, in their order.
    independent : bool
        Declare the rows independent, so that they are not thinned.
    var_names : str or list of str, optional
        The variables of a posterior to use.
    representation : str, optional
        For an AnnData: "X", or a key of its `layers` or `obsm`.
    centers : int or sequence of int, optional
        Find the neighbors of only this many sampled rows (or these rows), among all the rows.
        The cost is then linear in the number of rows.
    random_seed : int or Generator, optional
        For the sample of centers.
    n_jobs : int, optional
        The number of threads. By default, as many as the machine, its container and
        OMP_NUM_THREADS allow.
    memory : float or str, optional
        A budget in bytes, or such as "2GB". By default, half the machine's or container's.
    progressbar : bool
        Show progress once a search has taken a few seconds.

    Examples
    --------
    >>> import idbayes as idb
    >>> nn = idb.Neighbors(idb.datasets.swiss_roll(500, random_seed=0).X, k=16)
    >>> nn.ratios(8, 16).shape
    (500,)
    """

    dependence: Dependence
    resources: Resources
    _search: SearchResult
    _first_k: int

    def __init__(
        self,
        X: Data,
        *,
        k: int | None = None,
        metric: MetricName = "euclidean",
        p: float | None = None,
        period: Period | None = None,
        order: PerRow | None = None,
        runs: PerRow | None = None,
        independent: bool = False,
        var_names: str | Sequence[str] | None = None,
        representation: str | None = None,
        centers: int | ArrayLike | None = None,
        random_seed: RandomSeed = 0,
        n_jobs: int | None = None,
        memory: float | str | None = None,
        progressbar: bool = True,
    ) -> None:
        resources = Resources.from_options(n_jobs, memory, progressbar)
        default_k = DEFAULT_K if centers is None else DEFAULT_K_WITH_CENTERS
        k = default_k if k is None else check_count("k", k)
        table = read_point_table(
            X, metadata_keys=[order, runs], var_names=var_names, representation=representation
        )
        time_index = _read_time_index(table, order, runs)
        fitted_metric = choose_metric(table, metric, p, period)
        if centers is None:
            index = construction.build_index(table, fitted_metric, k, resources)
            search = duplicates.search_distinct_rows(index, table.labels, k)
        else:
            pool = StreamedIndex(table.values, table.labels, fitted_metric, resources)
            search = duplicates.search_distinct_centers(pool, centers, k, random_seed)
        dependence = INDEPENDENT
        if not (independent or (time_index is None and is_sorted(table.values))):
            search, dependence = thin_dependent_rows(search, time_index)
        self._set_fields(search, resources, dependence)
        warn_each(self.diagnostics)

    @classmethod
    def from_distances(
        cls,
        D: Data,
        *,
        k: int = DEFAULT_K,
        measure: Measure | None = None,
        check_metric: bool = True,
        order: ArrayLike | None = None,
        runs: ArrayLike | None = None,
        independent: bool = False,
    ) -> Self:
        """Start from a square distance matrix, or a condensed one as SciPy's `pdist` returns.

        A sparse matrix is a graph of nearest neighbors. That, and `measure`, are as in `from_knn`.
        `check_metric=False` allows distances that violate the triangle inequality.
        """
        if sparse.issparse(D):
            return cls.from_knn(D, measure=measure, check_metric=check_metric)
        matrix, labels = read_distance_matrix(D, measure)
        index = MatrixIndex(matrix, Resources.from_options())
        if check_metric:
            _check_matrix_triangles(index)
        search = duplicates.search_distinct_rows(index, labels, check_count("k", k))
        table = InputTable(None, labels, has_labels=has_row_labels(D))
        time_index = _read_time_index(table, order, runs)
        dependence = INDEPENDENT
        if not independent:
            search, dependence = thin_dependent_rows(search, time_index)
        warn_each(search.diagnostics)
        return cls.from_search(search, index.resources, dependence)

    @classmethod
    def from_knn(
        cls,
        distances: Data,
        indices: ArrayLike | None = None,
        *,
        measure: Measure | None = None,
        check_metric: bool = True,
    ) -> Self:
        """Start from a neighbor table, with or without each point as its own first neighbor.

        It may be one sparse graph, such as `KNeighborsTransformer`'s or scanpy's
        ``obsp["distances"]``. It cannot grow or be thinned, so its rows must be independent.

        Parameters
        ----------
        distances, indices : array-like
        measure : {"distance", "squared", "cosine", "similarity"}, optional
            What the values are. FAISS's L2 indexes give "squared", and its inner products of unit
            vectors give "similarity". "cosine" is 1 minus the similarity.
        check_metric : bool
            As in `from_distances`.
        """
        radii, neighbor_indices, labels = read_neighbor_table(distances, indices, measure)
        table = NeighborTable(radii, neighbor_indices)
        points = np.arange(len(radii))
        if (neighbor_indices == points[:, None]).any():
            table = table.remove_self(points)
        if check_metric:
            check_triangle_inequality(*table.sample_triangles())
        search = duplicates.search_distinct_rows(TableIndex(table), labels, table.k)
        warn_each(search.diagnostics)
        return cls.from_search(search, Resources.from_options())

    @classmethod
    def from_search(
        cls, search: SearchResult, resources: Resources, dependence: Dependence = INDEPENDENT
    ) -> Self:
        # For the package's own searches. It has no docstring, so the API reference omits it.
        neighbors = cls.__new__(cls)
        neighbors._set_fields(search, resources, dependence)
        return neighbors

    @classmethod
    def load(cls, path: str | PathLike[str]) -> Self:
        """Open a saved table. It holds no coordinates, so it cannot grow."""
        return cls.from_search(serialization.load_search(path), Resources.from_options())

    def save(self, path: str | PathLike[str]) -> None:
        """Write the table and row labels, but not the data, to a netCDF file."""
        self.dependence.check_recurrent()
        serialization.save_search(path, self._search)

    @property
    def k(self) -> int:
        """The number of neighbors in the table."""
        return self._search.table.k

    @property
    def labels(self) -> pd.Index:
        """The label of each row of `distances`."""
        return self.rows.labels

    @property
    def distances(self) -> np.ndarray:
        """Distances to the k nearest other points, nearest first."""
        return self._search.table.distances[self.rows.point_of_row]

    @property
    def indices(self) -> np.ndarray:
        """The row indices in `X` of those neighbors."""
        indices = self._search.table.indices[self.rows.point_of_row]
        return indices if self.has_centers else self.rows.row_of_point[indices]

    @property
    def diagnostics(self) -> tuple[Diagnostic, ...]:
        """Which rows were merged or thinned."""
        return self._search.diagnostics

    @property
    def notes(self) -> tuple[str, ...]:
        """The text of `diagnostics`."""
        return format_notes(self.diagnostics)

    def ratios(self, n1: int = 1, n2: int = 2) -> np.ndarray:
        """Return `mu`, the distance to neighbor `n2` over the distance to neighbor `n1`."""
        check_orders(n1, n2)
        self.dependence.check_recurrent()
        distances = self.table(n2).distances
        return (distances[:, n2 - 1] / distances[:, n1 - 1])[self.rows.point_of_row]

    def counts(self, radius: ArrayLike) -> np.ndarray:
        """Count the other distinct points within `radius`: one number, or one for each row."""
        radii = np.broadcast_to(radius, len(self.labels))[self.rows.row_of_point]
        return self.point_counts(radii)[self.rows.point_of_row]

    # Estimators work on the distinct points, through the members below.

    @property
    def rows(self) -> RowMapping:
        return self._search.rows

    @property
    def n_points(self) -> int:
        """The number of distinct points (or centers) whose neighbors are known."""
        return self.rows.n_points

    @property
    def first_k(self) -> int:
        """The number of neighbors that the first search found."""
        return self._first_k

    @property
    def n_pool(self) -> int:
        """The number of points among which neighbors are searched."""
        return self._search.n_pool

    @property
    def max_k(self) -> int:
        """The most neighbors that the table can grow to."""
        return self._search.neighbor_index.max_k

    @property
    def has_centers(self) -> bool:
        return self._search.centers is not None

    @property
    def positions(self) -> np.ndarray:
        """The index of each point in the pool."""
        centers = self._search.centers
        return np.arange(self.n_points) if centers is None else centers

    @property
    def metric(self) -> Metric | None:
        """The metric, or None if there are no coordinates."""
        return None if self._pool is None else self._pool.metric

    @property
    def n_columns(self) -> int | None:
        return None if self._pool is None else self._pool.n_columns

    def table(self, k: int) -> NeighborTable:
        """Return each point's `k` nearest neighbors, as indices in the pool. Do not modify it."""
        if k > self.k:
            job = f"A table of {k:,} neighbors for {self.n_points:,} points"
            required_bytes = self.n_points * min(k, self.max_k) * construction.BYTES_PER_NEIGHBOR
            self.resources.check_memory(required_bytes, job, construction.CENTERS_REMEDY)
            self._search = self._search._replace(table=self.query(k))
        return self._search.table.truncate_columns(k)

    def query(self, k: int, points: np.ndarray | None = None) -> NeighborTable:
        """Return the `k` nearest neighbors of some `points`, without growing the table."""
        if k <= self.k:
            return self._search.table.truncate_columns(k).select_rows(
                slice(None) if points is None else points
            )
        index = self._search.neighbor_index
        if k > self.max_k and isinstance(index, TableIndex):
            raise ValueError(
                f"This needs {k} neighbors, but the table holds {self.max_k} and has no "
                "coordinates to find more. Search again with a larger k."
            )
        available_k = self.max_k
        if k <= available_k:
            table = query_with_sorted_ties(index, k, points)
            if not np.isinf(table.distances[:, -1]).any():
                return table
            available_k = TableIndex(table).max_k
        raise ValueError(
            f"This needs {k} neighbors, but there are only {available_k + 1:,} distinct points. "
            f"Use an order of at most {available_k:,}."
        )

    def point_counts(self, radius: ArrayLike) -> np.ndarray:
        """Count, for each point, the other points within `radius`, searching further if needed."""
        radii = np.broadcast_to(np.asarray(radius, dtype=float), self.n_points)[:, None]
        if not (radii >= 0).all():
            raise ValueError(f"radius must be a non-negative number; got {radii.min():g}.")
        counts = (self._search.table.distances <= radii).sum(axis=1)
        k = self.k
        saturated = np.flatnonzero(counts == k)
        while len(saturated) and k < self.n_pool - 1:
            if k >= self.max_k:
                raise ValueError(
                    f"The radius reaches past the table's {k} neighbors for {len(saturated):,} "
                    "points. Use a smaller radius, or search again with a larger k."
                )
            k = min(4 * k + 16, self.max_k)
            for batch in make_batches(len(saturated), self.resources.batch_bytes / 16 / k):
                points = saturated[batch]
                distances = self._search.neighbor_index.query(k, points).distances
                counts[points] = (distances <= radii[points]).sum(axis=1)
            saturated = np.flatnonzero(counts == k)
        return counts

    def coordinates(self, positions: np.ndarray) -> Any:
        """Return points of the pool as the metric sees them: as unit vectors for angles, say."""
        if self._pool is None:
            raise ValueError("This needs coordinates, but only distances are known. Pass X itself.")
        return self._pool.read_points(positions)

    def subset(self, positions: np.ndarray, *, k: int = 2) -> Self:
        """Search again among only the points at the increasing `positions` in the pool."""
        search = construction.search_subset(self._search, positions, k)
        return self.from_search(search, self.resources)

    def within(self, subsets: Sequence[np.ndarray] | np.ndarray, *, k: int = 2) -> Self:
        """Search each of the disjoint `subsets` alone, and join the results in one table."""
        searches = [construction.search_subset(self._search, subset, k) for subset in subsets]
        return self.from_search(construction.join_searches(searches), self.resources)

    def without_replicates(self) -> Self:
        """Merge small groups of significantly close points, such as repeated measurements."""
        search = self._search if self.has_centers else duplicates.merge_replicates(self._search)
        if search is self._search:
            return self
        return self.from_search(search, self.resources, self.dependence)

    def __repr__(self) -> str:
        pool_description = f" among {self.n_pool:,} rows" if self.has_centers else ""
        return f"Neighbors({self.n_points:,} points{pool_description}, k={self.k})"

    @property
    def _pool(self) -> MemoryIndex | StreamedIndex | None:
        index = self._search.neighbor_index
        pool = index.pool if isinstance(index, CenterIndex) else index
        return pool if isinstance(pool, MemoryIndex | StreamedIndex) else None

    def _set_fields(
        self, search: SearchResult, resources: Resources, dependence: Dependence
    ) -> None:
        self.dependence = dependence
        self.resources = resources
        self._search = search
        self._first_k = search.table.k


def get_half_period(neighbors: Neighbors) -> float:
    """Return the radius at which a ball overlaps itself: finite if every column is periodic."""
    period = None if neighbors.metric is None else neighbors.metric.period
    return float(period.min() / 2) if period is not None and period.all() else np.inf


def _read_time_index(table: InputTable, order: Any, runs: Any) -> np.ndarray | None:
    order = None if order is None else table.get_row_values(order, "order")
    runs = None if runs is None else table.get_row_values(runs, "runs")
    return compute_time_index(table.labels, order, runs)


def _check_matrix_triangles(index: MatrixIndex) -> None:
    """Check the triangles that a sample of the points form with pairs of their neighbors."""
    sample = np.arange(0, index.n_points, index.n_points // TRIANGLE_SAMPLE_SIZE + 1)
    distances, indices = index.query(TRIANGLE_NEIGHBOR_COUNT, sample)
    first, second = np.triu_indices(TRIANGLE_NEIGHBOR_COUNT, 1)
    between_neighbors = index.matrix[indices[:, first], indices[:, second]]
    check_triangle_inequality(distances[:, first], distances[:, second], between_neighbors)
