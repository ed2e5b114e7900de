"""Time windows: assign rows to windows, and find the window of a fit that contains a given time."""

from dataclasses import dataclass
from datetime import tzinfo
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from idbayes.core.schema import Variables, get_constant
from idbayes.typing import PerRow
from idbayes.validation.input_table import InputTable
from idbayes.validation.labels import decode_labels, encode_labels
from idbayes.validation.parameters import check_count
from idbayes.validation.row_metadata import convert_to_dates, is_date_column, parse_times

# By default there are this many windows, or as many as have DEFAULT_WINDOW_POINTS points each.
DEFAULT_WINDOW_COUNT = 12
DEFAULT_WINDOW_POINTS = 100
MIN_WINDOW_COUNT = 2
MIN_WINDOW_POINTS = 10

# Values of `dtype.kind`.
DATETIME_KIND = "M"
TIMEDELTA_KIND = "m"
TEMPORAL_KINDS = (DATETIME_KIND, TIMEDELTA_KIND)
NUMERIC_KINDS = ("i", "u", "f")


@dataclass(frozen=True, eq=False, kw_only=True)
class Windows:
    """Consecutive time windows with about equally many points.

    Attributes
    ----------
    window_of_row : ndarray
        The window index of each input row.
    median_times : ndarray
        Each window's median time. Dates are in the data's local time, without a time zone.
    constants : dict
        The fit's `window_reach`, which holds each window's first and last time relative to its
        median, and the `time_zone` of dates that have one.
    """

    window_of_row: np.ndarray
    median_times: np.ndarray
    constants: Variables

    @classmethod
    def from_times(
        cls, row_times: pd.Series, *, point_rows: np.ndarray, n_windows: int | None
    ) -> Windows:
        """Divide the points, whose input rows are `point_rows`, into at most `n_windows` windows.

        Rows with equal `row_times` share a window.
        """
        point_times = row_times.iloc[point_rows]
        if n_windows is None:
            n_windows = min(DEFAULT_WINDOW_COUNT, len(point_times) // DEFAULT_WINDOW_POINTS)
            n_windows = max(n_windows, MIN_WINDOW_COUNT)
        if point_times.nunique() <= check_count("n_windows", n_windows, MIN_WINDOW_COUNT):
            window_of_point = point_times.rank(method="dense")
        else:
            window_of_point = (point_times.rank() - 0.5) * n_windows // len(point_times)

        min_point_count = window_of_point.value_counts().min()
        if min_point_count < MIN_WINDOW_POINTS:
            raise ValueError(
                f"n_windows={n_windows} gives a window of {min_point_count} points, but each "
                f"window requires at least {MIN_WINDOW_POINTS}. Decrease n_windows."
            )
        if window_of_point.nunique() < MIN_WINDOW_COUNT:
            raise ValueError("Every row has the same time. Pass a time that varies between rows.")

        times_by_window = point_times.groupby(window_of_point)
        first_times = times_by_window.min()
        median_times = times_by_window.median()
        last_times = times_by_window.max()
        start_offsets = _convert_to_numbers(first_times - median_times)
        end_offsets = _convert_to_numbers(last_times - median_times)
        constants: dict[str, tuple[tuple[str, ...], np.ndarray]] = {
            "window_reach": (("window", "end"), np.column_stack([start_offsets, end_offsets]))
        }
        if isinstance(row_times.dtype, pd.DatetimeTZDtype):
            encoded_timestamp = encode_labels(pd.Index(median_times[:1]))
            constants["time_zone"] = (("time_zone_dim_0",), encoded_timestamp)
            median_times = median_times.dt.tz_localize(None)
        return cls(
            window_of_row=(first_times.searchsorted(row_times, "right") - 1).clip(0),
            median_times=median_times.to_numpy(),
            constants=constants,
        )


def read_row_times(table: InputTable, time: PerRow | None) -> pd.Series | None:
    """Return each row's time as a float, a date or a duration, or None if there are no times.

    Without `time`, use the table's time column, or else its index or its only column of dates.
    """
    if time is None:
        time = table.time
    if time is None:
        time = _find_dates(table)
    if time is None:
        return None

    times = convert_to_dates(pd.Series(parse_times(table.get_row_values(time, "time"), "time")))
    if times.dtype.kind in TEMPORAL_KINDS:
        return times
    if times.dtype.kind in NUMERIC_KINDS:
        return pd.Series(times.to_numpy(float))
    raise ValueError(
        f"time must be numbers or dates; got {times.iloc[0]!r}. Convert it, as with pd.to_datetime."
    )


def find_window_index(fit: xr.DataTree, median_times: pd.Index, time: Any) -> int:
    """Return the index of the window of `fit` that contains `time`, or of the nearest window.

    Raise ValueError if `time` is farther from every window than half the largest time step.
    """
    fit_time = _convert_to_fit_time(fit, median_times, time)
    offsets = _convert_to_numbers(pd.Series(fit_time - median_times))
    bounds = get_constant(fit, "window_reach", np.zeros((len(median_times), 2)))
    distances = np.maximum(bounds[:, 0] - offsets, offsets - bounds[:, 1])  # Negative inside.
    max_time_step = abs(np.diff(offsets)).max()
    is_near_a_window = distances.min() <= max_time_step / 2
    if not is_near_a_window:
        raise ValueError(
            f"The time {time!r} lies outside the data, whose windows have median times from "
            f"{median_times[0]} to {median_times[-1]}."
        )
    return int(distances.argmin())


def get_time_zone(fit: xr.DataTree) -> tzinfo | None:
    """Return the time zone of the dates that `fit` was given, if they had one."""
    encoded_timestamp = get_constant(fit, "time_zone")
    return None if encoded_timestamp is None else decode_labels(encoded_timestamp).tz


def _find_dates(table: InputTable) -> pd.api.extensions.ExtensionArray | None:
    """Return the dates in the index of `table`, or else in its only metadata column of dates."""
    index = table.labels.to_flat_index().to_series()
    if is_date_column(index):
        return index.array
    if table.metadata is None:
        return None
    date_columns = [column for _, column in table.metadata.items() if is_date_column(column)]
    if len(date_columns) > 1:
        names = ", ".join(repr(column.name) for column in date_columns)
        raise ValueError(f"Several columns hold dates: {names}. Choose one with time=.")
    return date_columns[0].array if date_columns else None


def _convert_to_fit_time(fit: xr.DataTree, median_times: pd.Index, time: Any) -> Any:
    """Convert `time` to the type of `median_times`: a number, a duration or a local date."""
    is_number = isinstance(time, Real) and not isinstance(time, np.timedelta64)
    expects_number = median_times.dtype.kind not in TEMPORAL_KINDS
    if is_number != expects_number:
        raise ValueError(
            f"Each time must have the type of the data's times, such as {median_times[0]}; got "
            f"{time!r}."
        )
    if is_number:
        return time
    if median_times.dtype.kind == TIMEDELTA_KIND:
        return pd.Timedelta(time)
    timestamp = convert_to_dates(pd.Series(parse_times([time], "The time"))).iloc[0]
    if timestamp.tz is None:
        return timestamp
    return timestamp.tz_convert(get_time_zone(fit)).tz_localize(None)


def _convert_to_numbers(differences: pd.Series) -> np.ndarray:
    """Return time `differences` as floats, in seconds if they are durations."""
    if differences.dtype.kind == TIMEDELTA_KIND:
        differences = differences.dt.total_seconds()
    return differences.to_numpy(float)
