"""Classification of a table as an edge list or as points."""

import re
from collections.abc import Hashable, Iterable
from pathlib import Path

import pandas as pd

from idbayes.io.number_parsing import MAX_CLASSES

ENDPOINT_NAME_PAIRS = [
    ("source", "target"),
    ("src", "dst"),
    ("src", "dest"),
    ("from", "to"),
    ("node1", "node2"),
    ("fromnode", "tonode"),
]
EDGE_LIST_FILE_NAME = re.compile(
    r"(?<![a-z])(edges?|edgelist|graph|network)(?![a-z])|\.el$", re.IGNORECASE
)
# In an edge list, more than this fraction of one column's values also occur in the other.
MIN_SHARED_NODE_FRACTION = 0.3
# Two text columns with at most this many distinct values hold categories, and not nodes.
MAX_CATEGORY_COUNT = 20
# Integer measurements repeat as pairs. In an edge list, less than this fraction of the pairs do.
MAX_DUPLICATE_EDGE_FRACTION = 0.02
# A non-negative integer without leading zeros that fits in int64.
CANONICAL_INTEGER = r"0|[1-9]\d{0,17}"


def find_endpoint_names(names: Iterable[Hashable]) -> list[Hashable]:
    """Return the two `names` that match a pair of `ENDPOINT_NAME_PAIRS`, or an empty list."""
    names_by_key = {re.sub(r"[\W_]|id$", "", str(name).lower()): name for name in names}
    for source_key, target_key in ENDPOINT_NAME_PAIRS:
        if source_key in names_by_key and target_key in names_by_key:
            return [names_by_key[source_key], names_by_key[target_key]]
    return []


def find_edge_columns(table: pd.DataFrame) -> list[Hashable]:
    """Return the names of the source and target columns of an edge list, or an empty list.

    The columns must have endpoint names, and their values must be usable as node identifiers.
    """
    endpoint_names = find_endpoint_names(table.columns)
    if not endpoint_names:
        return []
    sources, targets = (table[name] for name in endpoint_names)
    if pd.api.types.is_float_dtype(sources) and _has_fractions(sources):
        return []
    if sources.isin(targets).any() and sources.nunique() > MAX_CLASSES:
        return endpoint_names
    return []


def is_edge_list(table: pd.DataFrame, path: Path, *, has_header: bool) -> bool:
    """Return whether `table` is an edge list, by its header, its values and the file's name.

    Raises
    ------
    ValueError
        If the first two columns are integers that may be either nodes or coordinates.
    """
    column_count = table.shape[1]
    if column_count < 2:
        return False
    if find_edge_columns(table):
        return True
    sources = table.iloc[:, 0]
    targets = table.iloc[:, 1]
    is_numeric = pd.api.types.is_numeric_dtype(sources) and pd.api.types.is_numeric_dtype(targets)
    if is_numeric and (_has_fractions(sources) or _has_fractions(targets)):
        return False
    has_third_column = column_count > 2
    if has_third_column and is_attribute_dictionary(table.iloc[0, 2]):
        return True
    if column_count > 3:
        return False
    if EDGE_LIST_FILE_NAME.search(path.name) or (sources.name, targets.name) == ("u", "v"):
        return True

    shared_fraction = max(sources.isin(targets).mean(), targets.isin(sources).mean())
    if not shared_fraction > MIN_SHARED_NODE_FRACTION:
        return False
    if not is_numeric:
        return sources.nunique() > MAX_CATEGORY_COUNT
    has_unique_pairs = table.iloc[:, :2].duplicated().mean() < MAX_DUPLICATE_EDGE_FRACTION
    if has_header and (has_third_column or not has_unique_pairs):
        return False
    if has_header and str(sources.name).lower() == "x":
        return False
    if has_third_column and not has_unique_pairs:
        return False
    if not has_header and has_unique_pairs and (sources < targets).all():
        return True
    raise ValueError(
        "Two columns of integers may be a graph's edges or points. Specify which with "
        "--kind graph, --kind continuous or, for a lattice, --kind discrete."
    )


def is_attribute_dictionary(entry: object) -> bool:
    """Return whether `entry` is an edge's attributes, as `networkx.write_edgelist` writes them."""
    return str(entry).startswith("{")


def normalize_identifiers(identifiers: pd.DataFrame) -> pd.DataFrame:
    """Return text `identifiers` in one spelling each, and as integers if that loses nothing.

    Surrounding whitespace and a suffix such as ".0" are removed, and Unicode is normalized to NFC.
    """

    def normalize_column(column: pd.Series) -> pd.Series:
        text = column.str.strip().str.normalize("NFC")
        return text.str.replace(r"^(\d+)\.0+$", r"\1", regex=True)

    normalized = identifiers.apply(normalize_column)
    is_integer = normalized.apply(lambda column: column.str.fullmatch(CANONICAL_INTEGER))
    return normalized.astype("int64") if is_integer.all(axis=None) else normalized


def _has_fractions(column: pd.Series) -> bool:
    return bool((column.dropna() % 1).any())
