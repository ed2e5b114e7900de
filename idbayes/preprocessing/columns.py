"""Detection of columns and rows that carry no information: empty, constant or duplicated."""

from typing import NamedTuple

import numpy as np

from idbayes.diagnostics import Diagnostic
from idbayes.exceptions import format_items
from idbayes.neighbors.row_hashing import find_first_duplicates, hash_rows
from idbayes.preprocessing.imputation import MAX_MISSING_FRACTION
from idbayes.validation.arrays import check_point_count, has_missing_values
from idbayes.validation.input_table import InputTable

CONTINUITY_SAMPLE_SIZE = 50
# With fewer distinct values per entry, the data is discrete and its rows may be equal by chance.
MIN_DISTINCT_VALUE_FRACTION = 0.25


class InformativeEntries(NamedTuple):
    """Masks of the columns that vary, and of the rows that are neither empty nor duplicates."""

    is_varying_column: np.ndarray
    is_empty_row: np.ndarray
    is_duplicate_row: np.ndarray
    diagnostics: list[Diagnostic]


def drop_mostly_missing_columns(table: InputTable) -> tuple[InputTable, list[Diagnostic]]:
    """Drop the columns whose missing fraction is above `MAX_MISSING_FRACTION`."""
    if table.categories or not has_missing_values(table.values):
        return table, []
    is_missing = np.isnan(table.values)
    is_missing = is_missing[~is_missing.all(axis=1)]
    is_dropped = is_missing.sum(axis=0) > MAX_MISSING_FRACTION * len(is_missing)
    if not is_dropped.any():
        return table, []
    names = table.column_names[is_dropped]
    if is_dropped.mean() > MAX_MISSING_FRACTION:
        raise ValueError(
            f"Most of the columns have mostly missing values: {format_items(names)}. Select the "
            "columns that have values, or use Factors, which needs no imputation."
        )
    diagnostic = Diagnostic(
        "mostly_missing_columns",
        f"Excluded for mostly missing values: columns {format_items(names)}.",
        {"columns": names},
    )
    return table.select_columns(np.flatnonzero(~is_dropped)), [diagnostic]


def find_informative_entries(table: InputTable, keep_constant_columns: bool) -> InformativeEntries:
    """Find the columns and rows of a dense `table` that a factor model can use.

    With `keep_constant_columns`, a column is dropped only if it is empty.
    """
    values = table.values
    is_observed = ~np.isnan(values)
    diagnostics = []
    for noun, names, axis in ("columns", table.column_names, 0), ("rows", table.labels, 1):
        sparse_names = names[is_observed.mean(axis=axis) < 1 - MAX_MISSING_FRACTION]
        if len(sparse_names):
            message = f"These {noun} have mostly missing values: {format_items(sparse_names)}."
            diagnostics.append(Diagnostic("mostly_missing_values", message, {noun: sparse_names}))

    if keep_constant_columns:
        is_varying = is_observed.any(axis=0)
    else:
        is_varying = np.fmax.reduce(values) > np.fmin.reduce(values)
    if not is_varying.all():
        names = table.column_names[~is_varying]
        message = f"Dropped as constant: columns {format_items(names)}."
        diagnostics.append(Diagnostic("constant_columns", message, {"columns": names}))

    is_empty = ~is_observed[:, is_varying].any(axis=1)
    is_duplicate = np.zeros(len(values), dtype=bool)
    # Duplicates of continuous measurements would be mistaken for factors.
    sample = values[:CONTINUITY_SAMPLE_SIZE]
    if len(np.unique(sample)) > MIN_DISTINCT_VALUE_FRACTION * sample.size:
        complete = values if is_observed.all() else np.nan_to_num(values)
        first_rows = find_first_duplicates(complete, hash_rows(complete))
        is_duplicate = (first_rows != np.arange(len(values))) & ~is_empty
    if is_varying.any():
        check_point_count(int((~is_empty & ~is_duplicate).sum()), "distinct rows with values")
    return InformativeEntries(is_varying, is_empty, is_duplicate, diagnostics)
