"""Raise a likelihood in a PyMC model to the power `w`. Importing this module loads PyMC."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.replace import graph_replace

from idbayes.core.likelihood import Likelihood
from idbayes.core.schema import add_constant, get_variable_values
from idbayes.typing import Tensor, Variable


def weight_likelihood(observed: Variable, w: Tensor) -> Variable:
    """Raise an observed variable's likelihood to the power `w`, in the current model.

    The weight is a `pm.Potential`, so it changes the posterior but not the pointwise log
    likelihood or the predictive draws. PyMC's warning that predictive sampling ignores potentials
    is therefore harmless here.

    Parameters
    ----------
    observed : TensorVariable
        An observed variable of the current model.
    w : float, array or TensorVariable
        One weight, or one for each observation, as from `calibration_weight`. Numbers are
        registered as a `pm.Data` that is named after the variable, such as "mu_w".

    Returns
    -------
    TensorVariable
        The potential that was added to the model.

    References
    ----------
    This is the magnitude adjustment of :cite:t:`ribatet2012`.

    Examples
    --------
    >>> import idbayes as idb, pymc as pm
    >>> with pm.Model():
    ...     mu = idb.GeneralizedRatio("mu", pm.Gamma("d", 2, 0.1), observed=[1.2, 1.5])
    ...     idb.weight_likelihood(mu, 0.6)
    mu_weight
    """
    model = pm.modelcontext(None)
    if observed not in model.observed_RVs:
        raise ValueError(
            f"observed must be a variable of the current model with observed= data; got {observed}."
        )
    name = model.name_of(observed.name)
    weights: Any = w
    if not isinstance(w, pt.Variable):
        weights = np.asarray(w, dtype=float)
        is_valid = np.isfinite(weights) & (weights > 0)
        if not is_valid.all():
            raise ValueError(f"w must be positive and finite; got {weights[~is_valid][0]}.")
        weights = pm.Data(f"{name}_w", weights)
    # The model already contains the log likelihood once, so the potential adds w - 1 times it.
    log_likelihood = _build_log_likelihood(observed, model)
    return pm.Potential(f"{name}_weight", ((weights - 1) * log_likelihood).sum())


def observe_weighted(likelihood: Likelihood, d: Tensor) -> None:
    """Add `likelihood` at dimension `d` to a model from `start_model`, with that model's "w".

    `start_model` registers "w" as a constant only if it is 1, which needs no potential.
    """
    observed = likelihood.observe(d, likelihood.name, "point")
    w = pm.modelcontext(None)["w"]
    if not isinstance(w, pt.TensorConstant):
        weight_likelihood(observed, w)


def observe_in_user_model(likelihood: Likelihood, d: Tensor, w: Tensor, name: str) -> Variable:
    """Add `likelihood` at dimension `d`, with power `w`, to the user's current model.

    The name of every variable that is added begins with `name`. Returns the observed variable.
    """
    observed = likelihood.observe(d, name, None)
    weight_likelihood(observed, w)
    for constant_name, constant in likelihood.constants.items():
        add_constant(f"{name}_{constant_name}", get_variable_values(constant))
    return observed


def _build_log_likelihood(observed: Variable, model: pm.Model) -> Variable:
    """Return the pointwise log likelihood as a graph of the variable `observed`.

    It depends on the variable and not on its current data, so it follows `pm.observe`.
    """
    # For a derived distribution such as Censored, pm.logp copies the graph, and the copies of the
    # model's variables would be resampled at every evaluation. Placeholders prevent the copying.
    placeholders = {variable: variable.type() for variable in model.basic_RVs}
    parent_placeholders = {
        variable: placeholder
        for variable, placeholder in placeholders.items()
        if variable is not observed
    }
    detached = graph_replace(observed, parent_placeholders, strict=False)
    log_likelihood = pm.logp(detached, placeholders[observed])
    originals = {placeholder: variable for variable, placeholder in placeholders.items()}
    return graph_replace(log_likelihood, originals, strict=False)
