"""The conventions of scikit-learn for an estimator's input and output, for any container."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn import get_config
from sklearn.utils.validation import validate_data

from idbayes.preprocessing.neighbors import Neighbors
from idbayes.validation.arrays import MIN_POINTS, is_on_disk, to_float_matrix
from idbayes.validation.containers import (
    convert_container,
    is_anndata,
    is_data_array,
    is_posterior,
    is_prepared,
)
from idbayes.validation.frames import is_symbolic
from idbayes.validation.input_table import InputTable


def validate_estimator_input(estimator: Any, X: Any, *, reset: bool) -> Any:
    """Return `X` for a `Preprocessor`, after scikit-learn's checks if it is a plain array.

    Other containers are returned unchanged, since their columns are matched by name and may include
    metadata. With `reset`, `n_features_in_` and `feature_names_in_` are set or removed.
    """
    if reset:
        vars(estimator).pop("n_features_in_", None)
        vars(estimator).pop("feature_names_in_", None)
    if isinstance(X, Neighbors | InputTable) or is_prepared(X) or is_anndata(X):
        return X
    if is_posterior(X) or is_data_array(X) or is_on_disk(X):
        return X
    converted = convert_container(X)
    if isinstance(converted, pd.DataFrame):
        if reset:
            _record_feature_names(estimator, converted.columns)
        return X
    if isinstance(converted, np.ndarray | list) and is_symbolic(converted):
        return X
    if np.ma.is_masked(converted) and converted.ndim > 1:  # scikit-learn would discard the mask.
        converted = to_float_matrix(converted)
    return validate_data(
        estimator,
        converted,
        reset=reset,
        accept_sparse="csr",
        allow_nd=True,
        ensure_all_finite="allow-nan",
        dtype=[np.float64, np.float32],
        ensure_min_samples=MIN_POINTS if reset else 1,
    )


def label_output(estimator: Any, values: np.ndarray, labels: pd.Index) -> Any:
    """Return `values` under the row `labels` if the output is set to pandas, or else unchanged.

    scikit-learn takes the index only from a DataFrame, but keeps that of a DataFrame result.
    """
    settings = getattr(estimator, "_sklearn_output_config", {})
    output_format = settings.get("transform", get_config()["transform_output"])
    return pd.DataFrame(values, labels) if output_format == "pandas" else values


def _record_feature_names(estimator: Any, columns: pd.Index) -> None:
    """Like scikit-learn, but names that are repeated or not all strings are not an error."""
    estimator.n_features_in_ = len(columns)
    if all(isinstance(name, str) for name in columns):
        estimator.feature_names_in_ = columns.to_numpy(dtype=object)
