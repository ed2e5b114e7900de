"""The tangent spectrum: how well the points determine a smooth function's slope, by direction.

Condition a Gaussian process to be 0 at every point of a neighborhood. Its slope along the manifold
must then be 0, while its slope in the normal directions stays free. So the odds of explained to
unexplained slope variance are high in d directions and low in the others. Unlike a regression, this
needs no coordinates, and so it also works on closed manifolds.
"""

from typing import NamedTuple

import numpy as np
from scipy import linalg

from idbayes.manifold.normalization import select_evenly_spaced_indices

SPECTRUM_LENGTH = 52
RADIUS_QUANTILE = 0.6  # The quantile of the points' norms that is a neighborhood's radius.


class TangentScale(NamedTuple):
    """The settings of one tangent spectrum.

    Attributes
    ----------
    n_points, n_axes : int
        The points of a neighborhood, and the principal axes onto which they are projected.
    n_neighborhoods, n_slope_points : int
        The neighborhoods, and the points in each, over which the spectrum is averaged.
    length_scale : float
        The kernel's length scale, in radii of the neighborhood.
    nugget : float
        The kernel's noise variance.
    """

    n_points: int
    n_axes: int
    n_neighborhoods: int
    n_slope_points: int
    length_scale: float
    nugget: float


# Small neighborhoods follow high curvature. Large ones detect equations of low degree, with a long
# length scale and a small nugget, or else average out noise.
TANGENT_SCALES = (
    TangentScale(48, n_axes=20, n_neighborhoods=12, n_slope_points=2, length_scale=2, nugget=1e-5),
    TangentScale(
        200, n_axes=36, n_neighborhoods=4, n_slope_points=3, length_scale=2.5, nugget=1e-6
    ),
    TangentScale(
        1100,
        n_axes=SPECTRUM_LENGTH,
        n_neighborhoods=1,
        n_slope_points=6,
        length_scale=4,
        nugget=1e-9,
    ),
    TangentScale(
        700, n_axes=36, n_neighborhoods=1, n_slope_points=8, length_scale=1.2, nugget=1e-2
    ),
)
MAX_NEIGHBORHOOD_SIZE = max(scale.n_points for scale in TANGENT_SCALES)


def compute_tangent_spectra(scores: np.ndarray, neighbor_indices: np.ndarray) -> np.ndarray:
    """Return a row of descending mean log odds for each of `TANGENT_SCALES`, padded with NaN.

    `scores` are the principal components of all the points. `neighbor_indices` has a row for each
    of a few centers, which lists its neighbors from the nearest outwards.
    """
    spectra = np.full((len(TANGENT_SCALES), SPECTRUM_LENGTH), np.nan)
    for spectrum, scale in zip(spectra, TANGENT_SCALES, strict=True):
        centers = select_evenly_spaced_indices(len(neighbor_indices), scale.n_neighborhoods)
        neighborhoods = scores[neighbor_indices[centers, : scale.n_points], : 2 * SPECTRUM_LENGTH]
        log_odds = [_compute_log_odds(neighborhood, scale) for neighborhood in neighborhoods]
        spectrum[: scale.n_axes] = np.mean(log_odds, axis=0)
    return spectra


def _compute_log_odds(neighborhood: np.ndarray, scale: TangentScale) -> np.ndarray:
    """Return the descending log odds of explained slope variance in one `neighborhood`."""
    centered = neighborhood - neighborhood.mean(axis=0)
    ascending_axes = np.linalg.eigh(centered.T @ centered).eigenvectors
    points = centered @ ascending_axes[:, -scale.n_axes :]
    radius = np.sqrt(np.quantile((points**2).sum(axis=1), RADIUS_QUANTILE))
    points /= scale.length_scale * radius + 1e-300

    # The squared exponential kernel, computed in place.
    half_squared_norms = (points**2).sum(axis=1) / 2
    kernel = points @ points.T
    kernel -= half_squared_norms
    kernel -= half_squared_norms[:, None]
    kernel.clip(-100, 0, out=kernel)
    np.exp(kernel, out=kernel)

    # The outer third of the points is skipped: their neighbors are all on one side.
    slope_indices = select_evenly_spaced_indices(len(points) * 2 // 3, scale.n_slope_points)
    slope_covariances = kernel[slope_indices, None] * (points.T - points[slope_indices, :, None])
    kernel.flat[:: len(kernel) + 1] += scale.nugget
    cholesky = linalg.cholesky(kernel.T, lower=True, overwrite_a=True, check_finite=False)
    right_sides = slope_covariances.reshape(-1, len(points)).T
    whitened = linalg.solve_triangular(cholesky, right_sides, lower=True, check_finite=False)
    whitened = whitened.T.reshape(slope_covariances.shape)
    explained = np.linalg.eigvalsh(whitened @ whitened.mT)[:, ::-1].clip(0, 1)
    explained = np.pad(explained, [(0, 0), (0, scale.n_axes - explained.shape[1])])
    return np.log((explained + 1e-6) / (1 - explained + 1e-10)).mean(axis=0)
