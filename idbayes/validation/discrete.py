"""Reading of integer tables, categories and aligned sequences as the points of a lattice."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from idbayes.diagnostics import Diagnostic, Remedy
from idbayes.exceptions import DataError, format_items
from idbayes.validation.arrays import check_point_count, is_dense_in_memory, load_values
from idbayes.validation.columns import MAX_EXACT_INTEGER
from idbayes.validation.containers import convert_container
from idbayes.validation.coordinates import read_coordinates
from idbayes.validation.input_table import InputTable

METRIC_ALIASES = {
    "hamming": "hamming",
    "manhattan": "manhattan",
    "l1": "manhattan",
    "cityblock": "manhattan",
}
MAX_ENTRIES = 2**29  # The table is held dense, with a few copies while it is checked and sorted.


class DiscreteTable(NamedTuple):
    """Integers with a row for each point, and the name of their metric."""

    table: InputTable
    metric: str


def read_discrete(X: Any, metric: str | None) -> DiscreteTable:
    """Read integers, whose default metric is Manhattan, or symbols, which need Hamming's."""
    if hasattr(X, "is_directed"):
        raise TypeError("X is a graph: pass it to I3D.from_graph.")
    if metric is not None:
        if str(metric).lower() not in METRIC_ALIASES:
            raise ValueError(f'I3D takes metric="manhattan" or "hamming"; got {metric!r}.')
        metric = METRIC_ALIASES[metric.lower()]
    X = convert_container(X)
    frame = _convert_to_symbol_frame(X)
    if frame is None:
        return DiscreteTable(_read_integers(X), metric or "manhattan")
    if metric == "manhattan":
        raise DataError(
            Diagnostic(
                "unordered_categories",
                "Text and categories have no order. For the Manhattan metric, code the levels as "
                "integers.",
                remedy=Remedy(
                    python='Otherwise pass metric="hamming".',
                    command="Otherwise pass --metric hamming.",
                ),
            )
        )
    check_point_count(len(frame))
    _check_complete(frame)
    if frame.shape[1] == 1:
        codes = _encode_sequences(frame.iloc[:, 0])
    else:
        codes = _encode_categories(frame)
    return DiscreteTable(InputTable(codes, frame.index), "hamming")


def _convert_to_symbol_frame(X: Any) -> pd.DataFrame | None:
    """Return `X` as a DataFrame if it contains text or categories, and otherwise None."""
    if isinstance(X, str | bytes):
        raise TypeError("Got a single string; pass a list with one sequence for each point.")
    if isinstance(X, Mapping):
        X = pd.Series(X)
    if isinstance(X, list | tuple):
        if len(X) and all(hasattr(row, "__len__") for row in X):
            _check_equal_lengths(pd.Series([len(row) for row in X]))
        X = np.array(X, dtype=object)
    is_symbol_array = isinstance(X, np.ndarray) and X.dtype.kind in "OUS" and X.ndim in (1, 2)
    if not (is_symbol_array or isinstance(X, pd.Series | pd.DataFrame)):
        return None
    frame = pd.DataFrame(X).infer_objects()
    return None if all(map(pd.api.types.is_numeric_dtype, frame.dtypes)) else frame


def _check_equal_lengths(lengths: pd.Series) -> None:
    modal_length = lengths.mode().iloc[0]
    unequal_labels = lengths.index[lengths != modal_length]
    if len(unequal_labels):
        raise ValueError(
            f"The sequences have unequal lengths: the most common is {modal_length:,}, but rows "
            f"{format_items(unequal_labels)} differ. The Hamming distance compares them site by "
            "site, so align them first."
        )


def _check_complete(frame: pd.DataFrame) -> None:
    is_incomplete = frame.isna().to_numpy().any(axis=1)
    if is_incomplete.any():
        raise ValueError(
            f"The data has missing values in rows {format_items(frame.index[is_incomplete])}. Drop "
            "those rows, or give the missing values a category of their own."
        )


def _encode_sequences(column: pd.Series) -> np.ndarray:
    """Return the code point of each character, with a row for each sequence."""
    sequences = [entry.decode("latin-1") if isinstance(entry, bytes) else entry for entry in column]
    if not all(isinstance(sequence, str) for sequence in sequences):
        raise ValueError(
            "A single column must hold sequences as strings. Give categories or coordinates as a "
            "table with a column for each."
        )
    _check_equal_lengths(pd.Series([len(sequence) for sequence in sequences], index=column.index))
    text = "".join(sequences)
    if text.isascii():
        codes = np.frombuffer(text.encode("ascii"), "u1")
    else:
        codes = np.frombuffer(text.encode("utf-32-le"), "<u4")
    return codes.reshape(len(sequences), len(sequences[0]))


def _encode_categories(frame: pd.DataFrame) -> np.ndarray:
    floats = frame.select_dtypes("floating")
    _check_integers(InputTable(floats.to_numpy(float), frame.index, floats.columns))
    codes = np.empty(frame.shape, dtype=np.int32)
    for index, (_, column) in enumerate(frame.items()):
        codes[:, index], _ = pd.factorize(column, sort=True)
    return codes


def _read_integers(X: Any) -> InputTable:
    is_flat = isinstance(X, np.ndarray | list | tuple) and np.ndim(X) == 1
    if is_flat and np.asarray(X).dtype != "V":
        X = np.asanyarray(X)[:, None]
    table = read_coordinates(X)
    if math.prod(table.values.shape) > MAX_ENTRIES:
        raise ValueError(
            f"I3D holds its table in memory, up to {MAX_ENTRIES:,} entries; X has shape "
            f"{table.values.shape}. Pass a random sample of the rows."
        )
    if not is_dense_in_memory(table.values):
        is_sparse = sparse.issparse(table.values)
        values = table.values.toarray() if is_sparse else load_values(table.values)
        table = read_coordinates(replace(table, values=values))
    _check_integers(table)
    if max(table.values.max(), -table.values.min()) >= MAX_EXACT_INTEGER:
        raise ValueError("Integers beyond 2^53 lose their last digits. Subtract an offset.")
    return table


def _check_integers(table: InputTable) -> None:
    has_fractions = (table.values != np.round(table.values)).any(axis=0)
    if has_fractions.any():
        names = table.column_names[has_fractions]
        raise ValueError(
            "I3D needs integers, but there are non-integer values in columns "
            f"{format_items(names)}. For continuous data use BIDE or ABIDE; for data on a grid, "
            "divide by its spacing and round."
        )
