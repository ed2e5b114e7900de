"""Compiled versions of the functions in `numpy_kernels`, with the same arguments and invariant.

Here each candidate list is a binary max-heap on the bounds.
"""

import numba
import numpy as np

from idbayes.validation.numba_cache import compile_cached

FLAGS_PER_WORD = 8
# Byte 7 - j of this constant is j, so multiplying it by 256**j moves j to the top byte.
BYTE_INDEX_MULTIPLIER = np.uint64(0x0001020304050607)
TOP_BYTE_SHIFT = np.uint64(56)


@compile_cached(nogil=True)
def update_candidates(
    bounds: np.ndarray,
    indices: np.ndarray,
    tile: np.ndarray,
    point_offset: int,
    is_transposed: bool,
) -> None:
    """Update the candidate lists, in place, with the smaller bounds in `tile`."""
    column_count = tile.shape[1]
    # New candidates are rare. A loop without branches sets a one-byte flag for each, and the flags
    # are then scanned as 64-bit words, most of which are zero.
    flag_words = np.zeros((column_count + FLAGS_PER_WORD - 1) // FLAGS_PER_WORD, dtype=np.uint64)
    flags = flag_words.view(np.uint8)
    max_bounds = bounds[:, 0].copy()
    for i in range(tile.shape[0]):
        row = tile[i]
        if is_transposed:
            for j in range(column_count):
                flags[j] = row[j] < max_bounds[j]
        else:
            max_bound = max_bounds[i]
            for j in range(column_count):
                flags[j] = row[j] < max_bound
        for word_index in range(len(flag_words)):
            word = flag_words[word_index]
            while word:
                j = FLAGS_PER_WORD * word_index + _find_lowest_flag(word)
                word &= word - np.uint64(1)  # Clears that flag.
                query = j if is_transposed else i
                point = i if is_transposed else j
                if row[j] < max_bounds[query]:
                    _replace_heap_root(bounds, indices, query, row[j], point + point_offset)
                    max_bounds[query] = bounds[query, 0]


@numba.njit(inline="always")
def _find_lowest_flag(word: np.uint64) -> np.int64:
    """Return the index of the lowest byte that is 1, in a nonzero `word` of bytes 0 and 1."""
    lowest_bit = word & ~(word - np.uint64(1))
    return np.int64((lowest_bit * BYTE_INDEX_MULTIPLIER) >> TOP_BYTE_SHIFT)


@numba.njit(inline="always")
def _replace_heap_root(
    bounds: np.ndarray, indices: np.ndarray, query: int, bound: float, point: int
) -> None:
    """Replace the root of the heap of `query` with (`bound`, `point`), and sift it down."""
    # With unsigned indices, numba omits its checks for negative ones.
    one = np.uint64(1)
    row = np.uint64(query)
    heap_size = np.uint64(bounds.shape[1])
    node = np.uint64(0)
    while node + node + one < heap_size:
        child = node + node + one
        sibling = min(child + one, heap_size - one)
        child += np.uint64(
            bounds[row, sibling] > bounds[row, child]
        )  # The larger, without a branch.
        if bounds[row, child] <= bound:
            break
        bounds[row, node] = bounds[row, child]
        indices[row, node] = indices[row, child]
        node = child
    bounds[row, node] = bound
    indices[row, node] = point


@compile_cached(nogil=True, fastmath={"reassoc", "contract"})
def compute_squared_distances(
    queries: np.ndarray, points: np.ndarray, query_indices: np.ndarray, point_indices: np.ndarray
) -> np.ndarray:
    """Return the squared distance of each pair of a query and a point, by float64 subtraction."""
    squared_distances = np.empty(len(query_indices))
    for pair in range(len(query_indices)):
        query = queries[query_indices[pair]]
        point = points[point_indices[pair]]
        total = 0.0
        for column in range(len(query)):
            difference = np.float64(query[column]) - np.float64(point[column])
            total += difference * difference
        squared_distances[pair] = total
    return squared_distances
