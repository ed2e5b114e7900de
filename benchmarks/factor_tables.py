"""Tables with a known number of factors, for `benchmarks.factors`.

The true number counts the principal components whose signal variance exceeds the noise variance.
`DEVELOPMENT_KINDS` were used in the development of `Factors`, and those in `HELD_OUT` were not.
Each kind takes a random generator, and returns the table and its number of factors.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

type FactorTable = tuple[np.ndarray, int]
type TableGenerator = Callable[[np.random.Generator], FactorTable]
type Transform = Callable[[np.random.Generator, np.ndarray], np.ndarray]


def make_factor_table(
    rng: np.random.Generator,
    n: int,
    loadings: np.ndarray,
    noise: float | np.ndarray = 1.0,
    scores: np.ndarray | None = None,
    errors: np.ndarray | None = None,
) -> FactorTable:
    """Return `n` rows of `scores @ loadings + noise * errors`, and the number of factors.

    `scores` and `errors` are standard normal by default.
    """
    factor_count, column_count = loadings.shape
    if scores is None:
        scores = rng.normal(size=(n, factor_count))
    if errors is None:
        errors = rng.normal(size=(n, column_count))
    whitened = loadings / noise
    signal_to_noise = np.linalg.eigvalsh(whitened @ whitened.T)
    return scores @ loadings + noise * errors, int((signal_to_noise > 1).sum())


def draw_orthogonal_loadings(rng: np.random.Generator, p: int, variances: ArrayLike) -> np.ndarray:
    """Return orthogonal loadings on `p` columns, whose squared norms are `variances`."""
    directions = np.linalg.qr(rng.normal(size=(p, len(variances))))[0].T
    return np.sqrt(variances)[:, None] * directions


def draw_trait_loadings(
    rng: np.random.Generator,
    k: int,
    items_per_trait: int,
    correlation: float = 0.0,
    min_loading: float = 0.5,
    max_loading: float = 0.8,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the loadings and the noise of unit-variance items that load on one of `k` traits."""
    item_loadings = rng.uniform(min_loading, max_loading, k * items_per_trait)
    pattern = np.kron(np.eye(k), np.ones(items_per_trait)) * item_loadings
    cholesky_factor = np.linalg.cholesky(correlation + (1 - correlation) * np.eye(k)).T
    return cholesky_factor @ pattern, np.sqrt(1 - (pattern**2).sum(axis=0))


def make_dense_table(
    rng: np.random.Generator,
    n: int,
    p: int,
    k: int,
    log_noise_std: float = 0.0,
    *,
    scores: np.ndarray | None = None,
    errors: np.ndarray | None = None,
) -> FactorTable:
    """Return `n` x `p` values of `k` factors with Gaussian loadings, and lognormal noise scales."""
    loadings = rng.normal(size=(k, p))
    noise = rng.lognormal(0, log_noise_std, p)
    return make_factor_table(rng, n, loadings, noise, scores=scores, errors=errors)


def make_count_table(
    rng: np.random.Generator, n: int, p: int, k: int, shape: float = 10, log_mean: float = 0.0
) -> FactorTable:
    """Return negative binomial counts of `k` log-linear factors, with unequal totals."""
    log_baselines = rng.normal(log_mean, 1, p)
    rates = np.exp(log_baselines + rng.normal(size=(n, k)) @ rng.normal(0, 0.2, (k, p)))
    rates *= rng.lognormal(0, 0.5, (n, 1)) * rng.gamma(shape, 1 / shape, (n, p))
    return rng.poisson(rates), k


def make_orthogonal_table(
    rng: np.random.Generator, n: int, p: int, variances: ArrayLike
) -> FactorTable:
    """Return `n` x `p` values of orthogonal factors with `variances`, under unit noise."""
    return make_factor_table(rng, n, draw_orthogonal_loadings(rng, p, variances))


def make_trait_table(
    rng: np.random.Generator,
    n: int,
    k: int,
    items_per_trait: int,
    correlation: float,
    min_loading: float = 0.5,
) -> FactorTable:
    """Return `n` rows of items that each load on one of `k` correlated traits."""
    loadings, noise = draw_trait_loadings(rng, k, items_per_trait, correlation, min_loading)
    return make_factor_table(rng, n, loadings, noise)


def apply_transforms(make_table: TableGenerator, *transforms: Transform) -> TableGenerator:
    """Return a generator that passes the table of `make_table` through each of `transforms`."""

    def make_transformed_table(rng: np.random.Generator) -> FactorTable:
        X, factor_count = make_table(rng)
        for transform in transforms:
            X = transform(rng, X)
        return X, factor_count

    return make_transformed_table


def remove_entries(rng: np.random.Generator, X: np.ndarray, fraction: float) -> np.ndarray:
    """Replace a random `fraction` of the entries with NaN."""
    return np.where(rng.random(X.shape) < fraction, np.nan, X)


def remove_booklet_entries(rng: np.random.Generator, X: np.ndarray) -> np.ndarray:
    """Replace every third entry of each row with NaN, as in a rotated test booklet design."""
    return np.where(np.arange(X.shape[1]) % 3 == np.arange(len(X))[:, None] % 3, np.nan, X)


def add_cellwise_outliers(
    rng: np.random.Generator, X: np.ndarray, fraction: float, scale: float
) -> np.ndarray:
    """Add noise of `scale` times the standard deviation of `X` to a `fraction` of the entries."""
    return X + (rng.random(X.shape) < fraction) * rng.normal(0, scale * X.std(), X.shape)


def add_outlier_rows(rng: np.random.Generator, X: np.ndarray) -> np.ndarray:
    """Replace 3% of the rows with noise of standard deviation 15."""
    return np.where(rng.random((len(X), 1)) < 0.03, rng.normal(0, 15, X.shape), X)


def compute_principal_scores(rng: np.random.Generator, X: np.ndarray, count: int) -> np.ndarray:
    left_vectors, singular_values, _ = np.linalg.svd(X - X.mean(axis=0), full_matrices=False)
    return (left_vectors * singular_values)[:, :count]


def discretize_ratings(rng: np.random.Generator, X: np.ndarray, edges: list[float]) -> np.ndarray:
    return np.digitize(X, edges)


def binarize_items(rng: np.random.Generator, X: np.ndarray) -> np.ndarray:
    """Threshold each standard normal column at a random quantile from 0.2 to 0.8."""
    return (special.ndtr(X) < rng.uniform(0.2, 0.8, X.shape[1])).astype(int)


def rescale_columns(rng: np.random.Generator, X: np.ndarray) -> np.ndarray:
    """Multiply each column by a log-uniform factor from 0.001 to 1,000."""
    return X * 10 ** rng.uniform(-3, 3, X.shape[1])


def make_table_with_row_noise(rng: np.random.Generator) -> FactorTable:
    """Return a table whose noise scale varies lognormally between rows."""
    errors = rng.normal(size=(200, 150)) * rng.lognormal(0, 0.5, (200, 1))
    return make_dense_table(rng, n=200, p=150, k=5, errors=errors)


DEVELOPMENT_KINDS: dict[str, TableGenerator] = {
    "pure noise": lambda rng: (rng.normal(size=(300, 60)) * rng.lognormal(0, 1, 60), 0),
    "unequal noise": partial(make_dense_table, n=1000, p=200, k=10, log_noise_std=0.7),
    "a dominant factor": partial(make_orthogonal_table, n=500, p=60, variances=[500, 8, 6, 4]),
    "decaying factors": partial(
        make_orthogonal_table, n=800, p=80, variances=100 / 1.6 ** np.arange(8)
    ),
    "correlated traits": partial(make_trait_table, n=600, k=4, items_per_trait=8, correlation=0.5),
    "30% missing": apply_transforms(
        partial(make_dense_table, n=500, p=50, k=6, log_noise_std=0.4),
        partial(remove_entries, fraction=0.3),
    ),
    "cellwise outliers": apply_transforms(
        partial(make_dense_table, n=500, p=100, k=5),
        partial(add_cellwise_outliers, fraction=0.005, scale=20),
    ),
    "70 x 700": partial(make_dense_table, n=70, p=700, k=6, log_noise_std=0.4),
    "ratings": apply_transforms(
        partial(make_trait_table, n=500, k=5, items_per_trait=6, correlation=0.2),
        partial(discretize_ratings, edges=[-1.2, -0.4, 0.4, 1.2]),
    ),
    "principal scores": apply_transforms(
        partial(make_dense_table, n=600, p=300, k=7), partial(compute_principal_scores, count=50)
    ),
    "counts": partial(make_count_table, n=600, p=400, k=4),
    "a borderline factor": lambda rng: make_orthogonal_table(
        rng, n=400, p=30, variances=[9, 4, rng.uniform(0.6, 1.5)]
    ),
    "wide, with missing values and outliers": apply_transforms(
        partial(make_dense_table, n=90, p=500, k=4, log_noise_std=0.5),
        partial(add_cellwise_outliers, fraction=0.01, scale=8),
        partial(remove_entries, fraction=0.15),
    ),
    "shallow counts": partial(make_count_table, n=1000, p=800, k=7, shape=3, log_mean=-1.0),
}
HELD_OUT: dict[str, TableGenerator] = {
    "wide pure noise": lambda rng: (rng.normal(size=(80, 400)), 0),
    "heavy tails": lambda rng: make_dense_table(
        rng, n=400, p=40, k=4, log_noise_std=0.3, errors=rng.standard_t(3, (400, 40)) / 3**0.5
    ),
    "skewed scores": lambda rng: make_dense_table(
        rng, n=400, p=30, k=3, log_noise_std=0.5, scores=rng.exponential(size=(400, 3))
    ),
    "outlier rows": apply_transforms(
        partial(make_dense_table, n=400, p=60, k=6, log_noise_std=0.3), add_outlier_rows
    ),
    "binary items": apply_transforms(
        partial(make_trait_table, n=800, k=3, items_per_trait=12, correlation=0.2, min_loading=0.6),
        binarize_items,
    ),
    "many factors": partial(make_dense_table, n=600, p=120, k=35, log_noise_std=0.4),
    "few columns": partial(
        make_trait_table, n=300, k=2, items_per_trait=4, correlation=0.2, min_loading=0.6
    ),
    "few rows": partial(make_dense_table, n=40, p=20, k=3, log_noise_std=0.3),
    "booklets": apply_transforms(
        partial(make_trait_table, n=900, k=4, items_per_trait=9, correlation=0.3),
        remove_booklet_entries,
    ),
    "mixed units, little noise": apply_transforms(
        lambda rng: make_factor_table(rng, n=300, loadings=rng.normal(size=(5, 16)), noise=0.02),
        rescale_columns,
    ),
    "very wide": partial(make_dense_table, n=50, p=2000, k=3, log_noise_std=0.5),
    "ratings with missing values": apply_transforms(
        partial(make_trait_table, n=400, k=6, items_per_trait=7, correlation=0.3),
        partial(discretize_ratings, edges=[-1.5, -0.8, 0, 1]),
        partial(remove_entries, fraction=0.2),
    ),
    "counts of few cells": partial(make_count_table, n=150, p=1000, k=3, shape=5, log_mean=0.5),
    "noisier rows": make_table_with_row_noise,
    "minor factors": partial(
        make_orthogonal_table, n=5000, p=40, variances=[12, 7, 3, 0.5, 0.4, 0.3, 0.2]
    ),
}
