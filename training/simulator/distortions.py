"""Random transformations that make a data set harder and preserve its dimension."""

import numpy as np

from training.simulator.primitives import (
    MAX_ENTRIES,
    sample_effect_sizes,
    sample_log_uniform,
    sample_log_uniform_integer,
    sample_orthonormal_columns,
    sample_weights,
    sample_width,
    standardize,
)


def apply_linear_map(rng, X):
    """Scale the axes unequally, or return `X` unchanged.

    Only data with few columns gets a large ratio. A long decaying spectrum would have no eigengap.
    """
    n_columns = X.shape[1]
    choice = rng.random()
    if choice < 0.55 or n_columns == 1:
        return X
    if choice < 0.62 and n_columns <= 20:
        return X * rng.permutation(sample_effect_sizes(rng, n_columns, 100))
    if choice < 0.72:
        W = sample_weights(rng, n_columns, sample_width(rng, n_columns, 1.05, 6))
        # This gives the distances of X @ W, without its additional columns.
        eigenvalues, eigenvectors = np.linalg.eigh(W @ W.T)
        return X @ (eigenvectors * np.sqrt(eigenvalues))

    scale_ratio = sample_log_uniform(rng, 1.5, 20 if n_columns < 30 else 7)
    ranks = np.arange(n_columns)
    profiles = [ranks / ranks[-1], np.log1p(ranks) / np.log(n_columns), rng.random(n_columns)]
    if scale_ratio < 4:
        profiles.append(ranks >= rng.integers(1, n_columns))
    exponents = profiles[rng.integers(len(profiles))].astype(float)
    scales = rng.permutation(scale_ratio**-exponents)
    if rng.random() < 0.4:
        X = X @ sample_orthonormal_columns(rng, n_columns, n_columns)
    return X * scales


def append_sinusoidal_columns(rng, X):
    X = standardize(X)
    n_new = min(sample_width(rng, X.shape[1], 0.3, 3), 200)
    phases = X @ sample_weights(rng, X.shape[1], n_new) * rng.uniform(0.4, 1.3)
    phases += rng.uniform(0, 7, n_new)
    return np.hstack([X, sample_log_uniform(rng, 0.2, 1.5) * np.sin(phases)])


def append_dominant_columns(rng, X):
    """Append one or two derived columns, like totals or products, of high skewness and variance."""
    X = standardize(X)
    n_columns = X.shape[1]
    n_new = rng.integers(1, 3)
    linear = X @ sample_weights(rng, n_columns, n_new)
    quadratic = rng.uniform(0, 1) * X**2 @ rng.random((n_columns, n_new)) / np.sqrt(n_columns)
    derived = np.exp(rng.uniform(0.2, 1) * standardize(linear + quadratic).clip(max=6))
    derived = standardize(derived) * sample_log_uniform(rng, 0.7, 5) * np.sqrt(n_columns)
    return np.hstack([X, derived])


def embed_linearly(rng, X):
    """Map `X` into more columns, keeping as many rows as `MAX_ENTRIES` allows."""
    n_inputs = X.shape[1]
    max_added = rng.choice([3 * n_inputs, 300, 1200], p=[0.5, 0.42, 0.08])
    n_outputs = n_inputs + sample_log_uniform_integer(rng, 1, max_added)
    W = sample_weights(rng, n_inputs, n_outputs)
    if rng.random() < 0.5:
        W = np.linalg.qr(W.T).Q.T
    return X[: int(MAX_ENTRIES / n_outputs)] @ W


def rescale_columns(rng, X):
    """Scale each column to unit variance, or by a random factor."""
    if rng.random() < 0.35:
        return X / (X.std(axis=0) + 1e-9 * X.std())
    return X * 10 ** (sample_log_uniform(rng, 0.5, 6) * rng.random(X.shape[1]))


def warp_columns(rng, X):
    """Apply a monotone function to each column, which changes the density."""
    X = (X - X.mean(axis=0)) / (X.std(axis=0) + 1e-9 * X.std()) * rng.uniform(0.3, 1.2)
    warp = rng.choice([np.exp, np.tanh, np.sinh])
    return warp(X.clip(-8, 8) * rng.uniform(0.5, 1, X.shape[1]))


def fix_row_sums(rng, X):
    """Center each row or divide it by its total, so that the noise also satisfies an equation."""
    if X.min() > 0 and rng.random() < 0.7:
        return X / X.sum(axis=1, keepdims=True)
    return X - X.mean(axis=1, keepdims=True)


def project_onto_principal_axes(rng, X, min_components=10):
    """Return from `min_components` to 90 more principal components of the first 600 columns."""
    centered = X[:, :600] - X[:, :600].mean(axis=0)
    axes = np.linalg.eigh(centered.T @ centered).eigenvectors[:, ::-1]
    n_components = sample_log_uniform_integer(rng, min_components, min_components + 90)
    return centered @ axes[:, :n_components]


def add_rounding_error(rng, X):
    """Add the uniform error of values that were saved with few digits."""
    max_error = X.std(axis=0).mean() * sample_log_uniform(rng, 1e-7, 1e-3)
    return X + max_error * rng.uniform(-1, 1, X.shape)


def contaminate_rows(rng, X):
    """Shuffle the rows. Make a few outliers (probability 0.04) or near-duplicates (also 0.04)."""
    n_changed = int(len(X) * sample_log_uniform(rng, 0.002, 0.03)) + 1
    choice = rng.random()
    mean_std = X.std(axis=0).mean()
    X = rng.permutation(X)
    offsets = mean_std * rng.normal(size=(n_changed, X.shape[1]))
    if choice < 0.04:
        X[:n_changed] += sample_log_uniform(rng, 0.5, 20) * offsets
    elif choice < 0.08:
        X[:n_changed] = X[-n_changed:] + sample_log_uniform(rng, 0.001, 0.05) * offsets
    return X
