"""`analyze`: the intrinsic dimension of any supported input, with the evidence for it."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import Literal

import numpy as np

from idbayes.analysis.continuous import analyze_continuous
from idbayes.analysis.discrete import analyze_discrete
from idbayes.analysis.result import Analysis
from idbayes.core.profile import MAX_ORDER
from idbayes.core.scalar_model import TooFewPointsWarning
from idbayes.diagnostics import Diagnostic
from idbayes.exceptions import collect_warnings
from idbayes.neighbors.metrics import MetricName
from idbayes.preprocessing.neighbors import Neighbors
from idbayes.preprocessing.options import PreprocessOptions
from idbayes.preprocessing.prepared_data import Prepared, prepare_data
from idbayes.typing import Data, Graph, Period, PerRow, Sequences
from idbayes.validation.data_kind import detect_data_kind
from idbayes.validation.parameters import RandomSeed, check_count, get_interval_levels
from idbayes.validation.progress import show_progress
from idbayes.validation.resources import limit_blas_threads

DATA_KINDS = ("continuous", "discrete", "graph")
MIN_MAX_POINTS = 100  # The number of points that Debiased requires.


@show_progress("Analyzing")
def analyze(
    X: Data | Sequences | Graph,
    *,
    kind: str | None = None,
    columns: Literal["auto", "all"] = "auto",
    standardize: bool | None = None,
    metric: MetricName | None = None,
    period: Period | None = None,
    order: PerRow | None = None,
    runs: PerRow | None = None,
    independent: bool = False,
    var_names: str | Sequence[str] | None = None,
    representation: str | None = None,
    ignore_weights: bool = False,
    ci_prob: float = 0.95,
    max_points: int | Literal["auto"] = "auto",
    n_jobs: int | None = None,
    memory: float | str | None = None,
    random_seed: RandomSeed = 0,
    progressbar: bool | None = None,
) -> Analysis:
    """Estimate the data's dimension, the scale at which it holds, and whether it varies by region.

    Parameters
    ----------
    X : array-like, table, AnnData, Prepared, Neighbors, posterior draws, sequences or graph
        A row for each point, or a graph.
    kind : {"continuous", "discrete", "graph"}, optional
        "discrete" is for lattices and sequences. By default, only aligned sequences and the
        Hamming metric imply it, and integers are treated as rounded measurements. An edge list
        requires "graph", or columns with names such as source and target.
    columns, standardize, metric, period, order, runs, independent, var_names, representation
        As in `prepare`. For discrete data, `metric` and `period` are as in `I3D`.
    ignore_weights : bool
        Count every edge of a weighted graph as one hop.
    ci_prob : float
        The probability of the credible interval.
    max_points : int or "auto"
        Larger data is subsampled to this many rows, as in `prepare`.
    n_jobs, memory : optional
        The number of threads, and the memory budget for preprocessing and searching continuous
        data, as in `Neighbors`.
    random_seed : int or Generator, optional
        Makes the random draws reproducible.
    progressbar : bool, optional
        False hides the progress indicator that a terminal or a notebook shows during a long call.

    Returns
    -------
    Analysis
        The estimators' warnings are collected in its `notes` and `diagnostics`.

    References
    ----------
    This procedure is this project's own. It builds on `Debiased`, and on GRIDE by
    :cite:t:`denti2022`. The noise floor follows the distribution of :cite:t:`marchenko1967`.

    Examples
    --------
    >>> import idbayes as idb
    >>> result = idb.analyze(idb.datasets.swiss_roll(1000, random_seed=0).X)
    >>> result.meaning, result.d, result.n_manifolds, result.linear
    ('manifold', 2.0, 1, 3)
    """
    get_interval_levels(ci_prob)  # Raises ValueError if ci_prob is invalid.
    if max_points != "auto":
        check_count("max_points", max_points, MIN_MAX_POINTS)
    options = PreprocessOptions(
        columns=columns,
        standardize=standardize,
        metric=metric,
        period=period,
        order=order,
        runs=runs,
        independent=independent,
        var_names=var_names,
        representation=representation,
        max_points=max_points,
        n_jobs=n_jobs,
        memory=memory,
    )
    resources = options.get_resources(progressbar=progressbar is not False)
    kind = _resolve_kind(X, kind, options)
    rng = np.random.default_rng(random_seed)

    # Every estimator takes its default thread count from BLAS, so this limit reaches them all.
    thread_limit = nullcontext() if n_jobs is None else limit_blas_threads(resources.n_jobs)
    warning_diagnostics: list[Diagnostic] = []
    # TooFewPointsWarning recommends Debiased, which this function already applies.
    with collect_warnings(warning_diagnostics, TooFewPointsWarning), thread_limit:
        if kind == "continuous":
            data = prepare_data(X, options, rng, k=MAX_ORDER)
            data.neighbors.dependence.check_recurrent()
            result = analyze_continuous(data, ci_prob=ci_prob, rng=rng, resources=resources)
        else:
            result = analyze_discrete(
                X, options, kind=kind, ignore_weights=ignore_weights, ci_prob=ci_prob, rng=rng
            )
    unique_diagnostics = dict.fromkeys([*result.diagnostics, *warning_diagnostics])
    return replace(result, diagnostics=tuple(unique_diagnostics))


def _resolve_kind(X: Data | Sequences | Graph, kind: str | None, options: PreprocessOptions) -> str:
    """Return `kind` after validating it, or the kind detected from `X` if it is None."""
    if kind is not None and kind not in DATA_KINDS:
        raise ValueError(f"kind must be one of {', '.join(DATA_KINDS)}; got {kind!r}.")
    if isinstance(X, Prepared | Neighbors):
        if kind not in (None, "continuous"):
            raise ValueError(
                f"This data is already searched, as continuous points. For kind={kind!r}, pass "
                "the original data."
            )
        return "continuous"
    if kind is not None:
        return kind
    return detect_data_kind(
        X,
        metadata_keys=(options.order, options.runs),
        exclude_metadata=options.columns == "auto",
        metric=options.metric,
    )
