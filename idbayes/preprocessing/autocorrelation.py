"""Thinning of autocorrelated rows, whose nearest neighbors are their own past and future.

Three questions are asked in turn.

1. Do the rows go once round a closed loop? Then their dimension is 1.
2. Do the neighbors follow the order of the rows? Then one row in every `stride` is kept, for the
   first stride at which they do not.
3. If no stride is enough, the rows are either a non-recurrent trajectory or sorted. A trajectory
   never jumps. It is too short to show the space that it explores, unless its points are spaced
   as independent points are.

`benchmarks/trajectories.py` measures how often each is answered wrongly.
"""

import math
from dataclasses import replace
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from idbayes.diagnostics import Diagnostic, Remedy
from idbayes.exceptions import DataError
from idbayes.neighbors.indexes import MatrixIndex, query_with_sorted_ties
from idbayes.neighbors.nearest import find_nearest_indices
from idbayes.neighbors.table import NeighborTable
from idbayes.preprocessing.construction import SearchResult
from idbayes.preprocessing.query_sample import CenterIndex
from idbayes.validation.resources import make_batches
from idbayes.validation.row_metadata import parse_times

RUN_OFFSET = 2**40  # Runs are this far apart in the time index, so no lag between two is short.
MIN_EXAMINED_POINTS = 30
MAX_EXAMINED_POINTS = 4000
MIN_THINNED_ROWS = 100
ASSIGNMENT_BATCH_ENTRIES = 2**22

MAX_TEMPORAL_NEIGHBOR_FRACTION = 0.02  # This fraction biases TwoNN by about 1%.
# At the last stride few rows remain, so this factor over sqrt(n) is allowed: a bias of half their
# standard error.
LAST_STRIDE_FRACTION_FACTOR = 1.3
# A lag is a peak if it is this many times as frequent as the next ones. Groups of eight or more
# adjacent rows give less.
MIN_PEAK_RATIO = 2.5
# The standard errors by which a count must also be high. Mutual neighbors count a lag up to four
# times.
PEAK_Z_THRESHOLD = 8
SHORT_LAG_Z_THRESHOLD = 4  # Before thinning, if the user gave the order.
THINNED_Z_THRESHOLD = 2
# A grid, listed line by line, has peaks above this fraction at 1 and at the length of a line.
MIN_GRID_PEAK_FRACTION = 0.15

MIN_CLOSED_RUN_FRACTION = 0.75  # The runs of a loop that must end beside their start.
MIN_EVEN_STEP_SHELL_RATIO = 1.5
JUMP_NEIGHBOR_COUNT = 32  # A step that passes this many neighbors is a jump.
MAX_JUMP_FRACTION = 0.07
MAX_CURVE_DIMENSION = 1.4
MAX_RECURRENT_WALK_DIMENSION = (
    2.1  # A random walk fills one or two dimensions, and is unbiased there.
)

TRAJECTORY_DIAGNOSTICS = {
    "loop": Diagnostic(
        "closed_loop",
        "The rows go once round a closed loop in even steps, so their dimension is 1. Even steps "
        "tie the distances.",
        remedy=Remedy(
            python="Pass prepare(X), which resamples the rows at random along the loop.",
            command="",
        ),
    ),
    "curve": Diagnostic(
        "open_curve",
        "The rows pass once along a curve, of dimension 1, in even steps. If they record a "
        "system, the run is too short to show what it explores: it never returns. Use a longer "
        "run, or sample the curve at random.",
    ),
    "walk": Diagnostic(
        "non_recurrent_trajectory",
        "Each row stays close to the last, and the run is too short to show what it explores: it "
        "seldom returns to where it has been. Use a longer run.",
        remedy=Remedy(
            python="If the rows are several runs, pass runs=; if they are independent draws, pass "
            "independent=True. A model that lacks those keywords takes prepare(X, ...) in place "
            "of X.",
            command="If the rows are several runs, pass --runs; if they are independent draws, "
            "pass --independent.",
        ),
    ),
}


class Dependence(NamedTuple):
    """One point in `stride` is kept. `path` is the kind of trajectory, if no stride is enough."""

    stride: int = 1
    path: Literal["loop", "curve", "walk"] | None = None

    def check_recurrent(self) -> None:
        """Raise if the rows are a trajectory that thinning cannot make independent."""
        if self.path:
            raise DataError(TRAJECTORY_DIAGNOSTICS[self.path])


class NeighborLags(NamedTuple):
    """The lags in time among each examined point and its two nearest neighbors.

    Sorting and grouping make short lags frequent, but only autocorrelation makes one lag a peak.

    Attributes
    ----------
    values : ndarray of shape (n_examined, 3)
        The lag from the point to its second neighbor, to its first, and between those two.
    point_count : int
        The number of points that were searched.
    stride : int
    """

    values: np.ndarray
    point_count: int
    stride: int

    @classmethod
    def from_index(
        cls,
        index: Any,
        time_index: np.ndarray | None,
        stride: int,
        table: NeighborTable | None = None,
    ) -> NeighborLags:
        """Without `time_index`, a point's time is its index. `table` saves a search, if given."""
        sample, pool_indices = _sample_points(index)
        if table is not None and table.k > 1:
            nearest = table.truncate_columns(2).select_rows(sample)
        else:
            nearest = index.query(2, sample)
        triples = np.column_stack([pool_indices, nearest.indices])
        times = triples if time_index is None else time_index[triples]
        return cls(abs(times - np.roll(times, 1, axis=1)), index.max_k + 1, stride)

    @property
    def adjacent_fraction(self) -> float:
        """The excess fraction of points with a lag of 1, if that is a peak, as in a trajectory."""
        return self._measure_peak(self.values, 1)

    @property
    def periodic_fraction(self) -> float:
        """The same for the most frequent longer lag, which is a peak on a periodic orbit.

        The first neighbor may be a duplicate in an appended table, so only the second is used.
        """
        second_lags = self.values[:, 0]
        lags, counts = np.unique(second_lags, return_counts=True)
        modal_lag = lags[np.argmax(counts * (lags > 2 * self.stride))]
        return self._measure_peak(second_lags, max(modal_lag, 3))

    def measure_short_lags(self, z_threshold: float) -> float:
        """Return how much more often a neighbor is within two strides than five or six away.

        A run that stays in one region has many of both, which causes no bias. An excess below
        `z_threshold` standard errors counts as 0.
        """
        strides = np.rint(self.values / self.stride)
        near_fraction = np.isin(strides, [0, 1, 2]).any(axis=1).mean()
        far_fraction = np.isin(strides, [5, 6]).any(axis=1).mean()
        expected_fraction = max(-np.expm1(-12 / self.point_count), far_fraction)
        excess = near_fraction - expected_fraction
        return excess if excess > z_threshold * np.sqrt(expected_fraction / len(strides)) else 0.0

    def _measure_peak(self, lags: np.ndarray, lag: int) -> float:
        following_count = ((lags > lag + 1) & (lags < lag + 6)).sum() / 4
        expected_count = max(MIN_PEAK_RATIO * following_count, 6 * len(lags) / self.point_count)
        excess = (lags == lag).sum() - expected_count
        is_significant = excess > PEAK_Z_THRESHOLD * np.sqrt(expected_count + 0.5)
        return excess / len(lags) if is_significant else 0.0


def compute_time_index(labels: pd.Index, order: Any, runs: Any) -> np.ndarray | None:
    """Return each row's rank in time, plus `RUN_OFFSET` times the index of its run.

    `order` and `runs` have a value for each row, or are None. The chains of posterior draws are
    their runs. The result is None if nothing is known about the order of the rows.
    """
    if runs is None and "chain" in labels.names:
        runs = labels.get_level_values("chain")
    if order is None and runs is None:
        return None
    order_ranks = _rank_values(parse_times(order, "order", compare_ranks=True), len(labels))
    run_ids = _rank_values(runs, len(labels))
    return np.lexsort([order_ranks, run_ids]).argsort() + RUN_OFFSET * run_ids


def find_run_bounds(sorted_time_index: np.ndarray) -> np.ndarray:
    """Return the first and the last index of each run, with shape (2, n_runs)."""
    breaks = np.flatnonzero(np.diff(sorted_time_index) > 1)
    return np.array([np.append(0, breaks + 1), np.append(breaks, len(sorted_time_index) - 1)])


def is_single_loop(index: Any, time_index: np.ndarray) -> bool:
    """Return whether the runs in `index` end beside their starts, and get there in even steps."""
    time_order = time_index.argsort()
    endpoints = time_order[find_run_bounds(time_index[time_order])]
    endpoint_neighbors = index.query(3, endpoints.ravel()).indices.reshape(2, -1, 3)
    is_closed = (endpoint_neighbors == endpoints[::-1, :, None]).any(axis=(0, 2))
    if is_closed.mean() <= MIN_CLOSED_RUN_FRACTION:
        return False
    sample, pool_indices = _sample_points(index)
    table = index.query(3, sample)
    is_adjacent = abs(time_index[table.indices[:, 0]] - time_index[pool_indices]) == 1
    return bool(is_adjacent.mean() > 0.5 and _has_even_steps(table))


def thin_dependent_rows(
    search: SearchResult, time_index: np.ndarray | None
) -> tuple[SearchResult, Dependence]:
    """Return a search among points that are far enough apart in time, and what was found.

    `time_index` has an entry for each row. Without it, the rows are one run, in their order.
    """
    point_count = search.n_pool
    if point_count < MIN_EXAMINED_POINTS:
        return search, Dependence()
    has_given_order = time_index is not None
    if time_index is not None and search.centers is None:
        # Duplicates, such as the rejected moves of a Markov chain, take no time.
        time_index = time_index[search.rows.row_of_point]
        time_index = time_index.argsort().argsort() + time_index // RUN_OFFSET * RUN_OFFSET
    if not _is_autocorrelated(search, time_index):
        return search, Dependence()
    if time_index is None:
        time_index = np.arange(point_count)
    if search.centers is None and is_single_loop(search.neighbor_index, time_index):
        return search, Dependence(path="loop")

    stride = 2
    min_kept_count = max(min(MIN_THINNED_ROWS, point_count / 3), MIN_EXAMINED_POINTS)
    while point_count / stride >= min_kept_count:
        kept = _select_strided_points(stride, time_index)
        index, point_of_center = _subset_index(search.neighbor_index, kept, time_index)
        lags = NeighborLags.from_index(index, time_index[kept], stride)
        next_stride = math.ceil(1.5 * stride)
        max_fraction = MAX_TEMPORAL_NEIGHBOR_FRACTION
        if point_count / next_stride < min_kept_count:
            max_fraction = LAST_STRIDE_FRACTION_FACTOR / np.sqrt(len(kept))
        fraction = max(lags.measure_short_lags(THINNED_Z_THRESHOLD), lags.periodic_fraction)
        if fraction <= max_fraction:
            diagnostic = Diagnostic(
                "thinned_rows",
                f"The rows depend on their predecessors, so one in {stride} is used: "
                f"{len(kept):,} that are effectively independent. The others share the results of "
                "a nearby row.",
                {"stride": stride, "kept": len(kept)},
            )
            thinned = _search_kept_points(search, index, kept, point_of_center)
            return thinned.with_diagnostic(diagnostic), Dependence(stride)
        stride = next_stride
    path = _classify_trajectory(search.neighbor_index, time_index, has_given_order)
    return search, Dependence(path=path)


def _rank_values(values: Any, row_count: int) -> np.ndarray:
    return np.zeros(row_count, int) if values is None else pd.Index(values).factorize(sort=True)[0]


def _is_autocorrelated(search: SearchResult, time_index: np.ndarray | None) -> bool:
    lags = NeighborLags.from_index(search.neighbor_index, time_index, 1, search.table)
    fractions = [lags.adjacent_fraction, lags.periodic_fraction]
    if min(fractions) > MIN_GRID_PEAK_FRACTION:
        return False
    if time_index is not None:  # Sorting gives short lags too, so they count only in a given order.
        fractions.append(lags.measure_short_lags(SHORT_LAG_Z_THRESHOLD))
    return max(fractions) > MAX_TEMPORAL_NEIGHBOR_FRACTION


def _has_even_steps(table: NeighborTable) -> bool:
    """Even steps put the neighbors in pairs, so that the second shell is wider than the first."""
    first_shell, second_shell = table.truncate_columns(3).scaled_log_ratios.mean(axis=0)
    significant_ratio = 1 + 5 / np.sqrt(len(table.distances))
    return bool(second_shell > first_shell * max(MIN_EVEN_STEP_SHELL_RATIO, significant_ratio))


def _classify_trajectory(
    index: Any, time_index: np.ndarray, has_given_order: bool
) -> Literal["curve", "walk"] | None:
    """Return the kind of trajectory, or None if the points are spaced as independent ones are."""
    sample, pool_indices = _sample_points(index)
    table = index.query(min(JUMP_NEIGHBOR_COUNT, len(time_index) // 4), sample)
    is_jump = (time_index[table.indices] != time_index[pool_indices, None] + 1).all(axis=1)
    if is_jump.mean() > MAX_JUMP_FRACTION and not has_given_order:
        return None
    shells = table.scaled_log_ratios.mean(axis=0)  # Each estimates 1 / d.
    if 1 / shells[3:].mean() < MAX_CURVE_DIMENSION:
        return "curve" if _has_even_steps(table) else None
    max_dimension = MAX_RECURRENT_WALK_DIMENSION * (1 + 3 / np.sqrt(len(sample)))
    return "walk" if has_given_order or 1 / shells[0] > max_dimension else None


def _sample_points(index: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices of a sample of the points, among the queries and in the pool."""
    sample = np.sort(np.random.default_rng(0).permutation(index.n_points)[:MAX_EXAMINED_POINTS])
    return sample, index.positions[sample] if isinstance(index, CenterIndex) else sample


def _select_strided_points(stride: int, time_index: np.ndarray) -> np.ndarray:
    """Each is shifted by up to half a stride, so as not to resonate with a periodic orbit."""
    starts = np.arange(0, len(time_index) - stride // 2, stride)
    shifts = np.random.default_rng(stride).integers(stride // 2 + 1, size=len(starts))
    return np.sort(time_index.argsort()[starts + shifts])


def _subset_index(
    index: Any, kept: np.ndarray, time_index: np.ndarray
) -> tuple[Any, np.ndarray | None]:
    """Return the index of the `kept` points and, with centers, the new point of each center.

    A center moves to the next point in time that is kept.
    """
    if not isinstance(index, CenterIndex):
        return index.select_points(kept), None
    time_order = time_index[kept].argsort()
    kept_times = time_index[kept][time_order]
    moved_centers = time_order[np.searchsorted(kept_times[:-1], time_index[index.positions])]
    positions, point_of_center = np.unique(moved_centers, return_inverse=True)
    return replace(index, pool=index.pool.select_points(kept), positions=positions), point_of_center


def _search_kept_points(
    search: SearchResult, index: Any, kept: np.ndarray, point_of_center: np.ndarray | None
) -> SearchResult:
    """Search `index`, which holds the `kept` points, and map every row to one of them."""
    table = query_with_sorted_ties(index, min(search.table.k, index.max_k))
    if point_of_center is None:
        representatives = kept[_find_nearest_kept(search.neighbor_index, kept)]
        representatives[kept] = kept
        rows, _ = search.rows.merge_points(representatives)
        return SearchResult(index, table, rows, len(kept), None, search.diagnostics)
    _, first_centers = np.unique(point_of_center, return_index=True)
    rows = replace(
        search.rows,
        point_of_row=point_of_center[search.rows.point_of_row],
        row_of_point=search.rows.row_of_point[first_centers],
    )
    return SearchResult(index, table, rows, len(kept), index.positions, search.diagnostics)


def _find_nearest_kept(index: Any, kept: np.ndarray) -> np.ndarray:
    """Return, for each point of `index`, the position in `kept` of the nearest kept point."""
    if isinstance(index, MatrixIndex):
        batches = make_batches(index.n_points, ASSIGNMENT_BATCH_ENTRIES / len(kept))
        return np.concatenate([index.matrix[batch][:, kept].argmin(axis=1) for batch in batches])
    batches = make_batches(index.n_points, ASSIGNMENT_BATCH_ENTRIES / index.n_columns)
    queries = (index.read_points(np.arange(batch.start, batch.stop)) for batch in batches)
    return find_nearest_indices(queries, index.read_points(kept), index.metric)
