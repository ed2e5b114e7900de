"""Dithering of rounded, few-level and binary values, whose distances would otherwise be tied."""

import math
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from idbayes.diagnostics import Diagnostic, Remedy
from idbayes.exceptions import DataError
from idbayes.neighbors.indexes import MemoryIndex
from idbayes.neighbors.metrics import Metric
from idbayes.preprocessing.categories import CategoryEncoder
from idbayes.preprocessing.imputation import MAX_LEVEL_FRACTION
from idbayes.preprocessing.options import PreprocessOptions
from idbayes.preprocessing.rows import PreprocessedRows, get_group_members
from idbayes.typing import Data
from idbayes.validation.arrays import check_finite, check_point_count, load_values, to_float_matrix
from idbayes.validation.containers import convert_container, has_row_labels
from idbayes.validation.input_table import InputTable
from idbayes.validation.parameters import RandomSeed
from idbayes.validation.reading import read_mixed_columns
from idbayes.validation.resources import Resources

# Arithmetic and float32 separate equal values by less than this fraction of a column's range.
LEVEL_TOLERANCE = 1e-6
# Rounding that ties a tenth of the rows ties about a tenth of the levels. A continuous column that
# is constant on one of several manifolds has as many tied rows, but all at one level.
MIN_REPEATED_LEVEL_FRACTION = 0.05
MAX_DITHERED_ENTRIES = 2**27
# A step above this fraction of the spacing of the points biases TwoNN by about 3%.
MAX_STEP_TO_SPACING = 0.15
SCREENING_COLUMNS = 8  # For most data, these are enough to show that it is not rounded.
MAX_SAMPLED_COLUMNS = 200
# The spacing is measured at as many points as have this many entries, within the limits.
SPACING_SAMPLE_ENTRIES = 2**21
MIN_SPACING_SAMPLE_SIZE = 200
MAX_SPACING_SAMPLE_SIZE = 2000
CATEGORY_CODE_SAMPLE_SIZE = 100
MAX_CATEGORY_CODES = 6

TIE_TOLERANCE = 2e-5  # Relative. A grid stored as float32 is regular to about this.
# As uniform points are rounded more coarsely, TwoNN's bias passes 10% at about this fraction.
MAX_TIED_FRACTION = 0.15
# The bias is about equal to the fraction of points one step apart. That must stay below TwoNN's
# relative standard error, which is this factor over sqrt(n), within the limits.
STANDARD_ERROR_FACTOR = 1.2
MIN_ONE_STEP_LIMIT = 0.02
MAX_ONE_STEP_LIMIT = 0.1


def dither(X: Data, *, random_seed: RandomSeed = 0) -> Any:
    """Add uniform noise to each rounded value, over the step that it was rounded to.

    Rounding ties the distances between rows, which biases estimators for continuous data.
    Dithering turns it into noise of a known size. Each categorical variable, as text or one-hot,
    first becomes one column of ordered levels. `prepare` dithers by itself where that matters.

    Parameters
    ----------
    X : array-like or DataFrame
        A row for each point.
    random_seed : int or Generator, optional
        Makes the random draws repeatable.

    Returns
    -------
    ndarray or DataFrame
        The dithered values. It is a DataFrame if the rows of `X` have labels.

    Examples
    --------
    >>> import idbayes as idb, numpy as np
    >>> X = np.random.default_rng(0).random((2000, 2)).round(2)
    >>> round(idb.TwoNN(idb.dither(X)).mle().d)
    2
    """
    table = read_mixed_columns(convert_container(X))
    table = table.with_rows(_convert_to_dense(table.values), table.labels)
    encoder = CategoryEncoder.fit(table)
    if encoder is not None:
        table = encoder.transform(table)
    check_point_count(table.row_count)
    check_finite(table.values, table.labels, table.columns)
    values = add_dither_noise(table.values, np.random.default_rng(random_seed))
    return pd.DataFrame(values, table.labels, table.columns) if has_row_labels(X) else values


def dither_if_coarse(
    rows: PreprocessedRows,
    group_of_row: np.ndarray,
    metric: Metric,
    options: PreprocessOptions,
    rng: np.random.Generator,
) -> tuple[PreprocessedRows, list[Diagnostic]]:
    """Dither all of `rows` if rounding distorts the distances within any group."""
    if metric.p is None:
        return rows, []
    members = get_group_members(group_of_row)
    largest_first = np.argsort(-np.bincount(group_of_row), kind="stable")
    column_stride = math.ceil(rows.values.shape[1] / MAX_SAMPLED_COLUMNS)
    sample = rows.values[members[largest_first[0]]][:, ::column_stride]
    sample = sample.toarray() if sparse.issparse(sample) else sample
    if not is_rounded(sample):
        return rows, []
    step = _compute_dither_widths(sample).max()
    resources = options.get_resources(progressbar=False)
    groups = (rows.table.select_rows(members[index]) for index in largest_first)
    if not any(_has_distorted_distances(group, step, metric, resources) for group in groups):
        return rows, []
    message = (
        "The values are coarsely rounded, so each was dithered: moved at random within its step. "
        "Duplicate rows count as data."
    )
    dithered = add_dither_noise(_convert_to_dense(rows.values), rng)
    return rows.with_values(dithered), [Diagnostic("dithered_values", message)]


def is_rounded(values: np.ndarray) -> bool:
    """Return whether every varying column is rounded. One such among others may be a label."""
    varying = values[:, np.ptp(values, axis=0) > 0]
    if not varying.size or not compute_rounding_steps(varying[:, :SCREENING_COLUMNS]).all():
        return False
    return bool(compute_rounding_steps(varying).all() and _has_repeated_levels(varying).all())


def _has_repeated_levels(values: np.ndarray) -> np.ndarray:
    """Return whether, in each column, `MIN_REPEATED_LEVEL_FRACTION` of the levels have ties."""
    _, is_step = _compute_level_differences(values)
    starts_level = np.vstack([np.ones(values.shape[1], dtype=bool), is_step])
    repeated_counts = (starts_level[:-1] & ~is_step).sum(axis=0)
    return repeated_counts >= MIN_REPEATED_LEVEL_FRACTION * starts_level.sum(axis=0)


def _compute_level_differences(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the differences of each column's sorted values, and the mask of the nonzero ones."""
    sorted_values = np.sort(values, axis=0)
    differences = np.diff(sorted_values, axis=0)
    return differences, differences > LEVEL_TOLERANCE * (sorted_values[-1] - sorted_values[0])


def diagnose_few_levels(values: np.ndarray) -> list[Diagnostic]:
    """Report values that are so few integers that they may be the codes of categories."""
    levels = np.unique(values[:CATEGORY_CODE_SAMPLE_SIZE, :MAX_SAMPLED_COLUMNS])
    if not 2 < len(levels) <= MAX_CATEGORY_CODES or (levels % 1).any():
        return []
    remedy = Remedy(
        python='If they are codes for categories, pass metric="hamming".',
        command="If they are codes for categories, pass --metric hamming.",
    )
    message = "The values are a few integers."
    return [Diagnostic("few_levels", message, {"levels": levels.tolist()}, remedy)]


def compute_rounding_steps(values: np.ndarray) -> np.ndarray:
    """Return each column's median difference between levels, or 0 if it is not rounded."""
    differences, is_step = _compute_level_differences(values)
    # Whole rows may be duplicated, so equal values alone show rounding only in a single column.
    if values.shape[1] == 1:
        row_count = len(values)
    else:
        row_count = len(np.unique(values @ np.random.default_rng(0).random(values.shape[1])))
    has_levels = is_step.any(axis=0) & (is_step.sum(axis=0) < MAX_LEVEL_FRACTION * row_count)
    steps = np.zeros(values.shape[1])
    steps[has_levels] = np.nanmedian(np.where(is_step, differences, np.nan)[:, has_levels], axis=0)
    return steps


def add_dither_noise(values: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return `values` plus uniform noise. Copies of a column, in any units, share their noise."""
    # The data may itself have been drawn with this seed, so the noise has a stream of its own.
    (rng,) = rng.spawn(1)
    centered = values - values.mean(axis=0, dtype=float)
    # A random projection of a standardized column is the same for its copies, up to the sign.
    projections = rng.normal(size=len(values)) @ centered / (centered.std(axis=0) + 1e-300)
    _, noise_indices = np.unique(abs(projections).round(7), return_inverse=True)
    noise = rng.uniform(-0.5, 0.5, values.shape)[:, noise_indices]
    return values + np.sign(projections) * _compute_dither_widths(values) * noise


def describe_distance_ties(distances: np.ndarray, n1: int = 1) -> str | None:
    """Describe the ties in `distances` that would bias ratios from neighbor `n1`, if any would."""
    tied_fraction = (distances[:, 1] <= distances[:, 0] * (1 + TIE_TOLERANCE)).mean()
    if tied_fraction > MAX_TIED_FRACTION:
        return f"For {tied_fraction:.0%} of the points the two nearest neighbors are equally far"
    point_count = len(distances)
    is_at_one_step = distances[:, n1 - 1] <= distances[:, 0].min() * (1 + TIE_TOLERANCE)
    excess_fraction = (is_at_one_step.sum() - 2) / point_count  # The closest pair always is.
    standard_error = STANDARD_ERROR_FACTOR / np.sqrt(point_count)
    max_fraction = np.clip(standard_error, MIN_ONE_STEP_LIMIT, MAX_ONE_STEP_LIMIT)
    if tied_fraction > 0 and excess_fraction > max_fraction:
        return f"{is_at_one_step.mean():.0%} of the points are one rounding step from a neighbor"
    return None


def check_distance_ties(distances: np.ndarray, n1: int = 1) -> None:
    """Raise if ties in the neighbor `distances` would bias ratios from neighbor `n1`."""
    description = describe_distance_ties(distances, n1)
    if description:
        message = (
            f"{description}, as on a grid or in small integers, and such ties distort methods for "
            "continuous data."
        )
        remedy = Remedy(
            python="If the columns are rounded, pass dither(X), which moves the values at random "
            "within their steps. For lattices and sequences there is also I3D.",
            command="For lattices and sequences, pass --kind discrete.",
        )
        raise DataError(Diagnostic("tied_distances", message, remedy=remedy))


def _compute_dither_widths(values: np.ndarray) -> np.ndarray:
    """Return each column's step, capped so that noise does not dominate a rare value."""
    return np.minimum(compute_rounding_steps(values), 2 * values.std(axis=0))


def _has_distorted_distances(
    table: InputTable, step: float, metric: Metric, resources: Resources
) -> bool:
    """Return whether rounding to `step` is coarse beside the spacing of the points, or ties it."""
    index = MemoryIndex(metric.transform_rows(table.values, table.labels), metric, resources)
    index = index.select_points(np.unique(index.find_first_duplicates()))
    if index.n_points < 3:
        return False
    sample_size = SPACING_SAMPLE_ENTRIES / index.n_columns
    sample_size = int(np.clip(sample_size, MIN_SPACING_SAMPLE_SIZE, MAX_SPACING_SAMPLE_SIZE))
    distances = index.query(
        2, np.arange(0, index.n_points, index.n_points // sample_size + 1)
    ).distances
    spacing = np.median(distances[:, 0]) if metric.name == "euclidean" else np.inf
    return bool(step > MAX_STEP_TO_SPACING * spacing or describe_distance_ties(distances))


def _convert_to_dense(values: Any) -> np.ndarray:
    if math.prod(values.shape) > MAX_DITHERED_ENTRIES:
        message = (
            f"Dithering takes up to {MAX_DITHERED_ENTRIES:,} entries, and this data is "
            f"{values.shape[0]:,} x {math.prod(values.shape[1:]):,}."
        )
        remedy = Remedy(
            python="Use fewer rows (max_points), or reduce the columns with TruncatedSVD.",
            command="Use fewer rows (--max-points).",
        )
        raise DataError(Diagnostic("too_large_to_dither", message, {"shape": values.shape}, remedy))
    return values.toarray() if sparse.issparse(values) else to_float_matrix(load_values(values))
