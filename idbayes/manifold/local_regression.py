"""Fit curved coordinates to neighborhoods one at a time, and measure the residual variance.

A neighborhood's first principal component is its first coordinate. All its columns are regressed on
polynomials of the coordinates so far, and the first principal axis of the leave-one-out residuals
gives the next coordinate. The residual variance drops sharply once there are d coordinates.
"""

from functools import cache
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from idbayes.linalg.pca import RobustPCA
from idbayes.linalg.ridge import compute_leverages, extend_basis
from idbayes.manifold.normalization import select_evenly_spaced_indices

MAX_GLOBAL_AXES = 96
ROW_NORM_CLIP_QUANTILE = 0.95
N_CENTERS = 128
MIN_AXES_FOR_NOISE_FLOOR = 9
MAX_NOISE_SHRINKAGE = 0.8  # The largest fraction of an axis's variance that the search ignores.
MIN_RELATIVE_VARIANCE = 1e-7  # A smaller fraction of a neighborhood's variance counts as zero.
# For each degree, the coordinates that get such terms. With more, terms would outnumber points.
MAX_COORDINATES_BY_DEGREE = {2: 32, 3: 9, 4: 4}
PENALTY_RATIO_PER_DEGREE = 6.0
MAX_COORDINATE_VALUE = 8


class RegressionScale(NamedTuple):
    """The settings for neighborhoods of `n_points` points.

    `penalties` are the candidate ridge penalties on the nonlinear terms, per point.
    """

    n_points: int
    n_neighborhoods: int
    max_coordinates: int
    n_axes: int
    penalties: tuple[float, ...]


# Small neighborhoods follow high curvature. Large ones average out noise, and have enough points
# for many coordinates.
REGRESSION_SCALES = (
    RegressionScale(
        40, n_neighborhoods=10, max_coordinates=12, n_axes=20, penalties=(0.5, 5e-3, 1e-5)
    ),
    RegressionScale(
        160, n_neighborhoods=3, max_coordinates=26, n_axes=36, penalties=(0.1, 1e-3, 1e-5)
    ),
    RegressionScale(1000, n_neighborhoods=1, max_coordinates=40, n_axes=56, penalties=(1e-2, 2e-5)),
)


class ResidualVariances(NamedTuple):
    """Residual variances of neighborhoods of `n_points`, as fractions of the data's variance.

    Each array has a row for each neighborhood, and a column for 0, 1, 2, ... coordinates. `leading`
    is the variance along the residuals' first principal axis, and `total` that in all the columns.
    """

    n_points: int
    leading: np.ndarray
    total: np.ndarray


class LocalRegressions(NamedTuple):
    """The data's total variance, its fraction on each principal axis, and each scale's result."""

    total_variance: float
    pca_fractions: np.ndarray
    residual_variances: tuple[ResidualVariances, ...]


def fit_local_regressions(rows: np.ndarray) -> LocalRegressions:
    """Fit each of `REGRESSION_SCALES` around evenly spaced `rows`, which are overwritten."""
    n_rows = len(rows)
    rows -= rows.mean(axis=0)
    magnitude = max(rows.max(), -rows.min())  # Dividing by it keeps squares within the float range.
    rows /= magnitude
    squared_norms = np.vecdot(rows, rows)
    variance = squared_norms.mean()
    rows /= np.sqrt(variance)

    pca = RobustPCA.fit(rows, max_axes=MAX_GLOBAL_AXES, clip_quantile=ROW_NORM_CLIP_QUANTILE)
    n_axes = pca.scores.shape[1]
    pca_fractions = pca.eigenvalues[:n_axes] / n_rows
    discarded_squares = (squared_norms / variance - (pca.scores**2).sum(axis=1)).clip(0)

    # The search subtracts the noise floor from each axis, or noise would determine the neighbors.
    noise_floor = (
        np.median(pca_fractions[n_axes // 2 :]) if n_axes >= MIN_AXES_FOR_NOISE_FLOOR else 0
    )
    shrinkage = np.minimum(noise_floor / pca_fractions, MAX_NOISE_SHRINKAGE)
    denoised = pca.scores * np.sqrt(1 - shrinkage)
    centers = denoised[select_evenly_spaced_indices(n_rows, N_CENTERS)]
    neighbor_indices = np.argsort(cdist(centers, denoised), axis=1)

    residual_variances = []
    for scale in REGRESSION_SCALES:
        n_neighborhoods = scale.n_neighborhoods if scale.n_points < n_rows else 1
        selected = select_evenly_spaced_indices(len(centers), n_neighborhoods)
        members = neighbor_indices[selected, : scale.n_points]
        residual_variances.append(
            _fit_neighborhoods(pca.scores[members], discarded_squares[members], scale)
        )
    with np.errstate(over="ignore", under="ignore"):
        total_variance = float(variance * magnitude * magnitude)
    return LocalRegressions(
        total_variance=total_variance,
        pca_fractions=np.pad(pca_fractions, (0, MAX_GLOBAL_AXES - n_axes)),
        residual_variances=tuple(residual_variances),
    )


def _fit_neighborhoods(
    points: np.ndarray, discarded_squares: np.ndarray, scale: RegressionScale
) -> ResidualVariances:
    """Add coordinates to each neighborhood, and record the residual variances after each.

    `points` has the shape (neighborhood, point, axis). `discarded_squares` has each point's squared
    distance from the span of those axes.
    """
    n_neighborhoods, n_points, _ = points.shape
    points = points - points.mean(axis=1, keepdims=True)
    local_variances, axes = _fit_clipped_pca(points)
    targets = points @ axes[..., -scale.n_axes :]
    discarded_variances = local_variances[:, : -scale.n_axes].sum(axis=1)
    discarded_variances += np.median(discarded_squares, axis=1)
    min_variances = MIN_RELATIVE_VARIANCE * local_variances[:, -1:]

    max_coordinates = min(scale.max_coordinates, n_points // 3)
    leading = np.zeros((n_neighborhoods, max_coordinates + 1))
    total = np.zeros((n_neighborhoods, max_coordinates + 1))
    regression = _IncrementalRegression(targets, max_coordinates, scale.penalties)
    residuals = targets
    for n_coordinates in range(min(max_coordinates + 1, targets.shape[2])):
        variances, axes = _fit_clipped_pca(residuals)
        leading[:, n_coordinates] = variances[:, -1]
        total[:, n_coordinates] = variances.sum(axis=1) + discarded_variances
        if n_coordinates == max_coordinates or (variances[:, -1:] < min_variances).all():
            break
        residuals = regression.add_coordinate((targets @ axes[..., -1:])[..., 0])
    return ResidualVariances(
        n_points=n_points,
        leading=np.maximum(leading, min_variances + 1e-300),
        total=np.maximum(total, min_variances + 1e-300),
    )


def _fit_clipped_pca(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each neighborhood's principal variances, in ascending order, and its axes.

    Norms are clipped at their 90th percentile, since polynomials fit the outermost points poorly.
    """
    n_points = points.shape[1]
    norms = np.sqrt(np.einsum("pij,pij->pi", points, points))[..., None] + 1e-300
    max_norms = np.sort(norms, axis=1)[:, n_points * 9 // 10, None]
    clipped = points * np.minimum(1, max_norms / norms)
    return np.linalg.eigh(clipped.mT @ clipped / n_points)


class _IncrementalRegression:
    """Polynomial ridge regressions, for each neighborhood and penalty, that gain coordinates.

    `targets` has the shape (neighborhood, point, axis), with the axes in ascending variance.
    """

    def __init__(
        self, targets: np.ndarray, max_coordinates: int, penalties: tuple[float, ...]
    ) -> None:
        n_neighborhoods, n_points, n_axes = targets.shape
        self.targets = targets
        self.penalties = np.array(penalties)
        self.n_coordinates = 0
        self.n_terms = 1  # The intercept.

        coordinate_indices = range(min(max_coordinates, n_axes))
        max_terms = 1 + sum(len(_list_monomials(index)) for index in coordinate_indices)
        self.basis = np.empty((len(penalties), n_neighborhoods, max_terms, n_points))
        self.basis[:, :, 0] = n_points**-0.5
        self.leverages = np.full((len(penalties), n_neighborhoods, n_points), 1 / n_points)
        self.residuals = np.repeat(targets[None], len(penalties), axis=0)
        self.whitened_coordinates = np.zeros((n_neighborhoods, max_coordinates, n_points))
        # The last row stays 1. The index -1, which pads the monomials, selects it.
        self.coordinates = np.ones((n_neighborhoods, max_coordinates + 1, n_points))

    def add_coordinate(self, coordinate: np.ndarray) -> np.ndarray:
        """Add the terms of `coordinate`, of shape (neighborhood, point).

        Returns each neighborhood's leave-one-out residuals under its best penalty.
        """
        n_neighborhoods, n_points = coordinate.shape
        monomials = _list_monomials(self.n_coordinates)
        self._store_coordinate(coordinate)
        terms = self.coordinates[:, monomials].prod(axis=2)
        degrees = (monomials >= 0).sum(axis=1)
        penalties = self.penalties[:, None] * PENALTY_RATIO_PER_DEGREE ** (degrees - 2) * n_points
        penalties = np.where(degrees == 1, 1e-9, penalties) + 1e-9 * n_points

        new_basis = extend_basis(terms, penalties[:, None], self.basis[:, :, : self.n_terms])
        self.basis[:, :, self.n_terms : self.n_terms + len(monomials)] = new_basis
        self.n_terms += len(monomials)
        self.residuals -= new_basis.mT @ (new_basis @ self.targets)
        self.leverages += compute_leverages(new_basis)

        inflation = 1 / np.maximum(1 - self.leverages, 1e-9)
        squared_errors = np.einsum("rpij,rpij->rpi", self.residuals, self.residuals) * inflation**2
        best_penalties = np.log(squared_errors + 1e-300).mean(axis=2).argmin(axis=0)
        best_index = (best_penalties, np.arange(n_neighborhoods))
        return self.residuals[best_index] * inflation[best_index][..., None]

    def _store_coordinate(self, coordinate: np.ndarray) -> None:
        """Orthogonalize `coordinate` to the earlier ones, scale it and store it.

        It is only partly standardized, so that a low-variance coordinate gets less curvature.
        """
        earlier = self.whitened_coordinates
        projection = (coordinate[:, None] @ earlier.mT @ earlier)[:, 0] / coordinate.shape[1]
        leading_std = np.sqrt((self.targets[..., -1] ** 2).mean(axis=1, keepdims=True)) + 1e-150
        orthogonal = (coordinate - projection) / leading_std
        std = np.sqrt((orthogonal**2).mean(axis=1, keepdims=True)) + 1e-9
        scaled = (orthogonal / std**0.7).clip(-MAX_COORDINATE_VALUE, MAX_COORDINATE_VALUE)
        self.whitened_coordinates[:, self.n_coordinates] = orthogonal / std
        self.coordinates[:, self.n_coordinates] = scaled
        self.n_coordinates += 1


@cache
def _list_monomials(coordinate_index: int) -> np.ndarray:
    """Return the monomials whose highest coordinate is `coordinate_index`.

    Each row has the coordinate indices of one monomial's factors, padded with -1.
    """
    degrees = [1]
    for degree, max_coordinates in MAX_COORDINATES_BY_DEGREE.items():
        if coordinate_index < max_coordinates:
            degrees.append(degree)
    monomials = []
    for degree in degrees:
        padding = [-1] * (degrees[-1] - degree)
        for factors in combinations_with_replacement(range(coordinate_index + 1), degree - 1):
            monomials.append([coordinate_index, *factors, *padding])
    return np.array(monomials)
