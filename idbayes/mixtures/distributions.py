"""`HidalgoLabels` for user-defined PyMC models, and `LabelStep`, which samples the labels."""

from typing import Any, ClassVar, NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.step_methods import STEP_METHODS
from pymc.step_methods.compound import BlockedStep, Competence
from pymc.util import get_random_generator, get_value_vars_from_user_vars
from pytensor.graph.traversal import ancestors
from pytensor.tensor.math import Sum

from idbayes.core.schema import Variables, add_constant
from idbayes.mixtures.label_prior import LabelPrior, LabelsRV, add_labels
from idbayes.mixtures.meaning import Meaning, choose_meaning, prepare_points, resolve_meaning
from idbayes.mixtures.neighborhood_prior import (
    MAX_DEFAULT_Q,
    NeighborhoodPrior,
    build_neighborhood_priors,
    check_component_count,
    compute_likelihood_power,
)
from idbayes.mixtures.sampler.chains import Chain, run_iteration
from idbayes.mixtures.sampler.prior_table import MIN_LOG_DENSITY
from idbayes.mixtures.sampler.starts import RatioStart, StrataStart
from idbayes.mixtures.sampler.state import build_state, set_alpha
from idbayes.mixtures.summaries.draws import build_label_prior_constants
from idbayes.preprocessing.neighbors import Neighbors
from idbayes.preprocessing.options import PreprocessOptions
from idbayes.preprocessing.prepared_data import get_neighbors
from idbayes.ratios.likelihood import RatioLikelihood
from idbayes.typing import Data, Tensor, Variable
from idbayes.validation.parameters import check_positive

# The labels stay fixed for up to this many tuning steps, while the other variables adapt to them.
MAX_FIXED_LABEL_STEPS = 30
# `LabelStep` checks at this interval that the likelihood is pointwise. The first check is not at
# step 0, where all the components still have the same parameters.
POINTWISE_CHECK_INTERVAL = 100
FIRST_POINTWISE_CHECK_STEP = 5
# At this concentration the Dirichlet weights are all equal, so they do not affect the labels.
UNIFORM_WEIGHTS_ALPHA = 1e9
NOT_POINTWISE_MESSAGE = (
    "LabelStep requires each point's likelihood to depend on that point's label alone, as with "
    "d[z]. For other models pass step=pm.Metropolis([z]), which is far slower."
)


class LabelStep(BlockedStep):
    """Update `HidalgoLabels` by Gibbs sweeps and cluster moves. `pm.sample` selects it by default.

    If a chain begins with every label at 0, as it does by default, the labels are initialized from
    the data.

    Parameters
    ----------
    vars : list of TensorVariable
        The labels to update.
    model : pm.Model, optional
        The model of the labels. By default, the current one.
    rng : Generator, optional
        The source of its random draws.
    compile_kwargs : dict, optional
        Passed to PyTensor, for the likelihood of the labels.

    Examples
    --------
    >>> import idbayes as idb
    >>> with idb.Hidalgo(idb.datasets.cube(50, random_seed=0).X).to_pymc() as model:
    ...     step = idb.LabelStep([model["z"]])  # For pm.sample(step=...).
    """

    name = "hidalgo_labels"
    stats_dtypes_shapes: ClassVar[dict[str, Any]] = {"n_changed": (int, []), "n_jumps": (int, [])}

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
        labels = model.values_to_rvs[self.vars[0]]
        if len(self.vars) > 1 or not isinstance(labels.owner.op, LabelsRV):
            raise ValueError(
                f"vars must hold one variable, created by HidalgoLabels; got {self.vars}."
            )
        self.label_name = self.vars[0].name
        self.prior = labels.owner.op.prior
        self.input_names = [value.name for value in model.value_vars]
        alpha, log_p = model.replace_rvs_by_values(labels.owner.inputs[-2:])
        log_likelihood = _build_pointwise_log_likelihood(
            model, labels, self.prior.neighborhood.n_points
        )
        if compile_kwargs is None:
            compile_kwargs = {}
        self.model_function = pm.compile(
            model.value_vars,
            [log_likelihood, alpha, log_p],
            on_unused_input="ignore",
            **compile_kwargs,
        )
        self.setup_chain(get_random_generator(rng), tune=0, draws=0)

    def setup_chain(self, rng: np.random.Generator, tune: int, draws: int) -> None:
        super().setup_chain(rng, tune, draws)
        self.chain: Chain | None = None
        self.iteration = 0
        self.fixed_label_steps = min(MAX_FIXED_LABEL_STEPS, tune // 2)

    def step(self, point: dict[str, Any]) -> tuple[dict[str, Any], list[dict[str, int]]]:
        label_log_likelihood, alpha = self._compute_label_log_likelihood(point)
        chain = self._synchronize_chain(point[self.label_name], alpha)
        changed_count = 0
        jump_count = 0
        if self.iteration >= self.fixed_label_steps:
            target = chain.target._replace(label_log_likelihood=label_log_likelihood)
            chain = chain._replace(target=target, rng=self.rng)
            changed_count, jump_count = run_iteration(chain, self.iteration)
        self.iteration += 1
        new_point = {**point, self.label_name: chain.state.z.copy()}
        return new_point, [{"n_changed": changed_count, "n_jumps": jump_count}]

    @staticmethod
    def competence(var: Variable, has_grad: bool) -> Competence:
        return Competence.IDEAL if isinstance(var.owner.op, LabelsRV) else Competence.INCOMPATIBLE

    def _evaluate_model(self, point: dict[str, Any], z: np.ndarray) -> list[np.ndarray]:
        """Return the pointwise log likelihood, alpha and the log weights at `point`, given `z`."""
        values = {**point, self.label_name: z}
        return self.model_function(*(values[name] for name in self.input_names))

    def _compute_label_log_likelihood(self, point: dict[str, Any]) -> tuple[np.ndarray, float]:
        """Return `Target.label_log_likelihood` and the concentration, at the PyMC state `point`.

        Because the likelihood is pointwise, one evaluation with every label set to k gives the
        whole of column k.
        """
        n_points = self.prior.neighborhood.n_points
        n_components = self.prior.n_components
        log_likelihood = np.empty((n_points, n_components))
        for k in range(n_components):
            uniform_labels = np.full(n_points, k, np.int8)
            log_likelihood[:, k], alpha, log_p = self._evaluate_model(point, uniform_labels)
        if self.iteration % POINTWISE_CHECK_INTERVAL == FIRST_POINTWISE_CHECK_STEP:
            self._check_likelihood_is_pointwise(point, log_likelihood)
        return np.fmax(log_likelihood + log_p, MIN_LOG_DENSITY), float(alpha)

    def _check_likelihood_is_pointwise(
        self, point: dict[str, Any], log_likelihood: np.ndarray
    ) -> None:
        """Raise unless the table `log_likelihood` agrees with the model at random labels."""
        n_points, n_components = log_likelihood.shape
        random_labels = self.rng.integers(n_components, size=n_points, dtype=np.int8)
        actual, _, _ = self._evaluate_model(point, random_labels)
        expected = log_likelihood[np.arange(n_points), random_labels]
        if not np.allclose(actual, expected, equal_nan=True):
            raise ValueError(NOT_POINTWISE_MESSAGE)

    def _synchronize_chain(self, z: np.ndarray, alpha: float) -> Chain:
        """Return this step's chain, updated to PyMC's current labels `z` and concentration."""
        if self.chain is None:
            self.chain = self.prior.start_chain(alpha, self.rng)
            if not z.any():
                return self.chain
        if not np.array_equal(z, self.chain.state.z):
            self.chain = self.chain._replace(state=build_state(self.chain.target, z, alpha))
        elif alpha != self.chain.state.alpha[0]:
            set_alpha(self.chain.target, self.chain.state, alpha)
        return self.chain


# PyMC selects the first of the step methods that are equally competent, and its own methods for
# discrete variables are far slower.
STEP_METHODS.insert(0, LabelStep)


def _build_pointwise_log_likelihood(model: pm.Model, labels: Variable, n_points: int) -> Variable:
    """Return, for each point, the sum of the other terms of `model` that depend on `labels`."""
    log_likelihood = pt.zeros(n_points)
    other_variables = [rv for rv in (*model.basic_RVs, *model.potentials) if rv is not labels]
    if not other_variables:
        return log_likelihood
    for term in model.logp(other_variables, sum=False):
        if model.rvs_to_values[labels] not in ancestors([term]):
            continue
        if term.ndim == 0 and isinstance(term.owner.op, Sum):  # As `weight_likelihood` creates.
            term = term.owner.inputs[0]
        if term.ndim == 0 or term.type.shape[0] not in (None, n_points):
            raise ValueError(NOT_POINTWISE_MESSAGE)
        log_likelihood += term.sum(axis=tuple(range(1, term.ndim)))
    return log_likelihood


def HidalgoLabels(
    name: str,
    X: Data,
    *,
    n_components: int = 10,
    alpha: Tensor | None = None,
    p: Tensor | None = None,
    dirichlet_process: bool = False,
    meaning: Meaning | None = None,
    q: int | None = None,
    xi: float | None = None,
    coupling: float | None = None,
    dims: str | None = None,
) -> Variable:
    """Add a label for each point, with Hidalgo's prior, to the current PyMC model.

    `pm.sample` updates the labels with `LabelStep`. If you name the labels "z", the components'
    dimensions "d", the ratios "mu" and a random concentration "alpha", then `point_dimension`,
    `partition` and `with_log_likelihood` can read the trace.

    Noise corrupts the ratios. For noisy data, pass ``meaning="manifold"`` and take the likelihood
    from ``LocalDimension().fit(X).observe(d[z])``. The summaries then count components whose
    dimensions round to the same integer as one manifold.

    Parameters
    ----------
    name : str
        The variable's name in the model.
    X : array-like or Neighbors
        A row for each point. With ``meaning="scale"``, no row may be a duplicate.
    n_components : int
        The number of components.
    alpha : float or TensorVariable, optional
        Each component's Dirichlet weight, or the concentration. By default, 1 / `n_components`.
    p : array or TensorVariable, optional
        The components' probabilities, in place of Dirichlet weights. With a row for each point,
        they may depend on a covariate. For LOO, make them a `pm.Deterministic` named "p".
    dirichlet_process : bool
        Whether to use the prior of `HidalgoDP`, with at most `n_components` components.
    meaning : {"manifold", "scale"}, optional
        With "scale", the prior also uses the distances to the neighbors, and the initial labels
        follow the ratios. With "manifold", `X` is preprocessed as in `Hidalgo`, the prior uses only
        the neighbor graph, and the initial labels are the strata. By default it is "scale" for a
        `Neighbors`, and is otherwise chosen as in `Hidalgo`.
    q, xi, coupling : optional
        As in `Hidalgo`.
    dims : str, optional
        The name of the model's dimension that indexes the points.

    Returns
    -------
    TensorVariable
        An integer label for each row of `X`.

    Examples
    --------
    >>> import idbayes as idb, pymc as pm
    >>> nn = idb.Neighbors(idb.datasets.five_gaussians(500, random_seed=0).X)
    >>> with pm.Model():
    ...     d = pm.LogNormal("d", pm.Normal("typical", 1, 1), 0.7, shape=6)
    ...     z = idb.HidalgoLabels("z", nn, n_components=6)
    ...     mu = idb.GeneralizedRatio("mu", d[z], observed=nn.ratios())
    ...     term = idb.weight_likelihood(mu, idb.calibration_weight(nn))
    """
    model = pm.modelcontext(None)
    n_components = check_component_count("n_components", n_components)
    meaning = resolve_meaning(meaning, xi=xi)
    if meaning is None and isinstance(X, Neighbors):
        meaning = "scale"
    source = None if meaning == "scale" else _fit_strata_source(X, meaning, q=q, coupling=coupling)
    if source is None:
        source = _fit_ratio_source(X, q=q, xi=xi, coupling=coupling)
    neighborhood = source.neighborhood

    # The posterior summary functions read these constants from the trace.
    constants = {
        **source.constants,
        **build_label_prior_constants(neighborhood, dirichlet_process),
    }
    weights = None
    if p is not None:
        if alpha is not None or dirichlet_process:
            raise ValueError("p replaces alpha and dirichlet_process. Pass either p or those.")
        weights = _parse_weights(p, neighborhood.n_points, n_components)
        alpha = UNIFORM_WEIGHTS_ALPHA
        constants["has_weights"] = 1
    if not isinstance(alpha, pt.TensorVariable):
        alpha = 1 / n_components if alpha is None else check_positive("alpha", alpha)
        constants["alpha"] = alpha
    for constant_name, constant in constants.items():
        if model.name_for(constant_name) not in model.named_vars:
            # An array is given as (dims, values).
            add_constant(constant_name, constant[1] if isinstance(constant, tuple) else constant)

    prior = LabelPrior(
        neighborhood=neighborhood,
        n_components=n_components,
        is_dirichlet_process=dirichlet_process,
        start=source.start,
    )
    return add_labels(name, prior, alpha, dims=dims, p=weights)


class _LabelSource(NamedTuple):
    """What `HidalgoLabels` takes from the data. `constants` describe any ratios."""

    neighborhood: NeighborhoodPrior
    start: RatioStart | StrataStart
    constants: Variables


def _fit_ratio_source(
    X: Data, *, q: int | None, xi: float | None, coupling: float | None
) -> _LabelSource:
    """Search `X` as it is, so that its points are those of the user's ratios."""
    neighbors = get_neighbors(X, k=MAX_DEFAULT_Q)
    if neighbors.rows.duplicate_count:
        raise ValueError(
            "HidalgoLabels gives a label to each distinct point, but X has duplicate or dependent "
            'rows. Drop them, pass meaning="manifold", or extend Hidalgo(X).to_pymc(), which '
            "merges them."
        )
    neighborhood, default_neighborhood = build_neighborhood_priors(
        neighbors, q=q, xi=xi, coupling=coupling
    )
    likelihood = RatioLikelihood.from_neighbors(neighbors, 1, 2)
    likelihood_power = compute_likelihood_power(likelihood, neighbors, default_neighborhood)
    start = RatioStart(default_neighborhood, np.log(likelihood.observed), likelihood_power)
    return _LabelSource(neighborhood, start, {**likelihood.constants, "w": likelihood_power})


def _fit_strata_source(
    X: Data, meaning: Meaning | None, *, q: int | None, coupling: float | None
) -> _LabelSource | None:
    """Return a source with a label for each input row, or None if the meaning is "scale"."""
    data = prepare_points(X, PreprocessOptions(), random_seed=0, calibrate=True)
    point_neighborhood, _ = build_neighborhood_priors(
        data.neighbors, q=q, xi=None, coupling=coupling
    )
    likelihood = choose_meaning(data, meaning, is_search=isinstance(X, Neighbors)).likelihood
    if likelihood is None:
        return None
    neighborhood = point_neighborhood.expand_to_rows(data.rows)
    start = StrataStart(neighborhood, data.rows.expand_to_rows(likelihood.observed, 0))
    return _LabelSource(neighborhood, start, {})


def _parse_weights(p: Tensor, n_points: int, n_components: int) -> Variable:
    """Return `p` as a tensor, after checking each length that is known before sampling."""
    weights = pt.as_tensor(p)
    expected_shape = (n_components,) if weights.ndim == 1 else (n_points, n_components)
    is_valid = weights.ndim == len(expected_shape) and all(
        length in (None, expected_length)
        for length, expected_length in zip(weights.type.shape, expected_shape, strict=True)
    )
    if not is_valid:
        raise ValueError(
            f"p must have shape ({n_components},) or ({n_points}, {n_components}); "
            f"got {weights.type.shape}."
        )
    return weights
