"""Exact Euclidean search by tiled matrix products, with a proof that no neighbor is missed.

For centered rows x and y with D columns, a matrix product gives |x|^2 + |y|^2 - 2 x.y with an error
below c (|x|^2 + |y|^2). The factor c = 2 (D + 4) eps covers the rounding of the rows, of their
norms and of a sum of D + 2 terms in any order. Multiplying the squared norms by 1 - c therefore
gives a lower bound on every squared distance.

The search keeps, for each query, a list of the candidates with the smallest bounds, and computes
their exact distances. The result is verified if the k-th exact distance does not exceed the bound
of any point outside the list.
"""

import threading
from dataclasses import dataclass
from types import ModuleType
from typing import NamedTuple

import numpy as np

from idbayes.neighbors import numpy_kernels
from idbayes.neighbors.table import NeighborTable
from idbayes.validation.resources import Resources, make_batches, run_tasks

# A search of up to this many pairs finishes in NumPy before the compiled kernels would have loaded.
MAX_NUMPY_KERNEL_PAIRS = 5e7
# From this many columns, the matrix products take most of the time.
MIN_WIDE_COLUMNS = 256

# The queries in a tile. With few columns, a tile should stay in the CPU cache. With many, larger
# products are more efficient.
NARROW_TILE_ROWS = 512
WIDE_TILE_ROWS = 1024
MIN_TILE_ROWS = 64
MIN_TILE_COLUMNS = 1024
TILE_ENTRIES = 2**18
# A task has at most this many tiles, and fewer if the tiles times the columns exceed the second.
MAX_TILES_PER_TASK = 64
MAX_TASK_TILE_COLUMNS = 2048

# A candidate list holds k entries, one more for every 32 of those, and a fixed surplus. The
# float64 search has a larger surplus, because it takes the queries that float32 did not verify.
NEIGHBORS_PER_EXTRA_CANDIDATE = 32
FLOAT32_EXTRA_CANDIDATES = 3
FLOAT64_EXTRA_CANDIDATES = 16

CENTER_SAMPLE_SIZE = 32
# The rows are scaled to below 2**30, so that their squares have a margin at both ends of the
# float32 range.
SCALED_MAGNITUDE_EXPONENT = 30
UNDERFLOW_ERROR_PER_COLUMN = 1e-36
# Multiplying a positive float64 by this ensures that conversion to float32 does not increase it.
FLOAT32_ROUND_DOWN_FACTOR = 1 - 2.0**-22


class TileTask(NamedTuple):
    """The tiles of one batch of queries against some consecutive batches of points."""

    query_batch_index: int
    point_batch_indices: range


def compute_rounding_factor(n_columns: int, dtype: type[np.floating]) -> float:
    """Return the factor c of this module's error bound, for products computed in `dtype`."""
    return 2 * (n_columns + 4) * float(np.finfo(dtype).eps)


@dataclass(frozen=True, eq=False)
class ProductSearch:
    """A search for the neighbors of `queries` among `points`.

    Attributes
    ----------
    queries, points : ndarray
        If they are the same object, each pair of points is computed only once.
    magnitude : float
        An upper bound on the absolute values in `queries` and `points`.
    dtype : {np.float32, np.float64}
        The precision of the matrix products.
    resources : Resources
    """

    queries: np.ndarray
    points: np.ndarray
    magnitude: float
    dtype: type[np.floating]
    resources: Resources

    def find_neighbors(self, k: int, max_distances: np.ndarray) -> tuple[NeighborTable, np.ndarray]:
        """Find each query's `k` nearest points, omitting any beyond its entry of `max_distances`.

        Returns
        -------
        table : NeighborTable
        is_verified : ndarray of bool
            Whether each query's row is proven to be exact.
        """
        is_float32 = self.dtype is np.float32
        extra_count = FLOAT32_EXTRA_CANDIDATES if is_float32 else FLOAT64_EXTRA_CANDIDATES
        list_size = k + k // NEIGHBORS_PER_EXTRA_CANDIDATE + extra_count
        max_squares = (max_distances * self._scale) ** 2
        initial_bounds = np.nextafter(max_squares.astype(np.float32), np.float32(np.inf))
        bounds = np.repeat(initial_bounds[:, None], list_size, axis=1)
        indices = np.full(bounds.shape, -1, dtype=np.int32)
        self._collect_candidates(bounds, indices)

        table = NeighborTable.from_shape(len(self.queries), k)

        def refine_batch(batch: slice) -> None:
            candidates = NeighborTable(bounds[batch], indices[batch])
            table.set_rows(batch, self._refine_candidates(batch, candidates, k))

        run_tasks(self.resources, refine_batch, self._query_batches)
        kth_squares = np.minimum((table.distances[:, -1] * self._scale) ** 2, max_squares)
        return table, kth_squares <= bounds[:, 0]

    @property
    def _scale(self) -> float:
        """The factor that multiplies the rows. It is a power of two, so it adds no error."""
        _, exponent = np.frexp(self.magnitude)
        return 2.0 ** (SCALED_MAGNITUDE_EXPONENT - int(exponent))

    @property
    def _kernels(self) -> ModuleType:
        """The module that implements `update_candidates` and `compute_squared_distances`."""
        if len(self.queries) * len(self.points) <= MAX_NUMPY_KERNEL_PAIRS:
            return numpy_kernels
        from idbayes.neighbors import numba_kernels

        return numba_kernels

    @property
    def _query_batches(self) -> list[slice]:
        """The queries of each row of tiles."""
        n_columns = self.points.shape[1]
        preferred_rows = NARROW_TILE_ROWS if n_columns < MIN_WIDE_COLUMNS else WIDE_TILE_ROWS
        max_rows = max(MIN_TILE_ROWS, self.resources.batch_bytes // (8 * n_columns))
        return make_batches(len(self.queries), min(preferred_rows, max_rows))

    def _collect_candidates(self, bounds: np.ndarray, indices: np.ndarray) -> None:
        """Update the candidate lists `bounds` and `indices` with the bound of every pair."""
        is_symmetric = self.queries is self.points
        update_candidates = self._kernels.update_candidates
        center = np.median(self.points[:: len(self.points) // CENTER_SAMPLE_SIZE + 1], axis=0)
        augmented_points = self._augment_rows(self.points, center)
        augmented_width = augmented_points.shape[1]
        query_batches = self._query_batches
        if is_symmetric:
            augmented_queries = augmented_points
            point_batches = query_batches
        else:
            augmented_queries = self._augment_rows(self.queries, center)
            tile_columns = max(MIN_TILE_COLUMNS, TILE_ENTRIES / query_batches[0].stop)
            point_batches = make_batches(len(self.points), tile_columns)
        locks = [threading.Lock() for _ in query_batches]

        def update_lists(
            batch_index: int, tile: np.ndarray, point_offset: int, *, is_transposed: bool
        ) -> None:
            batch = query_batches[batch_index]
            with locks[batch_index]:
                update_candidates(bounds[batch], indices[batch], tile, point_offset, is_transposed)

        def process_tiles(task: TileTask) -> None:
            i = task.query_batch_index
            # The product of -2 [x, 1, h(x)] and [y, h(y), 1] is the bound for x and y.
            query_rows = -2 * augmented_queries[query_batches[i]]
            query_rows[:, [-2, -1]] = query_rows[:, [-1, -2]]
            # The tiles share one buffer, because Dask's workers return freed memory to the
            # operating system at once, and new pages are slow.
            buffer = np.empty(len(query_rows) * point_batches[0].stop, self.dtype)
            for j in task.point_batch_indices:
                point_rows = augmented_points[point_batches[j]]
                is_diagonal = is_symmetric and j == i
                if is_diagonal and augmented_width >= MIN_WIDE_COLUMNS:
                    tile = _compute_diagonal_tile(point_rows)
                else:
                    tile = buffer[: len(query_rows) * len(point_rows)].reshape(len(query_rows), -1)
                    np.matmul(query_rows, point_rows.T, out=tile)
                if self.dtype is not np.float32:
                    tile = (tile * FLOAT32_ROUND_DOWN_FACTOR).astype(np.float32)
                update_lists(i, tile, point_batches[j].start, is_transposed=False)
                if is_symmetric and not is_diagonal:
                    update_lists(j, tile, query_batches[i].start, is_transposed=True)

        tasks = _schedule_tiles(
            query_batch_count=len(query_batches),
            point_batch_count=len(point_batches),
            n_columns=augmented_width,
            is_symmetric=is_symmetric,
        )
        run_tasks(self.resources, process_tiles, tasks)

    def _augment_rows(self, rows: np.ndarray, center: np.ndarray) -> np.ndarray:
        """Return [x, h(x), 1] for each centered and scaled row x, where h(x) = -(1 - c) |x|^2 / 2.

        h(x) also includes a margin for underflow.
        """
        n_columns = rows.shape[1]
        norm_factor = 1 - compute_rounding_factor(n_columns, self.dtype)
        underflow_error = UNDERFLOW_ERROR_PER_COLUMN * n_columns
        subtraction_dtype = np.result_type(rows, center, self.dtype)
        augmented = np.empty((len(rows), n_columns + 2), dtype=self.dtype)

        def augment_batch(batch: slice) -> None:
            scaled = augmented[batch, :-2]
            centered = np.subtract(rows[batch], center, dtype=subtraction_dtype)
            np.multiply(centered, self._scale, out=scaled)
            squared_norms = np.einsum("ij,ij->i", scaled, scaled).astype(float)
            augmented[batch, -2] = (underflow_error - norm_factor * squared_norms) / 2
            augmented[batch, -1] = 1

        batches = make_batches(len(rows), TILE_ENTRIES / n_columns)
        run_tasks(self.resources.disable_progressbar(), augment_batch, batches)
        return augmented

    def _refine_candidates(self, batch: slice, candidates: NeighborTable, k: int) -> NeighborTable:
        """Return the `k` nearest of the `candidates` of the queries `batch`, by exact distance."""
        bounds, indices = candidates.select_nearest(candidates.k)
        squared_distances = np.full(bounds.shape, np.inf)
        kth_squares = np.full((len(bounds), 1), np.inf)
        for columns in make_batches(candidates.k, k):
            # After the first k, a candidate matters only if its bound is below the k-th distance.
            is_needed = (indices[:, columns] >= 0) & (bounds[:, columns] < kth_squares)
            query_indices = np.nonzero(is_needed)[0] + batch.start
            point_indices = indices[:, columns][is_needed]
            squared_distances[:, columns][is_needed] = self._kernels.compute_squared_distances(
                self.queries, self.points, query_indices, point_indices
            )
            kth_squares = np.partition(squared_distances, k - 1)[:, k - 1 : k] * self._scale**2
        return NeighborTable(np.sqrt(squared_distances), indices).select_nearest(k)


def _compute_diagonal_tile(augmented: np.ndarray) -> np.ndarray:
    """Return the bounds between all pairs of the `augmented` rows.

    For the product of a matrix with its own transpose, BLAS computes only one triangle.
    """
    rows = augmented[:, :-2]
    norm_terms = augmented[:, -2]
    tile = rows @ rows.T
    tile += norm_terms
    tile += norm_terms[:, None]
    tile *= -2
    return tile


def _schedule_tiles(
    *, query_batch_count: int, point_batch_count: int, n_columns: int, is_symmetric: bool
) -> list[TileTask]:
    """Return tasks that cover every tile, ordered so that threads seldom contend for a lock.

    If `is_symmetric`, only the tiles on and above the diagonal are included.
    """
    tiles_per_task = max(1, min(MAX_TASK_TILE_COLUMNS // n_columns, MAX_TILES_PER_TASK))
    tasks = []
    if is_symmetric:
        # In sorted data the diagonal tiles hold the neighbors, so they tighten the bounds early.
        tasks = [TileTask(i, range(i, i + 1)) for i in range(query_batch_count)]
    for offset in range(0, point_batch_count, tiles_per_task):
        for i in range(query_batch_count):
            start = offset + i + 1 if is_symmetric else offset
            stop = min(start + tiles_per_task, point_batch_count)
            if start < stop:
                tasks.append(TileTask(i, range(start, stop)))
    return tasks
