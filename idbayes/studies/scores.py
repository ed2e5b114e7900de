"""`dimension_by_cloud`: a dimension for each of many point clouds, from all of its own points."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

import numpy as np
import pandas as pd
from scipy import special

from idbayes.diagnostics import Diagnostic
from idbayes.exceptions import warn, warn_each
from idbayes.neighbors.metrics import MetricName
from idbayes.preprocessing.options import PreprocessOptions
from idbayes.studies.estimand import Estimand
from idbayes.studies.group_input import search_groups
from idbayes.studies.likelihood import GroupLikelihood
from idbayes.studies.matching import GroupMatcher
from idbayes.studies.samples import GroupSample
from idbayes.typing import DataSets, Period, PerRow
from idbayes.validation.parameters import RandomSeed, check_count, get_interval_levels
from idbayes.validation.progress import show_progress

# With n2 / n1 at this value, one ratio holds nearly all the information of the n2 distances.
ORDER_RATIO = 5


@show_progress("Scoring clouds")
def dimension_by_cloud(
    X: DataSets,
    *,
    by: PerRow | None = None,
    n_neighbors: int = 20,
    ci_prob: float = 0.95,
    columns: Literal["auto", "all"] = "auto",
    standardize: bool | None = None,
    metric: MetricName | None = None,
    period: Period | None = None,
    independent: bool = True,
    random_seed: RandomSeed = 0,
    n_jobs: int | None = None,
    memory: float | str | None = None,
) -> pd.DataFrame:
    """Return each cloud's own dimension at a scale, as a score for texts, images or cells.

    It is the Levina-Bickel maximum-likelihood estimate, from all of the cloud's points and without
    denoising. That depends on the number of points, so a warning says if the clouds' sizes change
    it by more than its standard error. To test whether groups differ, use `Groups`.

    Parameters
    ----------
    X, by
        The clouds, as in `Groups`.
    n_neighbors : int
        Every cloud needs more points than this.
    ci_prob : float
        The probability of the interval.
    independent : bool
        By default every distinct point counts, as in the published score. False merges
        near-duplicates and thins dependent rows.
    columns, standardize, metric, period, random_seed : optional
        As in `prepare`.
    n_jobs, memory : optional
        The threads and the memory budget of the searches, as in `Neighbors`.

    Returns
    -------
    DataFrame
        For each cloud, `d` with its `lower` and `upper`, and its `size` in distinct points.
        `matched` is its estimate at the smallest cloud's size, averaged over all subsamples of
        that size, and so does not depend on its own size.

    References
    ----------
    The estimate is that of :cite:t:`levina2004`. Its interval and the matching of sizes are this
    project's own.

    Examples
    --------
    >>> import idbayes as idb
    >>> clouds = [idb.datasets.sphere(n, d=d, random_seed=0).X for n, d in [(200, 2), (150, 3)]]
    >>> idb.dimension_by_cloud(clouds)["d"].round().tolist()
    [2.0, 3.0]
    """
    z = special.ndtri(get_interval_levels(ci_prob)[1])
    n2 = check_count("n_neighbors", n_neighbors, 2)
    n1 = max(n2 // ORDER_RATIO, 1)
    estimand = Estimand.from_arguments(meaning="scale", n1=n1, n2=n2, calibrate=True, match=False)
    options = PreprocessOptions(
        columns=columns,
        standardize=standardize,
        metric=metric,
        period=period,
        independent=independent,
        n_jobs=n_jobs,
        memory=memory,
    )
    matcher = GroupMatcher(estimand=estimand, options=options)
    groups = search_groups(X, by=by, matcher=matcher, rng=np.random.default_rng(random_seed))
    samples = groups.study.samples
    warn_each(matcher.finalize(groups.study))

    log_distances = _compute_mean_log_distances(samples)
    d = 1 / (log_distances[:, -1] - log_distances[:, :-1].mean(axis=1))
    likelihood = GroupLikelihood.from_samples(groups.study, orders=(n1, n2), calibrate=True)
    standard_errors = likelihood.estimates.standard_error
    sizes = np.array([sample.pool_size for sample in samples])

    # The estimate is inversely proportional to the mean log ratio.
    log_ratios = log_distances[:, -1] - log_distances[:, n1 - 1]
    matcher.estimand = replace(estimand, match=True)
    matcher.match_sizes(samples)
    matched_log_distances = _compute_mean_log_distances(samples)
    matched_log_ratios = matched_log_distances[:, -1] - matched_log_distances[:, n1 - 1]
    matching_factors = log_ratios / matched_log_ratios
    _warn_if_size_confounds(sizes, matching_factors, standard_errors)

    return pd.DataFrame(
        {
            "d": d,
            "lower": d * np.exp(-z * standard_errors),
            "upper": d * np.exp(z * standard_errors),
            "size": sizes,
            "matched": d * matching_factors,
        },
        index=pd.Index(groups.names, name="cloud", tupleize_cols=False),
    )


def _compute_mean_log_distances(samples: Sequence[GroupSample]) -> np.ndarray:
    """Return the mean log distance to each neighbor, with a row for each of `samples`."""
    tables = [sample.get_search_result().table for sample in samples]
    return np.array([np.log(table.distances).mean(axis=0) for table in tables])


def _warn_if_size_confounds(
    sizes: np.ndarray, matching_factors: np.ndarray, standard_errors: np.ndarray
) -> None:
    """Warn if the range of `sizes` changes log d by more than the median of `standard_errors`.

    `matching_factors` are the factors by which each estimate changes at the smallest size. Their
    logarithms are regressed on the log relative sizes, through the origin.
    """
    if sizes.min() == sizes.max():
        return
    log_sizes = np.log(sizes / sizes.min())
    slope = -(log_sizes @ np.log(matching_factors)) / (log_sizes @ log_sizes)
    log_size_effect = slope * log_sizes.max()
    if abs(log_size_effect) > np.median(standard_errors):
        factor = float(np.exp(log_size_effect))
        warn(
            Diagnostic(
                kind="size_confounding",
                message=(
                    f"Size alone changes d: the estimate from {sizes.max():,} points is "
                    f"{factor:.2f} times that from {sizes.min():,}. To compare clouds of different "
                    "sizes, use the column 'matched'."
                ),
                values={"factor": factor, "min_size": sizes.min(), "max_size": sizes.max()},
            )
        )
