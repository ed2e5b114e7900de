"""Checks that a square matrix holds coordinates, and not distances or correlations."""

import math
from typing import Any

import numpy as np
from scipy import sparse

from idbayes.diagnostics import Diagnostic, Remedy
from idbayes.exceptions import DataError
from idbayes.validation.arrays import to_float_matrix

MAX_EXAMINED_ROWS = 500
MIN_CONDENSED_LENGTH = 10  # The pairwise distances of five points.
# The tolerances, as fractions of the mean absolute entry.
DISTANCE_TOLERANCE = 1e-3
CORRELATION_TOLERANCE = 1e-2
# An offset inflates the mean, so the asymmetry is also compared with the entries' standard
# deviation. For independent entries the largest asymmetry is several standard deviations.
MAX_ASYMMETRY_TO_STD = 0.5
MAX_SQUARED_CORRELATION = 1.01  # Above 1, to allow for rounding.


def check_not_condensed(array: np.ndarray) -> None:
    """Raise if the 1-d `array` could be a condensed distance matrix."""
    discriminant = 8 * len(array) + 1
    is_triangular_number = math.isqrt(discriminant) ** 2 == discriminant
    if len(array) >= MIN_CONDENSED_LENGTH and is_triangular_number and array.real.min() >= 0:
        raise DataError(
            Diagnostic(
                "condensed_distance_matrix",
                f"A 1-d array of {len(array):,} non-negative numbers may be a condensed distance "
                "matrix.",
                {"length": len(array)},
                Remedy(
                    python="If so, pass it to Neighbors.from_distances. If it is one column, pass "
                    "X[:, None].",
                    command="If so, pass --distances.",
                ),
            )
        )


def check_not_neighbor_graph(X: Any) -> None:
    """Raise if sparse `X` is square and most of its rows store equally many distances."""
    if X.ndim != 2 or X.shape[0] != X.shape[1] or not X.nnz:
        return
    matrix = sparse.csr_array(X)
    entry_counts = np.diff(matrix.indptr)
    neighbor_count = entry_counts.max()
    has_equal_counts = 2 <= np.median(entry_counts) == neighbor_count < X.shape[0] - 1
    diagonal = matrix.diagonal()
    if has_equal_counts and matrix.data.min() >= 0 and (diagonal == diagonal[0]).all():
        raise DataError(
            Diagnostic(
                "neighbor_graph",
                f"The data looks like a graph of {neighbor_count} nearest neighbors, not "
                "coordinates.",
                {"neighbor_count": int(neighbor_count)},
                Remedy(
                    python="Pass its distances to Neighbors.from_knn.",
                    command="Pass --distances.",
                ),
            )
        )


def check_not_pairwise_matrix(values: Any) -> None:
    """Raise if `values` is a square matrix of distances, correlations or similarities."""
    if len(values.shape) != 2 or values.shape[0] != values.shape[1]:
        return
    corner = values[:MAX_EXAMINED_ROWS, :MAX_EXAMINED_ROWS]
    corner = corner.toarray() if sparse.issparse(corner) else to_float_matrix(corner)
    if _is_distance_matrix(corner):
        raise DataError(
            Diagnostic(
                "distance_matrix",
                "The data looks like a distance matrix, not coordinates: it is square, with a zero "
                "diagonal, and symmetric or triangular.",
                {"shape": values.shape},
                Remedy(
                    python="Pass it to Neighbors.from_distances or, if it is a network's adjacency "
                    "matrix, to I3D.from_graph.",
                    command="Pass --distances or, if it is a network's adjacency matrix, use "
                    "--kind graph.",
                ),
            )
        )
    if _is_covariance_matrix(corner):
        raise DataError(
            Diagnostic(
                "correlation_matrix",
                "The data looks like a matrix of correlations, covariances or similarities, not "
                "coordinates: it is square and symmetric, with the largest values on its diagonal.",
                {"shape": values.shape},
                Remedy(
                    python="Pass the table that it was computed from, or pass it to Factors with "
                    "n_rows. Pass similarities between points to Neighbors.from_distances, with "
                    'measure="similarity".',
                    command="Pass the table that it was computed from.",
                ),
            )
        )


def _is_distance_matrix(matrix: np.ndarray) -> bool:
    tolerance = DISTANCE_TOLERANCE * np.abs(matrix).mean()
    is_hollow = matrix.min() >= -tolerance and np.abs(np.diag(matrix)).max() < tolerance
    is_triangular = not (np.triu(matrix).any() and np.tril(matrix).any())
    return bool(is_hollow and (is_triangular or np.abs(matrix - matrix.T).max() < tolerance))


def _is_covariance_matrix(matrix: np.ndarray) -> bool:
    matrix = matrix.astype(float)
    diagonal = np.diag(matrix)
    is_bounded = (matrix**2 <= MAX_SQUARED_CORRELATION * np.outer(diagonal, diagonal)).all()
    tolerance = min(
        CORRELATION_TOLERANCE * np.abs(matrix).mean(), MAX_ASYMMETRY_TO_STD * matrix.std()
    )
    is_symmetric = np.abs(matrix - matrix.T).max() < tolerance
    return bool(diagonal.min() > 0 and is_bounded and is_symmetric and np.triu(matrix, 1).any())
