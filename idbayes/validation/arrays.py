"""Conversions and checks of the arrays in an `InputTable`: dense, sparse or on disk."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from idbayes.exceptions import format_items

MIN_POINTS = 5
MAX_DENSIFIED_ENTRIES = 2**24  # A sparse matrix with no more entries is faster to search dense.
SPARSE_ENTRY_COST = 20  # A stored sparse entry costs a search as much as this many dense entries.
SORTING_SAMPLE_SIZE = 200  # The rows that `is_sorted` screens before it reads a whole column.


def is_on_disk(X: Any) -> bool:
    """Return whether `X` is a memory map, or a Zarr, HDF5 or Dask array."""
    return isinstance(X, np.memmap) or (hasattr(X, "chunks") and hasattr(X, "shape"))


def is_dense_in_memory(values: Any) -> bool:
    """Return whether `values` is a plain ndarray, and not a subclass such as a memory map."""
    return type(values) is np.ndarray


def has_missing_values(values: Any) -> bool:
    """Return whether `values` is a dense array in memory that contains NaN."""
    return is_dense_in_memory(values) and values.size > 0 and bool(np.isnan(values.min()))


def is_sorted(values: Any) -> bool:
    """Return whether some column is monotonic, in which case the rows cannot be recurrent."""
    if not is_dense_in_memory(values):
        return False
    steps = np.diff(values[:: len(values) // SORTING_SAMPLE_SIZE + 1], axis=0)
    candidates = np.flatnonzero((steps >= 0).all(axis=0) != (steps <= 0).all(axis=0))
    steps = np.diff(values[:, candidates], axis=0)
    is_monotonic = (steps >= 0).all(axis=0) | (steps <= 0).all(axis=0)
    return bool((is_monotonic & (np.count_nonzero(steps, axis=0) > 1)).any())


def to_float_matrix(array: np.ndarray) -> np.ndarray:
    """Flatten each point to a row of float32 where that is lossless, or else of float64.

    Masked entries become NaN. Complex columns become their real parts, followed by their imaginary
    parts. The result may share memory with `array`.
    """
    if np.ma.is_masked(array):
        array = np.ma.filled(array.astype(complex if array.dtype.kind == "c" else float), np.nan)
    matrix = np.asarray(array).reshape(len(array), math.prod(array.shape[1:]))
    if matrix.dtype.kind not in "biufc":
        raise ValueError(f"The data must be numbers; its dtype is {matrix.dtype}.")
    if matrix.dtype.kind == "c":
        is_missing = np.tile(np.isnan(matrix), 2)
        matrix = np.hstack([matrix.real, matrix.imag])
        matrix[is_missing] = np.nan
    dtype = np.float32 if np.can_cast(matrix.dtype, np.float32) else np.float64
    return np.ascontiguousarray(matrix, dtype=dtype)


def to_dense_floats(rows: Any) -> np.ndarray:
    """Return dense or sparse `rows` as a float64 ndarray."""
    return np.asarray(rows.toarray() if sparse.issparse(rows) else rows, dtype=float)


def load_values(values: Any) -> Any:
    """Return an array on disk as a float matrix in memory, and any other array unchanged."""
    if not is_on_disk(values):
        return values
    return to_float_matrix(values.compute() if hasattr(values, "compute") else values[:])


def convert_sparse_for_search(X: Any) -> Any:
    """Return sparse `X` as a dense matrix if that is faster to search, or else as float64 CSR."""
    if math.prod(X.shape) <= max(MAX_DENSIFIED_ENTRIES, SPARSE_ENTRY_COST * X.nnz):
        return to_float_matrix(X.toarray())
    matrix = to_canonical_csr(X).astype(float)
    matrix.eliminate_zeros()
    return matrix


def to_canonical_csr(X: Any) -> sparse.csr_array:
    """Return a float CSR array without duplicate entries. It may share memory with `X`."""
    matrix = sparse.csr_array(X)
    if not matrix.has_canonical_format:
        matrix = matrix.copy()
        matrix.sum_duplicates()
    return matrix if matrix.dtype.kind == "f" else matrix.astype(float)


def argsort_rows_by_value(rows: Any) -> np.ndarray:
    """Return an order of `rows` that depends on their values, and not on their input order."""
    return np.argsort(rows @ np.cos(np.arange(rows.shape[1])), kind="stable")


def check_point_count(count: int, noun: str = "rows") -> None:
    """Raise if `count` is below `MIN_POINTS`. `noun` says what was counted."""
    if count < MIN_POINTS:
        raise ValueError(
            f"The data has {count} {noun}; estimating a dimension needs at least {MIN_POINTS}. "
            "Each row must be one point."
        )


def check_finite(
    values: Any,
    labels: Sequence | pd.Index,
    columns: pd.Index | None = None,
    *,
    allow_missing: bool = False,
) -> None:
    """Raise if `values` contains infinity or NaN, and name the rows and columns that do.

    With `allow_missing`, a dense matrix may contain NaN.
    """
    if np.isfinite(values.min()) and np.isfinite(values.max()):
        return
    if sparse.issparse(values):
        entries = values.tocoo()
        is_invalid = ~np.isfinite(entries.data)
        row_indices = entries.row[is_invalid]
        column_indices = entries.col[is_invalid]
    else:
        is_invalid = np.isinf(values) if allow_missing else ~np.isfinite(values)
        row_indices, column_indices = np.nonzero(is_invalid)
    if not len(row_indices):
        return
    row_labels = pd.Index(labels)[np.unique(row_indices)]
    column_indices = np.unique(column_indices)
    names = column_indices if columns is None else columns[column_indices]
    location = f"in rows {format_items(row_labels)} (columns {format_items(names)})"
    if sparse.issparse(values):
        raise ValueError(
            f"The sparse data has NaN or infinite values {location}. Drop or impute them."
        )
    if allow_missing:
        raise ValueError(
            f"The data has infinite values {location}. Correct them, or set them to NaN."
        )
    raise ValueError(
        f"The data has missing (NaN) or infinite values {location}. Pass prepare(X) in place of X, "
        "which imputes missing values, or drop those rows."
    )
