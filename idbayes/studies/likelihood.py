"""The likelihood of each group's dimension at a scale, from the ratios within that group.

In this module a group is any set of points that is searched separately, including a stratum.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse, special

from idbayes.core import grid
from idbayes.linalg.rough_dimension import estimate_rough_dimension
from idbayes.neighbors.table import NeighborTable
from idbayes.ratios import density
from idbayes.ratios.calibration import Pools, compute_group_weights, compute_influences
from idbayes.ratios.likelihood import (
    RatioLikelihood,
    check_irregular_spacing,
)
from idbayes.studies.estimand import NeighborOrders
from idbayes.studies.samples import GroupSample, StudySamples, prefix_group_errors
from idbayes.typing import Variable
from idbayes.validation.labels import RowMapping

# A ratio's log likelihood depends only on log d + log log mu, so one table serves every group.
# Discretizing the two terms with these steps changes d by a few parts in 100,000.
LOG_D_STEP = 0.1
LOG_LOG_RATIO_STEP = 0.01
LOG_D_KNOTS = np.arange(
    grid.INITIAL_LOG_D_GRID[0] - LOG_D_STEP,
    grid.INITIAL_LOG_D_GRID[-1] + 2 * LOG_D_STEP,
    LOG_D_STEP,
)
# Keeps the correlation matrix of identical layers invertible.
MIN_CORRELATION_EIGENVALUE = 1e-3
# Multiplies the excess variance that is measured between halves of a denoised group. The halves
# share one fit of the column noise, and contain the same rare kinds of row, so they show only a
# part of the variance that the ratio distribution omits.
EXCESS_VARIANCE_FACTOR = 2


class LogDimensionEstimates(NamedTuple):
    """Each group's estimate of log d from its own data, and the standard error of that estimate."""

    log_d: np.ndarray
    standard_error: np.ndarray


@dataclass(frozen=True, eq=False, kw_only=True)
class GroupLikelihood:
    """The calibrated ratio likelihood of each group.

    Attributes
    ----------
    ratios : RatioLikelihood
        The ratios of all the points, in the order of their input rows.
    group : ndarray
        Each point's group index.
    w : ndarray
        Each group's likelihood power.
    size : ndarray
        Each group's matched size: the number of points among which neighbors were searched.
    radius : ndarray
        Each group's median distance to neighbor `n2`.
    rows : RowMapping
        The map between the study's input rows and the points.
    correlation : ndarray or None
        For paired groups, the correlation matrix of their estimation errors.
    """

    ratios: RatioLikelihood
    group: np.ndarray
    w: np.ndarray
    size: np.ndarray
    radius: np.ndarray
    rows: RowMapping
    correlation: np.ndarray | None

    @classmethod
    def from_samples(
        cls, study: StudySamples, *, orders: NeighborOrders, calibrate: bool, paired: bool = False
    ) -> GroupLikelihood:
        """Compute the ratios at `orders`, and their calibration, from samples that are searched."""
        samples = study.samples
        n1, n2 = orders
        pools = _concatenate_pools(samples)
        inner_distances = pools.table.distances[:, n1 - 1]
        outer_distances = pools.table.distances[:, n2 - 1]
        ratios = RatioLikelihood(outer_distances / inner_distances, n1, n2)

        point_statistics = pd.DataFrame({"mu": ratios.observed, "radius": outer_distances})
        medians = point_statistics.groupby(pools.group).median()
        rough_d = estimate_rough_dimension(medians["mu"].to_numpy(), n1, n2)
        point_counts = np.bincount(pools.group)
        for sample, d, point_count in zip(samples, rough_d, point_counts, strict=True):
            with prefix_group_errors(sample.name):
                check_irregular_spacing(d, int(point_count) * (n2 - n1), sample.n_columns)

        scores = ratios.compute_scores(rough_d[pools.group], pools.group)
        w = np.ones(len(samples))
        if calibrate:
            w = compute_group_weights(ratios, scores, pools, rough_d)
        # 1 / w is the factor by which the true variance exceeds the nominal variance.
        information = np.bincount(pools.group, scores.curvature)
        measured_inflation = information * [sample.log_d_variance for sample in samples]
        excess_inflation = (measured_inflation - 1 / w).clip(0)
        w = 1 / (1 / w + EXCESS_VARIANCE_FACTOR * excess_inflation)

        correlation = None
        if paired:
            influences = compute_influences(ratios, scores, pools)
            correlation = _estimate_error_correlation(study, scores.values, influences)

        rows, point_order = _concatenate_row_mappings(study)
        return cls(
            ratios=RatioLikelihood(ratios.observed[point_order], n1, n2),
            group=pools.group[point_order],
            w=w,
            size=np.array([sample.matched_size for sample in samples]),
            radius=medians["radius"].to_numpy(),
            rows=rows,
            correlation=correlation,
        )

    @property
    def group_count(self) -> int:
        return len(self.w)

    def compute_log_likelihoods(self, log_d: np.ndarray) -> np.ndarray:
        """Return the calibrated log likelihoods, up to a constant. Rows of `log_d` are groups."""
        group_indices = np.arange(self.group_count)[:, None]
        return _evaluate_splines(self._spline_coefficients, log_d, group_indices)

    def build_total_log_likelihood(self, log_d: Variable) -> Variable:
        """Return their sum as a tensor. Shared variables let other data reuse the compiled code."""
        from pytensor import shared

        coefficients = [shared(coefficient) for coefficient in self._spline_coefficients]
        group_indices = shared(np.arange(self.group_count))
        return _evaluate_splines(coefficients, log_d, group_indices).sum()

    @cached_property
    def normalized_likelihoods(self) -> grid.Grid:
        """Each group's likelihood, normalized as a distribution of log d."""
        return grid.refine_grid(
            lambda d: self.compute_log_likelihoods(np.log(d)) - np.log(d),
            np.ones(self.group_count),
        )

    @property
    def estimates(self) -> LogDimensionEstimates:
        """The center and the half-width of each group's one-sigma interval of log d."""
        one_sigma_levels = special.ndtr([-1, 1])
        lower, upper = np.log(self.normalized_likelihoods.compute_quantile(one_sigma_levels)).T
        return LogDimensionEstimates(log_d=(lower + upper) / 2, standard_error=(upper - lower) / 2)

    @cached_property
    def _spline_coefficients(self) -> list[np.ndarray]:
        """The cubic Hermite spline of each group's log likelihood, on `LOG_D_KNOTS`.

        The four arrays hold the coefficients of powers 0 to 3, flattened from (group, interval).
        """
        # Linear binning: each ratio's weight is divided between the two nearest bins.
        log_ratios = np.maximum(np.log(self.ratios.observed), density.TIE_TOLERANCE)
        bin_positions = np.log(log_ratios) / LOG_LOG_RATIO_STEP
        lower_bins = np.floor(bin_positions)
        bins, bin_indices = np.unique(np.append(lower_bins, lower_bins + 1), return_inverse=True)
        fractions = np.append(lower_bins + 1 - bin_positions, bin_positions - lower_bins)
        weights = fractions * np.tile(self.w[self.group], 2)
        bin_weights = sparse.coo_array((weights, (np.tile(self.group, 2), bin_indices))).toarray()

        n1 = self.ratios.n1
        n2 = self.ratios.n2
        d_log_mu = np.exp(LOG_LOG_RATIO_STEP * bins[:, None] + LOG_D_KNOTS)
        values = bin_weights @ density.compute_log_kernel(d_log_mu, n1, n2)
        slopes = bin_weights @ density.compute_score(d_log_mu, n1, n2) * LOG_D_STEP

        increments = np.diff(values)
        left_slopes = slopes[:, :-1]
        right_slopes = slopes[:, 1:]
        coefficients = [
            values[:, :-1],
            left_slopes,
            3 * increments - 2 * left_slopes - right_slopes,
            left_slopes + right_slopes - 2 * increments,
        ]
        return [coefficient.ravel() for coefficient in coefficients]


def _evaluate_splines(coefficients: Sequence[Any], log_d: Any, group_indices: Any) -> Any:
    """Evaluate the splines of `group_indices` at `log_d`, for NumPy arrays or PyTensor tensors."""
    knot_positions = (log_d.clip(LOG_D_KNOTS[0], LOG_D_KNOTS[-2]) - LOG_D_KNOTS[0]) / LOG_D_STEP
    interval_indices = knot_positions.astype("int64")
    t = knot_positions - interval_indices
    flat_indices = interval_indices + (len(LOG_D_KNOTS) - 1) * group_indices
    c0, c1, c2, c3 = (coefficient.take(flat_indices) for coefficient in coefficients)
    return c0 + t * (c1 + t * (c2 + t * c3))


def _concatenate_pools(samples: Sequence[GroupSample]) -> Pools:
    """Join the samples' neighbor tables, and number their pools consecutively."""
    results = [sample.get_search_result() for sample in samples]
    pool_sizes = np.array([result.n_pool for result in results])
    group_of_point = np.arange(len(results)).repeat([result.rows.n_points for result in results])
    pool_offsets = (pool_sizes.cumsum() - pool_sizes)[group_of_point]
    distances = np.concatenate([result.table.distances for result in results])
    indices = np.concatenate([result.table.indices for result in results])
    positions = np.concatenate([np.asarray(result.centers) for result in results])
    return Pools(
        table=NeighborTable(distances, indices + pool_offsets[:, None]),
        positions=positions + pool_offsets,
        group=group_of_point,
        sizes=pool_sizes,
    )


def _concatenate_row_mappings(study: StudySamples) -> tuple[RowMapping, np.ndarray]:
    """Return the study's row mapping, and the permutation that sorts its points by input row.

    A row that preprocessing dropped is mapped to the first point of its group.
    """
    mappings = [sample.get_search_result().rows for sample in study.samples]
    point_offsets = np.cumsum([0, *(mapping.n_points for mapping in mappings)])[:-1]
    point_of_row = point_offsets[study.sample_of_row]
    rows_by_sample = []
    for sample, mapping, offset in zip(study.samples, mappings, point_offsets, strict=True):
        point_of_row[sample.row_indices] = mapping.point_of_row + offset
        rows_by_sample.append(sample.row_indices[mapping.row_of_point])

    row_of_point = np.concatenate(rows_by_sample)
    point_order = row_of_point.argsort(kind="stable")
    point_ranks = point_order.argsort()
    rows = RowMapping(study.labels, point_ranks[point_of_row], row_of_point[point_order])
    return rows, point_order


def _estimate_error_correlation(
    study: StudySamples, point_scores: np.ndarray, influences: np.ndarray
) -> np.ndarray:
    """Return the correlation matrix of the estimation errors of paired groups.

    Two estimates are correlated to the extent that the same rows influence them. The rows' scores
    omit their effect as neighbors, and their influences count the noise of close pairs twice. Each
    understates the correlation, so the larger of the two is used.

    Parameters
    ----------
    study : StudySamples
        Groups that have the same rows.
    point_scores : ndarray
        The score of each point, group after group.
    influences : ndarray
        The influence of each pool point on its group's total score, group after group.
    """
    row_count = np.bincount(study.sample_of_row)[0]
    results = [sample.get_search_result() for sample in study.samples]
    point_ends = np.cumsum([result.rows.n_points for result in results])
    pool_ends = np.cumsum([result.n_pool for result in results])
    scores_by_group = np.split(point_scores, point_ends[:-1])
    influences_by_group = np.split(influences, pool_ends[:-1])

    row_scores = []
    row_influences = []
    for index, sample in enumerate(study.samples):
        row_of_point = sample.row_indices[results[index].rows.row_of_point] % row_count
        row_scores.append(np.bincount(row_of_point, scores_by_group[index], row_count))
        centered_influences = influences_by_group[index] - influences_by_group[index].mean()
        has_centers = len(centered_influences) > len(row_of_point)
        if has_centers:
            row_influences.append(centered_influences)
        else:
            row_influences.append(np.bincount(row_of_point, centered_influences, row_count))

    # The elementwise maximum of two correlation matrices need not be positive definite.
    correlation = np.maximum(np.corrcoef(row_scores), np.corrcoef(row_influences))
    eigenvalues, eigenvectors = np.linalg.eigh(correlation)
    covariance = eigenvectors * eigenvalues.clip(MIN_CORRELATION_EIGENVALUE) @ eigenvectors.T
    variances = np.diag(covariance)
    return covariance / np.sqrt(np.outer(variances, variances))
