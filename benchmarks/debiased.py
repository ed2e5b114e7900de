"""The accuracy of `Debiased` beside TwoNN: on a standard benchmark, at low d and under noise.

python -m benchmarks.debiased [standard] [sizes] [low] [noise] [twonn_limit] [large]
"""

import warnings
from collections.abc import Iterable, Iterator
from itertools import product

import numpy as np
import pandas as pd

import idbayes as idb
from benchmarks.arguments import parse_arguments
from training.simulator.shapes import FAMILIES

# A name, the data and its true dimension.
type Case = tuple[str, np.ndarray, int]

SEED = 7
STANDARD_SEEDS = range(101, 106)
NOISY_COLUMN_COUNT = 100
# `twonn_limit` finds the first dimension at which TwoNN's estimate is below this fraction of it.
MIN_UNBIASED_FRACTION = 0.9


def make_standard_manifolds(n: int = 2500, seed: int = SEED) -> list[Case]:
    """Return scikit-dimension's benchmark manifolds, with `n` rows each."""
    from skdim.datasets import BenchmarkManifolds

    benchmark = BenchmarkManifolds(random_state=seed)
    dimensions = benchmark.truth["Intrinsic Dimension"]
    return [(name, X, dimensions[name]) for name, X in benchmark.generate(n=n).items()]


def estimate_cases(cases: Iterable[Case]) -> pd.DataFrame:
    """Return a row for each of `cases`, with the estimates of `Debiased` and TwoNN."""
    rows = []
    for name, X, d in cases:
        neighbors = idb.Neighbors(X, k=2, progressbar=False)
        model = idb.Debiased(neighbors)
        median, lower, upper = model.estimate()
        rows.append(
            {
                "name": name,
                "d": d,
                "median": median,
                "lower": lower,
                "upper": upper,
                "twonn": idb.TwoNN(neighbors).mle().d,
                "unfamiliar": model.unfamiliar,
            }
        )
    return pd.DataFrame(rows)


def print_totals(tables: dict[str, pd.DataFrame]) -> None:
    """Print a row of totals for each named result of `estimate_cases`."""
    totals = {}
    for name, table in tables.items():
        d = table["d"]
        totals[name] = {
            "cases": len(table),
            "error %": 100 * abs(table["median"] / d - 1).mean(),
            "TwoNN error %": 100 * abs(table["twonn"] / d - 1).mean(),
            "covered %": 100 * d.between(table["lower"], table["upper"]).mean(),
            "median width %": 100 * ((table["upper"] - table["lower"]) / d).median(),
            "out of distribution": table["unfamiliar"].sum(),
        }
    print(pd.DataFrame(totals).T.round(1).to_string(), "\n")


def report_standard_manifolds() -> None:
    table = pd.concat(estimate_cases(make_standard_manifolds(seed=seed)) for seed in STANDARD_SEEDS)
    errors = 100 * abs(table["median"] / table["d"] - 1)
    print(errors.groupby(table["name"], sort=False).mean().round(1).to_string())
    print_totals({"five seeds": table, "d <= 5": table[table["d"] <= 5]})


def report_sample_sizes() -> None:
    print_totals(
        {f"standard, n = {n}": estimate_cases(make_standard_manifolds(n)) for n in (300, 20_000)}
    )


def generate_low_dimension_cases(rng: np.random.Generator, n: int) -> Iterator[Case]:
    for family in "cube", "gaussian", "sphere", "torus":
        for requested_d in range(1, 6):
            X, d = FAMILIES[family](rng, n, requested_d)
            yield family, X, d


def report_low_dimensions() -> None:
    """Print the totals on simple shapes with d from 1 to 5, where TwoNN is most accurate."""
    rng = np.random.default_rng(SEED)
    tables = {}
    for n in (100, 300, 2500, 20_000):
        tables[f"n = {n}"] = estimate_cases(generate_low_dimension_cases(rng, n))
    print_totals(tables)


def generate_noisy_cases(rng: np.random.Generator, level: float) -> Iterator[Case]:
    """Yield cubes and spheres whose noise has a norm of `level` times the points' spacing."""
    for n, family, d in product((100, 300, 2000), ("cube", "sphere"), (1, 2, 4, 8)):
        X = FAMILIES[family](rng, n, d)[0]
        spacing = np.median(idb.Neighbors(X, k=2).distances[:, 0])
        X = np.pad(X, [(0, 0), (0, NOISY_COLUMN_COUNT - X.shape[1])])
        noise_std = level * spacing / np.sqrt(NOISY_COLUMN_COUNT)
        yield family, X + rng.normal(0, noise_std, X.shape), d


def report_noise_levels() -> None:
    rng = np.random.default_rng(SEED)
    tables = {}
    for level in (0.3, 1, 3):
        tables[f"noise {level}"] = estimate_cases(generate_noisy_cases(rng, level))
    print_totals(tables)


def report_twonn_limit() -> None:
    """Print TwoNN's estimate at the lowest dimension at which its bias on cubes exceeds 10%."""
    rng = np.random.default_rng(SEED)
    for n in (100, 300, 1000, 3000, 10_000, 100_000):
        sample_count = max(20_000 // n, 1)
        for d in range(2, 20):
            estimates = []
            for _ in range(sample_count):
                X = rng.random((n, d))
                neighbors = idb.Neighbors(X, k=2, centers=min(n, 10_000), progressbar=False)
                estimates.append(idb.TwoNN(neighbors).mle().d)
            if np.mean(estimates) < MIN_UNBIASED_FRACTION * d:
                print(f"n = {n}: the estimate of d = {d} is {np.mean(estimates):.1f}")
                break


def report_million_rows() -> None:
    rng = np.random.default_rng(SEED)
    for family, requested_d in ("cube", 20), ("torus", 10), ("waves", 12):
        X, d = FAMILIES[family](rng, 1_000_000, requested_d)
        estimate = np.round(idb.Debiased(X).estimate(), 1)
        print(f"n = 1,000,000, {family}, d = {d}:", estimate)


PARTS = {
    "standard": report_standard_manifolds,
    "sizes": report_sample_sizes,
    "low": report_low_dimensions,
    "noise": report_noise_levels,
    "twonn_limit": report_twonn_limit,
    "large": report_million_rows,
}


def main() -> None:
    arguments = parse_arguments(__doc__, parts=PARTS)
    warnings.simplefilter("ignore", idb.IDBayesWarning)
    for part in arguments.parts:
        print(f"## {part}", flush=True)
        PARTS[part]()


if __name__ == "__main__":
    main()
