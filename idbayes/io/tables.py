"""Parsing of delimited text into a DataFrame that is indexed by line number."""

import re
from collections.abc import Hashable
from dataclasses import dataclass
from io import BytesIO
from typing import Any

import numpy as np
import pandas as pd

from idbayes.diagnostics import Diagnostic
from idbayes.exceptions import format_items
from idbayes.io.csv_dialect import Layout, detect_layout
from idbayes.io.headers import DEFAULT_NAME_PREFIX
from idbayes.io.non_data_rows import find_annotation_rows, find_summary_rows
from idbayes.io.number_parsing import parse_numbers
from idbayes.io.records import WHITESPACE_DELIMITER

EXCERPT_LENGTH = 20  # The number of characters of a skipped line that its diagnostic quotes.


@dataclass(frozen=True)
class TextTable:
    """A table in delimited text. `content` is UTF-8, with the comment lines emptied."""

    content: bytes
    layout: Layout

    @classmethod
    def from_text(
        cls, text: str, *, has_header: bool | None, decimal_mark: str | None
    ) -> TextTable:
        """Detect the layout of `text`. The keywords override the detection unless they are None."""
        text = text.replace("\r\n", "\n").replace("\r", "\n").replace("\0", "")
        layout = detect_layout(text, has_header=has_header, decimal_mark=decimal_mark)
        return cls(content=layout.dialect.remove_comments(text).encode(), layout=layout)

    def parse_data(self) -> tuple[pd.DataFrame, list[Diagnostic]]:
        """Return the data rows, and a diagnostic for each kind of row or column that was skipped.

        A column is numeric if each of its entries is a number or a missing value.
        """
        raw_table = self._read_csv().dropna(how="all")
        line_numbers = raw_table.index
        # pandas has parsed the plain numbers. Its text columns may hold formatted ones.
        text_table = raw_table.select_dtypes(exclude=["number", "bool"])
        numeric_table = raw_table.drop(columns=text_table.columns)
        entries = text_table.fillna("").astype(str).map(str.strip).to_numpy(dtype=object)
        numbers, is_text = parse_numbers(entries, self.layout.decimal_mark)
        is_majority_numeric = np.isfinite(numbers).sum(axis=0) > is_text.sum(axis=0)
        values = np.hstack([numeric_table.to_numpy(dtype=float), numbers[:, is_majority_numeric]])

        is_blank = numeric_table.isna().all(axis=1).to_numpy() & (entries == "").all(axis=1)
        is_annotation = find_annotation_rows(
            values, entries, is_majority_numeric, self.layout.column_names
        )
        is_skipped = (is_annotation & ~is_blank) | find_summary_rows(values, entries, line_numbers)
        is_data = ~(is_blank | is_skipped)

        has_text = is_text[is_data].any(axis=0)
        converted = pd.DataFrame(
            numbers[:, ~has_text], index=line_numbers, columns=text_table.columns[~has_text]
        )
        strings = pd.DataFrame(
            entries[:, has_text],
            index=line_numbers,
            columns=text_table.columns[has_text],
            dtype="str",
        )
        table = pd.concat([numeric_table, converted, strings.mask(strings == "")], axis=1)
        table = table.loc[is_data]
        empty_columns = table.columns[table.isna().all()]

        diagnostics = list(self.layout.diagnostics)
        diagnostics += _diagnose_skipped_rows(line_numbers[is_skipped], entries[is_skipped])
        if len(table) > 0:
            diagnostics += _diagnose_blank_lines(line_numbers[~is_blank])
        diagnostics += _diagnose_empty_columns(empty_columns)
        return table[raw_table.columns.drop(empty_columns)], diagnostics

    def read_verbatim(self, columns: list[Hashable]) -> pd.DataFrame:
        """Return `columns` as unconverted text, so that an identifier such as "007" is intact."""
        return self._read_csv(usecols=columns, dtype="str")[columns]

    def _read_csv(self, **read_options: Any) -> pd.DataFrame:
        """Return a row for each line below the header. `read_options` go to `pd.read_csv`."""
        layout = self.layout
        delimiter = layout.dialect.delimiter
        first_line_number = layout.skipped_line_count + 1
        data_content = self.content.split(b"\n", layout.skipped_line_count)[-1]
        try:
            table = pd.read_csv(
                BytesIO(data_content),
                sep=r"\s+" if delimiter == WHITESPACE_DELIMITER else delimiter,
                decimal=layout.decimal_mark,
                names=layout.column_names,
                skipinitialspace=True,
                skip_blank_lines=False,
                keep_default_na=False,
                na_values=[""],
                low_memory=False,
                **read_options,
            )
        except pd.errors.ParserError as error:
            cause = _format_parser_error(error, layout.skipped_line_count)
            raise ValueError(f"The rows have inconsistent fields: {cause}.") from None
        if not isinstance(table.index, pd.RangeIndex):  # pandas makes surplus fields an index.
            raise ValueError(
                f"The rows have inconsistent fields: line {first_line_number} has more than the "
                f"{len(layout.column_names)} of the other lines."
            )
        index = pd.RangeIndex(first_line_number, first_line_number + len(table), name="line")
        # The copy consolidates the columns into one block, without which a wide table is slow.
        return table.set_axis(index).copy()


def _format_parser_error(error: pd.errors.ParserError, skipped_line_count: int) -> str:
    """Return the cause in pandas' message, with line numbers that count from the file's start."""

    def offset_line_number(match: re.Match[str]) -> str:
        return str(int(match[0]) + skipped_line_count)

    message = re.sub(r"(?<=line )\d+", offset_line_number, str(error))
    return message.split(": ")[-1].strip()


def _diagnose_skipped_rows(line_numbers: pd.Index, entries: np.ndarray) -> list[Diagnostic]:
    if len(line_numbers) == 0:
        return []
    descriptions = []
    for line_number, row in zip(line_numbers, entries, strict=True):
        excerpt = " ".join(row).strip()[:EXCERPT_LENGTH]
        descriptions.append(f"{line_number} ({excerpt!r})")
    message = f"Skipped totals or text in line(s) {format_items(descriptions)}."
    return [Diagnostic("non_data_lines", message, {"lines": line_numbers.tolist()})]


def _diagnose_blank_lines(nonblank_line_numbers: pd.Index) -> list[Diagnostic]:
    blank_count = int(np.ptp(nonblank_line_numbers)) + 1 - len(nonblank_line_numbers)
    if blank_count == 0:
        return []
    message = f"Skipped {blank_count:,} empty or comment line(s) among the data."
    return [Diagnostic("blank_lines", message, {"line_count": blank_count})]


def _diagnose_empty_columns(empty_columns: pd.Index) -> list[Diagnostic]:
    """Report the named columns only. A trailing delimiter adds an empty one without a name."""
    names = [name for name in empty_columns if not name.startswith(DEFAULT_NAME_PREFIX)]
    if not names:
        return []
    message = f"Skipped empty columns: {format_items([repr(name) for name in names])}."
    return [Diagnostic("empty_file_columns", message, {"columns": names})]
