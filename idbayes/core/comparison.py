"""Model comparison by LOO, after a check that the fits describe the same observations."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import log_softmax

from idbayes.core.schema import SAMPLE_DIMS, get_constant, get_group, get_observations

# The constants that define an observation, each with its description in error messages.
DESIGN_CONSTANTS = {
    "n1": "neighbor orders",
    "n2": "neighbor orders",
    "mu_upper": "trimming",
    "tau": "ratio of radii",
    "radius": "radii",
    "inner_radius": "radii",
    "k_outer": "outer counts",
    "stratum_log_likelihood": "strata",
}
# A user's own model records no neighbor orders, so their absence is not a difference.
OPTIONAL_CONSTANTS = ("n1", "n2")
# The variables that mixtures and studies observe with meaning="manifold".
MANIFOLD_OBSERVATIONS = frozenset({"assigned_stratum", "log_reading"})
# Observations are equal if they agree within this relative tolerance.
OBSERVATION_RTOL = 1e-6


def check_same_observations(fits: Mapping[str, xr.DataTree]) -> None:
    """Raise a ValueError unless `fits` holds two or more fits of the same observations."""
    if not isinstance(fits, Mapping):
        raise ValueError(
            f"fits must be a dict of two or more fits, by name; got {type(fits).__name__}."
        )
    if len(fits) < 2:
        raise ValueError(f"fits must be a dict of two or more fits, by name; got {len(fits)}.")
    reference_name, *other_names = fits
    for name in other_names:
        difference = _describe_difference(fits[reference_name], fits[name])
        if difference is not None:
            raise ValueError(
                f"{reference_name!r} and {name!r} were fitted to different observations, so their "
                f"scores cannot be compared: {difference}."
            )


def rank_by_loo(
    fits: Mapping[str, xr.DataTree], *, is_discrete: bool = False, **compare_kwargs: Any
) -> pd.DataFrame:
    """Return the table of `arviz.compare`, to which `compare_kwargs` are passed.

    All observed variables are scored together, unless `var_name` selects one. `is_discrete`
    says that the log likelihoods take few values, which have no Pareto tail to smooth.
    """
    import arviz as az

    for name, fit in fits.items():
        if "log_likelihood" not in fit.children:
            raise ValueError(
                f"{name!r} has no log likelihood. Sample it with log_likelihood=True or, after "
                "pm.sample, call pm.compute_log_likelihood."
            )
    reference_observations = get_observations(next(iter(fits.values())))
    var_name = compare_kwargs.pop("var_name", None)
    loo_inputs = {}
    for name, fit in fits.items():
        if var_name:
            variable_names = [var_name]
        else:
            variable_names = _align_variable_names(get_observations(fit), reference_observations)
        loo_input = _build_loo_input(fit, variable_names)
        loo_inputs[name] = _compute_unsmoothed_loo(loo_input) if is_discrete else loo_input
    compare_kwargs.setdefault("round_to", "none")
    return az.compare(loo_inputs, **compare_kwargs)


def _compute_unsmoothed_loo(loo_input: xr.DataTree) -> Any:
    """Return ArviZ's LOO result from the raw importance weights, which must be bounded."""
    import arviz as az

    log_likelihood = get_group(loo_input, "log_likelihood")["y"]
    log_weights = log_likelihood.copy(data=log_softmax(-log_likelihood.values, axis=(0, 1)))
    pareto_k = xr.full_like(log_likelihood.isel(chain=0, draw=0), np.nan)
    return az.loo(loo_input, pointwise=True, reff=1.0, log_weights=log_weights, pareto_k=pareto_k)


def _align_variable_names(
    observations: Mapping[str, np.ndarray], reference: Mapping[str, np.ndarray]
) -> list[str]:
    """List the names in `observations`, in the order of `reference` if it has the same names."""
    return list(reference if set(reference) == set(observations) else observations)


def _concatenate_observations(
    observations: Mapping[str, np.ndarray], reference: Mapping[str, np.ndarray]
) -> np.ndarray:
    """Join the observed variables into one vector, in the order that matches `reference`."""
    names = _align_variable_names(observations, reference)
    return np.concatenate([observations[name].ravel() for name in names])


def _describe_difference(first_fit: xr.DataTree, second_fit: xr.DataTree) -> str | None:
    """Return a clause that explains how two fits' observations differ, or None if they do not."""
    first_observations = get_observations(first_fit)
    second_observations = get_observations(second_fit)
    first_values = _concatenate_observations(first_observations, first_observations)
    second_values = _concatenate_observations(second_observations, first_observations)
    has_same_size = first_values.shape == second_values.shape
    has_same_values = has_same_size and np.allclose(
        first_values, second_values, rtol=OBSERVATION_RTOL
    )

    if not has_same_values and set(first_observations) != set(second_observations):
        difference = (
            f"one observes {', '.join(first_observations)} and the other "
            f"{', '.join(second_observations)}"
        )
        names = {*first_observations, *second_observations}
        if "mu" in names and names & MANIFOLD_OBSERVATIONS:
            difference += (
                '. A fit with meaning="manifold" does not model the ratios. Pass meaning="scale" '
                "to that model, or compare it with its own one-dimension form, such as "
                "Hidalgo(X, n_components=1)"
            )
        return difference
    has_same_groups = np.array_equal(
        get_constant(first_fit, "group_size"), get_constant(second_fit, "group_size")
    )
    if not has_same_values and not has_same_groups:
        return (
            "their neighbors were searched among different sets of rows, since each group is "
            'searched separately and at a matched size. Use the same Groups with pooling="complete"'
            " for one dimension, or call its observe method in a model of your own"
        )
    if not has_same_size:
        return f"one has {first_values.size:,} points and the other {second_values.size:,}"

    for name, description in DESIGN_CONSTANTS.items():
        first_constant = get_constant(first_fit, name)
        second_constant = get_constant(second_fit, name)
        if first_constant is not None and second_constant is not None:
            is_different = not _are_equal(first_constant, second_constant)
        else:
            is_in_one_fit = first_constant is not None or second_constant is not None
            is_different = is_in_one_fit and name not in OPTIONAL_CONSTANTS and not has_same_values
        if is_different:
            return f"they differ in their {description}"

    if has_same_values:
        return None
    if np.allclose(np.sort(first_values), np.sort(second_values)):
        return "they hold the same values in another order. Pass the rows in the same order"
    return (
        "the values differ, so the data, the metric, the neighbor orders or the rows among which "
        "neighbors were searched must differ"
    )


def _are_equal(first: Any, second: Any) -> bool:
    """Return whether two constants agree. A scalar is compared with each entry of an array."""
    if np.ndim(first) and np.ndim(second) and np.shape(first) != np.shape(second):
        return False
    return bool(np.allclose(first, second, atol=0))


def _build_loo_input(fit: xr.DataTree, variable_names: list[str]) -> xr.DataTree:
    """Return the posterior, with the log likelihoods of `variable_names` joined as one variable.

    The points lose their labels, because ArviZ aligns on labels, which may repeat or differ.
    Empty balls are dropped: their log likelihood is 0 in every draw, which ArviZ cannot smooth.
    """
    log_likelihood = get_group(fit, "log_likelihood")
    arrays = []
    for name in variable_names:
        variable = log_likelihood[name]
        arrays.append(variable.values.reshape(*variable.shape[:2], -1))
    # Both conditions avoid a copy of the largest array in the fit.
    values = arrays[0] if len(arrays) == 1 else np.concatenate(arrays, axis=-1)
    is_informative = values.any(axis=(0, 1))
    if not is_informative.all():
        values = values[..., is_informative]
    joined = xr.Dataset({"y": ((*SAMPLE_DIMS, "y_point"), values)})
    groups = {"posterior": get_group(fit, "posterior"), "log_likelihood": joined}
    return xr.DataTree.from_dict(groups)
