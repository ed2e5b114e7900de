"""The calibration weight of a ratio likelihood: w = model variance / true variance of the score.

Nearby points share neighbors, so even on uniform data the total score varies more than a product
of independent terms predicts. `training/build_ratio_calibration.py` tabulates that inflation.

Near-duplicates, clusters and mixed dimensions increase it, and appear as overdispersed scores.
That excess counts once for each point that shares it: twice for a pair of near-duplicates, and up
to n2 times in a cluster whose size determines all its ratios. The multiplicity is estimated from
each point's influence on the total score.
"""

import json
from functools import cache
from importlib import resources
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from idbayes.core.dispersion import apply_soft_threshold, compute_overlap_variance
from idbayes.neighbors.table import NeighborTable
from idbayes.preprocessing.neighbors import Neighbors
from idbayes.preprocessing.prepared_data import get_neighbors
from idbayes.ratios.likelihood import RatioLikelihood, Scores
from idbayes.typing import Data
from idbayes.validation.parameters import check_orders


class Pools(NamedTuple):
    """Groups of points, each with its own pool of candidate neighbors.

    The members of all the pools are indexed consecutively, pool after pool.
    """

    table: NeighborTable
    positions: np.ndarray  # Each point's index among the members of all the pools.
    group: np.ndarray  # Each point's group index.
    sizes: np.ndarray  # The number of members of each pool.

    @classmethod
    def from_neighbors(cls, neighbors: Neighbors, k: int) -> Pools:
        """Return a single pool, with the `k` nearest neighbors of each point."""
        return cls(
            table=neighbors.table(k),
            positions=neighbors.positions,
            group=np.zeros(neighbors.n_points, np.intp),
            sizes=np.array([neighbors.n_pool]),
        )


class InflationTable(NamedTuple):
    """The variance inflation on uniform data, and the coordinates in which it is interpolated."""

    inflation: np.ndarray  # Its axes follow the order of the four fields below.
    negative_inverse_d: np.ndarray
    log_n1: np.ndarray
    log_order_difference: np.ndarray  # log(n2 - n1)
    trim: np.ndarray


def calibration_weight(
    X: Data, *, n1: int = 1, n2: int = 2, d: ArrayLike | None = None
) -> np.ndarray:
    """Return the weight of each of `Neighbors(X).ratios(n1, n2)`, for `weight_likelihood`.

    It corrects for the dependence between neighboring points, as measured in this data. Duplicate
    rows divide one weight among them.

    Parameters
    ----------
    X : array-like or Neighbors
        A row for each point.
    n1, n2 : int
        The orders of the inner and the outer neighbor.
    d : array-like, optional
        Each row's approximate dimension under your model. Without it, differences that your model
        explains count as overdispersion, which makes the intervals conservative.

    Returns
    -------
    ndarray
        A weight for each input row.

    Examples
    --------
    >>> import idbayes as idb
    >>> X = idb.datasets.sphere(300, random_seed=0).X
    >>> idb.calibration_weight(X).shape
    (300,)
    """
    check_orders(n1, n2)
    neighbors = get_neighbors(X, k=n2)
    point_dimensions = None
    if d is not None:
        row_dimensions = np.asarray(d, dtype=float)
        _check_row_dimensions(row_dimensions, row_count=len(neighbors.labels))
        point_dimensions = row_dimensions[neighbors.rows.row_of_point]
    likelihood = RatioLikelihood.from_neighbors(neighbors, n1, n2)
    w = compute_ratio_weight(likelihood, neighbors, point_dimensions)
    point_of_row = neighbors.rows.point_of_row
    return w / np.bincount(point_of_row)[point_of_row]


def compute_ratio_weight(
    likelihood: RatioLikelihood, neighbors: Neighbors, d: np.ndarray | None = None
) -> float:
    """Return the weight w of `likelihood`, whose ratios come from `neighbors`.

    If `d` gives each point its own dimension, only the residual overdispersion counts.
    """
    pools = Pools.from_neighbors(neighbors, likelihood.n2)
    rough_d = np.array([likelihood.rough_d])
    relative_d = np.ones(neighbors.n_points) if d is None else d / np.median(d)
    scores = likelihood.compute_scores(rough_d * relative_d, pools.group)
    (w,) = compute_group_weights(likelihood, scores, pools, rough_d)
    return float(w)


def compute_group_weights(
    likelihood: RatioLikelihood, scores: Scores, pools: Pools, rough_d: np.ndarray
) -> np.ndarray:
    """Return the weight w of each group.

    Parameters
    ----------
    likelihood : RatioLikelihood
        The ratios of all the groups.
    scores : Scores
        Their scores, at each group's maximum likelihood estimate.
    pools : Pools
        The neighbors and the group of each point.
    rough_d : ndarray
        The approximate dimension of each group.
    """
    point_counts = np.bincount(pools.group)
    information = np.bincount(pools.group, scores.curvature)
    # The probability that another member of the pool is also a center, with a ratio of its own.
    center_probability = (point_counts - 1) / (pools.sizes - 1)
    tabulated_inflation = _interpolate_uniform_inflation(likelihood, rough_d)
    uniform_inflation = 1 + center_probability * (tabulated_inflation - 1)

    overdispersion = np.bincount(pools.group, scores.values**2) / information - 1
    # The term 2 / n1 allows for the heavy tail of the score at a low order.
    sampling_variance = (2 + 2 / likelihood.n1) * uniform_inflation / point_counts
    overlap_variance = compute_overlap_variance(likelihood.n2, pools.sizes)
    excess = apply_soft_threshold(overdispersion, np.sqrt(sampling_variance + overlap_variance))

    if excess.any():
        influences = compute_influences(likelihood, scores, pools)
        pool_of_member = np.arange(len(point_counts)).repeat(pools.sizes)
        influence_sums = np.bincount(pool_of_member, influences)
        variance = np.bincount(pool_of_member, influences**2) - influence_sums**2 / pools.sizes
        # Summed influences count the contribution of a pair twice (Efron and Stein 1981).
        measured_excess = variance / information - 2 * uniform_inflation
        min_excess = (1 + center_probability) * excess
        max_excess = (1 + center_probability * (likelihood.n2 - 1)) * excess
        excess = np.clip(measured_excess, min_excess, max_excess)
    return 1 / (uniform_inflation + excess)


def compute_influences(likelihood: RatioLikelihood, scores: Scores, pools: Pools) -> np.ndarray:
    """Return what each pool member adds to the total score, as a center and as a neighbor."""
    n1 = likelihood.n1
    n2 = likelihood.n2
    distances = pools.table.distances

    def compute_radius_sensitivity(k: int) -> np.ndarray:
        """Return the decrease of log r_k for each point that is added to its ball.

        The finite difference spans about one standard deviation of the count, sqrt(n1).
        """
        half_width = max(int(np.sqrt(n1)), 1)
        low_order = max(k - half_width, 1)
        high_order = min(k + half_width, n2)
        log_radius_ratio = np.log(distances[:, high_order - 1] / distances[:, low_order - 1])
        return log_radius_ratio / np.log(high_order / low_order) / k

    # Each of the n2 neighbors decreases the outer radius, and the first n1 also the inner radius.
    outer_effect = -(scores.slopes * compute_radius_sensitivity(n2))
    inner_effect = scores.slopes * compute_radius_sensitivity(n1)
    effects = np.repeat(outer_effect[:, None], n2, axis=1)
    effects[:, :n1] += inner_effect[:, None]
    neighbor_indices = pools.table.indices.ravel()
    influences = np.bincount(neighbor_indices, effects.ravel(), minlength=pools.sizes.sum())
    influences[pools.positions] += scores.values
    return influences


def _check_row_dimensions(d: np.ndarray, row_count: int) -> None:
    """Raise a ValueError unless `d` is a vector of `row_count` positive, finite numbers."""
    requirement = f"d must be a positive number for each of the {row_count:,} rows"
    if d.shape != (row_count,):
        raise ValueError(f"{requirement}; got shape {d.shape}.")
    is_valid = np.isfinite(d) & (d > 0)
    if not is_valid.all():
        raise ValueError(f"{requirement}; got {d[~is_valid][0]}.")


def _interpolate_uniform_inflation(likelihood: RatioLikelihood, d: np.ndarray) -> np.ndarray:
    """Return the inflation on uniform data of each dimension `d`, at the likelihood's settings."""
    table = _load_inflation_table()
    order_difference = likelihood.n2 - likelihood.n1
    trim = likelihood.n_censored / len(likelihood.observed)
    inflation = np.moveaxis(table.inflation, 0, -1)
    inflation = _interpolate_first_axis(np.log(likelihood.n1), table.log_n1, inflation)
    inflation = _interpolate_first_axis(
        np.log(order_difference), table.log_order_difference, inflation
    )
    inflation = _interpolate_first_axis(trim, table.trim, inflation)
    return np.interp(-1 / d, table.negative_inverse_d, inflation)


def _interpolate_first_axis(x: float, coordinates: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Interpolate `values` linearly at `x` along the first axis, and extrapolate as a constant."""
    weights = [np.interp(x, coordinates, basis_vector) for basis_vector in np.eye(len(coordinates))]
    return np.tensordot(weights, values, axes=1)


@cache
def _load_inflation_table() -> InflationTable:
    content = json.loads(resources.files(__package__).joinpath("inflation.json").read_text())
    return InflationTable(
        inflation=np.array(content["inflation"]),
        negative_inverse_d=-1 / np.array(content["d"]),
        log_n1=np.log(content["n1"]),
        log_order_difference=np.log(content["gap"]),
        trim=np.array(content["trim"]),
    )
