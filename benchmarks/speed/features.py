"""Calls in one warm process: the shortest of a few runs, and its ratio to a baseline's."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import anndata
import numpy as np
import pandas as pd
import skdim
from sklearn.decomposition import PCA, FactorAnalysis
from sklearn.manifold import Isomap, LocallyLinearEmbedding
from sklearn.neighbors import NearestNeighbors

import idbayes as idb
from benchmarks.factors import estimate_by_parallel_analysis
from benchmarks.reporting import measure_seconds
from benchmarks.speed import Measurements, data

DATA_SHAPES = ((600, 40), (8000, 300))
GROUP_COUNT = 4
MAX_RUNS = 5
# A call is not repeated if its first run takes this long.
MAX_FIRST_RUN_SECONDS = 10
# The repetitions stop once they have taken this long in total.
MAX_REPETITION_SECONDS = 1
INTERFACES = {
    "array": np.asarray,
    "table": lambda X: pd.DataFrame(X).add_prefix("x"),
    "AnnData": anndata.AnnData,
}


def search_neighbors(X: np.ndarray, k: int, p: int = 2) -> Any:
    return NearestNeighbors(n_neighbors=k, p=p).fit(X).kneighbors()


def make_group_labels(X: Any) -> np.ndarray:
    return np.arange(X.shape[0]) % GROUP_COUNT


def make_times(X: Any) -> np.ndarray:
    return np.random.default_rng(0).random(X.shape[0])


def fit_each_group(estimator_class: type, X: np.ndarray) -> list:
    """Fit `estimator_class` to each group of `make_group_labels`."""
    return [estimator_class().fit(X[group::GROUP_COUNT]) for group in range(GROUP_COUNT)]


def sample_model(model_class: type, X: Any, **options: Any) -> Any:
    return model_class(X, **options).sample(random_seed=0, progressbar=False)


BASELINES = {
    "FisherS": lambda X: skdim.id.FisherS().fit(X),
    "scikit-dimension's TwoNN": lambda X: skdim.id.TwoNN().fit(X),
    "scikit-dimension's TwoNN on each": lambda groups: [skdim.id.TwoNN().fit(X) for X in groups],
    "scikit-dimension's MLE": lambda X: skdim.id.MLE().fit_transform_pw(X),
    "FisherS on each group": partial(fit_each_group, skdim.id.FisherS),
    "MLE on each group": partial(fit_each_group, skdim.id.MLE),
    "16 neighbours": partial(search_neighbors, k=16),
    "256 neighbours": partial(search_neighbors, k=256),
    "256 Manhattan neighbours": lambda X: search_neighbors(X[:, :8].round(1), k=256, p=1),
    "local PCA": lambda X: skdim.id.lPCA().fit_pw(X[:2000]),
    "PCA": lambda X: PCA().fit(X),
    "sparse PCA of 50 axes": lambda X: PCA(50, svd_solver="arpack").fit_transform(X),
    "parallel analysis": lambda X: estimate_by_parallel_analysis(
        (X - X.mean(axis=0)) / X.std(axis=0), np.random.default_rng(0)
    ),
    "FactorAnalysis": lambda X: FactorAnalysis(6).fit(X),
    "Isomap": lambda X: Isomap(n_components=5).fit_transform(X),
    "LLE": lambda X: LocallyLinearEmbedding(n_neighbors=20, n_components=6).fit_transform(X),
}
# Each feature is a call, and the name of its baseline.
FEATURES = {
    "analyze": (lambda X: repr(idb.analyze(X)), "FisherS"),
    "prepare": (idb.prepare, "16 neighbours"),
    "Neighbors": (idb.Neighbors, "16 neighbours"),
    "TwoNN": (partial(sample_model, idb.TwoNN), "scikit-dimension's TwoNN"),
    "GRIDE": (partial(sample_model, idb.GRIDE), "scikit-dimension's MLE"),
    "BIDE": (partial(sample_model, idb.BIDE), "scikit-dimension's MLE"),
    "ABIDE": (partial(sample_model, idb.ABIDE), "256 neighbours"),
    "scale_profile": (idb.scale_profile, "256 neighbours"),
    "ScaleCurve": (partial(sample_model, idb.ScaleCurve), "256 neighbours"),
    "Debiased": (partial(sample_model, idb.Debiased), "FisherS"),
    "curved_spectrum": (idb.curved_spectrum, "local PCA"),
    "HidalgoDP": (partial(sample_model, idb.HidalgoDP), "scikit-dimension's MLE"),
    "LocalDimension": (lambda X: idb.LocalDimension().fit(X), "scikit-dimension's MLE"),
    "Factors": (partial(sample_model, idb.Factors), "parallel analysis"),
    "Factors at a number": (partial(sample_model, idb.Factors, n_factors=6), "FactorAnalysis"),
    "pca_dimension": (idb.pca_dimension, "parallel analysis"),
    "effective_rank": (idb.effective_rank, "PCA"),
    "Embedding at a size": (lambda X: idb.Embedding(5).fit_transform(X), "Isomap"),
    "Embedding choosing": (lambda X: idb.Embedding().fit_transform(X), "Isomap"),
    "AdaptiveLLE": (lambda X: idb.AdaptiveLLE(6).fit_transform(X), "LLE"),
    "select_variables": (idb.select_variables, "parallel analysis"),
    "Groups": (
        lambda X: sample_model(idb.Groups, X, by=make_group_labels(X)),
        "FisherS on each group",
    ),
    "Groups at a scale": (
        lambda X: sample_model(idb.Groups, X, by=make_group_labels(X), meaning="scale"),
        "MLE on each group",
    ),
    "Regression": (
        lambda X: sample_model(idb.Regression, X, covariates=make_times(X)),
        "FisherS on each group",
    ),
    "Drift": (lambda X: sample_model(idb.Drift, X, time=make_times(X)), "FisherS on each group"),
    "dimension_by_cloud": (
        lambda X: idb.dimension_by_cloud(X, by=make_group_labels(X)),
        "MLE on each group",
    ),
}
# The calls of `FEATURES`, and those that need data of a special form.
CALLS = {
    **{name: call for name, (call, _) in FEATURES.items()},
    "Groups of clouds": partial(sample_model, idb.Groups),
    "I3D": lambda X: sample_model(idb.I3D, (10 * X[:, :8]).round()),
}
# Each case is a call, its baseline, a generator, a row count and a column count.
STRESS_CASES = [
    ("analyze", "sparse PCA of 50 axes", data.make_counts, 16_000, 12_000),
    ("analyze", "FisherS", data.make_embeddings, 2500, 512),
    ("scale_profile", "256 neighbours", data.make_embeddings, 2500, 512),
    ("LocalDimension", "scikit-dimension's MLE", data.make_embeddings, 16_000, 512),
    ("LocalDimension", "scikit-dimension's MLE", data.make_embeddings, 2000, 768),
    ("Embedding at a size", "Isomap", data.make_wavy, 2000, 1000),
    ("Embedding choosing", "Isomap", data.make_wavy, 2000, 1000),
    ("TwoNN", "scikit-dimension's TwoNN", data.make_curved, 10_000, 3072),
    ("Groups of clouds", "scikit-dimension's TwoNN on each", data.make_clouds, 100_000, 384),
    ("I3D", "256 Manhattan neighbours", data.make_curved, 10_000, 8),
]


def measure_shortest_time(call: Callable, X: Any) -> float:
    """Return the shortest time of `call(X)`. Repetition excludes imports and compilation."""
    first_seconds = measure_seconds(call, X)
    if first_seconds >= MAX_FIRST_RUN_SECONDS:
        return first_seconds
    repetition_seconds = []
    while (
        len(repetition_seconds) < MAX_RUNS - 1 and sum(repetition_seconds) < MAX_REPETITION_SECONDS
    ):
        repetition_seconds.append(measure_seconds(call, X))
    return min(first_seconds, *repetition_seconds)


def generate_interface_measurements(seed: int) -> Measurements:
    """Time each feature on a small and a large noisy manifold, through each of `INTERFACES`."""

    @cache
    def make_data(n: int, p: int) -> np.ndarray:
        return data.make_curved(np.random.default_rng(seed), n, p)

    @cache
    def measure_baseline(baseline: str, n: int, p: int) -> float:
        return measure_shortest_time(BASELINES[baseline], make_data(n, p))

    def measure_feature(name: str, n: int, p: int) -> dict[str, Any]:
        call, baseline = FEATURES[name]
        seconds = {
            interface: measure_shortest_time(call, convert(make_data(n, p)))
            for interface, convert in INTERFACES.items()
        }
        baseline_seconds = measure_baseline(baseline, n, p)
        ratio = max(seconds.values()) / baseline_seconds
        return {**seconds, "baseline": baseline, "its time": baseline_seconds, "ratio": ratio}

    for n, p in DATA_SHAPES:
        for name in FEATURES:
            yield f"{name}, {n:,} x {p:,}", partial(measure_feature, name, n, p)


def measure_stress_case(name: str, baseline: str, make_data: Callable[[], Any]) -> dict[str, Any]:
    X = make_data()
    seconds = measure_shortest_time(CALLS[name], X)
    baseline_seconds = measure_shortest_time(BASELINES[baseline], X)
    ratio = seconds / baseline_seconds
    return {"idbayes": seconds, "baseline": baseline, "its time": baseline_seconds, "ratio": ratio}


def generate_shape_measurements(seed: int) -> Measurements:
    """Time each feature on the kind of data for which it is slowest."""
    for name, baseline, generator, n, p in STRESS_CASES:
        title = f"{name}, {generator.__name__.removeprefix('make_')}, {n:,} x {p:,}"
        make_data = partial(generator, np.random.default_rng(seed), n, p)
        yield title, partial(measure_stress_case, name, baseline, make_data)
