"""The curved spectrum: a scree plot that accounts for curvature and noise."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from idbayes.manifold.local_regression import MIN_RELATIVE_VARIANCE, fit_local_regressions
from idbayes.manifold.subsampling import select_manifold_sample
from idbayes.manifold.summaries import argsort_by_centroid_distance
from idbayes.neighbors.metrics import MetricName
from idbayes.plotting.style import ACCENT_COLOR, MUTED_COLOR, get_or_create_axes
from idbayes.typing import Axes, Data, Period
from idbayes.validation.progress import show_progress

LINE_COLORS = ("#8fbbe0", "#3f8ac7", "#124775")  # From the smallest neighborhoods to the largest.
MIN_PLOTTED_FRACTION = 1e-5
INTEGER_TOLERANCE = 0.05  # A d that exceeds an integer by less than this is rounded down.


class CurvedSpectrum(NamedTuple):
    """The residual variance after 0, 1, 2, ... coordinates, in neighborhoods of a few sizes.

    Attributes
    ----------
    curved : DataFrame
        The variance along the residuals' first principal axis. It has a row for each number of
        coordinates, and a column, labelled "patch", for each number of points in a neighborhood.
    linear : Series
        The same for PCA of all the data, which is the ordinary scree plot.
    residual : DataFrame
        As `curved`, but summed over all the columns.
    n_columns : int
    """

    curved: pd.DataFrame
    linear: pd.Series
    residual: pd.DataFrame
    n_columns: int

    @property
    def gaps(self) -> pd.DataFrame:
        """The eigengaps: the factor by which each coordinate reduces `curved`. They peak at d."""
        return (self.curved.shift() / self.curved)[1:]

    def noise(self, d: float) -> float | None:
        """Return the standard deviation, per column, of the residuals from `d` coordinates.

        It includes any curvature that the regressions cannot fit. It is None if the spectrum has
        fewer coordinates than `d`.
        """
        n_coordinates = int(np.ceil(d - INTEGER_TOLERANCE))
        if n_coordinates >= len(self.residual):
            return None
        residual_variance = self.residual.loc[n_coordinates].min()
        return float(np.sqrt(residual_variance / (self.n_columns - n_coordinates)))

    def __repr__(self) -> str:
        text = f"Curved spectrum of {self.n_columns:,} columns"
        for (d, n_points), eigengap in self.gaps.stack().nlargest(1).items():
            text += (
                f"; its largest eigengap, {eigengap:.3g}-fold, is at coordinate {d} in "
                f"neighborhoods of {n_points} points"
            )
        return text


def fit_curved_spectrum(rows: np.ndarray) -> CurvedSpectrum:
    """Return the curved spectrum of `rows`, which are dense, complete and distinct."""
    n_columns = rows.shape[1]
    fit = fit_local_regressions(rows[argsort_by_centroid_distance(rows, np.ptp(rows))])
    leading = _tabulate_geometric_means({x.n_points: x.leading for x in fit.residual_variances})
    total = _tabulate_geometric_means({x.n_points: x.total for x in fit.residual_variances})
    curved = fit.total_variance * leading[:n_columns]
    pca_fractions = fit.pca_fractions.clip(MIN_RELATIVE_VARIANCE * fit.pca_fractions[0])
    return CurvedSpectrum(
        curved=curved,
        linear=fit.total_variance * pd.Series(pca_fractions[: len(curved)], index=curved.index),
        residual=fit.total_variance * total[:n_columns],
        n_columns=n_columns,
    )


def _tabulate_geometric_means(variances_by_size: dict[int, np.ndarray]) -> pd.DataFrame:
    """Average over the neighborhoods, giving a column for each neighborhood size."""
    columns = {
        n_points: pd.Series(np.exp(np.log(variances).mean(axis=0)))
        for n_points, variances in variances_by_size.items()
    }
    return pd.DataFrame(columns).rename_axis(index="coordinates", columns="patch")


@show_progress("Curved spectrum")
def curved_spectrum(
    X: Data, *, metric: MetricName | None = None, period: Period | None = None
) -> CurvedSpectrum:
    """Return the residual variance after each number of curved coordinates.

    Within neighborhoods of the data, all the columns are regressed on polynomials of the
    coordinates so far. The first principal axis of the leave-one-out residuals gives the next
    coordinate. On a manifold the residual variance drops sharply at d, despite curvature and noise.
    A closed manifold can have a second drop at the dimension of its linear span, and data whose
    dimension equals its number of columns has none. `plot_spectrum` draws the result.

    Parameters
    ----------
    X : array-like or Neighbors
        At least 100 distinct points, with coordinates.
    metric, period : optional
        As in `Debiased`.

    Returns
    -------
    CurvedSpectrum
        Tables of the residual variance, and the ratios of their successive rows as `gaps`.

    References
    ----------
    This method is this project's own.

    Examples
    --------
    >>> import idbayes as idb
    >>> X = idb.datasets.moebius_strip(2000, noise=0.02, n_columns=50, random_seed=0).X
    >>> idb.curved_spectrum(X).gaps.max(axis=1).idxmax()
    2
    """
    sample = select_manifold_sample(X, metric=metric, period=period)
    return fit_curved_spectrum(sample.values)


def plot_spectrum(
    spectrum: CurvedSpectrum | Data, *, d: float | None = None, ax: Axes | None = None
) -> Axes:
    """Draw a `curved_spectrum`, or that of a data set, together with the PCA spectrum.

    Each line shows the variance that one more coordinate could explain, relative to the first.
    On a manifold the curved lines drop after d coordinates.

    Parameters
    ----------
    spectrum : CurvedSpectrum or array-like
        The result of `curved_spectrum`, or the data itself.
    d : float, optional
        A dimension to mark.
    ax : Axes, optional
        Where to draw. By default, in a new figure.

    Returns
    -------
    Axes
        The Matplotlib axes that were drawn on.

    Examples
    --------
    >>> import idbayes as idb
    >>> ax = idb.plot_spectrum(idb.datasets.swiss_roll(500, noise=0.1, random_seed=0).X, d=2)
    >>> ax.get_xlabel()
    'Coordinate'
    """
    from matplotlib.ticker import MaxNLocator

    if not isinstance(spectrum, CurvedSpectrum):
        spectrum = curved_spectrum(spectrum)
    ax = get_or_create_axes(ax)
    _plot_relative_variances(ax, spectrum.linear, label="PCA", color=MUTED_COLOR, linestyle="--")
    for (n_points, variances), color in zip(spectrum.curved.items(), LINE_COLORS, strict=False):
        _plot_relative_variances(ax, variances, label=f"Curved, {n_points} points", color=color)
    if d is not None and d < len(spectrum.curved):
        ax.axvline(d + 0.5, color=ACCENT_COLOR, linestyle=":", label=f"After {d:.3g}")
    ax.set(xlabel="Coordinate", ylabel="Relative residual variance")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.legend(frameon=False, ncols=3, loc="lower center", bbox_to_anchor=(0.5, 1), fontsize="small")
    return ax


def _plot_relative_variances(
    ax: Axes, variances: pd.Series, *, label: str, color: str, linestyle: str = "-"
) -> None:
    fractions = np.maximum(variances / variances[0], MIN_PLOTTED_FRACTION)
    ax.semilogy(
        variances.index + 1,
        fractions,
        marker="o",
        markersize=3,
        linestyle=linestyle,
        color=color,
        label=label,
    )
