"""AdaptiveLLE beside standard LLE at the same output dimension.

python -m benchmarks.binomial_embedding
"""

import warnings
from collections.abc import Callable, Iterator

import numpy as np
import pandas as pd
from sklearn import datasets
from sklearn.cluster import KMeans
from sklearn.manifold import LocallyLinearEmbedding
from sklearn.metrics import adjusted_rand_score
from sklearn.preprocessing import scale

import idbayes as idb
from benchmarks.arguments import parse_arguments


def compute_embeddings(X: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
    """Yield the name of each method, and its coordinates for `X`."""
    adaptive = idb.AdaptiveLLE().fit_transform(X)
    yield "AdaptiveLLE", adaptive
    yield "trim=False", idb.AdaptiveLLE(trim=False).fit_transform(X)
    for k in (5, 10, 20):
        model = LocallyLinearEmbedding(
            n_neighbors=k, n_components=adaptive.shape[1], eigen_solver="dense"
        )
        yield f"LLE, k={k}", model.fit_transform(X)


def compute_rand_index(coordinates: np.ndarray, labels: np.ndarray) -> float:
    """Return the adjusted Rand index between `labels` and k-means clusters of `coordinates`."""
    clusters = KMeans(len(set(labels)), n_init=10, random_state=0).fit_predict(coordinates)
    return adjusted_rand_score(labels, clusters)


def compute_r_squared(coordinates: np.ndarray, position: np.ndarray) -> float:
    """Return the R^2 of a linear regression of `position` on `coordinates`."""
    centered = coordinates - coordinates.mean(axis=0)
    residual_sum = np.linalg.lstsq(centered, position - position.mean())[1][0]
    return 1 - residual_sum / len(coordinates) / position.var()


def generate_cases(
    rng: np.random.Generator,
) -> Iterator[tuple[str, np.ndarray, np.ndarray, Callable]]:
    """Yield each case's name, its data, its target, and the function that scores an embedding."""
    iris, species = datasets.load_iris(return_X_y=True)
    yield "Iris", iris, species, compute_rand_index
    # Iris is rounded to 0.1, so each dithered copy is equally consistent with the measurements.
    for _ in range(20):
        dithered = iris + rng.uniform(-0.05, 0.05, iris.shape)
        yield "Iris, jittered", dithered, species, compute_rand_index
    digits = datasets.load_digits()
    yield "digits", digits.data, digits.target, compute_rand_index
    for name, data in ("wine", datasets.load_wine()), ("cancer", datasets.load_breast_cancer()):
        yield name, scale(data.data), data.target, compute_rand_index
    for seed in range(10, 15):
        X, angle = datasets.make_swiss_roll(1000, random_state=seed)
        # The arc length of the roll is nearly proportional to the squared angle.
        yield "Swiss roll (R^2)", X, angle**2, compute_r_squared


def main() -> None:
    parse_arguments(__doc__)
    warnings.simplefilter("ignore", idb.IDBayesWarning)
    rows = [
        (name, method, compute_score(coordinates, target), coordinates.shape[1])
        for name, X, target, compute_score in generate_cases(np.random.default_rng(0))
        for method, coordinates in compute_embeddings(X)
    ]
    table = pd.DataFrame(rows, columns=["data", "method", "score", "dimension"])
    scores = table.pivot_table(values="score", index="data", columns="method", sort=False)
    scores["dimension"] = table.groupby("data")["dimension"].median()
    print("Adjusted Rand index of k-means on the embedding")
    print(scores.round(2).to_string())


if __name__ == "__main__":
    main()
