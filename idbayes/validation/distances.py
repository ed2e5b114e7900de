"""Reading of precomputed distances: a distance matrix or a table of nearest neighbors."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.spatial.distance import squareform

from idbayes.diagnostics import Diagnostic, Remedy
from idbayes.exceptions import DataError, format_items, warn
from idbayes.validation.arrays import check_finite, check_point_count, to_float_matrix
from idbayes.validation.conversion import convert_to_native

MEASURES = ("distance", "squared", "cosine", "similarity")
# float32 dot products leave errors of nearly this fraction of the mean distance.
ROUNDING_TOLERANCE = 1e-3
# Below this estimated dimension, squared distances violate the triangle inequality.
MAX_DETECTABLE_DIMENSION = 4
TRIANGLE_TOLERANCE = 1.05  # The longest side of a triangle, over the sum of the other two.
MAX_INVALID_TRIANGLE_FRACTION = 0.01


def read_distance_matrix(D: Any, measure: str | None) -> tuple[np.ndarray, pd.Index]:
    """Return a square copy of a full or condensed distance matrix, and its row labels."""
    D = convert_to_native(D)
    # The copy keeps later changes to `D` out of a neighbor table that grows.
    matrix = _convert_to_distances(np.array(D), measure)
    matrix = to_float_matrix(squareform(matrix) if matrix.ndim == 1 else matrix)
    if matrix.shape[0] != matrix.shape[1]:
        remedy = Remedy(
            python="Pass coordinates to Neighbors(X), or a neighbor table to Neighbors.from_knn.",
            command="For coordinates, omit --distances.",
        )
        message = f"A distance matrix is square, but this one has shape {matrix.shape}."
        raise DataError(
            Diagnostic("non_square_distances", message, {"shape": matrix.shape}, remedy)
        )
    check_point_count(len(matrix))
    labels = _get_labels(D, len(matrix))
    check_finite(matrix, labels)
    tolerance = ROUNDING_TOLERANCE * abs(matrix.mean())
    if np.abs(np.diag(matrix)).max() > tolerance or matrix.min() < -tolerance:
        raise ValueError(
            "D looks like a similarity matrix: distances are zero on the diagonal and never "
            'negative. For cosines or correlations, pass measure="similarity".'
        )
    for i, row in enumerate(matrix):
        j = int(np.abs(row[i:] - matrix[i:, i]).argmax()) + i
        if abs(row[j] - matrix[j, i]) > tolerance:
            raise ValueError(
                f"The distance matrix is not symmetric: D[{i}, {j}] is {row[j]:.6g} but "
                f"D[{j}, {i}] is {matrix[j, i]:.6g}. Fill both triangles with the same distances."
            )
    return matrix, labels


def read_neighbor_table(
    distances: Any, indices: Any, measure: str | None
) -> tuple[np.ndarray, np.ndarray, pd.Index]:
    """Return checked copies of a neighbor table's distances and indices, and its row labels.

    `distances` may be a sparse graph, in which case `indices` is None.
    """
    if sparse.issparse(distances) != (indices is None):
        raise ValueError("from_knn takes (distances, indices), or one sparse graph of distances.")
    if indices is None:
        distances, indices = _convert_graph_to_table(
            distances, is_similarity=measure == "similarity"
        )
    indices = np.asarray(indices)
    _check_no_padding(indices)
    radii = _convert_to_distances(np.array(distances, dtype=float), measure)
    if radii.ndim != 2 or radii.shape != indices.shape or radii.shape[1] < 2:
        raise ValueError(
            "distances and indices must both have shape (n, k), with k at least 2; got "
            f"{radii.shape} and {indices.shape}."
        )
    row_count = len(radii)
    check_point_count(row_count)
    labels = _get_labels(distances, row_count)
    check_finite(radii, labels)
    if _has_row_numbers(radii) and (np.diff(radii) < 0).any() and (np.diff(indices) >= 0).all():
        raise ValueError("The arguments look swapped: from_knn takes (distances, indices).")
    if not _has_row_numbers(indices):
        raise ValueError(
            f"indices must be row numbers from 0 to {row_count - 1}, but run from "
            f"{indices.min():.6g} to {indices.max():.6g}. from_knn takes (distances, indices), "
            "searched among all n rows."
        )
    tolerance = ROUNDING_TOLERANCE * abs(radii.mean())
    is_invalid = (np.diff(radii) < -tolerance).any(axis=1) | (radii[:, 0] < -tolerance)
    if is_invalid.any():
        raise ValueError(
            "distances must be non-negative and increase along each row, unlike rows "
            f'{format_items(labels[is_invalid])}. For similarities, pass measure="similarity".'
        )
    has_faiss_dtypes = np.asarray(distances).dtype == np.float32 and indices.itemsize == 8
    if measure is None and has_faiss_dtypes and _is_high_dimensional(radii):
        message = (
            "This table has the dtypes of FAISS, whose distances are squared. At so high a "
            'dimension that cannot be detected, so pass measure="squared" or "distance".'
        )
        warn(Diagnostic("possibly_squared_distances", message))
    return np.sort(radii.clip(0)), indices.astype(np.intp), labels


def check_triangle_inequality(first: np.ndarray, second: np.ndarray, third: np.ndarray) -> None:
    """Raise if too many triangles with these side lengths violate the triangle inequality.

    That reveals squared distances, which would halve the dimension.
    """
    shortest, middle, longest = np.sort(np.broadcast_arrays(first, second, third), axis=0)
    is_invalid = longest > TRIANGLE_TOLERANCE * (shortest + middle)
    if is_invalid.size and is_invalid.mean() > MAX_INVALID_TRIANGLE_FRACTION:
        raise ValueError(
            f"These are not true distances: {is_invalid.mean():.0%} of the triangles among near "
            'neighbors violate the triangle inequality. Pass measure="squared" or "cosine", which '
            'takes the square root, or "similarity" for similarities. To use them as they are, '
            "pass check_metric=False."
        )


def _check_no_padding(indices: np.ndarray) -> None:
    padded_count = (indices == -1).any(axis=1).sum() if indices.ndim == 2 else 0
    if padded_count:
        raise ValueError(
            f"{padded_count:,} rows have the index -1, with which FAISS pads a search that found "
            "too few neighbors. Search again with a higher nprobe, a flat index or a smaller k."
        )


def _is_high_dimensional(radii: np.ndarray) -> bool:
    """Return whether `radii` grow more slowly than they do at `MAX_DETECTABLE_DIMENSION`."""
    neighbor_count = radii.shape[1]
    inner_radius = np.median(radii[:, min(2, neighbor_count - 1)])
    expected_growth = (neighbor_count / 2) ** (1 / MAX_DETECTABLE_DIMENSION)
    return bool(np.median(radii[:, -1]) < expected_growth * inner_radius)


def _convert_to_distances(values: np.ndarray, measure: str | None) -> np.ndarray:
    """Return the distances behind `values`. Cosines and similarities become angles."""
    if measure not in (None, *MEASURES):
        raise ValueError(f"measure must be one of {', '.join(MEASURES)}; got {measure!r}.")
    if measure in (None, "distance"):
        return values
    if measure == "similarity":
        values = 1 - values.astype(float)
    is_negative = values.min() < -ROUNDING_TOLERANCE * max(values.mean(), 1)
    if is_negative or (measure != "squared" and values.max() > 2 + ROUNDING_TOLERANCE):
        raise ValueError(
            f"These values are out of range for measure={measure!r}. Inner products are cosines "
            "only if the vectors have length 1: normalize them, and search again."
        )
    squares = values.clip(0)
    if measure == "squared":
        return np.sqrt(squares)
    return 2 * np.arcsin(np.sqrt(squares / 2).clip(max=1))


def _convert_graph_to_table(graph: Any, is_similarity: bool) -> tuple[np.ndarray, np.ndarray]:
    """Return the values and indices of each row's nearest neighbors, as many as every row has."""
    if graph.ndim != 2 or graph.shape[0] != graph.shape[1]:
        raise ValueError(f"A neighbor graph is square, but this one has shape {graph.shape}.")
    entries = sparse.coo_array(graph)
    is_off_diagonal = entries.row != entries.col
    rows = entries.row[is_off_diagonal]
    columns = entries.col[is_off_diagonal]
    values = entries.data[is_off_diagonal]
    counts = np.bincount(rows, minlength=graph.shape[0])
    if counts.min() < 2 or np.ptp(values) == 0:
        remedy = Remedy(
            python='Build it with mode="distance". For a network, use I3D.from_graph.',
            command="For a network, pass --kind graph in place of --distances.",
        )
        message = (
            "A sparse graph must hold each row's distances to at least its two nearest neighbors."
        )
        raise DataError(Diagnostic("graph_without_distances", message, remedy=remedy))
    order = np.lexsort((-values if is_similarity else values, rows))
    row_starts = counts.cumsum() - counts
    nearest = order[row_starts[:, None] + np.arange(counts.min())]
    return values[nearest].astype(float), columns[nearest]


def _has_row_numbers(table: np.ndarray) -> bool:
    return bool(table.min() >= 0 and table.max() < len(table) and (table % 1 == 0).all())


def _get_labels(table: Any, row_count: int) -> pd.Index:
    return table.index if isinstance(table, pd.DataFrame) else pd.RangeIndex(row_count)
