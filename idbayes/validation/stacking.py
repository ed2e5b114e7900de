"""Data sets that are given separately, such as the groups of a study, as one container."""

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from idbayes.validation.containers import (
    convert_container,
    get_row_labels,
    is_data_array,
    is_posterior,
    read_data_array,
)
from idbayes.validation.input_table import InputTable


def iterate_datasets(X: Any) -> Iterator[tuple[Hashable, Any]]:
    """Yield the name and the container of each data set in a dict, an iterable or a 3-d array.

    A data set is fetched only when it is yielded.
    """
    if isinstance(X, pd.api.typing.DataFrameGroupBy):
        raise ValueError("X is a groupby object. Pass the table itself, and its groups as by=.")
    if isinstance(X, Mapping):
        return ((name, X[name]) for name in X)
    if len(getattr(X, "shape", ())) > 2:
        names = X.get_index(X.dims[0]) if is_data_array(X) else range(X.shape[0])
        return ((name, X[index]) for index, name in enumerate(names))
    if isinstance(X, Iterable) and not isinstance(X, str) and not hasattr(X, "shape"):
        return enumerate(X)
    raise ValueError(
        "Give the groups as a dict, a list or a 3-d array of data sets, or give each row's group "
        "as by=."
    )


def stack_datasets(
    named_datasets: Sequence[tuple[Hashable, Any]], representation: str | None = None
) -> tuple[pd.DataFrame | InputTable, np.ndarray] | None:
    """Concatenate data sets, with their columns matched by name if they have names.

    Parameters
    ----------
    named_datasets : sequence of (name, container)
    representation : str, optional
        As in `prepare`.

    Returns
    -------
    tuple or None
        A container for `read_table`, and the index of each row's data set. It is None if the
        columns differ, or if a data set is neither a DataFrame nor a numeric array in memory.
    """
    names = [name for name, _ in named_datasets]
    containers = [convert_container(X, representation) for _, X in named_datasets]
    stacked: pd.DataFrame | InputTable | None
    if all(isinstance(X, pd.DataFrame) and X.columns.is_unique for X in containers):
        stacked = _stack_frames(containers, names)
    else:
        stacked = _stack_matrices(containers, names)
    if stacked is None:
        return None
    row_counts = [len(get_row_labels(X)) for X in containers]
    return stacked, np.arange(len(containers)).repeat(row_counts)


def join_labels(label_sets: Sequence[pd.Index], names: Iterable[Hashable]) -> pd.Index:
    """Concatenate the row labels of the data sets called `names`.

    Unlabelled rows are numbered consecutively. If a label recurs, each gains its data set's name.
    """
    row_counts = [len(labels) for labels in label_sets]
    if all(map(_is_default_index, label_sets)):
        return pd.RangeIndex(sum(row_counts))
    labels = label_sets[0].append(list(label_sets[1:]))
    if labels.is_unique:
        return labels
    groups = pd.Index(list(names), tupleize_cols=False).repeat(row_counts)
    return pd.MultiIndex.from_arrays([groups, labels.to_flat_index()], names=["group", labels.name])


def _is_default_index(labels: pd.Index) -> bool:
    return isinstance(labels, pd.RangeIndex) and labels.start == 0 and labels.step == 1


def _stack_frames(frames: list[pd.DataFrame], names: list[Hashable]) -> pd.DataFrame | None:
    numeric_column_sets = {frozenset(frame.select_dtypes("number")) for frame in frames}
    if len(numeric_column_sets) > 1:
        return None
    return pd.concat(frames).set_axis(join_labels([frame.index for frame in frames], names))


def _stack_matrices(containers: list[Any], names: list[Hashable]) -> InputTable | None:
    tables = []
    for X in containers:
        table = _convert_to_matrix_table(X)
        if table is None:
            return None
        tables.append(table)

    columns = tables[0].columns
    matrices = []
    for table in tables:
        if columns is None or table.columns is None or table.columns.equals(columns):
            matrices.append(table.values)
        elif table.columns.is_unique and table.columns.symmetric_difference(columns).empty:
            matrices.append(table.values[:, table.columns.get_indexer(columns)])
        else:
            return None
    if len({matrix.shape[1:] for matrix in matrices}) > 1:
        return None

    has_sparse_matrix = any(map(sparse.issparse, matrices))
    metadata = [table.metadata for table in tables if table.metadata is not None]
    return InputTable(
        sparse.vstack(matrices) if has_sparse_matrix else np.concatenate(matrices),
        join_labels([table.labels for table in tables], names),
        columns,
        metadata=pd.concat(metadata) if len(metadata) == len(tables) else None,
        owns_values=True,
    )


def _convert_to_matrix_table(X: Any) -> InputTable | None:
    """Return a converted container as a table, or None unless it is a real matrix in memory."""
    if is_data_array(X) and not is_posterior(X):
        X = read_data_array(X)
    if isinstance(X, pd.DataFrame):
        X = InputTable(X.to_numpy(), X.index, X.columns)
    values = X.values if isinstance(X, InputTable) else X
    if not (sparse.issparse(values) or isinstance(values, np.ndarray)):
        return None
    if values.ndim < 2 or values.dtype.kind not in "biuf":
        return None
    if np.ma.isMaskedArray(values):
        values = np.ma.filled(values.astype(float), np.nan)
    if isinstance(X, InputTable):
        return InputTable(values, X.labels, X.columns, metadata=X.metadata)
    return InputTable(values, pd.RangeIndex(values.shape[0]))
