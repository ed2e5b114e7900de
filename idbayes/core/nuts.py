"""Sample a model by PyMC's NUTS, after a reparameterization. Importing this module loads PyMC."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from pytensor import shared
from pytensor.graph.replace import graph_replace

from idbayes.core.convergence import warn_if_not_converged
from idbayes.core.schema import Variables
from idbayes.typing import Variable
from idbayes.validation.resources import Resources, track_progress

SAMPLE_STAT_NAMES = ["lp", "diverging", "energy", "tree_depth"]


class Reparameterization(NamedTuple):
    """A normal approximation of a variable's posterior, by which NUTS standardizes the variable.

    On PyMC's unconstrained scale, the variable is ``start + shift + axes @ (width * z)``, where z
    is approximately standard normal. `start` is given on the variable's own scale. `shift` and
    `width` may depend on the model's other variables, and `axes=None` is the identity matrix. A
    poor approximation slows the sampler, but does not change the posterior.
    """

    start: Any
    shift: Any = 0.0
    width: Any = 1.0
    axes: Any = None


def sample_by_nuts(
    model: pm.Model,
    reparameterizations: Mapping[str, Reparameterization],
    *,
    chains: int,
    draws: int,
    tune: int,
    rng: np.random.Generator,
    progressbar: bool,
) -> tuple[Variables, Variables]:
    """Return the posterior draws and the sampler's statistics, and warn if it did not converge.

    Parameters
    ----------
    model : pm.Model
        The model to sample.
    reparameterizations : mapping
        One for each free variable, by name. If it is empty, `model` is sampled as it is.
    chains, draws, tune, progressbar
        As in `pm.sample`.
    rng : Generator
        The source of the sampler's seed.
    """
    seed = int(rng.integers(2**31))
    variable_names = [variable.name for variable in (*model.free_RVs, *model.deterministics)]
    if reparameterizations:
        model = _build_standardized_model(model, reparameterizations)
    step_count = chains * (tune + draws)
    resources = Resources(progressbar=progressbar)
    progress = iter(track_progress(resources, range(step_count), step_count, "NUTS"))
    trace = pm.sample(
        draws,
        tune=tune,
        chains=chains,
        cores=1,  # These chains take less time than starting processes would.
        model=model,
        var_names=variable_names,
        nuts_sampler="pymc",  # The default depends on what is installed, and so would the draws.
        random_seed=seed,
        quiet=True,
        callback=lambda **_: next(progress, None),
        compute_convergence_checks=False,
    )
    next(progress, None)  # Exhausting the iterator closes the progress bar.

    posterior = _convert_to_variables(trace["posterior"].to_dataset()[variable_names])
    sample_stats = trace["sample_stats"].to_dataset()[SAMPLE_STAT_NAMES]
    warn_if_not_converged(posterior, divergent_fraction=float(sample_stats["diverging"].mean()))
    return posterior, _convert_to_variables(sample_stats)


def _convert_to_variables(dataset: xr.Dataset) -> Variables:
    """Return each variable's dims, without chain and draw, and its values."""
    return {str(name): (array.dims[2:], array.values) for name, array in dataset.items()}


def _build_standardized_model(
    model: pm.Model, reparameterizations: Mapping[str, Reparameterization]
) -> pm.Model:
    """Return a model with the same posterior, whose free variables are the standardized z.

    Each reparameterization may depend on the variables that precede it. Arrays enter the graph as
    shared variables, so that other data reuses the compiled code.
    """
    # From each value variable of `model` to its expression in terms of z.
    replacements: dict[Variable, Variable] = {}

    def substitute_z(graphs: list[Variable]) -> list[Variable]:
        return graph_replace(graphs, replacements, strict=False)

    with pm.Model(coords=model.coords) as standardized_model:
        log_jacobian = 0
        for name, (start, shift, width, axes) in reparameterizations.items():
            variable = model[name]
            z = pm.Flat(f"{name}_z", shape=[shared(length) for length in np.shape(start)])
            start = shared(np.asarray(start, float))
            transform = model.rvs_to_transforms[variable]
            if transform is not None:
                start = transform.forward(start, *variable.owner.inputs)
            center_and_width = model.replace_rvs_by_values([start + shift, pt.as_tensor(width)])
            center, width = substitute_z(center_and_width)
            offset = width * z
            if axes is not None:
                offset = shared(axes) @ offset
            value_variable = model.rvs_to_values[variable]
            replacements[value_variable] = value_variable.type.filter_variable(center + offset)
            log_jacobian += pt.log(width * pt.ones_like(z)).sum()

        variables = [*model.free_RVs, *model.deterministics]
        logp, *expressions = substitute_z([model.logp(), *model.replace_rvs_by_values(variables)])
        pm.Potential("posterior", logp + log_jacobian)
        for variable, expression in zip(variables, expressions, strict=True):
            dims = model.named_vars_to_dims.get(variable.name)
            pm.Deterministic(variable.name, expression, dims=dims)
    return standardized_model
