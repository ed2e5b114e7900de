"""A reparameterization for NUTS, for models in which log d is a sum of normal effects.

If each stratum's likelihood is normal in log d, the effects have a normal posterior given their
hierarchical scales. Each term is standardized by that posterior, conditional on the earlier terms
and on its own scale, with the later terms marginalized out. NUTS then meets no funnel, whether the
strata are similar or far apart. Importing this module loads PyMC.

Normal distributions are held in information form: a precision matrix, and an information vector,
which is the precision times the mean. Effects are in units of their term's `prior_std`.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pytensor.tensor as pt
from pytensor import shared
from scipy import optimize, sparse
from scipy.sparse.linalg import SuperLU, splu

from idbayes.core.nuts import Reparameterization
from idbayes.studies.effects import EffectTerm, HierarchicalScale
from idbayes.studies.likelihood import LogDimensionEstimates
from idbayes.typing import Tensor, Variable

# The range that is searched for the mode of the logarithm of each hierarchical scale.
LOG_SCALE_BOUNDS = (-8, 2)
# The step of the second difference that measures the curvature at that mode.
FINITE_DIFFERENCE_STEP = 0.1
# A lower bound on that second difference, which limits the standard deviation to 1.
MIN_SECOND_DIFFERENCE = 0.01
# The scales of later terms may divide a term's precision by at most this factor.
MAX_PRECISION_REDUCTION = 25
# A prior on a dimension may be bounded, so the initial value stays within this many prior standard
# deviations of the prior mean.
MAX_START_DEVIATION = 1.4
# The center may then be shifted towards the mode by this many more prior standard deviations.
MAX_CENTER_SHIFT = 2


def build_reparameterizations(
    estimates: LogDimensionEstimates, terms: Sequence[EffectTerm]
) -> dict[str, Reparameterization]:
    """Return the reparameterization of each hierarchical scale and each term, by variable name.

    Parameters
    ----------
    estimates : LogDimensionEstimates
        The normal approximation of each stratum's likelihood.
    terms : sequence of EffectTerm
        The terms that sum to each stratum's log d.
    """
    designs = [sparse.csr_array(term.design * term.prior_std) for term in terms]
    prior_log_d = sum(term.prior_mean for term in terms if term.is_dimension)
    whitened_design = sparse.hstack(designs, "csr") / estimates.standard_error[:, None]
    whitened_residuals = (estimates.log_d - prior_log_d) / estimates.standard_error
    precision = (whitened_design.T @ whitened_design).tocsr()
    information = whitened_design.T @ whitened_residuals

    effect_counts = [design.shape[1] for design in designs]
    effect_slices = [
        slice(end - count, end)
        for count, end in zip(effect_counts, np.cumsum(effect_counts), strict=True)
    ]
    mode = _find_posterior_mode(precision, information, effect_counts, terms)

    reparameterizations = {}
    for term, scale, log_scale_std in zip(terms, mode.scales, mode.log_scale_stds, strict=True):
        if term.scale is not None:
            name = term.scale.variable.name
            reparameterizations[name] = Reparameterization(scale, width=shared(log_scale_std))

    # Marginalize the terms from the last to the first.
    blocks: list[_TermLikelihood] = []
    for index in reversed(range(len(terms))):
        start = effect_slices[index].start
        block = _TermLikelihood.from_precision_rows(
            precision[start:],
            information[start:],
            scale=terms[index].scale,
            modal_scale=mode.scales[index],
        )
        precision, information = block.marginalize(precision, information)
        blocks.insert(0, block)

    effects = [_build_standardized_effects(term) for term in terms]
    for index, term in enumerate(terms):
        block = blocks[index]
        mean = block.build_conditional_mean(earlier_effects=effects[:index])
        std = block.build_conditional_std(effect_slices[index], later_blocks=blocks[index + 1 :])
        reparameterizations[term.variable.name] = _build_term_reparameterization(
            term,
            mean=mean,
            std=std,
            eigenvectors=block.eigenvectors,
            modal_effects=mode.effects[effect_slices[index]],
        )
    return reparameterizations


@dataclass(frozen=True, eq=False, kw_only=True)
class _TermLikelihood:
    """The likelihood of one term's effects, in the basis in which its precision is diagonal.

    Attributes
    ----------
    precision : ndarray
        The diagonal of the precision matrix.
    information : ndarray
        The information vector, if the effects of the earlier terms are 0.
    coupling : ndarray
        The precision between these effects (rows) and those of the earlier terms (columns).
    eigenvectors : ndarray or None
        The basis, or None if the precision is diagonal without a rotation.
    scale : HierarchicalScale or None
    modal_scale : float
        The posterior mode of `scale`, or 1 if there is none.
    """

    precision: np.ndarray
    information: np.ndarray
    coupling: np.ndarray
    eigenvectors: np.ndarray | None
    scale: HierarchicalScale | None
    modal_scale: float

    @classmethod
    def from_precision_rows(
        cls,
        precision_rows: sparse.csr_array,
        information: np.ndarray,
        *,
        scale: HierarchicalScale | None,
        modal_scale: float,
    ) -> _TermLikelihood:
        """Diagonalize the last term, given its rows of the joint precision and information."""
        earlier_count = precision_rows.shape[1] - len(information)
        term_precision = precision_rows[:, earlier_count:]
        coupling = precision_rows[:, :earlier_count].toarray()
        diagonal = term_precision.diagonal()
        eigenvectors = None
        if term_precision.count_nonzero() != np.count_nonzero(diagonal):
            eigenvalues, eigenvectors = np.linalg.eigh(term_precision.toarray())
            diagonal = eigenvalues.clip(0)
            information = information @ eigenvectors
            coupling = eigenvectors.T @ coupling
        return cls(
            precision=diagonal,
            information=information,
            coupling=coupling,
            eigenvectors=eigenvectors,
            scale=scale,
            modal_scale=modal_scale,
        )

    def marginalize(
        self, joint_precision: sparse.csr_array, joint_information: np.ndarray
    ) -> tuple[sparse.csr_array, np.ndarray]:
        """Return the precision and the information of the earlier terms: the Schur complement."""
        earlier_count = self.coupling.shape[1]
        gain = self.coupling.T / (self.precision + self.modal_scale**-2)
        precision = joint_precision[:earlier_count, :earlier_count].toarray() - gain @ self.coupling
        information = joint_information[:earlier_count] - gain @ self.information
        return sparse.csr_array(precision), information

    def build_conditional_mean(self, earlier_effects: list[Variable]) -> Variable:
        """Return the posterior mean of the effects, given `earlier_effects` and the scale."""
        information = shared(self.information)
        if earlier_effects:
            information = information - shared(self.coupling) @ pt.concatenate(earlier_effects)
        mean = information / (self._shared_precision + self._build_prior_precision())
        if self.eigenvectors is None:
            return mean
        return shared(self.eigenvectors) @ mean

    def build_conditional_std(
        self, effect_slice: slice, later_blocks: Sequence[_TermLikelihood]
    ) -> Variable:
        """Return the posterior standard deviation along each basis vector, given all the scales.

        The later terms were marginalized at their modal scales. A larger scale lowers this term's
        precision, whose effects are the columns `effect_slice` of their coupling.
        """
        modal_precision = self._shared_precision
        precision = modal_precision
        for block in later_blocks:
            if block.scale is None:
                continue
            coupling = block.coupling[:, effect_slice]
            if self.eigenvectors is not None:
                coupling = coupling @ self.eigenvectors
            modal_variance = 1 / (block.precision + block.modal_scale**-2)
            variance = 1 / (shared(block.precision) + block._build_prior_precision())
            precision = precision + (shared(modal_variance) - variance) @ shared(coupling**2)
        precision = pt.maximum(precision, modal_precision / MAX_PRECISION_REDUCTION)
        return (precision + self._build_prior_precision()) ** -0.5

    @cached_property
    def _shared_precision(self) -> Variable:
        return shared(self.precision)

    def _build_prior_precision(self) -> Variable | float:
        return 1.0 if self.scale is None else self.scale.variable**-2


def _build_standardized_effects(term: EffectTerm) -> Variable:
    """Return the effects of `term` as a vector, in units of its `prior_std`."""
    values = pt.log(term.variable) if term.is_positive else term.variable
    deviations = values - _convert_to_tensor(term.prior_mean)
    return pt.atleast_1d(deviations / _convert_to_tensor(term.prior_std))


def _build_term_reparameterization(
    term: EffectTerm,
    *,
    mean: Variable,
    std: Variable,
    eigenvectors: np.ndarray | None,
    modal_effects: np.ndarray,
) -> Reparameterization:
    """Convert the posterior of standardized effects to the unconstrained scale of `term.variable`.

    `mean` is their conditional mean, and `std` their standard deviation along `eigenvectors`.
    """
    prior_std = np.broadcast_to(term.prior_std, modal_effects.shape).astype(float)
    shift = shared(prior_std) * mean
    if term.is_dimension:
        start_effects = modal_effects.clip(-MAX_START_DEVIATION, MAX_START_DEVIATION)
        start = np.exp(term.prior_mean + prior_std * start_effects)
        center_shift = (modal_effects - start_effects).clip(-MAX_CENTER_SHIFT, MAX_CENTER_SHIFT)
        shift = shift - shared(prior_std * modal_effects) + shared(prior_std * center_shift)
    else:
        # This start is 0 on the unconstrained scale.
        start = np.full(len(modal_effects), 1.0 if term.is_positive else 0.0)
        shift = shift + _convert_to_tensor(term.prior_mean)

    if term.variable.ndim == 0:
        return Reparameterization(start[0], shift=shift[0], width=(shared(prior_std) * std)[0])
    if eigenvectors is None:
        return Reparameterization(start, shift=shift, width=shared(prior_std) * std)
    return Reparameterization(start, shift=shift, width=std, axes=prior_std[:, None] * eigenvectors)


def _convert_to_tensor(value: Tensor) -> Variable:
    """Wrap numbers in a shared variable, so that other data reuses the compiled code."""
    return value if isinstance(value, pt.Variable) else shared(np.asarray(value, float))


class _PosteriorMode(NamedTuple):
    """A Laplace approximation. A term without a hierarchical scale has 1 in the first two."""

    scales: np.ndarray  # The mode of each term's scale.
    log_scale_stds: np.ndarray  # The standard deviation of the logarithm of each term's scale.
    effects: np.ndarray  # The mode of all the effects, given `scales`.


def _find_posterior_mode(
    precision: sparse.csr_array,
    information: np.ndarray,
    effect_counts: list[int],
    terms: Sequence[EffectTerm],
) -> _PosteriorMode:
    """Maximize the marginal posterior density of the logarithms of the hierarchical scales.

    `precision` and `information` define the joint likelihood of the effects, of which each of the
    `terms` has the number in `effect_counts`.
    """
    scaled_term_indices = [index for index, term in enumerate(terms) if term.scale is not None]
    priors = [term.scale.prior for term in terms if term.scale is not None]

    def expand_log_scales(free_log_scales: np.ndarray) -> np.ndarray:
        log_scales = np.zeros(len(terms))
        log_scales[scaled_term_indices] = free_log_scales
        return log_scales

    def factorize_precision(effect_log_scales: np.ndarray) -> SuperLU:
        prior_precision = sparse.diags_array(np.exp(-2 * effect_log_scales))
        return splu(sparse.csc_array(precision + prior_precision))

    def compute_loss(free_log_scales: np.ndarray) -> float:
        """Return the negative log density, up to a constant, with the effects marginalized."""
        effect_log_scales = expand_log_scales(free_log_scales).repeat(effect_counts)
        factorization = factorize_precision(effect_log_scales)
        quadratic_form = factorization.solve(information) @ information
        log_determinant = np.log(abs(factorization.U.diagonal())).sum()
        log_likelihood = (quadratic_form - log_determinant) / 2 - effect_log_scales.sum()
        log_prior = sum(
            prior.log_density(np.exp(log_scale)) + log_scale
            for prior, log_scale in zip(priors, free_log_scales, strict=True)
        )
        return -float(log_likelihood + log_prior)

    optimum = np.log([prior.support_point for prior in priors])
    log_scale_stds = np.ones(len(terms))
    if priors:
        bounds = [LOG_SCALE_BOUNDS] * len(priors)
        optimum = optimize.minimize(compute_loss, optimum, method="Powell", bounds=bounds).x
        min_loss = compute_loss(optimum)
        steps = FINITE_DIFFERENCE_STEP * np.eye(len(priors))
        for term_index, step in zip(scaled_term_indices, steps, strict=True):
            neighboring_losses = compute_loss(optimum + step) + compute_loss(optimum - step)
            second_difference = max(neighboring_losses - 2 * min_loss, MIN_SECOND_DIFFERENCE)
            log_scale_stds[term_index] = FINITE_DIFFERENCE_STEP / second_difference**0.5

    log_scales = expand_log_scales(optimum)
    effects = factorize_precision(log_scales.repeat(effect_counts)).solve(information)
    return _PosteriorMode(scales=np.exp(log_scales), log_scale_stds=log_scale_stds, effects=effects)
