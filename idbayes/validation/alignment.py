"""The rule that matches per-row values, such as groups or times, to the input rows."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from idbayes.exceptions import format_items
from idbayes.validation.conversion import convert_to_native


def align_to_rows(
    values: Any, labels: pd.Index, name: str, has_labels: bool = True, require_complete: bool = True
) -> pd.Series:
    """Return a value for each row, in the order of the rows and with a RangeIndex.

    A Series is matched by label if the rows have labels. Anything else is matched by position.
    If the rows have no labels and the Series is indexed by permuted row numbers, either could be
    meant, so that is an error.

    Parameters
    ----------
    values : array-like or Series
    labels : Index
        The labels of the rows, or their numbers.
    name : str
        The parameter that `values` was passed as, for error messages.
    has_labels : bool
        Whether `labels` came from the container.
    require_complete : bool
        Whether a missing value is an error.
    """
    has_other_index = isinstance(values, pd.Series) and not values.index.equals(labels)
    covers_labels = has_other_index and values.index.is_unique and labels.isin(values.index).all()
    if not isinstance(values, pd.Series | list):
        values = convert_to_native(values)
    if covers_labels and has_labels:
        values = values.reindex(labels)
    elif np.ndim(values) != 1 or len(values) != len(labels):
        raise ValueError(
            f"{name} must have one value for each of the {len(labels):,} input rows; "
            f"got shape {np.shape(values)}."
        )
    elif covers_labels:
        raise ValueError(
            f"The labels of {name} are the row numbers in another order, and the data has no "
            "labels. Pass its .sort_index() to match by label, or .to_numpy() to match by position."
        )
    elif has_other_index and has_labels:
        raise ValueError(
            f"The labels of {name} are not those of the input rows. To match them by position, "
            "pass its .to_numpy()."
        )
    aligned = pd.Series(values).reset_index(drop=True)
    if require_complete and aligned.hasnans:
        missing_labels = labels[aligned.isna().to_numpy()]
        raise ValueError(
            f"{name} is missing in rows {format_items(missing_labels)}. Drop those rows, or give "
            "them a value."
        )
    return aligned


def check_columns_exist(frame: pd.DataFrame | None, names: Iterable[str]) -> None:
    """Raise unless `frame` has a column for each of `names`."""
    for name in names:
        if frame is None or name not in frame.columns:
            raise ValueError(f"The data has no column named {name!r}.")
