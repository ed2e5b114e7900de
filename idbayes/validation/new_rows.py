"""Matching of new rows to the columns of a fit, and of results to the caller's columns."""

from collections.abc import Hashable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from idbayes.exceptions import format_items
from idbayes.validation.arrays import load_values
from idbayes.validation.containers import (
    convert_container,
    is_anndata,
    is_posterior,
    read_posterior_frame,
)
from idbayes.validation.frames import is_symbolic
from idbayes.validation.input_table import InputTable
from idbayes.validation.reading import read_mixed_columns


class _Container(NamedTuple):
    """All the columns of new rows: a DataFrame, or an `InputTable` of real numbers."""

    data: pd.DataFrame | InputTable
    has_column_names: bool
    has_labels: bool

    @property
    def column_names(self) -> pd.Index:
        return self.data.column_names if isinstance(self.data, InputTable) else self.data.columns


def read_new_rows(X: Any, reference: InputTable, representation: str | None = None) -> InputTable:
    """Return the rows of `X` with the columns of `reference`, in its order.

    Columns are matched by name if both have names, and otherwise by position. An AnnData is read
    at `representation`, or by default at that of `reference`.
    """
    if isinstance(X, InputTable) and X.is_validated and _has_same_columns(X, reference):
        X.check_unchanged()
        return X
    container = _read_container(X, reference, representation)
    indices = _find_column_indices(container, reference)
    is_identity = np.array_equal(indices, np.arange(len(container.column_names)))
    if isinstance(container.data, InputTable):
        table = container.data if is_identity else container.data.select_columns(indices)
    else:
        frame = container.data if is_identity else container.data.iloc[:, indices]
        table = read_mixed_columns(
            frame.astype(complex) if reference.is_complex else frame, is_new=True
        )
    if table.is_complex and not reference.is_complex:
        raise ValueError("X has complex values, but the fit had real ones.")
    return replace(table, columns=reference.columns, has_column_names=reference.has_column_names)


def restore_container(
    rows: InputTable, like: Any, reference: InputTable
) -> np.ndarray | pd.DataFrame:
    """Return `rows`, which have the columns of `reference`, in the layout of the container `like`.

    The result has the columns of `like`, in its order. Those that `reference` lacks keep their
    values from `like`. It is a DataFrame if `like` has row labels or column names.
    """
    container = _read_container(like, reference, representation=None)
    indices = _find_column_indices(container, reference)
    names = container.column_names
    other_indices = np.delete(np.arange(len(names)), indices)
    frame = rows.to_frame()
    if len(other_indices):
        if isinstance(container.data, InputTable):
            other_columns = _load_frame(container.data.select_columns(other_indices))
        else:
            other_columns = container.data.iloc[:, other_indices]
        parts = [frame.reset_index(drop=True), other_columns.reset_index(drop=True)]
        frame = pd.concat(parts, axis=1)
    order = np.concatenate([indices, other_indices]).argsort()
    frame = frame.iloc[:, order].set_axis(names, axis=1).set_axis(rows.labels)
    if container.has_column_names or container.has_labels:
        return frame
    return frame.to_numpy(copy=True)


def _has_same_columns(table: InputTable, reference: InputTable) -> bool:
    if table.columns is None or reference.columns is None:
        return table.columns is reference.columns and table.column_count == reference.column_count
    return table.columns.equals(reference.columns)


def _read_container(X: Any, reference: InputTable, representation: Hashable | None) -> _Container:
    if is_anndata(X):
        key = representation or reference.representation
        X = convert_container(X, None if key is None else str(key))
    elif is_posterior(X):
        X = read_posterior_frame(X)
    else:
        X = convert_container(X)

    if isinstance(X, pd.DataFrame):
        if _has_vector_column(X, reference.representation):
            X = convert_container(X[reference.representation])
        return _Container(X, has_column_names=True, has_labels=True)
    if is_symbolic(X):
        return _Container(pd.DataFrame(X), has_column_names=False, has_labels=False)
    table = read_mixed_columns(X, is_new=True, keep_sparse=True)
    is_real = not (table.is_complex or reference.is_complex or table.categories)
    return _Container(
        table if is_real else _load_frame(table),
        has_column_names=table.has_column_names and table.columns is not None,
        has_labels=table.has_labels,
    )


def _has_vector_column(frame: pd.DataFrame, name: Hashable | None) -> bool:
    return name is not None and name in frame.columns and np.ndim(frame[name].iloc[0]) > 0


def _load_frame(table: InputTable) -> pd.DataFrame:
    return replace(table, values=load_values(table.values)).to_frame()


def _find_column_indices(container: _Container, reference: InputTable) -> np.ndarray:
    """Return the index in `container` of each column of `reference`. A complex one counts once."""
    parts_per_column = 2 if reference.is_complex else 1
    expected_count = reference.column_count // parts_per_column
    expected_names = reference.column_names[:expected_count]
    names = container.column_names

    if container.has_column_names and reference.has_column_names and reference.columns is not None:
        if names.equals(expected_names):
            return np.arange(expected_count)
        missing_names = expected_names[~expected_names.isin(names)]
        if len(missing_names):
            raise ValueError(f"The new rows lack the columns {format_items(missing_names)}.")
        indices = names.get_indexer_for(expected_names)
        if len(indices) == expected_count:
            return indices
        indices = np.flatnonzero(names.isin(expected_names))
        if names[indices].equals(expected_names):  # Repeated names, in the order of the fit.
            return indices
        repeated_names = names[names.duplicated()].unique()
        raise ValueError(
            f"The new rows repeat the column names {format_items(repeated_names)}, so they cannot "
            "be matched by name. Pass the columns of the fit, in its order."
        )

    if len(names) == expected_count:
        return np.arange(expected_count)
    original_count = (
        reference.container_column_count or reference.column_count
    ) // parts_per_column
    if reference.container_indices is not None and len(names) == original_count:
        return reference.container_indices[:expected_count]
    raise ValueError(f"X has {len(names)} columns, but the fit had {original_count}.")
