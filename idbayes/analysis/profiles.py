"""The dimension as a function of scale, as a table and as a plot."""

import warnings
from collections.abc import Callable, Mapping
from typing import Any

import pandas as pd
import xarray as xr

from idbayes.binomial.bide import compute_bide_profile
from idbayes.binomial.curve_summaries import dimension_at, flat_range, get_shell_counts
from idbayes.core.scalar_model import TooFewPointsWarning
from idbayes.discrete.i3d import compute_graph_profile, compute_i3d_profile
from idbayes.plotting.style import MUTED_COLOR, get_or_create_axes
from idbayes.ratios.estimators import compute_decimation_profile, compute_gride_profile
from idbayes.typing import Axes, Data, Graph, Sequences
from idbayes.validation.graphs import is_graph
from idbayes.validation.progress import show_progress

PROFILE_FUNCTIONS: dict[str, Callable[..., pd.DataFrame]] = {
    "gride": compute_gride_profile,
    "decimation": compute_decimation_profile,
    "bide": compute_bide_profile,
    "i3d": compute_i3d_profile,
    "graph": compute_graph_profile,
}
# The radius axis is labeled more densely where its limits differ by less than these factors.
MAX_RATIO_FOR_LINEAR_TICKS = 3
MAX_RATIO_FOR_DIGIT_TICKS = 8
MAX_RATIO_FOR_SUBDECADE_TICKS = 300

type Profile = pd.DataFrame | xr.DataTree


@show_progress("Measuring each scale")
def scale_profile(
    X: Data | Sequences | Graph, *, method: str | None = None, **settings: Any
) -> pd.DataFrame:
    """Estimate the dimension at a range of scales.

    Noise raises the estimate at small scales, and curvature and boundaries bias it at large ones.
    A plateau between them gives the dimension of the data.

    Parameters
    ----------
    X : array-like, Neighbors or graph
        A row for each point.
    method : str, optional
        "gride" doubles the neighbor orders, up to `max_order` (256, or a quarter of the points),
        or takes the list `orders`. "decimation" runs TwoNN on halves, quarters and so on, down to
        `min_points` (32), shuffled by `random_seed`. "bide" steps through k as "gride" does, or
        takes the list `radii`, and `tau` and `beta_prior` as in `BIDE`. "i3d", for discrete data,
        and "graph" take integer `radii`, each with half of it as inner radius, and the other
        settings of `I3D` and `I3D.from_graph`. The default is "gride", or "graph" for a networkx
        graph or a sparse adjacency matrix.
    **settings
        Those above, and `ci_prob` (0.95), `prior`, `calibrate`, `metric` and `period`.

    Returns
    -------
    DataFrame
        A row for each scale: `radius`, the posterior median `d`, its interval `lower` and
        `upper`, and the method's own settings at that scale.

    References
    ----------
    Decimation is from :cite:t:`facco2017`, and GRIDE's profile from :cite:t:`denti2022`. The
    binomial ones follow :cite:t:`dinoia2026` and :cite:t:`macocco2023`.

    Examples
    --------
    >>> import idbayes as idb
    >>> X = idb.datasets.sphere(300, random_seed=0).X
    >>> idb.scale_profile(X, max_order=16)["d"].round().tolist()
    [2.0, 2.0, 2.0, 2.0]
    """
    if method is None:
        method = "graph" if is_graph(X) else "gride"
    method_name = str(method).lower()
    if method_name not in PROFILE_FUNCTIONS:
        raise ValueError(f"method must be one of {', '.join(PROFILE_FUNCTIONS)}; got {method!r}.")
    # That warning concerns a manifold's dimension, which a profile does not estimate.
    with warnings.catch_warnings(action="ignore", category=TooFewPointsWarning):
        profile = PROFILE_FUNCTIONS[method_name](X, **settings)
    profile.attrs["method"] = method_name
    return profile


def plot_scale_profile(
    profile: Profile | Mapping[str, Profile], *, label: str | None = None, ax: Axes | None = None
) -> Axes:
    """Draw a `scale_profile`, a fit of `ScaleCurve`, or a dict of either.

    A fit is drawn as a band through its shells' own estimates, with any plateau shaded.

    Parameters
    ----------
    profile : DataFrame, DataTree, or a dict of either
        The keys of a dict name the curves.
    label : str, optional
        A name for the legend, when several are drawn on one `ax`.
    ax : Axes, optional
        Where to draw. By default, in a new figure.

    Returns
    -------
    Axes
        The Matplotlib axes that were drawn on.

    Examples
    --------
    >>> import idbayes as idb
    >>> X = idb.datasets.sphere(300, random_seed=0).X
    >>> ax = idb.plot_scale_profile(idb.scale_profile(X))
    >>> ax = idb.plot_scale_profile(idb.ScaleCurve(X).sample(random_seed=0))
    """
    profiles: dict[str | None, Profile]
    if isinstance(profile, Mapping) and not isinstance(profile, xr.DataTree):
        profiles = {name: value for name, value in profile.items()}
    else:
        profiles = {label: profile}
    tables = {name: _convert_to_table(value) for name, value in profiles.items()}
    ax = get_or_create_axes(ax)
    for name, table in tables.items():
        marker = "" if isinstance(profiles[name], xr.DataTree) else "o"
        (line,) = ax.plot(table["radius"], table["d"], marker=marker, markersize=4, label=name)
        ax.fill_between(
            table["radius"],
            table["lower"],
            table["upper"],
            color=line.get_color(),
            alpha=0.25,
            linewidth=0,
        )
    _draw_shells_and_plateau(ax, [fit for fit in profiles.values() if isinstance(fit, xr.DataTree)])
    ax.set(xscale="log", xlabel="Radius", ylabel="Intrinsic dimension")
    ax.set_ylim(0, 1.1 * ax.dataLim.y1)
    _set_radius_ticks(ax)
    _, legend_labels = ax.get_legend_handles_labels()
    if legend_labels:
        ax.legend(frameon=False)
    return ax


def _convert_to_table(profile: Profile) -> pd.DataFrame:
    if isinstance(profile, xr.DataTree):
        return dimension_at(profile)
    if not isinstance(profile, pd.DataFrame) or "radius" not in profile:
        raise TypeError(
            "plot_scale_profile takes a scale_profile, or a fit of ScaleCurve; "
            f"got a {type(profile).__name__} that is neither."
        )
    return profile


def _draw_shells_and_plateau(ax: Axes, fits: list[xr.DataTree]) -> None:
    """Draw each distinct set of shell estimates among `fits`, and the plateau of a single fit."""
    shells_by_edges = {}
    for fit in fits:
        shells = get_shell_counts(fit)
        shells_by_edges[shells.edges.tobytes()] = shells
    for shells in shells_by_edges.values():
        ax.plot(shells.radius, shells.estimates, ".", color=MUTED_COLOR, markersize=5)
    plateau = flat_range(fits[0]) if len(fits) == 1 else None
    if plateau is not None:
        ax.axvspan(
            plateau.start, plateau.stop, color=MUTED_COLOR, alpha=0.12, linewidth=0, label="Plateau"
        )


def _set_radius_ticks(ax: Axes) -> None:
    """Label the logarithmic x axis with plain numbers, even if it spans less than a decade."""
    from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter

    min_radius, max_radius = ax.get_xlim()
    radius_ratio = max_radius / min_radius
    if radius_ratio < MAX_RATIO_FOR_LINEAR_TICKS:
        ax.xaxis.set_major_locator(MaxNLocator(6))
    elif radius_ratio <= MAX_RATIO_FOR_DIGIT_TICKS:
        ax.xaxis.set_major_locator(LogLocator(subs=range(1, 10)))
    elif radius_ratio < MAX_RATIO_FOR_SUBDECADE_TICKS:
        ax.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    ax.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    ax.xaxis.set_minor_formatter(NullFormatter())
