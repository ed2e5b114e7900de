"""Detection of sentinel values, such as -999, that stand for missing data."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from idbayes.diagnostics import Diagnostic
from idbayes.exceptions import DataError

COMMON_SENTINELS = [sign * (10**digits - 1) for digits in range(2, 8) for sign in (-1, 1)]
MIN_SENTINEL_MAGNITUDE = 99
# The distance from a sentinel to the other values of its column, in units of their range.
MIN_COMMON_SENTINEL_DISTANCE = 3
# Any other number must be farther out, and rare, because it may mark a separate cluster.
MIN_OTHER_SENTINEL_DISTANCE = 30
MAX_OTHER_SENTINEL_FRACTION = 0.1


class SentinelCheck(NamedTuple):
    """The range of each column of the training rows, against which new rows are checked."""

    minima: np.ndarray
    maxima: np.ndarray

    @classmethod
    def fit(cls, values: np.ndarray, columns: pd.Index) -> SentinelCheck:
        """Raise if a column of `values`, which has no NaN, repeats a value far from its others."""
        check = cls(values.min(axis=0), values.max(axis=0))
        row_count = len(values)
        for extremes in check:
            is_large = abs(extremes) >= MIN_SENTINEL_MAGNITUDE
            if not is_large.any():
                continue
            counts = (values == extremes).sum(axis=0)
            is_rare = counts < MAX_OTHER_SENTINEL_FRACTION * row_count
            is_candidate = np.isin(extremes, COMMON_SENTINELS) | (is_large & is_rare)
            for index in np.flatnonzero(is_candidate & (counts > 1) & (counts < row_count - 2)):
                others = values[values[:, index] != extremes[index], index]
                if _is_far(extremes[index], others.min(), others.max()):
                    raise _build_error(columns[index], extremes[index], counts[index])
        return check

    def check_new_rows(self, values: np.ndarray, columns: pd.Index) -> None:
        """Raise if `values` has a sentinel far outside the training range of its column.

        New rows may be few, so one occurrence of a common sentinel is enough.
        """
        for extremes in np.fmin.reduce(values), np.fmax.reduce(values):
            is_outside = (extremes < self.minima) | (extremes > self.maxima)
            for index in np.flatnonzero(is_outside & (abs(extremes) >= MIN_SENTINEL_MAGNITUDE)):
                value = extremes[index]
                count = int(np.count_nonzero(values[:, index] == value))
                is_candidate = value in COMMON_SENTINELS or count > 1
                if is_candidate and _is_far(value, self.minima[index], self.maxima[index]):
                    raise _build_error(columns[index], value, count)


def _is_far(value: float, minimum: float, maximum: float) -> bool:
    """Return whether `value` is far enough outside [`minimum`, `maximum`] to be a sentinel."""
    is_common = value in COMMON_SENTINELS
    min_distance = MIN_COMMON_SENTINEL_DISTANCE if is_common else MIN_OTHER_SENTINEL_DISTANCE
    return bool(max(minimum - value, value - maximum) > min_distance * (maximum - minimum) > 0)


def _build_error(column: object, value: float, count: int) -> DataError:
    column = column.item() if isinstance(column, np.generic) else column
    rows = "1 row" if count == 1 else f"{count:,} rows"
    message = (
        f"Column {column!r} holds {value:g} in {rows}, far from its other values, so that looks "
        "like a sentinel value: a code for missing data. Make those entries empty, or NaN."
    )
    values = {"column": column, "value": float(value), "count": int(count)}
    return DataError(Diagnostic("sentinel_value", message, values))
