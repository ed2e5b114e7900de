"""The rule of `find_outlier_rows`, fitted so that it can also be applied to new rows."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from idbayes.linalg.outliers import (
    compute_center_distances,
    compute_outlier_distance,
    compute_robust_center,
    find_outlier_rows,
)
from idbayes.preprocessing.imputation import MAX_MISSING_FRACTION
from idbayes.preprocessing.scaling import divide_columns

# In a new outlier row, an entry is to blame if it alone is this fraction of `max_distance` from the
# center. That is three times the 90th percentile of the training rows' distances.
ENTRY_DISTANCE_FRACTION = 0.3


class OutlierRule(NamedTuple):
    """A row is an outlier if it is farther than `max_distance` from each of `centers`.

    There is a second center if the training rows have a distant cluster. A center is None for
    sparse rows, which are measured from the origin. Rows are first divided by `column_scale`.
    """

    centers: list[np.ndarray | None]
    max_distance: float
    column_scale: np.ndarray | None

    @classmethod
    def fit(cls, values: Any, column_scale: np.ndarray | None) -> tuple[OutlierRule, np.ndarray]:
        """Return the rule, and the mask of the outlier rows of `values`, which has no NaN."""
        scaled = divide_columns(values, column_scale)
        centers = [compute_robust_center(scaled)]
        distances = compute_center_distances(scaled, centers[0])
        max_distance = compute_outlier_distance(distances) or np.inf
        is_distant = distances > max_distance
        is_outlier = find_outlier_rows(scaled) if is_distant.any() else is_distant
        if (is_distant & ~is_outlier).any():
            centers.append(compute_robust_center(scaled[is_distant]))
        return cls(centers, max_distance, column_scale), is_outlier

    def mask_outliers(self, values: Any) -> tuple[Any, np.ndarray]:
        """Return `values` with its outliers set to NaN, and the mask of the rows that had any.

        If a few entries make a row an outlier, only those become NaN. Otherwise the whole row does.
        Sparse rows are marked but not changed.
        """
        scaled = divide_columns(values, self.column_scale)
        if sparse.issparse(scaled):
            return values, compute_center_distances(scaled, None) > self.max_distance
        offsets = np.array([np.nan_to_num(scaled - center) for center in self.centers])
        distances = np.array([compute_center_distances(each, None) for each in offsets])
        is_outlier = distances.min(axis=0) > self.max_distance
        if not is_outlier.any():
            return values, is_outlier

        rows = np.flatnonzero(is_outlier)
        offsets = offsets[distances.argmin(axis=0)[rows], rows]
        max_offset = ENTRY_DISTANCE_FRACTION * self.max_distance
        is_masked = abs(offsets) > max_offset
        remaining_distances = compute_center_distances(np.where(is_masked, 0, offsets), None)
        is_masked[remaining_distances > max_offset] = True
        is_masked[is_masked.mean(axis=1) > MAX_MISSING_FRACTION] = True
        masked = values.copy()
        masked[rows] = np.where(is_masked, np.nan, values[rows])
        return masked, is_outlier
