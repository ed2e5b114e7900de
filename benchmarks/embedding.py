"""Embedding at held-out rows, beside PCA, Isomap, kernel PCA, UMAP and a small autoencoder.

python -m benchmarks.embedding [errors] [faces] [sizes] [real_sizes] [--seed 0]

`errors` needs umap-learn. The sets marked as held out were not used in the design.
"""

import warnings
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.spatial.distance import pdist
from sklearn.decomposition import PCA, KernelPCA
from sklearn.kernel_ridge import KernelRidge
from sklearn.manifold import Isomap
from sklearn.metrics import r2_score
from sklearn.neural_network import MLPRegressor

import idbayes as idb
from benchmarks.arguments import parse_arguments
from benchmarks.group_cases import add_white_noise, embed_isometrically, make_waves
from benchmarks.held_out import sets
from benchmarks.reference_data import (
    DATA_DIRECTORY,
    compute_pearson_residuals,
    load_pbmc_counts,
    load_real_sets,
    log_normalize,
)

ROW_COUNT = 2000
MAX_HELD_OUT_DIMENSION = 11
# A gene is kept if it is detected in at least this many cells.
MIN_EXPRESSING_CELLS = 10
MAX_ABSOLUTE_RESIDUAL = 30


class Case(NamedTuple):
    name: str
    X: np.ndarray
    n_components: int
    is_held_out: bool


def generate_cases(seed: int) -> Iterator[Case]:
    rng = np.random.default_rng(seed)
    real_sets = load_real_sets()
    reference_sets = np.load(DATA_DIRECTORY / "reference_sets.npz")
    angles = rng.uniform(0, 2 * np.pi, (ROW_COUNT, 2))
    torus = add_white_noise(
        rng, embed_isometrically(rng, np.hstack([np.cos(angles), np.sin(angles)])), 0.01
    )
    yield Case("torus", torus, n_components=2, is_held_out=False)
    waves = make_waves(rng, ROW_COUNT, d=5, n_columns=100)
    yield Case("waves", waves, n_components=5, is_held_out=False)
    log_counts = idb.datasets.gene_counts(ROW_COUNT, d=5, random_seed=rng).X
    yield Case("log counts", log_counts, n_components=5, is_held_out=False)
    for name, d in ("faces", 3), ("digits", 6), ("MNIST", 10):
        yield Case(name, real_sets[name], n_components=d, is_held_out=False)
    for name, d in ("COIL-20", 3), ("MiniLM", 10):
        yield Case(name, real_sets[name], n_components=d, is_held_out=True)
    for name, d in ("frey", 5), ("isolet", 10):
        yield Case(name, reference_sets[name], n_components=d, is_held_out=True)
    # Raw counts are excluded, because their errors are not comparable. Every seventh set is used.
    continuous_cases = (
        Case(kind, X, n_components=int(d), is_held_out=True)
        for kind, X, d in sets.generate_known_dimension_sets(seed)
        if (X % 1).any() and d <= MAX_HELD_OUT_DIMENSION
    )
    yield from islice(continuous_cases, 0, 35, 7)


def predict_by_kernel_ridge(Z: np.ndarray, Y: np.ndarray, new_Z: np.ndarray) -> np.ndarray:
    """Regress `Y` on `Z` and predict at `new_Z`, with settings validated on a fifth of the rows."""
    new_Z = (new_Z - Z.mean(axis=0)) / Z.std(axis=0)
    Z = (Z - Z.mean(axis=0)) / Z.std(axis=0)
    target_mean = Y.mean(axis=0)
    Y = Y - target_mean
    validation_count = len(Z) // 5

    def compute_validation_error(model: KernelRidge) -> float:
        model.fit(Z[validation_count:], Y[validation_count:])
        return ((model.predict(Z[:validation_count]) - Y[:validation_count]) ** 2).sum()

    models = [
        KernelRidge(alpha, kernel="rbf", gamma=gamma / Z.shape[1])
        for alpha in (1e-3, 0.1)
        for gamma in (0.3, 3, 30)
    ]
    best_model = min(models, key=compute_validation_error)
    return best_model.fit(Z, Y).predict(new_Z) + target_mean


def reconstruct_by_autoencoder(train: np.ndarray, test: np.ndarray, d: int) -> np.ndarray:
    """Reconstruct `test` through a bottleneck of `d` units, fitted to 64 principal scores."""
    pca = PCA(min(64, *train.shape), random_state=0).fit(train)
    scale = pca.explained_variance_[0] ** 0.5
    scores = pca.transform(train) / scale
    network = MLPRegressor(
        hidden_layer_sizes=(96, d, 96),
        activation="tanh",
        max_iter=300,
        tol=1e-7,
        learning_rate_init=3e-3,
        random_state=0,
    )
    network.fit(scores, scores)
    return pca.inverse_transform(network.predict(pca.transform(test) / scale) * scale)


def reconstruct_rows(
    train: np.ndarray, test: np.ndarray, d: int
) -> Iterator[tuple[str, np.ndarray]]:
    """Yield each method's name, and its reconstruction of `test` from `d` coordinates."""
    from umap import UMAP

    for name, model in {"Embedding": idb.Embedding(d), "PCA": PCA(d)}.items():
        model.fit(train)
        yield name, model.inverse_transform(model.transform(test))
    models_without_decoder = {
        "Isomap": Isomap(n_neighbors=10, n_components=d),
        "kernel PCA": KernelPCA(d, kernel="rbf", gamma=1 / np.median(pdist(train[:300]) ** 2)),
        "UMAP": UMAP(n_components=d, random_state=0),
    }
    for name, model in models_without_decoder.items():
        coordinates = model.fit_transform(train)
        yield name, predict_by_kernel_ridge(coordinates, train, model.transform(test))
    yield "autoencoder", reconstruct_by_autoencoder(train, test, d)


def report_reconstruction_errors(seed: int) -> None:
    """Print the fraction of a held-out fifth's variance that each method leaves unexplained."""
    rows = {}
    for case in generate_cases(seed):
        X = np.random.default_rng(seed).permutation(case.X)[:ROW_COUNT].astype(float)
        train, test = np.split(X, [len(X) * 4 // 5])
        total_sum_of_squares = ((test - train.mean(axis=0)) ** 2).sum()
        row = {"held out": case.is_held_out, "n_components": case.n_components}
        for method, reconstruction in reconstruct_rows(train, test, case.n_components):
            row[method] = ((reconstruction - test) ** 2).sum() / total_sum_of_squares
        rows[case.name] = row
    print("The unexplained fraction of the variance")
    print(pd.DataFrame.from_dict(rows, orient="index").round(4).to_string())


def report_face_parameters(seed: int) -> None:
    """Print the held-out R^2 of the faces' pose and lighting, regressed on three coordinates."""
    faces = load_real_sets()["faces"]
    parameters = pd.read_csv(DATA_DIRECTORY / "isomap_faces_pose_light.csv", header=None).to_numpy()
    order = np.random.default_rng(seed).permutation(len(faces))
    train_count = len(faces) * 4 // 5
    train, test = np.split(faces[order], [train_count])
    train_targets, test_targets = np.split(parameters[order, -3:], [train_count])
    models = {"Embedding": idb.Embedding(3), "PCA": PCA(3), "Isomap": Isomap(n_components=3)}
    for name, model in models.items():
        coordinates = model.fit(train).transform(train)
        predictions = predict_by_kernel_ridge(coordinates, train_targets, model.transform(test))
        print(name, r2_score(test_targets, predictions, multioutput="raw_values").round(3))


def report_selected_sizes(seed: int) -> None:
    """Print how often each method selects d or d + 1 components on the held-out sets."""
    rows = []
    for kind, X, d in sets.generate_known_dimension_sets(seed):
        fractions = PCA(min(200, *X.shape)).fit(X).explained_variance_ratio_
        sizes = {
            "Embedding": idb.Embedding().fit(X).n_components_,
            "PCA to 95%": np.searchsorted(fractions.cumsum(), 0.95) + 1,
            "PCA's largest ratio": (fractions[:-1] / (fractions[1:] + 1e-12)).argmax() + 1,
        }
        print(f"{kind}, {X.shape}, d = {d:.3g}: {sizes['Embedding']}", flush=True)
        rows.append({method: size in (d, d + 1) for method, size in sizes.items()})
    print(f"The true dimension or one more, in % of {len(rows)}")
    print(100 * pd.DataFrame(rows).mean())


def report_real_sizes(seed: int) -> None:
    """Print the number of components that `Embedding` selects for real tables."""
    counts = load_pbmc_counts().astype(float)
    counts = counts[:, (counts > 0).sum(axis=0) >= MIN_EXPRESSING_CELLS]
    residuals = compute_pearson_residuals(counts)
    tables = {
        "bfi": pd.read_csv(DATA_DIRECTORY / "bfi.csv").filter(regex=r"^[ACENO]\d$"),
        **np.load(DATA_DIRECTORY / "rnamix_counts.npz"),
        "PBMCs, raw": counts,
        "PBMCs, log-normalised": log_normalize(counts, library_size=1e4),
        "PBMCs, Pearson residuals": residuals.clip(-MAX_ABSOLUTE_RESIDUAL, MAX_ABSOLUTE_RESIDUAL),
    }
    for name, X in tables.items():
        print(name, idb.Embedding().fit(X).n_components_, flush=True)


PARTS = {
    "errors": report_reconstruction_errors,
    "faces": report_face_parameters,
    "sizes": report_selected_sizes,
    "real_sizes": report_real_sizes,
}


def main() -> None:
    arguments = parse_arguments(__doc__, parts=PARTS, seed=0)
    warnings.simplefilter("ignore")
    for part in arguments.parts:
        PARTS[part](arguments.seed)


if __name__ == "__main__":
    main()
