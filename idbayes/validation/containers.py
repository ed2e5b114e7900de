"""Containers that carry more than a matrix: AnnData objects, posterior draws and `Prepared`."""

import sys
from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from idbayes.exceptions import format_items
from idbayes.validation.alignment import check_columns_exist
from idbayes.validation.conversion import convert_to_native
from idbayes.validation.input_table import InputTable

SAMPLE_DIMENSIONS = ["chain", "draw"]
MAX_LISTED_KEYS = 20


def convert_container(X: Any, representation: str | None = None) -> Any:
    """Return `X` as a pandas object, an ndarray or an `InputTable`, without checking its values.

    An AnnData gives the matrix that `representation` names, and a `Prepared` gives its points.
    Lists, sparse matrices, xarray objects and arrays on disk are returned unchanged.
    """
    if isinstance(X, InputTable):
        return X
    if is_anndata(X):
        return _read_anndata(X, representation or "X")
    if representation is not None:
        raise ValueError(
            f"representation={representation!r} selects a matrix of an AnnData, but X is a "
            f"{type(X).__name__}."
        )
    if is_prepared(X):
        return X.to_input_table()
    return convert_to_native(X)


def is_anndata(X: Any) -> bool:
    return "anndata" in sys.modules and isinstance(X, sys.modules["anndata"].AnnData)


def is_prepared(X: Any) -> bool:
    """Return whether `X` is the result of `prepare`, which this package cannot import."""
    return hasattr(type(X), "to_input_table")


def is_data_array(X: Any) -> bool:
    return "xarray" in sys.modules and isinstance(X, sys.modules["xarray"].DataArray)


def is_posterior(X: Any) -> bool:
    """Return whether `X` is a DataTree, or a Dataset or DataArray that is indexed by draw."""
    if not (hasattr(X, "coords") and hasattr(X, "dims")):
        return False
    return hasattr(X, "children") or "draw" in {*X.coords, *X.dims}


def has_row_labels(X: Any) -> bool:
    """Return whether the container `X` labels its rows. An array or a polars table does not."""
    if isinstance(X, pd.DataFrame | pd.Series) or hasattr(X, "divisions"):
        return True
    if is_anndata(X) or is_posterior(X):
        return True
    if is_data_array(X):
        return X.ndim > 0 and X.dims[0] in X.indexes
    if isinstance(X, InputTable) and X.has_labels:
        return True
    labels = getattr(X, "labels", None)
    return isinstance(labels, pd.Index) and not labels.equals(pd.RangeIndex(len(labels)))


def get_row_labels(X: Any) -> pd.Index:
    """Return the labels of the rows of any container, or their numbers if it has none."""
    if is_anndata(X):
        return X.obs_names
    if is_posterior(X):
        return read_posterior_frame(X).index
    if is_data_array(X):
        return X.get_index(X.dims[0]) if has_row_labels(X) else pd.RangeIndex(len(X))
    if isinstance(getattr(X, "labels", None), pd.Index):
        return X.labels
    X = convert_to_native(X)
    if isinstance(X, pd.DataFrame | pd.Series):
        return X.index
    return pd.RangeIndex(X.shape[0] if hasattr(X, "shape") else len(X))


def get_row_count(X: Any) -> int:
    """Return the number of rows of any container."""
    return len(get_row_labels(X))


def get_known_row_count(X: Any) -> int | None:
    """Return the number of rows of `X` from its shape, or None if it has none or is lazy."""
    shape = getattr(X, "shape", ())
    return int(shape[0]) if shape and isinstance(shape[0], Integral) else None


def drop_metadata_columns(X: Any, keys: Sequence[Any]) -> Any:
    """Return the converted container `X` without the columns that the strings in `keys` name.

    The columns of an `InputTable` are looked up in its metadata, so it is returned unchanged.
    """
    names = [key for key in keys if isinstance(key, str)]
    if not names:
        return X
    if isinstance(X, pd.DataFrame):
        check_columns_exist(X, names)
        return X.drop(columns=names)
    check_columns_exist(X.metadata if isinstance(X, InputTable) else None, names)
    return X


def read_data_array(array: Any) -> InputTable:
    """Return a DataArray's values under the indexes of its first two dimensions."""
    has_column_index = array.ndim == 2 and array.dims[1] in array.indexes
    return InputTable(
        array.data,
        get_row_labels(array),
        array.indexes[array.dims[1]] if has_column_index else None,
        has_labels=has_row_labels(array),
    )


def read_posterior_frame(X: Any, var_names: str | Sequence[str] | None = None) -> pd.DataFrame:
    """Return a row for each draw, labelled and sorted by chain and draw.

    Each scalar element of the variables `var_names`, by default all of them, is a column.
    """
    if not is_posterior(X):
        raise ValueError(
            f"var_names selects variables of a posterior, but X is a {type(X).__name__}. To select "
            "the columns of a table, pass X[names]."
        )
    if hasattr(X, "children"):
        group = X["posterior"] if "posterior" in X.children else X
        X = group.to_dataset()
        if "draw" not in X.dims:
            raise ValueError("This DataTree has no posterior group. Pass a group of draws.")
    draws = X if hasattr(X, "data_vars") else X.to_dataset(name=X.name or "x")
    names = list(draws) if var_names is None else np.atleast_1d(var_names).tolist()
    if not names or set(names) - set(draws):
        available = format_items(list(draws), MAX_LISTED_KEYS)
        raise ValueError(f"var_names must be among {available}; got {var_names!r}.")
    if "draw" in draws.dims:
        if "chain" not in draws.dims:
            draws = draws.expand_dims("chain")
        draws = draws[names].stack(sample=SAMPLE_DIMENSIONS)
    (sample_dimension,) = draws["chain"].dims
    levels = [draws[dimension].values for dimension in SAMPLE_DIMENSIONS]
    labels = pd.MultiIndex.from_arrays(levels, names=SAMPLE_DIMENSIONS)
    frames = []
    for name in names:
        values = draws[name].transpose(sample_dimension, ...).values
        columns = [
            f"{name}{list(index)}" if index else name for index in np.ndindex(values.shape[1:])
        ]
        frames.append(pd.DataFrame(values.reshape(len(labels), -1), labels, columns))
    return pd.concat(frames, axis=1).sort_index()


def _read_anndata(adata: Any, representation: str) -> InputTable:
    if representation in adata.obsm:
        values = _load_lazy_element(adata.obsm[representation])
        columns = getattr(values, "columns", None)
    elif representation == "X" and adata.X is not None:
        values = _load_lazy_element(adata.X)
        columns = adata.var_names
    elif representation in adata.layers:
        values = _load_lazy_element(adata.layers[representation])
        columns = adata.var_names
    else:
        keys = [] if adata.X is None else ["X"]
        keys += [key for key in adata.layers if key is not None]
        keys += list(adata.obsm)
        available = format_items(keys, MAX_LISTED_KEYS)
        raise ValueError(f"representation must be one of {available}; got {representation!r}.")
    return InputTable(
        values.to_numpy() if isinstance(values, pd.DataFrame) else values,
        adata.obs_names,
        columns,
        metadata=_load_lazy_element(adata.obs).copy(deep=False),
        representation=representation,
        has_labels=True,
    )


def _load_lazy_element(element: Any) -> Any:
    """Load an AnnData's backed sparse matrix or lazy DataFrame. Dense arrays stay on disk."""
    return element.to_memory() if hasattr(element, "to_memory") else element
