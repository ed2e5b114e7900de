"""Which likelihood a mixture uses: that of the strata's manifolds, or that of the ratios.

The ratios need no trained network and assume no manifold, so they are used wherever they give the
same answer. That requires negligible noise, and enough points to tell the dimensions apart.
"""

import math
from dataclasses import replace
from itertools import combinations
from typing import Literal, NamedTuple

import numpy as np

from idbayes.core.model import Estimate
from idbayes.diagnostics import Diagnostic
from idbayes.manifold.strata.coordinates import STRATA_STEPS
from idbayes.manifold.strata.stratification import (
    StrataSample,
    find_unmet_strata_requirement,
    fit_strata,
)
from idbayes.manifold.strata.stratum import Stratum
from idbayes.mixtures.neighborhood_prior import MAX_DEFAULT_Q
from idbayes.mixtures.strata_likelihood import StrataLikelihood
from idbayes.preprocessing.neighbors import Neighbors
from idbayes.preprocessing.options import PreprocessOptions, Steps
from idbayes.preprocessing.prepared_data import Prepared, prepare_data
from idbayes.ratios.density import TIE_TOLERANCE
from idbayes.typing import Data
from idbayes.validation.arrays import has_missing_values
from idbayes.validation.parameters import RandomSeed

type Meaning = Literal["manifold", "scale"]

MIN_MANIFOLD_FRACTION = 0.5  # Of the points, in the strata that show a manifold.
# The Fisher information about log d in one ratio: 1, less the dependence between neighbors.
RATIO_INFORMATION = 0.6
# Noise is negligible unless TwoNN exceeds a stratum's posterior median dimension by this factor,
# which allows for curvature and uneven density, and then by `NOISE_Z_THRESHOLD` standard errors.
# On clean data each such test has a false positive rate of at most 0.6%.
MAX_CLEAN_BIAS = 1.05
NOISE_Z_THRESHOLD = 2.5
# Noise first exceeds the spacing where the points are densest. So the test is applied to all of a
# stratum's points, and to its densest quarter.
TESTED_FRACTIONS = (1.0, 0.25)
# The ratios resolve two dimensions that differ by this many standard errors. Their one-sided 95%
# test, in `summaries.merging`, then has a power of 97%.
MIN_RESOLVED_Z = 3.5


class MeaningChoice(NamedTuple):
    """The strata's likelihood, or None if the ratios are used, and the notes on that choice."""

    likelihood: StrataLikelihood | None
    diagnostics: tuple[Diagnostic, ...]

    @property
    def meaning(self) -> Meaning:
        return "scale" if self.likelihood is None else "manifold"


class _Manifold(NamedTuple):
    """A stratum that shows a manifold: its dimension, and its points' neighbor distances.

    `distances` are to the neighbors among all the points, and `own_distances` to those within the
    stratum. Another stratum that crosses it changes the first, and noise changes both.
    """

    estimate: Estimate
    distances: np.ndarray
    own_distances: np.ndarray

    @property
    def size(self) -> int:
        return len(self.distances)


class _Finding(NamedTuple):
    """A reason for a meaning: its name in `Diagnostic.values`, and a clause that explains it."""

    meaning: Meaning
    reason: str
    clause: str

    def to_diagnostic(self) -> Diagnostic:
        subject = {
            "manifold": "The dimensions are those of manifolds, with allowance for noise",
            "scale": "The dimensions are those at the scale of the two nearest neighbors",
        }[self.meaning]
        message = f'{subject} (meaning="{self.meaning}"), because {self.clause}.'
        values = {"meaning": self.meaning, "reason": self.reason}
        return Diagnostic(kind="mixture_meaning", message=message, values=values)


def resolve_meaning(
    meaning: Meaning | None, *, xi: float | None, point_mass: float = 0.0, calibrate: bool = True
) -> Meaning | None:
    """Validate `meaning`. An argument that applies only to the ratios implies "scale"."""
    if meaning not in (None, "manifold", "scale"):
        raise ValueError(f'meaning must be "manifold", "scale" or None; got {meaning!r}.')
    is_passed = {
        f"xi={xi!r}": xi is not None,
        f"point_mass={point_mass!r}": point_mass > 0,
        f"calibrate={calibrate!r}": not calibrate,
    }
    scale_arguments = [argument for argument in is_passed if is_passed[argument]]
    if scale_arguments and meaning == "manifold":
        raise ValueError(
            f"{scale_arguments[0]} applies only to the likelihood of the ratios. Omit it, or pass "
            'meaning="scale" in place of meaning="manifold".'
        )
    return "scale" if scale_arguments else meaning


def prepare_points(
    X: Data, options: PreprocessOptions, *, random_seed: RandomSeed, calibrate: bool
) -> Prepared:
    """Preprocess and search `X`, for either meaning. A finished search is used as it is.

    Without `calibrate`, the only steps are those that `options` requests explicitly.
    """
    steps = STRATA_STEPS if calibrate else Steps(scale=bool(options.standardize))
    if not calibrate and not isinstance(X, Prepared | Neighbors):
        X = options.read_table(X)
        if has_missing_values(X.values):
            raise ValueError(
                "calibrate=False uses the distances as they are given, but X has missing values. "
                "Drop them, or pass prepare(X), which imputes them."
            )
    if isinstance(X, Neighbors) or not calibrate:
        options = replace(options, independent=True)
    data = prepare_data(X, options, np.random.default_rng(random_seed), MAX_DEFAULT_Q, steps)
    data.neighbors.dependence.check_recurrent()
    return data


def choose_meaning(data: Prepared, meaning: Meaning | None, *, is_search: bool) -> MeaningChoice:
    """Fit the strata of `data` if `meaning` may need them, and decide whether to use them.

    `is_search` says that the user passed a `Neighbors`. Without noise it keeps the ratios, so that
    its fit can be compared with those of other models of the same ratios.
    """
    finding = _decide_without_strata(data.neighbors, meaning)
    if finding is not None:
        return MeaningChoice(None, (finding.to_diagnostic(),))

    strata, likelihood = _fit_likelihood(data)
    if meaning == "manifold":
        finding = _Finding("manifold", "requested", "the arguments request it")
    else:
        finding = _decide_from_strata(data.neighbors, strata, likelihood, is_search)
    if finding.meaning == "scale":
        return MeaningChoice(None, (finding.to_diagnostic(),))
    return MeaningChoice(
        likelihood, (finding.to_diagnostic(), *_diagnose_missing_manifolds(strata, likelihood))
    )


def find_significant_twonn_estimate(distances: np.ndarray, d: float) -> float | None:
    """Return a TwoNN estimate that is significantly above `d`, or None if noise is negligible.

    `distances` has a row of neighbor distances for each point of a stratum. Its last column ranks
    the points by density, which in a Poisson process is independent of their ratios.
    """
    by_density = distances[np.argsort(distances[:, -1], kind="stable")]
    for fraction in TESTED_FRACTIONS:
        point_count = math.ceil(fraction * len(distances))
        estimate = _estimate_twonn(by_density[:point_count])
        standard_error = 1 / math.sqrt(RATIO_INFORMATION * point_count)
        if math.log(estimate / (MAX_CLEAN_BIAS * d)) > NOISE_Z_THRESHOLD * standard_error:
            return estimate
    return None


def _estimate_twonn(distances: np.ndarray) -> float:
    return 1 / max(np.log(distances[:, 1] / distances[:, 0]).mean(), TIE_TOLERANCE)


def _decide_without_strata(neighbors: Neighbors, meaning: Meaning | None) -> _Finding | None:
    """Return the reason to use the ratios without fitting the strata, if there is one."""
    if meaning == "scale":
        return _Finding("scale", "requested", "the arguments request it")
    requirement = find_unmet_strata_requirement(neighbors)
    if meaning == "manifold":
        if requirement is not None:
            raise ValueError(f'meaning="manifold" requires {requirement}. Pass meaning="scale".')
        return None
    if requirement is not None:
        return _Finding("scale", "unmet_requirement", f"finding manifolds requires {requirement}")
    return None


def _fit_likelihood(data: Prepared) -> tuple[tuple[Stratum, ...], StrataLikelihood]:
    sample = StrataSample.from_prepared(data)
    stratification = fit_strata(sample)
    strata = stratification.strata
    stratum_indices = stratification.log_membership.argmax(axis=1)
    for index, stratum in enumerate(strata):
        stratum_indices[sample.indices[stratum.core_indices]] = index
    likelihood = StrataLikelihood(
        observed=stratum_indices,
        log_membership=np.ascontiguousarray(stratification.log_membership),
        stratum_log_likelihood=np.array([stratum.log_likelihood for stratum in strata]),
    )
    return strata, likelihood


def _decide_from_strata(
    neighbors: Neighbors, strata: tuple[Stratum, ...], likelihood: StrataLikelihood, is_search: bool
) -> _Finding:
    distances = neighbors.table(MAX_DEFAULT_Q).distances
    manifolds = []
    for index, stratum in enumerate(strata):
        if stratum.shows_a_manifold:
            members = np.flatnonzero(likelihood.observed == index)
            own_distances = distances[members]
            if len(members) < neighbors.n_points:
                own_distances = neighbors.subset(members, k=MAX_DEFAULT_Q).distances
            manifolds.append(_Manifold(stratum.estimate(), distances[members], own_distances))
    manifold_fraction = sum(manifold.size for manifold in manifolds) / neighbors.n_points
    if manifold_fraction < MIN_MANIFOLD_FRACTION:
        clause = f"{1 - manifold_fraction:.0%} of the points show no manifold"
        return _Finding("scale", "no_manifold", clause)
    finding = _find_noise(manifolds)
    if finding is None and len(manifolds) > 1 and not is_search:
        finding = _find_unresolved_dimensions(manifolds)
    return finding or _Finding("scale", "negligible_noise", "noise is negligible at that scale")


def _find_noise(manifolds: list[_Manifold]) -> _Finding | None:
    for estimate, _, own_distances in manifolds:
        twonn_d = find_significant_twonn_estimate(own_distances, estimate.d)
        if twonn_d is not None:
            clause = (
                f"noise raises the nearest neighbors' estimate to {twonn_d:.3g} on a manifold of "
                f"dimension {estimate.d:g}"
            )
            return _Finding("manifold", "noise", clause)
    return None


def _find_unresolved_dimensions(manifolds: list[_Manifold]) -> _Finding | None:
    """Return a finding if the ratios would merge two manifolds, or misstate a dimension."""
    for first, second in combinations(manifolds, 2):
        standard_error = math.sqrt((1 / first.size + 1 / second.size) / RATIO_INFORMATION)
        if abs(math.log(second.estimate.d / first.estimate.d)) < MIN_RESOLVED_Z * standard_error:
            clause = (
                f"the ratios of {first.size:,} and {second.size:,} points cannot distinguish the "
                f"dimensions {first.estimate.d:g} and {second.estimate.d:g}"
            )
            return _Finding("manifold", "unresolved_dimensions", clause)
    for estimate, distances, _ in manifolds:
        twonn_d = _estimate_twonn(distances)
        is_raised = find_significant_twonn_estimate(distances, estimate.d) is not None
        if is_raised or not estimate.lower <= round(twonn_d) <= estimate.upper:
            clause = (
                f"the ratios of {len(distances):,} points give {twonn_d:.3g} for one of several "
                f"manifolds, whose dimension is {estimate.d:g}"
            )
            return _Finding("manifold", "unresolved_dimensions", clause)
    return None


def _diagnose_missing_manifolds(
    strata: tuple[Stratum, ...], likelihood: StrataLikelihood
) -> list[Diagnostic]:
    diagnostics = []
    for index, (stratum, size) in enumerate(zip(strata, likelihood.sizes, strict=True)):
        if not stratum.shows_a_manifold:
            message = (
                f"The {size:,} points of component {index} show no manifold, so its dimension is "
                "only a rough estimate."
            )
            values = {"component": index, "size": int(size), "p_manifold": stratum.p_manifold}
            diagnostics.append(Diagnostic("stratum_without_manifold", message, values))
    return diagnostics
