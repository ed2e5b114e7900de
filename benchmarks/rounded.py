"""`analyze` on rounded, few-level and binary data, beside DADApy's estimator for bits.

python -m benchmarks.rounded
"""

from functools import partial

import numpy as np
import pandas as pd
from scipy.special import ndtr

import idbayes as idb
from benchmarks.arguments import parse_arguments
from benchmarks.peers import run_dadapy
from benchmarks.reporting import get_summary_line

BID_SCRIPT = """
from dadapy.hamming import BID, Hamming
bits = Hamming(coordinates=2 * X - 1, verbose=False)
bits.compute_distances()
bits.D_histogram(compute_flag=1)
fit = BID(H=bits, alphamax=0.5, Nsteps=100_000, delta=5e-3, export_results=0, L=X.shape[1])
fit.computeBID()
result = float(fit.d0)
"""
ROW_COUNT = 1500


def make_bits(rng: np.random.Generator, column_count: int) -> np.ndarray:
    return rng.integers(2, size=(ROW_COUNT, column_count))


def make_factor_ratings(rng: np.random.Generator) -> np.ndarray:
    """Return 24 noisy five-level ratings of three factors."""
    propensity = rng.normal(size=(ROW_COUNT, 3)) @ rng.normal(size=(3, 24)) / np.sqrt(3)
    return 1 + np.floor(5 * ndtr(propensity + rng.normal(0, 0.4, propensity.shape)))


def make_categories(rng: np.random.Generator) -> pd.DataFrame:
    return pd.DataFrame(rng.choice(["north", "south", "east", "west"], (ROW_COUNT, 6)))


def make_mixed_table(rng: np.random.Generator) -> pd.DataFrame:
    """Return three integer measurements of people, and three categorical columns."""
    height = rng.normal(170, 10, ROW_COUNT)
    measurements = {
        "age": rng.integers(18, 80, ROW_COUNT),
        "height": height,
        "weight": rng.normal(height / 2, 9),
    }
    return pd.DataFrame(measurements).astype(int).join(make_categories(rng).iloc[:, :3])


def make_unequal_steps(rng: np.random.Generator) -> np.ndarray:
    """Return a cube whose three columns are rounded to different steps."""
    steps = np.array([0.1, 0.25, 0.01])
    return (rng.random((ROW_COUNT, 3)) / steps).round() * steps


def make_grid(rng: np.random.Generator) -> np.ndarray:
    return rng.integers(20, size=(ROW_COUNT, 3))


# Each case is a generator and the true dimension.
CASES = {
    "10 bits": (partial(make_bits, column_count=10), 10),
    "30 bits": (partial(make_bits, column_count=30), 30),
    "100 bits": (partial(make_bits, column_count=100), 100),
    "30 bits, three times": (lambda rng: np.tile(make_bits(rng, 30), 3), 30),
    "8 ratings": (lambda rng: rng.integers(1, 6, (ROW_COUNT, 8)), 8),
    "ratings of 3 factors": (make_factor_ratings, 3),
    "categories": (make_categories, 6),
    "one-hot": (lambda rng: pd.get_dummies(make_categories(rng)), 6),
    "people": (make_mixed_table, 3),
    "rounded cube": (lambda rng: rng.random((ROW_COUNT, 3)).round(1), 3),
    "uneven steps": (make_unequal_steps, 3),
    "other units": (lambda rng: make_unequal_steps(rng) * [2.54, 1.8, 1.609] + [0, 32, 0], 3),
    "grid": (make_grid, 3),
    "jittered grid": (lambda rng: make_grid(rng) + rng.normal(0, 1e-9, (ROW_COUNT, 3)), 3),
}


def main() -> None:
    parse_arguments(__doc__)
    for name, (make_data, d) in CASES.items():
        X = make_data(np.random.default_rng(1))
        line = f"{name}, d = {d}: {get_summary_line(idb.analyze(X))}"
        if "bits" in name:
            line += f"; DADApy's BID: {run_dadapy(BID_SCRIPT, X):.1f}"
        print(line, flush=True)


if __name__ == "__main__":
    main()
