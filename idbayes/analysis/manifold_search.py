"""The search for several manifolds of different dimensions.

A quick test examines all data that meets the requirements of `fit_strata`. The full search runs if
that test, or Debiased's probability of several manifolds, gives a sign of them.
"""

from typing import NamedTuple

import numpy as np

from idbayes.analysis.manifolds import Manifolds
from idbayes.manifold.debiased import Debiased
from idbayes.manifold.strata.coordinates import STRATA_STEPS
from idbayes.manifold.strata.stratification import (
    StrataSample,
    find_unmet_strata_requirement,
    fit_strata,
)
from idbayes.preprocessing.prepared_data import Prepared, prepare_data

# This probability of several manifolds, from Debiased, is a sign of them.
MIN_MIXTURE_PROBABILITY = 0.02
# Manifolds that hold less of the points do not describe the data set.
MIN_MANIFOLD_FRACTION = 0.5


class Screening(NamedTuple):
    """The outcome of the quick test. `sample` is None if `data` does not meet its requirements."""

    data: Prepared
    sample: StrataSample | None
    has_signs: bool


class ManifoldSearch(NamedTuple):
    """The outcome of `search_manifolds`: the report's sentence on it, and any `manifolds`."""

    note: str
    manifolds: Manifolds | None = None


def screen_for_strata(data: Prepared) -> Screening:
    """Apply the quick test to `data`, with the rows that it dropped for their missing values."""
    if any(diagnostic.kind == "off_manifold_rows" for diagnostic in data.diagnostics):
        # The generator is separate, so that the other results do not depend on this search.
        rng = np.random.default_rng(0)
        data = prepare_data(data.table, data.preprocessor.options, rng, steps=STRATA_STEPS)
    if find_unmet_strata_requirement(data.neighbors) is not None:
        return Screening(data, sample=None, has_signs=False)
    sample = StrataSample.from_prepared(data)
    return Screening(data, sample, sample.has_signs_of_strata())


def search_manifolds(screening: Screening, debiased: Debiased | None) -> ManifoldSearch:
    """Decide whether the screened points lie on several manifolds.

    `debiased` is the model of all the points, or None if it does not apply to them.
    """
    if screening.sample is None:
        requirement = find_unmet_strata_requirement(screening.data.neighbors)
        return ManifoldSearch(f"Not examined: that needs {requirement}.")
    p_several = 0.0 if debiased is None else debiased.likelihood.p_several_manifolds
    if not screening.has_signs and p_several < MIN_MIXTURE_PROBABILITY:
        return ManifoldSearch("There is no sign of several manifolds.")

    stratification = fit_strata(screening.sample)
    if len(stratification.strata) == 1:
        return ManifoldSearch("A search found no parts that differ in dimension.")
    manifolds = Manifolds.from_stratification(screening.sample, stratification)
    unassigned_count = len(manifolds.labels) - manifolds.sizes.sum()
    unassigned_fraction = unassigned_count / len(manifolds.labels)
    if len(manifolds.strata) < 2 or 1 - unassigned_fraction < MIN_MANIFOLD_FRACTION:
        return ManifoldSearch(
            f"Some parts differ, but {unassigned_fraction:.0%} of the rows lie near no manifold. "
            "LocalDimension estimates each row's dimension."
        )
    if unassigned_count == 0:
        return ManifoldSearch("", manifolds)
    note = (
        f"The other {unassigned_fraction:.0%} of the rows ({unassigned_count:,} points) lie near "
        "no manifold, and are assigned to none."
    )
    return ManifoldSearch(note, manifolds)
