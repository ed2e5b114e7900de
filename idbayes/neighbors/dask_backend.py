"""The streaming search as a Dask graph: a task for each chunk of rows, then a tree of merges."""

from itertools import batched, pairwise

import dask
import dask.array
import numpy as np
import pandas as pd
from dask.callbacks import Callback
from tqdm.dask import TqdmCallback

from idbayes.neighbors.metrics import Metric
from idbayes.neighbors.stream import (
    HashedNeighbors,
    PointBatch,
    locate_included_rows,
    make_row_batches,
    merge_neighbors,
    search_batches,
    transform_batch,
)
from idbayes.neighbors.table import NeighborTable
from idbayes.validation.resources import (
    PROGRESS_DELAY_SECONDS,
    SEARCH_DESCRIPTION,
    Resources,
    is_interactive,
    limit_blas_threads,
)

RESULTS_PER_MERGE_TASK = 4


def search_dask_array(
    queries: np.ndarray,
    values: dask.array.Array,
    *,
    included_rows: np.ndarray | None,
    k: int,
    metric: Metric,
    resources: Resources,
) -> NeighborTable:
    """Return the `k` nearest distinct rows of `values` to each query, on the current scheduler.

    `queries` have been transformed for `metric`, and `values` have not. `included_rows` is as in
    `StreamedIndex`.
    """
    values = values.rechunk(dict.fromkeys(range(1, values.ndim), -1))  # Chunks of complete rows.
    shared_queries = dask.delayed(queries)  # The graph then holds one copy for all the tasks.
    task_resources = Resources(n_jobs=1, memory=resources.memory)  # The scheduler has the threads.
    chunk_bounds = pairwise(np.cumsum((0, *values.chunks[0])))
    tasks = []
    for chunk, (start, stop) in zip(values.to_delayed().ravel(), chunk_bounds, strict=True):
        selection, point_indices = locate_included_rows(included_rows, start, stop)
        if len(point_indices) == 0:
            continue
        task = dask.delayed(_search_chunk)(
            shared_queries,
            chunk,
            first_row_index=start,
            first_point_index=point_indices.start,
            selection=selection,
            k=k,
            metric=metric,
            resources=task_resources,
        )
        tasks.append(task)
    while len(tasks) > 1:
        groups = batched(tasks, RESULTS_PER_MERGE_TASK, strict=False)
        tasks = [dask.delayed(_merge_results)(*group, k=k) for group in groups]

    progress = Callback()
    if resources.progressbar and is_interactive():
        progress = TqdmCallback(desc=SEARCH_DESCRIPTION, delay=PROGRESS_DELAY_SECONDS, leave=False)
    with limit_blas_threads(1), progress:
        return tasks[0].compute().table


def _search_chunk(
    queries: np.ndarray,
    chunk: np.ndarray,
    *,
    first_row_index: int,
    first_point_index: int,
    selection: np.ndarray | slice,
    k: int,
    metric: Metric,
    resources: Resources,
) -> HashedNeighbors:
    """Search the rows ``chunk[selection]``.

    `first_row_index` is the index of the chunk's first row in the stored array, for error messages.
    `first_point_index` is the index of its first selected row among all the searched points.
    """
    labels = pd.RangeIndex(first_row_index, first_row_index + len(chunk))[selection]
    rows = chunk[selection]
    point_indices = first_point_index + np.arange(len(rows))
    batches = (
        PointBatch(transform_batch(rows[batch], labels[batch], metric), point_indices[batch])
        for batch in make_row_batches(rows, resources)
    )
    return search_batches(queries, batches, k, metric, resources)


def _merge_results(*results: HashedNeighbors, k: int) -> HashedNeighbors:
    merged = results[0]
    for result in results[1:]:
        merged = merge_neighbors(merged, result, k)
    return merged
