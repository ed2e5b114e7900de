"""Detection of the kind of data in a container: continuous, discrete or a graph."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import pandas as pd

from idbayes.diagnostics import Diagnostic
from idbayes.io.edge_lists import find_edge_columns
from idbayes.validation.containers import (
    convert_container,
    drop_metadata_columns,
    get_row_labels,
    is_anndata,
    is_posterior,
)
from idbayes.validation.frames import is_aligned, is_symbolic, select_frame_columns
from idbayes.validation.graphs import is_graph

type DataKind = Literal["continuous", "discrete", "graph"]


class DiscreteInput(NamedTuple):
    """A container for `I3D`, without its metadata columns. `labels` is None for a graph."""

    container: Any
    labels: pd.Index | None
    diagnostics: tuple[Diagnostic, ...]


def detect_data_kind(
    X: Any, *, metadata_keys: Sequence[Any] = (), exclude_metadata: bool = True, metric: Any = None
) -> DataKind:
    """Return the kind of data in `X`, which is not a `Prepared` or a `Neighbors`.

    Aligned sequences, and any table under the Hamming `metric`, are discrete. `metadata_keys` and
    `exclude_metadata` are as in `read_table`.
    """
    if is_posterior(X):
        return "continuous"
    if is_anndata(X):
        return "discrete" if metric == "hamming" else "continuous"
    X = drop_metadata_columns(convert_container(X), metadata_keys)
    is_frame = isinstance(X, pd.DataFrame)
    if is_graph(X) or (is_frame and find_edge_columns(X)):
        return "graph"
    if is_frame and is_symbolic(X):
        X = select_frame_columns(X, None, exclude_metadata=exclude_metadata).table
    return "discrete" if metric == "hamming" or is_aligned(X) else "continuous"


def read_discrete_input(
    X: Any,
    kind: str,
    *,
    metadata_keys: Sequence[Any] = (),
    exclude_metadata: bool = True,
    representation: str | None = None,
) -> DiscreteInput:
    """Select the columns of `X` that hold a lattice, sequences or a network's edges.

    `kind` is "discrete" or "graph". The other parameters are as in `read_table`.
    """
    X = drop_metadata_columns(convert_container(X, representation), metadata_keys)
    diagnostics: tuple[Diagnostic, ...] = ()
    if isinstance(X, pd.DataFrame):
        selection = select_frame_columns(X, kind, exclude_metadata=exclude_metadata)
        X = selection.table
        diagnostics = selection.diagnostics
    return DiscreteInput(X, None if kind == "graph" else get_row_labels(X), diagnostics)
