"""The observations of a mixture of manifolds: the strata's, or those of `LocalDimension`."""

from collections.abc import Callable

import numpy as np
import xarray as xr

from idbayes.core.schema import get_draws, get_group
from idbayes.manifold.local_likelihood import ROW_ESTIMATE_NAME, RowLikelihood, get_nuisance_draws
from idbayes.mixtures.strata_likelihood import StrataLikelihood

# Maps the index (chain, draw) to each point's log likelihood (row) under each label (column).
type LabelLogLikelihood = Callable[[tuple[int, ...]], np.ndarray]


def find_manifold_observation(fit: xr.DataTree) -> str | None:
    """Return the name of the variable in which `fit` observes manifolds by point, if it has one."""
    observed_names = get_group(fit, "observed_data").data_vars
    candidates = (StrataLikelihood.name, ROW_ESTIMATE_NAME)
    return next((name for name in candidates if name in observed_names), None)


def restore_label_log_likelihood(fit: xr.DataTree, name: str) -> LabelLogLikelihood:
    """Return the likelihood of the variable `name`, from `find_manifold_observation`."""
    d = get_draws(fit, "d")
    if name == StrataLikelihood.name:
        strata_likelihood = StrataLikelihood.from_fit(fit)
        return lambda index: strata_likelihood.compute_label_log_likelihood(d[index])

    row_likelihood = RowLikelihood.from_fit(fit)
    row_count = len(row_likelihood.power)
    errors, sigmas = get_nuisance_draws(fit)

    def compute_label_log_likelihood(index: tuple[int, ...]) -> np.ndarray:
        columns = [
            row_likelihood.compute_log_likelihood(
                np.full(row_count, component_d), errors[index], sigmas[index]
            )
            for component_d in d[index]
        ]
        return np.column_stack(columns)

    return compute_label_log_likelihood
