"""Detection of a text table's layout: its dialect, its header and its first line of data."""

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd

from idbayes.diagnostics import Diagnostic
from idbayes.io.headers import build_column_names, find_commented_names, find_first_row
from idbayes.io.number_parsing import detect_decimal_mark, is_number
from idbayes.io.records import (
    COMMENT_MARKERS,
    WHITESPACE_DELIMITER,
    Dialect,
    has_comment_marker,
    iterate_records,
    split_fields,
)

# The layout is detected from this many of the first records, and this many evenly spaced columns.
SAMPLE_RECORD_COUNT = 60
SAMPLE_COLUMN_COUNT = 100


@dataclass(frozen=True, kw_only=True)
class Layout:
    """How to parse a text table.

    Attributes
    ----------
    dialect : Dialect
        The delimiter and the number of fields.
    decimal_mark : {".", ","}
        The decimal mark of the numbers.
    column_names : list of str
        A unique name for each column.
    has_header : bool
        Whether the file gives the names, in a header row or in a comment.
    skipped_line_count : int
        The number of lines above the data: titles, comments and the header.
    diagnostics : tuple of Diagnostic
        What was skipped or assumed.
    """

    dialect: Dialect
    decimal_mark: str
    column_names: list[str]
    has_header: bool
    skipped_line_count: int
    diagnostics: tuple[Diagnostic, ...]


def detect_layout(text: str, *, has_header: bool | None, decimal_mark: str | None) -> Layout:
    """Return the layout of the table in `text`. An argument that is None is detected."""
    dialect, records = _sample_records(text)
    line_indices = list(records)
    rows = [split_fields(record, dialect.delimiter) for record in records.values()]
    column_count = dialect.field_count
    column_indices = np.unique(np.linspace(0, column_count - 1, SAMPLE_COLUMN_COUNT).astype(int))
    padded_rows = [(row + [""] * column_count)[:column_count] for row in rows]
    entries = np.array(padded_rows, dtype=object)[:, column_indices]

    first_index, is_header = find_first_row(entries, column_indices, has_header)
    header = []
    diagnostics = []
    if not is_header:
        # Any comment splits on whitespace, so there only "#", which np.savetxt writes, counts.
        markers = "#" if dialect.delimiter == WHITESPACE_DELIMITER else COMMENT_MARKERS
        header = find_commented_names(text, line_indices[first_index], dialect, markers)
    elif has_header and not find_first_row(entries, column_indices, None)[1]:
        # The user declares a header, and the first row looks like data: prefer a comment's names.
        header = find_commented_names(text, line_indices[first_index], dialect, COMMENT_MARKERS)
        if header:
            is_header = False
            line_number = line_indices[first_index] + 1
            message = f"Read the header from a comment, and line {line_number} as data."
            diagnostics.append(Diagnostic("commented_header", message, {"line": line_number}))
    if is_header:
        header = rows[first_index]
        if dialect.delimiter == WHITESPACE_DELIMITER:  # "#x y z" is a commented header.
            header[0] = re.sub(r"^#(?=\w)", "", header[0])
    data_index = first_index + 1 if is_header else first_index
    if data_index == len(rows):
        raise ValueError("The file has a header but no rows of data.")
    data_entries = entries[data_index:]
    column_names = build_column_names(header, column_count, any(data_entries[:, -1]))

    if first_index > 0:
        message = f"Skipped {first_index} line(s) of titles above the data."
        diagnostics.append(Diagnostic("title_lines", message, {"line_count": first_index}))
    sampled_names = pd.Series(column_names)[column_indices[1:]]
    if is_header and has_header is None and is_number(sampled_names).any():
        line_number = line_indices[first_index] + 1
        message = f"Read line {line_number} as the header. If it is data, pass --no-header."
        diagnostics.append(Diagnostic("numeric_header", message, {"line": line_number}))
    if decimal_mark is None:
        decimal_mark = detect_decimal_mark(data_entries.ravel(), dialect.delimiter)
    return Layout(
        dialect=dialect,
        decimal_mark=decimal_mark,
        column_names=column_names,
        has_header=bool(header),
        skipped_line_count=line_indices[data_index],
        diagnostics=tuple(diagnostics),
    )


def _sample_records(text: str) -> tuple[Dialect, dict[int, str]]:
    """Return the dialect of `text`, and its first records other than comments, by line index."""
    records = {}
    marked_records = {}
    for line_index, record in iterate_records(text):
        if has_comment_marker(record):
            marked_records[line_index] = record
        else:
            records[line_index] = record
        if len(records) == SAMPLE_RECORD_COUNT:
            break
    if not records:
        raise ValueError("The file is empty, or has only comments.")
    dialect = Dialect.from_records(list(records.values()))
    for line_index, record in marked_records.items():
        if dialect.is_table_row(record):
            records[line_index] = record
    return dialect, dict(sorted(records.items()))
