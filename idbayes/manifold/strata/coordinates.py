"""The dense Euclidean coordinates in which strata are sought, from prepared points.

Counts become Pearson residuals, so that a row's library size is not a dimension. Normalized counts
are first converted back to counts, because normalization leaves a trace of the library size.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from idbayes.linalg.pearson_residuals import CountModel, is_count_data
from idbayes.manifold.strata.density import find_centers
from idbayes.manifold.strata.projection import Projection
from idbayes.manifold.subsampling import MIN_RELATIVE_RANGE, map_periods_to_circles
from idbayes.preprocessing.imputation import impute_missing_values
from idbayes.preprocessing.options import NEIGHBOR_STEPS
from idbayes.preprocessing.prepared_data import Prepared
from idbayes.preprocessing.scaling import CONSTANT_COLUMN_TOLERANCE
from idbayes.validation.arrays import to_dense_floats

# One linear model of all the strata imputes rows off them, and `impute_locally` corrects that.
STRATA_STEPS = replace(NEIGHBOR_STEPS, keep_off_manifold_rows=True)

DETECTION_ROW_COUNT = 300
MAX_ROUNDING_ERROR = 0.02  # In counts. It allows for values that were stored as float32.
MIN_INTEGER_FRACTION = 0.95  # Of the nonzero entries. Some rows have no count of 1.
MAX_LOG_COUNT = 30
IMPUTATION_ITERATIONS = 2
POINTS_PER_IMPUTATION_CELL = 120
MAX_IMPUTATION_CELLS = 25

type CountRecovery = Callable[[np.ndarray], np.ndarray]


class CountTransform(NamedTuple):
    """Pearson residuals of counts that are first rescaled to one `library_size`.

    Without the rescaling, a row's residuals grow with its library size wherever its stratum differs
    from the mean of all rows, which adds a dimension.
    """

    library_size: float
    model: CountModel

    @classmethod
    def fit(cls, counts: np.ndarray) -> CountTransform:
        library_size = max(float(np.median(counts.sum(axis=1))), 1.0)
        return cls(library_size, CountModel.fit(_rescale_rows(counts, library_size)))

    def transform(self, counts: np.ndarray) -> np.ndarray:
        return self.model.compute_residuals(_rescale_rows(counts, self.library_size))


@dataclass(frozen=True, eq=False)
class StrataCoordinates:
    """The map from points, as the metric sees them, to the coordinates of the strata.

    Attributes
    ----------
    period : ndarray or None
        Each column's period. A periodic column becomes two coordinates on a circle.
    column_scale : ndarray or float
        The divisors by which the preprocessing scaled the columns.
    recover_counts : callable or None
        Converts unscaled rows to counts, if the data is counts or normalized counts.
    count_transform : CountTransform or None
    is_used : ndarray or None
        The mask of the coordinates that vary, or None to keep them all.
    """

    period: np.ndarray | None
    column_scale: np.ndarray | float
    recover_counts: CountRecovery | None
    count_transform: CountTransform | None = None
    is_used: np.ndarray | None = None

    @classmethod
    def fit(cls, data: Prepared, sample_indices: np.ndarray) -> StrataCoordinates:
        """Fit to the points of `data` at `sample_indices`."""
        neighbors = data.neighbors
        assert neighbors.metric is not None
        points = to_dense_floats(neighbors.coordinates(sample_indices))
        column_scale = data.preprocessor.column_scale
        recover_counts = None
        if neighbors.metric.name == "euclidean" and neighbors.metric.period is None:
            step = len(sample_indices) // DETECTION_ROW_COUNT + 1
            raw_points = points[::step]
            if data.table.values is not None:
                raw_points = to_dense_floats(data.read_raw_points(sample_indices[::step]).values)
            recover_counts = _detect_counts(raw_points)
        coordinates = cls(
            period=neighbors.metric.period,
            column_scale=1.0 if column_scale is None else column_scale,
            recover_counts=recover_counts,
        )
        if recover_counts is not None:
            counts = recover_counts(points * coordinates.column_scale)
            return replace(coordinates, count_transform=CountTransform.fit(counts))
        ranges = np.ptp(coordinates.transform(points), axis=0)
        is_noise = data.training.low_variance_is_noise
        tolerance = MIN_RELATIVE_RANGE if is_noise else CONSTANT_COLUMN_TOLERANCE
        return replace(coordinates, is_used=ranges > tolerance * ranges.max())

    def transform(self, points: Any) -> np.ndarray:
        """Return the coordinates of dense or sparse `points`, which have no missing entry."""
        values = to_dense_floats(points)
        if self.recover_counts is not None and self.count_transform is not None:
            return self.count_transform.transform(self.recover_counts(values * self.column_scale))
        values = map_periods_to_circles(values, self.period)
        return values if self.is_used is None else values[:, self.is_used]


def impute_locally(
    points: np.ndarray, is_missing: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Return `points` with the entries `is_missing` drawn again, each from a local factor model."""
    points = points.astype(float)
    cell_count = min(len(points) // POINTS_PER_IMPUTATION_CELL + 1, MAX_IMPUTATION_CELLS)
    for _ in range(IMPUTATION_ITERATIONS):
        scores = Projection.fit(points).transform(points)
        cells = cdist(scores, find_centers(scores, cell_count, rng)).argmin(axis=1)
        for cell in np.unique(cells):
            members = np.flatnonzero(cells == cell)
            # A column with no observed entry in this cell keeps its earlier imputation.
            is_redrawn = is_missing[members] & ~is_missing[members].all(axis=0)
            if is_redrawn.any():
                incomplete = np.where(is_redrawn, np.nan, points[members])
                points[members] = impute_missing_values(incomplete, None, rng)
    return points


def _detect_counts(raw_points: np.ndarray) -> CountRecovery | None:
    """Return the function that converts these rows to counts, if there is one."""
    if is_count_data(raw_points):
        return _round_counts
    if not (raw_points >= 0).all() or not (raw_points == 0).any():
        return None
    for recover_counts in _undo_normalization, _undo_log_normalization, _undo_log2_normalization:
        counts = recover_counts(raw_points)
        errors = abs(counts - np.rint(counts))[counts > 1]
        is_integer = errors < MAX_ROUNDING_ERROR
        if errors.size and is_integer.mean() > MIN_INTEGER_FRACTION:
            return recover_counts if is_count_data(np.rint(counts)) else None
    return None


def _rescale_rows(counts: np.ndarray, total: float) -> np.ndarray:
    return counts * (total / counts.sum(axis=1, keepdims=True).clip(1))


def _round_counts(rows: np.ndarray) -> np.ndarray:
    """Remove the dithering and the scaling's rounding error."""
    return np.rint(rows).clip(0)


def _undo_normalization(rows: np.ndarray) -> np.ndarray:
    """Divide each row by its smallest positive entry, which stands for a count of 1."""
    units = rows.min(axis=1, keepdims=True, where=rows > 0, initial=np.inf)
    return rows.clip(0) / units


def _undo_log_normalization(rows: np.ndarray) -> np.ndarray:
    return _undo_normalization(np.expm1(rows.clip(max=MAX_LOG_COUNT)))


def _undo_log2_normalization(rows: np.ndarray) -> np.ndarray:
    return _undo_log_normalization(rows * np.log(2))
