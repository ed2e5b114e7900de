"""Plots of a mixture: each point's dimension, the partition, the coclustering and groups."""

from typing import Any, cast

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from idbayes.mixtures.strata_likelihood import StrataLikelihood
from idbayes.mixtures.summaries.draws import get_labelled_draws
from idbayes.mixtures.summaries.partitions import coclustering, manifold_summary, partition
from idbayes.mixtures.summaries.points import dimension_by_group, point_dimension, summarize_draws
from idbayes.plotting.style import ACCENT_COLOR, MAIN_COLOR, MUTED_COLOR, get_or_create_axes
from idbayes.typing import Axes, Data, PerRow
from idbayes.validation.alignment import align_to_rows

# At this many rows, a plot of the coclustering has about one pixel for each row.
MAX_PLOTTED_COCLUSTERING_ROWS = 1000
MIN_MARKER_OPACITY = 0.15
# The markers of a scatter plot divide this area, in square points, within the limits below.
TOTAL_MARKER_AREA = 20_000
MIN_MARKER_AREA = 2
MAX_MARKER_AREA = 25


def plot_point_dimension(
    fit: xr.DataTree,
    coordinates: Data | None = None,
    *,
    sort: bool = True,
    ci_prob: float = 0.95,
    ax: Axes | None = None,
) -> Axes:
    """Draw each row's median dimension with its interval, or as a color.

    Parameters
    ----------
    fit : DataTree
        From ``.sample()``, from `pm.sample` on ``.to_pymc()``, or from a file.
    coordinates : array-like, optional
        The position of each input row in two columns, such as an embedding.
    sort : bool
        Whether to order the rows by dimension, rather than as in the input.
    ci_prob : float
        The probability mass of the interval.
    ax : Axes, optional
        The axes to draw on. By default, those of a new figure.

    Returns
    -------
    Axes
        The Matplotlib axes that were drawn on.

    Examples
    --------
    >>> import idbayes as idb
    >>> data = idb.datasets.five_gaussians(500, separation=3, random_seed=0)
    >>> fit = idb.Hidalgo(data.X[:200]).sample(100, random_seed=0, progressbar=False)
    >>> ax = idb.plot_point_dimension(fit, data.X[:200, :2])
    """
    table = point_dimension(fit, ci_prob=ci_prob)
    if coordinates is not None:
        x, y = _parse_coordinates(coordinates, len(table))
        ax = get_or_create_axes(ax)
        markers = ax.scatter(x, y, c=table["median"], s=_compute_marker_area(len(x)), linewidths=0)
        ax.figure.colorbar(markers, ax=ax, label="Median dimension")
        _set_axis_labels(ax, coordinates)
        return ax

    if sort:
        table = table.dropna().sort_values("median")
    ax = get_or_create_axes(ax)
    positions = np.arange(len(table))
    ax.fill_between(
        positions,
        table["lower"],
        table["upper"],
        step="mid",
        label=f"{ci_prob:.0%} interval",
        color=MAIN_COLOR,
        alpha=0.25,
        linewidth=0,
    )
    ax.plot(positions, table["median"], ".", color=MAIN_COLOR, markersize=3, label="Median")
    # The interval of a point with an uncertain label can extend far into the tail of the prior.
    max_shown = min(table["upper"].max(), 2 * table["median"].max())
    ax.set(
        xlabel="Rows, by dimension" if sort else "Row",
        ylabel="Dimension",
        ylim=(0, 1.05 * max_shown),
    )
    ax.legend(frameon=False, loc="upper left")
    return ax


def plot_partition(
    fit: xr.DataTree, coordinates: Data, *, merge: bool = True, ax: Axes | None = None
) -> Axes:
    """Draw the rows at two columns of `coordinates`, colored by manifold.

    A row with a lower probability is more transparent. `merge` is as in `partition`.

    Parameters
    ----------
    fit : DataTree
        From ``.sample()``, from `pm.sample` on ``.to_pymc()``, or from a file.
    coordinates : array-like
        The position of each input row in two columns, such as an embedding.
    merge : bool
        Whether to merge components of indistinguishable dimension, as in `partition`.
    ax : Axes, optional
        The axes to draw on. By default, those of a new figure.

    Returns
    -------
    Axes
        The Matplotlib axes that were drawn on.

    Examples
    --------
    >>> import idbayes as idb
    >>> data = idb.datasets.five_gaussians(500, separation=3, random_seed=0)
    >>> fit = idb.Hidalgo(data.X[:200]).sample(100, random_seed=0, progressbar=False)
    >>> ax = idb.plot_partition(fit, data.X[:200, :2])
    """
    table = partition(fit, merge=merge)
    x, y = _parse_coordinates(coordinates, len(table))
    ax = get_or_create_axes(ax)
    marker_area = _compute_marker_area(len(x))
    opacities = np.maximum(table["probability"].to_numpy() ** 2, MIN_MARKER_OPACITY)
    for label, d, size in manifold_summary(fit, merge=merge)[["d", "size"]].itertuples():
        is_member = (table["label"] == label).to_numpy()
        # Labels increase with the dimension, so manifolds of lower dimension are drawn on top.
        style = {"color": f"C{label % 10}", "linewidths": 0, "zorder": 2 - label / 1000}
        ax.scatter(x[is_member], y[is_member], s=marker_area, alpha=opacities[is_member], **style)
        ax.scatter([], [], label=f"d = {d:.1f}, {size:,} rows", **style)  # An opaque legend entry.
    ax.legend(frameon=False, loc="center left", bbox_to_anchor=(1, 0.5))
    _set_axis_labels(ax, coordinates)
    return ax


def plot_coclustering(
    fit: xr.DataTree, *, rows: ArrayLike | None = None, merge: bool = True, ax: Axes | None = None
) -> Axes:
    """Draw `coclustering`, with the rows ordered by manifold and probability.

    Without `rows`, at most 1,000 evenly spaced rows are shown. `merge` is as in `partition`.

    Parameters
    ----------
    fit : DataTree
        From ``.sample()``, from `pm.sample` on ``.to_pymc()``, or from a file.
    rows : array-like, optional
        The indices of the rows to show, or a boolean mask.
    merge : bool
        Whether to merge components of indistinguishable dimension, as in `partition`.
    ax : Axes, optional
        The axes to draw on. By default, those of a new figure.

    Returns
    -------
    Axes
        The Matplotlib axes that were drawn on.

    Examples
    --------
    >>> import idbayes as idb
    >>> data = idb.datasets.five_gaussians(500, separation=3, random_seed=0)
    >>> fit = idb.Hidalgo(data.X[:200]).sample(100, random_seed=0, progressbar=False)
    >>> ax = idb.plot_coclustering(fit)
    """
    table = partition(fit, merge=merge).reset_index(drop=True)
    if rows is None:
        kept_rows = np.flatnonzero(table["label"].notna())
        row_count = min(len(kept_rows), MAX_PLOTTED_COCLUSTERING_ROWS)
        rows = kept_rows[np.linspace(0, len(kept_rows) - 1, row_count, dtype=int)]
    probabilities = coclustering(fit, rows=rows, merge=merge).to_numpy()
    table = table.iloc[rows if isinstance(rows, slice) else np.asarray(rows)]
    row_labels = table["label"].dropna().astype(int)
    # The dropped rows have a label of NaN, which is sorted last.
    row_order = np.lexsort((-table["probability"], table["label"]))[: len(row_labels)]

    ax = get_or_create_axes(ax)
    image = ax.imshow(probabilities[np.ix_(row_order, row_order)], vmin=0, vmax=1, cmap="Blues")
    group_noun = "manifold" if merge else "cluster"
    ax.figure.colorbar(image, ax=ax, label=f"Probability of the same {group_noun}")
    labels, sizes = np.unique(row_labels, return_counts=True)
    group_centers = sizes.cumsum() - (sizes + 1) / 2
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_ticks(group_centers, labels)
        axis.set_label_text(group_noun.title())
    return ax


def plot_dimension_by_group(
    fit: xr.DataTree, groups: PerRow, *, ci_prob: float = 0.95, ax: Axes | None = None
) -> Axes:
    """Draw `dimension_by_group`, above the median of each of the group's rows.

    Parameters
    ----------
    fit : DataTree
        From ``.sample()``, from `pm.sample` on ``.to_pymc()``, or from a file.
    groups : array-like or Series
        A group for each input row.
    ci_prob : float
        The probability mass of the interval.
    ax : Axes, optional
        The axes to draw on. By default, those of a new figure.

    Returns
    -------
    Axes
        The Matplotlib axes that were drawn on.

    Examples
    --------
    >>> import idbayes as idb
    >>> data = idb.datasets.five_gaussians(500, separation=3, random_seed=0)
    >>> fit = idb.Hidalgo(data.X[:200]).sample(100, random_seed=0, progressbar=False)
    >>> ax = idb.plot_dimension_by_group(fit, data.labels[:200])
    """
    table = dimension_by_group(fit, groups, ci_prob=ci_prob)
    row_medians = point_dimension(fit)["median"]
    row_groups = align_to_rows(groups, row_medians.index, "groups", require_complete=False)
    jitter = np.random.default_rng(0).uniform(0.12, 0.35, len(row_medians))
    row_positions = table.index.get_indexer(row_groups) + jitter
    group_positions = np.arange(len(table))

    ax = get_or_create_axes(ax)
    ax.plot(
        row_medians, row_positions, ".", color=MUTED_COLOR, alpha=0.4, markersize=3, label="Rows"
    )
    ax.hlines(group_positions, table["lower"], table["upper"], color=ACCENT_COLOR)
    legend_label = f"Average, {ci_prob:.0%} interval"
    ax.plot(table["median"], group_positions, "o", color=ACCENT_COLOR, label=legend_label)
    tick_labels = [
        f"{name} (pooled)" if is_pooled else f"{name}"
        for name, is_pooled in table["pooled"].items()
    ]
    ax.set_yticks(group_positions, tick_labels)
    ax.set(xlabel="Dimension", ylabel=table.index.name, ylim=(len(table) - 0.4, -0.5))
    ax.legend(frameon=False, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2)
    return ax


def plot_strata_fit(fit: xr.DataTree, *, ci_prob: float, ax: Any) -> Any:
    """Draw each stratum's dimension and size, as estimated separately and in the posterior.

    `ax` is a pair of axes or None. Return the pair.
    """
    likelihood = StrataLikelihood.from_fit(fit)
    draws = get_labelled_draws(fit)
    strata = np.arange(likelihood.stratum_count)
    sizes = np.apply_along_axis(np.bincount, -1, draws.z, minlength=len(strata))
    separate_d = 1 + likelihood.stratum_log_likelihood.argmax(axis=1)
    panels = {"Dimension": (draws.d, separate_d), "Points": (sizes, likelihood.sizes)}

    axes = get_or_create_axes(ax, columns=2)
    for panel, (y_label, (values, estimates)) in zip(axes, panels.items(), strict=True):
        table = summarize_draws(values, ci_prob)
        error_bars = [table["median"] - table["lower"], table["upper"] - table["median"]]
        panel.errorbar(
            strata,
            table["median"],
            error_bars,
            fmt="_",
            markersize=20,
            color=MAIN_COLOR,
            label=f"Model, {ci_prob:.0%} interval",
        )
        panel.plot(strata, estimates, "o", color=ACCENT_COLOR, label="Separate estimate")
        panel.set(xlabel="Stratum", xticks=strata, xlim=(-0.5, len(strata) - 0.5), ylabel=y_label)
        panel.set_ylim(0, 1.15 * max(table["upper"].max(), estimates.max()))
        panel.locator_params("y", integer=True)
    axes[0].legend(frameon=False)
    return axes


def _parse_coordinates(coordinates: Data, row_count: int) -> np.ndarray:
    """Return `coordinates`, which must have `row_count` rows and two columns, as rows x and y."""
    shape = np.shape(cast(ArrayLike, coordinates))
    if shape != (row_count, 2):
        raise ValueError(
            f"coordinates must have two columns and the input's {row_count:,} rows, such as "
            f"X[:, :2] or an embedding; got shape {shape}."
        )
    return np.asarray(coordinates, dtype=float).T


def _set_axis_labels(ax: Axes, coordinates: Data) -> None:
    """Label the axes with the column names of `coordinates`, if it has any."""
    xlabel, ylabel = getattr(coordinates, "columns", ("Coordinate 1", "Coordinate 2"))
    ax.set(xlabel=xlabel, ylabel=ylabel)


def _compute_marker_area(marker_count: int) -> float:
    return float(np.clip(TOTAL_MARKER_AREA / marker_count, MIN_MARKER_AREA, MAX_MARKER_AREA))
