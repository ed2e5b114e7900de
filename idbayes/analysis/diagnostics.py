"""Model checking for a fit of any family: prior sensitivity, predictive checks and LOO."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from idbayes.binomial.curve_summaries import get_shell_counts, is_curve
from idbayes.binomial.plot import plot_count_fit
from idbayes.core.comparison import check_same_observations, rank_by_loo
from idbayes.core.schema import SAMPLE_DIMS, get_constant, get_group
from idbayes.discrete.volumes import restore_volume_ratio
from idbayes.mixtures.plots import plot_strata_fit
from idbayes.mixtures.strata_likelihood import StrataLikelihood
from idbayes.mixtures.summaries.draws import (
    compute_conditional_log_likelihood,
    get_neighborhood_prior,
    is_mixture,
    with_log_likelihood,
)
from idbayes.mixtures.summaries.points import compute_point_medians
from idbayes.ratios.plot import plot_ratio_fit
from idbayes.studies.plots import plot_manifold_fit
from idbayes.typing import Axes


def for_psense(fit: xr.DataTree) -> xr.DataTree:
    """Return a fit for ArviZ's power-scaling checks, such as `az.psense_summary`.

    They require the terms that define the posterior. A fit's own log likelihood omits the
    likelihood power w, as LOO requires, and would overstate the data's influence by 1 / w. Do not
    pass the result to LOO.

    Parameters
    ----------
    fit : DataTree
        From ``.sample(log_likelihood=True)`` or, after `pm.sample`, with
        `pm.compute_log_likelihood` and `pm.stats.compute_log_prior` applied.

    Returns
    -------
    DataTree
        A copy of the fit, whose log likelihood is multiplied by the likelihood power. A mixture's
        dimension "component" is renamed "mixture_component", as ArviZ reserves that name.

    References
    ----------
    The checks are those of :cite:t:`kallioinen2024`.

    Examples
    --------
    >>> import arviz as az, idbayes as idb
    >>> X = idb.datasets.sphere(200, random_seed=0).X
    >>> fit = idb.TwoNN(X).sample(random_seed=0, log_likelihood=True)
    >>> bool(az.psense(idb.for_psense(fit), group="prior")["d"] < 0.05)
    True
    """
    posterior = get_group(fit, "posterior")
    if not {"log_likelihood", "log_prior"} <= set(fit.children):
        raise ValueError(
            "for_psense needs the log likelihood and the log prior. Sample with "
            "log_likelihood=True or, after pm.sample, call pm.compute_log_likelihood and "
            "pm.stats.compute_log_prior."
        )
    log_likelihood = get_group(fit, "log_likelihood")
    if is_mixture(fit) and "z" in posterior:
        # The stored terms marginalize the labels z, for LOO. The posterior conditions on them.
        name, values = compute_conditional_log_likelihood(fit)
        log_likelihood[name] = log_likelihood[name].copy(data=values)

    tempered_fit = fit.copy()
    if is_curve(fit):
        # Each shell has its own power, and a point's term is a sum over the shells.
        total = get_shell_counts(fit).compute_total(
            posterior["curve"].values, get_constant(fit, "w")
        )
        tempered_fit["log_likelihood"] = xr.Dataset({"k_inner": (SAMPLE_DIMS, total)})
    else:
        default_power = get_constant(fit, "w", 1.0)
        tempered_fit["log_likelihood"] = log_likelihood.map(
            lambda term: term * get_constant(fit, f"{term.name}_w", default_power)
        )
    return tempered_fit.map_over_datasets(_rename_component_dim)


def _rename_component_dim(group: xr.Dataset) -> xr.Dataset:
    """Rename a mixture's dimension "component", a name that `az.psense_summary` reserves."""
    return group.rename(component="mixture_component") if "component" in group.dims else group


def plot_fit(fit: xr.DataTree, *, ci_prob: float = 0.95, ax: Sequence[Axes] | None = None) -> Any:
    """Draw the observations against what the posterior predicts.

    If the model holds, the observed curve stays inside the band. For a mixture of manifolds, it
    draws each stratum's separately estimated dimension and size against their posteriors.

    Parameters
    ----------
    fit : DataTree
        From ``.sample()``, from `pm.sample` on ``.to_pymc()``, or from a file.
    ci_prob : float
        The probability of the band.
    ax : pair of Axes, optional
        Where to draw. By default, in a new figure.

    Returns
    -------
    pair of Axes
        The observations against the prediction, and the difference between them.

    Examples
    --------
    >>> import idbayes as idb
    >>> X = idb.datasets.sphere(300, random_seed=0).X
    >>> density_ax, difference_ax = idb.plot_fit(idb.TwoNN(X).sample(random_seed=0))
    >>> difference_ax.get_title()
    'Follows the model'
    """
    observed = get_group(fit, "observed_data")
    if is_curve(fit):
        raise ValueError("plot_fit does not accept a fit of ScaleCurve. Use plot_scale_profile.")
    if "mu" in observed:
        dimensions, fractions = _compute_dimension_distribution(fit)
        return plot_ratio_fit(fit, dimensions, fractions, ci_prob=ci_prob, ax=ax)
    if "k_inner" in observed:
        volume_ratio = restore_volume_ratio(partial(get_constant, fit))
        return plot_count_fit(fit, volume_ratio, ci_prob=ci_prob, ax=ax)
    if "log_reading" in observed and observed["log_reading"].ndim > 0:
        return plot_manifold_fit(fit, ci_prob, ax)
    if StrataLikelihood.name in observed:
        return plot_strata_fit(fit, ci_prob=ci_prob, ax=ax)
    raise ValueError(
        "plot_fit needs a fit of a study or a mixture, or one that observes mu or k_inner."
    )


def _compute_dimension_distribution(fit: xr.DataTree) -> tuple[np.ndarray, np.ndarray]:
    """Return the points' distinct posterior medians of d, and the fraction of points at each."""
    varies_by_point = (
        is_mixture(fit)
        or get_constant(fit, "group_of_point") is not None
        or get_constant(fit, "covariates") is not None
    )
    if varies_by_point:
        log_medians = np.log(compute_point_medians(fit)).round(2)  # Bins that are 1% wide.
        log_dimensions, point_counts = np.unique(log_medians, return_counts=True)
        return np.exp(log_dimensions), point_counts / point_counts.sum()
    d = get_group(fit, "posterior")["d"]
    if d.ndim > len(SAMPLE_DIMS):
        raise ValueError("plot_fit cannot tell which points each of this fit's d belongs to.")
    return np.array([float(d.median())]), np.ones(1)


def compare(fits: Mapping[str, xr.DataTree], **kwargs: Any) -> pd.DataFrame:
    """Rank fits by leave-one-out cross-validation, after checking that their observations match.

    `az.compare` checks only the number of observations, so it will rank fits that cannot be
    compared. Mixtures with the same `meaning` can, so ``Hidalgo(X, n_components=1)`` ranks one
    manifold against several. So can TwoNN and a mixture with ``meaning="scale"``, `Groups` with
    each `pooling`, or a study and a model of your own that calls its `observe`. GRIDE at two
    orders, or TwoNN and BIDE, cannot.

    Parameters
    ----------
    fits : dict of DataTree
        Fits by name, each sampled with ``log_likelihood=True``.
    **kwargs
        Passed to `az.compare`. Values are not rounded unless you pass `round_to`.

    Returns
    -------
    DataFrame
        ArviZ's table, with the best fit first.

    References
    ----------
    Leave-one-out cross-validation is computed as by :cite:t:`vehtari2017`.

    Examples
    --------
    >>> import idbayes as idb, pymc as pm
    >>> X = idb.datasets.sphere(300, random_seed=0).X
    >>> priors = {"default": None, "too high": pm.Uniform.dist(4, 6)}
    >>> models = {name: idb.TwoNN(X, prior=prior) for name, prior in priors.items()}
    >>> fits = {name: model.sample(200, log_likelihood=True) for name, model in models.items()}
    >>> idb.compare(fits).index[0]
    'default'
    """
    check_same_observations(fits)
    marginalized_fits = {name: _marginalize_labels(fit) for name, fit in fits.items()}
    is_discrete = all(
        StrataLikelihood.name in get_group(fit, "observed_data") for fit in fits.values()
    )
    return rank_by_loo(marginalized_fits, is_discrete=is_discrete, **kwargs)


def _marginalize_labels(fit: xr.DataTree) -> xr.DataTree:
    """Return `fit` with a log likelihood that marginalizes any mixture labels z.

    A mixture from `pm.sample` may carry PyMC's log likelihood, which conditions on each point's
    own label and so overstates the predictive accuracy.
    """
    has_labels = "z" in get_group(fit, "posterior").data_vars
    if has_labels and get_neighborhood_prior(fit) is not None:
        return with_log_likelihood(fit)
    return fit
