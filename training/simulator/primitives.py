"""Random and deterministic building blocks that the simulator's modules share."""

import numpy as np

MAX_ENTRIES = 1.2e6  # The size limit of a simulated data set.


def sample_log_uniform(rng, low, high, size=None):
    return np.exp(rng.uniform(np.log(low), np.log(high), size))


def sample_log_uniform_integer(rng, low, high):
    """Return a log-uniform value, rounded down."""
    return int(sample_log_uniform(rng, low, high))


def sample_weights(rng, n_inputs, n_outputs):
    """Return a Gaussian matrix that preserves the mean variance of the columns."""
    return rng.normal(size=(n_inputs, n_outputs)) / np.sqrt(n_inputs)


def sample_orthonormal_columns(rng, n_rows, n_columns):
    return np.linalg.qr(rng.normal(size=(n_rows, n_columns))).Q


def sample_width(rng, d, min_ratio=1.2, max_ratio=8):
    """Return a number of columns that is a log-uniform multiple of `d`, plus up to 7."""
    width = int(d * sample_log_uniform(rng, min_ratio, max_ratio)) + rng.integers(1, 8)
    return min(width, max(400, int(min_ratio * d)))


def sample_partition(rng, total, max_parts):
    """Return up to `max_parts` positive integers that sum to `total`."""
    n_parts = min(max_parts, total)
    return 1 + rng.multinomial(total - n_parts, np.ones(n_parts) / n_parts)


def sample_effect_sizes(rng, d, max_ratio):
    """Return the scales of `d` variables, down to about 1 / `max_ratio`.

    They are equal, similar, decaying, or dominated by a few.
    """
    choice = rng.random()
    min_size = 1 / sample_log_uniform(rng, min(3, max_ratio), max_ratio)
    if choice < 0.4:
        return np.ones(d)
    if choice < 0.68 or d == 1:
        return sample_log_uniform(rng, 0.4, 1, d)
    if choice < 0.85:
        return min_size ** (np.linspace(0, 1, d) ** rng.uniform(0.5, 1.3))
    is_dominant = np.arange(d) < rng.integers(1, min(d, 4))
    jitter = sample_log_uniform(rng, rng.choice([0.4, 1]), 1, d)
    return np.where(is_dominant, 1, min_size**0.7) * jitter


def normalize_rows(X):
    """Scale `X` to unit norm along its last axis."""
    return X / np.linalg.norm(X, axis=-1, keepdims=True)


def standardize(X):
    """Center the columns, and scale them by one factor so that their mean variance is 1."""
    centered = X - X.mean(axis=0)
    return centered / centered.std()


def append_zero_columns(X, count):
    return np.pad(X, [(0, 0), (0, count)])


def build_rotations(angles, first_axis, second_axis):
    """Return a 3 x 3 rotation in the plane of the two axes for each of the `angles`."""
    rotations = np.tile(np.eye(3), (len(angles), 1, 1))
    rotations[:, first_axis, first_axis] = np.cos(angles)
    rotations[:, second_axis, second_axis] = np.cos(angles)
    rotations[:, first_axis, second_axis] = -np.sin(angles)
    rotations[:, second_axis, first_axis] = np.sin(angles)
    return rotations


def build_pixel_grid(side, half_width=1, dtype=None):
    """Return the x and y coordinates of a square image's pixels, in shape (2, side**2)."""
    axis = np.linspace(-half_width, half_width, side, dtype=dtype)
    return np.reshape(np.meshgrid(axis, axis), (2, -1))


def apply_relu(x):
    return np.maximum(x, 0)


def apply_softplus(x):
    return np.logaddexp(0, 3 * x)


def assign_parameters(rng, Z, n_parameters, order_strength=0):
    """Return `n_parameters` columns: those of `Z` at random positions, and zeros in the others.

    A positive `order_strength` favors the first positions.
    """
    priorities = order_strength * np.arange(n_parameters) + rng.normal(size=n_parameters)
    parameters = np.zeros((len(Z), n_parameters))
    parameters[:, np.argsort(priorities)[: Z.shape[1]]] = Z
    return parameters
