"""Plots of the fits of `Groups`, `Drift` and `Regression`."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from idbayes.core.schema import get_constant, get_group
from idbayes.plotting.style import ACCENT_COLOR, MAIN_COLOR, MUTED_COLOR, get_or_create_axes
from idbayes.ratios.likelihood import RatioLikelihood
from idbayes.studies.contrasts import get_draws_by_group, get_meaning
from idbayes.studies.windows import DATETIME_KIND, TIMEDELTA_KIND, get_time_zone
from idbayes.typing import Axes
from idbayes.validation.parameters import get_interval_levels

MAX_NAMED_GROUPS = 30  # More unpaired groups are plotted by rank, without their names.
MAX_HORIZONTAL_LABEL_CHARACTERS = 60  # Tick labels that are longer in total are rotated.
COVARIATE_BIN_COUNT = 10  # For a saved regression that does not record its strata.
REGRESSION_CURVE_POINTS = 50
Y_LABELS = {
    "manifold": "Dimension of the manifold",
    "scale": "Dimension at a scale",
    None: "Intrinsic dimension",
}


class _Intervals(NamedTuple):
    """Posterior medians and the bounds of their credible intervals."""

    lower: np.ndarray
    median: np.ndarray
    upper: np.ndarray

    @classmethod
    def from_draws(cls, draws: np.ndarray, ci_prob: float) -> _Intervals:
        """Summarize each column of `draws`."""
        lower_level, upper_level = get_interval_levels(ci_prob)
        return cls._make(np.quantile(draws, [lower_level, 0.5, upper_level], axis=0))


def plot_groups(
    fit: xr.DataTree, *, ci_prob: float = 0.95, label: str | None = None, ax: Axes | None = None
) -> Axes:
    """Draw each group's dimension and interval.

    Paired groups are joined by a line. More than 30 unpaired groups are ranked by their dimension.
    To overlay several fits, pass the same `ax` and a `label` for each.

    Parameters
    ----------
    fit : DataTree
        From ``.sample()``, from `pm.sample` on ``.to_pymc()``, or from a file.
    ci_prob : float
        The probability of the credible interval.
    label : str, optional
        A name for the legend, when several are drawn on one `ax`.
    ax : Axes, optional
        The axes to draw on. By default, those of a new figure.

    Returns
    -------
    Axes
        The Matplotlib axes that were drawn on.

    Examples
    --------
    >>> import idbayes as idb
    >>> clouds = {f"d = {d}": idb.datasets.sphere(300, d=d, random_seed=0).X for d in (2, 4)}
    >>> idb.plot_groups(idb.Groups(clouds).sample(random_seed=0)).get_ylabel()
    'Dimension of the manifold'
    """
    draws, names = get_draws_by_group(fit)
    intervals = _Intervals.from_draws(draws, ci_prob)
    ax = get_or_create_axes(ax)
    color = _choose_color(label)
    is_paired = get_constant(fit, "correlation") is not None
    if is_paired:
        _draw_line_with_band(ax, _set_group_ticks(ax, names), intervals, label)
        ax.set_xlabel("Layer")
    else:
        is_ranked = len(names) > MAX_NAMED_GROUPS
        x = intervals.median.argsort().argsort() + 1 if is_ranked else _set_group_ticks(ax, names)
        marker_size = 2 if is_ranked else 6
        opacity = 0.3 if is_ranked else 1
        (line,) = ax.plot(
            x, intervals.median, "o", markersize=marker_size, color=color, label=label
        )
        ax.vlines(x, intervals.lower, intervals.upper, color=line.get_color(), alpha=opacity)
        ax.margins(x=max(0.5 / len(names), 0.03) if len(names) > 3 else 0.5)
        ax.set_xlabel("Groups, by rank" if is_ranked else "")
    _annotate_axes(ax, fit, ci_prob, show_legend=label is not None)
    return ax


def plot_drift(
    fit: xr.DataTree, *, ci_prob: float = 0.95, label: str | None = None, ax: Axes | None = None
) -> Axes:
    """Draw the dimension of a `Drift` against time.

    Parameters
    ----------
    fit : DataTree
        From ``.sample()``, from `pm.sample` on ``.to_pymc()``, or from a file.
    ci_prob : float
        The probability of the credible interval.
    label : str, optional
        A name for the legend, when several are drawn on one `ax`.
    ax : Axes, optional
        The axes to draw on. By default, those of a new figure.

    Returns
    -------
    Axes
        The Matplotlib axes that were drawn on.

    Examples
    --------
    >>> import idbayes as idb
    >>> fit = idb.Drift(idb.datasets.sphere(600, random_seed=0).X).sample(100, random_seed=0)
    >>> idb.plot_drift(fit).get_xlabel()
    'Time'
    """
    from matplotlib.dates import ConciseDateFormatter

    draws, times = get_draws_by_group(fit)
    intervals = _Intervals.from_draws(draws, ci_prob)
    ax = get_or_create_axes(ax)
    unit: object = get_time_zone(fit)
    if times.dtype.kind == TIMEDELTA_KIND:
        times = times.total_seconds()
        unit = "s"
    _draw_line_with_band(ax, times, intervals, label)
    if times.dtype.kind == DATETIME_KIND:
        ax.xaxis.set_major_formatter(ConciseDateFormatter(ax.xaxis.get_major_locator()))
    else:
        ax.locator_params("x", nbins=6, integer=True)
    ax.set_xlabel("Time" if unit is None else f"Time ({unit})")
    _annotate_axes(ax, fit, ci_prob, show_legend=label is not None)
    return ax


def plot_regression(
    fit: xr.DataTree, covariate: str | None = None, *, ci_prob: float = 0.95, ax: Axes | None = None
) -> Axes:
    """Draw the dimension against one covariate, with the others at their means.

    The dots are the strata's own estimates, adjusted for the other covariates. If they deviate
    systematically from the line, the relation is not log-linear.

    Parameters
    ----------
    fit : DataTree
        From ``.sample()``, from `pm.sample` on ``.to_pymc()``, or from a file.
    covariate : str, optional
        The covariate's name. By default, the first.
    ci_prob : float
        The probability of the credible interval.
    ax : Axes, optional
        The axes to draw on. By default, those of a new figure.

    Returns
    -------
    Axes
        The Matplotlib axes that were drawn on.

    Examples
    --------
    >>> import idbayes as idb
    >>> X = idb.datasets.sphere(500, random_seed=0).X
    >>> fit = idb.Regression(X, covariates={"height": X[:, 2]}).sample(100, random_seed=0)
    >>> idb.plot_regression(fit).get_xlabel()
    'height'
    """
    posterior = get_group(fit, "posterior")
    covariates = get_constant(fit, "covariates")
    if covariates is None or posterior["d"].ndim > 2:
        raise ValueError("plot_regression requires a fit of Regression.")
    names = posterior["covariate"].values.tolist()
    if covariate is not None and covariate not in names:
        raise ValueError(f"covariate must be one of {names}; got {covariate!r}.")
    column = 0 if covariate is None else names.index(covariate)
    x = covariates[:, column]
    slopes = posterior["slope"].values.reshape(-1, len(names))

    x_grid = np.linspace(x.min(), x.max(), REGRESSION_CURVE_POINTS)
    factors = np.exp(slopes[:, [column]] * (x_grid - x.mean()))
    curve = _Intervals.from_draws(posterior["d"].values.reshape(-1, 1) * factors, ci_prob)
    ax = get_or_create_axes(ax)
    ax.plot(x_grid, curve.median, color=MAIN_COLOR, label="Model")
    ax.fill_between(x_grid, curve.lower, curve.upper, color=MAIN_COLOR, alpha=0.2, linewidth=0)

    effects = (covariates - covariates.mean(axis=0)) * slopes.mean(axis=0)
    other_effects = np.delete(effects, column, axis=1).sum(axis=1)
    stratum_of_point = get_constant(fit, "stratum_of_point")
    if stratum_of_point is None:
        stratum_of_point = _assign_covariate_bins(x)
    adjusted_log_d = np.log(_estimate_stratum_dimensions(fit, stratum_of_point)) - other_effects
    means = pd.DataFrame({"x": x, "log_d": adjusted_log_d}).groupby(stratum_of_point).mean()
    ax.plot(means["x"], np.exp(means["log_d"]), "o", color=ACCENT_COLOR, label="Data, in strata")
    ax.set_xlabel(_escape_mathtext(names[column]))
    _annotate_axes(ax, fit, ci_prob, show_legend=True)
    return ax


def plot_manifold_fit(fit: xr.DataTree, ci_prob: float, ax: Any) -> Any:
    """Draw each manifold's separate estimate against the posterior of its dimension.

    `ax` is a pair of axes or None. Return the pair, whose second panel is relative to the median.
    """
    estimates = np.exp(get_group(fit, "observed_data")["log_reading"].values)
    posterior = get_group(fit, "posterior")
    draws = posterior["d_stratum" if "d_stratum" in posterior else "d"].values
    stratum_draws = np.broadcast_to(np.atleast_3d(draws), (*draws.shape[:2], len(estimates)))
    lower, median, upper = _Intervals.from_draws(stratum_draws.reshape(-1, len(estimates)), ci_prob)
    error_bars = np.array([median - lower, upper - median])

    axes = get_or_create_axes(ax, columns=2)
    x = np.arange(len(estimates))
    panel_units = {"Dimension": 1, "Ratio to the posterior median": median}
    for panel, (y_label, unit) in zip(axes, panel_units.items(), strict=True):
        panel.errorbar(
            x, median / unit, error_bars / unit, fmt="_", color=MAIN_COLOR, label="Model"
        )
        panel.plot(x, estimates / unit, "o", color=ACCENT_COLOR, label="Separate estimate")
        panel.set(xlabel="Group or stratum", ylabel=y_label)
        panel.locator_params("x", integer=True)
    axes[0].legend(frameon=False)
    return axes


def _estimate_stratum_dimensions(fit: xr.DataTree, stratum_of_point: np.ndarray) -> np.ndarray:
    """Return, for each point, the dimension that its stratum's own observations give."""
    observed = get_group(fit, "observed_data")
    if get_meaning(fit) == "manifold":
        return np.exp(observed["log_reading"].values[stratum_of_point])
    n1 = get_constant(fit, "n1")
    n2 = get_constant(fit, "n2")
    ratios = RatioLikelihood(observed["mu"].values, n1, n2)
    initial_d = np.full(len(stratum_of_point), ratios.rough_d)
    return ratios.compute_scores(initial_d, stratum_of_point).d


def _assign_covariate_bins(x: np.ndarray) -> np.ndarray:
    """Return each point's bin: its level of `x` if there are few, or else its quantile bin."""
    keys = pd.Series(x)
    if keys.nunique() > COVARIATE_BIN_COUNT:
        keys = keys.rank() * COVARIATE_BIN_COUNT // (len(x) + 1)
    bin_indices, _ = pd.factorize(keys)
    return bin_indices


def _set_group_ticks(ax: Axes, names: pd.Index) -> np.ndarray:
    """Label the x axis with `names`, and return their positions.

    They are Matplotlib categories, so a name keeps its position across overlaid fits.
    """
    tick_labels = [_escape_mathtext(str(name)) for name in names]
    ax.xaxis.update_units(tick_labels)
    character_count = sum(len(tick_label) + 1 for tick_label in tick_labels)
    rotation = 90 if character_count > MAX_HORIZONTAL_LABEL_CHARACTERS else 0
    ax.tick_params("x", labelrotation=rotation)
    return ax.xaxis.convert_units(tick_labels)


def _draw_line_with_band(
    ax: Axes, x: np.ndarray | pd.Index, intervals: _Intervals, label: str | None
) -> None:
    color = _choose_color(label)
    (line,) = ax.plot(x, intervals.median, "o-", markersize=4, color=color, label=label)
    ax.fill_between(
        x, intervals.lower, intervals.upper, color=line.get_color(), alpha=0.2, linewidth=0
    )


def _choose_color(label: str | None) -> str | None:
    """Return None for a labelled fit, so that overlaid fits follow Matplotlib's color cycle."""
    return MAIN_COLOR if label is None else None


def _escape_mathtext(text: str) -> str:
    return text.replace("$", r"\$")


def _annotate_axes(ax: Axes, fit: xr.DataTree, ci_prob: float, *, show_legend: bool) -> None:
    """Add the caption and the y label, and keep them valid for any fit that `ax` already shows."""
    captions = ax.get_title("right").splitlines()
    caption = _format_caption(fit, ci_prob)
    if caption not in captions:
        captions.append(caption)
    ax.set_title("\n".join(captions), loc="right", fontsize="small", color=MUTED_COLOR)

    y_label = Y_LABELS[get_meaning(fit)]
    has_other_meaning = ax.get_ylabel() in Y_LABELS.values() and ax.get_ylabel() != y_label
    ax.set_ylabel(Y_LABELS[None] if has_other_meaning else y_label)
    ax.spines[["top", "right"]].set_visible(False)
    if show_legend:
        ax.legend(frameon=False)


def _format_caption(fit: xr.DataTree, ci_prob: float) -> str:
    """Return the settings that a reader needs in order to compare the figure with another."""
    clauses = [f"{100 * ci_prob:g}% intervals"]
    if get_meaning(fit) == "manifold":
        clauses.append("manifolds")

    n2 = get_constant(fit, "n2")
    if n2 is not None:
        clause = f"neighbors {get_constant(fit, 'n1')} and {n2}"
        sizes = get_constant(fit, "group_size")
        if sizes is not None and np.min(sizes) == np.max(sizes):
            clause += f" among {np.min(sizes):,} points"
        elif sizes is not None:
            clause += f" among {np.min(sizes):,} to {np.max(sizes):,} points"
        clauses.append(clause)

    noise_fraction = get_constant(fit, "noise_share", 0)
    if noise_fraction > 0:
        clauses.append(f"{noise_fraction:.0%} noise removed")
    return "; ".join(clauses)
