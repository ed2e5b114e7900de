"""Parsing of per-row metadata: covariates, dates and times."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from idbayes.validation.arrays import MIN_POINTS
from idbayes.validation.conversion import convert_to_native

MAX_COVARIATE_LEVELS = 30
DATE_SCREENING_ROWS = 20
ONE_DAY = pd.Timedelta(days=1)


def get_group_keys(by: Any) -> list[Any]:
    """Return the row keys in `by`: several column names, or one name or array of labels."""
    if isinstance(by, list) and len(by) < MIN_POINTS and {type(key) for key in by} == {str}:
        return by
    if isinstance(by, pd.MultiIndex | list):
        return [pd.Index(list(by), tupleize_cols=False)]  # A tuple is one label.
    return [by]


def get_named_covariates(covariates: Any) -> dict[Any, Any]:
    """Return each covariate's values, or the name of its metadata column, by its name."""
    if not isinstance(covariates, pd.DataFrame | pd.Series):
        # Other libraries' tables have no row labels, so their values are matched by position.
        covariates = convert_to_native(covariates)
        if isinstance(covariates, pd.DataFrame):
            return {name: column.array for name, column in covariates.items()}
        if isinstance(covariates, pd.Series):
            return {covariates.name or "x": covariates.array}
    if isinstance(covariates, pd.DataFrame | Mapping):
        return dict(covariates.items())
    if isinstance(covariates, str):
        return {covariates: covariates}
    if _is_name_list(covariates):
        return {name: name for name in covariates}
    if np.ndim(covariates) == 1:
        return {getattr(covariates, "name", None) or "x": covariates}
    if np.ndim(covariates) != 2:
        raise ValueError(
            "covariates must be a table, a dict of columns, or names of X's columns; got shape "
            f"{np.shape(covariates)}."
        )
    return {f"x{index}": column for index, column in enumerate(np.transpose(covariates))}


def build_covariate_table(covariates: Mapping[Any, pd.Series]) -> pd.DataFrame:
    """Return the covariates as floats. Dates are in days, and categories are indicators."""
    columns: dict[str, Any] = {}
    for name, covariate in covariates.items():
        values = convert_to_dates(covariate)
        if values.dtype.kind in "mM":
            columns[f"{name} (days)"] = (values - values.min()) / ONE_DAY
        elif pd.api.types.is_numeric_dtype(values):
            columns[str(name)] = values
        else:
            columns |= _build_indicators(name, values)
    table = pd.DataFrame(columns, dtype=float)
    if table.empty or not np.isfinite(table.to_numpy()).all():
        raise ValueError("covariates must hold at least one column, and no infinite values.")
    return table


def parse_times(values: Any, name: str, *, compare_ranks: bool = False) -> Any:
    """Return text `values` as dates, and any other values unchanged.

    If either the day or the month may come first, the format that makes the dates monotonic is
    used. If neither or both do, the two must give the same dates or, with `compare_ranks`, the
    same order. `name` is the parameter that `values` was passed as.
    """
    if np.ndim(values) != 1 or pd.api.types.infer_dtype(np.asarray(values)) != "string":
        return values
    text = pd.Series(values).astype("str").str.strip()
    candidates = _parse_date_formats(text)
    monotonic_candidates = [
        dates
        for dates in candidates
        if dates.is_monotonic_increasing or dates.is_monotonic_decreasing
    ]
    if len(monotonic_candidates) == 1:
        return monotonic_candidates[0]
    compared = [dates.rank() if compare_ranks else dates for dates in candidates]
    if candidates and compared[0].equals(compared[-1]):
        return candidates[0]
    problem = "may have the day or the month first" if candidates else "is not numbers or dates"
    raise ValueError(f"{name} {problem}, as in {text.iloc[0]!r}. Write dates as 2024-01-31.")


def convert_to_dates(values: pd.Series) -> pd.Series:
    """Return dates of any type as timestamps in their own time zone, and other values unchanged."""
    values = values.infer_objects()
    if isinstance(values.dtype, pd.PeriodDtype):
        return values.dt.to_timestamp()
    if pd.api.types.infer_dtype(values) in ("date", "datetime", "datetime64"):
        return _convert_time_zone(pd.to_datetime(values, utc=True), values.iloc[0])
    return values


def is_date_column(values: pd.Series) -> bool:
    """Return whether `values` holds dates or durations, or text with several fields of a date."""
    if pd.api.types.infer_dtype(np.asarray(values)) != "string":
        return convert_to_dates(values).dtype.kind in "mM"
    text = values.astype("str").str.strip()
    return bool(text.str.contains(r"\d\D+\d").all() and _parse_date_formats(text))


def _is_name_list(covariates: Any) -> bool:
    """Return whether `covariates` is a short list of column names, and not a value for each row."""
    if not isinstance(covariates, list | tuple) or not 0 < len(covariates) < MAX_COVARIATE_LEVELS:
        return False
    return all(type(name) is str for name in covariates)


def _build_indicators(name: Any, values: pd.Series) -> dict[str, pd.Series]:
    """Return an indicator for each level but the first, or for the only level."""
    _, levels = pd.factorize(values, sort=True)
    if len(levels) > MAX_COVARIATE_LEVELS:
        raise ValueError(
            f"Covariate {name!r} has {len(levels):,} categories, and may have at most "
            f"{MAX_COVARIATE_LEVELS}. Convert it to numbers, or use Groups."
        )
    if len(levels) > 1:
        levels = levels[1:]
    return {f"{name}[{level}]": values == level for level in levels}


def _convert_time_zone(utc_dates: pd.Series, first_value: Any) -> pd.Series:
    """Return `utc_dates` in the time zone of `first_value`, or in none if it has none."""
    time_zone = pd.Timestamp(first_value).tz
    if time_zone is None:
        return utc_dates.dt.tz_localize(None)
    return utc_dates.dt.tz_convert(time_zone)


def _parse_date_formats(text: pd.Series) -> list[pd.Series]:
    """Return the dates in ISO 8601 format or, failing that, in each other format that fits."""
    # Parsing a column of names entry by entry would be slow.
    if not text.iloc[:DATE_SCREENING_ROWS].str.contains(r"\d").all():
        return []
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        candidates = [pd.to_datetime(text, errors="coerce", utc=True, format="ISO8601")]
        if candidates[0].hasnans:
            candidates = [
                pd.to_datetime(text, errors="coerce", utc=True, dayfirst=dayfirst)
                for dayfirst in (True, False)
            ]
        return [
            _convert_time_zone(dates, text.iloc[0]) for dates in candidates if not dates.hasnans
        ]
