"""The sample of points, in Euclidean coordinates, that Debiased summarizes."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from idbayes.manifold.local_geometry import N_CENTERS
from idbayes.manifold.normalization import select_evenly_spaced_indices
from idbayes.manifold.summaries import drop_constant_columns
from idbayes.neighbors.metrics import MetricName
from idbayes.preprocessing.neighbors import Neighbors
from idbayes.preprocessing.prepared_data import Prepared, get_neighbors
from idbayes.preprocessing.rounding import check_distance_ties
from idbayes.typing import Data, Period
from idbayes.validation.arrays import to_dense_floats
from idbayes.validation.reading import read_point_table

MIN_DEBIASED_POINTS = 100
MAX_SAMPLE_ROWS = 20_000  # The size of the largest training simulations.
MAX_SHORT_SIDE = 1500  # The lesser of the rows and the columns. The cost grows as its cube.
TARGET_SAMPLE_ENTRIES = 2**24
MAX_SAMPLE_ENTRIES = 10**8  # Wide data exceeds the target, because `N_CENTERS` rows are needed.
# If low-variance columns are known to be noise, those under this fraction of the largest range are
# dropped. The networks might take them for variables in small units.
MIN_RELATIVE_RANGE = 0.003


class ManifoldSample(NamedTuple):
    """The dense `values` to summarize, and the search that they were sampled from."""

    values: np.ndarray
    neighbors: Neighbors


def select_manifold_sample(
    X: Data,
    *,
    metric: MetricName | None = None,
    period: Period | None = None,
    low_variance_is_noise: bool = False,
) -> ManifoldSample:
    """Check that Debiased applies to `X`, and sample its distinct, independent points.

    Parameters
    ----------
    X, metric, period
        As in `Debiased`.
    low_variance_is_noise : bool
        Whether to drop the columns below `MIN_RELATIVE_RANGE`. A `Prepared` records this itself.
    """
    if isinstance(X, Prepared) and X.training.low_variance_is_noise:
        low_variance_is_noise = True
    neighbors = _find_neighbors(X, metric, period)
    _check_requirements(neighbors)
    check_distance_ties(neighbors.distances)
    values = sample_points(neighbors)
    if low_variance_is_noise:
        values = drop_constant_columns(values, tolerance=MIN_RELATIVE_RANGE)
    return ManifoldSample(values=values, neighbors=neighbors)


def sample_points(neighbors: Neighbors) -> np.ndarray:
    """Return up to `get_max_row_count` evenly spaced points, in varying Euclidean coordinates."""
    assert neighbors.metric is not None and neighbors.n_columns is not None
    indices = select_evenly_spaced_indices(neighbors.n_pool, get_max_row_count(neighbors.n_columns))
    points = neighbors.coordinates(indices)
    if sparse.issparse(points):
        points = points.toarray()
    points = map_periods_to_circles(points, neighbors.metric.period)
    return to_dense_floats(drop_constant_columns(points))


def map_periods_to_circles(points: np.ndarray, period: np.ndarray | None) -> np.ndarray:
    """Replace each periodic column by two coordinates on a circle, which preserves the dimension.

    `period` has each column's period, or 0 if it has none. With None, `points` is returned.
    """
    if period is None:
        return points
    is_periodic = period > 0
    radii = period[is_periodic] / (2 * np.pi)
    angles = points[:, is_periodic] / radii
    return np.hstack([points[:, ~is_periodic], radii * np.cos(angles), radii * np.sin(angles)])


def get_max_row_count(n_columns: int) -> int:
    """Return the largest sample of rows with `n_columns` that is within the compute budget."""
    max_rows = MAX_SAMPLE_ROWS if n_columns <= MAX_SHORT_SIDE else MAX_SHORT_SIDE
    return max(min(max_rows, TARGET_SAMPLE_ENTRIES // n_columns), N_CENTERS)


def find_unmet_requirement(neighbors: Neighbors) -> str | None:
    """Return a phrase for what Debiased needs and `neighbors` lacks, or None."""
    if neighbors.metric is None:
        return "coordinates, not distances alone"
    if neighbors.metric.p is None:
        return "a norm or an angle as the metric"
    if neighbors.n_points < MIN_DEBIASED_POINTS:
        return f"{MIN_DEBIASED_POINTS} distinct points"
    return None


def _find_neighbors(X: Data, metric: MetricName | None, period: Period | None) -> Neighbors:
    """Return a search of `X`, in which duplicate rows are merged and dependent ones thinned."""
    if isinstance(X, Neighbors | Prepared):
        return get_neighbors(X, k=2, metric=metric, period=period)
    table = read_point_table(X)
    # Large data is searched only around a sample of centers, unless it is a posterior's chains.
    is_large = table.row_count > MAX_SAMPLE_ROWS and not table.is_posterior
    neighbors = Neighbors(
        table,
        k=2,
        metric=metric or "euclidean",
        period=period,
        centers=N_CENTERS if is_large else None,
    )
    return get_neighbors(neighbors, k=2)


def _check_requirements(neighbors: Neighbors) -> None:
    if neighbors.metric is None or neighbors.n_columns is None:
        raise ValueError(
            "Debiased uses the angles between neighbors, so it needs coordinates, but this "
            "Neighbors holds only distances. Pass X itself. TwoNN and GRIDE need only distances, "
            "but cannot correct their bias at high dimension."
        )
    if neighbors.metric.p is None:
        raise ValueError(
            f"Debiased needs a norm or an angle as its metric; got {neighbors.metric.name!r}. "
            "Transform the rows so that Euclidean distance suits them (square roots, for "
            "proportions), or use I3D for discrete data."
        )
    if neighbors.n_points < MIN_DEBIASED_POINTS:
        noun = "centers" if neighbors.has_centers else "distinct points"
        raise ValueError(
            f"Debiased needs at least {MIN_DEBIASED_POINTS} {noun}, but X has "
            f"{neighbors.n_points}. Use TwoNN, whose estimates above about 5 are lower bounds."
        )
    min_rows = min(neighbors.n_pool, N_CENTERS)
    if min_rows * neighbors.n_columns > MAX_SAMPLE_ENTRIES:
        raise ValueError(
            f"Debiased needs {min_rows} rows in a dense matrix of at most {MAX_SAMPLE_ENTRIES:,} "
            f"entries, but X has {neighbors.n_columns:,} columns. Apply a random projection to a "
            "few thousand columns, which preserves the dimension."
        )
