"""The noise levels at which ABIDE recovers the dimension and TwoNN does not.

python -m benchmarks.binomial_noise [--repeats 5] [--seed 0]
"""

import warnings
from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd

import idbayes as idb
from benchmarks.arguments import parse_arguments

ROW_COUNT = 3000
NOISE_LEVELS = (0.0, 0.001, 0.003, 0.01, 0.03, 0.1, 0.3)


def make_noisy_gaussian(n: int, *, noise: float, random_seed: np.random.Generator) -> np.ndarray:
    """Return a 2-d Gaussian in 20 columns, each with noise of standard deviation `noise`."""
    rng = np.random.default_rng(random_seed)
    X = rng.normal(0, noise, (n, 20))
    X[:, :2] += rng.normal(size=(n, 2))
    return X


CASES = {
    "spiral, d = 1": idb.datasets.noisy_spiral,
    "Gaussian, d = 2": make_noisy_gaussian,
    "Moebius strip, d = 2": idb.datasets.moebius_strip,
}
METHODS = {
    "TwoNN": idb.TwoNN,
    "ABIDE": idb.ABIDE,
    "ABIDE as published": partial(idb.ABIDE, calibrate=False),
    "ABIDE, alpha=1e-6": partial(idb.ABIDE, alpha=1e-6),
}


def compute_estimates(repeat_count: int, rng: np.random.Generator) -> Iterator[dict]:
    """Yield a record for each case, noise level, repetition and method."""
    for name, make_data in CASES.items():
        for noise in NOISE_LEVELS:
            for _ in range(repeat_count):
                neighbors = idb.Neighbors(make_data(ROW_COUNT, noise=noise, random_seed=rng), k=351)
                for method, build_model in METHODS.items():
                    d = build_model(neighbors).mle().d
                    yield {"data": name, "method": method, "noise": noise, "d": d}


def main() -> None:
    arguments = parse_arguments(__doc__, repeats=5, seed=0)
    warnings.simplefilter("ignore", idb.IDBayesWarning)
    table = pd.DataFrame(
        compute_estimates(arguments.repeats, np.random.default_rng(arguments.seed))
    )
    means = table.pivot_table(values="d", index=["data", "method"], columns="noise", sort=False)
    print(f"Mean estimate from {ROW_COUNT} points, by the noise's standard deviation per column")
    print(means.round(2).to_string())


if __name__ == "__main__":
    main()
