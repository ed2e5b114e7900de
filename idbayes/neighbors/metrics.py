"""Distance metrics. Most are reduced to a p-norm of the difference between transformed rows."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.spatial.distance import cdist

from idbayes.diagnostics import Diagnostic, Remedy
from idbayes.exceptions import DataError, format_items, warn
from idbayes.typing import Period
from idbayes.validation.arrays import is_on_disk
from idbayes.validation.input_table import InputTable

type MetricName = str | Callable[[np.ndarray, np.ndarray], float]
type Rows = Any  # A 2-d ndarray or a SciPy sparse array in CSR format.

# The squared Euclidean and cosine "distances" would halve d, so they select the underlying metrics.
METRIC_ALIASES = {
    "l2": "euclidean",
    "sqeuclidean": "euclidean",
    "l1": "manhattan",
    "cityblock": "manhattan",
    "cosine": "angular",
}
NORM_ORDERS = {"euclidean": 2.0, "manhattan": 1.0, "chebyshev": np.inf}
# The metrics that are angles between unit vectors.
ANGULAR_METRICS = ("angular", "correlation", "haversine")
# The metrics that are Euclidean after a linear map fitted to the data.
WHITENED_METRICS = ("seuclidean", "mahalanobis")
# The metrics that are not norms, and so need a brute-force search.
NON_NORM_METRICS = ("canberra", "hamming", "jaccard", "jensenshannon")
SPARSE_METRICS = ("euclidean", "manhattan", "angular")

# A warning is issued if a periodic column spans more periods, which suggests the wrong units.
MAX_PERIODS_SPANNED = 3
# The rounding errors that are accepted in a distance of zero and in a latitude of 90 degrees.
NEGATIVE_DISTANCE_TOLERANCE = 1e-9
LATITUDE_TOLERANCE = 1e-6
# Directions with a smaller singular value, relative to the largest, hold only rounding error.
MIN_RELATIVE_SINGULAR_VALUE = 1e-6


@dataclass(frozen=True, eq=False)
class Metric:
    """A distance, computed in three steps.

    `transform_rows` transforms the rows, a search computes distances between the transformed rows,
    and `convert_distances` converts those to distances under the metric, without changing their
    order.

    Attributes
    ----------
    name : str or callable
        The canonical name, or a function of two rows.
    p : float or None
        The order of the norm between transformed rows, or None if the metric is not a norm.
    period : ndarray of shape (n_columns,), optional
        Each column's period, or 0 for a column that is not periodic.
    whitener : ndarray, optional
        The factor for each column, or the matrix, by which the rows are multiplied.
    """

    name: MetricName
    p: float | None
    period: np.ndarray | None = None
    whitener: np.ndarray | None = None

    @property
    def is_euclidean(self) -> bool:
        """Whether the distance between transformed rows is Euclidean, with no periodic column."""
        return self.p == 2 and self.period is None

    def transform_rows(self, rows: Rows, labels: pd.Index) -> Rows:
        """Transform `rows` for the search. `labels` identify them in error messages."""
        if self.period is not None:
            return _wrap_periodic_columns(rows, self.period)
        if self.whitener is not None:
            return rows * self.whitener if self.whitener.ndim == 1 else rows @ self.whitener
        if self.name == "haversine":
            return _convert_to_unit_sphere(rows)
        if self.name == "correlation":
            rows = rows - rows.mean(axis=1, keepdims=True, dtype=float)
        return _normalize_rows(rows, labels) if self.name in ANGULAR_METRICS else rows

    def convert_distances(self, distances: np.ndarray) -> np.ndarray:
        """Convert `distances` between transformed rows to distances under the metric."""
        if self.name not in ANGULAR_METRICS:
            return distances
        angles = 2 * np.arcsin(np.minimum(distances / 2, 1))  # From chords of the unit sphere.
        return np.where(np.isinf(distances), np.inf, angles)

    def compute_pairwise_distances(self, queries: np.ndarray, points: np.ndarray) -> np.ndarray:
        """Return the matrix of distances between transformed rows. It ignores `period`."""
        if self.p is not None:
            return cdist(queries, points, "minkowski", p=self.p)
        distances = cdist(queries, points, self.name)
        if self.name == "jensenshannon":
            # SciPy takes the square root of a sum that rounding can make negative.
            return np.nan_to_num(distances, nan=0.0)
        is_valid = np.isfinite(distances) & (distances > -NEGATIVE_DISTANCE_TOLERANCE)
        if not is_valid.all():
            raise ValueError(
                f"The metric returned {distances[~is_valid][0]} for some rows. A distance must be "
                "finite and non-negative."
            )
        return distances.clip(0)

    def compute_paired_distances(self, first: Rows, second: Rows) -> np.ndarray:
        """Return the distance between each transformed row of `first` and that row of `second`."""
        if self.p is None:
            distances = [
                self.compute_pairwise_distances(first_row[None], second_row[None]).item()
                for first_row, second_row in zip(first, second, strict=True)
            ]
            return np.array(distances)
        differences = abs(first.astype(float) - second)
        if sparse.issparse(differences):
            return (differences**self.p).sum(axis=1) ** (1 / self.p)
        if self.period is not None:
            wrapped_differences = np.minimum(differences, self.period - differences)
            differences = np.where(self.period > 0, wrapped_differences, differences)
        return np.linalg.norm(differences, ord=self.p, axis=1)


def choose_metric(
    data: InputTable, name: MetricName, p: float | None, period: Period | None
) -> Metric:
    """Return the metric for `data`, after checking that the arguments apply to it.

    `name`, `p` and `period` are the arguments `metric`, `p` and `period` of `Neighbors`.
    """
    if isinstance(name, str):
        name = METRIC_ALIASES.get(name.lower(), name.lower())
    norm_order = _get_norm_order(name, p)
    values = data.values
    if period is not None and name not in (*NORM_ORDERS, "minkowski"):
        raise ValueError(
            "period requires the euclidean, manhattan, chebyshev or minkowski metric; "
            f"got {name!r}."
        )
    if sparse.issparse(values) and (name not in SPARSE_METRICS or period is not None):
        raise ValueError(
            "Large sparse matrices support the euclidean, manhattan and angular metrics, with no "
            f"period; got metric={name!r} and period={period!r}. For those, pass X.toarray()."
        )
    if name == "jensenshannon" and not is_on_disk(values):
        _check_rows_are_distributions(values)
    whitener = _fit_whitener(values, name) if name in WHITENED_METRICS else None
    column_periods = None if period is None else _parse_period(period, data)
    return Metric(name=name, p=norm_order, period=column_periods, whitener=whitener)


def _get_norm_order(name: MetricName, p: float | None) -> float | None:
    """Return `Metric.p` for the metric `name` and the user's argument `p`."""
    if name == "minkowski":
        if p is not None and not p >= 1:
            raise ValueError(f"The Minkowski distance is a metric only for p >= 1; got p={p}.")
        return 2.0 if p is None else float(p)
    if p is not None:
        raise ValueError(f'p applies only to metric="minkowski"; got p={p} and metric={name!r}.')
    if callable(name) or name in NON_NORM_METRICS:
        return None
    if name in NORM_ORDERS:
        return NORM_ORDERS[name]
    if name in ANGULAR_METRICS or name in WHITENED_METRICS:
        return 2.0
    supported_names = [
        *NORM_ORDERS,
        "minkowski",
        *ANGULAR_METRICS,
        *WHITENED_METRICS,
        *NON_NORM_METRICS,
    ]
    diagnostic = Diagnostic(
        kind="unsupported_metric",
        message=f"{name!r} is not one of the supported true metrics: {', '.join(supported_names)}.",
        values={"metric": name, "supported_metrics": supported_names},
        remedy=Remedy(
            python=(
                "For another, pass a function of two rows as metric, or pass precomputed distances "
                "to Neighbors.from_distances."
            ),
            command="For another, save a matrix of precomputed distances and pass --distances.",
        ),
    )
    raise DataError(diagnostic)


def _check_rows_are_distributions(values: np.ndarray) -> None:
    if values.min() < 0 or not values.any(axis=1).all():
        raise ValueError(
            "The jensenshannon metric compares distributions, but X has negative values or rows "
            "of zeros."
        )


def _parse_period(period: Period, data: InputTable) -> np.ndarray | None:
    """Return `Metric.period` for the user's argument `period`, or None if no column is periodic."""
    n_columns = math.prod(data.values.shape[1:])
    period_values: Any = period
    if isinstance(period, Mapping | pd.Series):
        column_names = list(range(n_columns) if data.columns is None else data.columns)
        periods_by_name = dict(period.items())
        unknown_names = [repr(name) for name in periods_by_name if name not in column_names]
        if unknown_names:
            raise ValueError(
                f"period names columns that the data lacks: {format_items(unknown_names)}."
            )
        period_values = [periods_by_name.get(name) for name in column_names]

    # None, NaN and infinity all mean that a column is not periodic.
    periods = np.nan_to_num(np.array(period_values, dtype=float), nan=0.0, posinf=0.0)
    has_valid_shape = periods.shape in ((), (n_columns,))
    is_scalar_zero = np.array_equal(period_values, 0)
    if not has_valid_shape or (periods < 0).any() or is_scalar_zero:
        raise ValueError(
            f"period must be one positive number, one for each of the {n_columns} columns (None "
            f"where a column is not periodic), or a dict by column; got {period!r}."
        )
    periods = np.broadcast_to(periods, n_columns).copy()
    if not periods.any():
        return None
    if isinstance(data.values, np.ndarray) and not is_on_disk(data.values):
        _warn_if_many_periods_spanned(data.values, periods)
    return periods


def _warn_if_many_periods_spanned(values: np.ndarray, periods: np.ndarray) -> None:
    is_periodic = periods > 0
    period_count = float((np.ptp(values, axis=0)[is_periodic] / periods[is_periodic]).max())
    if period_count > MAX_PERIODS_SPANNED:
        message = (
            f"The values span {period_count:.0f} periods. Check that the period is in the units of "
            "the data: 360 for degrees, or 2 pi for radians."
        )
        details = {"period_count": period_count}
        warn(Diagnostic(kind="many_periods_spanned", message=message, values=details))


def _wrap_periodic_columns(rows: np.ndarray, periods: np.ndarray) -> np.ndarray:
    """Return a float64 copy of `rows`, with each periodic column in the range [0, period)."""
    wrapped = rows.astype(float)
    # The first pass rounds a very small negative value up to the period itself.
    for _ in range(2):
        np.mod(wrapped, periods, out=wrapped, where=periods > 0)
    return wrapped


def _normalize_rows(rows: Rows, labels: pd.Index) -> Rows:
    """Return `rows` scaled to unit Euclidean norm. `labels` identify any rows of zeros."""
    max_magnitudes = abs(rows).max(axis=1)
    if sparse.issparse(max_magnitudes):
        max_magnitudes = max_magnitudes.toarray()
    else:
        max_magnitudes = max_magnitudes.astype(float)
    if not max_magnitudes.all():
        raise ValueError(
            f"Rows {format_items(labels[max_magnitudes == 0])} have no direction, so their angles "
            "to other rows are undefined. Drop them, or use the Euclidean metric."
        )
    rows = rows * (1 / max_magnitudes[:, None])  # This prevents overflow in the squares.
    norms = np.sqrt((rows * rows).sum(axis=1))
    rows = rows * (1 / norms[:, None])
    return rows.tocsr() if sparse.issparse(rows) else rows


def _convert_to_unit_sphere(rows: np.ndarray) -> np.ndarray:
    """Convert rows of latitude and longitude, in radians, to 3-d unit vectors."""
    requirement = "The haversine metric takes two columns: latitude, longitude, in radians"
    if rows.shape[1] != 2:
        raise ValueError(f"{requirement}; got {rows.shape[1]} columns.")
    max_latitude = np.abs(rows[:, 0]).max()
    if max_latitude > np.pi / 2 + LATITUDE_TOLERANCE:
        raise ValueError(f"{requirement}; got an absolute latitude of {max_latitude:g}.")
    latitude, longitude = rows.astype(float).T
    radius = np.cos(latitude)  # Of the circle of latitude.
    return np.column_stack(
        [radius * np.cos(longitude), radius * np.sin(longitude), np.sin(latitude)]
    )


def _fit_whitener(values: np.ndarray, name: MetricName) -> np.ndarray:
    """Return `Metric.whitener`: the column factors for "seuclidean", and otherwise a matrix.

    Constant columns, and directions that have no variance, are given zero weight.
    """
    if is_on_disk(values):
        raise ValueError(f"The {name} metric needs the data in memory. Rescale the file instead.")
    is_variable = np.ptp(values, axis=0) > 0
    inverse_stds = np.zeros(len(is_variable))
    np.divide(1, values.std(axis=0, dtype=float), out=inverse_stds, where=is_variable)
    if name == "seuclidean":
        return inverse_stds
    standardized = (values - values.mean(axis=0, dtype=float)) * inverse_stds
    # An SVD resolves small singular values, which the eigenvalues of a Gram matrix would not.
    _, singular_values, components = np.linalg.svd(standardized, full_matrices=False)
    is_kept = singular_values > MIN_RELATIVE_SINGULAR_VALUE * singular_values[0]
    whitener = inverse_stds[:, None] * components[is_kept].T / singular_values[is_kept]
    return whitener * np.sqrt(len(values) - 1)
