"""The choice of estimand: a manifold's dimension if the data shows one, or else that at a scale."""

import warnings
from dataclasses import dataclass, replace
from typing import Literal

from idbayes.analysis.scales import ScaleEstimate
from idbayes.core.model import Estimate
from idbayes.diagnostics import Diagnostic
from idbayes.exceptions import IDBayesWarning
from idbayes.manifold.debiased import Debiased
from idbayes.manifold.subsampling import find_unmet_requirement
from idbayes.preprocessing.prepared_data import Prepared
from idbayes.ratios.dominance import diagnose_dominant_columns

type Estimand = Literal["manifold", "scale"]


@dataclass(frozen=True, eq=False, kw_only=True)
class SelectedEstimate:
    """The estimate that `analyze` reports for all the points together.

    Attributes
    ----------
    estimand : {"manifold", "scale"}
        What `estimate` measures.
    estimate : Estimate
        The dimension and its interval.
    method : str
        A description of the estimator, for the report.
    scale : ScaleEstimate
        The scale profile, which is computed for either estimand.
    diagnostics : tuple of Diagnostic
        Findings on how the estimate depends on the column scaling.
    """

    estimand: Estimand
    estimate: Estimate
    method: str
    scale: ScaleEstimate
    diagnostics: tuple[Diagnostic, ...] = ()


def build_debiased_model(data: Prepared) -> Debiased | None:
    """Return the `Debiased` model of `data`, or None if it does not apply or is not needed."""
    if data.is_closed_curve or find_unmet_requirement(data.neighbors):
        return None
    return Debiased(data)


def select_estimate(data: Prepared, debiased: Debiased | None, ci_prob: float) -> SelectedEstimate:
    """Choose the estimand for `data`, and estimate it.

    Parameters
    ----------
    data : Prepared
        If it has an alternative column scaling, the interval may span the estimates under both.
    debiased : Debiased or None
        The result of `build_debiased_model(data)`.
    ci_prob : float
        The probability of the interval.
    """
    if data.is_closed_curve:
        return SelectedEstimate(
            estimand="manifold",
            estimate=Estimate(1.0, 1.0, 1.0),
            method="Each row's neighbors are the rows before and after it, along a closed curve.",
            scale=ScaleEstimate.fit(data.neighbors, ci_prob=ci_prob, denoise=False),
        )
    shows_manifold = debiased is not None and debiased.shows_a_manifold
    estimand: Estimand = "manifold" if shows_manifold else "scale"
    selected = _estimate_dimension(data, debiased, estimand=estimand, ci_prob=ci_prob)
    if data.other_units is None:
        return selected
    with warnings.catch_warnings(action="ignore", category=IDBayesWarning):
        alternative = _estimate_dimension(
            data.other_units,
            build_debiased_model(data.other_units),
            estimand=estimand,
            ci_prob=ci_prob,
        )
    return _combine_scalings(data, selected, alternative.estimate)


def _estimate_dimension(
    data: Prepared, debiased: Debiased | None, *, estimand: Estimand, ci_prob: float
) -> SelectedEstimate:
    """Estimate `estimand` under the scaling of `data`. Without `debiased`, it is "scale"."""
    if estimand == "manifold" and debiased is not None:
        scale = ScaleEstimate.fit(data.neighbors, ci_prob=ci_prob, denoise=False)
        return SelectedEstimate(
            estimand="manifold",
            estimate=debiased.estimate(ci_prob),
            method="Debiased, a neural posterior estimator that allows for noise and curvature.",
            scale=scale,
        )

    scale = ScaleEstimate.fit(data.neighbors, ci_prob=ci_prob, denoise=debiased is not None)
    likelihood = scale.model.likelihood
    method = f"GRIDE, from the distances up to neighbor {likelihood.n2}"
    if scale.noise_fraction > 0:
        method += f", after removing a noise floor with {scale.noise_fraction:.0%} of the variance"
    method += f". Compare it only with data of about {scale.neighbors.n_pool:,} points."
    unmet_requirement = find_unmet_requirement(data.neighbors)
    if unmet_requirement:
        method += (
            " It counts noise, and is too low at high dimension. "
            f"Debiased, which corrects that, needs {unmet_requirement}."
        )
    dominance = diagnose_dominant_columns(
        data.neighbors,
        data.columns,
        likelihood.n1,
        likelihood.n2,
        resources=data.neighbors.resources,
    )
    return SelectedEstimate(
        estimand="scale",
        estimate=scale.model.estimate(ci_prob),
        method=method,
        scale=scale,
        diagnostics=() if dominance is None else (dominance,),
    )


def _combine_scalings(
    data: Prepared, selected: SelectedEstimate, alternative: Estimate
) -> SelectedEstimate:
    """Report both estimates, if the one under the `alternative` scaling of `data` differs.

    The low-variance columns are either noise, in the original units, or variables with small
    units, which standardizing restores.
    """
    imbalance = data.preprocessor.scale_imbalance
    assert imbalance is not None
    estimate = selected.estimate
    if imbalance.resembles_noise:
        unscaled = estimate
        standardized = alternative
    else:
        unscaled = alternative
        standardized = estimate
    if unscaled.upper >= standardized.lower:
        return selected

    # If the high-variance columns lie on a manifold of fewer dimensions than their number, that is
    # evidence that the low-variance columns are noise.
    is_noise_confirmed = (
        selected.estimand == "manifold"
        and imbalance.resembles_noise
        and estimate.upper < imbalance.is_high_variance.sum()
    )
    if not is_noise_confirmed:
        estimate = Estimate(estimate.d, unscaled.lower, standardized.upper)
    diagnostic = Diagnostic(
        kind="scaling_dependent_dimension",
        message=(
            f"The dimension is {unscaled.d:.3g} if those columns are noise, and "
            f"{standardized.d:.3g} with every column standardized."
        ),
        values={"unscaled_d": unscaled.d, "standardized_d": standardized.d},
    )
    return replace(selected, estimate=estimate, diagnostics=(diagnostic,))
