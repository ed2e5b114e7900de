"""The plots of `Embedding` and `Factors`: coordinates, validation curve and scree plot."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd

from idbayes.core.model import Estimate
from idbayes.latent.factor_count import FactorCountModel
from idbayes.plotting.style import ACCENT_COLOR, MAIN_COLOR, MUTED_COLOR, get_or_create_axes
from idbayes.typing import Axes

# Numbers with more distinct values than this get a color bar instead of a legend.
MAX_NUMERIC_CATEGORIES = 10
# The number of colors in Matplotlib's "tab10".
QUALITATIVE_COLOR_COUNT = 10
MAX_LEGEND_ENTRIES = 20
MAX_SINGLE_COLUMN_LEGEND_ENTRIES = 12
# The validation curve is drawn to three times the selected n_components, and at least this far.
MIN_PLOTTED_COMPONENTS = 12
# The scree plot shows twice the interval's upper end plus 5 eigenvalues, and at least this many.
MIN_PLOTTED_EIGENVALUES = 20
MARKER_STYLE: dict[str, Any] = {"s": 8, "linewidths": 0}


def plot_coordinates(
    Z: np.ndarray, colors: pd.Series | None, components: tuple[int, int], ax: Axes | None
) -> Axes:
    """Draw a scatter plot of two `components` of `Z`, or of its only one against the row index."""
    component_count = Z.shape[1]
    if component_count == 1:
        x = np.arange(len(Z))
        y = Z[:, 0]
        x_label = "Row"
        y_label = "Coordinate 0"
    elif all(0 <= component < component_count for component in components):
        x, y = Z[:, components].T
        x_label, y_label = (f"Coordinate {component}" for component in components)
    else:
        raise ValueError(
            f"components must be two indices from 0 to {component_count - 1}; got {components}."
        )

    ax = get_or_create_axes(ax)
    ax.set(xlabel=x_label, ylabel=y_label)
    if colors is None:
        ax.scatter(x, y, color=MAIN_COLOR, **MARKER_STYLE)
        return ax
    title = None if colors.name is None else escape_mathtext(colors.name)
    if colors.dtype.kind in "iuf" and colors.nunique() > MAX_NUMERIC_CATEGORIES:
        markers = ax.scatter(x, y, c=colors.astype(float), **MARKER_STYLE)
        ax.figure.colorbar(markers, ax=ax, label=title)
    else:
        _scatter_categories(ax, x, y, colors, title)
    return ax


def plot_validation_curve(path: pd.DataFrame, n_components: int, ax: Axes | None) -> Axes:
    """Draw the predicted variance in `path`, for the embedding and PCA, with 2 standard errors."""
    from matplotlib.ticker import MaxNLocator, PercentFormatter

    ax = get_or_create_axes(ax)
    plotted_rows = path.loc[: max(3 * n_components, MIN_PLOTTED_COMPONENTS)]
    curves = (("pca_predicted", "PCA", MUTED_COLOR), ("predicted", "Embedding", MAIN_COLOR))
    for column, label, color in curves:
        explained = plotted_rows[column].dropna()
        margin = 2 * plotted_rows[f"{column}_se"].dropna()
        ax.plot(explained.index, explained, "o-", markersize=3, color=color, label=label)
        ax.fill_between(
            explained.index, explained - margin, explained + margin, color=color, alpha=0.2, lw=0
        )
    ax.axvline(n_components, color=ACCENT_COLOR, linestyle=":", label=f"Keep {n_components}")
    ax.set(xlabel="Coordinates", ylabel="Variance predicted in held-out entries", ylim=(0, 1.02))
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    ax.legend(frameon=False, ncols=3, loc="lower center", bbox_to_anchor=(0.5, 1))
    return ax


def plot_scree(
    count_model: FactorCountModel, estimate: Estimate, row_count: int, ax: Axes | None
) -> Axes:
    """Draw the leading eigenvalues of `count_model`, with its threshold and its noise edge."""
    d, lower, upper = map(int, estimate)
    eigenvalue_count = min(max(2 * upper + 5, MIN_PLOTTED_EIGENVALUES), row_count - 2)
    eigenvalues = count_model.eigenvalues[:eigenvalue_count]
    ranks = np.arange(1, len(eigenvalues) + 1)

    ax = get_or_create_axes(ax)
    ax.semilogy(ranks[:d], eigenvalues[:d], "o", color=MAIN_COLOR, label="Factors")
    ax.semilogy(
        ranks[d:], eigenvalues[d:], "o", color=MUTED_COLOR, markersize=4, label="Other components"
    )
    ax.axhline(count_model.threshold, color=ACCENT_COLOR, label="Threshold for a factor")
    ax.axhline(count_model.noise_edge, color=MUTED_COLOR, linestyle="--", label="Noise edge")
    ax.locator_params("x", integer=True)
    ax.set(xlabel="Principal component", ylabel="Variance / noise variance")
    noun = "factor" if d == 1 else "factors"
    ax.set_title(f"{d} {noun} (95% interval {lower} to {upper})")
    ax.legend(frameon=False)
    return ax


def escape_mathtext(label: Hashable) -> str:
    """Return `label` as text that Matplotlib does not parse as a formula."""
    return str(label).replace("$", r"\$")


def _scatter_categories(
    ax: Axes, x: np.ndarray, y: np.ndarray, categories: pd.Series, title: str | None
) -> None:
    """Draw a scatter plot with a color for each category, and a legend if there are few."""
    codes, labels = pd.factorize(categories, sort=True, use_na_sentinel=False)
    colormap = "turbo"
    max_code = None
    if len(labels) <= QUALITATIVE_COLOR_COUNT:
        colormap = "tab10"
        max_code = QUALITATIVE_COLOR_COUNT - 0.5
    markers = ax.scatter(x, y, c=codes, cmap=colormap, vmin=-0.5, vmax=max_code, **MARKER_STYLE)
    if len(labels) > MAX_LEGEND_ENTRIES:
        return
    handles, _ = markers.legend_elements(num=None)  # type: ignore[arg-type]
    ax.legend(
        handles,
        [escape_mathtext(label) for label in labels],
        title=title,
        frameon=False,
        loc="center left",
        bbox_to_anchor=(1, 0.5),
        ncols=1 if len(labels) <= MAX_SINGLE_COLUMN_LEGEND_ENTRIES else 2,
    )
