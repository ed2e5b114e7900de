"""CSV output that is safe to open in a spreadsheet."""

import csv
import re
from pathlib import Path

import pandas as pd

from idbayes.io.atomic_write import write_atomically

FORMULA_PREFIXES = ("=", "+", "-", "@")
SIGNED_NUMBER = re.compile(r"[-+]?\d+([.,]\d+)?([eE][-+]?\d+)?")


def write_csv(table: pd.DataFrame, path: Path) -> None:
    """Write `table` atomically and without its index, escaping any text that is a formula."""
    escaped = table.astype(object).map(_escape_formula).rename(columns=_escape_formula)
    with write_atomically(path) as temporary_path:
        # The byte-order mark tells spreadsheets that the encoding is UTF-8.
        escaped.to_csv(
            temporary_path, index=False, encoding="utf-8-sig", quoting=csv.QUOTE_NONNUMERIC
        )


def _escape_formula(entry: object) -> object:
    """Prefix an apostrophe to text that a spreadsheet would evaluate."""
    if not isinstance(entry, str) or SIGNED_NUMBER.fullmatch(entry):
        return entry
    return f"'{entry}" if entry.lstrip().startswith(FORMULA_PREFIXES) else entry
