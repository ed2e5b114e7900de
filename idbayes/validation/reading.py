"""`read_table`: from any container to its coordinates, categories and row metadata."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from idbayes.diagnostics import Diagnostic, Remedy
from idbayes.validation.containers import (
    convert_container,
    drop_metadata_columns,
    has_row_labels,
    is_posterior,
    read_posterior_frame,
)
from idbayes.validation.coordinates import read_coordinates, read_points
from idbayes.validation.frames import is_symbolic, select_frame_columns
from idbayes.validation.input_table import InputTable

# A sparse matrix with more entries stays sparse until its rows have been sampled.
MAX_DENSE_ENTRIES_BEFORE_SAMPLING = 2**25


def read_table(
    X: Any,
    *,
    exclude_metadata: bool = True,
    metadata_keys: Sequence[Any] = (),
    var_names: str | Sequence[str] | None = None,
    representation: str | None = None,
    keep_sparse: bool = False,
) -> InputTable:
    """Read any container, which may have missing values, categories and metadata columns.

    Parameters
    ----------
    X : any container
        An `InputTable` that is already validated is returned unchanged.
    exclude_metadata : bool
        Whether to detect a DataFrame's identifiers, labels and times, and move them to `metadata`.
    metadata_keys : sequence
        Arguments that may name metadata columns, such as `order` and `by`. Only strings count.
    var_names, representation : optional
        As in `prepare`.
    keep_sparse : bool
        Whether a sparse matrix stays sparse even if it is small.
    """
    if isinstance(X, InputTable) and X.is_validated:
        return X
    has_labels = has_row_labels(X)
    has_draws = var_names is not None or is_posterior(X)
    X = read_posterior_frame(X, var_names) if has_draws else convert_container(X, representation)

    if isinstance(X, pd.DataFrame):
        selection = select_frame_columns(
            drop_metadata_columns(X, metadata_keys),
            "continuous",
            exclude_metadata=exclude_metadata and not has_draws,
        )
        table = replace(
            read_mixed_columns(selection.table),
            metadata=X.loc[:, ~X.columns.isin(selection.table.columns)],
            time=selection.time,
            representation=selection.vector_column,
            diagnostics=selection.diagnostics,
        )
    else:
        table = read_mixed_columns(X, keep_sparse=keep_sparse or _is_large_sparse(X))
        table = replace(table, diagnostics=(*table.diagnostics, *_diagnose_flattening(X)))
    return replace(table, has_labels=has_labels, is_posterior=has_draws)


def read_point_table(
    X: Any,
    *,
    metadata_keys: Sequence[Any] = (),
    var_names: str | Sequence[str] | None = None,
    representation: str | None = None,
) -> InputTable:
    """Read a container in which every column is a complete, numeric coordinate.

    Only the columns that `metadata_keys` name are metadata. The parameters are as in `read_table`.
    """
    has_labels = has_row_labels(X)
    X = convert_container(X, representation)
    coordinates = drop_metadata_columns(X, metadata_keys)
    if var_names is not None:
        coordinates = read_posterior_frame(coordinates, var_names)
    table = read_points(coordinates)
    metadata = X if isinstance(X, pd.DataFrame) else table.metadata
    return replace(table, metadata=metadata, has_labels=has_labels)


def read_mixed_columns(X: Any, *, is_new: bool = False, keep_sparse: bool = False) -> InputTable:
    """Read a converted container whose columns are numbers or categories, with missing values.

    `is_new` and `keep_sparse` are as in `read_coordinates`.
    """
    if not is_symbolic(X):
        return read_coordinates(X, is_new=is_new, allow_missing=True, keep_sparse=keep_sparse)
    frame = pd.DataFrame(X).infer_objects()
    values = np.empty(frame.shape)
    categories = {}
    for index, (_, column) in enumerate(frame.items()):
        if pd.api.types.is_numeric_dtype(column):
            values[:, index] = column.to_numpy(dtype=float, na_value=np.nan)
        else:
            codes, levels = pd.factorize(column, sort=True)
            values[:, index] = np.where(codes < 0, np.nan, codes)
            categories[index] = pd.Index(levels.tolist())
    table = InputTable(
        values,
        frame.index,
        frame.columns,
        categories=categories,
        has_column_names=isinstance(X, pd.DataFrame),
        owns_values=True,
    )
    return read_coordinates(table, is_new=is_new, allow_missing=True)


def _is_large_sparse(X: Any) -> bool:
    values = X.values if isinstance(X, InputTable) else X
    return sparse.issparse(values) and math.prod(values.shape) > MAX_DENSE_ENTRIES_BEFORE_SAMPLING


def _diagnose_flattening(X: Any) -> list[Diagnostic]:
    shape = tuple(getattr(X, "shape", ()))
    if len(shape) < 3:
        return []
    message = (
        f"The array of shape {shape} was read as {shape[0]:,} points, each flattened like an image."
    )
    remedy = Remedy(
        python=f"If it holds {shape[0]:,} point clouds of {shape[1]:,} points, pass it to Groups, "
        "with paired=True for layers.",
        command="If it holds point clouds, save it as one table, and name their column with --by.",
    )
    return [Diagnostic("flattened_array", message, {"shape": shape}, remedy)]
