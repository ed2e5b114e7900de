"""The counts in nested shells as an observed PyMC variable, under any curve of d."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from idbayes.binomial import density
from idbayes.binomial.shells import MAX_CURVE_ORDER_FRACTION, ShellCounts
from idbayes.core.profile import search_to_order
from idbayes.core.schema import add_constant
from idbayes.typing import Data, Variable


def CurveCounts(
    name: str, d: Callable[[np.ndarray], Any], X: Data, *, max_order: int | None = None
) -> Variable:
    """Observe the counts of `ScaleCurve` under your own curve, in the current PyMC model.

    The calibration weights are applied. If `name` is "k_inner", the fit can be compared with those
    of `ScaleCurve`. `dimension_at`, `flat_range` and `plot_scale_profile` accept the trace.

    Parameters
    ----------
    name : str
        The variable's name in the model.
    d : callable
        Maps an array of radii to the dimension at each.
    X : array-like or Neighbors
        A row for each point.
    max_order : int, optional
        As in `ScaleCurve`.

    Returns
    -------
    TensorVariable
        The observed counts.

    Examples
    --------
    >>> import idbayes as idb, pymc as pm
    >>> X = idb.datasets.swiss_roll(500, random_seed=0).X
    >>> with pm.Model():
    ...     level = pm.LogNormal("level", 1, 1)
    ...     power = pm.Normal("power", 0, 0.5)
    ...     counts = idb.CurveCounts("k_inner", lambda radius: level * radius**power, X)
    """
    neighbors, max_order = search_to_order(
        X, max_order=max_order, max_point_fraction=MAX_CURVE_ORDER_FRACTION
    )
    shells = ShellCounts.from_neighbors(neighbors, max_order)
    model = pm.modelcontext(None)
    model.add_coords({"point": np.arange(neighbors.n_points), "shell": shells.radius})
    for constant_name, (dims, values) in shells.constants.items():
        add_constant(constant_name, values, dims)
    w = pm.Data("w", shells.compute_weights(neighbors.n_pool), dims="shell")
    curve = d(shells.radius) * pt.ones(len(shells.radius))  # Broadcasts a constant dimension.
    return observe_shells(name, curve, shells, w=w)


def observe_shells(name: str, curve: Variable, shells: ShellCounts, *, w: Variable) -> Variable:
    """Add the counts in `shells` to the current PyMC model, as the observed variable `name`.

    `curve` and `w` hold the dimension and the weight of each shell. A point's counts in all its
    shells are one observation, so that LOO leaves out whole points.
    """
    k_outer = pt.as_tensor(shells.k_outer)
    log_p = pm.Deterministic("curve", curve, dims="shell") * shells.log_tau
    observed = pm.CustomDist(
        name,
        k_outer,
        log_p,
        logp=_compute_shell_logp,
        dist=_build_shell_distribution,
        signature="(s),(s)->(s)",
        observed=shells.k_inner,
        dims=("point", "shell"),
    )
    if not isinstance(w, pt.TensorConstant):  # Weights that are all 1 are registered as a constant.
        inner_totals = (w - 1) * observed.sum(axis=0)
        outer_totals = (w - 1) * k_outer.sum(axis=0)
        weight_term = density.sum_log_kernel(inner_totals, outer_totals, log_p, pt)
        pm.Potential(f"{name}_weight", weight_term)
    return observed


def _compute_shell_logp(k_inner: Variable, k_outer: Variable, log_p: Variable) -> Variable:
    """Return each point's binomial log probability, summed over the shells."""
    log_kernel = density.sum_log_kernel(k_inner, k_outer, log_p.flatten(), pt)
    return log_kernel + density.compute_log_coefficient(k_inner, k_outer, pt.gammaln).sum(axis=-1)


def _build_shell_distribution(k_outer: Variable, log_p: Variable, size: Any) -> Variable:
    """Return the distribution of the predictive draws, whose shape is that of `k_outer`."""
    return pm.Binomial.dist(k_outer, pt.exp(log_p))
