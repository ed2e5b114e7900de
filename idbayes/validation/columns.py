"""Detection of a DataFrame's metadata columns: names, identifiers, labels, dates and times.

A numeric column is metadata only if its name says so, or if its values cannot be measurements.
"""

import re
import warnings

import numpy as np
import pandas as pd

from idbayes.exceptions import format_items
from idbayes.io.number_parsing import MAX_CLASSES, check_stray_text

# These patterns match a column name in lower case, with a space between its words.
IDENTIFIER_NAME = re.compile(
    r"(.* )?(id|mrn|ssn|barcode|accession|post ?code|postal code|zip( ?code)?|phone)"
    r"|index|idx|rownum|row ?names?|unnamed \d+"
    r"|(row|patient|subject|participant|sample|specimen|user|customer|record)(id| no| nr| number)?"
    r"|.*(record|account|serial|case|phone) (no|nr|number)"
)
LABEL_NAME = re.compile(r"(.* )?(labels?|class|target|group|cluster|category|species|batch)|year")
TIME_NAME = re.compile(r"t|(time|timestamp|date|datetime|frame|step)( .*)?")
DATE_NAME = re.compile(r"(?!.*\bto date\b)(.* )?(date|datetime|timestamp|dob|birthdate)( .*)?")
AXIS_NAME = re.compile("[xyz]")

# The ranges of dates that are stored as numbers.
NUMERIC_DATE_RANGES = (
    (3_654, 73_051),  # A spreadsheet's serial numbers, from 1910 to 2100.
    (19_000_101, 21_000_101),  # YYYYMMDD.
    (3e8, 4.1e9),  # Unix time in seconds, from 1979 to 2099.
    (3e11, 4.1e12),  # Unix time in milliseconds.
)

MAX_EXACT_INTEGER = 2**53  # Every larger float is an integer, whatever it measures.
MIN_ROW_COUNT = 3  # Fewer rows show no pattern.
MIN_NAME_UNIQUE_FRACTION = 0.9  # A text column with more distinct values per row holds names.

# Among n random integers in a range below n**2 / 14, two are equal with probability 0.999.
COLLISION_RANGE_DIVISOR = 14
# Record numbers are not so dense. They have equally many digits, and by far the largest range.
MIN_RECORD_NUMBER_EXPONENT = 6
MIN_RECORD_NUMBER_RANGE_RATIO = 1000

# A simulation's clock may restart this many times. A grid's inner axis restarts far more often.
MAX_CLOCK_RESTARTS = 2
CLOCK_SCREENING_ROWS = 100
CLOCK_STEP_TOLERANCE = 0.1  # Relative to the median step, since rounding changes each step.
MIN_EVEN_STEP_FRACTION = 0.95
MIN_INCREASING_FRACTION = 0.8  # Of the nonzero steps of a column that is named like a time.
MIN_NONDECREASING_FRACTION = 0.9  # Of all its steps.

SEQUENCE_PATTERN = r"[A-Z*.-]{8,}|[a-z*.-]{8,}|[01]{8,}"
SEQUENCE_SAMPLE_SIZE = 200
MAX_SEQUENCE_LIKE_CATEGORIES = 20  # A column with no more distinct strings holds categories.
MAX_SEQUENCE_LENGTH_VARIATION = 0.1  # The standard deviation of the lengths, over the first one.
MAX_SEQUENCE_SCORE_COLUMNS = 2  # Beside more numeric columns, the sequences are metadata.


def find_metadata_columns(frame: pd.DataFrame) -> dict[int, str]:
    """Return the reason why each metadata column is not a coordinate, by column index."""
    frame = frame.infer_objects()
    names = [_split_words(name) for name in frame.columns]
    is_numeric = np.array([pd.api.types.is_numeric_dtype(dtype) for dtype in frame.dtypes], bool)
    numeric_indices = np.flatnonzero(is_numeric).tolist()
    other_indices = np.flatnonzero(~is_numeric).tolist()

    numeric_reasons, is_integer = _classify_numeric_columns(
        frame.iloc[:, numeric_indices], [names[index] for index in numeric_indices]
    )
    reasons = {
        index: str(reason)
        for index, reason in zip(numeric_indices, numeric_reasons, strict=True)
        if reason
    }
    coordinate_indices = set(numeric_indices) - set(reasons)
    for index in other_indices:
        if not (IDENTIFIER_NAME.fullmatch(names[index]) or LABEL_NAME.fullmatch(names[index])):
            check_stray_text(frame.iloc[:, index])

    sequence_indices = [index for index in other_indices if _has_sequences(frame.iloc[:, index])]
    if sequence_indices and len(coordinate_indices) <= MAX_SEQUENCE_SCORE_COLUMNS:
        longest = max(sequence_indices, key=lambda index: frame.iloc[:, index].str.len().max())
        return {index: "not the sequences" for index in range(len(names)) if index != longest}

    continuous_indices = coordinate_indices - set(np.compress(is_integer, numeric_indices))
    is_table_of_measurements = (
        len(coordinate_indices) > len(other_indices)
        or bool(continuous_indices)
        or sum(frame.iloc[:, index].nunique() > MAX_CLASSES for index in coordinate_indices) > 1
    )
    for index in other_indices:
        if frame.dtypes.iloc[index].kind in "mM":
            reasons[index] = _classify_datetime_column(frame.iloc[:, index])
        elif is_table_of_measurements:
            reasons[index] = "not numbers"
        elif frame.iloc[:, index].nunique() > MIN_NAME_UNIQUE_FRACTION * len(frame):
            reasons[index] = "names"
    return dict(sorted(reasons.items()))


def check_no_key_columns(X: object) -> None:
    """Raise if both the name and the values of a DataFrame's column show identifiers or times.

    Such a column would dominate the distances.
    """
    if not isinstance(X, pd.DataFrame):
        return
    names = [_split_words(name) if isinstance(name, str) else "" for name in X.columns]
    is_candidate = _match_names(IDENTIFIER_NAME, names)
    is_candidate |= _match_names(TIME_NAME, names) | _match_names(DATE_NAME, names)
    if not is_candidate.any():  # Slicing a DataFrame takes longer than searching a few points.
        return
    candidates = X.iloc[:, is_candidate].select_dtypes("number", exclude="timedelta")
    reasons = find_metadata_columns(candidates) if candidates.size else {}
    if reasons:
        descriptions = [
            f"{candidates.columns[index]!r} ({reason})" for index, reason in reasons.items()
        ]
        raise ValueError(
            "Every column counts as a coordinate, but these look like metadata: "
            f"{format_items(descriptions)}. Drop them or move them to the index. If one is a "
            "coordinate, rename it."
        )


def _split_words(name: object) -> str:
    """Return a name in any case style as lower-case words, separated by spaces."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", str(name))
    return " ".join(re.findall(r"[^\W_]+", spaced.lower()))


def _match_names(pattern: re.Pattern, names: list[str]) -> np.ndarray:
    return np.array([pattern.fullmatch(name) is not None for name in names], dtype=bool)


def _classify_numeric_columns(
    frame: pd.DataFrame, names: list[str]
) -> tuple[np.ndarray, np.ndarray]:
    """Return why each column is metadata ("" if it is not), and whether it holds integers."""
    with warnings.catch_warnings(action="ignore", category=np.exceptions.ComplexWarning):
        values = frame.to_numpy(dtype=float, na_value=np.nan)
    has_identifier_name = _match_names(IDENTIFIER_NAME, names)
    has_time_name = _match_names(TIME_NAME, names)
    is_float = np.array([dtype.kind == "f" for dtype in frame.dtypes], dtype=bool)
    with np.errstate(invalid="ignore"):
        is_inexact = (abs(values) > MAX_EXACT_INTEGER).any(axis=0) & is_float & ~has_identifier_name
        is_integer = ~((np.floor(values) < values).any(axis=0) | is_inexact)
        if len(values) < MIN_ROW_COUNT:
            return np.full(len(names), ""), is_integer
        is_clock = _find_clock_columns(values, has_time_name) & ~_match_names(AXIS_NAME, names)
        conditions = {
            "time": is_clock & (has_time_name | ~is_integer),
            "dates": _find_date_columns(values, _match_names(DATE_NAME, names)),
            "identifiers": is_integer
            & (has_identifier_name | _find_serial_columns(values) | is_clock),
            "labels": is_integer & _match_names(LABEL_NAME, names),
        }
    return np.select(list(conditions.values()), list(conditions), ""), is_integer


def _find_date_columns(values: np.ndarray, has_date_name: np.ndarray) -> np.ndarray:
    """Mark the columns that are named like dates and lie within one of `NUMERIC_DATE_RANGES`."""
    minima = np.fmin.reduce(values[:, has_date_name])
    maxima = np.fmax.reduce(values[:, has_date_name])
    is_date = np.zeros_like(has_date_name)
    for first, last in NUMERIC_DATE_RANGES:
        is_date[has_date_name] |= (minima >= first) & (maxima <= last)
    return is_date


def _find_serial_columns(values: np.ndarray) -> np.ndarray:
    """Mark the columns of distinct values that look like row numbers or record numbers."""
    row_count, column_count = values.shape
    sorted_values = np.sort(values, axis=0)
    ranges = sorted_values[-1] - sorted_values[0]
    is_dense = ranges < max(row_count**2 / COLLISION_RANGE_DIVISOR, row_count)

    first_exponents, last_exponents = np.log10(sorted_values[[0, -1]].clip(1)) // 1
    second_largest_range = np.sort(np.append(ranges, [0, 0]))[-2]
    is_record_number = (
        (ranges > MIN_RECORD_NUMBER_RANGE_RATIO * second_largest_range)
        & (column_count > 1)
        & (first_exponents == last_exponents)
        & (first_exponents >= MIN_RECORD_NUMBER_EXPONENT)
    )
    is_distinct = (np.diff(sorted_values, axis=0) > 0).all(axis=0)
    return is_distinct & (is_dense | is_record_number)


def _find_clock_columns(values: np.ndarray, has_time_name: np.ndarray) -> np.ndarray:
    """Mark the columns that advance in even steps.

    A column with `has_time_name` may also advance unevenly, restart, or be shuffled.
    """
    first_steps = np.diff(values[:CLOCK_SCREENING_ROWS], axis=0)
    reversal_counts = np.minimum((first_steps > 0).sum(axis=0), (first_steps < 0).sum(axis=0))
    is_candidate = has_time_name | (reversal_counts <= MAX_CLOCK_RESTARTS)
    candidates = values[:, is_candidate]

    steps = np.diff(candidates, axis=0)
    median_steps = np.median(steps, axis=0)
    is_monotonic = (steps * median_steps <= 0).sum(axis=0) <= MAX_CLOCK_RESTARTS
    is_monotonic &= np.ptp(candidates, axis=0) > abs(median_steps) * len(steps) / 2
    nonzero_counts = (abs(steps) > 0).sum(axis=0)
    is_increasing = (steps > 0).sum(axis=0) > MIN_INCREASING_FRACTION * nonzero_counts
    is_increasing &= (steps >= 0).mean(axis=0) > MIN_NONDECREASING_FRACTION
    is_even_when_sorted = _has_even_steps(np.diff(np.sort(candidates, axis=0), axis=0))

    is_named_clock = has_time_name[is_candidate] & (is_increasing | is_even_when_sorted)
    is_clock = np.zeros_like(is_candidate)
    is_clock[is_candidate] = (is_monotonic & _has_even_steps(steps)) | is_named_clock
    return is_clock


def _has_even_steps(steps: np.ndarray) -> np.ndarray:
    median_steps = np.median(steps, axis=0)
    is_even = abs(steps - median_steps) < CLOCK_STEP_TOLERANCE * abs(median_steps)
    return is_even.mean(axis=0) > MIN_EVEN_STEP_FRACTION


def _classify_datetime_column(column: pd.Series) -> str:
    """Return "time" for a clock, and "dates" for other dates. Other durations are an error."""
    seconds = (column - column.min()).dt.total_seconds().to_numpy()
    if _find_clock_columns(seconds[:, None], has_time_name=np.array([True]))[0]:
        return "time"
    if column.dtype.kind == "m":
        raise ValueError(
            f"Column {column.name!r} holds durations, which may be measurements. Convert them to "
            "numbers, such as seconds, or drop the column."
        )
    return "dates"


def _has_sequences(column: pd.Series) -> bool:
    column = column.dropna()
    if column.empty or not pd.api.types.is_string_dtype(column):
        return False
    sample = column.iloc[:SEQUENCE_SAMPLE_SIZE]
    return bool(
        sample.str.fullmatch(SEQUENCE_PATTERN).all()
        and sample.nunique() > MAX_SEQUENCE_LIKE_CATEGORIES
        and sample.str.len().std() < MAX_SEQUENCE_LENGTH_VARIATION * len(sample.iloc[0])
    )
