"""The figures of an analysis report, each with a caption that says how to interpret it."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import pandas as pd

from idbayes.analysis.profiles import plot_scale_profile
from idbayes.analysis.record import AnalysisRecord
from idbayes.manifold.spectrum import CurvedSpectrum, plot_spectrum
from idbayes.plotting.style import ACCENT_COLOR, MAIN_COLOR, MUTED_COLOR, get_or_create_axes
from idbayes.typing import Axes, PerRow

if TYPE_CHECKING:
    from idbayes.latent.embedding import Embedding

MIN_VISIBLE_EIGENGAP = 1.3  # A smaller ratio of successive variances is hard to see in the plot.
# The posterior plot omits an integer whose probability is below the highest by this factor.
MAX_PLOTTED_PROBABILITY_RATIO = 200


class ReportFigure(NamedTuple):
    """A figure that is not drawn yet. `draw(ax=ax)` draws it, and returns the axes."""

    caption: str
    draw: Callable[..., Axes]


def list_figures(result: AnalysisRecord) -> list[ReportFigure]:
    """Return the figures for `result`, with the main evidence for its estimate first."""
    profile_figure = ReportFigure(_format_profile_caption(result), partial(draw_profile, result))
    if result.projection is not None:
        manifolds_figure = ReportFigure(
            "The rows on their first two principal components, colored by their most probable "
            "manifold. Manifolds that overlap here may be far apart along other components.",
            partial(_draw_manifolds, result.projection, result.manifolds),
        )
        return [manifolds_figure, profile_figure]
    if result.spectrum is None:
        return [profile_figure]

    d = result.d if result.meaning == "manifold" else None
    has_eigengap_at_d = d is not None and _is_largest_eigengap(result.spectrum, round(d))
    spectrum_caption = (
        "The variance that each further coordinate could explain, in curved local neighborhoods "
        "and by PCA. "
    )
    if has_eigengap_at_d:
        spectrum_caption += (
            f"The sharpest drop is after {d:.3g}. The remainder is noise, or curvature that is too "
            "high to fit."
        )
    else:
        spectrum_caption += "A manifold of few dimensions among many columns shows as a sharp drop."
    spectrum_figure = ReportFigure(spectrum_caption, partial(plot_spectrum, result.spectrum, d=d))
    if result.probabilities is None:
        return [profile_figure, spectrum_figure]

    posterior_figure = ReportFigure(
        "The posterior probability of each integer dimension. The estimate is the median.",
        partial(_draw_probabilities, result.probabilities),
    )
    if has_eigengap_at_d:
        return [spectrum_figure, posterior_figure, profile_figure]
    return [posterior_figure, profile_figure, spectrum_figure]


def build_embedding_figure(embedding: Embedding, row_colors: PerRow | None) -> ReportFigure:
    """Return the scatter plot of a fitted `embedding`. `row_colors` has a label for each row."""
    caption = "Each dot is a row, on the first two coordinates of the embedding."
    return ReportFigure(caption, partial(embedding.plot, row_colors))


def draw_profile(result: AnalysisRecord, ax: Axes | None = None) -> Axes:
    """Draw the scale profile of `result`, with its plateau and its estimate."""
    ax = plot_scale_profile(result.profile, label="Estimate at each scale", ax=ax)
    if result.plateau_range is not None:
        start, stop = result.plateau["radius"].iloc[[0, -1]]
        ax.axvspan(start, stop, color=MUTED_COLOR, alpha=0.12, linewidth=0, label="Plateau")
    if result.radius is not None:
        ax.errorbar(
            result.radius,
            result.d,
            yerr=[[result.d - result.lower], [result.upper - result.d]],
            fmt="D",
            color=ACCENT_COLOR,
            label="Reported estimate",
            zorder=5,
        )
    else:
        legend_label = "The manifold" if result.n_manifolds == 1 else "The manifolds"
        for index, manifold in enumerate(result.manifolds.itertuples()):
            label = legend_label if index == 0 else None
            ax.axhline(manifold.d, color=ACCENT_COLOR, linestyle="--", label=label)
            ax.axhspan(manifold.lower, manifold.upper, color=ACCENT_COLOR, alpha=0.12, linewidth=0)
    max_upper = max(result.profile["upper"].max(), result.manifolds["upper"].max())
    ax.set_ylim(0, 1.08 * max_upper)
    ax.legend(frameon=False, ncols=3, loc="lower center", bbox_to_anchor=(0.5, 1))
    return ax


def _is_largest_eigengap(spectrum: CurvedSpectrum, d: int) -> bool:
    """Return whether any curve of `spectrum` has its largest gap after `d`, and a visible one."""
    eigengaps = spectrum.gaps
    is_largest = (eigengaps == eigengaps.max()) & (eigengaps > MIN_VISIBLE_EIGENGAP)
    return d in eigengaps.index[is_largest.any(axis=1)]


def _format_profile_caption(result: AnalysisRecord) -> str:
    if result.radius is not None:
        detail = "The reported estimate is the marked point. On a plateau it holds at other radii."
    elif result.n_manifolds > 1:
        detail = "The curve averages the manifolds and counts noise. Their dimensions are dashed."
    else:
        detail = (
            "The reported estimate does not come from this curve, which noise and curvature raise "
            "and boundaries lower. The two agree only for low-dimensional data without noise."
        )
    return f"The dimension at each scale, from the distances between neighbors. {detail}"


def _draw_probabilities(probabilities: pd.Series, ax: Axes | None = None) -> Axes:
    from matplotlib.ticker import MaxNLocator, PercentFormatter

    ax = get_or_create_axes(ax)
    plotted = probabilities[probabilities > probabilities.max() / MAX_PLOTTED_PROBABILITY_RATIO]
    ax.bar(plotted.index, plotted, width=0.8, color=MAIN_COLOR)
    ax.set_xlim(max(plotted.index.min() - 2.5, 0.5), plotted.index.max() + 2.5)
    ax.set(xlabel="Intrinsic dimension", ylabel="Probability")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    return ax


def _draw_manifolds(
    projection: pd.DataFrame, manifolds: pd.DataFrame, ax: Axes | None = None
) -> Axes:
    """Draw the points of `projection`, with the manifolds of lower dimension in front."""
    ax = get_or_create_axes(ax)
    for manifold_index, points in projection.groupby("manifold"):
        label = "No manifold"
        color = MUTED_COLOR
        if manifold_index in manifolds.index:
            d, row_fraction = manifolds.loc[manifold_index, ["d", "share"]]
            label = f"Manifold {manifold_index}: d = {d:.3g}, {row_fraction:.0%}"
            color = f"C{manifold_index}"
        ax.scatter(
            points["x"],
            points["y"],
            s=6,
            color=color,
            linewidths=0,
            label=label,
            zorder=100 - manifold_index,
        )
    ax.set(xlabel="First principal component", ylabel="Second principal component")
    ax.legend(frameon=False, markerscale=2.5, loc="center left", bbox_to_anchor=(1, 0.5))
    return ax
