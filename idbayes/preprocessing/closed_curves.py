"""Resampling of rows that follow a closed curve in even steps, once or many times.

Even steps round the position along the curve, and tie the distances as any rounding does. So the
rows are moved to random positions along it.
"""

from dataclasses import replace

import numpy as np
import scipy  # Its subpackages load on first use.

from idbayes.neighbors.indexes import MemoryIndex
from idbayes.neighbors.metrics import Metric
from idbayes.preprocessing.autocorrelation import (
    MIN_EXAMINED_POINTS,
    RUN_OFFSET,
    find_run_bounds,
    is_single_loop,
)
from idbayes.preprocessing.options import PreprocessOptions
from idbayes.preprocessing.rows import PreprocessedRows, get_group_members
from idbayes.validation.arrays import is_dense_in_memory

SAMPLE_SIZE = 48
# A squared step, over the mean squared distance between rows. A pentagon's side gives 0.69.
MAX_RELATIVE_SQUARED_STEP = 0.75
# The squared length of two steps, over that of one. It is 4 on a line, and 2 on a random walk.
MIN_TWO_STEP_RATIO = 1.4
MAX_STEP_TO_MEDIAN = 3
MIN_PERIODIC_LAG_FRACTION = 0.9
MIN_CYCLE_LENGTH = 5
MIN_CYCLE_COUNT = 3


def resample_closed_curves(
    rows: PreprocessedRows,
    group_of_row: np.ndarray,
    options: PreprocessOptions,
    rng: np.random.Generator,
) -> PreprocessedRows:
    """Return all the input `rows`, with each group that is a closed curve resampled and marked."""
    values = rows.values
    if not is_dense_in_memory(values):
        return rows
    is_on_curve = np.zeros(len(values), dtype=bool)
    for members in get_group_members(group_of_row):
        time_index = np.arange(len(rows.row_indices[members]))
        if rows.time_index is not None:
            members = rows.row_indices[members][rows.time_index[members].argsort()]
            time_index += rows.time_index[members] // RUN_OFFSET * RUN_OFFSET
        if _is_closed_curve(values[members], time_index, options):
            if not is_on_curve.any():
                values = values.astype(float)  # A copy, since the input must not change.
            values[members] = _sample_along_curve(values[members], time_index, rng)
            is_on_curve[members] = True
    if not is_on_curve.any():
        return rows
    return replace(rows.with_values(values), is_on_closed_curve=is_on_curve)


def _is_closed_curve(
    values: np.ndarray, time_index: np.ndarray, options: PreprocessOptions
) -> bool:
    """Return whether `values`, sorted by `time_index`, follows a closed curve in even steps."""
    row_count = len(values)
    if row_count < MIN_EXAMINED_POINTS:
        return False
    sample, others = np.random.default_rng(0).integers(row_count - 2, size=(2, SAMPLE_SIZE))
    starts = values[sample]
    one_step = _compute_squared_norms(values[sample + 1] - starts).mean()
    two_steps = _compute_squared_norms(values[sample + 2] - starts).mean()
    random_pairs = _compute_squared_norms(values[others] - starts).mean()
    max_step = min(MAX_RELATIVE_SQUARED_STEP * random_pairs, two_steps / MIN_TWO_STEP_RATIO)
    if not 0 < one_step < max_step:
        return False

    index = MemoryIndex(values, Metric("euclidean", 2.0), options.get_resources(progressbar=False))
    # If a cycle is repeated, the lags to the nearest rows are multiples of its length.
    lags = abs(index.query(2, sample).indices - sample[:, None])
    cycle_length = int(np.median(np.gcd.reduce(lags, axis=1)))
    is_repeated = (
        (lags % cycle_length == 0).mean() >= MIN_PERIODIC_LAG_FRACTION
        and MIN_CYCLE_LENGTH <= cycle_length <= row_count / MIN_CYCLE_COUNT
    )
    if not is_repeated:
        return is_single_loop(index, time_index)
    squared_steps = _compute_squared_norms(np.diff(values[: cycle_length + 1], axis=0))
    return bool(squared_steps.max() < MAX_STEP_TO_MEDIAN**2 * np.median(squared_steps))


def _sample_along_curve(
    values: np.ndarray, time_index: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Replace each run by as many random positions between its first and last rows, in order."""
    run_starts, _ = find_run_bounds(time_index)
    samples = []
    for run in np.split(values, run_starts[1:]):
        last_index = len(run) - 1
        # Straight chords would cross each other, if a cycle is not an integer number of steps.
        spline = scipy.interpolate.make_interp_spline(np.arange(len(run)), run, min(3, last_index))
        samples.append(spline(np.sort(rng.uniform(0, last_index, len(run)))))
    return np.concatenate(samples)


def _compute_squared_norms(vectors: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore"):
        return np.einsum("ij,ij->i", vectors, vectors)
