"""The analysis of points in a continuous space, from one neighbor search."""

from functools import partial

import numpy as np
import pandas as pd
import xarray as xr

from idbayes.analysis.estimator_selection import build_debiased_model, select_estimate
from idbayes.analysis.manifold_search import screen_for_strata, search_manifolds
from idbayes.analysis.record import assign_to_one_manifold, tabulate_one_manifold
from idbayes.analysis.result import Analysis
from idbayes.analysis.scales import ScaleEstimate
from idbayes.analysis.uncertainty import describe_bimodality, describe_uncertainty
from idbayes.diagnostics import Diagnostic, DiagnosticKind
from idbayes.latent.linear import pca_dimension
from idbayes.manifold.normalization import select_evenly_spaced_indices
from idbayes.preprocessing.prepared_data import Prepared
from idbayes.ratios.estimators import TwoNN
from idbayes.validation.labels import RowMapping
from idbayes.validation.resources import Resources, run_in_parallel

# The notes on missing values, which differ if the search for strata prepared the data again.
IMPUTATION_DIAGNOSTIC_KINDS: tuple[DiagnosticKind, ...] = ("off_manifold_rows", "imputed_values")
# The linear dimension is estimated from a subsample of about this many entries, within these
# bounds on its number of rows.
FACTOR_SAMPLE_ENTRIES = 2**19
MIN_FACTOR_SAMPLE_ROWS = 1000
MAX_FACTOR_SAMPLE_ROWS = 3000


def analyze_continuous(
    data: Prepared, *, ci_prob: float, rng: np.random.Generator, resources: Resources
) -> Analysis:
    """Estimate the dimension of `data`, and search it for several manifolds.

    The result has one of three forms: several manifolds, one manifold, or the dimension at a
    scale. Each has the scale profile and, for a Euclidean metric, the linear dimension.
    """
    debiased = build_debiased_model(data)
    selected, screening, linear_dimension = run_in_parallel(
        partial(select_estimate, data, debiased, ci_prob),
        partial(screen_for_strata, data),
        partial(_estimate_linear_dimension, data),
        resources=resources,
    )
    search = search_manifolds(screening, debiased)
    build_result = partial(
        Analysis,
        kind="continuous",
        data_description=_describe_size(data),
        ci_prob=ci_prob,
        profile=selected.scale.profile,
        plateau_range=selected.scale.plateau,
        linear=linear_dimension,
        manifold_search_note=search.note,
    )
    manifolds = search.manifolds
    if manifolds is not None:
        return build_result(
            meaning="manifold",
            method=(
                "A mixture of local factor models divides the rows, and neural posterior "
                "estimators, which allow for noise, give each part's dimension."
            ),
            manifolds=manifolds.summarize(ci_prob),
            fits=manifolds.sample_fits(rng) | _sample_scale_fits(selected.scale, rng),
            diagnostics=(*_merge_diagnostics(data, screening.data), *selected.diagnostics),
            assign_rows=manifolds.assign_rows,
            projection=manifolds.project_points(),
            has_count_noise=manifolds.has_counts,
            prepared_data=screening.data,
        )

    debiased_fits = {} if debiased is None else {"Debiased": debiased.sample(random_seed=rng)}
    noise = None if debiased is None or selected.estimand == "scale" else debiased.noise
    build_single_result = partial(
        build_result,
        meaning=selected.estimand,
        method=selected.method,
        manifolds=tabulate_one_manifold(selected.estimate, data.neighbors.n_points, noise),
        fits=debiased_fits | _sample_scale_fits(selected.scale, rng),
        diagnostics=(*data.diagnostics, *selected.diagnostics),
        assign_rows=partial(_assign_to_one_manifold, data.rows),
        spectrum=None if debiased is None else debiased.spectrum,
        prepared_data=data,
    )
    if selected.estimand == "scale":
        manifold_interval = None if debiased is None else debiased.estimate(ci_prob)[1:]
        return build_single_result(radius=selected.scale.radius, bounds=manifold_interval)
    if debiased is None:  # A closed curve.
        return build_single_result()
    return build_single_result(
        noise=noise,
        probabilities=debiased.probabilities(),
        tiers=describe_bimodality(debiased, ci_prob),
        uncertainty_note=describe_uncertainty(debiased, ci_prob),
    )


def _estimate_linear_dimension(data: Prepared) -> int | None:
    """Return `pca_dimension` of a subsample of the points, or None for a non-Euclidean metric."""
    neighbors = data.neighbors
    if neighbors.metric is None or not neighbors.metric.is_euclidean:
        return None
    sample_size = np.clip(
        FACTOR_SAMPLE_ENTRIES // (neighbors.n_columns or 1),
        MIN_FACTOR_SAMPLE_ROWS,
        MAX_FACTOR_SAMPLE_ROWS,
    )
    point_indices = select_evenly_spaced_indices(neighbors.n_points, sample_size)
    if data.table.values is None or neighbors.metric.name != "euclidean":
        return pca_dimension(neighbors.coordinates(neighbors.positions[point_indices]))
    # The factor model needs neither scaling nor imputation, and must receive counts as counts.
    return pca_dimension(data.read_raw_points(point_indices))


def _sample_scale_fits(scale: ScaleEstimate, rng: np.random.Generator) -> dict[str, xr.DataTree]:
    """Return the posteriors of the dimension at a scale, by model name."""
    return {
        "GRIDE": scale.model.sample(random_seed=rng),
        "TwoNN": TwoNN(scale.neighbors).sample(random_seed=rng),
    }


def _merge_diagnostics(data: Prepared, strata_data: Prepared) -> list[Diagnostic]:
    """Return the diagnostics of `data`, with those on missing values taken from `strata_data`."""
    return [
        *(each for each in data.diagnostics if each.kind not in IMPUTATION_DIAGNOSTIC_KINDS),
        *(each for each in strata_data.diagnostics if each.kind in IMPUTATION_DIAGNOSTIC_KINDS),
    ]


def _describe_size(data: Prepared) -> str:
    neighbors = data.neighbors
    row_noun = "centers" if neighbors.has_centers else "rows"
    row_count = f"{len(data.table.labels):,} {row_noun}"
    if neighbors.n_columns is None:
        return f"{row_count}."
    return f"{row_count} x {neighbors.n_columns:,} columns."


def _assign_to_one_manifold(rows: RowMapping) -> pd.DataFrame:
    """Return each input row's "manifold" and "probability", with NaN for a dropped row."""
    assignments = assign_to_one_manifold(rows.labels)
    is_dropped = np.zeros(assignments.shape, dtype=bool)
    is_dropped[rows.dropped_rows] = True
    return assignments.mask(is_dropped)
