"""Quantities that describe the curse of dimensionality. `plot_curse` draws them.

Examples
--------
>>> from idbayes import highdim
>>> round(highdim.covering_number(20))
39
>>> round(highdim.crust_share(100), 2)
0.63
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import gammaln

from idbayes.latent.linear import Spectrum, noise_spectrum, sample_complete_rows
from idbayes.manifold.debiased import Debiased
from idbayes.plotting.style import ACCENT_COLOR, MAIN_COLOR, MUTED_COLOR
from idbayes.typing import Axes, Data
from idbayes.validation.coordinates import read_coordinates

__all__ = [
    "Spectrum",
    "covering_number",
    "covering_radius",
    "crust_share",
    "distance_contrast",
    "noise_edges",
    "noise_spectrum",
    "relative_distances",
    "summary",
]

# `relative_distances` measures from a sample of query rows to a larger sample of reference rows.
MAX_QUERY_ROWS = 200
MAX_REFERENCE_ROWS = 50_000
MIN_DISTINCT_ROWS = 3  # A row then has a nearest and a farthest other row.
# The shell thickness that `plot_curse` marks, and whose volume its title reports.
MARKED_SHELL_THICKNESS = 0.1


def covering_number(d: ArrayLike, *, radius: float = 1.0) -> Any:
    """Return a lower bound on the number of balls of `radius` needed to cover the unit d-cube.

    It is the cube's volume over the ball's, and at least 1. It is infinite if it overflows.

    Parameters
    ----------
    d : float or array-like
        The dimension.
    radius : float
        The radius of the balls.

    Returns
    -------
    float or ndarray
        The number of points.

    Examples
    --------
    >>> import idbayes as idb
    >>> round(idb.highdim.covering_number(20))
    39
    """
    d = _check_positive_array("d", d)
    log_ball_volume = _compute_log_unit_ball_volume(d) + d * np.log(
        _check_positive_array("radius", radius)
    )
    with np.errstate(over="ignore"):
        return _unwrap_scalar(np.exp(-log_ball_volume).clip(1))


def covering_radius(n: ArrayLike, d: ArrayLike) -> Any:
    """Return the minimum radius at which n balls could cover the unit d-cube.

    A random point's nearest neighbor is about this far away. At a radius near 1, no neighborhood
    is local.

    Parameters
    ----------
    n : int or array-like
        The number of points.
    d : float or array-like
        The dimension.

    Returns
    -------
    float or ndarray
        The radius.

    Examples
    --------
    >>> import idbayes as idb
    >>> round(idb.highdim.covering_radius(1000, 20), 2)
    0.85
    """
    d = _check_positive_array("d", d)
    log_total_volume = np.log(_check_positive_array("n", n)) + _compute_log_unit_ball_volume(d)
    return _unwrap_scalar(np.exp(-log_total_volume / d))


def crust_share(d: ArrayLike, *, thickness: float = 0.01) -> Any:
    """Return the fraction of a d-ball's volume that lies in an outer shell.

    Parameters
    ----------
    d : float or array-like
        The dimension.
    thickness : float
        The thickness of the shell, as a fraction of the radius.

    Returns
    -------
    float or ndarray
        The fraction, from 0 to 1.

    Examples
    --------
    >>> import idbayes as idb
    >>> round(idb.highdim.crust_share(100), 2)
    0.63
    """
    if not 0 <= thickness <= 1:
        raise ValueError(f"thickness is a fraction of the radius, from 0 to 1; got {thickness!r}.")
    return _unwrap_scalar(1 - (1 - thickness) ** _check_positive_array("d", d))


def noise_edges(n: int, n_columns: int) -> tuple[float, float]:
    """Return the range of the non-zero principal variances of unit noise (Marchenko-Pastur).

    Parameters
    ----------
    n : int
        The number of rows.
    n_columns : int
        The number of columns.

    Returns
    -------
    pair of float
        The minimum and the maximum variance.

    Examples
    --------
    >>> import idbayes as idb
    >>> idb.highdim.noise_edges(400, 100)
    (0.25, 2.25)
    """
    sqrt_aspect_ratio = np.sqrt(
        _check_positive_array("n_columns", n_columns) / _check_positive_array("n", n)
    )
    return float((1 - sqrt_aspect_ratio) ** 2), float((1 + sqrt_aspect_ratio) ** 2)


def distance_contrast(X: Data) -> float:
    """Return the median of (farthest - nearest) / nearest, over a sample of the points.

    Below about 1, a point's nearest neighbor is hardly nearer than any other point.

    Parameters
    ----------
    X : array-like
        A row for each point.

    Returns
    -------
    float
        The relative contrast.

    Examples
    --------
    >>> import idbayes as idb
    >>> idb.highdim.distance_contrast(idb.datasets.cube(200, d=500).X) < 1
    True
    """
    distances = relative_distances(X)
    return float(np.median(distances.max(axis=1) / distances.min(axis=1) - 1))


def relative_distances(X: Data) -> np.ndarray:
    """Return the distances from a sample of the points to the others, divided by their median.

    Parameters
    ----------
    X : array-like
        A row for each point.

    Returns
    -------
    ndarray
        A row for each of up to 200 points.

    Examples
    --------
    >>> import idbayes as idb
    >>> idb.highdim.relative_distances(idb.datasets.cube(50).X).shape
    (50, 49)
    """
    from scipy.spatial.distance import cdist

    rows = np.unique(sample_complete_rows(X), axis=0)
    if len(rows) < MIN_DISTINCT_ROWS:
        raise ValueError(
            f"X must have at least {MIN_DISTINCT_ROWS} distinct rows for its distances to be "
            f"compared; got {len(rows)}."
        )
    reference_rows = rows[np.random.default_rng(0).permutation(len(rows))[:MAX_REFERENCE_ROWS]]
    distances = cdist(reference_rows[:MAX_QUERY_ROWS], reference_rows)
    query_count, reference_count = distances.shape
    is_self = np.eye(query_count, reference_count, dtype=bool)
    distances = distances[~is_self].reshape(query_count, reference_count - 1)
    return distances / np.median(distances)


def summary(X: Data, *, d: float | None = None) -> pd.Series:
    """Return this module's quantities for the data `X`.

    Parameters
    ----------
    X : array-like
        A row for each point.
    d : float, optional
        The intrinsic dimension. By default, the median of ``Debiased(X)``.

    Returns
    -------
    Series
        The quantities, by name.

    Examples
    --------
    >>> import idbayes as idb
    >>> idb.highdim.summary(idb.datasets.cube(200).X, d=3)["n"]
    200
    """
    n = read_coordinates(X).row_count
    if d is None:
        d = Debiased(X).estimate().d
    spectrum = noise_spectrum(X)
    return pd.Series(
        {
            "n": n,
            "d": d,
            "covering_number": covering_number(d),
            "covering_radius": covering_radius(n, d),
            "crust_share": crust_share(d),
            "distance_contrast": distance_contrast(X),
            "pca_dimension": spectrum.dimension,
            "noise": spectrum.noise,
        },
        dtype=object,
    )


def _compute_log_unit_ball_volume(d: np.ndarray) -> np.ndarray:
    """Return the log volume of the unit ball in `d` dimensions."""
    return d / 2 * np.log(np.pi) - gammaln(d / 2 + 1)


def _check_positive_array(name: str, value: ArrayLike) -> np.ndarray:
    """Return `value`, the argument called `name`, as an array of positive finite floats."""
    values = np.asarray(value, dtype=float)
    if not (np.isfinite(values) & (values > 0)).all():
        raise ValueError(f"{name} must be positive and finite; got {value!r}.")
    return values


def _unwrap_scalar(values: np.ndarray) -> Any:
    """Return a float if `values` has no dimensions, and otherwise the array."""
    return values if values.ndim else float(values)


def plot_curse(
    X: Data, *, d: float | None = None, ax: Sequence[Axes] | np.ndarray | None = None
) -> Any:
    """Draw the four quantities of `highdim` for the data `X`.

    Parameters
    ----------
    X : array-like
        A row for each point.
    d : float, optional
        The intrinsic dimension. By default, the median of ``Debiased(X)``.
    ax : four Axes, optional
        The axes to draw on. By default, those of a new figure.

    Returns
    -------
    array of Axes
        One for each quantity.

    Examples
    --------
    >>> import idbayes as idb
    >>> axes = idb.plot_curse(idb.datasets.cube(300, d=20, random_seed=0).X, d=20)
    """
    import matplotlib.pyplot as plt

    n = read_coordinates(X).row_count
    if d is None:
        d = Debiased(X).estimate().d
    if ax is None:
        _, ax = plt.subplots(2, 2, figsize=(10, 7), layout="constrained")
    covering_ax, shell_ax, contrast_ax, spectrum_ax = np.array(ax).ravel()
    _plot_covering_radius(covering_ax, n, d)
    _plot_shell_volume(shell_ax, d)
    _plot_distance_contrast(contrast_ax, relative_distances(X))
    _plot_spectrum(spectrum_ax, noise_spectrum(X))
    return ax


def _plot_covering_radius(ax: Axes, n: int, d: float) -> None:
    """Plot the covering radius against the number of points, and mark it at `n`."""
    radius = covering_radius(n, d)
    counts = np.geomspace(10, max(1e12, 10 * n), 100)
    ax.semilogx(counts, covering_radius(counts, d), color=MAIN_COLOR, label=f"d = {d:.3g}")
    ax.semilogx(counts, covering_radius(counts, 2), color=MUTED_COLOR, ls=":", label="d = 2")
    ax.plot(n, radius, "o", color=ACCENT_COLOR, label=f"Your {n:,} points")
    ax.set(xlabel="Points", ylabel="Radius needed to cover a unit cube", ylim=(0, None))
    ax.set_title(f"Covering takes a radius of at least {radius:.2g}")
    ax.legend(frameon=False)


def _plot_shell_volume(ax: Axes, d: float) -> None:
    """Plot the fraction of a ball's volume in its outer shell, against the shell's thickness."""
    thicknesses = np.linspace(0, 1, 201)
    for dimension, color, linestyle in ((d, MAIN_COLOR, "-"), (2, MUTED_COLOR, ":")):
        fractions = [crust_share(dimension, thickness=thickness) for thickness in thicknesses]
        ax.plot(thicknesses, fractions, label=f"d = {dimension:.3g}", color=color, ls=linestyle)
    marked_fraction = crust_share(d, thickness=MARKED_SHELL_THICKNESS)
    ax.plot(MARKED_SHELL_THICKNESS, marked_fraction, "o", color=ACCENT_COLOR)
    ax.set(xlabel="Shell thickness, as a fraction of the radius", ylabel="Fraction of the volume")
    ax.set_title(f"The outer tenth of a ball holds {marked_fraction:.0%} of it")
    ax.legend(frameon=False)


def _plot_distance_contrast(ax: Axes, distances: np.ndarray) -> None:
    """Plot histograms of all `distances`, and of the minimum and the maximum of each row."""
    nearest = distances.min(axis=1)
    farthest = distances.max(axis=1)
    bin_edges = np.linspace(0, 1.1 * np.quantile(farthest, 0.9), 70)
    histograms = (
        ("Nearest", nearest, ACCENT_COLOR),
        ("All", distances, MAIN_COLOR),
        ("Farthest", farthest, MUTED_COLOR),
    )
    for label, values, color in histograms:
        counts, _ = np.histogram(values, bin_edges)
        heights = counts / counts.max(initial=1)
        ax.stairs(heights, bin_edges, fill=True, color=color, alpha=0.5, label=label)
    ax.set(xlabel="Distance over the median distance", ylabel="Frequency, scaled", ylim=(0, 1.2))
    median_ratio = np.median(farthest / nearest)
    ax.set_title(f"The farthest point is {median_ratio:,.1f} times as far as the nearest")
    ax.legend(frameon=False, ncols=3, loc="upper center")


def _plot_spectrum(ax: Axes, spectrum: Spectrum) -> None:
    """Plot the variances of the principal components, and the noise edge if there is noise."""
    dimension = spectrum.dimension
    variances = spectrum.variances
    ranks = np.arange(1, len(variances) + 1)
    ax.loglog(ranks[:dimension], variances[:dimension], "o", ms=4, color=MAIN_COLOR, label="Signal")
    if spectrum.noise:
        ax.loglog(ranks[dimension:], variances[dimension:], ".", color=MUTED_COLOR, label="Noise")
        ax.axhline(spectrum.edge, color=ACCENT_COLOR, label="Noise edge")
        ax.set_ylim(bottom=max(variances[-1] / 2, spectrum.edge / 1e3))
    ax.set(xlabel="Principal component", ylabel="Variance")
    ax.set_title(f"The linear dimension is {dimension}")
    ax.legend(frameon=False)
