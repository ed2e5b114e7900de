"""Conversion of other libraries' tables to pandas, and of their tensors to NumPy."""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

NATIVE_PACKAGES = ("builtins", "numpy", "pandas", "idbayes")


def convert_to_native(X: Any) -> Any:
    """Return a table as a pandas object, a tensor as an ndarray, and anything else unchanged.

    A Series of vectors becomes a DataFrame, and columns of Decimal values become floats.
    """
    if type(X) in (list, tuple) and len(X) and _is_tensor(X[0]):
        return [_convert_tensor(row) for row in X]
    if _is_tensor(X):
        return _convert_tensor(X)
    if type(X).__module__.partition(".")[0] not in NATIVE_PACKAGES:
        X = _convert_table(X)
    if isinstance(X, pd.Series) and len(X) and np.ndim(X.iloc[0]):
        return pd.DataFrame(np.stack(X.to_list()), X.index)
    if isinstance(X, pd.DataFrame):
        return _convert_decimal_columns(X)
    return X


def check_array_like(X: Any) -> None:
    """Raise unless `X` is an array or a nested sequence.

    NumPy would read any other object item by item, which takes hours for some containers.
    """
    if hasattr(X, "__array__") or hasattr(X, "__array_interface__"):
        return
    if not isinstance(X, Sequence) or isinstance(X, str | bytes):
        raise TypeError(
            f"Expected an array or a DataFrame with a row for each point; got {type(X).__name__}."
        )
    if len(X) and hasattr(X[0], "__getitem__") and not isinstance(X[0], str | bytes):
        check_array_like(X[0])


def _is_tensor(X: Any) -> bool:
    """Return whether `X` is a PyTorch, JAX, CuPy or TensorFlow tensor, or has a dtype of theirs."""
    if isinstance(X, np.ndarray):
        return X.dtype.kind == "V" and "float" in X.dtype.name  # Such as bfloat16.
    return hasattr(X, "detach") or (hasattr(X, "__dlpack_device__") and hasattr(X, "shape"))


def _convert_tensor(tensor: Any) -> np.ndarray:
    if hasattr(tensor, "detach"):  # PyTorch.
        tensor = tensor.detach().cpu().to_dense()
        if tensor.is_floating_point() and tensor.element_size() < 4:
            tensor = tensor.float()
    array = np.asarray(tensor.get() if hasattr(tensor, "get") else tensor)  # CuPy has `get`.
    return array.astype(np.float32) if array.dtype.kind == "V" else array


def _convert_table(X: Any) -> Any:
    if "pyarrow" in sys.modules and isinstance(X, sys.modules["pyarrow"].RecordBatch):
        return X.to_pandas()
    if hasattr(X, "divisions"):  # A Dask DataFrame, for which narwhals needs a plugin.
        return X.compute()
    import narwhals as nw

    table = nw.from_native(X, pass_through=True, allow_series=True)
    if isinstance(table, nw.LazyFrame):
        table = table.collect()
    return table.to_pandas() if isinstance(table, nw.DataFrame | nw.Series) else X


def _convert_decimal_columns(frame: pd.DataFrame) -> pd.DataFrame:
    object_indices = [index for index, dtype in enumerate(frame.dtypes) if dtype.kind == "O"]
    decimal_indices = [
        index
        for index in object_indices
        if pd.api.types.infer_dtype(frame.iloc[:, index]) == "decimal"
    ]
    if not decimal_indices:
        return frame
    frame = frame.copy(deep=False)
    for index in decimal_indices:
        frame.isetitem(index, frame.iloc[:, index].to_numpy(dtype=float, na_value=np.nan))
    return frame
