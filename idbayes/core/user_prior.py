"""Validate, evaluate and describe a user's ``pm.X.dist(...)``. Importing this loads PyMC."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.distributions.distribution import support_point
from pymc.distributions.truncated import TruncatedRV
from pymc.pytensorf import rvs_in_graph

from idbayes.typing import Distribution, Variable

EXAMPLE_PRIOR = "pm.Gamma.dist(2, 0.1)"
# For a few evaluations, interpreting a graph is much faster than compiling it.
INTERPRETED_MODE = pytensor.compile.Mode(linker="py", optimizer=None)


def check_distribution(dist: Any) -> None:
    """Raise an error unless `dist` is an unregistered scalar distribution with fixed parameters."""
    if not isinstance(dist, pt.TensorVariable) or dist.owner is None or dist.name is not None:
        raise TypeError(
            f"prior must come from a PyMC distribution's .dist(), such as {EXAMPLE_PRIOR}; got "
            f"{dist!r}."
        )
    if dist.ndim != 0:
        raise ValueError(
            f"prior must be for a single number, such as {EXAMPLE_PRIOR}; got ndim={dist.ndim}."
        )
    if rvs_in_graph(pm.logp(dist, pt.vector(dtype=dist.dtype), warn_rvs=False)):
        raise ValueError(
            "prior must have fixed parameters, but one is a random variable. For a hierarchical "
            "prior, write your own model."
        )


def build_density_function(dist: Distribution) -> Callable[[np.ndarray], list[np.ndarray]]:
    """Return a function from a vector to its log densities and a support point of `dist`."""
    d = pt.dvector()
    value = d.astype("int64") if dist.dtype.startswith("int") else d
    outputs = [pm.logp(dist, value, warn_rvs=False), support_point(dist)]
    return pytensor.function([d], outputs, mode=INTERPRETED_MODE)


def describe_distribution(variable: Variable) -> str:
    """Format a distribution, or one of its parameters, as in "Gamma(alpha=2, scale=10)".

    The parameters are named, because PyMC may store a rate as a scale.
    """
    if not rvs_in_graph(variable):
        values = np.asarray(variable.eval(mode=INTERPRETED_MODE), dtype=float)
        return np.array2string(values, separator=", ", formatter={"all": "{:g}".format})

    op = variable.owner.op
    inputs = variable.owner.inputs
    if isinstance(op, TruncatedRV):
        *base_inputs, lower, upper = inputs
        base_dist = op.base_rv_op.make_node(*base_inputs).default_output()
        return (
            f"Truncated({describe_distribution(base_dist)}, "
            f"lower={describe_distribution(lower)}, upper={describe_distribution(upper)})"
        )

    name = getattr(op, "_print_name", [str(op)])[0]
    if getattr(op, "signature", None) and hasattr(op, "dist_params"):
        inputs = op.dist_params(variable.owner)
    arguments = [describe_distribution(x) for x in inputs if isinstance(x, pt.TensorVariable)]
    parameter_names = _get_parameter_names(name)
    if len(parameter_names) == len(arguments):
        arguments = [f"{key}={text}" for key, text in zip(parameter_names, arguments, strict=True)]
    return f"{name}({', '.join(arguments)})"


def _get_parameter_names(distribution_name: str) -> list[str]:
    """Return the parameters of a PyMC distribution's `logp`, or none if the name is unknown."""
    logp = getattr(vars(pm.distributions).get(distribution_name), "logp", None)
    if logp is None:
        return []
    _, *parameter_names = inspect.signature(logp).parameters
    return parameter_names
