"""Exact sampling of a positive scalar: refine a grid in log d, and invert the tabulated CDF."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

# The range of dimensions that the sampler searches.
MIN_GRID_DIMENSION = 1e-4
MAX_GRID_DIMENSION = 1e6
INITIAL_LOG_D_GRID = np.log(np.geomspace(MIN_GRID_DIMENSION, MAX_GRID_DIMENSION, 129))
# The grid ends where the log density is this far below its maximum: a factor of 1e-11.
NEGLIGIBLE_LOG_DENSITY = 25.0
# The number of grid points for one density, and for each density of a batch. With the smaller
# number, a quantile moves by 0.1% of a standard error.
SINGLE_GRID_SIZE = 513
BATCH_GRID_SIZE = 193
# The number of grid points in a refinement step, and the maximum number of those steps.
REFINEMENT_GRID_SIZE = 65
MAX_REFINEMENT_STEPS = 40
# The number of bisections that locate a bound of the support.
SUPPORT_BISECTION_STEPS = 10
# The standard normal scores at which `Grid.transform_normal_draws` tabulates the quantile function.
Z_SCORE_GRID = np.linspace(-6, 6, 129)

type LogDensity = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True, eq=False)
class Grid:
    """A distribution of d, tabulated as its log density and its CDF at evenly spaced `log_d`.

    A batch of distributions has one row for each, and so do the arguments of the methods.
    """

    log_d: np.ndarray
    log_density: np.ndarray
    cdf: np.ndarray

    def compute_quantile(self, level: ArrayLike) -> np.ndarray:
        """Return the values of d at which the CDF equals `level`."""
        return np.exp(_interpolate_rows(np.asarray(level), self.cdf, self.log_d))

    def transform_normal_draws(self, z_scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Transform standard normal draws into draws from a batch of distributions.

        The quantiles are first tabulated at evenly spaced scores. No draw then needs a binary
        search, which matters for hundreds of distributions.

        Parameters
        ----------
        z_scores : ndarray of shape (n_distributions, n_draws)
            Standard normal draws.

        Returns
        -------
        d : ndarray of shape (n_distributions, n_draws)
            The draws.
        total_log_density : ndarray of shape (n_draws,)
            Their log density, summed over the distributions.
        """
        from scipy.special import ndtr

        levels = ndtr(Z_SCORE_GRID)
        log_d_table = _interpolate_rows(levels, self.cdf, self.log_d)
        log_density_table = _interpolate_rows(levels, self.cdf, self.log_density)
        spacing = Z_SCORE_GRID[1] - Z_SCORE_GRID[0]

        log_d = np.empty(z_scores.shape)
        total_log_density = np.zeros(z_scores.shape[1])
        for row in range(len(log_d_table)):
            clipped_scores = z_scores[row].clip(Z_SCORE_GRID[0], Z_SCORE_GRID[-2])
            fractions = (clipped_scores - Z_SCORE_GRID[0]) / spacing
            indices = fractions.astype(np.intp)
            fractions -= indices
            log_d[row] = _interpolate_at_indices(log_d_table[row], indices, fractions)
            total_log_density += _interpolate_at_indices(log_density_table[row], indices, fractions)
        return np.exp(log_d, out=log_d), total_log_density

    def interpolate_log_density(self, d: np.ndarray) -> np.ndarray:
        """Return the unnormalized log density of log d, at the values `d`."""
        return _interpolate_rows(np.log(d), self.log_d, self.log_density)


def refine_grid(log_density: LogDensity, support_point: ArrayLike = 1.0) -> Grid:
    """Tabulate a distribution of d over the range in which its density is not negligible.

    Parameters
    ----------
    log_density : callable
        The unnormalized log density of d, evaluated elementwise.
    support_point : float or ndarray
        A value with positive density, so that a narrow support is not missed. A vector defines a
        batch of distributions, and `log_density` then receives one row for each.
    """

    def compute_log_density_of_log_d(log_d: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):
            values = log_density(np.exp(log_d)) + log_d
        return np.where(np.isnan(values), -np.inf, values)

    grid_size = BATCH_GRID_SIZE if np.ndim(support_point) else SINGLE_GRID_SIZE
    bounds = _find_mass_bounds(compute_log_density_of_log_d, np.log(support_point))
    log_d = _build_linear_grid(bounds, grid_size)
    values = compute_log_density_of_log_d(log_d)

    has_bounded_support = not np.isfinite(values[..., [0, -1]]).all()
    if has_bounded_support:
        bounds = _find_support_bounds(compute_log_density_of_log_d, log_d, values)
        log_d = _build_linear_grid(bounds, grid_size)
        values = compute_log_density_of_log_d(log_d)

    density = np.exp(values - values.max(axis=-1, keepdims=True))
    trapezoids = density[..., 1:] + density[..., :-1]
    cdf = np.cumulative_sum(trapezoids, axis=-1, include_initial=True)
    return Grid(log_d=log_d, log_density=values, cdf=cdf / cdf[..., -1:])


def _find_mass_bounds(log_density: LogDensity, log_support_point: np.ndarray) -> np.ndarray:
    """Return the lower and upper log d between which `log_density` is not negligible.

    The grid is narrowed around the mode until over half of its points have such a density.
    """
    mode = log_support_point[..., None]
    log_d = np.broadcast_to(INITIAL_LOG_D_GRID, (*mode.shape[:-1], len(INITIAL_LOG_D_GRID)))
    for _ in range(MAX_REFINEMENT_STEPS):
        log_d = np.sort(np.concatenate([log_d, mode], axis=-1))
        values = log_density(log_d)
        max_value = values.max(axis=-1, keepdims=True)
        if not np.isfinite(max_value).all():
            raise ValueError(
                "prior has zero density at every dimension that the data allows. Use a prior with "
                "a wider support."
            )
        end_indices = _find_first_and_last(values > max_value - NEGLIGIBLE_LOG_DENSITY)
        bounds = _get_enclosing_points(log_d, end_indices)
        if (np.diff(end_indices) > log_d.shape[-1] // 2).all():
            break
        mode = np.take_along_axis(log_d, values.argmax(axis=-1, keepdims=True), axis=-1)
        log_d = _build_linear_grid(bounds, REFINEMENT_GRID_SIZE)
    return bounds


def _find_support_bounds(
    log_density: LogDensity, log_d: np.ndarray, values: np.ndarray
) -> np.ndarray:
    """Bisect for the outermost log d with positive density, given its `values` at `log_d`."""
    end_indices = _find_first_and_last(np.isfinite(values))
    inside = np.take_along_axis(log_d, end_indices, axis=-1)
    outside = _get_enclosing_points(log_d, end_indices)
    for _ in range(SUPPORT_BISECTION_STEPS):
        midpoint = (inside + outside) / 2
        is_in_support = np.isfinite(log_density(midpoint))
        inside = np.where(is_in_support, midpoint, inside)
        outside = np.where(is_in_support, outside, midpoint)
    return inside


def _find_first_and_last(mask: np.ndarray) -> np.ndarray:
    """Return the indices of the first and the last True along the last axis of `mask`."""
    first_index = mask.argmax(axis=-1)
    last_index = mask.shape[-1] - 1 - mask[..., ::-1].argmax(axis=-1)
    return np.stack([first_index, last_index], axis=-1)


def _get_enclosing_points(log_d: np.ndarray, end_indices: np.ndarray) -> np.ndarray:
    """Return the grid points one step outside `end_indices`, or at the ends of the grid."""
    enclosing_indices = (end_indices + np.array([-1, 1])).clip(0, log_d.shape[-1] - 1)
    return np.take_along_axis(log_d, enclosing_indices, axis=-1)


def _build_linear_grid(bounds: np.ndarray, size: int) -> np.ndarray:
    """Return `size` evenly spaced points between each pair of `bounds`."""
    return np.ascontiguousarray(np.linspace(bounds[..., 0], bounds[..., 1], size, axis=-1))


def _interpolate_rows(x: np.ndarray, known_x: np.ndarray, known_y: np.ndarray) -> np.ndarray:
    """Apply `np.interp`, separately to each row if `known_x` and `known_y` are matrices."""
    if known_x.ndim == 1:
        return np.interp(x, known_x, known_y)
    x = np.broadcast_to(x, (len(known_x), x.shape[-1]))
    return np.array([np.interp(x[row], known_x[row], known_y[row]) for row in range(len(x))])


def _interpolate_at_indices(
    table: np.ndarray, indices: np.ndarray, fractions: np.ndarray
) -> np.ndarray:
    """Interpolate `table` linearly at the fractional indices ``indices + fractions``."""
    return table.take(indices) + fractions * np.diff(table).take(indices)
