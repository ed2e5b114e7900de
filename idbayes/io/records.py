"""Splitting of delimited text into records and fields, and recognition of comment lines."""

import re
from collections.abc import Iterator
from statistics import mode
from typing import NamedTuple

import numpy as np
import pandas as pd

from idbayes.io.number_parsing import is_number

WHITESPACE_DELIMITER = " "  # Stands for any sequence of spaces and tabs.
COMMENT_MARKERS = "#%@"
# A line that starts with a comment marker, a Grace directive, or a Markdown code fence.
COMMENT_PATTERN = r"[ \t]*(?:[#@%]+(?:[ !].*)?|@(?:TYPE|type|target|with) .*|```\w*)$"
# One line, or several if a quoted field contains line breaks.
RECORD_PATTERN = r'(?m)^(?:(?:^|(?<=[,;\t|]))"(?:[^"]|""){0,5000}+"(?=[,;\t|]|$)|[^\n"]++|")*+$'
SPACED_DECIMAL_COMMAS = re.compile(r"-?\d+(,\d+)?( +-?\d+(,\d+)?)+")
# A delimiter must occur in more than this fraction of the records.
MIN_DELIMITED_FRACTION = 0.7


class Dialect(NamedTuple):
    """How the records of a text split into fields.

    `is_padded` is True if a space follows the delimiter in the data rows, as in "1, 2, 3".
    """

    delimiter: str
    field_count: int
    is_padded: bool

    @classmethod
    def from_records(cls, records: list[str]) -> Dialect:
        """Infer the dialect from records that are neither blank nor comments."""
        data_records = records[len(records) // 2 :]  # The first half may hold titles.
        delimiter = _detect_delimiter(data_records)
        # `mode` returns the first of tied values, so the last records have priority.
        field_count = mode(len(split_fields(record, delimiter)) for record in reversed(records))
        is_padded = all(f"{delimiter} " in record for record in data_records)
        return cls(delimiter=delimiter, field_count=field_count, is_padded=is_padded)

    def is_table_row(self, marked_line: str) -> bool:
        """Return whether a line that matches `COMMENT_PATTERN` is a row of the table.

        A name may start with "%" or "@", as "% fat" does. Such a line is a row if it has the
        table's fields, and is neither prose nor commented-out numbers. "#" is the usual comment
        marker, so `csv_dialect` takes a header from such a line only if there is no other.
        """
        if self.delimiter == WHITESPACE_DELIMITER or not marked_line.lstrip().startswith(
            ("%", "@")
        ):
            return False
        fields = split_fields(marked_line, self.delimiter)
        # R writes no header field above its row names.
        if len(fields) not in (self.field_count, self.field_count - 1):
            return False
        nonempty_count = sum(field != "" for field in fields)
        if nonempty_count < 2 or nonempty_count <= self.field_count / 2:
            return False
        is_prose = not self.is_padded and f"{self.delimiter} " in marked_line
        first_field = pd.Series([fields[0].lstrip("%@")])
        return not is_prose and not is_number(first_field).item()

    def remove_comments(self, text: str) -> str:
        """Return `text` with each comment line emptied, which preserves the line numbers."""

        def replace_line(match: re.Match[str]) -> str:
            return match[0] if self.is_table_row(match[0]) else ""

        return re.sub(f"(?m)^{COMMENT_PATTERN}", replace_line, text)


def has_comment_marker(record: str) -> bool:
    return re.match(COMMENT_PATTERN, record) is not None


def iterate_records(text: str) -> Iterator[tuple[int, str]]:
    """Yield each record of `text` that is not blank, after the index of its first line."""
    line_index = 0
    for match in re.finditer(RECORD_PATTERN, text):
        record = match[0]
        if record.strip(' \t,;|"'):
            yield line_index, record
        line_index += record.count("\n") + 1


def split_fields(record: str, delimiter: str) -> list[str]:
    """Return the fields of `record`, without surrounding quotes and whitespace."""
    if delimiter == WHITESPACE_DELIMITER:
        field_pattern = r'"[^"]*"|\S+'
    else:
        escaped = re.escape(delimiter)
        field_pattern = rf'(?:^|{escaped}) *("(?:[^"]|"")*"|[^{escaped}]*)'
    # The leading space makes an empty first field match separately from the second.
    return [field.strip(' \t"') for field in re.findall(field_pattern, " " + record)]


def _detect_delimiter(records: list[str]) -> str:
    """Return the first of tab, ";", "|" and "," that most `records` contain outside quotes."""
    unquoted = [re.sub(r'"[^"]*"|\{.*\}', "q", record).strip(" ") for record in records]
    if all(SPACED_DECIMAL_COMMAS.fullmatch(record) for record in unquoted):
        return WHITESPACE_DELIMITER
    for delimiter in "\t;|,":
        if np.mean([delimiter in record for record in unquoted]) > MIN_DELIMITED_FRACTION:
            return delimiter
    return WHITESPACE_DELIMITER
