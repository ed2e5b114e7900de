"""How often fits to two random halves of one real data set differ at the 5% level.

python -m benchmarks.split_half [ESTIMATOR ...] [--splits 200] [--seed 0]
"""

import warnings
from collections.abc import Iterator

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

import idbayes as idb
from benchmarks.arguments import parse_arguments
from benchmarks.reference_data import DATA_DIRECTORY, PERIODS, load_real_sets
from benchmarks.reporting import Z_95, append_mean_row, compute_false_positive_percentage

# The median, and the bounds of the 95% interval.
QUANTILE_LEVELS = [0.5, 0.025, 0.975]


def estimate_by_mixture(neighbors: idb.Neighbors) -> np.ndarray:
    fit = idb.HidalgoDP(neighbors, meaning="scale").sample(
        100, tune=50, random_seed=0, progressbar=False
    )
    return np.quantile(fit.posterior["d_mean"], QUANTILE_LEVELS)


def estimate_by_constant_curve(neighbors: idb.Neighbors) -> np.ndarray:
    fit = idb.ScaleCurve(neighbors, shape="constant").sample(random_seed=0)
    return np.quantile(fit.posterior["d"], QUANTILE_LEVELS)


CONTINUOUS_ESTIMATORS = {
    "TwoNN": lambda neighbors: idb.TwoNN(neighbors).estimate(),
    "GRIDE-16": lambda neighbors: idb.GRIDE(neighbors).estimate(),
    "GRIDE-64": lambda neighbors: idb.GRIDE(neighbors, n2=64).estimate(),
    "BIDE-20": lambda neighbors: idb.BIDE(neighbors, k=20).estimate(),
    "ABIDE": lambda neighbors: idb.ABIDE(neighbors).estimate(),
    "ScaleCurve": estimate_by_constant_curve,
    "HidalgoDP": estimate_by_mixture,
    "published": lambda neighbors: idb.TwoNN(neighbors, calibrate=False).estimate(),
}


def draw_half_indices(rng: np.random.Generator, n: int) -> np.ndarray:
    """Return two rows of sorted indices that split `n` rows at random into equal halves."""
    return np.sort(rng.permutation(n)[: n - n % 2].reshape(2, -1))


def compute_z_score(estimates: ArrayLike) -> float:
    """Return the standardized difference of log d between two rows of (d, lower, upper)."""
    log_d, log_lower, log_upper = np.log(estimates).T
    standard_errors = (log_upper - log_lower) / (2 * Z_95)
    return (log_d[0] - log_d[1]) / np.hypot(*standard_errors)


def compare_continuous_halves(
    rng: np.random.Generator, estimators: list[str], split_count: int
) -> Iterator[dict]:
    """Yield a z-score for each real set, split and name in `estimators`."""
    for name, X in load_real_sets().items():
        X = rng.permutation(X)
        for _ in range(split_count):
            halves = [
                idb.Neighbors(X[indices], k=351, period=PERIODS.get(name), progressbar=False)
                for indices in draw_half_indices(rng, len(X))
            ]
            for estimator in estimators:
                estimates = [CONTINUOUS_ESTIMATORS[estimator](half) for half in halves]
                yield {"data": name, "estimator": estimator, "z": compute_z_score(estimates)}


def compare_discrete_halves(rng: np.random.Generator, split_count: int) -> Iterator[dict]:
    """Yield the z-score of I3D for each discrete set and split."""
    sequences = np.load(DATA_DIRECTORY / "rrna16s_aligned.npz")["sequences"][::2]
    cases = {"16S": (sequences, "hamming"), "digits": (load_real_sets()["digits"], None)}
    for name, (X, metric) in cases.items():
        for _ in range(split_count):
            half_indices = draw_half_indices(rng, len(X))
            estimates = [idb.I3D(X[indices], metric=metric).estimate() for indices in half_indices]
            yield {"data": name, "estimator": "I3D", "z": compute_z_score(estimates)}


def main() -> None:
    arguments = parse_arguments(__doc__, parts=[*CONTINUOUS_ESTIMATORS, "I3D"], splits=200, seed=0)
    warnings.simplefilter("ignore", idb.IDBayesWarning)
    rng = np.random.default_rng(arguments.seed)
    rows = []
    if "I3D" in arguments.parts:
        rows += compare_discrete_halves(rng, arguments.splits)
    estimators = [name for name in arguments.parts if name != "I3D"]
    if estimators:
        rows += compare_continuous_halves(rng, estimators, arguments.splits)
    z_scores = pd.DataFrame(rows).groupby(["data", "estimator"], sort=False)["z"]
    statistics = {
        "False positives, %": compute_false_positive_percentage,
        "Standard deviation of the standardized differences": "std",
    }
    for title, statistic in statistics.items():
        table = z_scores.agg(statistic).unstack(sort=False)
        print(title, append_mean_row(table).round(2).to_string(), sep="\n")


if __name__ == "__main__":
    main()
