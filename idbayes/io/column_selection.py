"""Selection of a table's columns by the command's options, and of its complete rows."""

import re
from collections.abc import Hashable
from fnmatch import fnmatchcase

import pandas as pd

from idbayes.diagnostics import Diagnostic
from idbayes.exceptions import format_items
from idbayes.io.number_parsing import check_stray_text

MAX_LISTED_COLUMNS = 12


def find_columns(table: pd.DataFrame, selection: str) -> list[Hashable]:
    """Return the names of the columns of `table` that `selection` specifies, without duplicates.

    `selection` is one name, or a comma-separated list of names, glob patterns ("x*") and 1-based
    positions ("3" or "2-5").
    """
    names = list(table.columns)
    selectors = [selection] if selection in names else selection.split(",")
    selected = []
    for selector in selectors:
        matches = _match_columns(names, selector)
        if not matches:
            listed_names = format_items([repr(name) for name in names], MAX_LISTED_COLUMNS)
            raise ValueError(f"No column matches {selector!r}. The columns are {listed_names}.")
        selected += matches
    return list(dict.fromkeys(selected))


def _match_columns(names: list[Hashable], selector: str) -> list[Hashable]:
    """Return the `names` that `selector` matches, by the first rule that gives a match."""
    if selector in names:
        return [selector]
    key = selector.strip().casefold()
    folded_names = {name: str(name).strip().casefold() for name in names}
    matches = [name for name, folded in folded_names.items() if folded == key]
    if matches:
        return matches

    # A leading "#" may be part of the first name or a comment marker, so it is optional.
    pattern = _strip_comment_marker(key)
    matches = [
        name
        for name, folded in folded_names.items()
        if fnmatchcase(folded, key)
        or (name == names[0] and fnmatchcase(_strip_comment_marker(folded), pattern))
    ]
    if matches:
        return matches

    positions = re.fullmatch(r"(\d+)(?:-(\d+))?", key)
    if positions is None:
        return []
    first = int(positions[1])
    last = first if positions[2] is None else int(positions[2])
    return names[first - 1 : last] if first >= 1 and last <= len(names) else []


def _strip_comment_marker(name: str) -> str:
    return re.sub(r"^#+ *(?=\w)", "", name)


def find_complete_rows(
    table: pd.DataFrame, *, drop_incomplete: bool
) -> tuple[pd.Index, list[Diagnostic]]:
    """Return the labels of the rows without missing values, and a diagnostic for any others.

    Raises
    ------
    ValueError
        If a row has a missing value, and `drop_incomplete` is False.
    """
    for _, column in table.select_dtypes(exclude="number").items():
        check_stray_text(column)
    is_missing = table.isna()
    is_incomplete = is_missing.any(axis=1).to_numpy()
    if not is_incomplete.any():
        return table.index, []
    incomplete_labels = table.index[is_incomplete]
    index_name = table.index.name or "row"
    listed_rows = f"{index_name}(s) {format_items(incomplete_labels)}"
    if not drop_incomplete:
        listed_columns = format_items([repr(name) for name in table.columns[is_missing.any()]])
        raise ValueError(
            f"Values are missing in {listed_columns}, in {listed_rows}. "
            "Pass --drop-incomplete to drop those rows, or --exclude to drop the columns."
        )
    message = f"Dropped {len(incomplete_labels):,} rows with missing values: {listed_rows}."
    diagnostic = Diagnostic("incomplete_rows", message, {"labels": incomplete_labels})
    return table.index[~is_incomplete], [diagnostic]
