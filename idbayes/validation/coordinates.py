"""Reading of a container whose columns are all numeric coordinates."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from idbayes.exceptions import format_items
from idbayes.validation.arrays import (
    check_finite,
    check_point_count,
    convert_sparse_for_search,
    is_on_disk,
    to_canonical_csr,
    to_float_matrix,
)
from idbayes.validation.columns import check_no_key_columns
from idbayes.validation.containers import (
    convert_container,
    is_data_array,
    is_posterior,
    read_data_array,
    read_posterior_frame,
)
from idbayes.validation.conversion import check_array_like
from idbayes.validation.input_table import InputTable
from idbayes.validation.square_matrices import (
    check_not_condensed,
    check_not_neighbor_graph,
    check_not_pairwise_matrix,
)


def read_coordinates(
    X: Any, *, is_new: bool = False, allow_missing: bool = False, keep_sparse: bool = False
) -> InputTable:
    """Convert and check a container of numbers.

    Parameters
    ----------
    X : any container
    is_new : bool
        Whether the rows are new to a fitted model. They may then be few, or form a square matrix.
    allow_missing : bool
        Whether dense data may contain NaN.
    keep_sparse : bool
        Whether a sparse matrix stays sparse even where a dense one is faster to search.

    Returns
    -------
    InputTable
        Its values may share memory with `X`, so they must not be modified.
    """
    table = _convert_to_table(convert_container(X))
    values = table.values
    if sparse.issparse(getattr(values, "_meta", None)):  # A Dask array of sparse chunks.
        values = values.compute()

    is_complex = table.is_complex
    columns = table.columns
    owns_values = table.owns_values
    if sparse.issparse(values):
        if not is_new:
            check_not_neighbor_graph(values)
        values = to_canonical_csr(values) if keep_sparse else convert_sparse_for_search(values)
        owns_values = owns_values or not keep_sparse
    elif not is_on_disk(values):
        array = _convert_to_numeric_array(values)
        values = to_float_matrix(array)
        owns_values = owns_values or values.flags.owndata
        if array.dtype.kind == "c":
            is_complex = True
            columns = None if columns is None else columns.append(columns)

    if not is_new:
        check_point_count(values.shape[0])
    if 0 in values.shape:
        raise ValueError(f"The data has no rows or no columns: its shape is {values.shape}.")
    if not is_on_disk(values):
        check_finite(values, table.labels, columns, allow_missing=allow_missing)
    if not is_new:
        check_not_pairwise_matrix(values)
    return replace(
        table,
        values=values,
        columns=columns,
        is_complex=is_complex,
        is_validated=True,
        owns_values=owns_values,
    )


def read_points(X: Any) -> InputTable:
    """Like `read_coordinates`, but also raise if a column is an identifier or a time."""
    X = convert_container(X)
    check_no_key_columns(X)
    return read_coordinates(X)


def _convert_to_table(X: Any) -> InputTable:
    """Separate the values of a converted container from its labels and column names."""
    if isinstance(X, InputTable):
        return X
    if is_posterior(X):
        return replace(_convert_to_table(read_posterior_frame(X)), is_posterior=True)
    if is_data_array(X):
        return read_data_array(X)
    if isinstance(X, pd.Series):
        return replace(_convert_to_table(X.to_frame()), has_column_names=False)
    if isinstance(X, pd.DataFrame):
        return InputTable(_get_frame_values(X), X.index, X.columns, has_labels=True)
    if is_on_disk(X):
        if math.isnan(sum(X.shape)):  # A Dask array has no known length after a boolean selection.
            X = X.copy().compute_chunk_sizes()
    elif not sparse.issparse(X):
        check_array_like(X)
        X = X if np.ma.isMaskedArray(X) else np.asarray(X)
        if X.ndim == 0:
            raise TypeError(
                "Expected an array or a DataFrame with a row for each point; got a scalar."
            )
    return InputTable(X, pd.RangeIndex(X.shape[0]))


def _get_frame_values(frame: pd.DataFrame) -> np.ndarray:
    frame = frame.infer_objects()
    dtypes = frame.dtypes
    non_numeric = [
        repr(name) for name, dtype in dtypes.items() if not pd.api.types.is_numeric_dtype(dtype)
    ]
    if non_numeric and len(frame):
        raise ValueError(
            "Coordinates must be numbers, but these columns hold text or other values: "
            f"{format_items(non_numeric)}. Drop them or move them to the index. "
            "For categories and sequences, use I3D."
        )
    if all(isinstance(dtype, np.dtype) and dtype.kind in "iufc" for dtype in dtypes):
        return frame.to_numpy()
    has_complex_column = any(dtype.kind == "c" for dtype in dtypes)
    return frame.to_numpy(dtype=complex if has_complex_column else float, na_value=np.nan)


def _convert_to_numeric_array(values: Any) -> np.ndarray:
    array = values if np.ma.isMaskedArray(values) else np.asarray(values)
    if array.dtype.names:
        return _get_frame_values(pd.DataFrame(array))
    if array.dtype.kind in "OUS":
        return _get_frame_values(pd.DataFrame(array.reshape(len(array), -1)))
    if array.ndim == 1:
        check_not_condensed(array)
    return array
