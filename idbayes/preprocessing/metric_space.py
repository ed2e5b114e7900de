"""The map from rows to the space in which a metric measures them, and its inverse."""

import numpy as np

from idbayes.neighbors.metrics import (
    ANGULAR_METRICS,
    METRIC_ALIASES,
    NORM_ORDERS,
    Metric,
    MetricName,
)


def is_norm(name: MetricName | None) -> bool:
    """Return whether the metric `name`, by default Euclidean, is a norm of the rows' difference."""
    if not isinstance(name, str):
        return name is None
    return METRIC_ALIASES.get(name.lower(), name.lower()) in (*NORM_ORDERS, "minkowski")


def is_identity(metric: Metric) -> bool:
    """Return whether `metric` measures the rows as they are."""
    return metric.period is None and metric.whitener is None and metric.name not in ANGULAR_METRICS


def has_same_columns(metric: Metric) -> bool:
    """Return whether each column in the space of `metric` corresponds to one input column."""
    return metric.name not in ("haversine", "mahalanobis")


def invert_metric_map(metric: Metric, values: np.ndarray, originals: np.ndarray) -> np.ndarray:
    """Return rows in the input's columns that `metric` maps to `values`.

    The map discards information, such as a row's norm, which is taken from `originals`: the input
    row behind each of `values` or, if their number differs, rows whose average to use.
    """
    if metric.whitener is not None:
        mean = originals.mean(axis=0)
        if metric.whitener.ndim == 2:
            return mean + (values - mean @ metric.whitener) @ np.linalg.pinv(metric.whitener)
        is_varying = metric.whitener > 0
        return np.where(is_varying, values / np.where(is_varying, metric.whitener, 1), mean)
    if metric.name == "haversine":
        x, y, z = values.T
        return np.column_stack([np.arctan2(z, np.hypot(x, y)), np.arctan2(y, x)])
    if metric.name not in ANGULAR_METRICS:
        return values

    offsets = np.zeros((len(originals), 1))
    if metric.name == "correlation":
        offsets = originals.mean(axis=1, keepdims=True)
    norms = np.linalg.norm(originals - offsets, axis=1, keepdims=True)
    if len(originals) != len(values):
        return values * norms.mean() + offsets.mean()
    return values * norms + offsets
