"""The mixture of manifolds as a PyMC model, and the step method of its tied dimensions."""

from typing import Any, ClassVar

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.dist_math import check_parameters
from pymc.distributions.distribution import _support_point
from pymc.logprob.abstract import _logprob
from pymc.step_methods import STEP_METHODS
from pymc.step_methods.compound import BlockedStep, Competence
from pymc.util import get_random_generator, get_value_vars_from_user_vars
from pytensor.tensor.random.op import RandomVariable

from idbayes.mixtures.label_prior import LabelPrior, add_labels
from idbayes.mixtures.pymc_model import add_concentration
from idbayes.mixtures.sampler.starts import StrataStart
from idbayes.mixtures.strata_density import LABEL_ALPHA, StrataDensity
from idbayes.mixtures.tied_dimensions import TiedDimensionPosterior
from idbayes.typing import Variable

# `DimensionStep` proposes from the posterior with the strata's likelihood at each of these powers.
# The first is exact, and the others reach the dimensions that a user's further terms may favor.
PROPOSAL_POWERS = (1.0, 0.3, 0.0)


class DimensionsRV(RandomVariable):
    """An integer dimension for each stratum, under ``posterior.prior`` and given the concentration.

    The likelihood in `posterior` is not part of the density. It gives the initial value and the
    proposals of `DimensionStep`.
    """

    name = "tied_dimensions"
    signature = "()->(k)"
    dtype = "int64"
    _print_name = ("TiedDimensions", "\\operatorname{TiedDimensions}")
    __props__ = (*RandomVariable.__props__, "posterior")

    def __init__(self, *, posterior: TiedDimensionPosterior, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.posterior = posterior

    def _supp_shape_from_params(self, dist_params: Any, param_shapes: Any = None) -> tuple[int]:
        return (self.posterior.prior.stratum_count,)

    def rng_fn(self, rng: np.random.Generator, alpha: np.ndarray, size: Any) -> np.ndarray:
        alpha = np.asarray(alpha) if size is None else np.broadcast_to(alpha, size)
        return self.temper_posterior(0.0).sample_dimensions(alpha, rng)

    def temper_posterior(self, power: float) -> TiedDimensionPosterior:
        """Return `posterior` with its likelihood raised to `power`."""
        return TiedDimensionPosterior(self.posterior.prior, power * self.posterior.log_likelihood)


@_support_point.register(DimensionsRV)
def _get_support_point(op: DimensionsRV, rv: Variable, *parameters: Variable) -> Variable:
    """Return the most probable dimensions that are all equal, which any prior on groups allows."""
    prior = op.posterior.prior
    log_joint = prior.log_probabilities + op.posterior.log_likelihood.sum(axis=0)
    return pt.as_tensor(np.full(prior.stratum_count, 1 + log_joint.argmax()))


@_logprob.register(DimensionsRV)
def _compute_log_density(
    op: DimensionsRV,
    values: tuple[Variable],
    rng: Variable,
    size: Variable,
    alpha: Variable,
    **kwargs: Any,
) -> Variable:
    prior = op.posterior.prior
    (d,) = values
    indices = pt.clip(d - 1, 0, len(prior.log_probabilities) - 1)
    d_log_priors = pt.as_tensor(prior.log_probabilities)[indices]
    is_in_support = (pt.eq(indices, d - 1) & pt.isfinite(d_log_priors)).all()
    log_density = prior.compute_log_density(d, d_log_priors, alpha, pt)
    log_density = pt.switch(is_in_support, log_density, -np.inf)
    return check_parameters(log_density, alpha > 0, msg="alpha > 0")


class DimensionStep(BlockedStep):
    """Update all the strata's dimensions together, by independence Metropolis-Hastings steps.

    PyMC's own steps change one dimension at a time, so they cannot move a group of tied strata.
    """

    name = "tied_dimensions"
    stats_dtypes_shapes: ClassVar[dict[str, Any]] = {"n_accepted": (int, [])}

    def __init__(
        self,
        vars: list[Variable] | None = None,
        *,
        model: pm.Model | None = None,
        rng: np.random.Generator | None = None,
        compile_kwargs: dict[str, Any] | None = None,
        **unused: Any,
    ) -> None:
        model = pm.modelcontext(model)
        self.vars = get_value_vars_from_user_vars(vars, model)
        dimensions = model.values_to_rvs[self.vars[0]]
        self.dimension_name = self.vars[0].name
        self.proposals = [dimensions.owner.op.temper_posterior(each) for each in PROPOSAL_POWERS]
        self.input_names = [value.name for value in model.value_vars]
        (alpha,) = model.replace_rvs_by_values(dimensions.owner.inputs[-1:])
        if compile_kwargs is None:
            compile_kwargs = {}
        self.model_function = pm.compile(
            model.value_vars, [model.logp(), alpha], on_unused_input="ignore", **compile_kwargs
        )
        self.setup_chain(get_random_generator(rng), tune=0, draws=0)

    def step(self, point: dict[str, Any]) -> tuple[dict[str, Any], list[dict[str, int]]]:
        d = point[self.dimension_name]
        log_density, alpha = self._evaluate_model(point, d)
        accepted_count = 0
        for proposal in self.proposals:
            new_d = proposal.sample_dimensions(alpha, self.rng)
            new_log_density, _ = self._evaluate_model(point, new_d)
            log_ratio = new_log_density - proposal.compute_log_density(new_d, alpha)
            log_ratio -= log_density - proposal.compute_log_density(d, alpha)
            if np.log(self.rng.random()) < log_ratio:
                d = new_d
                log_density = new_log_density
                accepted_count += 1
        return {**point, self.dimension_name: d}, [{"n_accepted": accepted_count}]

    @staticmethod
    def competence(var: Variable, has_grad: bool) -> Competence:
        is_dimensions = isinstance(var.owner.op, DimensionsRV)
        return Competence.IDEAL if is_dimensions else Competence.INCOMPATIBLE

    def _evaluate_model(self, point: dict[str, Any], d: np.ndarray) -> list[np.ndarray]:
        """Return the model's log density and the concentration at `point`, given `d`."""
        values = {**point, self.dimension_name: d}
        return self.model_function(*(values[name] for name in self.input_names))


STEP_METHODS.insert(0, DimensionStep)


def add_strata_variables(mixture: StrataDensity) -> None:
    """Add the priors and the likelihood of `mixture` to the current PyMC model."""
    likelihood = mixture.likelihood
    alpha = add_concentration(mixture.dimension_prior.alpha)
    posterior = TiedDimensionPosterior(mixture.dimension_prior, likelihood.stratum_log_likelihood)
    rng = pt.random.shared_rng(seed=None)
    _, dimensions = DimensionsRV(posterior=posterior)(alpha, rng=rng, return_next_rng=True)
    d = pm.modelcontext(None).register_rv(dimensions, "d", dims=("component",))

    label_prior = LabelPrior(
        neighborhood=mixture.neighborhood,
        n_components=mixture.n_components,
        is_dirichlet_process=False,
        start=StrataStart(mixture.neighborhood, likelihood.observed),
    )
    z = add_labels("z", label_prior, LABEL_ALPHA, dims="point")
    pm.Deterministic("d_mean", d[z].mean())
    pm.CustomDist(
        likelihood.name,
        likelihood.compute_pointwise(z, d, pt.as_tensor),
        logp=_get_log_likelihood,
        dtype="int64",
        observed=likelihood.observed,
        dims="point",
    )


def _get_log_likelihood(value: Variable, log_likelihood: Variable) -> Variable:
    return log_likelihood
