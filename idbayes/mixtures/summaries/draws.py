"""Read a mixture's draws and prior from a fit of either sampler, and compute its log likelihood."""

import math
from hashlib import blake2b
from typing import NamedTuple

import numpy as np
import xarray as xr

from idbayes.core.convergence import MAX_R_HAT, compute_r_hat
from idbayes.core.schema import Variables, get_constant, get_group, get_row_mapping
from idbayes.diagnostics import Diagnostic
from idbayes.exceptions import warn
from idbayes.mixtures.neighborhood_prior import NeighborhoodPrior
from idbayes.mixtures.summaries.manifold_observations import (
    find_manifold_observation,
    restore_label_log_likelihood,
)
from idbayes.ratios.density import compute_log_density

# For each field of `NeighborhoodPrior`, its name and its dimensions in a fit's `constant_data`.
STORED_NEIGHBORHOOD_FIELDS = {
    "neighbors": ("neighbors", ("point", "neighbor")),
    "coupling_weights": ("votes", ("point", "neighbor")),
    "size_log_prior": ("by_size", ("size",)),
    "growth": ("growth", ("point",)),
    "growth_order": ("growth_order", ()),
    "growth_weight": ("growth_weight", ()),
}
# A regression gives each point its own d, so its draws are thinned to about this many values.
MAX_REGRESSION_VALUES = 2**25

# The convergence check compares the chains on at most this many points.
MAX_CHECKED_POINTS = 500
MIN_CHECKED_DRAWS = 4  # Split R-hat needs two draws in each half of a chain.
# Chains whose means of a point's log d differ by less than this change no conclusion.
MAX_CHAIN_LOG_D_DIFFERENCE = 0.05
MAX_UNCONVERGED_POINT_FRACTION = 0.02

# The digests of the draws whose chains have been compared, so that each fit warns only once.
_checked_digests: set[bytes] = set()


class LabelledDraws(NamedTuple):
    """Draws of each point's label and of each label's dimension.

    `z` has the shape (chain, draw, point), and `d` has the shape (chain, draw, component).
    """

    z: np.ndarray
    d: np.ndarray

    def get_point_dimensions(self, points: np.ndarray | slice) -> np.ndarray:
        """Return the dimension of each of `points`, with the shape (chain, draw, point)."""
        return np.take_along_axis(self.d, self.z[..., points], axis=-1)

    def thin_draws(self, max_draws: int) -> LabelledDraws:
        """Return evenly spaced draws of each chain, about `max_draws` in total at most."""
        chain_count, draw_count, _ = self.z.shape
        step = math.ceil(chain_count * draw_count / max_draws)
        return LabelledDraws(z=self.z[:, ::step], d=self.d[:, ::step])


def build_label_prior_constants(
    neighborhood: NeighborhoodPrior, is_dirichlet_process: bool
) -> Variables:
    """Return the constants in which a fit records the prior of its labels."""
    constants = {}
    for field_name, (stored_name, dims) in STORED_NEIGHBORHOOD_FIELDS.items():
        value = getattr(neighborhood, field_name)
        constants[stored_name] = (dims, value) if dims else value
    constants["is_process"] = int(is_dirichlet_process)
    return constants


def get_neighborhood_prior(fit: xr.DataTree) -> NeighborhoodPrior | None:
    """Return the neighborhood prior that `fit` records, or None if it has none."""
    fields = {
        field_name: get_constant(fit, stored_name)
        for field_name, (stored_name, _) in STORED_NEIGHBORHOOD_FIELDS.items()
    }
    if any(value is None for value in fields.values()):
        return None
    return NeighborhoodPrior(**fields)


def is_mixture(fit: xr.DataTree) -> bool:
    """Return whether `fit` has a "d" for each component, and labels "z" or weights "p"."""
    posterior = get_group(fit, "posterior")
    return "d" in posterior and posterior["d"].ndim == 3 and ("z" in posterior or "p" in posterior)


def get_log_ratios(fit: xr.DataTree) -> np.ndarray:
    """Return the log of each point's observed distance ratio."""
    observed = get_group(fit, "observed_data")
    if "mu" not in observed:
        raise ValueError(
            'A mixture must observe its ratios under the name "mu", or call LocalDimension.observe '
            "with its default name, but the observed variables of fit are "
            f"{list(observed.data_vars)}."
        )
    return np.log(observed["mu"].values)


def get_labelled_draws(fit: xr.DataTree, *, check: bool = True) -> LabelledDraws:
    """Return the draws of any fit as labels and the dimension of each label.

    In a fit of groups the labels are the groups, and in a regression they are the distinct rows of
    covariates. A fit with one dimension has one label.

    Parameters
    ----------
    fit : DataTree
    check : bool
        Whether to warn, once for each fit, if the chains of a mixture disagree.
    """
    posterior = get_group(fit, "posterior")
    group_ids = get_constant(fit, "group_of_point")
    if group_ids is not None and posterior["d"].ndim == 3:
        return _broadcast_fixed_labels(group_ids, posterior["d"].values)
    covariates = get_constant(fit, "covariates")
    if covariates is not None:
        return _compute_regression_draws(posterior, covariates)
    if not is_mixture(fit):
        if "d" not in posterior or posterior["d"].ndim != 2:
            raise ValueError(
                'fit must have a posterior with one dimension "d", or with a "d" for each '
                'component and the labels "z". Keep the chain and draw dimensions, and do not '
                'drop "z".'
            )
        labels = np.zeros(get_row_mapping(fit).n_points, np.int8)
        return _broadcast_fixed_labels(labels, posterior["d"].values[..., None])

    d = posterior["d"].values
    z = posterior["z"].values if "z" in posterior else _sample_labels(fit, posterior["p"].values, d)
    draws = LabelledDraws(z=z, d=d)
    if check and _compute_digest(draws) not in _checked_digests:
        warn_if_chains_disagree(draws)
    return draws


def _broadcast_fixed_labels(labels: np.ndarray, d: np.ndarray) -> LabelledDraws:
    """Return draws of `d` in which the points always have the same `labels`."""
    return LabelledDraws(z=np.broadcast_to(labels, (*d.shape[:2], len(labels))), d=d)


def _compute_regression_draws(posterior: xr.Dataset, covariates: np.ndarray) -> LabelledDraws:
    """Return draws of the dimension at each distinct row of `covariates`."""
    centered = covariates - covariates.mean(axis=0)
    distinct_rows, labels = np.unique(centered, axis=0, return_inverse=True)
    step = math.ceil(posterior["d"].size * len(distinct_rows) / MAX_REGRESSION_VALUES)
    thinned = posterior.isel(draw=slice(None, None, step))
    d = thinned["d"].values[..., None] * np.exp(thinned["slope"].values @ distinct_rows.T)
    return _broadcast_fixed_labels(labels, d)


def _sample_labels(fit: xr.DataTree, p: np.ndarray, d: np.ndarray) -> np.ndarray:
    """Sample the labels that a model has marginalized, given draws of the weights `p` and `d`."""
    log_mu = get_log_ratios(fit)
    likelihood_power = get_constant(fit, "w", 1.0)
    z = np.empty((*d.shape[:2], len(log_mu)), np.int8)
    rng = np.random.default_rng(0)
    with np.errstate(divide="ignore"):
        offsets = np.log(p) + likelihood_power * np.log(d)
    for index in np.ndindex(d.shape[:2]):
        scores = offsets[index][:, None] - likelihood_power * d[index][:, None] * log_mu
        cumulative = np.exp(scores - scores.max(axis=0)).cumsum(axis=0)
        z[index] = (cumulative < rng.random(len(log_mu)) * cumulative[-1]).sum(axis=0)
    return z


def warn_if_chains_disagree(draws: LabelledDraws) -> None:
    """Compare the chains on the points' dimensions, which label switching does not affect."""
    _checked_digests.add(_compute_digest(draws))
    chain_count, draw_count, n_points = draws.z.shape
    if chain_count < 2 or draw_count < MIN_CHECKED_DRAWS:
        return
    points = np.linspace(0, n_points - 1, min(n_points, MAX_CHECKED_POINTS), dtype=int)
    log_d = np.log(draws.get_point_dimensions(points))
    has_high_r_hat = compute_r_hat(log_d, "identity") > MAX_R_HAT
    has_large_difference = np.ptp(log_d.mean(axis=1), axis=0) > MAX_CHAIN_LOG_D_DIFFERENCE
    unconverged_fraction = float((has_high_r_hat & has_large_difference).mean())
    if unconverged_fraction > MAX_UNCONVERGED_POINT_FRACTION:
        message = (
            f"The chains disagree about the dimension of {unconverged_fraction:.0%} of the points "
            f"(R-hat above {MAX_R_HAT}), so the data allows more than one segmentation. The "
            "summaries pool all the chains, and their probabilities are approximate. The mixture "
            "may converge with larger values of tune and draws."
        )
        values = {"unconverged_fraction": unconverged_fraction}
        warn(Diagnostic(kind="mixture_not_converged", message=message, values=values))


def _compute_digest(draws: LabelledDraws) -> bytes:
    """Return a hash that identifies `draws`, from all of d and each chain's last labels."""
    return blake2b(draws.d.tobytes() + draws.z[:, -1].tobytes(), digest_size=16).digest()


def compute_conditional_log_likelihood(fit: xr.DataTree) -> tuple[str, np.ndarray]:
    """Return the name of a mixture's observed variable, and its log likelihood given the labels."""
    draws = get_labelled_draws(fit, check=False)
    name = find_manifold_observation(fit)
    if name is None:
        return "mu", compute_log_density(
            get_log_ratios(fit), draws.get_point_dimensions(slice(None)), 1, 2
        )
    compute_label_log_likelihood = restore_label_log_likelihood(fit, name)
    points = np.arange(draws.z.shape[-1])
    log_likelihood = np.empty(draws.z.shape)
    for index in np.ndindex(draws.z.shape[:2]):
        log_likelihood[index] = compute_label_log_likelihood(index)[points, draws.z[index]]
    return name, log_likelihood


def with_log_likelihood(fit: xr.DataTree) -> xr.DataTree:
    """Return a mixture's fit with a log likelihood in which each point's label is marginalized.

    `pm.compute_log_likelihood` conditions on each point's label, which was inferred from that
    point's own data, and so overstates a mixture's predictive accuracy. Use this function instead
    after `pm.sample`. ``.sample(log_likelihood=True)`` calls it automatically.

    Parameters
    ----------
    fit : DataTree
        From ``.sample()``, from `pm.sample` on ``.to_pymc()``, or from a file.

    Returns
    -------
    DataTree
        A copy of the fit, for `compare` or `az.loo`. With ``meaning="manifold"`` the terms take few
        values, so the Pareto k of `az.loo` does not apply. `compare` allows for that.

    Examples
    --------
    >>> import idbayes as idb
    >>> data = idb.datasets.five_gaussians(500, separation=3, random_seed=0)
    >>> fit = idb.Hidalgo(data.X[:200], meaning="scale").sample(100, progressbar=False)
    >>> idb.with_log_likelihood(fit).log_likelihood["mu"].shape
    (4, 100, 200)
    """
    # The sampler's modules load numba, which the other summaries do not need.
    from idbayes.mixtures.sampler import gibbs
    from idbayes.mixtures.sampler.state import build_label_target

    neighborhood = get_neighborhood_prior(fit)
    posterior = get_group(fit, "posterior")
    if neighborhood is None or "z" not in posterior:
        raise ValueError(
            'with_log_likelihood needs labels "z" from Hidalgo, HidalgoDP or HidalgoLabels. '
            "For a model without labels, use pm.compute_log_likelihood."
        )
    alpha = posterior["alpha"].values if "alpha" in posterior else get_constant(fit, "alpha")
    alpha = get_constant(fit, "label_alpha", alpha)  # For manifolds, "alpha" ties the dimensions.
    if alpha is None:
        raise ValueError('with_log_likelihood needs the concentration to be named "alpha".')
    z, d = get_labelled_draws(fit, check=False)
    chain_count, draw_count, n_components = d.shape
    prior = build_label_target(neighborhood, n_components, bool(get_constant(fit, "is_process")))
    weights = np.ones((chain_count, draw_count, 1, 1))
    if get_constant(fit, "has_weights"):
        if "p" not in posterior:
            raise ValueError('with_log_likelihood needs the weights as a variable named "p".')
        weights = posterior["p"].values.reshape(chain_count, draw_count, -1, n_components)
    alpha = np.broadcast_to(alpha, (chain_count, draw_count))
    name = find_manifold_observation(fit)
    if name is None:
        name = "mu"
        log_likelihood = gibbs.compute_marginal_log_likelihood(
            prior, get_log_ratios(fit), z=z, d=d, alpha=alpha, weights=weights
        )
    else:
        log_likelihood = gibbs.marginalize_label_log_likelihood(
            prior, restore_label_log_likelihood(fit, name), z=z, alpha=alpha, weights=weights
        )

    observed = get_group(fit, "observed_data")[name]
    result = fit.copy()
    result["log_likelihood"] = xr.Dataset(
        {name: (("chain", "draw", *observed.dims), log_likelihood)},
        coords={"chain": posterior["chain"], "draw": posterior["draw"], **observed.coords},
    )
    return result
