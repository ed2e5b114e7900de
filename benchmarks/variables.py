"""select_variables on planted columns, and beside DADApy's greedy information imbalance.

python -m benchmarks.variables [planted] [cosines] [peer] [genes] [--seeds 10]
"""

import time
import warnings
from itertools import product

import numpy as np
import pandas as pd
from sklearn.datasets import load_breast_cancer
from sklearn.kernel_ridge import KernelRidge
from sklearn.metrics import r2_score
from sklearn.neighbors import KNeighborsRegressor
from sklearn.preprocessing import StandardScaler

import idbayes as idb
from benchmarks.arguments import parse_arguments
from benchmarks.peers import run_dadapy
from benchmarks.reference_data import DATA_DIRECTORY

GREEDY_SCRIPT = """
import os; os.environ["PYTHONWARNINGS"] = "ignore"
start = time.perf_counter()
comparisons = dadapy.metric_comparisons.MetricComparisons(X, maxk=len(X) - 1, n_jobs=2)
best = comparisons.greedy_feature_selection_full(n_coords={size}, k=1, n_best=1)[0][-1]
result = [[int(column) for column in best], time.perf_counter() - start]
"""
COLUMN_COUNT = 30
PLANTED_COUNTS = (3, 5, 8)


def mix_linearly(rng: np.random.Generator, Z: np.ndarray, count: int) -> np.ndarray:
    """Return `count` random linear combinations of the columns of `Z`."""
    return Z @ rng.normal(size=(Z.shape[1], count)) / np.sqrt(Z.shape[1])


def draw_column_pairs(
    rng: np.random.Generator, Z: np.ndarray, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return `count` pairs of different columns of `Z`, among which every column occurs."""
    d = Z.shape[1]
    first_indices = np.arange(count) % d
    second_indices = (first_indices + rng.integers(1, d, count)) % d
    return Z[:, first_indices], Z[:, second_indices]


def derive_sinusoids(rng: np.random.Generator, Z: np.ndarray, count: int) -> np.ndarray:
    return np.sin(mix_linearly(rng, Z, count) + rng.uniform(0, 7, count))


def derive_network_outputs(rng: np.random.Generator, Z: np.ndarray, count: int) -> np.ndarray:
    hidden = np.tanh(1.5 * mix_linearly(rng, Z, 40))
    return mix_linearly(rng, hidden, count)


def derive_tanh_and_square(rng: np.random.Generator, Z: np.ndarray, count: int) -> np.ndarray:
    return np.tanh(mix_linearly(rng, Z, count)) + 0.3 * mix_linearly(rng, Z, count) ** 2


def derive_pair_functions(rng: np.random.Generator, Z: np.ndarray, count: int) -> np.ndarray:
    a, b = draw_column_pairs(rng, Z, count)
    candidates = [a * b, np.sin(a + b), np.tanh(a) + b**2, np.exp(a / 2) * np.cos(b)]
    return np.choose(rng.integers(len(candidates), size=count), candidates)


# Each function returns `count` columns that are determined by the planted columns `Z`.
DERIVATIONS = {
    "waves": derive_sinusoids,
    "network": derive_network_outputs,
    "tanh and square": derive_tanh_and_square,
    "pairs": derive_pair_functions,
}


def make_planted_table(
    kind: str, d: int, rng: np.random.Generator, n: int = 2000, noise: float = 0.0
) -> np.ndarray:
    """Return `n` rows whose first `d` columns determine the others through `DERIVATIONS[kind]`.

    The planted columns are normal or uniform, with equal probability. Each column gets noise of
    `noise` times its standard deviation.
    """
    is_normal = rng.random() < 0.5
    Z = rng.normal(size=(n, d)) if is_normal else rng.uniform(-1.7, 1.7, (n, d))
    X = np.hstack([Z, DERIVATIONS[kind](rng, Z, COLUMN_COUNT - d)])
    return X + noise * X.std(axis=0) * rng.normal(size=X.shape)


def make_cosine_table(
    rng: np.random.Generator, half_width: float = 1.0, n: int = 1000
) -> np.ndarray:
    """Return four columns that are uniform within `half_width`, and 20 cosines of their pairs."""
    Z = rng.uniform(-half_width, half_width, (n, 4))
    a, b = draw_column_pairs(rng, Z, 20)
    return np.hstack([Z, np.cos(3 * a + rng.uniform(0.5, 3, 20) * b)])


def report_planted_columns(seed_count: int) -> None:
    """Print in how many seeds the planted columns, and the noise columns, are identified."""
    rows = []
    for kind, d, seed in product(DERIVATIONS, PLANTED_COUNTS, range(seed_count)):
        rng = np.random.default_rng([d, seed])
        X = make_planted_table(kind, d, rng, noise=0.05 if seed % 2 else 0.0)
        if seed % 3 == 2:
            near_duplicate = X[:, 0] + 0.01 * rng.normal(size=len(X))
            X = np.column_stack([X, near_duplicate, rng.normal(size=(len(X), 10))])
        selection = idb.select_variables(X, resamples=1)
        # The near-duplicate has the index COLUMN_COUNT, and counts as column 0.
        selected = sorted(column % COLUMN_COUNT for column in selection.columns)
        rows.append(
            {
                "functions": kind,
                "planted": d,
                "found": selected == list(range(d)),
                "noise named": selection.noise == list(range(COLUMN_COUNT + 1, X.shape[1])),
            }
        )
    print(pd.DataFrame(rows).groupby(["functions", "planted"], sort=False).sum().unstack())


def report_cosines(seed_count: int) -> None:
    """Print how often the arguments of the cosines are selected, and columns of pure noise."""
    for half_width in 0.5, 1, 1.7:
        success_count = 0
        for seed in range(seed_count):
            X = make_cosine_table(np.random.default_rng([1, seed]), half_width)
            if sorted(idb.select_variables(X, resamples=1).columns) == [0, 1, 2, 3]:
                success_count += 1
        print(f"Uniform within {half_width}: the four are found in {success_count} of {seed_count}")
    noise_tables = np.random.default_rng(1).normal(size=(seed_count, 1000, 24))
    selected_count = sum(len(idb.select_variables(X).columns) for X in noise_tables)
    print("Chosen from pure noise:", selected_count)


def score_reconstruction(train: np.ndarray, test: np.ndarray, columns: list[int]) -> dict:
    """Return the R^2 of `test` predicted from `columns`, by regressors that neither method uses."""
    models = {
        "kernel R2": KernelRidge(0.1, kernel="rbf", gamma=1 / len(columns)),
        "neighbors R2": KNeighborsRegressor(5, weights="distance"),
    }
    return {
        name: r2_score(test, model.fit(train[:, columns], train).predict(test[:, columns]))
        for name, model in models.items()
    }


def report_dadapy_comparison(seed_count: int) -> None:
    """Print the held-out R^2 and the time of both methods, at one number of columns."""
    rng = np.random.default_rng(0)
    tables = {
        f"{kind}, {d}": make_planted_table(kind, d, rng, n=2500)
        for kind, d in product(("network", "pairs"), PLANTED_COUNTS)
    }
    tables["breast cancer"] = load_breast_cancer().data
    tables["alanine"] = np.load(DATA_DIRECTORY / "alanine_distances.npy")[::4]
    rows = {}
    for name, X in tables.items():
        X = rng.permutation(StandardScaler().fit_transform(X))
        train, test = np.split(X, [len(X) * 4 // 5])
        start = time.perf_counter()
        columns = idb.select_variables(train).columns
        seconds = time.perf_counter() - start
        dadapy_columns, dadapy_seconds = run_dadapy(GREEDY_SCRIPT.format(size=len(columns)), train)
        results = {"idbayes": (columns, seconds), "DADApy": (dadapy_columns, dadapy_seconds)}
        for method, (method_columns, method_seconds) in results.items():
            scores = score_reconstruction(train, test, method_columns)
            rows[name, method] = {"columns": len(method_columns), **scores, "s": method_seconds}
    print(pd.DataFrame(rows).T.round(3).to_string())


def report_gene_tables(seed_count: int) -> None:
    """Print the selection, and its time, for simulated and for real gene expression."""
    simulated = idb.datasets.gene_counts(2000, d=5, n_columns=2000, random_seed=0).X
    colon = pd.read_csv(DATA_DIRECTORY / "alon_colon.csv").iloc[:, 1:]
    for table in simulated, np.log(colon):
        start = time.perf_counter()
        selection = idb.select_variables(table)
        print(selection, f"{time.perf_counter() - start:.1f} s", sep="\n")


PARTS = {
    "planted": report_planted_columns,
    "cosines": report_cosines,
    "peer": report_dadapy_comparison,
    "genes": report_gene_tables,
}


def main() -> None:
    arguments = parse_arguments(__doc__, parts=PARTS, seeds=10)
    warnings.simplefilter("ignore", idb.IDBayesWarning)
    for part in arguments.parts:
        PARTS[part](arguments.seeds)


if __name__ == "__main__":
    main()
