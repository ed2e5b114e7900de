"""Additive noise, scaled so that it does not add to the dimension.

Each noise model takes (rng, X), and returns unscaled noise of the same shape.
"""

import numpy as np
from scipy import ndimage, signal
from scipy.spatial.distance import cdist

from training.simulator.primitives import sample_log_uniform, sample_weights


def add_noise(rng, X, d, min_signal_std):
    """Add noise to a manifold of dimension `d`, from a random one of `NOISE_MODEL_WEIGHTS`.

    It may far exceed the spacing of the points. But along any one axis it is below
    `min_signal_std`, since noise as large as a direction of the manifold would be a dimension.
    """
    n_rows, n_columns = X.shape
    weights = np.array(list(NOISE_MODEL_WEIGHTS.values()))
    sample_noise = rng.choice(list(NOISE_MODEL_WEIGHTS), p=weights / weights.sum())
    noise = sample_noise(rng, X)

    # Subspace iteration gives the noise's largest standard deviation along an axis.
    subspace = noise.T @ noise[:, :8]
    for _ in range(3):
        subspace = np.linalg.qr(noise.T @ (noise @ subspace)).Q
    sampling_inflation = (1 + np.sqrt(n_columns / n_rows)) ** 0.4
    max_std = np.linalg.norm(noise @ subspace, 2) / np.sqrt(n_rows) / sampling_inflation

    # Noise along few axes resembles low-variance dimensions, so it must be smaller.
    n_noise_axes = min(n_columns - d, (noise**2).sum() / n_rows / max_std**2)
    max_ratio = np.interp(n_noise_axes, [1, 5, 30], [0.2, 0.35, 0.65])
    attenuation = sample_log_uniform(rng, rng.choice([0.03, 0.3]), 1)
    return X + noise / max_std * min_signal_std * max_ratio * attenuation


def estimate_min_signal_std(rng, X, d):
    """Return the standard deviation along the `d`-th principal axis of large neighborhoods."""
    sample = X[:600]
    size = int(len(sample) * sample_log_uniform(rng, 0.1, 0.7))
    size = min(max(size, 3 * d), len(sample))
    neighborhoods = sample[np.argsort(cdist(sample[:3], sample))[:, :size]]
    centered = neighborhoods - neighborhoods.mean(axis=1, keepdims=True)
    singular_values = np.linalg.svd(centered, compute_uv=False)
    return np.median(singular_values[:, min(d, singular_values.shape[1]) - 1]) / np.sqrt(size)


def sample_white_noise(rng, X):
    return rng.normal(size=X.shape) if rng.random() < 0.88 else rng.standard_t(4, X.shape)


def sample_column_dependent_noise(rng, X):
    """Each column's noise level is random, or follows its standard deviation."""
    scales = np.exp(rng.uniform(0.1, 1) * rng.normal(size=X.shape[1]).clip(-2, 2))
    noise = sample_white_noise(rng, X)
    if rng.random() < 0.4:
        column_std = X.std(axis=0)
        scales = column_std + 0.05 * column_std.max()
    return noise * scales


def sample_signal_dependent_noise(rng, X):
    """Shot noise, or noise in proportion to the signal."""
    magnitudes = X - X.min() if rng.random() < 0.5 else abs(X)
    relative_magnitudes = magnitudes / magnitudes.mean() + 0.03
    return sample_white_noise(rng, X) * relative_magnitudes ** rng.choice([0.5, 0.5, 1])


def sample_row_dependent_noise(rng, X):
    noise = sample_white_noise(rng, X)
    return noise * np.exp(rng.uniform(0.1, 0.5) * rng.normal(size=(len(X), 1)))


def sample_autocorrelated_noise(rng, X):
    """Noise that adjacent columns share, along a curve or across a square image."""
    n_columns = X.shape[1]
    side = round(n_columns**0.5)
    noise = sample_white_noise(rng, X)
    length_scale = sample_log_uniform(rng, 0.5, np.clip(n_columns / 25, 0.8, 5))
    if side**2 == n_columns and side > 7:
        blur = ndimage.gaussian_filter1d(np.eye(side), np.sqrt(length_scale) * 0.8)
        noise = (blur @ noise.reshape(-1, side, side) @ blur).reshape(X.shape)
    elif rng.random() < 0.5:
        noise = signal.lfilter([1], [1, -np.exp(-0.7 / length_scale)], noise)
    else:
        noise = ndimage.gaussian_filter1d(noise, length_scale, mode=rng.choice(["reflect", "wrap"]))
    return noise + rng.choice([0, 0.3]) * noise.std() * sample_white_noise(rng, X)


def sample_low_rank_noise(rng, X):
    rank = rng.integers(1, min(X.shape[1], 10) + 1)
    noise = rng.normal(size=(len(X), rank)) @ sample_weights(rng, rank, X.shape[1])
    return noise + sample_log_uniform(rng, 1e-3, 0.3) * sample_white_noise(rng, X)


NOISE_MODEL_WEIGHTS = {
    sample_white_noise: 42,
    sample_column_dependent_noise: 17,
    sample_signal_dependent_noise: 15,
    sample_row_dependent_noise: 4,
    sample_autocorrelated_noise: 18,
    sample_low_rank_noise: 4,
}
