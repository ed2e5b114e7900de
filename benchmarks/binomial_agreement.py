"""The binomial estimators with calibrate=False, beside DADApy and the published figures.

python -m benchmarks.binomial_agreement
"""

import warnings
from collections.abc import Iterator

import numpy as np
import pandas as pd
from sklearn.datasets import load_digits, load_iris

import idbayes as idb
from benchmarks.arguments import parse_arguments
from benchmarks.peers import run_dadapy
from benchmarks.reference_data import DATA_DIRECTORY

# The data set, the method, the estimate of idbayes and that of DADApy.
type Comparison = tuple[str, str, float, float]

CONTINUOUS_SCRIPT = """
data = dadapy.Data(X, maxk=100, n_jobs=1)
data.compute_distances()
result = [
    data.compute_id_binomial_k(k=20, r=0.6, bayes=False)[0],
    data.compute_id_binomial_rk(rk={radius}, r=0.6, bayes=False)[0],
]
data.return_ids_kstar_binomial(alpha=0.01, n_iter=12)
result = [float(d) for d in (*result, data.intrinsic_dim)]
"""
DISCRETE_SCRIPT = """
data = dadapy.IdDiscrete(X, condensed=True)
data.compute_distances(metric={metric!r}, period={period}, condensed=True, d_max=100)
data.compute_id_binomial_lk({radius}, {radius} // 2, method="mle", plot=False)
result = float(data.intrinsic_dim)
"""
POWER_GRID_MAX_RADIUS = 46


def compare_continuous_estimators(rng: np.random.Generator) -> Iterator[Comparison]:
    cases = {
        "Iris": np.unique(load_iris().data, axis=0),
        "digits": load_digits().data,
        "Swiss roll": idb.datasets.swiss_roll(2000, random_seed=rng).X,
        "5-d Gaussian": rng.normal(size=(2000, 5)),
    }
    for name, X in cases.items():
        neighbors = idb.Neighbors(X, k=100)
        # DADApy counts only within its neighbor table. An irrational factor avoids tied distances.
        radius = float(neighbors.distances[:, -1].min() * np.pi / 3.2)
        models = {
            "BIDE, k = 20": idb.BIDE(neighbors, k=20, tau=0.6, calibrate=False),
            "BIDE, radius": idb.BIDE(neighbors, radius=radius, tau=0.6, calibrate=False),
            "ABIDE": idb.ABIDE(neighbors, max_k=99, calibrate=False),
        }
        dadapy_estimates = run_dadapy(CONTINUOUS_SCRIPT.format(radius=radius), X)
        for (method, model), dadapy_estimate in zip(models.items(), dadapy_estimates, strict=True):
            yield name, method, model.mle().d, dadapy_estimate


def compare_discrete_estimators(rng: np.random.Generator) -> Iterator[Comparison]:
    # Each case holds the data, the metric, the period and the radius.
    cases = {
        "2-d lattice": (rng.integers(50, size=(2000, 2)), "manhattan", 50, 8),
        "6-d lattice": (rng.integers(10, size=(2000, 6)), "manhattan", 10, 4),
    }
    if DATA_DIRECTORY.is_dir():
        sequences = np.load(DATA_DIRECTORY / "rrna16s_aligned.npz")["sequences"]
        cases["16S"] = (np.unique(sequences, axis=0)[::2].astype(int), "hamming", None, 20)
    for name, (X, metric, period, radius) in cases.items():
        model = idb.I3D(X, radius=radius, metric=metric, period=period, calibrate=False)
        script = DISCRETE_SCRIPT.format(metric=metric, period=period, radius=radius)
        yield name, f"I3D, radius {radius}", model.mle().d, run_dadapy(script, X)


def compute_power_grid_error() -> float:
    """Return the largest absolute difference from the published profile of the US power grid."""
    edges = np.loadtxt(DATA_DIRECTORY / "us_power_grid_edges.csv", delimiter=",", dtype=int)
    expected = np.loadtxt(DATA_DIRECTORY / "us_power_grid_id_ref.csv")[:POWER_GRID_MAX_RADIUS]
    radii = range(1, POWER_GRID_MAX_RADIUS + 1)
    profile = idb.scale_profile(edges, method="graph", radii=radii, calibrate=False)
    return np.abs(profile["d"] - expected).max()


def main() -> None:
    parse_arguments(__doc__)
    warnings.simplefilter("ignore", idb.IDBayesWarning)
    rng = np.random.default_rng(0)
    rows = [*compare_continuous_estimators(rng), *compare_discrete_estimators(rng)]
    table = pd.DataFrame(rows, columns=["data", "method", "idbayes", "DADApy"])
    table["difference, %"] = 100 * (table["idbayes"] / table["DADApy"] - 1)
    print(table.round(3).to_string(index=False))
    print(f"ABIDE on Iris: {idb.ABIDE(load_iris().data, calibrate=False).mle().d:.3f}")
    if DATA_DIRECTORY.is_dir():
        error = compute_power_grid_error()
        print(f"Power grid, radii 1 to {POWER_GRID_MAX_RADIUS}: largest difference {error:.1e}")


if __name__ == "__main__":
    main()
