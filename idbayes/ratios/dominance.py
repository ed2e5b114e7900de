"""Detect a few columns that hold most of the variance, and so determine the estimate at a scale."""

import math
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from idbayes.diagnostics import Diagnostic, Remedy
from idbayes.exceptions import format_items
from idbayes.linalg.pearson_residuals import is_count_data
from idbayes.neighbors.indexes import MemoryIndex
from idbayes.neighbors.metrics import Metric
from idbayes.preprocessing.scaling import compute_column_std
from idbayes.ratios.likelihood import RatioLikelihood
from idbayes.validation.resources import Resources

# A dominant column has more than this fraction of the total variance, and more than this multiple
# of the mean column variance.
MIN_COLUMN_VARIANCE_FRACTION = 0.05
MIN_MULTIPLE_OF_MEAN_VARIANCE = 10
# Together, the dominant columns must hold a fraction of the variance between these bounds. Above
# the upper bound, the other columns are constant up to rounding error.
MIN_DOMINANT_VARIANCE_FRACTION = 0.5
MAX_DOMINANT_VARIANCE_FRACTION = 1 - 1e-9
# The columns are reported only if excluding them increases the estimate by this factor.
MIN_ESTIMATE_INCREASE = 1.15
# The limits on the subsample that is examined.
MAX_SUBSAMPLE_ENTRIES = 2**23
MAX_SUBSAMPLE_ROWS = 2000

STANDARDIZE_REMEDY = Remedy(
    python="standardize=True gives every column the same weight.",
    command="--standardize gives every column the same weight.",
)


def diagnose_dominant_columns(
    points: Any, columns: pd.Index | None, n1: int, n2: int, *, resources: Resources | None = None
) -> Diagnostic | None:
    """Report any few high-variance columns without which GRIDE's estimate is clearly higher.

    Parameters
    ----------
    points : Neighbors or neighbor index
        An object with `metric`, `n_columns`, `positions` and `coordinates`.
    columns : Index or None
        The column names. Without them, the columns are reported by index.
    n1, n2 : int
        GRIDE's neighbor orders.
    resources : Resources, optional
        The threads and the memory for the searches. By default, those of `Resources.from_options`.

    Returns
    -------
    Diagnostic or None
        A diagnostic of kind "dominant_columns", if there are such columns.
    """
    if points.metric is None or not points.metric.is_euclidean:
        return None
    max_rows = max(min(MAX_SUBSAMPLE_ROWS, MAX_SUBSAMPLE_ENTRIES // points.n_columns), 2 * n2)
    stride = math.ceil(len(points.positions) / max_rows)
    subsample = points.coordinates(points.positions[::stride])

    column_std = compute_column_std(subsample)
    variance_fractions = (column_std / column_std.max()) ** 2  # Scaled to prevent overflow.
    variance_fractions /= variance_fractions.sum()
    column_count = len(variance_fractions)
    threshold = max(MIN_COLUMN_VARIANCE_FRACTION, MIN_MULTIPLE_OF_MEAN_VARIANCE / column_count)
    is_dominant = variance_fractions > threshold
    dominant_fraction = float(variance_fractions[is_dominant].sum())
    if not MIN_DOMINANT_VARIANCE_FRACTION < dominant_fraction < MAX_DOMINANT_VARIANCE_FRACTION:
        return None
    if subsample.shape[0] <= n2:
        return None
    if sparse.issparse(subsample):
        subsample = subsample.toarray()
    if is_count_data(subsample.astype(float)):  # Counts are analyzed by their Pearson residuals.
        return None

    if resources is None:
        resources = Resources.from_options()
    d_with_columns = _estimate_gride(subsample, points.metric, n1, n2, resources)
    d_without_columns = _estimate_gride(
        subsample[:, ~is_dominant], points.metric, n1, n2, resources
    )
    if d_without_columns < MIN_ESTIMATE_INCREASE * d_with_columns:
        return None

    dominant_indices = np.argsort(-variance_fractions)[: is_dominant.sum()]
    if columns is not None and len(columns) == column_count:
        names = columns[dominant_indices].tolist()
    else:
        names = dominant_indices.tolist()
    return Diagnostic(
        kind="dominant_columns",
        message=(
            f"A few columns ({format_items([repr(name) for name in names])}) hold "
            f"{dominant_fraction:.0%} of the variance. The estimate from the raw distances is "
            f"{d_with_columns:.3g} with them and {d_without_columns:.3g} without."
        ),
        values={
            "columns": names,
            "variance_fraction": dominant_fraction,
            "d_with_columns": d_with_columns,
            "d_without_columns": d_without_columns,
        },
        remedy=STANDARDIZE_REMEDY,
    )


def _estimate_gride(
    values: np.ndarray, metric: Metric, n1: int, n2: int, resources: Resources
) -> float:
    """Return GRIDE's maximum likelihood estimate from the distinct rows of `values`."""
    index = MemoryIndex(np.unique(values, axis=0), metric, resources)
    distances = index.query(min(n2, index.max_k)).distances
    ratios = distances[:, -1] / distances[:, min(n1, index.max_k) - 1]
    return RatioLikelihood(ratios, n1, n2).compute_mle()
