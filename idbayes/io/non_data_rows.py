"""Detection of the rows of a text table that are not data: units, footnotes and totals."""

import re

import numpy as np
import pandas as pd

SUMMARY_LABEL = r"(?:(?:grand )?totals?|sum|mean|average|count)\W*"
# Three words, a colon, or punctuation alone. Shorter text may name a row that has no values.
FOOTNOTE = re.compile(r"\w\W+\w+\W+\w|:|^\W+$")
# Any text but a detection limit or a missing value.
UNIT = re.compile(r"(?![<>]|n\.?[ad]\.?$|n/a|nan|null|none|.*lo[dq]).*[^-.?]", re.IGNORECASE)
MAX_SUMMARY_LABEL_LENGTH = 12
# The number of rows that `DataFrame.describe` writes.
MAX_SUMMARY_ROWS = 8
# A table with fewer numeric rows than this is not searched for summaries.
MIN_ROWS_FOR_SUMMARY = 6
# A written summary may be rounded. It matches within the sum of these two tolerances.
SUMMARY_TOLERANCE_IN_STDS = 0.01
SUMMARY_RELATIVE_TOLERANCE = 1e-3
# A summary row must match in more than this fraction of its columns.
MIN_MATCHING_FRACTION = 0.7
# A total without a label must also match in at least this many columns.
MIN_UNLABELED_MATCHES = 3


def find_annotation_rows(
    values: np.ndarray, entries: np.ndarray, is_numeric_column: np.ndarray, column_names: list[str]
) -> np.ndarray:
    """Return a boolean mask of the rows of units, the repeated headers and the footnotes.

    Parameters
    ----------
    values : ndarray of float
        The numeric columns. An annotation row is NaN in all of them.
    entries : ndarray of str
        The columns that contain any text, as written.
    is_numeric_column : ndarray of bool
        For each column of `entries`, whether it is mostly numbers.
    column_names : list of str
        The header.
    """
    is_annotation = np.zeros(len(values), dtype=bool)
    if values.size == 0:
        return is_annotation
    has_no_number = np.isnan(values).all(axis=1)
    is_above_data = np.minimum.accumulate(has_no_number)
    is_below_data = np.minimum.accumulate(has_no_number[::-1])[::-1]
    for index in np.flatnonzero(has_no_number):
        texts = [entry for entry in entries[index] if entry]
        has_unit = any(UNIT.match(entry) for entry in entries[index, is_numeric_column])
        is_prose = len(texts) == 1 and FOOTNOTE.search(texts[0]) is not None
        is_annotation[index] = (
            (is_above_data[index] and has_unit)
            or (is_below_data[index] and is_prose)
            or set(texts) <= set(column_names)
        )
    return is_annotation


def find_summary_rows(
    values: np.ndarray, entries: np.ndarray, line_numbers: pd.Index
) -> np.ndarray:
    """Return a boolean mask of a closing total, mean or count, and of the rows below it.

    The candidate is the first row with a unique label such as "Total", or else the last numeric
    row. It is a summary only if its numbers match those computed from the rows above it.

    Parameters
    ----------
    values : ndarray of float
        The numeric columns.
    entries : ndarray of str
        The columns that contain any text, as written.
    line_numbers : Index
        Each row's line in the file.

    Raises
    ------
    ValueError
        If a row is labeled as a summary, but is not one.
    """
    is_summary = np.zeros(len(values), dtype=bool)
    numeric_indices = np.flatnonzero(np.isfinite(values).any(axis=1))
    if len(numeric_indices) < MIN_ROWS_FOR_SUMMARY:
        return is_summary
    labels = pd.Series(
        entries[numeric_indices].ravel(),
        index=numeric_indices.repeat(entries.shape[1]),
        dtype="str",
    )
    labels = labels[labels.str.len() <= MAX_SUMMARY_LABEL_LENGTH].drop_duplicates(keep=False)
    labeled_indices = labels.index[labels.str.fullmatch(SUMMARY_LABEL, case=False)]
    is_labeled = len(labeled_indices) > 0
    index = labeled_indices[0] if is_labeled else numeric_indices[-1]

    is_near_end = (numeric_indices > index).sum() < MAX_SUMMARY_ROWS
    if _is_summary_row(values[index], values[:index], is_labeled) and is_near_end:
        is_summary[index:] = True
    elif is_labeled:
        raise ValueError(
            f"Line {line_numbers[index]} is labeled as a total or mean, but is not a closing "
            "summary of the rows above it. Delete the line, or change its label if it is data."
        )
    return is_summary


def _is_summary_row(row: np.ndarray, rows_above: np.ndarray, is_labeled: bool) -> bool:
    """Return whether `row` is the sum of `rows_above` or, if `is_labeled`, their mean or count."""
    table = pd.DataFrame(rows_above)
    column_stds = table.std().to_numpy()
    is_comparable = np.isfinite(row) & (column_stds > 0)
    if is_labeled:
        summaries = np.array([table.sum(), table.mean(), table.count()])
    else:
        summaries = np.array([table.sum()])
    tolerance = SUMMARY_TOLERANCE_IN_STDS * column_stds + SUMMARY_RELATIVE_TOLERANCE * abs(
        summaries
    )
    is_match = (abs(row - summaries) <= tolerance) & is_comparable
    match_count = is_match.sum(axis=1).max()
    if not is_labeled and match_count < MIN_UNLABELED_MATCHES:
        return False
    return bool(match_count > MIN_MATCHING_FRACTION * is_comparable.sum())
