"""How well the mixtures at a scale recover each point's dimension in noise-free data.

python -m benchmarks.hidalgo_accuracy [CASE ...] [--seeds 5] [--intrinsic-seeds 0] [--loo]
"""

import warnings
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.metrics import normalized_mutual_info_score

import idbayes as idb
from benchmarks.arguments import parse_arguments
from benchmarks.peers import run_intrinsic
from idbayes import datasets
from idbayes.datasets import Dataset

# Column 1 is each point's median d, column 2 its cluster and column 3 the sampler's seconds.
INTRINSIC_SCRIPT = """
set.seed({seed})
seconds <- system.time(fit <- Hidalgo(X, verbose = FALSE{settings}))[["elapsed"]]
result <- cbind(apply(fit$id_postpr, 2, median), {clusters}, seconds)
"""
SALSO_CLUSTERS = "as.integer(clustering(fit, clustering_method = 'salso')$clust)"
COLUMN_COUNT = 10
RERUN_SEED = 1000
NOT_CONVERGED_KINDS = ("not_converged", "mixture_not_converged")


class IntrinsicFit(NamedTuple):
    """intRinsic's median dimension and cluster label for each point, and its sampling time."""

    medians: np.ndarray
    labels: np.ndarray
    seconds: float


def make_gaussian(rng: np.random.Generator, n: int, d: int) -> Dataset:
    return Dataset(rng.standard_normal((n, d)), d)


def embed_component(data: Dataset, *, scale: float = 1, shift: float = 0) -> Dataset:
    """Pad `data` with zeros to `COLUMN_COUNT` columns, then scale and shift every column."""
    X = np.pad(data.X, ((0, 0), (0, COLUMN_COUNT - data.X.shape[1])))
    return Dataset(X * scale + shift, data.d)


def stack_components(*components: Dataset) -> Dataset:
    """Return the rows of all `components`, each labeled with its dimension."""
    d = np.concatenate([np.full(len(component.X), component.d) for component in components])
    return Dataset(np.vstack([component.X for component in components]), d, labels=d)


def make_curved_mixture(rng: np.random.Generator, shift: float) -> Dataset:
    roll = datasets.swiss_roll(2500, random_seed=rng)
    spiral = datasets.noisy_spiral(300, noise=0, n_columns=COLUMN_COUNT, random_seed=rng)
    sphere = datasets.sphere(900, d=5, n_columns=COLUMN_COUNT, random_seed=rng)
    return stack_components(
        embed_component(roll, scale=1 / 8),
        embed_component(spiral, shift=shift),
        embed_component(sphere, shift=-shift),
    )


def make_rare_component(rng: np.random.Generator) -> Dataset:
    sphere = datasets.sphere(2900, d=3, random_seed=rng)
    strip = datasets.moebius_strip(100, random_seed=rng)
    return stack_components(embed_component(sphere), embed_component(strip, scale=0.5, shift=0.5))


def make_small_mixture(rng: np.random.Generator) -> Dataset:
    circle = datasets.sphere(80, d=1, random_seed=rng)
    gaussian = make_gaussian(rng, n=120, d=3)
    return stack_components(embed_component(circle), embed_component(gaussian, shift=1))


def make_equal_clusters(rng: np.random.Generator) -> Dataset:
    """Return 20 separate Gaussians of one dimension."""
    clusters = [make_gaussian(rng, n=100, d=3) for _ in range(20)]
    return stack_components(
        *(embed_component(cluster, shift=10 * index) for index, cluster in enumerate(clusters))
    )


CASES = {
    "separated": lambda rng: datasets.five_gaussians(separation=3, random_seed=rng),
    "overlapping": lambda rng: datasets.five_gaussians(separation=1, random_seed=rng),
    "gaussian": partial(make_gaussian, n=2000, d=4),
    "cube": lambda rng: datasets.cube(2000, d=3, random_seed=rng),
    "roll": lambda rng: datasets.swiss_roll(2000, random_seed=rng),
    "curved": partial(make_curved_mixture, shift=1),
    "curved-crossing": partial(make_curved_mixture, shift=0),
    "rare": make_rare_component,
    "small": make_small_mixture,
    "blobs": make_equal_clusters,
}


def compute_scores(data: Dataset, medians: np.ndarray, labels: np.ndarray) -> dict[str, float]:
    """Return the mean relative error of `medians`, and the NMI and the number of `labels`."""
    expected = np.broadcast_to(data.d, len(medians))
    is_mixture = np.ptp(expected) > 0
    return {
        "error": np.mean(abs(medians - expected) / expected),
        "nmi": normalized_mutual_info_score(expected, labels) if is_mixture else np.nan,
        "manifolds": len(set(labels)),
    }


def fit_intrinsic(
    X: np.ndarray, seed: int, settings: str = "", clusters: str = SALSO_CLUSTERS
) -> IntrinsicFit:
    """Run intRinsic's Hidalgo with the extra R arguments `settings`, and label by `clusters`."""
    script = INTRINSIC_SCRIPT.format(seed=seed, settings=settings, clusters=clusters)
    table = run_intrinsic(script, X)
    return IntrinsicFit(medians=table[:, 0], labels=table[:, 1], seconds=table[0, 2])


def has_chain_disagreement(caught: list[warnings.WarningMessage]) -> bool:
    """Return whether one of the `caught` warnings reports that the chains disagree."""
    diagnostics = [
        warning.message.args[0]
        for warning in caught
        if issubclass(warning.category, idb.IDBayesWarning)
    ]
    return any(diagnostic.kind in NOT_CONVERGED_KINDS for diagnostic in diagnostics)


def score_mixture(
    model_class: type, data: Dataset, neighbors: idb.Neighbors, seed: int
) -> tuple[pd.Series, dict[str, float]]:
    """Fit `model_class`, and return each point's median dimension and the fit's scores."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        fit = model_class(neighbors, meaning="scale").sample(random_seed=seed, progressbar=False)
        medians = idb.point_dimension(fit)["median"]
        labels = idb.partition(fit)["label"]
    scores = compute_scores(data, medians, labels)
    scores["disagreed"] = has_chain_disagreement(caught)
    return medians, scores


def compute_loo_gain(model_class: type, neighbors: idb.Neighbors, seed: int) -> dict[str, float]:
    """Return the mixture's gain in elpd over TwoNN, and its standard error."""
    options = {"draws": 250, "random_seed": seed, "log_likelihood": True, "progressbar": False}
    fits = {
        "mixture": model_class(neighbors, meaning="scale").sample(**options),
        "TwoNN": idb.TwoNN(neighbors).sample(**options),
    }
    table = idb.compare(fits)
    return {"loo_gain": table["elpd"]["mixture"] - table["elpd"]["TwoNN"], "se": table["dse"].max()}


def score_case(
    case: str, *, seed_count: int, intrinsic_seed_count: int, loo: bool
) -> Iterator[dict]:
    """Yield the scores of each model on each seed of `case`."""
    for seed in range(seed_count):
        data = CASES[case](np.random.default_rng(seed))
        neighbors = idb.Neighbors(data, k=20)
        for model_class in (idb.Hidalgo, idb.HidalgoDP):
            medians, scores = score_mixture(model_class, data, neighbors, seed)
            if loo and seed == 0:
                rerun_medians, _ = score_mixture(model_class, data, neighbors, RERUN_SEED)
                scores["rerun"] = np.mean(abs(rerun_medians / medians - 1))
                scores |= compute_loo_gain(model_class, neighbors, seed)
            yield {"model": model_class.__name__, **scores}
        if seed < intrinsic_seed_count:
            fit = fit_intrinsic(data.X, seed)
            yield {"model": "intRinsic", **compute_scores(data, fit.medians, fit.labels)}


def main() -> None:
    arguments = parse_arguments(__doc__, parts=CASES, seeds=5, intrinsic_seeds=0, loo=False)
    for case in arguments.parts:
        rows = score_case(
            case,
            seed_count=arguments.seeds,
            intrinsic_seed_count=arguments.intrinsic_seeds,
            loo=arguments.loo,
        )
        by_model = pd.DataFrame(rows).groupby("model")
        manifold_counts = by_model["manifolds"].agg(lambda counts: " ".join(map(str, counts)))
        table = by_model.mean().assign(manifolds=manifold_counts).round(3).rename_axis(case)
        print(table.to_string(), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
