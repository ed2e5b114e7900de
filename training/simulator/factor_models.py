"""The parts of a random factor model, which the simulated tables and counts share."""

import numpy as np

from training.simulator.flat_shapes import sample_latent_variables
from training.simulator.primitives import (
    MAX_ENTRIES,
    sample_effect_sizes,
    sample_log_uniform,
    sample_log_uniform_integer,
    sample_weights,
    standardize,
)


def sample_scores(rng, n, d):
    """Return `d` factors, which may be correlated, heavy-tailed, or at a few design points."""
    Z = sample_latent_variables(rng, n, d) if rng.random() < 0.5 else rng.normal(size=(n, d))
    choice = rng.random()
    if choice < 0.3:
        Z = Z + rng.uniform(0, 1) * rng.normal(size=(n, 1)) * rng.choice([1, 1, -1], d)
    elif choice < 0.4:
        Z = rng.standard_t(rng.uniform(3, 8), (n, d))
    elif choice < 0.55:
        n_design_points = min(sample_log_uniform_integer(rng, d + 3, 4 * d + 8), n)
        Z = Z[rng.integers(n_design_points, size=n)] + rng.choice([0, 0.1, 0.4]) * Z
    return standardize(Z)


def build_simple_structure(d, n_columns):
    """Return a boolean mask of shape (d, n_columns) that assigns each column to one factor."""
    return np.arange(d)[:, None] == np.arange(n_columns) % d


def _sample_loadings(rng, d, n_columns):
    """Return dense loadings, or a simple structure with small cross-loadings."""
    if rng.random() < 0.5:
        return rng.normal(rng.choice([0, 0, 1]), 1, (d, n_columns))
    magnitudes = rng.uniform(rng.choice([0.45, 0.75, 1]), 1, n_columns)
    primary_loadings = magnitudes * rng.choice([1, -1], n_columns)
    cross_loadings = rng.choice([0, rng.uniform(0, 0.25)]) * rng.normal(size=(d, n_columns))
    return build_simple_structure(d, n_columns) * primary_loadings + cross_loadings


def compute_weakest_factor_std(signal, d):
    """Return the standard deviation of `signal` along its `d`-th principal axis."""
    sample = signal[:500] - signal[:500].mean(axis=0)
    gram = sample.T @ sample if sample.shape[1] < len(sample) else sample @ sample.T
    return np.sqrt(np.linalg.eigvalsh(gram)[-d].clip(1e-12) / len(sample))


def compute_detection_threshold(n_rows, n_columns):
    """Return the least standard deviation of a factor that is detectable in unit noise."""
    return max(1, (n_columns / n_rows) ** 0.25)


def sample_minor_factors(rng, n, n_columns, max_std):
    """Return many weak factors, as real columns share (Tucker, Koopman and Linn 1969)."""
    ranks = np.arange(min(n_columns, 200))
    scales = max_std * (1 + ranks / sample_log_uniform(rng, 1, 6)) ** -rng.uniform(0.4, 1)
    scores = rng.normal(size=(n, len(ranks))) * scales
    return scores @ sample_weights(rng, n_columns, len(ranks)).T


def sample_factor_model(rng, n, d, n_columns, *, max_effect_ratio):
    """Return rows with `d` detectable factors, and noise of variance about 1 in each column."""
    scores = sample_scores(rng, n, d) * sample_effect_sizes(rng, d, max_effect_ratio)
    signal = scores @ _sample_loadings(rng, d, n_columns)
    # Scaling the signal's columns is equivalent to unequal noise.
    signal *= np.exp(rng.choice([0, 0.2, 0.5]) * rng.normal(size=n_columns))
    if n_columns > 20 * d and rng.random() < 0.2:
        signal[:, int(n_columns * rng.uniform(0.2, 0.8)) :] = 0

    min_std = 1.25 * compute_detection_threshold(n, n_columns) + 3 / np.sqrt(n)
    weakest_std = min_std * sample_log_uniform(rng, 1, rng.choice([2.5, 4, 20]))
    if rng.random() < 0.85:
        noise = rng.normal(size=signal.shape)
    else:
        noise = rng.standard_t(5, signal.shape) / 1.3
    if 9 <= n_columns <= 600 and d > 1 and rng.random() < 0.5:
        max_minor_std = min(
            weakest_std * rng.uniform(0.2, 0.8), np.clip(0.25 * weakest_std, 1, 2.5)
        )
        noise += sample_minor_factors(rng, n, n_columns, max_minor_std)
    return signal * weakest_std / compute_weakest_factor_std(signal, d) + noise


def sample_table_shape(rng, n_rows, n_columns):
    """Return the shape, with up to 5,000 columns in 8% of the draws, within `MAX_ENTRIES`."""
    if rng.random() < 0.08:
        n_columns = sample_log_uniform_integer(rng, 600, 5000)
    return min(n_rows, int(MAX_ENTRIES / n_columns)), n_columns
