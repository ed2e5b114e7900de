"""The simple shapes on which `benchmarks.analyze plain` scores `analyze`."""

import numpy as np

from idbayes import datasets


def make_gaussian(
    n: int, d: int, n_columns: int, noise: float = 0.0, *, random_seed: int
) -> np.ndarray:
    """Return a `d`-dimensional Gaussian in `n_columns`, plus noise of the scale `noise`."""
    rng = np.random.default_rng(random_seed)
    X = np.pad(rng.standard_normal((n, d)), ((0, 0), (0, n_columns - d)))
    return X + rng.normal(0, noise, X.shape)


def make_curved_gaussian(
    n: int, d: int, n_columns: int, noise: float = 0.0, *, random_seed: int
) -> np.ndarray:
    """Return tanh of a random linear map of a `d`-dimensional Gaussian, with noise."""
    rng = np.random.default_rng(random_seed)
    X = np.tanh(rng.standard_normal((n, d)) @ rng.standard_normal((d, n_columns)) / np.sqrt(d))
    return X + rng.normal(0, noise, X.shape)


def make_torus(n: int, d: int, noise: float = 0.0, *, random_seed: int) -> np.ndarray:
    """Return the product of `d` unit circles in 2 * `d` columns, with noise."""
    rng = np.random.default_rng(random_seed)
    angles = rng.uniform(0, 2 * np.pi, (n, d))
    return np.hstack([np.cos(angles), np.sin(angles)]) + rng.normal(0, noise, (n, 2 * d))


# Each case is a generator, its keyword arguments and the true dimension.
CASES = {
    "clean": [
        (datasets.noisy_spiral, {"n": 1000, "noise": 0}, 1),
        (datasets.swiss_roll, {"n": 2000}, 2),
        (datasets.moebius_strip, {"n": 500}, 2),
        (datasets.cube, {"n": 2000, "d": 3}, 3),
        (make_torus, {"n": 3000, "d": 3}, 3),
        (make_gaussian, {"n": 1000, "d": 4, "n_columns": 4}, 4),
        (datasets.sphere, {"n": 2000, "d": 5, "n_columns": 30}, 5),
        (make_curved_gaussian, {"n": 2000, "d": 6, "n_columns": 40}, 6),
    ],
    "noisy": [
        (datasets.noisy_spiral, {"n": 4000, "noise": 0.005}, 1),
        (datasets.noisy_spiral, {"n": 3000, "noise": 0.005, "n_columns": 10}, 1),
        (datasets.swiss_roll, {"n": 4000, "noise": 0.2}, 2),
        (datasets.swiss_roll, {"n": 3000, "noise": 0.05, "n_columns": 20}, 2),
        (datasets.moebius_strip, {"n": 4000, "noise": 0.005, "n_columns": 20}, 2),
        (make_gaussian, {"n": 3000, "d": 2, "n_columns": 20, "noise": 0.01}, 2),
        (make_gaussian, {"n": 5000, "d": 2, "n_columns": 20, "noise": 0.03}, 2),
        (make_torus, {"n": 4000, "d": 2, "noise": 0.04}, 2),
        (datasets.cube, {"n": 4000, "d": 3, "n_columns": 50, "noise": 0.005}, 3),
        (datasets.sphere, {"n": 4000, "d": 4, "n_columns": 30, "noise": 0.025}, 4),
        (make_curved_gaussian, {"n": 3000, "d": 5, "n_columns": 50, "noise": 0.1}, 5),
    ],
    "high-dimensional": [
        (datasets.cube, {"n": 2500, "d": 10}, 10),
        (make_torus, {"n": 2500, "d": 10}, 10),
        (make_curved_gaussian, {"n": 2500, "d": 15, "n_columns": 100}, 15),
        (datasets.cube, {"n": 2500, "d": 20, "n_columns": 50}, 20),
        (datasets.sphere, {"n": 2000, "d": 30}, 30),
        (make_curved_gaussian, {"n": 3000, "d": 30, "n_columns": 200}, 30),
        (make_gaussian, {"n": 2500, "d": 50, "n_columns": 80}, 50),
    ],
}
