"""Posterior summaries of the dimension of each point, and of groups of points."""

from hashlib import blake2b
from typing import Literal

import numpy as np
import pandas as pd
import xarray as xr

from idbayes.core.schema import SAMPLE_DIMS, get_constant, get_group, get_row_mapping
from idbayes.diagnostics import Diagnostic
from idbayes.exceptions import format_items, warn
from idbayes.mixtures.summaries.draws import LabelledDraws, get_labelled_draws
from idbayes.typing import PerRow
from idbayes.validation.alignment import align_to_rows
from idbayes.validation.labels import RowMapping
from idbayes.validation.parameters import get_interval_levels
from idbayes.validation.resources import make_batches

type IntervalKind = Literal["eti", "hdi"]

# Two groups are pooled if their median absolute difference is at most this many posterior standard
# deviations. For two independent groups of the same dimension it is 0.95.
MAX_POOLED_DIFFERENCE = 0.4
# The values in one batch of points, so that memory does not grow as draws times points.
MAX_BATCH_VALUES = 2**21


def point_dimension(
    fit: xr.DataTree, *, ci_prob: float = 0.95, ci_kind: IntervalKind = "eti"
) -> pd.DataFrame:
    """Return the posterior `median`, `mean`, `lower` and `upper` of each input row's dimension.

    In a mixture a point's dimension is ``d[z]`` in each draw, which label switching does not
    affect. In a fit with one dimension every row is the same, as is every row of a group.

    Parameters
    ----------
    fit : DataTree
        From ``.sample()``, from `pm.sample` on ``.to_pymc()``, or from a file.
    ci_prob : float
        The probability mass of the interval.
    ci_kind : {"eti", "hdi"}
        An equal-tailed or a highest-density interval.

    Returns
    -------
    DataFrame
        A row for each input row, indexed by its label. It is NaN if preprocessing dropped the row.

    Examples
    --------
    >>> import idbayes as idb
    >>> data = idb.datasets.five_gaussians(500, separation=3, random_seed=0)
    >>> fit = idb.Hidalgo(data.X[:200]).sample(100, random_seed=0, progressbar=False)
    >>> idb.point_dimension(fit)["median"].iloc[[0, -1]].round().tolist()
    [1.0, 2.0]
    """
    _check_interval_arguments(ci_prob, ci_kind)
    table = _summarize_points(get_labelled_draws(fit), ci_prob, ci_kind)
    return build_row_table(table, get_row_mapping(fit))


def build_row_table(point_table: pd.DataFrame, rows: RowMapping) -> pd.DataFrame:
    """Return each input row's entry of `point_table`, or NaN if the row has no point."""
    columns = {name: rows.expand_to_rows(column.to_numpy()) for name, column in point_table.items()}
    return pd.DataFrame(columns, index=rows.labels)


def compute_point_medians(fit: xr.DataTree) -> np.ndarray:
    """Return the posterior median dimension of each distinct point."""
    table = _summarize_points(get_labelled_draws(fit), ci_prob=0.95, ci_kind="eti")
    return table["median"].to_numpy()


def dimension_by_group(
    fit: xr.DataTree,
    groups: PerRow | None = None,
    *,
    ci_prob: float = 0.95,
    ci_kind: IntervalKind = "eti",
) -> pd.DataFrame:
    """Return the posterior of each group's average dimension, and its `size` in rows.

    A fit of `Groups` or `Drift` has its own groups. Any other fit is averaged over the `groups`
    given. Groups that it assigns to one manifold share an estimate by construction, which is not
    evidence that their dimensions are equal. They are marked as `pooled`, with a warning. Use
    `Groups` to compare them.

    Parameters
    ----------
    fit : DataTree
        From ``.sample()``, from `pm.sample` on ``.to_pymc()``, or from a file.
    groups : array-like or Series, optional
        A group for each input row. A Series is matched to the rows by its labels. Rows with a
        missing group form a group of their own. Rows that preprocessing dropped are not counted.
    ci_prob, ci_kind
        As in `point_dimension`.

    Returns
    -------
    DataFrame
        A row for each group, with its `median`, `mean`, `lower`, `upper` and `size`.

    Examples
    --------
    >>> import idbayes as idb
    >>> data = idb.datasets.five_gaussians(500, separation=3, random_seed=0)
    >>> fit = idb.Hidalgo(data.X[:200]).sample(100, random_seed=0, progressbar=False)
    >>> idb.dimension_by_group(fit, data.labels[:200])["median"].round().tolist()
    [1.0, 2.0]
    """
    _check_interval_arguments(ci_prob, ci_kind)
    if groups is None:
        return _summarize_fitted_groups(fit, ci_prob, ci_kind)
    rows = get_row_mapping(fit)
    draws = get_labelled_draws(fit)
    row_groups = align_to_rows(groups, rows.labels, "groups", require_complete=False).iloc[
        rows.kept_rows
    ]
    point_indices = rows.point_of_row[rows.kept_rows]
    group_ids, group_names = pd.factorize(row_groups, sort=True, use_na_sentinel=False)
    sizes = np.bincount(group_ids)

    group_means = np.empty((*draws.d.shape[:2], len(group_names)))
    for index in np.ndindex(draws.d.shape[:2]):
        row_dimensions = draws.d[index][draws.z[index][point_indices]]
        group_means[index] = np.bincount(group_ids, weights=row_dimensions)
    group_means /= sizes

    is_pooled = _find_pooled_groups(group_means)
    if is_pooled.any():
        pooled_names = list(group_names[is_pooled])
        message = (
            "The fit pools these groups with others: "
            f"{format_items([repr(name) for name in pooled_names])}. They share an estimate by "
            "construction, which is not evidence that their dimensions are equal. To compare "
            "them, use Groups(X, by=groups)."
        )
        warn(Diagnostic(kind="pooled_groups", message=message, values={"groups": pooled_names}))

    table = summarize_draws(group_means, ci_prob, ci_kind).assign(size=sizes, pooled=is_pooled)
    index_name = row_groups.name
    return table.set_axis(group_names.rename("group" if index_name is None else index_name))


def summarize_draws(
    draws: np.ndarray, ci_prob: float, ci_kind: IntervalKind = "eti"
) -> pd.DataFrame:
    """Return the `median`, `mean`, `lower` and `upper` of each quantity in `draws`.

    `draws` has the shape (chain, draw, quantity). The interval is as in `point_dimension`.
    """
    import arviz as az

    quantity_draws = np.ascontiguousarray(np.moveaxis(draws, -1, 0))
    values = xr.DataArray(quantity_draws, dims=("quantity", *SAMPLE_DIMS), name="d")
    compute_interval = az.eti if ci_kind == "eti" else az.hdi
    lower, upper = compute_interval(values, prob=ci_prob).transpose("ci_bound", ...).values
    return pd.DataFrame(
        {
            "median": values.median(SAMPLE_DIMS, skipna=False),
            "mean": values.mean(SAMPLE_DIMS, skipna=False),
            "lower": lower,
            "upper": upper,
        }
    )


def _find_pooled_groups(group_means: np.ndarray) -> np.ndarray:
    """Return a mask of the groups that differ from another by far less than their uncertainty.

    `group_means` has the shape (chain, draw, group). Each group is compared with the groups that
    are adjacent to it in order of posterior mean.
    """
    draws = group_means.reshape(-1, group_means.shape[-1])
    group_order = draws.mean(axis=0).argsort()
    sorted_draws = draws[:, group_order]
    differences = np.median(abs(np.diff(sorted_draws)), axis=0)
    is_pair_pooled = differences <= MAX_POOLED_DIFFERENCE * sorted_draws[:, 1:].std(axis=0)
    is_pooled = np.empty(len(group_order), dtype=bool)
    is_pooled[group_order] = np.append(is_pair_pooled, False) | np.append(False, is_pair_pooled)
    return is_pooled


def _summarize_fitted_groups(
    fit: xr.DataTree, ci_prob: float, ci_kind: IntervalKind
) -> pd.DataFrame:
    """Return the table of `dimension_by_group` for a fit that has a "d" for each group."""
    d = get_group(fit, "posterior").get("d")
    group_ids = get_constant(fit, "group_of_point")
    if d is None or group_ids is None or d.ndim != 3:
        raise ValueError("This fit has no groups of its own. Pass groups, with one for each row.")
    sizes = np.bincount(group_ids[get_row_mapping(fit).point_of_row])
    table = summarize_draws(d.values, ci_prob, ci_kind).assign(size=sizes)
    return table.set_axis(d.get_index(d.dims[2]))


def _summarize_points(draws: LabelledDraws, ci_prob: float, ci_kind: IntervalKind) -> pd.DataFrame:
    """Return the table of `summarize_draws` for the dimension of every point."""
    chain_count, draw_count, n_points = draws.z.shape
    batch_size = MAX_BATCH_VALUES / (chain_count * draw_count)

    # Many points have the same label as each other in every draw. Each distinct sequence of labels
    # is identified by its hash, and summarized once.
    digests = [b""] * n_points
    if draws.d.shape[-1] > 1:
        for batch in make_batches(n_points, batch_size):
            sequences = np.ascontiguousarray(np.moveaxis(draws.z[..., batch], -1, 0))
            digests[batch] = [blake2b(labels, digest_size=16).digest() for labels in sequences]
    _, distinct_points, sequence_ids = np.unique(digests, return_index=True, return_inverse=True)
    tables = [
        summarize_draws(draws.get_point_dimensions(distinct_points[batch]), ci_prob, ci_kind)
        for batch in make_batches(len(distinct_points), batch_size)
    ]
    return pd.concat(tables).iloc[sequence_ids]


def _check_interval_arguments(ci_prob: float, ci_kind: str) -> None:
    get_interval_levels(ci_prob)  # Raises if ci_prob is not a probability.
    if ci_kind not in ("eti", "hdi"):
        raise ValueError(f'ci_kind must be "eti" or "hdi"; got {ci_kind!r}.')
