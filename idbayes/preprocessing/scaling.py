"""Detection of scale imbalance, in which a few high-variance columns dominate the distances.

Noise is independent across columns. So a low-variance column that is correlated with another is a
variable in small units, and is standardized. An uncorrelated one may be either, so both scalings
are tried.
"""

import math
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.spatial.distance import cdist

from idbayes.diagnostics import Diagnostic, Remedy
from idbayes.exceptions import format_items
from idbayes.io.number_parsing import MAX_CLASSES
from idbayes.linalg.rank_correlation import find_correlated_columns
from idbayes.linalg.rough_dimension import estimate_levina_bickel_dimension

# Rounding error leaves a constant column at most this fraction of the largest standard deviation.
CONSTANT_COLUMN_TOLERANCE = 1e-13
WINSORIZING_QUANTILES = (0.02, 0.98)

LOW_VARIANCE_STD_RATIO = 5  # The largest standard deviation, over that of a low-variance column.
DOMINANT_VARIANCE_FRACTION = 0.97  # The columns that hold this fraction determine the distances.
UNIT_CHANGE_STD_RATIO = 10  # A ratio this large between successive columns is a change of units.

# The dimension is estimated from a few rows, before and after standardization.
DIMENSION_SAMPLE_SIZE = 256
DIMENSION_NEIGHBOR_COUNT = 16
MAX_DOMINANT_COLUMNS_PER_DIMENSION = 1.3
# Standardization lowers the estimate if a column's variance comes from separating two clusters.
MIN_DIMENSION_RATIO = 0.95
MIN_UNIT_CHANGE_DIMENSION_RATIO = 1.1

MAX_REFERENCE_COLUMNS = 300
CORRELATION_FAMILY_WISE_ALPHA = 1e-3
MAX_NOISE_STD_RATIO = 2  # Noise has about the same standard deviation in every column.
# So many columns of one size, within sampling error, are noise even beside larger ones.
MIN_FLOOR_COLUMNS = 4
MAX_FLOOR_STD_RATIO = 1.2
MAX_SIGNAL_TO_NOISE_RATIO = 1000  # Columns of still weaker noise would not have been recorded.


class ScaleImbalance(NamedTuple):
    """Masks of the columns, and whether the uncorrelated low-variance ones resemble noise."""

    is_high_variance: np.ndarray
    is_low_variance: np.ndarray
    is_uncorrelated: np.ndarray
    resembles_noise: bool

    def get_column_scales(self, column_std: np.ndarray) -> list[np.ndarray | None]:
        """Return one or two candidate divisors of the columns, the more likely first.

        None leaves the columns unscaled.
        """
        if not self.is_uncorrelated.any():
            return [column_std]
        noise_scale = None
        if (self.is_low_variance & ~self.is_uncorrelated).any():
            noise_scale = np.where(self.is_uncorrelated, column_std.max(), column_std)
        return [noise_scale, column_std] if self.resembles_noise else [column_std, noise_scale]

    def build_diagnostic(self, columns: pd.Index) -> Diagnostic:
        """Describe the imbalance and the scaling that was chosen, with the names in `columns`."""
        high_variance_names = columns[self.is_high_variance].tolist()
        uncorrelated_names = columns[self.is_uncorrelated].tolist()
        values = {"high_variance": high_variance_names, "uncorrelated": uncorrelated_names}
        finding = (
            f"The high-variance columns ({_format_names(high_variance_names)}) dominate the others"
        )
        if not uncorrelated_names:
            remedy = Remedy(
                python="standardize=False keeps the units.",
                command="--no-standardize keeps the units.",
            )
            message = f"{finding}, so every column was standardized."
            return Diagnostic("scale_imbalance", message, values, remedy)
        role = "noise" if self.resembles_noise else "variables in other units, and standardized"
        message = (
            f"{finding}. Of those, some are correlated with no other column "
            f"({_format_names(uncorrelated_names)}), and were treated as {role}."
        )
        remedy = Remedy(
            python="Set standardize=True if the units differ, or standardize=False if the "
            "low-variance columns are noise.",
            command="Pass --standardize if the units differ, or --no-standardize if the "
            "low-variance columns are noise.",
        )
        return Diagnostic("scale_imbalance", message, values, remedy)


def find_scale_imbalance(rows: Any) -> ScaleImbalance | None:
    """Return the imbalance among the columns of a centered sample, if it hides dimensions."""
    column_std = compute_column_std(rows)
    max_std = column_std.max()
    is_varying = column_std > CONSTANT_COLUMN_TOLERANCE * max_std
    is_low_variance = is_varying & (LOW_VARIANCE_STD_RATIO * column_std < max_std)
    if not is_low_variance.any():
        return None
    rows = rows[:, is_varying].toarray() if sparse.issparse(rows) else rows[:, is_varying]
    if not _has_hidden_dimensions(rows / max_std, column_std[is_varying] / max_std):
        return None

    candidates = np.flatnonzero(is_low_variance[is_varying])
    references = np.argsort(-column_std[is_varying])[:MAX_REFERENCE_COLUMNS]
    is_uncorrelated = np.zeros(len(column_std), dtype=bool)
    is_uncorrelated[is_low_variance] = ~find_correlated_columns(
        candidates=rows[:, candidates],
        candidate_variable_ids=candidates,
        references=rows[:, references],
        reference_variable_ids=references,
        family_wise_alpha=CORRELATION_FAMILY_WISE_ALPHA,
    )

    is_high_variance = is_varying & ~is_low_variance
    first_uncorrelated_column = rows[:, is_uncorrelated[is_varying]][:, :1]
    is_continuous = len(np.unique(first_uncorrelated_column)) > MAX_CLASSES
    resembles_noise = is_continuous and _has_noise_floor(
        column_std[is_varying], is_high_variance[is_varying], is_uncorrelated[is_varying]
    )
    return ScaleImbalance(is_high_variance, is_low_variance, is_uncorrelated, resembles_noise)


def _has_noise_floor(
    column_std: np.ndarray, is_high_variance: np.ndarray, is_uncorrelated: np.ndarray
) -> bool:
    """Return whether the smallest uncorrelated columns look like noise in the others' units.

    Either all the uncorrelated columns have about one size, or several have exactly the smallest.
    One column alone above the rest is more likely to be in other units.
    """
    uncorrelated_std = column_std[is_uncorrelated]
    floor_std = uncorrelated_std.min()
    if column_std.max() >= MAX_SIGNAL_TO_NOISE_RATIO * floor_std:
        return False
    if uncorrelated_std.max() < MAX_NOISE_STD_RATIO * floor_std and is_high_variance.sum() > 1:
        return True
    floor_count = np.count_nonzero(uncorrelated_std < MAX_FLOOR_STD_RATIO * floor_std)
    return bool(MIN_FLOOR_COLUMNS <= floor_count < len(column_std) - 1)


def compute_column_std(values: Any) -> np.ndarray:
    """Return the standard deviation of each column of a dense or sparse matrix."""
    if sparse.issparse(values):
        return np.sqrt(((values * values).mean(axis=0) - values.mean(axis=0) ** 2).clip(0))
    ranges = np.ptp(values, axis=0).astype(float)  # Dividing by them keeps the squares finite.
    return ranges * ((values - values[0]) / np.where(ranges > 0, ranges, 1)).std(axis=0)


def compute_winsorized_std(rows: Any) -> np.ndarray:
    """Return each column's standard deviation with its tails clipped, so outliers do not set it."""
    if sparse.issparse(rows):
        return compute_column_std(rows)
    lower, upper = np.quantile(rows, WINSORIZING_QUANTILES, axis=0)
    winsorized_std = compute_column_std(rows.clip(lower, upper))
    return np.where(winsorized_std > 0, winsorized_std, compute_column_std(rows))


def get_column_divisors(column_std: np.ndarray) -> np.ndarray:
    """Return `column_std`, with its maximum in place of the entry of each constant column."""
    max_std = column_std.max()
    return np.where(column_std > CONSTANT_COLUMN_TOLERANCE * max_std, column_std, max_std or 1)


def divide_columns(rows: Any, divisors: np.ndarray | None) -> Any:
    """Return dense or sparse `rows` divided by the positive `divisors`, if there are any."""
    if divisors is None:
        return rows
    return (rows * (1 / divisors)).tocsr() if sparse.issparse(rows) else rows / divisors


def _format_names(names: list[Any]) -> str:
    return format_items([repr(name) for name in names], 3)


def _has_hidden_dimensions(rows: np.ndarray, relative_std: np.ndarray) -> bool:
    """Return whether the high-variance columns determine the distances and so hide dimensions.

    Pixels differ in variance too, but the high-variance ones are many, and already show every
    dimension. So those columns must be so few that the estimate merely counts them, or be in
    units of their own. `rows` and `relative_std` are divided by the largest standard deviation.
    """
    sorted_std = np.sort(relative_std)[::-1]
    variances = sorted_std**2
    dominant_variance = DOMINANT_VARIANCE_FRACTION * variances.sum()
    dominant_count = np.searchsorted(np.cumsum(variances), dominant_variance) + 1
    large_count = np.count_nonzero(UNIT_CHANGE_STD_RATIO * sorted_std > 1)
    has_unit_change = (
        large_count < len(sorted_std)
        and sorted_std[large_count - 1] > UNIT_CHANGE_STD_RATIO * sorted_std[large_count]
    )
    if dominant_count > 2 * DIMENSION_NEIGHBOR_COUNT and not has_unit_change:
        return False
    dimension = _estimate_rough_dimension(rows)
    standardized_dimension = _estimate_rough_dimension(rows / relative_std)
    if has_unit_change and standardized_dimension > MIN_UNIT_CHANGE_DIMENSION_RATIO * dimension:
        return True
    return bool(
        dominant_count < MAX_DOMINANT_COLUMNS_PER_DIMENSION * dimension + 1
        and standardized_dimension > MIN_DIMENSION_RATIO * dimension
    )


def _estimate_rough_dimension(rows: np.ndarray) -> float:
    """Return the Levina-Bickel estimate among at most `DIMENSION_SAMPLE_SIZE` distinct rows."""
    sample = np.unique(rows[:: math.ceil(len(rows) / DIMENSION_SAMPLE_SIZE)], axis=0)
    neighbor_count = min(DIMENSION_NEIGHBOR_COUNT, max(len(sample) // 4, 2))
    distances = np.sort(cdist(sample, sample))[:, 1 : 1 + neighbor_count] + 1e-300
    return estimate_levina_bickel_dimension(distances)
