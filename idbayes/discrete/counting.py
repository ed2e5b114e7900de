"""Compiled loops that count points on lattices and graphs. Importing this module loads numba."""

import numpy as np

from idbayes.validation.numba_cache import compile_cached

# The shell of a distance up to this value is read from a lookup table, and not found by bisection.
MAX_LOOKUP_DISTANCE = 2**16


@compile_cached(nogil=True)
def compute_site_distances(
    columns: np.ndarray, periods: np.ndarray, is_hamming: bool, center_site: int
) -> np.ndarray:
    """Return the distance from the site with index `center_site` to every site.

    `columns` has shape (n_columns, n_sites), and `periods` is 0 for a column that is not periodic.
    The metric is Manhattan unless `is_hamming`. The casts to int32 keep the loops vectorized.
    """
    distances = np.zeros(columns.shape[1], dtype=np.int32)
    for column_index in range(len(columns)):
        column = columns[column_index]
        period = periods[column_index]
        center_value = column[center_site]
        if is_hamming:
            for site in range(len(column)):
                distances[site] += np.int32(column[site] != center_value)
        else:
            for site in range(len(column)):
                # The values may be unsigned, so the smaller is subtracted from the larger.
                value = column[site]
                offset = np.int32(max(value, center_value) - min(value, center_value))
                distances[site] += min(offset, np.int32(period - offset)) if period else offset
    return distances


@compile_cached(nogil=True)
def count_lattice_balls(
    columns: np.ndarray,
    periods: np.ndarray,
    is_hamming: bool,
    multiplicities: np.ndarray,
    center_sites: np.ndarray,
    radii: np.ndarray,
) -> np.ndarray:
    """Count the other points within each of the ascending `radii` of each of `center_sites`.

    `multiplicities` is the number of points at each site. The first three parameters are those of
    `compute_site_distances`. The result has shape (n_centers, n_radii).
    """
    counts = np.zeros((len(center_sites), len(radii)), dtype=np.int64)
    shell_of_distance = np.zeros(min(radii[-1], MAX_LOOKUP_DISTANCE) + 1, dtype=np.int64)
    for distance in range(len(shell_of_distance)):
        shell_of_distance[distance] = _find_shell_index(radii, distance)
    for row in range(len(center_sites)):
        distances = compute_site_distances(columns, periods, is_hamming, center_sites[row])
        for site in range(len(distances)):
            distance = distances[site]
            if distance > radii[-1]:
                continue
            if distance <= MAX_LOOKUP_DISTANCE:
                shell = shell_of_distance[distance]
            else:
                shell = _find_shell_index(radii, distance)
            counts[row, shell] += multiplicities[site]
        counts[row, 0] -= 1  # Excludes the center itself.
        for shell in range(1, len(radii)):
            counts[row, shell] += counts[row, shell - 1]
    return counts


@compile_cached(nogil=True)
def search_graph_balls(
    indptr: np.ndarray,
    indices: np.ndarray,
    centers: np.ndarray,
    radii: np.ndarray,
    values: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Run a breadth-first search from each center, as far as the last radius.

    Parameters
    ----------
    indptr, indices : ndarray
        The adjacency matrix, in CSR format.
    centers : ndarray of shape (n_centers,)
        The node indices to search from.
    radii : ndarray of shape (n_radii,)
        Numbers of hops, in ascending order.
    values : ndarray of shape (n_centers, n_radii) or (n_centers, 0)
        The values to sum. With no columns, nothing is summed.

    Returns
    -------
    counts : ndarray of shape (n_centers, n_radii)
        The number of nodes in each ball, including its center.
    sums : ndarray with the shape of `values`
        The sum of each radius's column of `values`, over the centers in each ball.
    """
    node_count = len(indptr) - 1
    counts = np.zeros((len(centers), len(radii)), dtype=np.int64)
    sums = np.zeros(values.shape)
    row_of_node = np.full(node_count, -1, dtype=np.int32)
    for row in range(len(centers)):
        row_of_node[centers[row]] = row
    # The row of the last search that visited each node, so that no search has to clear the array.
    last_visitor = np.full(node_count, -1, dtype=np.int32)
    queue = np.empty(node_count, dtype=np.int32)
    for row in range(len(centers)):
        queue[0] = centers[row]
        last_visitor[centers[row]] = row
        head = 0
        tail = 1
        hop_count = 0
        summed_count = 0
        for shell in range(len(radii)):
            while hop_count < radii[shell] and head < tail:
                new_tail = _expand_frontier(indptr, indices, queue, head, tail, last_visitor, row)
                head = tail
                tail = new_tail
                hop_count += 1
            counts[row, shell] = tail
            while values.shape[1] > 0 and summed_count < tail:
                visited_row = row_of_node[queue[summed_count]]
                if visited_row >= 0:
                    for column in range(shell, values.shape[1]):
                        sums[row, column] += values[visited_row, column]
                summed_count += 1
    return counts, sums


@compile_cached(nogil=True)
def _expand_frontier(
    indptr: np.ndarray,
    indices: np.ndarray,
    queue: np.ndarray,
    head: int,
    tail: int,
    last_visitor: np.ndarray,
    row: int,
) -> int:
    """Enqueue the neighbors of queue[head:tail] that search `row` has not visited.

    Returns the new tail.
    """
    for node in queue[head:tail]:
        for edge in range(indptr[node], indptr[node + 1]):
            neighbor = indices[edge]
            if last_visitor[neighbor] != row:
                last_visitor[neighbor] = row
                queue[tail] = neighbor
                tail += 1
    return tail


@compile_cached(nogil=True)
def _find_shell_index(radii: np.ndarray, distance: int) -> int:
    """Return the index of the first radius that is at least `distance`.

    This bisection compiles in a fraction of the time that `np.searchsorted` takes.
    """
    low = 0
    high = len(radii) - 1
    while low < high:
        middle = (low + high) // 2
        if radii[middle] < distance:
            low = middle + 1
        else:
            high = middle
    return low
