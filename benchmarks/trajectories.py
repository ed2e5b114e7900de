"""Dependent rows and delay embeddings: the estimates of `analyze`, and TwoNN's coverage.

python -m benchmarks.trajectories [--repeats 100]
"""

import warnings
from collections import defaultdict
from typing import Any

import numpy as np
from scipy import integrate, signal
from scipy.cluster import hierarchy

import idbayes as idb
from benchmarks.arguments import parse_arguments
from benchmarks.reference_data import DATA_DIRECTORY
from benchmarks.reporting import get_summary_line

BURN_IN_STEPS = 2000
# Each function returns a permutation of the rows of X.
ROW_ORDERINGS = {
    "as drawn": lambda X: np.arange(len(X)),
    "sorted by their sum": lambda X: X.sum(axis=1).argsort(),
    "in Ward's order": lambda X: hierarchy.leaves_list(hierarchy.linkage(X, "ward")),
    "in single linkage's order": lambda X: hierarchy.leaves_list(hierarchy.linkage(X)),
}


def simulate_autoregression(
    n: int, column_count: int, coefficient: float, seed: int = 0
) -> np.ndarray:
    """Return `n` steps of `column_count` independent, stationary AR(1) series of unit variance."""
    innovations = np.random.default_rng(seed).normal(size=(n + BURN_IN_STEPS, column_count))
    series = signal.lfilter([np.sqrt(1 - coefficient**2)], [1, -coefficient], innovations, axis=0)
    return series[BURN_IN_STEPS:]


def simulate_lorenz(n: int, step: float = 0.01, seed: int = 0) -> np.ndarray:
    """Return `n` states on the Lorenz attractor, at time intervals of `step`."""

    def compute_derivative(state: np.ndarray, time: float) -> tuple[float, float, float]:
        x, y, z = state
        return 10 * (y - x), x * (28 - z) - y, x * y - 8 / 3 * z

    initial_state = np.random.default_rng(seed).normal(1, 1, 3)
    times = step * np.arange(n + BURN_IN_STEPS)
    return integrate.odeint(compute_derivative, initial_state, times)[BURN_IN_STEPS:]


def simulate_henon(n: int) -> np.ndarray:
    """Return `n` values of the first coordinate of the Henon map."""
    x = np.zeros(n + BURN_IN_STEPS)
    for t in range(2, len(x)):
        x[t] = 1 - 1.4 * x[t - 1] ** 2 + 0.3 * x[t - 2]
    return x[BURN_IN_STEPS:]


def sample_ridge_posterior() -> Any:
    """Return NUTS draws of six parameters, of which the data identifies one combination."""
    import pymc as pm

    with pm.Model():
        x = pm.Normal("x", shape=6)
        pm.Normal("y", x.sum() + 0.2 * x[0] * x[1], 0.02, observed=0)
        return pm.sample(1500, chains=2, cores=1, random_seed=0, quiet=True)


def report_estimates() -> None:
    """Print the thinning stride and the result of `analyze` for each dependent data set."""
    cases = {
        "AR(1), 0.9, 5,000 x 10": simulate_autoregression(5000, 10, 0.9, seed=1),
        "AR(1), 0.99, 30,000 x 10": simulate_autoregression(30_000, 10, 0.99, seed=1),
        "AR(1), 0.99, 3,000 x 10": simulate_autoregression(3000, 10, 0.99, seed=1),
        "Lorenz": simulate_lorenz(10_000, seed=1),
        "NUTS on a 5-d ridge": sample_ridge_posterior(),
        "Lorenz's x": idb.delay_embed(simulate_lorenz(20_000, seed=1)[:, 0]),
        "Henon's x": idb.delay_embed(simulate_henon(10_000)),
        "Santa Fe laser": idb.delay_embed(np.load(DATA_DIRECTORY / "santafe_laser.npy")),
    }
    for name, X in cases.items():
        stride = idb.Neighbors(X, progressbar=False).dependence.stride
        try:
            summary_line = get_summary_line(idb.analyze(X))
        except ValueError as error:
            summary_line = str(error)
        print(f"{name}: one row in {stride}. {summary_line}", flush=True)
    objects = np.split(np.load(DATA_DIRECTORY / "coil20.npy"), 20)
    print("COIL-20:", [idb.Neighbors(frames).dependence.path for frames in objects])


def is_detected_as_dependent(X: np.ndarray) -> bool:
    """Return whether the rows of `X` are thinned, or classified as one trajectory."""
    dependence = idb.Neighbors(X, k=2).dependence
    return dependence.stride > 1 or dependence.path is not None


def report_detection_rates(repeat_count: int) -> None:
    """Print how often dependence is detected: ideally always in AR(1), and never in other rows."""
    rng = np.random.default_rng(0)
    detections = defaultdict(list)
    for seed in range(repeat_count):
        n = rng.integers(200, 3000)
        d = rng.integers(2, 12)
        X = rng.normal(size=(n, d))
        for name, order_rows in ROW_ORDERINGS.items():
            detections[f"Independent rows {name}"].append(
                is_detected_as_dependent(X[order_rows(X)])
            )
        for coefficient in (0.9, 0.99):
            series = simulate_autoregression(n, d, coefficient, seed=seed)
            detections[f"AR(1) at {coefficient}"].append(is_detected_as_dependent(series))
    for name, is_detected in detections.items():
        print(f"{name}: thinned or rejected in {np.mean(is_detected):.0%}")


def report_coverage(repeat_count: int) -> None:
    """Print TwoNN's coverage for random walks on flat tori, where it has no geometric bias."""
    for d, step_std in (2, 0.1), (5, 0.05), (8, 0.1):
        is_covered = []
        for seed in range(repeat_count):
            X = np.random.default_rng(seed).normal(0, step_std, (8000, d)).cumsum(axis=0) % 1
            for independent in (False, True):
                neighbors = idb.Neighbors(
                    X, k=2, period=1, independent=independent, progressbar=False
                )
                _, lower, upper = idb.TwoNN(neighbors).estimate()
                is_covered.append(lower <= d <= upper)
        thinned, unthinned = np.reshape(is_covered, (-1, 2)).mean(axis=0)
        print(f"A walk on a {d}-torus: TwoNN covers {thinned:.0%}, or {unthinned:.0%} unthinned")


def main() -> None:
    arguments = parse_arguments(__doc__, repeats=100)
    warnings.simplefilter("ignore")
    report_estimates()
    report_detection_rates(arguments.repeats)
    report_coverage(arguments.repeats)


if __name__ == "__main__":
    main()
