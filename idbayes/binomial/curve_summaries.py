"""Posterior summaries of a `ScaleCurve` fit: the dimension at any radius, and the plateau."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from idbayes.binomial.shapes import compute_parametric_curve
from idbayes.binomial.shells import ShellCounts
from idbayes.core.plateau import ProfileCurve
from idbayes.core.schema import get_constant, get_group
from idbayes.validation.parameters import get_interval_levels


class FlatRange(NamedTuple):
    """A plateau from radius `start` to `stop`, with its median `d` and the interval of that."""

    start: float
    stop: float
    d: float
    lower: float
    upper: float


def dimension_at(
    fit: xr.DataTree, radius: ArrayLike | None = None, *, ci_prob: float = 0.95
) -> pd.DataFrame:
    """Return the posterior median `d`, with `lower` and `upper`, at each `radius`.

    By default the radii are the midpoints of the shells. A "smooth" curve, or one of your own, is
    known only within the range of the shells, and is NaN outside it.

    Parameters
    ----------
    fit : DataTree
        A fit of `ScaleCurve`, or of a model with `CurveCounts`.
    radius : array-like, optional
        The radii, in the units of the data.
    ci_prob : float
        The probability of the interval.

    Returns
    -------
    DataFrame
        A row for each radius, with `d`, `lower` and `upper`.

    Examples
    --------
    >>> import idbayes as idb
    >>> X = idb.datasets.noisy_spiral(2000, noise=0.02, random_seed=0).X
    >>> fit = idb.ScaleCurve(X).sample(random_seed=0)
    >>> idb.dimension_at(fit, [0.01, 0.3])["d"].round().tolist()
    [3.0, 1.0]
    """
    shells = get_shell_counts(fit)
    radii = np.ravel(shells.radius if radius is None else radius).astype(float)
    if not (np.isfinite(radii) & (radii > 0)).all():
        raise ValueError(f"radius must be positive and finite; got {radius!r}.")
    log_d = _get_profile_curve(fit).log_d
    scalar_parameters = {
        str(name): draws.values.reshape(-1, 1)
        for name, draws in get_group(fit, "posterior").items()
        if draws.ndim == 2
    }
    if _is_parametric(scalar_parameters, shells, log_d):
        d = compute_parametric_curve(scalar_parameters, radii, shells.edges[-1])
    else:
        d = _interpolate_curve(radii, shells, log_d)
    median, lower, upper = np.quantile(d, [0.5, *get_interval_levels(ci_prob)], axis=0)
    return pd.DataFrame({"radius": radii, "d": median, "lower": lower, "upper": upper})


def flat_range(fit: xr.DataTree, *, ci_prob: float = 0.95) -> FlatRange | None:
    """Return the radii of a curve's plateau and the dimension on it, or None if it has none.

    On a plateau, d probably stays within 10% while the radius grows by 40% and the number of
    neighbors fourfold. Of two plateaus the lower is returned, since noise can also produce one.
    With ``shape="smooth"``, no functional form is assumed.

    Parameters
    ----------
    fit : DataTree
        A fit of `ScaleCurve`, or of a model with `CurveCounts`.
    ci_prob : float
        The probability of the interval.

    Returns
    -------
    FlatRange or None
        The radii `start` and `stop`, and `d`, `lower` and `upper` between them.

    Examples
    --------
    >>> import idbayes as idb
    >>> X = idb.datasets.noisy_spiral(3000, noise=0.005, random_seed=0).X
    >>> round(idb.flat_range(idb.ScaleCurve(X, shape="smooth").sample(random_seed=0)).d)
    1
    """
    curve = _get_profile_curve(fit)
    levels = [0.5, *get_interval_levels(ci_prob)]
    plateau = curve.find_plateau()
    if plateau is None:
        return None
    plateau_d = np.exp(curve.log_d[:, plateau.first : plateau.last + 1].mean(axis=1))
    median, lower, upper = np.quantile(plateau_d, levels).tolist()
    return FlatRange(
        start=float(curve.radius[plateau.first]),
        stop=float(curve.radius[plateau.last]),
        d=median,
        lower=lower,
        upper=upper,
    )


def is_curve(fit: xr.DataTree) -> bool:
    """Return whether `fit` is of `ScaleCurve`, or of a model that uses `CurveCounts`."""
    return "curve" in get_group(fit, "posterior")


def get_shell_counts(fit: xr.DataTree) -> ShellCounts:
    """Restore the counts that a curve was fitted to."""
    if not is_curve(fit):
        raise ValueError(
            'fit has no "curve" variable. Pass a fit of ScaleCurve, or of a model that uses '
            "CurveCounts."
        )
    edges = np.append(get_constant(fit, "inner_radius")[0], get_constant(fit, "radius"))
    observed_variables = get_group(fit, "observed_data").values()
    (k_inner,) = (variable for variable in observed_variables if "shell" in variable.dims)
    return ShellCounts(edges=edges, k_inner=k_inner.values, k_outer=get_constant(fit, "k_outer"))


def _get_profile_curve(fit: xr.DataTree) -> ProfileCurve:
    """Return the draws of the curve in `fit`, with the chains concatenated."""
    shells = get_shell_counts(fit)
    draws = get_group(fit, "posterior")["curve"].values
    log_d = np.log(draws).reshape(-1, draws.shape[-1])
    return ProfileCurve(radius=shells.radius, neighbor_count=shells.neighbor_count, log_d=log_d)


def _is_parametric(
    parameters: Mapping[str, np.ndarray], shells: ShellCounts, log_d: np.ndarray
) -> bool:
    """Return whether the parametric curve of `parameters` reproduces the draws `log_d`.

    A trace from `pm.sample` does not record its shape, and a user's model may reuse the names.
    """
    try:
        parametric_d = compute_parametric_curve(parameters, shells.radius, shells.edges[-1])
    except KeyError:
        return False
    return np.allclose(parametric_d, np.exp(log_d))


def _interpolate_curve(radii: np.ndarray, shells: ShellCounts, log_d: np.ndarray) -> np.ndarray:
    """Return draws of d at `radii`: linear in log d against log radius, and NaN out of range."""
    weights = [
        np.interp(np.log(radii), np.log(shells.radius), basis_vector)
        for basis_vector in np.eye(log_d.shape[1])
    ]
    is_out_of_range = (radii < shells.edges[0]) | (radii > shells.edges[-1])
    return np.where(is_out_of_range, np.nan, np.exp(log_d @ weights))
