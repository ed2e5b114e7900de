"""Parsing of formatted numbers: decimal marks, digit grouping, currencies and missing values."""

import re
from collections.abc import Iterable

import numpy as np
import pandas as pd

MISSING_VALUE_TOKENS = {
    *("", "na", "n/a", "nan", "null", "none", "#n/a"),
    *("-", "--", "?", ".", "\u2013", "\u2014"),
}
# Spaces and apostrophes group digits. A currency or percent sign does not change the digits.
FORMATTING_CHARACTERS = "[ \t'\u2019$€£¥%]"
# A space that is followed by other than three digits separates two numbers.
SEPARATING_SPACE = "[0-9] +(?:[0-9]{1,2}|[0-9]{4,})(?:[^0-9]|$)"
ACCOUNTING_NEGATIVE = r"^\((.+)\)$|^(.*\d)-$"  # "(1.5)" or "1.5-".
THOUSANDS_SEPARATORS = {".": ",", ",": "."}  # By decimal mark.
# A decimal number with a limit, a currency, a unit or an error beside it, but no date or version.
ANNOTATED_NUMBER = r"([^0-9]{0,7}[^0-9a-z_]|np\.float[0-9]+\()?[0-9,]*[.,][0-9]+([^0-9.,].*)?"
# A column with at most this many distinct values may hold class labels.
MAX_CLASSES = 12
# A text column with fewer distinct numbers than this holds categories, such as 0, 1 and "other".
MIN_DISTINCT_NUMBERS = 3


def build_number_pattern(decimal_mark: str) -> str:
    """Return a regular expression for a lowercase number with `decimal_mark` ("." or ",")."""
    point = re.escape(decimal_mark)
    separator = re.escape(THOUSANDS_SEPARATORS[decimal_mark])
    integer = rf"(?:[1-9]\d{{0,2}}(?:{separator}\d{{3}})+|\d+)"
    number = rf"[-+]?(?:(?:{integer}(?:{point}\d*)?|{point}\d+)(?:e[-+]?\d+)?|inf|infinity)"
    # pandas uses Arrow's faster engine only for patterns without Unicode character classes.
    return number.replace(r"\d", "[0-9]")


def strip_number_formatting(entries: pd.Series) -> pd.Series:
    """Return `entries` as lowercase text without number formatting. Missing values become ""."""
    text = entries.astype("str").fillna("").reset_index(drop=True)
    # Unicode normalization and replacement with groups run in Python, so each is given only the
    # entries that need it.
    is_non_ascii = ~text.str.isascii()
    text[is_non_ascii] = text[is_non_ascii].str.normalize("NFKC").str.replace("\u2212", "-")
    text = text.str.strip().str.lower()
    text = text.mask(text.isin(MISSING_VALUE_TOKENS), "")
    has_several_numbers = text.str.contains(SEPARATING_SPACE)
    text = text.where(has_several_numbers, text.str.replace(FORMATTING_CHARACTERS, "", regex=True))
    may_be_negative = text.str.contains(r"[-)]$")
    text[may_be_negative] = text[may_be_negative].str.replace(
        ACCOUNTING_NEGATIVE, r"-\1\2", regex=True
    )
    return text.set_axis(entries.index)


def is_number(entries: pd.Series) -> pd.Series:
    """Return a boolean mask of the `entries` that are numbers, with either decimal mark."""
    pattern = f"{build_number_pattern('.')}|{build_number_pattern(',')}"
    return strip_number_formatting(entries).str.fullmatch(pattern)


def parse_numbers(
    entries: np.ndarray, decimal_mark: str | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Convert an array of strings to floats.

    Parameters
    ----------
    entries : ndarray of str
        The text to parse, in any shape.
    decimal_mark : {".", ","}, optional
        By default both are accepted, and "." has priority.

    Returns
    -------
    numbers : ndarray of float
        NaN where the entry is missing or is not a number.
    is_text : ndarray of bool
        True where the entry is neither a number nor a missing value.
    """
    text = strip_number_formatting(pd.Series(entries.ravel(), dtype=object))
    numbers = np.full(len(text), np.nan)
    marks = [",", "."] if decimal_mark is None else [decimal_mark]
    for mark in marks:
        matches = text[text.str.fullmatch(build_number_pattern(mark))]
        ungrouped = matches.str.replace(THOUSANDS_SEPARATORS[mark], "")
        numbers[matches.index] = ungrouped.str.replace(mark, ".").astype(float)
    is_text = (text != "").to_numpy() & np.isnan(numbers)
    return numbers.reshape(entries.shape), is_text.reshape(entries.shape)


def detect_decimal_mark(entries: Iterable[str], delimiter: str) -> str:
    """Return "." or ",", by a majority of the `entries` that parse with only one of them.

    Raises
    ------
    ValueError
        If only some entries have a mark, and it may be a thousands separator in all of those.
    """
    text = strip_number_formatting(pd.Series(list(entries)))
    parses_with_point = text.str.fullmatch(build_number_pattern("."))
    parses_with_comma = text.str.fullmatch(build_number_pattern(","))
    point_only_count = (parses_with_point & ~parses_with_comma).sum()
    comma_only_count = (parses_with_comma & ~parses_with_point).sum()
    if point_only_count or comma_only_count:
        return "." if point_only_count >= comma_only_count else ","

    # Locales that delimit with ";" group thousands with ".".
    ambiguous_marks = "[.,]" if delimiter == ";" else ","
    ambiguous = text[parses_with_point & text.str.contains(ambiguous_marks)]
    if len(ambiguous) == 0:
        return "."
    # If every number has the same mark, a wrong choice only rescales all values by 1,000.
    if len(ambiguous) == parses_with_point.sum() and ambiguous.str.contains(",").nunique() == 1:
        return "," if "," in ambiguous.iloc[0] else "."
    raise ValueError(
        f"The number {ambiguous.iloc[0]} may have a decimal mark or a thousands separator. "
        "Specify the decimal mark with --decimal . or --decimal ,"
    )


def check_stray_text(column: pd.Series) -> None:
    """Raise ValueError if a text `column` holds measurements, and not names or categories.

    A typing error, a detection limit ("<LOD") or a unit ("12.5 kg") turns a numeric column into
    text. Without this check, the column would be excluded as metadata.
    """
    if not (column.dtype == object or isinstance(column.dtype, pd.StringDtype)):
        return
    column = column.dropna()
    text = strip_number_formatting(column)
    is_numeric = is_number(column)
    is_text = (text != "") & ~is_numeric
    min_number_count = max(text[is_text].nunique() + 1, MIN_DISTINCT_NUMBERS)
    if is_text.any() and text[is_numeric].nunique() >= min_number_count:
        label, entry = next(iter(column[is_text].items()))
        index_name = column.index.name or "row"
        raise ValueError(
            f"Column {column.name!r} holds numbers, but {index_name} {label} has {entry!r}. "
            "Correct such entries, or exclude the column."
        )
    is_annotated = column.astype("str").str.lower().str.fullmatch(ANNOTATED_NUMBER)
    if is_annotated.mean() > 0.5 and text.nunique() > MAX_CLASSES:
        example = column[is_annotated].iloc[0]
        raise ValueError(
            f"Column {column.name!r} holds numbers as text, such as {example!r}. "
            "Convert them to plain numbers, or exclude the column."
        )
