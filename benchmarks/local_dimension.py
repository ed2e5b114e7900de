"""LocalDimension at held-out points, beside scikit-dimension's pointwise methods.

python -m benchmarks.local_dimension [accuracy] [outliers] [bias] [flats] [--seed 0] [--no-peers]
"""

import warnings
from collections.abc import Iterator
from functools import partial
from itertools import product

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.metrics import roc_auc_score
from sklearn.neighbors import NearestNeighbors

import idbayes as idb
from benchmarks.arguments import parse_arguments
from benchmarks.local_cases import CASES, SHAPE_GENERATORS, TRANSFORMS, generate_outlier_tasks
from benchmarks.pointwise_baselines import compute_local_mle
from benchmarks.reporting import append_mean_row

TEST_ROW_COUNT = 300
NEIGHBOR_COUNTS = (20, 50, 100)
# `accuracy` reports the coverage at points of up to this dimension.
MAX_COVERAGE_DIMENSION = 5


def estimate_with_peers(train: np.ndarray, test: np.ndarray) -> Iterator[tuple[str, ArrayLike]]:
    """Yield each method's name and its estimates at `test`, for each of `NEIGHBOR_COUNTS`."""
    import skdim

    search = NearestNeighbors(n_neighbors=max(NEIGHBOR_COUNTS)).fit(train)
    all_distances, all_indices = search.kneighbors(test)
    for k in NEIGHBOR_COUNTS:
        distances = all_distances[:, :k]
        neighborhoods = train[all_indices[:, :k]]
        yield f"lPCA {k}", [skdim.id.lPCA().fit(rows).dimension_ for rows in neighborhoods]
        # The public calls search their own input, so new points need these private methods.
        ess = skdim.id.ESS()
        ess.random_state_ = np.random.RandomState(0)
        yield f"ESS {k}", [ess._essLocalDimEst(rows)[0] for rows in neighborhoods]
        yield f"MLE {k}", compute_local_mle(distances)
        yield f"MOM {k}", skdim.id.MOM()._mom(distances)
        pairs = zip(neighborhoods, distances, strict=True)
        yield f"TLE {k}", [skdim.id.TLE()._idtle(rows, radii[None]) for rows, radii in pairs]


def compute_percentage_error(estimates: ArrayLike, d: np.ndarray) -> float:
    return 100 * np.mean(abs(np.array(estimates) / d - 1))


def report_accuracy(rng: np.random.Generator, include_peers: bool) -> None:
    """Print the error and the coverage on `CASES`, and the best peers' errors."""
    scores = {}
    peer_errors = {}
    for name, make_data in CASES.items():
        X, dimensions = make_data(rng, 3000)
        test_indices, train_indices = np.split(rng.permutation(len(X)), [TEST_ROW_COUNT])
        train = X[train_indices]
        test = X[test_indices]
        d = dimensions[test_indices]
        summary = idb.LocalDimension().fit(train).summary(test)
        is_covered = (summary["lower"] <= d) & (d <= summary["upper"])
        scores[name] = {
            "coverage": 100 * is_covered[d <= MAX_COVERAGE_DIMENSION].mean(),
            "upper / lower": (summary["upper"] / summary["lower"]).mean(),
            "error": compute_percentage_error(summary["median"], d),
        }
        if include_peers:
            peer_errors[name] = {
                method: compute_percentage_error(estimates, d)
                for method, estimates in estimate_with_peers(train, test)
            }
    table = pd.DataFrame(scores).T
    if include_peers:
        errors = pd.DataFrame(peer_errors).T
        best_method = errors.mean().idxmin()
        table[best_method] = errors[best_method]
        table["best for the case"] = errors.min(axis=1)
    print(append_mean_row(table).round(1).to_string())


def report_outlier_detection(rng: np.random.Generator) -> None:
    """Print the area under the ROC curve of each outlier score."""
    rows = {}
    for task in generate_outlier_tasks(rng):
        test = np.vstack([task.inliers, task.outliers])
        is_outlier = np.arange(len(test)) >= len(task.inliers)
        search = NearestNeighbors(n_neighbors=max(NEIGHBOR_COUNTS)).fit(task.train)
        # The offset keeps the log ratios finite at duplicates of training rows.
        distances = search.kneighbors(test)[0] + 1e-9
        scores = {f"MLE {k}": compute_local_mle(distances[:, :k]) for k in NEIGHBOR_COUNTS}
        model = idb.LocalDimension().fit(task.train)
        scores["predict"] = model.predict(test)
        scores["outlier_score"] = model.outlier_score(test)
        rows[task.name] = {name: roc_auc_score(is_outlier, score) for name, score in scores.items()}
    print(append_mean_row(pd.DataFrame(rows).T).round(3).to_string())


def score_single_manifold(X: np.ndarray, d: int) -> dict[str, float]:
    """Fit all but the first `TEST_ROW_COUNT` rows of `X`, and score the estimates at those."""
    test, train = np.split(X, [TEST_ROW_COUNT])
    summary = idb.LocalDimension().fit(train).summary(test)
    distances, _ = NearestNeighbors(n_neighbors=NEIGHBOR_COUNTS[0]).fit(train).kneighbors(test)
    return {
        "median": summary["median"].median(),
        "coverage": 100 * ((summary["lower"] <= d) & (d <= summary["upper"])).mean(),
        "upper / lower": (summary["upper"] / summary["lower"]).mean(),
        "flat": summary["flat"].mean(),
        "local MLE": np.median(compute_local_mle(distances)),
    }


def report_gaussian_bias(rng: np.random.Generator) -> None:
    """Print the estimates for a Gaussian, by its row count and its dimension."""
    rows = {
        (n, d): score_single_manifold(rng.normal(size=(n + TEST_ROW_COUNT, d)), d)
        for n in (1000, 10_000)
        for d in (5, 10, 12, 13, 15, 20, 24, 30, 40, 50, 60, 100)
    }
    print(pd.DataFrame(rows).T.round(2).to_string())


def report_linear_manifolds(rng: np.random.Generator) -> None:
    """Print the mean and the worst case over shapes, row counts and dimensions from 13 to 30."""
    rows = []
    for name, transform in TRANSFORMS.items():
        for make_shape, n, d in product(SHAPE_GENERATORS, (500, 3000), (13, 20, 24, 30)):
            X = transform(rng, make_shape(rng, n + TEST_ROW_COUNT, d))
            rows.append({"variant": name, "d": d, **score_single_manifold(X, d)})
    table = pd.DataFrame(rows)
    table["error"] = 100 * abs(table["median"] / table["d"] - 1)
    table["MLE's error"] = 100 * abs(table["local MLE"] / table["d"] - 1)
    aggregations = {
        "error": ["mean", "max"],
        "coverage": ["mean", "min"],
        "upper / lower": ["mean"],
        "MLE's error": ["mean"],
    }
    print(table.groupby("variant", sort=False).agg(aggregations).round(2).to_string())


def main() -> None:
    part_names = ("accuracy", "outliers", "bias", "flats")
    arguments = parse_arguments(__doc__, parts=part_names, seed=0, peers=True)
    parts = {
        "accuracy": partial(report_accuracy, include_peers=arguments.peers),
        "outliers": report_outlier_detection,
        "bias": report_gaussian_bias,
        "flats": report_linear_manifolds,
    }
    warnings.simplefilter("ignore")
    for part in arguments.parts:
        parts[part](np.random.default_rng(arguments.seed))


if __name__ == "__main__":
    main()
