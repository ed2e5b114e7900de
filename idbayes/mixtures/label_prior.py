"""Hidalgo's prior on the labels, as a PyMC random variable."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.dist_math import check_parameters
from pymc.distributions.distribution import _support_point
from pymc.logprob.abstract import _logprob
from pytensor.tensor.random.op import RandomVariable

from idbayes.mixtures.label_weights import (
    compute_dirichlet_log_prior,
    compute_dirichlet_process_log_prior,
)
from idbayes.mixtures.neighborhood_prior import NeighborhoodPrior, compute_growth_log_evidence
from idbayes.mixtures.sampler.chains import Chain, run_iteration
from idbayes.mixtures.sampler.starts import RatioStart, StrataStart
from idbayes.mixtures.sampler.state import build_label_target
from idbayes.typing import Tensor, Variable

# The length of the Markov chain that produces one draw from the prior.
PRIOR_DRAW_ITERATIONS = 50


@dataclass(frozen=True, eq=False, kw_only=True)
class LabelPrior:
    """The prior of the labels. The attributes are as in `MixtureDensity`.

    `start` is not part of the prior. It is used only to choose a chain's initial labels.
    """

    neighborhood: NeighborhoodPrior
    n_components: int
    is_dirichlet_process: bool
    start: RatioStart | StrataStart

    def start_chain(self, alpha: float, rng: np.random.Generator) -> Chain:
        """Return an initialized chain whose target is this prior."""
        target = build_label_target(self.neighborhood, self.n_components, self.is_dirichlet_process)
        return self.start.start_chain(target, alpha, rng)


class LabelsRV(RandomVariable):
    """A label for each point.

    Its parameters are the concentration `alpha` and additional log weights `log_p` of the
    components, with either one row or a row for each point.
    """

    name = "hidalgo_labels"
    signature = "(),(m,k)->(n)"
    dtype = "int8"
    _print_name = ("HidalgoLabels", "\\operatorname{HidalgoLabels}")
    __props__ = (*RandomVariable.__props__, "prior")

    def __init__(self, *, prior: LabelPrior, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.prior = prior

    def _supp_shape_from_params(self, dist_params: Any, param_shapes: Any = None) -> tuple[int]:
        return (self.prior.neighborhood.n_points,)

    def rng_fn(
        self, rng: np.random.Generator, alpha: np.ndarray, log_p: np.ndarray, size: Any
    ) -> np.ndarray:
        """Return the last state of a short chain: a Markov random field has no direct sampler."""
        chain = self.prior.start_chain(float(alpha), rng)
        log_weights = log_p + np.zeros((self.prior.neighborhood.n_points, self.prior.n_components))
        chain = chain._replace(target=chain.target._replace(label_log_likelihood=log_weights))
        for iteration in range(PRIOR_DRAW_ITERATIONS):
            run_iteration(chain, iteration)
        return chain.state.z


def add_labels(
    name: str, prior: LabelPrior, alpha: Tensor, *, dims: str | None, p: Variable | None = None
) -> Variable:
    """Add labels with `prior` to the current model. The other arguments are `HidalgoLabels`'s."""
    if isinstance(alpha, float):
        alpha = np.float64(alpha)  # PyTensor would store some Python floats as float32.
    alpha_tensor = pt.as_tensor(alpha)
    if alpha_tensor.ndim:
        raise ValueError(
            "alpha must be a scalar, which all the components share; got a "
            f"{alpha_tensor.ndim}-dimensional array."
        )
    log_p = pt.zeros((1, 1)) if p is None else pt.atleast_2d(pt.log(p.astype("float64")))
    rng = pt.random.shared_rng(seed=None)
    _, labels = LabelsRV(prior=prior)(alpha_tensor, log_p, rng=rng, return_next_rng=True)
    return pm.modelcontext(None).register_rv(labels, name, dims=None if dims is None else (dims,))


@_support_point.register(LabelsRV)
def _get_support_point(op: LabelsRV, rv: Variable, *parameters: Variable) -> Variable:
    """Return PyMC's initial value, which puts every point in component 0."""
    return pt.zeros(op.prior.neighborhood.n_points, dtype="int8")


@_logprob.register(LabelsRV)
def _compute_log_density(
    op: LabelsRV,
    values: tuple[Variable],
    rng: Variable,
    size: Variable,
    alpha: Variable,
    log_p: Variable,
    **kwargs: Any,
) -> Variable:
    """Return the log prior of the labels up to a constant, as the published model defines it."""
    neighborhood = op.prior.neighborhood
    n_points = neighborhood.n_points
    n_components = op.prior.n_components
    (labels,) = values
    z = pt.clip(labels, 0, n_components - 1)
    sizes = pt.zeros(n_components, dtype="int64")[z].inc(1)

    if op.prior.is_dirichlet_process:
        log_density = compute_dirichlet_process_log_prior(sizes, alpha, n_components, pt)
    else:
        log_density = compute_dirichlet_log_prior(sizes, alpha, n_components, pt)
    log_density += pt.as_tensor(neighborhood.size_log_prior)[sizes].sum()
    log_weights = log_p + pt.zeros((n_points, n_components))
    log_density += log_weights[np.arange(n_points), z].sum()
    has_same_label = pt.eq(z[:, None], z[neighborhood.neighbors])
    log_density += (has_same_label * neighborhood.coupling_weights).sum()
    growth_weight = np.float64(neighborhood.growth_weight)
    if growth_weight != 0:
        event_counts = growth_weight * neighborhood.growth_order * sizes
        exposures = pt.zeros(n_components)[z].inc(growth_weight * neighborhood.growth)
        log_density += compute_growth_log_evidence(event_counts, exposures, pt).sum()

    is_in_support = pt.eq(z, labels).all()
    log_density = pt.switch(is_in_support, log_density, -np.inf)
    return check_parameters(log_density, alpha > 0, msg="alpha > 0")
