"""Detection of a text table's header: in its first rows, or in the comments above them."""

import re
from collections import Counter

import numpy as np
import pandas as pd

from idbayes.io.edge_lists import find_endpoint_names
from idbayes.io.number_parsing import parse_numbers
from idbayes.io.records import WHITESPACE_DELIMITER, Dialect, split_fields

UNNAMED_INDEX_COLUMN = "Unnamed: 0"  # The name that pandas gives to an index column without one.
DEFAULT_NAME_PREFIX = "column "
# Text of one length in every row is taken for aligned sequences from this length on.
MIN_SEQUENCE_LENGTH = 8
# A first row of 0, 1, 2, ... is a header from this many columns on, even above integer data.
MIN_NUMBERED_COLUMNS = 5
# A first row of other numbers can be a header from this many columns on.
MIN_NUMERIC_NAME_COLUMNS = 3
SAVETXT_NUMBER = re.compile(r"-?\d\.\d{18}e[-+]\d+")  # The default format of `np.savetxt`.


def find_first_row(
    entries: np.ndarray, column_indices: np.ndarray, has_header: bool | None
) -> tuple[int, bool]:
    """Find the first row of the table, below any titles.

    Parameters
    ----------
    entries : ndarray of str
        The first records of the file, with a column for each of `column_indices`.
    column_indices : ndarray of int
        The indices of those columns in the file.
    has_header : bool or None
        Whether the table has a header, or None to detect that.

    Returns
    -------
    row_index : int
        The index of the first row in `entries`.
    is_header : bool
        Whether that row holds the column names.
    """
    values, is_text = parse_numbers(entries)
    is_number = ~np.isnan(values)
    is_nonempty = entries != ""
    middle = len(entries) // 2
    is_numeric_column = is_number[middle:].sum(axis=0) > is_text[middle:].sum(axis=0)
    # For each row, over the numeric columns:
    number_counts = is_number[:, is_numeric_column].sum(axis=1)
    text_counts = is_text[:, is_numeric_column].sum(axis=1)
    nonempty_counts = is_nonempty.sum(axis=1)
    is_majority_nonempty = nonempty_counts > is_nonempty.any(axis=0).sum() / 2

    if has_header is not False:
        for row_index, row in enumerate(entries):
            if find_endpoint_names(row):
                return row_index, True
        # Of the rows above the numbers that have text in a numeric column, take the fullest.
        first_numeric_index = int((2 * number_counts > is_numeric_column.sum()).argmax())
        name_counts = np.where(is_majority_nonempty & (text_counts > 0), nonempty_counts, 0)
        name_counts = name_counts[:first_numeric_index]
        if name_counts.any():
            return int(name_counts.argmax()), True

    is_table_row = number_counts > text_counts if is_numeric_column.any() else is_majority_nonempty
    row_index = int(is_table_row.argmax())
    first_row = entries[row_index]
    other_rows = entries[row_index + 1 :]
    if has_header is not None:
        return row_index, has_header
    if len(other_rows) == 0:
        return row_index, True
    if not first_row[0] and other_rows[:, 0].all():  # pandas writes no name above its index.
        return row_index, True
    if not is_numeric_column.any():
        return row_index, _is_text_header(first_row, other_rows)
    is_header = _is_numeric_header(
        first_row[is_numeric_column],
        values[row_index:, is_numeric_column],
        column_indices[is_numeric_column],
    )
    return row_index, is_header


def _is_text_header(first_row: np.ndarray, other_rows: np.ndarray) -> bool:
    """Return whether `first_row` is the header of a table without numeric columns.

    Aligned sequences have one length, and categories and node names recur. A header does neither.
    """
    lengths = {len(entry) for entry in other_rows[:, -1]}
    if len(lengths) == 1 and min(lengths) >= MIN_SEQUENCE_LENGTH:
        return len(first_row[-1]) not in lengths
    return set(first_row).isdisjoint(other_rows.ravel())


def _is_numeric_header(
    first_row_text: np.ndarray, values: np.ndarray, column_indices: np.ndarray
) -> bool:
    """Return whether the first row of `values` is a header: column numbers, years or wavelengths.

    `first_row_text` is that row as written, and `column_indices` are the columns' file positions.
    """
    first_row = values[0]
    other_rows = pd.DataFrame(values[1:])
    column_count = len(first_row)
    is_column_numbering = (
        column_count > 1 and first_row[0] in (0, 1) and np.ptp(column_indices - first_row) == 0
    )
    is_integer_above_fractions = (
        all(entry.isdigit() for entry in first_row_text)
        and (other_rows % 1 > 0).mean(axis=None) > 0.5
    )
    if is_column_numbering and (is_integer_above_fractions or column_count >= MIN_NUMBERED_COLUMNS):
        return True
    if column_count < MIN_NUMERIC_NAME_COLUMNS or len(set(first_row)) < column_count:
        return False
    column_ranges = other_rows.max() - other_rows.min()
    is_out_of_range = (abs(first_row - other_rows.median()) > column_ranges).all()
    return bool(is_integer_above_fractions or is_out_of_range)


def find_commented_names(
    text: str, first_line_index: int, dialect: Dialect, markers: str
) -> list[str]:
    """Return the column names that the comments above the table give, or an empty list.

    The sources are, by priority: Grace's legends, PLUMED's FIELDS line, and the last comment,
    where `np.savetxt` writes its header. A source counts only if it has a name for each column.

    Parameters
    ----------
    text : str
        The content of the file.
    first_line_index : int
        The index of the line on which the table starts.
    dialect : Dialect
        The delimiter and the number of columns.
    markers : str
        The characters that may start the last comment.
    """
    *lines_above, table_text = text.split("\n", first_line_index)
    preamble = "\n".join(lines_above)
    plumed_fields = _find_plumed_fields(text) if "#! FIELDS" in preamble else None
    legends = re.findall(r'(?m)^@ *(?:xaxis +label|s\d+ +legend) +"(.*)"', preamble)
    comments = [line for line in lines_above if line.startswith(tuple(markers))]
    if legends:
        names = legends
    elif plumed_fields is not None:
        names = split_fields(plumed_fields, dialect.delimiter)
    elif comments:
        first_data_line = table_text.partition("\n")[0]
        names = _split_last_comment(comments, first_data_line, dialect)
    else:
        names = []
    return names if len(names) == dialect.field_count and any(names) else []


def _find_plumed_fields(text: str) -> str | None:
    """Return the names on PLUMED's FIELDS line, and check that each later one agrees with it."""
    matches = list(re.finditer("(?m)^#! FIELDS (.*)", text))
    if not matches:
        return None
    fields = matches[0][1]
    for match in matches[1:]:
        if match[1].split() != fields.split():
            line_number = text.count("\n", 0, match.start()) + 1
            raise ValueError(
                f"Line {line_number} lists other fields ({match[1].strip()}) than the first "
                "FIELDS line. Split the file at that line."
            )
    return fields


def _split_last_comment(comments: list[str], first_data_line: str, dialect: Dialect) -> list[str]:
    """Return the fields of the last of `comments`.

    Its marker may belong to the first name, as in "# of visits". The marker is kept unless the
    file shows that it is a comment prefix: another line has it too, or the fields are delimited by
    whitespace, or the numbers are in the format of `np.savetxt`.
    """
    header_line = comments[-1]
    marker = header_line[0]
    fields_as_written = split_fields(header_line, dialect.delimiter)
    fields_without_marker = split_fields(
        re.sub(f"^{marker}+!? *", "", header_line), dialect.delimiter
    )
    if dialect.delimiter == WHITESPACE_DELIMITER:
        return fields_without_marker
    is_marker_repeated = any(line.startswith(marker) for line in comments[:-1])
    if is_marker_repeated or SAVETXT_NUMBER.match(first_data_line):
        return fields_without_marker
    return fields_as_written


def build_column_names(header: list[str], column_count: int, has_last_column: bool) -> list[str]:
    """Return `column_count` unique names, with a default for each that `header` lacks.

    `has_last_column` is whether the last column holds data. If it does and `header` is one name
    short, the first column holds row names, as R writes them.
    """
    names = header[:column_count]
    if header and len(header) == column_count - 1 and has_last_column:
        names = ["", *names]
    if names and not names[0]:
        names[0] = UNNAMED_INDEX_COLUMN
    names += [""] * (column_count - len(names))

    unique_names = []
    occurrences = Counter[str]()
    for position, name in enumerate(names, start=1):
        name = name or f"{DEFAULT_NAME_PREFIX}{position}"
        occurrences[name] += 1
        unique_names.append(name if occurrences[name] == 1 else f"{name} ({occurrences[name]})")
    return unique_names
