"""Selection of the columns of a DataFrame that are analyzed, and detection of text data."""

from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from idbayes.diagnostics import Diagnostic, Remedy
from idbayes.exceptions import DataError, format_items
from idbayes.io.edge_lists import find_edge_columns
from idbayes.validation.columns import find_metadata_columns
from idbayes.validation.conversion import check_array_like, convert_to_native

MIN_SEQUENCE_LENGTH = 30  # Fewer columns of single characters are categories, and not a sequence.
MAX_LISTED_COLUMNS = 20


class FrameSelection(NamedTuple):
    """The result of `select_frame_columns`.

    Attributes
    ----------
    table : DataFrame
        The columns to analyze.
    kind : str or None
        The kind of data, if it was given or the columns determine it.
    time : Series or None
        An excluded column that gives each row a unique time.
    diagnostics : tuple of Diagnostic
    vector_column : hashable or None
        The name of the column of vectors that `table` was expanded from.
    """

    table: pd.DataFrame
    kind: str | None
    time: pd.Series | None = None
    diagnostics: tuple[Diagnostic, ...] = ()
    vector_column: Hashable | None = None


def select_frame_columns(
    frame: pd.DataFrame, kind: str | None, *, exclude_metadata: bool
) -> FrameSelection:
    """Select the columns of `frame` that hold coordinates, sequences or a network's edges.

    Parameters
    ----------
    frame : DataFrame
    kind : {"continuous", "discrete", "graph"} or None
        The kind of data, if it is known.
    exclude_metadata : bool
        Whether to exclude the columns that `find_metadata_columns` detects.
    """
    if kind in (None, "graph"):
        edge_columns = find_edge_columns(frame)
        if edge_columns:
            return _select_edges(frame, edge_columns)
    if kind == "graph" or frame.empty:
        return FrameSelection(frame, kind)
    first_row = frame.select_dtypes(exclude="number").iloc[0]
    vectors = {name: entry for name, entry in first_row.items() if np.ndim(entry)}
    if vectors:
        return _select_vectors(frame, kind, vectors)
    reasons = find_metadata_columns(frame) if exclude_metadata else {}
    return _exclude_columns(frame, kind, reasons) if reasons else FrameSelection(frame, kind)


def is_symbolic(X: Any) -> bool:
    """Return whether the converted container `X` holds text or categories."""
    if isinstance(X, pd.DataFrame | pd.Series):
        dtypes = pd.DataFrame(X).infer_objects().dtypes
        return not all(pd.api.types.is_numeric_dtype(dtype) for dtype in dtypes)
    if isinstance(X, list | tuple) or (isinstance(X, np.ndarray) and X.ndim):
        check_array_like(X)
        first_row = np.asarray(X[:1], dtype=object).ravel()
        return len(first_row) > 0 and isinstance(first_row[0], str | bytes)
    return False


def is_aligned(X: Any) -> bool:
    """Return whether `X` holds sequences: one string per row, or a long row of characters."""
    if not is_symbolic(X):
        return False
    first_row = np.asarray(X.iloc[0] if hasattr(X, "iloc") else X[0], dtype=object).ravel()
    has_characters = all(isinstance(entry, str | bytes) and len(entry) == 1 for entry in first_row)
    return len(first_row) == 1 or (has_characters and len(first_row) >= MIN_SEQUENCE_LENGTH)


def _select_edges(frame: pd.DataFrame, edge_columns: list[Hashable]) -> FrameSelection:
    """Select the two columns of nodes, and the first numeric column that could hold weights."""
    candidates = frame.drop(columns=edge_columns).select_dtypes("number")
    metadata_names = candidates.columns[list(find_metadata_columns(candidates))]
    candidates = candidates.drop(columns=metadata_names)
    weight_columns = candidates.columns[candidates.nunique() > 1][:1]
    diagnostic = Diagnostic(
        "edge_list",
        f"Read {edge_columns[0]!r} and {edge_columns[1]!r} as a network's edges.",
        {"columns": edge_columns},
    )
    return FrameSelection(frame[[*edge_columns, *weight_columns]], "graph", None, (diagnostic,))


def _select_vectors(
    frame: pd.DataFrame, kind: str | None, vectors: dict[Hashable, Any]
) -> FrameSelection:
    """Expand a column of vectors. `vectors` has the first entry of each such column, by name."""
    name, first_vector = next(iter(vectors.items()))
    if len(vectors) > 1 or np.size(first_vector) < frame.select_dtypes("floating").shape[1]:
        raise DataError(
            Diagnostic(
                "ambiguous_vector_columns",
                f"Vectors are held in {format_items(list(map(repr, vectors)))}, beside other data.",
                {"columns": list(vectors)},
                Remedy(
                    python="Select the columns to analyze, as X[names].",
                    command="Select the columns to analyze with --columns.",
                ),
            )
        )
    diagnostic = Diagnostic(
        "vector_column",
        f"Used only column {name!r}, which holds a vector for each row.",
        {"column": name},
    )
    table = convert_to_native(frame[name])
    return FrameSelection(table, kind, diagnostics=(diagnostic,), vector_column=name)


def _exclude_columns(
    frame: pd.DataFrame, kind: str | None, reasons: dict[int, str]
) -> FrameSelection:
    """Drop the columns in `reasons`, which has the reason for each by its index."""
    descriptions = [f"{frame.columns[index]!r} ({reason})" for index, reason in reasons.items()]
    listing = format_items(descriptions, MAX_LISTED_COLUMNS)
    values = {"reasons": {frame.columns[index]: reason for index, reason in reasons.items()}}
    table = frame.iloc[:, [index for index in range(frame.shape[1]) if index not in reasons]]
    if table.shape[1] < 2 and not is_symbolic(table):
        raise DataError(
            Diagnostic(
                "too_few_columns",
                f"Fewer than two columns of coordinates remain after excluding {listing}.",
                values,
                Remedy(
                    python='Pass columns="all" to use every column. For one time series, use '
                    "delay_embed.",
                    command="Select the columns with --columns.",
                ),
            )
        )
    # Repeated times belong to several runs, which the order of the rows keeps apart.
    time_columns = (frame.iloc[:, index] for index, reason in reasons.items() if reason == "time")
    time = next(
        (column for column in time_columns if column.is_unique and not column.hasnans), None
    )
    diagnostic = Diagnostic("excluded_columns", f"Excluded columns: {listing}.", values)
    return FrameSelection(table, kind, time, (diagnostic,))
