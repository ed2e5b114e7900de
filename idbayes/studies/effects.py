"""The priors on covariate and subject effects, as additive terms of each stratum's log d."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse, special

from idbayes.core import grid
from idbayes.core.priors import GammaPrior, Prior
from idbayes.studies.strata import Strata
from idbayes.typing import Variable

type DesignMatrix = np.ndarray | sparse.sparray

# Priors on the standard deviation of log d. Groups and subjects seldom agree to within 1%, and a
# density that vanishes at 0 keeps NUTS out of the funnel there.
MAIN_EFFECT_STD_PRIOR = GammaPrior(2, 4)  # Between groups, and between subjects.
MINOR_EFFECT_STD_PRIOR = GammaPrior(2, 10)  # Of responses, subjects' slopes and residuals.
# A standardized covariate varies within a subject if it deviates by more than this rounding error.
MIN_WITHIN_SUBJECT_DEVIATION = 1e-9


class HierarchicalScale(NamedTuple):
    """A PyMC variable that is the standard deviation of some effects, and its prior."""

    variable: Variable
    prior: Prior


@dataclass(frozen=True, eq=False, kw_only=True)
class EffectTerm:
    """A PyMC variable that adds ``design @ effects`` to the strata's log d.

    The effects are approximately normal under the prior, with a mean of 0 and a standard deviation
    of `prior_std`, times `scale` if there is one.

    Attributes
    ----------
    variable : TensorVariable
        The effects are this variable, or its logarithm if `is_positive`, minus `prior_mean`.
    design : ndarray or sparse array
        A row for each stratum, and a column for each effect.
    prior_std : float or ndarray
    prior_mean : float or TensorVariable
    is_positive : bool
    scale : HierarchicalScale or None
    """

    variable: Variable
    design: DesignMatrix
    prior_std: float | np.ndarray = 1.0
    prior_mean: float | Variable = 0.0
    is_positive: bool = False
    scale: HierarchicalScale | None = None

    @classmethod
    def from_dimension(cls, variable: Variable, design: DesignMatrix, prior: Prior) -> EffectTerm:
        """Approximate `prior` by the log-normal distribution with the same one-sigma interval."""
        prior_grid = grid.refine_grid(prior.log_density, prior.support_point)
        lower, upper = np.log(prior_grid.compute_quantile(special.ndtr([-1, 1])))
        return cls(
            variable=variable,
            design=design,
            prior_std=(upper - lower) / 2,
            prior_mean=(upper + lower) / 2,
            is_positive=True,
        )

    @property
    def is_dimension(self) -> bool:
        """Whether `variable` has the user's prior on a dimension."""
        return self.is_positive and self.scale is None


def add_stratum_effects(
    strata: Strata, point_covariates: pd.DataFrame | None, *, has_scatter: bool
) -> tuple[Variable, list[EffectTerm]]:
    """Add the slopes and the subject effects to the current PyMC model.

    Parameters
    ----------
    strata : Strata
    point_covariates : DataFrame or None
        Each point's covariates, which determine their centering and the priors on the slopes.
    has_scatter : bool
        Whether to give each stratum a residual effect, if there are covariates and no subjects.

    Returns
    -------
    log_effects : TensorVariable
        The sum of the effects on each stratum's log d.
    terms : list of EffectTerm
    """
    import pymc as pm
    from pytensor import shared

    log_effects = shared(np.zeros(strata.count))
    terms = []
    standardized_covariates = np.empty((strata.count, 0))
    if strata.mean_covariates is not None and point_covariates is not None:
        centered_covariates = (strata.mean_covariates - point_covariates.mean()).to_numpy()
        slope_std = 1 / point_covariates.std(ddof=0).to_numpy()
        slope = pm.Normal("slope", 0, shared(slope_std), dims="covariate")
        log_effects = log_effects + shared(centered_covariates) @ slope
        terms.append(EffectTerm(variable=slope, design=centered_covariates, prior_std=slope_std))
        standardized_covariates = centered_covariates * slope_std

    random_effects = []
    if strata.subjects is not None:
        subject_indices = strata.subjects.codes.astype(np.intp)
        random_effects = _list_subject_effects(
            subject_indices, strata.group_indices, standardized_covariates
        )
    elif has_scatter and strata.mean_covariates is not None:
        residual = _RandomEffect(
            name="stratum",
            level_indices=np.arange(strata.count),
            predictors=np.ones((strata.count, 1)),
        )
        random_effects = [residual]

    for random_effect in random_effects:
        contribution, term = _add_random_effect(random_effect)
        log_effects = log_effects + contribution
        terms.append(term)
    return log_effects, terms


@dataclass(frozen=True, eq=False, kw_only=True)
class _RandomEffect:
    """A normal coefficient for each combination of a level and a column of `predictors`."""

    name: str  # The prefix of the variables "<name>_effect" and "<name>_spread".
    level_indices: np.ndarray  # Each stratum's level, such as its subject.
    predictors: np.ndarray  # A row for each stratum.
    std_prior: Prior = MINOR_EFFECT_STD_PRIOR
    dims: str | None = None


def _list_subject_effects(
    subject_indices: np.ndarray, group_indices: np.ndarray, standardized_covariates: np.ndarray
) -> list[_RandomEffect]:
    """Return the subjects' intercepts, and any responses and slopes that the strata identify.

    Each argument has a row for each stratum. A response is a subject's own effect in one group.
    """
    stratum_count = len(subject_indices)
    intercept = np.ones((stratum_count, 1))
    effects = [
        _RandomEffect(
            name="subject",
            level_indices=subject_indices,
            predictors=intercept,
            std_prior=MAIN_EFFECT_STD_PRIOR,
            dims="subject",
        )
    ]

    subject_group_indices, _ = pd.factorize(subject_indices * stratum_count + group_indices)
    has_subject_in_several_groups = subject_group_indices.max() > subject_indices.max()
    if has_subject_in_several_groups:
        effects.append(
            _RandomEffect(
                name="response", level_indices=subject_group_indices, predictors=intercept
            )
        )

    means = pd.DataFrame(standardized_covariates).groupby(subject_group_indices).transform("mean")
    deviations = standardized_covariates - means.to_numpy()
    is_varying = abs(deviations).max(axis=0, initial=0) > MIN_WITHIN_SUBJECT_DEVIATION
    if is_varying.any():
        effects.append(
            _RandomEffect(
                name="slope", level_indices=subject_indices, predictors=deviations[:, is_varying]
            )
        )
    return effects


def _add_random_effect(effect: _RandomEffect) -> tuple[Variable, EffectTerm]:
    """Add `effect` to the current PyMC model. Return its part of each log d, and its term."""
    import pymc as pm
    from pytensor import shared

    stratum_count, predictor_count = effect.predictors.shape
    level_count = int(effect.level_indices.max()) + 1
    std = effect.std_prior.to_pymc(f"{effect.name}_spread")
    shape = [shared(level_count * predictor_count)] if effect.dims is None else None
    coefficients = pm.Normal(f"{effect.name}_effect", 0, std, dims=effect.dims, shape=shape)

    # The coefficients are flattened from (predictor, level).
    coefficient_indices = effect.level_indices[:, None] + level_count * np.arange(predictor_count)
    stratum_indices = np.arange(stratum_count).repeat(predictor_count)
    design = sparse.coo_array(
        (effect.predictors.ravel(), (stratum_indices, coefficient_indices.ravel()))
    )
    scale = HierarchicalScale(variable=std, prior=effect.std_prior)
    term = EffectTerm(variable=coefficients, design=design, scale=scale)
    products = coefficients[shared(coefficient_indices)] * shared(effect.predictors)
    return products.sum(axis=1), term
