"""Sampling of the rows of large data, and loading of the sample into memory."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from idbayes.diagnostics import Diagnostic
from idbayes.linalg.pearson_residuals import MAX_COUNT_COLUMNS, is_count_data
from idbayes.neighbors.stream import read_rows
from idbayes.preprocessing.options import PreprocessOptions
from idbayes.preprocessing.rows import PreprocessedRows, get_group_members
from idbayes.validation.arrays import (
    check_finite,
    convert_sparse_for_search,
    is_on_disk,
    to_dense_floats,
    to_float_matrix,
)
from idbayes.validation.input_table import InputTable

BYTES_PER_LOADED_ENTRY = 24  # A float64 and two working copies.
MAX_DENSE_ENTRIES = 2**24
MAX_DENSE_ROWS = 100_000
MIN_DENSE_ROWS = 100
COUNT_DETECTION_ROWS = 300


class DenseSample(NamedTuple):
    """The rows for a dense model, and whether they are raw counts. They may still be sparse."""

    rows: PreprocessedRows
    has_counts: bool


def load_rows(table: InputTable, indices: np.ndarray, options: PreprocessOptions) -> Any:
    """Return the rows of `table` at `indices`, as a sparse array or a float matrix in memory."""
    if not is_on_disk(table.values):
        return table.values[indices]
    values = to_float_matrix(read_rows(table.values, indices, options.get_resources()))
    check_finite(values, table.labels[indices], table.columns, allow_missing=True)
    return values


def sample_for_search(
    rows: PreprocessedRows,
    group_of_row: np.ndarray,
    options: PreprocessOptions,
    rng: np.random.Generator,
) -> PreprocessedRows:
    """Return at most `max_points` rows of each group, in the format that is fastest to search."""
    indices = rows.row_indices
    max_row_count = options.get_max_row_count(rows.values)
    if max_row_count and np.bincount(group_of_row).max() > max_row_count:
        samples = []
        for members in get_group_members(group_of_row):
            sample = indices[members]
            if len(sample) > max_row_count:
                sample = rng.choice(sample, max_row_count, replace=False)
            samples.append(sample)
        indices = np.sort(np.concatenate(samples))
    elif not (is_on_disk(rows.values) or sparse.issparse(rows.values)):
        return rows
    if is_on_disk(rows.values):
        required_bytes = BYTES_PER_LOADED_ENTRY * len(indices) * rows.table.column_count
        options.get_resources().check_memory(
            required_bytes, "Preprocessing these rows", "Sample fewer rows"
        )
    values = load_rows(rows.table, indices, options)
    if sparse.issparse(values):
        values = convert_sparse_for_search(values)
    return rows.select_rows(indices, values)


def sample_for_dense_model(
    rows: PreprocessedRows, options: PreprocessOptions, counts: bool | None
) -> DenseSample:
    """Return as many rows as fit in `MAX_DENSE_ENTRIES`, and detect counts if `counts` is None.

    The sample has a fixed seed, so that a model without a `random_seed` is reproducible.
    """
    table = rows.table
    order = np.random.default_rng(0).permutation(table.row_count)
    if counts is None:
        subsample_size = min(COUNT_DETECTION_ROWS, MAX_DENSE_ENTRIES // table.column_count + 1)
        subsample = load_rows(table, np.sort(order[:subsample_size]), options)
        counts = is_count_data(to_dense_floats(subsample))

    dense_column_count = table.column_count
    if counts and sparse.issparse(table.values):  # Only the most variable columns become dense.
        dense_column_count = min(dense_column_count, MAX_COUNT_COLUMNS)
    sample_size = min(
        table.row_count,
        options.get_max_row_count(table.values) or MAX_DENSE_ROWS,
        MAX_DENSE_ENTRIES // dense_column_count,
    )
    if sample_size < min(table.row_count, MIN_DENSE_ROWS):
        raise ValueError(
            f"{table.column_count:,} columns are too many to hold {MIN_DENSE_ROWS} rows in memory. "
            "Select among them, or apply a random projection to a few thousand columns first."
        )
    indices = np.sort(order[:sample_size])
    return DenseSample(rows.select_rows(indices, load_rows(table, indices, options)), counts)


def diagnose_sampling(sample_size: int, row_count: int, is_for_search: bool) -> list[Diagnostic]:
    """Report that only `sample_size` of `row_count` rows are used, if that is so."""
    if sample_size == row_count:
        return []
    consequence = "; smaller scales are not resolved" if is_for_search else ""
    message = f"Sampled {sample_size:,} of the {row_count:,} rows{consequence}."
    return [Diagnostic("sampled_rows", message, {"sampled": sample_size, "total": row_count})]
